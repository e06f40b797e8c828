"""Block formats, and the shapes of their arrays. docs/formats.md describes them."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

from ._dtypes import IN_CPP, as_bytes, name_of

Shape = tuple[int, ...]

FP8 = ("float8_e4m3", "float8_e5m2")
MAX_EXTENT = 4096


class Format(NamedTuple):
    """How blocks are encoded, and how they and their scales lie in an array."""

    rule: str  # for a block's scale: mx, floor, nvfp4 or float; or the name of a struct in C++
    element: str
    scale: str
    bits: int
    has_tensor_scale: bool
    columns: int
    rows: int = 1
    axis: int = -1
    is_swizzled: bool = False
    is_in_bytes: bool = False
    source: str = ""  # of that struct

    @staticmethod
    def from_source(source: str, name: str) -> "Format":
        """The format of the C++ struct `name`. It needs NVRTC, and runs only on a GPU."""
        from ._toolchain import compiler, native

        return Format(f"::{name}", *native().describe_format(compiler(), source, name))._replace(source=source)

    def along(self, axis: int) -> "Format":
        """The blocks lie along this axis, and so do the pairs of a 4-bit format."""
        return self._with(axis=int(axis))

    def swizzled(self) -> "Format":
        """The scales lie in the padded tiles of 128 x 4 that cuBLAS reads."""
        return self._with(is_swizzled=True)

    def floor(self) -> "Format":
        """A power-of-two scale is rounded down, as the OCP's specification says."""
        if self.rule not in ("mx", "floor"):
            raise ValueError("Stridewise: floor() is for mxfp8 and mxfp4, whose scales are powers of two")
        return self._replace(rule="floor")

    def in_bytes(self) -> "Format":
        """A result's arrays are uint8 in place of a float of one byte. `torch.export` cannot save all of those."""
        return self._replace(is_in_bytes=True)

    def stored(self, dtype: str) -> str:
        return as_bytes(dtype) if self.is_in_bytes else dtype

    def of(self, dtype: Any) -> "Format":
        """With other elements: e5m2 for `mxfp8`, and that or int8 for `blocks`."""
        allowed = (*FP8, "int8") if self.rule == "float" else FP8 if self.element in FP8 else (self.element,)
        if name_of(dtype) not in (allowed if self.is_built_in else (self.element,)):
            raise ValueError(f"Stridewise: this format cannot hold {name_of(dtype)}")
        return self._replace(element=name_of(dtype))

    def _with(self, **changes: Any) -> "Format":
        if self.rows > 1:
            raise ValueError("Stridewise: only blocks along one axis can be turned or swizzled")
        return self._replace(**changes)

    @property
    def is_built_in(self) -> bool:
        return not self.rule.startswith("::")

    @property
    def text(self) -> str:
        """Without the source. It needs no quoting in JSON."""
        return " ".join([self.rule, self.element, self.scale, *[str(int(each)) for each in self[3:-1]]])

    @property
    def codec(self) -> str:
        """In C++."""
        element = IN_CPP[self.element]
        spellings = {"mx": f"mx_codec<{element}, false>", "floor": f"mx_codec<{element}, true>"}
        return (spellings | {"nvfp4": "nvfp4_codec", "float": f"float_scaled_codec<{element}>"}).get(
            self.rule, self.rule
        )

    @property
    def extents(self) -> dict[int, int]:
        """Of a block, by axis."""
        return {self.axis: self.columns} | ({-2: self.rows} if self.rows > 1 else {})

    def check_rank(self, title: str, rank: int) -> None:
        for axis in self.extents:
            if not -rank <= axis < rank:
                raise ValueError(f"Stridewise: {title}() has blocks along axis {axis} of an array of rank {rank}")

    def elements_shape(self, codes: Shape) -> Shape:
        return _with_extent(codes, self.axis, codes[self.axis] * (8 // self.bits))

    def codes_shape(self, title: str, whole: Shape) -> Shape:
        if self.bits == 4 and whole[self.axis] % 2 != 0:
            raise ValueError(
                f"Stridewise: {title}() puts two elements in each byte, but has shape {whole}; expected an even extent "
                f"along axis {self.axis}, as in {_with_extent(whole, self.axis, whole[self.axis] + 1)}"
            )
        return _with_extent(whole, self.axis, whole[self.axis] // (8 // self.bits))

    def blocks_shape(self, whole: Shape) -> Shape:
        for axis, extent in self.extents.items():
            whole = _with_extent(whole, axis, (whole[axis] + extent - 1) // extent)
        return whole

    def scales_shape(self, whole: Shape) -> Shape:
        counts = self.blocks_shape(whole)
        if not self.is_swizzled:
            return counts
        return (math.prod(_with_extent(counts, self.axis, 1)) + 127) // 128 * 128, (counts[self.axis] + 3) // 4 * 4


def _with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    changed = list(shape)
    changed[axis] = extent
    return tuple(changed)


@lru_cache(maxsize=4096)
def read_format(text: str) -> Format:
    rule, element, scale, *numbers = text.split()
    bits, has_tensor_scale, columns, rows, axis, *flags = map(int, numbers)
    return Format(
        rule, element, scale, bits, bool(has_tensor_scale), columns, rows, axis, bool(flags[0]), bool(flags[1])
    )


mxfp8 = Format("mx", "float8_e4m3", "float8_e8m0", 8, False, 32)
mxfp4 = Format("mx", "float4_e2m1x2", "float8_e8m0", 4, False, 32)
nvfp4 = Format("nvfp4", "float4_e2m1x2", "float8_e4m3", 4, True, 16)


def blocks(rows: int, columns: int) -> Format:
    """A float scale for each block of the last two axes. The elements are e4m3, unless `of` chooses others."""
    if rows * columns == 1 or any(not 1 <= each <= MAX_EXTENT or each & (each - 1) for each in (rows, columns)):
        raise ValueError(
            f"Stridewise: blocks of {rows} x {columns}; expected extents that are powers of two up to {MAX_EXTENT}, "
            "and two elements at least"
        )
    usual = Format("float", "float8_e4m3", "float32", 8, False, columns, rows)
    return usual._replace(columns=rows, rows=1, axis=-2) if columns == 1 else usual


class Quantized(NamedTuple):
    """An argument of a C++ functor that is decoded as it is loaded."""

    format: Format
    q: Any
    scales: Any
    tensor_scale: Any = None

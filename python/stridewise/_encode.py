"""Encodes and decodes the built-in formats with the functions of the arrays' own library, to the kernels' bits."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ._dtypes import name_of
from ._formats import Format, Shape
from ._library import Library


class _Element(NamedTuple):
    """A float with so many bits of fraction, whose least normal number is 2^`least`."""

    fraction: int
    least: int
    largest: float
    sign: int


LARGEST_FLOAT = float.fromhex("0x1.fffffep127")
ELEMENTS = {
    "float8_e4m3": _Element(3, -6, 448.0, 128),
    "float8_e5m2": _Element(2, -14, 57344.0, 128),
    "float4_e2m1x2": _Element(1, 0, 6.0, 8),
    "int8": _Element(7, 7, 127.0, 128),
}


@cache
def _values_of(dtype: str) -> list[float]:
    """Of each code."""
    if dtype == "float8_e8m0":
        return [2.0 ** (code - 127) for code in range(255)] + [math.nan]
    if dtype == "int8":
        return [float((code ^ 128) - 128) for code in range(256)]
    fraction, least, largest, sign = ELEMENTS[dtype]
    exponents = [max((code >> fraction) - 1, 0) for code in range(sign)]
    sizes = [(code - (each << fraction)) * 2.0 ** (each + least - fraction) for code, each in enumerate(exponents)]
    sizes = [each if each <= largest else math.inf if each == 65536 else math.nan for each in sizes]
    return sizes + [-each for each in sizes]


@dataclass
class Codec:
    format: Format
    library: Library
    whole: Shape  # of the elements
    tensor_scale: Any = None

    def __post_init__(self) -> None:
        if not self.format.is_built_in:
            raise ValueError(f"Stridewise: the format {self.format.rule[2:]} is C++, which runs only on a GPU")
        given = self.library.scalar(1.0, "float32") if self.tensor_scale is None else self.tensor_scale
        if math.prod(given.shape) != 1:
            raise ValueError(f"Stridewise: a tensor's scale has shape {tuple(given.shape)}; expected one element")
        self.tensor_scale = self.library.converted(given, "float32").reshape(())
        self.xp = self.library.module

    def decoded(self, q: Any, scales: Any) -> Any:
        codes = self.xp.moveaxis(self.library.viewed(q, "uint8"), self.format.axis, -1)
        if self.format.bits == 4:
            codes = self.xp.stack([codes & 15, codes >> 4], -1).reshape((*codes.shape[:-1], 2 * codes.shape[-1]))
        values = self._values(self.xp.moveaxis(codes, -1, self.format.axis), self.format.element)
        return values * self._scale_of_each(scales)

    def _scale_of_each(self, scales: Any) -> Any:
        """For each element."""
        own, counts = self.format, self.format.blocks_shape(self.whole)
        expected = own.scales_shape(self.whole)
        if tuple(scales.shape) not in ([expected, (math.prod(expected),)] if own.is_swizzled else [expected]):
            raise ValueError(
                f"Stridewise: the scales have shape {tuple(scales.shape)}; expected {expected}, "
                f"for elements of shape {self.whole}"
            )
        if own.scale != "float32":
            scales = self._values(self.library.viewed(scales, "uint8"), own.scale)
        if own.is_swizzled:
            rows, columns = expected
            matrix = self.xp.swapaxes(scales.reshape((rows // 128, columns // 4, 32, 4, 4)), 1, 3).reshape(expected)
            others = list(counts)
            across = others.pop(own.axis)
            scales = self.xp.moveaxis(matrix[: math.prod(others), :across].reshape((*others, across)), -1, own.axis)
        return self._spread(scales * self.tensor_scale)

    def encoded(self, x: Any, random: Any) -> tuple[Any, Any]:
        """The codes and the scales. `random` is None, or each element's bits."""
        own, xp = self.format, self.xp
        x = self.library.converted(x, "float32")
        scales, scaled = self._scaled(x, self._maxima(abs(x)))
        codes = xp.moveaxis(self._codes(scaled, own.element, random), own.axis, -1)
        if own.bits == 4:
            codes = codes[..., 0::2] | codes[..., 1::2] << 4
        scales = (
            self._swizzled(scales) if own.is_swizzled else self._with_blocks_fastest(xp.moveaxis(scales, own.axis, -1))
        )
        return self._with_blocks_fastest(codes), scales

    def _with_blocks_fastest(self, moved: Any) -> Any:
        return self.xp.moveaxis(self.library.dense(moved), -1, self.format.axis)

    def _values(self, codes: Any, dtype: str) -> Any:
        return self.library.table(_values_of(dtype))[self.library.converted(codes, "int64")]

    def _exponents(self, x: Any, carry: int = 0) -> Any:
        return ((self.library.viewed(x, "int32") + carry) >> 23) - 127

    def _powers(self, exponents: Any) -> Any:
        return self._values(exponents + 127, "float8_e8m0")

    def _codes(self, x: Any, dtype: str, random: Any = None) -> Any:
        xp, (fraction, least, largest, sign) = self.xp, ELEMENTS[dtype]
        size = xp.where(abs(x) < largest, abs(x), largest)
        exponents = xp.clip(self._exponents(size), least, None)
        steps = size * self._powers(fraction - exponents)
        if random is not None:
            steps = xp.floor(self.library.converted(steps, "float64") + (random >> 16) / 65536)
        codes = self.library.converted(xp.round(steps), "int32") + ((exponents - least) << fraction)
        if dtype.startswith("float8"):
            codes = xp.where(xp.isnan(x), 127, codes)
        signed = xp.where(xp.signbit(x) & ~xp.isnan(x), -codes & 255 if dtype == "int8" else codes | sign, codes)
        return self.library.converted(signed, "uint8")

    def _scaled(self, x: Any, amax: Any) -> tuple[Any, Any]:
        """The blocks' scales as they are stored, and the elements over those."""
        own, xp = self.format, self.xp
        largest = self.library.scalar(ELEMENTS[own.element].largest, "float32")
        if own.rule == "float":
            most = float.fromhex("0x1.020406p121") if own.element == "int8" else None  # 127 times more would overflow
            scales = xp.clip(amax / largest, 2.0**-126, most) + 0 * amax
            return scales, x / self._spread(scales)
        if own.rule == "nvfp4":
            size = abs(self.tensor_scale)
            lift = xp.where(size < 2.0**-100, self.library.scalar(2.0**32, "float32"), 1)  # so that it has a reciprocal
            wanted = xp.where(amax > 0, amax * lift / largest / (size * lift), 0)
            least = xp.where(size > 0, 2.0**-126 * lift * (1 / (size * lift)), 0)
            scales = self._codes(xp.clip(xp.maximum(wanted, least), 2.0**-6, 448) + 0 * amax, own.scale)
            reciprocals = xp.clip(1 / (size * lift) / self._values(scales, own.scale) * lift, None, LARGEST_FLOAT)
            return scales, x * self._spread(xp.copysign(reciprocals, self.tensor_scale))
        fraction, top = math.frexp(ELEMENTS[own.element].largest)
        carry = 0 if own.rule == "floor" else int((1 - fraction) * 2**24) - 1
        exponents = xp.clip(self._exponents(xp.where(xp.isnan(amax), 0, amax), carry) - (top - 1), -127, None)
        exponents = xp.where(xp.isinf(amax) & (own.rule == "mx"), 127, exponents)
        scales = self.library.converted(xp.where(xp.isnan(amax), 255, exponents + 127), "uint8")
        return scales, x * self._spread(xp.where(xp.isnan(amax), amax, self._powers(-exponents)))

    def _padded(self, x: Any, multiple: int) -> Any:
        """With zeros, along the last axis."""
        shape = (*x.shape[:-1], -x.shape[-1] % multiple)
        return self.xp.concatenate([x, self.xp.broadcast_to(self.library.scalar(0, name_of(x.dtype)), shape)], -1)

    def _maxima(self, sizes: Any) -> Any:
        for axis, extent in self.format.extents.items():
            lines = self._padded(self.xp.moveaxis(sizes, axis, -1), extent)
            in_blocks = lines.reshape((*lines.shape[:-1], lines.shape[-1] // extent, extent))
            sizes = self.xp.moveaxis(self.xp.amax(in_blocks, -1), -1, axis)
        return sizes

    def _spread(self, of_blocks: Any) -> Any:
        for axis, extent in self.format.extents.items():
            numbers = self.library.arange(self.whole[axis]) // extent
            of_blocks = self.xp.moveaxis(self.xp.moveaxis(of_blocks, axis, -1)[..., numbers], -1, axis)
        return of_blocks

    def _swizzled(self, scales: Any) -> Any:
        lines = self.xp.moveaxis(scales, self.format.axis, -1)
        matrix = self._padded(self._padded(lines.reshape((math.prod(lines.shape[:-1]), lines.shape[-1])), 4).T, 128).T
        rows, columns = matrix.shape
        tiles = self.xp.swapaxes(matrix.reshape((rows // 128, 4, 32, columns // 4, 4)), 1, 3)
        return self.library.dense(tiles.reshape((rows, columns)))

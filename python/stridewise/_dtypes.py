"""Dtypes go by the names that the headers give them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

Kind = Literal["bool", "int", "float"]
KINDS: tuple[Kind, ...] = ("bool", "int", "float")

FLOATS = {
    "float8_e4m3": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
}
INTEGERS = {f"{sign}int{bits}": f"cuda::std::{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}
OF_BLOCKS = {"float8_e8m0": "__nv_fp8_e8m0", "float4_e2m1x2": "__nv_fp4x2_e2m1"}  # which have no arithmetic
IN_CPP = {"bool": "bool", **INTEGERS, **FLOATS, **OF_BLOCKS}
IN_LIBRARIES = {"float8_e4m3": "float8_e4m3fn", "float8_e8m0": "float8_e8m0fnu", "float4_e2m1x2": "float4_e2m1fn_x2"}
_OURS = {theirs: ours for ours, theirs in IN_LIBRARIES.items()} | {"bool_": "bool"}


def name_of(dtype: Any) -> str:
    """Of a name, or of a dtype of PyTorch, NumPy, CuPy or JAX."""
    given = str(getattr(dtype, "__name__", None) or getattr(dtype, "name", dtype)).removeprefix("torch.")
    name = _OURS.get(given, given)
    if name not in IN_CPP:
        raise TypeError(f"Stridewise: {given} is no dtype that sw.op takes; expected one of {', '.join(IN_CPP)}")
    return name


def in_library(name: str) -> str:
    return IN_LIBRARIES.get(name, name)


def as_bytes(name: str) -> str:
    """What codes or scales of this dtype are in a library other than PyTorch, which may lack it."""
    return "uint8" if name.startswith(("float8", "float4")) else name


def kind_of(name: str) -> Kind:
    return "float" if name in FLOATS else "int" if name in INTEGERS else "bool"


def bits_of(name: str) -> int:
    return 8 if name.startswith(("bool", "float8", "float4")) else int(name.lstrip("abcdefghijklmnopqrstuvwxyz"))


def range_of(name: str) -> tuple[int, int]:
    """Of an integer dtype."""
    bits = bits_of(name)
    return (0, 2**bits - 1) if name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def greatest_exact(name: str) -> int:
    """The greatest position that the headers let an element of this dtype hold."""
    digits = {"float8_e5m2": 3, "float8_e4m3": 4, "bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
    return (1 << digits[name]) - 1 if name in FLOATS else range_of(name)[1]


def promoted_float(names: Iterable[str]) -> str:
    given = set(names)
    widest = [each for each in given if bits_of(each) == max(map(bits_of, given))]
    return widest[0] if len(widest) == 1 else "float32"


def promoted_integer(names: Sequence[str], constants: Iterable[int]) -> str:
    """The narrowest that holds them all. Without names, it is int64."""
    ranges = [*map(range_of, names), *((each, each) for each in constants)]

    def holds_all(name: str) -> bool:
        return all(range_of(name)[0] <= least and greatest <= range_of(name)[1] for least, greatest in ranges)

    return min(filter(holds_all, INTEGERS), key=bits_of) if names else "int64"

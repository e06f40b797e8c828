"""NumPy's spellings, for evaluating a program."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._dtypes import as_bytes, in_library
from ._encode import Codec
from ._formats import Format
from ._plan import Shape
from ._running_product import RunningProduct


def _dtype_named(name: str) -> Any:
    if in_library(name) not in np.sctypeDict:
        raise TypeError(f"Stridewise: NumPy has no {name}; import ml_dtypes, which adds it")
    return np.dtype(in_library(name))


def _each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.vectorize(function, otypes=[x.dtype])(x)


def _logsumexp(rows: Any) -> Any:
    top = rows.max(-1, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(rows - top).sum(-1)) + top[..., 0]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "normal_cdf": _each(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "detach": lambda x: x,
    "pow": np.power,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "clamp": np.clip,
    "floor_mod": np.mod,
}
REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "logsumexp": _logsumexp,
    "norm": lambda rows: np.sqrt((rows * rows).sum(-1)),
    "root_mean_square": lambda rows: np.sqrt((rows * rows).mean(-1)),
    "moments_mean": lambda rows: rows.mean(-1),
}
SCANS: dict[str, Any] = {
    "cumsum": np.add,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}


class NumPy:
    module: Any = np

    def function(self, name: str) -> Callable[..., Any]:
        return FUNCTIONS.get(name) or getattr(np, name)

    def reduce(self, name: str, rows: Any, correction: float | None) -> Any:
        if name == "variance":
            return np.asarray(rows.var(-1, ddof=correction))
        return np.asarray(REDUCTIONS[name](rows) if name in REDUCTIONS else getattr(rows, name)(-1))

    def scan(self, name: str, rows: Any) -> Any:
        return (
            RunningProduct(np, np.concatenate).values(rows) if name == "cumprod" else SCANS[name].accumulate(rows, -1)
        )

    def order(self, rows: Any) -> Any:
        return np.argsort(rows, -1, kind="stable")

    def take_along(self, rows: Any, positions: Any) -> Any:
        return np.take_along_axis(rows, positions, -1)

    def scalar(self, value: float, dtype: str) -> Any:
        return np.asarray(value, dtype)

    def table(self, values: Sequence[float]) -> Any:
        return np.asarray(values, "float32")

    def take(self, table: Any, ids: Any) -> Any:
        if (ids < 0).any():
            raise IndexError(f"Stridewise: the id {ids.min()} is negative; with sw.padded, that stands for no row")
        return np.asarray(table[ids])

    def split(self, x: Any, cuts: Sequence[int], axis: int) -> Sequence[Any]:
        return list(np.split(x, cuts[1:-1], axis))

    def last_positions(self, ids: Any, rows: int) -> Any:
        last = np.full(rows, -1)
        np.maximum.at(last, ids, self.arange(len(ids)))
        return last

    def sums_by(self, ids: Any, terms: Any, rows: int) -> Any:
        sums = np.zeros((rows, *terms.shape[1:]), terms.dtype)
        np.add.at(sums, ids, terms)
        return sums

    def arange(self, count: int) -> Any:
        return np.arange(count, dtype="int64")

    def random_bits(self, shape: Shape) -> Any:
        return np.random.randint(2**32, size=shape, dtype="int64")

    def converted(self, x: Any, dtype: str) -> Any:
        return np.asarray(x).astype(_dtype_named(dtype), copy=False)

    def viewed(self, x: Any, dtype: str) -> Any:
        return x.view(as_bytes(dtype))

    def dense(self, x: Any) -> Any:
        return np.ascontiguousarray(x)

    def encoded(self, format: Format, x: Any, tensor_scale: Any, random: Any) -> Sequence[Any]:
        return Codec(format, self, x.shape, tensor_scale).encoded(x, random)

    def decoded(self, format: Format, q: Any, scales: Any, tensor_scale: Any) -> Any:
        return Codec(format, self, format.elements_shape(q.shape), tensor_scale).decoded(q, scales)

    def result(self, x: Any, dtype: str, shape: Shape) -> Any:
        return np.broadcast_to(x, shape).astype(_dtype_named(dtype), order="C")

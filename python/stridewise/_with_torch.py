"""PyTorch's spellings, for evaluating a program."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

import torch

from ._dtypes import in_library
from ._formats import Format
from ._plan import Shape
from ._running_product import RunningProduct

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "normal_cdf": lambda x: torch.erfc(-x / math.sqrt(2)) / 2,
    "sign": lambda x: torch.where(x.isnan(), x.detach(), x.sign()),
    "rint": torch.round,
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "floor_mod": torch.remainder,
}
REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "max": lambda rows: rows.amax(-1),
    "min": lambda rows: rows.amin(-1),
    "norm": lambda rows: torch.linalg.vector_norm(rows, dim=-1),
    "root_mean_square": lambda rows: torch.linalg.vector_norm(rows, dim=-1) / rows.shape[-1] ** 0.5,
    "moments_mean": lambda rows: rows.mean(-1),
}


@cache
def dtype_named(name: str) -> Any:
    return getattr(torch, in_library(name))


def _logcumsumexp(rows: Any) -> Any:
    """PyTorch's slopes come from its rounded results, so the terms are moved near 0, with long leaps cut short.

    Where a result is infinite it is the greatest term, as in the kernels.
    """
    greatest = rows.gather(-1, rows.detach().cummax(-1).indices)
    base = greatest.detach()
    leaps = torch.cat([torch.zeros_like(base[..., :1]), base[..., 1:] - base[..., :-1]], -1)
    moved = leaps.nan_to_num(0).clamp(max=800).cumsum(-1)  # exp(-800) is 0
    terms = torch.where((rows - base).isfinite(), rows - base + moved, -1000)
    return torch.where(base.isinf(), greatest, terms.logcumsumexp(-1) - moved + base)


_PRODUCT = RunningProduct(torch, torch.cat)


class _WithoutTangent(torch.autograd.Function):  # type: ignore[misc]
    """Forward mode is off within a `jvp`, where an outer one would see a constant. So it is refused, as on a GPU."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rows: Any, tangents: Any) -> Any:
        return rows.clone(), tangents.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """It keeps nothing."""

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError("Stridewise: sw.cumprod has no forward derivative of a forward derivative")


class _RunningProduct(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(rows: Any) -> Any:
        return _PRODUCT.values(rows)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradients: Any) -> Any:
        return _PRODUCT.gradient(ctx.saved_tensors[0], gradients)

    @staticmethod
    def jvp(ctx: Any, tangents: Any) -> Any:
        return _PRODUCT.tangent(*_WithoutTangent.apply(ctx.saved_tensors[0], tangents))


SCANS: dict[str, Callable[[Any], Any]] = {
    "cumsum": lambda rows: rows.cumsum(-1),
    "cumprod": _RunningProduct.apply,
    "cummax": lambda rows: rows.cummax(-1).values,
    "cummin": lambda rows: rows.cummin(-1).values,
    "logcumsumexp": _logcumsumexp,
}


def _constants(*tensors: Any) -> list[Any]:
    return [None if each is None else each.detach() for each in tensors]


@dataclass
class PyTorch:
    device: Any
    module: Any = torch

    def function(self, name: str) -> Callable[..., Any]:
        """Some of PyTorch's derivatives fail where the operands' shapes differ."""
        function = FUNCTIONS.get(name) or getattr(torch, name)
        return lambda *operands: function(*torch.broadcast_tensors(*operands))

    def reduce(self, name: str, rows: Any, correction: float | None) -> Any:
        if name == "variance":
            return rows.var(-1, correction=correction)
        return REDUCTIONS[name](rows) if name in REDUCTIONS else getattr(rows, name)(-1)

    def scan(self, name: str, rows: Any) -> Any:
        return SCANS[name](rows)

    def order(self, rows: Any) -> Any:
        return rows.argsort(dim=-1, stable=True)

    def take_along(self, rows: Any, positions: Any) -> Any:
        return rows.gather(-1, positions)

    def scalar(self, value: float, dtype: str) -> Any:
        return torch.full(
            (), value, dtype=dtype_named("float64" if dtype == "float32" else dtype), device=self.device
        ).to(dtype_named(dtype))

    def table(self, values: Sequence[float]) -> Any:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def take(self, table: Any, ids: Any) -> Any:
        """Unlike indexing, it refuses a negative id."""
        try:
            rows = table.index_select(0, ids.reshape(-1))
        except IndexError as error:
            raise IndexError(
                f"Stridewise: an id is out of range for a table of {table.shape[0]} rows; "
                "with sw.padded, a negative one stands for no row"
            ) from error
        return rows.reshape((*ids.shape, *table.shape[1:]))

    def split(self, x: Any, cuts: Sequence[int], axis: int) -> Sequence[Any]:
        """A slice for each piece would have a whole gradient for each."""
        return list(x.split([end - begin for begin, end in itertools.pairwise(cuts)], axis))

    def last_positions(self, ids: Any, rows: int) -> Any:
        """Of each row among the ids, or -1."""
        return torch.full((rows,), -1, device=self.device).scatter_reduce(0, ids.long(), self.arange(len(ids)), "amax")

    def sums_by(self, ids: Any, terms: Any, rows: int) -> Any:
        return terms.new_zeros((rows, *terms.shape[1:])).index_add(0, ids, terms)

    def arange(self, count: int) -> Any:
        return torch.arange(count, device=self.device)

    def random_bits(self, shape: Shape) -> Any:
        return torch.randint(2**32, shape, device=self.device)

    def converted(self, x: Any, dtype: str) -> Any:
        return x.to(dtype_named(dtype))

    def viewed(self, x: Any, dtype: str) -> Any:
        return x if x.dtype == dtype_named(dtype) else x.view(dtype_named(dtype))

    def dense(self, x: Any) -> Any:
        return x.contiguous()

    def encoded(self, format: Format, x: Any, tensor_scale: Any, random: Any) -> Sequence[Any]:
        return list(torch.ops.stridewise.encode(format.text, 0, *_constants(x, tensor_scale, random)))

    def decoded(self, format: Format, q: Any, scales: Any, tensor_scale: Any) -> Any:
        return torch.ops.stridewise.decode(format.text, 0, *_constants(q, scales, tensor_scale))[0]

    def result(self, x: Any, dtype: str, shape: Shape) -> Any:
        return x.expand(shape).to(dtype_named(dtype), copy=True)

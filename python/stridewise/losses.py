"""A language model's loss, from its hidden states and its last matrix. docs/models.md explains it."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

import stridewise as sw

from ._observers import are_transformed
from ._per_dtype import FLOATS, autocast_dtype, per_dtype

__all__ = ["linear_cross_entropy"]

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_CHUNK_ROWS = 2048  # as far as these allow:
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 128 << 20, 512 << 20
_ROW_TILE = 256  # a multiple of the matrix products' tiles
_MOST_BF16_SUMS = 8  # each of which rounds the weight's gradient once more


def _boost(dtype: Any) -> float:
    """The logits' gradient is stored before any loss scale is known. It is at most 1, so in float16 it is scaled up."""
    return 2.0**15 if dtype == torch.float16 else 1.0


def _row_loss(is_capped: bool, keeps_gradient: bool) -> sw.Operator:
    @sw.op
    def cross_entropy(
        logits: sw.Array, target: sw.Array, classes: int, ignored: int, cap: float, boost: float
    ) -> sw.Array:
        x = logits
        slope: sw.Array | float = boost
        if is_capped:
            ratio = sw.tanh(logits * (1 / cap))
            x, slope = cap * ratio, boost * (1 - ratio * ratio)
        is_target, log_total = sw.index() == target, sw.logsumexp(x)
        chosen = sw.sum(sw.where(is_target, x, 0))

        def checked(value: sw.Array) -> sw.Array:
            return sw.where(target == ignored, 0, sw.where((target >= 0) & (target < classes), value, float("nan")))

        if keeps_gradient:
            logits[...] = checked((sw.fast.exp(x - log_total) - sw.where(is_target, 1.0, 0.0)) * slope)
        return checked(log_total - chosen)

    return cross_entropy


_ROW_LOSSES = {(a, b): _row_loss(a, b) for a in (False, True) for b in (False, True)}


@per_dtype
def _scaled(dtype: Any) -> sw.Operator:
    @sw.op
    def scaled(x: sw.Array, factor: sw.Array) -> sw.Array:
        return sw.cast(sw.where(x == 0, 0, x * factor), dtype)  # a mean of no targets has an infinite factor

    return scaled


def _add_product(total: Tensor, a: Tensor, b: Tensor, is_first: bool) -> None:
    beta = 0 if is_first else 1
    if total.is_cuda and total.dtype != a.dtype:
        torch.addmm(total, a, b, out_dtype=total.dtype, beta=beta, out=total)
    else:  # on the CPU, PyTorch has no product that is wider than its operands
        total.addmm_(a.to(total.dtype), b.to(total.dtype), beta=beta)


def _allocate(inputs: Sequence[Tensor], wanted: Sequence[bool], dtype: Any, sum_dtype: Any) -> list[Tensor]:
    """The loss, and then each input's gradient, which is empty unless it is wanted."""
    wide = torch.promote_types(dtype, torch.float32)
    kinds = zip(inputs, wanted, (dtype if _boost(dtype) == 1 else wide, sum_dtype, wide), strict=False)
    gradients = [each.new_empty(each.shape if is_wanted else (0,), dtype=own) for each, is_wanted, own in kinds]
    return [inputs[0].new_zeros((), dtype=wide), *gradients]


def _sum_in_chunks(
    inputs: list[Tensor],
    target: Tensor,
    wanted: list[bool],
    dtype: Any,
    sum_dtype: Any,
    rows: int,
    ignored: int,
    cap: float,
) -> list[Tensor]:
    """A chunk's logits turn into their gradient, and are used up at once. So no product is worked out twice."""
    loss, *gradients = results = _allocate(inputs, wanted, dtype, sum_dtype)
    hidden, weight, *bias = (each.to(dtype) for each in inputs)
    if len(hidden) == 0:
        return [each.zero_() for each in results]
    row_loss, buffer = _ROW_LOSSES[cap != 0, any(wanted)], hidden.new_empty(min(rows, len(hidden)), len(weight))
    losses, bias_sums = [], []
    for first in range(0, len(hidden), rows):
        chunk = slice(first, first + rows)
        x = hidden[chunk]
        logits = buffer[: len(x)]
        if bias:
            torch.addmm(bias[0], x, weight.T, out=logits)
        else:
            torch.mm(x, weight.T, out=logits)
        losses.append(row_loss(logits, target[chunk, None], len(weight), ignored, cap, _boost(dtype)))
        if wanted[0]:
            _add_product(gradients[0][chunk], logits, weight, is_first=True)
        if wanted[1]:
            _add_product(gradients[1], logits.T, x, is_first=first == 0)
        if any(wanted[2:]):
            bias_sums.append(logits.sum(0, dtype=loss.dtype))
    if bias_sums:
        torch.sum(torch.stack(bias_sums), 0, out=gradients[2])
    return [torch.cat(losses).sum(), *gradients]


# As an operator, the loop is one step to torch.compile, whatever its length.
_operator = torch.library.custom_op(
    "stridewise::linear_cross_entropy",
    _sum_in_chunks,
    mutates_args=(),
    schema="(Tensor[] inputs, Tensor target, bool[] wanted, ScalarType dtype, ScalarType sum_dtype, SymInt rows, "
    "int ignored, float cap) -> Tensor[]",
)
_operator.register_fake(
    lambda inputs, target, wanted, dtype, sum_dtype, *_: _allocate(inputs, wanted, dtype, sum_dtype)
)


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.dtypes, ctx.wanted, ctx.boost = [each.dtype for each in inputs[0]], inputs[2], _boost(inputs[3])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, given: Sequence[Tensor]) -> tuple[Any, ...]:
    if any(each is not None for each in given[1:]):
        raise NotImplementedError("Stridewise: linear_cross_entropy() has no second derivatives")
    kept = zip(ctx.saved_tensors, ctx.dtypes, ctx.wanted, strict=True)
    factor = given[0] if ctx.boost == 1 else given[0] / ctx.boost
    return [_scaled[dtype](x, factor) if is_wanted else None for x, dtype, is_wanted in kept], *[None] * 7


_operator.register_autograd(_backward, setup_context=_keep)


def _usual_rows(row_bytes: int) -> int:
    rows = min(max(_CHUNK_ROWS, _LEAST_CHUNK_BYTES // row_bytes), _MOST_CHUNK_BYTES // row_bytes)
    return max(rows // _ROW_TILE, 1) * _ROW_TILE


def _check(hidden: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None) -> None:
    title = "Stridewise: linear_cross_entropy()"
    given = {"hidden": hidden, "weight": weight, "target": target, **({} if bias is None else {"bias": bias})}
    if weight.ndim != 2 or hidden.shape[-1:] != weight.shape[1:]:
        shapes = f"{tuple(hidden.shape)} and {tuple(weight.shape)}"
        raise ValueError(f"{title}: hidden and weight have shapes {shapes}; expected [..., width] and [classes, width]")
    for name, expected in ("target", hidden.shape[:-1]), ("bias", weight.shape[:1]):
        if name in given and given[name].shape != expected:
            raise ValueError(f"{title}: {name} has shape {tuple(given[name].shape)}; expected {tuple(expected)}")
    for name, each in given.items():
        if each.device != hidden.device:
            raise ValueError(f"{title} has tensors on {hidden.device} and on {each.device}")
        if each.dtype not in (_INTEGERS if name == "target" else FLOATS):
            raise TypeError(f"{title}: {name} is {each.dtype}; expected {'integers' if name == 'target' else 'floats'}")


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    ignored: int = -100,
    soft_cap: float | None = None,
    reduction: Literal["mean", "sum"] = "mean",
    chunk_rows: int | None = None,
) -> Tensor:
    """The cross entropy of the logits `hidden @ weight.T + bias`, of which only `chunk_rows` rows exist at a time."""
    _check(hidden, weight, target, bias)
    if reduction not in ("mean", "sum"):
        raise ValueError(f"Stridewise: linear_cross_entropy(): reduction is {reduction!r}; expected 'mean' or 'sum'")
    if chunk_rows is not None and chunk_rows < 1:
        raise ValueError(f"Stridewise: linear_cross_entropy(): chunk_rows is {chunk_rows}; expected at least 1")

    target, cap = target.reshape(-1).long(), float(soft_cap or 0)
    inputs = [hidden.reshape(target.shape[0], weight.shape[1]), weight, *([] if bias is None else [bias])]
    dtype = autocast_dtype(hidden, torch.promote_types(hidden.dtype, weight.dtype))
    # An operator of `torch.library` serves neither `torch.func` nor forward mode.
    if not torch.compiler.is_compiling() and are_transformed(inputs):
        logits = torch.nn.functional.linear(*(each.to(dtype) for each in inputs))
        total = _ROW_LOSSES[cap != 0, False](logits, target[:, None], len(weight), ignored, cap, 1).sum()
    else:
        rows = chunk_rows or _usual_rows(max(len(weight), 1) * dtype.itemsize)
        # An exported program serves any length.
        may_sum_in_bf16 = weight.dtype == dtype == torch.bfloat16 and not torch.compiler.is_exporting()
        sums_in_bf16 = may_sum_in_bf16 and target.shape[0] <= _MOST_BF16_SUMS * rows
        sum_dtype = dtype if sums_in_bf16 else torch.promote_types(dtype, torch.float32)
        wanted = [torch.is_grad_enabled() and each.requires_grad for each in inputs]
        total = _operator(inputs, target, wanted, dtype, sum_dtype, rows, ignored, cap)[0]
    return total / (target != ignored).sum() if reduction == "mean" else total

"""The memory-bound layers of a decoder. They are traced functions, so they run on the CPU too."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import stridewise as sw

from ._autograd import with_signature
from ._per_dtype import autocast_dtype, per_dtype


class Norm(NamedTuple):
    """An RMS norm along the last axis, times `offset + weight`."""

    weight: Tensor
    offset: float
    eps: float


def _normalized(x: sw.Array, weight: sw.Array, offset: float, eps: float) -> sw.Array:
    return x * sw.rsqrt(sw.mean(x * x) + eps) * (offset + weight)


@per_dtype
def rms_norm(dtype: Any) -> sw.Operator:
    @sw.op
    def rms_norm(x: sw.Array, weight: sw.Array, offset: float, eps: float) -> sw.Array:
        return sw.cast(_normalized(x, weight, offset, eps), dtype)

    return rms_norm


@per_dtype
def add_then_norm(dtype: Any) -> sw.Operator:
    @sw.op
    def add_then_norm(
        x: sw.Array, residual: sw.Array, weight: sw.Array, offset: float, eps: float
    ) -> tuple[sw.Array, sw.Array]:
        total = x + residual
        return sw.cast(_normalized(total, weight, offset, eps), dtype), total

    return add_then_norm


@sw.op
def norm_then_add(x: sw.Array, residual: sw.Array, weight: sw.Array, offset: float, eps: float) -> sw.Array:
    return residual + _normalized(x, weight, offset, eps)


@sw.op
def swiglu(gate: sw.Array, up: sw.Array) -> sw.Array:
    return gate * sw.sigmoid(gate) * up


@sw.op
def geglu(gate: sw.Array, up: sw.Array) -> sw.Array:
    return gate * sw.normal_cdf(gate) * up


@sw.op
def geglu_tanh(gate: sw.Array, up: sw.Array) -> sw.Array:
    return gate * sw.sigmoid(math.sqrt(8 / math.pi) * (gate + 0.044715 * gate**3)) * up


class _Projection(torch.autograd.Function):  # type: ignore[misc]
    """Of `hidden`, which is `activation(gate, up)`. It works that out again, and so keeps a quarter less of a layer."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, gate: Tensor, up: Tensor, activation: sw.Operator) -> Tensor:
        ctx.activation = activation
        ctx.save_for_backward(weight, gate, up)
        return torch.nn.functional.linear(hidden, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, gate, up = ctx.saved_tensors
        hidden = ctx.activation(gate, up).to(gradient.dtype)
        of_weight = gradient.reshape(-1, weight.shape[0]).T @ hidden.reshape(-1, weight.shape[1])
        return gradient @ weight, of_weight, None, None, None


def project_gated(activation: sw.Operator, gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
    """It takes neither `torch.func` nor forward mode."""
    hidden = activation(gate, up)
    return _Projection.apply(hidden, weight.to(autocast_dtype(hidden, weight.dtype)), gate, up, activation)


def _rotation(is_transposed: bool) -> Callable[[Any], sw.Operator]:
    def make(dtype: Any) -> sw.Operator:
        @sw.op
        def rotary(x: sw.Array, cos: sw.Array, sin: sw.Array) -> Any:
            (x1, x2), (cos1, cos2), (sin1, sin2) = sw.halves(x), sw.halves(cos), sw.halves(sin)
            upper, lower = (sin2, -sin1) if is_transposed else (-sin1, sin2)
            return sw.from_halves(sw.cast(cos1 * x1 + upper * x2, dtype), sw.cast(lower * x1 + cos2 * x2, dtype))

        return rotary

    return make


_rotate, _rotate_back = per_dtype(_rotation(False)), per_dtype(_rotation(True))


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _rotate[autocast_dtype(x, torch.promote_types(x.dtype, cos.dtype))](x, cos, sin)  # as attention takes it


class _Rotation(torch.autograd.Function):  # type: ignore[misc]
    """A derived gradient would keep the queries and keys, which that of a linear map does not need."""

    generate_vmap_rule = True

    @staticmethod
    @with_signature
    def forward(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        return _rotated(queries, cos, sin), _rotated(keys, cos, sin)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Any) -> None:
        ctx.dtypes = inputs[0].dtype, inputs[1].dtype
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, of_queries: Tensor, of_keys: Tensor) -> tuple[Tensor | None, ...]:
        angles = ctx.saved_tensors
        return (
            _rotate_back[ctx.dtypes[0]](of_queries, *angles),
            _rotate_back[ctx.dtypes[1]](of_keys, *angles),
            None,
            None,
        )


def rotate(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Heads of shape [batch, heads, tokens, width], by angles of shape [batch, tokens, width]."""
    has_gradients = queries.requires_grad or keys.requires_grad
    run = _Rotation.apply if has_gradients and not (cos.requires_grad or sin.requires_grad) else _Rotation.forward
    return run(queries, keys, cos.unsqueeze(1), sin.unsqueeze(1))  # type: ignore[no-any-return]

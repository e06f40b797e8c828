"""The memory-bound layers of a decoder. They are traced functions, so they run on the CPU too."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import stridewise as sw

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


class _Rotation(torch.autograd.Function):  # type: ignore[misc]
    """A derived gradient would keep the queries and keys, which that of a linear map does not need."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, cos: Tensor, sin: Tensor, dtype: Any) -> Tensor:
        return _rotate[dtype](x, cos, sin)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, cos, sin, _ = inputs
        ctx.dtype = x.dtype
        ctx.save_for_backward(cos, sin)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _rotate_back[ctx.dtype](gradient, *ctx.saved_tensors), None, None, None


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    dtype = autocast_dtype(x, torch.promote_types(x.dtype, cos.dtype))  # as attention takes it
    if x.requires_grad and not (cos.requires_grad or sin.requires_grad):
        return _Rotation.apply(x, cos, sin, dtype)
    return _rotate[dtype](x, cos, sin)


def rotate(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Heads of shape [batch, heads, tokens, width], by angles of shape [batch, tokens, width]."""
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return _rotated(queries, cos, sin), _rotated(keys, cos, sin)

"""Operators that are written as Stridewise functors. Their derivatives are derived; none is written by hand.

They take CUDA or CPU tensors of any layout, in float16, bfloat16, float32 or float64. Tensors broadcast, and their
dtypes promote, as in PyTorch. But a norm's weight and bias, rotary's tables and scale's factor may be float32 beside
16-bit data, and the result keeps the data's dtype. Each gradient has its tensor's dtype.
"""

import importlib.util
from collections.abc import Sequence

import torch
from torch import Tensor

_library = importlib.util.find_spec("._C", __name__)
if _library is None or _library.origin is None:
    raise ImportError("stridewise_ops has not been built; run `pip install --no-build-isolation` on its folder")
torch.ops.load_library(_library.origin)
_ops = torch.ops.stridewise_ops

Dims = int | Sequence[int] | None


def _listed(dim: Dims) -> Sequence[int] | None:
    return [dim] if isinstance(dim, int) else dim


def square(x: Tensor) -> Tensor:
    """x²."""
    return _ops.square.default(x)


def square_(x: Tensor) -> Tensor:
    """Replaces x with x², and returns it."""
    return _ops.square_.default(x)


def add_one(x: Tensor) -> Tensor:
    """x + 1. It also takes integers, which wrap, and complex numbers, for which it has no gradient."""
    return _ops.add_one.default(x)


def scale(x: Tensor, factor: Tensor) -> Tensor:
    """x · factor. Beside 16-bit data the factor is not rounded, and one of rank 0 may be on the CPU."""
    return _ops.scale.default(x, factor)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """silu(gate) · up."""
    return _ops.swiglu.default(gate, up)


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    """x + sin²(alpha x) / alpha."""
    return _ops.snake.default(x, alpha)


def dropout(x: Tensor, p: float = 0.5, seed: Tensor | None = None, offset: Tensor | None = None) -> Tensor:
    """Zeroes a share p of x, and scales the rest by 1 / (1 - p). The backward pass needs no mask.

    It draws from PyTorch's generator, unless it is given `seed` and `offset`, int64 tensors of rank 0 whose values
    pick the elements. Checkpointing runs a function twice, so work those two out before it and pass them in.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"p is {p}; expected a probability from 0 to 1")
    if seed is None and offset is None:
        return _ops.random_dropout.default(x, p)
    if seed is None or offset is None:
        raise TypeError("dropout() takes both a seed and an offset, or neither")
    return _ops.dropout.default(x, seed, offset, p)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """x · cos + (-x₂, x₁) · sin, where x₁ and x₂ are the halves of the last axis. cos and sin have no gradient."""
    return _ops.rotary.default(x, cos, sin)


def softmax(x: Tensor, dim: Dims = -1) -> Tensor:
    """The softmax over one axis, several, or with None all."""
    return _ops.softmax.default(x, _listed(dim))


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """x · weight / sqrt(mean(x²) + eps), over the last axis."""
    return _ops.rms_norm.default(x, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """(x - mean) · weight / sqrt(variance + eps) + bias, over the last axis."""
    return _ops.layer_norm.default(x, weight, bias, eps)


def cross_entropy(logits: Tensor, target: Tensor, ignore_index: int = -100) -> Tensor:
    """The loss of each row of logits [..., classes], for integer targets [...].

    It is 0 where the target is `ignore_index`, and NaN where it is no class. Under autocast it is float32.
    """
    return _ops.cross_entropy.default(logits, target, ignore_index)


def amax(x: Tensor, dim: Dims = None) -> Tensor:
    """The largest magnitude, from which fp8 scales are made: `x.abs().amax(dim)`. Ties share the gradient."""
    return _ops.amax.default(x, _listed(dim))


def saturated_cast(x: Tensor, scale: Tensor) -> Tensor:
    """x · scale as float8_e4m3fn, held to ±448. The scale is read as float32. It has no gradient."""
    return _ops.saturated_cast.default(x, scale)


def dynamic_scaled_quant(x: Tensor, dim: Dims = None) -> tuple[Tensor, Tensor]:
    """(q, scale), where q is x / scale as float8_e4m3fn, and the scale takes the largest magnitude to 448.

    There is one scale for the tensor, or one for each row along `dim`; it is float32, or float64 for such an x.
    It has no gradient.
    """
    q, scales = _ops.dynamic_scaled_quant.default(x, _listed(dim))
    return q, scales

"""Norms."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

import stridewise as sw
from stridewise import Array

from .gallery import E4M3, HIDDEN, Maker, Subject
from .quantization import in_blocks

subject = Subject("Norms")


def normed(x: Tensor, weight: Tensor | None = None) -> Tensor:
    """PyTorch's RMS norm, for the references."""
    return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return sw.ops.rms_norm(x, weight)


subject.add("RMS norm", "with a weight", rms_norm, inputs=lambda make: [make.hidden(), make.weight()], reference=normed)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return sw.ops.add_rms_norm(x, residual, weight)


subject.add(
    "add and RMS norm",
    "stores the norm and the sum",
    add_rms_norm,
    inputs=lambda make: [make.hidden(), make.hidden(), make.weight()],
    reference=lambda x, residual, weight: [normed(x + residual, weight), x + residual],
)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return sw.ops.layer_norm(x, weight, bias)


subject.add(
    "layer norm",
    "with a weight and a bias",
    layer_norm,
    inputs=lambda make: [make.hidden(), make.weight(), make.weight()],
    reference=lambda x, weight, bias: functional.layer_norm(x, [HIDDEN], weight, bias),
)


def modulated_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return sw.ops.adaptive_layer_norm(x, scale[:, None], shift[:, None])


subject.add(
    "modulated or activated norm",
    "a scale and a shift for each sample",
    modulated_norm,
    inputs=lambda make: [make.hidden().view(8, -1, HIDDEN), make.normal(8, HIDDEN), make.normal(8, HIDDEN)],
    reference=lambda x, scale, shift: (
        functional.layer_norm(x, [HIDDEN], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]
    ),
)


@sw.op
def poly_norm(x: Array, first: Array, second: Array, third: Array, bias: Array) -> Array:
    a, b, c = (each * sw.rsqrt(sw.mean(each * each) + 1e-6) for each in (x, x**2, x**3))
    return first * a + second * b + third * c + bias


subject.add(
    "poly norm",
    "three powers",
    poly_norm,
    inputs=lambda make: [make.hidden(), *(make.positive() for _ in range(4))],
    reference=lambda x, a, b, c, bias: a * normed(x) + b * normed(x**2) + c * normed(x**3) + bias,
)


def _images(make: Maker, *, has_channels_last: bool = False) -> list[Tensor]:
    side = make.size(32, 4)
    x = make.normal(make.size(256, 3), 512, side, side)
    return [x.to(memory_format=torch.channels_last) if has_channels_last else x, make.normal(512), make.normal(512)]


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return sw.ops.group_norm(x, 32, weight, bias)


subject.add(
    "group norm, channels first",
    "32 groups",
    group_norm,
    inputs=_images,
    reference=lambda x, weight, bias: functional.group_norm(x, 32, weight, bias),
)


@sw.op(axes=(2, 3, 4))
def activated_groups(x: Array, weight: Array, bias: Array) -> Array:
    mean, variance = sw.moments(x)
    y = (x - mean) * sw.rsqrt(variance + 1e-5) * weight + bias
    return y * sw.fast.sigmoid(y)


def group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return activated_groups(x.unflatten(1, (32, -1)), weight.view(32, -1, 1, 1), bias.view(32, -1, 1, 1)).flatten(1, 2)


subject.add(
    "group norm, channels last",
    "32 groups, then SiLU",
    group_norm_silu,
    inputs=lambda make: _images(make, has_channels_last=True),
    reference=lambda x, weight, bias: functional.silu(functional.group_norm(x, 32, weight, bias)),
)


@sw.op(axes=(0, 2, 3))
def batch_norm(x: Array, weight: Array, bias: Array, residual: Array) -> tuple[Array, ...]:
    mean, variance = sw.moments(x)
    return sw.maximum((x - mean) * sw.rsqrt(variance + 1e-5) * weight + bias + residual, 0), mean, variance


def _batch(make: Maker) -> list[Tensor]:
    x, weight, bias = _images(make, has_channels_last=True)
    return [x, weight.view(-1, 1, 1), bias.view(-1, 1, 1), torch.randn_like(x)]


subject.add(
    "batch norm",
    "channels last, with a residual, ReLU and the statistics",
    batch_norm,
    inputs=_batch,
    reference=lambda x, weight, bias, residual: [
        (functional.batch_norm(x, None, None, weight.flatten(), bias.flatten(), training=True) + residual).relu(),
        *reversed(torch.var_mean(x, (0, 2, 3), correction=0)),
    ],
    by_hand=2,
    rereads=[0],
)


@sw.op
def norm_to_fp8(x: Array, weight: Array, scale: Array) -> Array:
    return sw.cast(x * (sw.rsqrt(sw.mean(x * x) + 1e-6) / scale) * weight, E4M3)


subject.add(
    "norm and static fp8",
    "an RMS norm",
    norm_to_fp8,
    inputs=lambda make: [make.hidden(), make.weight(), make.positive() / 100],
    reference=lambda x, weight, scale: (normed(x, weight) / scale).clamp(-448, 448),
)


@sw.op
def norm_by_token(x: Array, weight: Array) -> tuple[Array, Array]:
    scale = sw.maximum(sw.max(abs(x * weight)) / 448, 1e-30)  # before the norm, which cancels in the codes
    return sw.cast(x * weight * (1 / scale), E4M3), scale * sw.rsqrt(sw.mean(x * x) + 1e-6)


subject.add(
    "RMS norm and per-token quantisation",
    "to e4m3",
    norm_by_token,
    inputs=lambda make: [make.hidden(), make.weight()],
    observe=lambda q, scales: [q, scales[:, None]],
    reference=lambda x, weight: in_blocks(normed(x, weight), 1, HIDDEN),
)


@sw.op
def norm_by_block(x: Array, weight: Array) -> object:
    return sw.quantized(x * sw.rsqrt(sw.mean(x * x) + 1e-6) * weight, sw.blocks(1, 128))


subject.add(
    "RMS norm and block quantisation",
    "to e4m3, in blocks of 128",
    norm_by_block,
    inputs=lambda make: [make.hidden(), make.weight()],
    reference=lambda x, weight: in_blocks(normed(x, weight), 1, 128),
)


@sw.op(variadic=8)
def attend_over_depth(query: Array, *blocks: Array) -> object:
    scores = [sw.sum(query * x) * sw.rsqrt(sw.mean(x * x) + 1e-6) for x in blocks]
    greatest = functools.reduce(sw.maximum, scores)
    weights = [sw.exp(each - greatest) for each in scores]
    return sum(weight * x for weight, x in zip(weights, blocks, strict=True)) * (1 / sum(weights))


subject.add(
    "attention over depth",
    "eight blocks",
    attend_over_depth,
    inputs=lambda make: [make.weight() / 64, *make.normal(8, make.tokens // 4, HIDDEN)],
    reference=lambda query, *blocks: torch.einsum(
        "bt,btd->td", (normed(torch.stack(blocks)) @ query).softmax(0), torch.stack(blocks)
    ),
)


@sw.op(variadic=16)
def balance(*cells: Array) -> object:
    lines = [[sw.exp(cells[4 * i + j]) for j in range(4)] for i in range(4)]
    for _ in range(2 * 20):  # each step also transposes the matrix
        factors = [sw.fast.divide(1, a + b + c + d) for a, b, c, d in lines]
        lines = [[line[j] * factor for line, factor in zip(lines, factors, strict=True)] for j in range(4)]
    return [sw.from_halves(sw.where(sw.index(), b, a), sw.where(sw.index(), d, c)) for a, b, c, d in lines]


def sinkhorn(matrices: Tensor) -> object:
    """A call has 30 operands at most, so two threads work out each matrix, and each stores half of it."""
    return balance(*matrices.view(-1, 16, 1).expand(-1, -1, 2).unbind(1))


def _balanced(matrices: Tensor) -> object:
    for _ in range(20):
        matrices = matrices.log_softmax(2).log_softmax(1)
    return matrices.exp().unbind(1)


subject.add(
    "Sinkhorn",
    "20 rounds on 4 x 4 matrices; it returns their four rows",
    sinkhorn,
    inputs=lambda make: [make.floats(64 * make.tokens, 4, 4)],
    reference=_balanced,
)

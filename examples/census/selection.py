"""Selection and scans. A sampler is checked by how often it draws each token from many equal rows."""

import math

import torch
from torch import Tensor

import stridewise as sw
from stridewise import Array

from .gallery import HIDDEN, Maker, Subject

subject = Subject("Selection and scans")

ODDS = [2.0, 16, 1, 4, 8, 1, 0, 0]
DRAWS = 8192


def _logits(make: Maker) -> list[Tensor]:
    return [make.logits() if make.is_large else torch.tensor(ODDS).log().repeat(DRAWS, 1)]


def _frequencies(tokens: Tensor) -> Tensor:
    return tokens.bincount(minlength=len(ODDS)) / DRAWS


def _odds(logits: Tensor, *, top_k: int = len(ODDS), top_p: float = 1, min_p: float = 0) -> Tensor:
    p = logits[0].softmax(0)
    order = p.argsort(descending=True)
    p[order[top_k:]] = 0
    p[order[p[order].cumsum(0) - p[order] >= top_p * p.sum()]] = 0
    p[p < min_p * p.max()] = 0
    return p / p.sum()


# Over four standard deviations of a frequency.
SAMPLED = {"inputs": _logits, "observe": _frequencies, "tolerance": 0.025}


@sw.op
def draw(logits: Array) -> Array:
    uniform = ((sw.random_bits() >> 9) + 0.5) * 2.0**-23
    return sw.argmax(logits - sw.fast.log(-sw.log(uniform)))


subject.add("sample a token", "from logits, with Gumbel noise", draw, reference=_odds, **SAMPLED)


@sw.op
def draw_near_best(logits: Array) -> Array:
    uniform = ((sw.random_bits() >> 9) + 0.5) * 2.0**-23
    is_near = logits >= sw.max(logits) + math.log(0.1)
    return sw.argmax(sw.where(is_near, logits - sw.fast.log(-sw.log(uniform)), -math.inf))


subject.add("min-p sampling", "from logits", draw_near_best, reference=lambda x: _odds(x, min_p=0.1), **SAMPLED)


def draw_from_best(logits: Tensor) -> Tensor:
    return sw.ops.sample(logits, top_k=4, top_p=0.78)


subject.add(
    "top-k and top-p sampling",
    "both filters, then a draw",
    draw_from_best,
    reference=lambda x: _odds(x, top_k=4, top_p=0.78),
    **SAMPLED,
)


@sw.op
def best(x: Array) -> tuple[Array, ...]:
    return sw.top_k(x, 256)


subject.add(
    "top-k of a long row",
    "the best 256 of 32,768, in order",
    best,
    inputs=lambda make: [make.logits()],
    reference=lambda x: [each[:, :256] for each in x.sort(descending=True, stable=True)],
)


@sw.op
def argsort(x: Array) -> Array:
    return sw.cast(sw.top_k(-x, 1024)[1], "int32")


subject.add(
    "argsort",
    "rows of 1,024",
    argsort,
    inputs=lambda make: [make.floats(make.tokens, 1024)],
    reference=lambda x: x.argsort(stable=True),
)


@sw.op
def cumsum(x: Array) -> Array:
    return sw.cumsum(x)


subject.add(
    "cumulative sum",
    "along rows",
    cumsum,
    inputs=lambda make: [make.floats(make.tokens, HIDDEN)],
    reference=lambda x: x.cumsum(1),
)


@sw.op
def states(x: Array, delta: Array, a: Array, b: Array) -> Array:
    return sw.linear_recurrence(sw.fast.exp(delta * a), delta * b * x)


@sw.op(axes=2)
def read_out(h: Array, c: Array) -> Array:
    return sw.sum(h * c)


def selective_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Time is the last axis, as in Mamba. The states have the shape [batch, channels, 16, time]."""
    return read_out(states(x[:, :, None], delta[:, :, None], a[..., None], b[:, None]), c[:, None])


def _sequences(make: Maker) -> list[Tensor]:
    batch, channels, time = shape = (make.size(4, 2), make.size(1024, 8), make.size(2048, 20))
    b, c = (make.floats(batch, 16, time) for _ in range(2))
    return [make.floats(*shape), make.positive(*shape) / 4, -make.positive(channels, 16), b, c]


def _selective_scan(x: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    h, outputs = torch.zeros_like(a), []
    for x_t, delta_t, b_t, c_t in zip(*(each.unbind(2) for each in (x, delta, b, c)), strict=True):
        h = (delta_t[..., None] * a).exp() * h + torch.einsum("bd,bd,bn->bdn", x_t, delta_t, b_t)
        outputs.append(torch.einsum("bdn,bn->bd", h, c_t))
    return torch.stack(outputs, 2)


subject.add(
    "selective scan", "16 states for each channel", selective_scan, inputs=_sequences, reference=_selective_scan
)

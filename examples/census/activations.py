"""Activations and plain maps."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import stridewise as sw
from stridewise import Array

from .gallery import HEADS, HIDDEN, VOCABULARY, Maker, Subject

subject = Subject("Activations and plain maps")


def gelu(x: Tensor) -> Tensor:
    return sw.ops.gelu(x)


subject.add("unary activations", "GELU", gelu, inputs=lambda make: [make.hidden()], reference=functional.gelu)


def swiglu(x: Tensor) -> Tensor:
    return sw.ops.swiglu(x)


subject.add(
    "gated activations",
    "SwiGLU of a row's halves",
    swiglu,
    inputs=lambda make: [make.hidden()],
    reference=lambda x: functional.silu(x[:, : HIDDEN // 2]) * x[:, HIDDEN // 2 :],
)


@sw.op
def swiglu_of_pairs(x: Array, limit: float) -> Array:
    gate, up = sw.pairs(x)
    gate = sw.minimum(gate, limit)
    return gate * sw.fast.sigmoid(gate) * sw.clamp(up, -limit, limit)


subject.add(
    "gated activation on adjacent pairs",
    "clamped SwiGLU",
    swiglu_of_pairs,
    inputs=lambda make: [make.hidden(), 2.0],
    reference=lambda x, limit: functional.silu(x[:, 0::2].clamp(max=limit)) * x[:, 1::2].clamp(-limit, limit),
)


@sw.op
def dynamic_tanh(x: Array, alpha: Array, weight: Array, bias: Array) -> Array:
    return weight * sw.tanh(alpha * x) + bias


subject.add(
    "dynamic tanh",
    "with a weight and a bias",
    dynamic_tanh,
    inputs=lambda make: [make.hidden(), make.positive(), make.weight(), make.weight()],
    reference=lambda x, alpha, weight, bias: torch.addcmul(bias, weight, (alpha * x).tanh()),
)


@sw.op
def masked_scores(x: Array, bias: Array, scale: float) -> Array:
    return sw.where(sw.index(-1) <= sw.index(-2), sw.clamp(x * scale + bias, -2, 2), 0)


subject.add(
    "broadcast arithmetic",
    "scale, add, clamp and a triangular mask",
    masked_scores,
    inputs=lambda make: [make.hidden(), make.weight(), 0.7],
    reference=lambda x, bias, scale: (x * scale + bias).clamp(-2, 2).tril(),
)


@sw.op
def concatenate(a: Array, b: Array) -> object:
    return sw.from_halves(sw.cast(a, "float16"), sw.cast(b, "float16"))


subject.add(
    "copy, cast, transpose, concat",
    "an array beside a transposed one, as float16",
    concatenate,
    inputs=lambda make: [make.hidden(), make.normal(HIDDEN, make.tokens).T],
    reference=lambda a, b: torch.cat([a, b], 1),
)


@sw.op(axes=1)
def pool(pixels: Array, windows: Array) -> Array:
    """Each output pixel has the ids of its window. With one id each, that pads, rolls or resizes an image."""
    return sw.mean(pixels[sw.padded(windows)])


def _image_and_windows(make: Maker) -> list[Tensor]:
    side = make.size(1022, 6)
    ids = functional.pad(torch.arange(side * side, device=make.device).view(side, side), [1] * 4, value=-1)
    return [make.normal(side * side, 128), ids.unfold(0, 2, 2).unfold(1, 2, 2).reshape(-1, 4)]


subject.add(
    "pad, roll, resize, pool",
    "a padded 2 x 2 mean with channels last, by a table of ids",
    pool,
    inputs=_image_and_windows,
    reference=lambda pixels, _: functional.avg_pool2d(pixels.T.unflatten(1, (6, 6)), 2, padding=1).flatten(1).T,
)


def dropout(x: Tensor, p: float) -> Tensor:
    return sw.ops.dropout(x, p)


subject.add(
    "dropout",
    "keeps no mask",
    dropout,
    inputs=lambda make: [make.zeros(make.tokens, HIDDEN) + 3, 0.25],
    observe=lambda y: [y.unique(), (20 * (y == 0).double().mean()).round()],
    reference=lambda x, p: [torch.tensor([0, 3 / (1 - p)]), torch.tensor(20 * p)],
)


@sw.op
def uniform(out: Array, seeds: Array) -> None:
    out[...] = (sw.random_bits(seeds) >> 8) * 2.0**-24


def philox(seeds: Tensor, count: int) -> Tensor:
    """The first numbers of Philox4x32-10 for each of the seeds [rows, 1], in NumPy."""
    low, keys = np.uint64(2**32 - 1), seeds.numpy().astype(np.uint64)
    a = np.arange(count // 4, dtype=np.uint64) + 0 * keys
    b = c = d = 0 * a
    for step in range(10):
        first, second = (keys + step * 0x9E3779B9) & low, ((keys >> 32) + step * 0xBB67AE85) & low
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ first, q & low, (p >> 32) ^ d ^ second, p & low
    return torch.from_numpy(np.stack([a, b, c, d], -1).astype(np.int64)).flatten(1)


subject.add(
    "random numbers keyed by row",
    "uniform floats",
    uniform,
    inputs=lambda make: [make.floats(make.tokens, HIDDEN), make.integers(2**62, make.tokens, 1)],
    fills=[0],
    reference=lambda out, seeds: (philox(seeds, HIDDEN) // 256).double() / 2**24,
)


@sw.op
def statistics(x: Array) -> tuple[Array, ...]:
    return sw.sum(x), sw.mean(x), sw.max(abs(x)), sw.argmax(x), sw.sum(x > 0)


subject.add(
    "sum, mean, amax, argmax, count",
    "all five of each row",
    statistics,
    inputs=lambda make: [make.hidden()],
    reference=lambda x: [x.sum(1), x.mean(1), x.abs().amax(1), x.argmax(1), (x > 0).sum(1)],
)


@sw.op
def penalize(logits: Array, is_seen: Array, penalty: Array) -> None:
    logits[...] = logits * sw.where(is_seen, sw.where(logits > 0, 1 / penalty, penalty), 1)


subject.add(
    "repetition penalty",
    "in place, with a penalty for each row",
    penalize,
    inputs=lambda make: [x := make.logits(), make.normal(len(x), VOCABULARY) > 1, make.positive(len(x), 1)],
    updates=[0],
    reference=lambda x, is_seen, penalty: torch.where(x > 0, x / penalty, x * penalty).where(is_seen, x),
)


@sw.op
def blend(a: Array, b: Array, log_a: Array, log_b: Array) -> Array:
    return b + sw.sigmoid(log_a - log_b) * (a - b)


@sw.op
def log_add(a: Array, b: Array) -> Array:
    return sw.maximum(a, b) + sw.log1p(sw.exp(-abs(a - b)))


def merge_states(a: Tensor, b: Tensor, log_a: Tensor, log_b: Tensor) -> tuple[Tensor, Tensor]:
    return blend(a, b, log_a, log_b), log_add(log_a, log_b)


def _merged(a: Tensor, b: Tensor, log_a: Tensor, log_b: Tensor) -> list[Tensor]:
    total = torch.logaddexp(log_a, log_b)
    return [a * (log_a - total).exp() + b * (log_b - total).exp(), total]


subject.add(
    "merge of attention states",
    "two states",
    merge_states,
    inputs=lambda make: [make.heads(), make.heads(), *(make.floats(make.tokens, HEADS, 1) for _ in range(2))],
    reference=_merged,
)


@sw.op
def mix(a: Array, b: Array, c: Array, d: Array, wa: Array, wb: Array, wc: Array, wd: Array) -> Array:
    return wa * a + wb * b + wc * c + wd * d


def mix_streams(streams: Tensor, weights: Tensor) -> Tensor:
    return mix(*streams.split(1, 1), *weights.split(1, 2))


subject.add(
    "hyper-connection mix",
    "four streams into four",
    mix_streams,
    inputs=lambda make: [make.normal(make.tokens // 4, 4, HIDDEN), make.floats(make.tokens // 4, 4, 4)],
    reference=lambda streams, weights: weights @ streams,
)

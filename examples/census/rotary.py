"""Rotary embedding. The references multiply complex numbers."""

import torch
from torch import Tensor

import stridewise as sw
from stridewise import Array

from .gallery import E4M3, HEAD, HEADS, Maker, Subject
from .norms import normed

subject = Subject("Rotary embedding")


def _angles(make: Maker) -> list[Tensor]:
    angles = make.floats(make.tokens, 1, HEAD // 2)
    return [angles.cos().bfloat16(), angles.sin().bfloat16()]


def _turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    product = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
    return torch.cat([product.real, product.imag], -1)


def turn(a: Array, b: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    return a * cos - b * sin, a * sin + b * cos


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return sw.ops.rotary(x, cos, sin)


subject.add(
    "rotary, halves",
    "with given cosines and sines",
    rotary,
    inputs=lambda make: [make.heads(), *(each.repeat(1, 1, 2) for each in _angles(make))],
    reference=lambda x, cos, sin: _turned(x, cos[..., : HEAD // 2], sin[..., : HEAD // 2]),
)


@sw.op
def rotary_of_pairs(x: Array, cos: Array, sin: Array) -> object:
    return sw.from_pairs(*turn(*sw.pairs(x), cos, sin))


subject.add(
    "rotary, adjacent pairs",
    "with given cosines and sines",
    rotary_of_pairs,
    inputs=lambda make: [make.heads(), *_angles(make)],
    reference=lambda x, cos, sin: torch.view_as_real(
        torch.view_as_complex(x.unflatten(2, (-1, 2))) * torch.complex(cos, sin)
    ).flatten(2),
)


@sw.op
def rotary_by_position(x: Array, cos: Array, sin: Array, positions: Array) -> object:
    return sw.from_halves(*turn(*sw.halves(x), cos[positions], sin[positions]))


subject.add(
    "rotary by position",
    "from tables of cosines and sines",
    rotary_by_position,
    inputs=lambda make: [make.heads(), *_angles(make), make.shuffled(make.tokens)],
    reference=lambda x, cos, sin, positions: _turned(x, cos[positions], sin[positions]),
)


@sw.op(axes=0)
def positions_within(tokens: Array, offsets: sw.Segments) -> Array:
    """`tokens` gives only its shape."""
    return sw.index(0) - sw.min(sw.index(0))


def rotary_of_packed(x: Tensor, cos: Tensor, sin: Tensor, offsets: Tensor) -> Tensor:
    return rotary_by_position(x, cos, sin, positions_within(x[:, 0, 0], offsets))


subject.add(
    "rotary on packed sequences",
    "the positions come from the offsets first",
    rotary_of_packed,
    inputs=lambda make: [make.heads(), *_angles(make), make.offsets(8, make.tokens)],
    reference=lambda x, cos, sin, offsets: torch.cat(
        [_turned(each, cos[: len(each)], sin[: len(each)]) for each in x.split(offsets.diff().tolist())]
    ),
)


def norm_and_rotary(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return sw.ops.rms_norm_rotary(x, weight, cos, sin)


subject.add(
    "head norm and rotary",
    "an RMS norm, then the halves",
    norm_and_rotary,
    inputs=lambda make: [make.heads(), make.normal(HEAD), *_angles(make)],
    reference=lambda x, weight, cos, sin: _turned(normed(x, weight), cos, sin),
)


@sw.op
def rotate_into(
    cache: Array, slots: Array, keys: Array, cos: Array, sin: Array, positions: Array, scale: Array
) -> None:
    a, b = turn(*sw.halves(keys), cos[positions], sin[positions])
    cache[sw.unique(sw.padded(slots))] = sw.from_halves(a * scale, b * scale)


subject.add(
    "rotary, quantise and cache",
    "by position, to e4m3 at each token's slot",
    rotate_into,
    inputs=lambda make: [
        make.zeros(make.tokens, HEADS, HEAD, dtype=E4M3),
        make.shuffled(make.tokens),
        make.heads(),
        *_angles(make),
        make.shuffled(make.tokens),
        make.positive(),
    ],
    fills=[0],
    reference=lambda cache, slots, keys, cos, sin, positions, scale: cache.index_copy(
        0, slots, _turned(keys, cos[positions], sin[positions]) * scale
    ),
)

"""Indexing and caches."""

import torch
from torch import Tensor
from torch.nn import functional

import stridewise as sw
from stridewise import Array

from .gallery import E4M3, HEAD, HEADS, HIDDEN, Maker, Subject

subject = Subject("Indexing and caches")

PAGE = 4  # tokens


@sw.op
def embed(table: Array, ids: Array, scale: float = 1.0) -> Array:
    return table[sw.padded(ids)] * scale


subject.add(
    "embedding and indexed arithmetic",
    "scaled rows",
    embed,
    inputs=lambda make: [make.hidden(), make.shuffled(make.tokens), 1.7],
    reference=lambda table, ids, scale: functional.embedding(ids, table) * scale,
)


@sw.op
def embedding_gradient(table: Array, ids: Array, gradient: Array) -> None:
    table[sw.summed(ids)] = gradient


subject.add(
    "embedding gradient",
    "summed in a fixed order",
    embedding_gradient,
    inputs=lambda make: [x := make.floats(make.tokens // 4, HIDDEN), make.integers(len(x), make.tokens), make.hidden()],
    fills=[0],
    reference=lambda table, ids, gradient: torch.zeros_like(table).index_add(0, ids, gradient),
)


@sw.op
def store(key_cache: Array, value_cache: Array, slots: Array, keys: Array, values: Array, scale: Array) -> None:
    key_cache[sw.unique(sw.padded(slots))] = keys * scale
    value_cache[sw.unique(sw.padded(slots))] = values * scale


subject.add(
    "write to a KV cache",
    "keys and values, to e4m3",
    store,
    inputs=lambda make: [
        *(make.zeros(make.tokens, HEADS, HEAD, dtype=E4M3) for _ in range(2)),
        make.shuffled(make.tokens),
        make.heads(),
        make.heads(),
        make.positive(),
    ],
    fills=[0, 1],
    reference=lambda a, b, slots, keys, values, scale: [x[slots.argsort()] * scale for x in (keys, values)],
)


@sw.op
def locate(tokens: Array, begins: Array, ends: Array, width: int) -> Array:
    """A packed token's place in rows of that width, one for each sequence."""
    return sw.max(sw.where((tokens >= begins) & (tokens < ends), sw.index() * width + tokens - begins, -1))


@sw.op
def slots_of(pages: Array) -> Array:
    return pages * PAGE + sw.index()


@sw.op
def load(cache: Array, slots: Array, scale: Array) -> Array:
    return sw.cast(cache[slots] * scale, "bfloat16")


def read_pages(cache: Tensor, pages: Tensor, offsets: Tensor, count: int, scale: Tensor) -> Tensor:
    tokens = torch.arange(count, device=cache.device)[:, None]
    places = locate(tokens, offsets[:-1], offsets[1:], pages.shape[1] * PAGE)
    slots = slots_of(pages[..., None].expand(-1, -1, PAGE)).flatten()[places]
    return load(cache.flatten(0, 1), slots, scale)


def _paged(make: Maker) -> list[object]:
    """Each sequence ends within its last page."""
    pages = make.shuffled(4, make.tokens // 2 // PAGE)
    lengths = [pages.shape[1] * PAGE - k for k in range(4)]
    offsets = torch.tensor([0, *lengths], device=make.device).cumsum(0)
    return [make.normal(pages.numel(), PAGE, HEADS, HEAD, dtype=E4M3), pages, offsets, sum(lengths), make.positive()]


subject.add(
    "read from a paged cache",
    "from e4m3, into packed sequences",
    read_pages,
    inputs=_paged,
    reference=lambda cache, pages, offsets, _, scale: torch.cat(
        [cache[own].flatten(0, 1)[:length] * scale for own, length in zip(pages, offsets.diff(), strict=True)]
    ),
)


@sw.op
def padded_rows(steps: Array, begins: Array, ends: Array) -> Array:
    return sw.where(begins + steps < ends, begins + steps, -1)


def pad_sequences(x: Tensor, offsets: Tensor, longest: int) -> Tensor:
    return embed(x, padded_rows(torch.arange(longest, device=x.device), offsets[:-1, None], offsets[1:, None]))


subject.add(
    "pack and pad sequences",
    "from packed to padded",
    pad_sequences,
    inputs=lambda make: [
        make.hidden(),
        torch.tensor([0, 3, 3, 5, 8], device=make.device) * make.tokens // 8,
        3 * make.tokens // 8,
    ],
    reference=lambda x, offsets, _: torch.nn.utils.rnn.pad_sequence(x.split(offsets.diff().tolist()), batch_first=True),
)


@sw.op(axes=0)
def segment_sums(x: Array, offsets: sw.Segments) -> Array:
    return sw.sum(x)


subject.add(
    "segment sums",
    "of rows",
    segment_sums,
    inputs=lambda make: [make.hidden(), make.offsets(make.size(512, 7), make.tokens)],
    reference=lambda x, offsets: torch.stack([each.sum(0) for each in x.split(offsets.diff().tolist())]),
)

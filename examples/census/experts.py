"""Mixture of experts."""

import math

import torch
from torch import Tensor

import stridewise as sw
from stridewise import Array

from .gallery import HIDDEN, Subject

subject = Subject("Mixture of experts")

EXPERTS, CHOSEN = 256, 8
GROUPS, CHOSEN_GROUPS = 8, 4


@sw.op
def route(logits: Array) -> tuple[Array, Array]:
    best, experts = sw.top_k(logits, CHOSEN)
    return sw.exp(best - sw.logsumexp(best)), experts


def _routed(logits: Tensor) -> list[Tensor]:
    weights, experts = logits.softmax(1).topk(CHOSEN)
    return [weights / weights.sum(1, keepdim=True), experts]


subject.add(
    "router top-k",
    "the softmax of the best 8 of 256",
    route,
    inputs=lambda make: [make.floats(8 * make.tokens, EXPERTS)],
    reference=_routed,
)


@sw.op
def route_by_group(logits: Array) -> tuple[Array, Array]:
    group = sw.index() // (EXPERTS // GROUPS)
    bests = [sw.max(sw.where(group == k, logits, -math.inf)) for k in range(GROUPS)]
    kept = sum(sw.where(sum(other > own for other in bests) < CHOSEN_GROUPS, 1 << k, 0) for k, own in enumerate(bests))
    keys = sw.where(kept >> group & 1, logits, -math.inf)
    is_chosen = keys >= sw.cutoff(keys, 1, CHOSEN)
    weights = sw.where(is_chosen, sw.sigmoid(logits), 0)
    return weights / sw.sum(weights), is_chosen


def _routed_by_group(logits: Tensor) -> list[Tensor]:
    scores = logits.sigmoid().unflatten(1, (GROUPS, -1))
    dropped = scores.amax(2).argsort(1)[:, : GROUPS - CHOSEN_GROUPS]
    scores[torch.arange(len(scores))[:, None], dropped] = 0
    weights, experts = scores.flatten(1).topk(CHOSEN)
    dense = torch.zeros_like(logits).scatter(1, experts, weights / weights.sum(1, keepdim=True))
    return [dense, dense > 0]


subject.add(
    "grouped router top-k",
    "8 of 256 from the best 4 of 8 groups, as dense weights and a mask",
    route_by_group,
    inputs=lambda make: [make.floats(8 * make.tokens, EXPERTS)],
    reference=_routed_by_group,
)


@sw.op
def count_matches(experts: Array, each: Array) -> Array:
    return sw.cast(sw.sum(experts == each), "int32")


@sw.op(axes=None)
def starts_of(counts: Array) -> Array:
    return sw.cast(sw.cumsum(counts, exclusive=True), "int32")


@sw.op
def place_in_run(start: Array, own: Array, others: Array) -> Array:
    return sw.cast(
        sw.sum(sw.where(sw.index() == 0, start, 0) + ((own == others) & (sw.index() < sw.index(1)))), "int32"
    )


def sort_tokens(experts: Tensor, expert_count: int) -> tuple[Tensor, Tensor]:
    """A counting sort. Each expert's tokens in each run of 32 start where those of the run before end."""
    runs, each = experts.view(-1, 32), torch.arange(expert_count, dtype=experts.dtype, device=experts.device)
    starts = starts_of(count_matches(runs, each[:, None, None]))
    return place_in_run(starts.T.gather(1, runs)[..., None], runs[..., None], runs[:, None]).flatten(), starts[:, 0]


subject.add(
    "sort tokens by expert",
    "each token's place and each expert's offset, by a counting sort over 64 experts",
    sort_tokens,
    inputs=lambda make: [make.integers(64, CHOSEN * make.tokens, dtype=torch.int32), 64],
    reference=lambda experts, count: [
        experts.argsort(stable=True).argsort(),
        torch.searchsorted(experts.sort().values, torch.arange(count)),
    ],
)


@sw.op
def spread(rows: Array, places: Array, x: Array) -> None:
    rows[sw.unique(places)] = x


def permute(rows: Tensor, places: Tensor, x: Tensor) -> None:
    spread(rows, places, x[:, None])


subject.add(
    "permute tokens",
    "each token to 8 places",
    permute,
    inputs=lambda make: [
        make.hidden(),
        places := make.shuffled(make.tokens // CHOSEN, CHOSEN),
        make.normal(len(places), HIDDEN),
    ],
    fills=[0],
    reference=lambda rows, places, x: x[places.flatten().argsort() // CHOSEN],
)


@sw.op(axes=1)
def combine(rows: Array, places: Array, weights: Array) -> Array:
    return sw.cast(sw.sum(rows[places] * weights), "bfloat16")


subject.add(
    "combine experts",
    "8 rows for each token",
    combine,
    inputs=lambda make: [
        make.hidden(),
        places := make.shuffled(make.tokens // CHOSEN, CHOSEN),
        make.positive(*places.shape, 1),
    ],
    reference=lambda rows, places, weights: (weights.mT @ rows[places])[:, 0],
)

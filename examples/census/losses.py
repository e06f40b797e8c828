"""Softmax and losses."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import stridewise as sw
from stridewise import Array

from .gallery import Maker, Subject

subject = Subject("Softmax and losses")


def causal_softmax(scores: Tensor) -> Tensor:
    return sw.ops.causal_softmax(scores)


subject.add(
    "softmax",
    "causal",
    causal_softmax,
    inputs=lambda make: [make.normal(make.size(32, 2), make.size(2048, 24), 2048)],
    reference=lambda x: (x + torch.full_like(x, -math.inf).triu(1)).softmax(-1),
)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return sw.ops.cross_entropy(logits, targets, smoothing=0.1, z_loss=1e-3)


subject.add(
    "cross-entropy",
    "with smoothing and a z-loss",
    cross_entropy,
    inputs=lambda make: [make.logits(), make.targets()],
    reference=lambda x, targets: (
        functional.cross_entropy(x, targets, reduction="none", label_smoothing=0.1) + 1e-3 * x.logsumexp(1) ** 2
    ),
)


@sw.op
def shard_statistics(logits: Array, target: Array, first: int) -> tuple[Array, Array]:
    return sw.logsumexp(logits), sw.sum(sw.where(sw.index() + first == target, logits, 0))


@sw.op
def shard_gradient(logits: Array, target: Array, first: int, log_total: Array) -> Array:
    return sw.fast.exp(logits - log_total) - (sw.index() + first == target)


def sharded_loss(logits: Tensor, target: Tensor, first: int, others: Tensor) -> tuple[Tensor, Tensor]:
    """`others` stands for the statistics that a collective would bring from the other shards."""
    log_sum, chosen = shard_statistics(logits, target[:, None], first)
    log_total = torch.logaddexp(log_sum, others[0])
    return log_total - chosen - others[1], shard_gradient(logits, target[:, None], first, log_total[:, None])


def _last_shard(make: Maker) -> list[object]:
    """The other shards have one class in all, whose logit is 9. It is the target in every other row."""
    target = make.targets() + 1
    target[::2] = 0
    return [make.logits(), target, 1, torch.stack([torch.full_like(target, 9), 9 * (target == 0)]).float()]


def _unsharded_loss(logits: Tensor, target: Tensor, first: int, others: Tensor) -> list[Tensor]:
    whole = torch.cat([others[0, :, None], logits], 1).requires_grad_()
    loss = functional.cross_entropy(whole, target, reduction="none")
    return [loss.detach(), torch.autograd.grad(loss.sum(), whole)[0][:, first:]]


subject.add(
    "cross-entropy over a sharded vocabulary",
    "one shard's loss and gradient",
    sharded_loss,
    inputs=_last_shard,
    reference=_unsharded_loss,
    by_hand=2,
    rereads=[0],
)


@sw.op
def distances(log_p: Array, log_q: Array) -> tuple[Array, ...]:
    p, q = sw.fast.exp(log_p), sw.fast.exp(log_q)
    log_m = sw.fast.log(sw.maximum((p + q) / 2, 1e-37))
    return sw.sum(p * (log_p - log_q)), sw.sum(p * (log_p - log_m) + q * (log_q - log_m)) / 2, sw.sum(abs(p - q)) / 2


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(1)


def _distances(log_p: Tensor, log_q: Tensor) -> list[Tensor]:
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    variation = functional.pairwise_distance(log_p.exp(), log_q.exp(), 1, 0) / 2
    return [_kl(log_p, log_q), (_kl(log_p, log_m) + _kl(log_q, log_m)) / 2, variation]


subject.add(
    "KL, JS and total-variation distances",
    "all three, from log-probabilities",
    distances,
    inputs=lambda make: [make.logits().log_softmax(1), make.logits().log_softmax(1)],
    reference=_distances,
)


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    return sw.ops.kl_divergence(student, teacher)


subject.add(
    "distillation loss from two logits",
    "the KL divergence",
    distillation,
    inputs=lambda make: [make.logits(), make.logits()],
    reference=lambda student, teacher: _kl(teacher.log_softmax(1), student.log_softmax(1)),
    by_hand=2,
)


@sw.op
def grpo(logits: Array, token: Array, old: Array, anchor: Array, advantage: Array) -> Array:
    log_p = sw.sum(sw.where(sw.index() == token, logits, 0)) - sw.logsumexp(logits)
    ratio, gap = sw.exp(log_p - old), anchor - log_p
    return 0.04 * (sw.expm1(gap) - gap) - sw.minimum(ratio * advantage, sw.clamp(ratio, 0.8, 1.2) * advantage)


def _rollout(make: Maker) -> list[Tensor]:
    logits, token = make.logits(), make.targets()[:, None]
    log_p, rows = logits.log_softmax(1).gather(1, token), len(token)
    return [logits, token, log_p + make.floats(rows, 1) / 2, log_p + make.floats(rows, 1), make.floats(rows, 1)]


def _grpo(logits: Tensor, token: Tensor, old: Tensor, anchor: Tensor, advantage: Tensor) -> Tensor:
    p = logits.softmax(1).gather(1, token)
    ratio, drift = p / old.exp(), anchor.exp() / p
    clipped = torch.where(advantage > 0, ratio.clamp(max=1.2), ratio.clamp(min=0.8))
    return (0.04 * (drift - drift.log() - 1) - clipped * advantage)[:, 0]


subject.add("GRPO loss", "clipped, with a KL penalty", grpo, inputs=_rollout, reference=_grpo)


@sw.op(axes=None)
def focal_loss(logits: Array, target: Array, alpha: float) -> Array:
    is_target = sw.index() == target
    error = sw.where(is_target, -logits, logits)
    loss = sw.maximum(error, 0) + sw.fast.log(1 + sw.fast.exp(-abs(error)))
    return sw.sum(sw.where(is_target, alpha, 1 - alpha) * sw.fast.sigmoid(error) ** 2 * loss)


def _focal_loss(logits: Tensor, target: Tensor, alpha: float) -> Tensor:
    labels = functional.one_hot(target[:, 0], logits.shape[1]).double()
    loss = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return ((alpha * labels + (1 - alpha) * (1 - labels)) * (1 - (-loss).exp()) ** 2 * loss).sum()


subject.add(
    "focal loss",
    "summed, with an exponent of 2",
    focal_loss,
    inputs=lambda make: [make.normal(32 * make.tokens, 128), make.integers(128, 32 * make.tokens, 1), 0.25],
    reference=_focal_loss,
)


@sw.op
def descending(x: Array) -> Array:
    return sw.top_k(x, 2048)[0]


@sw.op
def thresholds(ordered: Array) -> Array:
    return sw.cast((sw.cumsum(ordered) - 1) / (sw.index() + 1), "float32")


@sw.op
def above_threshold(x: Array, candidates: Array) -> Array:
    return sw.maximum(x - sw.max(candidates), 0)


def sparsemax(x: Tensor) -> Tensor:
    return above_threshold(x, thresholds(descending(x)))


def _sparsemax(x: Tensor) -> Tensor:
    """By bisection."""
    low, high = x.amax(1, keepdim=True) - 1, x.amax(1, keepdim=True)
    for _ in range(50):
        middle = (low + high) / 2
        is_low = (x - middle).relu().sum(1, keepdim=True) > 1
        low, high = middle.where(is_low, low), high.where(is_low, middle)
    return (x - low).relu()


subject.add(
    "sparsemax",
    "rows of 2,048",
    sparsemax,
    inputs=lambda make: [make.floats(make.tokens, 2048) / 64],
    reference=_sparsemax,
    tolerance=1e-7,
    by_hand=2,
)


@sw.op
def waited(blanks: Array) -> Array:
    return sw.cumsum(blanks, exclusive=True)


@sw.op
def next_column(before: Array, labels: Array, waits: Array) -> Array:
    return waits + sw.logcumsumexp(before + labels - waits)


def transducer_loss(blanks: Tensor, labels: Tensor) -> Tensor:
    """Both are log-probabilities of shape [labels so far, batch, time]."""
    waits = waited(blanks)
    column = waits[0]
    for u in range(1, len(blanks)):
        column = next_column(column, labels[u - 1], waits[u])
    return -(column[:, -1] + blanks[-1, :, -1])


def _transducer_loss(blanks: Tensor, labels: Tensor) -> Tensor:
    stay, emit = blanks.exp().numpy(), labels.exp().numpy()
    reach = np.zeros_like(stay)
    reach[0, :, 0] = 1
    for u, t in np.ndindex(stay.shape[0], stay.shape[2]):
        reach[u, :, t] += reach[u, :, t - 1] * stay[u, :, t - 1] if t else 0
        reach[u, :, t] += reach[u - 1, :, t] * emit[u - 1, :, t] if u else 0
    return torch.from_numpy(-np.log(reach * stay)[-1, :, -1])


subject.add(
    "transducer loss",
    "a scan along time for each of 15 labels",
    transducer_loss,
    inputs=lambda make: [-make.positive(16, make.size(4096, 3), make.size(512, 12)) for _ in range(2)],
    reference=_transducer_loss,
)

"""The ready functors as operators, each beside the same formula in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass
class Case:
    operator: str
    reference: Callable
    inputs: Callable  # of a row's length; it marks those that have gradients
    has_second_derivatives: bool = False


def leaf(*shape, scale=1):
    return (scale * torch.randn(shape, dtype=torch.float64)).requires_grad_()


def constant(*shape):
    return torch.rand(shape, dtype=torch.float64) + 0.5


def targets(rows, classes):
    return torch.randint(classes, [rows]).index_fill(0, torch.tensor(1), -100)


def group_norm(x, weight, bias):
    flat = functional.group_norm(x.flatten(1, 2), x.shape[1], weight.flatten(), bias.flatten())
    return flat.view(x.shape)


def adaptive_layer_norm(x, scale, shift):
    return functional.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def batch_norm(x, weight, bias, mean, variance):
    return functional.batch_norm(x, mean, variance, weight, bias, training=True)


def batch_norm_inference(x, weight, bias, mean, variance):
    return functional.batch_norm(x, mean.flatten(), variance.flatten(), weight.flatten(), bias.flatten())


def rotary_in_halves(x, weight, cos, sin):
    first, second = functional.rms_norm(x, weight.shape, weight, 1e-6).chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rotary_in_pairs(x, weight, cos, sin):
    even, odd = functional.rms_norm(x, weight.shape, weight, 1e-6).unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def regularized_cross_entropy(logits, target, smoothing, soft_cap, z_loss):
    logits = soft_cap * torch.tanh(logits / soft_cap) if soft_cap else logits
    loss = functional.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing)
    return loss + z_loss * logits.logsumexp(-1) ** 2 * (target != -100)


def log_prob_entropy(logits, target):
    log_p = logits.log_softmax(-1)
    return -functional.nll_loss(log_p, target, reduction="none"), -(log_p.exp() * log_p).sum(-1)


def kl(student, teacher):
    return functional.kl_div(student.log_softmax(-1), teacher.log_softmax(-1), reduction="none", log_target=True).sum(
        -1
    )


def jsd(student, teacher, beta):
    log_q, log_p = student.log_softmax(-1), teacher.log_softmax(-1)
    log_m = torch.log(beta * log_p.exp() + (1 - beta) * log_q.exp())
    return (beta * log_p.exp() * (log_p - log_m) + (1 - beta) * log_q.exp() * (log_q - log_m)).sum(-1)


def swiglu(packed):
    gate, up = packed.chunk(2, -1)
    return functional.silu(gate) * up


def rotary_inputs(n):
    return [leaf(3, 2, 2 * n), leaf(2 * n), constant(3, 1, n), constant(3, 1, n)]


def loss_inputs(*options):
    return lambda n: [leaf(4, n, scale=3), targets(4, n), *options]


CASES = {
    "group_norm": Case("group_norm", group_norm, lambda n: [leaf(2, 3, 2, n), leaf(3, 2, 1), leaf(3, 2, 1)], True),
    "adaptive_layer_norm": Case(
        "adaptive_layer_norm", adaptive_layer_norm, lambda n: [leaf(2, 3, n), leaf(2, 1, n), leaf(2, 1, n)]
    ),
    "batch_norm": Case("batch_norm", batch_norm, lambda n: [leaf(2, 3, 1, n), leaf(3), leaf(3), None, None], True),
    "batch_norm_channels_last": Case(
        "batch_norm", batch_norm, lambda n: [leaf(2, n, 1, 8).permute(0, 3, 1, 2), leaf(8), leaf(8), None, None]
    ),
    "batch_norm_inference": Case(
        "batch_norm_inference",
        batch_norm_inference,
        lambda n: [leaf(2, 3, n), leaf(3, 1), leaf(3, 1), constant(3, 1), constant(3, 1)],
    ),
    "rotary_in_halves": Case("rotary_in_halves", rotary_in_halves, rotary_inputs),
    "rotary_in_pairs": Case("rotary_in_pairs", rotary_in_pairs, rotary_inputs, True),
    "plain_cross_entropy": Case("regularized_cross_entropy", regularized_cross_entropy, loss_inputs(0.0, 0.0, 0.0)),
    "regularized_cross_entropy": Case(
        "regularized_cross_entropy", regularized_cross_entropy, loss_inputs(0.1, 5.0, 0.01), True
    ),
    "log_prob_entropy": Case("log_prob_entropy", log_prob_entropy, loss_inputs()),
    "kl": Case("kl", kl, lambda n: [leaf(3, n, scale=2), leaf(3, n, scale=2)], True),
    "jsd": Case("jsd", jsd, lambda n: [leaf(3, n, scale=2), leaf(3, n, scale=2), 0.3]),
    "swiglu": Case("swiglu", swiglu, lambda n: [leaf(3, 2 * n)], True),
}

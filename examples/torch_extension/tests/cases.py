"""Each differentiable operator, beside the same thing in PyTorch's own operators."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.nn import functional

import stridewise_ops as ops


@dataclass
class Case:
    name: str
    ours: Callable
    reference: Callable
    shapes: Callable  # of the inputs, given the first one's
    is_elementwise: bool = False

    def inputs(self, shape, device, dtype=torch.float64, requires_grad=True):
        # Away from 0, where snake divides and amax has a corner.
        values = [torch.randn(each, device=device) for each in self.shapes(shape)]
        return tuple((x + 0.25 * x.sign()).to(dtype).requires_grad_(requires_grad) for x in values)


def targets(logits):
    rows = torch.arange(logits.shape[:-1].numel(), device=logits.device).view(logits.shape[:-1])
    return torch.where(rows % 4 == 1, -100, rows % logits.shape[-1])


def cross_entropy(logits):
    losses = functional.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets(logits).view(-1), reduction="none")
    return losses.view(logits.shape[:-1])


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def with_tables(rotate):
    """Unlike a model's, these differ between the halves."""

    def call(x):
        angles = torch.arange(x.shape[-2] * x.shape[-1], device=x.device).view(x.shape[-2:])
        return rotate(x, (angles % 7 / 8).to(x.dtype), (angles % 5 / 4).to(x.dtype))

    return call


CASES = [
    Case("square", ops.square, torch.square, lambda s: [s], True),
    Case("add_one", ops.add_one, lambda x: x + 1, lambda s: [s], True),
    Case("scale", ops.scale, torch.mul, lambda s: [s, ()], True),
    Case("swiglu", ops.swiglu, lambda gate, up: functional.silu(gate) * up, lambda s: [s, s], True),
    Case("swiglu_broadcast", ops.swiglu, lambda gate, up: functional.silu(gate) * up, lambda s: [s[-1:], s], True),
    Case("snake", ops.snake, lambda x, a: x + torch.sin(a * x) ** 2 / a, lambda s: [s, (s[-2], 1)], True),
    Case("rotary", with_tables(ops.rotary), with_tables(rotary), lambda s: [(*s[:-1], 2 * s[-1])], True),
    Case("softmax", ops.softmax, lambda x: x.softmax(-1), lambda s: [s]),
    Case("softmax_first", lambda x: ops.softmax(x, 0), lambda x: x.softmax(0), lambda s: [s]),
    Case("rms_norm", ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), lambda s: [s, s[-1:]]),
    Case(
        "layer_norm",
        ops.layer_norm,
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        lambda s: [s, s[-1:], s[-1:]],
    ),
    Case("cross_entropy", lambda x: ops.cross_entropy(x, targets(x)), cross_entropy, lambda s: [s]),
    Case("amax", ops.amax, lambda x: x.abs().amax(), lambda s: [s]),
    Case("amax_middle", lambda x: ops.amax(x, -2), lambda x: x.abs().amax(-2), lambda s: [s]),
]

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)

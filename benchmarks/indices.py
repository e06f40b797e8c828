"""The rows that read through ids, beside the same in plain PyTorch."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

import binding
from measure import Measurement, poisoned_like, seconds_beside_pytorch


@dataclass(frozen=True)
class Lookup:
    id: str  # and its symbol in native/
    inputs: Callable[[], Sequence[Tensor]]  # the table, the ids, and any others
    formula: Callable[..., Tensor]


def table(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def shuffled(rows: int, *shape: int) -> Tensor:
    """No id comes twice, so L2 spares no read."""
    return torch.randperm(rows, device="cuda")[: torch.Size(shape).numel()].view(shape)


WORKLOADS = [
    Lookup(
        "embedding", lambda: [table(128256, 4096), shuffled(128256, 32768)], lambda x, ids: functional.embedding(ids, x)
    ),
    Lookup(
        "moe_combine",
        lambda: [table(131072, 2048), shuffled(131072, 16384, 8), torch.rand(16384, 8, 1, device="cuda")],
        lambda x, ids, weights: (x[ids] * weights).sum(1).to(x.dtype),
    ),
]


def measure(work: Lookup, ours: ctypes.CDLL, peers: set[str]) -> Measurement:
    torch.manual_seed(0)
    rows, ids, *others = inputs = work.inputs()
    output = poisoned_like(work.formula(*inputs))
    call = binding.bind(ours, work.id, [output, *inputs], ())
    call()
    torch.testing.assert_close(output.double(), work.formula(rows.double(), ids, *others), rtol=2**-8, atol=1e-5)
    moved = ids.numel() * rows[0].nbytes + sum(each.nbytes for each in (output, ids, *others))
    return moved, seconds_beside_pytorch(call, work.formula, inputs, peers)

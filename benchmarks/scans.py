"""The rows of scans, beside the same in PyTorch and CUB."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch._higher_order_ops.associative_scan import associative_scan

import binding
from measure import Measurement, poisoned_like, seconds_beside_pytorch
from timers import seconds_on_gpu


def recurrence(a: Tensor, b: Tensor, dim: int) -> Tensor:
    """Only `torch.compile` makes a kernel of this."""
    return associative_scan(lambda x, y: (y[0] * x[0], y[0] * x[1] + y[1]), (a, b), dim)[1]


def step_by_step(a: Tensor, b: Tensor, dim: int) -> Tensor:
    states = [torch.zeros_like(a.select(dim, 0))]
    for factor, term in zip(a.unbind(dim), b.unbind(dim), strict=True):
        states.append(torch.addcmul(term, factor, states[-1]))
    return torch.stack(states[1:], dim)


@dataclass(frozen=True)
class Scan:
    id: str
    shape: Sequence[int]
    axis: int
    formula: Callable[..., Tensor]


WORKLOADS = [
    Scan("cumsum_flat", [2**28], 0, torch.cumsum),
    Scan("cumsum_rows", [65536, 4096], 1, torch.cumsum),
    Scan("cumsum_columns", [65536, 4096], 0, torch.cumsum),
    Scan("logcumsumexp_rows", [65536, 4096], 1, torch.logcumsumexp),
    Scan("recurrence_last", [8, 2048, 8192], 2, recurrence),
    Scan("recurrence_middle", [8, 8192, 2048], 1, recurrence),
]


def measure(work: Scan, ours: ctypes.CDLL, peers: set[str]) -> Measurement:
    torch.manual_seed(0)
    has_factors = work.formula is recurrence
    inputs = [torch.rand(work.shape, device="cuda")] * has_factors + [torch.randn(work.shape, device="cuda")]
    tensors = [poisoned_like(inputs[0]), *inputs]
    symbol = work.id.partition("_")[0]
    call = binding.bind(ours, symbol, tensors, [work.axis])
    call()
    reference: Callable[..., Tensor] = step_by_step if has_factors else work.formula
    expected = reference(*[x.double() for x in inputs], dim=work.axis)
    torch.testing.assert_close(tensors[0].double(), expected, rtol=0, atol=2e-6 * float(expected.abs().max()))

    formula = partial(work.formula, dim=work.axis)
    seconds = seconds_beside_pytorch(call, formula, inputs, peers - {"eager"} if has_factors else peers)
    if "cub" in peers and len(work.shape) == 1:
        seconds["cub"] = seconds_on_gpu(binding.bind(binding.load_libraries()[1], symbol, tensors, [work.axis]))
    return sum(each.nbytes for each in tensors), seconds

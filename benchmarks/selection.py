"""The rows of top-k and sampling, beside the same in PyTorch."""

import ctypes
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import binding
from measure import Measurement, poisoned_like, seconds_beside_pytorch


def top_50(x: Tensor) -> tuple[Tensor, Tensor]:
    values, positions = x.topk(50)
    return values, positions


def router_top_8(x: Tensor) -> tuple[Tensor, Tensor]:
    logits, experts = x.topk(8)
    return logits.softmax(-1), experts


def nucleus(x: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities from the greatest down, with 0 past a sum of 0.9, and their tokens."""
    odds, tokens = x.softmax(-1).sort(descending=True)
    return odds.masked_fill(odds.cumsum(-1) - odds >= 0.9, 0), tokens


def sample_top_p(x: Tensor) -> Tensor:
    odds, tokens = nucleus(x)
    return tokens.gather(-1, (odds / torch.empty_like(odds).exponential_()).argmax(-1, keepdim=True))


def measure_top_k(
    formula: Callable[[Tensor], tuple[Tensor, Tensor]], shape: list[int], ours: ctypes.CDLL, peers: set[str]
) -> Measurement:
    torch.manual_seed(0)
    x = torch.randn(shape, device="cuda")
    values, positions = formula(x)
    tensors = [poisoned_like(values), poisoned_like(positions), x]
    call = binding.bind(ours, formula.__name__, tensors, [1])
    call()
    torch.testing.assert_close(tensors[0], values)
    assert torch.equal(x.gather(1, tensors[1]), x.gather(1, positions))  # PyTorch takes any of a tie
    counted = tensors if formula is router_top_8 else [x]
    return sum(each.nbytes for each in counted), seconds_beside_pytorch(call, formula, [x], peers)


def measure_sample(ours: ctypes.CDLL, peers: set[str]) -> Measurement:
    torch.manual_seed(0)
    x = 3 * torch.randn(64, 128256, device="cuda")
    drawn = torch.full((64, 1), -1, device="cuda")
    call = binding.bind(ours, "sample_top_p", [drawn, x], [1])
    call()
    odds, tokens = nucleus(x.double())
    assert bool((odds * (tokens == drawn)).any(1).all())
    return x.nbytes, seconds_beside_pytorch(call, sample_top_p, [x], peers & {"eager"})  # torch.compile fails on it


WORKLOADS: dict[str, Callable[[ctypes.CDLL, set[str]], Measurement]] = {
    "top_50": partial(measure_top_k, top_50, [1024, 128256]),
    "router_top_8": partial(measure_top_k, router_top_8, [262144, 256]),
    "sample_top_p": measure_sample,
}

"""An operation's share of the copy rate, by the method of docs/benchmarks.md."""

import math
import statistics
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from .checking import results_of, tensors_in
from .gallery import Maker, Operation

# The GPU waits for this long while the host queues calls, so that only the kernels are timed.
HEAD_START_CYCLES = 500_000_000


def seconds_on_gpu(call: Callable[[], object]) -> float:
    """The median of 7 batches of 10 calls."""
    for _ in range(3):
        call()
    events = [torch.Event("cuda", enable_timing=True) for _ in range(8)]
    torch.cuda._sleep(HEAD_START_CYCLES)
    events[0].record()
    for event in events[1:]:
        for _ in range(10):
            call()
        event.record()
    torch.cuda.synchronize()
    milliseconds: list[float] = [events[i].elapsed_time(events[i + 1]) for i in range(7)]
    return statistics.median(milliseconds) / 1e4


@cache
def copy_rate() -> float:
    """Bytes read plus written in a second, by a copy of 1 GiB."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / seconds_on_gpu(lambda: target.copy_(source))


def _bytes_of(x: Tensor) -> int:
    return int(x.element_size() * math.prod(n for n, stride in zip(x.shape, x.stride(), strict=True) if stride))


def bytes_to_move(operation: Operation, inputs: list[object]) -> int:
    """Each input is read once, and each result is written once."""
    read = tensors_in([each for k, each in enumerate(inputs) if k not in operation.fills])
    return sum(map(_bytes_of, read + results_of(operation, inputs)))


def share(operation: Operation) -> float:
    inputs = list(operation.inputs(Maker("cuda", is_large=True)))
    return bytes_to_move(operation, inputs) / seconds_on_gpu(lambda: operation.function(*inputs)) / copy_rate()

"""Times work on the GPU by CUDA events. examples/census uses it too, so it needs only PyTorch."""

import statistics
from collections.abc import Callable

import torch

# Long enough for the host to queue 70 compiled training steps.
HEAD_START_CYCLES = 500_000_000


def seconds_on_gpu(call: Callable[[], object], *, is_queued: bool = False) -> float:
    """The median of 7 batches of 10 calls. If queued, the GPU waits first, so that a slow host goes untimed."""
    for _ in range(3):
        call()
    events = [torch.Event("cuda", enable_timing=True) for _ in range(8)]
    if is_queued:
        torch.cuda._sleep(HEAD_START_CYCLES)
    events[0].record()
    for event in events[1:]:
        for _ in range(10):
            call()
        event.record()
    torch.cuda.synchronize()
    milliseconds: list[float] = [events[i].elapsed_time(events[i + 1]) for i in range(7)]
    return statistics.median(milliseconds) / 1e4


def seconds_in_graph(call: Callable[[], object]) -> float:
    """The same for replays of a graph of 100 calls."""
    call()  # compiling and allocating cannot be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            call()
    return seconds_on_gpu(graph.replay) / 100


def copy_bytes_per_second() -> float:
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / seconds_on_gpu(lambda: target.copy_(source))

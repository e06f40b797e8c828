"""The host's time for a call on 1,024 elements: from C++, and from Python through PyTorch."""

import ctypes
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import binding
from measure import poisoned_like

CALLS = 500  # few enough that the GPU's queue does not fill; native/overheads.cu makes as many


def host_seconds(**batches: Callable[[], object]) -> dict[str, float]:
    """A call's time in the median of 21 batches. They take turns, since the host's speed drifts."""
    seconds: dict[str, list[float]] = {name: [] for name in batches}
    for _ in range(21):
        for name, batch in batches.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            batch()
            seconds[name].append((time.perf_counter() - start) / CALLS)
    return {name: statistics.median(each) for name, each in seconds.items()}


def host_call(native: ctypes.CDLL) -> dict[str, float]:
    x = torch.randn(1024, device="cuda")
    y = poisoned_like(x)
    ours, empty = (binding.bind(native, symbol, [y, x], ()) for symbol in ("many_squares", "many_empty_launches"))
    ours()
    torch.testing.assert_close(y, x * x, rtol=0, atol=0)
    return host_seconds(stridewise=ours, empty_launch=empty)


def torch_call(operators: Any) -> dict[str, float]:
    x = torch.randn(1024, device="cuda")
    square = operators.square.default
    torch.testing.assert_close(square(x), x * x, rtol=0, atol=0)

    def ours() -> None:
        for _ in range(CALLS):
            square(x)

    def eager() -> None:
        for _ in range(CALLS):
            x * x

    return host_seconds(stridewise=ours, eager=eager)

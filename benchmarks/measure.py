"""Checks one workload against float64, then times it and its peers."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch

import binding
from workloads import Workload

# The least bytes that the work moves, and each library's seconds.
Measurement = tuple[int, dict[str, float]]


def seconds_on_gpu(call: Callable[[], object]) -> float:
    """The median of 7 batches of 10 calls."""
    for _ in range(3):
        call()
    events = [torch.Event("cuda", enable_timing=True) for _ in range(8)]
    events[0].record()
    for event in events[1:]:
        for _ in range(10):
            call()
        event.record()
    torch.cuda.synchronize()
    milliseconds: list[float] = [events[i].elapsed_time(events[i + 1]) for i in range(7)]
    return statistics.median(milliseconds) / 1e4


def copy_bytes_per_second() -> float:
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / seconds_on_gpu(lambda: target.copy_(source))


def random_tensor(dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device="cuda")
    return torch.randint(0, 256, shape, dtype=dtype, device="cuda")


def as_list(results: Any) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple) else [results]


def poisoned_like(tensor: torch.Tensor) -> torch.Tensor:
    poison = torch.full([tensor.nbytes], 0xFF, dtype=torch.uint8, device=tensor.device)
    return poison.view(tensor.dtype).view(tensor.shape)


def check(work: Workload, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
    references = as_list(work.torch_formula(*[x.double() if x.is_floating_point() else x for x in inputs]))
    for output, reference in zip(outputs, references, strict=True):
        if output.is_floating_point():
            limits = torch.finfo(output.dtype)
            last_place = reference.abs().clamp(min=limits.smallest_normal).log2().floor().exp2() * limits.eps
            is_right = (output.double() - reference).abs() <= last_place + work.slack
        else:
            is_right = output == reference
        if not is_right.all():
            raise SystemExit(f"{work.id}: {int((~is_right).sum())} of {is_right.numel()} results are wrong")


def seconds_compiled(formula: Callable[..., Any], inputs: Sequence[torch.Tensor], mode: str) -> float:
    torch.compiler.reset()
    compiled = torch.compile(formula, dynamic=False, fullgraph=True, mode=mode)
    return seconds_on_gpu(lambda: compiled(*inputs))


def seconds_in_jax(formula: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> float:
    """The wall clock over 30 calls."""
    arrays = [jax.dlpack.from_dlpack(x) for x in inputs]
    compiled = jax.jit(formula)
    for _ in range(2):  # the first round compiles, and fills the allocator
        start = time.perf_counter()
        for _ in range(30):
            result = compiled(*arrays)
        jax.block_until_ready(result)
    return (time.perf_counter() - start) / 30


def measure(work: Workload, ours: ctypes.CDLL, cub: ctypes.CDLL, tuned: bool) -> Measurement:
    def eager(*arguments: torch.Tensor) -> Any:
        first, *rest = as_list(work.torch_formula(*arguments))
        return (first.to(work.out_dtype) if work.out_dtype else first, *rest)

    torch.manual_seed(0)
    inputs = [random_tensor(dtype, shape) for dtype, shape in work.inputs]
    outputs = [poisoned_like(result) for result in as_list(eager(*inputs))]
    tensors = [*outputs, *work.views(*inputs)]
    call = binding.bind(ours, work.symbol, tensors, work.axes)
    call()
    check(work, inputs, outputs)

    seconds = {"stridewise": seconds_on_gpu(call), "eager": seconds_on_gpu(lambda: eager(*inputs))}
    if work.has_cub:
        seconds["cub"] = seconds_on_gpu(binding.bind(cub, work.symbol, tensors, work.axes))
    modes = ["default", "max-autotune-no-cudagraphs"] if tuned else ["default"]
    seconds["compile"] = min(seconds_compiled(eager, inputs, mode) for mode in modes)
    torch.cuda.empty_cache()
    seconds["jax"] = seconds_in_jax(work.jax_formula or work.torch_formula, inputs)
    return sum(tensor.nbytes for tensor in tensors), seconds

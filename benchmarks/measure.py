"""Checks one workload against float64, then times it and its peers."""

import ctypes
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch

import binding
from timers import seconds_in_graph, seconds_on_gpu
from workloads import Workload

# The least bytes that the work moves, unless it is too small to have a rate, and each library's seconds.
Measurement = tuple[int | None, dict[str, float]]
Timer = Callable[[Callable[[], object]], float]

# Work on fewer bytes ends before Python has made the next call.
SMALL_BYTES = 2**27


def random_tensor(dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device="cuda")
    return torch.randint(0, 256, shape, dtype=dtype, device="cuda")


def as_list(results: Any) -> list[torch.Tensor]:
    return list(results) if isinstance(results, tuple) else [results]


def poisoned_like(tensor: torch.Tensor) -> torch.Tensor:
    poison = torch.full([tensor.nbytes], 0xFF, dtype=torch.uint8, device=tensor.device)
    return poison.view(tensor.dtype).view(tensor.shape)


def count_wrong(output: torch.Tensor, reference: torch.Tensor, slack: float) -> int:
    if not output.is_floating_point():
        return int((output != reference).sum())
    limits = torch.finfo(output.dtype)
    last_place = reference.abs().clamp(min=limits.smallest_normal).log2().floor().exp2() * limits.eps
    return int((~((output.double() - reference).abs() <= last_place + slack)).sum())


def check(work: Workload, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
    formula = work.reference or work.torch_formula
    references = as_list(formula(*[x.double() if x.is_floating_point() else x for x in inputs]))
    for output, reference in zip(outputs, references, strict=True):
        pieces = zip(output.flatten().split(2**28), reference.flatten().split(2**28), strict=True)  # to fit the GPU
        if wrong := sum(count_wrong(ours, exact, work.slack) for ours, exact in pieces):
            raise SystemExit(f"{work.id}: {wrong} of {output.numel()} results are wrong")


def compile_modes(peers: set[str]) -> list[str]:
    modes = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
    return [mode for peer, mode in modes.items() if peer in peers]


def seconds_compiled(formula: Callable[..., Any], inputs: Sequence[torch.Tensor], mode: str, timer: Timer) -> float:
    torch.compiler.reset()
    compiled = torch.compile(formula, dynamic=False, fullgraph=True, mode=mode)
    return timer(lambda: compiled(*inputs))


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


def seconds_beside_pytorch(
    call: Callable[[], None], formula: Callable[..., Any], inputs: Sequence[torch.Tensor], peers: set[str]
) -> dict[str, float]:
    seconds = {"stridewise": seconds_on_gpu(call)}
    if "eager" in peers:
        seconds["eager"] = seconds_on_gpu(lambda: formula(*inputs))
    if modes := compile_modes(peers):
        seconds["compile"] = min(seconds_compiled(formula, inputs, mode, seconds_on_gpu) for mode in modes)
    return seconds


def measure(work: Workload, ours: ctypes.CDLL, cub: ctypes.CDLL, peers: set[str]) -> Measurement:
    def eager(*arguments: torch.Tensor) -> Any:
        first, *rest = as_list(work.torch_formula(*arguments))
        return (first.to(work.out_dtype) if work.out_dtype else first, *rest)

    torch.manual_seed(0)
    inputs = [random_tensor(dtype, shape) for dtype, shape in work.inputs]
    outputs = [poisoned_like(result) for result in as_list(eager(*inputs))]
    tensors = [*outputs, *work.views(*inputs)]
    moved = sum(tensor.nbytes for tensor in tensors)
    is_replayed = moved < SMALL_BYTES
    timer = seconds_in_graph if is_replayed else seconds_on_gpu
    # A graph has its scratch beforehand, as CUB's and PyTorch's have.
    scratch = torch.empty(8 << 20, dtype=torch.uint8, device="cuda") if is_replayed else None
    call = binding.bind(ours, work.symbol, tensors, work.axes, scratch)
    call()
    check(work, inputs, outputs)

    seconds = {"stridewise": timer(call)}
    if "invariant" in peers:
        invariant = binding.bind(ours, work.symbol, tensors, work.axes, scratch, is_batch_invariant=True)
        for output in outputs:
            output.copy_(poisoned_like(output))
        invariant()
        check(work, inputs, outputs)
        seconds["invariant"] = timer(invariant)
    if "eager" in peers:
        seconds["eager"] = timer(lambda: eager(*inputs))
    if "cub" in peers and work.has_cub:
        seconds["cub"] = timer(binding.bind(cub, work.symbol, tensors, work.axes))
    if modes := compile_modes(peers):
        seconds["compile"] = min(seconds_compiled(eager, inputs, mode, timer) for mode in modes)
    if "jax" in peers and not is_replayed:
        torch.cuda.empty_cache()
        seconds["jax"] = seconds_in_jax(work.jax_formula or work.torch_formula, inputs)
    return None if work.is_small else moved, seconds

"""Checks and times a training step through PyTorch, with derived gradients."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._functorch import config as autograd_config
from torch.utils import cpp_extension

import binding
from measure import as_list, compile_modes
from timers import seconds_on_gpu

Formula = Callable[..., Any]


@dataclass(frozen=True)
class Input:
    shape: Sequence[int]
    dtype: torch.dtype = torch.bfloat16
    is_trained: bool = True
    is_channels_last: bool = False
    classes: int = 0  # if it holds targets

    def make(self) -> torch.Tensor:
        if self.classes:
            return torch.randint(self.classes, self.shape, device="cuda")
        values = torch.randn(self.shape, dtype=self.dtype, device="cuda")
        if self.is_channels_last:
            values = values.movedim(1, -1).contiguous().movedim(-1, 1)
        return values.requires_grad_(self.is_trained)

    def __str__(self) -> str:
        notes = ["f32"] * (self.dtype == torch.float32) + ["frozen"] * (not self.is_trained)
        return " ".join([str(list(self.shape)), *notes, *["channels last"] * self.is_channels_last])


@dataclass(frozen=True)
class Training:
    id: str
    inputs: Sequence[Input]
    ours: Formula
    formula: Formula  # given float64, it is the reference
    bytes_an_element: int
    liger: Formula | None = None
    is_backward_alone: bool = False
    kink: Formula | None = None  # the result has no slope where this is 0
    note: str = ""

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    def describe(self) -> str:
        return f"{self.note} of {', '.join(map(str, self.inputs))}"


@cache
def load(source: str) -> None:
    """Builds and loads a file of native/ that defines operators."""
    name = source.partition(".")[0]
    folder = binding.BUILD / name
    folder.mkdir(parents=True, exist_ok=True)
    toolkit = cpp_extension.CUDA_HOME
    cpp_extension.load(
        f"stridewise_{name}",
        str(binding.HERE / "native" / source),
        extra_cflags=["-O1"],
        extra_cuda_cflags=["-O3"],
        extra_include_paths=[str(binding.INCLUDE), f"{toolkit}/include/cccl"],
        extra_ldflags=["-lnvrtc", f"-Wl,-rpath,{toolkit}/lib64"],
        build_directory=str(folder),
        with_cuda=True,
        is_python_module=False,
    )


@cache
def compiled_ahead() -> Any:
    load("training.cu")
    return torch.ops.stridewise_benchmarks


@cache
def compiled_late() -> Any:
    load("operators.cpp")
    return torch.ops.stridewise_operators


@cache
def liger() -> Any:
    return importlib.import_module("liger_kernel.transformers.functional")


def check(work: Training, inputs: Sequence[torch.Tensor]) -> None:
    """One unit in the last place, and float's error beside the largest result, where terms cancel."""
    exact_inputs = [x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in inputs]
    results = as_list(work.ours(*inputs))
    weights = [torch.randn_like(result) for result in results]
    if work.kink:
        weights[0] *= work.kink(*exact_inputs).abs() > 1e-4
    actual = [*results, *gradients(results, inputs, weights)]
    results = as_list(work.formula(*exact_inputs))
    expected = [*results, *gradients(results, exact_inputs, [weight.double() for weight in weights])]
    for ours, exact in zip(actual, expected, strict=True):
        slack = 2e-5 * float(exact.detach().abs().max())
        torch.testing.assert_close(ours.double(), exact, rtol=2**-7, atol=slack, msg=lambda text: f"{work.id}: {text}")


def gradients(
    results: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor], **options: bool
) -> Any:
    return torch.autograd.grad(results, [x for x in inputs if x.requires_grad], weights, **options)


def timed_call(work: Training, f: Formula, inputs: Sequence[torch.Tensor]) -> Callable[[], object]:
    first = as_list(f(*inputs))
    weights = [torch.randn_like(result) for result in first]
    if work.is_backward_alone:
        return lambda: gradients(first, inputs, weights, retain_graph=True)
    return lambda: gradients(as_list(f(*inputs)), inputs, weights)


def peak_bytes(call: Callable[[], object]) -> int:
    """Above what is held before the call."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


def measure(work: Training, peers: set[str], *, is_queued: bool) -> tuple[int, dict[str, float], dict[str, int]]:
    """The bytes, and each library's seconds and peak memory."""
    torch.manual_seed(0)
    inputs = [each.make() for each in work.inputs]
    check(work, inputs)
    seconds: dict[str, float] = {}
    peaks: dict[str, int] = {}

    def record(name: str, f: Formula) -> None:
        call = timed_call(work, f, inputs)
        taken = seconds_on_gpu(call, is_queued=is_queued)
        if taken < seconds.get(name, float("inf")):
            seconds[name], peaks[name] = taken, peak_bytes(call)

    record("stridewise", work.ours)
    if "eager" in peers:
        record("eager", work.formula)
    # A backward that is run again cannot give its saved tensors away.
    with autograd_config.patch(donated_buffer=not work.is_backward_alone):
        for mode in compile_modes(peers):
            torch.compiler.reset()
            record("compile", torch.compile(work.formula, dynamic=False, fullgraph=True, mode=mode))
    if work.liger and "liger" in peers:
        record("liger", work.liger)
    return work.bytes_an_element * inputs[0].numel(), seconds, peaks

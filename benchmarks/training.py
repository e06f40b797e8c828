"""Training through PyTorch, with derived gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch import config as autograd_config
from torch.nn import functional
from torch.utils import cpp_extension

import binding
from measure import compile_modes, seconds_on_gpu

Formula = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Training:
    id: str
    operator: str  # in native/training.cu
    shapes: Sequence[Sequence[int]]
    formula: Formula
    bytes_an_element: int
    has_targets: bool = False
    is_backward_alone: bool = False
    parameter_dtype: torch.dtype = torch.bfloat16  # of the inputs after the first


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x.to(weight.dtype), weight.shape, weight, 1e-6).to(x.dtype)


TOKENS = [16384, 8192]
WORKLOADS = [
    Training("train_swiglu", "swiglu", [TOKENS] * 2, lambda gate, up: functional.silu(gate) * up, 16),
    Training("train_rms_norm", "rms_norm", [TOKENS, [8192]], rms_norm, 10),
    Training("train_rms_norm_bf16_weight", "rms_norm", [[8192, 4096], [4096]], rms_norm, 10),
    Training(
        "train_rms_norm_f32_weight", "rms_norm", [[8192, 4096], [4096]], rms_norm, 10, parameter_dtype=torch.float32
    ),
    Training("train_snake", "snake", [[32, 512, 8192], [512, 1]], lambda x, a: x + torch.sin(a * x) ** 2 / a, 10),
    Training(
        "train_cross_entropy",
        "cross_entropy",
        [[4096, 128256]],
        lambda logits, target: functional.cross_entropy(logits, target, reduction="none"),
        6,
        has_targets=True,
    ),
    Training(
        "layer_norm_bwd",
        "layer_norm",
        [[65536, 4096], [4096], [4096]],
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        6,
        is_backward_alone=True,
    ),
]


def load_operators() -> Any:
    folder = binding.BUILD / "training"
    folder.mkdir(parents=True, exist_ok=True)
    cpp_extension.load(
        "stridewise_benchmarks",
        str(binding.HERE / "native" / "training.cu"),
        extra_cuda_cflags=["-O3"],
        extra_include_paths=[str(binding.INCLUDE)],
        build_directory=str(folder),
        is_python_module=False,
    )
    return torch.ops.stridewise_benchmarks


def check(work: Training, actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    """One unit in the last place, and float's error beside the largest result, where terms cancel."""
    for ours, exact in zip(actual, expected, strict=True):
        slack = 2e-5 * float(exact.abs().max())
        torch.testing.assert_close(ours.double(), exact, rtol=2**-7, atol=slack, msg=lambda text: f"{work.id}: {text}")


def peak_bytes(call: Callable[[], object]) -> int:
    """Above what is held before the call."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


def measure(
    work: Training, operators: Any, peers: set[str], *, is_queued: bool
) -> tuple[int, dict[str, float], dict[str, int]]:
    """The bytes, and each library's seconds and peak memory."""
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, dtype=work.parameter_dtype if number else torch.bfloat16, device="cuda", requires_grad=True)
        for number, shape in enumerate(work.shapes)
    ]
    rows, classes = work.shapes[0][0], work.shapes[0][-1]
    targets = [torch.randint(classes, [rows], device="cuda")] if work.has_targets else []
    ours = getattr(operators, work.operator).default
    weights = torch.randn_like(ours(*inputs, *targets))

    def step(f: Formula, leaves: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        result = f(*leaves, *targets)
        return [result.detach(), *torch.autograd.grad(result, leaves, weights.to(result.dtype))]

    def timed_call(f: Formula) -> Callable[[], object]:
        if not work.is_backward_alone:
            return lambda: step(f, inputs)
        result = f(*inputs, *targets)
        return lambda: torch.autograd.grad(result, inputs, weights, retain_graph=True)

    check(work, step(ours, inputs), step(work.formula, [x.detach().double().requires_grad_() for x in inputs]))
    seconds: dict[str, float] = {}
    peaks: dict[str, int] = {}

    def record(name: str, f: Formula) -> None:
        call = timed_call(f)
        taken = seconds_on_gpu(call, is_queued=is_queued)
        if taken < seconds.get(name, float("inf")):
            seconds[name], peaks[name] = taken, peak_bytes(call)

    record("stridewise", ours)
    record("eager", work.formula)
    # A backward that is run again cannot give its saved tensors away.
    with autograd_config.patch(donated_buffer=not work.is_backward_alone):
        for mode in compile_modes(peers):
            torch.compiler.reset()
            record("compile", torch.compile(work.formula, dynamic=False, fullgraph=True, mode=mode))
    return work.bytes_an_element * inputs[0].numel(), seconds, peaks

"""The workloads over GPT-2 small's 148 parameter tensors, beside PyTorch's fused and foreach kernels."""

import ctypes

import torch

import binding
from measure import Measurement, poisoned_like
from timers import seconds_on_gpu

WIDTH = 768
LAYER = [
    *[[WIDTH]] * 4,  # two layer norms
    *[[WIDTH, 3 * WIDTH], [3 * WIDTH], [WIDTH, WIDTH], [WIDTH]],  # attention
    *[[WIDTH, 4 * WIDTH], [4 * WIDTH], [4 * WIDTH, WIDTH], [WIDTH]],  # the perceptron
]
SHAPES = [[50257, WIDTH], [1024, WIDTH], *LAYER * 12, [WIDTH], [WIDTH]]


def random_tensors() -> list[torch.Tensor]:
    return [torch.randn(shape, device="cuda") for shape in SHAPES]


def adamw_list(ours: ctypes.CDLL) -> Measurement:
    parameters, gradients, first = random_tensors(), random_tensors(), random_tensors()
    second = [tensor.square() + 0.1 for tensor in random_tensors()]

    def optimizer(dtype: torch.dtype, fused: bool) -> torch.optim.AdamW:
        copies = [tensor.to(dtype, copy=True) for tensor in parameters]
        result = torch.optim.AdamW(copies, fused=fused)
        for copy, gradient, m, v in zip(copies, gradients, first, second, strict=True):
            copy.grad = gradient.to(dtype)
            step = torch.zeros((), device="cuda" if fused else "cpu")
            result.state[copy] = {"step": step, "exp_avg": m.to(dtype, copy=True), "exp_avg_sq": v.to(dtype, copy=True)}
        return result

    reference, eager = optimizer(torch.float64, fused=False), optimizer(torch.float32, fused=True)
    reference.step()
    call = binding.bind(ours, "adamw_list", [*parameters, *gradients, *first, *second], ())
    call()
    for (exact, state), *results in zip(reference.state.items(), parameters, first, second, strict=True):
        for result, expected in zip(results, [exact, state["exp_avg"], state["exp_avg_sq"]], strict=True):
            torch.testing.assert_close(result.double(), expected, rtol=3e-7, atol=3e-7)
    moved = 7 * sum(tensor.nbytes for tensor in parameters)
    return moved, {"stridewise": seconds_on_gpu(call), "eager": seconds_on_gpu(eager.step)}


def norm_list(ours: ctypes.CDLL) -> Measurement:
    tensors = random_tensors()
    norms = poisoned_like(torch.empty(len(tensors), device="cuda"))
    call = binding.bind(ours, "norm_list", [norms, *tensors], ())
    call()
    torch.testing.assert_close(norms.double(), torch.stack([t.double().norm() for t in tensors]), rtol=1e-6, atol=0)
    moved = sum(tensor.nbytes for tensor in [norms, *tensors])
    return moved, {"stridewise": seconds_on_gpu(call), "eager": seconds_on_gpu(lambda: torch._foreach_norm(tensors))}


WORKLOADS = {"adamw_list": adamw_list, "norm_list": norm_list}

"""Operators that are written in Python: their first calls, their overhead, and the speed of their kernels."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

import operators
import stridewise as sw
from overheads import CALLS, host_seconds
from training import Training

Formula = Callable[..., Any]


@sw.op
def rms_norm(x: sw.Array, weight: sw.Array, eps: float = 1e-6) -> sw.Array:
    return x * sw.rsqrt(sw.mean(x * x) + eps) * weight


@sw.op
def swiglu(gate: sw.Array, up: sw.Array) -> sw.Array:
    return gate * sw.fast.sigmoid(gate) * up


@sw.op
def cross_entropy(logits: sw.Array, target: sw.Array) -> sw.Array:
    return sw.logsumexp(logits) - sw.sum(sw.where(sw.index() == target, logits, 0))


@sw.op
def kl(student: sw.Array, teacher: sw.Array) -> sw.Array:
    log_q, log_p = student - sw.logsumexp(student), teacher - sw.logsumexp(teacher)
    return sw.sum(sw.fast.exp(log_p) * (log_p - log_q))


def _beside(name: str, ours: Formula) -> Training:
    (own,) = (each for each in operators.WORKLOADS if each.id == f"train_{name}")
    return replace(own, id=f"traced_{name}", ours=ours, liger=None)


WORKLOADS = [
    _beside("rms_norm", rms_norm),
    _beside("swiglu", swiglu),
    _beside("cross_entropy", lambda logits, target: cross_entropy(logits, target[:, None])),
    _beside("kl", kl),
]


def first_gradient(define: Callable[[], Formula], *shapes: Sequence[int]) -> float:
    """Seconds from the definition on."""
    inputs = [torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True) for shape in shapes]
    torch.cuda.synchronize()
    start = time.perf_counter()
    y: Tensor = define()(*inputs)
    torch.autograd.grad(y, inputs, torch.ones_like(y))
    torch.cuda.synchronize()
    return time.perf_counter() - start


def new_number() -> float:
    """It makes a function that no cache has seen."""
    return random.SystemRandom().uniform(1, 2)


def compiled(function: Formula) -> Any:
    return torch.compile(function, dynamic=False, fullgraph=True)


def first_map() -> dict[str, float]:
    by, shape = new_number(), [1024, 1024]
    return {
        "stridewise": first_gradient(lambda: sw.op(lambda x: x * sw.sigmoid(by * x)), shape),
        "compile": first_gradient(lambda: compiled(lambda x: x * torch.sigmoid(by * x)), shape),
    }


@cache
def new_norms() -> dict[str, list[float]]:
    """The seconds for a first shape, and then for ten of other widths."""
    eps = 1e-6 * new_number()
    definitions = {
        "stridewise": cache(lambda: sw.op(lambda x, w: x * sw.rsqrt(sw.mean(x * x) + eps) * w)),
        "compile": cache(lambda: compiled(lambda x, w: x * ((x * x).mean(-1, keepdim=True) + eps).rsqrt() * w)),
    }
    widths = [4096, 768, 1024, 1536, 2048, 2560, 3072, 3584, 5120, 7168, 8192]
    with torch._dynamo.config.patch(recompile_limit=len(widths)):
        return {name: [first_gradient(each, [2048, n], [n]) for n in widths] for name, each in definitions.items()}


def call() -> dict[str, float]:
    x = torch.randn(1024, device="cuda")
    square = sw.op(lambda x: x * x)
    torch.testing.assert_close(square(x), x * x, rtol=0, atol=0)
    return host_seconds(
        stridewise=lambda: [square(x) for _ in range(CALLS)], eager=lambda: [x * x for _ in range(CALLS)]
    )


@cache
def warm_up() -> None:
    """Has both compilers run another operator."""
    torch.compiler.reset()
    first_map()


ROWS: dict[str, Callable[[], dict[str, float]]] = {
    "python_first_map": first_map,
    "python_first_row": lambda: {name: each[0] for name, each in new_norms().items()},
    "python_new_shape": lambda: {name: statistics.mean(each[1:]) for name, each in new_norms().items()},
    "python_call": call,
}

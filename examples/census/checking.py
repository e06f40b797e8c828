"""Compares an operation's results with its reference, on small inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .gallery import Maker, Operation

# What float32's arithmetic may add, as a share of a result's size plus the typical one.
SLACK = 2e-5


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


def _mapped(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_mapped(function, each) for each in value]
    return function(value) if isinstance(value, Tensor) else value


def _exact(x: Tensor) -> Tensor:
    return x.cpu().to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)


def results_of(operation: Operation, inputs: Sequence[Any]) -> list[Tensor]:
    returned = operation.function(*inputs)
    return tensors_in([returned, [inputs[k] for k in (*operation.updates, *operation.fills)]])


def _count_wrong(result: Tensor, exact: Tensor, tolerance: float) -> int:
    """A result must be the nearest value of its dtype, but for the slack."""
    if not exact.is_floating_point():
        return int((result != exact).sum())
    step = 1.0
    if result.is_floating_point():
        limits = torch.finfo(result.dtype)
        step = exact.abs().clamp(min=limits.smallest_normal).log2().floor().exp2() * limits.eps
    sizes = exact.abs().nan_to_num(posinf=0)
    is_near = (result.double() - exact).abs() <= step / 2 + SLACK * (sizes + sizes.mean()) + tolerance
    return int((~torch.where(exact.isfinite(), is_near, result.double() == exact)).sum())


def check(operation: Operation, device: str) -> None:
    torch.manual_seed(0)
    inputs = _mapped(lambda x: x.to(device), operation.inputs(Maker("cpu", is_large=False)))
    expected = tensors_in(operation.reference(*_mapped(_exact, inputs)))
    results = [each.cpu() for each in results_of(operation, inputs)]
    if operation.observe:
        results = tensors_in(operation.observe(*results))
    if (shapes := [each.shape for each in results]) != [each.shape for each in expected]:
        raise AssertionError(f"{operation.name}: the shapes are {shapes}, not {[each.shape for each in expected]}")
    for number, (result, exact) in enumerate(zip(results, expected, strict=True)):
        if wrong := _count_wrong(result, exact, operation.tolerance):
            raise AssertionError(f"{operation.name}: {wrong} of {exact.numel()} elements of result {number} are wrong")

"""Runs a function on PyTorch's meta tensors, and compiles what its operators would launch on a GPU."""

from collections import UserDict
from collections.abc import Callable, Sequence
from copy import copy
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # where PyTorch's manual imports it from

from . import _launch, _passes, pytorch
from ._operator import Prepared, view_of
from ._passes import Pass
from ._plan import read_plan


def _on_meta(x: Any) -> Any:
    """With the tensors within it replaced."""
    if isinstance(x, dict | UserDict):
        x = copy(x)
        for key, each in list(x.items()):
            x[key] = _on_meta(each)
        return x
    if isinstance(x, list | tuple):
        items = list(map(_on_meta, x))
        return x if all(map(is_, items, x)) else getattr(x, "_make", type(x))(items)
    if not isinstance(x, Tensor) or x.is_meta:
        return x
    memory = torch.empty(x.untyped_storage().nbytes() // x.element_size(), dtype=x.dtype, device="meta")
    return memory.as_strided(x.shape, x.stride(), x.storage_offset()).detach().requires_grad_(x.requires_grad)


def _launches(operator: Any) -> bool:
    """Whether one of PyTorch's own operators does."""
    return not operator.is_view and "empty" not in operator.__name__ and operator.__name__ != "_unsafe_view.default"


class _Rehearsal(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, architecture: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.steps: list[Prepared] = []

    def _add(self, step: Pass, inputs: Sequence[Tensor], outputs: Sequence[Tensor], *scalars: Any) -> None:
        views = [[view_of(x) for x in each] for each in (inputs, outputs)]
        kernels = _passes.prepare_pass(step, views[0], views[1], step.plan.scalars(*scalars), self.architecture)
        self.steps.append(Prepared(step.plan.title, kernels, tuple(each.shape for each in views[1])))

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator is torch.ops.stridewise.run_into.default:
            plan, (others, outputs, *scalars) = read_plan(args[0]), args[1:]
            return self._add(Pass(plan), pytorch._inputs_of(plan, others, outputs), outputs, *scalars)
        if operator is torch.ops.stridewise.run.default:
            text, kind, along, by, inputs, *scalars = args
            step = Pass(read_plan(text), kind, tuple(along), tuple(by))
            outputs = _launch.allocate(step, inputs)
            self._add(step, inputs, outputs, *scalars)
            return outputs
        if operator.name() == "stridewise::linear_cross_entropy":
            from .losses import _sum_in_chunks

            with self:
                return _sum_in_chunks(*args)
        results = operator(*args, **(kwargs or {}))
        in_line = results if isinstance(results, list | tuple) else [results]
        shapes = tuple(tuple(x.shape) for x in in_line if isinstance(x, Tensor) and x.is_meta)
        if shapes and _launches(operator):
            self.steps.append(Prepared(operator.name(), "", shapes))
        return results


def rehearse(architecture: int, function: Callable[..., Any], args: Any, kwargs: Any) -> list[Prepared]:
    args, kwargs = _on_meta((args, kwargs))
    before = pytorch._IS_REHEARSING.set(True)
    try:
        with _Rehearsal(architecture) as rehearsal:
            function(*args, **kwargs)
    finally:
        pytorch._IS_REHEARSING.reset(before)
    return list(rehearsal.steps)

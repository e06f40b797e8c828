"""A call on plain tensors goes straight to its kernels, as a Triton kernel's does.

Sorting its arguments and PyTorch's dispatcher would each take longer than a small launch.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

from . import _lists
from ._passes import Pass, forward_pass
from ._plan import Plan

Key = Hashable

_NUMBERS = (float, int, bool, type(None))
_CONVERSIONS: dict[str, Callable[[Any], float]] = {"float64": float, "int64": int, "bool": bool}


def is_tensor(array: Any) -> bool:
    """It asks nothing of `sys.modules`, which `torch.compile` would iterate over while modules are being imported."""
    if not hasattr(array, "requires_grad"):
        return False
    import torch

    return isinstance(array, torch.Tensor)


@cache
def _observers() -> Any:
    """It imports PyTorch. An import statement would show in a small call's time."""
    return import_module("._observers", __package__)


def key_of(values: Sequence[Any]) -> Key | None:
    """All that decides a call's launches; or None, if it has no tensor or some part of PyTorch must see it."""
    for each in values:
        if hasattr(each, "requires_grad"):
            import torch

            return None if torch.compiler.is_compiling() else _observers().key_of(values, each)
    return None


def key_of_lists(values: Sequence[Any]) -> tuple[Key | None, list[Any]]:
    """The same for a call with lists, and its values with the lists' members in line."""
    lengths = [len(each) if type(each) in (list, tuple) else None for each in values]
    in_line = [x for each, length in zip(values, lengths, strict=True) for x in ([each] if length is None else each)]
    key = key_of(in_line) if any(lengths) else None
    return key and (*lengths, key), in_line


def _places(plan: Plan, values: Sequence[Any]) -> tuple[list[int], list[tuple[int, Callable[[Any], float]]]]:
    """Of the tensors; and of the scalars, with what each is converted to."""
    numbers = [k for k, each in enumerate(values) if each is not None and type(each) in _NUMBERS]
    scalars = list(zip(numbers, [_CONVERSIONS[each.dtype] for each in plan.given_scalars], strict=True))
    return [k for k, each in enumerate(values) if type(each) not in _NUMBERS], scalars


class Shortcut:
    """For values that have the key of these."""

    def __init__(self, plan: Plan, values: Sequence[Any], is_tuple: bool) -> None:
        import torch

        from . import _autograd, _launch

        self._tensors, self._scalars = _places(plan, values)
        self._has_scalars = bool(plan.formulas or self._scalars)
        self._plan = plan
        self._has_only_tensors = len(self._tensors) == len(values)
        self._runner = _launch.Runner(Pass(plan), is_in_place=bool(plan.updates))
        self._is_tuple = is_tuple or len(plan.returned) > 1
        self._returns_all = not plan.quantized and not plan.updates
        by = [k for k, at in enumerate(self._tensors) if values[at].requires_grad and torch.is_grad_enabled()]
        self._derived = partial(_autograd.Step, forward_pass(plan, by, has_derivatives=True)) if by else None
        self._apply = _autograd.PlainForward.apply

    def _run_with_gradients(self, step_with: Any, values: Sequence[Any], tensors: Sequence[Any]) -> Any:
        reals = [float(values[k]) for k, convert in self._scalars if convert is float]
        integers = [int(values[k]) for k, convert in self._scalars if convert is not float]
        results = self._plan.deliver(tensors, self._apply(step_with(reals, integers), *tensors))
        return tuple(results) if self._is_tuple else results[0]

    def _deliver(self, results: Sequence[Any]) -> Any:
        import torch

        torch.autograd.graph.increment_version([results[o] for o in self._plan.updates.values()])
        returned = tuple([results[o] for o in self._plan.returned])
        return returned if self._is_tuple else returned[0] if returned else None

    def run(self, values: Sequence[Any]) -> Any:
        tensors = values if self._has_only_tensors else [values[k] for k in self._tensors]
        if self._derived:
            return self._run_with_gradients(self._derived, values, tensors)
        scalars = (
            self._plan.with_formulas([convert(values[k]) for k, convert in self._scalars]) if self._has_scalars else []
        )
        results = self._runner.run(tensors, scalars)
        if not self._returns_all:
            return self._deliver(results)
        return tuple(results) if self._is_tuple else results[0]


class ListUpdate:
    """A call that only updates lists, as an optimiser's does. `plans` has the positions that each of them takes."""

    def __init__(self, plans: dict[Plan, list[int]], lengths: Sequence[int], values: Sequence[Any]) -> None:
        from . import _launch

        self._tensors, self._scalars = _places(next(iter(plans)), values)
        positions = _lists.at_positions(range(len(self._tensors)), lengths)
        self._launches, self._written = [], list[int]()
        for plan, chosen in plans.items():
            inputs = _lists.in_line(plan.arrays, [positions[k] for k in chosen])
            outputs = [positions[k][each.updates or 0] for each in plan.results for k in chosen]
            given = ([values[self._tensors[k]] for k in some] for some in (inputs, outputs))
            self._launches.append((plan, _launch.launcher(Pass(plan), *given), inputs + outputs))
            self._written += outputs

    def run(self, values: Sequence[Any]) -> None:
        import torch

        tensors = [values[k] for k in self._tensors]
        scalars = [convert(values[k]) for k, convert in self._scalars]
        torch.autograd.graph.increment_version([tensors[k] for k in self._written])
        for plan, launch, order in self._launches:
            launch([tensors[k] for k in order], plan.with_formulas(scalars))

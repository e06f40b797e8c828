"""A call on plain tensors goes straight to its kernels, as a Triton kernel's does.

Sorting its arguments and PyTorch's dispatcher would each take longer than a small launch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ._passes import Pass, forward_pass
from ._plan import Plan

Key = tuple[Any, ...]

_NUMBERS = (float, int, bool, type(None))
_CONVERSIONS: dict[str, Callable[[Any], float]] = {"float64": float, "int64": int, "bool": bool}


def is_tensor(array: Any) -> bool:
    """It asks nothing of `sys.modules`, which `torch.compile` would iterate over while modules are being imported."""
    if not hasattr(array, "requires_grad"):
        return False
    import torch

    return isinstance(array, torch.Tensor)


def key_of(values: Sequence[Any]) -> Key | None:
    """All that decides a call's launches; or None, if some part of PyTorch must see the call."""
    for each in values:
        if hasattr(each, "requires_grad"):
            break
    else:
        return None
    import torch

    if torch.compiler.is_compiling():
        return None
    key: Key = ()
    takes_gradients, tensors = torch.is_grad_enabled(), []
    for each in values:
        kind = type(each)
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            if each.is_neg():
                return None
            key += each.dtype, each.shape, each.stride(), each.device, takes_gradients and each.requires_grad
            tensors.append(each)
        elif kind in _NUMBERS:
            key += (kind,)
        else:
            return None
    is_seen = torch.overrides.has_torch_function(values) or torch.jit.is_tracing() or are_transformed(torch, tensors)
    return None if is_seen else key


def are_transformed(torch: Any, tensors: Sequence[Any]) -> bool:
    """Whether any is, by torch.func or in forward mode. Such a tensor need not say that it requires a gradient."""
    unwrap, forward_ad = torch.func.debug_unwrap, torch.autograd.forward_ad
    for each in tensors:
        if unwrap(each) is not each:
            return True
    return forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors)


class Shortcut:
    """For values that have the key of these."""

    def __init__(self, plan: Plan, values: Sequence[Any], is_tuple: bool) -> None:
        import torch

        from . import _autograd, _launch

        self._tensors = [k for k, each in enumerate(values) if type(each) not in _NUMBERS]
        numbers = [k for k, each in enumerate(values) if each is not None and k not in self._tensors]
        conversions = [_CONVERSIONS[each.dtype] for each in plan.given_scalars]
        self._scalars = list(zip(numbers, conversions, strict=True))
        self._has_scalars = any(each.formula for each in plan.inputs) or bool(numbers)
        self._plan = plan
        self._has_only_tensors = len(self._tensors) == len(values)
        self._allocators = _launch.allocators(Pass(plan), [values[k] for k in self._tensors])
        self._bind = partial(_launch.launcher, Pass(plan))
        self._launch: _launch.Launcher | None = None  # until there are results to see
        self._is_tuple = is_tuple or len(plan.returned) > 1
        self._order = plan.returned if plan.quantized else None
        self._plain = torch.Tensor
        by = [k for k, at in enumerate(self._tensors) if values[at].requires_grad and torch.is_grad_enabled()]
        self._derived = partial(_autograd.Step, forward_pass(plan, by, has_derivatives=True)) if by else None
        self._apply = _autograd.apply_forward

    def _run_with_gradients(self, step_with: Any, values: Sequence[Any], tensors: Sequence[Any]) -> Any:
        reals = [float(values[k]) for k, convert in self._scalars if convert is float]
        integers = [int(values[k]) for k, convert in self._scalars if convert is not float]
        results = self._plan.deliver(tensors, self._apply(step_with(reals, integers), tensors))
        return tuple(results) if self._is_tuple else results[0]

    def run(self, values: Sequence[Any]) -> Any:
        """The results; or None, if they get no memory, as when a mode or a transform steps in."""
        tensors = values if self._has_only_tensors else [values[k] for k in self._tensors]
        if self._derived:
            return self._run_with_gradients(self._derived, values, tensors)
        results = [each(tensors) for each in self._allocators]
        try:
            if type(results[0]) is not self._plain or not results[0].data_ptr():
                return None
        except RuntimeError:  # a transform's wrapper has no memory
            return None
        scalars = (
            self._plan.with_formulas([convert(values[k]) for k, convert in self._scalars]) if self._has_scalars else []
        )
        self._launch = self._launch or self._bind(tensors, results)
        self._launch([*tensors, *results], scalars)
        if self._order:
            results = [results[o] for o in self._order]
        return tuple(results) if self._is_tuple else results[0]

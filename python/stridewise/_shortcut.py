"""A call on plain tensors that need no derivatives goes straight to its kernels, as a Triton kernel's does.

Sorting its arguments and PyTorch's dispatcher would each take longer than a small launch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ._passes import Pass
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
    for each in values:
        kind = type(each)
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            if may_have_derivatives(torch, each) or each.is_neg():
                return None
            key += each.dtype, each.shape, each.stride(), each.device
        elif kind in _NUMBERS:
            key += (kind,)
        else:
            return None
    return None if torch.overrides.has_torch_function(values) or torch.jit.is_tracing() else key


def may_have_derivatives(torch: Any, tensor: Any) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled()) or is_transformed(torch, tensor)


def is_transformed(torch: Any, tensor: Any) -> bool:
    """By torch.func, or in forward mode. Such a tensor need not say that it requires a gradient."""
    return bool(
        torch.func.debug_unwrap(tensor) is not tensor
        or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


class Shortcut:
    """For values that have the key of these."""

    def __init__(self, plan: Plan, values: Sequence[Any], is_tuple: bool) -> None:
        import torch

        from . import _launch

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

    def run(self, values: Sequence[Any]) -> Any:
        """The results; or None, if they get no memory, as when a mode or a transform steps in."""
        tensors = values if self._has_only_tensors else [values[k] for k in self._tensors]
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

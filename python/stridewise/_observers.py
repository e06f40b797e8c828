"""Finds the parts of PyTorch that must see a call: modes, tracers, transforms, subclasses and autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.overrides import has_torch_function

from ._toolchain import native

# PyTorch has no public question for its dispatch modes, transforms and tracers. But each turns on a dispatch key for
# the whole thread, which is all that an operator with no arguments is dispatched by.
_library = torch.library.Library("stridewise", "FRAGMENT")
_library.define("is_observed() -> bool")
_library.impl("is_observed", lambda: False, "CompositeExplicitAutograd")
for _key in "Python", "PreDispatch", "FuncTorchDynamicLayerBackMode", "Tracer":
    _library.impl("is_observed", lambda: True, _key)
_is_observed = torch.ops.stridewise.is_observed.default

PLAIN = (Tensor, torch.nn.Parameter)

# Of the values, and whether gradients are taken. It is None unless each tensor is plain, and its memory holds elements.
key_of_layouts: Callable[[Sequence[Any], bool], bytes | None] = native().LayoutReader(PLAIN).key_of


def key_of(values: Sequence[Any], tensor: Tensor) -> bytes | None:
    """All that decides a call's launches; or None, if more than autograd's reverse mode must see the call."""
    if has_torch_function(values) or _is_observed():
        return None
    key = key_of_layouts(values, torch.is_grad_enabled())
    return None if key is None or _is_in_dual_level(tensor) else key


def are_unobserved(tensors: Sequence[Tensor]) -> bool:
    """Whether a launch on these may skip the dispatcher: no mode, tracer or subclass would see it there."""
    if torch.compiler.is_compiling() or has_torch_function(tensors) or _is_observed():
        return False
    return key_of_layouts(tensors, False) is not None


def _is_in_dual_level(tensor: Tensor) -> bool:
    """Only outside every level is a tensor its own primal."""
    return unpack_dual(tensor).primal is not tensor


def has_tangent(tensor: Tensor) -> bool:
    return unpack_dual(tensor).tangent is not None


def _have_tangents(tensors: Sequence[Tensor]) -> bool:
    return bool(tensors) and _is_in_dual_level(tensors[0]) and any(map(has_tangent, tensors))


def are_transformed(tensors: Sequence[Tensor]) -> bool:
    """Whether any is, by torch.func or in forward mode. Such a tensor need not say that it requires a gradient."""
    return any(torch.func.debug_unwrap(each) is not each for each in tensors) or _have_tangents(tensors)


def _need_gradients(tensors: Sequence[Tensor]) -> bool:
    return bool(torch.is_grad_enabled()) and any(each.requires_grad for each in tensors)


def has_derivatives(tensors: Sequence[Tensor]) -> bool:
    return _need_gradients(tensors) or are_transformed(tensors)


def need_only_launch(tensors: Sequence[Tensor]) -> bool:
    """Whether they are unobserved, and have no derivatives."""
    return not _need_gradients(tensors) and are_unobserved(tensors) and not _have_tangents(tensors)

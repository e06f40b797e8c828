"""Allocates a pass's outputs with PyTorch, and launches it on tensors that are on a GPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from . import _passes
from ._dtypes import name_of
from ._observers import PLAIN, key_of_layouts
from ._passes import Output, Pass, View
from ._with_torch import dtype_named

Allocator = Callable[[Sequence[Tensor]], Tensor]  # of the inputs
Launcher = Callable[[list[Tensor], list[float]], None]  # of the inputs and then the outputs, and the scalars

_background = ThreadPoolExecutor(1, "stridewise")


def cached_for(tensors: Sequence[Tensor], function: Any) -> Any:
    """A tracer's tensors have symbols in their shapes, which have no hash. So those go past the function's cache."""
    for each in tensors:
        if type(each) not in PLAIN:
            return function.__wrapped__
    return function


def _zeros_allocator(output: Output, is_returned: bool) -> Allocator:
    """They all lie in one element, which is left as it is unless the caller gets them."""
    dtype, strides = dtype_named(output.dtype), [0] * len(output.shape)
    if is_returned:
        return lambda inputs: inputs[0].new_zeros((), dtype=dtype).expand(output.shape).detach()
    return lambda inputs: inputs[0].new_empty_strided(output.shape, strides, dtype=dtype)


def _allocator(output: Output, dtypes: Sequence[Any]) -> Allocator:
    """For inputs of those dtypes. Each argument that PyTorch has to parse shows in a small call's time."""
    dtype, like = dtype_named(output.dtype), output.like
    if output.fastest != -1:
        order = _passes.order_of_axes(len(output.shape), output.fastest)
        return lambda inputs: torch.empty_permuted(output.shape, order, dtype=dtype, device=inputs[0].device)
    if like is None:
        return lambda inputs: inputs[0].new_empty(output.shape, dtype=dtype)
    if dtype != dtypes[like]:
        return lambda inputs: torch.empty_like(inputs[like], dtype=dtype)
    return lambda inputs: torch.empty_like(inputs[like])


@lru_cache(maxsize=4096)
def _allocators(step: Pass, *inputs: tuple[Any, Any]) -> list[Allocator]:
    dtypes, shapes = zip(*inputs, strict=True)
    return [
        _zeros_allocator(each, o in step.plan.returned) if each.is_one_element else _allocator(each, dtypes)
        for o, each in enumerate(step.outputs([tuple(each) for each in shapes]))
    ]


def allocators(step: Pass, inputs: Sequence[Tensor], is_in_place: bool) -> Sequence[Allocator]:
    """In place, an update's output is its input."""
    plan, find = step.plan, cached_for(inputs, _allocators)
    if not is_in_place:
        return list(find(step, *[(each.dtype, each.shape) for each in inputs]))
    new = allocators(step, inputs, False) if plan.returned else []
    return [new[o] if each.updates is None else itemgetter(each.updates) for o, each in enumerate(plan.results)]


def allocate(step: Pass, inputs: Sequence[Tensor], *, is_in_place: bool = False) -> list[Tensor]:
    return [each(inputs) for each in allocators(step, inputs, is_in_place)]


def _layouts_of(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple([(each.dtype, each.shape, each.stride(), each.data_ptr() % 16) for each in tensors])


def _views_of(layouts: Sequence[Any]) -> list[View]:
    return [View(name_of(dtype), tuple(shape), strides, phase) for dtype, shape, strides, phase in layouts]


def _new_scratch(like: Tensor, size: int) -> Tensor:
    return like.new_empty(size, dtype=torch.uint8)


@lru_cache(maxsize=1024)
def _bind(step: Pass, device: int, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> Launcher:
    if step.is_forward and step.by and step.plan.smooth:  # what fails there is raised by the backward pass itself
        major, minor = torch.cuda.get_device_capability(device)
        count = len(step.plan.inputs)
        scalars = step.plan.scalars([0.0] * count, [0] * count)
        _background.submit(_passes.prepare_backward, step, _views_of(inputs), scalars, 10 * major + minor)
    return partial(step.bind(_views_of(inputs), _views_of(outputs)).run, device, _new_scratch)


def launcher(step: Pass, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Launcher:
    """It serves any tensors that have these dtypes, layouts and device."""
    return _bind(step, inputs[0].get_device(), _layouts_of(inputs), _layouts_of(outputs))


class Runner:
    """Allocates a pass's outputs and launches it. All its calls' inputs have the same dtypes, layouts and device."""

    def __init__(self, step: Pass, *, is_in_place: bool = False) -> None:
        self._step, self._is_in_place = step, is_in_place
        self._allocators: Sequence[Allocator] = []
        self._launch: Launcher | None = None

    def run(self, inputs: Sequence[Tensor], scalars: list[float]) -> list[Tensor]:
        self._allocators = self._allocators or allocators(self._step, inputs, self._is_in_place)
        outputs = [each(inputs) for each in self._allocators]
        self._launch = self._launch or launcher(self._step, inputs, outputs)
        self._launch([*inputs, *outputs], scalars)
        return outputs


@lru_cache(maxsize=1024)
def _runner(step: Pass, _: bytes) -> Runner:
    return Runner(step)


def run(step: Pass, inputs: Sequence[Tensor], reals: Sequence[float], integers: Sequence[int]) -> list[Tensor]:
    key = key_of_layouts(inputs, False)
    runner = _runner(step, key) if key else Runner(step)
    return runner.run(inputs, step.plan.scalars(reals, integers))

"""Registers the two PyTorch operators through which every `sw.op` runs. Import it before loading an exported program.

`stridewise::call` plans a call, and `stridewise::run` is one pass of a plan. Each is given the whole definition or
plan as text, so a compiled or saved program can never meet another version of it.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _passes
from ._definition import plan_call, read_definition, traced
from ._dtypes import name_of
from ._evaluate import evaluate
from ._passes import Pass, View
from ._plan import read_plan
from ._with_torch import PyTorch, dtype_named

_OPERANDS = "Tensor[] tensors, float[] reals, SymInt[] integers"
_name_of = cache(name_of)
_Function: Any = torch.autograd.Function


def view_of(tensor: Tensor, address: int) -> View:
    return View(_name_of(tensor.dtype), tuple(tensor.shape), tensor.stride(), address)


def _allocate(step: Pass, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [
        tensors[0].new_empty(shape, dtype=dtype_named(dtype))
        if like is None
        else torch.empty_like(tensors[like], dtype=dtype_named(dtype))
        for dtype, shape, like in step.outputs([tuple(each.shape) for each in tensors])
    ]


_background = ThreadPoolExecutor(1, "stridewise")


@lru_cache(maxsize=1024)
def _compile_backward_soon(forward: Pass, inputs: tuple[View, ...], device: Any) -> None:
    """What fails here is raised by the backward pass itself."""
    major, minor = torch.cuda.get_device_capability(device)
    count = len(forward.plan.inputs)
    scalars = forward.plan.scalars([0.0] * count, [0] * count)
    _background.submit(_passes.prepare_backward, forward, inputs, scalars, 10 * major + minor)


def _launch(step: Pass, tensors: Sequence[Tensor], outputs: Sequence[Tensor], scalars: list[float]) -> None:
    device = tensors[0].device
    inputs = [view_of(each, each.data_ptr()) for each in tensors]
    if step.is_forward and step.by and step.plan.smooth:
        _compile_backward_soon(step, tuple(each._replace(address=each.address % 16) for each in inputs), device)
    scratch: list[Tensor] = []

    def allocate(size: int) -> int:
        scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
        return int(scratch[-1].data_ptr())

    views = [view_of(each, each.data_ptr()) for each in outputs]
    _passes.run(step, inputs, views, scalars, device.index, torch.cuda.current_stream(device).cuda_stream, allocate)


def _run(
    plan: str,
    kind: str,
    along: list[int],
    by: list[int],
    tensors: list[Tensor],
    reals: list[float],
    integers: list[int],
) -> list[Tensor]:
    step = Pass(read_plan(plan), kind, tuple(along), tuple(by))
    outputs = _allocate(step, tensors)
    _launch(step, tensors, outputs, step.plan.scalars(reals, integers))
    return outputs


_run_operator = torch.library.custom_op(
    "stridewise::run",
    _run,
    mutates_args=(),
    device_types="cuda",
    schema=f"(str plan, str kind, int[] along, int[] by, {_OPERANDS}) -> Tensor[]",
)
_run_operator.register_fake(
    lambda plan, kind, along, by, tensors, *_: _allocate(Pass(read_plan(plan), kind, tuple(along), tuple(by)), tensors)
)


@dataclass(frozen=True)
class _Step:
    """A pass, with its scalars."""

    of: Pass
    reals: Sequence[float]
    integers: Sequence[int]

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        own = self.of
        return tuple(
            torch.ops.stridewise.run.default(
                own.plan.text, own.kind, own.along, own.by, tensors, self.reals, self.integers
            )
        )

    def derive(
        self,
        primals: Sequence[Tensor],
        tangents: dict[int, Tensor] | None = None,
        gradients: Sequence[Tensor | None] | None = None,
        by: Sequence[int] = (),
    ) -> Any:
        """With `tangents` of some arrays, or `gradients` of the smooth results, or both."""
        plan = self.of.plan
        kind = "tangent" if gradients is None else "second" if tangents else "backward"
        whole = plan.whole_shape([tuple(each.shape) for each in primals])
        rates = list((tangents or {}).values())
        for o, given in zip(plan.smooth, gradients or (), strict=False):
            shape = plan.result_shape(plan.results[o], whole)
            dtype = dtype_named(_passes.rate_dtype(plan, plan.results[o].dtype))
            rates.append(
                torch.zeros((), dtype=dtype, device=primals[0].device).expand(shape) if given is None else given
            )
        rates = [each.to(dtype_named(_passes.rate_dtype(plan, _name_of(each.dtype)))) for each in rates]
        return _Derivative.apply(replace(self, of=Pass(plan, kind, tuple(tangents or ()), tuple(by))), *primals, *rates)


def _present(numbers: Sequence[int], tensors: Sequence[Tensor | None]) -> dict[int, Tensor]:
    return {k: each for k, each in zip(numbers, tensors, strict=False) if each is not None}


def _spread(count: int, numbers: Sequence[int], tensors: Sequence[Tensor]) -> list[Tensor | None]:
    return [tensors[numbers.index(k)] if k in numbers else None for k in range(count)]


def _wanted(ctx: Any) -> list[int]:
    return [k for k in range(len(ctx.step.of.plan.arrays)) if ctx.needs_input_grad[k + 1]]


def _keep(ctx: Any, step: _Step, tensors: Sequence[Tensor]) -> None:
    ctx.step = step
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _run_batched(function: Any, info: Any, axes: Sequence[int | None], step: _Step, *tensors: Tensor) -> Any:
    """Every tensor gets the batch as its first axis, which a plan's own axes are not counted from."""
    own = step.of
    count = len(own.plan.arrays)
    batched = [
        each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
        for each, axis in zip(tensors, axes[1:], strict=True)
    ]
    shapes = [each.shape for each in batched]
    rank = max(map(len, shapes[:count]))
    for k in (*range(count), *range(own.first_rate, own.first_rate + len(own.along))):
        batched[k] = batched[k][(slice(None),) + (None,) * (rank - len(shapes[k]))]
    outputs = function.apply(step, *batched)
    if own.takes_gradients:
        outputs = tuple(each.reshape(shapes[k]) for each, k in zip(outputs, own.by, strict=True))
    return outputs, (0,) * len(outputs)


class _Forward(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(step: _Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        return step.run(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        step, *tensors = inputs
        _keep(ctx, step, [*tensors, *output[len(step.of.plan.results) :]])
        ctx.mark_non_differentiable(*(each for each in output if not each.is_floating_point()))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        plan, by = ctx.step.of.plan, _wanted(ctx)
        found = ctx.step.derive(ctx.saved_tensors, gradients=[gradients[o] for o in plan.smooth], by=by)
        return None, *_spread(len(plan.arrays), by, found)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        own = ctx.step.of
        floating = [o for o in own.plan.smooth if dtype_named(own.plan.results[o].dtype).is_floating_point]
        found = ctx.step.derive(ctx.saved_tensors, _present(range(len(tangents)), tangents)) if floating else []
        kept = [each for o, each in zip(own.plan.smooth, found, strict=False) if o in floating]
        return tuple(_spread(len(own.plan.results) + (own.kind == "saving"), floating, kept))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *inputs: Any) -> Any:
        return _run_batched(_Forward, info, axes, *inputs)


class _Derivative(_Function):  # type: ignore[misc]
    """The backward and the tangent are linear in their rates, and each is the other's transpose."""

    @staticmethod
    def forward(step: _Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        return step.run(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        _keep(ctx, inputs[0], inputs[1:])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        step, own, by = ctx.step, ctx.step.of, _wanted(ctx)
        saved = ctx.saved_tensors
        primals, rates = saved[: own.first_rate], saved[own.first_rate :]
        if own.kind == "second" or (by and own.plan.verb == "reduce"):
            raise NotImplementedError(f"Stridewise: {own.plan.title} has no derivatives of so high an order")
        is_backward = own.kind == "backward"
        tangents = _present(own.by, given) if is_backward else _present(own.along, rates)
        of_primals = step.derive(primals, tangents, rates if is_backward else given, by) if by and tangents else None
        of_rates = [None] * len(rates)
        if tangents and any(ctx.needs_input_grad[1 + own.first_rate :]):
            of_rates = step.derive(primals, tangents) if is_backward else step.derive(primals, None, given, own.along)
        return None, *_spread(own.first_rate, by if of_primals else [], of_primals or []), *of_rates

    @staticmethod
    def jvp(ctx: Any, _: None, *given: Tensor | None) -> tuple[Tensor, ...]:
        step, own = ctx.step, ctx.step.of
        saved = ctx.saved_tensors
        primals, rates = saved[: own.first_rate], saved[own.first_rate :]
        tangents, of_rates = _present(range(len(own.plan.arrays)), given), given[own.first_rate :]
        if own.kind != "backward" or (tangents and own.plan.verb == "reduce"):
            raise NotImplementedError(f"Stridewise: {own.plan.title} has no such forward derivative of a derivative")
        parts = [step.derive(primals, tangents, rates, own.by)] if tangents else []
        if any(each is not None for each in of_rates):
            parts.append(step.derive(primals, None, of_rates, own.by))
        return tuple(sum(each[1:], each[0]) for each in zip(*parts, strict=True))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *inputs: Any) -> Any:
        return _run_batched(_Derivative, info, axes, *inputs)


def _has_kernels(device: Any) -> bool:
    return bool(device.type == "cuda")


def _may_have_derivatives(tensor: Tensor) -> bool:
    """What a transform of torch.func has wrapped need not say that it requires a gradient."""
    return torch.func.debug_unwrap(tensor) is not tensor or forward_ad.unpack_dual(tensor).tangent is not None


def _call(
    text: str,
    axes: Sequence[int],
    is_batch_invariant: bool,
    tensors: Sequence[Tensor],
    reals: Sequence[float],
    integers: Sequence[int],
) -> list[Tensor]:
    definition, device = read_definition(text), tensors[0].device
    for each in tensors:
        if each.device != device:
            raise ValueError(f"Stridewise: {definition.title}() has tensors on {device} and on {each.device}")
    arrays = [(_name_of(each.dtype), tuple(each.shape)) for each in tensors]
    if not _has_kernels(device):
        program = traced(definition)
        plan = plan_call(text, axes, is_batch_invariant, arrays)
        return evaluate(program, plan, PyTorch(device), tensors, plan.scalars(reals, integers))

    plan = plan_call(text, axes, is_batch_invariant, arrays, draws=True)
    given = iter(tensors)
    inputs = [torch.randint(2**62, (), device=device) if each.kind == "drawn" else next(given) for each in plan.arrays]
    by = [k for k, each in enumerate(inputs) if each.requires_grad] if torch.is_grad_enabled() else []
    has_derivatives = bool(by) or any(map(_may_have_derivatives, inputs))
    step = _Step(_passes.forward_pass(plan, by, has_derivatives=has_derivatives), reals, integers)
    return list(_Forward.apply(step, *inputs) if has_derivatives else step.run(inputs))[: len(plan.results)]


_library = torch.library.Library("stridewise", "FRAGMENT")
_library.define(f"call(str definition, int[] axes, bool batch_invariant, {_OPERANDS}) -> Tensor[]")
_library.impl("call", _call, "CompositeImplicitAutograd")


def call(*arguments: Any) -> list[Tensor]:
    """The compiler sees one operator, and not the planning."""
    return list(torch.ops.stridewise.call(*arguments)) if torch.compiler.is_compiling() else _call(*arguments)

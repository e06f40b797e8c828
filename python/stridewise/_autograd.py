"""The derivatives of a plan in PyTorch: both modes, their second orders, and `vmap`."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import _launch, _passes
from ._dtypes import name_of
from ._formats import Format
from ._observers import are_unobserved, has_derivatives, need_only_launch
from ._passes import Pass
from ._plan import Operand, Plan
from ._with_torch import PyTorch, dtype_named

_Function: Any = torch.autograd.Function


def with_signature(forward: Any) -> Any:
    """`apply` inspects it in each call."""
    forward.__signature__ = inspect.signature(forward)
    return forward


@dataclass(frozen=True)
class Step:
    """A pass, with its scalars."""

    of: Pass
    reals: Sequence[float]
    integers: Sequence[int]
    dense: Sequence[int] = ()  # the zeros of quantised results that need their memory, since a tangent lies as they do

    def _finish(self, outputs: list[Tensor]) -> tuple[Tensor, ...]:
        for o in self.dense:
            outputs[o] = outputs[o].new_zeros(outputs[o].shape)
        return tuple(outputs)

    def launch(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """They are unobserved."""
        return self._finish(_launch.run(self.of, tensors, self.reals, self.integers))

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if are_unobserved(tensors):
            return self.launch(tensors)
        own = self.of
        arguments = own.plan.text, own.kind, own.along, own.by, tensors, self.reals, self.integers
        return self._finish(torch.ops.stridewise.run.default(*arguments))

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
        rates = list((tangents or {}).values())
        for o, given in zip(plan.smooth, gradients or (), strict=False):
            rates.append(_zeros(plan, plan.results[o], primals) if given is None else given)
        inputs = [*primals, *(each.to(_rate_dtype(plan, each.dtype)) for each in rates)]
        step = Step(Pass(plan, kind, tuple(tangents or ()), tuple(by)), self.reals, self.integers)
        if need_only_launch(inputs):
            return step.launch(inputs)
        return _Derivative.apply(step, *inputs) if has_derivatives(inputs) else step.run(inputs)


@lru_cache(maxsize=4096)
def _rate_dtype(plan: Plan, dtype: Any) -> Any:
    return dtype_named(_passes.rate_dtype(plan, name_of(dtype)))


def _zeros(plan: Plan, result: Operand, primals: Sequence[Tensor]) -> Tensor:
    shapes = [tuple(each.shape) for each in primals]
    shape = plan.result_shape(result, plan.whole_shape(shapes), shapes)
    return torch.zeros((), dtype=_rate_dtype(plan, result.dtype), device=primals[0].device).expand(shape)


def _present(numbers: Sequence[int], tensors: Sequence[Tensor | None]) -> dict[int, Tensor]:
    return {k: each for k, each in zip(numbers, tensors, strict=False) if each is not None}


def _spread(count: int, numbers: Sequence[int], tensors: Sequence[Tensor]) -> list[Tensor | None]:
    return [tensors[numbers.index(k)] if k in numbers else None for k in range(count)]


def _wanted(ctx: Any) -> list[int]:
    return [k for k in range(len(ctx.step.of.plan.arrays)) if ctx.needs_input_grad[k + 1]]


def _keep(ctx: Any, step: Step, tensors: Sequence[Tensor]) -> None:
    ctx.step = step
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _run_batched(function: Any, info: Any, axes: Sequence[int | None], step: Step, *tensors: Tensor) -> Any:
    """Every tensor gets the batch as its first axis, which a plan's own axes are not counted from."""
    own = step.of
    count = len(own.plan.arrays)
    if own.plan.has_ids:
        raise NotImplementedError(f"Stridewise: {own.plan.title} has ids or segments, and so takes no vmap")
    for each in (*own.plan.inputs, *own.plan.results):
        others = [own.plan.inputs[k] for k in (each.tensor_scale, each.key) if k is not None]
        if each.format and (each.blocks.is_swizzled or any(other.takes_array for other in others)):
            raise NotImplementedError(
                f"Stridewise: {own.plan.title} takes no vmap with swizzled scales, stochastic rounding, "
                "or a tensor's scale in a tensor"
            )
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


class _Pass(_Function):  # type: ignore[misc]
    @staticmethod
    @with_signature
    def forward(step: Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        return step.run(tensors)


class Forward(_Pass):
    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        step, *tensors = inputs
        _keep(ctx, step, [*tensors, *output[len(step.of.plan.results) :]])
        smooth = step.of.plan.smooth
        ctx.mark_non_differentiable(*(x for o, x in enumerate(output) if o not in smooth or not x.is_floating_point()))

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
        return _run_batched(Forward, info, axes, *inputs)


class PlainForward(_Function):  # type: ignore[misc]
    """For unobserved tensors. Given a `setup_context`, `apply` binds the arguments, which is slower than a launch."""

    @staticmethod
    def forward(ctx: Any, step: Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = step.launch(tensors)
        Forward.setup_context(ctx, (step, *tensors), outputs)
        return outputs

    backward, jvp = staticmethod(Forward.backward), staticmethod(Forward.jvp)


def apply_forward(step: Step, tensors: Sequence[Tensor]) -> Any:
    return (PlainForward if are_unobserved(tensors) else Forward).apply(step, *tensors)


def _refuse_second_derivatives(plan: Plan) -> NoReturn:
    raise NotImplementedError(
        f"Stridewise: {plan.title} runs as a scan or a reducer, whose kernels have no second derivatives"
    )


class _Derivative(_Pass):
    """The backward and the tangent are linear in their rates, and each is the other's transpose."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        _keep(ctx, inputs[0], inputs[1:])

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        step, own, by = ctx.step, ctx.step.of, _wanted(ctx)
        saved = ctx.saved_tensors
        primals, rates = saved[: own.first_rate], saved[own.first_rate :]
        if by and own.plan.is_reducer:
            _refuse_second_derivatives(own.plan)
        if own.kind == "second":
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
        if tangents and own.plan.is_reducer:
            _refuse_second_derivatives(own.plan)
        if own.kind != "backward":
            raise NotImplementedError(f"Stridewise: {own.plan.title} has no such forward derivative of a derivative")
        parts = [step.derive(primals, tangents, rates, own.by)] if tangents else []
        if any(each is not None for each in of_rates):
            parts.append(step.derive(primals, None, of_rates, own.by))
        return tuple(sum(each[1:], each[0]) for each in zip(*parts, strict=True))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *inputs: Any) -> Any:
        return _run_batched(_Derivative, info, axes, *inputs)


class ThroughCodes(_Function):  # type: ignore[misc]
    """Gives fp8 codes the slope of their values over their scales. PyTorch rounds the gradient of those to fp8 too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(q: Tensor, scales: Tensor, zeros: Tensor, blocks: Format) -> Tensor:
        return q.view_as(q)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        _, scales, zeros, ctx.blocks = inputs
        ctx.dtype = zeros.dtype
        ctx.save_for_backward(scales)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        ones = torch.ones((), device=gradient.device).to(gradient.dtype).expand(gradient.shape)
        scales = PyTorch(gradient.device).decoded(ctx.blocks, ones, ctx.saved_tensors[0], None)
        return None, None, (gradient.float() / scales).to(ctx.dtype), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> NoReturn:
        raise NotImplementedError("Stridewise: a tangent would not fit fp8 codes; use sw.quantized(..., through=True)")

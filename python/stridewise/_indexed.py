"""The derivatives that the kernels of a scan, or of a call with ids, cannot take in its own passes."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._array import Array, Ids, Parameter
from ._observers import has_derivatives
from ._plan import Operand, Plan, array_number, to_text
from ._trace import trace

_Function: Any = torch.autograd.Function


def _texts(function: Callable[..., Any], is_summed: bool = False) -> dict[tuple[bool, bool], str]:
    """For ids that are padded or not, and unique or not. They are traced now, since `torch.compile` could not."""

    def text(is_padded: bool, is_unique: bool) -> str:
        own = partial(function, lambda ids: Ids(Ids.of(ids).array, is_padded, is_unique, is_summed))
        return to_text(asdict(trace(own, function.__name__.strip("_"))[0]))

    return {(a, b): text(a, b) for a in (False, True) for b in (False, True)}


def _gather(marked: Callable[[Array], Ids], table: Array, ids: Array) -> Array:
    return table[marked(ids)]


def _scatter(marked: Callable[[Array], Ids], table: Parameter, ids: Array, values: Array) -> None:
    table[marked(ids)] = values


_GATHERS, _SCATTERS, _SUMS = _texts(_gather), _texts(_scatter), _texts(_scatter, is_summed=True)


def gather(way: Operand, table: Tensor, ids: Tensor) -> Tensor:
    return torch.ops.stridewise.call(_GATHERS[way.is_padded, False], (), False, (), [table, ids], (), ())[0]


def _store(way: Operand, table: Tensor, ids: Tensor, values: Tensor) -> None:
    tensors = [table.detach(), ids, values.detach()]
    text = (_SUMS if way.is_summed else _SCATTERS)[way.is_padded, way.is_unique]
    torch.ops.stridewise.update_(text, (), False, (), tensors, (), ())


def _winners(way: Operand, ids: Tensor, rows: int) -> Tensor:
    """The ids, with -1 for each whose value a later one replaces."""
    if way.is_unique or way.is_summed:
        return ids
    positions, last = torch.arange(ids.numel(), device=ids.device).view(ids.shape), ids.new_zeros(rows).long()
    _store(way, last, ids, positions)
    return torch.where(gather(way, last, ids) == positions, ids, -1)


class _Scatter(_Function):  # type: ignore[misc]
    """It is linear in the table and the values together."""

    @staticmethod
    def forward(table: Tensor, ids: Tensor, values: Tensor, way: Operand) -> Tensor:
        _store(way, table, ids, values)
        return table

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        table, ids, _, ctx.way = inputs
        ctx.mark_dirty(table)
        ctx.save_for_backward(ids)
        ctx.save_for_forward(ids)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        way, (ids,) = ctx.way, ctx.saved_tensors
        of_table = of_values = None
        if ctx.needs_input_grad[0] and way.is_summed:
            of_table = torch.zeros_like(gradient)
        elif ctx.needs_input_grad[0]:
            zero = gradient.new_zeros(())
            of_table = _Scatter.apply(gradient.clone(memory_format=torch.contiguous_format), ids, zero, way)
        if ctx.needs_input_grad[2]:
            of_values = gather(way._replace(is_padded=True), gradient, _winners(way, ids, gradient.shape[0]))
        return of_table, None, of_values, None

    @staticmethod
    def jvp(ctx: Any, of_table: Tensor, _: Any, of_values: Tensor, __: None) -> Any:
        return _Scatter.apply(of_table, *ctx.saved_tensors, of_values, ctx.way)

    @staticmethod
    def vmap(*_: Any) -> NoReturn:
        raise NotImplementedError("Stridewise: an operator that writes through ids takes no vmap")


def scatter_afterwards(
    plan: Plan, tensors: Sequence[Tensor], run: Callable[[Plan, Sequence[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """Has `run` return the values, and scatters them in a kernel of their own. Of a table it needs only the shape."""
    stand_ins = [
        x.new_empty(()).expand(x.shape) if each.kind == "table" else x
        for each, x in zip([each for each in plan.arrays if each.is_given], tensors, strict=True)
    ]
    results = run(plan.unscattered, stand_ins)
    arrays = plan.with_drawn(tensors, lambda: None)
    values = iter(results[len(plan.returned) :])
    for way in plan.results:
        if way.ids is not None and way.updates is not None:
            _Scatter.apply(arrays[way.updates], arrays[array_number(plan.inputs, way.ids)], next(values), way)
    return results[: len(plan.returned)]


def spread(given: Plan, tensors: Sequence[Tensor]) -> tuple[Plan, list[Tensor]]:
    """As `Plan.spread_for_gradients` says. Autograd then sums what the kernels cannot."""
    by = [k for k, each in enumerate(tensors) if each.is_floating_point() and has_derivatives([each])]
    plan, shapes = given.spread_for_gradients(by, [tuple(each.shape) for each in tensors])
    whole = list(tensors)
    for k, shape in shapes.items():
        own = given.arrays[k]
        if own.ids is not None:
            whole[k] = gather(own, tensors[k], tensors[array_number(given.inputs, own.ids)])
        whole[k] = whole[k].expand(shape)
    return plan, whole

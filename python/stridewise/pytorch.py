"""Registers the PyTorch operators through which every `sw.op` runs. Import it before loading an exported program.

`stridewise::call` plans a call, and `stridewise::run` is one pass of a plan. `call_`, `update_` and `run_into` do that
for calls that write to tensors. Each is given the whole definition or plan as text, so a compiled or saved program
can never meet another version of it.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from . import _indexed, _launch, _lists, _passes
from . import _torch_formats as _torch_formats
from ._autograd import Step, ThroughCodes, apply_forward
from ._definition import plan_call, read_definition, shared_plans, traced
from ._dtypes import name_of
from ._evaluate import evaluate
from ._observers import has_derivatives, has_tangent, need_only_launch
from ._passes import Pass
from ._plan import Plan, Shape, read_plan
from ._ready import for_cpu
from ._with_torch import PyTorch, dtype_named

_DEFINITION = "str definition, int[] axes, bool batch_invariant"
_SCALARS = "float[] reals, SymInt[] integers"

_IS_REHEARSING = ContextVar("stridewise", default=False)  # within `sw.prepare`, where meta tensors stand for a GPU's


def _run(
    plan: str,
    kind: str,
    along: list[int],
    by: list[int],
    tensors: list[Tensor],
    reals: list[float],
    integers: list[int],
) -> list[Tensor]:
    return _launch.run(Pass(read_plan(plan), kind, tuple(along), tuple(by)), tensors, reals, integers)


def _inputs_of(plan: Plan, others: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """The arrays that a forward pass updates are only among its outputs. A list's members are in line."""
    given, count = iter(others), _lists.count_positions(plan, outputs)
    inputs: list[Tensor] = []
    for k, each in enumerate(plan.arrays):
        source = iter(outputs[plan.updates[k] * count :]) if k in plan.updates else given
        inputs += islice(source, count if each.is_list else 1)
    return inputs


def _run_into(plan: str, others: list[Tensor], outputs: list[Tensor], reals: list[float], integers: list[int]) -> None:
    own = read_plan(plan)
    inputs = _inputs_of(own, others, outputs)
    _launch.launcher(Pass(own), inputs, outputs)([*inputs, *outputs], own.scalars(reals, integers))


_run_operator = torch.library.custom_op(
    "stridewise::run",
    _run,
    mutates_args=(),
    device_types="cuda",
    schema=f"(str plan, str kind, int[] along, int[] by, Tensor[] tensors, {_SCALARS}) -> Tensor[]",
)
_run_operator.register_fake(
    lambda plan, kind, along, by, tensors, *_: _launch.allocate(
        Pass(read_plan(plan), kind, tuple(along), tuple(by)), tensors
    )
)
_run_into_operator = torch.library.custom_op(
    "stridewise::run_into",
    _run_into,
    mutates_args=("outputs",),
    device_types="cuda",
    schema=f"(str plan, Tensor[] others, Tensor(a!)[] outputs, {_SCALARS}) -> ()",
)

# Inductor drops a plain clone, and its backward pass would then read what has been written since.
_copy_operator = torch.library.custom_op(
    "stridewise::copy", lambda x: x.clone(), mutates_args=(), schema="(Tensor x) -> Tensor"
)
_copy_operator.register_fake(torch.empty_like)
_copy_operator.register_vmap(lambda _, axes, x: (_copy_operator(x), axes[0]))


def _has_kernels(device: Any) -> bool:
    return bool(device.type == "cuda" or (device.type == "meta" and _IS_REHEARSING.get()))


class _Planned(NamedTuple):
    plan: Plan
    is_in_place: bool


@lru_cache(maxsize=4096)
def _plan(text: str, axes: Sequence[int], is_invariant: bool, draws: bool, *arrays: tuple[Any, Shape]) -> _Planned:
    plan = plan_call(text, axes, is_invariant, [(name_of(dtype), tuple(shape)) for dtype, shape in arrays], draws=draws)
    return _Planned(plan, plan.check_shapes(plan.with_drawn((tuple(shape) for _, shape in arrays), tuple)))


class _Call(NamedTuple):
    """What all the positions of a call share."""

    device: Any
    reals: Sequence[float]
    integers: Sequence[int]

    def draw(self) -> Tensor:
        return torch.randint(2**62, (), device=self.device)

    def run_in_place(self, plan: Plan, positions: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        """Each position's results. It takes no derivatives."""
        seeds = [self.draw() for each in plan.arrays if each.kind == "drawn"]
        inputs = [plan.with_drawn(each, iter(seeds).__next__) if seeds else each for each in positions]
        outputs = [_launch.allocate(Pass(plan), own, is_in_place=True) for own in inputs]
        read = [k for k in range(len(plan.arrays)) if k not in plan.updates]
        others = _lists.in_line([plan.arrays[k] for k in read], [[own[k] for k in read] for own in inputs])
        written = _lists.in_line(plan.results, outputs)
        torch.ops.stridewise.run_into.default(plan.text, others, written, self.reals, self.integers)
        return [[own[o] for o in plan.returned] for own in outputs]

    def reduce_lists(self, plan: Plan, positions: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        """As that. To autograd the results are no views, so each may be changed in place."""
        outputs = [positions[0][0].new_empty(len(positions), dtype=dtype_named(each.dtype)) for each in plan.results]
        inputs = _lists.in_line(plan.arrays, positions)
        torch.ops.stridewise.run_into.default(plan.text, inputs, outputs, self.reals, self.integers)
        return [[outputs[o][k].detach() for o in plan.returned] for k in range(len(positions))]

    def run(self, planned: _Planned, tensors: Sequence[Tensor]) -> list[Tensor]:
        plan = planned.plan
        if plan.scatters and has_derivatives(tensors):
            return _indexed.scatter_afterwards(plan, tensors, lambda own, given: self.run(_Planned(own, False), given))
        if plan.updates and planned.is_in_place and not has_derivatives(tensors):
            return self.run_in_place(plan, [tensors])[0]
        inputs = plan.with_drawn(tensors, self.draw)
        by = [k for k, each in enumerate(inputs) if each.requires_grad] if torch.is_grad_enabled() else []
        is_derived = has_derivatives(inputs)
        if is_derived and not plan.sums_gradients:
            plan, inputs = _indexed.spread(plan, inputs)
        dense = plan.quantized if plan.quantized and any(map(has_tangent, inputs)) else ()
        step = Step(_passes.forward_pass(plan, by, has_derivatives=is_derived), self.reals, self.integers, dense)
        results = apply_forward(step, _before_updates(plan, inputs)) if is_derived else step.run(inputs)
        return plan.deliver(inputs, _with_slopes_of_codes(plan, results))

    def evaluate(self, text: str, plan: Plan, tensors: Sequence[Tensor]) -> list[Tensor]:
        if plan.scatters and has_derivatives(tensors):
            return _indexed.scatter_afterwards(plan, tensors, partial(self.evaluate, text))
        if plan.offsets is not None and not _has_values(tensors[plan.offsets]):
            raise NotImplementedError(  # at which `torch.compile` breaks its graph, if it may
                f"Stridewise: {plan.title}() has segments, so off a GPU it must read its offsets, and these have no "
                "values, as under torch.compile or torch.export; compile without fullgraph=True, or use a GPU"
            )
        program, scalars = traced(read_definition(text)), plan.scalars(self.reals, self.integers)
        results = evaluate(program, plan, PyTorch(self.device), _before_updates(plan, tensors), scalars)
        return plan.deliver(tensors, _with_slopes_of_codes(plan, results))


def _has_values(offsets: Tensor) -> bool:
    """A tracer's tensor gives symbols."""
    return not offsets.is_meta and not any(isinstance(each, torch.SymInt) for each in offsets.tolist())


def _with_slopes_of_codes(plan: Plan, given: Sequence[Tensor]) -> Sequence[Tensor]:
    """Unless the caller gets a quantised result's zeros, its gradient comes through its codes."""
    results = list(given)
    for o in plan.quantized:
        scales = plan.results[o].scales
        if scales and o in plan.smooth and o not in plan.returned and has_derivatives([results[o]]):
            results[scales - 1] = ThroughCodes.apply(
                *results[scales - 1 : scales + 1], results[o], plan.results[o].blocks
            )
    return results


def _check_constants(plan: Plan, tensors: Sequence[Tensor]) -> None:
    for array, each in zip(plan.arrays, plan.with_drawn(tensors, lambda: None), strict=True):
        if (array.format or array.is_side) and ((each.requires_grad and torch.is_grad_enabled()) or has_tangent(each)):
            raise ValueError(
                f"Stridewise: {plan.title}(): {array.name} has a derivative, which its format could not hold; "
                "detach it, or make it with sw.quantized(..., through=True) and add its zeros to what is decoded"
            )


def _before_updates(plan: Plan, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Derivatives need the old values."""
    return [_copy_operator(each.detach()) if k in plan.updates else each for k, each in enumerate(tensors)]


def _check_updates(plan: Plan, tensors: Sequence[Tensor]) -> None:
    for k, each in enumerate(plan.with_drawn(tensors, lambda: None) if plan.updates else ()):
        if k not in plan.updates:
            continue
        if each.requires_grad and torch.is_grad_enabled() and (each.is_leaf or plan.arrays[k].kind != "table"):
            why = "requires a gradient; call it under torch.no_grad(), or return the new value"
        elif not each.is_contiguous() and any(a == 0 and b > 1 for a, b in zip(each.stride(), each.shape, strict=True)):
            why = "is expanded, so its elements share memory; clone it"
        else:
            continue
        raise ValueError(f"Stridewise: {plan.title}() updates {plan.arrays[k].name}, which {why}")


def _call(
    text: str,
    axes: Sequence[int],
    is_batch_invariant: bool,
    lengths: Sequence[int],
    tensors: Sequence[Tensor],
    reals: Sequence[float],
    integers: Sequence[int],
) -> list[Tensor]:
    """The results, position by position. It checks all the positions before it runs one."""
    device = tensors[0].device
    for each in tensors:
        if each.device != device:
            title = read_definition(text).title
            raise ValueError(f"Stridewise: {title}() has tensors on {device} and on {each.device}")
    if _IS_REHEARSING.get() and device.type != "meta":
        raise ValueError(
            f"Stridewise: sw.prepare() would run {read_definition(text).title}() on tensors that are on {device}; "
            "pass them as its arguments, alone or in tuples, lists and dicts, or move them to the meta device"
        )
    has_kernels, positions = _has_kernels(device), _lists.at_positions(tensors, lengths)
    if device.type == "cpu" or not has_kernels:
        text = for_cpu(text, reals, integers)
    if not has_kernels:
        traced(read_definition(text))
    find = _launch.cached_for(tensors, _plan)

    def plan_for(own: Sequence[Tensor]) -> Any:
        found = find(text, tuple(axes), is_batch_invariant, has_kernels, *[(each.dtype, each.shape) for each in own])
        _check_updates(found.plan, own)
        if found.plan.has_formats:
            _check_constants(found.plan, own)
        return found

    planned = _lists.check_each(plan_for, positions, lengths)
    first, shared = planned[0].plan, _Call(device, reals, integers)
    _lists.check_updates(first, lengths)

    if not has_kernels:
        results = [shared.evaluate(text, each.plan, own) for each, own in zip(planned, positions, strict=True)]
    elif (
        lengths
        and all(each.is_in_place for each in planned)
        and not has_derivatives(tensors)
        and (plans := shared_plans(text, [x.plan for x in planned], positions))
    ):
        found: dict[int, list[Tensor]] = {}
        for plan, chosen in _lists.by_plan(plans, lengths).items():
            run = shared.reduce_lists if plan.reduces_lists else shared.run_in_place
            found.update(zip(chosen, run(plan, [positions[k] for k in chosen]), strict=True))
        results = [found[k] for k in range(len(positions))]
    else:
        results = list(map(shared.run, planned, positions))
    return [each for own in results for each in own]


def _untraced_call(*arguments: Any) -> list[Tensor]:
    """After a break in its graph, `torch.compile` would go on to trace the planning."""
    run: Any = torch.compiler.disable(_call) if torch.compiler.is_dynamo_compiling() else _call
    return list(run(*arguments))


def _update(*arguments: Any) -> None:
    """`torch.export` cannot load a call that returns an empty list."""
    _call(*arguments)


_run_with_checks = torch.library.get_kernel("stridewise::run", "AutogradCUDA")


def _run_at_once(keys: Any, *arguments: Any) -> Any:
    """A compiled graph calls the operator, and the checks of a `custom_op` would take longer than its launch."""
    return _run(*arguments) if need_only_launch(arguments[4]) else _run_with_checks.call_boxed(keys, *arguments)


def _refuse_batches(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "Stridewise: on a GPU, an sw.op takes neither is_grads_batched nor vectorize of torch.autograd; "
        "use vmap, jacrev, jacfwd or hessian of torch.func"
    )


_library = torch.library.Library("stridewise", "FRAGMENT")
_library.impl("run", _refuse_batches, "Batched")
_library.impl("run", _run_at_once, "AutogradCUDA", with_keyset=True)
for _name, _type, _returns, _kernel in [
    ("call", "Tensor[]", "Tensor[]", _untraced_call),
    ("call_", "Tensor(a!)[]", "Tensor[]", _call),
    ("update_", "Tensor(a!)[]", "()", _update),
]:
    _library.define(f"{_name}({_DEFINITION}, int[] lengths, {_type} tensors, {_SCALARS}) -> {_returns}")
    _library.impl(_name, _kernel, "CompositeImplicitAutograd")
    _library.impl(_name, _kernel, "FuncTorchDynamicLayerFrontMode")  # so that a transform sees the passes, as in eager


def plan_for_shortcut(
    text: str, axes: Sequence[int], is_batch_invariant: bool, tensors: Sequence[Tensor]
) -> Plan | None:
    """None, unless the call is only a launch, and so is any backward pass."""
    if not _has_kernels(tensors[0].device) or any(each.device != tensors[0].device for each in tensors):
        return None
    if tensors[0].is_cpu and for_cpu(text) != text:
        return None
    plan, is_in_place = _plan(text, axes, is_batch_invariant, True, *[(each.dtype, each.shape) for each in tensors])
    if has_derivatives(tensors) and (plan.updates or plan.has_formats or not plan.sums_gradients):
        return None
    if (plan.updates and not is_in_place) or len(plan.arrays) > len(tensors):
        return None
    _check_updates(plan, tensors)
    return plan


def plans_for_list_update(
    text: str, axes: Sequence[int], is_batch_invariant: bool, lengths: Sequence[int], tensors: Sequence[Tensor]
) -> dict[Plan, list[int]]:
    """Each with the positions that it takes. There are none, unless the call is only their launches."""
    device, positions = tensors[0].device, _lists.at_positions(tensors, lengths)
    if not _has_kernels(device) or not need_only_launch(tensors):
        return {}
    planned = [_plan(text, axes, is_batch_invariant, True, *[(x.dtype, x.shape) for x in own]) for own in positions]
    for plan, is_in_place in planned:
        if not is_in_place or plan.verb != "elementwise" or len(plan.arrays) > len(lengths):
            return {}
    return _lists.by_plan(shared_plans(text, [each.plan for each in planned], positions), lengths)


def call(operator: str, *arguments: Any) -> list[Tensor]:
    """A compiler sees one operator, and not the planning."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return list(getattr(torch.ops.stridewise, operator)(*arguments) or ())
    return _call(*arguments)

"""A plan's passes, as calls of the native module. It knows no array library.

| pass     | takes                                  | gives                                        |
| forward  | the arrays                             | the results                                  |
| saving   | the same                               | the same, then the rows' state               |
| backward | the arrays, any state, gradients       | the gradients of the arrays numbered `by`    |
| tangent  | the arrays, any state, tangents        | the results' tangents, `along` some arrays   |
| second   | the arrays, any state, both of those   | as backward does, but of the tangent pass    |
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ._dtypes import FLOATS, bits_of
from ._lists import count_positions, in_line
from ._plan import Operand, Plan, Shape, as_seen, broadcast, is_constant_along, read_plan, through_ids
from ._toolchain import compiler, native


class View(NamedTuple):
    dtype: str
    shape: Shape
    strides: Shape
    phase: int = 0  # the low bits of its address


class Output(NamedTuple):
    dtype: str
    shape: Shape
    like: int | None = None  # the input whose order in memory it takes; else it is in C order,
    fastest: int = -1  # but for this axis
    is_one_element: bool = False  # its strides are 0


def _forms(inputs: Sequence[Operand]) -> list[Operand]:
    """It is all one to the native module whose the seeds of random bits are."""
    return [each._replace(kind="drawn") if each.kind == "seeds" else each for each in inputs]


def _only_types(source: str, name: str, inputs: Sequence[Operand]) -> Any:
    return native().Call("elementwise", native().Functor(source, name, compiler()), _forms(inputs), [], False)


def describe(source: str, name: str, inputs: Sequence[Operand]) -> tuple[str, list[tuple[str, bool]], int | None]:
    """The functor's verb; for each result its usual dtype and whether it has derivatives; and the k of any top-k."""
    verb, results, k = _only_types(source, name, inputs).describe()
    return verb, results, None if k < 0 else k


@lru_cache(maxsize=4096)
def state_bytes(plan: Plan) -> int:
    return int(_only_types(plan.source, plan.name, plan.inputs).state_bytes())


class Pass(NamedTuple):
    plan: Plan
    kind: str = "forward"
    along: tuple[int, ...] = ()
    by: tuple[int, ...] = ()  # in a forward pass, those that the backward is likely to want

    @property
    def is_forward(self) -> bool:
        return self.kind in ("forward", "saving")

    @property
    def takes_gradients(self) -> bool:
        return self.kind in ("backward", "second")

    @property
    def first_rate(self) -> int:
        """Among the inputs."""
        return len(self.plan.arrays) + (self.plan.verb != "elementwise" and not self.is_forward)

    def outputs(self, shapes: Sequence[Shape]) -> list[Output]:
        plan = self.plan
        if self.takes_gradients:
            return [Output(plan.arrays[k].dtype, shapes[k], k) for k in self.by]
        whole = plan.whole_shape(shapes)

        def output(result: Operand, dtype: str) -> Output:
            shape = plan.result_shape(result, whole, shapes)
            if result.is_side:
                return Output(
                    dtype,
                    shape,
                    fastest=-1 if result.kind == "scales" and result.blocks.is_swizzled else result.blocks.axis,
                )
            if result.format and self.is_forward:
                return Output(dtype, shape, is_one_element=True)
            if result.ids is not None:
                return Output(dtype, shape, result.updates)
            alike = (
                k
                for k in range(len(plan.arrays))
                if not result.is_per_row and not plan.arrays[k].is_side and shapes[k] == shape
            )
            return Output(dtype, shape, next(alike, None))

        if self.kind == "tangent":
            smooth = [plan.results[o] for o in plan.smooth]
            return [output(each, each.dtype if each.dtype in FLOATS else "float32") for each in smooth]
        results = [output(each, each.dtype) for each in plan.results]
        if self.kind == "saving":
            rows = plan.result_shape(
                Operand("state", is_per_row=plan.verb != "scan" and plan.top_k is None), whole, shapes
            )
            results.append(Output("uint8", (*rows, state_bytes(plan))))
        return results

    def bind(self, inputs: Sequence[View], outputs: Sequence[View]) -> Any:
        """A native launcher for arrays that lie as these do. A list's members are in line among them."""
        plan = self.plan
        if plan.lean and self.kind == "forward":
            return Pass(read_plan(plan.lean)).bind(inputs, outputs)
        if plan.has_lists:
            call = native_call(self, tuple(each.dtype for each in (*plan.arrays, *plan.results)), (), ())
            layouts = [each[1:3] for each in (*inputs, *outputs)]
            return native().Launcher(call, plan.axes, layouts, count_positions(plan, outputs))

        shapes = [each.shape for each in inputs[: len(plan.arrays)]]
        whole = plan.whole_shape(shapes)
        views = [*inputs, *outputs]
        if plan.verb != "elementwise" and self.kind != "forward":
            k = -1 if self.is_forward else len(plan.arrays)
            *rows, size = views[k].shape
            views[k] = views[k]._replace(
                shape=tuple(rows), strides=tuple(each // size for each in views[k].strides[:-1])
            )

        # The library would take a per-row array of a lower rank to have dropped its axes.
        per_row = _per_row_arrays(plan, shapes, whole)
        gradients = range(len(inputs), len(views)) if self.takes_gradients else ()
        for k in (*per_row, *(g for k, g in zip(self.by, gradients, strict=False) if plan.arrays[k].ids is None)):
            missing = len(whole) - len(views[k].shape)
            views[k] = views[k]._replace(
                shape=(1,) * missing + views[k].shape, strides=(0,) * missing + views[k].strides
            )
        summed = tuple(
            plan.arrays[k].ids is not None or as_seen(plan.title, plan.arrays[k], views[g].shape) != whole
            for k, g in zip(self.by, gradients, strict=False)
        )
        call = native_call(self, tuple(each.dtype for each in views), per_row, summed)
        return native().Launcher(call, plan.axes, [each[1:3] for each in views], 1)


def _per_row_arrays(plan: Plan, shapes: Sequence[Shape], whole: Shape) -> tuple[int, ...]:
    """Those that a kernel reads once for a row. The others must still make up the whole shape."""
    if plan.verb != "rowwise" or plan.offsets is not None:
        return ()
    shapes = through_ids(plan.title, plan.inputs, shapes)
    chosen = [
        k
        for k, each in enumerate(plan.arrays)
        if each.kind == "array"
        and not each.split
        and not each.format
        and each.ids is None
        and is_constant_along(shapes[k], plan.axes)
    ]
    others = [k for k, each in enumerate(plan.arrays) if each.kind == "array" and k not in chosen]
    is_whole = broadcast(plan.title, [plan.arrays[k] for k in others], [shapes[k] for k in others]) == whole
    return tuple(chosen) if is_whole else ()


def _numbers(operands: Sequence[Operand], chosen: Sequence[int]) -> list[int]:
    """Those that some operands' parts have among a functor's inputs or results."""
    return [sum(each.parts for each in operands[:k]) + part for k in chosen for part in range(operands[k].parts)]


@lru_cache(maxsize=4096)
def native_call(step: Pass, dtypes: Sequence[str], per_row: Sequence[int], summed: Sequence[bool]) -> Any:
    plan = step.plan
    positions = [k for k, each in enumerate(plan.inputs) if each.takes_array]
    inputs = [each._replace(is_per_row=k in [positions[a] for a in per_row]) for k, each in enumerate(plan.inputs)]
    inputs = _forms(inputs)
    results = [each._replace(is_per_row=each.is_per_row and plan.verb == "rowwise") for each in plan.results]
    smooth = [results[o]._replace(format="") for o in plan.smooth]
    state = [Operand("state", dtype="uint8")] * (plan.verb != "elementwise")

    def numbers(arrays: Sequence[int]) -> list[int]:
        return _numbers(inputs, [positions[k] for k in arrays])

    functor = native().Functor(plan.source, plan.name, compiler())
    later, outputs = ([], results) if step.is_forward else (state, smooth)
    if step.kind == "saving":
        functor, outputs = functor.saving(), results + state
    is_split = len(smooth) == 1 and bool(smooth[0].split)
    if (
        not step.is_forward
        and not plan.is_reducer
        and (is_split or len(smooth) < sum(not each.is_side for each in results))
    ):
        functor = functor.with_results(_numbers(results, plan.smooth), is_split)
    if step.along:
        functor, later = functor.tangent(numbers(step.along)), later + [plan.arrays[k] for k in step.along]
    if step.takes_gradients:
        functor, later = functor.backward(numbers(step.by)), later + smooth
        outputs = [plan.arrays[k]._replace(is_summed=each) for k, each in zip(step.by, summed, strict=True)]
    typed = [each._replace(dtype=dtype) for each, dtype in zip(later + outputs, dtypes[len(positions) :], strict=True)]
    call = native().Call(plan.verb, functor, inputs + typed[: len(later)], typed[len(later) :], plan.is_batch_invariant)
    call.keeps_top_k = plan.top_k is not None
    if plan.checks_positions:
        call.check_positions()
    return call


def order_of_axes(rank: int, fastest: int) -> list[int]:
    """In memory, the slowest first: C order, but for one axis."""
    return sorted(range(rank), key=lambda axis: axis == fastest % rank)


def dense(output: Output, inputs: Sequence[View]) -> View:
    order = order_of_axes(len(output.shape), output.fastest)
    if output.like is not None:
        order.sort(key=lambda axis: -(abs(inputs[output.like].strides[axis]) or math.inf))  # type: ignore[index]
    strides = [0] * len(order)
    stride = 0 if output.is_one_element else 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * max(output.shape[axis], 1)
    return View(output.dtype, output.shape, tuple(strides))


def prepare_pass(step: Pass, inputs: Sequence[View], outputs: Sequence[View], scalars: list[float], target: int) -> str:
    """No address is followed, so each array gets one far from the others."""
    addresses = [(k + 1 << 44) + each.phase for k, each in enumerate([*inputs, *outputs])]
    return str(step.bind(inputs, outputs).prepare(addresses, scalars, target))


def _outputs_of(step: Pass, inputs: Sequence[View]) -> list[View]:
    return [dense(each, inputs) for each in step.outputs([each.shape for each in inputs])]


def forward_pass(plan: Plan, by: Sequence[int], *, has_derivatives: bool) -> Pass:
    return Pass(
        plan, "saving" if has_derivatives and plan.smooth and plan.verb != "elementwise" else "forward", by=tuple(by)
    )


def prepare_backward(forward: Pass, inputs: Sequence[View], scalars: list[float], architecture: int) -> str:
    """For gradients that lie as the results do."""
    results = _outputs_of(forward, inputs)
    state = results[len(forward.plan.results) :]
    gradients = [results[o]._replace(dtype=rate_dtype(forward.plan, results[o].dtype)) for o in forward.plan.smooth]
    step, given = Pass(forward.plan, "backward", by=forward.by), [*inputs, *state, *gradients]
    return prepare_pass(step, given, _outputs_of(step, given), scalars, architecture)


def _spread(array: Operand, view: View, shape: Shape) -> View:
    """As it lies once it has been gathered and expanded to that shape."""
    if array.ids is not None:
        return dense(Output(view.dtype, shape), [])
    strides = tuple(stride * (extent != 1) for extent, stride in zip(view.shape, view.strides, strict=True))
    return view._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + strides)


def prepare(plan: Plan, by: Sequence[int], inputs: Sequence[View], scalars: list[float], architecture: int) -> str:
    """Compiles the forward pass, and the backward if any gradient is wanted. Returns what they launch."""
    by = [k for k in by if plan.arrays[k].kind != "table"]
    plan = plan.unscattered if by else plan
    given, (plan, spread) = plan, plan.spread_for_gradients(by, [each.shape for each in inputs])
    inputs = [_spread(given.arrays[k], each, spread[k]) if k in spread else each for k, each in enumerate(inputs)]
    forward = forward_pass(plan, by, has_derivatives=bool(by))
    text = prepare_pass(forward, inputs, _outputs_of(forward, inputs), scalars, architecture)
    if not by or not plan.smooth:
        return text
    return f"forward:\n{text}backward:\n{prepare_backward(forward, inputs, scalars, architecture)}"


def prepare_lists(plan: Plan, positions: Sequence[Sequence[View]], scalars: list[float], architecture: int) -> str:
    if plan.reduces_lists:
        outputs = [View(each.dtype, (len(positions),), (1,)) for each in plan.results]
    else:
        outputs = in_line(plan.results, [_outputs_of(Pass(plan), each) for each in positions])
    return prepare_pass(Pass(plan), in_line(plan.arrays, positions), outputs, scalars, architecture)


def rate_dtype(plan: Plan, dtype: str) -> str:
    """A gradient must not change the call's precision, which the state has."""
    is_too_wide = bits_of(dtype) == 64 and all(each.dtype != "float64" for each in plan.arrays)
    return "float32" if dtype not in FLOATS or is_too_wide else dtype

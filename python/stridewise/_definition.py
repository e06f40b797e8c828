"""An operator's definition, which travels as text, and its plan for a call."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from . import _passes
from ._dtypes import FLOATS, KINDS, OF_BLOCKS, as_bytes, in_library, kind_of, promoted_float, promoted_integer
from ._formats import FP8, read_format
from ._generate import generate, generate_reducer, struct_name
from ._plan import (
    Operand,
    Plan,
    Shape,
    Split,
    array_number,
    as_seen,
    broadcast,
    from_text,
    from_the_last,
    is_constant_along,
    read_plan,
    through_ids,
)
from ._program import REDUCTIONS, SCANS, TOP_K, Node, Program


class Result(NamedTuple):
    """What one of a C++ functor's results is. One that is `split` stands for two of the functor's."""

    per_row: bool = False
    dtype: Any = None
    split: Split = ""
    constant: bool = False  # it has no derivatives
    updates: int | None = None  # it is written to the argument at this position, and is constant
    format: Any = None  # it is the codes and the scales of that


@dataclass(frozen=True, eq=False)
class Source:
    """A functor in C++, with the inputs of one call."""

    title: str
    inputs: Sequence[Operand]
    source: str
    name: str
    returns: Sequence[Result] | None
    is_ready: bool  # it is one of `sw.ops`, and so has a formula for the CPU


@lru_cache(maxsize=4096)
def read_definition(text: str) -> Program | Source:
    """A C++ functor's is followed by a line for each input, which `torch.compile` can put together as it traces."""
    head, *lines = text.split("\n")
    fields = from_text(head)
    if "source" in fields:
        returns = fields["returns"] and [Result(*each) for each in fields["returns"]]
        operands = [Operand(*json.loads(each)) for each in lines]
        return Source(fields["title"], operands, fields["source"], fields["name"], returns, fields.get("ready", False))
    inputs = [Operand(*each) for each in fields["inputs"]]
    return Program(**{**fields, "inputs": inputs, "nodes": [Node(*each) for each in fields["nodes"]]})


def traced(definition: Program | Source) -> Program:
    """For arrays that are on no GPU."""
    if isinstance(definition, Source):
        raise ValueError(f"Stridewise: {definition.title} is C++, which runs only on a GPU; its arrays are on none")
    return definition


@dataclass(frozen=True)
class _Call:
    inputs: tuple[Operand, ...]
    shapes: dict[int, Shape]  # of the arrays among those, in which an extent is 1 or else 2
    axes: tuple[int, ...]
    labels: tuple[int, ...] = ()  # the arrays that name a position in each row

    def float_dtype(self, is_per_row: bool) -> str:
        plain = [k for k in self.shapes if self.inputs[k].dtype in FLOATS and not self.inputs[k].format]
        has_blocks = any(each.format for each in self.inputs)  # beside which a tensor's scale has no say
        ranks = {k: len(self.shapes[k]) for k in plain if self.shapes[k] or not has_blocks}
        names = [self.inputs[k].dtype for k, rank in ranks.items() if rank == max(ranks.values())]
        return promoted_float(names + ["float32"] * is_per_row)

    def is_constant(self, k: int) -> bool:
        """Whether an input is the same along a row. If rows have one element, extents cannot tell, but its use may."""
        if self.inputs[k].kind != "array" or any(each.kind == "offsets" for each in self.inputs):
            return self.inputs[k].kind == "scalar"
        has_length = not all(is_constant_along(each, self.axes) for each in self.shapes.values())
        if has_length:
            return is_constant_along(self.shapes[k], self.axes)
        of_rows = {i for i, shape in self.shapes.items() if i in self.labels or len(shape) < -max(self.axes, default=0)}
        return k in of_rows and len(of_rows) < len(self.shapes)

    @property
    def rank(self) -> int:
        return max(map(len, self.shapes.values()))

    def update_of(self, k: int, is_per_row: bool) -> Operand:
        own = self.inputs[k]
        result = Operand("array", "", own.dtype, own.split, is_per_row=is_per_row, updates=array_number(self.inputs, k))
        return result._replace(ids=own.ids, is_padded=own.is_padded, is_unique=own.is_unique, is_summed=own.is_summed)


def _from_the_last(title: str, text: str, rank: int) -> str:
    """A format with its axis counted so, which `vmap` leaves as it is."""
    own = read_format(text)
    own.check_rank(title, rank)
    return own._replace(axis=own.axis % rank - rank).text


def _check_held(title: str, array: Operand, expected: str) -> None:
    if array.dtype not in (expected, as_bytes(expected)):
        advice = ", or a format with .of(dtype)" * (array.dtype in (*FP8, "int8") and expected in FP8)
        given, expected = in_library(array.dtype), in_library(expected)
        raise TypeError(f"Stridewise: {title}(): {array.name} has dtype {given}; expected {expected}{advice}")


def _check_tensor_scale(title: str, inputs: Sequence[Operand], number: int | None) -> None:
    if number is not None and inputs[number].takes_array:
        _check_held(title, inputs[number], "float32")


def _quantize(
    title: str, call: _Call, results: list[Operand], o: int, text: str, **inputs: int | None
) -> dict[Any, int]:
    """Gives a result a format, and adds its codes and its scales. Returns their numbers."""
    if results[o].is_per_row:
        raise ValueError(f"Stridewise: {title}() quantises a reduction's result; do that in another operator")
    text, count = _from_the_last(title, text, call.rank), len(results)
    _check_tensor_scale(title, call.inputs, inputs.get("tensor_scale"))
    results[o] = Operand("array", dtype=call.float_dtype(False), format=text, scales=count + 1)._replace(**inputs)  # type: ignore[arg-type]
    own = read_format(text)
    results.append(Operand("codes", dtype=own.stored(own.element), format=text))
    results.append(Operand("scales", dtype=own.stored(own.scale), format=text))
    return {(o, "codes"): count, (o, "scales"): count + 1}


def _has_gradient(result: Operand, is_returned: bool) -> bool:
    """A quantised result's passes through its zeros, or else through codes that autograd takes for floats."""
    return (
        not result.format
        or is_returned
        or (result.blocks.stored(result.blocks.element) in FP8 and result.blocks.is_built_in)
    )


def _integer_dtype(program: Program, call: _Call, roots: Sequence[int]) -> str:
    """It goes by the integers that the value is made of, and not by those in its conditions."""
    types = program.types(call.inputs)
    needed = program.reached_from(roots, lambda each: types[each].result == "int", past_reductions=True)
    nodes = [program.nodes[each] for each in needed]
    inputs = [call.inputs[each] for each in program.inputs_of(needed)]
    counts = any(each.operation in ("sum", "cumsum", "argmax", "argmin", "cast", "top_k_position") for each in nodes)
    has_identity = any(each.operation in SCANS and each.value[0] for each in nodes)  # which is int64's
    if counts or has_identity or any(each.kind in ("index", "drawn", "seeded", "seeds") for each in inputs):
        return "int64"
    constants = [each.value for each in nodes if each.operation == "constant"]
    return promoted_integer([each.dtype for each in inputs if each.kind == "array"], constants)


def _plan_result(program: Program, call: _Call, split: Split, roots: Sequence[int]) -> Operand:
    """It is for each row if it has no dependence along a row, but through reductions."""
    types, needed = program.types(call.inputs), program.reached_from(roots)
    forms = {(types[k].result, program.nodes[k].value if program.nodes[k].operation == "cast" else None) for k in roots}
    if len(forms) > 1 or len({types[program.stored(k)].result for k in roots}) > 1:
        raise TypeError(f"Stridewise: {program.title}(): the two parts of a result differ in dtype; sw.cast them both")
    ((kind, dtype),) = forms
    is_reduced = any(program.nodes[each].operation in REDUCTIONS for each in needed)
    varies = program.scan or any(program.nodes[each].operation in TOP_K for each in needed)
    is_per_row = not split and not varies and is_reduced and all(map(call.is_constant, program.inputs_of(needed)))
    if kind == "float":
        dtype = dtype or call.float_dtype(is_per_row)
    dtype = dtype or ("bool" if kind == "bool" else _integer_dtype(program, call, roots))
    return Operand("array", dtype=dtype, split=split, is_per_row=is_per_row)


def _plan_update(program: Program, call: _Call, k: int, roots: Sequence[int]) -> Operand:
    target, types = call.inputs[k], program.types(call.inputs)
    kind = max((types[each].result for each in roots), key=KINDS.index)
    if KINDS.index(kind) > KINDS.index(kind_of(target.dtype)):
        raise TypeError(
            f"Stridewise: {program.title}(): {target.name} is {target.dtype}, but is assigned a {kind}; sw.cast that"
        )
    needed = [k, *program.inputs_of(program.reached_from(roots))]
    return call.update_of(k, not target.split and all(map(call.is_constant, needed)))


def _with_labels(program: Program, call: _Call) -> _Call:
    """Refuses one that lies along its own axis only because broadcasting lines up the last axes."""
    labels = program.labels(call.inputs)
    for k, axis in labels:
        if len(call.shapes[k]) < call.rank and not is_constant_along(call.shapes[k], [axis]):
            raise ValueError(
                f"Stridewise: {program.title}(): {call.inputs[k].name} is compared with sw.index({axis}), but has "
                f"rank {len(call.shapes[k])} of {call.rank}, so it broadcasts with its elements along that very axis; "
                "give it an extent of 1 there, as [N, 1] has, or if that is meant, leading axes of 1"
            )
    return replace(call, labels=tuple(k for k, axis in labels if axis in call.axes))


def _narrow_positions(program: Program, call: _Call, results: Sequence[Operand]) -> tuple[int, ...]:
    """The updates that store a position with no cast, in a dtype that may not hold it."""
    types = program.types(call.inputs)

    def is_whole(number: int) -> bool:
        return types[number].result == "int" and program.nodes[number].operation != "cast"

    return tuple(
        o
        for o, (own, (_, roots)) in enumerate(zip(results, program.results, strict=False))
        if own.updates is not None
        and not own.is_summed
        and own.dtype not in ("int64", "float64")
        and all(map(is_whole, roots))
        and any(
            program.nodes[k].operation in ("argmax", "argmin")
            for k in program.reached_from(roots, is_whole, past_reductions=True)
        )
    )


def _plan_program(program: Program, call: _Call, is_batch_invariant: bool) -> Plan:
    casts = [each.value for each in program.nodes if each.operation == "cast"]
    if "uint64" in [*casts, *(each.dtype for each in call.inputs)]:
        raise TypeError(f"Stridewise: {program.title}() works in int64, which cannot hold uint64; use int64")
    call = _with_labels(program, call)
    types, returned = program.types(call.inputs), len(program.results) - len(program.updated)
    results = [_plan_result(program, call, *each) for each in program.results[:returned]]
    for k, (_, roots) in zip(program.updated, program.results[returned:], strict=True):
        results.append(_plan_update(program, call, k, roots))

    def is_smooth(root: int) -> bool:
        stored = program.stored(root)
        return types[stored].result == "float" and program.nodes[stored].operation != "detach"

    places = {(o, ""): o for o in range(returned)}
    for o, text, tensor_scale, key in program.formats:
        places |= _quantize(program.title, call, results, o, text, tensor_scale=tensor_scale, key=key)
    for o, part, k in program.assigned:
        side = places[o, part]
        _check_held(
            program.title, call.inputs[k], getattr(results[side].blocks, "element" if part == "codes" else "scale")
        )
        results[side] = results[side]._replace(dtype=call.inputs[k].dtype, updates=array_number(call.inputs, k))
    order = tuple(places[o, part] for o, part in program.order)
    smooth = tuple(
        o
        for o, (_, roots) in enumerate(program.results)
        if any(map(is_smooth, roots))
        and places.get((o, "codes"), o) in (o, *order)
        and _has_gradient(results[o], o in order)
    )
    source, name = generate(program, call.inputs), struct_name(program.title)
    verb = "scan" if program.scan else "rowwise" if program.has_rows else "elementwise"
    plan = Plan(
        program.title,
        source,
        name,
        verb,
        call.inputs,
        tuple(results),
        smooth,
        call.axes,
        is_batch_invariant,
        order,
        program.top_k,
        positions=_narrow_positions(program, call, results),
    )
    # Along other axes than the last, a row call would put its reductions in scratch, and then copy them out.
    lean = (plan.axes not in [(), (-1,)] and _as_reducer(program, plan)) or _without_unread(program, call, plan)
    return replace(plan, lean=lean.text) if lean else plan


def _as_reducer(program: Program, plan: Plan) -> Plan | None:
    """If its results are made of one stage's reductions alone."""
    if plan.verb != "rowwise":
        return None
    last = program.reached_from([root for _, roots in program.results for root in roots])
    is_plain = max(program.stages) == 1 and all(each.operation != "cutoff" for each in program.nodes)
    if not is_plain or plan.is_batch_invariant or plan.updates or program.inputs_of(last):
        return None
    if not all(each.is_per_row for each in plan.results):
        return None
    return replace(plan, source=generate_reducer(program, plan.inputs), verb="reduce")


def _without_unread(program: Program, call: _Call, plan: Plan) -> Plan | None:
    """An array that is only written is no input, unless the call takes its shape or its precision from it."""
    read = program.inputs_of(range(len(program.nodes)))
    unread = [k for k in program.updated if k in call.shapes and k not in read and call.inputs[k].dtype != "float64"]
    others = [shape for k, shape in call.shapes.items() if k not in unread and call.inputs[k].kind == "array"]

    def whole_of(shapes: Sequence[Shape]) -> Shape:
        return broadcast(plan.title, [Operand("array")] * len(shapes), shapes)

    if not unread or not others or whole_of(others) != whole_of(list(call.shapes.values())):
        return None
    inputs = tuple(each._replace(kind="table") if k in unread else each for k, each in enumerate(plan.inputs))
    return replace(plan, source=generate(program, inputs), inputs=inputs)


def _plan_source(
    given: Source, call: _Call, verb: str, facts: Sequence[tuple[str, bool]], is_batch_invariant: bool
) -> Plan:
    returns = given.returns or [Result()] * len(facts)
    if sum(2 if each.split else 1 for each in returns) != len(facts):
        raise TypeError(f"Stridewise: {given.title} gives {len(facts)} results, which `returns` does not match")
    if verb in ("reduce", "scan") and any(each.constant or each.updates is not None or each.format for each in returns):
        raise TypeError(
            f"Stridewise: {given.title} is a reducer, whose results cannot be constant, quantised or update an array"
        )
    results, smooth, first, narrows = [], [], 0, False
    for number, each in enumerate(returns):
        usual, is_smooth = facts[first]
        is_per_row = each.per_row or verb == "reduce"
        dtype = each.dtype or (call.float_dtype(is_per_row) if is_smooth else usual)
        own = Operand("array", dtype=dtype, split=each.split, is_per_row=is_per_row)
        if each.updates is not None and (
            each.updates not in call.shapes or call.inputs[each.updates].split != own.split
        ):
            raise TypeError(
                f"Stridewise: {given.title} updates argument {each.updates}, which is no array of its split"
            )
        results.append(own if each.updates is None else call.update_of(each.updates, is_per_row))
        smooth += [number] * (is_smooth and not each.constant and each.updates is None)
        narrows |= usual == "int64" and results[-1].dtype != usual
        first += own.parts
    order: list[int] = []
    for o, each in enumerate(returns):
        if each.format and (each.per_row or each.split or each.updates is not None):
            raise TypeError(f"Stridewise: {given.title} has a quantised result that is per row, split or an update")
        order += (
            _quantize(given.title, call, results, o, each.format).values()
            if each.format
            else [o] * (each.updates is None)
        )
    return Plan(
        given.title,
        given.source,
        given.name,
        verb,
        call.inputs,
        tuple(results),
        tuple(o for o in smooth if _has_gradient(results[o], False)),
        call.axes,
        is_batch_invariant,
        tuple(order),
        checks_positions=narrows,
    )


@lru_cache(maxsize=4096)
def _plan(
    text: str, axes: tuple[int, ...], is_batch_invariant: bool, arrays: tuple[tuple[str, Shape], ...], draws: bool
) -> Plan:
    definition = read_definition(text)
    title, inputs = definition.title, list(definition.inputs)
    positions = [k for k, each in enumerate(inputs) if each.is_given]
    rank = max(len(shape) for _, shape in arrays)
    for k, (dtype, shape) in zip(positions, arrays, strict=True):
        text = inputs[k].format and _from_the_last(title, inputs[k].format, len(shape))
        inputs[k] = inputs[k]._replace(dtype=dtype, format=text)
    for each in inputs:
        if each.scales is not None:
            _check_held(title, each, each.blocks.element)
            _check_held(title, inputs[each.scales], each.blocks.scale)
            _check_tensor_scale(title, inputs, each.tensor_scale)
        elif each.kind in ("ids", "offsets") and each.dtype not in ("int32", "int64"):
            raise TypeError(f"Stridewise: {title}(): {each.name} has dtype {each.dtype}; expected int32 or int64")
        elif each.kind == "seeds":
            _check_held(title, each, "int64")
        elif each.dtype in OF_BLOCKS and not each.is_side:
            raise TypeError(f"Stridewise: {title}(): {each.name} is {each.dtype}, which only sw.dequantized reads")
    for k, each in enumerate(inputs):
        if each.kind == "index":
            inputs[k] = each._replace(axis=from_the_last(title, [each.axis], rank)[0])
        if each.kind == "drawn" and not draws:
            inputs[k] = each._replace(kind="seeded")

    def call(has_rows: bool) -> _Call:
        shapes = {k: shape for k, (_, shape) in zip(positions, arrays, strict=True) if not inputs[k].is_side}
        return _Call(tuple(inputs), shapes, from_the_last(title, axes or range(-rank, 0), rank) if has_rows else ())

    if isinstance(definition, Program):
        plan = _plan_program(definition, call(definition.has_rows), is_batch_invariant)
    else:
        verb, facts, top_k = _passes.describe(definition.source, definition.name, inputs)
        plan = replace(
            _plan_source(definition, call(verb != "elementwise"), verb, facts, is_batch_invariant), top_k=top_k
        )
    if plan.top_k is not None and len(plan.axes) != 1:
        raise ValueError(f"Stridewise: {title}() has a top-k, which goes along one axis; its axes are {plan.axes}")
    if plan.offsets is not None and len(plan.axes) != 1:
        raise ValueError(f"Stridewise: {title}() has segments, which lie along one axis; its axes are {plan.axes}")
    of_tensors = {each.tensor_scale for each in (*plan.inputs, *plan.results) if each.tensor_scale is not None}
    shapes = call(False).shapes
    for k in of_tensors & shapes.keys():
        if len(shapes[k]) > max((len(each) for i, each in shapes.items() if i not in of_tensors), default=rank):
            raise ValueError(
                f"Stridewise: {title}(): the tensor's scale {inputs[k].name} has shape {shapes[k]}, "
                "which would give the elements another axis; squeeze it"
            )
    return read_plan(plan.text)  # so that equal plans are one object


@lru_cache(maxsize=4096)
def _shared_plan(text: str, plan: Plan) -> Plan | None:
    if plan.has_formats or plan.has_ids or any(each.kind == "seeds" for each in plan.inputs):
        return None
    if any(each.split or each.is_total for each in (*plan.inputs, *plan.results)):
        return None
    if plan.verb == "elementwise":
        return plan
    if plan.is_batch_invariant or any(each.kind in ("index", "drawn") for each in plan.inputs):
        return None
    definition = read_definition(text)
    reducer = _as_reducer(definition, plan) if isinstance(definition, Program) else plan
    return read_plan(replace(reducer, axes=(), lean="").text) if reducer and reducer.verb == "reduce" else None


def shared_plans(text: str, plans: Sequence[Plan], positions: Sequence[Sequence[Any]]) -> list[Plan]:
    """For each position of a call's lists, if they can share launches: it is a map, or it reduces whole arrays."""
    for plan, arrays in zip(plans, positions, strict=True):
        if plan.verb != "elementwise" and any(len(each.shape) > len(plan.axes) for each in arrays):
            return []
    shared = [_shared_plan(text, plan) for plan in plans]
    return [each for each in shared if each] if all(shared) else []


def _check_total(plan: Plan, own: Operand, shape: Shape, seen: Sequence[Shape]) -> None:
    whole = broadcast(plan.title, plan.arrays, seen)
    if len(shape) > len(whole) or any(a not in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False)):
        raise ValueError(
            f"Stridewise: {plan.title}(): {own.name} has shape {shape}, which does not broadcast to its terms' {whole}"
        )


def _check_whole(plan: Plan, shapes: Sequence[Shape]) -> None:
    """To the kernels, neither seeds nor a table of sums has a say in the call's shape."""
    seen = through_ids(plan.title, plan.inputs, shapes)
    for own, shape in zip(plan.arrays, seen, strict=False):
        if own.is_total:
            _check_total(plan, own, shape, seen)
        if own.kind != "seeds" and (not own.is_summed or own.is_total):
            continue
        has_say = ("array", "table") if own.kind == "seeds" and plan.verb == "elementwise" else ("array",)
        others = [x._replace(kind="array" if x.kind in has_say else "ids") for x in plan.arrays]
        whole = broadcast(plan.title, others, seen)
        if whole != plan.whole_shape(shapes):
            raise ValueError(
                f"Stridewise: {plan.title}(): {own.name} has shape {shape}{' through its ids' * own.is_summed}, "
                f"but the values have only {whole}; expand one of them"
            )


def plan_call(
    text: str,
    axes: Sequence[int],
    is_batch_invariant: bool,
    arrays: Sequence[tuple[str, Shape]],
    *,
    draws: bool = False,
) -> Plan:
    """`arrays` has each one's dtype and shape.

    No `axes` means all of them. With `draws`, the seeds of random bits are arrays too.
    """
    definition = read_definition(text)
    operands = [each for each in definition.inputs if each.is_given]
    shapes = through_ids(definition.title, definition.inputs, [shape for _, shape in arrays])
    # A table's rank counts too, since the axes of `sw.index` are those of the rows that are written.
    operands = [each._replace(kind="array") if each.kind == "table" else each for each in operands]
    patterns = tuple(
        (dtype, tuple(1 if extent == 1 else 2 for extent in as_seen(definition.title, operand, shape)))
        for operand, (dtype, _), shape in zip(operands, arrays, shapes, strict=True)
    )
    plan = _plan(text, tuple(axes), is_batch_invariant, patterns, draws)
    _check_whole(plan, [shape for _, shape in arrays])
    return plan

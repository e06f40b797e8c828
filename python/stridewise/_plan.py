"""An operator for one set of dtypes and ranks. It is all that a pass needs to know, and a saved program holds it."""

import json
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from ._dtypes import greatest_exact
from ._formats import Format, read_format
from ._formats import Shape as Shape

FORMAT = 1  # of the texts that torch.export saves

Split = Literal["", "halves", "pairs"]

# What float parameters alone go through on the host, in double. In float, 1 - 0.9999 would keep only three digits.
ON_HOST = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


class Operand(NamedTuple):
    """As `operand_form` in src/call.hpp."""

    kind: Literal[
        "array", "state", "scalar", "member", "index", "drawn", "seeded", "codes", "scales", "ids", "table", "offsets",
        "seeds",  # as "drawn", but they are the caller's
    ]  # fmt: skip
    name: str = ""
    dtype: str = "float64"
    split: Split = ""
    axis: int = 0
    is_per_row: bool = False
    is_summed: bool = False
    is_list: bool = False
    updates: int | None = None  # of a result, the number of the array that it is written to
    formula: str = ""  # of a scalar that the host works out, in postfix; $2 is the caller's scalar number 2

    # A quantised input is its codes. A quantised result is zeros that carry its gradient; its codes and its scales come
    # after all such results. An array of the kind "codes" or "scales" is nothing to the functor.
    format: str = ""
    scales: int | None = None  # their number among the inputs, or among the results, where the codes are the one before
    tensor_scale: int | None = None  # among the inputs,
    key: int | None = None  # as are the random bits that it is rounded by

    # An input is read through ids, and a result is written through them to a "table". That and the "ids" are nothing to
    # the functor either, nor are the "offsets" that cut the axis of the reductions into segments.
    ids: int | None = None  # their number among the inputs
    is_padded: bool = False
    is_unique: bool = False

    @property
    def blocks(self) -> Format:
        return read_format(self.format)

    @property
    def is_side(self) -> bool:
        return self.kind in ("codes", "scales", "ids", "table", "offsets")

    @property
    def is_total(self) -> bool:
        """Of a table or its result: whether it is summed along the axes that it broadcasts along, and by no ids."""
        return self.is_summed and self.ids is None

    @property
    def is_given(self) -> bool:
        """Whether it is one of the caller's arrays."""
        return self.kind in ("array", "seeds") or self.is_side

    @property
    def seen(self) -> str:
        """The dtype of an input, once it is decoded."""
        return "float32" if self.format else self.dtype

    @property
    def takes_array(self) -> bool:
        return self.is_given or self.kind in ("state", "drawn")

    @property
    def parts(self) -> int:
        """How many of the functor's inputs or results it is."""
        return 0 if self.kind == "member" or self.is_side else 2 if self.split else 1


@dataclass(frozen=True, eq=False)
class Plan:
    title: str
    source: str
    name: str
    verb: str
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]
    smooth: tuple[int, ...]  # the results that derivatives take a rate for
    axes: tuple[int, ...]  # counted from the last
    is_batch_invariant: bool
    returned: tuple[int, ...]  # the results that the caller gets, in order
    top_k: int | None = None  # the elements that it keeps of each row
    lean: str = ""  # the text of a plan for the same arrays, whose forward pass moves fewer bytes
    positions: tuple[int, ...] = ()  # a traced function's results that store one, in a dtype that may be too narrow
    checks_positions: bool = False  # whether the native module must find those, as it does for C++ text

    @cached_property
    def arrays(self) -> tuple[Operand, ...]:
        return tuple(each for each in self.inputs if each.takes_array)

    @cached_property
    def given_scalars(self) -> tuple[Operand, ...]:
        return tuple(each for each in self.inputs if each.kind in ("scalar", "member") and not each.formula)

    @cached_property
    def formulas(self) -> tuple[str, ...]:
        return tuple(each.formula for each in self.inputs if each.formula)

    @cached_property
    def updates(self) -> dict[int, int]:
        """For each array that is updated, the number of its result."""
        return {each.updates: o for o, each in enumerate(self.results) if each.updates is not None}

    @cached_property
    def quantized(self) -> list[int]:
        """The results that are."""
        return [o for o, each in enumerate(self.results) if each.format and not each.is_side]

    @cached_property
    def has_formats(self) -> bool:
        return any(each.format for each in (*self.inputs, *self.results))

    @cached_property
    def has_ids(self) -> bool:
        """Or offsets."""
        return any(each.kind in ("ids", "offsets") for each in self.inputs)

    @cached_property
    def has_lists(self) -> bool:
        return any(each.is_list for each in self.inputs)

    @property
    def reduces_lists(self) -> bool:
        return self.has_lists and self.verb == "reduce"

    @cached_property
    def scatters(self) -> bool:
        return any(each.ids is not None for each in self.results)

    @property
    def is_reducer(self) -> bool:
        return self.verb in ("reduce", "scan")

    @property
    def sums_gradients(self) -> bool:
        """Whether its kernels can."""
        return self.offsets is None and self.verb != "scan" and self.top_k is None

    @cached_property
    def unscattered(self) -> "Plan":
        """It returns what this one scatters, after the other results."""
        chosen = [o for o, each in enumerate(self.results) if each.ids is not None]

        def values(x: Operand) -> Operand:
            is_narrow = x.is_summed and "float" in x.dtype and x.dtype != "float64"  # only the sum is rounded to that
            return x._replace(updates=None, ids=None, is_summed=False, dtype="float32" if is_narrow else x.dtype)

        results = tuple(values(x) if o in chosen else x for o, x in enumerate(self.results))
        return read_plan(replace(self, results=results, returned=(*self.returned, *chosen), lean="").text)

    @cached_property
    def offsets(self) -> int | None:
        """Their number among the arrays."""
        return next((k for k, each in enumerate(self.arrays) if each.kind == "offsets"), None)

    @cached_property
    def text(self) -> str:
        return to_text(asdict(self))

    def scalars(self, reals: Sequence[float], integers: Sequence[int]) -> list[float]:
        """In the order of the inputs."""
        if not integers:
            return self.with_formulas(list(reals))
        next_real, next_integer = iter(reals).__next__, iter(integers).__next__
        take: Any = {"float64": next_real, "int64": next_integer, "bool": lambda: next_integer() != 0}
        return self.with_formulas([take[each.dtype]() for each in self.given_scalars])

    def with_formulas(self, given: list[float]) -> list[float]:
        """Their scalars come after the caller's."""
        return given + [_work_out(each, given) for each in self.formulas] if self.formulas else given

    def whole_shape(self, shapes: Sequence[Shape]) -> Shape:
        """A map's values broadcast to the rows that they are scattered into."""
        arrays = [
            x._replace(kind="array") if x.kind == "table" and self.verb == "elementwise" else x for x in self.arrays
        ]
        return broadcast(self.title, arrays, through_ids(self.title, self.inputs, shapes))

    def result_shape(self, result: Operand, whole: Shape, shapes: Sequence[Shape] = ()) -> Shape:
        """Without the arrays' `shapes`, it is that of one segment's result, and of what is scattered."""
        if shapes and (result.ids is not None or result.is_total) and result.updates is not None:
            return shapes[result.updates]
        if shapes and result.is_per_row and self.offsets is not None:
            return (*whole[: self.axes[0]], shapes[self.offsets][0] - 1, *whole[self.axes[0] :][1:])
        if result.is_side:
            return (
                result.blocks.codes_shape(self.title, whole)
                if result.kind == "codes"
                else result.blocks.scales_shape(whole)
            )
        if result.is_per_row:
            return tuple(extent for axis, extent in enumerate(whole, -len(whole)) if axis not in self.axes)
        if self.top_k is not None:
            if whole[self.axes[0]] < self.top_k:
                raise ValueError(
                    f"Stridewise: {self.title}() takes the top {self.top_k} of rows of {whole[self.axes[0]]} elements"
                )
            return (*whole[: self.axes[0]], self.top_k, *whole[self.axes[0] :][1:])
        return (*whole[:-1], 2 * whole[-1]) if result.split else whole

    def kept_shape(self, whole: Shape) -> Shape:
        return tuple(1 if axis in self.axes else extent for axis, extent in enumerate(whole, -len(whole)))

    def with_drawn(self, given: Iterable[Any], draw: Callable[[], Any]) -> list[Any]:
        """Something for each of the arrays, of which the caller gives all but the seeds of random bits."""
        others = iter(given)
        return [draw() if each.kind == "drawn" else next(others) for each in self.arrays]

    def check_shapes(self, shapes: Sequence[Shape]) -> bool:
        """Returns whether a kernel can write the updates in place. It may read a row's inputs after its results."""
        whole, seen = self.whole_shape(shapes), through_ids(self.title, self.inputs, shapes)
        if (
            self.offsets is not None
            and self.axes == (-1,)
            and any(each.split for each in (*self.arrays, *self.results))
        ):
            raise ValueError(f"Stridewise: {self.title}() has its segments along the axis that it splits in two")
        if self.offsets is not None and (len(shapes[self.offsets]) != 1 or shapes[self.offsets][0] == 0):
            raise ValueError(
                f"Stridewise: {self.title}(): {self.arrays[self.offsets].name} has shape {shapes[self.offsets]}; "
                "expected n + 1 offsets for n segments"
            )
        for o in self.quantized:
            self.results[o].blocks.codes_shape(self.title, whole)
        for o in self.positions:
            own, length = self.results[o], math.prod(whole[axis] for axis in self.axes)
            if length > (most := greatest_exact(own.dtype) + 1):
                raise ValueError(
                    f"Stridewise: {self.title}(): {self.arrays[own.updates or 0].name} takes positions among {length} "
                    f"terms, but {own.dtype} is too narrow for more than {most}; use a wider dtype, or sw.cast them"
                )
        updates = {k: o for k, o in self.updates.items() if not self.results[o].is_total}
        for k, o in updates.items():
            result = self.results[o]
            made = self.kept_shape(whole) if result.is_per_row else self.result_shape(result, whole)
            if (1,) * (len(made) - len(seen[k])) + seen[k] != made:
                raise ValueError(
                    f"Stridewise: {self.title}() updates {self.arrays[k].name}, which has shape {seen[k]}"
                    f"{' through its ids' * (result.ids is not None)}; expected {made}"
                )
        are_whole = all(len(seen[k]) == len(whole) and not self.results[o].is_per_row for k, o in updates.items())
        if self.scatters and (self.quantized or not are_whole or updates != self.updates):
            raise ValueError(
                f"Stridewise: {self.title}() writes through ids, so its other updates must have the whole shape, "
                "and it cannot quantise"
            )
        return are_whole and not self.quantized

    def spread_for_gradients(self, by: Sequence[int], shapes: Sequence[Shape]) -> tuple["Plan", dict[int, Shape]]:
        """Where the kernels sum no gradient, arrays that need one get the whole shape first, which this gives, and the
        plan no longer gathers them."""
        if self.sums_gradients:
            return self, {}
        whole, positions = self.whole_shape(shapes), [k for k, each in enumerate(self.inputs) if each.takes_array]
        inputs = list(self.inputs)
        for k in by:
            inputs[positions[k]] = self.arrays[k]._replace(ids=None)
        spread = {k: self.result_shape(self.arrays[k], whole) if self.arrays[k].split else whole for k in by}
        return read_plan(replace(self, inputs=tuple(inputs), lean="").text), spread

    def deliver(self, arrays: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Copies the updates to their arrays, and returns the other results."""
        for k, o in self.updates.items():
            arrays[k][...] = results[o].reshape(arrays[k].shape)
        return [results[o] for o in self.returned]


def _work_out(formula: str, scalars: Sequence[float]) -> float:
    stack: list[float] = []
    for word in formula.split():
        if word in ON_HOST:
            stack[-2:] = [ON_HOST[word](*stack[-2:])]
        else:
            stack.append(scalars[int(word[1:])] if word[0] == "$" else float(word))
    return stack[0]


def to_text(fields: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":"))


def from_text(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    if fields.pop("format") != FORMAT:
        raise ValueError("Stridewise: this operator was saved by a later release; upgrade stridewise")
    return fields


@lru_cache(maxsize=4096)
def read_plan(text: str) -> Plan:
    fields = from_text(text)
    for name in ("inputs", "results"):
        fields[name] = [Operand(*each) for each in fields[name]]
    tuples: dict[str, Any] = {name: tuple(each) for name, each in fields.items() if isinstance(each, list)}
    return Plan(**{**fields, **tuples})


def array_number(inputs: Sequence[Operand], k: int) -> int:
    """That of input `k` among the arrays."""
    return sum(each.takes_array for each in inputs[:k])


def through_ids(title: str, inputs: Sequence[Operand], shapes: Sequence[Shape]) -> list[Shape]:
    """The arrays' shapes, where each table has the axes of its ids in place of its first."""
    seen = list(shapes)
    for k, each in enumerate(inputs):
        if each.ids is not None:
            own = array_number(inputs, k)
            if not shapes[own]:
                raise ValueError(f"Stridewise: {title}(): {each.name} has rank 0, and so no rows for ids to name")
            if each.split and len(shapes[own]) == 1:
                raise ValueError(f"Stridewise: {title}(): {each.name} has only the axis of its ids, and none to split")
            seen[own] = (*shapes[array_number(inputs, each.ids)], *shapes[own][1:])
    return seen


def as_seen(title: str, array: Operand, shape: Shape) -> Shape:
    """The functor sees an array that is split with half of its last axis, and each element of a quantised one."""
    if array.is_side:
        return ()
    if array.format:
        array.blocks.check_rank(title, len(shape))
        return array.blocks.elements_shape(shape)
    if not array.split:
        return shape
    if not shape or shape[-1] % 2 != 0:
        raise ValueError(
            f"Stridewise: {title}(): {array.name} has shape {shape}, but is split in two; expected an even last extent"
        )
    return (*shape[:-1], shape[-1] // 2)


def broadcast(title: str, arrays: Sequence[Operand], shapes: Sequence[Shape]) -> Shape:
    whole: list[int] = []
    for array, shape in zip(arrays, shapes, strict=False):
        own = as_seen(title, array, shape)
        both = [1] * (len(own) - len(whole)) + whole
        for axis in range(-len(own), 0):
            if both[axis] == 1:
                both[axis] = own[axis]
            elif own[axis] != 1 and own[axis] != both[axis]:
                raise ValueError(
                    f"Stridewise: {title}(): {array.name} has shape {shape}, "
                    f"which does not broadcast with {tuple(whole)}"
                )
        whole = both
    return tuple(whole)


def is_constant_along(shape: Shape, axes: Sequence[int]) -> bool:
    return all(axis < -len(shape) or shape[axis] == 1 for axis in axes)


def from_the_last(title: str, axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """As in PyTorch, arrays of rank 0 take the axes 0 and -1."""
    if rank == 0 and set(axes) <= {0, -1}:
        return ()
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(f"Stridewise: {title}(): axis {axis} is out of range for arrays of rank {rank}")
    counted = sorted(axis % rank - rank for axis in axes)
    if len(set(counted)) < len(counted):
        raise ValueError(f"Stridewise: {title}(): the axes {tuple(axes)} repeat one, for arrays of rank {rank}")
    return tuple(counted)

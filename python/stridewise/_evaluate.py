"""Evaluates a program on the CPU, with the functions of the arrays' own library."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ._dtypes import FLOATS, Kind, kind_of, range_of
from ._encode import ELEMENTS
from ._formats import FP8
from ._library import Library
from ._plan import Operand, Plan, Shape, is_constant_along
from ._program import REDUCTIONS, SCANS, TOP_K, Node, Program

# Past these fp8 saturates.
GREATEST = {name: ELEMENTS[name].largest for name in FP8}

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": operator.abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": lambda a, b: a << (b & 63),
    "shift_right": lambda a, b: a >> (b & 63),
    "fma": lambda a, b, c: a * b + c,
}


def _given(inputs: Sequence[Any], number: int | None) -> Any:
    return None if number is None else inputs[number][0]


def _philox(seeds: Any, blocks: Any) -> list[Any]:
    """Philox4x32-10's four words for each block of a seed's first sequence. Products wrap, and lose no bit."""
    low = 2**32 - 1
    words, key = [blocks & low, blocks >> 32, 0 * blocks, 0 * blocks], [seeds, seeds >> 32]
    for _ in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [(second >> 32) ^ words[1] ^ key[0], second, (first >> 32) ^ words[3] ^ key[1], first]
        words, key = [each & low for each in words], [(key[0] & low) + 0x9E3779B9, (key[1] & low) + 0xBB67AE85]
    return words


class _Evaluation:
    def __init__(self, plan: Plan, library: Library, whole: Shape) -> None:
        self.plan, self.library, self.whole, self.xp = plan, library, whole, library.module
        is_double = any(each.dtype == "float64" for each in plan.arrays)
        self.dtypes = {"bool": "bool", "int": "int64", "float": "float64" if is_double else "float32"}

    def as_kind(self, x: Any, kind: Kind) -> Any:
        return self.library.converted(x, self.dtypes[kind])

    def parts_of(self, operand: Operand, take_array: Callable[[], Any], take_scalar: Callable[[], float]) -> list[Any]:
        if operand.kind == "scalar":
            return [self.library.scalar(take_scalar(), self.dtypes[kind_of(operand.dtype)])]
        if operand.kind == "index":
            return [
                self.library.arange(self.whole[operand.axis]).reshape(
                    (self.whole[operand.axis],) + (1,) * ~operand.axis
                )
            ]
        if operand.format or operand.is_side or operand.ids is not None:
            return [take_array()]
        if operand.kind == "seeds":
            return [self.bits_of(take_array())]
        if operand.kind != "array":
            return [self.library.random_bits(self.whole)]
        x = self.as_kind(take_array(), kind_of(operand.dtype))
        if operand.split == "halves":
            return [x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]]
        return [x[..., 0::2], x[..., 1::2]] if operand.split else [x]

    def bits_of(self, seeds: Any) -> Any:
        """The kernels' own. Positions are counted along the axes that the seeds broadcast along."""
        extents = (1,) * (len(self.whole) - seeds.ndim) + tuple(seeds.shape)
        counted = tuple(whole if own == 1 else 1 for whole, own in zip(self.whole, extents, strict=True))
        positions = self.library.arange(math.prod(counted)).reshape(counted)
        return sum(word * (positions % 4 == k) for k, word in enumerate(_philox(seeds, positions // 4)))

    def rows_where(self, condition: Any, a: Any, b: Any) -> Any:
        return self.xp.where(condition.reshape((*condition.shape, *(1,) * (a.ndim - condition.ndim))), a, b)

    def gathered(self, operand: Operand, table: Any, ids: Any) -> Any:
        if not operand.is_padded:
            return self.library.take(table, ids)
        if table.shape[0] == 0:  # then the padding takes a row of zeros, which no id names
            return self.library.take(table.sum(0)[None], self.xp.clip(ids + 1, 0, None))
        rows = self.library.take(table, self.xp.clip(ids, 0, None))
        return self.rows_where(ids >= 0, rows, self.xp.zeros_like(rows))

    def scattered(self, result: Operand, table: Any, ids: Any, x: Any) -> Any:
        """The whole table afterwards."""
        rows, flat = table.shape[0], ids.reshape(-1)
        if flat.shape[0] == 0:
            return table
        named = self.gathered(result, self.library.arange(rows) + 1, flat)  # 0 for padding
        last = self.library.last_positions(named, rows + 1)[1:]
        given = self.library.take(x.reshape((flat.shape[0], *table.shape[1:])), self.xp.clip(last, 0, None))
        return self.rows_where(last >= 0, given, table)

    def summed(self, result: Operand, table: Any, ids: Any, x: Any) -> Any:
        """The same for a table of sums, which are rounded once."""
        rows, flat = table.shape[0], ids.reshape(-1)
        named = self.gathered(result, self.library.arange(rows) + 1, flat)
        sums = self.library.sums_by(named, x.reshape((flat.shape[0], *table.shape[1:])), rows + 1)[1:]
        return self.rounded(sums, result.dtype, tuple(table.shape))

    def total(self, result: Operand, table: Any, _: None, x: Any) -> Any:
        shape = tuple(table.shape)
        axes = tuple(axis for axis in range(-x.ndim, 0) if is_constant_along(shape, [axis]))
        return self.rounded((x.sum(axes) if axes else x).reshape(shape), result.dtype, shape)

    def rounded(self, x: Any, dtype: str, shape: Shape) -> Any:
        return self.library.result(self.saturated(x, dtype) if dtype in GREATEST else x, dtype, shape)

    def saturated(self, x: Any, dtype: str) -> Any:
        is_kept = self.xp.isnan(x) | (self.xp.isinf(x) & (dtype == "float8_e5m2")) | (abs(x) <= GREATEST[dtype])
        return self.xp.where(is_kept, x, self.xp.sign(x) * GREATEST[dtype])

    def stored(self, x: Any, kind: Kind, dtype: str) -> Any:
        """By the headers' rules: floats saturate into integers and fp8, and NaN is the integer 0."""
        xp, convert = self.xp, self.library.converted
        if dtype in GREATEST:
            x = self.saturated(x, dtype)
        elif kind == "float" and kind_of(dtype) == "int":
            least, greatest = range_of(dtype)
            x = xp.nan_to_num(convert(x, "float64"))
            within = convert(xp.clip(x, least, math.nextafter(greatest + 1, 0)), "int64")
            x = xp.where(x >= float(greatest), greatest, within)
        return convert(x, dtype)

    def cast(self, x: Any, kind: Kind, dtype: str) -> Any:
        detach = self.library.function("detach")
        rounded = self.as_kind(self.stored(detach(x), kind, dtype), kind_of(dtype))
        if dtype not in FLOATS:
            return rounded
        return rounded - self.negative_zeros(x)

    def negative_zeros(self, x: Any) -> Any:
        """Their slope is -1. Subtracting them keeps the sign of a zero."""
        finite = self.xp.where(self.xp.isfinite(x), x, 0)
        return self.library.function("detach")(finite) - finite

    def rows_of(self, x: Any) -> Any:
        """With the operator's axes as one, the last."""
        axes = self.plan.axes
        moved = self.xp.moveaxis(self.xp.broadcast_to(x, self.whole), axes, tuple(range(-len(axes), 0)))
        first = len(self.whole) - len(axes)
        return moved.reshape((*moved.shape[:first], math.prod(moved.shape[first:])))

    def scanned(self, node: Node, kind: Kind, terms: Sequence[Any]) -> Any:
        xp, axes, (is_exclusive, is_reversed) = self.xp, self.plan.axes, node.value
        rows = [self.library.converted(self.rows_of(x), "float64" if kind == "float" else "int64") for x in terms]
        rows = [xp.flip(each, (-1,)) if is_reversed else each for each in rows]
        if rows[0].shape[-1] == 0:
            results = sum(rows[1:], rows[0])  # so that each has a gradient
        elif node.operation == "linear_recurrence":
            results = self.recurrence(*rows)
        else:
            results = self.library.scan(node.operation, rows[0])
        if is_exclusive:
            least, greatest = (-math.inf, math.inf) if kind == "float" else range_of("int64")
            first = {"cumsum": 0, "cumprod": 1, "cummin": greatest}.get(node.operation, least)
            results = xp.concatenate([xp.full_like(results[..., :1], first), results[..., :-1]], -1)
        results = xp.flip(results, (-1,)) if is_reversed else results
        moved = results.reshape((*results.shape[:-1], *(self.whole[each] for each in axes)))
        return xp.moveaxis(moved, tuple(range(-len(axes), 0)), axes)

    def recurrence(self, a: Any, b: Any, start: Any = None) -> Any:
        if start is None:  # the first factor has nothing to multiply, and may not be finite
            a = self.xp.where(self.library.arange(a.shape[-1]) == 0, 1, a)
        cuts = range(a.shape[-1] + 1)
        states = [0 if start is None else start[..., :1]]
        for factor, term in zip(self.library.split(a, cuts, -1), self.library.split(b, cuts, -1), strict=True):
            states.append(factor * states[-1] + term)
        return self.xp.concatenate(states[1:], -1)

    def best_first(self, rows: Any) -> Any:
        """The positions, by their keys. A stable sort puts NaN last, and the last of equal keys."""
        return rows.shape[-1] - 1 - self.xp.flip(self.library.order(self.xp.flip(rows, (-1,))), (-1,))

    def narrowed(self, node: Node, x: Any, positions: Any = None) -> Any:
        rows, (axis,) = self.rows_of(x), self.plan.axes
        chosen = (
            self.best_first(rows)[..., : node.value] if positions is None else self.xp.moveaxis(positions, axis, -1)
        )
        return self.xp.moveaxis(
            chosen if node.operation == "top_k_position" else self.library.take_along(rows, chosen), -1, axis
        )

    def cutoff(self, key: Any, weight: Any, budget: Any) -> Any:
        xp, take, keys = self.xp, self.library.take_along, self.rows_of(key)
        if keys.shape[-1] == 0:
            raise ValueError(f"Stridewise: {self.plan.title}(): sw.cutoff has no result for empty rows")
        order, weights = self.best_first(keys), self.library.converted(self.rows_of(weight), "float64")
        sums = take(xp.where(weights > 0, weights, 0), order).cumsum(-1)
        wanted = self.rows_of(budget)[..., :1]
        falls_short = ~((sums >= wanted) & (wanted < math.inf))
        found = take(keys, take(order, falls_short[..., :-1].sum(-1)[..., None]))
        first = self.library.converted((keys == found) | (xp.isnan(keys) & xp.isnan(found)), "int64").argmax(-1)
        return take(keys, first[..., None]).reshape(self.plan.kept_shape(self.whole))

    def reduced(self, node: Node, kind: Kind, x: Any) -> Any:
        rows = self.rows_of(x)
        if node.operation in ("max", "min", "argmax", "argmin") and rows.shape[-1] == 0:
            raise ValueError(f"Stridewise: {self.plan.title}(): sw.{node.operation} has no result for empty rows")
        wide = self.library.converted(rows, "float64") if kind == "float" else rows  # for long rows and large squares
        return self.library.reduce(node.operation, wide, node.value).reshape(self.plan.kept_shape(self.whole))

    def node(self, node: Node, kind: Kind, operands: Sequence[Any]) -> Any:
        name = node.operation.removeprefix("fast::")
        if name in SCANS:
            return self.as_kind(self.scanned(node, kind, operands), kind)
        if name == "cutoff":
            return self.cutoff(*operands)
        if name in REDUCTIONS:
            return self.reduced(node, kind, operands[0])
        if name == "cast":
            return self.cast(operands[0], kind, node.value)
        if kind == "int" and name in ("floor_divide", "floor_mod", "fmod"):
            a, b = operands
            return self.xp.where(b == 0, 0, self.library.function(name)(a, self.xp.where(b == 0, 1, b)))
        return (OPERATORS.get(name) or self.library.function(name))(*operands)

    def result(self, result: Operand, parts: Sequence[Any]) -> Any:
        xp, shape = self.xp, self.plan.result_shape(result, self.whole)
        x = parts[0]
        if result.split:
            both = xp.stack(
                [xp.broadcast_to(each, self.whole) for each in parts], -1 if result.split == "pairs" else -2
            )
            x = both.reshape(shape)
        elif result.is_per_row:
            x = xp.broadcast_to(x, self.plan.kept_shape(self.whole)).reshape(shape)
        terms = "float64" if result.dtype in FLOATS else "int64"
        return self.rounded(x, terms if result.is_summed else result.dtype, shape)

    def results(self, values: Sequence[Sequence[Any]], inputs: Sequence[Any]) -> list[Any]:
        """Given the parts of each of the functor's. Codes and scales follow those."""
        results: list[Any] = []
        sides: list[Any] = []
        for each, parts in zip(self.plan.results, values, strict=False):
            if each.format:
                x = self.xp.broadcast_to(parts[0], self.whole)
                sides += self.library.encoded(
                    each.blocks, x, _given(inputs, each.tensor_scale), _given(inputs, each.key)
                )
            results.append(self.result(each, [0 - self.negative_zeros(parts[0])] if each.format else parts))
            if each.ids is not None or each.is_total:
                table = inputs[self.plan.inputs.index(self.plan.arrays[each.updates or 0])][0]
                write = self.total if each.is_total else self.summed if each.is_summed else self.scattered
                results[-1] = write(each, table, _given(inputs, each.ids), results[-1])
        stored = self.plan.results[len(results) :]
        return results + [self.library.viewed(x, each.dtype) for x, each in zip(sides, stored, strict=True)]

    def run(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        values: list[Any] = []
        later = _Evaluation(
            self.plan, self.library, self.plan.result_shape(Operand("array"), self.whole)
        )  # after any top-k
        stored = [[program.stored(k) for k in roots] for _, roots in program.results]
        uses = Counter(itertools.chain(*stored, *(node.operands for node in program.nodes)))
        for node, (kinds, result) in zip(program.nodes, program.types(self.plan.inputs), strict=True):
            if node.operation == "input":
                values.append(inputs[node.value[0]][node.value[1]])
            elif node.operation == "constant":
                values.append(self.library.scalar(node.value, self.dtypes[result]))
            else:
                operands = [self.as_kind(values[k], kind) for k, kind in zip(node.operands, kinds, strict=True)]
                narrows = node.operation in (*TOP_K, "kept")
                values.append(self.narrowed(node, *operands) if narrows else later.node(node, kinds[-1], operands))
            for k in node.operands:  # each may be as large as the arrays, so none outlives its last use
                uses[k] -= 1
                values[k] = values[k] if uses[k] else None
        return later.results([[values[k] for k in roots] for roots in stored], inputs)

    def run_segments(self, program: Program, inputs: Sequence[Any], offsets: Sequence[int]) -> list[Any]:
        """Each is a call of its own. What is empty, or lies outside them all, gives zeros."""
        plan, axis = self.plan, self.plan.axes[0]
        cuts = [0, *offsets, self.whole[axis]]
        if cuts != sorted(cuts):
            raise ValueError(f"Stridewise: {plan.title}() has offsets that do not rise from 0 to {cuts[-1]} at most")

        # A sum of nothing, so that the results have a gradient even if every segment is empty.
        zero = self.library.scalar(0, "float32")
        for operand, parts in zip(plan.inputs, inputs, strict=True):
            if operand.kind == "array" and operand.seen in FLOATS:
                zero = zero + parts[0][None][:0].sum()

        def whole_of(length: int) -> Shape:
            return (*self.whole[:axis], length, *self.whole[axis:][1:])

        def zeros(result: Operand, length: int) -> Any:
            shape = plan.result_shape(result._replace(is_per_row=False), whole_of(length))
            return self.library.result(zero, result.dtype, shape)

        def cut(x: Any) -> Sequence[Any]:
            is_along = x.ndim >= -axis and x.shape[axis] != 1
            return self.library.split(x, cuts, axis)[1:] if is_along else [x] * len(offsets)

        segments = [
            [cut(x) for x in parts if not each.is_side] for each, parts in zip(plan.inputs, inputs, strict=True)
        ]

        def results_of(number: int, length: int) -> list[Any]:
            if length == 0:
                return [zeros(each, int(each.is_per_row)) for each in plan.results]
            own = [[each[number] for each in parts] for parts in segments]
            found = _Evaluation(plan, self.library, whole_of(length)).run(program, own)
            return [
                x.reshape(whole_of(1)) if each.is_per_row else x for each, x in zip(plan.results, found, strict=True)
            ]

        pieces = [results_of(i, end - begin) for i, (begin, end) in enumerate(itertools.pairwise(offsets))]
        ends = [
            [zeros(each, 0 if each.is_per_row else b - a) for each in plan.results] for a, b in (cuts[:2], cuts[-2:])
        ]
        return [self.xp.concatenate(each, axis) for each in zip(ends[0], *pieces, ends[1], strict=True)]


def evaluate(
    program: Program, plan: Plan, library: Library, arrays: Sequence[Any], scalars: Sequence[float]
) -> list[Any]:
    work = _Evaluation(plan, library, plan.whole_shape([tuple(each.shape) for each in arrays]))
    take_array, take_scalar = iter(arrays).__next__, iter(scalars).__next__
    inputs = [work.parts_of(each, take_array, take_scalar) for each in plan.inputs]
    for k, each in enumerate(plan.inputs):
        if each.scales is not None:
            (q,), (scales,) = inputs[k], inputs[each.scales]
            decoded = library.decoded(each.blocks, q, scales, _given(inputs, each.tensor_scale))
            inputs[k] = [work.as_kind(decoded, "float")]
        elif each.ids is not None and not each.is_side:  # in floats, so that its gradient is summed in them
            inputs[k] = [work.gathered(each, work.as_kind(inputs[k][0], kind_of(each.dtype)), inputs[each.ids][0])]
    if plan.offsets is None:
        return work.run(program, inputs)
    return work.run_segments(program, inputs, arrays[plan.offsets].tolist())

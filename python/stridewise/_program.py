"""A traced function as a list of nodes, and the kinds that they have in a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ._dtypes import FLOATS, KINDS, Kind, kind_of
from ._plan import Operand, Split

LEAVES = ("input", "constant")
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
PREDICATES = ("isnan", "isinf", "isfinite")
BITWISE = ("and", "or", "xor", "not")
SHIFTS = ("shift_left", "shift_right")

# These keep integers whole. Any other operation works in floats.
EXACT = ("add", "subtract", "multiply", "negative", "abs", "sign", "maximum", "minimum", "clamp", "fma")
EXACT_ROUNDINGS = ("floor", "ceil", "trunc", "rint", "floor_divide", "floor_mod", "fmod")
EXACT_REDUCTIONS = ("sum", "max", "min", "argmax", "argmin")
FLOAT_REDUCTIONS = ("mean", "prod", "logsumexp", "norm", "root_mean_square", "moments_mean", "variance")
# Of bools, NumPy and PyTorch give bools for these.
_OF_MASKS = ("add", "multiply", "abs", "maximum", "minimum", "max", "min", *BITWISE)

# Each scan's reducer. Its node's value says whether it is exclusive, and whether it is reversed.
SCANS = {"cumsum": "sum", "cumprod": "prod", "cummax": "max", "cummin": "min", "logcumsumexp": "logsumexp"}
SCANS |= {"linear_recurrence": "linear_recurrence"}

# A top-k's two results, whose nodes' value is k. A "kept" node is its first operand at the positions in its second.
TOP_K = ("top_k", "top_k_position")
REDUCTIONS = (*EXACT_REDUCTIONS, *FLOAT_REDUCTIONS, "any", "all", *SCANS, *TOP_K, "cutoff")


class Node(NamedTuple):
    operation: str
    operands: Sequence[int]  # earlier nodes
    value: Any  # of an input, the number of its operand and of its part


class Typed(NamedTuple):
    operands: tuple[Kind, ...]  # that a node's are converted to
    result: Kind


@dataclass(frozen=True, eq=False)
class Program:
    title: str
    inputs: Sequence[Operand]
    nodes: Sequence[Node]
    results: Sequence[tuple[Split, Sequence[int]]]
    updated: Sequence[int]  # the inputs that the last results are written to
    order: Sequence[
        tuple[int, str]
    ]  # of what is returned: a result's number, and which of its arrays if it is quantised
    formats: Sequence[tuple[int, str, int | None, int | None]]  # such a result's number, format, tensor scale and key
    assigned: Sequence[tuple[int, str, int]]  # the same two, and the input that such an array is written to
    sources: Sequence[str]  # of the formats that are C++

    @cached_property
    def stages(self) -> list[int]:
        """For each node, how many stages must have run for it to be known."""
        counts: list[int] = []
        cutoffs: dict[int, int | None] = {}  # one of which has a stage to itself
        for number, node in enumerate(self.nodes):
            count = max((counts[each] for each in node.operands), default=0) + (node.operation in REDUCTIONS)
            own = number if node.operation == "cutoff" else None
            while node.operation in REDUCTIONS and cutoffs.setdefault(count, own) != own:
                count += 1
            counts.append(count)
        return counts

    @property
    def has_rows(self) -> bool:
        return max(self.stages) > 0

    @property
    def scan(self) -> Node | None:
        return next((each for each in self.nodes if each.operation in SCANS), None)

    @property
    def top_k(self) -> int | None:
        return next((each.value for each in self.nodes if each.operation in TOP_K), None)

    def reached_from(
        self, roots: Sequence[int], follows: Callable[[int], bool] = lambda _: True, *, past_reductions: bool = False
    ) -> list[int]:
        """The nodes that these need, in order. It goes to the operands that it `follows`."""
        reached = set(roots)
        for number in range(max(roots), -1, -1):
            node = self.nodes[number]
            if number in reached and (past_reductions or node.operation not in REDUCTIONS):
                reached.update(filter(follows, node.operands))
        return sorted(reached)

    def stored(self, root: int) -> int:
        """The node whose value a result stores. That rounds it, if the result is a cast to a float."""
        node = self.nodes[root]
        return node.operands[0] if node.operation == "cast" and node.value in FLOATS else root

    def inputs_of(self, nodes: Sequence[int]) -> set[int]:
        return {self.nodes[each].value[0] for each in nodes if self.nodes[each].operation == "input"}

    def labels(self, inputs: Sequence[Operand]) -> list[tuple[int, int]]:
        """Each integer array that is compared with the positions along one axis, as a target is; and that axis."""
        types, found = self.types(inputs), []
        for number, node in enumerate(self.nodes):
            if node.operation in COMPARISONS:
                compared = sorted(self.inputs_of(self.reached_from([number], lambda each: types[each].result == "int")))
                axes = {inputs[k].axis for k in compared if inputs[k].kind == "index"}
                found += [(k, min(axes)) for k in compared if len(axes) == 1 and inputs[k].kind == "array"]
        return found

    def usual_inputs(self) -> list[Operand]:
        """Arrays hold floats, unless only integers or bools could go where one does."""
        inputs = [each._replace(dtype="float32") if each.kind == "array" else each for each in self.inputs]
        whole = (*EXACT, *EXACT_ROUNDINGS, *BITWISE, *SHIFTS, *LEAVES, "sum", "max", "min", "where", "detach")
        for number, node in enumerate(self.nodes):
            if node.operation in (*BITWISE, *SHIFTS):
                reached = self.reached_from(
                    [number], lambda each: self.nodes[each].operation in whole, past_reductions=True
                )
                are_masks = all(self.nodes[each].operation in (*BITWISE, "input") for each in reached)
                for k in self.inputs_of(reached):
                    inputs[k] = inputs[k]._replace(
                        dtype="bool" if are_masks and inputs[k].dtype != "int64" else "int64"
                    )
        return [made if given.kind == "array" else given for made, given in zip(inputs, self.inputs, strict=True)]

    def types(self, inputs: Sequence[Operand]) -> list[Typed]:
        types: list[Typed] = []
        masks: set[int] = set()  # bools, and the integers that NumPy and PyTorch would keep as bools
        for number, node in enumerate(self.nodes):
            if node.operation == "input":
                types.append(Typed((), kind_of(inputs[node.value[0]].seen)))
            else:
                types.append(self._type(node, [types[each].result for each in node.operands]))
            is_of_masks = masks.issuperset(node.operands)
            if node.operation == "not" and is_of_masks and types[-1].result != "bool":
                raise TypeError(
                    f"Stridewise: {self.title}(): arithmetic on bools gives integers, whose ~ is no mask; use == 0"
                )
            if types[-1].result == "bool" or (is_of_masks and SCANS.get(node.operation, node.operation) in _OF_MASKS):
                masks.add(number)
        return types

    def _type(self, node: Node, given: Sequence[Kind]) -> Typed:
        def common(*kinds: Kind) -> Kind:
            return max(kinds, key=KINDS.index)

        def each_as(kind: Kind, result: Kind | None = None) -> Typed:
            return Typed((kind,) * len(given), result or kind)

        name = node.operation
        if name == "constant":
            return Typed(
                (), "bool" if isinstance(node.value, bool) else "int" if isinstance(node.value, int) else "float"
            )
        if name == "where":
            return Typed(("bool", common(*given[1:]), common(*given[1:])), common(*given[1:]))
        if name == "cast":
            return each_as(common(*given, kind_of(node.value)), kind_of(node.value))
        if name in (*BITWISE, *SHIFTS):
            if "float" in given:
                raise TypeError(f"Stridewise: {self.title}(): &, |, ^, ~, << and >> take bools or integers, not floats")
            return each_as("int" if name in SHIFTS else common(*given))
        if name == "kept":
            return Typed(tuple(given), given[0])
        if name == "cutoff":
            return Typed((common("int", given[0]), "float", "float"), common("int", given[0]))
        if name in TOP_K:
            return each_as(common("int", *given), None if name == "top_k" else "int")
        if name == "detach":
            return each_as(given[0])
        if name in ("any", "all"):
            return each_as("bool")
        if name in (*COMPARISONS, "argmax", "argmin"):
            return each_as(common("int", *given), "bool" if name in COMPARISONS else "int")
        if SCANS.get(name, name) in (*EXACT, *EXACT_ROUNDINGS, *EXACT_REDUCTIONS):
            return each_as(common("int", *given))
        return each_as("float", "bool" if name in PREDICATES else "float")

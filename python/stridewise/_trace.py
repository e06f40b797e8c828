"""Calls a Python function once, on stand-ins, and lists what it did."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from ._array import Array, Encoded, Encoding, Ids, Joined, Parameter, Total, TracingError, apply, lifted, refuse
from ._dtypes import FLOATS
from ._formats import Format
from ._plan import Operand, Split
from ._program import REDUCTIONS, TOP_K, Node, Program

SCALARS = {"float": "float64", "int": "int64", "bool": "bool"}
MAX_STAGES = 8


def _words_of(parameter: inspect.Parameter) -> set[str]:
    """Of its annotation, which may be a string."""
    given = parameter.annotation
    return set(re.findall(r"\w+", given.__name__ if isinstance(given, type) else str(given)))


def is_optional(parameter: inspect.Parameter) -> bool:
    return parameter.default is None or bool(_words_of(parameter) & {"None", "NoneType", "Optional"})


def signature_of(function: Callable[..., Any], title: str, variadic: int) -> inspect.Signature:
    """With that many parameters in place of `*args`."""
    signature = inspect.signature(function)
    if not variadic:
        return signature
    given = list(signature.parameters.values())
    place = next((k for k, each in enumerate(given) if each.kind == each.VAR_POSITIONAL), None)
    if place is None or variadic < 0:
        refuse(f"{title} has variadic={variadic}, which must count the arguments of a parameter such as *arrays")
    rest = given[place]
    given[place : place + 1] = [
        rest.replace(name=f"{rest.name}{k}", kind=rest.POSITIONAL_OR_KEYWORD) for k in range(variadic)
    ]
    return signature.replace(parameters=given)


def read_parameter(title: str, parameter: inspect.Parameter) -> Operand:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        advice = ", or their count in sw.op(variadic=...)" * (parameter.kind == parameter.VAR_POSITIONAL)
        refuse(f"{title} takes {parameter}; an operator has a name for each parameter{advice}")
    if parameter.name == "self":
        refuse(f"{title} is a method; make it a @staticmethod, and pass it the attributes that it needs")
    dtype = SCALARS.get(" ".join(_words_of(parameter) - {"typing", "Optional", "Union", "None", "NoneType"}))
    if dtype:
        return Operand("scalar", parameter.name, dtype)
    if parameter.default is not parameter.empty and parameter.default is not None:
        refuse(f"{title}'s {parameter.name} has a default, so annotate it as float, int or bool; any other is an array")
    return Operand("offsets" if "Segments" in _words_of(parameter) else "array", parameter.name)


def _up_to_user(traceback: TracebackType | None) -> TracebackType | None:
    """Without the last frames that are ours, so that it ends at the user's line."""
    last, frame = traceback, traceback
    while frame:
        if Path(frame.tb_frame.f_code.co_filename).parent != Path(__file__).parent:
            last = frame
        frame = frame.tb_next
    if last:
        last.tb_next = None
    return traceback


class _Lister:
    """Gives equal expressions one node."""

    def __init__(self, title: str, parameters: Sequence[Operand], stand_ins: Sequence[Array]) -> None:
        self.title = title
        self.inputs, self._parameters = list(parameters), parameters
        self.nodes: list[Node] = []
        self._positions = {id(each): position for position, each in enumerate(stand_ins)}
        self._numbers: dict[int, int] = {}  # of each array's node
        self._known: dict[str, int] = {}
        self.sources: list[str] = []
        self._uses: dict[int, Operand] = {}

    def add(self, root: Array) -> int:
        """It keeps a stack of its own, since a loop in the function makes a deep expression."""
        waiting = [root]
        while waiting:
            array = waiting[-1]
            is_input = array._operation in ("part", "dequantized", "gathered", "random_bits") or array._formula
            needed = [each for each in array._operands if id(each) not in self._numbers and not is_input]
            if needed:
                waiting += reversed(needed)
            elif id(waiting.pop()) not in self._numbers:
                node = self._node(array)
                self._numbers[id(array)] = self._known.setdefault(repr(node), len(self.nodes))
                if self._numbers[id(array)] == len(self.nodes):
                    self.nodes.append(node)
        return self._numbers[id(root)]

    def _node(self, array: Array) -> Node:
        if array._operation == "gathered":
            return Node("input", [], [self.take(array._operands[0], **self.through(array._value)), 0])
        if array._operation == "parameter":
            return Node("input", [], [self.take(array), 0])
        if array._formula:
            return self._hidden(Operand("scalar", formula=" ".join(array._formula)))
        if array._operation == "part":
            return Node("input", [], [self.take(array._operands[0], split=array._value[0]), array._value[1]])
        if array._operation == "dequantized":
            q, scales, *rest = array._operands
            sides = {"scales": self.take(scales, kind="scales"), "tensor_scale": self.input_of(*rest) if rest else None}
            return Node("input", [], [self.take(q, format=self.text_of(array._value), **sides), 0])
        if array._operation == "index":
            return self._hidden(Operand("index", "index", "int64", axis=array._value))
        if array._operation == "random_bits" and array._operands:
            return Node("input", [], [self.take(array._operands[0], kind="seeds", dtype="int64"), 0])
        if array._operation == "random_bits":
            return self._hidden(Operand("drawn", f"bits{len(self.inputs)}", "int64"))
        return Node(array._operation, [self._numbers[id(each)] for each in array._operands], array._value)

    def take(self, array: Array, **way: Any) -> int:
        """A parameter's position among the inputs. `way` has the fields of its operand that say how it is taken."""
        position = self._positions.get(id(array))
        is_plain = not any(way.values()) and "ids" not in way
        if position is None or (not is_plain and self._parameters[position].kind != "array"):
            has_ids = "ids" in way or way.get("kind") == "ids"
            verb = "takes seeds from" if way.get("kind") == "seeds" else "splits" if way.get("split") else "decodes"
            verb = "indexes, or indexes by," if has_ids else verb
            what = "uses another function's parameter" if is_plain else f"{verb} what is no array parameter"
            refuse(f"{self.title} {what}")
        if self._parameters[position].kind == "offsets":
            refuse(f"{self.title} uses {self._parameters[position].name} as a value, but it cuts the segments")
        self.inputs[position] = taken = self._parameters[position]._replace(**way)
        if self._uses.setdefault(position, taken) != taken:
            if any(each.is_total for each in (taken, self._uses[position])):
                refuse(f"{self.title} reads {taken.name}, which sw.total replaces; add to it after the call")
            if "table" in (taken.kind, self._uses[position].kind):
                refuse(
                    f"{self.title} reads and writes {taken.name} by ids; to add by ids, sum into a second array "
                    "through sw.summed, which replaces it, and add that after the call"
                )
            refuse(
                f"{self.title} takes {taken.name} in two ways; use it whole, in halves, in pairs, in one format, "
                "as seeds, as ids or through one array of ids. An array that is only read can be passed twice"
            )
        return position

    def through(self, ids: Ids) -> dict[str, Any]:
        """The way in which a table is taken."""
        way = {"ids": self.take(ids.array, kind="ids"), "is_padded": ids.is_padded}
        return way | {"is_unique": ids.is_unique and not ids.is_summed, "is_summed": ids.is_summed}

    def take_side(self, array: Array, part: str) -> int:
        """The same for one that codes or scales are assigned to. It may have been decoded."""
        position = self._positions[id(array)]
        known = self._uses.get(position)
        return position if known and (known.format or known.is_side) else self.take(array, kind=part)

    def input_of(self, array: Array | None) -> int | None:
        return None if array is None else int(self.nodes[self.add(array)].value[0])

    def text_of(self, format: Format) -> str:
        self.sources += [format.source] * bool(format.source and format.source not in self.sources)
        return format.text

    def _hidden(self, operand: Operand) -> Node:
        if operand not in self.inputs:
            self.inputs.append(operand)
        return Node("input", [], [self.inputs.index(operand), 0])


def _parts(value: Any) -> tuple[Split, list[Array]]:
    return (
        (value.split, [lifted(value.first), lifted(value.second)])
        if isinstance(value, Joined)
        else ("", [lifted(value)])
    )


def _rounded(value: Array) -> Array:
    """A result that is a cast is rounded by its store, but a table has a dtype of its own."""
    return value * 1 if value._operation == "cast" and value._value in FLOATS else value


def _list_program(lister: _Lister, returned: Sequence[Any], arrays: Sequence[Parameter]) -> Program:
    results: list[tuple[Split, list[Array]]] = []
    encodings: dict[Encoding, int] = {}

    def place_of(value: Any) -> tuple[int, str]:
        if not isinstance(value, Encoded):
            results.append(_parts(value))
            return len(results) - 1, ""
        if encodings.setdefault(value.of, len(results)) == len(results):
            results.append(_parts(value.of.value))
        return encodings[value.of], value.part

    order = [place_of(each) for each in returned]
    sides = [(*place_of(each._assigned), each._given) for each in arrays if isinstance(each._assigned, Encoded)]
    updated = []
    for each in arrays:
        if isinstance(each._assigned, Total):
            updated.append(lister.take(each._given, kind="table", is_summed=True))
            results.append(("", [apply("detach", each._assigned.value)]))
        elif isinstance(each._assigned, Array | Joined):
            split, parts = _parts(each._assigned)
            way = {"kind": "table", **lister.through(each._through)} if each._through else {}
            updated.append(lister.take(each._given, split=split, **way))
            results.append((split, [_rounded(part) if way else apply("detach", part) for part in parts]))
    if not results:
        refuse(f"{lister.title} returns nothing, and updates no array with x[...] = value")
    roots = [(split, [lister.add(each) for each in parts]) for split, parts in results]
    formats = [
        (o, lister.text_of(each.format), lister.input_of(each.tensor_scale), lister.input_of(each.key))
        for each, o in encodings.items()
    ]
    assigned = [(o, part, lister.take_side(array, part)) for o, part, array in sides]
    return Program(lister.title, lister.inputs, lister.nodes, roots, updated, order, formats, assigned, lister.sources)


def _check_selection(program: Program) -> None:
    title, nodes = program.title, program.nodes
    if program.formats or any(each.kind in ("offsets", "table") for each in program.inputs):
        refuse(f"{title} has a top-k or a cutoff, and so cannot quantise, scatter, or take sw.Segments or sw.total")
    if program.top_k is None:
        return
    narrowing = [k for k, each in enumerate(nodes) if each.operation in (*TOP_K, "kept")]
    choices = {(*each.operands, each.value) for each in nodes if each.operation in TOP_K}
    if len(choices) > 1 or any(program.stages[nodes[k].operands[0]] > 0 for k in narrowing):
        refuse(f"{title} may have one sw.top_k, which comes before any reduction")
    roots = [each for _, parts in program.results for each in parts if each not in narrowing]
    later = program.reached_from(roots, lambda each: each not in narrowing, past_reductions=True) if roots else []
    for k in program.inputs_of(later):
        if program.inputs[k].kind != "scalar":
            refuse(
                f"{title} uses all of {program.inputs[k].name} after sw.top_k; pass the value to sw.top_k, "
                "which gives it back at the k positions"
            )
    if any(program.stages[k] == 1 and nodes[k].operation in REDUCTIONS for k in later):
        refuse(f"{title} has a reduction of nothing that sw.top_k gives")


def trace(
    function: Callable[..., Any], title: str, absent: Collection[str] = (), variadic: int = 0
) -> tuple[Program, list[int] | None]:
    """The program when some parameters are None; and for a returned tuple, the length of each item that is one."""
    signature = signature_of(function, title, variadic)
    parameters = [read_parameter(title, each) for name, each in signature.parameters.items() if name not in absent]
    if all(each.kind != "array" for each in parameters):
        refuse(f"{title} needs a parameter that is an array")
    stand_ins = {each.name: Parameter() if each.kind == "array" else Array("parameter") for each in parameters}
    for number, scalar in enumerate(each for each in parameters if each.kind == "scalar"):
        stand_ins[scalar.name]._formula = [f"${number}"] * (scalar.dtype == "float64")
    lister = _Lister(title, parameters, [lifted(each) for each in stand_ins.values()])
    given = inspect.BoundArguments(signature, {name: stand_ins.get(name) for name in signature.parameters})
    try:
        returned = function(*given.args, **given.kwargs)
    except TracingError as mistake:
        raise mistake.with_traceback(_up_to_user(mistake.__traceback__)) from None

    is_tuple = isinstance(returned, tuple | list)
    items = returned if is_tuple else [] if returned is None else [returned]
    groups = [len(each) if isinstance(each, tuple) else 0 for each in items]
    leaves = [leaf for each, count in zip(items, groups, strict=True) for leaf in (each if count else [each])]
    program = _list_program(lister, leaves, [each for each in stand_ins.values() if isinstance(each, Parameter)])
    count = sum(each.kind == "offsets" for each in parameters)
    if count > 1 or (count and (not program.has_rows or program.updated or program.formats)):
        refuse(
            f"{title} has sw.Segments, so it needs one such parameter and a reduction, and cannot update or quantise"
        )
    if any(each.is_total for each in program.inputs) and all(each.kind != "array" for each in program.inputs):
        refuse(f"{title} has sw.total, but no array to give its terms a shape")
    if program.scan and sum(each.operation in REDUCTIONS for each in program.nodes) > 1:
        refuse(f"{title} has a scan, and so can have no other scan or reduction; make two operators of it")
    is_split = any(each.split for each in program.inputs) or any(split for split, _ in program.results)
    if (program.scan or program.top_k is not None) and (program.updated or program.formats or is_split):
        refuse(f"{title} has a scan or a top-k, and so cannot update, quantise, or take halves or pairs")
    if any(each.operation in (*TOP_K, "cutoff") for each in program.nodes):
        _check_selection(program)
    if max(program.stages) > MAX_STAGES:
        refuse(f"{title} has {max(program.stages)} reductions that each need the one before; the limit is {MAX_STAGES}")
    return program, groups if is_tuple else None

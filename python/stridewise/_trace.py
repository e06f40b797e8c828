"""Calls a Python function once, on stand-ins, and lists what it did."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from ._array import Array, Joined, Parameter, TracingError, apply, lifted, refuse
from ._plan import Operand, Split
from ._program import Node, Program

SCALARS = {"float": "float64", "int": "int64", "bool": "bool"}
MAX_STAGES = 8


def _words_of(parameter: inspect.Parameter) -> set[str]:
    """Of its annotation, which may be a string."""
    given = parameter.annotation
    return set(re.findall(r"\w+", given.__name__ if isinstance(given, type) else str(given)))


def is_optional(parameter: inspect.Parameter) -> bool:
    return parameter.default is None or bool(_words_of(parameter) & {"None", "NoneType", "Optional"})


def read_parameter(title: str, parameter: inspect.Parameter) -> Operand:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        refuse(f"{title} takes {parameter}; an operator has a name for each parameter")
    if parameter.name == "self":
        refuse(f"{title} is a method; make it a @staticmethod, and pass it the attributes that it needs")
    dtype = SCALARS.get(" ".join(_words_of(parameter) - {"typing", "Optional", "Union", "None", "NoneType"}))
    if dtype:
        return Operand("scalar", parameter.name, dtype)
    if parameter.default is not parameter.empty and parameter.default is not None:
        refuse(f"{title}'s {parameter.name} has a default, so annotate it as float, int or bool; any other is an array")
    return Operand("array", parameter.name)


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
        self.inputs = list(parameters)
        self.nodes: list[Node] = []
        self._positions = {id(each): position for position, each in enumerate(stand_ins)}
        self._numbers: dict[int, int] = {}  # of each array's node
        self._known: dict[str, int] = {}
        self._splits: dict[int, Split] = {}

    def add(self, root: Array) -> int:
        """It keeps a stack of its own, since a loop in the function makes a deep expression."""
        waiting = [root]
        while waiting:
            array = waiting[-1]
            is_input = array._operation == "part" or array._formula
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
        if array._operation == "parameter":
            return Node("input", [], [self.take(array, ""), 0])
        if array._formula:
            return self._hidden(Operand("scalar", formula=" ".join(array._formula)))
        if array._operation == "part":
            return Node("input", [], [self.take(array._operands[0], array._value[0]), array._value[1]])
        if array._operation == "index":
            return self._hidden(Operand("index", "index", "int64", axis=array._value))
        if array._operation == "random_bits":
            return self._hidden(Operand("drawn", f"bits{len(self.inputs)}", "int64"))
        return Node(array._operation, [self._numbers[id(each)] for each in array._operands], array._value)

    def take(self, array: Array, split: Split) -> int:
        """A parameter's position among the inputs."""
        position = self._positions.get(id(array))
        if position is None or (split and self.inputs[position].kind != "array"):
            refuse(
                f"{self.title} "
                + ("splits what is no array parameter" if split else "uses another function's parameter")
            )
        if self._splits.setdefault(position, split) != split:
            refuse(f"{self.title} takes {self.inputs[position].name} in two ways; use it whole, in halves or in pairs")
        self.inputs[position] = self.inputs[position]._replace(split=split)
        return position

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


def trace(function: Callable[..., Any], title: str, absent: Collection[str] = ()) -> tuple[Program, bool]:
    """The program when some parameters are None, and whether the function returns a tuple."""
    signature = inspect.signature(function)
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
    results = [_parts(each) for each in (returned if is_tuple else [] if returned is None else [returned])]
    updated = []
    for each in stand_ins.values():
        if isinstance(each, Parameter) and each._assigned is not None:
            split, parts = _parts(each._assigned)
            updated.append(lister.take(each._given, split))
            results.append((split, [apply("detach", part) for part in parts]))
    if not results:
        refuse(f"{title} returns nothing, and updates no array with x[...] = value")
    roots = [(split, [lister.add(each) for each in parts]) for split, parts in results]
    program = Program(title, lister.inputs, lister.nodes, roots, updated)
    if max(program.stages) > MAX_STAGES:
        refuse(f"{title} has {max(program.stages)} reductions that each need the one before; the limit is {MAX_STAGES}")
    return program, is_tuple

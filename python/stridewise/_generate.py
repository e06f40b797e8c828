"""Writes a program as a C++ functor. All that it takes of the user's is numbers, and names that it makes safe."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ._dtypes import FLOATS, IN_CPP, Kind, kind_of
from ._plan import Operand
from ._program import LEAVES, REDUCTIONS, SCANS, TOP_K, Node, Program

TYPES = {"bool": "bool", "int": "Int", "float": "T"}
LONGEST_INLINE = 60

# How tightly an expression binds. The loosest is bracketed within any other.
ATOM, PRODUCT, SUM, LOOSE = range(4)
INFIX = {
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
    "add": ("+", SUM),
    "subtract": ("-", SUM),
    "less": ("<", LOOSE),
    "less_equal": ("<=", LOOSE),
    "equal": ("==", LOOSE),
    "not_equal": ("!=", LOOSE),
}
INFIX_OF_KIND = {
    "bool": {"and": "&&", "or": "||", "xor": "!="},
    "int": {"and": "&", "or": "|", "xor": "^"},
}


class Text(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding <= binding and self.binding < LOOSE else f"({self.text})"


class Reducer(NamedTuple):
    spelling: str
    terms: Sequence[tuple[int, Kind]]
    results: tuple[Kind, ...]


def struct_name(title: str) -> str:
    words = "".join(each.capitalize() for each in re.findall("[A-Za-z0-9]+", title))
    return f"{words.lstrip('0123456789')}Op"


def _input_names(position: int, operand: Operand) -> list[str]:
    """No keyword or macro ends in one underscore, and nor does any name of ours."""
    if operand.is_side:
        return []
    is_plain = re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", operand.name) and operand.kind in ("array", "scalar")
    name = f"{operand.name}_" if is_plain else f"{operand.kind}{position}"
    suffixes = {"": [""], "halves": ["first", "second"], "pairs": ["even", "odd"]}[operand.split]
    return [name + (each.capitalize() if each else "") for each in suffixes]


def _constant(value: float, kind: Kind) -> str:
    if kind == "bool":
        return "true" if value else "false"
    if kind == "int":
        return f"Int({int(value)})"
    if math.isfinite(value):
        return f"T({float(value)!r})"
    special = "quiet_NaN" if math.isnan(value) else "infinity"
    return f"T({'-' * (value < 0)}cuda::std::numeric_limits<float>::{special}())"


def _cast(x: Text, given: Kind, dtype: str) -> Text:
    if dtype == "bool":
        return Text(f"{x.within(SUM)} != {_constant(0, given)}", LOOSE)
    if dtype in FLOATS:
        return Text(f"sw::round_to<{IN_CPP[dtype]}>({x.text})")
    return Text(f"Int(sw::convert<{IN_CPP[dtype]}>({x.text}))")


def _operation(node: Node, kind: Kind, operands: Sequence[Text]) -> Text:
    """`kind` is that of the last operand."""
    name, a, b = node.operation, operands[0], operands[-1]
    if name in INFIX:
        sign, binding = INFIX[name]
        return Text(f"{a.within(binding)} {sign} {b.within(binding - 1)}", binding)
    if name in INFIX_OF_KIND["int"]:
        return Text(f"{a.within(ATOM)} {INFIX_OF_KIND[kind][name]} {b.within(ATOM)}", LOOSE)
    if name in ("negative", "not"):
        return Text(("-" if name == "negative" else "!" if kind == "bool" else "~") + a.within(ATOM), PRODUCT)
    if name == "shift_left":
        return Text(f"Int(cuda::std::uint64_t({a.text}) << ({b.within(ATOM)} & 63))")
    if name == "shift_right":
        return Text(f"{a.within(ATOM)} >> ({b.within(ATOM)} & 63)", LOOSE)
    if name == "where":
        return Text(
            f"{a.text if a.binding < LOOSE else a.within(SUM)} ? {operands[1].within(SUM)} : {b.within(SUM)}", LOOSE
        )
    if name == "kept":
        return a
    if name == "cast":
        return _cast(a, kind, node.value)
    if not re.fullmatch("(fast::)?[a-z0-9_]+", name):
        raise ValueError(f"Stridewise: {name!r} is no operation")
    call = f"sw::{name}({', '.join(each.text for each in operands)})"
    return Text(f"Int({call})" if kind == "int" else call)


def _joined(word: str, parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else f"sw::{word}({', '.join(parts)})"


class _Writer:
    def __init__(self, program: Program, inputs: Sequence[Operand], precision: str = "") -> None:
        self.program, self.inputs = program, inputs
        self.precision = precision  # in place of a template's parameter
        self.types = program.types(inputs)
        self.names = [_input_names(*each) for each in enumerate(inputs)]
        self.stages: list[list[Reducer]] = [[] for _ in range(max(program.stages))]
        self.places: dict[int, tuple[Reducer, int]] = {}
        for number, node in enumerate(program.nodes):
            if node.operation in REDUCTIONS:
                self._add_reduction(number, node)

    def _add_reduction(self, number: int, node: Node) -> None:
        kinds, result = self.types[number]
        terms = tuple(zip(node.operands, kinds, strict=True))
        if node.operation in ("moments_mean", "variance"):
            spelling = "sw::moments" + (f".with_correction({float(node.value)!r})" if node.value else "")
            reducer = Reducer(spelling, terms, ("float", "float"))
        elif node.operation in TOP_K:
            reducer = Reducer(f"sw::top_k({int(node.value)})", terms, (kinds[0], "int"))
        else:
            reducer = Reducer(f"sw::{SCANS.get(node.operation, node.operation)}", terms, (result,))
        stage = self.stages[self.program.stages[number] - 1]
        if reducer not in stage:
            stage.append(reducer)
        self.places[number] = reducer, int(node.operation in ("variance", "top_k_position"))

    def _result_names(self, stage_count: int) -> dict[tuple[Reducer, int], str]:
        places = [(each, k) for stage in self.stages[:stage_count] for each in stage for k in range(len(each.results))]
        return {place: f"row{count}" for count, place in enumerate(places)}

    def _converted(self, number: int, text: Text, kind: Kind) -> Text:
        node, own = self.program.nodes[number], self.types[number].result
        if own == kind:
            return text
        if node.operation == "constant":
            return Text(_constant(node.value, kind))
        return _cast(text, own, "bool") if kind == "bool" else Text(f"{TYPES[kind]}({text.text})")

    def _member(
        self, name: str, stage_count: int, roots: Sequence[tuple[int, Kind]], *, has_inputs: bool = True
    ) -> str:
        """A function of the first stages' results and the inputs. A value that it uses twice gets a name."""
        nodes = self.program.nodes
        results = self._result_names(stage_count)
        needed = self.program.reached_from([number for number, _ in roots])
        uses = Counter(each for number in needed if number not in self.places for each in nodes[number].operands)
        uses.update(number for number, _ in roots)
        texts: dict[int, Text] = {}
        lines: list[str] = []
        for number in needed:
            node, (kinds, result) = nodes[number], self.types[number]
            if number in self.places:
                texts[number] = Text(results[self.places[number]])
            elif node.operation in LEAVES:
                is_input = node.operation == "input"
                texts[number] = Text(
                    self.names[node.value[0]][node.value[1]] if is_input else _constant(node.value, result)
                )
            else:
                operands = [self._converted(k, texts[k], kind) for k, kind in zip(node.operands, kinds, strict=True)]
                texts[number] = _operation(node, kinds[-1], operands)
                if uses[number] > 1 or len(texts[number].text) > LONGEST_INLINE:
                    lines.append(f"const {TYPES[result]} v{len(lines)} = {texts[number].text};")
                    texts[number] = Text(f"v{len(lines) - 1}")

        values = ", ".join(self._converted(number, texts[number], kind).text for number, kind in roots)
        returned = ", ".join(TYPES[kind] for _, kind in roots)
        lines.append(f"return {{{values}}};" if len(roots) > 1 else f"return {values};")
        returned = f"cuda::std::tuple<{returned}>" if len(roots) > 1 else returned

        parameters = [(reducer.results[k], each) for (reducer, k), each in results.items()]
        parameters += [
            (kind_of(own.seen), each) for own, names in zip(self.inputs, self.names, strict=True) for each in names
        ] * has_inputs
        used = {each.text for each in texts.values()}
        declared = ", ".join(TYPES[kind] + f" {each}" * (each in used) for kind, each in parameters)
        template = "  template <class T>\n" * self._is_template()
        body = "".join(f"    {line}\n" for line in lines)
        return f"{template}  STRIDEWISE_FN {returned} {name}({declared}) const {{\n{body}  }}\n"

    def _is_template(self) -> bool:
        return not self.precision and any(each.seen in FLOATS for each in self.inputs if not each.is_side)

    def _stored(self) -> list[tuple[int, Kind]]:
        stored = [self.program.stored(each) for _, parts in self.program.results for each in parts]
        return [(each, self.types[each].result) for each in stored]

    def reducer(self) -> str:
        (stage,), name = self.stages, struct_name(self.program.title)
        head = f"  using Int = cuda::std::int64_t;\n  using T = {self.precision};\n"
        term = self._member("operator()", 0, [term for each in stage for term in each.terms])
        results = self._member("operator()", 1, self._stored(), has_inputs=False)
        reducer = f"{_joined('each', [each.spelling for each in stage])}.of({name}Term{{}}).then({name}Results{{}})"
        structs = f"struct {name}Term {{\n{head}{term}}};\n\nstruct {name}Results {{\n{head}{results}}};\n"
        return f"{structs}\ninline constexpr auto {name} = {reducer};\n"

    def functor(self) -> str:
        members = [
            self._member("term", count, [term for each in stage for term in each.terms])
            for count, stage in enumerate(self.stages)
        ]
        members.append(self._member("operator()", len(self.stages), self._stored()))
        head = "  using Int = cuda::std::int64_t;\n" * any(re.search(r"\bInt\b", each) for each in members)
        head += "  using T = float;\n" * (not self._is_template())
        if self.stages:
            stages = [_joined("each", [each.spelling for each in stage]) for stage in self.stages]
            head += f"  static constexpr auto reducer = {_joined('stages', stages)};\n"
        name, body = struct_name(self.program.title), "\n".join(filter(None, [head, *members]))
        if not self.program.scan:
            return f"struct {name} {{\n{body}}};\n"
        is_exclusive, is_reversed = self.program.scan.value
        scan = f"sw::{'exclusive' if is_exclusive else 'running'}({name}Row{{}}){'.reversed()' * bool(is_reversed)}"
        return f"struct {name}Row {{\n{body}}};\n\ninline constexpr auto {name} = {scan};\n"


def generate(program: Program, inputs: Sequence[Operand]) -> str:
    """Only the kinds of the inputs' dtypes count."""
    return "\n".join([*program.sources, _Writer(program, inputs).functor()])


def generate_reducer(program: Program, inputs: Sequence[Operand]) -> str:
    """For a program with one stage, whose results are made of its reductions alone."""
    precision = "double" if any(each.takes_array and each.dtype == "float64" for each in inputs) else "float"
    return "\n".join([*program.sources, _Writer(program, inputs, precision).reducer()])

"""`sw.op`. What a call runs through here is plain enough for `torch.compile` to trace."""

import functools
import itertools
import numbers
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, SupportsIndex, overload

from . import _arrays, _lists, _passes
from ._array import Array, refuse
from ._definition import Result, plan_call, shared_plans
from ._dtypes import bits_of, name_of
from ._formats import Quantized
from ._generate import generate
from ._lists import NO_LIST
from ._plan import Split, to_text
from ._program import Program
from ._shortcut import Key, ListUpdate, Shortcut, is_tensor, key_of, key_of_lists
from ._trace import is_optional, signature_of, trace

Axes = int | Sequence[int] | None
MAX_OPTIONAL = 6
MAX_SHORTCUTS = 1024  # of one operator
MAX_LIST_UPDATES = 64


class Arguments:
    """A call's, sorted by kind. A list's members are in line among the arrays."""

    def __init__(self, text: str, has_updates: bool) -> None:
        self.text, self.has_updates = text, has_updates  # of the definition
        self.arrays: list[Any] = []
        self.lengths: list[int] = []  # of each argument that is an array or a list
        self.positions = NO_LIST
        self.tensors = 0  # how many of the arrays are PyTorch's
        self.reals: list[float] = []
        self.integers: list[int] = []

    @property
    def list_lengths(self) -> Sequence[int]:
        """As `_lists` takes them: none, if no argument is a list."""
        return () if self.positions == NO_LIST else self.lengths

    def add_scalar(self, dtype: str, value: Any) -> None:
        if dtype == "float64":
            self.reals.append(float(value))
        else:
            self.integers.append(int(value))


def _needs_gradient(array: Any) -> bool:
    return is_tensor(array) and array.requires_grad and sys.modules["torch"].is_grad_enabled()


def _axes_of(axes: Axes) -> tuple[int, ...]:
    """None stands for all of them, and gives none."""
    if axes is None:
        return ()
    listed = (axes,) if isinstance(axes, int) else tuple(axes)
    if not listed or not all(isinstance(each, int) for each in listed):
        raise TypeError(f"Stridewise: axes is {axes!r}; expected an integer, several, or None for all")
    return listed


def view_of(array: Any) -> _passes.View:
    dtype, shape = name_of(array.dtype), tuple(array.shape)
    size = bits_of(dtype) // 8
    if is_tensor(array):
        return _passes.View(dtype, shape, array.stride(), array.storage_offset() * size % 256)
    strides = getattr(array, "strides", None)
    return (
        _passes.View(dtype, shape, tuple(each // size for each in strides))
        if strides
        else _passes.dense(_passes.Output(dtype, shape), [])
    )


class Prepared(NamedTuple):
    """One step of a function, as `sw.prepare` found it."""

    name: str  # an operator's; or that of one of PyTorch's own, such as aten::copy_
    kernels: str  # as `Operator.prepare` describes them; empty for PyTorch's own
    shapes: tuple[tuple[int, ...], ...]  # of what it writes


def prepare(architecture: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Prepared]:
    """Compiles what the operators in a function of PyTorch's tensors would launch on a GPU, and lists its steps.

    It needs no GPU. The function gets meta tensors that lie as its arguments do, so it cannot read their values.
    """
    if not isinstance(architecture, int):
        raise TypeError("Stridewise: sw.prepare's first argument is an architecture, such as 90 for sm_90")
    from ._rehearsal import rehearse

    return rehearse(architecture, function, args, kwargs)


class Operator:
    """A function of arrays that runs as one fused kernel."""

    source: str
    """The C++ functor. That of a Python function is for floating arrays."""

    def __init__(self, title: str, axes: Axes, batch_invariant: bool) -> None:
        self._title, self._axes, self._is_batch_invariant = title, _axes_of(axes), bool(batch_invariant)
        self._shortcuts: dict[Key, Shortcut | None] = {}  # None where a call is more than a launch
        self._list_updates: dict[Key, ListUpdate | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_shortcuts": {}, "_list_updates": {}}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        raise NotImplementedError

    def _wrong_type(self, name: str, value: Any, expected: str) -> TypeError:
        return TypeError(f"Stridewise: {self._title}(): {name} is of type {type(value).__name__}; expected {expected}")

    def _add_array(self, given: Arguments, name: str, array: Any) -> None:
        if is_tensor(array):
            given.tensors += 1
        elif not (hasattr(array, "dtype") and hasattr(array, "shape")):
            advice = ", or annotate it as float, int or bool" if isinstance(array, numbers.Real) else ""
            raise self._wrong_type(name, array, f"an array{advice}")
        given.arrays.append(array)

    def _add_arrays(self, given: Arguments, name: str, value: Any) -> None:
        if is_tensor(value) or hasattr(value, "dtype") or not isinstance(value, Iterable):
            given.lengths.append(NO_LIST)
            return self._add_array(given, name, value)
        value = list(value)
        if given.positions not in (NO_LIST, len(value)):
            raise ValueError(f"Stridewise: {self._title}(): {name} has length {len(value)}; expected {given.positions}")
        given.positions = len(value)
        given.lengths.append(len(value))
        for position, each in enumerate(value):
            self._add_array(given, f"{name}[{position}]", each)

    def _add_shortcut(
        self, key: Key, values: Sequence[Any], given: Arguments, axes: tuple[int, ...], is_tuple: bool = False
    ) -> Shortcut | None:
        from .pytorch import plan_for_shortcut

        plan = plan_for_shortcut(given.text, axes, self._is_batch_invariant, given.arrays)
        if len(self._shortcuts) >= MAX_SHORTCUTS:
            self._shortcuts.clear()
        self._shortcuts[key] = made = Shortcut(plan, values, is_tuple) if plan else None
        return made

    def _run(self, given: Arguments, axes: tuple[int, ...], count: int) -> list[Any]:
        """With lists, each result is one. `count` is how many are declared."""
        if given.positions == 0:
            return [[] for _ in range(count)]
        lengths = given.list_lengths
        arguments = given.text, axes, self._is_batch_invariant, lengths, given.arrays, given.reals, given.integers
        if given.tensors == len(given.arrays):
            from .pytorch import call

            results = call("call" if not given.has_updates else "call_" if count else "update_", *arguments)
        elif given.tensors == 0:
            results = _arrays.call(*arguments)
        else:
            raise TypeError(f"Stridewise: {self._title}() has PyTorch tensors beside other arrays; convert the others")
        if not lengths:
            return results
        count = len(results) // given.positions
        return [results[o::count] for o in range(count)]

    def prepare(self, architecture: int, /, *args: Any, **kwargs: Any) -> str:
        """Compiles what such a call would launch on a GPU of that architecture, as 90 is an H100's, and describes it.

        It needs no GPU, and looks only at the arrays' dtypes and layouts. So they may be on the CPU, or on PyTorch's
        meta device. If any requires a gradient, it compiles the backward pass too, unless gradients are off.
        """
        if not isinstance(architecture, int):
            raise self._wrong_type("prepare's first argument", architecture, "an architecture such as 90, for sm_90")
        given = self._read(args, kwargs)
        lengths = given.list_lengths
        plans, views, wanted = [], [], []
        for own in _lists.at_positions(given.arrays, lengths):
            arrays = [view_of(each) for each in own]
            plan = plan_call(given.text, self._axes, self._is_batch_invariant, [x[:2] for x in arrays], draws=True)
            plans.append(plan)
            views.append(plan.with_drawn(arrays, lambda: _passes.View("int64", (), ())))
            wanted.append([k for k, each in enumerate(plan.with_drawn(map(_needs_gradient, own), bool)) if each])
            plan.check_shapes([each.shape for each in views[-1]])
        if not plans:
            return ""
        scalars = plans[0].scalars(given.reals, given.integers)
        if lengths and not any(wanted) and (shared := shared_plans(given.text, plans, views)):
            groups = _lists.by_plan(shared, lengths).items()
            return "".join(
                _passes.prepare_lists(plan, [views[k] for k in own], scalars, architecture) for plan, own in groups
            )
        return "".join(_passes.prepare(*each, scalars, architecture) for each in zip(plans, wanted, views, strict=True))

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels that such a call takes on an H100, and why it misses the fastest, if it does."""
        return self.prepare(90, *args, **kwargs)


class _Traced(NamedTuple):
    text: str
    returned: int
    groups: list[int] | None  # if it returns a tuple, the length of each item that is one too
    has_updates: bool

    def packed(self, results: Sequence[Any]) -> Any:
        if self.groups is None:
            return results[0] if results else None
        items, first = [], 0
        for count in self.groups:
            items.append(tuple(results[first : first + count]) if count else results[first])
            first += count or 1
        return tuple(items)


class FunctionOperator(Operator):
    def __init__(self, function: Callable[..., Any], axes: Axes, batch_invariant: bool, variadic: int = 0) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(getattr(function, "__name__", "op"), axes, batch_invariant)
        self._variadic = variadic
        parameters = signature_of(function, self._title, variadic).parameters.values()
        optional = [each.name for each in parameters if is_optional(each)]
        if len(optional) > MAX_OPTIONAL:
            refuse(f"{self._title} has {len(optional)} parameters that may be None; the limit is {MAX_OPTIONAL}")
        self._function = function
        self._names = [each.name for each in parameters]
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)
        self._count = self._positional if self._positional == len(self._names) else -1  # of a call that gives them all

        # All are traced now, since `torch.compile` could not. A key has a bit for each parameter that is None.
        self._traces: dict[int, _Traced | str] = {}
        program = self._trace(())
        for count in range(1, len(optional) + 1):
            for absent in itertools.combinations(optional, count):
                try:
                    self._trace(absent)
                except Exception as failure:
                    self._traces[self._key(absent)] = f"without {' and '.join(absent)} raises {failure!r}"
        self._has_rows = program.has_rows
        self._only_updates = not any(isinstance(each, _Traced) and each.returned for each in self._traces.values())
        self._parameters = [
            (each.name, each.dtype if each.kind == "scalar" else "", self._key([each.name]) * (each.name in optional))
            for each in program.inputs[: len(self._names)]
        ]
        self.source = generate(program, program.usual_inputs())

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """As a decorator it has taken its function's name, under which pickle must then find the operator itself."""
        name = getattr(self._function, "__qualname__", "")
        found: Any = sys.modules.get(self._function.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else super().__reduce_ex__(protocol)

    def _key(self, absent: Sequence[str]) -> int:
        return sum(1 << self._names.index(each) for each in absent)

    def _trace(self, absent: Sequence[str]) -> Program:
        program, groups = trace(self._function, self._title, absent, self._variadic)
        has_updates = bool(program.updated or program.assigned)
        self._traces[self._key(absent)] = _Traced(to_text(asdict(program)), len(program.order), groups, has_updates)
        return program

    def _values(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        if len(args) > self._positional:
            raise TypeError(f"{self._title}() takes {self._positional} positional arguments, but was given {len(args)}")
        rest = self._names[len(args) :]
        for name in kwargs:
            if name not in rest:
                raise TypeError(f"{self._title}() got an unexpected or repeated argument {name!r}")
        for name in rest:
            if name not in kwargs and name not in self._defaults:
                raise TypeError(f"{self._title}() is missing the argument {name!r}")
        return [*args, *[kwargs[name] if name in kwargs else self._defaults[name] for name in rest]]

    def _sort(self, values: Sequence[Any]) -> tuple[Arguments, _Traced]:
        given, absent = Arguments("", False), 0
        for position, (name, dtype, bit) in enumerate(self._parameters):
            value = values[position]
            if bit and value is None:
                absent += bit
            elif not dtype:
                self._add_arrays(given, name, value)
            elif isinstance(value, (float, numbers.Real) if dtype == "float64" else (int, numbers.Integral)):
                given.add_scalar(dtype, value)
            else:
                raise self._wrong_type(name, value, f"a Python {dtype.removesuffix('64')}")
        own = self._traces[absent]
        if isinstance(own, str):
            raise TypeError(f"Stridewise: {self._title}() {own}")
        given.text, given.has_updates = own.text, own.has_updates
        return given, own

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        return self._sort(self._values(args, kwargs))[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = args if len(args) == self._count and not kwargs else self._values(args, kwargs)
        key = key_of(values)
        if key is not None:
            shortcut = self._shortcuts.get(key)
            if shortcut is None and key not in self._shortcuts:
                given, own = self._sort(values)
                if not any(own.groups or ()):
                    shortcut = self._add_shortcut(key, values, given, self._axes, own.groups is not None)
            if shortcut:
                return shortcut.run(values)
        if any(isinstance(each, Array) for each in values):  # another operator is being traced
            if self._has_rows:
                name = self._title
                refuse(f"{name} has axes of its own; to reduce over this operator's, call {name}.__wrapped__")
            return self._function(*args, **kwargs)
        key, in_line = key_of_lists(values) if self._only_updates else (None, [])
        if key is not None and (update := self._list_updates.get(key)):
            return update.run(in_line)
        given, own = self._sort(values)
        results = self._run(given, self._axes, own.returned)
        if key is not None and key not in self._list_updates:  # now that such a call has passed its checks
            self._add_list_update(key, in_line, given)
        return own.packed(results)

    def _add_list_update(self, key: Key, in_line: Sequence[Any], given: Arguments) -> None:
        from .pytorch import plans_for_list_update

        plans = plans_for_list_update(given.text, self._axes, self._is_batch_invariant, given.lengths, given.arrays)
        if len(self._list_updates) >= MAX_LIST_UPDATES:
            self._list_updates.clear()
        self._list_updates[key] = ListUpdate(plans, given.lengths, in_line) if plans else None


class Part(NamedTuple):
    """An argument of a C++ functor that is two of its inputs."""

    split: Split
    array: Any


class SourceOperator(Operator):
    def __init__(
        self,
        source: str,
        name: str,
        returns: Sequence[Result] | None,
        axes: Axes,
        batch_invariant: bool,
        *,
        is_ready: bool = False,
    ) -> None:
        super().__init__(name.rpartition("::")[2], axes, batch_invariant)
        self.__name__, self.source = self._title, source
        results = returns and [
            each._replace(dtype=each.dtype and name_of(each.dtype), format=each.format and each.format.text)
            for each in returns
        ]
        self._returned = sum((each.updates is None) + bool(each.format) for each in returns) if returns else 1
        self._has_updates = any(each.updates is not None for each in returns or ())
        self._text = to_text(
            {"title": self._title, "source": source, "name": name, "returns": results, "ready": is_ready}
        )

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """A line of the definition is a `_plan.Operand` in JSON."""
        lines = [self._text]
        given = Arguments("", self._has_updates)
        for position, value in enumerate([*args, *kwargs.values()]):
            is_member = position >= len(args)
            name = list(kwargs)[position - len(args)] if is_member else f"argument{position}"
            if not name.isidentifier():
                raise TypeError(f"Stridewise: {self._title}(): {name!r} cannot name a member")
            if isinstance(value, numbers.Real):
                dtype = (
                    "bool" if isinstance(value, bool) else "int64" if isinstance(value, numbers.Integral) else "float64"
                )
                given.add_scalar(dtype, value)
                lines.append(f'["{"member" if is_member else "scalar"}","{name}","{dtype}"]')
            elif is_member:
                raise TypeError(f"Stridewise: {self._title}(): {name} sets a member, so it must be a Python number")
            elif isinstance(value, Array):
                if value._operation not in ("index", "random_bits"):
                    refuse(f"{self._title} is C++, so a traced function cannot call it")
                kind = "index" if value._operation == "index" else "drawn"
                lines.append(f'["{kind}","{name}","int64","",{value._value or 0}]')
            elif isinstance(value, Quantized):
                lines += self._add_quantized(given, name, value, len(lines) - 1)
            else:
                split, array = value if isinstance(value, Part) else ("", value)
                self._add_arrays(given, name, array)
                lines.append(f'["array","{name}","float64","{split}"]')
        if not given.lengths:
            raise TypeError(f"Stridewise: {self._title}() needs an array")
        given.text = "\n".join(lines)
        return given

    def _add_quantized(self, given: Arguments, name: str, value: Quantized, number: int) -> list[str]:
        """Its lines, of which the first is operand `number`."""
        arrays = [value.q, value.scales] if value.tensor_scale is None else list(value[1:])
        for each in arrays:
            self._add_arrays(given, name, each)
        tensor_scale = "null" if value.tensor_scale is None else number + 2
        plain = f'"array","{name}","float64","",0,false,false,false,null,""'
        return [
            f'[{plain},"{value.format.text}",{number + 1},{tensor_scale}]',
            *[f'["scales","the scales of {name}"]'] * (len(arrays) - 1),
        ]

    def _call(self, axes: tuple[int, ...], args: Sequence[Any], members: dict[str, Any]) -> Any:
        given = self._read(args, members)
        values = [*given.arrays, *(each for each in (*args, *members.values()) if isinstance(each, numbers.Real))]
        key = key_of(values) if given.positions == NO_LIST else None
        if key is not None:
            key = key, given.text, axes
            shortcut = self._shortcuts[key] if key in self._shortcuts else self._add_shortcut(key, values, given, axes)
            if shortcut:
                return shortcut.run(values)
        results = self._run(given, axes, self._returned)
        return results[0] if len(results) == 1 else tuple(results) if results else None

    def along(self, axes: Axes, /, *args: Any, **members: float) -> Any:
        """A call over other axes than the operator's own."""
        return self._call(_axes_of(axes), args, members)

    def __call__(self, /, *args: Any, **members: float) -> Any:
        return self._call(self._axes, args, members)


@overload
def op(
    function: Callable[..., Any], /, *, axes: Axes = -1, batch_invariant: bool = False, variadic: int = 0
) -> FunctionOperator: ...
@overload
def op(
    *, source: str, name: str, returns: Sequence[Result] | None = None, axes: Axes = -1, batch_invariant: bool = False
) -> SourceOperator: ...
@overload
def op(
    *, axes: Axes = -1, batch_invariant: bool = False, variadic: int = 0
) -> Callable[[Callable[..., Any]], FunctionOperator]: ...


def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    source: str | None = None,
    name: str | None = None,
    returns: Sequence[Result] | None = None,
    axes: Axes = -1,
    batch_invariant: bool = False,
    variadic: int = 0,
) -> Any:
    """Makes an operator of a Python function, or of the C++ functor `name` in `source`. Reductions are over `axes`.

    `variadic` is how many arguments a function's `*args` takes.
    """
    if source is not None and name is not None and function is None and not variadic:
        return SourceOperator(source, name, returns, axes, batch_invariant)
    if source is not None or name is not None or returns is not None:
        raise TypeError("Stridewise: sw.op takes either a function, or a source and a name")
    if function is None:
        return functools.partial(op, axes=axes, batch_invariant=batch_invariant, variadic=variadic)
    return FunctionOperator(function, axes, batch_invariant, variadic)

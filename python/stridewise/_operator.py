"""`sw.op`. What a call runs through here is plain enough for `torch.compile` to trace."""

import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, overload

from . import _arrays, _passes
from ._array import Array, refuse
from ._definition import Result, plan_call
from ._dtypes import bits_of, name_of
from ._generate import generate
from ._plan import Split, to_text
from ._trace import trace

Axes = int | Sequence[int] | None


class Arguments(NamedTuple):
    text: str  # of the definition
    arrays: list[Any]
    reals: list[float]
    integers: list[int]

    def add_scalar(self, dtype: str, value: Any) -> None:
        if dtype == "float64":
            self.reals.append(float(value))
        else:
            self.integers.append(int(value))


def _is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _axes_of(axes: Axes) -> list[int]:
    """None stands for all of them, and gives an empty list."""
    if axes is None:
        return []
    listed = [axes] if isinstance(axes, int) else list(axes)
    if not listed or not all(isinstance(each, int) for each in listed):
        raise TypeError(f"Stridewise: axes is {axes!r}; expected an integer, several, or None for all")
    return listed


def _view_of(array: Any) -> _passes.View:
    """Only the alignment of its address counts."""
    dtype, shape = name_of(array.dtype), tuple(array.shape)
    size = bits_of(dtype) // 8
    if _is_tensor(array):
        return _passes.View(dtype, shape, array.stride(), array.storage_offset() * size)
    strides = getattr(array, "strides", None)
    return (
        _passes.View(dtype, shape, tuple(each // size for each in strides), 0)
        if strides
        else _passes.dense(_passes.Output(dtype, shape), [])
    )


class Operator:
    """A function of arrays that runs as one fused kernel."""

    source: str
    """The C++ functor. That of a Python function is for floating arrays."""

    def __init__(self, title: str, axes: Axes, batch_invariant: bool) -> None:
        self._title, self._axes, self._is_batch_invariant = title, _axes_of(axes), bool(batch_invariant)

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        raise NotImplementedError

    def _wrong_type(self, name: str, value: Any, expected: str) -> TypeError:
        return TypeError(f"Stridewise: {self._title}(): {name} is of type {type(value).__name__}; expected {expected}")

    def _check_array(self, name: str, array: Any) -> None:
        if not _is_tensor(array) and not (hasattr(array, "dtype") and hasattr(array, "shape")):
            advice = ", or annotate it as float, int or bool" if isinstance(array, numbers.Real) else ""
            raise self._wrong_type(name, array, f"an array{advice}")

    def _run(self, given: Arguments, axes: Sequence[int]) -> list[Any]:
        tensors = [_is_tensor(each) for each in given.arrays]
        if not any(tensors):
            return _arrays.call(given.text, axes, self._is_batch_invariant, *given[1:])
        if not all(tensors):
            raise TypeError(f"Stridewise: {self._title}() has PyTorch tensors beside other arrays; convert the others")
        from . import pytorch

        return pytorch.call(given.text, axes, self._is_batch_invariant, given.arrays, given.reals, given.integers)

    def prepare(self, architecture: int, /, *args: Any, **kwargs: Any) -> str:
        """Compiles what such a call would launch on a GPU of that architecture, as 90 is an H100's, and describes it.

        It needs no GPU, and looks only at the arrays' dtypes and layouts. So they may be on the CPU, or on PyTorch's
        meta device. If any requires a gradient, it compiles the backward pass too.
        """
        given = self._read(args, kwargs)
        views = [_view_of(each) for each in given.arrays]
        plan = plan_call(given.text, self._axes, self._is_batch_invariant, [each[:2] for each in views], draws=True)
        arrays = iter(zip(views, given.arrays, strict=True))
        inputs = [
            (_passes.View("int64", (), (), 0), None) if each.kind == "drawn" else next(arrays) for each in plan.arrays
        ]
        by = [k for k, (_, array) in enumerate(inputs) if getattr(array, "requires_grad", False)]
        scalars = plan.scalars(given.reals, given.integers)
        return _passes.prepare(plan, by, [view for view, _ in inputs], scalars, architecture)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """The kernels that such a call takes on an H100, and why it misses the fastest, if it does."""
        return self.prepare(90, *args, **kwargs)


class FunctionOperator(Operator):
    def __init__(self, function: Callable[..., Any], axes: Axes, batch_invariant: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(getattr(function, "__name__", "op"), axes, batch_invariant)
        signature = inspect.signature(function)
        program, self._is_tuple = trace(function, self._title, signature)
        self._function, self._has_rows = function, program.has_rows
        self._text = to_text(asdict(program))
        self._names = list(signature.parameters)
        self._dtypes = [each.dtype if each.kind == "scalar" else "" for each in program.inputs[: len(self._names)]]
        parameters = signature.parameters.values()
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)
        self.source = generate(program, program.usual_inputs())

    def _values(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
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

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        given = Arguments(self._text, [], [], [])
        for name, dtype, value in zip(self._names, self._dtypes, self._values(args, kwargs), strict=True):
            if not dtype:
                self._check_array(name, value)
                given.arrays.append(value)
            elif isinstance(value, numbers.Real if dtype == "float64" else numbers.Integral):
                given.add_scalar(dtype, value)
            else:
                raise self._wrong_type(name, value, f"a Python {dtype.removesuffix('64')}")
        return given

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Array) for each in (*args, *kwargs.values())):  # another operator is being traced
            if self._has_rows:
                refuse(
                    f"{self._title} has axes of its own; to reduce over this operator's, call {self._title}.__wrapped__"
                )
            return self._function(*args, **kwargs)
        results = self._run(self._read(args, kwargs), self._axes)
        return tuple(results) if self._is_tuple else results[0]


class Part(NamedTuple):
    """An argument of a C++ functor that is two of its inputs."""

    split: Split
    array: Any


class SourceOperator(Operator):
    def __init__(
        self, source: str, name: str, returns: Sequence[Result] | None, axes: Axes, batch_invariant: bool
    ) -> None:
        super().__init__(name.rpartition("::")[2], axes, batch_invariant)
        self.__name__, self.source = self._title, source
        results = returns and [each._replace(dtype=each.dtype and name_of(each.dtype)) for each in returns]
        self._text = to_text({"title": self._title, "source": source, "name": name, "returns": results})

    def _read(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """A line of the definition is a `_plan.Operand` in JSON."""
        lines = [self._text]
        given = Arguments("", [], [], [])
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
            else:
                split, array = value if isinstance(value, Part) else ("", value)
                self._check_array(name, array)
                given.arrays.append(array)
                lines.append(f'["array","{name}","float64","{split}"]')
        if not given.arrays:
            raise TypeError(f"Stridewise: {self._title}() needs an array")
        return Arguments("\n".join(lines), given.arrays, given.reals, given.integers)

    def _call(self, axes: Sequence[int], args: Sequence[Any], members: dict[str, Any]) -> Any:
        results = self._run(self._read(args, members), axes)
        return results[0] if len(results) == 1 else tuple(results)

    def along(self, axes: Axes, /, *args: Any, **members: float) -> Any:
        """A call over other axes than the operator's own."""
        return self._call(_axes_of(axes), args, members)

    def __call__(self, /, *args: Any, **members: float) -> Any:
        return self._call(self._axes, args, members)


@overload
def op(function: Callable[..., Any], /, *, axes: Axes = -1, batch_invariant: bool = False) -> FunctionOperator: ...
@overload
def op(
    *, source: str, name: str, returns: Sequence[Result] | None = None, axes: Axes = -1, batch_invariant: bool = False
) -> SourceOperator: ...
@overload
def op(*, axes: Axes = -1, batch_invariant: bool = False) -> Callable[[Callable[..., Any]], FunctionOperator]: ...


def op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    source: str | None = None,
    name: str | None = None,
    returns: Sequence[Result] | None = None,
    axes: Axes = -1,
    batch_invariant: bool = False,
) -> Any:
    """Makes an operator of a Python function, or of the C++ functor `name` in `source`. Reductions are over `axes`."""
    if source is not None and name is not None and function is None:
        return SourceOperator(source, name, returns, axes, batch_invariant)
    if source is not None or name is not None or returns is not None:
        raise TypeError("Stridewise: sw.op takes either a function, or a source and a name")
    if function is None:
        return functools.partial(op, axes=axes, batch_invariant=batch_invariant)
    return FunctionOperator(function, axes, batch_invariant)

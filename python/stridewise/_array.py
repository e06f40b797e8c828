"""What a function's parameters are while it is traced, and the mistakes that it can make with them."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from ._formats import Format
from ._plan import ON_HOST, Split

LONGEST_FORMULA = 64
ONLY_ASSIGNED = "sw.total can only be assigned, as in sums[...] = sw.total(x); for a sum that is used, take sw.sum"


class TracingError(TypeError):
    """The function did something that no functor can."""


def refuse(message: str) -> NoReturn:
    raise TracingError(f"Stridewise: {message}")


def _operator(name: str, *, is_reflected: bool = False) -> Callable[["Array", "Value"], "Array"]:
    return lambda self, other: apply(name, other, self) if is_reflected else apply(name, self, other)


_NUMPY_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}
_NUMPY_OPERATORS |= {"less": "gt", "less_equal": "ge", "greater": "lt", "greater_equal": "le"}


def _is_all(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


class Array:
    """An array within an `sw.op`. It has Python's operators, and no shape or values."""

    def __init__(self, operation: str, operands: tuple["Array", ...] = (), value: Any = None) -> None:
        self._operation, self._operands, self._value = operation, operands, value
        self._formula: list[str] = []  # as `Operand.formula`, if the host can work it out

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", is_reflected=True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", is_reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", is_reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", is_reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", is_reflected=True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", is_reflected=True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", is_reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("less", is_reflected=True), _operator("less_equal", is_reflected=True)
    __rpow__ = _operator("pow", is_reflected=True)

    def __eq__(self, other: "Value") -> "Array":  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: "Value") -> "Array":  # type: ignore[override]
        return apply("not_equal", self, other)

    def __neg__(self) -> "Array":
        return apply("negative", self)

    def __pos__(self) -> "Array":
        return self

    def __abs__(self) -> "Array":
        return apply("abs", self)

    def __invert__(self) -> "Array":
        return apply("not", self)

    def __pow__(self, exponent: "Value") -> "Array":
        """The usual powers are far quicker than `pow`."""
        base = self * 1.0 if isinstance(exponent, float) else self
        if isinstance(exponent, int | float) and exponent in (2, 3, 4):
            square = base * base
            return square if exponent == 2 else square * (base if exponent == 3 else square)
        if isinstance(exponent, float) and exponent in (0.5, -0.5):
            return apply("sqrt" if exponent > 0 else "rsqrt", self)
        return apply("pow", self, exponent)

    def __bool__(self) -> NoReturn:
        refuse(
            "`if`, `and`, `or`, `max` and the like need a value now, but one trace serves every element and scalar; "
            "use sw.where(condition, a, b), & and |, or sw.maximum"
        )

    def __float__(self) -> NoReturn:
        refuse("an array or a scalar parameter is no Python number here; in place of math.exp and its kin use sw.exp")

    __int__ = __index__ = __complex__ = __float__

    def __getitem__(self, key: Any) -> "Array":
        if _is_all(key):
            return lifted(self)
        if isinstance(key, Ids) and key.is_summed:
            refuse("sw.summed is for an assignment, table[sw.summed(ids)] = value, which replaces all of the table")
        if isinstance(key, Array | Ids):
            return Array("gathered", (lifted(self),), Ids.of(key))
        refuse(
            "an operator works on one element at a time, and cannot index but by an array of ids; "
            "use sw.index(), sw.halves or sw.pairs"
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse(
            "only an array parameter can be assigned to, and this is a value made from one, as after x = x * 2; "
            "for halves or pairs, write x[...] = sw.from_halves(a, b) or sw.from_pairs(a, b)"
        )

    def __len__(self) -> NoReturn:
        refuse("one trace serves every shape; sw.sum(1) is the length of a row")

    def __round__(self) -> "Array":
        return apply("rint", self)

    def __matmul__(self, other: Any) -> NoReturn:
        refuse("an operator has no matrix product; sw.sum(a * b) is the dot product of two rows")

    def __iter__(self) -> NoReturn:
        refuse("an operator works on one element at a time, and cannot loop over an array; use sw.sum and its kin")

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("shape", "size", "ndim"):
            raise AttributeError(f"Stridewise: one trace serves every .{name}; sw.sum(1) is the length of a row")
        raise AttributeError(
            f"Stridewise: a traced array has no .{name}; use a function such as sw.exp, sw.sum or sw.cast"
        )

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        if any(hasattr(each, "dtype") for each in args):
            lifted(next(each for each in args if hasattr(each, "dtype")))
        refuse(f"torch.{function.__name__} cannot be traced; use Stridewise's own, such as sw.exp, sw.where or sw.sum")

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's scalars come here with their operators."""
        name = _NUMPY_OPERATORS.get(function.__name__)
        if name and method == "__call__" and inputs[0] is not self:
            return getattr(self, f"__{name}__" if len(name) == 2 else f"__r{name}__")(lifted(inputs[0]))
        return self.__array_function__(function)

    def __array_function__(self, function: Any, *rest: Any) -> NoReturn:
        refuse(f"numpy.{function.__name__} cannot be traced; use Stridewise's own, such as sw.exp, sw.where or sw.sum")

    def __repr__(self) -> str:
        return f"<stridewise.Array: {self._operation}>"


Value: TypeAlias = Array | float


@dataclass(frozen=True, eq=False)
class Ids:
    """What a table is indexed by."""

    array: Array
    is_padded: bool = False
    is_unique: bool = False
    is_summed: bool = False

    @staticmethod
    def of(given: "Array | Ids") -> "Ids":
        return given if isinstance(given, Ids) else Ids(lifted(given))


class Segments:
    """The annotation of a parameter that holds n + 1 offsets. The reductions are then over each of the n segments."""


@dataclass(frozen=True, eq=False)
class Joined:
    """Two results that make up one array."""

    split: Split
    first: Value
    second: Value


@dataclass(frozen=True, eq=False)
class Total:
    """A value that is summed into the parameter that it is assigned to."""

    value: Array

    def __add__(self, other: Any) -> NoReturn:
        refuse(ONLY_ASSIGNED)

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__


@dataclass(frozen=True, eq=False)
class Encoding:
    """A result in a block format."""

    value: Array
    format: Format
    tensor_scale: Array | None
    key: Array | None


@dataclass(frozen=True, eq=False)
class Encoded:
    """One of its arrays: its "codes", its "scales", or with "" the zeros that carry its gradient."""

    of: Encoding
    part: str

    def __add__(self, other: Any) -> NoReturn:
        refuse("what sw.quantized gives can only be returned or assigned; work on the values before it")

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__


class Parameter(Array):
    """An array of the caller's. It stands for the last value that was assigned to it."""

    def __init__(self) -> None:
        super().__init__("parameter")
        self._given = Array("parameter")
        self._assigned: Array | Joined | Encoded | Total | None = None
        self._through: Ids | None = None

    def __setitem__(self, key: Any, value: Value | Joined | Encoded | Total) -> None:
        has_ids = isinstance(key, Array | Ids)
        if not has_ids and not _is_all(key):
            refuse(
                "an operator updates a whole array, as in x[...] = sw.where(condition, new, x), or rows by their ids"
            )
        if self._through or (has_ids and (self._assigned is not None or isinstance(value, Encoded))):
            refuse("an array that is written through ids takes one assignment, of a value that is not quantised")
        self._through = Ids.of(key) if has_ids else None
        if self._through and self._through.is_summed and isinstance(value, Joined) and value.split == "pairs":
            refuse("pairs cannot be summed through ids; give their even and odd elements a table each")
        if isinstance(value, Total) and has_ids:
            refuse("sw.total sums into a whole array; to sum by ids, write table[sw.summed(ids)] = value")
        if isinstance(value, Total) or (isinstance(value, Encoded) and value.part):
            self._assigned = value
        elif isinstance(value, Joined):
            self._assigned = Joined(value.split, lifted(value.first), lifted(value.second))
        else:
            self._assigned = lifted(value)

    def __iadd__(self, other: Value) -> NoReturn:
        refuse("+= and its kin would change the caller's array; write x[...] = x + y for that, and else x = x + y")

    __isub__ = __imul__ = __itruediv__ = __ifloordiv__ = __imod__ = __ipow__ = __iadd__
    __iand__ = __ior__ = __ixor__ = __ilshift__ = __irshift__ = __iadd__


def lifted(value: Any) -> Array:
    if isinstance(value, Parameter):
        if value._through:
            refuse("an array that is written through ids cannot be read by the same operator")
        if isinstance(value._assigned, Joined | Encoded):
            refuse("an array that was assigned in halves, pairs or a format cannot be read again; use its values")
        if isinstance(value._assigned, Total):
            refuse(ONLY_ASSIGNED)
        return value._given if value._assigned is None else value._assigned
    if isinstance(value, Total):
        refuse(ONLY_ASSIGNED)
    if isinstance(value, Array):
        return value
    if isinstance(value, numbers.Integral):
        if not -(2**63) < int(value) < 2**63:
            refuse(f"{value} does not fit int64; write it as a float, or subtract 2**64 from a pattern of bits")
        return Array("constant", value=value if isinstance(value, bool) else int(value))
    if isinstance(value, numbers.Real):
        return Array("constant", value=float(value))
    if isinstance(value, Joined):
        refuse("sw.from_halves and sw.from_pairs make a result, so do the arithmetic on their two parts")
    if isinstance(value, Encoded):
        refuse(
            "sw.quantized makes results, which the same operator cannot read; return them, or assign them to parameters"
        )
    if hasattr(value, "dtype"):
        refuse(f"the {type(value).__name__} from outside an sw.op cannot be traced; pass it as a parameter of one")
    refuse(f"{value!r} is neither a traced array nor a real number")


def apply(operation: str, *operands: Value, value: Any = None) -> Array:
    made = Array(operation, tuple(map(lifted, operands)), value)
    if operation in ON_HOST and any(each._formula for each in made._operands):
        parts = [[repr(float(x._value))] if x._operation == "constant" else x._formula for x in made._operands]
        if all(parts) and sum(map(len, parts)) < LONGEST_FORMULA:
            made._formula = [*(word for part in parts for word in part), operation]
    return made

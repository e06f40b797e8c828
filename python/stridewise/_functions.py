"""What a traced function can call. docs/reference.md has each one's accuracy and its conventions."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

from ._array import Array, Encoded, Encoding, Ids, Joined, Total, Value, apply, lifted, refuse
from ._dtypes import name_of
from ._formats import Format

MAX_TOP_K = 2048


def unary(name: str) -> Callable[[Value], Array]:
    def function(x: Value, /) -> Array:
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    return function


def binary(name: str) -> Callable[[Value, Value], Array]:
    def function(a: Value, b: Value, /) -> Array:
        return apply(name, a, b)

    function.__name__ = function.__qualname__ = name
    return function


def reduction(name: str) -> Callable[[Value], Array]:
    def function(x: Value, /, *others: Any, **options: Any) -> Array:
        if others or options:
            instead = f"; for the {name} of two values use sw.{name}imum" if name in ("max", "min") else ""
            refuse(f"sw.{name} takes one value, and reduces over the axes of sw.op(axes=...){instead}")
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    return function


exp, exp2, expm1 = unary("exp"), unary("exp2"), unary("expm1")
log, log2, log10, log1p = unary("log"), unary("log2"), unary("log10"), unary("log1p")
sqrt, rsqrt, cbrt = unary("sqrt"), unary("rsqrt"), unary("cbrt")
sin, cos, tan = unary("sin"), unary("cos"), unary("tan")
asin, acos, atan = unary("asin"), unary("acos"), unary("atan")
sinh, cosh, tanh = unary("sinh"), unary("cosh"), unary("tanh")
sigmoid, erf, erfc, normal_cdf = unary("sigmoid"), unary("erf"), unary("erfc"), unary("normal_cdf")
floor, ceil, trunc, rint = unary("floor"), unary("ceil"), unary("trunc"), unary("rint")
isnan, isinf, isfinite = unary("isnan"), unary("isinf"), unary("isfinite")
abs, sign, detach = unary("abs"), unary("sign"), unary("detach")
pow, hypot, atan2, copysign = binary("pow"), binary("hypot"), binary("atan2"), binary("copysign")
maximum, minimum = binary("maximum"), binary("minimum")
floor_divide, floor_mod, fmod = binary("floor_divide"), binary("floor_mod"), binary("fmod")

# The reductions are over the operator's axes, and broadcast back.
sum, mean, prod, logsumexp = reduction("sum"), reduction("mean"), reduction("prod"), reduction("logsumexp")
norm, root_mean_square = reduction("norm"), reduction("root_mean_square")
max, min, argmax, argmin = reduction("max"), reduction("min"), reduction("argmax"), reduction("argmin")
any, all = reduction("any"), reduction("all")


def moments(x: Value, /, correction: int = 0) -> tuple[Array, Array]:
    """The mean and the variance, from one pass. The variance is divided by the count less `correction`."""
    return apply("moments_mean", x, value=float(correction)), apply("variance", x, value=float(correction))


def scan(name: str) -> Callable[..., Array]:
    def function(x: Value, /, *others: Any, exclusive: bool = False, reverse: bool = False, **options: Any) -> Array:
        if others or options:
            refuse(f"sw.{name} takes one value, and goes along the axes of sw.op(axes=...)")
        return apply(name, x, value=(bool(exclusive), bool(reverse)))

    function.__name__ = function.__qualname__ = name
    return function


cumsum, cumprod, logcumsumexp = scan("cumsum"), scan("cumprod"), scan("logcumsumexp")
cummax, cummin = scan("cummax"), scan("cummin")


def linear_recurrence(a: Value, b: Value, /, start: Value | None = None, *, reverse: bool = False) -> Array:
    """h[i] = a[i] * h[i - 1] + b[i] along the operator's axes, from 0 or from `start` at each row's first step."""
    terms = (a, b) if start is None else (a, b, start)
    return apply("linear_recurrence", *terms, value=(False, bool(reverse)))


def top_k(keys: Value, k: int, /, *others: Value) -> tuple[Array, ...]:
    """The k greatest keys of each row, their positions, and each of the other values at those positions."""
    if not isinstance(k, Integral):
        refuse("sw.top_k takes an integer k that is fixed when it is traced, and so no parameter")
    if not 0 <= int(k) <= MAX_TOP_K:
        refuse(f"sw.top_k takes a k from 0 to {MAX_TOP_K}, and not {k}")
    positions = apply("top_k_position", keys, value=int(k))
    return apply("top_k", keys, value=int(k)), positions, *(apply("kept", each, positions) for each in others)


def cutoff(key: Value, weight: Value, budget: Value, /) -> Array:
    """The greatest key at which the weights of that key and all greater ones reach the budget, or else the least."""
    return apply("cutoff", key, weight, budget)


def clamp(x: Value, /, min: Value | None = None, max: Value | None = None) -> Array:
    if min is None:
        return lifted(x) if max is None else minimum(x, max)
    return maximum(x, min) if max is None else apply("clamp", x, min, max)


def fma(a: Value, b: Value, c: Value, /) -> Array:
    return apply("fma", a, b, c)


def where(condition: Value, a: Value, b: Value, /) -> Array:
    """`a` where the condition holds, and `b` elsewhere."""
    return apply("where", condition, a, b)


def cast(x: Value, dtype: Any, /) -> Array:
    """The value as an array of that dtype would hold it. A result that is a cast has that dtype."""
    return apply("cast", x, value=name_of(dtype))


round_to = cast


def index(axis: int = -1) -> Array:
    """Each element's position along an axis."""
    return Array("index", value=int(axis))


def padded(ids: Array | Ids, /) -> Ids:
    """Ids among which a negative one reads as 0, and writes nothing."""
    return replace(Ids.of(ids), is_padded=True)


def unique(ids: Array | Ids, /) -> Ids:
    """The promise that no id comes twice, which saves a write through them its sort."""
    return replace(Ids.of(ids), is_unique=True)


def summed(ids: Array | Ids, /) -> Ids:
    """In `table[sw.summed(ids)] = value`, each row of the table gets the sum of the values that name it, or else 0."""
    return replace(Ids.of(ids), is_summed=True)


def total(x: Value, /) -> Total:
    """In `sums[...] = sw.total(x)`, the array gets the sums of x over the axes along which it broadcasts."""
    return Total(lifted(x))


def random_bits(seeds: Array | None = None, /) -> Array:
    """An integer from 0 to 2^32 - 1 for each element. Each use gives others, as does each call of the operator.

    With `seeds`, an int64 parameter that broadcasts, the bits depend only on an element's seed and on its position
    among the elements that share that one. They are then the same on any device.
    """
    return Array("random_bits") if seeds is None else apply("random_bits", seeds)


def _tensor_scale(format: Any, given: Value | None) -> Array | None:
    if not isinstance(format, Format):
        refuse(f"{format!r} is no format; expected one such as sw.mxfp8 or sw.blocks(1, 128)")
    if given is None:
        return None
    if not format.has_tensor_scale:
        refuse("this format takes no scale for the tensor")
    own = lifted(given)
    if own._operation == "constant":
        own._formula = [repr(float(own._value))]
    if own._operation != "parameter" and not own._formula:
        refuse("a tensor's scale is a parameter or a number; work it out before the call")
    return own


def quantized(
    x: Value, format: Format, tensor_scale: Value | None = None, *, stochastic: bool = False, through: bool = False
) -> tuple[Encoded, ...]:
    """A result in a block format, as its `q` and its `scales`.

    With `through`, zeros of x's shape follow them, which pass their gradient on to x. On a GPU they take no memory.
    """
    made = Encoding(lifted(x) * 1.0, format, _tensor_scale(format, tensor_scale), random_bits() if stochastic else None)
    return tuple(Encoded(made, part) for part in ("codes", "scales", "")[: 2 + through])


def dequantized(q: Array, scales: Array, format: Format, tensor_scale: Value | None = None) -> Array:
    """The values that two parameters hold in a block format. They are constants to derivatives."""
    others = [each for each in [_tensor_scale(format, tensor_scale)] if each is not None]
    return apply("dequantized", q, scales, *others, value=format)


def halves(x: Array, /) -> tuple[Array, Array]:
    """The two halves of a parameter's last axis."""
    return apply("part", x, value=("halves", 0)), apply("part", x, value=("halves", 1))


def pairs(x: Array, /) -> tuple[Array, Array]:
    """Elements 2i and 2i + 1 of a parameter's last axis."""
    return apply("part", x, value=("pairs", 0)), apply("part", x, value=("pairs", 1))


def from_halves(first: Value, second: Value, /) -> Joined:
    """A result with these as the halves of its last axis."""
    return Joined("halves", first, second)


def from_pairs(even: Value, odd: Value, /) -> Joined:
    """A result with these as elements 2i and 2i + 1 of its last axis."""
    return Joined("pairs", even, odd)

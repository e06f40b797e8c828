"""The ready functors on the CPU. Each formula here has a functor's name, and takes its inputs and its members."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from . import _functions as sw
from ._array import Array, Joined
from ._definition import Source, read_definition
from ._plan import to_text
from ._trace import trace

# The members that the C++ refuses outside 0 to 1, and whether each may be 1.
SHARES = {"p": True, "smoothing": True, "beta": True, "beta1": False, "beta2": False}


def for_cpu(text: str, reals: Sequence[float] = (), integers: Sequence[int] = ()) -> str:
    """A ready functor's definition becomes its formula's, which takes the same arrays and scalars."""
    definition = read_definition(text)
    if not isinstance(definition, Source) or not definition.is_ready:
        return text
    scalars = [each for each in definition.inputs if each.kind in ("scalar", "member")]
    names = [each.name for each in sorted(scalars, key=lambda each: each.dtype != "float64")]
    for name, value in zip(names, [*reals, *integers], strict=False):
        if name in SHARES and not (0 <= value < 1 or (value == 1 and SHARES[name])):
            end = "1" if SHARES[name] else "below 1"
            raise ValueError(f"Stridewise: {name} is {value}; expected a number from 0 to {end}")
    return _traced(definition)


@lru_cache(maxsize=4096)
def _traced(functor: Source) -> str:
    def function(**given: Array) -> Any:
        inputs: list[Array] = []
        for each in functor.inputs:
            if each.kind == "index":
                inputs.append(sw.index(each.axis))
            elif each.kind == "drawn":
                inputs.append(sw.random_bits())
            elif each.kind != "member":
                inputs += sw.halves(given[each.name]) if each.split else [given[each.name]]
        members = {each.name: given[each.name] for each in functor.inputs if each.kind == "member"}
        return globals()[functor.title](*inputs, **members)

    way = inspect.Parameter.KEYWORD_ONLY
    vars(function)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(each.name, way, annotation="" if each.kind == "array" else each.dtype.removesuffix("64"))
            for each in functor.inputs
            if each.kind not in ("index", "drawn")
        ]
    )
    return to_text(asdict(trace(function, functor.title)[0]))


def relu(x: Array) -> Array:
    return sw.where(x <= 0, 0.0, x)


def leaky_relu(x: Array, slope: Array) -> Array:
    return sw.where(x > 0, x * 1.0, x * slope)


def sigmoid(x: Array) -> Array:
    return sw.sigmoid(x)


def tanh(x: Array) -> Array:
    return sw.tanh(x)


def softplus(x: Array) -> Array:
    return relu(x) + sw.log1p(sw.exp(sw.where(x > 0, -x, x)))


def _self_gated(x: Array, gate: Callable[[Array], Array]) -> Array:
    """Far out the gate is flat, and must not meet an infinity."""
    near = sw.clamp(x, -1000, 1000)
    return sw.where(abs(x) >= 1000, relu(x), near * gate(near))


def silu(x: Array) -> Array:
    return _self_gated(x, sw.sigmoid)


def gelu(x: Array) -> Array:
    return _self_gated(x, sw.normal_cdf)


def gelu_tanh(x: Array) -> Array:
    return _self_gated(x, lambda near: sw.sigmoid(math.sqrt(8 / math.pi) * (near + 0.044715 * near**3)))


def swiglu(gate: Array, up: Array) -> Array:
    return silu(gate) * up


def geglu(gate: Array, up: Array) -> Array:
    return gelu(gate) * up


def dropout(x: Array, bits: Array, p: Array) -> Array:
    return x * sw.where((bits < p * 2.0**32) | (p >= 1), 0, 1 / (1 - p))


def log_softmax(x: Array) -> Array:
    shifted = x - sw.detach(sw.max(x))
    return shifted - sw.logsumexp(shifted)


def softmax(x: Array) -> Array:
    return sw.exp(log_softmax(x))


def masked_softmax(x: Array, mask: Array) -> Array:
    """A row that is all masked is one of zeros meanwhile, so that its gradient has no NaN."""
    return sw.where(mask, softmax(sw.where(mask, x, sw.where(sw.any(mask), -math.inf, 0))), 0)


def causal_softmax(x: Array, query: Array, key: Array, offset: Array) -> Array:
    return masked_softmax(x, key - query <= offset)


def rms_norm(x: Array, weight: Array, eps: Array) -> Array:
    return x / sw.hypot(sw.root_mean_square(x), sw.sqrt(eps)) * weight


def add_rms_norm(x: Array, residual: Array, weight: Array, eps: Array) -> tuple[Array, Array]:
    return rms_norm(x + residual, weight, eps), x + residual


def _centered(x: Array) -> Array:
    """The second mean is the first one's rounding error."""
    nearly = x - sw.mean(x)
    return nearly - sw.mean(nearly)


def layer_norm(x: Array, weight: Array, bias: Array, eps: Array) -> Array:
    return rms_norm(_centered(x), weight, eps) + bias


def adaptive_layer_norm(x: Array, scale: Array, shift: Array, eps: Array) -> Array:
    return layer_norm(x, 1 + scale, shift, eps)


def batch_norm(x: Array, weight: Array, bias: Array, mean: Array, variance: Array, momentum: Array, eps: Array) -> Any:
    unbiased = sw.sum(_centered(x) ** 2) / sw.maximum(sw.sum(1) - 1, 1)
    mean[...] = (1 - momentum) * mean + momentum * sw.mean(x)
    variance[...] = (1 - momentum) * variance + momentum * unbiased
    return layer_norm(x, weight, bias, eps)


def _of_target(loss: Array, target: Array, column: Array, ignored: Array) -> Array:
    """An ignored row must not meet the NaN, which would reach its gradient."""
    is_ignored = sw.any(target == ignored)
    return sw.where(is_ignored, 0, loss * sw.where(is_ignored | sw.any(column == target), 1, math.nan))


def cross_entropy(x: Array, target: Array, column: Array, ignored: Array) -> Array:
    return _of_target(-sw.sum(sw.where(column == target, log_softmax(x), 0)), target, column, ignored)


def regularized_cross_entropy(
    x: Array, target: Array, column: Array, ignored: Array, smoothing: Array, soft_cap: Array, z_loss: Array
) -> Array:
    is_capped = (soft_cap != 0) & (x != -math.inf)
    x = sw.where(is_capped, soft_cap * sw.tanh(x / sw.where(is_capped, soft_cap, 1)), x)
    weights = sw.where(column == target, 1 - smoothing, 0) + smoothing / sw.sum(1)
    loss = z_loss * sw.logsumexp(x) ** 2 - sw.sum(weights * sw.where(weights > 0, log_softmax(x), 0))
    return _of_target(loss, target, column, ignored)


def _expected(log_p: Array, value: Array) -> Array:
    """A class with the probability 0 adds nothing."""
    return sw.sum(sw.exp(log_p) * sw.where(sw.exp(log_p) == 0, 0, value))


def log_prob_entropy(x: Array, target: Array, column: Array, ignored: Array) -> tuple[Array, Array]:
    return -cross_entropy(x, target, column, ignored), -_expected(log_softmax(x), log_softmax(x))


def kl_divergence(student: Array, teacher: Array) -> Array:
    return _expected(log_softmax(teacher), log_softmax(teacher) - log_softmax(student))


def js_divergence(student: Array, teacher: Array, beta: Array) -> Array:
    log_q, log_p = log_softmax(student), log_softmax(teacher)
    log_m = sw.log(sw.maximum(beta * sw.exp(log_p) + (1 - beta) * sw.exp(log_q), 2.0**-126))
    return beta * _expected(log_p, log_p - log_m) + (1 - beta) * _expected(log_q, log_q - log_m)


def sample(x: Array, temperature: Array, top_p: Array, min_p: Array, bits: Array) -> Array:
    is_greedy = temperature < 1e-5
    log_ratio = sw.where(x == math.inf, 0, x - sw.max(x)) / sw.where(is_greedy, 1, sw.minimum(temperature, 1e30))
    least = sw.cutoff(x, sw.exp(log_ratio - sw.logsumexp(log_ratio)), sw.where(top_p < 1, top_p, math.inf))
    is_dropped = (x < least) | (log_ratio < sw.log(sw.minimum(min_p, 1)))
    noise = sw.log(-sw.log1p(-sw.minimum((bits + 0.5) * 2.0**-32, 1 - 2.0**-24)))
    return sw.argmax(sw.where(is_dropped, -math.inf, sw.where(is_greedy, x, log_ratio - noise)))


def sample_top_k(x: Array, top_k: Array, temperature: Array, top_p: Array, min_p: Array, bits: Array) -> Array:
    least = sw.cutoff(x, 1, sw.where(top_k > 0, top_k, math.inf))
    return sample(sw.where(x < least, -math.inf, x), temperature, top_p, min_p, bits)


def rotary(a: Array, b: Array, cos_a: Array, cos_b: Array, sin_a: Array, sin_b: Array) -> Joined:
    return sw.from_halves(a * cos_a - b * sin_a, b * cos_b + a * sin_b)


def rms_norm_rotary(a: Array, b: Array, weight_a: Array, weight_b: Array, cos: Array, sin: Array, eps: Array) -> Joined:
    root = sw.hypot(sw.hypot(sw.root_mean_square(a), sw.root_mean_square(b)) * math.sqrt(0.5), sw.sqrt(eps))
    return rotary(a / root * weight_a, b / root * weight_b, cos, cos, sin, sin)


def stochastic_round_bf16(x: Array, bits: Array) -> Array:
    size = sw.detach(sw.where(sw.isfinite(x), abs(x), 0))
    power = sw.rint(sw.log2(sw.maximum(size, 2.0**-126)))
    step = sw.exp2(sw.maximum(sw.where(size < sw.exp2(power), power - 1, power), -126) - 7)
    below = sw.floor(size / step)
    rounded = (below + (size / step - below >= 1 - (bits >> 16) / 65536)) * step
    return sw.cast(x + sw.detach(sw.where(x < 0, size - rounded, rounded - size)), "bfloat16")


def quantize_fp8(x: Array) -> tuple[Array, Array]:
    scale = sw.maximum(sw.max(abs(x)) / 448, 2.0**-126)
    return sw.cast(x * (1 / scale), "float8_e4m3fn"), scale


def adamw_step(
    parameter: Array, gradient: Array, first: Array, second: Array, rate: Array, step: Array, **settings: Array
) -> None:
    gain1, gain2 = 1 - settings["beta1"], 1 - settings["beta2"]
    first[...] = first + gain1 * (gradient - first)
    second[...] = second + gain2 * (gradient * gradient - second)
    shortfall1, shortfall2 = (-sw.expm1(step * sw.log1p(-each)) for each in (gain1, gain2))
    ratio = first / shortfall1 / (sw.sqrt(second / shortfall2) + settings["eps"])
    parameter[...] = parameter * (1 - rate * settings["weight_decay"]) - rate * ratio

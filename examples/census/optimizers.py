"""Optimisers."""

import torch
from torch import Tensor

import stridewise as sw
from stridewise import Array

from .gallery import E4M3, HIDDEN, Maker, Subject
from .quantization import in_blocks

subject = Subject("Optimisers")

RATE, STEP = 0.1, 3


def _tensors(make: Maker) -> list[Tensor]:
    rows = make.size(HIDDEN, 3)
    return [make.floats(*shape) for shape in [(rows, HIDDEN), (2 * rows, HIDDEN), (HIDDEN,)] * 2]


def _states(make: Maker) -> list[list[Tensor]]:
    """Parameters, gradients, and first and second moments."""
    return [_tensors(make), _tensors(make), _tensors(make), [each.abs() + 0.1 for each in _tensors(make)]]


def _by_adamw(parameters: list[Tensor], gradients: list[Tensor], *moments: list[Tensor]) -> list[list[Tensor]]:
    optimizer = torch.optim.AdamW(parameters, RATE)
    for each, gradient, first, second in zip(parameters, gradients, *moments, strict=True):
        each.grad = gradient
        optimizer.state[each] = {"step": torch.tensor(STEP - 1.0), "exp_avg": first, "exp_avg_sq": second}
    optimizer.step()
    return [parameters, *moments]


def adamw(parameters: list[Tensor], gradients: list[Tensor], first: list[Tensor], second: list[Tensor]) -> None:
    sw.ops.adamw_step(parameters, gradients, first, second, RATE, STEP)


subject.add("Adam, SGD, Adagrad", "AdamW on lists", adamw, inputs=_states, updates=[0, 2, 3], reference=_by_adamw)


@sw.op(axes=None)
def norm(x: Array) -> Array:
    return sw.norm(x)


def norms(tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
    each = torch.stack(norm(tensors))
    return each, norm(each)


subject.add(
    "norm of a list",
    "each tensor's, and the total",
    norms,
    inputs=lambda make: [_tensors(make)],
    reference=lambda tensors: [torch.stack([x.norm() for x in tensors]), torch.nn.utils.get_total_norm(tensors)],
)


@sw.op
def corrections(step: Array) -> tuple[Array, Array]:
    """Of the moments' bias. Their powers would cost each pack more than the rest of a step does."""
    return sw.cast(1 / (1 - 0.9**step), "float32"), sw.cast(sw.rsqrt(1 - 0.999**step), "float32")


def adam(parameter: Array, gradient: Array, first: Array, second: Array, by: Array, over: Array) -> tuple[Array, ...]:
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
    update = sw.fast.divide(first * by, sw.sqrt(second) * over + 1e-8)
    return update + 0.01 * parameter, first, second


@sw.op(axes=None, variadic=2)
def lamb_step(parameter: Array, gradient: Array, first: Array, second: Array, rate: float, *factors: Array) -> None:
    update, first[...], second[...] = adam(parameter, gradient, first, second, *factors)
    trust = sw.where(sw.norm(parameter) * sw.norm(update) > 0, sw.norm(parameter) / sw.norm(update), 1)
    parameter[...] = parameter - rate * trust * update


def lamb(*arguments: object) -> None:
    lamb_step(*arguments[:-1], *corrections(arguments[-1]))


def _by_lamb(parameters: list[Tensor], *others: list[Tensor]) -> list[list[Tensor]]:
    """It takes AdamW's direction."""
    moved, first, second = _by_adamw([each.clone() for each in parameters], *others[:3])
    stepped = [x + RATE * x.norm() * (y - x) / (y - x).norm() for x, y in zip(parameters, moved, strict=True)]
    return [stepped, first, second]


subject.add(
    "LAMB, NovoGrad, update clipping",
    "LAMB on lists",
    lamb,
    inputs=lambda make: [*_states(make), RATE, make.zeros(dtype=torch.int64) + STEP],
    updates=[0, 2, 3],
    reference=_by_lamb,
    by_hand=2,
    rereads=[0, 2, 3],
)


@sw.op
def unscale(gradient: Array, overflows: Array, factor: Array) -> None:
    overflows[...] = sw.total(~sw.isfinite(gradient))
    gradient[...] = gradient * factor


def _overflowed(make: Maker) -> list[object]:
    gradients = _tensors(make)
    gradients[1][0, 5:7] = torch.inf
    return [gradients, list(make.zeros(len(gradients), dtype=torch.int64)), make.positive()]


subject.add(
    "scale a list and check it",
    "in place, with a count of each tensor's overflows",
    unscale,
    inputs=_overflowed,
    updates=[0],
    fills=[1],
    reference=lambda gradients, _, factor: [[x * factor for x in gradients], [x.isinf().sum() for x in gradients]],
)

STATES = sw.blocks(1, 256)


@sw.op(variadic=2)
def step_8bit(x: Array, gradient: Array, q1: Array, s1: Array, q2: Array, s2: Array, rate: float, *by: Array) -> object:
    """The second moment is stored as its root, which has half of the range."""
    update, first, second = adam(x, gradient, sw.dequantized(q1, s1, STATES), sw.dequantized(q2, s2, STATES) ** 2, *by)
    return x - rate * update, *sw.quantized(first, STATES), *sw.quantized(sw.sqrt(second), STATES)


def adamw_8bit(*arguments: object) -> object:
    return step_8bit(*arguments[:-1], *corrections(arguments[-1]))


def _8bit_states(make: Maker) -> list[object]:
    shape, blocks = (make.tokens // 2, HIDDEN), (make.tokens // 2, HIDDEN // 256)
    moments = [make.normal(*shape, dtype=E4M3), make.positive(*blocks), make.positive(*shape).to(E4M3)]
    step = make.zeros(dtype=torch.int64) + STEP
    return [make.floats(*shape), make.floats(*shape), *moments, make.positive(*blocks), RATE, step]


def _by_adamw_8bit(x: Tensor, gradient: Tensor, *states: Tensor) -> list[Tensor]:
    first, root = (states[k] * states[k + 1].repeat_interleave(256, 1) for k in (0, 2))
    (x,), (first,), (second,) = _by_adamw([x], [gradient], [first], [root**2])
    return [x, *in_blocks(first, 1, 256), *in_blocks(second.sqrt(), 1, 256)]


subject.add(
    "8-bit optimiser states",
    "AdamW on one tensor, with e4m3 in blocks of 256; it returns new arrays",
    adamw_8bit,
    inputs=_8bit_states,
    reference=_by_adamw_8bit,
)

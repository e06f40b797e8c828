"""Workloads by the family: random shapes, and series of sizes. A row's id is FAMILY/N."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import torch
from torch import bfloat16 as bf16
from torch import float16 as f16
from torch import float32 as f32

import operators
from training import Input, Training, compiled_late
from workloads import NAMES, Workload, add, layer_norm_of, softmax_of, sum_over, widened

SHORT_EXTENTS = [2, 3, 5, 7, 12, 31, 64, 100, 257]
MODEL_EXTENTS = [8, 12, 14, 32, 56, 64, 96, 128, 320]
ELEMENTS = 2**27


def draw_shape(dice: random.Random) -> list[int]:
    """One axis of any length, at any position, among one to three short ones."""
    shape = dice.choices(SHORT_EXTENTS, k=dice.randint(1, 3))
    shape.insert(dice.randint(0, len(shape)), round(ELEMENTS * dice.uniform(0.9, 1.1) / math.prod(shape)))
    return shape


def draw_axes(dice: random.Random, rank: int) -> list[int]:
    """Some of them, but not all."""
    return sorted(dice.sample(range(rank), dice.randint(1, rank - 1)))


def permuted_add(name: str, dtype: torch.dtype, shape: Sequence[int], dice: random.Random) -> Workload:
    order = list(range(len(shape)))
    while order == sorted(order):
        dice.shuffle(order)
    back = [order.index(axis) for axis in range(len(shape))]
    return Workload(
        name,
        f"add_{NAMES[dtype]}",
        [(dtype, shape), (dtype, [shape[axis] for axis in order])],
        lambda a, b: a + b.permute(back),
        views=lambda a, b: (a, b.permute(back)),
    )


def broadcast_add(name: str, dtype: torch.dtype, shape: Sequence[int], dice: random.Random) -> Workload:
    axes = draw_axes(dice, len(shape))
    small = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
    return Workload(name, f"add_{NAMES[dtype]}", [(dtype, shape), (dtype, small)], add)


def axis_sum(name: str, dtype: torch.dtype, shape: Sequence[int], dice: random.Random) -> Workload:
    return sum_over(name, dtype, shape, *draw_axes(dice, len(shape)))


def random_shapes(seed: int) -> Iterator[Workload]:
    """Each family takes the same 24 shapes."""
    dice = random.Random(seed)
    drawn = [(dice.choice([bf16, f16, f32]), draw_shape(dice)) for _ in range(24)]
    for family in (permuted_add, broadcast_add, axis_sum):
        for number, (dtype, shape) in enumerate(drawn):
            yield family(f"{family.__name__}/{number}", dtype, shape, dice)


def norm_training(name: str, dice: random.Random) -> Training:
    width = 32 * dice.randint(1, 512)
    weight = dice.choice([Input([width]), Input([width], f32), Input([width], is_trained=False)])
    norm_of = dice.choice([operators.rms_norm_of, operators.layer_norm_of])
    return norm_of(name, round(2 ** dice.uniform(25, 27) / width), weight, is_late=True)


def fits_a_cluster(x: Input, axes: Sequence[int]) -> bool:
    """Whether the rows that share a sector, with their gradients, fit the shared memory of 8 of an H100's blocks."""
    order = [0, *range(2, len(x.shape)), 1] if x.is_channels_last else list(range(len(x.shape)))
    run = math.prod(x.shape[axis] for axis in itertools.takewhile(axes.__contains__, reversed(order)))
    return math.prod(x.shape[axis] for axis in axes) * math.ceil(16 / run) * 4 <= 8 * 227 << 10


def row_training(name: str, dice: random.Random) -> Training:
    """A layer norm over any axes, whose weight and bias are each broadcast over some."""
    shape = dice.choices(MODEL_EXTENTS, k=dice.randint(1, 3))
    shape.insert(dice.randint(0, len(shape)), max(round(2 ** dice.uniform(25, 27) / math.prod(shape)), 2))
    x = Input(shape, is_channels_last=len(shape) > 2 and dice.choice([False, True]))
    axes, *broadcasts = (draw_axes(dice, len(shape)) for _ in range(3))
    parameters = [Input([1 if axis in each else extent for axis, extent in enumerate(shape)]) for each in broadcasts]

    def formula(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        variance, mean = torch.var_mean(widened(x), axes, correction=0, keepdim=True)
        return ((x - mean) * (variance + 1e-5).rsqrt() * weight + bias).to(x.dtype)

    return Training(
        name,
        [x, *parameters],
        lambda x, weight, bias: compiled_late().layer_norm(x, weight, bias, axes),
        formula,
        10 if fits_a_cluster(x, axes) else 16,
        note=f"layer norm over {axes}",
    )


def random_training(seed: int) -> Iterator[Training]:
    dice = random.Random(seed)
    for family in (norm_training, row_training):
        yield from (family(f"{family.__name__}/{number}", dice) for number in range(24))


def series_of_sizes() -> Iterator[Workload]:
    """N is the number of elements, or of those in a row. Odd rows are a series of their own."""
    sizes = [2**power for power in range(10, 32)]
    yield from (Workload(f"square/{n}", "square_f32", [(f32, [n])], lambda x: x * x) for n in sizes)
    yield from (sum_over(f"sum/{n}", f32, [n], 0) for n in sizes)

    even = sorted({factor << power for power in range(20) for factor in (2, 3, 5, 7) if factor << power <= 2**20})
    for kind, lengths in {"": even, "odd_": [2**power + 1 for power in range(1, 21)]}.items():
        shapes = {n: [ELEMENTS // n, n] for n in lengths}
        yield from (sum_over(f"{kind}row_sum/{n}", bf16, shape, 1) for n, shape in shapes.items())
        yield from (sum_over(f"{kind}col_sum/{n}", bf16, shape, 0) for n, shape in shapes.items())
        yield from (softmax_of(f"{kind}softmax/{n}", shape) for n, shape in shapes.items())
        # A short row's variance may be tiny, which magnifies the rounding of its mean.
        yield from (layer_norm_of(f"{kind}layer_norm/{n}", shape, 2e-5 + 1e-3 / n) for n, shape in shapes.items())

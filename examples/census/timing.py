"""An operation's share of the copy rate, by the method of docs/benchmarks.md."""

import math
from functools import cache

from torch import Tensor

from timers import copy_bytes_per_second, seconds_on_gpu

from .checking import results_of, tensors_in
from .gallery import Maker, Operation

copy_rate = cache(copy_bytes_per_second)


def _bytes_of(x: Tensor) -> int:
    return int(x.element_size() * math.prod(n for n, stride in zip(x.shape, x.stride(), strict=True) if stride))


def bytes_to_move(operation: Operation, inputs: list[object]) -> int:
    """Each input is read once, or twice if no kernel could keep it on the chip. Each result is written once."""
    read = [each for k, each in enumerate(inputs) if k not in operation.fills]
    again = [inputs[k] for k in operation.rereads]
    return sum(map(_bytes_of, tensors_in([read, again]) + results_of(operation, inputs)))


def share(operation: Operation) -> float:
    inputs = list(operation.inputs(Maker("cuda", is_large=True)))
    moved = bytes_to_move(operation, inputs)
    return moved / seconds_on_gpu(lambda: operation.function(*inputs), is_queued=True) / copy_rate()

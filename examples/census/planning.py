"""Counts an operation's passes from the plans that its operators make for an H100."""

import json
import math
import re
from typing import NamedTuple

import stridewise as sw

from .checking import tensors_in
from .gallery import Maker, Operation

# Launches over scales, ids or a number for each row may add this much of a pass, and not count as another.
ALLOWANCE = 1 / 16


class Plan(NamedTuple):
    passes: int
    launches: int
    text: str


class _Launch(NamedTuple):
    kernel: str
    elements: int
    reduces: bool
    grid: int


def _reads(launches: list[_Launch], k: int) -> int:
    """How often one of a call's launches goes over its shape. Those that clear or merge states show the call's too."""
    own = launches[k]
    if own.kernel.endswith("scan"):
        return k == len(launches) - 1
    if own.kernel.endswith("selection"):
        return k == 0
    if own.kernel.endswith("segments") and own.reduces:
        return own.grid == max(each.grid for each in launches if each[:3] == own[:3])
    return {"merge": 0, "general blocks": 2}.get(own.kernel, 1)


def sizes_of(step: sw.Prepared, in_lists: int = 0) -> list[int]:
    """How many elements each launch goes over. One of PyTorch's own operators is taken to be one launch."""
    if not step.kernels:
        return [max(map(math.prod, step.shapes))]
    pattern = r"^([a-z ]+): shape (\[.*?\])(, reducing)?.*, (\d+) x \d+ threads"
    launches = [
        _Launch(kernel, in_lists if kernel.endswith("list") else math.prod(json.loads(shape)), bool(reduces), int(grid))
        for kernel, shape, reduces, grid in re.findall(pattern, step.kernels, re.MULTILINE)
    ]
    if not launches:
        raise ValueError(f"{step.name} has no launch in {step.kernels!r}")
    return [each.elements * _reads(launches, k) for k, each in enumerate(launches)]


def plan(operation: Operation) -> Plan:
    """It compiles the kernels for the large inputs."""
    inputs, results = operation.inputs(Maker("meta", is_large=True)), []
    steps = sw.prepare(90, lambda: results.append(operation.function(*inputs)))
    in_lists = sum(each.numel() for each in inputs[0]) if isinstance(inputs[0], list) else 0
    sizes = [size for step in steps for size in sizes_of(step, in_lists)]
    largest_array = max(each.numel() for each in tensors_in([inputs, results]))
    passes = math.ceil(sum(sizes) / (in_lists or min(max(sizes), largest_array)) - ALLOWANCE)
    described = (f"{each.name}: {each.kernels.strip() or 'by PyTorch'}".replace("\n", "\n    ") for each in steps)
    return Plan(passes, len(sizes), "\n".join(f"  {each}" for each in dict.fromkeys(described)))

"""Counts an operation's passes from the plans that its operators make for an H100."""

import json
import math
import re
from typing import NamedTuple

import stridewise as sw

from .gallery import Maker, Operation

# A launch over less than this share of the largest works on scales, ids or a number for each row.
LEAST_SHARE = 1 / 16


class Plan(NamedTuple):
    passes: int
    launches: int
    text: str


def _launches_of(step: sw.Prepared) -> list[int]:
    """How many elements of the data each one goes over."""
    if not step.kernels:
        return [max(map(math.prod, step.shapes))]
    found = re.findall(r"^([a-z ]+): shape (\[.*?\])", step.kernels, re.MULTILINE)
    sizes = []
    for k, (kernel, shape) in enumerate(found):
        is_clearing = kernel.endswith("scan") and k < len(found) - 1
        is_merging = kernel == "merge" or (kernel.endswith("selection") and k > 0)
        reads = 0 if is_clearing or is_merging else 2 if kernel == "general blocks" else 1
        sizes.append(reads * math.prod(json.loads(shape)))
    return sizes


def plan(operation: Operation) -> Plan:
    """It compiles the kernels for the large inputs."""
    inputs = operation.inputs(Maker("meta", is_large=True))
    steps = sw.prepare(90, operation.function, *inputs)
    sizes = [size for step in steps for size in _launches_of(step)]
    if isinstance(inputs[0], list):  # a pass may take a launch for each member
        passes = round(sum(sizes) / sum(each.numel() for each in inputs[0]))
    else:
        passes = sum(size >= LEAST_SHARE * max(sizes) for size in sizes)
    described = (f"{each.name}: {each.kernels.strip() or 'by PyTorch'}".replace("\n", "\n    ") for each in steps)
    return Plan(passes, len(sizes), "\n".join(f"  {each}" for each in dict.fromkeys(described)))

"""Operators whose results have a dtype that the caller chooses."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._operator import Operator

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def per_dtype(make: Callable[[Any], Operator]) -> dict[Any, Operator]:
    """All are traced at once, since `torch.compile` could not trace one when it is first needed."""
    return {dtype: make(dtype) for dtype in FLOATS}


def autocast_dtype(like: Tensor, dtype: Any) -> Any:
    """What a matrix product would now convert an operand of that dtype to, on the device of `like`."""
    kind = like.device.type
    is_cast = dtype != torch.float64 and kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_cast else dtype

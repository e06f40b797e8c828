"""What the gallery knows of an operation, and the tensors that it is called with."""

import ast
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]

HIDDEN = 4096  # a model's width
HEADS, HEAD = 32, 128
VOCABULARY = 32768
E4M3 = torch.float8_e4m3fn


class Maker:
    """Makes inputs: large ones to plan and to time, or small ones to check. Most differ only in their count of rows."""

    def __init__(self, device: str, *, is_large: bool) -> None:
        self.device, self.is_large = device, is_large
        self.tokens = self.size(32768, 24)

    def size(self, large: int, small: int) -> int:
        return large if self.is_large else small

    def normal(self, *shape: int, dtype: Any = torch.bfloat16) -> Tensor:
        return torch.randn(shape, device=self.device).to(dtype)

    def floats(self, *shape: int) -> Tensor:
        return self.normal(*shape, dtype=torch.float32)

    def positive(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device) + 0.5

    def zeros(self, *shape: int, dtype: Any = torch.bfloat16) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def integers(self, end: int, *shape: int, dtype: Any = torch.int64) -> Tensor:
        return torch.randint(end, shape, dtype=dtype, device=self.device)

    def shuffled(self, *shape: int) -> Tensor:
        """Ids that name each row once, so that all of a table must move."""
        return torch.randperm(math.prod(shape), device=self.device).view(shape)

    def offsets(self, segments: int, length: int) -> Tensor:
        cuts = torch.randint(length, (segments - 1,), device="cpu").tolist()
        return torch.tensor([0, *sorted(cuts), length], device=self.device)

    def hidden(self) -> Tensor:
        return self.normal(self.tokens, HIDDEN)

    def weight(self) -> Tensor:
        return self.normal(HIDDEN)

    def heads(self) -> Tensor:
        return self.normal(self.tokens, HEADS, HEAD)

    def logits(self) -> Tensor:
        return 3 * self.normal(self.tokens // 8, VOCABULARY)

    def targets(self) -> Tensor:
        return self.integers(VOCABULARY, self.tokens // 8)


@dataclass(frozen=True)
class Operation:
    name: str
    form: str  # the variant that is written
    function: Function
    inputs: Callable[[Maker], Sequence[Any]]
    reference: Function  # of the inputs, on the CPU and with their floats in float64
    by_hand: int = 1  # the passes of a hand-written kernel
    updates: Sequence[int] = ()  # the inputs that are read and written; they count as the last results,
    fills: Sequence[int] = ()  # as do those that are only written
    rereads: Sequence[int] = ()  # the inputs that any kernel must read twice
    observe: Function | None = None  # turns the results into what the reference gives
    tolerance: float = 0  # beyond rounding

    @property
    def lines(self) -> int:
        """Of the function and of those in the gallery that it calls, without blank lines, comments and docstrings."""
        return sum(map(_lines_of, _with_callees(self.function)))


@dataclass
class Subject:
    title: str
    operations: list[Operation] = field(default_factory=list)

    def add(self, name: str, form: str, function: Function, **rest: Any) -> None:
        self.operations.append(Operation(name, form, function, **rest))


def _with_callees(function: Function) -> set[Function]:
    own = inspect.unwrap(function)
    named = [each.id for each in ast.walk(ast.parse(inspect.getsource(own))) if isinstance(each, ast.Name)]
    callees = [own.__globals__[each] for each in named if callable(own.__globals__.get(each))]
    ours = [each for each in callees if getattr(each, "__module__", "").startswith(f"{__package__}.")]
    return {own}.union(*map(_with_callees, ours))


def _lines_of(function: Function) -> int:
    docstring = len((function.__doc__ or "").splitlines())
    lines = [each.strip() for each in inspect.getsource(function).splitlines()]
    return sum(bool(each) and not each.startswith("#") for each in lines) - docstring

"""Lets Stridewise's PyTorch operators take DTensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, experimental

# What an output is shaped like, if not like one of the arguments. The C++ side has the same numbers.
_WHOLE, _PER_ROW = -1, -2

# The placements of the outputs, and of the arguments that are tensors.
_Strategy = tuple[list[Placement], list[Placement | None]]


@dataclass(frozen=True)
class _Pass:
    """One of an operator's passes. Axes count from the last."""

    argument_names: Sequence[str]
    per_row_arguments: Sequence[int]
    outputs: Sequence[int]
    indexed_axes: Sequence[int]

    def strategies(self, *arguments: Any) -> list[_Strategy]:
        """Everything replicated, or the work split along an axis that no row and no index runs along."""
        named = dict(zip(self.argument_names, arguments, strict=False))
        row_axes: Sequence[int] = named.get("_axes", [])
        shapes = {i: list(each.shape) for i, each in enumerate(arguments) if hasattr(each, "shape")}
        if "_state" in named:
            shapes[self.argument_names.index("_state")].pop()  # its bytes
        shape = torch.broadcast_shapes(*[own for i, own in shapes.items() if i not in self.per_row_arguments])

        def placement(own: Sequence[int], axis: int, is_per_row: bool) -> Placement:
            own_axis = len(own) + axis + (sum(each > axis for each in row_axes) if is_per_row else 0)
            return Shard(own_axis) if own_axis >= 0 and own[own_axis] != 1 else Replicate()

        def split(axis: int) -> _Strategy:
            given = {i: placement(own, axis, i in self.per_row_arguments) for i, own in shapes.items()}
            # Each shard has a part of the gradient of a tensor that all of them read.
            likes = {i: Partial() if each.is_replicate() else each for i, each in given.items()}
            likes[_WHOLE] = Shard(len(shape) + axis)
            likes[_PER_ROW] = Shard(len(shape) + axis - sum(each < axis for each in row_axes))
            return [likes[each] for each in self.outputs], [given.get(i) for i in range(len(arguments))]

        replicated: _Strategy = (
            [Replicate()] * len(self.outputs),
            [Replicate() if i in shapes else None for i in range(len(arguments))],
        )
        whole_axes = {*row_axes, *self.indexed_axes}
        return [replicated] + [split(a) for a in range(-len(shape), 0) if a not in whole_axes and shape[a] != 1]


def register_sharding(*operators: Any) -> None:
    """Teaches DTensor these operators and their derivatives, such as `torch.ops.my.swiglu`.

    Tensors stay where they are if they are sharded along an axis that the operator does not reduce or index.
    """
    for operator in operators:
        namespace, name = operator.default.name().split("::")
        library = getattr(torch.ops, namespace)
        describe = getattr(library, f"_{name}_layout", None)
        if describe is None:
            raise TypeError(f"{namespace}::{name} is no operator of Stridewise's, or is an in-place form")
        names, per_row, outputs, indexed_axes = describe()
        for pass_name, *layout in zip(names, per_row, outputs, strict=True):
            overload = getattr(library, pass_name).default
            arguments = [each.name for each in overload._schema.arguments]
            experimental.register_sharding(overload)(_Pass(arguments, layout[0], layout[1], indexed_axes).strategies)
            if "_axes" in arguments:
                # DTensor caches its choice under the arguments from this one on, and would leave a list out.
                cache_key = DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[overload]
                cache_key.static_argnum = arguments.index("_axes")

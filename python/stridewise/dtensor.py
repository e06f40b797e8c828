"""Lets Stridewise's PyTorch operators take DTensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard, experimental
from torch.distributed.tensor.placement_types import _StridedShard

# What an output is shaped like, if not like one of the arguments. The C++ side has the same numbers.
_WHOLE, _PER_ROW = -1, -2

# The placements of the outputs, and of the arguments that are tensors.
_Strategy = tuple[list[Placement], list[Placement | None]]

# Makes the placement that cuts an axis.
_Sharder = Callable[[int], Placement]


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
        # A tensor that is split in two has a longer last axis than the others.
        wholes = [reversed(own) for i, own in shapes.items() if i not in self.per_row_arguments]
        shape = [max(extents) for extents in zip_longest(*wholes, fillvalue=1)][::-1]
        needed: int = named.get("_needed", -1)  # in the place of any other gradient there is an empty tensor

        def placement(shard: _Sharder, own: Sequence[int], axis: int, is_per_row: bool) -> Placement:
            own_axis = len(own) + axis + (sum(each > axis for each in row_axes) if is_per_row else 0)
            return shard(own_axis) if own_axis >= 0 and own[own_axis] != 1 else Replicate()

        def split(shard: _Sharder, axis: int) -> _Strategy:
            given = {i: placement(shard, own, axis, i in self.per_row_arguments) for i, own in shapes.items()}
            # Each shard has a part of the gradient of a tensor that all of them read.
            likes = {i: Partial() if each.is_replicate() else each for i, each in given.items()}
            likes[_WHOLE] = shard(len(shape) + axis)
            likes[_PER_ROW] = shard(len(shape) + axis - sum(each < axis for each in row_axes))
            outputs = [likes[each] if needed >> o & 1 else Replicate() for o, each in enumerate(self.outputs)]
            return outputs, [given.get(i) for i in range(len(arguments))]

        replicated: _Strategy = (
            [Replicate()] * len(self.outputs),
            [Replicate() if i in shapes else None for i in range(len(arguments))],
        )
        whole_axes = {*row_axes, *self.indexed_axes}
        axes = [each for each in range(-len(shape), 0) if each not in whole_axes and shape[each] != 1]
        sharders = _sharders([each for i in shapes for each in arguments[i].placements])
        return [replicated] + [split(shard, axis) for shard in sharders for axis in axes]


def _sharders(given: Sequence[Placement]) -> list[_Sharder]:
    """The plain way to cut an axis, and each strided one that is in use, as under FSDP2 with tensor parallelism."""
    factors = {each.split_factor for each in given if isinstance(each, _StridedShard)}
    return [Shard, *[partial(_StridedShard, split_factor=factor) for factor in sorted(factors)]]


def _in_order_of(spec: Any, local: torch.Tensor) -> torch.Tensor:
    """The local tensor, copied unless its axes lie in the order that they have in the whole."""
    order = sorted(range(local.ndim), key=lambda axis: -spec.stride[axis])
    permuted = local.permute(order)
    return local if permuted.is_contiguous() else permuted.contiguous().movedim(list(range(local.ndim)), order)


@cache
def _passes_kept_in_order() -> set[Any]:
    """A result's axes lie as its arguments' do. DTensor foretells that from the arguments as given, but may then
    redistribute them into another order, and a later view would fail. It has no hook for this, so one is put in.
    """
    passes: set[Any] = set()
    dispatcher: Any = DTensor._op_dispatcher
    run_locally = dispatcher._dispatch_get_local_results_slow_path

    def run_in_order(operator: Any, arguments: Any, call: Any) -> Any:
        results = run_locally(operator, arguments, call)
        if operator not in passes or call.compute_mesh.get_coordinate() is None:
            return results
        specs = call.output_sharding.output_spec
        if isinstance(results, torch.Tensor):
            return _in_order_of(specs, results)
        return tuple(map(_in_order_of, specs, results))

    dispatcher._dispatch_get_local_results_slow_path = run_in_order
    return passes


def register_sharding(*operators: Any) -> None:
    """Teaches DTensor these operators and their derivatives, such as `torch.ops.my.swiglu`.

    Tensors stay where they are if they are sharded along an axis that the operator does not reduce or index.
    """
    for operator in operators:
        namespace, name = operator.default.name().split("::")
        library = getattr(torch.ops, namespace)
        describe = getattr(library, f"_{name}_layout", None)
        if describe is None:
            raise TypeError(f"{namespace}::{name} is no operator of Stridewise's, or is an in-place form or over lists")
        names, per_row, outputs, indexed_axes = describe()
        for pass_name, *layout in zip(names, per_row, outputs, strict=True):
            overload = getattr(library, pass_name).default
            arguments = [each.name for each in overload._schema.arguments]
            experimental.register_sharding(overload)(_Pass(arguments, layout[0], layout[1], indexed_axes).strategies)
            _passes_kept_in_order().add(overload)
            if "_axes" in arguments:
                # DTensor caches its choice under the arguments from this one on, and would leave a list out.
                cache_key = DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[overload]
                cache_key.static_argnum = arguments.index("_axes")

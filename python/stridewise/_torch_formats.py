"""Registers the operators that encode and decode tensors with PyTorch's own functions.

They are opaque, since `vmap` cannot view floats as bits, and the compilers cannot pad by a symbolic size.
The first `batch` axes of all their tensors are those of `vmap`.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ._encode import Codec
from ._formats import Format, Shape, read_format
from ._passes import order_of_axes
from ._with_torch import PyTorch, dtype_named

Allocate = Callable[[Format, int, Tensor], list[Tensor]]


def _empty_sides(own: Format, batch: int, x: Tensor) -> list[Tensor]:
    def empty(shape: Shape, fastest: int, dtype: str) -> Tensor:
        order = order_of_axes(batch + len(shape), batch + fastest % len(shape))
        return torch.empty_permuted((*x.shape[:batch], *shape), order, dtype=dtype_named(dtype), device=x.device)

    whole = tuple(x.shape[batch:])
    return [
        empty(own.codes_shape("quantized", whole), own.axis, own.stored(own.element)),
        empty(own.scales_shape(whole), -1 if own.is_swizzled else own.axis, own.stored(own.scale)),
    ]


def _empty_values(own: Format, batch: int, q: Tensor) -> list[Tensor]:
    return [q.new_empty((*q.shape[:batch], *own.elements_shape(tuple(q.shape[batch:]))), dtype=torch.float32)]


def _encode(own: Format, x: Tensor, tensor_scale: Tensor | None, random: Tensor | None) -> Sequence[Tensor]:
    return Codec(own, PyTorch(x.device), tuple(x.shape), tensor_scale).encoded(x, random)


def _decode(own: Format, q: Tensor, scales: Tensor, tensor_scale: Tensor | None) -> Sequence[Tensor]:
    return [Codec(own, PyTorch(q.device), own.elements_shape(tuple(q.shape)), tensor_scale).decoded(q, scales)]


def _define(name: str, tensors: str, allocate: Allocate, of_sample: Callable[..., Sequence[Tensor]]) -> None:
    def empty(text: str, batch: int, first: Tensor, *_: Any) -> list[Tensor]:
        return allocate(read_format(text), batch, first)

    def kernel(text: str, batch: int, *given: Any) -> list[Tensor]:
        results = empty(text, batch, *given)
        for sample in product(*map(range, given[0].shape[:batch])):
            found = of_sample(read_format(text), *[None if each is None else each[sample] for each in given])
            for result, values in zip(results, found, strict=True):
                result[sample].view(values.dtype).copy_(values)
        return results

    def batched(info: Any, axes: Sequence[int | None], text: str, batch: int, *given: Any) -> tuple[Any, list[int]]:
        def in_front(x: Tensor | None, axis: int | None) -> Tensor | None:
            return x if x is None else x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)

        results = operator(text, batch + 1, *map(in_front, given, axes[2:]))
        return results, [0] * len(results)

    schema = f"(str format, int batch, {tensors}) -> Tensor[]"
    operator = torch.library.custom_op(f"stridewise::{name}", kernel, mutates_args=(), schema=schema)
    operator.register_fake(empty)
    operator.register_vmap(batched)


_define("encode", "Tensor x, Tensor? tensor_scale, Tensor? random", _empty_sides, _encode)
_define("decode", "Tensor q, Tensor scales, Tensor? tensor_scale", _empty_values, _decode)

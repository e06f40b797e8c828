"""Quantisation. A reference gives the quotients before they are rounded, unless the codes have four bits."""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import stridewise as sw
from stridewise import Array

from .gallery import E4M3, HIDDEN, Maker, Subject

subject = Subject("Quantisation")

E2M1 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]

# QLoRA's NormalFloat (Dettmers and others, 2023), as in examples/formats.cuh.
NF4 = [-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0]
NF4 += [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0]


def _maxima(x: Tensor, rows: int, columns: int) -> Tensor:
    return functional.max_pool2d(x.abs()[None], (rows, columns))[0]


def _over(x: Tensor, scales: Tensor) -> Tensor:
    return x / torch.kron(scales.contiguous(), x.new_ones(len(x) // len(scales), x.shape[1] // scales.shape[1]))


def in_blocks(x: Tensor, rows: int, columns: int) -> list[Tensor]:
    """The reference for e4m3 with float scales."""
    scales = _maxima(x, rows, columns) / 448
    return [_over(x, scales), scales]


def _in_mxfp8(x: Tensor, rows: int = 1, columns: int = 32) -> list[Tensor]:
    """The scales are given as their bytes."""
    exponents = (_maxima(x, rows, columns) / 448).log2().ceil().clamp(min=-127)
    return [_over(x, exponents.exp2()), exponents.long() + 127]


def _with_byte_scales(*results: Tensor) -> list[Tensor]:
    return [each.view(torch.uint8) if k % 2 else each for k, each in enumerate(results)]


def _swizzled(scales: Tensor) -> Tensor:
    row, column = torch.meshgrid(torch.arange(scales.shape[0]), torch.arange(scales.shape[1]), indexing="ij")
    tile = row // 128 * (scales.shape[1] // 4) + column // 4
    places = 512 * tile + 16 * (row % 32) + 4 * (row % 128 // 32) + column % 4
    return scales.flatten()[places.flatten().argsort()].view(scales.shape)


def _looked_up(q: Tensor, values: list[float]) -> Tensor:
    """Each byte has two codes, the first in its low bits."""
    codes = q.view(torch.uint8).long()
    return torch.tensor(values, dtype=torch.float64)[torch.stack([codes % 16, codes // 16], -1).flatten(-2)]


def _nearest(x: Tensor, values: list[float]) -> Tensor:
    table = torch.tensor(values, dtype=torch.float64)
    return table[(x[..., None] - table).abs().argmin(-1)]


@sw.op(axes=None)
def amax(x: Array) -> Array:
    return sw.max(abs(x))


@sw.op
def scaled_rows(x: Array, scale: Array) -> tuple[Array, Array]:
    return sw.cast(x * scale, E4M3), sw.max(abs(x))


def with_given_scale(x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    q, maxima = scaled_rows(x, scale)
    return q, amax(maxima)


subject.add(
    "fp8 or int8 with a given scale",
    "to e4m3, with the amax",
    with_given_scale,
    inputs=lambda make: [make.hidden(), 200 * make.positive()],
    reference=lambda x, scale: [(x * scale).clamp(-448, 448), x.abs().max()],
)


@sw.op(axes=None)
def with_own_scale(x: Array) -> tuple[Array, Array]:
    scale = sw.maximum(sw.max(abs(x)) / 448, 1e-30)
    return sw.cast(x * (1 / scale), E4M3), scale


subject.add(
    "fp8 with a tensor's own scale",
    "to e4m3",
    with_own_scale,
    inputs=lambda make: [make.hidden()],
    reference=lambda x: [x * 448 / x.abs().max(), x.abs().max() / 448],
    by_hand=2,
    rereads=[0],
)


def by_row(x: Tensor) -> tuple[Tensor, Tensor]:
    return sw.ops.quantize_fp8(x)


subject.add(
    "quantisation by row",
    "to e4m3",
    by_row,
    inputs=lambda make: [make.hidden()],
    observe=lambda q, scales: [q, scales[:, None]],
    reference=lambda x: in_blocks(x, 1, HIDDEN),
)


@sw.op
def to_mxfp8(x: Array) -> object:
    return sw.quantized(x, sw.mxfp8)


subject.add(
    "quantisation by block of a row",
    "MXFP8",
    to_mxfp8,
    inputs=lambda make: [make.hidden()],
    observe=_with_byte_scales,
    reference=_in_mxfp8,
)


@sw.op
def swiglu_by_block(x: Array) -> object:
    gate, up = sw.halves(x)
    return sw.quantized(gate * sw.fast.sigmoid(gate) * up, sw.blocks(1, 128))


subject.add(
    "activation and 8-bit quantisation",
    "SwiGLU, then e4m3 in blocks of 128",
    swiglu_by_block,
    inputs=lambda make: [make.hidden()],
    reference=lambda x: in_blocks(functional.silu(x[:, : HIDDEN // 2]) * x[:, HIDDEN // 2 :], 1, 128),
)


@sw.op
def both_orders(x: Array, scale: Array, q: Array, turned: Array, bias_gradient: Array) -> None:
    q[...] = turned[...] = x * scale
    bias_gradient[...] = sw.total(x)


def cast_and_transpose(x: Tensor, scale: Tensor, q: Tensor, transposed: Tensor, bias_gradient: Tensor) -> None:
    both_orders(x, scale, q, transposed.T, bias_gradient)


subject.add(
    "cast and transpose",
    "to e4m3, with the sums of the columns",
    cast_and_transpose,
    inputs=lambda make: [
        make.hidden(),
        make.positive(),
        make.zeros(make.tokens, HIDDEN, dtype=E4M3),
        make.zeros(HIDDEN, make.tokens, dtype=E4M3),
        make.floats(HIDDEN),
    ],
    fills=[2, 3, 4],
    reference=lambda x, scale, *_: [x * scale, x.T * scale, x.sum(0)],
)


def _matrix(make: Maker) -> list[Tensor]:
    return [make.normal(make.size(32768, 256), make.size(HIDDEN, 256))]


@sw.op
def by_square(x: Array) -> object:
    return sw.quantized(x, sw.blocks(128, 128))


subject.add(
    "quantisation by square block",
    "to e4m3, in blocks of 128 x 128",
    by_square,
    inputs=_matrix,
    reference=lambda x: in_blocks(x, 128, 128),
)


@sw.op
def both_ways(x: Array) -> object:
    return *sw.quantized(x, sw.mxfp8), *sw.quantized(x, sw.mxfp8.along(0))


subject.add(
    "quantisation by rows and columns",
    "MXFP8",
    both_ways,
    inputs=_matrix,
    observe=_with_byte_scales,
    reference=lambda x: [*_in_mxfp8(x), *_in_mxfp8(x, 32, 1)],
)


@sw.op
def copy(x: Array, out: Array) -> None:
    out[...] = x


def swizzle(scales: Tensor, out: Tensor) -> None:
    """Four scales move as one word. A quantising operator would ask for `format.swizzled()` instead."""
    tiles = scales.view(torch.int32).unflatten(0, (-1, 4, 32)).transpose(1, 3)
    copy(tiles, out.view(torch.int32).view(tiles.shape))


subject.add(
    "scale swizzle",
    "of whole tiles",
    swizzle,
    inputs=lambda make: [make.integers(256, make.size(2**19, 256), 256, dtype=torch.uint8) for _ in range(2)],
    fills=[1],
    reference=lambda scales, _: _swizzled(scales),
)


@sw.op
def to_nvfp4(x: Array, tensor_scale: Array) -> object:
    return sw.quantized(x, sw.nvfp4, tensor_scale)


def _in_nvfp4(x: Tensor, tensor_scale: Tensor) -> list[Tensor]:
    scales = (_maxima(x, 1, 16) / 6 / tensor_scale).to(E4M3).double()
    return [_nearest(_over(x, scales * tensor_scale), E2M1), scales]


subject.add(
    "fp4 quantisation",
    "NVFP4",
    to_nvfp4,
    inputs=lambda make: [make.hidden(), make.positive() / 100],
    observe=lambda q, scales: [_looked_up(q, E2M1), scales],
    reference=_in_nvfp4,
)


def nf4_code(x: Array) -> Array:
    code = sw.cast(0, "int32")
    for k, (low, high) in enumerate(itertools.pairwise(NF4)):
        code = sw.where(x > (low + high) / 2, k + 1, code)
    return code


@sw.op
def to_nf4(blocks: Array) -> tuple[Array, Array]:
    a, b = sw.pairs(blocks)
    scale = sw.maximum(sw.max(sw.maximum(abs(a), abs(b))), 1e-30)
    return sw.cast(nf4_code(a * (1 / scale)) | nf4_code(b * (1 / scale)) << 4, "uint8"), scale


subject.add(
    "4-bit codebook or integer quantisation",
    "NF4, in blocks of 64",
    to_nf4,
    inputs=lambda make: [make.hidden().view(-1, 64)],
    observe=lambda q, scales: [_looked_up(q, NF4), scales],
    reference=lambda x: [_nearest(_over(x, _maxima(x, 1, 64)), NF4), x.abs().amax(1)],
)


def _nibbles(make: Maker) -> Tensor:
    return make.integers(256, make.tokens, HIDDEN, dtype=torch.uint8)


@sw.op
def from_nvfp4(q: Array, scales: Array, tensor_scale: Array) -> Array:
    return sw.cast(sw.dequantized(q, scales, sw.nvfp4, tensor_scale), "bfloat16")


subject.add(
    "4-bit dequantisation",
    "NVFP4",
    from_nvfp4,
    inputs=lambda make: [_nibbles(make), make.positive(make.tokens, HIDDEN // 8).to(E4M3), make.positive()],
    reference=lambda q, scales, tensor_scale: _looked_up(q, E2M1) * scales.repeat_interleave(16, 1) * tensor_scale,
)


@sw.op
def repack(words: Array) -> Array:
    """The even nibbles of each word go to its low half, and the odd ones to its high half."""
    return sw.cast(sum((words >> 4 * k & 15) << 4 * (k // 2) + 16 * (k % 2) for k in range(8)), "int32")


def _repacked(words: Tensor) -> Tensor:
    bits = np.unpackbits(words.numpy().view(np.uint8), bitorder="little").reshape(-1, 4, 2, 4)
    return torch.from_numpy(np.packbits(bits.swapaxes(1, 2), bitorder="little").view(np.int32)).view(words.shape)


subject.add(
    "bit and nibble repacking",
    "reorders the eight nibbles of a word",
    repack,
    inputs=lambda make: [_nibbles(make).view(torch.int32)],
    reference=_repacked,
)


@sw.op(variadic=16)
def butterflies(*cells: Array) -> Array:
    for bit in range(4):
        sign = sw.where(sw.index() >> bit & 1, -1.0, 1.0)
        cells = tuple(a + sign * b for a, b in zip(cells[0::2], cells[1::2], strict=True))
    return cells[0] / 4


def hadamard(x: Tensor) -> Tensor:
    return butterflies(*x.view(-1, 16, 1).expand(-1, -1, 16).unbind(1)).view(x.shape)


def _hadamard(x: Tensor) -> Tensor:
    signs = torch.tensor([[(-1) ** (i & j).bit_count() for j in range(16)] for i in range(16)])
    return (x.view(-1, 16) @ signs.double() / 4).view(x.shape)


subject.add(
    "Hadamard transform",
    "of each 16 elements",
    hadamard,
    inputs=lambda make: [make.hidden()],
    reference=_hadamard,
)


@sw.op
def tile_starts(begins: Array, ends: Array) -> Array:
    return sw.cumsum((ends - begins + 127) // 128 * 128, exclusive=True)


@sw.op
def source_rows(places: Array, starts: Array, begins: Array, ends: Array) -> Array:
    row = places - starts + begins
    return sw.max(sw.where((row >= begins) & (row < ends), row, -1))


@sw.op
def quantize_rows(x: Array, rows: Array) -> object:
    return sw.quantized(x[sw.padded(rows)], sw.mxfp8.swizzled())


def by_expert(x: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.arange((len(x) // 128 + len(offsets) - 1) * 128, device=x.device)[:, None]
    begins, ends = offsets[:-1], offsets[1:]
    q, scales = quantize_rows(x, source_rows(places, tile_starts(begins, ends), begins, ends))
    return q, scales


def _by_expert(x: Tensor, offsets: Tensor) -> list[Tensor]:
    padded = torch.cat([functional.pad(each, [0, 0, 0, -len(each) % 128]) for each in x.split(offsets.diff().tolist())])
    q, scales = _in_mxfp8(functional.pad(padded, [0, 0, 0, (len(x) // 128 + len(offsets) - 1) * 128 - len(padded)]))
    return [q, _swizzled(scales)]


subject.add(
    "quantisation by expert",
    "MXFP8, with each expert's rows padded to whole tiles of swizzled scales",
    by_expert,
    inputs=lambda make: [x := make.normal(make.size(32768, 300), make.size(HIDDEN, 256)), make.offsets(4, len(x))],
    observe=_with_byte_scales,
    reference=_by_expert,
)

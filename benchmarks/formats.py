"""The rows that write or read a block format, beside the same in plain PyTorch."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import binding
from measure import Measurement, poisoned_like, seconds_beside_pytorch
from workloads import widened

E4M3 = torch.float8_e4m3fn
SQUARE = [16384, 16384]


def powers_of_two(exponents: Tensor) -> Tensor:
    return (exponents.int() << 23).view(torch.float32)


def to_mxfp8(x: Tensor, axis: int = 1) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(axis, (-1, 32))
    least = (blocks.abs().amax(axis + 1, keepdim=True) / 448).view(torch.int32)
    exponents = (least + 0x7FFFFF) >> 23
    q = (blocks * powers_of_two(254 - exponents)).to(E4M3).view(x.shape)
    return q, exponents.squeeze(axis + 1).to(torch.uint8)


def from_mxfp8(q: Tensor, exponents: Tensor) -> tuple[Tensor]:
    return ((q.float().unflatten(1, (-1, 32)) * powers_of_two(exponents)[..., None]).flatten(1).bfloat16(),)


def to_nvfp4(x: Tensor, tensor_scale: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(1, (-1, 16))
    scales = (blocks.abs().amax(2) / torch.full_like(tensor_scale, 6) / tensor_scale).clamp(2**-6, 448).to(E4M3)
    scaled = (blocks * (1 / tensor_scale / scales.float())[..., None]).flatten(1)
    size = scaled.abs()
    codes = torch.minimum((2 * size).round(), torch.minimum(size.round() + 2, (size / 2).round() + 4)).clamp(max=7)
    nibbles = codes.to(torch.uint8) | scaled.signbit().to(torch.uint8) << 3
    return nibbles[:, 0::2] | nibbles[:, 1::2] << 4, scales


def to_fp8_blocks(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    blocks = x.float().view(x.shape[0] // rows, rows, -1, 128)
    scales = blocks.abs().amax((1, 3), keepdim=True) / torch.full((), 448, device=x.device)
    return (blocks / scales).to(E4M3).view(x.shape), scales[:, 0, :, 0]


def swizzled(scales: Tensor) -> Tensor:
    return scales.view(-1, 4, 32, scales.shape[1] // 4, 4).transpose(1, 3).reshape(scales.shape)


def swiglu_mxfp8(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    q, scales = to_mxfp8(functional.silu(widened(gate)) * up)
    return q, swizzled(scales)


def both_ways(x: Tensor) -> tuple[Tensor, ...]:
    """The second `q` is stored by columns, as a matrix product takes it."""
    q, scales = to_mxfp8(x, 0)
    return *to_mxfp8(x), q.T.contiguous().T, scales


def rms_norm_fp8_blocks(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return to_fp8_blocks(functional.rms_norm(widened(x), weight.shape, widened(weight), 1e-6), 1)


def random(*shapes: Sequence[int]) -> Callable[[], Sequence[Tensor]]:
    return lambda: [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]


@dataclass(frozen=True)
class Format:
    id: str  # and its symbol in native/
    inputs: Callable[[], Sequence[Tensor]]
    formula: Callable[..., Any]
    is_exact: bool = True  # else the arithmetic before it rounds, and the reference is given float64


WORKLOADS = [
    Format("mxfp8", random(SQUARE), to_mxfp8),
    Format("mxfp8_both", random(SQUARE), both_ways),
    Format("nvfp4", lambda: [*random(SQUARE)(), torch.tensor(0.0025, device="cuda")], to_nvfp4),
    Format("fp8_tiles", random(SQUARE), lambda x: to_fp8_blocks(x, 128)),
    Format("rms_norm_fp8_blocks", random([32768, 7168], [7168]), rms_norm_fp8_blocks, is_exact=False),
    Format("swiglu_mxfp8", random([16384, 14336], [16384, 14336]), swiglu_mxfp8, is_exact=False),
    Format("from_mxfp8", lambda: to_mxfp8(*random(SQUARE)()), from_mxfp8),
]


def check(work: Format, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Bit for bit. After arithmetic, one code in a thousand may be the next, and one block in 100,000 rescaled."""
    references = work.formula(*(x if work.is_exact else x.double() for x in inputs))
    for ours, exact in zip(outputs, references, strict=True):
        if ours.dtype == torch.float32 and not work.is_exact:
            torch.testing.assert_close(ours, exact, rtol=1e-6, atol=0)
            continue
        bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[ours.element_size()]
        apart = (ours.view(bits).int() - exact.view(bits).int()).abs()
        wrong, far = int((apart > 0).sum()), int((apart > 1).sum())
        if wrong > 0 if work.is_exact else wrong > ours.numel() / 1e3 or far > ours.numel() / 1e5:
            raise SystemExit(f"{work.id}: {wrong} of {ours.numel()} results are wrong")


def measure(work: Format, ours: ctypes.CDLL, peers: set[str]) -> Measurement:
    torch.manual_seed(0)
    inputs = work.inputs()
    outputs = [poisoned_like(each).as_strided(each.shape, each.stride()) for each in work.formula(*inputs)]
    call = binding.bind(ours, work.id, [*outputs, *inputs], ())
    call()
    check(work, inputs, outputs)
    return sum(each.nbytes for each in (*outputs, *inputs)), seconds_beside_pytorch(call, work.formula, inputs, peers)

"""The rows that go through ids or offsets, beside the same in plain PyTorch."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

import binding
from measure import Measurement, poisoned_like, seconds_beside_pytorch


def gathered_bytes(output: Tensor, rows: Tensor, ids: Tensor, *others: Tensor) -> int:
    return int(ids.numel() * rows[0].nbytes) + all_bytes(output, ids, *others)


def all_bytes(*tensors: Tensor) -> int:
    return sum(each.nbytes for each in tensors)


@dataclass(frozen=True)
class Lookup:
    id: str
    inputs: Callable[[], Sequence[Tensor]]  # the values, the ids or the offsets, and any others
    formula: Callable[..., Tensor]
    moved: Callable[..., int] = all_bytes  # of the output and the inputs
    tolerance: float = 2**-8


def table(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def shuffled(rows: int, *shape: int) -> Tensor:
    """No id comes twice, so L2 spares no read."""
    return torch.randperm(rows, device="cuda")[: torch.Size(shape).numel()].view(shape)


def random_ids(rows: int, count: int, *, is_skewed: bool = False) -> Tensor:
    ids = torch.randint(rows, (count,), device="cuda")
    return ids.index_fill(0, shuffled(count, count // 2), rows // 3) if is_skewed else ids


def random_offsets(length: int, segments: int) -> Tensor:
    """No segment is empty."""
    cuts = shuffled(length - 1, segments - 1).sort().values + 1
    return torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), length)])


def index_add(x: Tensor, ids: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return wide.new_zeros(4096, x.shape[1]).index_add_(0, ids, wide)


def segment_mean(x: Tensor, offsets: Tensor) -> Tensor:
    return torch.segment_reduce(x, "mean", offsets=offsets, unsafe=True)


def rope_into_cache(keys: Tensor, slots: Tensor, angles: Tensor, positions: Tensor) -> Tensor:
    """Every slot is written, so the cache needs no earlier contents."""
    (a, b), (cos, sin) = keys.float().chunk(2, -1), angles[positions].float().chunk(2, -1)
    rotated = torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(torch.float8_e4m3fn)
    return torch.empty_like(rotated).index_put_((slots,), rotated)


WORKLOADS = [
    Lookup(
        "embedding",
        lambda: [table(128256, 4096), shuffled(128256, 32768)],
        lambda x, ids: functional.embedding(ids, x),
        gathered_bytes,
    ),
    Lookup(
        "moe_combine",
        lambda: [table(131072, 2048), shuffled(131072, 16384, 8), torch.rand(16384, 8, 1, device="cuda")],
        lambda x, ids, weights: (x[ids] * weights).sum(1).to(x.dtype),
        gathered_bytes,
    ),
    Lookup("index_add", lambda: [table(65536, 2048), random_ids(4096, 65536)], index_add),
    Lookup("index_add_skewed", lambda: [table(65536, 2048), random_ids(4096, 65536, is_skewed=True)], index_add),
    Lookup("segment_mean", lambda: [table(262144, 1024), random_offsets(262144, 4096)], segment_mean),
    Lookup(
        "rope_into_cache",
        lambda: [table(32768, 8, 128), shuffled(32768, 32768), table(8192, 128), random_ids(8192, 32768)[:, None]],
        rope_into_cache,
        lambda cache, keys, *_: all_bytes(cache, keys),
        tolerance=2**-3,
    ),
]


def measure(work: Lookup, ours: ctypes.CDLL, peers: set[str]) -> Measurement:
    torch.manual_seed(0)
    values, *others = inputs = work.inputs()
    output = poisoned_like(work.formula(*inputs))
    call = binding.bind(ours, work.id.removesuffix("_skewed"), [output, *inputs], ())
    call()
    expected = work.formula(values.double(), *others).double()
    torch.testing.assert_close(output.double(), expected, rtol=work.tolerance, atol=work.tolerance / 32)
    return work.moved(output, *inputs), seconds_beside_pytorch(call, work.formula, inputs, peers)

"""The workloads: each one's inputs, and the same arithmetic in PyTorch, JAX and C++."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import bfloat16 as bf16
from torch import float16 as f16
from torch import float32 as f32
from torch import uint8 as u8
from torch.nn import functional

Formula = Callable[..., Any]
NAMES = {bf16: "bf16", f16: "f16", f32: "f32"}


@dataclass(frozen=True)
class Workload:
    id: str
    symbol: str  # in native/
    inputs: Sequence[tuple[torch.dtype, Sequence[int]]]
    torch_formula: Formula  # given float64, it is the reference
    jax_formula: Formula | None = None  # if it differs
    views: Formula = lambda *inputs: inputs  # what C++ is given
    out_dtype: torch.dtype | None = None  # if the formula's first result is to be converted
    axes: tuple[int, ...] = ()
    slack: float = 0.0  # absolute, on top of one unit in the last place, where terms cancel
    has_cub: bool = False
    reference: Formula | None = None  # if PyTorch's results are not to be ours
    is_small: bool = False  # its figure is a time, and not a rate

    @property
    def family(self) -> str:
        return self.id.partition("/")[0]

    def describe(self) -> str:
        """The operands as C++ is given them."""
        views = self.views(*[torch.empty(shape, dtype=dtype, device="meta") for dtype, shape in self.inputs])
        operands = [f"{list(x.shape)}" + ("" if x.is_contiguous() else f" by {list(x.stride())}") for x in views]
        return f"{self.symbol} of {', '.join(operands)}" + (f" over {list(self.axes)}" if self.axes else "")


def widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, f32))


def add(a: Any, b: Any) -> Any:
    return a + b


def affine(x: Any, scale: Any, shift: Any) -> Any:
    return x * scale + shift


def halves(x: Any) -> tuple[Any, Any]:
    middle = x.shape[1] // 2
    return x[:, :middle], x[:, middle:]


def sum_over(name: str, dtype: torch.dtype, shape: Sequence[int], *axes: int, has_cub: bool = False) -> Workload:
    slack = 4e-6 * math.sqrt(math.prod(shape[axis] for axis in axes))
    symbol = f"sum_{NAMES[dtype]}"
    return Workload(name, symbol, [(dtype, shape)], lambda x: x.sum(axes), axes=axes, slack=slack, has_cub=has_cub)


def philox_words(count: int, seed: int, offset: int, device: torch.device) -> torch.Tensor:
    """Philox4x32-10, for a seed and an offset under 2^32. The products wrap in int64, which keeps their bits."""
    low = 2**32 - 1
    a = torch.arange(count // 4, device=device)
    b, c, d = (torch.full_like(a, value) for value in (0, offset, 0))
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (second >> 32 ^ b ^ seed + step * 0x9E3779B9) & low, (first >> 32 ^ d ^ step * 0xBB67AE85) & low
        b, d = second & low, first & low
    return torch.stack([a, b, c, d], 1).view(-1)


def moments_over(name: str, shape: Sequence[int], axes: tuple[int, ...]) -> Workload:
    return Workload(
        name,
        "moments_f16",
        [(f16, shape)],
        lambda x: torch.var_mean(x, axes, correction=0)[::-1],
        lambda x: (x.mean(axes), x.var(axes)),
        axes=axes,
    )


N = 2**28
NCHW = (256, 256, 56, 56)

ELEMENTWISE = [
    Workload("square_f32", "square_f32", [(f32, [N])], lambda x: x * x, has_cub=True),
    Workload("add_bf16", "add_bf16", [(bf16, [N])] * 2, add, has_cub=True),
    Workload("add_u8", "add_u8", [(u8, [4 * N])] * 2, add, has_cub=True),
    Workload("gelu_bf16", "gelu_bf16", [(bf16, [N])], functional.gelu, lambda x: jax.nn.gelu(x, approximate=False)),
    Workload("add_mixed", "add_f32_bf16", [(f32, [N]), (bf16, [N])], add),
    Workload(
        "cast_fp8",
        "scale_to_fp8",
        [(bf16, [N]), (f32, [])],
        lambda x, scale: (x.to(scale.dtype) * scale).clamp(-448, 448),
        lambda x, scale: (x * scale).clip(-448, 448).astype(jnp.float8_e4m3fn),
        out_dtype=torch.float8_e4m3fn,
    ),
    Workload(
        "add_misaligned",
        "add_bf16",
        [(bf16, [N + 1]), (bf16, [N + 3])],
        lambda a, b: a[1:] + b[3:],
        views=lambda a, b: (a[1:], b[3:]),
        has_cub=True,
    ),
    Workload(
        "swiglu",
        "swiglu_bf16",
        [(bf16, [16384, 28672])],
        lambda x: functional.silu(halves(x)[0]) * halves(x)[1],
        lambda x: jax.nn.silu(halves(x)[0]) * halves(x)[1],
        views=halves,
    ),
    Workload("bias_add", "add_bf16", [(bf16, [32768, 8192]), (bf16, [8192])], add),
    Workload("channel_affine", "affine_f16", [(f16, NCHW), (f16, [256, 1, 1]), (f16, [256, 1, 1])], affine),
    Workload(
        "add_transposed", "add_f32", [(f32, [16384, 16384])] * 2, lambda a, b: a + b.T, views=lambda a, b: (a, b.T)
    ),
    Workload(
        "nchw_to_nhwc",
        "copy_f16",
        [(f16, NCHW)],
        lambda x: x.permute(0, 2, 3, 1).contiguous(),
        lambda x: x.transpose(0, 2, 3, 1),
        views=lambda x: (x.permute(0, 2, 3, 1),),
    ),
    Workload(
        "image_normalize",
        "affine_u8",
        [(u8, [256, 512, 512, 3]), (f32, [3, 1, 1]), (f32, [3, 1, 1])],
        lambda x, scale, shift: affine(x.permute(0, 3, 1, 2).contiguous(), scale, shift),
        lambda x, scale, shift: affine(x.transpose(0, 3, 1, 2), scale, shift),
        views=lambda x, scale, shift: (x.permute(0, 3, 1, 2), scale, shift),
    ),
]

DROPOUT = Workload(
    "dropout",
    "dropout_bf16",
    [(bf16, [N])],
    lambda x: functional.dropout(x, 0.1),
    lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.9, x.shape) / 0.9,
    reference=lambda x: x * (philox_words(x.numel(), 1, 2, x.device) >= int(0.1 * 2**32)) / 0.9,
)

REDUCTIONS = [
    sum_over("sum_f32", f32, [N], 0, has_cub=True),
    Workload(
        "absmax_bf16",
        "absmax_bf16",
        [(bf16, [2 * N])],
        lambda x: torch.linalg.vector_norm(x, math.inf),
        lambda x: abs(x).max(),
        axes=(0,),
    ),
    Workload("dot_f32", "dot_f32", [(f32, [N])] * 2, torch.dot, jnp.dot, axes=(0,), slack=4e-6 * math.sqrt(N)),
    Workload("argmax_f32", "argmax_f32", [(f32, [N])], lambda x: x.argmax(), axes=(0,), has_cub=True),
    sum_over("row_sum", bf16, [131072, 4096], 1),
    sum_over("col_sum", bf16, [131072, 4096], 0),
    sum_over("short_row_sum", f32, [N // 4, 3], 1),
    sum_over("narrow_col_sum", f32, [N // 4, 3], 0),
    sum_over("middle_sum", f32, [4096, 64, 1024], 1),
    moments_over("moments_nchw", [512, 256, 56, 56], (0, 2, 3)),
    moments_over("moments_nhwc", [512, 56, 56, 256], (0, 1, 2)),
    Workload("row_argmax", "argmax_bf16", [(bf16, [4096, 128256])], lambda x: x.argmax(1), axes=(1,)),
    Workload(
        "row_logsumexp",
        "logsumexp_bf16",
        [(bf16, [8192, 50257])],
        lambda x: x.logsumexp(1),
        lambda x: jax.nn.logsumexp(x, 1),
        axes=(1,),
    ),
]


def softmax_of(name: str, shape: Sequence[int], dtype: torch.dtype = bf16) -> Workload:
    symbol = f"softmax_{NAMES[dtype]}"
    return Workload(name, symbol, [(dtype, shape)], lambda x: x.softmax(-1), jax.nn.softmax, axes=(-1,))


def torch_rms_norm(x: Any, weight: Any) -> Any:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def torch_add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    total = x + residual
    return torch_rms_norm(total, weight), total


def torch_quantize(x: Any) -> Any:
    wide = widened(x)
    scale = wide.abs().amax(-1, keepdim=True) / 448
    return wide / scale, scale


def jax_rms_norm(x: Any, weight: Any) -> Any:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-6) * weight).astype(x.dtype)


def jax_layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return (jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5) * weight + bias).astype(x.dtype)


def jax_quantize(x: Any) -> Any:
    scale = abs(x).max(-1, keepdims=True).astype(jnp.float32) / 448
    return (x / scale).astype(jnp.float8_e4m3fn), scale


def torch_add_norm_quant(x: Any, residual: Any, weight: Any) -> Any:
    total = widened(x) + residual
    return *torch_quantize(torch_rms_norm(total, weight.to(total.dtype))), total.to(x.dtype)


def jax_add_norm_quant(x: Any, residual: Any, weight: Any) -> Any:
    return *jax_quantize(jax_rms_norm(x.astype(jnp.float32) + residual, weight)), x + residual


def add_rms_norm_of(name: str, shape: Sequence[int]) -> Workload:
    return Workload(
        name,
        "add_rms_norm",
        [(bf16, shape), (bf16, shape), (bf16, shape[-1:])],
        torch_add_rms_norm,
        lambda x, residual, weight: (jax_rms_norm(x + residual, weight), x + residual),
        axes=(-1,),
    )


def layer_norm_of(name: str, shape: Sequence[int], slack: float) -> Workload:
    return Workload(
        name,
        "layer_norm",
        [(bf16, shape), (bf16, shape[-1:]), (bf16, shape[-1:])],
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        jax_layer_norm,
        axes=(-1,),
        slack=slack,
    )


TOKENS = (bf16, [32768, 8192])

ROWS = [
    softmax_of("softmax_128", [2**21, 128]),
    softmax_of("softmax_4k", [65536, 4096]),
    softmax_of("softmax_50257", [8192, 50257]),
    softmax_of("softmax_128k", [2048, 131072]),
    Workload("rms_norm", "rms_norm", [TOKENS, (bf16, [8192])], torch_rms_norm, jax_rms_norm, axes=(-1,)),
    add_rms_norm_of("add_rms_norm", [32768, 8192]),
    layer_norm_of("layer_norm", [262144, 768], slack=4e-6),
    Workload(
        "row_quant_fp8",
        "row_quant_fp8",
        [TOKENS],
        torch_quantize,
        jax_quantize,
        out_dtype=torch.float8_e4m3fn,
        axes=(-1,),
    ),
    Workload(
        "add_norm_quant",
        "add_norm_quant",
        [(bf16, [16384, 8192]), (bf16, [16384, 8192]), (bf16, [8192])],
        torch_add_norm_quant,
        jax_add_norm_quant,
        out_dtype=torch.float8_e4m3fn,
        axes=(-1,),
        slack=1e-8,  # a scale is a few roundings from its terms
    ),
    replace(softmax_of("softmax_1m", [1024, 262144], f32), slack=2e-9),
]

SMALL = [
    Workload("small_add", "add_f32", [(f32, [2**16])] * 2, add, has_cub=True),
    sum_over("small_sum", f32, [2**20], 0, has_cub=True),
    add_rms_norm_of("decode_add_rms_norm", [8, 8192]),
    replace(softmax_of("decode_softmax", [8, 128256], f32), slack=2e-9),  # a few parts in a million of its largest
    Workload("decode_argmax", "argmax_bf16", [(bf16, [8, 128256])], lambda x: x.argmax(1), axes=(1,)),
]

ALL = [*ELEMENTWISE, DROPOUT, *REDUCTIONS, *ROWS, *(replace(work, is_small=True) for work in SMALL)]

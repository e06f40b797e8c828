"""The ready functors of `sw::ops`, as functions of arrays. On PyTorch's they have derivatives.

Arrays broadcast, and a weight may be float32 beside 16-bit data. docs/reference.md says what each does at the edges.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from ._definition import Result
from ._functions import index, random_bits
from ._operator import Axes, Part, SourceOperator

Tensor = TypeVar("Tensor", bound=Any)

_ROW = Result(per_row=True)
_BITS = random_bits()
_ROWS, _COLUMNS = index(-2), index(-1)


def _ready(name: str, returns: Sequence[Result] | None = None, source: str = "") -> Any:
    return SourceOperator(source, name if source else f"sw::ops::{name}", returns, -1, False, is_ready=True)


_relu, _leaky_relu, _sigmoid, _tanh = _ready("relu"), _ready("leaky_relu"), _ready("sigmoid"), _ready("tanh")
_softplus, _silu, _gelu, _gelu_tanh = _ready("softplus"), _ready("silu"), _ready("gelu"), _ready("gelu_tanh")
_swiglu, _geglu, _dropout = _ready("swiglu"), _ready("geglu"), _ready("dropout")
_softmax, _log_softmax = _ready("softmax"), _ready("log_softmax")
_masked_softmax, _causal_softmax = _ready("masked_softmax"), _ready("causal_softmax")
_rms_norm, _add_rms_norm = _ready("rms_norm"), _ready("add_rms_norm")
_layer_norm, _adaptive_layer_norm = _ready("layer_norm"), _ready("adaptive_layer_norm")
_batch_norm = _ready("batch_norm", [Result(), Result(per_row=True, updates=3), Result(per_row=True, updates=4)])
_adamw_step = _ready("adamw_step", [Result(updates=0), Result(updates=2), Result(updates=3)])
_cross_entropy = _ready("cross_entropy", [_ROW])
_regularized_cross_entropy = _ready("regularized_cross_entropy", [_ROW])
_log_prob_entropy = _ready("log_prob_entropy", [_ROW, _ROW])
_kl_divergence, _js_divergence = _ready("kl_divergence", [_ROW]), _ready("js_divergence", [_ROW])
_sample, _sample_top_k = _ready("sample", [_ROW]), _ready("sample_top_k", [_ROW])
_rotary = _ready("rotary", [Result(split="halves")])
_rms_norm_rotary = _ready("rms_norm_rotary", [Result(split="halves")])
_stochastic_round = _ready("stochastic_round_bf16", [Result(dtype="bfloat16")])
_quantize = _ready(
    "quantize_fp8", [Result(dtype="float8_e4m3"), _ROW], "using quantize_fp8 = sw::ops::quantize_fp8<__nv_fp8_e4m3>;"
)


def _given_or(array: Any, value: float) -> Any:
    return value if array is None else array


def _of_channels(array: Any, x: Any, channels: tuple[int, ...] = (-1,)) -> Any:
    return None if array is None else array.reshape(channels + (1,) * (x.ndim - 2))


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return _relu(x)


def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    """x, times `slope` where it is negative."""
    return _leaky_relu(x, slope=slope)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return _sigmoid(x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _tanh(x)


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return _softplus(x)


def silu(x: Tensor) -> Tensor:
    """x sigmoid(x)."""
    return _silu(x)


def gelu(x: Tensor) -> Tensor:
    """The exact GELU."""
    return _gelu(x)


def gelu_tanh(x: Tensor) -> Tensor:
    """GELU's approximation by tanh."""
    return _gelu_tanh(x)


def swiglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """silu(gate) up. Without `up`, the two are the halves of `gate`'s last axis."""
    return _swiglu(Part("halves", gate)) if up is None else _swiglu(gate, up)


def geglu(gate: Tensor, up: Tensor | None = None) -> Tensor:
    """gelu(gate) up. Without `up`, the two are the halves of `gate`'s last axis."""
    return _geglu(Part("halves", gate)) if up is None else _geglu(gate, up)


def dropout(x: Tensor, p: float = 0.5) -> Tensor:
    """x / (1 - p), or 0 for a share p of the elements. The backward pass draws the same bits, and keeps no mask."""
    return _dropout(x, _BITS, p=p)


def softmax(x: Tensor, axes: Axes = -1) -> Tensor:
    """exp(x) over its sum along the axes."""
    return _softmax.along(axes, x)


def log_softmax(x: Tensor, axes: Axes = -1) -> Tensor:
    """The logarithm of the softmax."""
    return _log_softmax.along(axes, x)


def masked_softmax(x: Tensor, mask: Tensor, axes: Axes = -1) -> Tensor:
    """The softmax of the elements where `mask` is true, and 0 elsewhere."""
    return _masked_softmax.along(axes, x, mask)


def causal_softmax(x: Tensor, offset: int = 0) -> Tensor:
    """The softmax of scores [..., queries, keys], in which query i sees the keys up to i + offset."""
    return _causal_softmax(x, _ROWS, _COLUMNS, offset=offset)


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, axes: Axes = -1) -> Tensor:
    """x over its root mean square, times the weight."""
    return _rms_norm.along(axes, x, _given_or(weight, 1.0), eps=eps)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The RMS norm of x + residual, and that sum."""
    return _add_rms_norm(x, residual, weight, eps=eps)


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5, axes: Axes = -1
) -> Tensor:
    """(x - mean) / deviation, times the weight, plus the bias."""
    return _layer_norm.along(axes, x, _given_or(weight, 1.0), _given_or(bias, 0.0), eps=eps)


def adaptive_layer_norm(x: Tensor, scale: Tensor, shift: Tensor, eps: float = 1e-6) -> Tensor:
    """A layer norm along the last axis, times 1 + scale, plus the shift."""
    return _adaptive_layer_norm(x, scale, shift, eps=eps)


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """A layer norm of each group of channels of x [N, C, ...]. The weight and the bias have the shape [C]."""
    if x.shape[1] % groups != 0:
        raise ValueError(f"Stridewise: group_norm(): {groups} groups do not divide {x.shape[1]} channels")
    channels = (groups, x.shape[1] // groups)
    weight, bias = (_of_channels(each, x, channels) for each in (weight, bias))
    grouped = x.reshape((x.shape[0], *channels, *x.shape[2:]))
    return layer_norm(grouped, weight, bias, eps, range(2, x.ndim + 1)).reshape(x.shape)


def batch_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The norm of each channel of x [N, C, ...] in training. It updates the running mean and variance, of shape [C]."""
    if (mean is None) != (variance is None):
        raise TypeError("Stridewise: batch_norm() takes both the running mean and the running variance, or neither")
    axes = [0, *range(2, x.ndim)]
    weight, bias, mean, variance = (_of_channels(each, x) for each in (weight, bias, mean, variance))
    if mean is None:
        return layer_norm(x, weight, bias, eps, axes)
    inputs = x, _given_or(weight, 1.0), _given_or(bias, 0.0), mean, variance
    return _batch_norm.along(axes, *inputs, momentum=momentum, eps=eps)


def cross_entropy(
    logits: Tensor, target: Tensor, ignored: int = -100, smoothing: float = 0, soft_cap: float = 0, z_loss: float = 0
) -> Tensor:
    """The loss of each row of logits [..., classes], for targets [...]. Each of the last three options is off at 0."""
    inputs = logits, target.reshape((*target.shape, 1)), _COLUMNS
    if smoothing == 0 and soft_cap == 0 and z_loss == 0:
        return _cross_entropy(*inputs, ignored=ignored)
    return _regularized_cross_entropy(*inputs, ignored=ignored, smoothing=smoothing, soft_cap=soft_cap, z_loss=z_loss)


def log_prob_entropy(logits: Tensor, target: Tensor, ignored: int = -100) -> tuple[Tensor, Tensor]:
    """For each row, the target's log-probability and the entropy."""
    return _log_prob_entropy(logits, target.reshape((*target.shape, 1)), _COLUMNS, ignored=ignored)


def kl_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """For each row of two arrays of logits, the divergence of the student's softmax from the teacher's."""
    return _kl_divergence(student, teacher)


def js_divergence(student: Tensor, teacher: Tensor, beta: float = 0.5) -> Tensor:
    """The same, Jensen and Shannon's. The teacher's share of the mixture is `beta`."""
    return _js_divergence(student, teacher, beta=beta)


def sample(
    logits: Tensor,
    temperature: Tensor | float = 1,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1,
    min_p: Tensor | float = 0,
) -> Tensor:
    """A token from each row of logits [..., tokens]. Each setting is a number, or an array of shape [...]."""
    settings = [
        float(x) if isinstance(x, int | float) else x.reshape((*x.shape, 1)) for x in (temperature, top_p, min_p)
    ]
    if isinstance(top_k, int) and top_k <= 0:
        return _sample(logits, *settings, _BITS)
    return _sample_top_k(
        logits, top_k if isinstance(top_k, int) else top_k.reshape((*top_k.shape, 1)), *settings, _BITS
    )


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotates the two halves of x's last axis. The cosines and the sines are as long as that axis."""
    return _rotary(Part("halves", x), Part("halves", cos), Part("halves", sin))


def rms_norm_rotary(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor, eps: float = 1e-6) -> Tensor:
    """The RMS norm of each head, and then the rotation. The cosines and the sines are half as long as a head."""
    return _rms_norm_rotary(Part("halves", x), Part("halves", weight), cos, sin, eps=eps)


def stochastic_round_bf16(x: Tensor) -> Tensor:
    """One of the two bfloat16 numbers around each of x, so that the mean is x."""
    return _stochastic_round(x, _BITS)


def quantize_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row over its scale, as e4m3, and the scales."""
    return _quantize(x)


def adamw_step(
    parameters: Tensor | Sequence[Tensor],
    gradients: Tensor | Sequence[Tensor],
    first_moments: Tensor | Sequence[Tensor],
    second_moments: Tensor | Sequence[Tensor],
    rate: Tensor | float,
    step: Tensor | int,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> None:
    """Updates the parameters and their moments. Steps count from 1; a graph needs the rate and the step as arrays."""
    if isinstance(step, int) and step < 1:
        raise ValueError(f"Stridewise: AdamW's steps count from 1, not from {step}")
    arrays = parameters, gradients, first_moments, second_moments
    _adamw_step(*arrays, rate, step, beta1=betas[0], beta2=betas[1], eps=eps, weight_decay=weight_decay)

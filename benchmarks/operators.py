"""The training rows: each one's inputs, our operator, and the same arithmetic in PyTorch and Liger."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch import float32 as f32
from torch.nn import functional

from training import Input, Training, compiled_ahead, compiled_late, liger
from workloads import widened


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x.to(weight.dtype), weight.shape, weight, 1e-6).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x.to(weight.dtype), weight.shape, weight, bias).to(x.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def rms_norm_of(name: str, rows: int, weight: Input, *, is_late: bool = False) -> Training:
    return Training(
        name,
        [Input([rows, *weight.shape]), weight],
        lambda x, w: (compiled_late if is_late else compiled_ahead)().rms_norm(x, w),
        rms_norm,
        10,
        lambda x, w: liger().liger_rms_norm(x, w, 1e-6, in_place=False),
        note="RMS norm",
    )


def layer_norm_of(name: str, rows: int, weight: Input, *, is_late: bool = False) -> Training:
    return Training(
        name,
        [Input([rows, *weight.shape]), weight, weight],
        lambda x, w, b: (compiled_late if is_late else compiled_ahead)().layer_norm(x, w, b),
        layer_norm,
        10,
        lambda x, w, b: liger().liger_layer_norm(x, w, b, 1e-5),
        note="layer norm",
    )


def log_prob_entropy(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    log_p = widened(logits).log_softmax(-1)
    return log_p.gather(-1, target[:, None])[:, 0], -(log_p.exp() * log_p).sum(-1)


def log_probabilities(student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    return widened(student).log_softmax(-1), widened(teacher).log_softmax(-1)


def kl(student: Tensor, teacher: Tensor) -> Tensor:
    return functional.kl_div(*log_probabilities(student, teacher), reduction="none", log_target=True).sum(-1)


def jsd(student: Tensor, teacher: Tensor) -> Tensor:
    log_q, log_p = log_probabilities(student, teacher)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    return 0.5 * (log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)).sum(-1)


def qk_norm_rope(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = rms_norm(x, weight).chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def group_norm_of(name: str, shape: Sequence[int], groups: int, *, is_channels_last: bool) -> Training:
    def ours(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        parameters = [each.view(groups, -1, 1, 1) for each in (weight, bias)]
        return compiled_late().group_norm_silu(x.unflatten(1, (groups, -1)), *parameters).flatten(1, 2)

    return Training(
        name,
        [Input(shape, is_channels_last=is_channels_last), Input([shape[1]]), Input([shape[1]])],
        ours,
        lambda x, weight, bias: functional.silu(functional.group_norm(x, groups, weight, bias)),
        10,
        lambda x, weight, bias: functional.silu(liger().liger_group_norm(x, weight, bias, shape[1], groups, 1e-5)),
    )


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, training=True)


LOGITS = Input([2048, 128256])
TEACHER = replace(LOGITS, is_trained=False)
ANGLES = Input([8192, 1, 64], is_trained=False)

WORKLOADS = [
    Training(
        "train_swiglu", [Input([16384, 8192])] * 2, lambda gate, up: compiled_ahead().swiglu(gate, up), swiglu, 16
    ),
    rms_norm_of("train_rms_norm", 16384, Input([8192])),
    rms_norm_of("train_rms_norm_bf16_weight", 8192, Input([4096])),
    rms_norm_of("train_rms_norm_f32_weight", 8192, Input([4096], f32)),
    rms_norm_of("train_rms_norm_frozen", 8192, Input([5120], is_trained=False)),
    Training(
        "train_snake",
        [Input([32, 512, 8192]), Input([512, 1])],
        lambda x, alpha: compiled_ahead().snake(x, alpha),
        lambda x, alpha: x + torch.sin(alpha * x) ** 2 / alpha,
        10,
    ),
    Training(
        "train_cross_entropy",
        [Input([4096, 128256]), Input([4096], classes=128256)],
        lambda logits, target: compiled_ahead().cross_entropy(logits, target),
        lambda logits, target: functional.cross_entropy(logits, target, reduction="none"),
        6,
    ),
    replace(layer_norm_of("layer_norm_bwd", 65536, Input([4096])), bytes_an_element=6, is_backward_alone=True),
    Training(
        "train_swiglu_packed",
        [Input([8192, 28672])],
        lambda x: compiled_late().swiglu(x),
        lambda x: swiglu(*x.chunk(2, -1)),
        8,
        lambda x: liger().liger_swiglu(*x.chunk(2, -1)),
    ),
    Training(
        "train_logprob_entropy",
        [LOGITS, Input([2048], classes=128256)],
        lambda logits, target: compiled_late().log_prob_entropy(logits, target),
        log_prob_entropy,
        6,
    ),
    Training(
        "train_kl",
        [LOGITS, TEACHER],
        lambda student, teacher: compiled_late().kl(student, teacher),
        kl,
        10,
        lambda *logits: liger().liger_kl_div(*log_probabilities(*logits), reduction="batchmean", log_target=True),
    ),
    Training(
        "train_jsd",
        [LOGITS, TEACHER],
        lambda student, teacher: compiled_late().jsd(student, teacher),
        jsd,
        10,
        lambda *logits: liger().liger_jsd(*log_probabilities(*logits)),
    ),
    Training(
        "train_adaln",
        [Input([8, 4096, 3072]), Input([8, 1, 3072]), Input([8, 1, 3072])],
        lambda x, scale, shift: compiled_late().adaptive_layer_norm(x, scale, shift),
        lambda x, scale, shift: functional.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift,
        10,
    ),
    Training(
        "train_qk_norm_rope",
        [Input([4, 8192, 32, 128]), Input([128]), ANGLES, ANGLES],
        lambda *inputs: compiled_late().qk_norm_rope(*inputs),
        qk_norm_rope,
        10,
    ),
    group_norm_of("train_group_norm_nchw", [64, 320, 64, 64], 32, is_channels_last=False),
    group_norm_of("train_group_norm_nhwc", [64, 320, 64, 64], 32, is_channels_last=True),
    Training(
        "train_batch_norm_nhwc",
        [Input([128, 256, 56, 56], is_channels_last=True), *[Input([256], f32)] * 2, *[Input([256], f32, False)] * 2],
        lambda *inputs: compiled_late().batch_norm_relu(*inputs),
        lambda *inputs: batch_norm(*inputs).relu(),
        16,
        kink=batch_norm,
    ),
]

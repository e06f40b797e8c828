"""Trains a small Llama with random weights as it is, under torch.compile, and with four of its layers swapped."""

import argparse
import contextlib
import gc
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.models.llama import modeling_llama

ops = torch.ops.llama

STEPS = 50
IGNORED = -100
LOSS_TOLERANCE = 2**-7  # relative: a unit in bf16's last place
GRADIENT_TOLERANCE = 2**-4  # relative, of a whole tensor


def rms_norm(layer: Any, x: Tensor) -> Tensor:
    return ops.rms_norm(x, layer.weight, layer.variance_epsilon)


def perceptron(layer: Any, x: Tensor) -> Tensor:
    return layer.down_proj(ops.swiglu(layer.gate_proj(x), layer.up_proj(x)))


def rotate(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)  # for the heads
    return ops.rotary(queries, cos, sin), ops.rotary(keys, cos, sin)


def next_token_loss(logits: Tensor, labels: Tensor, **_: Any) -> Tensor:
    targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
    return ops.cross_entropy(logits, targets).sum() / (targets != IGNORED).sum()


@contextlib.contextmanager
def swapped_layers() -> Iterator[None]:
    with (
        mock.patch.object(modeling_llama.LlamaRMSNorm, "forward", rms_norm),
        mock.patch.object(modeling_llama.LlamaMLP, "forward", perceptron),
        mock.patch.object(modeling_llama, "apply_rotary_pos_emb", rotate),
        mock.patch.object(LlamaForCausalLM, "loss_function", staticmethod(next_token_loss)),
    ):
        yield


@dataclass
class Run:
    losses: list[float]
    first_gradients: list[Tensor]
    step_seconds: float
    peak_bytes: int  # on the GPU


def make_task(has_gpu: bool) -> tuple[LlamaConfig, Tensor]:
    """The model's settings, and each step's tokens. A few tokens are common, so there is something to learn."""
    width, layers, heads, vocabulary, batch = (1024, 8, 16, 32000, [8, 1024]) if has_gpu else (64, 2, 4, 250, [2, 16])
    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=width // 4 * 11,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 2,
        vocab_size=vocabulary,
        use_cache=False,
    )
    torch.manual_seed(0)
    frequencies = 1 / torch.arange(1, vocabulary + 1, device="cuda" if has_gpu else "cpu")
    return config, frequencies.multinomial(STEPS * batch[0] * batch[1], replacement=True).view(STEPS, *batch)


def train(config: LlamaConfig, tokens: Tensor, is_compiled: bool = False) -> Run:
    gc.collect()  # the model before this one
    torch.manual_seed(1)
    with tokens.device:
        model = LlamaForCausalLM(config).to(torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4 if tokens.is_cuda else 3e-3, fused=True)
    forward = torch.compile(model) if is_compiled else model

    losses: list[float] = []
    seconds = []
    for batch in tokens:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = forward(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())  # which waits for the step
        seconds.append(time.perf_counter() - start)
        if len(losses) == 1:
            first_gradients = [each.grad.cpu() for each in model.parameters()]
            if tokens.is_cuda:
                torch.cuda.reset_peak_memory_stats()  # compiling has a peak of its own
    peak_bytes = torch.cuda.max_memory_allocated() if tokens.is_cuda else 0
    return Run(losses, first_gradients, statistics.median(seconds), peak_bytes)


def differences(run: Run, eager: Run) -> tuple[float, float]:
    """The largest relative ones, among the losses and among the first step's gradients. NaN wins."""
    losses = torch.tensor(run.losses) / torch.tensor(eager.losses) - 1
    pairs = zip(run.first_gradients, eager.first_gradients, strict=True)
    gradients = torch.stack([(own.float() - other.float()).norm() / other.float().norm() for own, other in pairs])
    return float(losses.abs().max()), float(gradients.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="built from ops.cu")
    torch.ops.load_library(parser.parse_args().library)
    # Nothing is padded. Under torch.compile the model would make a mask all the same, and lose flash attention.
    modeling_llama.create_causal_mask = lambda **_: None
    has_gpu = torch.cuda.is_available()
    config, tokens = make_task(has_gpu)
    place = torch.cuda.get_device_name() if has_gpu else "the CPU, so tiny, unoptimised and with no torch.compile"
    print(f"{STEPS} steps in bf16 on {place}", flush=True)

    runs = {"eager": train(config, tokens)}
    with swapped_layers():
        runs["Stridewise"] = train(config, tokens)
    if has_gpu:
        runs["torch.compile"] = train(config, tokens, is_compiled=True)

    print(f"{'':<14}{'ms a step':>10}{'peak MiB':>10}{'first loss':>12}{'last loss':>11}  off eager: losses, gradients")
    for name, run in runs.items():
        peak = run.peak_bytes >> 20 if has_gpu else ""
        off = ", ".join(f"{each:.2%}" for each in differences(run, runs["eager"]))
        print(
            f"{name:<14}{1e3 * run.step_seconds:>10.2f}{peak:>10}{run.losses[0]:>12.4f}{run.losses[-1]:>11.4f}  {off}"
        )

    ours, eager = runs["Stridewise"], runs["eager"]
    losses, gradients = differences(ours, eager)
    if not (losses <= LOSS_TOLERANCE and gradients <= GRADIENT_TOLERANCE and ours.losses[-1] < 0.9 * ours.losses[0]):
        raise SystemExit("The swapped model does not train as the unchanged one does.")
    print("The swapped model trains as the unchanged one does.")
    if has_gpu and not (ours.step_seconds < eager.step_seconds and ours.peak_bytes < eager.peak_bytes):
        raise SystemExit("But it is not below the unchanged one in both time and memory.")


if __name__ == "__main__":
    main()

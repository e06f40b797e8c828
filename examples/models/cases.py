"""The work that compare.py times. Without a GPU, each case is tiny."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn

import stridewise as sw

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"

RATE = 1e-5 if HAS_GPU else 3e-3  # with no warm-up, a greater one makes the large models' losses chaotic

Step = Callable[[], Tensor]  # gives what the variants must agree on


@dataclass(frozen=True)
class Variant:
    layers: str  # "PyTorch", "Liger" or "Stridewise"
    is_compiled: bool = False

    def finish(self, model: Any) -> Any:
        return torch.compile(model) if self.is_compiled else model


@dataclass(frozen=True)
class Decoder:
    family: str
    width: int
    inner: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int
    batch: tuple[int, int] = (4, 2048)

    def fitted(self) -> "Decoder":
        return self if HAS_GPU else Decoder(self.family, 64, 96, 2, 4, 2, 250, (2, 16))

    def tokens(self, *shape: int) -> Tensor:
        """A few are common, so there is something to learn. A GPU's draws would differ from run to run."""
        torch.manual_seed(0)
        frequencies = 1 / torch.arange(1, self.vocabulary + 1, device="cpu")
        return frequencies.multinomial(torch.Size(shape).numel(), replacement=True).view(shape).to(DEVICE)

    @contextlib.contextmanager
    def model(self, variant: Variant, dtype: Any) -> Iterator[Any]:
        config = transformers.AutoConfig.for_model(
            self.family,
            hidden_size=self.width,
            intermediate_size=self.inner,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            num_key_value_heads=self.key_heads,
            vocab_size=self.vocabulary,
            tie_word_embeddings=True,
        )
        torch.manual_seed(1)
        with torch.device(DEVICE):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        module = import_module(type(model).__module__)
        # Nothing is padded. Under torch.compile the model would make a mask all the same, and lose flash attention.
        with mock.patch.object(module, "create_causal_mask", lambda **given: given["attention_mask"]):
            before = dict(vars(module))
            if variant.layers == "Stridewise":
                sw.patch(model)
            elif variant.layers == "Liger":
                getattr(import_module("liger_kernel.transformers"), f"apply_liger_kernel_to_{self.family}")(model=model)
            try:
                yield model
            finally:
                vars(module).update(before)  # Liger changes the module too


LLAMA = Decoder("llama", 2048, 8192, 16, 32, 8, 128256)  # as Llama 3.2 1B
QWEN = Decoder("qwen2", 1536, 8960, 28, 12, 2, 151936)  # as Qwen2.5 1.5B
SMALL_LLAMA = Decoder("llama", 1024, 2816, 8, 16, 8, 32000, (8, 1024))


def trainer(model: Any, variant: Variant, loss_of_next: Step) -> Step:
    """Each variant clips its gradients, and steps with the fastest AdamW that it has."""
    parameters = list(model.parameters())
    is_ours = variant.layers == "Stridewise"
    make = partial(sw.optim.AdamW, max_grad_norm=1) if is_ours else partial(torch.optim.AdamW, fused=True)
    optimizer = make(parameters, lr=RATE)

    def step() -> Tensor:
        loss = loss_of_next()
        loss.backward()
        if not is_ours:
            nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


@contextlib.contextmanager
def training(decoder: Decoder, dtype: Any, variant: Variant, steps: int) -> Iterator[Step]:
    """A model in float32 runs under autocast."""
    decoder = decoder.fitted()
    batches = iter(decoder.tokens(steps, *decoder.batch))
    with decoder.model(variant, dtype) as model:
        forward = variant.finish(model)

        def loss_of_next() -> Tensor:
            tokens = next(batches)
            with torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == torch.float32):
                return forward(input_ids=tokens, labels=tokens, use_cache=False).loss

        yield trainer(model, variant, loss_of_next)


def replayed(step: Step) -> Step:
    """Its first call runs as it is, and the others from a graph."""
    graph, results = torch.cuda.CUDAGraph(), list[Tensor]()

    def replay() -> Tensor:
        if results:
            graph.replay()
            return results[0]
        first = step()
        with torch.cuda.graph(graph):
            results.append(step())
        return first

    return replay


@contextlib.contextmanager
def decoding(decoder: Decoder, dtype: Any, variant: Variant, steps: int) -> Iterator[Step]:
    """One token for each of 8 sequences, after a prompt. The tokens are given, so that the variants stay together."""
    decoder = decoder.fitted()
    prompt = decoder.batch[1] // 4
    tokens, slots = decoder.tokens(8, prompt + steps), torch.arange(prompt + steps, device=DEVICE)
    with decoder.model(variant, dtype) as model, torch.no_grad():
        cache = transformers.StaticCache(model.config, max_cache_len=len(slots))

        def logits_at(forward: Any, positions: Tensor) -> Tensor:
            mask = (slots <= positions[:, None])[None, None]
            given = {"attention_mask": mask, "position_ids": positions[None], "past_key_values": cache}
            return forward(tokens[:, positions], **given, logits_to_keep=1).logits

        logits_at(model.eval(), slots[:prompt])
        forward, position = variant.finish(model), slots[prompt - 1 : prompt].clone()

        def step() -> Tensor:
            return logits_at(forward, position.add_(1))

        yield replayed(step) if HAS_GPU else step


GROUPS = 32


@sw.op(axes=(2, 3, 4))
def group_norm_silu(x: sw.Array, weight: sw.Array, bias: sw.Array, shift: sw.Array | None = None) -> sw.Array:
    if shift is not None:
        x = x + shift
    mean, variance = sw.moments(x)
    y = (x - mean) * sw.rsqrt(variance + 1e-5) * weight + bias
    return y * sw.sigmoid(y)


class ResidualBlock(nn.Module):  # type: ignore[misc]
    """Of a diffusion model's U-Net."""

    def __init__(self, channels: int, layers: str) -> None:
        super().__init__()
        self.is_ours = layers == "Stridewise"
        self.convolutions = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.of_time = nn.Linear(4 * channels, channels)
        norm = partial(nn.GroupNorm, GROUPS, channels)
        if layers == "Liger":
            norm = partial(import_module("liger_kernel.transformers.group_norm").LigerGroupNorm, channels, GROUPS, 1e-5)
        self.norms = nn.ModuleList([norm(), norm()])

    def activated(self, norm: Any, x: Tensor, shift: Tensor | None = None) -> Tensor:
        if not self.is_ours:
            return nn.functional.silu(norm(x if shift is None else x + shift))
        weight, bias = (each.view(GROUPS, -1, 1, 1) for each in (norm.weight, norm.bias))
        if shift is not None:
            # Parameters that are broadcast alike get their gradients from one pass.
            weight, bias, shift = torch.broadcast_tensors(weight, bias, shift.unflatten(1, (GROUPS, -1)))
        return group_norm_silu(x.unflatten(1, (GROUPS, -1)), weight, bias, shift).flatten(1, 2)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        inner = self.convolutions[0](self.activated(self.norms[0], x))
        return x + self.convolutions[1](self.activated(self.norms[1], inner, self.of_time(time)[..., None, None]))


@contextlib.contextmanager
def diffusion(variant: Variant, steps: int) -> Iterator[Step]:
    """It trains in bf16, with its channels last. Its input has a gradient, as within a network."""
    batch, channels, side = (32, 320, 64) if HAS_GPU else (2, 64, 4)
    layout = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
    torch.manual_seed(0)
    with torch.device(DEVICE):
        x, noise = (torch.randn(batch, channels, side, side).to(**layout) for _ in range(2))
        time = torch.randn(batch, 4 * channels, dtype=torch.bfloat16)
        block = ResidualBlock(channels, variant.layers).to(**layout)
    forward = variant.finish(block)

    def loss_of_next() -> Tensor:
        guess = forward(x.detach().requires_grad_(), time)
        return nn.functional.mse_loss(guess, noise, reduction="none").mean(dtype=torch.float32)

    yield trainer(block, variant, loss_of_next)


Start = Callable[[Variant, int], contextlib.AbstractContextManager[Step]]


@dataclass(frozen=True)
class Case:
    start: Start
    in_float32: Start | None = None  # shows bf16's noise, in results that no mean has smoothed


CASES = {
    "llama": Case(partial(training, LLAMA, torch.bfloat16)),
    "llama_autocast": Case(partial(training, LLAMA, torch.float32)),
    "qwen": Case(partial(training, QWEN, torch.bfloat16)),
    "qwen_autocast": Case(partial(training, QWEN, torch.float32)),
    "small_llama": Case(partial(training, SMALL_LLAMA, torch.bfloat16)),
    "decoding": Case(partial(decoding, LLAMA, torch.bfloat16), partial(decoding, LLAMA, torch.float32)),
    "diffusion": Case(diffusion),
}

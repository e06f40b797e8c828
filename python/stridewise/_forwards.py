"""What a patched model's modules run. Each maker takes the module's own `forward`, and the model's family."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as all_modules
from transformers import activations
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.modeling_outputs import CausalLMOutputWithPast

from . import _layers, losses
from ._observers import are_transformed
from ._per_dtype import autocast_dtype

Forward = Callable[..., Any]

GATES = {
    nn.SiLU: _layers.swiglu,
    activations.SiLUActivation: _layers.swiglu,
    activations.GELUActivation: _layers.geglu,
    activations.GELUTanh: _layers.geglu_tanh,
    activations.NewGELUActivation: _layers.geglu_tanh,
}


class Family(NamedTuple):
    prefix: str  # of its classes' names
    is_gemma: bool = False  # its norms multiply by 1 + weight
    is_sandwich: bool = False  # it has a norm after each sublayer too, and may cap its logits

    def norm(self, module: Any) -> _layers.Norm:
        if self.is_gemma:
            return _layers.Norm(module.weight, 1.0, float(module.eps))
        return _layers.Norm(module.weight, 0.0, float(module.variance_epsilon))


def _is_watched(module: Any) -> bool:
    """A fused step does not call the modules that it takes the place of, so it would miss their hooks."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    forward = all_modules._global_forward_hooks, all_modules._global_forward_pre_hooks
    backward = all_modules._global_backward_hooks, all_modules._global_backward_pre_hooks
    return "forward" in module.__dict__ or any(len(each) > 0 for each in (*hooks, *forward, *backward))


def _are_fusable(norms: list[Any]) -> bool:
    return all("unpatched_class" in type(each).__dict__ and not _is_watched(each) for each in norms)


def norm(_: Forward, family: Family) -> Forward:
    def forward(self: Any, hidden_states: Tensor) -> Any:
        own = hidden_states.dtype
        dtype = own if family.is_gemma else torch.promote_types(own, self.weight.dtype)
        return _layers.rms_norm[dtype](hidden_states, *family.norm(self))

    return forward


def _is_plain_linear(module: Any) -> bool:
    is_dense = type(module) is nn.Linear and not hasattr(type(module.weight), "__tensor_flatten__")  # not quantised
    return is_dense and not _is_watched(module)


def _is_worth_recomputing(gate: Tensor, up: Tensor, linear: Any) -> bool:
    """Whether autograd would keep the activation beside its inputs. A compiler decides that for itself."""
    if torch.compiler.is_compiling() or not gate.requires_grad or not _is_plain_linear(linear):
        return False
    return linear.weight.requires_grad and linear.bias is None and not are_transformed([gate, up, linear.weight])


def perceptron(original: Forward, _: Family) -> Forward:
    def forward(self: Any, x: Tensor) -> Any:
        if type(self.act_fn) not in GATES or _is_watched(self.act_fn):
            return original(self, x)
        activation, gate, up = GATES[type(self.act_fn)], self.gate_proj(x), self.up_proj(x)
        if _is_worth_recomputing(gate, up, self.down_proj):
            return _layers.project_gated(activation, gate, up, self.down_proj.weight)
        return self.down_proj(activation(gate, up))

    return forward


def layer(original: Forward, family: Family) -> Forward:
    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        modules = [self.input_layernorm, self.post_attention_layernorm]
        if family.is_sandwich:
            modules += [self.pre_feedforward_layernorm, self.post_feedforward_layernorm]
        if args or not _are_fusable(modules):
            return original(self, hidden_states, *args, **kwargs)

        x, norms = hidden_states, [family.norm(each) for each in modules]
        # Only matrix products read these norms, so under autocast they are written in that dtype at once.
        dtype = autocast_dtype(x, x.dtype if family.is_gemma else torch.promote_types(x.dtype, norms[0].weight.dtype))
        normed = _layers.rms_norm[dtype](x, *norms[0])
        attended = self.self_attn(hidden_states=normed, **{"attention_mask": None, **kwargs})[0]
        if family.is_sandwich:
            x = _layers.norm_then_add(attended, x, *norms[1])
            return _layers.norm_then_add(self.mlp(_layers.rms_norm[dtype](x, *norms[2])), x, *norms[3])
        normed, x = _layers.add_then_norm[dtype](attended, x, *norms[1])
        return x + self.mlp(normed)

    return forward


def _needs_only_loss(model: Any, given: dict[str, Any]) -> bool:
    kept, is_dict = given.get("logits_to_keep", 0), given.get("return_dict")
    return bool(
        given.get("labels") is not None
        and torch.is_grad_enabled()
        and (isinstance(kept, int) and kept == 0)
        and (model.config.return_dict if is_dict is None else is_dict)
        and model.loss_function is ForCausalLMLoss
        and _is_plain_linear(model.lm_head)
    )


def language_model(original: Forward, family: Family) -> Forward:
    names = list(inspect.signature(original).parameters)[1:]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(**dict(zip(names, args, strict=False)), **kwargs)
        if not _needs_only_loss(self, given):
            return original(self, *args, **kwargs)

        labels, ignored, count = given.pop("labels"), given.get("ignore_index", -100), given.get("num_items_in_batch")
        given.pop("logits_to_keep", None)
        outputs = self.model(**given)
        hidden, target = outputs.last_hidden_state, given.get("shift_labels")
        if target is None:
            target = nn.functional.pad(labels, (0, 1), value=ignored)[..., 1:]
        loss = losses.linear_cross_entropy(
            hidden.flatten(0, -2),
            self.lm_head.weight,
            target.flatten().to(hidden.device),
            self.lm_head.bias,
            ignored=ignored,
            soft_cap=self.config.final_logit_softcapping if family.is_sandwich else None,
            reduction="mean" if count is None else "sum",
        )
        if count is not None:
            loss = loss / (count.to(loss.device) if isinstance(count, Tensor) else count)
        return CausalLMOutputWithPast(loss=loss, **{k: v for k, v in outputs.items() if k != "last_hidden_state"})

    return forward

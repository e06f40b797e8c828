"""`sw.patch`. A swapped module gets a subclass of its class, so its parameters and hooks stay as they are."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any, SupportsIndex

from torch import nn
from transformers import PreTrainedModel

from . import _attention, _forwards
from ._forwards import Family, Forward

Maker = Callable[[Forward, Family], Forward]

_FAMILIES = {
    "llama": Family("Llama"),
    "mistral": Family("Mistral"),
    "qwen2": Family("Qwen2"),
    "qwen3": Family("Qwen3"),
    "gemma": Family("Gemma", is_gemma=True),
    "gemma2": Family("Gemma2", is_gemma=True, is_sandwich=True),
    "gemma3_text": Family("Gemma3", is_gemma=True, is_sandwich=True),
}

# By the end of the class's name.
_SWAPS: dict[str, tuple[Maker, str]] = {
    "ForCausalLM": (_forwards.language_model, "cross entropy in chunks"),
    "DecoderLayer": (_forwards.layer, "norms with residual adds"),
    "Attention": (_attention.attention, "rotary embedding and decoding by groups"),
    "MLP": (_forwards.perceptron, "gated activation"),
    "RMSNorm": (_forwards.norm, "RMS norm"),
}


def _new_module(base: Any, kind: str, family: Family) -> Any:
    return base.__new__(_subclass(base, kind, family))


@functools.cache
def _subclass(base: Any, kind: str, family: Family) -> Any:
    """It has the names and the signature of its base, which `transformers` reads and saves."""

    def reduce(self: Any, _: SupportsIndex) -> tuple[Any, ...]:
        return _new_module, (base, kind, family), self.__getstate__()

    forward = functools.wraps(base.forward)(_SWAPS[kind][0](base.forward, family))
    members = {"forward": forward, "unpatched_class": base, "__module__": base.__module__, "__reduce_ex__": reduce}
    return type(base.__name__, (base,), members)


def _class_of(module: Any) -> Any:
    return vars(type(module)).get("unpatched_class", type(module))


def _refusal(path: str, why: str) -> ValueError:
    return ValueError(f"Stridewise: patch(): {path or 'the model'} {why}")


def _is_wrapped(module: Any) -> bool:
    """Accelerate's `unwrap_model` leaves the class's own `forward` bound to the instance, which does not count."""
    if "forward" not in vars(module):
        return False
    bound = getattr(module.forward, "__func__", None)
    return bound is not inspect.unwrap(type(module).forward, stop=lambda each: each is bound)


def _set_class(module: Any, new: Any) -> None:
    if not _is_wrapped(module):
        vars(module).pop("forward", None)
    module.__class__ = new


def _check(path: str, module: Any, family: Family, kind: str) -> None:
    own, expected = _class_of(module), family.prefix + kind
    if kind == "ForCausalLM":  # a subclass will do, if it has no forward of its own
        own = next(each for each in own.__mro__ if "forward" in vars(each))
    if own.__name__ != expected or not own.__module__.startswith("transformers.models."):
        advice = "pass loss=False" if kind == "ForCausalLM" else "if a library has wrapped it, patch the model first"
        raise _refusal(path, f"is a {own.__module__}.{own.__name__}, not the {expected} of transformers; {advice}")
    if _is_wrapped(module) or inspect.unwrap(own.forward).__module__ != own.__module__:
        raise _refusal(path, "has had its forward replaced; patch the model first, and keep it on one device")
    if kind == "MLP" and type(module.act_fn) not in _forwards.GATES:
        raise _refusal(path, f"has the activation {type(module.act_fn).__name__}; expected SiLU or GELU")
    if kind == "Attention" and not _attention.has_usual_rotation(own.forward):
        raise _refusal(path, "rotates its heads in an unknown way, or has had apply_rotary_pos_emb replaced")


def _find_model(given: Any) -> Any:
    """The outermost, which may be within a wrapper such as PEFT's or DistributedDataParallel."""
    modules = given.modules() if isinstance(given, nn.Module) else ()
    model = next((each for each in modules if isinstance(each, PreTrainedModel)), None)
    if model is None:
        raise TypeError(f"Stridewise: patch() takes a model of transformers, but was given a {type(given).__name__}")
    if model.config.model_type not in _FAMILIES:
        known = ", ".join(_FAMILIES)
        raise _refusal(type(model).__name__, f"has the architecture {model.config.model_type!r}; it knows {known}")
    return model


def _kinds(model: Any, family: Family, loss: bool) -> dict[Any, str]:
    """Of the modules to swap."""
    kinds = {model: "ForCausalLM"} if loss and hasattr(model, "lm_head") else {}
    norms = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if family.is_sandwich else [])]
    for layer in model.base_model.layers:
        kinds[layer] = "DecoderLayer"
        parts = {"self_attn": "Attention", "mlp": "MLP", "self_attn.q_norm": "RMSNorm", "self_attn.k_norm": "RMSNorm"}
        parts |= {f"{each}_layernorm": "RMSNorm" for each in norms}
        kinds |= {each: parts[name] for name, each in layer.named_modules() if name in parts}
    return {**kinds, model.base_model.norm: "RMSNorm"}


class Patch:
    """What `patch` has done to a model."""

    swapped: dict[str, str]
    """For each module's name, as in `named_modules()`, what it now runs."""

    def __init__(self, title: str, modules: dict[str, Any], swapped: dict[str, str]) -> None:
        self._title, self._modules, self.swapped = title, modules, swapped

    def __repr__(self) -> str:
        counts = [f"{what} ({count})" for what, count in Counter(self.swapped.values()).items()]
        return f"Swapped in {self._title}: {', '.join(counts) or 'nothing'}"

    def undo(self) -> None:
        """Gives each module its own class again."""
        for path, module in self._modules.items():
            if _is_wrapped(module) or hasattr(_class_of(module), "unpatched_class"):
                raise ValueError(
                    f"Stridewise: undo(): {path or 'the model'} has been wrapped since; unwrap it first, "
                    "as Accelerate's unwrap_model(model, keep_fp32_wrapper=False) does"
                )
        for module in self._modules.values():
            _set_class(module, _class_of(module))
        self._modules, self.swapped = {}, {}


def patch(model: Any, *, loss: bool = True) -> Patch:
    """Swaps fused operators into this Llama, Mistral, Qwen or Gemma. With `loss`, a training step gives no logits."""
    found = _find_model(model)
    family = _FAMILIES[found.config.model_type]
    kinds = _kinds(found, family, loss)
    modules = {path: each for path, each in model.named_modules() if each in kinds}
    for path, each in modules.items():
        _check(path, each, family, kinds[each])
    if not loss:
        _set_class(found, _class_of(found))
    for each, kind in kinds.items():
        _set_class(each, _subclass(_class_of(each), kind, family))
    return Patch(type(found).__name__, modules, {path: _SWAPS[kinds[each]][1] for path, each in modules.items()})

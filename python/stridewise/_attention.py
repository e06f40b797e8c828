"""A patched attention module runs its class's own code, with our rotation and our backends among its globals."""

import inspect
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from . import _layers

_ROTATION, _BACKENDS = "apply_rotary_pos_emb", "ALL_ATTENTION_FUNCTIONS"


def _attend(module: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, **settings: Any) -> Any:
    """Given a mask, `transformers` copies the whole cache for each head that shares it.

    With one token, such heads can be the rows of one head instead, since they have one mask.
    """
    (batch, heads, tokens, width), (_, groups, length, _) = queries.shape, keys.shape
    is_shared = mask is not None and groups < heads and tokens == 1 and mask.shape[1:] == (1, 1, length)
    if not is_shared or settings.get("position_bias") is not None:
        return sdpa_attention_forward(module, queries, keys, values, mask, **settings)
    rows = queries.reshape(batch, groups, heads // groups, width)
    dropout, scale = settings.get("dropout", 0.0), settings.get("scaling")
    attended = scaled_dot_product_attention(rows, keys, values, mask, dropout, scale=scale)
    return attended.reshape(batch, 1, heads, values.shape[-1]), None


class _Backends(AttentionInterface):  # type: ignore[misc]
    """Those that are registered, with ours in the place of the usual one."""

    def __init__(self, registered: Any) -> None:
        super().__init__()
        self._registered = registered

    def __getitem__(self, name: str) -> Any:
        found = self._registered[name]
        return _attend if found is sdpa_attention_forward else found


def has_usual_rotation(forward: Any) -> bool:
    """If the package `kernels` is installed, it has wrapped that function in a module."""
    body = inspect.unwrap(forward)
    if _ROTATION not in body.__code__.co_names:
        return False
    rotation = body.__globals__[_ROTATION]
    owner = rotation.__globals__.get("__name__", "") if inspect.isfunction(rotation) else type(rotation).__module__
    return owner.partition(".")[0] in ("transformers", "kernels")


def _with_our_globals(original: Any) -> Callable[..., Any]:
    scope, cells = original.__globals__, original.__closure__
    if inner := getattr(original, "__wrapped__", None):
        cells = tuple(CellType(_with_our_globals(inner)) if each.cell_contents is inner else each for each in cells)
    else:
        scope = {**scope, _ROTATION: _layers.rotate, _BACKENDS: _Backends(scope[_BACKENDS])}
        del scope["__name__"]  # by which torch.compile would find the module's own globals
    forward = FunctionType(original.__code__.replace(), scope, "forward", original.__defaults__, cells)
    forward.__kwdefaults__ = original.__kwdefaults__
    return forward


def attention(original: Any, _: Any) -> Callable[..., Any]:
    if not has_usual_rotation(original):
        return original  # type: ignore[no-any-return]
    ours, body = _with_our_globals(original), inspect.unwrap(original)
    module = sys.modules[body.__module__]
    copied = [(name, vars(module)[name]) for name in body.__code__.co_names if name in vars(module)]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_current = all(getattr(module, name) is each for name, each in copied)
        return (ours if is_current else original)(self, *args, **kwargs)

    return forward

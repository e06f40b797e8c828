"""An optimiser for PyTorch that steps all parameters in a few launches. docs/models.md explains it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

import stridewise as sw

from ._per_dtype import FLOATS

__all__ = ["AdamW"]

_WORD = 0xFFFFFFFF


def _noise(step: sw.Array) -> tuple[sw.Array, sw.Array]:
    """Two numbers in (0, 1), from a hash of the step and the position. So replicas of a model round alike."""
    x = (sw.index() + sw.cast(step, "int64") * 0x3C6EF35F) & _WORD
    x = ((x ^ x >> 16) * 0x21F0AAAD) & _WORD
    x = ((x ^ x >> 15) * 0x735A2D97) & _WORD
    x = x ^ x >> 15
    return ((x >> 16) + 0.5) * 2.0**-16, ((x & 0xFFFF) + 0.5) * 2.0**-16


def _rounded(x: sw.Array, dtype: Any, uniform: sw.Array) -> sw.Array:
    """One of the two numbers of that dtype around x, so that the mean is x."""
    limits, near = torch.finfo(dtype), sw.cast(x, dtype)
    # From 0.625 to 1.25 units in the last place, which rounds to one.
    unit = sw.maximum(abs(near) * (0.625 * limits.eps), limits.smallest_normal * limits.eps)
    far = sw.cast(near + sw.copysign(unit, x - near), dtype)
    return sw.where(uniform * abs(far - near) < abs(x - near), far, near)


@sw.op
def _corrected(step: sw.Array, rate: sw.Array, log_beta1: float, log_beta2: float, eps: float) -> tuple[sw.Array, ...]:
    """Folds the bias corrections into the rate and `eps`, once for each parameter and not for each element."""
    root = sw.sqrt(-sw.expm1(step * log_beta2))
    return rate * root / -sw.expm1(step * log_beta1), eps * root


def _update(rounded_to: Any) -> sw.Operator:
    @sw.op
    def adamw(
        parameter: sw.Array,
        gradient: sw.Array,
        first: sw.Array,
        second: sw.Array,
        size: sw.Array,
        eps: sw.Array,
        rate: sw.Array,
        factor: sw.Array,
        beta1: float,
        beta2: float,
        decay: float,
        least_ratio: float,
        step: sw.Array | None,
    ) -> None:
        scaled = gradient * factor
        # A second moment that has underflowed its array was at least what the first implies.
        old_second = sw.where(second == 0, least_ratio * first * first, second)
        mean, square = beta1 * first + (1 - beta1) * scaled, beta2 * old_second + (1 - beta2) * scaled * scaled
        new = parameter * (1 - rate * decay) - size * sw.fast.divide(mean, sw.sqrt(square) + eps)
        if rounded_to is not None and step is not None:
            u, v = _noise(step)
            new, mean, square = (_rounded(x, rounded_to, own) for x, own in ((new, u), (mean, v), (square, v)))
        parameter[...], first[...], second[...] = new, mean, square

    return adamw


_UPDATE = _update(None)
_STOCHASTIC_UPDATES = {dtype: _update(dtype) for dtype in (torch.float16, torch.bfloat16)}


def _least_ratio(beta1: float, beta2: float) -> float:
    """Of the second moment to the square of the first, by Cauchy and Schwarz."""
    return (1 - beta2) * (1 - beta1**2 / beta2) / (1 - beta1) ** 2 if beta1**2 < beta2 else 0.0


def _is_distributed(x: Tensor) -> bool:
    return hasattr(x, "device_mesh")  # which spares all others the import of DTensor


def _gradient_of(parameter: Tensor) -> Tensor:
    gradient = parameter.grad
    if _is_distributed(parameter):
        return gradient.redistribute(placements=parameter.placements)
    return gradient.resolve_conj()


def _flattened(arrays: Sequence[Tensor]) -> Sequence[Tensor]:
    """So that each element has a position of its own along the last axis."""
    if not arrays[0].is_contiguous():
        arrays = [each.permute(arrays[0].dim_order()) for each in arrays]
    return [each.view(-1) for each in arrays] if all(each.is_contiguous() for each in arrays) else arrays


def _total_norm(gradients: Sequence[Tensor]) -> Tensor:
    """In float32 at least. `clip_grad_norm_` rounds each tensor's to its dtype, in which it may overflow."""
    alike = defaultdict(list)
    for each in gradients:
        alike[each.device, each.dtype, _is_distributed(each) and (each.device_mesh, each.placements)].append(each)
    norms = []
    for (_, dtype, sharding), own in alike.items():
        each_norm = torch._foreach_norm(own, 2, dtype=torch.promote_types(dtype, torch.float32))
        norm = torch.linalg.vector_norm(torch.stack(each_norm))
        norms.append((norm.full_tensor() if sharding else norm).to(gradients[0].device))
    return norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms))


def _check_settings(group: dict[str, Any]) -> None:
    for name in "lr", "eps", "weight_decay":
        if not group[name] >= 0:
            raise ValueError(f"Stridewise: AdamW's {name} is {group[name]}; expected 0 or more")
    if len(group["betas"]) != 2 or not all(0 <= each < 1 for each in group["betas"]):
        raise ValueError(f"Stridewise: AdamW's betas are {group['betas']}; expected two, from 0 to less than 1")
    for name in "amsgrad", "differentiable":
        if group.get(name):
            raise ValueError(f"Stridewise: AdamW has no {name}")
    if group.get("max_grad_norm") is not None:
        raise ValueError(
            "Stridewise: AdamW's max_grad_norm is of all the gradients together, so neither a group nor a shard of "
            "ZeroRedundancyOptimizer can have one; give it to AdamW itself, or use clip_grad_norm_"
        )
    if group["weight_decay"] and not group.get("decoupled_weight_decay", True):
        raise ValueError("Stridewise: these settings are Adam's, whose weight decay is not AdamW's")


class AdamW(torch.optim.Optimizer):  # type: ignore[misc]
    """As `torch.optim.AdamW`, with the same state. It can also clip the gradients, and round stochastically."""

    max_grad_norm: float | None
    """If the norm of all the gradients together is greater, a step scales them down to it as it reads them."""
    grad_norm: Tensor | None = None
    """That norm in the last step, before any scaling. It is None without `max_grad_norm`."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        stochastic_rounding: bool = False,
    ) -> None:
        """It is always fused and capturable, whatever `foreach`, `capturable` and `fused` say."""
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"Stridewise: AdamW's max_grad_norm is {max_grad_norm}; expected more than 0, or None")
        self.max_grad_norm = max_grad_norm
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        _check_settings({**defaults, "amsgrad": amsgrad, "differentiable": differentiable})
        super().__init__(params, {**defaults, "stochastic_rounding": stochastic_rounding})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        _check_settings(self.defaults | param_group)
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "max_grad_norm": self.max_grad_norm}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` ends here. What PyTorch's state lacks stays as it was, and its steps may be on the CPU."""
        groups = state["param_groups"]
        for group, before in zip(groups, getattr(self, "param_groups", groups), strict=True):
            _check_settings(group)
            for name in "maximize", "stochastic_rounding":
                group.setdefault(name, before[name])
            for parameter in group["params"]:
                if own := state["state"].get(parameter):
                    own["step"] = torch.as_tensor(own["step"], dtype=torch.float32, device=parameter.device)
        super().__setstate__(state)

    def _arrays_of(self, parameter: Tensor, gradient: Tensor) -> tuple[list[Tensor], Tensor]:
        """The parameter, its gradient and its moments, as plain real tensors; and its count of steps."""
        state = self.state[parameter]
        if not state:
            if parameter.is_cuda and torch.cuda.is_current_stream_capturing():
                raise RuntimeError("Stridewise: AdamW must take a step before its capture, or each replay would be one")
            state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        arrays = [parameter, gradient, state["exp_avg"], state["exp_avg_sq"]]
        if _is_distributed(parameter):
            arrays = [each.to_local() for each in arrays]
        return list(map(torch.view_as_real, arrays)) if parameter.is_complex() else arrays, state["step"]

    def _step_alike(
        self, group: dict[str, Any], parameters: Sequence[Tensor], gradients: Sequence[Tensor], clip: Tensor | None
    ) -> None:
        """They have one device and one dtype."""
        device, dtype = parameters[0].device, parameters[0].dtype.to_real()
        wide = torch.promote_types(dtype, torch.float32)

        def on_device(x: Tensor | float) -> Tensor:
            if isinstance(x, Tensor) and not x.is_cpu:
                return x.to(device, wide).reshape(())
            return torch.full((), float(x), dtype=wide, device=device)

        rate, factor = on_device(group["lr"]), on_device(1 if clip is None else clip)
        betas = [float(each) for each in group["betas"]]
        arrays, steps = zip(*map(self._arrays_of, parameters, gradients), strict=True)
        update = _STOCHASTIC_UPDATES.get(dtype, _UPDATE) if group["stochastic_rounding"] else _UPDATE
        lists = zip(*(arrays if update is _UPDATE else map(_flattened, arrays)), strict=True)
        torch._foreach_add_(steps, 1)
        logs = (math.log(each) if each else -math.inf for each in betas)
        sizes, eps = (each.unbind() for each in _corrected(torch.stack(steps).to(wide), rate, *logs, group["eps"]))
        settings = *betas, float(group["weight_decay"]), _least_ratio(*betas)
        factor = -factor if group["maximize"] else factor
        update(*lists, sizes, eps, rate, factor, *settings, None if update is _UPDATE else steps)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Steps each parameter that has a gradient. It returns what `closure` does, which runs first."""
        with torch.enable_grad():
            loss = closure() if closure else None
        alike = defaultdict(list)
        for number, group in enumerate(self.param_groups):
            for each in (each for each in group["params"] if each.grad is not None):
                if each.grad.layout != torch.strided or each.dtype.to_real() not in FLOATS:
                    raise TypeError(f"Stridewise: AdamW has a gradient of {each.grad.layout} and {each.dtype}")
                if self.max_grad_norm is not None and hasattr(each, "_fsdp_flattened"):
                    raise ValueError(
                        "Stridewise: AdamW's max_grad_norm would see only this rank's shards of a "
                        "FullyShardedDataParallel; use that model's clip_grad_norm_, or fully_shard"
                    )
                alike[number, each.device, each.dtype].append(each)

        with torch.no_grad():
            gradients = {key: list(map(_gradient_of, own)) for key, own in alike.items()}
            self.grad_norm = clip = None
            if self.max_grad_norm is not None and alike:
                self.grad_norm = _total_norm([each for own in gradients.values() for each in own])
                clip = (self.max_grad_norm / (self.grad_norm + 1e-6)).clamp(max=1)
            for key, parameters in alike.items():
                self._step_alike(self.param_groups[key[0]], parameters, gradients[key], clip)
        return loss

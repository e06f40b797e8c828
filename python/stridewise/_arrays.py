"""Runs an operator on arrays that are not PyTorch's: NumPy's on the CPU, and any other's through the native adapter."""

import importlib
import random
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from . import _lists, _passes
from ._definition import plan_call, read_definition, traced
from ._dtypes import as_bytes, name_of
from ._evaluate import evaluate
from ._plan import Plan
from ._program import Program
from ._ready import for_cpu

# The module and the function that make a library's array of a result, by the package of that array's type.
TAKERS = {
    "cupy": ("cupy", "from_dlpack"),
    "jax": ("jax.numpy", "from_dlpack"),
    "jaxlib": ("jax.numpy", "from_dlpack"),
    "numba": ("numba.cuda", "as_cuda_array"),
    "numba_cuda": ("numba.cuda", "as_cuda_array"),
}


def is_numpy(array: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(array, numpy.ndarray | numpy.generic)


@lru_cache(maxsize=4096)
def _adapted(plan: Plan) -> Any:
    dtypes = tuple(each.dtype for each in plan.arrays)
    dtypes += tuple(as_bytes(each.dtype) if each.is_side else each.dtype for each in plan.results)
    return _passes.native_call(_passes.Pass(plan), dtypes, (), ()).adapted(plan.title, plan.axes)


def _on_gpu(plan: Plan, arrays: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
    if plan.has_ids:
        raise TypeError(f"Stridewise: {plan.title}() has ids or segments, so on a GPU it takes only PyTorch's tensors")
    if any(each.is_total for each in plan.results):
        raise TypeError(f"Stridewise: {plan.title}() has sw.total, so on a GPU it takes only PyTorch's tensors")
    take: dict[str, Callable[[], Any]] = dict.fromkeys(["array", "seeds", "codes", "scales"], iter(arrays).__next__)
    take["seeded"] = lambda: random.getrandbits(62)
    take_scalar = iter(scalars).__next__
    made = _adapted(plan)(*(take.get(each.kind, take_scalar)() for each in plan.inputs if each.kind != "index"))
    results = list(made) if len(plan.results) > 1 else [made]
    taker = TAKERS.get(type(arrays[0]).__module__.partition(".")[0])
    given = iter(map(getattr(importlib.import_module(taker[0]), taker[1]), results) if taker else results)

    # The adapter gives the codes and the scales in their result's place.
    places = [
        (o,) if each.scales is None else (each.scales - 1, each.scales)
        for o, each in enumerate(plan.results)
        if not each.is_side
    ]
    found = {o: next(given) for own in places for o in own}
    return [found.get(o) for o in range(len(plan.results))]


def _on_cpu(program: Program, plan: Plan, arrays: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
    from ._with_numpy import NumPy

    with NumPy.module.errstate(all="ignore"):  # as on a GPU; and both sides of a `where` are evaluated
        return evaluate(program, plan, NumPy(), arrays, scalars)


def call(
    text: str,
    axes: Sequence[int],
    is_batch_invariant: bool,
    lengths: Sequence[int],
    arrays: Sequence[Any],
    reals: Sequence[float],
    integers: Sequence[int],
) -> list[Any]:
    is_on_cpu = all(map(is_numpy, arrays))
    text = for_cpu(text, reals, integers) if is_on_cpu else text
    run = partial(_on_cpu, traced(read_definition(text))) if is_on_cpu else _on_gpu

    def plan_for(own: Sequence[Any]) -> Plan:
        plan = plan_call(text, axes, is_batch_invariant, [(name_of(each.dtype), tuple(each.shape)) for each in own])
        plan.check_shapes([tuple(each.shape) for each in own])
        if set(plan.quantized) & set(plan.returned):
            raise TypeError(f"Stridewise: {plan.title}() has through=True, which is for PyTorch's gradients")
        for k, each in enumerate(own):
            if is_numpy(each) and hasattr(each, "mask"):
                raise TypeError(f"Stridewise: {plan.title}(): {plan.arrays[k].name} is masked; pass its mask apart")
            if k in plan.updates and is_numpy(each) and not each.flags.writeable:
                raise ValueError(f"Stridewise: {plan.title}() updates {plan.arrays[k].name}, which is read-only")
        return plan

    positions = _lists.at_positions(arrays, lengths)
    plans = _lists.check_each(plan_for, positions, lengths)
    _lists.check_updates(plans[0], lengths)
    scalars = plans[0].scalars(reals, integers)
    return [x for plan, own in zip(plans, positions, strict=True) for x in plan.deliver(own, run(plan, own, scalars))]

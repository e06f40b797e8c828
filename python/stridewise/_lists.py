"""A call that is given lists of arrays runs at each of their positions. Those of one plan may share launches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

from ._plan import Operand, Plan, read_plan

Item = TypeVar("Item")

NO_LIST = -1  # the length of an array that is the same at all positions


def at_positions(arrays: Sequence[Item], lengths: Sequence[int]) -> list[Sequence[Item]]:
    """A list's members are in line among the arrays. With no `lengths`, none is a list."""
    if not lengths:
        return [arrays]
    given = iter(arrays)
    columns = [[next(given)] * max(lengths) if each == NO_LIST else list(islice(given, each)) for each in lengths]
    return list(zip(*columns, strict=True))


def in_line(operands: Sequence[Operand], positions: Sequence[Sequence[Item]]) -> list[Item]:
    """The reverse of that."""
    return [own[k] for k, each in enumerate(operands) for own in (positions if each.is_list else positions[:1])]


def count_positions(plan: Plan, outputs: Sequence[Any]) -> int:
    """A map has outputs for each position, and a reduction an element of each output."""
    return int(outputs[0].shape[0]) if plan.reduces_lists else len(outputs) // len(plan.results)


def check_each(check: Callable[[Item], Any], positions: Sequence[Item], lengths: Sequence[int]) -> list[Any]:
    """What `check` gives for each position. Its errors say which."""
    results = []
    try:
        for each in positions:
            results.append(check(each))
    except (TypeError, ValueError) as refusal:
        if lengths:
            refusal.args = (f"{refusal} (at position {len(results)} of the lists)",)
        raise
    return results


def check_updates(plan: Plan, lengths: Sequence[int]) -> None:
    for k in plan.updates if lengths else ():
        if plan.with_drawn(lengths, lambda: NO_LIST)[k] == NO_LIST:
            raise TypeError(f"Stridewise: {plan.title}() updates {plan.arrays[k].name}, which must be a list too")


@lru_cache(maxsize=4096)
def _for_lists(plan: Plan, are_lists: tuple[bool, ...]) -> Plan:
    given = iter(are_lists)
    inputs = tuple(each._replace(is_list=each.kind == "array" and next(given)) for each in plan.inputs)
    results = tuple(own._replace(is_list=plan.verb == "elementwise") for own in plan.results)
    return read_plan(replace(plan, inputs=inputs, results=results, lean="").text)


def by_plan(plans: Sequence[Plan], lengths: Sequence[int]) -> dict[Plan, list[int]]:
    """Given each position's shared plan, those for lists, with the positions that each takes."""
    groups: dict[Plan, list[int]] = {}
    for position, plan in enumerate(plans):
        groups.setdefault(plan, []).append(position)
    return {_for_lists(plan, tuple(each != NO_LIST for each in lengths)): own for plan, own in groups.items()}

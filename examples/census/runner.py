"""Checks each operation of the gallery, counts its lines and passes, and on a GPU times it."""

import argparse
from collections.abc import Sequence

import torch

from . import SUBJECTS, checking, planning, timing
from .gallery import Operation

COLUMNS = ["operation", "as written", "lines", "launches", "passes", "by hand"]


def row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _report(operation: Operation, plan: planning.Plan, share: float | None, *, as_table: bool) -> str:
    numbers = [operation.lines, plan.launches, plan.passes, operation.by_hand]
    shares = [] if share is None else [f"{share:.2f}"]
    if as_table:
        return row([operation.name, operation.form, *numbers, *shares])
    return f"  {operation.name:<42}" + "".join(f"{each:>10}" for each in [*numbers, *shares])


def _heading(title: str, columns: list[str], *, as_table: bool) -> str:
    if as_table:
        return f"\n### {title}\n\n{row(columns)}\n{row(['---'] * 2 + ['---:'] * len(columns[2:]))}"
    return f"\n{title:<44}" + "".join(f"{each:>10}" for each in columns[2:])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("examples/run census", description=__doc__)
    parser.add_argument("words", nargs="*", help="keeps the operations with one of these in their name or subject")
    parser.add_argument("--table", action="store_true", help="prints the tables of docs/census.md")
    parser.add_argument("--explain", action="store_true", help="prints each operation's kernels too")
    options = parser.parse_args(arguments)
    has_gpu = torch.cuda.is_available()

    def is_wanted(*names: str) -> bool:
        return any(word.lower() in name.lower() for word in options.words or [""] for name in names)

    chosen = {each.title: [x for x in each.operations if is_wanted(x.name, each.title)] for each in SUBJECTS}
    if not any(chosen.values()):
        parser.error(f"no operation or subject has {' or '.join(options.words)} in its name")
    are_level = []
    for title, operations in chosen.items():
        if operations:
            print(_heading(title, COLUMNS + ["share"] * has_gpu, as_table=options.table))
        for operation in operations:
            checking.check(operation, "cuda" if has_gpu else "cpu")
            plan, share = planning.plan(operation), timing.share(operation) if has_gpu else None
            print(_report(operation, plan, share, as_table=options.table), flush=True)
            if options.explain:
                print(plan.text)
            are_level.append(plan.passes <= operation.by_hand)

    print(f"\n{sum(are_level)} of {len(are_level)} operations take no more passes than a hand-written kernel.")
    if has_gpu:
        print(f"Shares are of a copy at {timing.copy_rate() / 1e9:,.0f} GB/s, on an {torch.cuda.get_device_name()}.")
    else:
        print("Their values were checked on the CPU. Shares of the copy rate need a GPU.")

"""Times Stridewise beside PyTorch, torch.compile, JAX, CUB and Liger on this machine's GPU."""

import argparse
import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import binding
import formats
import from_python
import indices
import jit
import lists
import measure
import operators
import overheads
import report
import scans
import selection
import sweeps
import timers
import training
import workloads
from report import Row
from training import Training
from workloads import Workload

JIT_ROWS = {"jit_new": jit.jit_new, "jit_cached": jit.jit_cached}
BUILD_ROWS = {
    "build_elementwise": ("elementwise", "thrust"),
    "build_reduce": ("reduce", "cub"),
    "build_torch_op": ("torch_op", "torch_extension"),
}
BESIDE_PYTORCH: dict[str, Callable[[ctypes.CDLL, set[str]], measure.Measurement]] = {
    work.id: partial(formats.measure, work) for work in formats.WORKLOADS
}
BESIDE_PYTORCH |= {work.id: partial(indices.measure, work) for work in indices.WORKLOADS}
BESIDE_PYTORCH |= {work.id: partial(scans.measure, work) for work in scans.WORKLOADS}
BESIDE_PYTORCH |= selection.WORKLOADS
OTHER_IDS = [*lists.WORKLOADS, *BESIDE_PYTORCH, "host_call", "torch_call", *JIT_ROWS, *from_python.ROWS, *BUILD_ROWS]
TRAINING = [*operators.WORKLOADS, *from_python.WORKLOADS]


def progress(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)


def measure_rows(
    works: Sequence[Workload], steps: Sequence[Training], others: Sequence[str], peers: set[str], *, is_queued: bool
) -> Iterator[Row]:
    native_ids = [name for name in (*lists.WORKLOADS, *BESIDE_PYTORCH) if name in others]
    progress("building")
    with ThreadPoolExecutor() as pool:
        if "torch_call" in others:  # a training row builds its operator when it needs it
            pool.submit(training.compiled_ahead)
        if works or native_ids or "host_call" in others:
            native, cub = binding.load_libraries()
    if works or native_ids or steps:
        print(report.HEADING, flush=True)
    for work in works:
        yield Row(work.id, *measure.measure(work, native, cub, peers))
    for name in native_ids:
        yield Row(
            name, *(BESIDE_PYTORCH[name](native, peers) if name in BESIDE_PYTORCH else lists.WORKLOADS[name](native))
        )
    for step in steps:
        yield Row(step.id, *training.measure(step, peers, is_queued=is_queued))
    if "host_call" in others:
        yield Row("host_call", None, overheads.host_call(native))
    if "torch_call" in others:
        yield Row("torch_call", None, overheads.torch_call(training.compiled_ahead()))
    for name, seconds in JIT_ROWS.items():
        if name in others:
            yield Row(name, None, seconds())
    if "jit_new" in others:
        progress(f"a process's first compile took {jit.our_seconds()['first']:.2f} s")
    for name, seconds in from_python.ROWS.items():
        if name in others:
            from_python.warm_up()
            yield Row(name, None, seconds())
    for name, (ours, peer) in BUILD_ROWS.items():
        if name in others:
            progress(f"compiling for {name}")
            yield Row(name, None, {"stridewise": binding.compile_seconds(ours), peer: binding.compile_seconds(peer)})


def make_parser() -> argparse.ArgumentParser:
    known = ", ".join([work.id for work in workloads.ALL] + [step.id for step in TRAINING] + OTHER_IDS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help=f"all by default: {known}; or a sweep's families or rows")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument(
        "--queued",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="leave the host's time out of the training rows",
    )
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument("--sweep", type=int, metavar="SEED", help="run random shapes in place of the usual rows")
    rows.add_argument("--sizes", action="store_true", help="run series of sizes and row lengths, with no peers")
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument("--tuned", action="store_true", help="give torch.compile max-autotune too")
    peers.add_argument("--alone", action="store_true", help="leave out the peers that take long to compile")
    peers.add_argument("--invariant", action="store_true", help="time our own batch-invariant call as the only peer")
    return parser


def main() -> None:
    parser = make_parser()
    options = parser.parse_args()
    works, steps, others, peers = workloads.ALL, TRAINING, OTHER_IDS, {"eager", "cub", "compile", "jax"}
    if options.sweep is not None:
        works, steps = list(sweeps.random_shapes(options.sweep)), list(sweeps.random_training(options.sweep))
        others, peers = [], {"eager", "compile"}
    if importlib.util.find_spec("liger_kernel"):
        peers.add("liger")
    if options.sizes:
        works, steps, others, peers = list(sweeps.series_of_sizes()), [], [], set()
    if options.tuned:
        peers.add("max-autotune")
    if options.alone:
        peers -= {"compile", "jax", "liger"}
    if options.invariant:
        steps, others, peers = [], [], {"invariant"}

    if ids := set(options.ids):
        works = [work for work in works if ids & {work.id, work.family}]
        steps = [step for step in steps if ids & {step.id, step.family}]
        others = [name for name in others if name in ids]
    chosen: list[Workload | Training] = [*works, *steps]
    if unknown := ids - {*others, *(work.id for work in chosen), *(work.family for work in chosen)}:
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    has_gpu = torch.cuda.is_available()
    if not has_gpu and (chosen or not set(others) <= set(BUILD_ROWS)):
        parser.error(f"PyTorch finds no GPU; only {', '.join(BUILD_ROWS)} run without one")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with PyTorch
    gpu = torch.cuda.get_device_name() if has_gpu else None
    copy_gbps = timers.copy_bytes_per_second() / 1e9 if has_gpu else None
    if has_gpu:
        print(f"{gpu}: a device copy runs at {copy_gbps:.0f} GB/s", flush=True)
    drawn = {work.id: f"  {work.describe()}" for work in chosen if options.sweep is not None}
    rows = []
    for row in measure_rows(works, steps, others, peers, is_queued=options.queued):
        print(row.line(copy_gbps) + drawn.get(row.id, ""), flush=True)
        rows.append(row)
        if options.json:  # after each row, so that an interrupted run keeps what it has
            report.write_json(options.json, gpu, copy_gbps, rows)
    if options.sweep is not None and copy_gbps:
        print(*report.shares_by_family(rows, copy_gbps), sep="\n")
    if options.sizes:
        print("\n".join(report.dips(rows)) or "no dips")


if __name__ == "__main__":
    main()

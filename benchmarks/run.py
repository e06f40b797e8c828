"""Times Stridewise beside PyTorch, torch.compile, JAX and CUB on this machine's GPU."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

import binding
import jit
import lists
import measure
import training
import workloads

LIBRARIES = ["stridewise", "eager", "compile", "jax", "cub"]
BANDWIDTH_ROWS = {"elementwise": workloads.ELEMENTWISE, "reduce": workloads.REDUCTIONS, "rowwise": workloads.ROWS}
JIT_ROWS = {"jit_new": jit.jit_new, "jit_cached": jit.jit_cached}
BUILD_ROWS = {
    "build_elementwise": ("elementwise", "thrust"),
    "build_reduce": ("reduce", "cub"),
    "build_torch_op": ("torch_op", "torch_extension"),
}


@dataclass
class Row:
    id: str
    bytes: int | None
    seconds: dict[str, float]
    peak_bytes: dict[str, int] | None = None

    def line(self, copy_gbps: float | None) -> str:
        ours = self.seconds["stridewise"]
        peer_seconds, peer = min((time, name) for name, time in self.seconds.items() if name != "stridewise")
        if self.bytes is None or copy_gbps is None:
            return f"{self.id:<20}{ours:>9.3g} s, {ours / peer_seconds:.2f} of {peer}'s {peer_seconds:.3g} s"
        rates = {name: self.bytes / time / 1e9 for name, time in self.seconds.items()}
        cells = "".join(f"{rates[name]:>11.0f}" if name in rates else " " * 11 for name in LIBRARIES)
        peaks = "".join(f"  {name} {peak:,} B" for name, peak in (self.peak_bytes or {}).items())
        return f"{self.id:<20}{cells}{rates['stridewise'] / copy_gbps:>7.3f}{peer_seconds / ours:>7.3f}{peaks}"


def progress(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)


def measure_rows(ids: Sequence[str], tuned: bool) -> Iterator[Row]:
    chosen = [(library, work) for library, rows in BANDWIDTH_ROWS.items() for work in rows if work.id in ids]
    chosen_lists = [name for name in lists.WORKLOADS if name in ids]
    chosen_training = [work for work in training.WORKLOADS if work.id in ids]
    progress("building")
    with ThreadPoolExecutor() as pool:
        if chosen_training or "torch_call" in ids:
            operators = pool.submit(training.load_operators)
        if chosen or chosen_lists:
            libraries = binding.load_libraries([*{library for library, _ in chosen}, "cub", "lists"])
    if chosen or chosen_lists or chosen_training:
        print(f"{'GB/s':<20}{''.join(f'{name:>11}' for name in LIBRARIES)}  share   lead", flush=True)
    for library, work in chosen:
        yield Row(work.id, *measure.measure(work, libraries[library], libraries["cub"], tuned))
    for name in chosen_lists:
        yield Row(name, *lists.WORKLOADS[name](libraries["lists"]))
    for step in chosen_training:
        yield Row(step.id, *training.measure(step, operators.result(), tuned))
    if "torch_call" in ids:
        yield Row("torch_call", None, training.torch_call(operators.result()))
    for name, seconds in JIT_ROWS.items():
        if name in ids:
            yield Row(name, None, seconds())
    if "jit_new" in ids:
        progress(f"a process's first compile took {jit.our_seconds()['first']:.2f} s")
    for name, (ours, peer) in BUILD_ROWS.items():
        if name in ids:
            progress(f"compiling for {name}")
            yield Row(name, None, {"stridewise": binding.compile_seconds(ours), peer: binding.compile_seconds(peer)})


def main() -> None:
    known = [work.id for rows in BANDWIDTH_ROWS.values() for work in rows] + [*lists.WORKLOADS]
    known += [*(work.id for work in training.WORKLOADS), "torch_call", *JIT_ROWS, *BUILD_ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", metavar="ID", help=f"all by default: {', '.join(known)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--tuned", action="store_true", help="give torch.compile max-autotune too")
    options = parser.parse_args()
    ids = options.ids or known
    if unknown := [name for name in ids if name not in known]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    has_gpu = torch.cuda.is_available()
    if not has_gpu and not set(ids) <= set(BUILD_ROWS):
        parser.error(f"PyTorch finds no GPU; only {', '.join(BUILD_ROWS)} run without one")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with PyTorch
    gpu = torch.cuda.get_device_name() if has_gpu else None
    copy_gbps = measure.copy_bytes_per_second() / 1e9 if has_gpu else None
    if has_gpu:
        print(f"{gpu}: a device copy runs at {copy_gbps:.0f} GB/s", flush=True)
    rows = []
    for row in measure_rows(ids, options.tuned):
        print(row.line(copy_gbps), flush=True)
        rows.append({key: value for key, value in asdict(row).items() if key != "peak_bytes" or value})
        if options.json:  # after each row, so that an interrupted run keeps what it has
            options.json.write_text(
                json.dumps({"gpu": gpu, "copy_gbps": copy_gbps, "rows": rows}, indent=1) + "\n", "utf-8"
            )


if __name__ == "__main__":
    main()

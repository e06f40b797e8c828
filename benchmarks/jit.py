"""Times run-time compilation: from a functor's text to the end of its first call, beside CuPy's."""

import functools
import importlib
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build" / "benchmarks"


def new_numbers() -> list[int]:
    """Constants for functors that no cache has seen, not even the driver's."""
    return random.sample(range(2, 1 << 24), 8)


@functools.cache
def build() -> Path:
    toolkit = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
    program = BUILD / "jit"
    BUILD.mkdir(parents=True, exist_ok=True)
    includes = [f"-I{folder}" for folder in (HERE.parent / "include", toolkit / "include", toolkit / "include/cccl")]
    libraries = [f"-L{toolkit / 'lib64'}", f"-Wl,-rpath,{toolkit / 'lib64'}", "-lnvrtc", "-lcudart"]
    subprocess.run(["g++", "-std=c++17", "-O2", *includes, HERE / "jit.cpp", "-o", program, *libraries], check=True)
    return program


def seconds_in_new_process(cache: str, numbers: Sequence[int]) -> list[float]:
    output = subprocess.check_output([build(), cache, *map(str, numbers)], text=True)
    return [float(line) for line in output.split()]


@functools.cache
def our_seconds() -> dict[str, float]:
    """A process's first functor, and the median of its later ones: compiled, and then read from the disk.

    Without a GPU these leave out loading and running the kernel.
    """
    numbers = new_numbers()
    with tempfile.TemporaryDirectory() as cache:
        first, *new = seconds_in_new_process(cache, numbers)
        first_cached, *cached = seconds_in_new_process(cache, numbers)
    return {
        "first": first,
        "new": statistics.median(new),
        "first_cached": first_cached,
        "cached": statistics.median(cached),
    }


@functools.cache
def cupy_seconds() -> float:
    """The median for a new kernel after the first. It needs a GPU."""
    cupy = importlib.import_module("cupy")
    x = cupy.zeros(1024, dtype="float32")
    seconds = []
    for number in new_numbers():
        start = time.perf_counter()
        cupy.ElementwiseKernel("T x", "T y", f"y = x * x + {number}", f"square_{number}")(x, x)
        cupy.cuda.Device().synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def jit_new() -> dict[str, float]:
    return {"stridewise": our_seconds()["new"], "cupy": cupy_seconds()}


def jit_cached() -> dict[str, float]:
    return {"stridewise": our_seconds()["cached"], "cupy": cupy_seconds()}


if __name__ == "__main__":
    for name, value in our_seconds().items():
        print(f"{name:<14}{1e3 * value:>9.2f} ms")

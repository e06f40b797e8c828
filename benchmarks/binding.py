"""Builds the C++ side of the benchmark, and calls it on PyTorch's tensors."""

import ctypes
import resource
import subprocess
import sysconfig
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import ClassVar

import torch
from torch.utils import cpp_extension

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parent / "include"
BUILD = HERE.parent / "build" / "benchmarks"


class Tensor(ctypes.Structure):
    _fields_: ClassVar = [
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 4),
        ("strides", ctypes.c_int64 * 4),
    ]


class Call(ctypes.Structure):
    _fields_: ClassVar = [
        ("stream", ctypes.c_void_p),
        ("tensor_count", ctypes.c_int64),
        ("tensors", ctypes.POINTER(Tensor)),
        ("axis_count", ctypes.c_int64),
        ("axes", ctypes.POINTER(ctypes.c_int64)),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("is_batch_invariant", ctypes.c_bool),
    ]


def nvcc(*arguments: str | Path) -> None:
    BUILD.mkdir(parents=True, exist_ok=True)
    subprocess.run(["nvcc", "-O3", "-I", INCLUDE, *arguments], check=True)


def compile_native(source: Path) -> Path:
    major, minor = torch.cuda.get_device_capability()
    result = BUILD / f"{source.stem}.sm_{major}{minor}.o"
    newest = max(path.stat().st_mtime for folder in (INCLUDE, source.parent) for path in folder.rglob("*"))
    if not result.exists() or result.stat().st_mtime < newest:
        nvcc(f"-arch=sm_{major}{minor}", "-c", "-Xcompiler=-fPIC", source, "-o", result)
    return result


@cache
def load_libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """Ours, and CUB's with the same symbols."""
    names = [
        "cub",
        "elementwise",
        "reduce",
        "rowwise",
        "lists",
        "formats",
        "indices",
        "scans",
        "selection",
        "overheads",
    ]
    with ThreadPoolExecutor() as pool:
        cub, *ours = pool.map(compile_native, [HERE / "native" / f"{name}.cu" for name in names])
    nvcc("-shared", *ours, "-o", BUILD / "stridewise.so")
    nvcc("-shared", cub, "-o", BUILD / "cub.so")
    return ctypes.CDLL(str(BUILD / "stridewise.so")), ctypes.CDLL(str(BUILD / "cub.so"))


def bind(
    library: ctypes.CDLL,
    symbol: str,
    tensors: Sequence[torch.Tensor],
    axes: Sequence[int],
    scratch: torch.Tensor | None = None,
    *,
    is_batch_invariant: bool = False,
) -> Callable[[], None]:
    """A call on whichever stream is current when it is made. The tensors must outlive it."""
    function = getattr(library, symbol)
    function.restype = ctypes.c_char_p
    described = (Tensor * len(tensors))(*[Tensor(t.data_ptr(), t.dim(), tuple(t.shape), t.stride()) for t in tensors])
    call = Call(None, len(tensors), described, len(axes), (ctypes.c_int64 * len(axes))(*axes))
    call.is_batch_invariant = is_batch_invariant
    if scratch is not None:
        call.scratch, call.scratch_bytes = scratch.data_ptr(), scratch.nbytes

    def run() -> None:
        call.stream = torch.cuda.current_stream().cuda_stream
        if message := function(ctypes.byref(call)):
            raise RuntimeError(message.decode())

    return run


def compile_seconds(name: str) -> float:
    """The processor time that nvcc takes over one file."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    folders = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
    torch_flags = ["-std=c++20", *cpp_extension.COMMON_NVCC_FLAGS, *(f"-isystem={folder}" for folder in folders)]
    source = HERE / "build_time" / f"{name}.cu"
    if name == "torch_extension":  # as a file of ours, this one line would cost the linter a minute
        BUILD.mkdir(parents=True, exist_ok=True)
        source = BUILD / source.name
        source.write_text("#include <torch/extension.h>\n", "utf-8")
    before = spent()
    nvcc(
        *(torch_flags if name.startswith("torch") else []),
        "-arch=sm_90",
        "-c",
        source,
        "-o",
        BUILD / f"{name}.o",
    )
    return spent() - before

"""Finds NVRTC and CUDA's headers, in NVIDIA's wheels or in a Toolkit."""

import importlib
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

INCLUDE = Path(__file__).parent / "include"
ADVICE = 'pip install "stridewise[cu13]", or "stridewise[cu12]" beside a PyTorch or a driver for CUDA 12'


def native() -> ModuleType:
    return importlib.import_module("._native", __package__)


@cache
def compiler() -> Any:
    from cuda import pathfinder

    try:
        nvrtc = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except pathfinder.DynamicLibNotFoundError as missing:
        raise RuntimeError(f"Stridewise: a GPU operator needs NVRTC; {ADVICE}") from missing
    folders = {each: pathfinder.find_nvidia_header_directory(each) for each in ("cudart", "cccl", "curand")}
    if not folders["cudart"] or not folders["cccl"]:
        raise RuntimeError(f"Stridewise: a GPU operator needs the headers of CUDA and CCCL; {ADVICE}")
    for_random_bits = [f"--include-path={folders['curand']}"] if folders["curand"] else []
    return native().Compiler(nvrtc, [INCLUDE, folders["cudart"], folders["cccl"]], for_random_bits)


def statistics() -> dict[str, int]:
    """How many programs this process has `compiled`, and how many it has `read_from_disk`."""
    return dict(zip(("compiled", "read_from_disk"), compiler().statistics(), strict=True))

"""Where Stridewise's headers and its CMake package are."""

from pathlib import Path


def get_include() -> str:
    """The folder to give a compiler with -I."""
    return str(Path(__file__).parent / "include")


def get_cmake_dir() -> str:
    """The value for `stridewise_DIR`, with which `find_package(stridewise)` finds this copy."""
    return str(Path(__file__).parent / "share" / "cmake" / "stridewise")

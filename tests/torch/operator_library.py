"""The library that is built from operators/, and the fixtures that say where its operators run."""

import os

import pytest
import torch

torch.ops.load_library(os.environ["STRIDEWISE_OPERATORS_LIBRARY"])

needs_gpu = pytest.mark.skipif(
    not torch.cuda.is_available() and os.environ.get("STRIDEWISE_REQUIRE_GPU") != "1", reason="there is no GPU"
)
ahead = torch.ops.ahead


class Late:
    """The same operators from the run-time compiler."""

    def __getattr__(self, name):
        if not hasattr(torch.ops.late, name):
            ahead.define_late(name)
        return getattr(torch.ops.late, name)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu), pytest.param("late", marks=needs_gpu)])
def place(request):
    """The operators, and their device."""
    return (Late(), "cuda") if request.param == "late" else (ahead, request.param)

import ctypes
import os
from pathlib import Path

import pytest
import torch

# Inductor would otherwise build and run a probe for each of the processor's vector extensions.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"


def cuda_or_skip():
    if not torch.cuda.is_available():
        if os.environ.get("STRIDEWISE_REQUIRE_GPU") == "1":
            pytest.fail("there is no GPU")
        pytest.skip("there is no GPU")
    return torch.device("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return cuda_or_skip() if request.param == "cuda" else torch.device("cpu")


@pytest.fixture
def cuda():
    return cuda_or_skip()


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """New memory holds NaN, so an element that is not written shows."""
    torch.manual_seed(0)
    torch.compiler.reset()
    allocator = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    ctypes.c_bool.in_dll(allocator, "FLAGS_caffe2_cpu_allocator_do_junk_fill").value = True
    if torch.cuda.is_available():
        # These go back to the allocator's pools of small and large blocks, which hand them out again.
        torch.cuda.empty_cache()
        blocks = [torch.full([size], 255, dtype=torch.uint8, device="cuda") for size in [1 << 20] * 8 + [1 << 29]]
        del blocks

import os

import pytest
import torch

# These caches know an operator by its name, and would keep the shapes of an earlier build.
os.environ["TORCHINDUCTOR_FX_GRAPH_CACHE"] = os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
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
    """In deterministic mode PyTorch fills new tensors with NaN, so an element that is not written shows."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.compiler.reset()

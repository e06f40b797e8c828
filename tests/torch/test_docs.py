"""The operators of docs/pytorch.md and docs/jit.md, called forward and backward; and torch.compile's disk cache."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.cpp_extension import CUDA_HOME, load_inline

ROOT = Path(__file__).resolve().parents[2]
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(
    not HAS_GPU and os.environ.get("STRIDEWISE_REQUIRE_GPU") != "1", reason="there is no GPU"
)
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
dtypes = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)

AFTER_PYTORCH_MD = """
// Defines `changing::best` as one version of it or the next.
void define_best(bool is_index) {
  static torch::Library library(torch::Library::FRAGMENT, "changing", std::nullopt, __FILE__, __LINE__);
  if (is_index) sw::torch::define(library, "best", sw::dtypes<float>, sw::argmax, "x", sw::args::no_derivatives);
  else sw::torch::define(library, "best", sw::dtypes<float>, sw::max, "x", sw::args::no_derivatives);
}

TORCH_LIBRARY(my_verbs, m) { m.def("axpy", axpy).def("norms", norms).def("define_best", define_best); }
"""

AFTER_JIT_MD = """
#include <stridewise/torch/define.hpp>

TORCH_LIBRARY(my_jit, m) {
  sw::torch::define(m, rms_norm());
  sw::torch::define(m, jit::make_op("sum_of_squares", sw::floats, jit::functor(source, "sum_of_squares"), {"x"}));
  sw::torch::define(m, jit::make_op("scale", sw::dtypes<__half>, jit::functor(source, "Scale"), {"x", "by"}));
}
"""


def build(page, more, folder, with_nvcc):
    blocks = re.findall("```cpp\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL)
    source = "".join(blocks) + more
    libraries = f"{CUDA_HOME}/lib64"
    return load_inline(
        f"docs_{page}",
        "" if with_nvcc else source,
        source if with_nvcc else None,
        extra_include_paths=[str(ROOT / "include"), f"{CUDA_HOME}/include/cccl"],
        extra_cuda_cflags=[] if with_nvcc else ["-arch=sm_90"],  # or PyTorch looks for a GPU all the same
        extra_ldflags=["-lnvrtc", f"-Wl,-rpath,{libraries}"],
        build_directory=str(folder),
        with_cuda=True,
        is_python_module=False,
        no_implicit_headers=True,
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build("pytorch", AFTER_PYTORCH_MD, tmp_path_factory.mktemp("pytorch"), with_nvcc=HAS_GPU)


@pytest.fixture(scope="module")
def my(library):
    return torch.ops.my


@pytest.fixture(scope="module")
def my_jit(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRIDEWISE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        build("jit", AFTER_JIT_MD, tmp_path_factory.mktemp("jit"), with_nvcc=False)
        yield torch.ops.my_jit


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(ours, theirs, *inputs):
    """The result has the first input's dtype, and each gradient has its tensor's."""
    exact = [each.detach().double().requires_grad_() for each in inputs]
    inputs = [each.requires_grad_() for each in inputs]
    result, expected = ours(*inputs), theirs(*exact)
    rate = torch.randn_like(result)
    actual = [result, *torch.autograd.grad(result, inputs, rate)]
    wanted = [expected, *torch.autograd.grad(expected, exact, rate.double())]
    for own, other, like in zip(actual, wanted, [inputs[0], *inputs], strict=True):
        assert_close(own, other.to(like.dtype), rtol=max(torch.finfo(like.dtype).eps, 1e-5), atol=1e-4)


def rms_norm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


@devices
@dtypes
def test_axpy(my, dtype, device):
    y, x = torch.randn(2, 5, 8, device=device).to(dtype)
    check(lambda y, x: my.axpy(y, x, 0.5), lambda y, x: y + 0.5 * x, y.clone(), x.clone())
    check(lambda y, x: my.axpy_(y.clone(), x), torch.add, y.clone(), x.clone())


@devices
@dtypes
def test_rms_norm(my, dtype, device):
    for held in (dtype, torch.float32):
        check(my.rms_norm, rms_norm, torch.randn(6, 64, device=device).to(dtype), torch.randn(64).to(device, held))


@devices
@dtypes
def test_dropout(my, dtype, device):
    x = torch.ones(1000, dtype=dtype, device=device, requires_grad=True)
    result = my.dropout(x)
    assert set(result.tolist()) == {0, 2}
    assert_close(torch.autograd.grad(result.sum(), x)[0], result)


@devices
def test_swiglu_and_batch_norm(my, device):
    check(my.swiglu, lambda x: functional.silu(x[:, :4]) * x[:, 4:], torch.randn(3, 8, device=device))
    x, (weight, bias) = torch.randn(4, 3, 2, 5, device=device), torch.randn(2, 3, device=device)
    check(my.batch_norm, lambda x, *rest: functional.batch_norm(x, None, None, *rest, True), x, weight, bias)
    mean, variance = torch.zeros(2, 3, device=device)
    my.batch_norm(x, weight, bias, mean, variance)
    assert_close((10 * variance, 10 * mean), torch.var_mean(x, (0, 2, 3)))


@devices
def test_adamw(my, device):
    lists = [[torch.full([3], value, device=device)] for value in (2.0, -5.0, 0.0, 0.0)]
    my.adamw(*lists, torch.tensor(0.5), torch.tensor(1))
    assert_close(lists[0], [torch.full([3], 2 * (1 - 0.005) + 0.5, device=device)])


@devices
def test_the_verbs(library, device):
    y, x = torch.randn(2, 7, device=device)
    assert_close(torch.ops.my_verbs.axpy(y, x, 3), y + 3 * x)
    each, gradients = torch.full([2], torch.nan, device=device), [y.bfloat16(), x.bfloat16()]
    torch.ops.my_verbs.norms(each, gradients)
    assert_close(each, torch.stack([gradient.float().norm() for gradient in gradients]))


@needs_gpu  # to repay its build
def test_the_run_time_operator_traces_and_refuses_the_cpu(my_jit):
    x = torch.empty(6, 64, dtype=torch.bfloat16, device="meta", requires_grad=True)
    weight = torch.empty(64, device="meta", requires_grad=True)
    result = my_jit.rms_norm(x, weight)
    gradients = torch.autograd.grad(result, (x, weight), result)
    assert [each.dtype for each in (result, *gradients)] == [torch.bfloat16, torch.bfloat16, torch.float32]
    with pytest.raises(RuntimeError, match="runs only on a GPU"):
        my_jit.rms_norm(torch.ones(2, 4), torch.ones(4))


@needs_gpu
@pytest.mark.parametrize("held", [torch.bfloat16, torch.float32], ids=str)
def test_the_run_time_row_functor(my_jit, held):
    check(my_jit.rms_norm, rms_norm, torch.randn(6, 64, device="cuda").bfloat16(), torch.randn(64).to("cuda", held))


@needs_gpu
def test_the_run_time_reducer_and_functor(my_jit):
    x = torch.randn(100, device="cuda").half()
    check(my_jit.sum_of_squares, lambda x: (x * x).sum(), x.clone())
    with torch.autocast("cuda", torch.float16):
        assert_close(my_jit.sum_of_squares(torch.full_like(x, 256)), torch.tensor(6553600.0, device="cuda"))
    assert_close(my_jit.scale(torch.full_like(x, 2.0**-10), torch.tensor(65536.0)), torch.full_like(x, 64))


COMPILE_BEST = """
import sys, torch
torch.ops.load_library(sys.argv[1])
torch.ops.my_verbs.define_best(sys.argv[2] == "argmax")
best = torch.compile(lambda x: torch.ops.changing.best(x) + 1, fullgraph=True)(torch.tensor([1.0, 7.0, 3.0]))
print(best.item(), torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
"""


def test_the_compile_cache_follows_a_change_and_still_serves(library, tmp_path):
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_VEC_ISA_OK": "0"}
    for reducer, value_and_hits in [("max", "8.0 0"), ("argmax", "2 0"), ("max", "8.0 1")]:
        command = [sys.executable, "-c", COMPILE_BEST, library, reducer]
        assert subprocess.check_output(command, env=environment, text=True).strip() == value_and_hits

"""NVRTC compiles an operator's kernels with no GPU, and keeps them on disk."""

import os
import subprocess
import sys
from collections import UserDict

import numpy as np
import pytest
import torch
from cuda import pathfinder

import stridewise as sw
from stridewise import _toolchain

SCRIPT = """
import numpy, stridewise as sw
square = sw.op(lambda x: x * x)
assert square.prepare(80, numpy.zeros(4096, "float16")).startswith("packed")
print(sw.statistics())
"""


def test_a_second_process_reads_what_the_first_prepared(tmp_path):
    def run():
        environment = os.environ | {"STRIDEWISE_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).strip()

    assert run() == "{'compiled': 1, 'read_from_disk': 0}"
    assert run() == "{'compiled': 0, 'read_from_disk': 1}"


@pytest.mark.skipif("STRIDEWISE_HAS_WHEELS" not in os.environ, reason="the package was installed without its extras")
def test_nothing_comes_from_a_toolkit():
    found = [pathfinder.find_nvidia_header_directory(each) for each in ("cudart", "cccl", "curand")]
    for path in [pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path, *found]:
        assert "/nvidia/cu13/" in path


def test_both_passes_of_a_loss_are_explained():
    @sw.op
    def loss(logits, target):
        return sw.logsumexp(logits) - sw.sum(sw.where(sw.index() == target, logits, 0))

    logits = torch.empty(512, 4096, dtype=torch.bfloat16, device="meta", requires_grad=True)
    lines = loss.explain(logits, torch.empty(512, 1, dtype=torch.int64, device="meta")).splitlines()
    assert [each.partition(":")[0] for each in lines] == ["forward", "rows", "backward", "rows"]


def test_text_with_a_member_halves_and_random_bits():
    source = (
        "struct F { int n = 0; float operator()(float a, float b, unsigned bits) const { return a + b * n + bits; } };"
    )
    explained = sw.op(source=source, name="F").explain(
        sw.Part("halves", np.zeros((9, 64), "f4")), sw.random_bits(), n=2
    )
    assert explained.startswith("packed: shape [9, 32]")


def test_text_whose_result_is_too_narrow_for_positions():
    place = sw.op(source="", name="sw::argmax", returns=[sw.Result(dtype="int8")])
    with pytest.raises(ValueError, match="takes positions among 129 terms"):
        place.explain(np.zeros((2, 129), "f4"))


def test_a_step_over_lists_is_prepared_as_one_launch():
    members = [np.zeros(each, "f4") for each in [(3, 8), (100,)]]
    step = sw.op(source="", name="sw::ops::adamw_step", returns=[sw.Result(updates=k) for k in (0, 2, 3)])
    assert [each.partition(":")[0] for each in step.explain(*[members] * 4, 0.1, 1).splitlines()] == ["list"]


def test_a_wide_input_of_rank_0_does_not_narrow_the_packs():
    scaled = sw.op(lambda x, by: sw.cast(x * by, "int8"))
    assert "packs of 16" in scaled.explain(np.zeros(4096, "f2"), np.zeros((), "f4"))


def test_a_reduction_of_lists_is_prepared_as_two_launches():
    members = [np.zeros(each, "f4") for each in [(3, 8), (100,), ()]]
    for norm in sw.op(axes=None)(lambda x: sw.norm(x)), sw.op(source="", name="sw::norm", axes=None):
        assert [each.partition(":")[0] for each in norm.explain(members).splitlines()] == ["list", "merge", "scratch"]


def test_prepare_finds_tensors_in_containers_and_leaves_those_alone():
    class Pair(tuple):
        def __new__(cls, a, b):
            return super().__new__(cls, (a, b))

    x, seen = torch.ones(2, 3), []
    given = UserDict(peak=x.max(0), nested=[{"x": x}], pair=Pair(1, 2))
    sw.prepare(90, seen.append, given)
    assert seen[0]["peak"].values.is_meta and seen[0]["nested"][0]["x"].is_meta and seen[0]["pair"] is given["pair"]
    assert given["nested"][0]["x"] is x


def test_a_whole_function_is_prepared():
    def step(x, weight):
        sw.ops.rms_norm(x[:, 8:], weight).backward(torch.empty_like(x[:, 8:]))
        with torch.no_grad():
            sw.ops.adamw_step([weight], [weight.grad * 2], *([torch.empty_like(weight)] for _ in range(2)), 0.1, 1)

    weight = torch.ones(256, requires_grad=True)
    steps = sw.prepare(90, step, torch.zeros(64, 264), weight=weight)
    assert [each.name for each in steps] == ["rms_norm", "rms_norm", "aten::mul.Tensor", "adamw_step"]
    assert [each.kernels[:4] for each in steps] == ["rows", "rows", "", "list"]
    assert steps[-1].shapes == ((256,),) * 3
    assert weight.grad is None
    with pytest.raises(TypeError, match="is an architecture"):
        sw.prepare(step, weight)
    with pytest.raises(ValueError, match="runs only on a GPU"):  # meta tensors no longer stand for a GPU's
        sw.op(source="", name="sw::ops::relu")(weight.to("meta"))


def test_a_compile_error_has_the_line_of_the_source():
    with pytest.raises(ValueError, match=r'source\(2\): error: identifier "oops"'):
        sw.op(source="struct F {\n float operator()(float x) const { return oops; } };", name="F").explain(np.zeros(4))


def test_a_missing_nvrtc_names_the_extra(monkeypatch):
    def missing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", missing)
    with pytest.raises(RuntimeError, match=r"needs NVRTC; pip install .stridewise\[cu13\]"):
        _toolchain.compiler.__wrapped__()


def test_a_norm_is_quantised_in_its_own_pass():
    @sw.op
    def norm(q, scales, weight, tensor_scale):
        x = sw.dequantized(q, scales, sw.nvfp4, tensor_scale)
        return sw.quantized(x * sw.rsqrt(sw.mean(x * x)) * weight, sw.mxfp8.swizzled(), stochastic=True)

    q, scales = (torch.empty(64, extent, dtype=torch.uint8, device="meta") for extent in (2048, 256))
    explained = norm.explain(q, scales, torch.empty(4096, device="meta"), torch.empty((), device="meta"))
    assert explained.startswith("rows: shape [64, 4096]")
    assert explained.count("\n") == 1


def test_a_reducer_from_text_is_explained():
    assert sw.op(source="", name="sw::norm").explain(np.zeros((64, 4096), "float32")).startswith("packed")

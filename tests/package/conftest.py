"""The `device` fixture. Without a GPU, a reference takes the kernels' place, so that all around them still runs."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial

import pytest
import torch

from stridewise import _definition, _launch, _lists, _operator, _passes, _shortcut, pytorch
from stridewise._evaluate import evaluate
from stridewise._with_torch import PyTorch

# Inductor would try out each of the CPU's instruction sets with a C++ compiler.
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"

HAS_GPU = torch.cuda.is_available() or os.environ.get("STRIDEWISE_REQUIRE_GPU") == "1"
PROGRAMS = {}


def by_reference(step, tensors, scalars):
    plan = step.plan
    arrays, rates = list(tensors[: len(plan.arrays)]), tensors[step.first_rate :]

    def forward(*given):
        return evaluate(PROGRAMS[plan.source], plan, PyTorch("cpu"), given, scalars)

    def varying(function, given, numbers):
        return lambda *own: function(*(own[numbers.index(k)] if k in numbers else x for k, x in enumerate(given)))

    def smooth(*given):
        return [forward(*given)[o] for o in plan.smooth]

    def tangent(*given):
        """The transpose of the transpose, since forward mode cannot be entered twice."""
        results, pull_back = torch.func.vjp(varying(smooth, given, step.along), *(given[k] for k in step.along))
        return torch.func.vjp(pull_back, results)[1](tuple(rates[: len(step.along)]))[0]

    if not step.takes_gradients:
        return (forward if step.is_forward else tangent)(*arrays)
    function = varying(tangent if step.along else smooth, arrays, step.by)
    return torch.func.vjp(function, *(arrays[k] for k in step.by))[1](list(rates[len(step.along) :]))


def reduce_lists(step, tensors, scalars):
    plan, outputs = step.plan, tensors[-len(step.plan.results) :]
    lengths = [len(outputs[0]) if each.is_list else -1 for each in plan.arrays]
    for k, own in enumerate(_lists.at_positions(tensors, lengths)):
        whole = _passes.Pass(replace(plan, axes=tuple(range(-max(x.ndim for x in own), 0))))
        with ThreadPoolExecutor(1) as apart:
            values = apart.submit(by_reference, whole, [x.detach() for x in own], scalars).result()
        for output, value in zip(outputs, values, strict=True):
            output.data[k] = value


def reference_launcher(step, inputs, outputs):
    plan, count = step.plan, len(inputs)
    if plan.reduces_lists:
        return partial(reduce_lists, step)
    lengths = [len(outputs) // len(plan.results) if each.is_list else -1 for each in (*plan.arrays, *plan.results)]

    def launch(tensors, scalars):
        for own in _lists.at_positions(tensors, lengths) if plan.results[0].is_list else [tensors]:
            first_output = len(plan.arrays) if plan.results[0].is_list else count
            with ThreadPoolExecutor(1) as apart:  # from the dispatcher's state in this thread
                values = apart.submit(by_reference, step, [x.detach() for x in own[:first_output]], scalars).result()
            for output, value in zip(own[first_output:], values, strict=False):
                assert output.shape == value.shape
                if output.numel() < 2 or any(output.stride()):  # the zeros of a quantised result are not written
                    output.data.copy_(value)

    return launch


@pytest.fixture(scope="session", autouse=True)
def _keep_programs():
    def keeping(generate, program, inputs):
        source = generate(program, inputs)
        PROGRAMS[source] = program
        return source

    for name in "generate", "generate_reducer":
        setattr(_definition, name, partial(keeping, getattr(_definition, name)))


@pytest.fixture(scope="session")
def reference_kernels():
    pytorch._run_operator.register_kernel("cpu")(pytorch._run)
    pytorch._run_into_operator.register_kernel("cpu")(pytorch._run_into)


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture(params=["reference", "cuda"])
def device(request, monkeypatch):
    torch.manual_seed(0)
    test, key_of = request.node.nodeid, _operator.key_of  # shortcuts and runners keep this test's launchers
    for module in _operator, _shortcut:
        monkeypatch.setattr(module, "key_of", lambda values: (key := key_of(values)) and (key, test))
    monkeypatch.setattr(_launch, "_runner", lru_cache(_launch._runner.__wrapped__))
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    request.getfixturevalue("reference_kernels")
    monkeypatch.setattr(pytorch, "_has_kernels", lambda device: True)
    monkeypatch.setattr(_launch, "launcher", reference_launcher)
    monkeypatch.setattr(_passes, "state_bytes", lambda plan: 8)
    monkeypatch.setattr(_operator, "MAX_SHORTCUTS", 4)
    # What is cached for the reference's state must not serve the kernels'.
    monkeypatch.setattr(_launch, "_allocators", lru_cache(_launch._allocators.__wrapped__))
    return "cpu"


@pytest.fixture
def passes(device, monkeypatch):
    """Those that have been launched."""
    launched, launcher = [], _launch.launcher

    def counting(step, inputs, outputs):
        launch = launcher(step, inputs, outputs)
        return lambda *arguments: (launched.append(step), launch(*arguments))

    monkeypatch.setattr(_launch, "launcher", counting)
    return launched

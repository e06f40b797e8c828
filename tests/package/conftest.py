"""The `device` fixture. Without a GPU, a reference takes the kernels' place, so that all around them still runs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from stridewise import _definition, pytorch
from stridewise._evaluate import evaluate
from stridewise._with_torch import PyTorch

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


def launch_reference(step, tensors, outputs, scalars):
    with ThreadPoolExecutor(1) as apart:  # from the dispatcher's state in this thread
        values = apart.submit(by_reference, step, [each.detach() for each in tensors], scalars).result()
    for output, value in zip(outputs, values, strict=False):
        assert output.shape == value.shape
        output.copy_(value)


@pytest.fixture(scope="session")
def reference_kernel():
    pytorch._run_operator.register_kernel("cpu")(pytorch._run)


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture(params=["reference", "cuda"])
def device(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    request.getfixturevalue("reference_kernel")

    def plan_call(text, *args, **kwargs):
        plan = _definition.plan_call(text, *args, **kwargs)
        PROGRAMS[plan.source] = _definition.read_definition(text)
        return plan

    monkeypatch.setattr(pytorch, "plan_call", plan_call)
    monkeypatch.setattr(pytorch, "_has_kernels", lambda device: True)
    monkeypatch.setattr(pytorch, "_launch", launch_reference)
    monkeypatch.setattr(pytorch._passes, "state_bytes", lambda plan: 8)
    return "cpu"

"""The operators of operators/scans.cu, beside plain PyTorch."""

import pytest
import torch
from operator_library import ahead
from test_ids import assert_same_step, leaves
from torch.testing import assert_close

pytest_plugins = ["operator_library"]


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "logcumsumexp"])
def test_pytorchs_samples(name, place):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    ops, device = place
    (info,) = (each for each in op_db if each.full_name == name)
    samples = list(info.sample_inputs(device, torch.float64, requires_grad=True))
    assert samples
    for sample in samples:
        x, (dim,) = sample.input, sample.args
        expected = getattr(torch, name)(x, dim)
        assert_same_step(getattr(ops, name)(x, [dim]), expected[0] if name == "cummax" else expected, [x])


def test_ties_go_to_the_last(place):
    ops, device = place
    x = torch.tensor([1.0, 1, 0, 2, 2], dtype=torch.float64, device=device, requires_grad=True)
    assert_same_step(ops.cummax(x), x.cummax(0).values, [x])


def test_a_row_functor_along_segments_with_a_parameter(place):
    ops, device = place
    inputs = x, rate = leaves(device, (4, 2), (2,))
    offsets = torch.tensor([0, 1, 1, 4], device=device)
    second = rate.sigmoid() * x[1] + x[2]
    expected = torch.stack([x[0], x[1], second, rate.sigmoid() * second + x[3]]) * x
    assert_same_step(ops.decay(x, rate, offsets), expected, inputs)
    assert torch.autograd.gradcheck(ops.decay, (x, rate, offsets), check_forward_ad=True, fast_mode=True)


def test_vmap_and_compile(device):
    def loss(scan):
        return lambda x: scan(x).square().sum()

    (x,) = leaves(device, (3, 4, 5))
    ours, theirs = loss(lambda x: ahead.cumprod(x, [0])), loss(lambda x: x.cumprod(0))
    assert_close(torch.vmap(torch.func.grad(ours), 1)(x), torch.vmap(torch.func.grad(theirs), 1)(x))
    assert_same_step(torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")(x), theirs(x), [x])

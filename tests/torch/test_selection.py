"""The operators of operators/selection.cu, beside plain PyTorch."""

import pytest
import torch
from operator_library import ahead
from test_ids import assert_same_step, leaves
from torch.testing import assert_close

pytest_plugins = ["operator_library"]


def test_pytorchs_samples(place):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    ops, device = place
    (info,) = (each for each in op_db if each.full_name == "topk")
    samples = list(info.sample_inputs(device, torch.float64, requires_grad=True))
    assert samples
    for sample in samples:
        x = torch.atleast_1d(sample.input)
        k, dim, is_largest, _ = (*sample.args, *(None, -1, True, True)[len(sample.args) :])
        sign = 1 if is_largest else -1
        values, positions = ops.topk(sign * x, k, [dim])
        expected = x.topk(k, dim, is_largest)
        assert_close(positions, expected.indices)
        assert_same_step(sign * values, expected.values, [x])


def test_the_ends_of_k(device):
    (x,) = leaves(device, (2, 3))
    assert_same_step(ahead.topk(x, 0)[0], x.topk(0).values, [x])
    with pytest.raises(ValueError, match="k = 4; the rows have 3"):
        ahead.topk(x, 4)


def route(x, bias):
    experts = (x.sigmoid() + bias).topk(2).indices
    scores = x.sigmoid().gather(-1, experts)
    return scores / scores.sum(-1, keepdim=True), experts


def test_a_router_in_both_modes(place):
    ops, device = place
    x, bias = leaves(device, (5, 8), (8,))
    bias = bias.detach()
    assert_close(ops.route(x, bias), route(x, bias))
    assert_same_step(ops.route(x, bias)[0], route(x, bias)[0], [x])
    assert torch.autograd.gradcheck(lambda x: ops.route(x, bias)[0], (x,), check_forward_ad=True, fast_mode=True)


def test_vmap_and_compile(device):
    def loss(topk):
        return lambda x: topk(x)[0].square().sum()

    (x,) = leaves(device, (3, 4, 5))
    ours, theirs = loss(lambda x: ahead.topk(x, 2, [0])), loss(lambda x: x.topk(2, 0))
    assert_close(torch.vmap(torch.func.grad(ours), 1)(x), torch.vmap(torch.func.grad(theirs), 1)(x))
    assert_same_step(torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")(x), theirs(x), [x])


def test_a_sampler_with_a_temperature_for_each_row(place):
    ops, device = place
    logits = torch.tensor([1.0, 6, 3, 0], device=device).log().expand(4000, 4)
    tokens = ops.sample(logits, (torch.arange(4000, device=device) % 2).float(), 0.8)
    assert tokens[::2].unique().tolist() == [1]
    assert_close(tokens[1::2].bincount(minlength=4).cpu() / 2000, torch.tensor([0, 2 / 3, 1 / 3, 0]), rtol=0.15, atol=0)

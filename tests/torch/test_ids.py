"""The operators of operators/indices.cu, beside plain PyTorch."""

import pytest
import torch
from operator_library import ahead
from torch.testing import assert_close

pytest_plugins = ["operator_library"]


def leaves(device, *shapes):
    return [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]


def assert_same_step(ours, reference, inputs):
    assert_close(ours, reference)
    rate = torch.randn_like(reference)
    assert_close(torch.autograd.grad(ours, inputs, rate), torch.autograd.grad(reference, inputs, rate))


@pytest.mark.parametrize("needed", [[0], [1], [0, 1]])
def test_two_tables_through_the_same_ids(needed, place):
    ops, device = place
    table, gain = (x.requires_grad_(k in needed) for k, x in enumerate(leaves(device, (5, 4), (4,))))
    shifts = torch.randn(5, 1, dtype=torch.float64, device=device)
    ids = torch.tensor([[4, 0, 4], [-1, 2, 4]], dtype=torch.int32, device=device)
    expected = (table[ids] ** 3 * gain + shifts[ids]) * (ids >= 0)[..., None]
    assert_same_step(ops.embed(table, ids, gain, shifts), expected, [(table, gain)[k] for k in needed])


def test_a_gather_in_both_modes_and_twice(device):
    ids, shifts = torch.tensor([2, 0, 2], device=device), torch.ones(3, 1, dtype=torch.float64, device=device)
    inputs = leaves(device, (3, 2), (2,))
    assert torch.autograd.gradcheck(lambda x, gain: ahead.embed(x, ids, gain, shifts), inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x, gain: ahead.embed(x, ids, gain, shifts), inputs)
    (gradient,) = torch.autograd.grad(ahead.embed(inputs[0], ids[:0], inputs[1], shifts).sum(), inputs[0])
    assert_close(gradient, torch.zeros_like(gradient))


def test_segments(place):
    ops, device = place
    inputs = x, gain = leaves(device, (7, 3), (3,))
    offsets = torch.tensor([1, 3, 3, 6], device=device)
    means = torch.stack([x[1:3].mean(0), 0 * x[0], x[3:6].mean(0)])
    assert_same_step(ops.mean_pool(x, offsets), means, [x])
    expected = torch.cat([0 * x[:1], x[1:3] - x[1:3].mean(0), x[3:6] - x[3:6].mean(0), 0 * x[6:]]) * gain
    assert_same_step(ops.center_segments(x, gain, offsets), expected, inputs)
    assert torch.autograd.gradcheck(ops.center_segments, (x, gain, offsets), check_forward_ad=True, fast_mode=True)


def test_compiled(device):
    def step(table, ids, gain, offsets):
        return ahead.mean_pool(ahead.embed(table, ids, gain, table.detach()), offsets)

    table, gain = leaves(device, (5, 4), (4,))
    arguments = table, torch.tensor([4, 0, 4], device=device), gain, torch.tensor([0, 1, 3], device=device)
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_step(compiled(*arguments), step(*arguments), [table, gain])


def test_mistakes():
    x = torch.ones(3, 2, dtype=torch.float64)
    with pytest.raises((RuntimeError, ValueError), match="has the id 3"):
        ahead.embed(x, torch.tensor([3]), x[0], x)
    with pytest.raises(ValueError, match=r"n \+ 1"):
        ahead.mean_pool(x, torch.tensor([[0, 3]]))
    with pytest.raises(NotImplementedError, match="no vmap"):
        torch.vmap(ahead.mean_pool, (0, None))(x, torch.tensor([0, 2]))

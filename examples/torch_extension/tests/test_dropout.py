"""An operator with random bits."""

import pytest
import torch
from torch.testing import assert_close

import stridewise_ops as ops


def key(device, seed=20111115, offset=0):
    return torch.tensor(seed, device=device), torch.tensor(offset, device=device)


def test_the_bits_are_philox_by_position(device):
    # C++26 requires this of the 10,000th number of std::philox4x32.
    last = 1955073260 / 2**32
    x = torch.ones(100, 100, dtype=torch.float64, device=device).T
    assert ops.dropout(x, last, *key(device))[-1, -1].item() == pytest.approx(1 / (1 - last))
    assert ops.dropout(x, last + 2**-32, *key("cpu"))[-1, -1].item() == 0


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_every_pass_drops_the_same_elements_and_saves_no_mask(dtype, device):
    x = torch.randn(300, 70, dtype=dtype, device=device, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        result = ops.dropout(x, 0.75, *key(device))
    assert sorted(each.nbytes for each in saved) == [8, 8, x.nbytes]
    factors = 4 * (ops.dropout(torch.ones(70, 300, device=device).T, 0.75, *key(device)) > 0)
    assert factors.double().mean().item() == pytest.approx(1, abs=0.05)
    rates = torch.randn(70, 300, dtype=dtype, device=device).T
    assert_close(result, x * factors)
    assert_close(torch.autograd.grad(result, x, rates)[0], rates * factors)
    assert_close(torch.func.jvp(lambda x: ops.dropout(x, 0.75, *key(device)), (x,), (rates,))[1], rates * factors)
    assert not torch.equal(result, ops.dropout(x, 0.75, *key(device, offset=1)))


def test_what_would_change_the_bits_is_refused(device):
    x = torch.ones(2, 3, device=device, requires_grad=True)
    seed, offset = key(device)
    with pytest.raises(NotImplementedError, match=r"dropout\(\) takes random bits, which vmap would move"):
        torch.func.jacrev(ops.dropout)(x, 0.5, seed, offset)
    with pytest.raises(RuntimeError, match=r"the seed of sw::random_bits has shape \[3\]"):
        ops.dropout(x, 0.5, seed.repeat(3), offset)
    with pytest.raises(ValueError, match="expected a probability"):
        ops.dropout(x, 1.5, seed, offset)
    result = ops.dropout(x, 0.5, seed, offset)
    offset += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()

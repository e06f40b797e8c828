"""An operator with random bits."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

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
    with pytest.raises(RuntimeError, match=r"has shape \[4\], which does not broadcast"):
        ops.dropout(x, 0.5, seed.repeat(4), offset)
    with pytest.raises(ValueError, match="expected a probability"):
        ops.dropout(x, 1.5, seed, offset)
    result = ops.dropout(x, 0.5, seed, offset)
    offset += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("p", [-0.5, 1.5, torch.nan])
def test_the_operators_refuse_what_is_no_probability(p, device):
    x, library = torch.ones(3, device=device), torch.ops.stridewise_ops
    for call in (lambda: library.random_dropout(x, p), lambda: library.dropout(x, *key(device), p)):
        with pytest.raises(RuntimeError, match="expected a probability"):
            call()


def test_the_generator_picks_the_elements(device):
    x = torch.ones(10000, device=device)
    torch.manual_seed(5)
    first, second = ops.dropout(x, 0.75), ops.dropout(x, 0.75)
    assert set(first.tolist()) == {0, 4}
    assert first.mean().item() == pytest.approx(1, abs=0.1)
    assert (first * second).mean().item() == pytest.approx(1, abs=0.2)  # so they are independent
    torch.manual_seed(5)
    assert torch.equal(ops.dropout(x, 0.75), first)
    torch.manual_seed(6)
    assert not torch.equal(ops.dropout(x, 0.75), first)


def twice(x, *key):
    """Of ones, each of its four values has a slope of its own: twice the value."""
    first, second = ops.dropout(x, 0.5, *key[:2]), ops.dropout(x, 0.5, *key[2:])
    return first * first + 2 * second * second


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_gradients_follow_the_draws(reentrant, backend, device):
    if backend == "inductor" and reentrant is not False and not torch.cuda.is_available():
        pytest.skip("without a GPU, Inductor would spend its time in a C++ compiler")

    def step(x):
        return twice(x) if reentrant is None else checkpoint(twice, x, use_reentrant=reentrant)

    run = torch.compile(step, backend=backend, fullgraph=True) if backend else step
    results = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        x = torch.ones(1000, device=device, requires_grad=True)
        results.append(run(x))
        torch.rand(3, device=device)  # the generator moves on before the backward pass
        results[-1].sum().backward()
        assert set(results[-1].tolist()) == {0, 4, 8, 12}
        assert_close(x.grad, 2 * results[-1])
    assert not torch.equal(results[0], results[1])
    # There AOTAutograd gives every random operator a generator of its own, which it seeds once.
    if not (backend == "aot_eager" and reentrant is not None and device.type == "cuda"):
        assert torch.equal(results[0], results[2])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_key_that_is_passed_into_a_checkpoint(reentrant, device):
    x = torch.ones(1000, device=device, requires_grad=True)
    result = checkpoint(twice, x, *key(device), *key(device, offset=1), use_reentrant=reentrant)
    result.sum().backward()
    assert_close(x.grad, 2 * result)


def test_each_replay_of_a_graph_draws_anew(cuda):
    x = torch.ones(1000, device=cuda, requires_grad=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = twice(x)
        (gradient,) = torch.autograd.grad(result.sum(), x)
    results = []
    for _ in range(2):
        graph.replay()
        results.append(result.detach().clone())
        assert set(results[-1].tolist()) == {0, 4, 8, 12}
        assert_close(gradient, 2 * results[-1])
    assert not torch.equal(*results)

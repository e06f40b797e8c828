"""Scans in an `sw.op`. The examples are those of the docs, each beside plain PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from test_indices import assert_same_step, leaves
from torch.testing import assert_close

import stridewise as sw

PAGE = (Path(__file__).resolve().parents[2] / "docs/scans.md").read_text("utf-8")
DOCS = {}
exec(re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1].replace('"cuda"', '"cpu"'), DOCS)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"])
def test_each_scan(name, device):
    (x,) = leaves(device, (6, 4))
    ours = sw.op(lambda x: getattr(sw, name)(x), axes=0)
    expected = getattr(torch, name)(x, 0)
    assert_same_step(ours(x), expected[0] if name in ("cummax", "cummin") else expected, [x])
    assert_close(torch.from_numpy(ours(x.detach().cpu().numpy())), ours(x).cpu())


def test_exclusive_reversed_and_integers(device):
    (x,) = leaves(device, (2, 5))
    later = sw.op(lambda x: sw.cumsum(x > 0, exclusive=True, reverse=True) * x)
    assert_same_step(later(x), ((x > 0).sum(1, keepdim=True) - (x > 0).cumsum(1)) * x, [x])
    starts = sw.op(lambda counts: sw.cumsum(counts, exclusive=True))(torch.tensor([3, 0, 2], device=device).int())
    assert_close(starts, torch.tensor([0, 3, 3], device=device))
    least = sw.op(lambda x: sw.cummin(x, exclusive=True))(torch.tensor([5, 7, 3], device=device).int())
    assert least.tolist() == [2**63 - 1, 5, 5]


def test_an_empty_recurrence_has_empty_gradients(device):
    inputs = leaves(device, (2, 0), (2, 0), (2, 1))
    sw.op(lambda a, b, start: sw.linear_recurrence(a, b, start))(*inputs).sum().backward()
    assert_close([each.grad for each in inputs], [torch.zeros_like(each) for each in inputs])


@pytest.mark.parametrize("mask", [sw.cummax, sw.max, lambda x: sw.minimum(x, x) * x])
def test_a_mask_that_has_become_integers_is_not_inverted(mask):
    with pytest.raises(TypeError, match="use == 0"):
        sw.op(lambda x: ~mask(x > 0))
    assert sw.op(lambda x: mask(x > 0) == 0)(torch.zeros(1, 1)).all()


@pytest.mark.parametrize("first", [torch.inf, torch.nan])
def test_a_first_factor_is_not_used(first, device):
    a, b = (torch.tensor(each, device=device, requires_grad=True) for each in ([first, 3], [2.0, 1]))
    forward = sw.op(lambda a, b: sw.linear_recurrence(a, b))
    backward = sw.op(lambda a, b: sw.linear_recurrence(a, b, reverse=True))
    for h in forward(a, b), backward(a.flip(0), b.flip(0)).flip(0):
        assert [each.tolist() for each in (h, *torch.autograd.grad(h.sum(), (a, b)))] == [[2, 7], [0, 2], [4, 1]]
    assert forward(np.array([first, 3]), np.array([2.0, 1])).tolist() == [2, 7]


def test_the_gradient_of_logcumsumexp_where_the_first_terms_are_minus_infinity(device):
    x = torch.tensor([0.0, 0, 1, 0, 3], device=device).log().requires_grad_()
    y = sw.op(lambda x: sw.logcumsumexp(x))(x)
    assert_close(y.exp(), x.new_tensor([0, 0, 1, 1, 4]))
    y.backward(x.new_tensor([1, 2, 4, 8, 16]))
    assert_close(x.grad, x.new_tensor([1, 2, 4 + 8 + 16 / 4, 0, 16 * 3 / 4]))


@pytest.mark.parametrize(("dtype", "large"), [(torch.float32, 2.0**100), (torch.float64, 2.0**900)])
def test_a_product_that_leaves_the_range_and_comes_back(dtype, large, device):
    cumprod = sw.op(lambda x: sw.cumprod(x))
    x = torch.tensor([1 / large] * 20 + [large] * 20, dtype=dtype, device=device, requires_grad=True)
    y = cumprod(x)
    assert y[-1] == 1
    assert cumprod(x.detach().cpu().numpy())[-1] == 1
    assert_close(torch.autograd.grad(y[-1], x)[0], 1 / x, rtol=0, atol=0)

    x = torch.tensor([3, 0, large, large, torch.inf], dtype=dtype, device=device, requires_grad=True)
    assert torch.autograd.grad(cumprod(x)[:4].sum(), x)[0].tolist() == [1, torch.inf, 0, 0, 0]


def test_the_tangent_of_a_product_with_zeros(device):
    x, t = torch.tensor([[2.0, 3, 0, 5, 0, 7], [1, 2, 3, 4, 5, 6]], device=device)
    assert torch.func.jvp(sw.op(lambda x: sw.cumprod(x)), (x,), (t,))[1].tolist() == [1, 7, 18, 90, 0, 0]


@pytest.mark.parametrize("term", [-1e9, -3e38, 3e38])
def test_the_gradient_of_logcumsumexp_beside_large_terms(term, device):
    x = torch.full((3,), term, device=device, requires_grad=True)
    (gradient,) = torch.autograd.grad(sw.op(lambda x: sw.logcumsumexp(x))(x)[-1], x)
    assert_close(gradient, torch.full_like(x, 1 / 3))


@pytest.mark.parametrize("name", ["cumprod", "logcumsumexp"])
def test_on_the_cpu_in_batches_nested_and_exported_for_any_length(name):
    ours, x = sw.op(lambda x: getattr(sw, name)(x)), torch.tensor([2.0, 3, 0, 5])

    def theirs(x):
        return getattr(torch, name)(x, 0)

    assert_close(*(torch.autograd.functional.jacobian(f, x, vectorize=True) for f in (ours, theirs)))
    for outer, inner in (torch.func.jacfwd, torch.func.jacrev), (torch.func.jacrev, torch.func.jacfwd):
        assert_close(*(outer(inner(f))(x + 1) for f in (ours, theirs)))

    class Scanning(torch.nn.Module):
        def forward(self, x):
            return ours(x)

    program = torch.export.export(Scanning(), (x,), dynamic_shapes=({0: torch.export.Dim("n", min=3)},))
    assert_close(program.module()(x.repeat(2)), theirs(x.repeat(2)))


def test_two_forward_derivatives_of_a_product_are_refused_on_the_cpu():
    with pytest.raises(NotImplementedError, match="forward derivative of a forward derivative"):
        torch.func.jacfwd(torch.func.jacfwd(sw.op(lambda x: sw.cumprod(x))))(torch.ones(4))


def test_the_kernels_refuse_second_derivatives(device):
    cumsum = sw.op(lambda x: sw.cumsum(x * x))
    for outer in torch.func.jacfwd, torch.func.jacrev:
        with pytest.raises(NotImplementedError, match=r"runs as a scan .* no second derivatives"):
            outer(torch.func.jacrev(cumsum))(torch.ones(4, device=device))


def test_advantages(device):
    rewards, values, next_values = torch.randn(3, 7, 2, device=device)
    dones = torch.rand(7, 2, device=device) < 0.3
    expected = [0]
    for t in reversed(range(7)):
        goes_on = 0.99 * ~dones[t]
        expected.insert(0, rewards[t] + goes_on * next_values[t] - values[t] + goes_on * 0.95 * expected[0])
    assert_close(DOCS["advantages"](rewards, values, next_values, dones), torch.stack(expected[:-1]))


def test_a_gated_rnn_in_both_modes(device):
    inputs = gates, candidates, start = leaves(device, (2, 5, 3), (2, 5, 3), (2, 1, 3))
    states = [start[:, 0]]
    for z, candidate in zip(gates.sigmoid().unbind(1), candidates.unbind(1), strict=True):
        states.append((1 - z) * states[-1] + z * candidate)
    assert_same_step(DOCS["min_gru"](*inputs), torch.stack(states[1:], 1), inputs)
    assert torch.autograd.gradcheck(DOCS["min_gru"], inputs, check_forward_ad=True, fast_mode=True)


def test_the_gated_rnn_learns_to_remember(device):
    layer = torch.nn.Linear(2, 2, device=device)
    x = torch.randn(64, 12, 2, device=device)
    x[..., 1] = torch.arange(12) == 0  # marks the value to keep
    optimizer = torch.optim.Adam(layer.parameters(), 0.3)
    for _ in range(80):
        optimizer.zero_grad()
        loss = (DOCS["min_gru"](*layer(x).chunk(2, -1), x.new_zeros(()))[:, -1, 0] - x[:, 0, 0]).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.05


def test_segments_vmap_and_compile(device):
    @sw.op(axes=0)
    def totals(x, offsets: sw.Segments):
        return sw.cumsum(x)

    (x,) = leaves(device, (5, 2))
    expected = torch.cat([0 * x[:1], x[1:3].cumsum(0), x[3:].cumsum(0)])
    assert_same_step(totals(x, torch.tensor([1, 3, 3, 5], device=device)), expected, [x])
    assert totals(torch.ones(5, device=device), torch.tensor([0, 2, 5], device=device)).tolist() == [1, 2, 1, 2, 3]
    products = sw.op(lambda x: sw.cumprod(x))
    assert_same_step(torch.vmap(products, 1, 1)(x), x.cumprod(0), [x])
    assert_same_step(torch.compile(products, fullgraph=True, backend="aot_eager")(x), x.cumprod(1), [x])
    assert products(np.ones((2, 0))).shape == (2, 0)


def test_the_kernels_compile_with_nvrtc():
    x = torch.empty(8, 4096, 256, dtype=torch.bfloat16, device="meta", requires_grad=True)
    kernels = [each.partition(":")[0] for each in DOCS["min_gru"].explain(x, x, x[:, :1]).splitlines()]
    assert set(kernels) == {"forward", "backward", "column scan", "scratch"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: sw.cumsum(x) / sw.sum(x), "no other scan or reduction"),
        (lambda x: sw.cumsum(x, 0), "along the axes of sw.op"),
        (lambda x: sw.cumsum(sw.halves(x)[0]), "halves or pairs"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(sw.TracingError, match=message):
        sw.op(function)

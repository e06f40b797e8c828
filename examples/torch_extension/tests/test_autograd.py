"""Both modes of autograd, second derivatives, torch.func, and the in-place form."""

import pytest
import torch
from cases import every_case
from torch import func
from torch.testing import assert_close

import stridewise_ops as ops

SHAPE = (2, 3, 4)


def total_of(f):
    return lambda *inputs: f(*inputs).sin().sum()


@every_case
def test_gradcheck(case, device):
    inputs = case.inputs(SHAPE, device)
    assert torch.autograd.gradcheck(
        case.ours, inputs, check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=True
    )


@every_case
def test_second_derivatives_are_right_or_refused(case, device):
    inputs = case.inputs(SHAPE, device)
    every = tuple(range(len(inputs)))
    orders = [(func.jacfwd, func.jacrev), (func.jacrev, func.jacrev), (func.jacrev, func.jacfwd)]
    if case.is_elementwise:
        assert torch.autograd.gradgradcheck(case.ours, inputs, check_fwd_over_rev=True)
    for outer, inner in orders:
        ours, theirs = [outer(inner(total_of(f), every), every) for f in (case.ours, case.reference)]
        if case.is_elementwise:
            assert_close(ours(*inputs), theirs(*inputs))
        else:
            with pytest.raises(NotImplementedError, match="has no second derivatives"):
                ours(*inputs)


def test_what_is_not_derived_is_refused(device):
    x = torch.randn(3, device=device, requires_grad=True)
    with pytest.raises(NotImplementedError, match=r"square\(\) has no third derivatives"):
        func.grad(func.grad(func.grad(ops.square)))(x[0])
    with pytest.raises(NotImplementedError, match=r"square\(\) has no forward-mode derivative of its forward-mode"):
        func.jacfwd(func.jacfwd(ops.square))(x)
    with pytest.raises(NotImplementedError, match=r"saturated_cast\(\) was defined with no derivatives"):
        ops.saturated_cast(x, torch.tensor(1.0)).float().sum().backward()
    with pytest.raises(NotImplementedError, match=r"dynamic_scaled_quant\(\) was defined with no derivatives"):
        func.jvp(ops.dynamic_scaled_quant, (x,), (x,))
    with pytest.raises(NotImplementedError, match=r"add_one\(\) has no derivatives for the dtype complex64"):
        ops.add_one(torch.complex(x, x)).abs().sum().backward()


@every_case
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_jvp(case, dtype, device):
    inputs, tangents = [case.inputs(SHAPE, device, dtype, requires_grad=False) for _ in range(2)]
    expected = func.jvp(case.reference, *[tuple(x.double() for x in some) for some in (inputs, tangents)])
    assert_close(func.jvp(case.ours, inputs, tangents), tuple(x.to(dtype) for x in expected))


@every_case
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_of_results_and_of_gradients(case, device):
    members = [case.inputs(SHAPE, device, requires_grad=False) for _ in range(5)]
    every = tuple(range(len(members[0])))
    for chosen in [every, every[:1], every[-1:]]:
        members = [tuple(member[i] if i in chosen else members[0][i] for i in every) for member in members]
        inputs = [torch.stack([member[i] for member in members], -1) if i in chosen else members[0][i] for i in every]
        in_dims = tuple(-1 if i in chosen else None for i in every)
        expected = torch.stack([case.reference(*member) for member in members])
        assert_close(func.vmap(case.ours, in_dims)(*inputs), expected)
        gradients = [func.grad(total_of(case.reference), every)(*member) for member in members]
        expected = tuple(torch.stack(each) for each in zip(*gradients, strict=True))
        assert_close(func.vmap(func.grad(total_of(case.ours), every), in_dims)(*inputs), expected)


def test_vmap_within_vmap_and_of_rank_0(device):
    x, weights = torch.randn(3, 4, device=device), torch.randn(5, 4, device=device)

    def nested(norm):
        def total(row):
            # The inner level batches nothing that the first call takes.
            return func.vmap(lambda weight: norm(row, row) * norm(row, weight))(weights).sum()

        return func.vmap(func.grad(total))(x)

    assert_close(nested(ops.rms_norm), nested(lambda x, w: x * w * torch.rsqrt((x * x).mean() + 1e-6)))
    factors = torch.tensor([2.0, 3.0], dtype=torch.float64)
    assert_close(func.vmap(ops.scale, (None, 0))(x, factors.to(device)), torch.stack([x * 2, x * 3]))
    labels = torch.tensor([[0, 1, 2], [3, 3, -100]], device=device)
    expected = torch.stack([torch.nn.functional.cross_entropy(x, each, reduction="none") for each in labels])
    assert_close(func.vmap(ops.cross_entropy, (None, 0))(x, labels), expected)
    expected = torch.nn.functional.cross_entropy(x, labels[0, 1].expand(3), reduction="none")
    assert_close(func.vmap(ops.cross_entropy, (0, None))(x, labels[0, 1]), expected)


def test_vmap_does_not_round_a_factor(device):
    x = torch.full([2, 3], 2.0**-10, dtype=torch.float16, device=device)
    factors = torch.tensor([65536.0, 1.0], device=device)
    assert_close(func.vmap(ops.scale)(x, factors), (x * factors[:, None]).half())
    gradients = func.grad(lambda row, factor: (ops.scale(row, factor) * 1024).sum(), (0, 1))
    dx, dfactor = func.vmap(gradients, (0, None))(x, torch.tensor(2.0**-30))
    assert (dx.tolist(), dfactor.tolist()) == ([[2.0**-20] * 3] * 2, [3, 3])


@every_case
def test_products_that_differentiate_a_backward_by_its_gradient(case, device):
    inputs, directions = [case.inputs(SHAPE, device, requires_grad=False) for _ in range(2)]
    functional = torch.autograd.functional
    assert_close(*[functional.jvp(f, inputs, directions) for f in (case.ours, case.reference)])
    if case.is_elementwise:
        assert_close(*[functional.hvp(total_of(f), inputs, directions) for f in (case.ours, case.reference)])


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_nan_shows_where_it_belongs_and_nowhere_else(device):
    x = torch.tensor([[1, torch.inf]], device=device, requires_grad=True)
    with torch.autograd.detect_anomaly():  # the factor's gradient would be NaN, but nobody needs it
        ops.scale(x, torch.tensor(3.0))[0, 0].backward()
    assert x.grad.tolist() == [[3, 0]]
    logits = torch.zeros(1, 3, device=device, requires_grad=True)
    ops.cross_entropy(logits, torch.tensor([7], device=device)).backward()
    assert logits.grad.isnan().all()


def test_only_the_inputs_and_a_state_for_each_row_are_saved(device):
    x = torch.randn(6, 100, device=device, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        result = ops.softmax(x)
    assert sorted(each.nbytes for each in saved) == [6 * 8, x.nbytes]
    result.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        result.sum().backward()


def test_in_place(device):
    x = torch.randn(4, 6, device=device)
    expected = x.clone()
    expected[:, ::2] **= 2
    part, version = x[:, ::2], x._version
    assert ops.square_(part) is part
    assert torch.equal(x, expected)
    assert x._version > version
    assert_close(func.vmap(lambda row: ops.square_(row.clone()))(x), x * x)
    assert_close(func.functionalize(lambda whole: ops.square_(whole.clone()))(x), x * x)


def test_autograd_sees_in_place(device):
    leaf = torch.randn(5, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: ops.square_(x.clone()[1:]), leaf, check_forward_ad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        ops.square_(leaf)
    weight = torch.ones_like(leaf, requires_grad=False)
    product = leaf * weight
    ops.square_(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()

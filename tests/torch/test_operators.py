"""The operators of operators/: the ready functors, and each word of sw::args that a model's operators need."""

import math

import pytest
import torch
from operator_cases import CASES, leaf
from operator_library import Late, ahead
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

pytest_plugins = ["operator_library"]
cases = pytest.mark.parametrize("name", CASES)


def placed(inputs, device, dtype=torch.float64):
    def move(x):
        if not isinstance(x, torch.Tensor):
            return x
        return x.detach().to(device, dtype if x.is_floating_point() else None).requires_grad_(x.requires_grad)

    return [move(x) for x in inputs]


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def leaves_of(inputs):
    return [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]


def step(f, inputs):
    """The results, then the gradients. The results' own gradients are the same for any f, and exact in bf16."""
    results = as_list(f(*inputs))
    tracked = [y for y in results if y.requires_grad]
    rates = [torch.arange(y.numel()).add(o).cos().bfloat16().view(y.shape).to(y) for o, y in enumerate(tracked)]
    return [*results, *torch.autograd.grad(tracked, leaves_of(inputs), rates)]


@cases
def test_agrees_with_float64(name, place):
    ops, device = place
    case = CASES[name]
    for length in (64,) if isinstance(ops, Late) else (3, 64, 1001, 20000):
        inputs = placed(case.inputs(length), device)
        assert_close(step(getattr(ops, case.operator), inputs), step(case.reference, inputs), rtol=1e-9, atol=1e-10)


@cases
def test_bf16_is_no_further_from_float64_than_eager(name, device):
    case = CASES[name]
    for length in (128, 1001, 131072 if device == "cuda" else 4096):
        inputs = placed(case.inputs(length), device, torch.bfloat16)
        exact = step(case.reference, placed(inputs, device))
        for ours, eager, wanted in zip(
            step(getattr(ahead, case.operator), inputs), step(case.reference, inputs), exact, strict=True
        ):
            # Where both round once, float's own error may move a few elements either way.
            assert (ours - wanted).norm() <= 1.01 * (eager - wanted).norm()


@cases
def test_gradcheck(name, device):
    case = CASES[name]
    ours, inputs = getattr(ahead, case.operator), placed(case.inputs(3), device)
    assert gradcheck(ours, inputs, check_forward_ad=True, check_batched_grad=False)
    if case.has_second_derivatives:
        assert gradgradcheck(ours, inputs, check_fwd_over_rev=True)


@cases
def test_opcheck(name, device):
    case = CASES[name]
    torch.library.opcheck(getattr(ahead, case.operator).default, placed(case.inputs(6), device))


@pytest.mark.parametrize("name", ["group_norm", "rotary_in_pairs", "kl"])
def test_a_gradient_penalty(name, place):
    ops, device = place
    case = CASES[name]
    inputs = placed(case.inputs(64), device)

    def penalty(f):
        (slope,) = torch.autograd.grad(f(*inputs).sin().sum(), inputs[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), leaves_of(inputs))

    assert_close(penalty(getattr(ops, case.operator)), penalty(case.reference))


@pytest.mark.parametrize("name", ["rotary_in_halves", "kl", "swiglu"])
def test_vmap_of_a_gradient(name, device):
    case = CASES[name]
    first, *rest = [x.detach() for x in placed(case.inputs(4), device)]
    batch = torch.stack([first, first.sin()])
    ours, theirs = (
        torch.func.vmap(torch.func.grad(lambda x, f=f: f(x, *rest).sin().sum()))(batch)
        for f in (getattr(ahead, case.operator), case.reference)
    )
    assert_close(ours, theirs)


@pytest.mark.parametrize("name", ["kl", "jsd", "log_prob_entropy", "plain_cross_entropy"])
def test_masked_and_huge_logits(name, device):
    case = CASES[name]
    inputs = placed(case.inputs(7), device)
    expected = step(case.reference, inputs)
    padded = [functional.pad(x + 1e6, (0, 2), value=-math.inf) if x in set(leaves_of(inputs)) else x for x in inputs]
    for ours, wanted in zip(step(getattr(ahead, case.operator), padded), expected, strict=True):
        assert_close(ours, functional.pad(wanted, (0, 2)) if wanted.dim() == 2 else wanted)


def test_a_cap_keeps_a_mask_and_smoothing_keeps_its_digits(device):
    logits, target = torch.tensor([[0.0, 1, -math.inf]], device=device).bfloat16(), torch.tensor([0], device=device)
    loss = ahead.regularized_cross_entropy
    assert_close(loss(logits, target, soft_cap=5.0), loss(logits[:, :2], target, soft_cap=5.0))
    for same in (torch.finfo(torch.bfloat16).min, 1e6 / 3):
        assert loss(torch.full_like(logits, same), target, smoothing=0.5).item() == pytest.approx(math.log(3))
    with pytest.raises(RuntimeError, match="smoothing: expected a probability"):
        loss(logits, target, smoothing=1.5)


def test_a_row_of_nan_or_of_nothing_but_masks_gives_nan(device):
    good = torch.zeros(2, 3, dtype=torch.float64, device=device)
    bad = torch.tensor([[0, math.nan, 0], [-math.inf] * 3]).to(good)
    masked = good.index_fill(1, torch.tensor([0], device=device), -math.inf)
    for f in (ahead.kl, ahead.jsd):
        assert torch.cat([f(good, bad), f(bad, good), f(masked, bad), f(bad, masked)]).isnan().all()
    assert torch.cat(ahead.log_prob_entropy(bad, torch.tensor([0, 0], device=device))).isnan().all()
    assert ahead.kl(masked, good).tolist() == [math.inf] * 2


def test_an_ignored_row_of_nothing_but_masks_has_no_gradient(device):
    logits = torch.tensor([[0.0, 1], [-math.inf] * 2], dtype=torch.float64, device=device, requires_grad=True)
    log_p, _ = ahead.log_prob_entropy(logits, torch.tensor([1, -100], device=device))
    share = 1 / (1 + math.e)
    assert_close(torch.autograd.grad(log_p.sum(), logits)[0], torch.tensor([[-share, share], [0, 0]]).to(logits))


class Backward(TorchDispatchMode):
    """Notes how many elements each backward pass gives."""

    def __torch_dispatch__(self, operator, types, arguments, keywords=None):
        results = operator(*arguments, **keywords or {})
        if operator.name().endswith("_backward"):
            self.sizes = [each.numel() for each in results]
        return results


@pytest.mark.parametrize("needed", range(1, 8))
def test_only_the_gradients_that_are_needed(needed, place):
    ops, device = place
    case = CASES["group_norm"]
    inputs = [x.requires_grad_(bool(needed >> i & 1)) for i, x in enumerate(placed(case.inputs(8), device))]
    with Backward() as seen:
        actual = step(ops.group_norm, inputs)
    assert seen.sizes == [x.numel() * x.requires_grad for x in inputs]
    assert_close(actual, step(case.reference, inputs))


def test_an_optional_tensor(place):
    ops, device = place
    case = CASES["group_norm"]
    for dtype in (torch.float64, torch.bfloat16):
        x, weight, bias = placed(case.inputs(8), device, dtype)
        expected = step(ops.group_norm, [x, weight, torch.zeros_like(bias)])
        assert_close(step(ops.group_norm, [x, weight]), expected)
        assert_close(step(ops.group_norm, [x, weight, None, [2, 3]]), expected)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_running_statistics(dtype, backend, place):
    ops, device = place
    held = torch.promote_types(dtype, torch.float32)
    x = torch.randn(4, 3, 5, 6).mul(3).add(7).to(device, dtype).requires_grad_()
    theirs = torch.nn.BatchNorm2d(3, momentum=0.25).to(device, held)
    ours = torch.zeros(6, dtype=held, device=device).view(3, 2).index_fill(1, torch.tensor([1], device=device), 1)
    operator = ops.batch_norm

    def forward(x):
        return operator(x, theirs.weight, theirs.bias, ours[:, 0], ours[:, 1], momentum=0.25)

    if backend:
        forward = torch.compile(forward, backend=backend, fullgraph=True)
    for _ in range(2):
        assert_close(step(forward, [x]), step(lambda x: theirs(x.to(held)).to(dtype), [x]))
    with torch.no_grad():
        assert_close(forward(x), theirs(x.to(held)).to(dtype))
    assert_close(ours, torch.stack([theirs.running_mean, theirs.running_var], 1))


def test_opcheck_sees_the_updates(device):
    x, weight, bias, mean, variance = placed([leaf(2, 3, 1, 4), leaf(3), leaf(3), *torch.ones(2, 3)], device)
    torch.library.opcheck(ahead.batch_norm.default, (x, weight, bias, mean, variance))
    assert [each.is_write for each in ahead.batch_norm.default._schema.arguments[:5]] == [False] * 3 + [True] * 2


def test_an_empty_batch_and_statistics_that_overlap(device):
    x, weight, bias, both = placed([leaf(2, 3, 1, 4), leaf(3), leaf(3), torch.ones(6)], device)
    result, *gradients = step(ahead.batch_norm, [x[:0], weight, bias, both[:3], both[3:]])
    assert result.shape == (0, 3, 1, 4)
    assert gradients[1].tolist() == [0] * 3
    assert ahead.batch_norm(x[:0], weight, bias).numel() == 0
    with pytest.raises(RuntimeError, match="running_var overlaps another"):
        ahead.batch_norm(x, weight, bias, both[:3], both[2:5])
    assert both.tolist() == [1] * 6


def test_an_elementwise_update_uses_the_old_values(place):
    ops, device = place
    x = torch.tensor([2.0, 6.0], dtype=torch.float64, device=device)
    average = torch.full_like(x, 4)
    assert ops.follow(x, average).tolist() == [8, 24]
    assert average.tolist() == [3.5, 4.5]
    result = ops.follow(x.requires_grad_(), average, torch.ones_like(x))
    assert average.tolist() == [2, 6]
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [3.5, 4.5]
    with pytest.raises(RuntimeError, match=r"average has shape \[1\], and cannot hold"):
        ops.follow(x, average[:1])
    with pytest.raises(NotImplementedError, match="average is a constant"):
        ops.follow(x, x)
    assert average.tolist() == [2, 6]


def test_inductor_keeps_the_old_values_of_an_updated_tensor_for_the_gradient(place):
    ops, device = place
    x = torch.tensor([2.0, 6.0], dtype=torch.float64, device=device, requires_grad=True)
    average, follow = torch.full_like(x, 4), ops.follow
    torch.compiler.reset()
    result = torch.compile(lambda x, average: follow(x, average), fullgraph=True)(x, average)
    assert average.tolist() == [3.5, 4.5]
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [4, 4]


@pytest.mark.parametrize("way", ["vmap", "fp8"])
def test_inductor_keeps_the_old_values_under_vmap_and_of_fp8(way, place):
    ops, device = place
    follow, dtype, held = {
        "vmap": (torch.vmap(ops.follow), torch.float64, torch.float64),
        "fp8": (ops.follow_fp8, torch.float32, torch.float8_e4m3fn),
    }[way]
    x = torch.tensor([[2.0, 6.0]] * 2, dtype=dtype, device=device, requires_grad=True)
    average = torch.full_like(x, 4).to(held)
    torch.compiler.reset()
    result = torch.compile(lambda x, average: follow(x, average), fullgraph=True)(x, average)
    assert average.float().tolist() == [[3.5, 4.5]] * 2
    assert torch.autograd.grad(result.sum(), x)[0].tolist() == [[4, 4]] * 2


def test_pairs_in_a_row_with_a_constant_result(place):
    ops, device = place

    def reference(x, gain):
        mean = x.mean(-1, keepdim=True)
        return (x - mean).unflatten(-1, (-1, 2)).flip(-1).flatten(-2) * gain, mean.detach()

    for x, gain in [(leaf(3, 8), leaf(8)), (leaf(8, 3).T, leaf(3, 1)), (leaf(0, 4), leaf())]:
        inputs = placed([x, gain], device)
        actual = step(lambda *each: ops.centre_pairs(*each, keepdim=True), inputs)
        assert not actual[1].requires_grad
        assert_close(actual, step(reference, inputs))


def test_keepdim_and_a_constant_result_of_a_reducer(place):
    ops, device = place
    (x,) = placed([leaf(2, 3, 4)], device)
    for dim, keepdim in [((0, 2), True), (1, True), (None, True), (1, False)]:
        variance, mean = torch.var_mean(x, dim, correction=0, keepdim=keepdim)
        both = mean.detach(), variance
        expected = step(lambda _, both=both: both, [x])
        assert_close(step(lambda x, options=(dim, keepdim): ops.mean_and_variance(x, *options), [x]), expected)
    assert ops.kl(x, x, keepdim=True).shape == (2, 3, 1)


@pytest.mark.parametrize(("shape", "dim"), [((1, 300, 4096), [2]), ((1, 300, 1001), [2]), ((30, 9, 101), [0, 2])])
def test_a_sample_has_the_same_bits_alone_as_in_its_batch(shape, dim, place):
    ops, device = place
    x, gradient = torch.randn(2, *shape, device=device)
    weight = torch.randn(shape[-1], device=device)

    def run(samples):
        own = x[:, samples].clone().requires_grad_()
        y = ops.invariant_rms_norm(own, weight, dim)
        return y.detach(), torch.autograd.grad(y, own, gradient[:, samples])[0]

    together = run(slice(None))
    assert_close(together[0], x * (x.square().mean(dim, keepdim=True) + 1e-6).rsqrt() * weight)
    for sample in (slice(0, 1), slice(3, 4), slice(5, 8)):
        assert_close(run(sample), tuple(each[:, sample] for each in together), rtol=0, atol=0)


def test_an_extent_that_cannot_be_split(device):
    x = torch.ones(2, 8, dtype=torch.float64, device=device)
    for call in (
        lambda: ahead.swiglu(x[:, :7]),
        lambda: ahead.swiglu(x[:, :1]),
        lambda: ahead.centre_pairs(x[:, :3], x[0, 0]),
    ):
        with pytest.raises(RuntimeError, match="expected an even extent"):
            call()
    with pytest.raises(RuntimeError, match=r"has shape \[8\], and is split in two; expected a last extent of 16"):
        ahead.rotary_in_pairs(x, x[0], x, x)


def test_a_packed_gradient_under_dynamic_shapes(device):
    compiled = torch.compile(ahead.swiglu, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch.compiler.set_stance("default"):
        step(compiled, placed([leaf(3, 8)], device))
    inputs = placed([leaf(5, 14)], device)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(step(compiled, inputs), step(CASES["swiglu"].reference, inputs))


def test_stochastic_rounding_keeps_the_mean_and_takes_a_seed_for_each_row(place):
    ops, device = place
    values = torch.tensor([[1 + 2**-9], [-3 - 2**-6 * 0.9], [2**-135], [1.5], [math.inf], [math.nan]], device=device)
    x = values.expand(-1, 40000).clone().requires_grad_()
    seeds, offset = torch.arange(6, device=device).view(6, 1), torch.tensor(0, device=device)
    rounded = ops.stochastic_round(x, seeds, offset)
    assert rounded.dtype == torch.bfloat16
    assert [set(row) for row in rounded[:4].tolist()] == [{1, 1 + 2**-7}, {-3, -3 - 2**-6}, {0, 2**-133}, {1.5}]
    gaps = torch.tensor([2**-7, 2**-6, 2**-133], dtype=torch.float64, device=device)
    assert ((rounded[:3].double().mean(1) - values[:3, 0].double()).abs() < 0.01 * gaps).all()
    assert rounded[4].isinf().all()
    assert rounded[5].isnan().all()
    assert torch.equal(ops.stochastic_round(x[1], seeds[1], offset), rounded[1])
    assert torch.autograd.grad(rounded.sum(), x)[0].eq(1).all()


def test_opcheck_of_stochastic_rounding(device):
    key = torch.tensor([1, 2], device=device)
    torch.library.opcheck(ahead.stochastic_round.default, (torch.randn(9, device=device).requires_grad_(), *key))


def optimiser_state(device):
    shapes = [(5, 7), (), (0,), (1001,), (3, 4)]
    parameters = [
        torch.randn(shape).to(device, [torch.float32, torch.bfloat16][i % 2]) for i, shape in enumerate(shapes)
    ]
    parameters[-1] = parameters[-1].T
    moments = [[torch.zeros_like(each, dtype=torch.float32) for each in parameters] for _ in range(2)]
    return parameters, [torch.randn_like(each) for each in parameters], *moments


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_an_optimiser_step_over_mixed_lists(backend, place):
    ops, device = place
    parameters, gradients, first, second = optimiser_state(device)
    exact = [each.double().requires_grad_() for each in parameters]
    theirs = torch.optim.AdamW(exact, weight_decay=0.1)
    operator = ops.adamw

    def update(rate, number):
        operator(parameters, gradients, first, second, rate, number, weight_decay=0.1)

    if backend:
        update = torch.compile(update, backend=backend, fullgraph=True)
    for number, rate in enumerate([0.5, 0.25, 0.125], 1):
        for each, own, gradient in zip(exact, parameters, gradients, strict=True):
            each.data, each.grad = own.double(), gradient.normal_().double()
        theirs.param_groups[0]["lr"] = rate
        theirs.step()
        with torch.compiler.set_stance("default" if number == 1 else "fail_on_recompile"):
            update(torch.tensor(rate, device=device), torch.tensor(number))
        assert_close(parameters, [each.detach().to(own.dtype) for each, own in zip(exact, parameters, strict=True)])
    assert_close(second, [theirs.state[each]["exp_avg_sq"].float() for each in exact])


def test_bad_lists_are_refused_with_nothing_written(device):
    parameters, gradients, first, second = optimiser_state(device)
    before = [each.clone() for each in parameters]
    one = torch.tensor(1.0)
    torch.library.opcheck(ahead.adamw.default, (parameters, gradients, first, second, one, one))
    ahead.adamw([], [], [], [], one, one)
    for message, lists in {
        "gradients has 4 tensors": (parameters, gradients[1:], first, second),
        "second 3 has shape": (parameters, gradients, first, [*second[:3], second[3][:5], second[4]]),
        "overlaps": (parameters, gradients, first, [second[3][:35].view(5, 7), *second[1:]]),
        "torch.no_grad": (parameters, [gradients[0].clone().requires_grad_(), *gradients[1:]], first, second),
    }.items():
        with pytest.raises((RuntimeError, ValueError), match=message):
            ahead.adamw(*lists, one, one)
    assert_close(parameters, before, rtol=0, atol=0)


def test_a_step_is_seen_by_autograd(device):
    parameter = torch.ones(3, device=device, requires_grad=True)
    loss = (parameter * parameter).sum()
    one = torch.tensor(1.0)
    with torch.no_grad():
        ahead.adamw([parameter], *[[torch.ones_like(parameter)] for _ in range(3)], one, one)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

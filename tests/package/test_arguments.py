"""Parameters that are optional, that are updated, and that are given lists."""

import copy
import io

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import stridewise as sw


@sw.op
def affine(x, weight=None, cap: float | None = None):
    y = x if weight is None else x * weight
    return y if cap is None else sw.minimum(y, cap)


@sw.op(axes=(0, 2))
def batch_norm(x, mean=None, variance=None):
    average, spread = sw.moments(x)
    if mean is not None:
        mean[...] = 0.9 * mean + 0.1 * average
        variance[...] = 0.9 * variance + 0.1 * sw.moments(x, correction=1)[1]
    return (x - average) * sw.rsqrt(spread + 1e-5)


@sw.op
def sgd(parameter, gradient, velocity, rate):
    velocity[...] = 0.9 * velocity + gradient
    parameter[...] = parameter - rate * velocity


@sw.op
def add_and_scale(x, residual):
    residual[:] = residual + x
    return residual / sw.norm(residual)


@pytest.fixture(params=["eager", "compiled", "exported"])
def wrap(request, device):
    torch.compiler.reset()

    class Module(torch.nn.Module):
        def forward(self, *args):
            return self.function(*args)

    def exported(function):
        def call(*args):
            module, saved = Module(), io.BytesIO()
            module.function = function
            torch.export.save(torch.export.export(module, args), saved)
            saved.seek(0)
            return torch.export.load(saved).module()(*args)

        return call

    def compiled(function):
        backend = "inductor" if device == "cuda" else "aot_eager"
        return torch.compile(lambda *args: function(*args), fullgraph=True, dynamic=True, backend=backend)

    return {"eager": lambda function: function, "compiled": compiled, "exported": exported}[request.param]


def test_optional_arrays_and_scalars(device, wrap):
    x, weight = torch.randn(3, 4, device=device), torch.randn(4, device=device)
    results = wrap(lambda x, w: (affine(x), affine(x, w), affine(x, cap=0.5), affine(x, w, 0.5)))(x, weight)
    assert_close(results, (x, x * weight, x.clamp(max=0.5), (x * weight).clamp(max=0.5)))


def test_running_statistics_in_training(device, wrap):
    x = torch.randn(4, 3, 5, device=device, requires_grad=True)
    ours, theirs = torch.rand(2, 3, 1, device=device).expand(2, -1, -1, -1).clone()
    mean, variance = (each.clone() for each in ours)
    actual = wrap(batch_norm)(x, mean, variance)
    expected = functional.batch_norm(x, *(each.flatten() for each in theirs), training=True)
    assert_close([actual, torch.stack([mean, variance]), batch_norm(x)], [expected, theirs, expected])
    assert not mean.requires_grad
    assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (actual, expected)))


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_result_that_reads_an_update(device, wrap, is_trained):
    x, residual = torch.randn(5, 8, device=device, requires_grad=is_trained), torch.randn(5, 8, device=device)
    total = x + residual
    actual, expected = wrap(add_and_scale)(x, residual), functional.normalize(total, dim=-1)
    assert_close([actual, residual], [expected, total])
    if is_trained:
        assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (actual, expected)))


def test_inductor_keeps_the_old_values_for_the_gradient(device):
    @sw.op
    def follow(x, average):
        y = x * average
        average[...] += x
        return y

    x, average = torch.ones(2, device=device, requires_grad=True), torch.full((2,), 4.0, device=device)
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        y = torch.compile(lambda x, average: follow(x, average), fullgraph=True)(x, average)
        assert (average.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()) == ([5, 5], [4, 4])


def test_vmap_updates_each_sample(device):
    x, residual = torch.randn(2, 3, 4, device=device)
    total = x + residual
    assert_close([torch.vmap(add_and_scale)(x, residual), residual], [functional.normalize(total, dim=-1), total])


def test_sums_and_products_of_float_parameters_are_exact(device, wrap):
    @sw.op
    def scaled(x, n: int, keep: float, by: float = 2.0):
        return x * (by * (1 - keep)) * n + (keep - keep * keep)

    x, keep = torch.ones(3, device=device), 1 - 1e-9
    for _ in range(2):
        assert_close(wrap(lambda x: scaled(x, 3, keep))(x), x * 7e-9, rtol=1e-6, atol=0)


def test_a_model_with_operators_is_copied_and_saved(device):
    model, x = torch.nn.Module(), torch.randn(3, device=device)
    model.operators = [affine, sw.op(abs_of)]
    expected, saved = [each(x) for each in model.operators], io.BytesIO()
    torch.save(model, saved)
    saved.seek(0)
    for other in (copy.deepcopy(model), torch.load(saved, weights_only=False)):
        assert_close([each(x) for each in other.operators], expected)


def abs_of(x):
    return abs(x)


def test_any_iterable_is_a_list():
    layer = torch.nn.Linear(2, 3)
    for given in (layer.parameters(), torch.nn.ParameterList(layer.parameters()), layer.state_dict().values()):
        assert_close(affine(given), [layer.weight, layer.bias])


def test_autograd_notices_an_update(device):
    x, residual = torch.randn(2, 3, device=device, requires_grad=True), torch.randn(2, 3, device=device)
    for _ in range(2):
        y = x * residual
        add_and_scale(x.detach(), residual)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_a_repeated_update_skips_the_planning(device, monkeypatch):
    @sw.op
    def store(cache, slots, x, scale: float):
        cache[sw.unique(slots)] = x * scale

    def check(scale):
        (x, residual), cache = torch.randn(2, 3, 4, device=device), torch.zeros(5, 4, device=device)
        slots, total = torch.randperm(5, device=device)[:3], x + residual
        assert store(cache, slots, x, scale) is None
        assert_close(cache, torch.zeros_like(cache).index_copy(0, slots, x * scale))
        assert_close([add_and_scale(x, residual), residual], [functional.normalize(total, dim=-1), total])

    check(2.0)
    monkeypatch.setattr(sw.Operator, "_run", None)
    check(3.0)


def test_a_repeated_update_is_still_checked(device):
    x, residual = torch.ones(2, 3, 4, device=device)
    with torch.no_grad():
        add_and_scale(x, residual.requires_grad_())
    for _ in range(2):
        with pytest.raises(ValueError, match="requires a gradient"):
            add_and_scale(x, residual)
        with pytest.raises(ValueError, match="is expanded"):
            add_and_scale(x, residual.detach()[0].expand(3, 4))
    assert_close(residual, 2 * x)


def test_updates_of_pairs_of_integers_and_with_a_rounding(device):
    @sw.op
    def change(x, count, rounded, flag):
        even, odd = sw.pairs(x)
        x[...] = sw.from_pairs(odd, -even)
        count[...] = count + 1
        rounded[...] = sw.cast(rounded, "bfloat16")
        flag[...] = even > 0

    x, rounded = torch.randn(3, 8, device=device), torch.randn(3, 4, device=device)
    count, flag = (torch.zeros(3, 4, dtype=each, device=device) for each in (torch.int32, torch.bool))
    expected = [
        torch.stack([x[:, 1::2], -x[:, ::2]], -1).flatten(1),
        count + 1,
        rounded.bfloat16().float(),
        x[:, ::2] > 0,
    ]
    assert change(x, count, rounded, flag) is None
    assert_close([x, count, rounded, flag], expected, rtol=0, atol=0)


def members(device, dtypes=(torch.float32,) * 4):
    shapes = [(3, 50), (7,), (0,), (2, 3, 4)]
    return [torch.randn(shape, device=device).to(dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


def test_a_step_over_lists_of_mixed_dtypes(device, wrap):
    dtypes = [torch.bfloat16, torch.float32, torch.float32, torch.bfloat16]
    parameters, gradients, velocities = members(device, dtypes), members(device, dtypes), members(device)
    parameters[3] = parameters[3].permute(2, 0, 1).contiguous().permute(1, 2, 0)
    moved = [0.9 * v + g for v, g in zip(velocities, gradients, strict=True)]
    stepped = [(p - 0.5 * v).to(p) for p, v in zip(parameters, moved, strict=True)]
    assert wrap(sgd)(parameters, gradients, velocities, torch.tensor(0.5, device=device)) is None
    assert_close([parameters, velocities], [stepped, moved])


def test_later_steps_over_lists_take_their_own_tensors_and_numbers(device, passes):
    @sw.op
    def move(x, by: float, towards, times: int, rate):
        x[...] = x + by * times * rate * towards

    dtypes = [torch.bfloat16, torch.float32, torch.float32, torch.bfloat16]
    for step in range(3):
        xs, ys, rate = members(device, dtypes), tuple(members(device)), torch.tensor(0.5 + step, device=device)
        expected = [(x + (step + 1) * step * rate * y).to(x) for x, y in zip(xs, ys, strict=True)]
        kept = (xs[0].requires_grad_() * xs[0]).sum()
        with torch.no_grad():
            move(xs, step + 1.0, ys, step, rate)
        assert_close(xs, expected)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            kept.backward()
    assert len(passes) == 6
    with pytest.raises(ValueError, match="requires a gradient"):
        move(xs, 1.0, ys, 1, rate)


def test_a_map_takes_one_pass_for_its_lists_and_gives_lists(device, passes):
    xs = members(device)
    doubled, signs = sw.op(lambda x, by: (x * by, x > 0))(xs, torch.tensor(2.0, device=device))
    assert_close([doubled, signs], [[x * 2 for x in xs], [x > 0 for x in xs]])
    assert len(passes) == 1
    assert affine([]) == []


@sw.op(axes=None)
def size_and_count(x, least):
    return sw.norm(x), sw.sum(x > least)


def test_whole_members_are_reduced_in_a_pass_for_each_dtype(device, passes, wrap):
    xs = [*members(device, [torch.bfloat16, *[torch.float32] * 3]), torch.tensor(-3.0, device=device)]
    xs[3] = xs[3][..., 1:].mT
    sizes, counts = wrap(size_and_count)(xs, torch.tensor(0.5, device=device))
    assert_close([sizes, counts], [[x.float().norm() for x in xs], [(x > 0.5).sum() for x in xs]])
    assert [each.plan.reduces_lists for each in passes] == [True, True]
    sizes[1] *= torch.tensor(2.0, device=device, requires_grad=True)
    assert_close(sizes[1:3], [2 * xs[1].norm(), xs[2].norm()])


def test_members_that_are_not_reduced_whole(device):
    xs = [torch.randn(shape, device=device) for shape in [(7,), (3, 5)]]
    assert_close(sw.op(lambda x: sw.sum(x))(xs), [x.sum(-1) for x in xs])
    assert_close(sw.op(axes=None)(lambda x: x - sw.max(x))(xs), [x - x.max() for x in xs])
    assert_close(sw.op(axes=None)(lambda x: sw.argmax(x))(xs), [x.argmax() for x in xs])


def test_lists_with_reductions_and_gradients(device):
    xs = [torch.randn(shape, device=device, requires_grad=True) for shape in [(3, 50), (7,), ()]]
    totals = sw.op(axes=None)(lambda x: sw.sum(x * x))(xs)
    assert_close(totals, [(x * x).sum() for x in xs])
    assert_close(torch.autograd.grad(sum(totals), xs), [2 * x for x in xs])


def test_each_member_draws_other_bits(gpu):
    first, second = sw.op(lambda x: x + sw.random_bits())([torch.zeros(64, dtype=torch.int64, device=gpu)] * 2)
    assert (first != second).all()


@pytest.mark.parametrize("library", ["torch", "numpy", "cupy"])
def test_updates_and_lists_without_our_operators(library, request):
    if library == "cupy":
        request.getfixturevalue("gpu")
    module = pytest.importorskip(library)
    parameters, gradients, velocities = ([module.ones(n) * k for n in (2, 3)] for k in (1, 2, 10))
    sgd(parameters, gradients, velocities, module.ones(()) / 2)
    assert [each.tolist() for each in parameters] == [[-4.5] * 2, [-4.5] * 3]
    mean, variance = module.zeros((1, 1)), module.ones((1, 1))
    batch_norm(module.arange(4.0).reshape(2, 1, 2), mean, variance)
    assert (mean.item(), variance.item()) == pytest.approx((0.15, 0.9 + 1 / 6))


def test_a_refusal_at_one_position_writes_nothing(device):
    parameters, gradients, velocities = members(device), members(device), members(device)
    before = [each.clone() for each in parameters]
    parameters[3], before[3] = parameters[3][0], before[3][0]
    with pytest.raises(
        ValueError, match=r"updates parameter, which has shape \(3, 4\); expected \(2, 3, 4\).*position 3"
    ):
        sgd(parameters, gradients, velocities, torch.ones((), device=device))
    assert_close(parameters, before, rtol=0, atol=0)


def test_the_ready_functors_that_update(device):
    ours = [each.requires_grad_() for each in members(device)]
    theirs, moments = [each.detach().clone() for each in ours], [[torch.zeros_like(x) for x in ours] for _ in range(2)]
    optimizer = torch.optim.AdamW(theirs, 0.1, (0.8, 0.9), weight_decay=0.2)
    for step in (1, 2):
        for each in theirs:
            each.grad = torch.randn_like(each)
        optimizer.step()
        with torch.no_grad():
            sw.ops.adamw_step(iter(ours), [x.grad for x in theirs], *moments, 0.1, step, (0.8, 0.9), weight_decay=0.2)
    assert_close(ours, theirs)

    x = torch.randn(4, 3, 5, device=device, requires_grad=True)
    ours, theirs = torch.rand(2, 3, device=device).expand(2, -1, -1).clone()
    actual, expected = sw.ops.batch_norm(x, None, None, *ours), functional.batch_norm(x, *theirs, training=True)
    assert_close([actual, ours], [expected, theirs])
    assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (actual, expected)))


def test_ready_functors_are_traced(device):
    def step(x, weight, first, second):
        sw.ops.adamw_step([weight], [sw.ops.rms_norm(x, eps=0.5).sum(0)], [first], [second], 0.1, 1)
        return sw.ops.dropout(sw.ops.swiglu(x * weight), 0.0)

    ours = [torch.randn(3, 8, device=device), *(torch.rand(8, device=device) for _ in range(3))]
    theirs = [each.clone() for each in ours]
    backend = "inductor" if device == "cuda" else "aot_eager"
    assert_close(
        [torch.compile(step, fullgraph=True, dynamic=True, backend=backend)(*ours), ours], [step(*theirs), theirs]
    )


def assign(key, value):
    def function(x, y):
        x[key] = value(x, y)

    return sw.op(function)


def add_in_place(x):
    x += 1
    return x


ONES = np.ones((2, 3, 4))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sw.op(add_in_place), r"write x\[...\] = x \+ y"),
        (lambda: assign(0, lambda x, y: y), "updates a whole array"),
        (lambda: assign(..., lambda x, y: y)(ONES.astype(int), ONES), "x is int64, but is assigned a float"),
        (lambda: assign(..., lambda x, y: y)(ONES[0], ONES), r"has shape \(3, 4\); expected \(2, 3, 4\)"),
        (lambda: assign(..., lambda x, y: y)(ONES, [ONES]), "x, which must be a list too"),
        (lambda: assign(..., lambda x, y: y)(torch.ones(1, requires_grad=True), torch.ones(1)), "torch.no_grad"),
        (lambda: assign(..., lambda x, y: y)(torch.ones(1).expand(2), torch.ones(2)), "x, which is expanded"),
        (lambda: assign(..., lambda x, y: y)(np.broadcast_to(ONES, ONES.shape), ONES), "x, which is read-only"),
        (lambda: affine(np.ma.array([1.0], mask=[1])), "x is masked"),
        (lambda: affine.prepare("sm_90", ONES), "an architecture such as 90"),
        (lambda: sw.op(lambda self, x: x), "@staticmethod"),
        (lambda: affine([ONES], [ONES, ONES]), "weight has length 2; expected 1"),
        (lambda: affine([ONES, 2]), r"x\[1\] is of type int"),
        (lambda: affine(None), "x is of type NoneType"),
        (lambda: batch_norm(ONES, ONES), "without variance raises"),
        (lambda: sw.op(lambda x, a=None, b=None, c=None, d=None, e=None, f=None, g=None: x), "the limit is 6"),
        (lambda: sw.ops.adamw_step(ONES, ONES, ONES, ONES, 0.1, 0), "steps count from 1"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()

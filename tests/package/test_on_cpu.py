"""Tracing, its mistakes, and the evaluation on CPU tensors and NumPy arrays. None of it needs NVRTC."""

import math
import subprocess
import sys
import traceback

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import stridewise as sw


@sw.op
def rms_norm(x, weight, eps: float = 1e-6):
    return x * sw.rsqrt(sw.mean(x * x) + eps) * weight


@sw.op
def loss(logits, target):
    own = sw.logsumexp(logits) - sw.sum(sw.where(sw.index() == target, logits, 0))
    return sw.where(target == -100, 0, own)


@pytest.fixture(params=["torch", "numpy"])
def run(request):
    """Calls an operator on tensors, as that library's arrays."""

    def on_numpy(operator, *args):
        results = operator(*(each.numpy() if torch.is_tensor(each) else each for each in args))
        assert all(isinstance(each, np.ndarray) for each in (results if isinstance(results, tuple) else [results]))
        return tuple(map(torch.from_numpy, results)) if isinstance(results, tuple) else torch.from_numpy(results)

    torch.manual_seed(0)
    return on_numpy if request.param == "numpy" else lambda operator, *args: operator(*args)


def test_importing_it_imports_no_array_library():
    code = "import sys, stridewise; assert not {'torch', 'numpy', 'cuda', 'stridewise._native'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_target_that_would_lie_along_the_classes_is_refused(run):
    logits, target = torch.randn(4, 4), torch.tensor([3, 0, 0, 1])
    shifted = sw.op(lambda x, target: sw.sum(sw.where(sw.index() + 2 == sw.maximum(target, 0), x, 0)))
    masked = sw.op(lambda x, target: sw.where(sw.index() < target, x, 0))
    for operator, x in [(loss, logits), (loss, logits[:, :1]), (shifted, logits), (masked, logits)]:
        with pytest.raises(ValueError, match=r"target is compared with sw.index\(-1\), but has rank 1 of 2"):
            run(operator, x, target)
    assert_close(run(masked, logits, target[None]), logits * (torch.arange(4) < target))
    assert_close(run(loss, logits[0], target[0]), -logits[0].log_softmax(0)[3])
    of_columns = sw.op(lambda x, target: sw.sum(sw.where(sw.index(0) == target, x, 0)), axes=0)
    assert_close(run(of_columns, logits, target), logits.gather(0, target[None])[0])


def test_rows_of_one_element_keep_the_shapes_of_longer_ones(run):
    x, target = torch.randn(4, 1), torch.tensor([[0], [-100], [0], [0]])
    assert_close(run(loss, x, target), torch.nn.functional.cross_entropy(x, target[:, 0], reduction="none"))
    assert_close(run(sw.op(lambda x, scale: sw.sum(x) * scale), x, torch.tensor(2.0)), 2 * x[:, 0])
    assert_close(run(sw.op(lambda x, weight: sw.sum(x) * sw.max(weight)), x, x), x[:, 0] ** 2)
    assert_close(run(sw.op(lambda x: x - sw.mean(x)), x), 0 * x)


@pytest.mark.parametrize(("dtype", "most"), [(torch.int8, 128), (torch.uint8, 256), (torch.float16, 2048)])
def test_an_update_that_is_too_narrow_for_positions(dtype, most):
    @sw.op
    def place(x, out):
        out[...] = sw.where(sw.any(x), sw.argmax(x), 0)

    @sw.op
    def low_bits(x, out):
        out[...] = sw.cast(sw.argmax(x), "int8")

    x, out = torch.arange(most + 1.0), torch.ones(1, dtype=dtype)
    with pytest.raises(ValueError, match=f"out takes positions among {most + 1} terms.* more than {most};"):
        place(x, out)
    assert out == 1
    place(x[:most], out)
    assert out.item() == most - 1
    low_bits(x, out)
    assert out == torch.tensor(most).to(torch.int8).to(dtype)


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_an_update_that_overlaps_an_input_reads_the_old_values(make):
    @sw.op
    def add(total, x):
        total[...] = total + x
        return x

    a = make([1.0, 2.0, 4.0, 8.0])
    assert add(a[1:], a[:-1]).tolist() == [1, 2, 4]
    assert a.tolist() == [1, 3, 6, 12]


@pytest.mark.parametrize("options", [{}, {"smoothing": 0.1}, {"z_loss": 0.1, "soft_cap": 3.0}])
def test_an_ignored_row_of_the_ready_loss_has_no_gradient(options):
    logits = torch.randn(2, 3, requires_grad=True)
    sw.ops.cross_entropy(logits, torch.tensor([-100, 1]), **options).sum().backward()
    assert logits.grad[0].tolist() == [0, 0, 0]


def test_a_probability_that_underflows_adds_nothing_to_the_ready_divergence():
    assert sw.ops.kl_divergence(torch.tensor([0, -torch.inf]), torch.tensor([0, -200.0])) == 0


def test_segments_break_a_compiled_graph_or_say_why():
    @sw.op(axes=0)
    def pool(x, offsets: sw.Segments):
        return sw.mean(x)

    x, offsets = torch.randn(5, 2), torch.tensor([0, 2, 5])
    expected = torch.stack([x[:2].mean(0), x[2:].mean(0)])
    assert_close(torch.compile(lambda: 2 * pool(x, offsets), backend="eager")(), 2 * expected)
    with pytest.raises(Exception, match="has segments, so off a GPU it must read its offsets"):
        torch.compile(lambda: pool(x, offsets), backend="eager", fullgraph=True)()
    slopes = torch.func.grad(lambda x: pool(x, offsets).sum())(x)
    assert_close(slopes[:, 0], 1 / torch.tensor([2.0, 2, 3, 3, 3]))


def test_a_variadic_function(run):
    @sw.op(variadic=3)
    def polynomial(x, *coefficients, scale: float = 1.0):
        return scale * sum(each * x**power for power, each in enumerate(coefficients))

    x, a, b, c = torch.rand(4, 5)
    assert_close(run(polynomial, x, a, b, c), a + b * x + c * x * x)
    assert_close(polynomial(x, a, b, c, scale=2), 2 * (a + b * x + c * x * x))
    with pytest.raises(TypeError, match="missing the argument 'coefficients2'"):
        polynomial(x, a, b)
    with pytest.raises(sw.TracingError, match="or their count in"):
        sw.op(polynomial.__wrapped__)
    with pytest.raises(sw.TracingError, match="must count the arguments"):
        sw.op(lambda x: x, variadic=2)


def test_seeded_bits_can_be_shifted(run):
    high = sw.op(lambda like, seeds: sw.random_bits(seeds) >> 24)
    assert 0 < run(high, torch.zeros(99), torch.tensor(1)).max() < 256


def test_the_ready_functors_take_either_library(run):
    x, weight = torch.randn(3, 8), torch.randn(8)
    assert_close(run(sw.ops.rms_norm, x, weight), functional.rms_norm(x, [8], weight, 1e-6))
    assert_close(run(sw.ops.swiglu, x), functional.silu(x[:, :4]) * x[:, 4:])
    assert_close(run(sw.ops.softmax, x, None), x.flatten().softmax(0).view(3, 8))
    assert_close(run(sw.ops.sample, x, 0.0), x.argmax(1))


def test_the_ready_functors_at_their_edges(device):
    def given(*values):
        return torch.tensor(values, device=device)

    def assert_gives(actual, *expected):
        assert_close(actual, given(*expected).to(actual.dtype), equal_nan=True)

    inf, nan, half = math.inf, math.nan, math.log(2)
    assert_gives(sw.ops.gelu_tanh(given(-inf, inf, nan, 1e30)), 0, inf, nan, 1e30)
    assert_gives(sw.ops.rms_norm(given(1e30, -1e30)), 1, -1)
    assert_gives(sw.ops.layer_norm(given(2.0**24, 2.0**24 + 2), eps=0), -1, 1)
    assert_gives(sw.ops.softmax(given([1e30, 1e30], [-inf, 0], [inf, 0])), [0.5, 0.5], [0, 1], [nan, nan])
    assert_gives(sw.ops.dropout(given(1.0, 2), 1), 0, 0)
    assert_gives(sw.ops.stochastic_round_bf16(given(0, -1.5, inf, nan, 2.0**-130)), 0, -1.5, inf, nan, 2.0**-130)

    logits = given(0, 0, -inf).expand(4, 3)
    assert_gives(sw.ops.cross_entropy(logits, given(0, 2, 3, -100)), half, inf, nan, 0)
    assert_gives(sw.ops.cross_entropy(logits, given(0, 2, 3, -100), soft_cap=5), half, inf, nan, 0)
    assert_gives(sw.ops.cross_entropy(logits[:, :1], given(0, 0, 1, -100)), 0, 0, nan, 0)
    assert_gives(sw.ops.log_prob_entropy(logits[0], given(0)[0])[1][None], half)
    assert_gives(sw.ops.kl_divergence(logits[:1], given(0, -inf, -inf)), half)
    assert_gives(sw.ops.js_divergence(logits[:1], given(-inf, -inf, 0)), half)

    x = given(1.0, 2).requires_grad_()
    y = sw.ops.masked_softmax(x, given(False, False))
    assert_gives(torch.cat([y, *torch.autograd.grad(y[0], x)]), 0, 0, 0, 0)
    with pytest.raises(ValueError, match=r"1\.5"):
        sw.ops.dropout(x, 1.5)


def test_a_norm(run):
    x, weight = torch.randn(3, 5, 8).transpose(0, 1), torch.randn(8)
    assert_close(run(rms_norm, x, weight, 0.5), functional.rms_norm(x, [8], weight, 0.5))
    assert run(rms_norm, x[:0], weight).shape == (0, 3, 8)


def test_a_result_that_depends_on_reductions_and_on_what_a_row_shares_drops_the_axes(run):
    logits, target = torch.randn(4, 9), torch.tensor([3, -100, 0, 8])
    assert_close(run(loss, logits, target[:, None]), functional.cross_entropy(logits, target, reduction="none"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x + y) >> 1,
        lambda x, y: (x * 31 + y) ^ y,
        lambda x, y: (x >> (4 * (y % 2))) & 15,
        lambda x, y: (x // 2 > y) & ((x & y) > 0),
    ],
)
def test_integer_arithmetic_before_a_bit_operation(run, function):
    x, y = torch.randint(1000, (2, 9))
    assert_close(run(sw.op(function), x, y), function(x, y))


def test_a_clamp_on_one_side_and_a_reduction_of_rank_0(run):
    x = torch.randn(9)
    assert_close(run(sw.op(lambda x: (sw.clamp(x, 0), sw.clamp(x, max=0))), x), (x.clamp(0), x.clamp(max=0)))
    for axes in (None, -1):
        assert_close(run(sw.op(axes=axes)(lambda x: sw.sum(x * x)), x[0]), x[0] ** 2)


def test_other_axes_and_several_results(run):
    @sw.op(axes=(0, 2))
    def statistics(x):
        mean, variance = sw.moments(x, correction=1)
        return x - mean, variance, sw.argmax(x), sw.any(x > 2)

    x = torch.randn(4, 5, 6)
    rows = x.transpose(0, 1).flatten(1)
    assert_close(run(statistics, x), (x - x.mean((0, 2), True), rows.var(1), rows.argmax(1), (rows > 2).any(1)))


def test_halves_and_pairs(run):
    @sw.op
    def swap(x, y):
        (first, second), (even, odd) = sw.halves(x), sw.pairs(y)
        return sw.from_pairs(first, second), sw.from_halves(odd, even)

    x = torch.arange(4.0)
    assert [each.tolist() for each in run(swap, x, x)] == [[0, 2, 1, 3], [1, 3, 0, 2]]


def test_integers_and_casts(run):
    @sw.op
    def mix(x, n, shift: int):
        return (
            n // (n - 2),
            n / 2,
            (n << shift) & 6,
            sw.cast(x, "int8"),
            sw.cast(x, np.int64),
            sw.cast(x, "float16") * 1,
        )

    x, n = torch.tensor([math.nan, 1e30, -2049.0]), torch.tensor([-3, 2, 5], dtype=torch.int16)
    whole, half, bits, narrow, wide, rounded = run(mix, x, n, 1)
    assert_close((whole, bits), (n.new_tensor([0, 0, 1]), n.new_tensor([2, 4, 2])))
    assert_close(half, torch.tensor([-1.5, 1, 2.5]))
    assert_close((narrow, wide), (torch.tensor([0, 127, -128], dtype=torch.int8), torch.tensor([0, 2**63 - 1, -2049])))
    assert_close(rounded, torch.tensor([math.nan, math.inf, -2048]), equal_nan=True)


def test_an_integer_result_holds_its_constants_whatever_its_conditions_compare(run):
    choose = sw.op(lambda x: (sw.where(x > 100, 1000, -1), sw.where(x > 100, x, -1), sw.floor(x)))
    x = torch.tensor([0, 200], dtype=torch.uint8)
    assert_close(run(choose, x), (torch.tensor([-1, 1000]), torch.tensor([-1, 200], dtype=torch.int16), x))
    assert run(sw.op(lambda n: sw.cast(n, "float64")), torch.tensor([2**24 + 1])).item() == 2**24 + 1


def test_long_columns_and_large_terms_keep_their_digits(run):
    x = torch.full((1 << 20, 2), 1000.1)
    assert_close(run(sw.op(axes=0)(lambda x: sw.moments(x)), x), (x[0], torch.zeros(2)))
    assert_close(run(sw.op(axes=None)(lambda x: sw.mean(x)), torch.full((2, 2), 3e38)), torch.tensor(3e38))


def test_the_meta_device_gives_shapes():
    assert rms_norm(torch.empty(2, 3, device="meta"), torch.empty(3, device="meta")).shape == (2, 3)


def test_dtypes_of_results():
    def dtypes(function, *args):
        return [each.dtype for each in sw.op(function)(*args)]

    x = torch.full((2, 4), 1000.0)
    assert dtypes(lambda x, w: (x * w, sw.sum(x)), x.bfloat16(), x[0]) == [torch.bfloat16, torch.float32]
    assert dtypes(lambda a, b: (a + b, a < b), x.bfloat16(), x.half()) == [torch.float32, torch.bool]
    assert dtypes(lambda a, b: (a + b, sw.sum(a)), x.to(torch.uint8), x.to(torch.int8)) == [torch.int16, torch.int64]
    assert sw.op(lambda x: sw.cast(x, torch.float8_e4m3fn))(x).float().max() == 448


def test_a_result_is_never_its_input():
    x = torch.ones(3)
    sw.op(lambda x: x)(x).zero_()
    assert x.sum() == 3


def test_gradients_and_the_compiler():
    x, weight = torch.randn(3, 8, dtype=torch.float64, requires_grad=True), torch.randn(8, dtype=torch.float64)
    assert torch.autograd.gradcheck(rms_norm, (x, weight.requires_grad_()), check_forward_ad=True)
    compiled = torch.compile(rms_norm, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(compiled(x, weight), functional.rms_norm(x, [8], weight, 1e-6))


def test_random_bits_follow_the_generator():
    noise = sw.op(lambda x: (sw.random_bits(), sw.random_bits()))
    draws = [noise(torch.zeros(64)) for _ in range(2) if torch.manual_seed(1)]
    assert_close(*draws)
    assert not torch.equal(*draws[0])
    assert 2**31 < draws[0][0].max() < 2**32


@pytest.mark.parametrize("library", [torch, np])
def test_seeded_bits_depend_on_the_seed_and_the_position_under_it(library):
    noise = sw.op(lambda like, seeds: sw.random_bits(seeds))
    seeds = library.asarray([[0], [-5], [2**40]])
    bits = noise(library.zeros((2, 3, 5)), seeds)
    assert bits[0, 0, :4].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Philox's known answer for 0
    for row in range(3):
        assert bits[:, row].tolist() == noise(library.zeros((2, 5)), library.asarray(seeds[row, 0])).tolist()
    assert len(set(bits.flatten().tolist())) == 30


@pytest.mark.parametrize(
    ("seeds", "message"),
    [(torch.zeros(3, 1).int(), "expected int64"), (torch.zeros(2, 1, 1).long(), r"the values have only \(3, 5\)")],
)
def test_seeds_are_int64_and_broadcast(seeds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sw.op(lambda x, seeds: x + sw.random_bits(seeds))(torch.zeros(3, 5), seeds)
    with pytest.raises(sw.TracingError, match="takes seeds from what is no array parameter"):
        sw.op(lambda x, seeds: x + sw.random_bits(seeds + 1))


def test_independent_reductions_share_a_stage_and_equal_ones_are_one():
    source = sw.op(lambda x, y: sw.sum(x - sw.max(x)) + sw.mean(y) + sw.max(x)).source
    assert "reducer = sw::stages(sw::each(sw::max, sw::mean), sw::sum);" in source


def test_a_deep_expression_and_one_operator_within_another():
    step = sw.op(lambda x, by: x + by)

    @sw.op
    def count(x):
        for _ in range(1500):
            x = step(x, np.float32(1) * 1)
        return np.float64(2) * x

    assert count(np.zeros(1)) == 3000


def test_names_reach_the_source_only_as_safe_words():
    def function(double, λ, errno):
        return double + λ + errno

    function.__name__ = '1"; }; #error \n'
    source = sw.op(function).source
    assert source.startswith("struct ErrorOp {")
    assert "(T double_, T array1, T errno_)" in source


CAPTURED = torch.ones(3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x > 0 else 0, "sw.where"),
        (lambda x: max(x, 0), "sw.maximum"),
        (lambda x: math.exp(x), "sw.exp"),
        (lambda x: torch.exp(x), "torch.exp cannot be traced"),
        (lambda x: np.exp(x), "numpy.exp cannot be traced"),
        (lambda x: x * CAPTURED, "Tensor from outside an sw.op"),
        (lambda x: CAPTURED * x, "Tensor from outside an sw.op"),
        (lambda x: np.ones(3) * x, "ndarray from outside an sw.op"),
        (lambda x: x[0], "sw.index"),
        (lambda x: sum(x), "sw.sum"),
        (lambda x: sw.sum(x, axis=0), "axes of sw.op"),
        (lambda x: sw.max(x, 0), "sw.maximum"),
        (lambda x: x + "1", "neither a traced array nor a real number"),
    ],
)
def test_a_mistake_is_raised_at_its_own_line(function, words):
    with pytest.raises(sw.TracingError, match=words) as caught:
        sw.op(function)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.filename, last.lineno) == (__file__, function.__code__.co_firstlineno)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: sw.op(lambda x, eps=1: x), "annotate it as float"),
        (lambda: sw.op(lambda x: None), "returns nothing"),
        (lambda: sw.op(lambda x: sw.halves(x)[0] + x), "takes x in two ways"),
        (lambda: sw.op(lambda x: x, axes=()), "axes"),
        (lambda: rms_norm(CAPTURED, 2.0), "weight is of type float"),
        (lambda: rms_norm(CAPTURED, CAPTURED, CAPTURED), "eps is of type Tensor; expected a Python float"),
        (lambda: rms_norm(CAPTURED), "missing the argument 'weight'"),
        (lambda: rms_norm(CAPTURED, torch.ones(4)), r"weight has shape \(4,\), which does not broadcast with \(3,\)"),
        (lambda: rms_norm(CAPTURED, np.ones(3)), "beside other arrays"),
        (lambda: rms_norm(CAPTURED, CAPTURED.to("meta")), "on cpu and on meta"),
        (lambda: rms_norm(CAPTURED, CAPTURED * 1j), "complex64 is no dtype"),
        (lambda: sw.op(axes=2)(lambda x: sw.sum(x))(CAPTURED), "axis 2 is out of range"),
        (lambda: sw.op(lambda x: sw.pairs(x))(CAPTURED), "even last extent"),
        (lambda: sw.op(lambda x: ~x)(CAPTURED), "take bools or integers"),
        (lambda: sw.op(lambda x: x)(np.ones(1, "uint64")), "cannot hold uint64"),
        (lambda: sw.op(lambda x: sw.max(x))(CAPTURED[:0]), "no result for empty rows"),
        (lambda: sw.op(source="", name="sw::ops::relu")(CAPTURED), "runs only on a GPU"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()

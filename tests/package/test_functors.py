"""Seeded random expressions: the host compiler builds their functors, which must agree with the Python evaluation."""

import ctypes
import operator
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import stridewise as sw
from stridewise._definition import plan_call
from stridewise._plan import read_plan

ROWS, LENGTH = 5, 7
MAPS, COUNT = 4, 7
SCALE = 0.75


def positive(x):
    return 1.5 + sw.tanh(x)


def unary_steps():
    anywhere = "exp exp2 expm1 sin cos atan sinh cosh tanh sigmoid erf erfc normal_cdf floor ceil trunc rint abs sign"
    for name in [*anywhere.split(), "detach"]:
        yield lambda a, b, n, name=name: getattr(sw, name)(2 * sw.sin(a))
    for name in ["log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt"]:
        yield lambda a, b, n, name=name: getattr(sw, name)(positive(a))
    for function in [sw.asin, sw.acos, sw.tan, sw.fast.exp, sw.fast.sigmoid, sw.fast.tanh, sw.fast.normal_cdf]:
        yield lambda a, b, n, function=function: function(sw.tanh(a) * 0.9)


def binary_steps():
    functions = [sw.hypot, sw.atan2, sw.copysign, sw.maximum, sw.minimum, sw.fmod, sw.fast.divide]
    for function in [*functions, operator.truediv, operator.floordiv, operator.mod, operator.sub]:
        yield lambda a, b, n, function=function: function(a, positive(b))
    yield lambda a, b, n: positive(a) ** sw.tanh(b) + 2 ** sw.tanh(a) + positive(b) ** -0.5 + a**3
    yield lambda a, b, n: a - (b - -a) / (positive(a) * positive(b)) - -(-1 * -b)
    yield lambda a, b, n: sw.fma(a, b, n) + sw.clamp(a, -0.5, positive(b))
    yield lambda a, b, n: sw.where((a > b) ^ ~(n >= 1) | (n != 2) & sw.isfinite(a), a, sw.where(n, -2.5, b))
    yield lambda a, b, n: a * (n // 2 + n % -3 + (n << 2 >> 1 & 6 | ~n) + sw.fmod(n, 2) + 7 // n + abs(n) + (a <= b))
    yield lambda a, b, n: sw.cast(a * 100, "int8") + sw.cast(b, "float32") + sw.cast(n, "bool") + sw.cast(n, "uint8")
    yield lambda a, b, n: sw.maximum(a, -float("inf")) * sw.index() + sw.index(0) + sw.isnan(b) + sw.isinf(a)


def reducing_steps():
    for function in [sw.sum, sw.mean, sw.logsumexp, sw.norm, sw.root_mean_square, sw.max, sw.min]:
        yield lambda a, b, function=function: function(a + b)
    yield lambda a, b: sw.prod(positive(a))
    yield lambda a, b: operator.mul(*sw.moments(a + b, correction=1))
    yield lambda a, b: sw.argmax(a + b) - sw.argmin(a + b) + sw.sum(a > b)
    yield lambda a, b: sw.any(a > 1) - sw.all(b > -1)


def draw(seed):
    """Between them the expressions take every step. The last has a result for each row."""
    steps, reductions = [*unary_steps(), *binary_steps()], list(reducing_steps())
    random.Random(0).shuffle(steps)
    dice = random.Random(seed)

    def function(x, weight, n, scale: float):
        values = [x, weight * scale]
        for step in steps[seed::COUNT]:
            values.append(step(dice.choice(values), dice.choice(values), n))
        total = sum(each * (k + 1) for k, each in enumerate(values)) / 50
        if seed < MAPS:
            return total
        row = sum(step(total, x) for step in reductions[seed - MAPS :: COUNT - MAPS])
        return sw.mean(sw.sin(row + x)) if seed == COUNT - 1 else sw.sin(row) * total

    function.__name__ = f"drawn{seed}"
    return sw.op(function)


DRIVER = f"""
#include <stridewise/gradients.cuh>
namespace sw = stridewise;

template <class F, bool HasRows, bool IsPerRow>
void run(double** at, const int64_t* numbers, double scale) {{
  const sw::dims whole{{{ROWS}, {LENGTH}}};
  const auto result = [&](double* data) {{
    if constexpr (IsPerRow) return sw::per_row(sw::view(data, {{{ROWS}}}));
    else return sw::view(data, whole);
  }};
  const sw::view x(at[0], whole), weight(at[1], {{{LENGTH}}});
  const sw::view n(numbers, whole);
  const auto gradients = sw::outputs(sw::view(at[4], whole), sw::reduced(sw::sum, sw::view(at[5], {{{LENGTH}}})));
  if constexpr (HasRows) {{
    sw::state_of<F, double, double, int64_t, double INDICES> states[{ROWS}];
    const sw::view state(states, {{{ROWS}}});
    sw::rowwise(sw::host, sw::saving(F{{}}), sw::axes{{-1}}, sw::outputs(result(at[3]), sw::per_row(state)), INPUTS);
    sw::rowwise(sw::host, sw::backward<0, 1>(F{{}}), sw::axes{{-1}}, gradients, INPUTS, state, result(at[2]));
  }} else {{
    sw::elementwise(sw::host, F{{}}, result(at[3]), INPUTS);
    sw::elementwise(sw::host, sw::backward<0, 1>(F{{}}), gradients, INPUTS, result(at[2]));
  }}
}}
"""

DRAW = """
extern "C" void draw(int64_t* bits, const int64_t* seeds) {
  const auto keyed = sw::random_bits(sw::view(seeds, {3, 1}), 0);
  sw::elementwise(sw::host, [](uint32_t each) { return each; }, sw::view(bits, {2, 3, 7}), keyed);
}
"""


REDUCE = f"""
extern "C" void reduce(double* spreads, int64_t* counts, const double* x, const int64_t* n) {{
  const auto results = sw::outputs(sw::view(spreads, {{{LENGTH}}}), sw::view(counts, {{{LENGTH}}}));
  const sw::dims whole{{{ROWS}, {LENGTH}}};
  sw::reduce(sw::host, OfColumnsOp, sw::axes{{0}}, results, sw::view(x, whole), sw::view(n, whole), sw::index(0));
}}
"""


SCAN_AND_SELECT = """
extern "C" void recur(double* h, const double* a, const double* b) {
  sw::scan(sw::host, RecurOp, sw::axes{0}, sw::view(h, {4}), sw::view(a, {4}), sw::view(b, {4}));
}

extern "C" void mass_of_best(double* mass, double* dx, const double* x, const double* dy) {
  sw::state_of<MassOfBestOp, double> states[2];
  const sw::view state(states, {1, 2});
  const sw::view row(x, {1, 4});
  sw::rowwise(sw::host, sw::saving(MassOfBestOp{}), sw::axes{1}, sw::outputs(sw::per_row(sw::view(mass, {1})), state),
              row);
  sw::rowwise(sw::host, sw::backward(MassOfBestOp{}), sw::axes{1}, sw::view(dx, {1, 4}), row, state,
              sw::per_row(sw::view(dy, {1})));
}
"""


@sw.op
def recur(a, b):
    return sw.linear_recurrence(a, b)


@sw.op
def mass_of_best(x):
    return sw.logsumexp(sw.top_k(x, 2)[0])


@sw.op(axes=0)
def of_columns(x, n):
    mean, variance = sw.moments(x * n, 1)
    return mean + sw.sqrt(variance) / sw.sum(n * n), sw.sum(n * sw.index(0)) + sw.argmax(x) + sw.any(n == 4)


@pytest.fixture(scope="module")
def operators():
    return [draw(seed) for seed in range(COUNT)]


@pytest.fixture(scope="module")
def library(operators, tmp_path_factory):
    head, driver = DRIVER.split("\n\n", 1)
    source = head
    for seed, each in enumerate(operators):
        arrays = [("float64", (ROWS, LENGTH)), ("float64", (LENGTH,)), ("int64", (ROWS, LENGTH))]
        plan = plan_call(each._traces[0].text, [-1], False, arrays)
        formulas, hidden = iter(plan.scalars([SCALE], [])[1:]), plan.inputs[4:]
        others = "".join(f", {next(formulas)!r}" if own.formula else f", sw::index({own.axis})" for own in hidden)
        types = "".join(", double" if own.formula else ", int64_t" for own in hidden)
        own = driver.replace("INPUTS", "x, weight, n, scale" + others).replace(" INDICES", types)
        flags = f"{int(plan.verb == 'rowwise')}, {int(plan.results[0].is_per_row)}"
        source += f"\nnamespace n{seed} {{\n{plan.source}{own}"
        source += (
            f'extern "C" void run{seed}(double** a, int64_t* n, double s) {{ run<{plan.name}, {flags}>(a, n, s); }} }}'
        )
    columns = plan_call(of_columns._traces[0].text, [0], False, [arrays[0], arrays[2]])
    source += DRAW + read_plan(columns.lean).source + REDUCE + recur.source + mass_of_best.source + SCAN_AND_SELECT
    folder = tmp_path_factory.mktemp("functors")
    (folder / "all.cpp").write_text(source, "utf-8")
    cuda = Path(shutil.which("nvcc")).resolve().parents[1] / "include"
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wall", "-Werror", f"-isystem{cuda}", f"-isystem{cuda}/cccl"]
    subprocess.run(["g++", *flags, f"-I{sw.get_include()}", "all.cpp", "-o", "all.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "all.so"))


def inputs_for(seed, device="cpu"):
    torch.manual_seed(seed)
    x, weight = (torch.randn(shape, dtype=torch.float64).to(device) for shape in [(ROWS, LENGTH), (LENGTH,)])
    return x.requires_grad_(), weight.requires_grad_(), torch.randint(-4, 5, (ROWS, LENGTH)).to(device), SCALE


def with_gradients(function, inputs):
    y = function(*inputs)
    dy = torch.linspace(-1, 2, y.numel(), dtype=y.dtype, device=y.device).view(y.shape)
    return dy, [y, *torch.autograd.grad(y, inputs[:2], dy)]


@pytest.mark.parametrize("seed", range(COUNT))
def test_on_the_host(library, operators, seed):
    x, weight, n, scale = inputs = inputs_for(seed)
    dy, expected = with_gradients(operators[seed], inputs)
    actual = [torch.full(each.shape, torch.nan, dtype=torch.float64) for each in expected]
    addresses = (ctypes.c_void_p * 6)(*(each.data_ptr() for each in (x, weight, dy, *actual)))
    getattr(library, f"run{seed}")(addresses, ctypes.c_void_p(n.data_ptr()), ctypes.c_double(scale))
    assert_close(actual, expected)
    assert_close(
        torch.from_numpy(operators[seed](*map(np.asarray, (x.detach(), weight.detach(), n)), scale)), actual[0]
    )


@pytest.mark.parametrize("seed", range(COUNT))
def test_on_the_gpu(gpu, operators, seed):
    actual, expected = (with_gradients(operators[seed], inputs_for(seed, device))[1] for device in (gpu, "cpu"))
    assert_close(actual, expected, check_device=False)


def test_a_plain_reduction_as_a_reducer_on_the_host(library):
    x, _, n, _ = inputs_for(0)
    expected = of_columns(x.detach(), n)
    actual = [torch.zeros_like(each) for each in expected]
    library.reduce(*(ctypes.c_void_p(each.data_ptr()) for each in (*actual, x, n)))
    assert_close(actual, expected)


def test_a_scan_and_a_top_k_on_the_host(library):
    a, b, h, dx = torch.tensor([[torch.inf, 2, 3, 4], [1, 5, 2, 3], [0] * 4, [1] * 4], dtype=torch.float64)
    library.recur(*(ctypes.c_void_p(each.data_ptr()) for each in (h, a, b)))
    assert h.tolist() == [1, 7, 23, 95]
    mass, dy = b.new_tensor([0, 10])
    library.mass_of_best(*(ctypes.c_void_p(each.data_ptr()) for each in (mass, dx, b, dy)))
    kept = b.where(b > 2, -torch.inf)
    assert_close([mass, dx], [kept.logsumexp(0), 10 * kept.softmax(0)])


def test_a_plain_reduction_as_a_reducer_on_the_gpu(gpu):
    x, _, n, _ = inputs_for(0)
    assert_close(of_columns(x.detach().to(gpu), n.to(gpu)), of_columns(x.detach(), n), check_device=False)


def test_an_array_that_is_only_assigned_to_is_not_read(device):
    @sw.op
    def shares(x, out):
        out[...] = x / sw.sum(x)

    def kinds(*shapes):
        plan = plan_call(shares._traces[0].text, [-1], False, [("float32", each) for each in shapes])
        return [each.kind for each in (read_plan(plan.lean) if plan.lean else plan).inputs]

    assert kinds((3, 8), (3, 8)) == ["array", "table"]
    assert kinds((8,), (3, 8)) == ["array", "array"]  # it gives the call its shape
    x, out = torch.rand(3, 8, device=device), torch.empty(2, 3, 8, device=device)
    shares(x, out[0])
    shares(x[0], out[1])
    expected = x / x.sum(1, keepdim=True)
    assert_close(list(out), [expected, expected[0].expand(3, 8)])


@sw.op
def with_noise(x, seeds):
    return x * sw.random_bits(seeds)


SEEDS = torch.tensor([[7], [-1], [2**62 + 2**31]])


def test_seeded_bits_are_the_headers(library):
    bits = torch.zeros(2, 3, 7, dtype=torch.int64)
    library.draw(ctypes.c_void_p(bits.data_ptr()), ctypes.c_void_p(SEEDS.data_ptr()))
    assert_close(with_noise(torch.ones_like(bits), SEEDS), bits)


def test_seeded_bits_in_a_gradient_and_in_lists(device):
    x, seeds = torch.ones(2, 3, 8, dtype=torch.float64, device=device, requires_grad=True), SEEDS.to(device)
    expected = with_noise(x.detach().cpu(), SEEDS).to(device)
    y = with_noise(x, seeds)
    assert_close([y, *torch.autograd.grad(y.sum(), x), *with_noise([x.detach()] * 2, seeds)], [expected] * 4)

"""Values and gradients on PyTorch's own operator samples, against PyTorch's in float64.

Where the two differ on purpose, docs/reference.md says so, and a mask here leaves those elements out.
"""

import ctypes
import math
import os

import pytest
import torch
from torch.nn import functional
from torch.testing._internal.common_methods_invocations import op_db

OPS = {op.full_name: op for op in op_db}
POISON = 12345
MOST_ELEMENTS = 20_000  # the few larger samples are more of the same
Int64s = ctypes.POINTER(ctypes.c_int64)


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", Int64s), ("strides", Int64s))


class Call(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("parameter", ctypes.c_double),
        ("axis_count", ctypes.c_int64),
        ("axes", Int64s),
        *((part, ctypes.POINTER(Tensor)) for part in ("inputs", "outputs", "input_gradients", "output_gradients")),
    )


LIBRARY = ctypes.CDLL(os.environ["STRIDEWISE_SAMPLES_LIBRARY"])
LIBRARY.run.restype = ctypes.c_char_p
floats = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def array(kind, items):
    return (kind * len(items))(*items)


def describe(x):
    return Tensor(x.data_ptr(), x.dim(), array(ctypes.c_int64, x.shape), array(ctypes.c_int64, x.stride()))


def poison(like):
    return torch.full(like.shape, POISON).to(like.dtype)


def run(name, inputs, outputs, input_gradients=(), output_gradients=(), axes=(), parameter=0.0):
    groups = [
        array(Tensor, [describe(x) for x in group]) for group in (inputs, outputs, input_gradients, output_gradients)
    ]
    call = Call(
        name.encode(), str(inputs[0].dtype).encode(), parameter, len(axes), array(ctypes.c_int64, axes), *groups
    )
    assert LIBRARY.run(ctypes.byref(call)) is None


def is_wanted(x):
    return not torch.is_tensor(x) or (x.numel() <= MOST_ELEMENTS and not x.is_complex())


def samples(name, dtype):
    torch.manual_seed(0)
    found = [s for s in OPS[name].reference_inputs("cpu", dtype) if all(map(is_wanted, (s.input, *s.args)))]
    assert found
    return found


def assert_close(actual, expected, differs, context):
    tolerance = {torch.float32: 2e-5, torch.float64: 1e-11}.get(actual.dtype, 0)
    expected = expected.detach().to(actual.dtype)
    assert actual.shape == expected.shape
    is_right = (
        torch.isclose(actual, expected, tolerance, tolerance, equal_nan=True) if tolerance else actual == expected
    )
    wrong = ~(is_right | differs)
    at = [x[wrong][:6].tolist() for x in context if x.shape == wrong.shape]
    assert not wrong.any(), f"at {at}: {actual[wrong][:6]}, and PyTorch has {expected[wrong][:6]}"


def compare(name, reference, inputs, *, differs=False, slope_differs=False, copies=1, **options):
    """`reference` gives a tensor or a tuple, in the shapes that ours have. Ours gives it `copies` times."""
    dtype = inputs[0].dtype
    leaves = [x.detach().double().requires_grad_() if x.is_floating_point() else x for x in inputs]
    expected = reference(*leaves)
    expected = expected if isinstance(expected, tuple) else (expected,)
    outputs = [poison(y.to(dtype) if y.is_floating_point() else y) for y in expected * copies]
    weights = [torch.rand(y.shape).to(dtype) + 0.5 for y in expected]
    shape = torch.broadcast_shapes(*(x.shape for x in inputs))
    gradients = [torch.full(shape, POISON, dtype=dtype) for x in inputs if x.is_floating_point()]
    run(name, inputs, outputs, gradients, weights, **options)

    for ours, theirs in zip(outputs, expected * copies, strict=True):
        assert_close(ours, theirs, differs, inputs)
    if expected[0].requires_grad:
        leaves = leaves[: len(gradients)]
        wanted = torch.autograd.grad(expected, leaves, [w.double() for w in weights], materialize_grads=True)
        for ours, theirs in zip(gradients, wanted, strict=True):
            assert_close(ours.sum_to_size(theirs.shape), theirs, differs | slope_differs, inputs)


def compare_elementwise(name, reference, operands, dtype, **options):
    operands = torch.broadcast_tensors(*(torch.as_tensor(x, dtype=dtype) for x in operands))
    padded = [*operands, *[operands[0]] * (3 - len(operands))]
    tables = {"differs": VALUE_DIFFERS, "slope_differs": SLOPE_DIFFERS}
    masks = {kind: table[name](*operands) for kind, table in tables.items() if name in table}
    compare(name, lambda *xs: reference(*xs[: len(operands)]).to(xs[0].dtype), padded, **masks, **options)


# Our names, and PyTorch's.
SAME = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh sigmoid erf erfc floor"
SAME += " ceil trunc isnan isinf isfinite pow atan2 hypot copysign"
OF_INTEGERS = {name: name for name in ("abs", "sign", "maximum", "minimum", "fmod")}
OF_INTEGERS |= {"floor_mod": "remainder", "floor_divide": "div.floor_rounding"}
ELEMENTWISE = {
    **{name: name for name in SAME.split()},
    **OF_INTEGERS,
    **{f"ops::{name}": f"nn.functional.{name}" for name in ("relu", "silu")},
    "ops::sigmoid": "sigmoid",
    "ops::tanh": "tanh",
    "rint": "round",
    "normal_cdf": "special.ndtr",
    "multiply": "mul",
    "divide": "div.no_rounding_mode",
}


def any_infinite(*operands):
    return sum(x.isinf() for x in operands) > 0


# The elements at which values, or only slopes, differ on purpose.
VALUE_DIFFERS = {
    "sign": torch.isnan,
    **dict.fromkeys(["ops::silu", "ops::gelu", "ops::gelu_tanh"], torch.isinf),
}
SLOPE_DIFFERS = {
    "abs": torch.isnan,
    "clamp": lambda x, low, high: x.isnan() | low.isnan() | high.isnan(),
    "atan2": any_infinite,
    "copysign": lambda a, b: ~a.isfinite(),
    "fmod": lambda a, b: ((a / b).frac() == 0) & (a.fmod(b) != 0),
    "hypot": lambda a, b: any_infinite(a, b) | ((a == 0) & (b == 0)),
    "pow": lambda a, b: any_infinite(a, b) | ((a < 0) & (b.abs() > 2**53)),
}


@floats
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(name, dtype):
    op = OPS[ELEMENTWISE[name]]
    for s in samples(op.full_name, dtype):
        compare_elementwise(name, lambda *xs, s=s: op(*xs, **s.kwargs), [s.input, *s.args], dtype)


@pytest.mark.parametrize("name", OF_INTEGERS)
def test_integers(name):
    op = OPS[OF_INTEGERS[name]]
    for s in samples(op.full_name, torch.int64):
        compare_elementwise(name, lambda *xs, s=s: op(*xs, **s.kwargs), [s.input, *s.args], torch.int64)


@floats
def test_clamp_and_fma(dtype):
    for s in samples("clamp", dtype):
        low, high = (*s.args, None)[:2]
        bounds = [-math.inf if low is None else low, math.inf if high is None else high]
        compare_elementwise("clamp", torch.clamp, [s.input, *bounds], dtype)
    for s in samples("addcmul", dtype):
        compare_elementwise("fma", lambda a, b, c: torch.addcmul(c, a, b), [*s.args, s.input], dtype)


@floats
@pytest.mark.parametrize(
    ("name", "theirs", "reference"),
    [
        ("ops::softplus", "softplus", lambda x: functional.softplus(x, threshold=40)),
        ("ops::leaky_relu", "leaky_relu", lambda x: functional.leaky_relu(x, 0.3)),
        ("ops::gelu", "gelu", functional.gelu),
        ("ops::gelu_tanh", "gelu", lambda x: functional.gelu(x, approximate="tanh")),
    ],
)
def test_activations_with_options(name, theirs, reference, dtype):
    for s in samples(f"nn.functional.{theirs}", dtype) + samples("nn.functional.silu", dtype):  # it has extreme ones
        compare_elementwise(name, reference, [s.input], dtype, parameter=0.3)


@floats
def test_gated(dtype):
    for s in samples("nn.functional.glu", dtype):
        up, gate = s.input.chunk(2, *s.args)
        compare_elementwise("ops::gated", lambda g, u: functional.glu(torch.stack([u, g]), 0)[0], [gate, up], dtype)


def axes_of(x, dim):
    chosen = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return [axis % x.dim() for axis in chosen] if x.dim() else []


def with_extremes(x):
    """The samples of reductions are tame, so each is also tried with a tie, a zero, the infinities and NaN."""
    yield x
    for values in ([9, 9], [-9, -9], [0], [0, 0], [math.inf], [-math.inf], [math.inf, -math.inf], [math.nan]):
        if x.numel() >= len(values):
            changed = x.contiguous().clone()
            changed.view(-1)[: len(values)] = torch.tensor(values)
            yield changed


def product(x, axes):
    """PyTorch's takes one axis."""
    kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    terms = x.movedim(axes, list(range(len(axes)))).reshape(math.prod(x.shape[axis] for axis in axes), math.prod(kept))
    return terms.prod(0).reshape(kept)


def position(find):
    return lambda x, axes: find(x, axes[0] if len(axes) == 1 else None, keepdim=True)


def over(reduction):
    return lambda x, axes: reduction(x, dim=axes, keepdim=True)


REDUCERS = {
    **{name: (name, over(getattr(torch, name))) for name in ("sum", "mean", "logsumexp", "any", "all")},
    **{name: (name, position(getattr(torch, name))) for name in ("argmin", "argmax")},
    "min": ("amin", over(torch.amin)),
    "max": ("amax", over(torch.amax)),
    "prod": ("prod", product),
    "norm": ("linalg.vector_norm", over(torch.linalg.vector_norm)),
    "moments": ("var_mean", None),
}


@floats
@pytest.mark.parametrize("name", REDUCERS)
def test_reducers(name, dtype):
    theirs, reference = REDUCERS[name]
    for s in samples(theirs, dtype):
        axes = axes_of(s.input, s.args[0] if s.args else s.kwargs.get("dim"))
        correction = s.kwargs.get("correction") or 0

        def moments(x, axes, correction=correction):
            return x.mean(axes, keepdim=True), x.var(axes, correction=correction, keepdim=True)

        for x in with_extremes(s.input):
            compare(
                name,
                lambda x, axes=axes: (reference or moments)(x, axes),
                [x],
                axes=axes,
                parameter=correction,
                slope_differs=~x.isfinite() if name == "prod" else False,
                copies=1 if name in ("any", "all", "argmin", "argmax") else 2,
            )


@floats
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, dtype):
    for s in samples(name, dtype):
        for x in with_extremes(s.input):
            compare(f"ops::{name}", lambda x, s=s: OPS[name](x, *s.args), [x], axes=axes_of(x, s.args[0]))


@floats
def test_masked_softmax(dtype):
    for s in samples("masked.softmax", dtype):
        mask = s.kwargs.get("mask")
        mask = torch.tensor(True) if mask is None else mask
        inputs = [s.input, mask.expand(s.input.shape)]
        axes = axes_of(s.input, s.args[0])
        is_empty = ~inputs[1].any(axes, keepdim=True)
        compare(
            "ops::masked_softmax",
            lambda x, mask, s=s: torch.masked.softmax(x, *s.args, mask=mask),
            inputs,
            axes=axes,
            differs=is_empty,
        )


@floats
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("rms_norm", "nn.functional.rms_norm"),
        ("layer_norm", "nn.functional.layer_norm"),
        ("layer_norm", "native_layer_norm"),
    ],
)
def test_norms(name, theirs, dtype):
    for s in samples(theirs, dtype):
        shape, weight, bias, eps = (*s.args, None, None, None)[:4]
        eps = eps or s.kwargs.get("eps", 1e-5)
        weight = torch.ones(shape, dtype=dtype) if weight is None else weight
        bias = torch.zeros(shape, dtype=dtype) if bias is None else bias

        def reference(x, *parameters, shape=shape, eps=eps):
            return getattr(functional, name)(x, shape, *parameters, eps=eps)

        for x in with_extremes(s.input):
            inputs = [x, weight] if name == "rms_norm" else [x, weight, bias]
            compare(f"ops::{name}", reference, inputs, axes=axes_of(x, range(-len(shape), 0)), parameter=eps)


@floats
def test_cross_entropy(dtype):
    for s in samples("nn.functional.cross_entropy", dtype):
        (target,) = s.args
        ignored = s.kwargs.get("ignore_index", -100)

        def reference(x, target, ignored=ignored):
            return functional.cross_entropy(x, target[:, 0], ignore_index=ignored, reduction="none")[:, None]

        if not target.is_floating_point():  # ours takes no probabilities
            for x in with_extremes(s.input):
                compare("ops::cross_entropy", reference, [x, target[:, None]], axes=[1], parameter=ignored)


@floats
def test_adamw(dtype):
    for s in samples("addcmul", dtype):
        start, *gradients = (x.to(dtype).nan_to_num(1, 1, 1) for x in torch.broadcast_tensors(s.input, *s.args))
        theirs = start.double().clone()
        optimizer = torch.optim.AdamW([theirs])
        ours = [start.clone(), torch.zeros_like(start), torch.zeros_like(start)]
        for step, gradient in enumerate(gradients, 1):
            theirs.grad = gradient.double()
            optimizer.step()
            run("ops::adamw", [ours[0], gradient, *ours[1:]], ours, parameter=step)
        state = optimizer.state[theirs]
        for actual, expected in zip(ours, [theirs, state["exp_avg"], state["exp_avg_sq"]], strict=True):
            assert_close(actual, expected, False, [start])

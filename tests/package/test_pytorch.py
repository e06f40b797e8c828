"""An `sw.op` as a PyTorch operator. Each case is compared with the same arithmetic in PyTorch."""

import io
import operator
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import stridewise as sw


@sw.op
def norm(x, weight, eps: float = 0.5):
    square = sw.mean(x * x)
    return x * sw.rsqrt(square + eps) * weight, square


def norm_in_torch(x, weight, eps=0.5):
    square = (x * x).mean(-1, keepdim=True)
    return x * (square + eps).rsqrt() * weight, square[..., 0]


@sw.op
def snake(x, alpha):
    return x + sw.sin(alpha * x) ** 2, x > 0


def snake_in_torch(x, alpha):
    return x + (alpha * x).sin() ** 2, (x > 0).expand(torch.broadcast_shapes(x.shape, alpha.shape))


cases = pytest.mark.parametrize(
    ("ours", "theirs"), [(norm, norm_in_torch), (snake, snake_in_torch)], ids=["rows", "map"]
)


def leaves(device, *shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


def scalar(function):
    return lambda *inputs: sum(each.sin().sum() for each in function(*inputs) if each.is_floating_point())


def with_gradients(function, inputs):
    return function(*inputs), torch.autograd.grad(scalar(function)(*inputs), [x for x in inputs if x.requires_grad])


@cases
@pytest.mark.parametrize(
    "shapes", [((3, 4, 6), (6,)), ((3, 4, 6), (4, 1)), ((3, 4, 6), (1, 3, 4, 6)), ((0, 6), (6,))], ids=str
)
def test_results_and_gradients(device, ours, theirs, shapes):
    inputs = leaves(device, *shapes)
    if ours is norm and len(shapes[1]) > 3:
        theirs = lambda x, weight: norm_in_torch(x[None], weight)  # noqa: E731
    assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


def test_an_unused_result_a_frozen_weight_and_a_result_in_the_order_of_its_input(device):
    x, weight = leaves(device, (6, 5), (6,))
    x = x.t()
    assert norm(x, weight)[0].stride() == x.stride()
    actual, expected = (torch.autograd.grad(f(x, weight.detach())[1].sum(), x) for f in (norm, norm_in_torch))
    assert_close(actual, expected)


@cases
def test_forward_mode_and_second_derivatives(device, ours, theirs):
    x, weight = inputs = leaves(device, (2, 3), (3,))
    for transform in [torch.func.grad, torch.func.jacfwd, torch.func.hessian]:
        assert_close(*(transform(scalar(f), argnums=(0, 1))(x, weight) for f in (ours, theirs)))
    assert_close(*(torch.func.jacrev(torch.func.jacfwd(scalar(f)))(x, weight) for f in (ours, theirs)))
    assert torch.autograd.gradcheck(scalar(ours), inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(scalar(ours), inputs, fast_mode=True)
    with pytest.raises(NotImplementedError, match="no derivatives of so high an order"):
        torch.func.jacrev(torch.func.jacrev(torch.func.grad(scalar(ours))))(x, weight)
    with pytest.raises(NotImplementedError, match="no such forward derivative"):
        torch.func.jacfwd(torch.func.jacfwd(scalar(ours)))(x, weight)


@cases
def test_vmap_and_gradients_for_each_sample(device, ours, theirs):
    x, weight, weights = leaves(device, (2, 5, 3), (3,), (5, 3))
    assert_close(*(torch.vmap(f, (1, None))(x, weight) for f in (ours, theirs)))
    assert_close(*(with_gradients(torch.vmap(f, (None, 0)), [x, weights]) for f in (ours, theirs)))
    assert_close(*(torch.vmap(torch.func.grad(scalar(f), 1), (1, None))(x, weight) for f in (ours, theirs)))


def test_vmap_keeps_the_axes_and_the_dtypes_of_a_sample(device):
    centered = sw.op(axes=0)(lambda x, weight: (x - sw.mean(x)) * weight)
    x, weight = torch.randn(5, 4, 3, device=device).half(), torch.randn(5, 3, device=device)
    expected = ((x.float() - x.float().mean(1, True)) * weight[:, None]).half()
    assert_close(torch.vmap(centered)(x, weight), expected)


def test_halves_and_pairs(device):
    @sw.op
    def gated(x, gains):
        (gate, up), (even, odd) = sw.halves(x), sw.pairs(gains)
        return (sw.from_pairs(sw.sigmoid(gate) * up * even, sw.max(up) * odd),)

    def in_torch(x, gains):
        gate, up = x.chunk(2, -1)
        parts = gate.sigmoid() * up * gains[::2], up.amax(-1, keepdim=True) * gains[1::2]
        return (torch.stack(parts, -1).flatten(-2),)

    inputs = leaves(device, (3, 16), (16,))
    assert_close(with_gradients(gated, inputs), with_gradients(in_torch, inputs))


def test_mixed_dtypes_under_autocast_and_checkpointing(device):
    x, weight = *leaves(device, (4, 64), dtype=torch.bfloat16), *leaves(device, (64,), dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        actual = with_gradients(partial(checkpoint, norm, use_reentrant=False), [x, weight])
    (y, square), gradients = with_gradients(lambda x, weight: norm_in_torch(x.float(), weight), [x, weight])
    assert_close(actual, ((y.bfloat16(), square), gradients), rtol=0.05, atol=0.05)


@cases
def test_compile(device, ours, theirs):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda x, weight: ours(x * 2, weight), fullgraph=True, dynamic=True, backend=backend)
    for count, shape in enumerate([(3, 4, 6), (5, 7, 9)]):
        inputs = leaves(device, shape, shape[-1:])
        with torch.compiler.set_stance("fail_on_recompile" if count else "default"):
            assert_close(with_gradients(compiled, inputs), with_gradients(lambda x, w: theirs(x * 2, w), inputs))


def test_compile_follows_a_new_definition_and_new_scalars(device):
    compiled = torch.compile(lambda f, x, n, on: f(x, n, on=on), fullgraph=True, dynamic=True, backend="aot_eager")
    x = torch.ones(3, device=device)
    for factor in (2, 3):

        def scaled(x, n: int, shift: float = 0.5, *, on: bool):
            return sw.where(on, x * factor * n + shift, 0)  # noqa: B023

        for n, on in [(4, True), (5, True), (5, False)]:
            assert_close(compiled(sw.op(scaled), x, n, on), x * (factor * n + 0.5) * on)


class Model(torch.nn.Module):
    def forward(self, x, weight):
        return norm(x, weight, 0.25)


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_export(device, is_decomposed):
    x, weight = (each.detach() for each in leaves(device, (5, 6), (6,)))
    program = torch.export.export(Model(), (x, weight), dynamic_shapes=[{0: torch.export.Dim("rows")}, None])
    saved = io.BytesIO()
    torch.export.save(program.run_decompositions({}) if is_decomposed else program, saved)
    saved.seek(0)
    assert_close(torch.export.load(saved).module()(x[:3], weight), norm_in_torch(x[:3], weight, 0.25))


def test_another_process_loads_an_exported_program_without_its_function(tmp_path):
    torch.export.save(torch.export.export(Model(), (torch.ones(2), torch.ones(2))), tmp_path / "model.pt2")
    code = (
        "import torch, stridewise.pytorch; print(torch.export.load('model.pt2').module()(*[torch.ones(2) * 3] * 2)[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "tensor(9.)"


def test_a_repeated_call_follows_its_tensors_and_its_scalars(device):
    x, weight = (each.detach() for each in leaves(device, (7, 33), (33,)))
    negated = torch.complex(x, x).conj().imag
    for own in [x[:6], x[1:], x[:6].clone(), x.t().contiguous().t(), x, x.float(), negated.resolve_neg(), negated]:
        for eps in (0.5, 2.0):
            assert_close(norm(own, weight.to(own), eps), norm_in_torch(own, weight.to(own), eps))
    assert_close(norm(torch.complex(x, x).imag, weight), norm_in_torch(x, weight))
    assert_close(norm(negated, weight), norm_in_torch(-x, weight))


def test_a_repeated_call_is_still_seen_by_tracers_and_transforms(device):
    square, x = sw.op(lambda x: x * x), torch.rand(5, device=device)
    square(x)
    assert_close(make_fx(lambda x: square(x))(x)(x + 1), (x + 1) ** 2)
    assert_close(torch.func.grad(lambda y: (y * square(x)).sum())(x), x * x)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(square(forward_ad.make_dual(x, x))).tangent, 2 * x * x)
    assert square(x.requires_grad_()).requires_grad


def test_a_repeated_call_follows_which_inputs_need_gradients(device):
    given = [each.detach() for each in leaves(device, (7, 33), (33,))]
    for wanted, eps in [((0, 1), 0.5), ((1,), 2.0), ((0,), 3), ((0, 1), 2.0)]:
        inputs = [each.detach().requires_grad_(k in wanted) for k, each in enumerate(given)]
        losses = [f(*inputs, eps)[0].square().sum() for f in (norm, norm_in_torch)]
        assert_close(*(torch.autograd.grad(each, [inputs[k] for k in wanted]) for each in losses))
        with torch.no_grad():
            assert not norm(*inputs, eps)[0].requires_grad


def test_a_tracer_of_real_tensors_sees_both_passes_of_a_repeated_call(device):
    def slopes(f, x, weight):
        return torch.autograd.grad(f(x, weight)[0].square().sum(), (x, weight))

    first, second = (leaves(device, (7, 33), (33,)) for _ in range(2))
    slopes(norm, *first)
    traced = make_fx(lambda x, weight: slopes(norm, x, weight))(*first)
    assert_close(traced(*(each.detach() for each in second)), slopes(norm_in_torch, *second))


def test_a_repeated_call_skips_the_planning(device, monkeypatch):
    inputs = leaves(device, (7, 33), (33,))
    expected = norm(*inputs)
    monkeypatch.setattr(sw.Operator, "_run", None)
    assert_close(norm(*inputs), expected)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(function.name())
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_dispatch_mode_sees_a_repeated_call_and_nothing_else(mode, device):
    square, x = sw.op(lambda x: x * x), torch.rand(5, device=device)
    with mode():
        square(x)
        with Recording() as outer, Recording() as inner:
            y = square(x)
    assert outer.names == inner.names == ["stridewise::run"]
    assert_close(y, x * x)


def test_a_tracer_sees_a_repeated_call_within_a_backward_pass(device):
    """Autograd runs that with the tracer's dispatch mode, but without its function mode."""
    times = sw.op(lambda x, y: 2 * x * y)

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return times(*ctx.saved_tensors, gradient)

    def slope(x):
        return torch.autograd.grad(Square.apply(x).sum(), x)[0]

    (first,), (second,) = (leaves(device, (5,)) for _ in range(2))
    slope(first)
    assert_close(make_fx(slope)(first)(second.detach()), 2 * second)


def test_a_repeated_call_finds_the_tangent_of_any_argument(device):
    times, (x, y, tangent) = sw.op(lambda x, y: x * y), torch.rand(3, 5, device=device)
    times(x, y)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(times(x, forward_ad.make_dual(y, tangent))).tangent, x * tangent)


def test_a_repeated_call_within_a_transform_of_other_tensors(device):
    square, (x, batch) = sw.op(lambda x: x * x), leaves(device, (5,), (3, 5))
    square(x)
    (gradient,) = torch.autograd.grad(torch.vmap(lambda y: y * square(x))(batch).sum(), x)
    assert_close(gradient, 2 * x * batch.sum(0))


@pytest.mark.parametrize("transform", ["vmap", "grad", "jacfwd"])
def test_a_transform_compiles_whole(device, transform):
    x, weight = (each.detach() for each in leaves(device, (3, 5), (5,)))

    def transformed(f):
        return getattr(torch.func, transform)(lambda x: f(x, weight)[0].sin().sum())

    assert_close(
        torch.compile(transformed(norm), fullgraph=True, backend="aot_eager")(x), transformed(norm_in_torch)(x)
    )


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript tracer")
def test_a_torchscript_trace_has_gradients(device):
    traced = torch.jit.trace(lambda x, weight: norm(x, weight), tuple(leaves(device, (3, 5), (5,))))
    inputs = leaves(device, (4, 6), (6,))
    assert_close(*(torch.autograd.grad(f(*inputs)[0].sin().sum(), inputs) for f in (traced, norm_in_torch)))


def test_batched_gradients_are_refused_with_advice(device):
    with pytest.raises(NotImplementedError, match="jacrev"):
        torch.autograd.functional.jacobian(sw.op(lambda x: x * x), torch.ones(3, device=device), vectorize=True)


def test_an_operator_uses_no_private_name_of_pytorch():
    beside_operators = {"dtensor.py", "optim.py"}
    sources = [each for each in Path(sw.__file__).parent.glob("*.py") if each.name not in beside_operators]
    private = re.compile(r"\b(?:torch|forward_ad)(?:\.\w+)*\._[A-Za-z]\w*")
    found = {name for each in sources for name in private.findall(each.read_text("utf-8"))}
    assert found == {"torch.utils._python_dispatch"}  # from which PyTorch's manual imports TorchDispatchMode


def test_a_detached_result_has_no_gradient(device):
    inputs = leaves(device, (3, 4))
    y, mean = sw.op(lambda x: (x * sw.mean(x), sw.detach(sw.mean(x))))(*inputs)
    assert not mean.requires_grad
    assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (y, inputs[0] * inputs[0].mean(-1, True))))


def test_a_graph_and_a_side_stream(gpu):
    inputs = leaves(gpu, (300, 64), (64,))
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        with_gradients(norm, inputs)
    with torch.cuda.graph(graph, stream=side):
        captured = with_gradients(norm, inputs)
    inputs[0].data.normal_()
    graph.replay()
    assert_close(captured, with_gradients(norm_in_torch, inputs))


def test_random_bits_are_drawn_again_for_the_backward_pass(gpu):
    keep = sw.op(lambda x: sw.where(sw.random_bits() < 2**30, x, 0))
    x = torch.ones(1 << 16, device=gpu, requires_grad=True)
    y = checkpoint(keep, x, use_reentrant=False)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert 0.24 < y.mean() < 0.26
    assert not torch.equal(y, keep(x))
    assert torch.equal(*torch.vmap(keep, randomness="same")(x.view(2, -1)))
    assert not torch.equal(*torch.vmap(keep, randomness="different")(x.view(2, -1)))


def test_batch_invariance(gpu):
    invariant = sw.op(batch_invariant=True)(lambda x: x / sw.sum(x))
    x = torch.rand(4096, 8192, device=gpu)
    assert torch.equal(invariant(x)[:2], invariant(x[:2]))


def test_a_functor_and_a_reducer_from_text(gpu):
    source = """
        struct Shifted {
          float shift = 0;
          template <class T> T operator()(T x, T by, long long at) const { return x * by + shift + at; }
        };"""
    (x,) = leaves(gpu, (3, 5), dtype=torch.float32)
    shifted, total = sw.op(source=source, name="Shifted"), sw.op(source="", name="sw::logsumexp", axes=0)
    actual = with_gradients(lambda x: (shifted(x, 2.0, sw.index(), shift=0.5), total(x)), [x])
    assert_close(actual, with_gradients(lambda x: (x * 2 + 0.5 + torch.arange(5).to(x), x.logsumexp(0)), [x]))


@pytest.mark.parametrize("library", ["cupy", "numba.cuda", "jax.numpy"])
def test_another_library_gets_its_own_kind_of_array(gpu, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    x, weight = torch.randn(5, 6), torch.randn(6)
    given = [(module.to_device if library == "numba.cuda" else module.asarray)(each.numpy()) for each in (x, weight)]
    results = norm(*given)
    assert all(type(each) is type(given[0]) for each in results)
    on_host = operator.methodcaller("copy_to_host" if library == "numba.cuda" else "copy")
    assert_close([torch.tensor(on_host(each).tolist()) for each in results], norm_in_torch(x, weight))


def log_p(x):
    return x.log_softmax(-1)


def turned(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def doubled(angles):
    return torch.cat([angles[:4], angles[:4]])


def target_of(x):
    return x.detach().argmin(-1)


def js_divergence(q, p):
    log_m = (0.25 * p.softmax(-1) + 0.75 * q.softmax(-1)).log()
    return sum(share * (each.softmax(-1) * (log_p(each) - log_m)).sum(-1) for share, each in [(0.25, p), (0.75, q)])


def causal(x):
    return x.masked_fill(torch.ones_like(x, dtype=torch.bool).triu(2), -torch.inf).softmax(-1)


# Each takes x and y of one shape, and a weight along their last axis.
READY = {
    "relu": (lambda x, y, w: sw.ops.relu(x), lambda x, y, w: x.relu()),
    "leaky_relu": (lambda x, y, w: sw.ops.leaky_relu(x, 0.3), lambda x, y, w: functional.leaky_relu(x, 0.3)),
    "sigmoid": (lambda x, y, w: sw.ops.sigmoid(x), lambda x, y, w: x.sigmoid()),
    "tanh": (lambda x, y, w: sw.ops.tanh(x), lambda x, y, w: x.tanh()),
    "softplus": (lambda x, y, w: sw.ops.softplus(x), lambda x, y, w: functional.softplus(x)),
    "silu": (lambda x, y, w: sw.ops.silu(x), lambda x, y, w: functional.silu(x)),
    "gelu": (lambda x, y, w: sw.ops.gelu(x), lambda x, y, w: functional.gelu(x)),
    "gelu_tanh": (lambda x, y, w: sw.ops.gelu_tanh(x), lambda x, y, w: functional.gelu(x, approximate="tanh")),
    "swiglu": (lambda x, y, w: sw.ops.swiglu(x), lambda x, y, w: functional.silu(x[..., :4]) * x[..., 4:]),
    "geglu": (lambda x, y, w: sw.ops.geglu(x, y), lambda x, y, w: functional.gelu(x) * y),
    "softmax": (lambda x, y, w: sw.ops.softmax(x, 1), lambda x, y, w: x.softmax(1)),
    "log_softmax": (lambda x, y, w: sw.ops.log_softmax(x), lambda x, y, w: log_p(x)),
    "masked_softmax": (
        lambda x, y, w: sw.ops.masked_softmax(x, w > w.min()),
        lambda x, y, w: x.masked_fill(w == w.min(), -torch.inf).softmax(-1),
    ),
    "causal_softmax": (lambda x, y, w: sw.ops.causal_softmax(x, 1), lambda x, y, w: causal(x)),
    "rms_norm": (lambda x, y, w: sw.ops.rms_norm(x, w, 0.5), lambda x, y, w: functional.rms_norm(x, [8], w, 0.5)),
    "add_rms_norm": (
        lambda x, y, w: sum(sw.ops.add_rms_norm(x, y, w)),
        lambda x, y, w: functional.rms_norm(x + y, [8], w, 1e-6) + x + y,
    ),
    "layer_norm": (lambda x, y, w: sw.ops.layer_norm(x, w, -w), lambda x, y, w: functional.layer_norm(x, [8], w, -w)),
    "plain_norms": (
        lambda x, y, w: sw.ops.layer_norm(x, bias=w) + sw.ops.rms_norm(y) + sw.ops.group_norm(x, 2),
        lambda x, y, w: (
            functional.layer_norm(x, [8]) + w + functional.rms_norm(y, [8], eps=1e-6) + functional.group_norm(x, 2)
        ),
    ),
    "adaptive_layer_norm": (
        lambda x, y, w: sw.ops.adaptive_layer_norm(x, y[:, :1], w),
        lambda x, y, w: functional.layer_norm(x, [8], eps=1e-6) * (1 + y[:, :1]) + w,
    ),
    "group_norm": (lambda x, y, w: sw.ops.group_norm(x, 2, w, -w), lambda x, y, w: functional.group_norm(x, 2, w, -w)),
    "batch_norm": (
        lambda x, y, w: sw.ops.batch_norm(x, w, -w),
        lambda x, y, w: functional.batch_norm(x, None, None, w, -w, training=True),
    ),
    "cross_entropy": (
        lambda x, y, w: sw.ops.cross_entropy(x, target_of(y)) + sw.ops.cross_entropy(x, target_of(y), smoothing=0.1),
        lambda x, y, w: sum(
            functional.cross_entropy(x.mT, target_of(y), reduction="none", label_smoothing=each) for each in (0.0, 0.1)
        ),
    ),
    "log_prob_entropy": (
        lambda x, y, w: sum(sw.ops.log_prob_entropy(x, target_of(y))),
        lambda x, y, w: log_p(x).gather(-1, target_of(y)[..., None])[..., 0] - (log_p(x).exp() * log_p(x)).sum(-1),
    ),
    "kl_divergence": (
        lambda x, y, w: sw.ops.kl_divergence(x, y),
        lambda x, y, w: (y.softmax(-1) * (log_p(y) - log_p(x))).sum(-1),
    ),
    "js_divergence": (lambda x, y, w: sw.ops.js_divergence(x, y, 0.25), lambda x, y, w: js_divergence(x, y)),
    "rotary": (lambda x, y, w: sw.ops.rotary(x, w.cos(), w.sin()), lambda x, y, w: turned(x, w.cos(), w.sin())),
    "rms_norm_rotary": (
        lambda x, y, w: sw.ops.rms_norm_rotary(x, w, w[:4].cos(), w[:4].sin()),
        lambda x, y, w: turned(functional.rms_norm(x, [8], w, 1e-6), doubled(w.cos()), doubled(w.sin())),
    ),
}


@pytest.mark.parametrize("name", READY)
def test_a_ready_functor(device, name):
    inputs = leaves(device, (3, 8, 8), (3, 8, 8), (8,))
    results = [f(*inputs) for f in READY[name]]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(each.sin().sum(), inputs, materialize_grads=True) for each in results))


def test_the_ready_functors_that_draw_or_round(device):
    x = torch.full((64, 1024), 1 + 2**-9, device=device)
    assert 0.24 < (sw.ops.dropout(x, 0.25) == 0).float().mean() < 0.26
    assert_close(sw.ops.stochastic_round_bf16(x).float().mean(), x[0, 0], rtol=0, atol=1e-4)
    codes, scales = sw.ops.quantize_fp8(x)
    assert_close(codes.float() * scales[:, None], x)

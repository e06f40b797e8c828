"""Float32 beside 16-bit data: parameters, tensors of rank 0, and autocast."""

import itertools

import pytest
import torch
from cases import rotary
from test_values import assert_near
from torch import func
from torch.nn import functional
from torch.testing import assert_close

import stridewise_ops as ops

narrow = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

# Ours, PyTorch's, the number of parameters, and whether those have gradients.
LAYERS = {
    "scale": (ops.scale, torch.mul, 1, True),
    "rms_norm": (ops.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), 1, True),
    "layer_norm": (ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b), 2, True),
    "rotary": (ops.rotary, rotary, 2, False),
}


def converted_shapes(call):
    """The shapes of the tensors that PyTorch copies during a call."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        call()
    return [each.input_shapes[0] for each in profile.events() if each.name == "aten::copy_"]


@narrow
@pytest.mark.parametrize("name", LAYERS)
def test_parameters_in_either_dtype(name, dtype, device):
    ours, theirs, count, is_trained = LAYERS[name]
    shapes = [(3, 5, 14), (9, 64)] + ([(1200, 768), (600, 8192), (300, 16384)] if device.type == "cuda" else [])
    for shape, dtypes in itertools.product(shapes, itertools.product([dtype, torch.float32], repeat=count)):
        x = torch.randn(shape, device=device).to(dtype).requires_grad_()
        parameters = [torch.randn(shape[-1], device=device).to(each).requires_grad_(is_trained) for each in dtypes]
        exact = [each.detach().double().requires_grad_() for each in (x, *parameters)]
        result, expected = ours(x, *parameters), theirs(*exact)
        assert_near(result.detach(), expected.detach(), dtype)
        trained, rate = [x, *parameters] if is_trained else [x], torch.randn_like(result)
        gradients = torch.autograd.grad(result, trained, rate)
        references = torch.autograd.grad(expected, exact, rate.double())
        for tensor, gradient, reference in zip(trained, gradients, references, strict=False):
            assert_near(gradient, reference, tensor.dtype)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("held", [torch.bfloat16, torch.float32], ids=str)
def test_neither_dtype_is_converted(name, held, device):
    ours, _, count, is_trained = LAYERS[name]
    x = torch.ones(4, 16, dtype=torch.bfloat16, device=device, requires_grad=True)
    parameters = [torch.ones(16, dtype=held, device=device, requires_grad=is_trained) for _ in range(count)]
    trained = [x, *parameters] if is_trained else [x]
    assert converted_shapes(lambda: torch.autograd.grad(ours(x, *parameters), trained, x.detach())) == []


def test_any_other_dtype_converts_only_the_parameter(device):
    x, weight = torch.ones(4, 16, dtype=torch.bfloat16, device=device), torch.ones(16, device=device).double()
    assert converted_shapes(lambda: ops.rms_norm(x, weight)) == [[16]]
    assert ops.rms_norm(x, weight).dtype == torch.bfloat16


def test_a_float32_weight_under_every_transform(device):
    x, weight = torch.randn(3, 4, 8, device=device).bfloat16(), torch.randn(8, device=device)
    expected = functional.rms_norm(x.float(), [8], weight, 1e-6).bfloat16()
    assert_close(func.vmap(ops.rms_norm, (0, None))(x, weight), expected)
    assert_close(func.jvp(lambda w: ops.rms_norm(x, w), (weight,), (weight,)), (expected, expected))
    results = torch.library.opcheck(torch.ops.stridewise_ops.rms_norm.default, (x, weight.requires_grad_()))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("held", [torch.float32, torch.float64, torch.bfloat16, torch.int64], ids=str)
def test_a_plain_tensor_of_rank_0_is_not_rounded(held, device):
    # The sigmoid of 65536 is 1, so this is a product.
    for where in {device, torch.device("cpu")}:
        up = torch.full([3], 2.0**-10, dtype=torch.float16, device=device, requires_grad=True)
        gate = torch.tensor(65536, dtype=held, device=where, requires_grad=held.is_floating_point)
        result = ops.swiglu(gate, up)
        assert_close(result, torch.full_like(up, 64))
        assert_close(func.vmap(ops.swiglu, (None, 0))(gate, up.expand(2, 3)), result.expand(2, 3))
        assert_close(func.jvp(lambda x, gate=gate: ops.swiglu(gate, x), (up,), (up,))[1], result)
        result.backward(torch.full_like(up, 2.0**-20))
        assert_close(up.grad, torch.full_like(up, 2.0**-4))
        if held.is_floating_point:
            assert (gate.grad.dtype, gate.grad.item()) == (held, 3 * 2.0**-30)


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_a_scaled_loss_under_autocast(backend, device):
    if backend == "inductor" and not torch.cuda.is_available():
        pytest.skip("without a GPU, Inductor would spend its time in a C++ compiler")

    def scaled_loss(logits, target):
        with torch.autocast(device.type, torch.float16):
            return ops.cross_entropy(logits, target).mean() * 65536

    logits = torch.zeros(4, 8, dtype=torch.float16, device=device, requires_grad=True)
    target = torch.arange(4, device=device)
    loss = (torch.compile(scaled_loss, backend=backend, fullgraph=True) if backend else scaled_loss)(logits, target)
    assert_close(loss, torch.tensor(8.0, device=device).log() * 65536)
    loss.backward()
    assert_close(logits.grad, (2048 - 16384 * functional.one_hot(target, 8)).half())


@narrow
def test_autocast_widens_only_what_is_reduced_and_copies_nothing(dtype, device):
    x = torch.randn(4, 8, device=device).to(dtype).requires_grad_()
    target, weight = torch.arange(4, device=device), torch.ones(8, device=device)
    expected = functional.cross_entropy(x.float(), target, reduction="none")
    assert ops.cross_entropy(x, target).dtype == dtype
    with torch.autocast(device.type, dtype):
        assert_close(ops.cross_entropy(x, target), expected)
        assert_close(func.vmap(ops.cross_entropy)(x, target), expected)
        assert func.jvp(lambda x: ops.cross_entropy(x, target), (x,), (x,))[1].dtype == torch.float32
        assert_close(ops.amax(x), x.float().abs().max())
        assert ops.amax(x.double()).dtype == torch.float64
        assert ops.layer_norm(x, weight, weight).dtype == ops.softmax(x).dtype == dtype
        assert converted_shapes(lambda: torch.autograd.grad(ops.cross_entropy(x, target), x, weight[:4])) == []
        with torch.inference_mode():
            assert_close(torch.compile(ops.cross_entropy, backend="aot_eager")(x, target), expected)

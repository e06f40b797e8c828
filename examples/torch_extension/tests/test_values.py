"""Results and gradients against PyTorch in float64, over dtypes and layouts."""

import pytest
import torch
from cases import every_case
from torch.testing import assert_close

import stridewise_ops as ops

LAYOUTS = {
    "dense": lambda x: x,
    "reversed": lambda x: x.permute(2, 1, 0).contiguous().permute(2, 1, 0) if x.dim() == 3 else x,
    "sliced": lambda x: torch.stack([x, x], -1)[..., 1],
    "misaligned": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
}


def assert_near(actual, expected, dtype):
    """Within one rounding, and the error of float's sums beside the largest element."""
    assert actual.dtype == dtype
    sums = 1e-12 if dtype == torch.float64 else 2e-5
    scale = float(expected.abs().max()) if expected.numel() else 0
    tiny = torch.finfo(dtype).smallest_normal
    assert_close(actual.double(), expected, rtol=torch.finfo(dtype).eps, atol=sums * scale + tiny)


def check(case, inputs, dtype):
    exact = [x.detach().double().requires_grad_() for x in inputs]
    result, expected = case.ours(*inputs), case.reference(*exact)
    assert_near(result.detach(), expected.detach(), dtype)
    weights = torch.randn_like(result)
    gradients = torch.autograd.grad(result, inputs, weights)
    for ours, theirs in zip(gradients, torch.autograd.grad(expected, exact, weights.double()), strict=True):
        if case.name == "swiglu_broadcast" and dtype.itemsize == 2:  # each term is rounded before the sum
            assert_close(ours.double(), theirs, rtol=0, atol=4 * torch.finfo(dtype).eps * float(theirs.abs().max()))
        else:
            assert_near(ours, theirs, dtype)


@every_case
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_dtype_and_layout(case, dtype, layout, device):
    shapes = [(3, 5, 7), (2, 9, 64)] + ([(4, 300, 768), (2, 3, 50257), (3, 50, 8192)] if device.type == "cuda" else [])
    for shape in shapes:
        inputs = case.inputs(shape, device, dtype, requires_grad=False)
        check(case, [LAYOUTS[layout](x).requires_grad_() for x in inputs], dtype)


@every_case
def test_no_rows(case, device):
    if case.name == "amax":
        with pytest.raises(RuntimeError, match="no elements"):
            case.ours(*case.inputs((0, 3, 8), device))
    else:
        check(case, case.inputs((0, 3, 8), device), torch.float64)


@every_case
def test_a_gradient_with_strides_of_0(case, device):
    inputs = case.inputs((4, 8), device)
    assert_close(*[torch.autograd.grad(f(*inputs).sum(), inputs) for f in (case.ours, case.reference)])


def test_rank_0(device):
    x = torch.tensor(-3.0, device=device, requires_grad=True)
    for op, value, slope in [(ops.square, 9, -6), (ops.softmax, 1, 0), (ops.amax, 3, -1)]:
        result = op(x)
        assert (result.shape, result.item(), torch.autograd.grad(result, x)[0].item()) == ((), value, slope)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integers_wrap(dtype, device):
    x = torch.tensor([torch.iinfo(dtype).min, 5, torch.iinfo(dtype).max], dtype=dtype, device=device)
    assert_close(ops.add_one(x), x + 1)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_complex_and_lazily_conjugated(dtype, device):
    x = torch.randn(5, dtype=dtype, device=device)
    for each in (x, x.conj(), x.conj().imag):
        assert_close(ops.add_one(each), each + 1)


def test_results_keep_the_memory_format(device):
    x = torch.randn(2, 3, 4, 5, device=device)
    channels_last = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    result = ops.swiglu(channels_last, x)
    assert result.stride() == channels_last.stride()
    assert torch.equal(result, ops.swiglu(x, x))
    assert torch.autograd.grad(result, channels_last, x)[0].stride() == channels_last.stride()
    assert ops.swiglu(x[0, :, :1, :1], channels_last).stride() == channels_last.stride()
    assert ops.square(x[..., ::2]).is_contiguous()


def test_dtypes_promote(device):
    kinds = [(torch.float16, [3]), (torch.bfloat16, [3]), (torch.float32, [3]), (torch.float64, []), (torch.int64, [3])]
    for first in [torch.full(shape, 3, dtype=dtype, device=device) for dtype, shape in kinds[:4]]:
        for second in [torch.full(shape, 2, dtype=dtype, device=device) for dtype, shape in kinds]:
            product = first * second
            assert ops.swiglu(first, second).dtype == product.dtype
            assert_close(ops.scale(first, second), product.to(first.dtype) if first.itemsize == 2 else product)


def test_scalars_are_exact(device):
    x = torch.zeros(1, 1, dtype=torch.float64, device=device) + 1e-30
    one = torch.ones(1, dtype=torch.float64, device=device)
    assert_close(ops.rms_norm(x, one, 0.1), x / 0.1**0.5, rtol=1e-15, atol=0)
    assert ops.cross_entropy(x, torch.tensor([2**40], device=device), 2**40).item() == 0


def test_a_factor_on_the_cpu_keeps_its_digits_and_gets_its_gradient(device):
    x = torch.arange(1, 257, dtype=torch.bfloat16, device=device)
    factor = torch.tensor(1 + 2**-9, requires_grad=True)
    result = ops.scale(x, factor)
    assert torch.equal(result, (x.double() * factor.item()).bfloat16())
    result.sum().backward()
    assert_close(factor.grad, torch.tensor(256 * 257 / 2))


def test_ties_share_the_gradient_of_amax(device):
    x = torch.tensor([1.0, -4, 4, 2], device=device, requires_grad=True)
    assert torch.autograd.grad(ops.amax(x), x)[0].tolist() == [0, -0.5, 0.5, 0]


def test_saturated_cast(device):
    x = torch.tensor([224, 233, 500, -500, 0.7, torch.nan], dtype=torch.bfloat16, device=device)
    result = ops.saturated_cast(x, torch.tensor(2.0))
    assert result.dtype == torch.float8_e4m3fn
    assert_close(result.float().cpu(), torch.tensor([448, 448, 448, -448, 1.375, torch.nan]), equal_nan=True)


@pytest.mark.parametrize("dim", [None, -1])
def test_dynamic_scaled_quant(dim, device):
    x = torch.randn(5, 96, device=device).bfloat16()
    q, scale = ops.dynamic_scaled_quant(x, dim)
    assert (q.dtype, scale.dtype) == (torch.float8_e4m3fn, torch.float32)
    expected = x.double().abs().amax(() if dim is None else dim) / 448
    assert_close(scale.double(), expected, rtol=1e-7, atol=0)
    assert_close(q.double(), x.double() / expected.unsqueeze(-1), rtol=2**-4, atol=2**-10)

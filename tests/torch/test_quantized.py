"""The operators of operators/formats.cu: their bits beside torchao's, their gradients, and a matrix product."""

import pytest
import torch
from operator_library import ahead, needs_gpu
from torch.testing import assert_close

pytest.importorskip("torchao", reason="there is no torchao, which tests/run --all installs")
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize
from torchao.prototype.mx_formats.utils import to_blocked
from torchao.quantization.quant_primitives import _choose_scale_float8, _quantize_affine_float8
from torchao.quantization.quantize_.workflows.nf4.nf4_tensor import NF4Tensor

pytest_plugins = ["operator_library"]
E4M3, E5M2, FP4 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2
UP, DOWN = ScaleCalculationMode.RCEIL, ScaleCalculationMode.FLOOR


def values(rows=256, columns=384):
    """As in bfloat16, so that there are ties, with magnitudes that differ from row to row."""
    return (torch.randn(rows, columns) * torch.randn(rows, 1).mul(3).exp()).bfloat16().float()


def assert_same_bits(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        bits = torch.uint8 if own.element_size() == 1 else torch.int32
        assert torch.equal(own.view(bits).cpu(), other.view(bits))


def in_blocks(x, block):
    scales = _choose_scale_float8(x, block)
    return _quantize_affine_float8(x, scales), scales


def test_the_microscaling_formats(place):
    ops, device = place
    x = values(200)
    x[0, :32], x[1, 5], x[2, 5] = 0, float("inf"), 1e38
    q, scales, zeros = ops.to_mxfp8((x / 2).to(device, torch.bfloat16))
    assert (q.dtype, scales.dtype) == (E4M3, torch.float8_e8m0fnu)
    assert_same_bits([scales, q], to_mx(x.bfloat16(), E4M3, 32, UP))
    assert_close(zeros, torch.zeros_like(x, dtype=torch.bfloat16, device=device))

    scales, q = to_mx(x, E5M2, 32, DOWN)
    assert_same_bits(ops.to_mxfp8_floored(x.to(device) / 2), [q, to_blocked(scales).view(256, 12)])
    assert_same_bits(ops.to_mxfp4(x.to(device) / 2)[::-1], to_mx(x, FP4, 32, UP))

    turned = [each.T for each in ops.to_mxfp4_by_columns(x.T.contiguous().to(device) / 2)]
    assert turned[0].dtype == FP4
    assert all(each.is_contiguous() for each in turned)
    assert_same_bits(turned[::-1], to_mx(x, FP4, 32, UP))


@pytest.mark.parametrize("tensor_scale", [1.0, 0.0371])
def test_nvfp4(place, tensor_scale):
    ops, device = place
    x, tensor_scale = values(), torch.tensor(tensor_scale)
    x[0, :16] = 0
    assert_same_bits(ops.to_nvfp4(x.to(device) / 2, tensor_scale.to(device))[::-1], nvfp4_quantize(x, 16, tensor_scale))


def test_fp8_blocks(place):
    ops, device = place
    x = values()
    assert_same_bits(ops.to_fp8_lines(x.to(device) / 2), in_blocks(x, [1, 128]))
    assert_same_bits(ops.to_fp8_tiles(x.to(device) / 2), in_blocks(x, [128, 128]))


def test_nf4(device):
    """torchao's table has four digits, and its first element is in the high half of a byte."""
    x = values(64, 256)
    q, scales = ahead.to_nf4(x.to(device) / 2)
    theirs = NF4Tensor.from_tensor(x, 64, 256).quantized_data.view(64, 128)
    assert_close(scales.cpu(), x.view(64, 4, 64).abs().amax(2), rtol=0, atol=0)
    apart = torch.stack([(q.cpu() & 15).int() - (theirs >> 4), (q.cpu() >> 4).int() - (theirs & 15)]).abs()
    assert apart.max() <= 1
    assert apart.float().mean() < 1e-3


def test_stochastic_rounding_follows_the_generator_and_keeps_the_mean(place):
    ops, device = place
    x = torch.full([64, 128], 1.15, device=device)
    x[:, 0] = 63.5
    q, again = (torch.manual_seed(1) and ops.to_int8_randomly(x)[0] for _ in range(2))
    assert torch.equal(q, again)
    assert not torch.equal(q, ops.to_int8_randomly(x)[0])
    assert q[:, 1:].unique().tolist() == [2, 3]
    assert abs(q[:, 1:].float().mean() - 2.3) < 0.02


def test_a_quantised_input_is_compiled(device):
    x, scale = values(4, 64).to(device), torch.tensor(0.5, device=device)
    scales, q = nvfp4_quantize(x, 16, scale)
    compiled = torch.compile(ahead.times_nvfp4, fullgraph=True, backend="aot_eager")
    assert_close(compiled(q, scales, scale, x), ahead.times_nvfp4(q, scales, scale, x))


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile], ids=["eager", "compiled"])
def test_the_gradient_passes_straight_through(place, wrap):
    ops, device = place
    x = torch.randn(3, 5, 64, device=device, requires_grad=True)
    weights = torch.randn_like(x)

    below = ops.below_in_mxfp4  # its first use defines it, which must not be traced

    def loss(x):
        greatest, q, scales, zeros = below(x)
        return greatest.sum() + (zeros * weights).sum(), q.view(torch.uint8), scales.view(torch.uint8)

    total, q, scales = wrap(loss)(x)
    greatest = x.amax(-1, keepdim=True)
    assert_close(
        torch.autograd.grad(total, x), torch.autograd.grad(greatest.sum() + ((x - greatest) * weights).sum(), x)
    )
    assert_same_bits([scales, q], to_mx((x - greatest).detach().cpu(), FP4, 32, UP))


def test_forward_mode_and_vmap(place):
    ops, device = place
    x = values(4, 64).to(device, torch.bfloat16)
    assert_close(torch.func.jvp(lambda x: ops.to_mxfp8(x)[2], (x,), (x,))[1], 2 * x)
    assert_same_bits(torch.func.vmap(ops.to_mxfp8)(x)[:2], [each.cpu() for each in ops.to_mxfp8(x)[:2]])
    with pytest.raises(NotImplementedError, match="plain scales"):
        torch.func.vmap(ops.to_mxfp8_floored)(x.float())


def test_a_quantised_weight(place):
    ops, device = place
    scales, q = nvfp4_quantize(values(6, 64), 16, torch.tensor(0.25))
    unscaled = to_dtype(q, torch.full([6, 2], 127, dtype=torch.uint8), FP4, 32, torch.float32)
    weight = (unscaled * scales.float().repeat_interleave(16, 1) / 4).to(device)
    x = torch.randn(2, 6, 64, device=device, requires_grad=True)
    y = ops.times_nvfp4(q.to(device).view(FP4), scales.to(device), torch.tensor(0.25, device=device), x)
    assert_close(y, weight * x, rtol=0, atol=0)
    assert_close(torch.autograd.grad(y.sum(), x)[0], weight.expand_as(x), rtol=0, atol=0)


def test_refusals(place):
    ops, device = place
    x, one = torch.ones(4, 64, device=device), torch.ones((), device=device)
    q, scales = ops.to_nvfp4(x, one)
    with pytest.raises(ValueError, match="expected an even extent along axis 1"):
        ops.to_mxfp4(x[:, :1])
    with pytest.raises(ValueError, match="no such axis"):
        ops.to_fp8_tiles(x[0])
    with pytest.raises(RuntimeError, match=r"expected \[4, 4\]"):
        ops.times_nvfp4(q, scales[:, :2], one, x)
    with pytest.raises(RuntimeError, match="scales of dtype float32; expected float8_e4m3"):
        ops.times_nvfp4(q, scales.float(), one, x)
    assert [each.shape for each in ops.to_mxfp4(x[:0])] == [(0, 32), (0, 2)]


@needs_gpu
def test_a_tensor_core_multiplies_our_blocks():
    a, b = values(256, 512).cuda(), values(384, 512).cuda()
    (qa, sa), (qb, sb) = ahead.to_fp8_lines(a / 2), ahead.to_fp8_tiles(b / 2)
    product = torch._scaled_mm(qa, qb.T, sa.T.contiguous().T, sb.T, out_dtype=torch.float32).double()
    a_held = qa.double() * sa.repeat_interleave(128, 1)
    b_held = qb.double() * sb.repeat_interleave(128, 0).repeat_interleave(128, 1)
    assert ((product - a_held @ b_held.T).abs() <= 1e-3 * (a_held.abs() @ b_held.abs().T)).all()
    assert (product - a @ b.T).norm() < 0.05 * (a @ b.T).norm()

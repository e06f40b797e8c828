"""sw.quantized and sw.dequantized. The evaluation on the CPU is set against torchao, and the kernels against that."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import stridewise as sw

E4M3, E5M2, FP4 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2
FORMATS = {
    "mxfp8": sw.mxfp8,
    "mxfp8 swizzled": sw.mxfp8.of(E5M2).floor().swizzled(),
    "mxfp4 by columns": sw.mxfp4.along(0).swizzled(),
    "nvfp4": sw.nvfp4,
    "tiles": sw.blocks(128, 128),
    "int8 by columns": sw.blocks(16, 1).of(torch.int8),
}


def values(*shape):
    torch.manual_seed(0)
    return (torch.randn(shape) * torch.randn(*shape[:-1], 1).mul(3).exp()).bfloat16()


def to(format, **options):
    return sw.op(lambda x: sw.quantized(x, format, **options))


def back(format):
    return sw.op(lambda q, scales: sw.dequantized(q, scales, format))


def assert_same_bits(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        own, other = (torch.as_tensor(each).detach() for each in (own, other))
        bits = torch.uint8 if own.element_size() == 1 else torch.int32
        assert torch.equal(own.view(bits).cpu(), other.view(bits).cpu())


@sw.op
def norm_in_mxfp4(x, weight):
    q, scales, zeros = sw.quantized(x * sw.rsqrt(sw.mean(x * x)) * weight, sw.mxfp4.in_bytes(), through=True)
    return (q, scales), zeros


@sw.op
def times_mxfp4(q, scales, zeros, y):
    return (sw.dequantized(q, scales, sw.mxfp4) + zeros) * y


def test_the_bits_are_those_of_torchao():
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor", reason="there is no torchao")
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize
    from torchao.quantization.quant_primitives import _choose_scale_float8, _quantize_affine_float8

    x, modes = values(256, 384), mx.ScaleCalculationMode
    for format, element in [(sw.mxfp8, E4M3), (sw.mxfp8.of(E5M2), E5M2), (sw.mxfp4, FP4)]:
        for own, mode in [(format, modes.RCEIL), (format.floor(), modes.FLOOR)]:
            scales, q = mx.to_mx(x, element, 32, mode)
            assert_same_bits(to(own)(x), [q, scales])
            assert_close(back(own)(q, scales), mx.to_dtype(q, scales, element, 32, torch.float32), rtol=0, atol=0)
    assert_same_bits(
        [to(sw.mxfp8.swizzled())(x[:130, :160])[1].flatten()], [mx.to_blocked(to(sw.mxfp8)(x[:130, :160])[1])]
    )

    scale = torch.tensor(0.0371)
    assert_same_bits(sw.op(lambda x, s: sw.quantized(x, sw.nvfp4, s))(x, scale)[::-1], nvfp4_quantize(x, 16, scale))
    for block in [1, 128], [128, 128]:
        scales = _choose_scale_float8(x.float(), block)
        assert_same_bits(to(sw.blocks(*block))(x), [_quantize_affine_float8(x, scales), scales])


@pytest.mark.parametrize("name", FORMATS)
def test_numpy_and_the_kernels_give_the_same(device, name):
    x = values(134, 200)
    x[0, 0], x[-1, -1], x[70] = float("inf"), float("nan"), 0
    with np.errstate(all="ignore"):
        expected = to(FORMATS[name])(x.float().numpy())
        decoded = torch.as_tensor(back(FORMATS[name])(*expected))
    q, scales = to(FORMATS[name])(x.to(device))
    assert_close(back(FORMATS[name])(q, scales).cpu(), decoded, rtol=0, atol=0, equal_nan=True)
    assert_same_bits(to(FORMATS[name])(x[1:-1].to(device)), to(FORMATS[name])(x[1:-1].float().numpy()))
    assert q.stride(FORMATS[name].axis) == 1


@pytest.mark.parametrize("way", ["eager", "compiled", "exported"])
def test_the_gradient_passes_straight_through(device, way):
    class Module(torch.nn.Module):
        def forward(self, x, weight, y):
            pair, zeros = norm_in_mxfp4(x, weight)
            return times_mxfp4(*pair, zeros, y)

    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in ([6, 64], [64], [6, 64])]
    x, weight, y = inputs
    module = torch.compile(Module(), fullgraph=True, dynamic=True) if way == "compiled" else Module()
    if way == "exported":
        torch.export.save(torch.export.export(module, tuple(inputs)), saved := io.BytesIO())
        module = torch.export.load(io.BytesIO(saved.getvalue())).module()
    exact = torch.nn.functional.rms_norm(x, [64], weight, 0)
    rounded = exact + (back(sw.mxfp4)(*to(sw.mxfp4)(exact.detach())) - exact).detach()
    ours = module(*inputs)
    assert_close(ours, rounded * y)
    assert_close(torch.autograd.grad(ours.sum(), inputs), torch.autograd.grad((rounded * y).sum(), inputs))


def test_fp8_codes_have_a_gradient_of_their_own(device):
    x = (100 * torch.randn(4, 64, device=device)).requires_grad_()
    q, scales = sw.op(lambda x: sw.quantized(3 * x, sw.mxfp8))(x)
    (q.float() * scales.float().repeat_interleave(32, 1)).sum().backward()
    assert_close(x.grad, torch.full_like(x, 3))
    with pytest.raises(ValueError, match="through=True"):
        back(sw.mxfp8)(q, scales)


def test_each_sample_has_its_gradient_through_fp8_codes(device):
    x, encode = (100 * torch.randn(4, 64)).to(device), sw.op(lambda x: sw.quantized(3 * x, sw.mxfp8))

    def total(x):
        q, scales = encode(x)
        return (q.float() * scales.float().repeat_interleave(32)).sum()

    assert_close(torch.func.vmap(torch.func.grad(total))(x), torch.full_like(x, 3))


def test_forward_mode_and_vmap(device):
    x = values(4, 64).to(device)
    tripled = sw.op(lambda x: sw.quantized(3 * x, sw.nvfp4, 0.5, through=True))
    assert_close(torch.func.jvp(lambda x: tripled(x)[2], (x,), (x,))[1], 3 * x)
    assert_same_bits([each.view(torch.uint8) for each in torch.func.vmap(to(sw.mxfp8))(x)], to(sw.mxfp8)(x))
    assert_close(torch.func.vmap(back(sw.mxfp8))(*to(sw.mxfp8)(x)), back(sw.mxfp8)(*to(sw.mxfp8)(x)))


@pytest.mark.parametrize("name", FORMATS)
def test_vmap_on_the_cpu(name):
    format, x = FORMATS[name], values(2, 3, 34, 70)
    twice = lambda function: torch.func.vmap(torch.func.vmap(function))  # noqa: E731
    q, scales = twice(to(format))(x)
    assert_same_bits([q[1, 2], scales[1, 2]], to(format)(x[1, 2]))
    assert_close(twice(back(format))(q, scales)[1, 2], back(format)(q[1, 2], scales[1, 2]), rtol=0, atol=0)
    assert torch.func.vmap(to(format))(x[0, :0])[0].shape == (0, *q.shape[2:])
    gradient = torch.func.grad(lambda x: (to(format, through=True)(x)[2] * x.detach()).sum())
    assert_close(twice(gradient)(x), x)


@pytest.mark.parametrize("way", ["compiled", "exported"])
def test_dynamic_sizes_on_the_cpu(way):
    format = sw.mxfp8.swizzled()
    encode, decode = to(format), back(format)

    class Module(torch.nn.Module):
        def forward(self, x):
            q, scales = encode(x)
            return q, scales, decode(q, scales)

    if way == "compiled":
        module = torch.compile(Module(), fullgraph=True, dynamic=True)
    else:
        sizes = torch.export.Dim("rows", max=999), torch.export.Dim("columns", max=999)
        module = torch.export.export(Module(), (values(4, 70),), dynamic_shapes=[sizes]).module()
    for shape in (4, 70), (200, 20):
        assert_same_bits(module(values(*shape)), Module()(values(*shape)))


def test_a_constant_scale_for_the_tensor(device):
    x, encode = values(4, 64), sw.op(lambda x: sw.quantized(x, sw.nvfp4, 0.25))
    assert_same_bits(encode(x.to(device)), encode(x.float().numpy()))


def test_a_negative_scale_for_the_tensor(device):
    x = values(4, 64).to(device)
    encode = sw.op(lambda x, s: sw.quantized(x, sw.nvfp4, s))
    decode = sw.op(lambda q, scales, s: sw.dequantized(q, scales, sw.nvfp4, s))
    scale = torch.tensor(0.37, device=device)
    assert_close(decode(*encode(x, -scale), -scale), decode(*encode(x, scale), scale), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (1, 1)])
@pytest.mark.parametrize("size", [0.25, 2.0**-124, 2.0**-130, -(2.0**-134)])
def test_a_tiny_scale_for_the_tensor(size, shape, device):
    x = torch.tensor([[6.0, -1] * 8], device=device) * max(size, 2.0**-126)
    scale = torch.full(shape, size, device=device)
    encode = sw.op(lambda x, s: sw.quantized(x, sw.nvfp4, s))
    decode = sw.op(lambda q, scales, s: sw.dequantized(q, scales, sw.nvfp4, s))
    assert_close(decode(*encode(x, scale), scale), x, rtol=0, atol=0)


def test_the_largest_float_stays_finite_in_int8(device):
    format, x = sw.blocks(1, 32).of("int8"), torch.full((1, 32), torch.finfo().max, device=device)
    assert_close(sw.op(lambda q, scales: sw.dequantized(q, scales, format))(*to(format)(x)), x)


def test_a_quantised_moment_is_updated(device):
    format = sw.blocks(1, 32)

    @sw.op
    def step(parameter, gradient, q, scales):
        moment = sw.dequantized(q, scales, format) / 2 + gradient
        q[...], scales[...] = sw.quantized(moment, format)
        parameter[...] = parameter - moment

    gradient = values(3, 40).float().to(device)
    parameter, (q, scales) = torch.zeros_like(gradient), to(format)(gradient)
    moment = back(format)(q, scales) / 2 + gradient
    step(parameter, gradient, q, scales)
    assert_close(parameter, -moment)
    assert_same_bits([q, scales], to(format)(moment))


def test_stochastic_rounding_keeps_the_mean():
    for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        x = torch.full([512, 32], 2.3, device=device)
        x[:, 0] = 6
        y = back(sw.mxfp4)(*to(sw.mxfp4, stochastic=True)(x))[:, 1:]
        assert y.unique().tolist() == [2, 3]
        assert abs(y.mean() - 2.3) < 0.02


def test_formats_and_functors_from_text(gpu):
    source = (Path(__file__).parents[2] / "examples/formats.cuh").read_text("utf-8").replace("#pragma once", "")
    int4 = sw.Format.from_source(source, "Int4")
    x = torch.arange(-14, 15, 2.0, device=gpu).repeat(3, 2)
    assert_close(back(int4)(*to(int4)(x)), x)

    source = "struct Halved { float operator()(float x) const { return x / 2; } };"
    halved = sw.op(source=source, name="Halved", returns=[sw.Result(format=sw.mxfp8)])
    q, scales = sw.op(lambda x: sw.quantized(x, sw.nvfp4, 0.25))(x)
    decoded = sw.op(lambda q, scales: sw.dequantized(q, scales, sw.nvfp4, 0.25))(q, scales)
    assert_same_bits(
        halved(sw.Quantized(sw.nvfp4, q, scales, torch.tensor(0.25, device=gpu))), to(sw.mxfp8)(decoded / 2)
    )


def test_another_library_gets_bytes(gpu):
    cupy = pytest.importorskip("cupy")
    x = values(8, 64).float()
    q, scales = to(sw.mxfp4)(cupy.asarray(x.numpy()))
    assert_same_bits([q.get(), scales.get()], to(sw.mxfp4)(x))
    assert_close(torch.as_tensor(back(sw.mxfp4)(q, scales).get()), back(sw.mxfp4)(*to(sw.mxfp4)(x)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: to(sw.nvfp4)(torch.ones(4, 33)), r"even extent along axis -1, as in \(4, 34\)"),
        (lambda: to(sw.blocks(2, 2))(torch.ones(4)), "axis -2 of an array of rank 1"),
        (lambda: sw.blocks(1, 96), "powers of two"),
        (lambda: sw.op(lambda x, s: sw.quantized(x, sw.nvfp4, s))(torch.ones(32), torch.ones(1, 1)), "squeeze it"),
        (lambda: sw.nvfp4.floor(), "powers of two"),
        (lambda: sw.mxfp4.of(torch.int8), "cannot hold int8"),
        (lambda: back(sw.mxfp8)(*to(sw.mxfp8.along(0))(torch.ones(64, 64))), r"expected \(64, 2\)"),
        (lambda: back(sw.mxfp8)(*to(sw.mxfp4)(torch.ones(64))), "dtype float4_e2m1fn_x2; expected float8_e4m3fn"),
        (lambda: back(sw.mxfp8)(*to(sw.mxfp8.of(E5M2))(torch.ones(64))), r"a format with .of\(dtype\)"),
        (lambda: sw.op(lambda x: sw.quantized(sw.sum(x), sw.mxfp8))(torch.ones(4, 64)), "a reduction's result"),
        (lambda: sw.op(lambda x: x)(to(sw.mxfp4)(torch.ones(64))[0]), "only sw.dequantized reads"),
        (lambda: sw.op(lambda x: sw.quantized(x, sw.mxfp8, 2.0)), "takes no scale"),
        (lambda: sw.op(lambda x: sw.quantized(x, sw.nvfp4, sw.max(x))), "a parameter or a number"),
        (lambda: sw.op(lambda x: sw.dequantized(*sw.quantized(x, sw.mxfp8), sw.mxfp8)), "cannot read"),
    ],
)
def test_refusals(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()

"""`sw.losses.linear_cross_entropy`, against PyTorch's product and loss."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import stridewise as sw

CLASSES = 37


def operands(device, dtype=torch.float64, rows=7):
    shapes = (2, rows, 16), (CLASSES, 16), (CLASSES,)
    hidden, weight, bias = (torch.randn(each, dtype=dtype, device=device, requires_grad=True) for each in shapes)
    target = torch.randint(CLASSES, (2, rows), device=device)
    target[0, :2] = -100
    return hidden, weight, target, bias


def reference(hidden, weight, target, bias=None, soft_cap=0, reduction="mean", ignored=-100):
    logits = functional.linear(hidden.double(), weight.double(), None if bias is None else bias.double())
    logits = soft_cap * torch.tanh(logits / soft_cap) if soft_cap else logits
    return functional.cross_entropy(logits.flatten(0, -2), target.flatten(), reduction=reduction, ignore_index=ignored)


def with_gradients(loss, given):
    return [loss, *torch.autograd.grad(3 * loss, [each for each in given if each.requires_grad])]


@pytest.mark.parametrize("chunk_rows", [None, 1, 5])
@pytest.mark.parametrize("settings", [{}, {"soft_cap": 3, "reduction": "sum"}])
def test_the_loss_and_its_gradients(device, chunk_rows, settings):
    given = operands(device)
    loss = sw.losses.linear_cross_entropy(*given, chunk_rows=chunk_rows, **settings)
    assert_close(with_gradients(loss, given), with_gradients(reference(*given, **settings), given))
    with torch.no_grad():
        assert_close(sw.losses.linear_cross_entropy(*given, chunk_rows=chunk_rows, **settings), loss)


def test_a_loss_scale_keeps_small_gradients_in_float16(device):
    hidden = torch.ones(1, 1, device=device, requires_grad=True)
    weight = torch.tensor([[18.0], [0.0]], device=device, requires_grad=True)
    for target in torch.tensor([[0], [1]], device=device):  # the second's gradient is the largest that there is
        with torch.autocast(device, torch.float16):
            loss = sw.losses.linear_cross_entropy(hidden, weight, target, soft_cap=None)
        ours, exact = (
            torch.autograd.grad(1024 * x, [hidden, weight]) for x in (loss, reference(hidden, weight, target))
        )
        assert_close(ours[1][1], exact[1][1], rtol=2e-3, atol=0)
        assert_close(ours[0], exact[0], rtol=2e-3, atol=1e-3)


def test_it_is_exported_for_any_length():
    class Loss(torch.nn.Module):
        def forward(self, *given):
            return sw.losses.linear_cross_entropy(*given[0], chunk_rows=2)

    tokens = {1: torch.export.Dim("tokens")}
    given, longer = (operands("cpu", torch.bfloat16, rows)[:3] for rows in (3, 20))
    program = torch.export.export(Loss(), (given,), dynamic_shapes=[((tokens, None, tokens),)])
    assert_close(program.module()(longer), reference(*longer).float(), rtol=0.01, atol=0)


def test_its_kernel_is_prepared():
    with torch.no_grad():
        steps = sw.prepare(90, sw.losses.linear_cross_entropy, *operands("cpu", torch.bfloat16))
    assert [each.name for each in steps if each.kernels] == ["cross_entropy"]


def test_a_frozen_weight_and_sliced_operands(device):
    hidden, weight, target, _ = operands(device)
    given = hidden[:, 1:, 1::2], weight.detach()[:, 8:], target[:, 1:].clamp(min=0)
    loss = sw.losses.linear_cross_entropy(*given[:2], given[2].int(), ignored=0, chunk_rows=5)
    assert_close(with_gradients(loss, given), with_gradients(reference(*given, ignored=0), given))


@pytest.mark.parametrize(
    "dtype, stored, chunk_rows",
    [(torch.bfloat16, torch.bfloat16, 64), (torch.bfloat16, torch.bfloat16, 2), (torch.float16, torch.float32, 64)],
)
def test_narrow_dtypes_and_autocast(device, dtype, stored, chunk_rows):
    given = operands(device, stored, rows=100)
    with torch.autocast(device, dtype, enabled=dtype != stored):
        loss = sw.losses.linear_cross_entropy(*given, chunk_rows=chunk_rows)
    assert loss.dtype == torch.float32
    for own, expected in zip(with_gradients(loss, given), with_gradients(reference(*given), given), strict=True):
        assert (own.double() - expected).norm() < 2 * torch.finfo(dtype).eps * expected.norm()


def test_the_logits_never_exist_whole():
    sizes, given = [], operands("cpu", rows=100)

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.stridewise.linear_cross_entropy.default:
                with self:
                    return sw.losses._sum_in_chunks(*args)
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        sw.losses.linear_cross_entropy(*given, chunk_rows=99).backward()
    assert max(sizes) == 99 * CLASSES


def test_no_rows_and_targets_out_of_range(device):
    hidden, weight, target, _ = operands(device)
    for own in (hidden[:, :0], weight, target[:, :0]), (hidden, weight, torch.full_like(target, -100)):
        assert sw.losses.linear_cross_entropy(*own).isnan()
        assert_close(*(with_gradients(f(*own), own)[1:] for f in (sw.losses.linear_cross_entropy, reference)))
    for wrong in -1, CLASSES:
        target[1, 1] = wrong
        assert sw.losses.linear_cross_entropy(hidden, weight, target).isnan()


def test_other_derivatives(device):
    hidden, weight, target, _ = operands(device)
    ours, theirs = (lambda x, f=f: f(x, weight, target) for f in (sw.losses.linear_cross_entropy, reference))
    assert_close(torch.func.grad(ours)(hidden), torch.func.grad(theirs)(hidden))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(hidden, torch.randn_like(hidden))
        assert_close(*(torch.autograd.forward_ad.unpack_dual(f(dual)).tangent for f in (ours, theirs)))
    (gradient,) = torch.autograd.grad(ours(hidden), hidden, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        gradient.sum().backward()


def test_compiles_whole(device):
    compiled = torch.compile(sw.losses.linear_cross_entropy, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in 7, 9:
        given = operands(device, rows=rows)
        assert_close(with_gradients(compiled(*given), given), with_gradients(reference(*given), given))


def test_refusals():
    hidden, weight, target, bias = operands("cpu")
    for given, settings, cause in [
        ((hidden, weight.T, target), {}, "hidden and weight"),
        ((hidden, weight, target.T), {}, "target has shape"),
        ((hidden, weight, target, bias[1:]), {}, "bias has shape"),
        ((hidden, weight, target.float()), {}, "expected integers"),
        ((hidden, weight.to("meta"), target), {}, "on meta"),
        ((hidden, weight, target), {"reduction": "none"}, "reduction"),
        ((hidden, weight, target), {"chunk_rows": 0}, "chunk_rows"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            sw.losses.linear_cross_entropy(*given, **settings)

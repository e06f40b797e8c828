"""Values, parameters and refusals."""

import types

import numpy as np
import pytest
import simulated as sim
import torch
from mocks import (
    CUDA,
    MANAGED,
    PINNED,
    ROCM,
    Consumed,
    Dlpack,
    Exchange,
    Interface,
    OldDlpack,
    managed_in,
    memory_at,
    on_gpu,
    poisoned,
    read,
)
from numpy.testing import assert_allclose, assert_array_equal

VALUES = np.random.default_rng(0).integers(1, 30, (6, 10))
LAYOUTS = {
    "whole": lambda a: a,
    "sliced": lambda a: a[1:, 1::3],
    "reversed": lambda a: a[::-1, ::-2],
    "transposed": lambda a: a.T,
    "rank 0": lambda a: a[2, 3, ...],
    "empty": lambda a: a[:0],
}


def gpu(values=VALUES, dtype=np.float32):
    return Interface(on_gpu(values, dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("producer", [Interface, Dlpack, OldDlpack, Exchange])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_elementwise(producer, layout, dtype):
    x, y = (LAYOUTS[layout](on_gpu(each, dtype)) for each in (VALUES, VALUES[::-1]))
    result = sim.axpy(producer(on_gpu(3)), producer(x), y=producer(y), shift=2)
    assert (result.shape, result.dtype) == (x.shape, x.dtype.name)
    assert_array_equal(read(result), np.asarray(3 * x + y + 2, dtype), strict=True)


@pytest.mark.parametrize("producer", [Interface, Dlpack, Exchange])
def test_out_is_written_and_returned(producer):
    memory = poisoned(6, 20)
    out = producer(memory[::-1, ::2])
    assert sim.axpy(gpu(VALUES[:, :1]), gpu(VALUES[0]), gpu(), out=out) is out
    assert_array_equal(out.array, VALUES[:, :1] * VALUES[0] + VALUES)
    assert np.isnan(memory[:, 1::2]).all()


def test_out_may_be_an_input_or_a_result():
    x = sim.axpy(gpu(2), gpu(), gpu())
    assert sim.axpy(gpu(2), x, x, out=x) is x
    assert_array_equal(read(x), 9 * VALUES)


@pytest.mark.parametrize("axis", [None, 0, -1, np.int64(1), (1, 0), ()])
def test_reduction(axis):
    assert_array_equal(read(sim.total(gpu(), axis)), np.float32(VALUES.sum(axis)), strict=True)


def test_reduction_over_nothing():
    assert_array_equal(read(sim.total(gpu(VALUES[:0]), axis=0)), np.zeros(10))


@pytest.mark.parametrize("held", [np.float16, np.float32])
def test_a_precise_array_has_either_dtype_in_a_half_call(held):
    result = sim.axpy(gpu(3, held), gpu(VALUES, np.float16), gpu(VALUES, np.float16))
    assert_array_equal(read(result), np.asarray(4 * VALUES, np.float16), strict=True)


def test_rows_do_not_share_a_per_row_array():
    with pytest.raises(ValueError, match=r"offset has shape \[1\]; expected \[6\]"):
        sim.share(gpu(), gpu([0], np.int32))


def test_rows_with_several_results():
    totals = Interface(poisoned(6))
    shares, same = sim.share(gpu(), gpu(range(6), np.int32), 3, negated=True, out=(None, totals))
    assert same is totals
    assert_allclose(read(shares), -VALUES / VALUES.sum(1, keepdims=True), rtol=1e-6)
    assert_array_equal(totals.array, VALUES.sum(1) + 3 * np.arange(6))


def test_help_shows_the_signature():
    assert sim.share.__doc__ == "share(x, offset, repeats=1, negated=False, *, out=None, stream=None)"
    assert sim.total.__doc__ == "total(x, axis=None, keepdim=False, *, out=None, stream=None)"


def test_read_only_and_managed_inputs():
    x = on_gpu(VALUES)
    x.flags.writeable = False
    for given in Interface(x), Dlpack(x), Dlpack(x, device=(MANAGED, 0)):
        assert_array_equal(read(sim.gather(given)), VALUES)


def test_a_legacy_capsule_is_writable_if_its_interface_says_so():
    out = with_interface(OldDlpack(poisoned(10)), version=2)
    sim.total(gpu(), 0, out=out)
    assert_array_equal(out.array, VALUES.sum(0))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_dtypes_that_only_dlpack_names(name):
    expected = torch.tensor(VALUES).to(getattr(torch, name))
    x = torch.from_numpy(memory_at(sim.allocate(expected.nbytes), expected.nbytes)).view(expected.dtype).view(6, 10)
    x.copy_(expected)
    given = Dlpack(x)
    given.__cuda_array_interface__ = dict(
        version=3, stream=1, shape=(6, 10), typestr=f"<V{x.itemsize}", data=(x.data_ptr(), False)
    )
    result = sim.gather(sim.gather(given))
    assert result.dtype == name.removesuffix("fn")
    assert not hasattr(result, "__cuda_array_interface__")
    taken = torch.from_dlpack(Consumed(result.__dlpack__()))
    assert taken.dtype == expected.dtype
    assert torch.equal(taken.float(), expected.float())


def with_interface(producer, **changes):
    producer.__cuda_array_interface__ = Interface(producer.array, **changes).__cuda_array_interface__
    return producer


def read_only(array):
    array.flags.writeable = False
    return array


class OnGpu(torch.Tensor):
    """A real tensor, with PyTorch's own refusals."""

    __dlpack_c_exchange_api__ = None  # it would ask the real driver for a stream
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __dlpack_device__(self):
        return CUDA, 0


class Edited(Dlpack):
    def __init__(self, edit):
        super().__init__(on_gpu(VALUES))
        self.edit = edit

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        self.edit(managed_in(capsule))
        return capsule


def fake(device=(CUDA, 0), capsule=None):
    return types.SimpleNamespace(__dlpack_device__=lambda: device, __dlpack__=lambda **_: capsule)


BAD_INPUTS = [
    (lambda: [1.0], TypeError, "is of type list; expected an array"),
    (lambda: np.ones(10, np.float32), ValueError, "is on the CPU"),
    (lambda: torch.ones(10), ValueError, "is on the CPU"),
    (lambda: Interface(np.ones(10, np.float32)), ValueError, "is on the CPU"),
    (lambda: fake((PINNED, 0)), ValueError, "is on the CPU"),
    (lambda: fake((ROCM, 0)), ValueError, "is on DLPack's device type 10"),
    (lambda: fake((CUDA, 1)), ValueError, "is on GPU 1, but the arrays before it are on GPU 0"),
    (lambda: fake("cuda"), ValueError, "gave 'cuda'; expected a device"),
    (lambda: fake(capsule=np.ones(3)), ValueError, "expected an unused DLPack capsule"),
    (lambda: torch.ones(10).as_subclass(OnGpu).requires_grad_(), BufferError, "cannot be shared: .*require gradient"),
    (lambda: Dlpack(torch.ones(10).to_sparse()), BufferError, "cannot be shared: .*layout other than torch.strided"),
    (lambda: (torch.ones(10) * 1j).conj().imag.as_subclass(OnGpu), ValueError, "has its negative bit set"),
    (lambda: Edited(lambda managed: setattr(managed, "major", 2)), ValueError, "was exported as DLPack 2"),
    (lambda: Edited(lambda managed: setattr(managed.tensor, "lanes", 4)), ValueError, "32 bits and 4 lanes"),
    (lambda: Edited(lambda managed: setattr(managed.tensor, "device_type", 1)), ValueError, "is on the CPU"),
    (lambda: Dlpack(on_gpu(np.ones((1,) * 17))), ValueError, "rank 17"),
    (lambda: with_interface(Dlpack(on_gpu(VALUES)), mask=gpu()), ValueError, "has a mask"),
    (lambda: with_interface(Dlpack(on_gpu(VALUES)), stream=1, strides=(6, 4)), ValueError, "multiples of the element"),
    (lambda: Interface(on_gpu(VALUES, np.float16), typestr="<V2"), TypeError, "'<V2', which names no dtype"),
    (lambda: gpu(dtype=np.float16), TypeError, "has dtype float16; expected float32"),
    (lambda: gpu(range(7)), ValueError, r"has shape \[7\], which does not broadcast with \[6, 10\]"),
]


@pytest.mark.parametrize(("make", "kind", "message"), BAD_INPUTS)
def test_bad_input(make, kind, message):
    out = poisoned(6, 10)
    with pytest.raises(kind, match=rf"^Stridewise: axpy\(\): y\b.*{message}"):
        sim.axpy(gpu(1), gpu(), make(), out=Interface(out))
    assert np.isnan(out).all()


BAD_OUTS = [
    (lambda a: Interface(read_only(a)), ValueError, "is read-only"),
    (lambda a: Dlpack(read_only(a)), ValueError, "is read-only"),
    (OldDlpack, ValueError, "is read-only"),
    (lambda a: with_interface(OldDlpack(a), version=2, data=(a.ctypes.data, True)), ValueError, "is read-only"),
    (lambda a: with_interface(Dlpack(a), version=2, data=(a.ctypes.data, True)), ValueError, "is read-only"),
    (lambda a: Interface(a[:5]), ValueError, r"has shape \[5, 10\]; expected \[6, 10\]"),
    (lambda a: Interface(a.view(np.int32)), TypeError, "has dtype int32; expected float32"),
    (lambda a: Interface(a, strides=(0, 4)), ValueError, "may overlap itself"),
    (lambda a: (Interface(a), None), TypeError, "holds 2"),
]


@pytest.mark.parametrize(("make", "kind", "message"), BAD_OUTS)
def test_bad_out(make, kind, message):
    out = poisoned(6, 10)
    with pytest.raises(kind, match=rf"axpy\(\): out .*{message}"):
        sim.axpy(gpu(1), gpu(), gpu(), out=make(out))
    assert np.isnan(out).all()


BAD_CALLS = [
    (lambda x, i: sim.total(), TypeError, "x is missing"),
    (lambda x, i: sim.total(x, 0, False, x), TypeError, "takes 3 positional arguments, but was given 4"),
    (lambda x, i: sim.total(x, x=x), TypeError, "x was given twice"),
    (lambda x, i: sim.total(x, dim=0), TypeError, "dim is no parameter"),
    (lambda x, i: sim.total(i), TypeError, "x has dtype int32; expected float32"),
    (lambda x, i: sim.axpy(i, i, i), TypeError, "scale has dtype int32; expected float32 or float16"),
    (lambda x, i: sim.total(x, 2), ValueError, "axis 2 is out of range"),
    (lambda x, i: sim.total(x, (1, -1)), ValueError, "axis -1 is repeated"),
    (lambda x, i: sim.total(x, 0.5), TypeError, "axis is 0.5"),
    (lambda x, i: sim.total(x, stream=-1), TypeError, "stream is -1"),
    (lambda x, i: sim.total(x, stream=types.SimpleNamespace(__cuda_stream__=lambda: (1, 0))), ValueError, "gave"),
    (lambda x, i: sim.axpy(x, x, x, "1"), TypeError, "shift is '1'; expected a real number"),
    (lambda x, i: sim.share(x, i, 1.0), TypeError, "repeats is 1.0; expected an integer"),
    (lambda x, i: sim.share(x, i, 2**40), ValueError, r"share\(\): repeats is \d+, which does not fit int32"),
    (lambda x, i: sim.share(x, i, negated=1), TypeError, "negated is 1; expected a bool"),
    (lambda x, i: sim.share(x, gpu(range(10), np.int32)), ValueError, "offset .* an element for each row"),
    (lambda x, i: sim.share(x, i, out=(x, x)), ValueError, r"out\[1\] has shape"),
    (lambda x, i: sim.axpy(x, x, x, out=Interface(x.array[::-1])), ValueError, r"axpy\(\): output 0 .* overlaps"),
    (lambda x, i: sim.gather(Dlpack(x.array, device=(CUDA, 1))), RuntimeError, "choosing the arrays' GPU failed"),
    (lambda x, i: sim.define_gather(sim, "total", "x"), RuntimeError, "already has something called total"),
    (lambda x, i: sim.define_gather(sim, "new", "out"), RuntimeError, "has a parameter out"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS)
def test_bad_call(call, kind, message):
    x = gpu()
    with pytest.raises(kind, match=message):
        call(x, gpu(range(6), np.int32))
    assert_array_equal(x.array, VALUES)


def test_pairs_with_a_tensor_that_is_optional_and_updated():
    swapped = VALUES.reshape(6, 5, 2)[..., ::-1].reshape(6, 10)
    added = np.arange(10) % 2 == 0
    assert_allclose(read(sim.swap(gpu())), swapped + 0.3 * added, rtol=1e-6)
    running = gpu(VALUES[:, 0])
    assert_array_equal(read(sim.swap(gpu(), running)), swapped + VALUES[:, :1] * added)
    assert_array_equal(running.array, VALUES[:, 0] + VALUES.sum(1))
    with pytest.raises(ValueError, match="expected an even extent"):
        sim.swap(gpu(VALUES[:, :3]))
    with pytest.raises(ValueError, match="expected an array with no gaps"):
        sim.swap(gpu(), Interface(on_gpu(VALUES)[:, 0]))


def test_keepdim():
    assert_array_equal(read(sim.total(gpu(), 0, keepdim=True)), VALUES.sum(0, keepdims=True).astype("f"), strict=True)


def test_lists_of_mixed_dtypes_are_updated():
    x, y = ([gpu(VALUES[0], np.float16), gpu()] for _ in range(2))
    assert sim.axpy_each(gpu(2), x, y, shift=1) is None
    sim.synchronize_device()
    assert_array_equal(y[0].array, 3 * VALUES[0] + 1)
    assert_array_equal(y[1].array, 3 * VALUES + 1)
    with pytest.raises(ValueError, match="y has 1 arrays, but the lists before it have 2"):
        sim.axpy_each(gpu(2), x, y[:1])
    with pytest.raises(TypeError, match=r"x\[0\] has dtype float16; expected float32"):
        sim.axpy_each(gpu(2), x, y[::-1])


def test_quantised_arrays():
    q, scales = sim.requantize(gpu([[127, -127, 2, 0, 64]], np.int8), gpu([[1, 127]]))
    assert_array_equal(read(q), np.array([[127, -127, 127, 0, 127]], np.int8), strict=True)
    assert_array_equal(read(scales), np.array([[1, 2 / 127, 64]], np.float32), strict=True)
    with pytest.raises(ValueError, match=r"scales of shape \[1, 1\]; expected \[1, 2\]"):
        sim.requantize(gpu([[1] * 5], np.int8), gpu([[1]]))

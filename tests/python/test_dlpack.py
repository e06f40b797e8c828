"""dlpack.hpp, between NumPy or PyTorch on either side, and on tensors made by hand."""

import ctypes as c
import re
import weakref

import numpy as np
import pytest
import torch
from mocks import CUDA, Consumed, Deleter, DLTensor, Legacy, Versioned, managed_in, new_capsule, rename_capsule
from numpy.testing import assert_array_equal
from simulated import Tensor

NAMES = {Legacy: b"dltensor", Versioned: b"dltensor_versioned"}
USED = {kind: b"used_" + name for kind, name in NAMES.items()}
KINDS = pytest.mark.parametrize("kind", NAMES)


def adopt(managed):
    return (Tensor.from_legacy if isinstance(managed, Legacy) else Tensor.from_versioned)(c.addressof(managed))


def imported(array, kind=Versioned):
    capsule = array.__dlpack__(max_version=None if kind is Legacy else (1, 0))
    managed = managed_in(capsule)
    rename_capsule(capsule, USED[kind])
    return adopt(managed)


def exported(tensor, kind=Versioned):
    return Consumed(new_capsule(tensor.to_legacy() if kind is Legacy else tensor.to_versioned(), NAMES[kind], None))


@KINDS
@pytest.mark.parametrize("to", NAMES)
def test_a_round_trip_shares_the_memory_and_its_life(kind, to):
    array = np.arange(60.0).reshape(3, 4, 5)[::-1, 1:, ::2].T
    expected, address, alive = array[::-1].copy(), array[::-1].ctypes.data, weakref.ref(array)
    back = np.from_dlpack(exported(imported(array, kind).flip(), to))
    del array
    assert alive() is not None
    assert back.ctypes.data == address
    assert_array_equal(back, expected, strict=True)
    del back
    assert alive() is None


def test_pytorch_takes_what_the_manuals_example_gives():
    array = np.arange(6.0).reshape(2, 3)
    taken = torch.from_dlpack(exported(imported(array, Versioned).transposed()))
    assert taken.data_ptr() == array.ctypes.data
    assert_array_equal(taken.numpy(), array.T, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float8_e4m3fn"),
        *("float8_e5m2", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e8m0fnu", "float4_e2m1fn_x2"),
    ],
)
def test_every_dtype(name):
    tensor = imported(torch.empty((), dtype=getattr(torch, name)))
    assert tensor.dtype() == re.sub("fn[u_]?", "", name)
    assert torch.from_dlpack(exported(tensor)).dtype == getattr(torch, name)


@pytest.mark.parametrize("writeable", [False, True])
def test_the_read_only_flag_is_kept(writeable):
    array = np.ones(3)
    array.flags.writeable = writeable
    assert np.from_dlpack(exported(imported(array))).flags.writeable == writeable


def test_a_legacy_tensor_cannot_be_read_only():
    with pytest.raises(RuntimeError, match="is read-only, which a legacy DLPack tensor cannot say"):
        imported(np.broadcast_to(1.0, 3)).to_legacy()


def by_hand(kind, deletions, major=1, **changes):
    fields = dict(data=4096, device_type=CUDA, device_id=3, ndim=2, code=2, bits=32, lanes=1, byte_offset=8)
    managed = kind(tensor=DLTensor(**fields | {"shape": (c.c_int64 * 2)(2, 3)} | changes))
    managed.major = major
    if deletions is not None:
        managed.deleter = Deleter(deletions.append)
    return managed


@KINDS
@pytest.mark.parametrize("has_deleter", [False, True])
def test_null_strides_an_offset_and_one_deletion(kind, has_deleter):
    deletions = []
    managed = by_hand(kind, deletions if has_deleter else None)
    back = Versioned.from_address(adopt(managed).to_versioned())
    tensor = back.tensor
    assert (tensor.data + tensor.byte_offset, tensor.shape[:2], tensor.strides[:2]) == (4104, [2, 3], [3, 1])
    assert (back.major, tensor.device_type, tensor.device_id, deletions) == (1, CUDA, 3, [])
    back.deleter(c.addressof(back))
    assert deletions == [c.addressof(managed)] * has_deleter


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"major": 2}, "has version 2.0"),
        ({"ndim": 17}, "has rank 17"),
        ({"ndim": -1}, "has rank -1"),
        ({"shape": None}, "has a null shape"),
        ({"shape": (c.c_int64 * 2)(2, -3)}, "negative extent"),
        ({"bits": 24}, "code 2 with 24 bits"),
        ({"lanes": 2}, "2 lanes"),
    ],
)
def test_a_refused_tensor_is_deleted_once(changes, message):
    deletions = []
    managed = by_hand(Versioned, deletions, **changes)
    with pytest.raises(RuntimeError, match=message):
        adopt(managed)
    assert deletions == [c.addressof(managed)]


def test_a_null_pointer():
    with pytest.raises(RuntimeError, match="is a null pointer"):
        Tensor.from_versioned(0)

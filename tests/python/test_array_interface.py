"""Seeded properties of the reader of `__cuda_array_interface__`, with NumPy's reader of the same as the reference."""

import random
import types

import numpy as np
import pytest
import simulated as sim
from mocks import Interface, on_gpu, read

DTYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
MEMORY = on_gpu(np.random.default_rng(0).integers(0, 256, 1 << 13), np.uint8)
MIDDLE = MEMORY.ctypes.data + MEMORY.size // 2


def draw(rng, least_extent=0, least_rank=0, dtypes=DTYPES):
    dtype = np.dtype(rng.choice(dtypes))
    shape = tuple(rng.randint(least_extent, 3) for _ in range(rng.randint(least_rank, 4)))
    entries = {
        "version": rng.choice([2, 3]),
        "shape": shape,
        "typestr": dtype.str if dtype.itemsize > 1 else rng.choice("<>|") + dtype.str[1:],
        "data": (MIDDLE + dtype.itemsize * rng.randint(-9, 9), rng.random() < 0.5),
    }
    # Along an axis of 1, a stride is never taken.
    strides = tuple(rng.randint(-20, 20) * (1 if extent == 1 else dtype.itemsize) for extent in shape)
    optional = {"strides": rng.choice([None, strides, strides]), "mask": None, "stream": rng.choice([None, 1, 2])}
    return entries | {key: value for key, value in optional.items() if rng.random() < 0.7}


def offering(entries):
    return types.SimpleNamespace(__cuda_array_interface__=entries)


def as_numpy(entries):
    return np.asarray(types.SimpleNamespace(__array_interface__=entries | {"version": 3}))


@pytest.mark.parametrize("seed", range(10))
def test_it_reads_what_numpy_reads(seed):
    rng = random.Random(seed)
    for _ in range(200):
        entries = draw(rng)
        expected = as_numpy(entries)
        if expected.size == 0:
            entries["data"] = (0, False)
        if rng.random() < 0.3:
            entries["shape"] = [np.int64(extent) for extent in entries["shape"]]
        result = sim.gather(offering(rng.choice([dict, types.MappingProxyType])(entries)))
        exported = result.__cuda_array_interface__
        assert (exported["data"][0] == 0) == (expected.size == 0)
        for got in [read(result), as_numpy(exported)] if expected.size else [read(result)]:
            assert (got.shape, got.dtype, got.tobytes()) == (expected.shape, expected.dtype, expected.tobytes()), (
                entries
            )


def test_numba_strides_come_from_the_array():
    row = on_gpu([1, 2, 3, 4, 5, 6])
    entries = {"version": 3, "shape": (2, 3), "typestr": "<f4", "data": (row.ctypes.data, False), "strides": None}
    array = types.SimpleNamespace(__cuda_array_interface__=entries, __cuda_ndarray__=True, strides=(0, 4))
    assert read(sim.gather(array)).tolist() == [[1, 2, 3], [1, 2, 3]]


JUNK = ["", "text", b"<f4", 1.5, object(), {}, -1, 2**70, True, (None,), ((1,),), (1.0,), (2**70,), (True,)]
FAULTS = {
    "version": lambda e: [*JUNK, None, 0, 1, 4],
    "shape": lambda e: [*JUNK, None, (1,) * 17, (-1, *e["shape"][1:]), (2**61, *e["shape"][1:])],
    "typestr": lambda e: [*JUNK, None, "<", "f4", "<f3", "<f4 ", "<f16", "<V2", "|O8", ">" + e["typestr"][1:]],
    "data": lambda e: [*JUNK, None, MIDDLE, (MIDDLE,), (MIDDLE, None), (-8, False), (MIDDLE, False, 0)],
    "address": lambda e: [(0, False), (MIDDLE + 1, False)],
    "strides": lambda e: [*JUNK, (16,) * 5, (), *((each,) * len(e["shape"]) for each in (17, -3, 2**62, -(2**63)))],
    "mask": lambda e: [*JUNK, Interface(MEMORY)],
    "stream": lambda e: [*JUNK, 0],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_fault_is_refused_by_name(fault):
    rng = random.Random(fault)
    key = "data" if fault == "address" else fault
    for _ in range(300):
        entries = draw(rng, 2, 1, [each for each in DTYPES if np.dtype(each).itemsize > 1]) | {"version": 3}
        out = on_gpu(np.full(entries["shape"], 7), entries["typestr"])
        entries[key] = rng.choice(FAULTS[fault](entries))
        if entries[key] is None and rng.random() < 0.5:
            del entries[key]
        cause = "type ?str" if fault == "typestr" else fault
        with pytest.raises((TypeError, ValueError), match=rf"^Stridewise: gather\(\): x\b.*{cause}"):
            sim.gather(offering(entries), out=Interface(out))
        assert (out == 7).all()


def test_it_must_be_a_dictionary():
    with pytest.raises(TypeError, match=r"x\.__cuda_array_interface__ is 3; expected a dictionary"):
        sim.gather(offering(3))


def test_a_producer_that_raises_is_quoted():
    class Refusing:
        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("100% not")

    with pytest.raises(BufferError, match="x cannot be shared: 100% not") as caught:
        sim.gather(Refusing())
    assert isinstance(caught.value.__cause__, RuntimeError)

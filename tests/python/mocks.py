"""Producers and consumers of both protocols. The simulated GPU's memory is the heap, so NumPy can look at it."""

import ctypes as c

import numpy as np
import simulated as sim

CPU, CUDA, PINNED, ROCM, MANAGED = 1, 2, 3, 10, 13
DEFAULT = 1
Deleter = c.CFUNCTYPE(None, c.c_void_p)


class DLTensor(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("device_type", c.c_int32), ("device_id", c.c_int32), ("ndim", c.c_int32)),
        *(("code", c.c_uint8), ("bits", c.c_uint8), ("lanes", c.c_uint16)),
        *(("shape", c.POINTER(c.c_int64)), ("strides", c.POINTER(c.c_int64)), ("byte_offset", c.c_uint64)),
    )


class Legacy(c.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c.c_void_p), ("deleter", Deleter))


class Versioned(c.Structure):
    _fields_ = (
        *(("major", c.c_uint32), ("minor", c.c_uint32), ("context", c.c_void_p), ("deleter", Deleter)),
        *(("flags", c.c_uint64), ("tensor", DLTensor)),
    )


def python_api(name, result, *arguments):
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


capsule_name = python_api("PyCapsule_GetName", c.c_char_p, c.py_object)
capsule_pointer = python_api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
rename_capsule = python_api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
new_capsule = python_api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)


def managed_in(capsule):
    name = capsule_name(capsule)
    return (Legacy if name == b"dltensor" else Versioned).from_address(capsule_pointer(capsule, name))


def relabel(capsule, device):
    tensor = managed_in(capsule).tensor
    tensor.device_type, tensor.device_id = device
    return capsule


def memory_at(address, size):
    return np.ctypeslib.as_array((c.c_uint8 * size).from_address(address))


def on_gpu(values, dtype=np.float32):
    values = np.asarray(values, dtype)
    array = memory_at(sim.allocate(values.nbytes + 1), values.nbytes).view(dtype).reshape(values.shape)
    array[...] = values
    return array


def poisoned(*shape):
    return on_gpu(np.full(shape, np.nan))


class Interface:
    """NumPy's own description of an array, as the CUDA array interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, "version": 3, **changes}


class Dlpack:
    """NumPy's or PyTorch's own capsule, from a producer that works on `stream` and does not name it."""

    def __init__(self, array, stream=DEFAULT, device=(CUDA, 0)):
        self.array, self.stream, self.device = array, stream, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream, **options):
        assert stream != 0
        if stream != -1:
            sim.order(self.stream, stream)
        return relabel(self.array.__dlpack__(**options), self.device)


class OldDlpack(Dlpack):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class Exchange(Dlpack):
    """As PyTorch's tensor, it tells its library's current stream."""

    __dlpack_c_exchange_api__ = sim.exchange_table

    def __init__(self, array, stream=DEFAULT):
        super().__init__(array, stream)
        sim.set_current_stream(0 if stream == DEFAULT else stream)


class Consumed:
    """Hands a capsule to NumPy or PyTorch as the CPU's."""

    def __init__(self, capsule):
        self.capsule = relabel(capsule, (CPU, 0))

    def __dlpack_device__(self):
        return CPU, 0

    def __dlpack__(self, **_):
        return self.capsule


def take(result, stream=DEFAULT, max_version=(1, 0)):
    """The result's memory, as a consumer on `stream` has it. It does not wait."""
    return np.from_dlpack(Consumed(result.__dlpack__(stream=stream, max_version=max_version)))


def read(result):
    array = take(result)
    sim.synchronize(DEFAULT)
    return array


def fill_later(stream, array, value):
    sim.later(stream, lambda: array.fill(value))

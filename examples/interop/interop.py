"""One functor over PyTorch, CuPy, Numba and JAX arrays. Each reads each result in place, and NumPy checks it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import jax
import numpy as np
import torch
from kernels import swiglu
from numba import cuda

Array = Any

GATE, UP = np.random.default_rng(0).standard_normal((2, 300, 512), np.float32)

# For each library: how it copies from NumPy, takes a result, and copies back.
LIBRARIES: dict[str, tuple[Callable[[Array], Array], ...]] = {
    "PyTorch": (lambda a: torch.tensor(a, device="cuda"), torch.from_dlpack, lambda a: a.cpu().numpy()),
    "CuPy": (cupy.asarray, cupy.from_dlpack, cupy.asnumpy),
    "Numba": (cuda.to_device, cuda.as_cuda_array, lambda a: a.copy_to_host()),
    "JAX": (jax.numpy.asarray, lambda a: jax.dlpack.from_dlpack(a, copy=False), np.asarray),
}


def on_gpu(library: str, values: Array) -> Array:
    return LIBRARIES[library][0](values)


def address(array: Array) -> int:
    return int(array.__cuda_array_interface__["data"][0])


def expected(gate: Array, up: Array) -> Array:
    return gate / (1 + np.exp(-gate.astype(np.float64))) * up


def assert_close(got: Array, wanted: Array, what: str, tolerance: float = 1e-5) -> None:
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=1e-6, err_msg=what)


def read_everywhere(what: str, compute: Callable[[], Array], wanted: Array) -> None:
    """Each reader has a result of its own, so that no other has waited for it already."""
    for reader, (_, take, to_numpy) in LIBRARIES.items():
        result = compute()
        taken = take(result)
        np.testing.assert_equal(address(taken), address(result), f"{what}: {reader} copied the result")
        del result
        assert_close(to_numpy(taken), wanted, f"{what}, read by {reader}")
    print(f"{what:44} read in place by {', '.join(LIBRARIES)}")


def check_layout(library: str, layout: str, index: Any) -> None:
    gate, up = on_gpu(library, GATE)[index], on_gpu(library, UP)[index]
    read_everywhere(f"{library}, {layout}", lambda: swiglu(gate, up), expected(GATE[index], UP[index]))


def check_layouts() -> None:
    for library in LIBRARIES:
        check_layout(library, "whole", np.s_[:, :])
        check_layout(library, "sliced", np.s_[1:, 3::2])
    for library in "CuPy", "Numba", "JAX":  # PyTorch has no negative strides
        check_layout(library, "reversed", np.s_[::-1, ::-3])
    gate, up = on_gpu("PyTorch", GATE).T, on_gpu("JAX", UP[:, 0])
    read_everywhere("PyTorch transposed, with JAX broadcast", lambda: swiglu(gate, up), expected(GATE.T, UP[:, 0]))
    row = np.broadcast_to(UP[0], UP.shape)
    gate, up = on_gpu("Numba", GATE), cuda.to_device(row)
    read_everywhere("Numba, with a stride of 0", lambda: swiglu(gate, up), expected(GATE, row))


def stall(stream: Any) -> None:
    """Keeps a stream busy for long enough that whatever does not wait for it goes first."""
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.__cuda_stream__()[1])):
        torch.cuda._sleep(100_000_000)


def check_side_stream(library: str, side: Any, stream: Any) -> None:
    """The gate is NaN until a copy arrives on the library's side stream. The call is on `stream`, or follows it."""
    source, up = on_gpu(library, GATE), on_gpu(library, UP)

    def compute() -> Array:
        gate = on_gpu(library, np.full_like(GATE, np.nan))
        torch.cuda.synchronize()
        stall(side)
        if library == "Numba":
            gate.copy_to_device(source, stream=side)
            return swiglu(gate.bind(side), up, stream=stream)
        with torch.cuda.stream(side) if library == "PyTorch" else side:
            gate[...] = source
            result = swiglu(gate, up, stream=stream)
            gate[...] = 0  # this must wait for the call
            return result

    what = f"{library}, side stream" + ("" if stream is None else ", called on another")
    read_everywhere(what, compute, expected(GATE, UP))


def check_streams() -> None:
    another = torch.cuda.Stream()
    sides = {"PyTorch": torch.cuda.Stream(), "CuPy": cupy.cuda.Stream(non_blocking=True), "Numba": cuda.stream()}
    for library, side in sides.items():
        check_side_stream(library, side, None)
        check_side_stream(library, side, another)

    def after_products() -> Array:
        """JAX has streams of its own. The gate is a temporary that waits for these products of ones."""
        gate, up, ones = on_gpu("JAX", GATE), on_gpu("JAX", UP), jax.numpy.ones((4096, 4096))
        for _ in range(20):
            ones = ones @ ones / 4096
        return swiglu(gate * ones[0, 0], up, stream=another)

    read_everywhere("JAX, still computing, called on another", after_products, expected(GATE, UP))


def check_drop(captured: Any, on_another_thread: bool) -> None:
    """A result is dropped during a capture, while its consumer's stream has yet to read it."""
    gate, up, out, copy = [on_gpu("CuPy", each) for each in (GATE, UP, GATE, UP)]
    consumer = cupy.cuda.Stream(non_blocking=True)
    swiglu(gate, up, out=out)
    out.fill(np.nan)
    torch.cuda.synchronize()
    with consumer:
        held = [cupy.from_dlpack(swiglu(gate, up))]
        stall(consumer)
        copy[...] = held[0]
        read = consumer.record()
    with captured, ThreadPoolExecutor() as threads:
        captured.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        if on_another_thread:
            threads.submit(held.clear).result()
        held.clear()
        swiglu(gate, up, out=out)
        graph = captured.end_capture()
        np.testing.assert_equal(read.done, True, "the result was freed before its consumer had read it")
        graph.launch()
    torch.cuda.synchronize()
    assert_close(copy.get(), expected(GATE, UP), "a result that was dropped during a capture")
    assert_close(out.get(), expected(GATE, UP), "a capture during which a result was dropped")


def check_captures() -> None:
    for non_blocking in True, False:
        for on_another_thread in True, False:
            check_drop(cupy.cuda.Stream(non_blocking=non_blocking), on_another_thread)
    print("Captures outlive the results that are dropped during them")


def check_out() -> None:
    gate, up = on_gpu("JAX", GATE), on_gpu("Numba", UP)
    for library in "PyTorch", "CuPy", "Numba":
        out = on_gpu(library, np.full_like(GATE, np.nan))
        swiglu(gate, up, out=out)
        assert_close(LIBRARIES[library][2](out), expected(GATE, UP), f"out of {library}")
    print("JAX and Numba, written to arrays of PyTorch, CuPy and Numba")


def check_bfloat16() -> None:
    gate, up = on_gpu("PyTorch", GATE).bfloat16(), on_gpu("PyTorch", UP).bfloat16()
    wanted = expected(gate.float().cpu().numpy(), up.float().cpu().numpy())
    result = swiglu(gate, jax.dlpack.from_dlpack(up))
    assert_close(torch.from_dlpack(result).float().cpu().numpy(), wanted, "bfloat16, read by PyTorch", 2**-7)
    assert_close(np.asarray(jax.dlpack.from_dlpack(result), np.float32), wanted, "bfloat16, read by JAX", 2**-7)
    print("bfloat16 of PyTorch and JAX, read by both")


def check_refusals() -> None:
    x = on_gpu("PyTorch", GATE)
    for cause, gate, out in [
        ("CPU", x.cpu(), None),
        ("gradient", x.clone().requires_grad_(), None),
        ("layout", x.to_sparse(), None),
        ("float64", x.double(), None),
        ("read-only", x, on_gpu("JAX", GATE)),
    ]:
        try:
            swiglu(gate, x, out=out)
        except (TypeError, ValueError, BufferError) as refusal:
            if cause not in str(refusal):
                raise
            print(f"{type(refusal).__name__}: {refusal}")
        else:
            raise AssertionError(f"no refusal for: {cause}")


if __name__ == "__main__":
    check_captures()  # first, while no other library has memory to free at a bad moment
    check_layouts()
    check_streams()
    check_out()
    check_bfloat16()
    check_refusals()
    print("All correct.")

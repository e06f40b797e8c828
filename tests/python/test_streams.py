"""Order and lifetimes. Work given to `later` runs only once something waits for it, so a missing wait shows."""

import os
import subprocess
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import simulated as sim
from mocks import (
    DEFAULT,
    Dlpack,
    Exchange,
    Interface,
    OldDlpack,
    capsule_name,
    fill_later,
    on_gpu,
    poisoned,
    read,
    take,
)


def naming(array, stream):
    return Interface(array, stream=stream)


def stall(stream):
    sim.later(stream, lambda: None)


def address_of(result):
    return take(result, DEFAULT).ctypes.data  # the interface would make its free wait for every stream


@pytest.mark.parametrize("producer", [naming, Exchange, Dlpack, OldDlpack])
@pytest.mark.parametrize("produced_on", ["side", 1, 2])
@pytest.mark.parametrize("called_on", ["other", "object", None, 0, 2])
def test_a_pending_fill_is_seen(producer, produced_on, called_on, side, other):
    streams = {"side": side, "other": other, "object": types.SimpleNamespace(__cuda_stream__=lambda: (0, other))}
    x, source = poisoned(8), streams.get(produced_on, produced_on)
    fill_later(source, x, 2)
    result = sim.total(producer(x, source), stream=streams.get(called_on, called_on))
    assert np.isnan(x).all(), "the call waited on the host"
    assert read(result) == 16


@pytest.mark.parametrize("version", [2, 3])
def test_an_interface_with_no_stream_follows_the_default_one(version, side):
    x = poisoned(8)
    fill_later(DEFAULT, x, 2)
    assert read(sim.total(Interface(x, version=version), stream=side)) == 16


@pytest.mark.parametrize("producer", [naming, Exchange])
def test_the_producer_is_held_back(producer, side, other):
    x, out = on_gpu(np.ones(8)), poisoned()
    stall(other)
    sim.total(producer(x, side), out=producer(out, side), stream=other)
    fill_later(side, x, np.nan)
    sim.synchronize(side)
    assert out == 8


@pytest.mark.parametrize("producer", [naming, Exchange])
def test_a_call_follows_its_arrays_and_leaves_the_default_stream_alone(producer, side):
    out = poisoned()
    stall(DEFAULT)
    sim.total(producer(on_gpu(np.ones(8)), side), out=producer(out, side))
    assert out == 8


def test_an_out_that_names_no_stream_is_written_before_the_call_returns(side, other):
    out = poisoned()
    stall(side)
    sim.total(naming(on_gpu(np.ones(8)), side), out=Dlpack(out, other))
    assert out == 8
    stall(side)
    sim.total(naming(on_gpu(np.ones(3)), side), out=Dlpack(out, other), stream=side)
    assert out == 8, "the call waited, though the caller chose the stream"
    sim.synchronize(side)
    assert out == 3


def test_out_is_written_after_its_pending_work(side, other):
    out = poisoned()
    fill_later(other, out, -1)
    sim.total(naming(on_gpu(np.ones(8)), side), out=naming(out, other))
    sim.synchronize_device()
    assert out == 8


@pytest.mark.parametrize(("max_version", "name"), [(None, b"dltensor"), ((1, 0), b"dltensor_versioned")])
def test_a_consumer_waits_though_the_calls_stream_is_gone(max_version, name, side, other):
    stall(side)
    result = sim.total(naming(on_gpu(np.ones(8)), side))
    sim.destroy_stream(side)
    assert result.__dlpack_device__() == (2, 0)
    assert capsule_name(result.__dlpack__(max_version=max_version)) == name
    taken = take(result, other, max_version)
    assert taken.ctypes.data == address_of(result)
    assert np.isnan(taken)
    sim.synchronize(other)
    assert taken == 8


def test_the_exported_stream_covers_the_work(side):
    stall(side)
    result = sim.total(naming(on_gpu(np.ones(8)), side))
    taken = take(result, -1)
    assert np.isnan(taken)
    sim.synchronize(result.__cuda_array_interface__["stream"])
    assert taken == 8


def test_results_chain_across_streams(side, other):
    stall(side)
    first = sim.total(naming(on_gpu(np.ones((4, 8))), side), 0)
    address = address_of(first)
    second = sim.total(first, stream=other)
    del first
    assert sim.is_allocated(address)
    assert read(second) == 32
    assert not sim.is_allocated(address)


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"stream": 0}, ValueError), ({"copy": True}, BufferError), ({"dl_device": (1, 0)}, BufferError)],
)
def test_exports_that_are_refused(options, kind):
    with pytest.raises(kind, match=next(iter(options))):
        sim.total(Interface(on_gpu(1))).__dlpack__(**options)


@pytest.mark.parametrize("export", [take, lambda result: result.__dlpack__()])
def test_an_export_keeps_the_memory(export):
    result = sim.total(Interface(on_gpu(1)))
    address, exported = address_of(result), export(result)
    del result
    assert sim.is_allocated(address)
    del exported
    assert not sim.is_allocated(address)


@pytest.mark.parametrize("on_side", [False, True])
def test_memory_outlives_a_consumers_pending_work(on_side, side):
    stream, seen = side if on_side else DEFAULT, []
    taken = take(sim.total(Interface(on_gpu(1))), stream)
    address = taken.ctypes.data
    sim.later(stream, lambda: seen.append(sim.is_allocated(address)))
    del taken
    assert on_side or not seen, "the default stream needs no wait"
    sim.synchronize(stream)
    assert seen == [True]
    assert not sim.is_allocated(address)


def test_memory_outlives_the_work_of_a_consumer_that_names_no_stream(side):
    result, seen = sim.total(Interface(on_gpu(1))), []
    address = result.__cuda_array_interface__["data"][0]
    sim.later(side, lambda: seen.append(sim.is_allocated(address)))
    del result
    sim.synchronize(DEFAULT)
    sim.synchronize(side)
    assert seen == [True]
    assert not sim.is_allocated(address)


@pytest.mark.parametrize(
    ("producer", "is_kept"),
    [(Interface, True), (Dlpack, True), (OldDlpack, True), (Exchange, False), (lambda x: naming(x, 1), False)],
)
def test_a_temporary_with_no_stream_is_kept_until_the_work_is_done(producer, is_kept, side):
    x, bystander = on_gpu(np.ones(8)), naming(on_gpu(1), 2)
    alive = weakref.ref(x)
    stall(side)
    sim.total(producer(x), stream=side)
    del x
    sim.total(bystander)
    assert (alive() is not None) == is_kept
    sim.synchronize(side)
    sim.total(bystander)
    assert alive() is None


def test_a_refusal_frees_the_results_after_their_allocation(side):
    waited = []
    sim.later(side, lambda: waited.append(True))
    with pytest.raises(ValueError, match="does not fit"):
        sim.share(naming(on_gpu([1]), side), naming(on_gpu(0, np.int32), side), 2**40)
    sim.synchronize(DEFAULT)
    assert waited


def test_capture(side, other):
    x, out = poisoned(8), poisoned()
    stall(other)
    sim.total(Dlpack(x), stream=other)  # still in flight during the capture
    sim.begin_capture(side)
    try:
        with pytest.raises(ValueError, match="out is needed while the stream is being captured"):
            sim.total(naming(x, side))
        sim.total(Interface(x), out=Exchange(out, side))
    finally:
        sim.end_capture_and_launch(side)
    x.fill(3)
    sim.synchronize(side)
    assert out == 24


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("is_taken_aside", [False, True])
@pytest.mark.parametrize("on_thread", [False, True])
def test_a_result_that_is_dropped_beside_a_capture(is_blocking, is_taken_aside, on_thread, side, other):
    captured, consumer = 2 if is_blocking else side, other if is_taken_aside else DEFAULT
    x, out, seen = on_gpu(np.ones(8)), poisoned(), []
    held = [take(sim.total(Interface(x)), consumer)]
    address = held[0].ctypes.data
    sim.later(consumer, lambda: seen.append(sim.is_allocated(address)))
    sim.begin_capture(captured)
    try:
        if on_thread:
            thread = threading.Thread(target=held.clear)
            thread.start()
            thread.join()
        held.clear()
        sim.total(naming(x, captured), out=naming(out, captured))
    finally:
        sim.end_capture_and_launch(captured)
    sim.synchronize_device()
    assert (out, seen) == (8, [True])
    assert not sim.is_allocated(address)


def run_alone(script):
    done = subprocess.run([sys.executable, "-c", script], cwd=os.path.dirname(__file__), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_results_on_a_gpu_without_memory_pools():
    run_alone("""
from mocks import *
sim.forgo_memory_pools()
side, seen = sim.create_stream(), []
for consumer in DEFAULT, side:
    taken = take(sim.total(Interface(on_gpu([1, 2]))), consumer)
    address = taken.ctypes.data
    sim.later(consumer, lambda: seen.append(memory_at(address, 4).view(np.float32)[0]))
    del taken
    second = read(sim.total(Interface(on_gpu([3, 4]), stream=2)))
    assert (second, second.ctypes.data, seen.pop()) == (7, address, 3)
    del second
""")


def test_python_exits_cleanly_with_arrays_in_flight():
    run_alone("from mocks import *; last = sim.total(Dlpack(take(sim.total(Interface(on_gpu(1))), 2)))")

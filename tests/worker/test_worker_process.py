"""The worker process on every back end present: copies, order, failures, its heartbeat and its end."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from harness import ENDLESS, Worker, line, usable_devices
from msgspec.structs import replace
from numpy.lib.stride_tricks import as_strided

from abreast.protocol import Allocate, Copy, Launch, Pointer, Release, Unload


@pytest.fixture(scope="module", params=usable_devices(), ids=lambda device: device.name)
def hardware(request):
    return request.param


@pytest.fixture(scope="module")
def worker(hardware):
    with Worker(hardware) as worker:
        yield worker


SIZE = 1 << 18
SHAPES = {
    "run": (1000, ()),
    "rows": (200, ((30, 256, 1000),)),
    "planes": (200, ((4, 8000, 3000), (5, 400, 300))),
    "planes that are no multiple of rows": (7, ((4, 1001, 333), (5, 30, 11))),
    "four axes": (3, ((2, 9000, 5000), (3, 2000, 1000), (4, 100, 200), (5, 10, 20))),
    "a column, gathered": (4, ((5000, 48, 4),)),
    "a column, scattered": (4, ((5000, 4, 48),)),
    "odd fields of planes": (3, ((40, 150, 1400), (50, 3, 7))),
    "narrow on both sides": (8, ((3000, 24, 40),)),
    "a repeated source": (16, ((10, 0, 32),)),
    "nothing": (0, ()),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("route", ["segment buffer", "buffer segment", "buffer buffer", "segment segment"])
def test_copies_move_exactly_the_bytes_named(worker, route, shape):
    width, axes = SHAPES[shape]
    hosts = [worker.segment(SIZE) for _ in range(2)]
    for seed, (_, data) in enumerate(hosts):
        data[:] = np.random.default_rng(seed).integers(0, 256, SIZE)
    (_, source), (_, target) = hosts
    expected, counts = target.copy(), [*(axis[0] for axis in axes), width]
    picked = as_strided(source[1236:], counts, [*(axis[1] for axis in axes), 1])
    as_strided(expected[4004:], counts, [*(axis[2] for axis in axes), 1])[...] = picked

    memories, before, after = [], [], []
    for kind, (segment, _) in zip(route.split(), hosts, strict=True):
        memories.append(worker.buffer(SIZE) if kind == "buffer" else segment)
        if kind == "buffer":
            before.append(Copy(segment, 0, memories[-1], 0, SIZE))
            after.append(Copy(memories[-1], 0, segment, 0, SIZE))
    releases = [Release(number) for number in (*memories, *(segment for segment, _ in hosts))]
    worker.do(*before, Copy(memories[0], 1236, memories[1], 4004, width, axes), *after, *releases)
    assert (target == expected).all()


@pytest.mark.parametrize("axes", [((2, 7168),), ((3, 3584),), ((2, 6144), (3, 512)), ((3, 3072), (2, 1024))])
def test_a_strided_copy_may_end_with_its_buffer(worker, axes):
    (segment, data), buffer = worker.segment(16384), worker.buffer(8192)
    data[:8192], data[8192:] = np.random.default_rng(0).integers(1, 256, 8192), 0
    counts, strides = zip(*axes, strict=True)
    strided = Copy(buffer, 768, segment, 8192 + 768, 256, tuple((count, stride, stride) for count, stride in axes))
    worker.do(Copy(segment, 0, buffer, 0, 8192), strided)
    given, copied = (as_strided(data[start + 768 :], (*counts, 256), (*strides, 1)) for start in (0, 8192))
    assert (copied == given).all() and np.count_nonzero(data[8192:]) == given.size and data[-1]


def test_a_copy_past_the_end_is_refused(worker):
    segment, _ = worker.segment(4096)
    done = worker.wait(worker.send(Copy(worker.buffer(1 << 16), 0, segment, 0, 8, ((10, 8, 512),))))
    assert "4,616" in done.failure.message


def test_a_long_chain_runs_in_order_among_other_batches(worker):
    kernel = worker.load("kernel void k(global uint *x, uint n) { *x = *x * 31 + n; }")
    segment, data = worker.segment(4096)
    chains, expected, others = [worker.buffer(4) for _ in range(3)], [0, 0, 0], []
    last = [worker.send(Copy(segment, 0, buffer, 0, 4)) for buffer in chains]
    for n in range(600):
        launch = Launch(kernel, *line(1), [Pointer(chains[n % 3], 0, 0, 4), np.uint32(n).tobytes()])
        others.append(last[n % 3])
        last[n % 3] = worker.send(launch, after=(last[n % 3],))
        expected[n % 3] = (expected[n % 3] * 31 + n) % 2**32
    worker.do(*(Copy(buffer, 0, segment, 8 + 4 * n, 4) for n, buffer in enumerate(chains)), after=tuple(last))
    assert data.view(np.uint32)[2:5].tolist() == expected
    assert not any(worker.wait(batch).failure for batch in others + last)


def test_a_timed_batch_has_a_span_for_each_phase_in_order(worker):
    kernel = worker.load("kernel void k(global int *x) { x[get_global_id(0)]++; }")
    (segment, _), buffer = worker.segment(4096), worker.buffer(4096)
    launch = Launch(kernel, *line(1024, 64), [Pointer(buffer, 0, 0, 4096)])
    steps = Copy(segment, 0, buffer, 0, 4096), launch, launch, Copy(buffer, 0, segment, 0, 4096)
    worker.do(*steps)  # The first launch of a shape may compile.
    sent = time.monotonic()
    spans = worker.do(*steps, timed=True).spans
    assert [phase for phase, _, _ in spans] == ["upload", "kernel", "download"]
    moments = [moment for _, *ends in spans for moment in ends]
    assert moments == sorted(moments)
    assert sent < moments[-1] < time.monotonic()
    assert [phase for phase, _, _ in worker.do(*steps).spans] == ["kernel"]


def test_a_failure_reaches_the_batches_that_counted_on_it_and_no_others(worker):
    (first, first_data), (second, second_data) = worker.offer(4096), worker.offer(4096)
    first_data[:] = 7
    failed = worker.send(Allocate(-5, 1 << 60), first, Copy(first.memory, 0, -5, 0, 8))
    heir = worker.send(Copy(first.memory, 0, -5, 0, 8), Release(-5), Release(-6), Unload(-6))
    worker.do(second, Copy(first.memory, 0, second.memory, 0, 8))
    assert worker.wait(failed).failure.kind == worker.wait(heir).failure.kind == "memory"
    assert second_data[:9].tolist() == [7] * 8 + [0]


def test_segments_hold_no_descriptor_and_are_unmapped_once_released(worker):
    process = Path(f"/proc/{worker.process.pid}")
    worker.do(Release(worker.segment(4096)[0]))
    descriptors = len(os.listdir(process / "fd"))
    steps = [worker.offer(4096, "passing")[0] for _ in range(50)]
    worker.do(*steps)
    assert len(os.listdir(process / "fd")) == descriptors
    assert (process / "maps").read_text().count("memfd:passing") >= 50
    worker.do(*(Release(step.memory) for step in steps))
    deadline = time.monotonic() + 60
    while "memfd:passing" in (process / "maps").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_in_mid_kernel_the_heart_beats_and_a_closed_side_ends_the_process(hardware):
    with Worker(hardware) as worker:
        kernel, (segment, _), buffer = worker.load(ENDLESS), worker.segment(4096), worker.buffer(8)
        worker.send(Copy(segment, 0, buffer, 0, 8), Launch(kernel, *line(1), [Pointer(buffer, 0, 0, 8)]))
        worker.forget_heartbeats()
        worker.side.settimeout(60)
        assert [len(worker.side.recv(8)) for _ in range(3)] == [1, 1, 1]
        worker.side.close()
        assert worker.process.wait(60) == 0


def test_an_unknown_error_ends_the_process_and_says_why():
    with Worker(usable_devices()[0]) as worker:
        with pytest.raises(EOFError, match="KeyError: 99"):
            worker.do(Launch(99, *line(1), []))
        assert worker.process.wait(60) == 1


def test_a_device_that_has_gone_is_a_problem_in_the_answer():
    gone = replace(usable_devices()[0], backend="opencl", locator='["libgone.so","Gone",0]')
    with Worker(gone) as worker:
        assert worker.limits is None
        assert "libgone.so no longer lists" in worker.opened.problem

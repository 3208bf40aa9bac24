"""Each fault does what `Faulty` says, from the chunk that it says."""

import signal

import numpy as np
import pytest
from harness import Worker, line, usable_devices

from abreast.errors import ArgumentError
from abreast.geometry import Block
from abreast.protocol import Copy, Launch, Pointer
from abreast.testing import Faulty

COUNT = "kernel void k(global int *x) { x[get_global_id(0)] += get_global_id(0); }"
RIGHT = np.arange(256, dtype=np.int32)

# One device of each back end.
each_backend = pytest.mark.parametrize(
    "hardware", {device.backend: device for device in usable_devices()}.values(), ids=lambda device: device.backend
)


def answers(worker, ordinals):
    kernel = worker.load(COUNT)
    for ordinal in ordinals:
        x = np.zeros_like(RIGHT)
        worker.run(kernel, *line(len(x), 64), x, ordinal=ordinal)
        yield x


@each_backend
@pytest.mark.parametrize(("fault", "wrong"), [("constant", 0x42424242), ("stale", 0)])
def test_once_broken_a_device_gets_checks_and_later_jobs_wrong_too(hardware, fault, wrong):
    with Worker(hardware, (fault, 2, 4)) as worker:
        results = np.array(list(answers(worker, [-1, 0, 1, 2, -1, 0])))
    assert (results[:3] == RIGHT).all()
    assert (results[3:] == wrong).all()


@each_backend
def test_a_constant_fills_the_written_bytes_alone(hardware):
    blocks = Block(8, 4, ((3, 1000), (5, 16))), Block(4096, 3 << 20)
    size = 4 << 20
    with Worker(hardware, ("constant", 0, 4)) as worker:
        kernel, (segment, data) = worker.load("kernel void k(global int *x) {}"), worker.segment(size)
        buffer = worker.buffer(size)
        launch = Launch(kernel, *line(1), [Pointer(buffer, 128, 0, size - 128, blocks)], 0)
        worker.do(Copy(segment, 0, buffer, 0, size), launch, Copy(buffer, 0, segment, 0, size))
    narrow = [136 + 1000 * plane + 16 * row + byte for plane, row, byte in np.ndindex(3, 5, 4)]
    assert np.array_equal(np.flatnonzero(data), np.r_[narrow, 4224 : 4224 + (3 << 20)])


@each_backend
def test_one_bit_of_one_jobs_chunk_is_flipped(hardware):
    with Worker(hardware, ("bitflip", 1, 4)) as worker:
        flipped = [np.bitwise_count((x ^ RIGHT).view(np.uint32)).sum() for x in answers(worker, [-1, 0, 1, 2, -1, 1])]
    assert flipped == [0, 0, 1, 0, 0, 0]


@each_backend
def test_a_crash_is_a_signal(hardware):
    with Worker(hardware, ("crash", 0, 4)) as worker:
        results = answers(worker, [-1, 0])
        assert (next(results) == RIGHT).all()
        with pytest.raises(EOFError):
            next(results)
        assert worker.process.wait(60) == -signal.SIGSEGV


@each_backend
def test_a_hung_device_never_answers_and_its_heart_beats(hardware):
    with Worker(hardware, ("hang", 0, 4)) as worker:
        batch = worker.send(Launch(worker.load("kernel void k() {}"), *line(1), [], 0))
        with pytest.raises(TimeoutError):
            worker.wait(batch, seconds=0.3)
        worker.side.settimeout(60)
        worker.forget_heartbeats()
        assert worker.side.recv(1)


@each_backend
def test_a_slow_device_is_still_right(hardware):
    with Worker(hardware, ("slow", 0, 2)) as worker:
        assert (np.array(list(answers(worker, [-1, 0, 1]))) == RIGHT).all()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((0, "slow"), "device is 0"),
        (("cpu", "lazy"), "'bitflip'"),
        (("cpu", "hang", -1), "after_chunks is -1"),
        (("cpu", "hang", 1.5), "after_chunks is 1.5"),
        (("cpu", "slow", 0, 0.5), "factor is 0.5"),
        (("cpu", "slow", 0, float("nan")), "factor is nan"),
        (("cpu", "slow", 0, "3"), "factor is '3'"),
    ],
)
def test_bad_faults_are_refused(arguments, named):
    with pytest.raises(ArgumentError, match=named):
        Faulty(*arguments)

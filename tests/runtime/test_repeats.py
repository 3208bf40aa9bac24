"""Launches like earlier ones take short cuts, which must not show."""

import concurrent.futures
import functools
import math
import os
import signal
import threading

import numpy as np
import pytest
from runtime_kernels import CASES, eventually, integers, program

import abreast
from abreast.runtime import express, loop
from abreast.runtime.threads import Threads

N = 700_001


@pytest.fixture
def every_kernel_is_quick(monkeypatch):
    monkeypatch.setattr(express, "_QUICK_SECONDS", math.inf)


@pytest.mark.parametrize("case", CASES)
def test_a_job_of_some_megabytes_repeats_on_new_arrays(pool, case, every_kernel_is_quick):
    for keep in [
        np.copy,
        lambda array: np.repeat(array, 2)[::2],
        lambda array: array.astype(array.dtype.newbyteorder()),
    ] * 2:
        kernel, arguments, output, expected = CASES[case](keep, N)
        report = pool.run(kernel, *arguments, global_size=N)
        np.testing.assert_array_equal(output, expected)
        assert report.checks and report.shares[0].items == N
        assert {"stage", "commit"} <= {span.activity for span in report.shares[0].spans}


@pytest.mark.filterwarnings("ignore::abreast.DeviceWarning")
@pytest.mark.parametrize("blow", [signal.SIGCONT, signal.SIGKILL])
def test_a_repeated_job_has_its_room_and_is_applied_once(device, blow, every_kernel_is_quick, monkeypatch):
    monkeypatch.setattr(express, "_LATE_SECONDS", 60)
    with concurrent.futures.ThreadPoolExecutor(1) as caller, abreast.Pool(device) as pool:
        x, short_way, (worker,) = np.zeros(N, np.uint32), pool._crew.express, pool.workers
        run, room = functools.partial(pool.run, program.step, x, 1, global_size=N), worker.station.room
        eventually(lambda: run() and short_way._lines)
        run()
        expected = 3 * x + 1
        os.kill(worker.pid, signal.SIGSTOP)
        job = caller.submit(run)
        eventually(lambda: short_way._sent)
        assert room.device_bytes == sum(line.layout.device_bytes for line in short_way._lines.values())
        os.kill(worker.pid, blow)
        assert [each.kind for each in job.result().incidents] == ["crash"] * (blow == signal.SIGKILL)
        assert (x == expected).all() and not room.device_bytes


def test_a_repeated_job_that_faults_writes_nothing(own_pool, every_kernel_is_quick):
    at, x = integers(N) % N, integers(N, 1)
    for _ in range(3):
        own_pool.run(program.gather, at, x, y := np.zeros(N, np.int32), global_size=N)
    at[-1], y[:] = N, 7
    with pytest.raises(abreast.KernelError):
        own_pool.run(program.gather, at, x, y, global_size=N)
    assert (y == 7).all()


def test_the_same_residents_go_with_any_other_arguments(pools):
    kernel = abreast.Program("""
    kernel void add(global int *total, global const int *addend, int factor, local int *spare) {
        size_t i = get_global_id(0);
        spare[0] = factor;
        total[i] += spare[0] * (addend ? addend[i] : 1);
    }""").add
    pool, ones = pools("cpu"), np.ones(16, np.int32)
    total, twos, threes = pool.put(0 * ones[:8]), pool.put(2 * ones), pool.put(3 * ones)

    def add(addend, factor=1, size=8, spare=4):
        before = total.get()
        pool.run(kernel, total, addend, factor, abreast.Local(spare), global_size=size, local_size=1)
        return (total.get() - before).tolist()

    for _ in range(2):
        assert add(ones) == add(ones[:8]) == add(None) == add(ones[::2], spare=64) == [1] * 8
        assert add(ones, 5, size=3) == [5] * 3 + [0] * 5
        assert add(twos) == add(twos.view(np.int32)) == add(2 * ones) == [2] * 8
        assert add(threes.view(np.int32)) == add(threes) == [3] * 8
        assert add(ones) == [1] * 8
        for arguments, message in ((ones[:7],), "addend"), ((ones * 0.5,), "float64"), ((ones, 0.5), "whole number"):
            with pytest.raises(abreast.ArgumentError, match=message):
                add(*arguments)
    with pytest.raises(abreast.ArgumentError, match="another pool"):
        pools("cpu", "cpu").run(kernel, total, twos, 1, abreast.Local(4), global_size=8, local_size=1)
    twos.close()
    with pytest.raises(abreast.ArgumentError, match="closed"):
        add(twos)


def test_a_job_finishes_though_its_caller_stops_taking_the_answers(monkeypatch):
    monkeypatch.setattr(loop, "_NAP_SECONDS", 0.2)
    with abreast.Pool("cpu") as pool:
        x = pool.put(np.zeros(8, np.uint32))
        eventually(lambda: pool.submit(program.churn, x, 1, global_size=8).result() and pool._engine.loop._napping)
        assert concurrent.futures.wait([pool.submit(program.churn, x, 1, global_size=8)], timeout=20).done


def test_helping_needs_no_free_thread_and_passes_on_an_error():
    threads, gate, done = Threads("test", 1), threading.Event(), []
    threads.put(gate.wait)
    with pytest.raises(ZeroDivisionError):
        threads.help_with([lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)])
    gate.set()
    threads.close()
    assert sorted(done) == [1, 2]

import contextlib
import os
import resource
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from latches import is_launching, submit_to_faulty
from runtime_kernels import CASES, eventually, integers, program

import abreast
from abreast.plan.scheduler import rescue
from abreast.runtime import vitals
from abreast.runtime.crew import LocalCrew
from abreast.testing import Faulty

N = 60_000


def run_case(pool, case, keep, run=abreast.Pool.run, **keywords):
    kernel, arguments, output, expected = CASES[case](keep, N)
    report = run(pool, kernel, *arguments, global_size=N, max_chunk=2_000, **keywords)
    np.testing.assert_array_equal(output, expected)
    return report


def kinds(report):
    return {incident.kind for incident in report.incidents}


def run_into_fault(pool, case, keep, **keywords):
    return run_case(pool, case, keep, lambda *call, **more: submit_to_faulty(*call, **more).result(), **keywords)


@pytest.mark.parametrize("fault", ["constant", "stale"])
@pytest.mark.parametrize(("case", "keep"), [("in_place", np.copy), ("pure", abreast.share), ("count", np.copy)])
def test_a_lying_device_is_quarantined(device, fault, case, keep):
    with abreast.Pool([Faulty(device, fault), "cpu"]) as pool:
        with pytest.warns(abreast.DeviceWarning, match=f"{device} .* is quarantined"):
            report = run_into_fault(pool, case, keep)
        assert kinds(report) == {"wrong"} and not report.shares[0].items
        assert [worker.state for worker in pool.workers] == ["quarantined", "ready"]
        assert not run_case(pool, case, keep).incidents


@pytest.mark.parametrize("fault", ["crash", "hang"])
@pytest.mark.parametrize(("case", "keep"), [("in_place", abreast.share), ("pure", abreast.share), ("scatter", np.copy)])
def test_a_crash_or_a_hang_costs_only_time(device, fault, case, keep):
    with abreast.Pool([Faulty(device, fault), "cpu"]) as pool:
        first = pool.workers[0].pid
        with pytest.warns(abreast.DeviceWarning, match=device):
            assert kinds(run_into_fault(pool, case, keep)) == {fault}
        eventually(lambda: pool.workers[0].state == "ready" and pool.workers[0].pid != first)


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_one_device_finishes_the_job_by_restarting(device, fault):
    with abreast.Pool(Faulty(device, fault, after_chunks=20)) as pool, pytest.warns(abreast.DeviceWarning):
        assert kinds(run_case(pool, "in_place", np.copy, verify="off")) == {fault}


def test_one_device_finishes_though_it_hangs_on_a_second_opinion_with_chunks_behind_it():
    with abreast.Pool(Faulty("cpu", "hang", after_chunks=3)) as pool, warnings.catch_warnings(action="ignore"):
        pool.run(program.step, x := np.zeros(3500, np.uint32), 1, global_size=x.size, max_chunk=1000, timeout=60)
    assert (x == 1).all()


def test_one_device_finishes_though_the_first_process_to_try_its_hung_chunk_runs_out_of_time(monkeypatch):
    patiences, in_new_process = iter([0.0]), LocalCrew._in_new_process
    monkeypatch.setattr(LocalCrew, "_in_new_process", lambda *given: in_new_process(*given[:-1], next(patiences, 60)))
    monkeypatch.setattr(rescue, "_AGAIN_FACTOR", 1.5)
    with abreast.Pool(Faulty("cpu", "hang", after_chunks=1)) as pool, warnings.catch_warnings(action="ignore"):
        x = np.zeros(512, np.uint32)
        pool.run(program.step, x, 1, global_size=x.size, max_chunk=256, verify="off", timeout=100)
    assert (x == 1).all() and next(patiences, None) is None


def test_a_device_that_crashes_on_every_second_chunk_does_not_get_the_kernel_blamed():
    with abreast.Pool(Faulty("cpu", "crash", after_chunks=1)) as pool, pytest.warns(abreast.DeviceWarning):
        pool.run(program.step, x := np.zeros(1000, np.uint32), 1, global_size=x.size, max_chunk=256)
    assert (x == 1).all()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("case", ["in_place", "tickets"])
def test_a_killed_or_frozen_worker_is_replaced(device, blow, case):
    with abreast.Pool(device) as pool, pytest.warns(abreast.DeviceWarning, match="SIGKILL|stopped answering"):
        os.kill(pool.workers[0].pid, blow)
        assert kinds(run_case(pool, case, abreast.share)) == {"crash" if blow == signal.SIGKILL else "hang"}


def test_with_no_trusted_device_the_error_says_what_happened_to_each():
    with abreast.Pool([Faulty("cpu", "constant", after_chunks=3), Faulty("cpu", "stale", after_chunks=3)]) as pool:
        with pytest.warns(abreast.DeviceWarning), pytest.raises(abreast.DeviceError) as raised:
            run_case(pool, "in_place", np.copy)
        assert str(raised.value).count("is quarantined") == 2
        assert raised.value.changed == ("x",) and len(raised.value.report.incidents) == 2


@pytest.mark.parametrize("devices", [[], ["cpu"]])
def test_full_verification_catches_one_flipped_bit(device, devices):
    with abreast.Pool([Faulty(device, "bitflip"), *devices]) as pool:
        with pytest.warns(abreast.DeviceWarning, match="disagreed"):
            assert kinds(run_into_fault(pool, "in_place", abreast.share, verify="full")) == {"disagreement"}
        assert {worker.state for worker in pool.workers} == {"ready"}


@pytest.mark.parametrize(("workers", "resident"), [(1, False), (2, False), (1, True)])
def test_a_chunk_that_kills_fresh_workers_is_the_kernels_fault(device, workers, resident):
    """On cuda this is a sticky error. In groups of one, since a gang's 32-bit offsets would wrap into the array."""
    source = "kernel void far(global long *at, global int *x) { at[get_group_id(0)] = x[at[get_group_id(0)]]; }"
    at = np.arange(1000)
    at[500] = 1 << 50
    with abreast.Pool([device] * workers) as pool, warnings.catch_warnings(action="ignore"):
        arguments = pool.put(at) if resident else at, integers(1000)
        with pytest.raises(abreast.KernelError, match="fresh, self-tested worker") as raised:
            far = abreast.Program(source).far
            pool.run(far, *arguments, global_size=1000, local_size=1, max_chunk=100, check_bounds=False)
        assert not raised.value.report.incidents
        run_case(pool, "pure", np.copy)
        assert "quarantined" not in {worker.state for worker in pool.workers}


def test_the_kernel_is_not_blamed_before_a_busy_healthy_worker_has_had_its_turn():
    with abreast.Pool([Faulty("cpu", "crash"), "cpu"]) as pool, warnings.catch_warnings(action="ignore"):
        faulty, healthy = pool.workers
        endless = pool.submit(program.endless, np.zeros(1, np.uint32), global_size=1, devices=healthy)
        eventually(lambda: is_launching(healthy))
        os.kill(healthy.pid, signal.SIGSTOP)
        job = pool.submit(program.step, x := np.zeros(1, np.uint32), 5, global_size=1)
        eventually(lambda: faulty.problem)
        endless.stop()
        job.result()
        assert x[0] == 5


def test_a_hang_is_found_though_a_kernel_waits_to_be_compiled_behind_it(monkeypatch):
    monkeypatch.setattr(vitals, "_QUEUED_COMPILE_SECONDS", 0.1)
    with abreast.Pool([Faulty("cpu", "hang"), "cpu"]) as pool, warnings.catch_warnings(action="ignore"):
        arrays = np.zeros((2, N), np.uint32)
        first = submit_to_faulty(pool, program.step, arrays[0], 1, global_size=N, max_chunk=2_000)
        second = pool.submit(program.churn, arrays[1], 1, global_size=N, max_chunk=2_000)
        assert "hang" in kinds(first.result()) | kinds(second.result())


def test_a_worker_that_freezes_as_it_restarts_is_replaced():
    with abreast.Pool("cpu") as pool, warnings.catch_warnings(action="ignore"):
        worker, first = pool.workers[0], pool.workers[0].pid
        os.kill(first, signal.SIGKILL)
        eventually(lambda: worker.pid != first)
        os.kill(worker.pid, signal.SIGSTOP)
        run_case(pool, "pure", np.copy)


def test_a_job_does_not_wait_for_a_worker_that_is_busy_with_another():
    with abreast.Pool(["cpu", "cpu"]) as pool:
        run_case(pool, "in_place", np.copy)
        endless = pool.submit(program.endless, np.zeros(1, np.uint32), global_size=1, devices=pool.workers[0])
        eventually(lambda: is_launching(pool.workers[0]))
        assert not run_case(pool, "in_place", np.copy).incidents and not endless.done()
        endless.stop()


def leave_spare_memory(worker, nbytes):
    """The worker's allocations and mappings then really fail."""
    size = int(Path(f"/proc/{worker.pid}/statm").read_text().split()[0]) * resource.getpagesize()
    resource.prlimit(worker.pid, resource.RLIMIT_AS, (size + nbytes, resource.RLIM_INFINITY))


@pytest.mark.parametrize("place", ["plain", "shared", "resident"])
def test_a_device_that_runs_out_of_memory_still_finishes(place):
    with abreast.Pool("cpu") as pool:
        keep = {"plain": np.copy, "shared": abreast.share, "resident": pool.put}[place]
        for _ in range(2):
            pool.run(program.step, keep(np.zeros(N, np.uint32)), 0, global_size=N)
        leave_spare_memory(pool.workers[0], 12 << 20)
        x = keep(np.zeros(16 << 20, np.uint32))
        for _ in range(2):
            assert not pool.run(program.step, x, 1, global_size=x.size).incidents
        assert ((x.get() if place == "resident" else x) == 4).all()


def test_a_device_without_memory_for_the_smallest_chunk_says_so():
    with abreast.Pool("cpu") as pool:
        run_case(pool, "tickets", np.copy)
        leave_spare_memory(pool.workers[0], 12 << 20)
        with pytest.raises(abreast.DeviceError, match=r"cpu: .*memory") as raised:
            pool.run(program.tickets, np.zeros(1, np.int32), np.zeros(16 << 20, np.int32), global_size=N)
        assert not raised.value.changed and not raised.value.report.incidents
        run_case(pool, "tickets", np.copy)


def test_a_late_witness_still_counts_when_the_workers_own_second_run_hangs():
    with abreast.Pool([Faulty("cpu", "hang", after_chunks=1), "cpu"]) as pool, warnings.catch_warnings(action="ignore"):
        station, witness, x = pool.workers[0].station, pool.workers[1].pid, np.zeros(1, np.uint32)
        os.kill(witness, signal.SIGSTOP)
        job = pool.submit(program.step, x, 5, global_size=1, verify="full")
        eventually(lambda: 2 in list(station.ordinals.values()) or job.done())
        with contextlib.suppress(ProcessLookupError):
            os.kill(witness, signal.SIGCONT)
        assert job.result().checks and x[0] == 5


def test_padding_is_no_disagreement(pair):
    kernel = abreast.Program("""
        typedef struct { char tag; int3 at; } item;
        kernel void fill(global item *out) {
            item it;
            it.tag = 1, it.at = (int3)(get_global_id(0));
            out[get_global_id(0)] = it;
        }""").fill
    out = np.zeros(5000, kernel.parameters[0].dtype)
    assert not pair.run(kernel, out, global_size=out.size, max_chunk=500, verify="full").incidents
    np.testing.assert_array_equal(out["at"][:, 2], np.arange(5000))


def test_work_in_place_is_never_applied_twice():
    x = abreast.zeros(N, np.uint32)
    with abreast.Pool(Faulty("cpu", "crash", after_chunks=5)) as pool:
        with pytest.warns(abreast.DeviceWarning), pytest.raises(abreast.DeviceError, match="in place") as raised:
            pool.run(program.step, x, 1, global_size=N, max_chunk=1000, verify="off")
        assert raised.value.changed == ("x",) and set(x) == {0, 1}

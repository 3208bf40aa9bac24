import os
import signal

import numpy as np
import pytest
from runtime_kernels import CASES, eventually, integers, program

import abreast
from abreast.testing import Faulty

N = 60_000


def run_case(pool, case, keep, **keywords):
    kernel, arguments, output, expected = CASES[case](keep, N)
    report = pool.run(kernel, *arguments, global_size=N, max_chunk=2_000, **keywords)
    np.testing.assert_array_equal(output, expected)
    return report


def kinds(report):
    return {incident.kind for incident in report.incidents}


@pytest.mark.parametrize("fault", ["constant", "stale"])
@pytest.mark.parametrize(("case", "keep"), [("in_place", np.copy), ("pure", abreast.share), ("count", np.copy)])
def test_a_lying_device_is_quarantined(device, fault, case, keep):
    with abreast.Pool([Faulty(device, fault), "cpu"]) as pool:
        with pytest.warns(abreast.DeviceWarning, match=f"{device} .* is quarantined"):
            report = run_case(pool, case, keep)
        assert kinds(report) == {"wrong"} and report.retries and not report.shares[0].items
        assert [worker.state for worker in pool.workers] == ["quarantined", "ready"]
        assert not run_case(pool, case, keep).incidents


@pytest.mark.parametrize("fault", ["crash", "hang"])
@pytest.mark.parametrize(("case", "keep"), [("in_place", abreast.share), ("pure", abreast.share), ("scatter", np.copy)])
def test_a_crash_or_a_hang_costs_only_time(device, fault, case, keep):
    with abreast.Pool([Faulty(device, fault), "cpu"]) as pool:
        first = pool.workers[0].pid
        with pytest.warns(abreast.DeviceWarning, match=device):
            assert kinds(run_case(pool, case, keep)) == {fault}
        eventually(lambda: pool.workers[0].state == "ready" and pool.workers[0].pid != first)


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_one_device_finishes_the_job_by_restarting(device, fault):
    with abreast.Pool(Faulty(device, fault, after_chunks=20)) as pool, pytest.warns(abreast.DeviceWarning):
        assert kinds(run_case(pool, "in_place", np.copy, verify="off")) == {fault}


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
            assert kinds(run_case(pool, "in_place", abreast.share, verify="full")) == {"disagreement"}
        assert {worker.state for worker in pool.workers} == {"ready"}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_chunk_that_kills_fresh_workers_is_the_kernels_fault(workers):
    x, at = integers(1000), np.arange(1000, dtype=np.int32)
    at[500] = 1 << 30
    with abreast.Pool(["cpu"] * workers) as pool:
        with pytest.raises(abreast.KernelError, match="fresh, self-tested worker") as raised:
            pool.run(program.gather, at, x, x.copy(), global_size=1000, max_chunk=100, check_bounds=False)
        assert not raised.value.report.incidents
        run_case(pool, "pure", np.copy)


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

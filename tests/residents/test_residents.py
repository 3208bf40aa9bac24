import concurrent.futures
import contextlib
import math
import os
import signal

import numpy as np
import pytest
from runtime_kernels import CASES, eventually, integers, program

import abreast
from abreast.runtime import process, vitals
from abreast.runtime.residents import lane, orders, pipeline, sampler
from abreast.testing import Faulty

N = 50_021
SIDE = 256
grid = abreast.Program("""
kernel void blur(global const uint *x, global uint *y, int n) {
    int c = get_global_id(0), r = get_global_id(1), i = r * n + c;
    if (r > 0 && r < n - 1 && c > 0 && c < n - 1) y[i] = x[i - n] + 3 * x[i + n] + 5 * x[i - 1] + 7 * x[i + 1];
}
kernel void along_rows(global uint *x, int n) {
    int r = get_global_id(0);
    for (int c = 1; c < n; c++) x[r * n + c] += x[r * n + c - 1];
}
kernel void along_columns(global uint *x, int n) {
    int c = get_global_id(0);
    for (int r = 1; r < n; r++) x[r * n + c] += x[(r - 1) * n + c];
}""")
ignores_incidents = pytest.mark.filterwarnings("ignore::abreast.DeviceWarning")


def plate():
    return integers(SIDE * SIDE).view(np.uint32).reshape(SIDE, SIDE)


def blurred(x, steps):
    x = x.copy()
    for _ in range(steps):
        x[1:-1, 1:-1] = x[:-2, 1:-1] + 3 * x[2:, 1:-1] + 5 * x[1:-1, :-2] + 7 * x[1:-1, 2:]
    return x


def blur(pool, steps, midway=lambda jobs: None, **keywords):
    x, y, jobs = pool.put(plate()), pool.put(plate()), []
    for step in range(steps):
        jobs.append(pool.submit(grid.blur, x, y, SIDE, global_size=(SIDE, SIDE), **keywords))
        x, y = y, x
        if step == steps // 2:
            midway(jobs)
    np.testing.assert_array_equal(x.get(), blurred(plate(), steps))
    return [job.result() for job in jobs]


@pytest.fixture
def twins(pools, device):
    return pools(device, device)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("places", ["rrr", "rpp", "prr", "srs"])
@pytest.mark.parametrize("keywords", [{}, {"max_chunk": 7000}, {"verify": "full"}], ids=str)
def test_residents_mix_with_arrays_under_every_strategy(pool, twins, case, places, keywords):
    for each in pool, twins:
        keeps = iter({"r": each.put, "p": np.copy, "s": abreast.share}[place] for place in places)
        kernel, arguments, output, expected = CASES[case](lambda array: next(keeps)(array), N)  # noqa: B023
        report = each.run(kernel, *arguments, global_size=N, **keywords)
        np.testing.assert_array_equal(output.get() if isinstance(output, abreast.Resident) else output, expected)
        assert sum(share.items for share in report.shares) == N


@pytest.mark.parametrize("workers", [2, 3])
def test_only_halo_rows_move_and_each_worker_has_one_checked_chunk(device, workers, even_split):
    with abreast.Pool([device] * workers, cores=[[min(os.sched_getaffinity(0))]] * workers) as pool:
        reports = blur(pool, 120)
    for report in reports[2:]:
        assert [share.chunks for share in report.shares] == [1] * workers and report.checks == workers
        assert all(0 < share.bytes_in <= 2 * 4 * SIDE for share in report.shares)


def test_the_split_shifts_from_a_slow_worker_though_the_other_waits_for_its_halos():
    core = min(os.sched_getaffinity(0))
    with abreast.Pool([Faulty("cpu", "slow", factor=20), "cpu"], cores=[[core], [core]]) as pool:
        eventually(lambda: blur(pool, 50)[-1].shares[0].items < SIDE * SIDE / 3)


def test_a_recurring_launch_takes_new_scalars_inputs_and_contents(twins):
    total, expected = twins.put(np.zeros(1000, np.float32)), np.zeros(1000, np.float32)
    addend = twins.empty(1000, np.float32)
    for k in range(1, 100):
        addend.set(contents := np.arange(1000, dtype=np.float32) % k)
        twins.submit(program.saxpy, k % 3, addend, total, global_size=1000)
        twins.submit(program.saxpy, k % 5, contents + 1, total, global_size=1000)
        expected += k % 3 * contents + k % 5 * (contents + 1)
        if k % 10 == 0:
            np.testing.assert_array_equal(total.get(), expected)


def test_a_get_behind_a_launch_that_fails_leaves_its_array_alone(pools):
    pool, at, out = pools("cpu"), np.array([0, 1, 2, 99], np.int32), np.full(4, 7, np.int32)
    x = pool.put(np.zeros(4, np.int32))
    pool.submit(program.gather, at, at, x, global_size=4)
    with pytest.raises(abreast.JobStopped):
        x.get(out)
    assert (out == 7).all()


@contextlib.contextmanager
def frozen_supplier(monkeypatch):
    """A pool, and a launch that waits for its second worker's halo. That worker's heartbeat is never missed."""
    monkeypatch.setattr(vitals, "_FROZEN_SECONDS", math.inf)
    monkeypatch.setattr(sampler, "_FIXED_SECONDS", math.inf)
    with abreast.Pool(["cpu", "cpu"]) as pool:
        x, y = pool.put(plate()), pool.put(plate())
        # Under another keyword, so that the next launch has no earlier time to be compared with.
        pool.run(grid.blur, x, y, SIDE, global_size=(SIDE, SIDE), reproducible=True)
        os.kill(pool.workers[1].pid, signal.SIGSTOP)
        yield pool, pool.submit(grid.blur, y, x, SIDE, global_size=(SIDE, SIDE))
        np.testing.assert_array_equal(x.get(), blurred(plate(), 2))


def test_a_worker_that_waits_for_a_halo_runs_other_jobs(monkeypatch):
    monkeypatch.setattr(pipeline, "_OVERDUE_SECONDS", math.inf)
    with frozen_supplier(monkeypatch) as (pool, waiting):
        plain = np.zeros(8, np.uint32)
        pool.run(program.step, plain, 5, global_size=8, devices=pool.workers[0])
        assert (plain == 5).all() and not waiting.done()
        os.kill(pool.workers[1].pid, signal.SIGCONT)


def test_a_job_that_overtakes_a_waiting_launch_is_timed(monkeypatch):
    monkeypatch.setattr(pipeline, "_OVERDUE_SECONDS", math.inf)
    with frozen_supplier(monkeypatch) as (pool, waiting):
        overtaking, supplier = pool.workers
        endless = pool.submit(program.endless, np.zeros(8, np.uint32), global_size=8, devices=overtaking, timeout=0.2)
        assert isinstance(endless.exception(), abreast.JobTimeout)
        with contextlib.suppress(ProcessLookupError):  # It is ended too, if the launch has started over by now.
            os.kill(supplier.pid, signal.SIGCONT)
        assert not waiting.result().incidents


def test_a_launch_with_halos_prints_in_order(capsys):
    kernel = abreast.Program("""
    kernel void k(global const int *x, global int *y) {
        int i = get_global_id(0);
        y[i] = x[max(i - 1, 0)] + x[min(i + 1, 65535)];
        if (i % 256 == 0) printf("%d\\n", i);
    }""").k
    core = min(os.sched_getaffinity(0))
    with abreast.Pool(["cpu", "cpu"], cores=[[core], [core]]) as pool:
        pool.run(kernel, *(pool.put(np.zeros(65536, np.int32)) for _ in range(2)), global_size=65536)
    assert capsys.readouterr().out.split() == [str(i) for i in range(0, 65536, 256)]


def test_a_put_behind_an_endless_launch_lets_it_time_out(pool):
    endless = pool.submit(program.endless, pool.put(np.zeros(64, np.uint32)), global_size=64, timeout=0.2)
    assert (pool.put(np.ones(8)).get() == 1).all()
    assert isinstance(endless.exception(), abreast.JobTimeout)


def test_the_check_stays_loaded_however_many_kernels_come_after_it(monkeypatch):
    monkeypatch.setattr(process, "_MOST_KERNELS", 4)
    with abreast.Pool("cpu") as pool:
        x, others = pool.put(np.zeros(8, np.uint32)), [CASES[case](np.copy, 8)[:2] for case in CASES]
        pool.run(program.step, x, 1, global_size=8)
        pool.run(program.step, x, 1, global_size=8)
        for kernel, arguments in others:
            pool.run(kernel, *arguments, global_size=8, verify="off")
        assert not pool.run(program.step, x, 1, global_size=8).incidents and (x.get() == 13).all()


@ignores_incidents
def test_a_halo_that_never_comes_is_blamed_on_its_supplier(monkeypatch):
    with frozen_supplier(monkeypatch) as (_, waiting):
        assert [(each.kind, each.share) for each in waiting.result().incidents] == [("hang", 1)]


def test_nothing_moves_on_one_worker(pool):
    pool.run(program.step, np.zeros(1, np.uint32), 1, global_size=1)  # An earlier test may have left it restarting.
    assert not any(share.bytes_in or share.bytes_out for report in blur(pool, 5) for share in report.shares)


def test_rows_then_columns(twins):
    x, expected = twins.put(plate()), plate()
    for _ in range(3):
        for kernel, axis in (grid.along_rows, 1), (grid.along_columns, 0):
            twins.submit(kernel, x, SIDE, global_size=SIDE)
            expected = expected.cumsum(axis, np.uint32)
    np.testing.assert_array_equal(x.get(), expected)


def test_set_and_get_keep_their_place_among_jobs(pair):
    x, source = pair.empty(N, np.uint32), np.full(N, 2, np.uint32)
    x.set(source)
    source[:] = 9
    pair.submit(program.step, x, 1, global_size=N)
    first = x.get()
    x.set(source)
    pair.submit(program.step, x, 1, global_size=N)
    out = np.zeros(2 * N, ">u4")[::2]
    assert x.get(out) is out and (out == 28).all() and (first == 7).all()


def test_residents_past_the_memory_limit_spill_and_come_back(device):
    with abreast.Pool([device, device], memory_limit=1 << 20) as pool:
        sizes = [200_000] * 6 + [2_000_000]
        residents, plain = [pool.put(np.zeros(size, np.uint32)) for size in sizes], np.zeros(1_000_000, np.uint32)
        for k in 1, 2, 3:
            for each in *residents, plain:
                pool.submit(program.step, each, k, global_size=each.size)
        assert all((each.get() == 18).all() for each in residents)
    assert (plain == 18).all()


@ignores_incidents
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("log_entries", [7, 1000])
def test_a_killed_worker_loses_nothing(device, workers, log_entries, monkeypatch):
    monkeypatch.setattr(orders, "_MOST_ENTRIES", log_entries)
    with abreast.Pool([device] * workers) as pool:

        def kill(jobs):
            jobs[10].result()
            os.kill(pool.workers[0].pid, signal.SIGKILL)

        incidents = [each for report in blur(pool, 60, kill) for each in report.incidents]
        assert [each.kind for each in incidents] == ["crash"], incidents


@ignores_incidents
def test_a_loss_that_another_job_has_reported_is_not_reported_again():
    with abreast.Pool("cpu") as pool:
        x, worker = pool.put(np.zeros(N, np.uint32)), pool.workers[0]
        os.kill(lost := worker.pid, signal.SIGKILL)
        eventually(lambda: worker.state == "ready" and worker.pid != lost)
        reports = [pool.run(program.step, each, 1, global_size=N) for each in (np.zeros(N, np.uint32), x)]
        assert [len(report.incidents) for report in reports] == [1, 0]


@ignores_incidents
def test_a_worker_that_dies_on_every_fetch_loses_nothing(monkeypatch):
    download = lane.Lane.download

    def fatal_download(self, *arguments):
        self.station.process.kill("crash", "died")
        return download(self, *arguments)

    monkeypatch.setattr(lane.Lane, "download", fatal_download)
    with abreast.Pool("cpu") as pool:
        x = pool.put(np.zeros(1 << 20, np.uint32))
        pool.run(program.step, x, 7, global_size=x.size)
        assert (x.get() == 7).all()


@ignores_incidents
def test_a_replay_uses_plain_inputs_as_they_were():
    with abreast.Pool("cpu") as pool:
        x, y, gone = np.ones(N, np.float32), pool.put(np.zeros(N, np.float32)), pool.put(np.ones(N, np.float32))
        pool.run(program.saxpy, 1, x, y, global_size=N)
        pool.run(program.saxpy, 10, gone, y, global_size=N)
        gone.set(np.full(N, 2, np.float32))
        pool.run(program.saxpy, 100, gone, y, global_size=N)
        x[:] = 5
        gone.close()
        os.kill(pool.workers[0].pid, signal.SIGKILL)
        assert (y.get() == 211).all()


@ignores_incidents
@pytest.mark.parametrize("fault", ["constant", "stale", "crash", "hang"])
def test_a_faulty_device_loses_nothing(fault):
    with abreast.Pool([Faulty("cpu", fault), "cpu"]) as pool:
        blur(pool, 10)


def test_a_failed_launch_leaves_residents_as_they_were(pool):
    x, other = pool.put(np.zeros(64, np.uint32)), pool.put(np.zeros(64, np.uint32))
    pool.run(program.step, x, 2, global_size=64)
    endless = pool.submit(program.endless, x, global_size=64)
    behind, apart = (pool.submit(program.step, each, 1, global_size=64) for each in (x, other))
    eventually(endless.running)
    endless.stop()
    for job in endless, behind:
        with pytest.raises(abreast.JobStopped) as raised:
            job.result()
        assert raised.value.changed == ()
    apart.result()
    assert (x.get() == 2).all() and (other.get() == 1).all()
    with pytest.raises(abreast.JobTimeout):
        pool.run(program.endless, x, global_size=64, timeout=0.2)
    assert (x.get() == 2).all()


def test_a_kernels_fault_is_reported(pools):
    pool = pools("cpu", "cpu")
    at, y = np.arange(100, dtype=np.int32), pool.put(np.zeros(100, np.int32))
    at[70] = 100
    with pytest.raises(abreast.KernelError, match=r"x\[100\]"):
        pool.run(program.gather, pool.put(at), pool.put(at), y, global_size=100)
    assert not y.get().any()


def test_a_failure_that_nobody_has_read_fails_what_follows(pools):
    pool, at = pools("cpu"), np.full(8, 99, np.int32)
    x, y = pool.put(np.zeros(8, np.int32)), pool.put(np.zeros(8, np.int32))
    concurrent.futures.wait([pool.submit(program.gather, at, at, x, global_size=8)])
    pool.submit(program.twice, x, y, global_size=8)
    with pytest.raises(abreast.JobStopped, match=r"gather.*x\[99\]"):
        y.get()
    assert not y.get().any() and not x.get().any()


@ignores_incidents
def test_a_replay_leaves_the_devices_that_were_asked_for_once_they_are_quarantined():
    with abreast.Pool([Faulty("cpu", "constant", after_chunks=2), "cpu"]) as pool:
        x, faulty = pool.put(np.zeros(N, np.uint32)), pool.workers[0]
        pool.run(program.step, x, 7, global_size=N, devices=faulty)
        with pytest.raises(abreast.DeviceError):
            pool.run(program.step, np.zeros(N, np.uint32), 1, global_size=N, devices=faulty, max_chunk=1000)
        assert (x.get() == 7).all()


@ignores_incidents
def test_a_launch_that_hangs_the_first_time_on_its_only_worker_is_noticed():
    with abreast.Pool([Faulty("cpu", "hang"), "cpu"]) as pool:
        kernel, arguments, output, expected = CASES["tickets"](pool.put, N)
        assert {each.kind for each in pool.run(kernel, *arguments, global_size=N).incidents} == {"hang"}
        np.testing.assert_array_equal(output.get(), expected)


@ignores_incidents
def test_a_launch_that_hangs_half_way_on_the_only_device_is_finished():
    with abreast.Pool(Faulty("cpu", "hang", after_chunks=8)) as pool:
        x = pool.put(np.zeros(N, np.uint32))
        assert pool.run(program.step, x, 7, global_size=N, max_chunk=5000).incidents
        assert (x.get() == 7).all()


@ignores_incidents
def test_launches_on_residents_get_second_opinions(monkeypatch):
    """One item is not split, and the first worker takes no part, so only as a witness can it be found out."""
    monkeypatch.setattr(sampler, "SAMPLING_BUDGET", 0.5)
    with abreast.Pool([Faulty("cpu", "constant"), "cpu"]) as pool:
        x, launches = pool.put(np.zeros(1, np.uint32)), []

        def launch():
            launches.append(pool.run(program.churn, x, 1, global_size=1))
            return "quarantined" in {worker.state for worker in pool.workers}

        eventually(launch)
        assert not any(report.retries for report in launches)


def test_misuse_gets_clear_errors(pools):
    pool, x = pools("cpu"), pools("cpu").put(np.zeros(8, np.uint32))
    with pytest.raises(abreast.ArgumentError, match="another pool"):
        pools("cpu", "cpu").run(program.step, x, 1, global_size=8)
    with pytest.raises(TypeError, match="get"):
        np.asarray(x)
    with pytest.raises(abreast.ArgumentError, match="shape"):
        x.set(np.zeros(9, np.uint32))
    with pytest.raises(abreast.ArgumentError, match="uint32"):
        x.get(np.zeros(8))
    x.close()
    for use in x.get, lambda: pool.run(program.step, x, 1, global_size=8):
        with pytest.raises(abreast.ArgumentError, match="closed"):
            use()


def test_dropping_a_resident_frees_it(pools):
    pool = pools("cpu")
    room = pool.workers[0].station.room
    x = pool.put(np.zeros(N, np.uint32))
    pool.run(program.step, x, 1, global_size=N)
    holding = room.device_bytes
    del x
    eventually(lambda: room.device_bytes <= holding - 4 * N)


def test_a_view_is_the_same_array_under_another_type(pair):
    kernel = abreast.Program("""
    typedef struct { int key, value; } Entry;
    kernel void sum(global Entry *entries, global const int *words) {
        size_t i = get_global_id(0);
        entries[i].key += 1;
        entries[i].value += words[2 * i];
    }""").sum
    with pair.put(np.arange(2 * N, dtype=np.int32).reshape(N, 2)) as table:
        pair.run(kernel, table.view(kernel.parameters[0].dtype), table, global_size=N)
        assert (table.get() == np.arange(N)[:, None] * [2, 4] + [1, 2]).all()
        with pytest.raises(abreast.ArgumentError, match="no whole number"):
            table.view(np.complex128)

import asyncio
import concurrent.futures
import gc
import threading
import weakref

import numpy as np
import pytest
from runtime_kernels import churned, eventually, integers, program

import abreast


def words(count):
    return np.zeros(count, np.uint32)


def test_jobs_are_futures(pair):
    arrays, called = [words(1000) for _ in range(50)], []
    jobs = [pair.submit(program.step, x, k, global_size=1000) for k, x in enumerate(arrays)]
    for job in jobs:
        job.add_done_callback(called.append)
    assert set(concurrent.futures.as_completed(jobs)) == set(jobs)
    assert [set(x) for x in arrays] == [{k} for k in range(50)]
    eventually(lambda: set(called) == set(jobs))


def test_jobs_can_be_awaited(pool):
    async def both():
        return await asyncio.gather(*(pool.submit(program.step, x, 5, global_size=10) for x in arrays))

    arrays = words(10), words(10)
    assert [report.strategy for report in asyncio.run(both())] == ["split", "split"]
    assert all((x == 5).all() for x in arrays)


def test_a_callback_may_run_another_job(pool):
    x, finished = words(10), threading.Event()
    job = pool.submit(program.step, x, 1, global_size=10)
    job.add_done_callback(lambda _: (pool.run(program.step, x, 1, global_size=10), finished.set()))
    assert finished.wait(60) and (x == 4).all()


@pytest.mark.parametrize("keep", [np.copy, abreast.share])
def test_jobs_on_overlapping_memory_keep_their_order(pair, keep):
    random, x, expected, jobs = np.random.default_rng(1), keep(words(4000)), words(4000), []
    for k in range(300):
        start, length = random.integers(3000), random.choice([100, 1000])
        jobs.append(pair.submit(program.step, x[start : start + length], k, global_size=length))
        expected[start : start + length] = expected[start : start + length] * 3 + k
    for job in jobs:
        job.result()
    np.testing.assert_array_equal(x, expected)


def test_threads_share_a_pool_and_a_kernel(pair):
    def work(seed):
        x = integers(500, seed).view(np.uint32)
        expected = x.copy()
        for k in range(150):
            pair.run(program.step, x, k, global_size=x.size)
            expected = expected * 3 + k
        return np.array_equal(x, expected)

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


def test_stop_cancel_and_the_jobs_behind(pool):
    x, other = words(64), words(64)
    endless = pool.submit(program.endless, x, global_size=64)
    cancelled, behind = (pool.submit(program.step, x, 1, global_size=64) for _ in range(2))
    eventually(endless.running)
    assert cancelled.cancel() and not endless.cancel()
    assert concurrent.futures.wait([cancelled], 60).done
    endless.stop()
    with pytest.raises(abreast.JobStopped, match="was stopped") as stopped:
        endless.result()
    assert stopped.value.changed == () and stopped.value.report.kernel == "endless"
    with pytest.raises(abreast.JobStopped, match="earlier job"):
        behind.result()
    assert not x.any()
    report = pool.run(program.step, other, 1, global_size=64)
    assert other.all() and not report.incidents


def test_jobs_behind_a_cancelled_one_still_run_in_order(pool):
    x, gate = words(1000), threading.Event()
    pool.submit(program.step, x, 1, global_size=1000, progress=lambda *_: gate.wait())
    cancelled, last = (pool.submit(program.step, x, k, global_size=1000) for k in (100, 2))
    assert cancelled.cancel()
    gate.set()
    last.result()
    assert (x == 5).all()


def test_a_timeout_spares_other_jobs(pool):
    x = integers(2000).view(np.uint32)
    expected = churned(x, 500)
    endless = pool.submit(program.endless, words(64), global_size=64, timeout=0.3)
    honest = pool.submit(program.churn, x, 500, global_size=x.size)
    with pytest.raises(TimeoutError) as late:
        endless.result()
    assert isinstance(late.value, abreast.JobTimeout)
    honest.result()
    np.testing.assert_array_equal(x, expected)


def test_an_error_in_the_progress_function_ends_the_job(pool):
    with pytest.raises(ZeroDivisionError):
        pool.run(program.step, words(1000), 1, global_size=1000, max_chunk=10, progress=lambda *_: 1 / 0)


@pytest.mark.parametrize("method", ["run", "submit"])
def test_a_job_that_is_planned_while_its_pool_closes_is_refused(method):
    class Closer:
        def __index__(self):
            pool.close()
            return 8

    with abreast.Pool("cpu") as pool, pytest.raises(abreast.AbreastError, match="closed"):
        getattr(pool, method)(program.step, words(8), 1, global_size=Closer())


@pytest.mark.parametrize("keywords", [{"timeout": 1000}, {"progress": max}, {"verify": "full"}])
def test_a_finished_job_lets_go_of_its_arrays(pool, keywords):
    x = words(1000)
    alive = weakref.ref(x)
    gc.disable()
    try:
        job = pool.submit(program.step, x, 1, global_size=1000, **keywords)
        job.result()
        del x
        eventually(lambda: alive() is None)
    finally:
        gc.enable()

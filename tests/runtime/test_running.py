import numpy as np
import pytest
from runtime_kernels import CASES, integers, program

import abreast
from abreast.plan import layout

N = 100_003


def misaligned(array):
    copy = abreast.empty(array.size + 1, array.dtype)[1:]
    copy[:] = array
    return copy


def strided(array):
    return np.repeat(array, 2)[::2]


HOMES = [np.copy, abreast.share, misaligned, strided]


def test_first_example_on_the_default_pool():
    x, y = np.ones((2, 1 << 22), np.float32)
    report = abreast.run(program.saxpy, 2.0, x, y, global_size=x.size)
    assert (y == 3).all() and (x == 1).all()
    assert report.strategy == "split"
    assert sum(share.items for share in report.shares) == x.size


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("keep", HOMES)
@pytest.mark.parametrize("verify", ["sample", "full", "off"])
def test_every_route_gives_the_same_answer(pair, case, keep, verify):
    for max_chunk in None, 9_000:
        kernel, arguments, output, expected = CASES[case](keep, N)
        report = pair.run(kernel, *arguments, global_size=N, max_chunk=max_chunk, verify=verify)
        np.testing.assert_array_equal(output, expected)
        assert sum(share.items for share in report.shares) == N
        assert bool(report.checks) == (verify != "off")
        assert not report.incidents


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("keep", [np.copy, abreast.share, strided])
def test_footprints_too_large_for_a_slot_stream(pool, case, keep, monkeypatch):
    monkeypatch.setattr(layout, "STREAM_BYTES", 100_000)
    monkeypatch.setattr(layout, "WHOLE_COMMIT_BYTES", 200_000)
    kernel, arguments, output, expected = CASES[case](keep, n := 1_000_003)
    pool.run(kernel, *arguments, global_size=n)
    np.testing.assert_array_equal(output, expected)


@pytest.mark.parametrize("keep", [np.copy, abreast.share])
def test_strided_footprints(pair, keep):
    x = integers(701 * 903).reshape(701, 903)
    y = keep(np.zeros((903, 701), np.int32))
    report = pair.run(program.transpose, keep(x), y, 701, 903, global_size=(903, 701), max_chunk=50_000)
    np.testing.assert_array_equal(y, x.T)
    assert sum(share.bytes_in for share in report.shares) == x.nbytes
    assert sum(share.bytes_out for share in report.shares) == y.nbytes


def test_an_array_that_is_read_everywhere_goes_once_to_each_worker(pair):
    kernel, arguments, _, _ = CASES["gather"](np.copy, N)
    report = pair.run(kernel, *arguments, global_size=N, max_chunk=5_000, verify="off")
    assert sum(share.chunks for share in report.shares) > 20
    assert sum(share.bytes_in for share in report.shares) <= 3 * 4 * N


def test_arrays_larger_than_the_memory_limit_stream_through(device):
    with abreast.Pool(device, memory_limit=1 << 20) as pool:
        x, y = integers(1 << 20).reshape(1024, 1024), np.zeros((1024, 1024), np.int32)
        pool.run(program.transpose, x, y, 1024, 1024, global_size=(1024, 1024))
        np.testing.assert_array_equal(y, x.T)
        with pytest.raises(abreast.ArgumentError, match="no device can run"):
            pool.run(program.gather, x.ravel(), x.ravel().copy(), y, global_size=x.size)
        np.testing.assert_array_equal(y, x.T)


def test_an_empty_launch_does_nothing(pool):
    y = np.ones(4, np.float32)
    report = pool.run(program.saxpy, 2, y.copy(), y, global_size=0)
    assert (y == 1).all() and not any(share.chunks for share in report.shares)


def test_devices_picks_some_of_the_pools(pair):
    y, second = np.ones(N, np.float32), pair.workers[1]
    report = pair.run(program.saxpy, 2, y.copy(), y, global_size=N, devices=second, max_chunk=1000)
    assert [share.items for share in report.shares] == [0, N]


def test_reproducible_keeps_to_the_first_model(pair):
    y = np.ones(N, np.float32)
    report = pair.run(program.saxpy, 2, y.copy(), y, global_size=N, reproducible=True, max_chunk=1000)
    assert {share.device for share in report.shares if share.items} == {pair.workers[0].device}


def test_progress_rises_to_the_total(pool):
    calls, y = [], np.ones(N, np.float32)
    pool.run(program.saxpy, 2, y.copy(), y, global_size=N, max_chunk=1000, progress=lambda *call: calls.append(call))
    assert calls == sorted(set(calls)) and calls[-1] == (N, N)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"verify": "all"}, "verify is 'all'"),
        ({"max_chunk": 0}, "max_chunk is 0"),
        ({"max_chunk": 1e6}, "whole number"),
        ({"timeout": -1}, "timeout is -1"),
        ({"timeout": "1"}, "timeout is '1'"),
        ({"progress": "yes"}, "progress is 'yes'"),
        ({"devices": "cuda:99"}, "has only cpu"),
        ({"devices": []}, "devices is empty"),
    ],
)
def test_bad_keywords_are_refused_before_anything_is_written(pools, keywords, message):
    y = np.ones(8, np.float32)
    with pytest.raises(abreast.ArgumentError, match=message):
        pools("cpu").run(program.saxpy, 2, y.copy(), y, global_size=8, **keywords)
    assert (y == 1).all()


def test_a_program_is_not_a_kernel(pools):
    with pytest.raises(abreast.ArgumentError, match="must be a kernel"):
        pools("cpu").run(program, global_size=1)


def test_a_warm_ring_serves_a_large_job_without_growing():
    with abreast.Pool("cpu") as pool:
        worker = pool.workers[0]
        station = worker.station
        station.loop.call(station.warm_up(worker.depth + 3)).result()
        x, y = np.ones((2, 1 << 25), np.float32)
        pool.run(program.saxpy, 2, x, y, global_size=x.size, verify="off")
        assert (y == 3).all() and station.ring.full_slots == worker.depth + 3

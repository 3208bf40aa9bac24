"""On a real cluster of two processes, which listens on loopback only."""

import os
import signal
import warnings
from contextlib import contextmanager, suppress
from functools import partial

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, LocalCluster
from runtime_kernels import eventually, is_running

import abreast
from abreast.cluster import ClusterPool
from abreast.cluster.messages import Compute
from abreast.plan.scheduler import rescue
from abreast.testing import Faulty

program = abreast.Program("""
uint churn(uint x, int rounds) {
    for (int round = 0; round < rounds; round++) x = (x ^ x >> 15) * 2246822519u + round;
    return x;
}
kernel void tally(int rounds, global uint *y, global uint *sink) {
    sink[get_global_id(0)] = churn(get_global_id(0), rounds);
    y[get_global_id(0)] += 1;
}
kernel void saxpy(float a, global const float *x, global float *y) { y[get_global_id(0)] += a * x[get_global_id(0)]; }
kernel void transpose(global const int *in, global int *out) {
    size_t x = get_global_id(0), y = get_global_id(1);
    out[x * get_global_size(1) + y] = in[y * get_global_size(0) + x];
}
kernel void gather(global const int *table, global const int *at, global int *out) {
    out[get_global_id(0)] = table[at[get_global_id(0)]];
}
kernel void scatter(global const int *at, global int *out) { out[at[get_global_id(0)]] = get_global_id(0); }
kernel void histogram(global const int *at, global int *bins) { atomic_inc(&bins[at[get_global_id(0)] % 100]); }
kernel void tickets(global int *next, global int *out) { out[atomic_inc(next)] = 1; }
kernel void rows(int width, global const int *in, global int *sum, global int *first) {
    size_t y = get_global_id(0);
    for (int x = 0; x < width; x++) sum[y] += in[y * width + x];
    first[y] = in[y * width];
}
kernel void speak(global int *out) { if (get_global_id(0) % 100 == 0) printf("%d;", (int)get_global_id(0)); }
kernel void spin(volatile global int *flag) { while (!*flag); }
""")
N = 1 << 18
SHUFFLED = np.random.default_rng(0).permutation(N).astype(np.int32)


@contextmanager
def local_cluster(workers, **more):
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **more,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def nodes(client):
    with ClusterPool(client, "cpu") as pool:
        yield pool


@pytest.fixture
def no_rescues(monkeypatch):
    """A job then waits for each node's first range, which another would take over from one that is slow."""
    monkeypatch.setattr(rescue, "_STALL_SECONDS", 1e6)


@contextmanager
def overheard(client, pool, listener):
    """Each node calls `listener(dask_worker, request)` before it answers the pool."""
    plugin = pool._link.name

    def install(dask_worker):
        service = dask_worker.plugins[plugin].service
        answer = service._answer
        service._answer = lambda request: (listener(dask_worker, request), answer(request))[1]

    def remove(dask_worker):
        vars(dask_worker.plugins[plugin].service).pop("_answer", None)

    client.run(install)
    yield
    client.run(remove)


def settle(pool, count=2):
    eventually(lambda: [node.state for node in pool.nodes] == ["ready"] * count)


def device_workers(client):
    """The cores of each, by its pid."""
    nodes = client.run(os.getpid).values()
    processes = psutil.process_iter(["ppid", "cmdline", "cpu_affinity"])  # which skips those that end meanwhile
    return {
        each.pid: set(each.info["cpu_affinity"])
        for each in processes
        if each.info["ppid"] in nodes and "abreast.worker" in (each.info["cmdline"] or ())
    }


def check_saxpy(pool, **keywords):
    x, y = np.arange(N, dtype=np.float32), np.ones(N, np.float32)
    report = pool.run(program.saxpy, 2, x, y, global_size=N, **keywords)
    np.testing.assert_array_equal(y, 1 + 2 * x)
    assert sum(share.items for share in report.shares) == N
    return report


def test_a_job_is_shared_reported_and_traced(nodes, no_rescues, tmp_path):
    steps = []
    report = check_saxpy(nodes, max_chunk=N // 8, progress=lambda *step: steps.append(step))
    assert [share.device for share in report.shares] == ["0/cpu", "1/cpu"]
    assert all(share.items and share.busy_seconds for share in report.shares)
    assert report.strategy == "split" and report.checks >= 8 and steps[-1] == (N, N)
    for share in report.shares:
        assert all(report.started - 1 < span.start < report.started + report.seconds + 1 for span in share.spans)
    report.save_trace(tmp_path / "trace.json")
    assert "1/cpu" in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize("verify", ["sample", "full", "off"])
def test_strided_footprints_of_strided_arrays(nodes, verify):
    source, out = SHUFFLED.reshape(256, -1), np.zeros((N // 256, 512), np.int32)
    nodes.run(program.transpose, source, out[:, ::2], global_size=(N // 256, 256), max_chunk=N // 5, verify=verify)
    np.testing.assert_array_equal(out[:, ::2], source.T)
    assert not out[:, 1::2].any()


def test_an_input_that_is_needed_everywhere_goes_once_to_each_node(client, nodes):
    def count(dask_worker, request):
        pieces = [request.piece] if hasattr(request, "piece") else getattr(request, "pieces", [])
        dask_worker.received += sum(data.nbytes for _, _, data in pieces)

    client.run(lambda dask_worker: setattr(dask_worker, "received", 0))
    table, out = np.arange(20 * N, dtype=np.int32), np.zeros(N, np.int32)
    with overheard(client, nodes, count):
        nodes.run(program.gather, table, SHUFFLED * 20, out, global_size=N, max_chunk=N // 16)
    np.testing.assert_array_equal(out, SHUFFLED * 20)
    received = sum(client.run(lambda dask_worker: dask_worker.received).values())
    assert table.nbytes < received <= 2 * table.nbytes + 3 * out.nbytes


def test_stores_and_atomics_merge(nodes):
    out, bins = np.full(N + 9, -1, np.int32), np.full(100, 7, np.int32)
    jobs = [
        nodes.submit(kernel, SHUFFLED, array, global_size=N, max_chunk=N // 8)
        for kernel, array in ((program.scatter, out), (program.histogram, bins))
    ]
    assert [job.result().strategy for job in jobs] == ["merge", "merge"]
    np.testing.assert_array_equal(out, [*np.argsort(SHUFFLED), *[-1] * 9])
    np.testing.assert_array_equal(bins, 7 + np.bincount(SHUFFLED % 100))


def test_a_job_that_cannot_be_split_runs_on_one_node(nodes):
    counter, out = np.zeros(1, np.int32), np.zeros(1000, np.int32)
    report = nodes.run(program.tickets, counter, out, global_size=1000)
    assert report.strategy == "single" and sorted(share.items for share in report.shares) == [0, 1000]
    assert counter[0] == 1000 and out.all()


def test_jobs_on_one_array_keep_their_order(nodes):
    x, y = np.ones((2, 1000), np.float32)
    for job in [nodes.submit(program.saxpy, 1, *pair, global_size=1000) for pair in [(x, y), (y, x)] * 5]:
        job.result()
    assert (x == 144).all()


def test_an_empty_launch_does_nothing(nodes):
    x, y = np.ones((2, 4), np.float32)
    report = nodes.run(program.saxpy, 1, x, y, global_size=0)
    assert (y == 1).all() and not any(share.chunks for share in report.shares)


def test_printed_text_reaches_the_client_once(nodes, capsys):
    nodes.run(program.speak, np.zeros(1, np.int32), global_size=400, max_chunk=100)
    assert capsys.readouterr().out == "0;100;200;300;"


def test_a_kernel_error_is_the_same_as_on_one_machine(nodes, pools):
    errors = []
    for pool in nodes, pools("cpu"):
        with pytest.raises(abreast.KernelError) as caught:
            pool.run(program.gather, SHUFFLED[:8], np.int32([1, 99]), np.zeros(2, np.int32), global_size=2)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1]) and errors[0].report.kernel == "gather"


def test_stop_and_timeout_end_an_endless_kernel(nodes):
    with pytest.raises(abreast.JobTimeout):
        nodes.run(program.spin, np.zeros(1, np.int32), global_size=1, timeout=0.3)
    job = nodes.submit(program.spin, np.zeros(1, np.int32), global_size=1)
    eventually(job.running)
    job.stop()
    assert isinstance(job.exception(), abreast.JobStopped)
    for node in nodes.nodes:
        check_saxpy(nodes, devices=node, timeout=120)


def test_devices_choose_nodes(nodes):
    assert [share.items for share in check_saxpy(nodes, devices="1/cpu", reproducible=True).shares] == [0, N]
    with pytest.raises(abreast.ArgumentError, match="names 'cuda:7', but the cluster has only"):
        check_saxpy(nodes, devices="cuda:7")


def test_a_resident_is_refused(nodes, pools):
    resident = pools("cpu").put(np.ones(4, np.float32))
    with pytest.raises(abreast.ArgumentError, match="x is a Resident"):
        nodes.run(program.saxpy, 1, resident, np.ones(4, np.float32), global_size=4)
    resident.close()


def test_nodes_divide_their_hosts_cores(client, nodes):
    def are_divided():  # Not while a worker restarts after a stopped job.
        cores = list(device_workers(client).values())
        return len(cores) == 2 and (not cores[0] & cores[1] or len(os.sched_getaffinity(0)) == 1)

    eventually(are_divided)


def test_map_blocks_takes_zarr_to_zarr(nodes, tmp_path):
    x = np.arange(6000, dtype=np.float32).reshape(100, 60)
    da.from_array(x, chunks=(32, 32)).to_zarr(tmp_path / "in.zarr")
    source = da.from_zarr(tmp_path / "in.zarr")
    lazy = nodes.map_blocks(program.saxpy, 2, source, da.ones(x.shape, dtype=np.float32))
    assert lazy.chunks == da.ones(x.shape).chunks
    nodes.map_blocks(program.saxpy, 2, source, source).to_zarr(tmp_path / "out.zarr")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr")[:], 3 * x)
    np.testing.assert_array_equal(lazy.compute(), 1 + 2 * x)


def test_map_blocks_with_several_outputs_and_whole_inputs(nodes):
    table = SHUFFLED[:700].reshape(100, 7)
    zeros = da.zeros(100, dtype=np.int32, chunks=30).persist()
    sums, firsts = nodes.map_blocks(program.rows, 7, da.from_array(table, (30, 7)), zeros, zeros, global_size=max)
    at = da.from_array(np.arange(100, dtype=np.int32) * 3, 30)
    gathered = nodes.map_blocks(program.gather, SHUFFLED, at, zeros)
    expected = [table.sum(axis=1), table[:, 0], SHUFFLED[:300:3], np.zeros(100)]
    np.testing.assert_array_equal(da.compute(sums, firsts, gathered, zeros), expected)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (da.ones(8, dtype="f8"), da.ones(8, dtype="f4"), "float64"),
        (da.ones(8, dtype="f4"), np.ones(8, "f4"), "y is written"),
        (da.ones(9, dtype="f4", chunks=3), da.ones(8, dtype="f4"), "Rechunk"),
    ],
)
def test_map_blocks_refuses_a_wrong_call_at_once(nodes, x, y, message):
    with pytest.raises(abreast.ArgumentError, match=message):
        nodes.map_blocks(program.saxpy, 1, x, y)


def test_a_lying_device_is_caught_and_closing_leaves_nothing(client, no_rescues, tmp_path):
    plugins, others = client.run(lambda dask_worker: list(dask_worker.plugins)), device_workers(client)
    with ClusterPool(client, {0: "cpu", 1: Faulty("cpu", "constant")}) as pool:
        workers = device_workers(client).keys() - others
        with pytest.warns(abreast.DeviceWarning, match="node 1"):
            report = check_saxpy(pool, max_chunk=N // 64)
        lazy = pool.map_blocks(program.saxpy, 1, *[da.ones(4, dtype="f4")] * 2)
    assert [(incident.device, incident.kind) for incident in report.incidents] == [("1/cpu", "wrong")]
    report.incidents[0].save(tmp_path / "bundle")
    assert (tmp_path / "bundle").stat().st_size
    eventually(lambda: workers and not any(map(is_running, workers)))
    eventually(lambda: client.run(lambda dask_worker: list(dask_worker.plugins)) == plugins)
    with pytest.raises(abreast.AbreastError, match="before the ClusterPool is closed"):
        lazy.compute()


def test_another_version_is_named_and_refused(client):
    def pretend(version):
        from abreast.cluster import messages

        previous, messages.version = messages.version(), lambda: version
        return previous

    [address] = [address for address, name in client.run(lambda dask_worker: dask_worker.name).items() if name == 1]
    real = client.run(pretend, "0.0.7", workers=[address])[address]
    try:
        with pytest.warns(abreast.DeviceWarning, match=f"{address}.*has abreast 0.0.7"):
            pool = ClusterPool(client, "cpu")
        with pool:
            assert [share.device for share in check_saxpy(pool).shares] == ["0/cpu"]
    finally:
        client.run(pretend, real, workers=[address])


def test_nodes_close_the_pools_of_a_silent_client_and_reopen_them_for_it():
    """On a cluster of its own, since the short lease would close other pools too."""

    def set_lease(seconds):
        from abreast.cluster import messages

        previous, messages.LEASE_SECONDS = messages.LEASE_SECONDS, seconds
        return previous

    with local_cluster(1) as client:
        [usual] = client.run(set_lease, 0.2).values()
        with ClusterPool(client, "cpu") as pool:
            eventually(lambda: not device_workers(client))
            client.run(set_lease, usual)
            check_saxpy(pool)


def test_a_cluster_with_no_usable_node_is_refused(client):
    with pytest.raises(abreast.DeviceError, match="no such device"):
        ClusterPool(client, "tpu")


def test_data_can_go_by_way_of_the_scheduler(client):
    remote = Client(client.scheduler.address, direct_to_workers=False, set_as_default=False)
    with remote, ClusterPool(remote, "cpu") as pool:
        check_saxpy(pool, max_chunk=N // 4)


@pytest.fixture
def run_and_signal(client, nodes, tmp_path, monkeypatch):
    """Adds 1 to every element. The first node to get a tenth range signals itself, and so has work under way."""
    monkeypatch.setattr(rescue, "_TAIL_OVERHEADS", 1e9)  # Or the job could end before it has asked why one is late.
    victim, ranges = tmp_path / "victim", []  # Each node gets its own copy of the list.

    def strike(number, dask_worker, request):
        if isinstance(request, Compute):
            ranges.append(request.attempt)
        if len(ranges) == 10:
            with suppress(FileExistsError):
                victim.mkdir()
                os.kill(os.getpid(), number)

    def run(number):
        y, sink = np.zeros((2, N), np.uint32)
        pids = client.run(os.getpid).values()
        with overheard(client, nodes, partial(strike, number)):
            try:
                with pytest.warns(abreast.DeviceWarning, match="node"):
                    report = nodes.run(program.tally, 2000, y, sink, global_size=N, max_chunk=N // 128)
            finally:
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGCONT)
            settle(nodes)
        assert (y == 1).all()
        return report

    return run


def test_a_frozen_node_costs_only_time_and_comes_back(run_and_signal):
    assert [incident.kind for incident in run_and_signal(signal.SIGSTOP).incidents] == ["hang"]


def test_a_killed_node_costs_only_time_and_its_successor_joins(nodes, run_and_signal):
    report = run_and_signal(signal.SIGKILL)
    assert report.retries and [incident.kind for incident in report.incidents] == ["crash"]
    for node in nodes.nodes:
        check_saxpy(nodes, devices=node)


def test_nodes_join_later_and_retire_over_tls():
    with local_cluster(1, security=True) as client, ClusterPool(client, "cpu") as pool, warnings.catch_warnings():
        warnings.simplefilter("error", abreast.DeviceWarning)
        check_saxpy(pool)
        client.cluster.scale(2)
        settle(pool, 2)
        assert all(node.address.startswith("tls://127.0.0.1") for node in pool.nodes)
        assert [share.items for share in check_saxpy(pool, devices="1").shares] == [0, N]

        y, sink = np.zeros((2, N), np.uint32)
        warnings.simplefilter("ignore", abreast.DeviceWarning)
        jobs = [pool.submit(program.tally, 500, y, sink, global_size=N, max_chunk=N // 16) for _ in range(20)]
        client.cluster.scale(1)
        while len(pool.nodes) > 1:
            jobs.append(pool.submit(program.tally, 500, y, sink, global_size=N, max_chunk=N // 16))
            jobs[-1].result()
        assert all(job.result() for job in jobs) and (y == len(jobs)).all()

"""A cluster's efficiency, its recovery, the client's memory, and how far it would scale.

python benchmarks/cluster.py [efficiency | kills | memory | scale]
"""

import os
import signal
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, get_worker

import abreast
from abreast.cluster import ClusterPool
from abreast.plan.simulator import Host, Load, Model, Simulation
from abreast.testing import Faulty

SOURCE = """
kernel void stir(int rounds, global uint *y) {
    uint x = y[get_global_id(0)];
    for (int round = 0; round < rounds; round++) x = (x ^ x >> 15) * 2246822519u + round;
    y[get_global_id(0)] = x;
}
"""
ITEMS = 1 << 20
JOB_SECONDS = 10
SLOWDOWN = 3
BLOCKS = 16


@contextmanager
def two_nodes() -> Iterator[Client]:
    """Each on one core of its own."""
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as cluster,
        Client(cluster) as client,
    ):
        for pid, core in zip(client.run(os.getpid).values(), sorted(os.sched_getaffinity(0)), strict=False):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, {core})
        yield client


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def efficiency() -> None:
    kernel, y = abreast.Program(SOURCE).stir, np.arange(ITEMS, dtype=np.uint32)
    print("second node  abreast: seconds  efficiency   map_blocks with PyOpenCL: seconds  efficiency")
    with two_nodes() as client:
        for slowdown in 1, SLOWDOWN:
            with ClusterPool(client, {0: "cpu", 1: Faulty("cpu", "slow", factor=slowdown)}) as pool:

                def run(rounds: int, node: str | None = None, pool: ClusterPool = pool) -> None:
                    pool.run(kernel, rounds, y, global_size=ITEMS, devices=node)

                ours = _measure(run)
            theirs = _measure(partial(_plain_dask, client, y, slowdown)) if _has_opencl() else (np.nan, np.nan)
            print(f"{slowdown}x slower {ours[0]:18.2f} {ours[1]:11.3f} {theirs[0]:35.2f} {theirs[1]:11.3f}")


def _measure(run: Callable[..., None]) -> tuple[float, float]:
    """Seconds on both nodes, and efficiency against each node's own speed on a quarter of the work."""
    run(4000)  # compiles
    rounds = int(4000 * JOB_SECONDS / timed(partial(run, 4000)))
    alone = [4 * timed(partial(run, rounds // 4, node)) for node in "01"]
    together = timed(partial(run, rounds))
    return together, 1 / sum(1 / seconds for seconds in alone) / together


def _has_opencl() -> bool:
    return any(device.backend == "opencl" and not device.problem for device in abreast.devices())


def _plain_dask(client: Client, y: np.ndarray, slowdown: int, rounds: int, node: str | None = None) -> None:
    lazy = da.from_array(y, ITEMS // BLOCKS).map_blocks(_pyopencl_block, rounds, slowdown, meta=y[:0])
    client.compute(lazy, workers=None if node is None else [int(node)]).result()


def _pyopencl_block(block: np.ndarray, rounds: int, slowdown: int) -> np.ndarray:
    import pyopencl as cl

    worker = get_worker()
    if not hasattr(worker, "opencl"):
        os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"
        context = cl.create_some_context(interactive=False)
        worker.opencl = cl.CommandQueue(context), cl.Program(context, SOURCE).build().stir
    queue, kernel = worker.opencl
    started, out = time.perf_counter(), np.empty_like(block)
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=block)
    kernel(queue, block.shape, None, np.int32(rounds), buffer)
    cl.enqueue_copy(queue, out, buffer)
    if worker.name == 1:
        time.sleep((slowdown - 1) * (time.perf_counter() - started))
    return out


def kills(trials: int = 20) -> None:
    kernel, rounds, random = abreast.Program(SOURCE).stir, 3000, np.random.default_rng(0)
    expected = np.arange(ITEMS, dtype=np.uint32)
    with abreast.Pool("cpu") as local:
        local.run(kernel, rounds, expected, global_size=ITEMS)
    right = noticed = 0
    # Else LocalCluster retires a worker that happens to be down again 15 s after it was last killed.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with two_nodes() as client, ClusterPool(client, "cpu") as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", abreast.DeviceWarning)
        seconds = min(pool.run(kernel, rounds, expected.copy(), global_size=ITEMS).seconds for _ in range(2))
        for _ in range(trials):
            deadline = time.monotonic() + 120
            while [node.state for node in pool.nodes] != ["ready"] * 2:
                if time.monotonic() > deadline:
                    sys.exit(f"A node did not come back: {[(node, node.problem) for node in pool.nodes]}")
                time.sleep(0.1)
            victim, y = random.choice(list(client.run(os.getpid).values())), np.arange(ITEMS, dtype=np.uint32)
            job = pool.submit(kernel, rounds, y, global_size=ITEMS)
            time.sleep(random.uniform(0.05, 0.5) * seconds)
            os.kill(victim, signal.SIGKILL)
            noticed += bool(job.result().incidents)
            right += np.array_equal(y, expected)
            time.sleep(0.5)
    print(f"A node killed during an in-place job: right {right} times of {trials}; an incident in {noticed} reports")


def memory() -> None:
    kernel, process = abreast.Program(SOURCE).stir, psutil.Process()
    with two_nodes() as client, ClusterPool(client, "cpu") as pool:
        for nbytes in 400 << 20, 4000 << 20:
            if 1.5 * nbytes > psutil.virtual_memory().available:
                print(f"{nbytes >> 20} MiB in place: skipped, since this machine has too little memory")
                continue
            y = np.ones(nbytes // 4, np.uint32)
            before = peak = process.memory_info().rss
            done = threading.Event()
            job = pool.submit(kernel, 1, y, global_size=y.size)
            job.add_done_callback(lambda _, done=done: done.set())
            while not done.wait(0.005):
                peak = max(peak, process.memory_info().rss)
            seconds = job.result().seconds
            print(f"{nbytes >> 20} MiB in place, in {seconds:.1f} s: the client grew by {(peak - before) >> 20} MiB")
            del y, job


@cache
def range_seconds() -> tuple[float, float]:
    """The client's CPU time for a range, and the round trip of an empty Dask task."""
    kernel, y = abreast.Program(SOURCE).stir, np.ones(1 << 18, np.uint32)
    with two_nodes() as client, ClusterPool(client, "cpu") as pool:
        run: Any = partial(pool.run, kernel, 1, y, global_size=y.size, max_chunk=256, verify="off")
        run()
        started = time.process_time()
        ranges = sum(share.chunks for share in run().shares)
        ours = (time.process_time() - started) / ranges
        return ours, statistics.median(timed(lambda: client.submit(int, pure=False).result()) for _ in range(50))


def scale() -> None:
    costs = range_seconds()
    print("Simulated nodes of 8 GPUs on a one-minute job, with 4 GiB out over the client's 10 Gbit/s link")
    print(f"nodes  a range costs {costs[0] * 1e3:.1f} ms, as measured  {costs[1] * 1e3:.1f} ms, as a Dask task does")
    for nodes in 16, 64, 128, 256:
        row = []
        for cost in costs:
            models = [Model(speed=8, width=8 * Model().width, depth=3, link=1.25e9, latency=1e-3)] * nodes
            host = Host(copy_rate=1.25e9, chunk_seconds=cost, chunk_bytes=max(1 << 20, (512 << 20) // 3 // nodes))
            simulation = Simulation(models, host, timer=time.process_time)
            row.append(60 / simulation.run(Load(1 << 36, 60 * 8 * nodes / (1 << 36), 0, 1 / 16, verify="off")).seconds)
        print(f"{nodes:5} {row[0]:34.3f} {row[1]:28.3f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (efficiency, kills, memory, scale)}
    for name in sys.argv[1:] or parts:
        parts[name]()

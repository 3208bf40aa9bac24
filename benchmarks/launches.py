"""What a small launch costs on each device, beside a `ProcessPoolExecutor` call, and what waiting costs.

python benchmarks/launches.py [DEVICE...]
"""

import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np
from harness import gpu, seconds

import abreast

program = abreast.Program("""
kernel void add(global const uint *x, global uint *y) { y[get_global_id(0)] += x[get_global_id(0)]; }
kernel void churn(uint rounds, global uint *x) {
    uint v = x[get_global_id(0)];
    for (uint round = 0; round < rounds; round++) v = (v ^ v >> 7) * 2654435761u + round;
    x[get_global_id(0)] = v;
}""")
ITEMS = 256  # 1 KiB an array
LONG_ITEMS = 16384  # 64 KiB


def show(label, figure):
    print(f"  {label:52} {figure}", flush=True)


def round_trips(pool):
    x, y = np.ones(ITEMS, np.uint32), np.zeros(ITEMS, np.uint32)
    for verify in "sample", "off":
        taken = seconds(lambda verify=verify: pool.run(program.add, x, y, global_size=ITEMS, verify=verify), 3000, 200)
        show(f"1 KiB round trip, verify={verify!r}", f"{taken * 1e6:.0f} us")
    assert (y == 6400).all()

    arrays = np.zeros((5000, ITEMS), np.uint32)
    taken = seconds(lambda: wait([pool.submit(program.add, x, y, global_size=ITEMS) for y in arrays]), 3, 1)
    assert (arrays == 4).all()
    show("submitted back to back", f"{len(arrays) / taken:,.0f} a second")


def cpu_seconds(pids):
    ticks = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in pids]
    return sum(int(each) for pair in ticks for each in pair) / os.sysconf("SC_CLK_TCK")


def share_of_a_core(pids, action):
    before, started = cpu_seconds(pids), time.perf_counter()
    action()
    return f"{(cpu_seconds(pids) - before) / (time.perf_counter() - started):.1%} of a core"


def long_kernels(pool):
    def submit(rounds):
        return pool.submit(
            program.churn, rounds, np.ones(LONG_ITEMS, np.uint32), global_size=LONG_ITEMS, progress=False
        )

    rounds = 1000
    while (busy := submit(rounds).result().shares[0].busy_seconds) < 0.02:
        rounds *= 4
    rounds = round(rounds * 0.2 / busy)
    submit(rounds).result()

    jobs = [submit(rounds) for _ in range(12)]
    x, y, times = np.ones(ITEMS, np.uint32), np.zeros((200, ITEMS), np.uint32), []
    for row in y:
        started = time.perf_counter()
        job = pool.submit(program.add, x, row, global_size=ITEMS)
        job.done()
        times.append(time.perf_counter() - started)
    wait([*jobs, job])
    show("submit and done while the device is busy", f"{statistics.median(times) * 1e6:.0f} us")

    started = time.monotonic()
    reports = [job.result() for job in [submit(rounds) for _ in range(12)]]
    elapsed, reached, busy = time.monotonic() - started, 0, 0
    for start, end in sorted(span[1:] for each in reports for span in each.shares[0].spans if span[0] == "kernel"):
        busy, reached = busy + max(0, end - max(start, reached)), max(reached, end)
    show("device busy, 200 ms kernels back to back", f"{busy / elapsed:.1%}")

    # A worker on the CPU computes, so only the program's own time is waiting.
    worker = pool.workers[0]
    waiting = [os.getpid()] + [worker.pid] * (worker.hardware.kind == "gpu")
    show("host CPU while waiting on a 2 s kernel", share_of_a_core(waiting, submit(10 * rounds).result))
    show("host CPU while idle", share_of_a_core([os.getpid(), worker.pid], lambda: time.sleep(1)))


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        x = np.ones(ITEMS, np.uint32)
        print(f"ProcessPoolExecutor: {seconds(lambda: executor.submit(np.add, x, x).result(), 1000, 50) * 1e6:.0f} us")
    for device in sys.argv[1:] or filter(None, (gpu(), "cpu")):
        print(device)
        with abreast.Pool(device) as pool:
            round_trips(pool)
            long_kernels(pool)

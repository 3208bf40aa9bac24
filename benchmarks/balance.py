"""How well unequal devices finish together. Efficiency is a job's throughput over the sum of the devices' own.

python benchmarks/balance.py [simulated | real | mixed]
"""

import os
import statistics
import sys
import time
from concurrent.futures import wait

import numpy as np

import abreast
from abreast.plan import events
from abreast.plan.scheduler import Scheduler
from abreast.plan.simulator import Load, Model, Simulation, hump
from abreast.testing import Faulty

SOURCE = """
kernel void saxpy(float a, global const float *x, global float *y) {
    y[get_global_id(0)] += a * x[get_global_id(0)];
}

kernel void even(int rounds, global uint *out) {
    size_t i = get_global_id(1) * 1024 + get_global_id(0);
    uint x = i;
    for (int round = 0; round < rounds; round++) x = (x ^ x >> 15) * 2246822519u + round;
    out[i] = x;
}

kernel void mandelbrot(int rounds, global uint *out) {
    float2 c = (float2)(get_global_id(0), get_global_id(1)) * (3.0f / 1024) - (float2)(2.25f, 1.5f), z = 0;
    int round = 0;
    for (; round < rounds && dot(z, z) < 4; round++) z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
    out[get_global_id(1) * 1024 + get_global_id(0)] = round;
}
"""
SIDE = 1024


def simulated() -> None:
    print("Simulated GPUs, speeds from 1 down to 0.1; the scheduler's real cost is counted")
    print("GPUs  job    cost    first run  later runs")
    for gpus in (2, 4, 8):
        models = [Model(10 ** (-index / (gpus - 1))) for index in range(gpus)]
        for seconds in (0.3, 2.0):
            for name, cost in (("even", float), ("uneven", hump)):
                load = Load(1 << 28, seconds * sum(model.speed for model in models) / (1 << 28), 0, 4, cost=cost)
                simulation = Simulation(models, timer=time.process_time)
                first, *later = (seconds / simulation.run(load).seconds for _ in range(6))
                print(f"{gpus:4}  {seconds} s  {name:7} {first:9.3f}  {statistics.mean(later):10.3f}")

    simulation = Simulation([Model()], timer=time.process_time)
    for _ in range(100):
        simulation.submit(Load(4096, 0.2 / Model().width, 16, 16))
    simulation.advance()
    print(f"200 ms jobs back to back: device busy {simulation.busy_seconds(0) / simulation.now:.2%}")
    print(f"Scheduling a one-chunk job: {min(one_chunk_seconds() for _ in range(20)) * 1e6:.1f} µs")


def one_chunk_seconds(jobs: int = 1000) -> float:
    handle = Scheduler().handle
    handle(events.Joined(0, events.Traits(0, 0, 1024, 6, False)), 0.0)
    work = events.Work("kernel", 0, 256, 1, 8, 0, 0, 1, {0: 256}, max, False, "sample")
    started = time.process_time()
    for job in range(jobs):
        [run] = handle(events.Submitted(job, work), job * 1e-4)
        handle(events.Answered(run.attempt, 1e-5, 1e-5, 0.0), job * 1e-4 + 5e-5)
        handle(events.Committed(run.attempt), job * 1e-4 + 6e-5)
    return (time.process_time() - started) / jobs


def real(fast_seconds: float = 1.5) -> None:
    print("Two CPU workers, one slowed 3 times")
    print("kernel      fast alone  slow alone  together  efficiency  equal split")
    program, out = abreast.Program(SOURCE), np.zeros((SIDE, SIDE), np.uint32)
    cores = sorted(os.sched_getaffinity(0))
    own = [[cores[0]], [cores[-1]]]
    devices = ["cpu", Faulty("cpu", "slow", factor=3)]
    with (
        abreast.Pool(devices[:1], cores=own[:1]) as fast,
        abreast.Pool(devices[1:], cores=own[1:]) as slow,
        abreast.Pool(devices, cores=own) as both,
    ):
        for kernel in (program.even, program.mandelbrot):

            def seconds(pool: abreast.Pool, rounds: int, kernel: abreast.Kernel = kernel) -> float:
                return pool.run(kernel, rounds, out, global_size=(SIDE, SIDE)).seconds

            for pool in (fast, slow, both):
                seconds(pool, 100)
            rounds = int(500 * fast_seconds / seconds(fast, 500))
            trials = [[seconds(pool, rounds) for pool in (fast, slow, both)] for _ in range(3)]
            alone, slowed, together = map(statistics.median, zip(*trials, strict=True))
            ideal = 1 / (1 / alone + 1 / slowed)

            # Each half has an array of its own, so that neither job waits for the other.
            halves = [(fast, 0, out.copy()), (slow, SIDE // 2, out.copy())]
            started = time.perf_counter()
            wait(
                pool.submit(kernel, rounds, array, global_size=(SIDE, SIDE // 2), global_offset=(0, row))
                for pool, row, array in halves
            )
            split = time.perf_counter() - started
            print(
                f"{kernel.name:11} {alone:8.2f} s {slowed:9.2f} s {together:7.2f} s"
                f" {ideal / together:11.3f} {ideal / split:12.3f}"
            )


def mixed() -> None:
    if not any(device.kind == "gpu" and not device.problem for device in abreast.devices()):
        print("GPU and CPU together: skipped, since there is no GPU")
        return
    print("GPU and CPU together, in ms: a kernel's second run, and the median from then on")
    print("work                  gpu alone  cpu alone  second run   together  over the better  chunks")
    program, image = abreast.Program(SOURCE), np.zeros((SIDE, SIDE), np.uint32)
    cases = {
        "even": (program.even, (10_000, image), (SIDE, SIDE)),
        "mandelbrot": (program.mandelbrot, (5_000, image), (SIDE, SIDE)),
    }
    for power in 18, 22, 26:
        arrays = np.ones((2, 1 << power), np.float32)
        cases[f"saxpy 2^{power}"] = program.saxpy, (2, *arrays), (1 << power,)
        cases[f"saxpy 2^{power} shared"] = program.saxpy, (2, *abreast.share(arrays)), (1 << power,)
    with abreast.Pool(["gpu", "cpu"]) as pool:
        for name, (kernel, args, size) in cases.items():
            both, gpu, cpu = [], [], []
            for turn in range(14):  # in turns, so that the machine's drift hits all alike
                both.append(pool.run(kernel, *args, global_size=size))
                for runs, device in ((gpu, "gpu"), (cpu, "cpu")) if turn % 2 else ():
                    runs.append(pool.run(kernel, *args, global_size=size, devices=device))
            together, *alone = (statistics.median(each.seconds for each in runs[1:]) * 1e3 for runs in (both, gpu, cpu))
            print(
                f"{name:20} {alone[0]:10.2f} {alone[1]:10.2f} {both[1].seconds * 1e3:11.2f} {together:10.2f}"
                f" {together / min(alone):16.3f}  {[share.chunks for share in both[-1].shares]}",
                flush=True,
            )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("simulated", "real", "mixed"):
        {"simulated": simulated, "real": real, "mixed": mixed}[part]()

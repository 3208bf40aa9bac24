"""Solvers on residents: on the GPU, beside CuPy with the same kernels and its data there too; and on several workers.

python benchmarks/solvers.py [gpu] [workers]
"""

import os
import runpy
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from halo_model import seconds_a_launch
from harness import CupyProgram, gpu, seconds

import abreast

heat, cg = (
    runpy.run_path(Path(__file__).parents[1] / "examples" / name) for name in ("heat.py", "conjugate_gradients.py")
)
H100_ITEM_SECONDS = {"at the speed that CuPy reaches": 263e-6 / 8192**2, "at the memory's limit": 8 / 3e12}


def time_heat(pool, side, steps, repeats=3):
    """The seconds for so many steps, the last step's report, and the plate after all repeats."""
    plate = np.random.default_rng(0).random((side, side), np.float32)
    plates, reports = [pool.put(plate), pool.put(plate)], []

    def run():
        for _ in range(steps):
            job = pool.submit(heat["program"].diffuse, *plates, side, side, global_size=(side, side))
            plates.reverse()
        reports.append(job.result())

    return seconds(run, repeats, warm_ups=1), reports[-1], plates[0].get()


def heat_on_gpu(pool, side=8192, steps=1000, repeats=15):
    """Enough repeats to take in checkpoints, so the figure is a mean."""
    import cupy

    plate = np.random.default_rng(0).random((side, side), np.float32)
    plates, launch = (
        [cupy.asarray(plate), cupy.asarray(plate)],
        CupyProgram(heat["SOURCE"]).launcher("diffuse", plate.shape),
    )
    residents, n = [pool.put(plate), pool.put(plate)], np.int32(side)

    def theirs():
        for _ in range(steps):
            launch(*plates, n, n)
            plates.reverse()
        cupy.cuda.runtime.deviceSynchronize()

    def ours():
        for _ in range(steps):
            job = pool.submit(heat["program"].diffuse, *residents, side, side, global_size=plate.shape)
            residents.reverse()
        job.result()

    times = [seconds(run, repeats, warm_ups=1, average=statistics.mean) for run in (ours, theirs)]
    assert np.allclose(residents[0].get(), plates[0].get(), atol=1e-4)
    show(f"Heat, {side}^2, {steps:,} steps", *times)


def cg_on_gpu(pool, side=2000, iterations=500):
    import cupy

    matrix, b = cg["laplacian"](side), np.ones(side * side)
    marks = []
    x = cg["solve"](pool, matrix, b, 0, iterations, lambda _: marks.append(time.perf_counter()))
    ours = (marks[-1] - marks[99]) / (iterations - 100)

    program, n, groups = CupyProgram(cg["SOURCE"]), np.int32(b.size), -(-b.size // cg["GROUP"])
    multiply, advance, turn = (program.launcher(name, b.size, cg["GROUP"]) for name in ("multiply", "advance", "turn"))
    a = [cupy.asarray(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
    y, r, p, q, sums = cupy.zeros(b.size), cupy.asarray(b), cupy.asarray(b), cupy.empty(b.size), cupy.empty(groups)
    residual, marks = b @ b, []
    for _ in range(iterations):
        multiply(n, *a, p, q, sums)
        advance(n, residual / float(sums.sum()), p, q, y, r, sums)
        residual, previous = np.float64(float(sums.sum())), residual
        turn(n, residual / previous, r, p)
        marks.append(time.perf_counter())
    assert np.allclose(x, y.get(), rtol=1e-6)
    show(f"Conjugate gradients, {b.size:,} unknowns, an iteration", ours, (marks[-1] - marks[99]) / (iterations - 100))


def show(label, ours, theirs):
    print(f"{label:56} {ours * 1e3:8.3f} ms, CuPy {theirs * 1e3:8.3f} ms, ratio {ours / theirs:.2f}", flush=True)


def on_gpu():
    with abreast.Pool(gpu()) as pool:
        heat_on_gpu(pool)
        cg_on_gpu(pool)


def on_workers(side=8192, steps=20):
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with abreast.Pool("cpu", cores=[[first]]) as pool:
        alone, _, expected = time_heat(pool, side, steps)
    with abreast.Pool(["cpu", "cpu"], cores=[[first], [second]]) as pool:
        together, report, plate = time_heat(pool, side, steps)
    assert np.array_equal(plate, expected)
    rows = sum(share.bytes_in for share in report.shares) / (4 * side)
    print(
        f"Heat, {side}^2, on two one-core workers: efficiency {alone / together / 2:.2f}; {rows:.1f} rows move a step"
    )


def host_seconds(pool, launches=400):
    """The runtime's own time for each step. The plate is so small that the workers have next to nothing to do."""
    plates, side = [pool.put(np.ones((512, 512), np.float32)) for _ in range(2)], 512
    times = []
    for _ in range(8):
        started = time.process_time()
        for _ in range(launches):
            job = pool.submit(heat["program"].diffuse, *plates, side, side, global_size=(side, side))
            plates.reverse()
        job.result()
        times.append((time.process_time() - started) / launches)
    return statistics.median(times[1:])


def on_modelled_gpus(gpus=8, side=32768):
    with abreast.Pool(["cpu"] * gpus) as pool:
        host = host_seconds(pool)
    plates = np.empty((2, side, side), np.float32)  # never touched
    plan = heat["program"].diffuse.explain(*plates, side, side, global_size=(side, side))
    print(f"Heat, {side}^2, on {gpus} modelled H100s, where a step costs the host {host * 1e3:.2f} ms:")
    for label, item_seconds in H100_ITEM_SECONDS.items():
        alone, together = (seconds_a_launch(plan, plates[0].nbytes, count, item_seconds, host) for count in (1, gpus))
        print(f"  {label}: {together * 1e3:.2f} ms a step, efficiency {alone / together / gpus:.2f}")


if __name__ == "__main__":
    if gpu() and "workers" not in sys.argv:
        on_gpu()
    if "gpu" not in sys.argv:
        on_workers()
        on_modelled_gpus()

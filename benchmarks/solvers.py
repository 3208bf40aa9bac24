"""Solvers on residents: on the GPU, beside CuPy with the same kernels and its data there too; and on several workers.

python benchmarks/solvers.py [gpu] [workers]
"""

import os
import runpy
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from halo_model import seconds_a_launch
from harness import CupyProgram, gpu, seconds

import abreast

heat, cg = (
    runpy.run_path(Path(__file__).parents[1] / "examples" / name) for name in ("heat.py", "conjugate_gradients.py")
)
H100_ITEM_SECONDS = {"at the speed of heat on one H100": 241e-6 / 8192**2, "at the memory's limit": 8 / 3e12}


class Plate:
    """Heat on a pool's residents."""

    def __init__(self, pool, side):
        start = np.random.default_rng(0).random((side, side), np.float32)
        self._pool, self._side, self.residents = pool, side, [pool.put(start), pool.put(start)]

    def advance(self, steps):
        """Returns the last step's report."""
        kernel, side = heat["program"].diffuse, self._side
        for _ in range(steps):
            job = self._pool.submit(kernel, *self.residents, side, side, global_size=(side, side))
            self.residents.reverse()
        return job.result()


def heat_on_gpu(pool, side=8192, steps=1000, repeats=15):
    """Enough repeats to take in checkpoints, so the figure is a mean."""
    import cupy

    ours, n = Plate(pool, side), np.int32(side)
    plates = [cupy.asarray(each.get()) for each in ours.residents]
    launch = CupyProgram(heat["SOURCE"]).launcher("diffuse", (side, side))

    def theirs():
        for _ in range(steps):
            launch(*plates, n, n)
            plates.reverse()
        cupy.cuda.runtime.deviceSynchronize()

    times = [seconds(run, repeats, 1, statistics.mean) for run in (lambda: ours.advance(steps), theirs)]
    assert np.allclose(ours.residents[0].get(), plates[0].get(), atol=1e-4)
    show(f"Heat, {side}^2, {steps:,} steps", *times)


def cg_on_gpu(pool, side=2000, iterations=2000):
    import cupy

    matrix, b = cg["laplacian"](side), np.ones(side * side)
    marks = []
    x = cg["solve"](pool, matrix, b, 0, iterations, lambda _: marks.append(time.perf_counter()))
    ours = (marks[-1] - marks[99]) / (iterations - 100)

    program, n, groups, group = CupyProgram(cg["SOURCE"]), np.int32(b.size), cg["MOST_GROUPS"], cg["GROUP"]
    multiply, advance, turn = (
        program.launcher(each, groups * group, group) for each in ("multiply", "advance", "turn")
    )
    a = [cupy.asarray(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
    y, r, p, q, residual = cupy.zeros(b.size), cupy.asarray(b), cupy.asarray(b), cupy.empty(b.size), cupy.empty(1)
    (rr, next_rr, pq), marks = cupy.zeros((3, groups)), []
    rr[0] = b @ b
    for _ in range(iterations):
        multiply(n, *a, p, q, pq)
        advance(n, rr, pq, p, q, y, r, next_rr)
        turn(n, rr, next_rr, r, p, residual)
        residual.get()
        rr, next_rr = next_rr, rr
        marks.append(time.perf_counter())
    assert np.allclose(x, y.get(), rtol=1e-6)
    show(f"Conjugate gradients, {b.size:,} unknowns, an iteration", ours, (marks[-1] - marks[99]) / (iterations - 100))


def show(label, ours, theirs):
    print(f"{label:56} {ours * 1e3:8.3f} ms, CuPy {theirs * 1e3:8.3f} ms, ratio {ours / theirs:.2f}", flush=True)


def on_gpu():
    with abreast.Pool(gpu()) as pool:
        heat_on_gpu(pool)
        cg_on_gpu(pool)


def on_workers(side=8192, steps=20, turns=15):
    """The two pools take turns, since the speed of the host's memory drifts."""
    first, second, *_ = sorted(os.sched_getaffinity(0))
    with abreast.Pool("cpu", cores=[[first]]) as one, abreast.Pool(["cpu"] * 2, cores=[[first], [second]]) as two:
        plates = Plate(one, side), Plate(two, side)
        times = [[seconds(partial(plate.advance, steps), 1, 0) for plate in plates] for _ in range(turns)]
        _, report = (plate.advance(1) for plate in plates)
        assert np.array_equal(*(plate.residents[0].get() for plate in plates))
    efficiency = statistics.median(alone / together / 2 for alone, together in times[1:])
    rows = sum(share.bytes_in for share in report.shares) / (4 * side)
    print(f"Heat, {side}^2, on two one-core workers: efficiency {efficiency:.2f}; {rows:.1f} rows move a step")


def host_seconds(pool, steps=400):
    """The runtime's own time for each step. The plate is so small that the workers have next to nothing to do."""
    plate, times = Plate(pool, 512), []
    for _ in range(8):
        started = time.process_time()
        plate.advance(steps)
        times.append((time.process_time() - started) / steps)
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

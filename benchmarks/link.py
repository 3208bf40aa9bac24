"""Host to host on the GPU, beside CuPy with the same kernels. Needs an NVIDIA GPU and CuPy.

python benchmarks/link.py [sizes] [huge] [headline] [kernels] [cramped] [awkward]
"""

import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import cupy
import cupyx
import numpy as np
from harness import CupyProgram, gpu, seconds

import abreast

SOURCE = """
kernel void axpy(float a, global const float *x, global const float *y, global float *z) {
    size_t i = get_global_id(0);
    z[i] = a * x[i] + y[i];
}
kernel void stencil(int n, global const float *x, global float *y) {
    int c = get_global_id(0), r = get_global_id(1);
    size_t row = (size_t)r * n, up = (size_t)max(r - 1, 0) * n, down = (size_t)min(r + 1, n - 1) * n;
    y[row + c] = x[up + c] + x[down + c] + x[row + max(c - 1, 0)] + x[row + min(c + 1, n - 1)];
}
kernel void transpose(int n, global const float *x, global float *y) {
    size_t c = get_global_id(0), r = get_global_id(1);
    y[c * n + r] = x[r * n + c];
}
kernel void flat_transpose(int n, global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i % n * n + i / n] = x[i];
}
kernel void spmv(global const int *starts, global const int *columns, global const float *values,
                 global const float *x, global float *y) {
    size_t row = get_global_id(0);
    float sum = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
    y[row] = sum;
}
kernel void maximum(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = fmax(x[i], y[i]);
}
kernel void group_sums(global const float *x, global float *sums) {
    local float terms[256];
    int lane = get_local_id(0);
    terms[lane] = x[get_global_id(0)];
    for (int reach = 128; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) terms[lane] += terms[lane + reach];
    }
    if (lane == 0) sums[get_group_id(0)] = terms[0];
}
kernel void compact(global const float *x, global uint *kept) {
    if (x[get_global_id(0)] < 0.001f) kept[atomic_inc(kept) + 1] = 1;
}
kernel void histogram(global const uint *x, global uint *bins) {
    atomic_inc(bins + (x[get_global_id(0)] >> 16 & 0x3fff));
}
"""
SIDE = 1 << 14
program, peer = abreast.Program(SOURCE), CupyProgram(SOURCE)


@dataclass
class Case:
    """The last argument is the output."""

    name: str
    arguments: tuple
    global_size: object
    accumulates: bool = False
    in_place: bool = False

    def time_abreast(self, pool, repeats=7, **keywords):
        def run():
            if self.accumulates:
                self.arguments[-1][:] = 0
            self.report = pool.run(program[self.name], *self.arguments, global_size=self.global_size, **keywords)

        self.arguments[-1][:] = 0
        taken = seconds(run, repeats, warm_ups=3)
        output = self.arguments[-1]
        assert np.array_equal(output, self.expected) or np.allclose(output, self.expected), self.name
        return taken

    def time_cupy(self, repeats=3):
        """As people write it: `asarray` for the inputs, and `get` into an array that exists."""
        *inputs, output = self.arguments
        launch, self.expected = peer.launcher(self.name, self.global_size), np.empty(output.shape, output.dtype)

        def run():
            result = (cupy.zeros if self.accumulates else cupy.empty)(output.shape, output.dtype)
            if self.in_place:
                result.set(output)
            launch(*(cupy.asarray(each) if isinstance(each, np.ndarray) else each for each in inputs), result)
            result.get(out=self.expected)

        return seconds(run, repeats, warm_ups=1)

    def shared(self):
        arguments = tuple(abreast.share(each) if isinstance(each, np.ndarray) else each for each in self.arguments)
        twin = replace(self, arguments=arguments)
        twin.expected = self.expected
        return twin


def floats(count):
    return np.resize(np.random.default_rng(count).random(1_000_003, np.float32), count)


def axpy(count):
    return Case("axpy", (np.float32(2), floats(count), floats(count + 1)[:-1], np.zeros(count, np.float32)), count)


def show(label, ours, theirs):
    print(f"{label:44} {ours * 1e3:9.2f} ms {theirs * 1e3:9.2f} ms {theirs / ours:6.2f}x", flush=True)


def tuned_cupy(case, piece=1 << 22):
    """Pinned arrays and three streams. Also gives the link's floor: the inputs alone, at the pinned rate."""
    a, *arrays = case.arguments
    x, y, z = (cupyx.empty_like_pinned(each) for each in arrays)
    x[:], y[:] = arrays[:2]
    lanes = [(cupy.cuda.Stream(non_blocking=True), cupy.empty((3, piece), np.float32)) for _ in range(3)]
    launch, whole = peer.launcher("axpy", piece), cupy.empty_like(x)

    def run():
        for number, start in enumerate(range(0, x.size, piece)):
            (stream, (dx, dy, dz)), part = lanes[number % 3], slice(start, start + piece)
            with stream:
                dx.set(x[part], stream), dy.set(y[part], stream)
                launch(a, dx, dy, dz)
                dz.get(stream, out=z[part], blocking=False)
        cupy.cuda.runtime.deviceSynchronize()

    taken = seconds(run)
    assert np.allclose(z, case.expected)
    return taken, seconds(lambda: (whole.set(x), whole.set(y), cupy.cuda.runtime.deviceSynchronize()))


def headline(pool):
    case = axpy(1 << 28)
    ordinary = case.time_cupy()
    show("z = 2x + y, 2^28 floats, plain", case.time_abreast(pool), ordinary)
    show('  verify="off"', case.time_abreast(pool, verify="off"), ordinary)
    with abreast.Pool() as everything:
        show("  GPU and CPU", case.time_abreast(everything), ordinary)
    twin = case.shared()
    show("  shared", shared := twin.time_abreast(pool), ordinary)
    show('  shared, verify="off"', twin.time_abreast(pool, verify="off"), ordinary)
    tuned, floor = tuned_cupy(case)
    show("  shared, beside hand-tuned CuPy", shared, tuned)
    show("  shared, beside the link's floor", shared, floor)


def varied(side):
    """Each has about `side` squared words of input."""
    image, n, rows = floats(side * side).reshape(side, side), np.int32(side), side * side // 32
    starts = np.arange(rows + 1, dtype=np.int32) * 16
    columns = (
        np.arange(16 * rows, dtype=np.int32) // 16 + np.resize(np.arange(997, dtype=np.int32) ** 2, 16 * rows)
    ) % rows
    half = image[: side // 2]
    return [
        Case("stencil", (n, image, np.zeros_like(image)), image.shape),
        Case("transpose", (n, image, np.zeros_like(image)), image.shape),
        Case("spmv", (starts, columns, floats(16 * rows), floats(rows), np.zeros(rows, np.float32)), rows),
        Case("maximum", (half, np.zeros_like(half)), half.size, in_place=True),
        Case("group_sums", (image, np.zeros(image.size // 256, np.float32)), image.size),
        Case("histogram", (image.view(np.uint32), np.zeros(1 << 14, np.uint32)), image.size, accumulates=True),
        Case("compact", (image, np.zeros(image.size // 256, np.uint32)), image.size, accumulates=True),
    ]


def kernels(pool):
    print(f"{'Times CuPy':32} {'CuPy':>12} {'plain':>8} {'shared':>8} {'plain, with the CPU':>20}")
    with abreast.Pool() as everything:
        for side, repeats in (1 << 10, 41), (1 << 12, 9), (SIDE, 3):
            for case in varied(side):
                ordinary = case.time_cupy(repeats)
                trials = (case, everything), (case.shared(), pool), (case, pool)
                mixed, shared, plain = (ordinary / each.time_abreast(where, repeats) for each, where in trials)
                label = f"{case.name} ({case.report.strategy}), {side**2 >> 18:,} MiB"
                print(f"{label:32} {ordinary * 1e3:9.2f} ms {plain:8.2f} {shared:8.2f} {mixed:20.2f}", flush=True)


def cramped(pool):
    with abreast.Pool(gpu(), memory_limit=2 * SIDE * SIDE) as small:
        stencil, transpose, *_ = varied(SIDE)
        for case in stencil, transpose, replace(transpose, name="flat_transpose", global_size=SIDE * SIDE):
            ordinary = case.time_cupy(1)
            show(f"{case.name}, 2 GiB, memory_limit 512 MiB", case.time_abreast(small, 3), ordinary)


def awkward(pool):
    a, x, y, z = axpy(1 << 26).arguments
    for label, odd in ("strided", np.repeat(x, 2)[::2]), ("byte-swapped", x.astype(">f4")):
        case = Case("axpy", (a, odd, y, z), z.size)
        ordinary = case.time_cupy(1)
        show(f"z = 2x + y, 2^26 floats, x {label}", case.time_abreast(pool, 5), ordinary)


def huge(pool):
    case = axpy((8 << 30) // 12)
    ordinary = case.time_cupy(1)
    show("z = 2x + y, 8 GiB in all, plain", case.time_abreast(pool, 3), ordinary)
    print(f"  host memory beyond the arrays: {staging_bytes(pool) >> 20} MiB")


def staging_bytes(pool):
    """The worker's own memory, with all that it shares with this process."""
    status = Path(f"/proc/{pool.workers[0].pid}/status").read_text()
    return sum(int(re.search(rf"{field}:\s+(\d+)", status)[1]) << 10 for field in ("RssAnon", "RssShmem"))


def sizes(pool):
    for kib in 3, 192, 1536, 4098, 6 << 10, 12 << 10, 24 << 10, 96 << 10, 384 << 10:
        count = (kib << 10) // 12  # a multiple of CuPy's block
        case, repeats = axpy(count), max(7, min(300, (1 << 26) // count))
        ordinary = case.time_cupy(repeats)
        show(f"z = 2x + y, {kib:,} KiB in all, plain", case.time_abreast(pool, repeats), ordinary)
        show("  shared", case.shared().time_abreast(pool, repeats), ordinary)


if __name__ == "__main__":
    print(f"{'':44} {'abreast':>12} {'CuPy':>12}")
    with abreast.Pool(gpu()) as pool:
        for part in sizes, huge, headline, kernels, cramped, awkward:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(pool)

"""GPU time of five kernels beside NVIDIA's OpenCL, and what bounds checks cost on SpMV. Needs an NVIDIA GPU.

Both sides are timed by the GPU's own events, with the arrays already on the device. abreast's code is what a job
gets by default, checks included; it is launched through the back end, so that no transfer is in the figure.

    python benchmarks/gpu_kernels.py
"""

import statistics
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import abreast
from abreast import mapping
from abreast.compiler.unit import Variant
from abreast.geometry import Box, Grid
from abreast.kernels import pbkdf2
from abreast.plan.call import View
from abreast.protocol import Copy, Launch, Pointer
from abreast.worker import cuda, icd
from abreast.worker.cuda.driver import check, cu

SOURCE = Path(__file__).with_suffix(".cl")
REPEATS = 15


@dataclass
class Case:
    """The last argument is the output."""

    name: str
    arguments: tuple
    global_size: tuple
    local_size: tuple | None = None
    source: Path = SOURCE


def five_kernels(random):
    price, strike, years = random.uniform(1, 10, (3, 1 << 26)).astype(np.float32)
    rates = np.float32(0.02), np.float32(0.3)
    yield Case("black_scholes", (price, strike, years, *rates, np.zeros_like(price)), price.shape)
    image, side = random.random((8192, 8192), np.float32), np.int32(8192)
    yield Case("blur", (image, random.random(25, np.float32), side, side, np.zeros_like(image)), image.shape)
    a, b = random.random((2, 2048, 2048), np.float32)
    yield Case("matmul", (a, b, np.int32(len(a)), np.zeros_like(a)), a.shape, (16, 16))
    words = random.integers(0, 1 << 32, 1 << 27, np.uint32)
    yield Case("histogram", (words, np.int32(words.size), np.zeros(256, np.uint32)), (1 << 19,), (256,))
    count = 1 << 18
    inputs = pbkdf2.inputs([b"%08d" % number for number in range(count)], b"salt")
    yield Case("pbkdf2", (np.uint32(256), *inputs, np.zeros((count, 5), np.uint32)), (count,), source=pbkdf2.SOURCE)


def sparse_product(random, rows, mean_length, reach):
    starts = np.concatenate([[0], random.integers(1, 2 * mean_length, rows).cumsum()]).astype(np.int32)
    row_of = np.repeat(np.arange(rows), np.diff(starts))
    columns = ((row_of + random.integers(-reach, reach, row_of.size)) % rows).astype(np.int32)
    values, x = random.random(columns.size, np.float32), random.random(rows, np.float32)
    return Case("spmv", (starts, columns, values, x, np.zeros_like(x)), (rows,))


def on_abreast(gpu, case, check_bounds=True):
    """The median seconds, and the output of the first run."""
    kernel = abreast.Program.from_file(case.source)[case.name]
    call, _ = kernel.binder.bind(case.arguments, case.global_size, case.local_size, None)
    plan = kernel.planner.plan(call)
    loaded = gpu.load(kernel.unit, case.name, Variant(plan.checked if check_bounds else (), check_bounds, plan.aliased))
    memories, arguments = {}, list(call.values)
    for index, array in enumerate(case.arguments):
        if isinstance(call.values[index], View):
            memories[index] = gpu.allocate(array.nbytes)
            check(cu.cuMemcpyHtoD(memories[index], array, array.nbytes))
            arguments[index] = Pointer(index, 0, 0, array.nbytes)
    check(cu.cuCtxSynchronize())
    step = Launch(0, plan.grid, Box((0, 0, 0), plan.grid.global_size), arguments)
    stream, output = gpu.stream(), np.empty_like(case.arguments[-1])
    launches = [gpu.launch(stream, loaded, step, memories)]
    check(cu.cuCtxSynchronize())
    check(cu.cuMemcpyDtoH(output, memories[len(arguments) - 1], output.nbytes))
    events = []
    for _ in range(REPEATS + 1):
        launches.append(gpu.launch(stream, loaded, step, memories))
        events.append(gpu.record(stream, timed=True))
    check(cu.cuCtxSynchronize())
    assert all(findings() == (None, b"") for findings in launches if findings)
    for memory in memories.values():
        gpu.release(memory)
    return statistics.median(map(gpu.seconds, events, events[1:])), output


def step_costs(gpu, turns=200):
    """What a small launch and a halo's copy add to a busy stream, and cost the worker. `halo_model.py` uses these."""
    kernel = abreast.Program("kernel void fill(global int *x) { x[get_global_id(0)] = 1; }").fill
    loaded, stream, halo = gpu.load(kernel.unit, kernel.name, Variant()), gpu.stream(), 128 << 10
    buffer, host = gpu.allocate(1 << 30), gpu.map(mapping.map_file(-1, 0, halo), halo)

    def launch(items):
        size = items, 1, 1
        step = Launch(0, Grid(1, size, (1, 1, 1), (0, 0, 0)), Box((0, 0, 0), size), [Pointer(0, 0, 0, 4 * items)])
        return partial(gpu.launch, stream, loaded, step, {0: buffer})

    def timed(steps):
        started = time.perf_counter()
        for step in steps * turns:
            step()
        sent = time.perf_counter()
        check(cu.cuCtxSynchronize())
        return np.array([time.perf_counter() - started, sent - started]) / turns

    long, copy = launch(1 << 28), partial(gpu.copy, stream, Copy(0, 0, 0, 0, halo))
    small = {
        "launch": launch(1),
        "128 KiB up": partial(copy, host, buffer),
        "128 KiB down": partial(copy, buffer, host),
    }
    _, alone = timed([long]), timed([long])
    for name, step in small.items():
        on_stream, on_worker = (timed([long, step, step]) - alone) / 2 * 1e6
        print(f"{name:<28}{on_stream:9.1f} us{on_worker:9.1f} us")


def on_opencl(case):
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    kernel = cl.Kernel(cl.Program(context, case.source.read_text()).build(), case.name)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    arguments = [cl.Buffer(context, flags, hostbuf=a) if isinstance(a, np.ndarray) else a for a in case.arguments]
    output = np.empty_like(case.arguments[-1])
    kernel(queue, case.global_size, case.local_size, *arguments)
    cl.enqueue_copy(queue, output, arguments[-1])
    events = [kernel(queue, case.global_size, case.local_size, *arguments) for _ in range(REPEATS)]
    queue.finish()
    return statistics.median(event.profile.end - event.profile.start for event in events) / 1e9, output


def check_same(ours, theirs):
    assert theirs.any()
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    else:
        np.testing.assert_array_equal(ours, theirs)


def main():
    icd.choose("libnvidia-opencl.so.1")
    device = cuda.list_devices()[0]
    gpu, random = cuda.open_device(device, ()), np.random.default_rng(0)
    print(f"{device.name}, {device.driver}\n\n{'kernel':<28}{'abreast':>12}{'OpenCL':>12}{'ratio':>8}")
    ratios = []
    for case in five_kernels(random):
        (ours, output), (theirs, expected) = on_abreast(gpu, case), on_opencl(case)
        check_same(output, expected)
        ratios.append(ours / theirs)
        print(f"{case.name:<28}{ours * 1e3:9.3f} ms{theirs * 1e3:9.3f} ms{ratios[-1]:8.2f}")
    print(f"{'geometric mean (target 1.05)':<52}{statistics.geometric_mean(ratios):8.2f}")
    print(f"\n{'SpMV (target 1.10)':<28}{'checked':>12}{'unchecked':>12}{'ratio':>8}{'OpenCL':>12}")
    matrices = {"5 a row, banded": (1 << 23, 5, 64), "32 a row, banded": (1 << 21, 32, 1024)}
    matrices |= {"100 a row, banded": (1 << 19, 100, 4096), "16 a row, scattered": (1 << 22, 16, 1 << 21)}
    for name, shape in matrices.items():
        case = sparse_product(random, *shape)
        (checked, output), (bare, bare_output) = on_abreast(gpu, case), on_abreast(gpu, case, check_bounds=False)
        theirs, expected = on_opencl(case)
        check_same(output, expected)
        check_same(bare_output, expected)
        print(f"{name:<28}{checked * 1e3:9.3f} ms{bare * 1e3:9.3f} ms{checked / bare:8.2f}{theirs * 1e3:9.3f} ms")
    print(f"\n{'A small step':<28}{'stream':>12}{'worker':>12}")
    step_costs(gpu)


if __name__ == "__main__":
    main()

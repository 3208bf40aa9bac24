"""`z = 2x + y` from host to host through the opencl back end, beside ordinary PyOpenCL on the same device.

Usage: python benchmarks/opencl_link.py [LOG2_ITEMS]
"""

import sys
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import pyopencl as cl
import pyopencl.array

import abreast

SOURCE = """
kernel void axpy(global const float *x, global const float *y, global float *z) {
    size_t i = get_global_id(0);
    z[i] = 2 * x[i] + y[i];
}"""
RUNS = 7


def main(items: int) -> None:
    usable = [device for device in abreast.devices() if device.backend == "opencl" and not device.problem]
    device = min(usable, key=lambda device: device.kind != "gpu")
    x, y = np.random.default_rng(0).random((2, items), np.float32)
    z, expected = np.zeros_like(x), 2 * x + y

    def measure(name: str, run: Callable[[], object], out: np.ndarray) -> float:
        times = []
        for _ in range(1 + RUNS):
            out[::1024] = 0
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        assert np.array_equal(out, expected), name
        print(f"{name:28}{median(times[1:]) * 1e3:8.1f} ms")
        return median(times[1:])

    print(f"{device.name}, {items:,} floats, median of {RUNS}")
    kernel = abreast.Program(SOURCE).axpy
    with abreast.Pool(device.id) as pool:
        plain = measure("abreast, plain arrays", lambda: pool.run(kernel, x, y, z, global_size=items), z)
        shared = [abreast.share(array) for array in (x, y, z)]
        measure("abreast, shared arrays", lambda: pool.run(kernel, *shared, global_size=items), shared[2])

    listed = (each for platform in cl.get_platforms() for each in platform.get_devices())
    queue = cl.CommandQueue(cl.Context([next(each for each in listed if each.name.strip() == device.name)]))
    axpy = cl.Program(queue.context, SOURCE).build().axpy

    def ordinary() -> None:
        arrays = cl.array.to_device(queue, x), cl.array.to_device(queue, y), cl.array.empty(queue, items, np.float32)
        axpy(queue, (items,), None, *(array.data for array in arrays))
        arrays[2].get(ary=z)

    print(f"abreast on plain arrays is {measure('PyOpenCL', ordinary, z) / plain:.2f} times as fast")


if __name__ == "__main__":
    main(1 << int(sys.argv[1] if len(sys.argv) > 1 else 28))

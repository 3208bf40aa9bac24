"""Runs each kernel from source and from SPIR-V, on a device that takes both. A script, since it loads drivers."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyopencl as cl


def find_device():
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            for device in platform.get_devices():
                if "cl_khr_il_program" in device.extensions:
                    return device
    return None


def results(context, code):
    queue, found = cl.CommandQueue(context), {}
    program = cl.Program(context, code).build(cache_dir=False)
    for kernel in program.all_kernels():
        arrays = np.zeros(64, np.uint32), np.random.default_rng(1).integers(1 << 32, size=64, dtype=np.uint32)
        buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
        kernel(queue, (16,), (16,), *buffers, np.array([5, 7], np.int32))
        cl.enqueue_copy(queue, arrays[0], buffers[0])
        found[kernel.function_name] = arrays[0].tolist()
    return found


if __name__ == "__main__" and (device := find_device()):
    context = cl.Context([device])
    expected, got = results(context, Path(sys.argv[1]).read_text()), results(context, Path(sys.argv[2]).read_bytes())
    print(*("same" if got[name] == expected[name] else name for name in expected))

"""What the benchmarks share: timing, and CuPy running the very same kernels."""

import re
import statistics
import time

import numpy as np

import abreast

# Enough of OpenCL C for the benchmarks' kernels to compile as CUDA.
_AS_CUDA = """
#define barrier(flags) __syncthreads()
#define CUDA_DIMENSION(of, d) ((d) == 0 ? of.x : (d) == 1 ? of.y : of.z)
#define get_local_id(d) CUDA_DIMENSION(threadIdx, d)
#define get_local_size(d) CUDA_DIMENSION(blockDim, d)
#define get_group_id(d) CUDA_DIMENSION(blockIdx, d)
#define get_num_groups(d) CUDA_DIMENSION(gridDim, d)
#define get_global_size(d) ((size_t)get_num_groups(d) * get_local_size(d))
#define get_global_id(d) ((size_t)get_group_id(d) * get_local_size(d) + get_local_id(d))
#define atomic_add atomicAdd
#define atomic_inc(p) atomicAdd(p, 1)
typedef unsigned int uint;
typedef unsigned char uchar;
"""
_QUALIFIERS = {"kernel": 'extern "C" __global__', "global": "", "local": "__shared__"}


def seconds(action, repeats=5, warm_ups=2, average=statistics.median):
    times = []
    for _ in range(warm_ups + repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return average(times[warm_ups:])


def gpu():
    """The id of the first usable cuda device, if there is one."""
    return next((each.id for each in abreast.devices() if each.backend == "cuda" and not each.problem), None)


class CupyProgram:
    def __init__(self, source):
        import cupy

        source = re.sub(r"\blocal (?=\w+ \*)", "", source)  # CUDA's pointers have no address space.
        source = re.sub(r"\b(kernel|global|local)\b", lambda word: _QUALIFIERS[word[0]], source)
        self._module = cupy.RawModule(code=_AS_CUDA + source, options=("--device-as-default-execution-space",))

    def launcher(self, name, global_size, local_size=None):
        """A function of the kernel's arguments. Scalars must be NumPy's."""
        sizes = np.atleast_1d(global_size)
        block = tuple(np.atleast_1d(local_size or ((256,) if sizes.size == 1 else (32, 8))).tolist())
        grid, function = tuple((-(-sizes // block)).tolist()), self._module.get_function(name)
        return lambda *arguments: function(grid, block, arguments)

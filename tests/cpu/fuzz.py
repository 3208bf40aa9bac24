"""Compares the vectorised code of random kernels with their scalar code. For a long run: `fuzz.py FIRST LAST [--peer]`.

With `--peer`, the scalar code is also compared with the first OpenCL device's.
"""

import ctypes
import mmap
import random
import sys
from dataclasses import replace
from math import prod
from unittest import mock

import direct
import numpy as np
from random_kernels import Author, arguments

from abreast.compiler.targets.host import machine, regions
from abreast.worker import cpu


def fenced(at_end):
    """Makes arrays that begin or end at a page that can't be touched."""

    def allocate(count, dtype):
        nbytes, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, -(-nbytes // page) * page + 2 * page), np.uint8)
        for fence in (memory[:page], memory[-page:]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
        return (memory[-page - nbytes : -page] if at_end else memory[page : page + nbytes]).view(dtype)

    return allocate


def processors():
    """The host, and the lesser processors that it can stand in for."""
    host = machine.host()
    without_512 = replace(
        host,
        features=frozenset(each for each in host.features if not each.startswith(("avx512", "avx10", "evex", "amx"))),
    )
    plain = (
        replace(host, features=host.features & {"64bit", "cmov", "sse", "sse2"}) if "sse2" in host.features else host
    )
    return [host, host, without_512, plain]


def case(seed, statements=5):
    author = Author(seed)
    return author.source(statements), *author.sizes()


def results(kernel, seed, global_size, local_size, far=False):
    given = arguments(seed, prod(global_size), fenced(at_end=seed % 2))
    fault = direct.run(kernel, *given, global_size=global_size, local_size=local_size, far=far)
    assert fault is None, fault
    return given[3:7]


def check(seed, peer=False):
    """Returns the width that ran."""
    source, *sizes = case(seed)
    choices = random.Random(seed)
    processor = choices.choice(processors())
    with (
        mock.patch.object(machine, "host", lambda: processor),
        mock.patch.object(cpu, "_STREAMED_BYTES", 0),
        mock.patch.object(regions, "_MOST_REGIONS", choices.choice([1, 24, 24])),
    ):
        kernel = direct.load(source, checked=choices.random() < 0.25, reports_faults=choices.random() < 0.5)
        expected = results(direct.with_width(kernel, 1), seed, *sizes)
        wide = direct.with_width(kernel, choices.choice([4, 8, 16, 16, 32]))
        found = results(wide, seed, *sizes, far=choices.random() < 0.15)
    for name, other in [("vector", found), *([("peer", on_peer(source, seed, *sizes))] if peer else [])]:
        for ours, theirs in zip(expected, other, strict=True):
            np.testing.assert_array_equal(theirs, ours, f"seed {seed}: {name} code differs, at {sizes}, on\n{source}")
    return direct.widths(wide).pop()


def on_peer(source, seed, global_size, local_size):
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, given = cl.CommandQueue(context), arguments(seed, prod(global_size))
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in given[:7]]
    cl.Program(context, source).build(["-w"]).k(queue, global_size, local_size, *buffers, *given[7:])
    for array, buffer in zip(given, buffers, strict=False):
        cl.enqueue_copy(queue, array, buffer)
    return given[3:7]


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(seed, end=" ", flush=True)
        print("width", check(seed, "--peer" in sys.argv))

"""Compares the vectorised code of random kernels with their scalar code.

For a long run: `python fuzz.py FIRST LAST`. Name a device after the seeds to compare that with the scalar code instead.
"""

import ctypes
import mmap
import random
import sys
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from unittest import mock

import direct
import numpy as np
from random_kernels import Author, arguments

import abreast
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


def check(seed):
    """Vectorises for a random processor and width, and returns the width that ran."""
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
    assert_same(found, expected, seed)
    return direct.widths(wide).pop()


def check_on(pool, seed):
    source, global_size, local_size = case(seed)
    given = arguments(seed, prod(global_size))
    pool.run(abreast.Program(source).k, *given, global_size=global_size, local_size=local_size)
    assert_same(given[3:7], results(direct.with_width(direct.load(source), 1), seed, global_size, local_size), seed)


def assert_same(found, expected, seed):
    for theirs, ours in zip(found, expected, strict=True):
        np.testing.assert_array_equal(theirs, ours, f"seed {seed} differs from its scalar code:\n{case(seed)}")


if __name__ == "__main__":
    first, last, *devices = sys.argv[1:]
    with abreast.Pool(devices) if devices else nullcontext() as pool:
        for seed in range(int(first), int(last)):
            print(seed, end=" ", flush=True)
            print(check_on(pool, seed) or "agrees" if pool else f"agrees in {check(seed)} lanes")

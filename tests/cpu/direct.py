"""Runs kernels on the cpu back end inside this process, so that a test can choose the code that runs them."""

import dataclasses
from functools import cache
from unittest import mock

import numpy as np
from msgspec.structs import replace

from abreast.compiler import ir, lowering, sites
from abreast.compiler.frontend import compile_source
from abreast.compiler.unit import Variant
from abreast.geometry import Block, Box, Grid
from abreast.protocol import Launch, Pointer
from abreast.worker.cpu import Cpu


@cache
def backend(threads=2):
    return Cpu(threads)


def load(source, name="k", *, checked=False, options=(), reports_faults=True):
    unit = compile_source(source.encode(), options=options)
    found = sites.find(ir.parse(unit.ir).functions[f"@{name}"]) if checked else []
    return backend().load(unit, name, Variant(tuple(site.index for site in found), reports_faults))


def load_checked_for(source, **changes):
    """As if the cpu's `Target` had these changes, of which the cache knows nothing."""
    lower = lowering.lower
    with mock.patch.object(
        lowering, "lower", lambda *given: lower(*given[:3], dataclasses.replace(given[3], **changes))
    ):
        return load(source, checked=True)


def with_width(kernel, width):
    """The same kernel, in gangs of at most so many lanes."""
    return type(kernel)(replace(kernel.item, widest=width), kernel.packer, kernel.arrays, kernel.tail)


def triple(sizes, filler=1):
    sizes = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return (*sizes, filler, filler)[:3]


def step(arguments, global_size, local_size=1, offset=0, box=None, far=False):
    """A launch, and its memories. An int stands for so many bytes of local memory."""
    grid = Grid(np.size(global_size), triple(global_size), triple(local_size), triple(offset, 0))
    values, memories = [], {}
    for number, each in enumerate(arguments):
        if isinstance(each, np.ndarray):
            memories[number] = each.ctypes.data
            values.append(Pointer(number, 0, 0, 1 << 33 if far else each.nbytes, (Block(0, each.nbytes),)))
        else:
            values.append(each.tobytes() if isinstance(each, np.generic) else each)
    return Launch(0, grid, box or Box((0, 0, 0), grid.global_size), values), memories


def run(kernel, *arguments, threads=2, **geometry):
    """Returns the fault, if there is one."""
    findings = backend(threads).launch(None, kernel, *step(arguments, **geometry))
    return findings and findings()[0]


def widths(kernel):
    """Of the code that has run."""
    return {built.code.gang.width for built in kernel.builds.values()}

"""Plans a kernel's body for arrays that need not exist, so that they can be of any size."""

import functools
import struct

import abreast
from abreast.geometry import Block, Box
from abreast.plan.call import Call, View

I = "int i = get_global_id(0); "  # noqa: E741
XY = "int x = get_global_id(0), y = get_global_id(1); "
_HEAD = "typedef struct { int p; float q[20]; } Big; constant int STEPS[3] = {-1, 0, 2}; "


@functools.cache
def kernel(body, parameters="global int *a, global int *b, int n, int w"):
    return abreast.Program(f"{_HEAD}kernel void k({parameters}) {{ {body} }}").k


def call(size, local=None, offset=None, *, a=1 << 20, b=1 << 20, n=0, w=0):
    """`a` and `b` are each a number of ints, a view, or None."""
    size, local = (each if isinstance(each, tuple | None) else (each,) for each in (size, local))
    views = []
    for given in a, b:
        views.append(View(len({v.array for v in views if v}), 0, 4 * given) if isinstance(given, int) else given)
    ends = {v.array: max(u.offset + u.nbytes for u in views if u and u.array == v.array) for v in views if v}
    values = *views, struct.pack("i", n), struct.pack("i", w)
    return Call(size, local, offset or (0,) * len(size), values, tuple(ends.values()))


def plan(body, *sizes, **arguments):
    return kernel(body).planner.plan(call(*sizes, **arguments))


def box(*ranges):
    starts, stops = zip(*ranges, *[(0, 1)] * (3 - len(ranges)), strict=True)
    return Box(starts, stops)


def ints(first, count, *axes):
    """A block of ints. Axes are counts and strides, outermost first."""
    return Block(4 * first, 4 * count, tuple((times, 4 * stride) for times, stride in axes))

"""Where the bytes that a kernel sees lie in an array's memory.

A kernel sees native elements in C order. A strided or byte-swapped array holds them otherwise, and a block may cut
through its rows and elements. `sweeps` breaks a block into a few *sweeps*, each one strided copy.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from abreast.plan.dtypes import scalars_of


class Run(NamedTuple):
    """Neighbouring bytes, from `first` on, that ascend (`step` 1) or descend (-1) in memory."""

    first: int = 0
    step: int = 1


class Rows(NamedTuple):
    """Rows of `size` bytes, each laid out as `inner`, that lie `stride` apart in memory."""

    size: int
    stride: int
    inner: "Order"


class Fields(NamedTuple):
    """The stretches of a record whose bytes are not all swapped alike: the start, stop and order of each."""

    stretches: "tuple[tuple[int, int, Order], ...]"


Order = Run | Rows | Fields


class Steps(NamedTuple):
    """`length` steps, each of so many bytes in the kernel's view, in the array's memory, and in the other buffer."""

    length: int
    seen: int
    memory: int
    buffer: int


class Sweep(NamedTuple):
    """Bytes that start at these offsets and repeat along `axes`. The last axis steps by single bytes."""

    seen: int
    memory: int
    buffer: int
    axes: tuple[Steps, ...]

    def part(self, axis: int, start: int, *lengths: int) -> "Sweep":
        """Keeps the steps of one axis from `start` on, folded into one axis for each of `lengths`."""
        _, seen, memory, buffer = self.axes[axis]
        folded, scale = [], 1
        for length in reversed(lengths):
            folded.append(Steps(length, seen * scale, memory * scale, buffer * scale))
            scale *= length
        axes = (*self.axes[:axis], *reversed(folded), *self.axes[axis + 1 :])
        return Sweep(self.seen + start * seen, self.memory + start * memory, self.buffer + start * buffer, axes)


def order_of(array: np.ndarray[Any, Any]) -> Order:
    """The simplest description of a non-empty array. Offsets count from its first element."""
    order, size = _element_order(array.dtype), array.itemsize
    for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if length > 1:
            order = _repeat(order, size, stride)
            size *= length
    return order


def _repeat(inner: Order, size: int, stride: int) -> Order:
    if inner == Run() and stride == size:
        return inner
    if isinstance(inner, Rows) and stride * inner.size == size * inner.stride:
        return inner
    return Rows(size, stride, inner)


@lru_cache(256)
def _element_order(dtype: np.dtype[Any]) -> Order:
    swapped = sorted({(at, each.itemsize) for at, each in scalars_of(dtype) if not each.isnative})
    stretches: list[tuple[int, int, Order]] = []
    end = 0
    for start, size in swapped:
        if start < end:  # a later member of a union
            continue
        if start > end:
            stretches.append((end, start, Run()))
        end, order = start + size, Rows(size, size, Run(size - 1, -1))
        if stretches and stretches[-1][2] == order:
            start = stretches.pop()[0]
        stretches.append((start, end, order))
    if end < dtype.itemsize:
        stretches.append((end, dtype.itemsize, Run()))
    return stretches[0][2] if len(stretches) == 1 else Fields(tuple(stretches))


def sweeps(order: Order, sweep: Sweep) -> Iterator[Sweep]:
    """Turns what is still `seen` in a sweep's offset and axes into `memory`, cutting it where that takes it."""
    if isinstance(order, Run):
        axes = tuple(Steps(n, 0, memory + seen * order.step, buffer) for n, seen, memory, buffer in sweep.axes)
        yield Sweep(0, sweep.memory + order.first + sweep.seen * order.step, sweep.buffer, axes)
    elif isinstance(order, Rows):
        yield from _sweeps_of_rows(order, sweep)
    else:
        yield from _sweeps_of_fields(order, sweep)


def _sweeps_of_rows(rows: Rows, sweep: Sweep) -> Iterator[Sweep]:
    size, stride, inner = rows
    row, column = divmod(sweep.seen, size)
    *outer, run = sweep.axes
    for index, (length, seen, memory, buffer) in enumerate(outer):
        if seen % size == 0:
            outer[index] = Steps(length, 0, memory + seen // size * stride, buffer)
    sweep = Sweep(column, sweep.memory + row * stride, sweep.buffer, (*outer, run))
    reach = sum((axis.length - 1) * axis.seen for axis in sweep.axes)
    if column + reach < size:
        yield from sweeps(inner, sweep)
        return

    cut = next(index for index, axis in enumerate(sweep.axes) if axis.length > 1 and axis.seen)
    length, seen = sweep.axes[cut][:2]
    reach -= (length - 1) * seen
    period = size // gcd(size, seen)  # after so many steps the axis is in the same column again
    done = 0
    while done < length:
        left, column = length - done, (sweep.seen + done * seen) % size
        # Folding waits for the start of a row, so that rows are copied whole.
        if left >= 2 * period and column < seen:
            part, taken = sweep.part(cut, done, left // period, period), left - left % period
        else:
            taken = min(left, max(1, (size - 1 - column - reach) // seen + 1))
            part = sweep.part(cut, done, taken)
        yield from _sweeps_of_rows(rows, part)
        done += taken


def _sweeps_of_fields(fields: Fields, sweep: Sweep) -> Iterator[Sweep]:
    last = len(sweep.axes) - 1
    for index, axis in enumerate(sweep.axes[:last]):
        if axis.length > 1 and axis.seen:
            for step in range(axis.length):
                yield from _sweeps_of_fields(fields, sweep.part(index, step, 1))
            return
    for start, stop, order in fields.stretches:
        low, high = max(start, sweep.seen), min(stop, sweep.seen + sweep.axes[last].length)
        if low < high:
            part = sweep.part(last, low - sweep.seen, high - low)
            yield from sweeps(order, part._replace(seen=low - start, memory=part.memory + start))

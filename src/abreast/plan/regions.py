"""The algebra of blocks and regions. Nothing here over-estimates unless it says so."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from abreast.geometry import Block, Region

Axis = tuple[int, int]  # a stride and then a count, so that axes sort innermost first


def hull(region: Iterable[Block]) -> tuple[int, int]:
    """The first byte and the one after the last; (0, 0) if there are none."""
    low = high = 0
    for block in region:
        if not high or block.offset < low:
            low = block.offset
        high = max(high, block.end)
    return low, high


def nbytes(region: Iterable[Block]) -> int:
    """Bytes that two blocks share count twice."""
    return sum([block.nbytes for block in region])


def view(array: NDArray[np.uint8], block: Block) -> NDArray[np.uint8]:
    """The block's bytes in a flat array, with shape `(*counts, width)`."""
    shape = (*(count for count, _ in block.axes), block.width)
    return np.ndarray(shape, np.uint8, array, block.offset, (*(stride for _, stride in block.axes), 1))


def nest(offset: int, width: int, axes: Iterable[Axis]) -> tuple[Block, bool]:
    """A run repeated along sorted axes, and whether the block is exact. Axes that interleave are filled in."""
    nested: list[tuple[int, int]] = []
    extent, exact = width, True
    for stride, count in axes:
        if not nested and stride <= width:
            width += stride * (count - 1)
        elif nested and stride % nested[-1][1] == 0 and stride <= nested[-1][0] * nested[-1][1]:
            inner_count, inner_stride = nested[-1]
            nested[-1] = inner_count + stride // inner_stride * (count - 1), inner_stride
        elif stride >= extent:
            nested.append((count, stride))
        else:
            width, nested, exact = extent + stride * (count - 1), [], False
        extent += stride * (count - 1)
    return Block(offset, width, tuple(nested[::-1]) if nested else ()), exact


def axes_of(block: Block) -> list[Axis]:
    return [(stride, count) for count, stride in reversed(block.axes)]


def clip(block: Block, low: int, high: int) -> Iterator[Block]:
    """The parts of the block from `low` up to `high`."""
    offset, end = block.offset, block.end
    if low <= offset and end <= high:
        yield block
    elif max(low, offset) >= min(high, end):
        return
    elif not block.axes:
        yield Block(max(low, offset), min(high, end) - max(low, offset))
    else:
        (count, stride), inner = block.axes[0], block.axes[1:]
        row_extent = end - offset - (count - 1) * stride
        first = max(0, -((offset - low) // stride))  # of the rows that lie wholly inside
        last = min(count - 1, (high - row_extent - offset) // stride)
        if first > 0:
            yield from clip(Block(offset + (first - 1) * stride, block.width, inner), low, high)
        if first <= last:
            outer = ((last - first + 1, stride),) if last > first else ()
            yield Block(offset + first * stride, block.width, outer + inner)
        if (after := max(last + 1, first)) < count:
            yield from clip(Block(offset + after * stride, block.width, inner), low, high)


def contains(outer: Block, inner: Block) -> bool:
    """True only if `inner` is a subset. It may miss one whose strides are unrelated to those of `outer`."""
    if inner.offset < outer.offset or inner.end > outer.end:
        return False
    if not outer.axes:
        return True
    stride = outer.axes[0][1]
    row = Block(inner.offset - (inner.offset - outer.offset) % stride, outer.width, outer.axes[1:])
    return contains(row, Block(inner.offset, inner.width, tuple(axis for axis in inner.axes if axis[1] % stride)))


def covers(region: Region, other: Region) -> bool:
    """True only if `other` is a subset: that is, if each of its blocks lies in one block of `region`."""
    return all(any(contains(outer, inner) for outer in region) for inner in other)


def coalesce(blocks: list[Block]) -> Region:
    """The same bytes, in ascending order, with neighbours joined where they make a block."""
    if len(blocks) < 2:
        return tuple(blocks)
    joined: list[Block] = []
    for block in sorted(blocks, key=lambda block: block.offset):
        while joined and (both := _union(joined[-1], block)):
            joined.pop()
            block = both
        joined.append(block)
    return tuple(joined)


def _union(first: Block, second: Block) -> Block | None:
    gap = second.offset - first.offset
    if first.axes == second.axes and gap <= first.width:
        block, exact = nest(first.offset, max(first.width, gap + second.width), axes_of(first))
        return block if exact else None
    if not first.axes and not second.axes:
        return None
    if contains(first, second):
        return first
    if contains(second, first):
        return second
    if first.width != second.width:
        return None
    # One may continue the other's outermost axis.
    (_, stride), *inner = max(first.axes, second.axes, key=len)
    rows = [_rows(block, stride, tuple(inner)) for block in (first, second)]
    if 0 in rows or gap % stride or gap // stride > rows[0]:
        return None
    return Block(first.offset, first.width, ((max(rows[0], gap // stride + rows[1]), stride), *inner))


def _rows(block: Block, stride: int, inner: tuple[tuple[int, int], ...]) -> int:
    if block.axes == inner:
        return 1
    return block.axes[0][0] if block.axes and block.axes[0][1] == stride and block.axes[1:] == inner else 0

"""Exact sets of an array's bytes, as ascending boundaries: start, stop, start, stop.

They are packed into `bytes`, which remembers its hash, so a state that recurs is quick to look up.
"""

from functools import reduce
from typing import NewType

import numpy as np
from numpy.typing import NDArray

from abreast.geometry import Block, Region

Stretches = NewType("Stretches", bytes)

NOTHING = Stretches(b"")


def between(low: int, high: int) -> Stretches:
    return _packed(np.array([low, high], np.int64)) if low < high else NOTHING


def of_region(region: Region) -> Stretches:
    return reduce(union, map(_of_block, region), NOTHING)


def union(first: Stretches, second: Stretches) -> Stretches:
    return _combine(first, second, np.logical_or) if first and second else first or second


def intersection(first: Stretches, second: Stretches) -> Stretches:
    return _combine(first, second, np.logical_and) if first and second else NOTHING


def difference(first: Stretches, second: Stretches) -> Stretches:
    return _combine(first, second, np.greater) if first and second else first


def size(stretches: Stretches) -> int:
    edges = _edges(stretches)
    return int(edges[1::2].sum() - edges[::2].sum())


def hull(stretches: Stretches) -> tuple[int, int]:
    edges = _edges(stretches)
    return (int(edges[0]), int(edges[-1])) if stretches else (0, 0)


def to_region(stretches: Stretches) -> Region:
    """Runs of one width at one stride become one block, so that a column is one copy."""
    edges = _edges(stretches)
    starts, widths = edges[::2], edges[1::2] - edges[::2]
    strides = np.diff(starts)
    # A run that starts at one of these has a successor of another width, or one that is followed at another stride.
    changes = np.flatnonzero((widths[:-2] != widths[2:]) | (strides[:-1] != strides[1:]))
    blocks, first = [], 0
    while first < starts.size:
        start, width = int(starts[first]), int(widths[first])
        if first + 1 == starts.size or widths[first + 1] != width:
            blocks.append(Block(start, width))
            first += 1
        else:
            position = np.searchsorted(changes, first)
            last = int(changes[position]) + 1 if position < changes.size else starts.size - 1
            blocks.append(Block(start, width, ((last - first + 1, int(strides[first])),)))
            first = last + 1
    return tuple(blocks)


def _of_block(block: Block) -> Stretches:
    if not block.axes:
        return between(block.offset, block.end)
    starts = np.array([block.offset], np.int64)
    for count, stride in block.axes:
        starts = np.add.outer(starts, np.arange(count) * stride).ravel()
    edges = np.column_stack([starts, starts + block.width]).ravel()
    touching = 2 * np.flatnonzero(edges[1:-1:2] == edges[2::2]) + 1  # Such runs are one.
    return _packed(np.delete(edges, [touching, touching + 1]))


def _combine(first: Stretches, second: Stretches, keeps: np.ufunc) -> Stretches:
    one, other = _edges(first), _edges(second)
    edges = np.concatenate([one, other])
    edges.sort(kind="stable")  # which merges the two in one pass
    inside = keeps(one.searchsorted(edges, "right") & 1, other.searchsorted(edges, "right") & 1)
    inside[1:] ^= inside[:-1]
    return _packed(edges[inside])


def _edges(stretches: Stretches) -> NDArray[np.int64]:
    return np.frombuffer(stretches, np.int64)


def _packed(edges: NDArray[np.int64]) -> Stretches:
    return Stretches(edges.tobytes())

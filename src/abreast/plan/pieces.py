"""Pieces: sets of bytes that are affine in the digits of a work-item's id, from which footprints are made.

A kernel that computes `i / w` and `i % w` is not affine in `i`, but it is in the two *digits* that those give. So each
array has its own way to write ids in mixed radix, and a chunk is a few boxes of digits.
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from abreast.geometry import Block, Box
from abreast.plan.regions import Axis, axes_of, nest

Span = tuple[int, int]  # the least and the greatest


class Digit(NamedTuple):
    """`id // weight % radix`, of the id in one dimension, without its offset."""

    dimension: int
    weight: int
    radix: int
    top: bool  # whether it is the highest of its dimension


class Piece(NamedTuple):
    """For all digits `d` within `domain`: runs of `width` bytes from `offset + strides · d`, repeated along `inner`."""

    offset: int
    width: int
    inner: tuple[Axis, ...]
    strides: tuple[int, ...]
    domain: tuple[Span, ...]
    low: int  # no byte outside these is touched, unless it is out of bounds
    high: int
    exact: bool  # whether every byte is surely touched
    site: int

    @property
    def outline(self) -> Hashable:
        """Which bytes each work-item touches, counted from `offset`."""
        return self.width, self.inner, self.strides, self.domain

    def block(self, digits: Sequence[Span]) -> Block | None:
        """What the work-items in a box of digits touch, not yet clipped."""
        offset, axes = self.offset, list(self.inner)
        for (first, last), (least, greatest), stride in zip(digits, self.domain, self.strides, strict=False):
            first, last = first if first > least else least, last if last < greatest else greatest
            if first > last:
                return None
            offset += stride * (first if stride > 0 else last)
            if stride and first < last:
                axes.append((abs(stride), last - first + 1))
        axes.sort()
        return nest(offset, self.width, axes)[0]

    def with_runs(self, width: int, axes: Iterable[Axis]) -> "Piece":
        """With a run of this width, repeated along these sorted axes, for each work-item."""
        block, exact = nest(0, width, axes)
        return self._replace(width=block.width, inner=tuple(axes_of(block)), exact=self.exact and exact)

    def axes(self) -> list[Axis]:
        """All axes over the whole domain, with those of stride 0."""
        outer = [(abs(stride), b - a + 1) for stride, (a, b) in zip(self.strides, self.domain, strict=True) if a < b]
        return sorted([*self.inner, *outer])

    def extent(self) -> Span:
        """The first byte over the whole domain and the one after the last, not yet clipped."""
        first = self.offset + sum(s * (a if s > 0 else b) for s, (a, b) in zip(self.strides, self.domain, strict=True))
        return first, first + self.width + sum(stride * (count - 1) for stride, count in self.axes())

    def is_nested(self, repeats: bool = False) -> bool:
        """Whether every box of digits makes a block exactly, and (unless `repeats`) no byte is touched twice."""
        extent = self.width
        for stride, count in self.axes():
            if stride < extent and not (repeats and stride == 0):
                return False
            extent += stride * (count - 1)
        return True


class Numbering:
    """The digits that chunks differ in: by dimension, and within one by rising weight."""

    def __init__(self, digits: Sequence[Digit]) -> None:
        self.digits = tuple(digits)
        self._dimensions = [each for d in range(3) if (each := [digit for digit in digits if digit.dimension == d])]
        self._plain = len(self._dimensions) == len(digits)

    def boxes(self, box: Box) -> list[list[Span]]:
        """The boxes of digits that make up a chunk."""
        start, stop = box.start, box.stop
        if self._plain:
            return [[(start[d] // weight, (stop[d] - 1) // weight) for d, weight, _, _ in self.digits]]
        choices = []
        for digits in self._dimensions:
            d, weight, _, _ = digits[0]
            choices.append(decompose(start[d] // weight, (stop[d] - 1) // weight, digits))
        return [[span for part in parts for span in part] for parts in product(*choices)]


def decompose(first: int, last: int, digits: Sequence[Digit]) -> list[list[Span]]:
    """The boxes of digits that make up the numbers from `first` to `last`."""
    if len(digits) == 1:
        return [[(first, last)]]
    radix, higher = digits[0].radix, digits[1:]
    (first, head), (last, tail) = divmod(first, radix), divmod(last, radix)
    if first == last:
        parts = [((head, tail), first, last)]
    else:
        parts = [((0, radix - 1), first + (head > 0), last - (tail < radix - 1))]
        parts += [((head, radix - 1), first, first)] if head > 0 else []
        parts += [((0, tail), last, last)] if tail < radix - 1 else []
    return [[span, *rest] for span, a, b in parts if a <= b for rest in decompose(a, b, higher)]

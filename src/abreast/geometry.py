"""The shapes that every layer shares: of a launch, of a chunk, and of bytes in an array."""

from collections.abc import Sequence
from math import prod

from msgspec import Struct

Triple = tuple[int, int, int]

MOST_ROWS = 4096  # of a box with a pitch, since each is a launch


def triple(values: Sequence[int], filler: int = 0) -> Triple:
    x, y, z, *_ = *values, filler, filler, filler
    return x, y, z


class Grid(Struct, frozen=True, array_like=True, gc=False):
    """The undivided launch. Dimension 0 comes first; unused dimensions have size 1 and offset 0."""

    dimensions: int
    global_size: Triple
    local_size: Triple
    global_offset: Triple


class Box(Struct, frozen=True, array_like=True, gc=False):
    """Work-items from `start` up to `stop`, counted without the global offset.

    With a `pitch`, it has only the first `run` of every `pitch` ids in dimension 0: a tile of a flat index's rows.
    """

    start: Triple
    stop: Triple
    run: int = 0
    pitch: int = 0

    @property
    def shape(self) -> Triple:
        start, stop = self.start, self.stop
        return stop[0] - start[0], stop[1] - start[1], stop[2] - start[2]

    @property
    def items(self) -> int:
        if not self.pitch:
            return prod(self.shape)
        length, height, depth = self.shape
        return (length // self.pitch * self.run + length % self.pitch) * height * depth

    def solids(self) -> Sequence["Box"]:
        """Boxes with no pitch, which are what a device can launch."""
        if not self.pitch:
            return (self,)
        (first, *start), (last, *stop) = self.start, self.stop
        return [
            Box(triple([x, *start]), triple([min(x + self.run, last), *stop])) for x in range(first, last, self.pitch)
        ]


class Block(Struct, frozen=True, array_like=True, gc=False):
    """Runs of `width` bytes, the first at `offset`, repeated along `axes`.

    Each axis is a count above 1 and a stride in bytes, outermost first. A stride is longer than all that lies
    inside it, so runs ascend and never overlap.
    """

    offset: int
    width: int
    axes: tuple[tuple[int, int], ...] = ()

    @property
    def nbytes(self) -> int:
        return self.width * prod(count for count, _ in self.axes) if self.axes else self.width

    @property
    def end(self) -> int:
        end = self.offset + self.width
        return end + sum((count - 1) * stride for count, stride in self.axes) if self.axes else end


Region = tuple[Block, ...]

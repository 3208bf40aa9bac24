"""What a chunk touches of one array."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from abreast.geometry import Block, Box, Region
from abreast.plan import regions
from abreast.plan.pieces import Numbering, Piece, Span

_FEW_BLOCKS = 4


class Footprint(Struct, frozen=True, gc=False):
    reads: Region
    writes: Region
    certain: bool  # whether every byte of `writes` is surely written

    @property
    def hull_bytes(self) -> int:
        """What a device allocates for it."""
        low, high = regions.hull(self.reads + self.writes)
        return high - low


NOTHING = Footprint((), (), True)


@dataclass(frozen=True, slots=True)
class Pattern:
    """All that the launch touches of one array, in a form that is quick to restrict to a chunk."""

    numbering: Numbering
    reads: Sequence[Piece]
    writes: Sequence[Piece]
    merge_width: int = 0

    def footprint(self, box: Box, *more: Box) -> Footprint:
        boxes = self.numbering.boxes(box)
        for other in more:
            boxes += self.numbering.boxes(other)
        reads = _region(self.reads, boxes) if self.reads else ()
        if not self.writes:
            return Footprint(_filled(reads) if len(reads) > 1 else reads, (), True)
        writes = _region(self.writes, boxes)
        if self.merge_width:
            low, high = regions.hull(writes)
            # An element that the array's edge cuts short can't be written in bounds.
            low, high = low + -low % self.merge_width, high - high % self.merge_width
            return Footprint((), (Block(low, high - low),), False) if low < high else NOTHING
        sure = [piece for piece in self.writes if piece.exact]
        certain = len(sure) == len(self.writes) or regions.covers(_region(sure, boxes), writes)
        return Footprint(reads, writes, certain)


def _region(pieces: Sequence[Piece], boxes: Sequence[Sequence[Span]]) -> Region:
    blocks: list[Block] = []
    for piece in pieces:
        for digits in boxes:
            if (block := piece.block(digits)) is None:
                continue
            if piece.exact:
                blocks.append(block)
            else:
                blocks += regions.clip(block, piece.low, piece.high)
    return regions.coalesce(blocks)


def _filled(reads: Region) -> Region:
    """One copy of the hull, where that is no dearer than many of its parts."""
    low, high = regions.hull(reads)
    wanted = regions.nbytes(reads)
    return (Block(low, high - low),) if high - low <= (wanted if len(reads) <= _FEW_BLOCKS else 2 * wanted) else reads

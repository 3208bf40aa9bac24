"""Sees dimension 0 as rows, as a kernel does that computes `i % w` and `i / w`, so that a chunk can be a tile of them.

In the folded launch, dimension 0 is the place in a row, dimension 1 the row, and dimension 2 the launch's dimension 1.
"""

from dataclasses import replace
from typing import NamedTuple

from abreast.geometry import Box, Triple
from abreast.plan.footprints import Pattern
from abreast.plan.pieces import Digit, Numbering, Piece, decompose


class Fold(NamedTuple):
    length: int  # of dimension 0
    row: int

    def size(self, size: Triple) -> Triple:
        """Only whole rows count. What is left over goes with the last of them."""
        return self.row, self.length // self.row, size[1]

    def unfolded(self, tile: Box) -> Box:
        (left, top, front), (right, bottom, back), row = tile.start, tile.stop, self.row
        start, stop = top * row + left, (bottom - 1) * row + right
        if bottom == self.length // row and self.length % row > left:
            stop = min(stop + row, self.length)
        is_solid = right - left in (row, stop - start)
        return Box((start, front, 0), (stop, back, 1), *(() if is_solid else (right - left, row)))

    def tiles(self, box: Box) -> list[Box]:
        """The reverse of `unfolded`: the rows before the last, and the last, which may be short."""
        (top, left), (last, end) = divmod(box.start[0], self.row), divmod(box.stop[0] - 1, self.row)
        front, back = box.start[1], box.stop[1]
        if end + 1 == left + box.run:
            return [Box((left, top, front), (end + 1, last + 1, back))]
        return [
            Box((left, top, front), (left + box.run, last, back)),
            Box((left, last, front), (end + 1, last + 1, back)),
        ]

    def pattern(self, pattern: Pattern) -> Pattern | None:
        """The same bytes by folded ids. None if the array has rows of its own that do not nest with these."""
        digits, reads, writes = list(pattern.numbering.digits), pattern.reads, pattern.writes
        for index, (d, weight, radix, top) in enumerate(pattern.numbering.digits):
            if d == 0 and weight % self.row and self.row % weight:
                return None
            if d == 0 and weight < self.row and (top or self.row < weight * radix):
                low = Digit(0, weight, self.row // weight, False)
                digits[index : index + 1] = parts = [low, Digit(0, self.row, -(-radix // low.radix), top)]
                reads, writes = (
                    [p for piece in each for p in _parted(piece, index, parts)] for each in (reads, writes)
                )
        return replace(pattern, numbering=Numbering([*map(self._digit, digits)]), reads=reads, writes=writes)

    def _digit(self, digit: Digit) -> Digit:
        if digit.dimension > 0:
            return digit._replace(dimension=2)
        return digit if digit.weight < self.row else digit._replace(dimension=1, weight=digit.weight // self.row)


def _parted(piece: Piece, index: int, parts: list[Digit]) -> list[Piece]:
    """With two digits in place of one."""
    strides = (*piece.strides[: index + 1], piece.strides[index] * parts[0].radix, *piece.strides[index + 1 :])
    return [
        piece._replace(strides=strides, domain=(*piece.domain[:index], *spans, *piece.domain[index + 1 :]))
        for spans in decompose(*piece.domain[index], parts)
    ]

"""Proves that different work-groups keep to different bytes, by showing that a linear equation has no solution."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from math import gcd

from abreast.plan.pieces import Piece

_STEPS = 20_000  # for one array. What is not proved by then counts as an overlap.

Term = tuple[int, int, int]  # a coefficient, and the least and the greatest value of its variable


def find_overlap(reads: Sequence[Piece], writes: Sequence[Piece]) -> tuple[Piece, Piece] | None:
    """A write, and a write or a read, that may meet on a byte from different digits. None if no two can.

    The proof covers the blocks that footprints will be made of, not just the bytes that are really touched.
    """
    if not writes[0].strides:
        return None
    for write in writes:
        if not write.is_nested():
            return write, write
    solver = _Solver()
    extents = {piece: _clipped_extent(piece) for piece in (*writes, *reads)}
    # A read of the very bytes that a write has is covered by what is proved of that write.
    written = {(write.offset, write.outline) for write in writes}
    others = [read for read in reads if (read.offset, read.outline) not in written]
    for write, other in (*combinations(writes, 2), *product(writes, others)):
        (low, high), (other_low, other_high) = extents[write], extents[other]
        if low < other_high and other_low < high and solver.may_meet(write, other):
            return write, other
    return None


def _clipped_extent(piece: Piece) -> tuple[int, int]:
    low, high = piece.extent()
    return max(low, piece.low), min(high, piece.high)


class _Solver:
    def __init__(self) -> None:
        self._steps = _STEPS

    def may_meet(self, write: Piece, other: Piece) -> bool:
        if not other.is_nested(repeats=True):
            # Its blocks may be filled in, so it stands for its whole hull, from all of its digits.
            low, high = _clipped_extent(other)
            other = other._replace(offset=low, width=high - low, inner=(), strides=(0,) * len(other.strides))
        gap = other.offset - write.offset
        low, high = gap - write.width + 1, gap + other.width - 1
        inner = [(s, 0, count - 1) for s, count in write.inner] + [(-s, 0, count - 1) for s, count in other.inner]
        digits = [
            [(stride, *span), (-other_stride, *other_span)]
            for stride, span, other_stride, other_span in zip(
                write.strides, write.domain, other.strides, other.domain, strict=True
            )
        ]
        if not self._solvable([*inner, *(term for digit in digits for term in digit)], low, high):
            return False
        for index, (mine, theirs) in enumerate(digits):
            rest = [*inner, *(term for digit in digits[:index] + digits[index + 1 :] for term in digit)]
            if any(self._solvable([*rest, *terms], low, high) for terms in _differing(mine, theirs)):
                return True
        return False

    def _solvable(self, terms: Sequence[Term], low: int, high: int) -> bool:
        """Whether the sum may lie from `low` to `high`."""
        counts: dict[int, int] = {}
        for coefficient, least, greatest in terms:
            if least > greatest:
                return False
            smallest = coefficient * (least if coefficient > 0 else greatest)
            low, high = low - smallest, high - smallest
            if coefficient and least < greatest:
                counts[abs(coefficient)] = counts.get(abs(coefficient), 0) + greatest - least
        dense: list[tuple[int, int]] = []
        for coefficient, most in sorted(counts.items()):
            if not dense and coefficient <= high - low + 1:
                low -= coefficient * most
            elif dense and coefficient % dense[-1][0] == 0 and coefficient <= dense[-1][0] * (dense[-1][1] + 1):
                dense[-1] = dense[-1][0], dense[-1][1] + coefficient // dense[-1][0] * most
            else:
                dense.append((coefficient, most))
        return self._search(dense, low, high)

    def _search(self, terms: list[tuple[int, int]], low: int, high: int) -> bool:
        """Over rising coefficients, each with a variable from 0 to a most."""
        self._steps -= 1 + len(terms)
        if self._steps < 0:
            return True
        if not terms:
            return low <= 0 <= high
        divisor = gcd(*(coefficient for coefficient, _ in terms))
        if -(-low // divisor) > high // divisor:
            return False
        *rest, (coefficient, most) = terms
        reach = sum(c * m for c, m in rest)
        values = range(max(0, -((reach - low) // coefficient)), min(most, high // coefficient) + 1)
        return any(self._search(rest, low - coefficient * value, high - coefficient * value) for value in values)


def _differing(mine: Term, theirs: Term) -> Iterator[list[Term]]:
    """The two terms of one digit, restricted to where it is greater on my side, and to where it is less."""
    (stride, first, last), (other_stride, other_first, other_last) = mine, theirs
    if first == last:
        yield [mine, (other_stride, other_first, min(other_last, first - 1))]
        yield [mine, (other_stride, max(other_first, first + 1), other_last)]
    elif other_first == other_last:
        yield from _differing(theirs, mine)
    else:
        # My digit is theirs plus a difference.
        shared = stride + other_stride, other_first, other_last
        yield [shared, (stride, max(1, first - other_last), last - other_first)]
        yield [shared, (stride, first - other_last, min(-1, last - other_first))]

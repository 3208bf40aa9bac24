"""What it costs to run a chunk of a given shape, and so which way to cut a launch."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

from abreast.geometry import Block, Box, Triple, triple
from abreast.plan import regions
from abreast.plan.folding import Fold
from abreast.plan.footprints import Footprint, Pattern

_RUN_BYTES = 256  # what starting a run of a strided copy costs, as bytes
_MOST_LANDMARKS = 8


class Cost(NamedTuple):
    moved: int  # bytes, both ways, without the arrays that go once to each device
    hulls: int  # bytes on the device, of all arrays
    narrowest: int  # the shortest run of any strided block, or 0


class Costs:
    """Prices chunks by making footprints for samples of them."""

    def __init__(self, size: Triple, grain: Triple, patterns: Sequence[Pattern]) -> None:
        self.size, self.grain, self.patterns = size, grain, patterns
        self.counts = triple([-(-size[d] // grain[d]) for d in range(3)])
        self._samples: dict[Box, tuple[Footprint, ...]] = {}

    @cached_property
    def order(self) -> Triple:
        """The dimensions, ending with the one to cut first: that whose slices move the least."""
        if sum(count > 1 for count in self.counts) < 2:
            return triple(sorted(range(3), key=lambda d: self.counts[d] > 1))
        return triple(sorted(range(3), key=lambda d: (self.counts[d] > 1, -self._slicing_cost(d))))

    @cached_property
    def everywhere(self) -> tuple[bool, ...]:
        """For each array, whether it is only read, and a small chunk reads much of what the whole launch does."""
        if prod(self.counts) <= 2:
            return (False,) * len(self.patterns)
        shape, share = list(self.size), 32
        for d in reversed(self.order):
            shape[d] = max(1, self.counts[d] // share) * self.grain[d]
            share = max(1, share // self.counts[d])
        small = self._sample(shape, self.middle)
        return tuple(
            not pattern.writes and bool(part.reads) and 2 * _effort(part.reads) > _effort(everything.reads)
            for pattern, part, everything in zip(self.patterns, small, self._whole, strict=True)
        )

    @cached_property
    def setup_bytes(self) -> int:
        return sum(regions.nbytes(each.reads) for each, once in zip(self._whole, self.everywhere, strict=True) if once)

    @property
    def middle(self) -> Triple:
        return triple([size // 2 for size in self.size])

    @cached_property
    def folds(self) -> "dict[Fold, Costs]":
        """For each length of row that the kernel folds dimension 0 into, the costs of the folded launch."""
        folds, (length, _, depth), (across, down, _) = {}, self.size, self.grain
        if depth != 1:
            return {}
        rows = {digit.weight for each in self.patterns for digit in each.numbering.digits if digit.dimension == 0}
        for fold in (Fold(length, row) for row in sorted(rows) if across < row < length and row % across == 0):
            patterns = [folded for pattern in self.patterns if (folded := fold.pattern(pattern))]
            if len(patterns) == len(self.patterns):
                costs = folds[fold] = Costs(fold.size(self.size), (across, 1, down), patterns)
                costs.everywhere, costs._whole = self.everywhere, self._whole  # The plan has settled these.
        return folds

    def footprints(self, box: Box) -> tuple[Footprint, ...]:
        if box.pitch:
            fold = Fold(self.size[0], box.pitch)
            return tuple([pattern.footprint(*fold.tiles(box)) for pattern in self.folds[fold].patterns])
        return tuple([pattern.footprint(box) for pattern in self.patterns])

    def of(self, box: Box) -> Cost:
        return self._price(self.footprints(box))

    def typical(self, shape: Sequence[int]) -> Cost:
        return self._price(self._sample(shape, self.middle))

    def worst(self, shape: Sequence[int]) -> Cost:
        """The most over the ends, the middle, and the places where the pattern of accesses changes."""
        costs = [self._price(self._sample(shape, around)) for around in self._landmarks]
        return Cost(max(cost.moved for cost in costs), max(cost.hulls for cost in costs), costs[0].narrowest)

    def _price(self, footprints: Sequence[Footprint]) -> Cost:
        moved = hulls = 0
        runs: list[int] = []
        for index, footprint in enumerate(footprints):
            if self.everywhere[index]:
                footprint = self._whole[index]
            else:
                moved += regions.nbytes(_moves(footprint))
                runs += [block.width for block in footprint.reads + footprint.writes if block.axes]
            hulls += footprint.hull_bytes
        return Cost(moved, hulls, min(runs, default=0))

    @cached_property
    def _whole(self) -> tuple[Footprint, ...]:
        return self._sample(self.size, self.middle)

    @cached_property
    def _landmarks(self) -> list[Triple]:
        points = dict.fromkeys([self.middle, (0, 0, 0), self.size])
        for pattern in self.patterns:
            digits = pattern.numbering.digits
            for piece in (*pattern.reads, *pattern.writes):
                corner = [0, 0, 0]
                for digit, (least, _) in zip(digits, piece.domain, strict=True):
                    corner[digit.dimension] += least * digit.weight
                points[triple(corner)] = None
            # Addresses jump where the highest digit changes.
            carries = {digit.dimension: digit.weight for digit in digits if digit.weight > self.grain[digit.dimension]}
            points[triple([carries.get(d, 0) for d in range(3)])] = None
        return list(points)[:_MOST_LANDMARKS]

    def _slicing_cost(self, d: int) -> float:
        if self.counts[d] == 1:
            return 0
        shape = list(self.size)
        shape[d] = max(1, self.counts[d] // 16) * self.grain[d]
        # Scattered writes cost more than scattered reads, which decides a transpose.
        effort = sum(_effort(_moves(each)) + _effort(each.writes) / 8 for each in self._sample(shape, self.middle))
        return round(effort * self.size[d] / shape[d])

    def _sample(self, shape: Sequence[int], around: Triple) -> tuple[Footprint, ...]:
        start = [
            max(0, min(around[d] - shape[d] // 2, self.size[d] - shape[d])) // self.grain[d] * self.grain[d]
            for d in range(3)
        ]
        box = Box(triple(start), triple([min(start[d] + shape[d], self.size[d]) for d in range(3)]))
        if (footprints := self._samples.get(box)) is None:
            footprints = self._samples[box] = self.footprints(box)
        return footprints


def _moves(footprint: Footprint) -> tuple[Block, ...]:
    """Both ways. Outputs that may keep their old values also go in."""
    kept = () if footprint.certain or regions.covers(footprint.reads, footprint.writes) else footprint.writes
    return footprint.reads + kept + footprint.writes


def _effort(region: Sequence[Block]) -> int:
    """Bytes, with a charge for each run of a strided block after its first; at most twice its hull."""
    return sum(
        min(block.nbytes + (block.nbytes // block.width - 1) * _RUN_BYTES, 2 * (block.end - block.offset))
        for block in region
    )

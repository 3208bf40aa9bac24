"""Numbers a launch's work as a line of *units*, so that the scheduler can deal in ranges.

A unit is a tile of work-groups. Tiles are numbered along one dimension, then the next; a range of them is a box only
if it is part of one row, or whole rows of one plane, or whole planes, which is what `align` sees to.
"""

from bisect import bisect_right
from itertools import pairwise
from math import prod

from abreast.errors import ArgumentError
from abreast.geometry import MOST_ROWS, Box, Triple, triple
from abreast.plan.costs import Costs
from abreast.plan.folding import Fold

_ENOUGH_UNITS = 64  # to balance devices without cutting the next dimension too
_ALIGNED_ITEMS = 256  # keeps chunks of a long dimension on whole vectors and cache lines
_UNIT_ITEMS = 1 << 20
_UNIT_BYTES = 4 << 20
_GOOD_RUN_BYTES = 1024
ANY_BYTES = 1 << 62
_TRIAL_CHUNKS = 3


class Partition:
    def __init__(self, costs: Costs, tile: Triple, order: Triple, max_items: int | None) -> None:
        self.tile, self.order, self._costs = tile, order, costs
        self._levels = [(d, -(-costs.size[d] // tile[d])) for d in order]
        self._most: dict[tuple[int, int], int] = {}
        self.units = prod(count for _, count in self._levels)
        self.unit_items = prod(tile)
        self._most_units = max(1, self.units if max_items is None else min(self.units, max_items // self.unit_items))
        self.unit_bytes, self.chunk_bytes, self.setup_bytes, self.least = 0.0, 0, 0, 1
        if self.units:
            self._estimate()

    def fit(self, start: int, stop: int) -> int:
        """The furthest stop, up to the one given, that makes a chunk from this start."""
        return self.align(start, stop)

    def align(self, start: int, stop: int) -> int:
        """The furthest stop, up to the one given, that makes a box from this start."""
        span = 1
        for _, count in self._levels:
            row = span * count
            if start % row or stop - start < row:
                stop = min(stop, start - start % row + row)
                break
            span = row
        return stop - (stop - start) % span

    def box(self, start: int, stop: int) -> Box:
        low, high, last, size = [0, 0, 0], [0, 0, 0], stop - 1, self._costs.size
        for d, count in self._levels:
            (start, first), (last, final) = divmod(start, count), divmod(last, count)
            low[d], high[d] = first * self.tile[d], min(size[d], (final + 1) * self.tile[d])
        return Box(triple(low), triple(high))

    def most(self, moved_bytes: int, hull_bytes: int) -> int:
        """The most units in a chunk under both limits and `max_items`, judged by samples. At least 1."""
        if (moved_bytes, hull_bytes) not in self._most:
            self._most[moved_bytes, hull_bytes] = self._search(moved_bytes, hull_bytes) if self.units > 1 else 1
        return self._most[moved_bytes, hull_bytes]

    def _search(self, moved_bytes: int, hull_bytes: int) -> int:
        whole = self._costs.typical(self._costs.size)
        if whole.moved <= moved_bytes and whole.hulls <= hull_bytes:
            return self._most_units
        one, units, attempts = self._costs.worst(self.tile), self._most_units, 0
        while (units := self.align(0, units)) > 1:
            cost, share = self._costs.worst(self._shape(units)), 1.0
            for base, actual, limit in (one.moved, cost.moved, moved_bytes), (one.hulls, cost.hulls, hull_bytes):
                if actual > limit:
                    share = min(share, (limit - base) / (actual - base) if limit > base else 0)
            if share == 1:
                break
            # Costs are nearly always linear, so the first guess is right. Halving bounds the search where not.
            units = 1 + int((units - 1) * (share if attempts < 2 else min(share, 0.5)))
            attempts += 1
        return units

    def _shape(self, units: int) -> Triple:
        return Partition.box(self, 0, units).shape  # as the costs see it, so not unfolded

    def _estimate(self) -> None:
        """Draws a line through the costs of two small chunks. The fields are those of `events.Work`."""
        self.setup_bytes = self._costs.setup_bytes
        few = self.align(0, max(1, min(self.units // 32, self._most_units // 2)))
        more = self.align(0, min(2 * few, self.units))
        small, large = self._costs.typical(self._shape(few)), self._costs.typical(self._shape(more))
        self.unit_bytes = max(0, large.moved - small.moved) / (more - few) if more > few else small.moved / few
        self.chunk_bytes = max(0, round(small.moved - few * self.unit_bytes))
        if 0 < small.narrowest < large.narrowest:
            self.least = max(1, min(few * _GOOD_RUN_BYTES // small.narrowest, self.units // 2, self._most_units))


class Seamed(Partition):
    """For addresses that jump, as `(i + shift) % n` does where it wraps, and `i % w * h` at the end of each row.

    Any chunk across such a seam may span a whole array, so each is priced as it is cut, and ends before it would.
    """

    def __init__(self, costs: Costs, tile: Triple, max_items: int | None, max_bytes: int) -> None:
        super().__init__(costs, tile, costs.order, max_items)
        self._max_bytes = max_bytes

    def fit(self, start: int, stop: int) -> int:
        return self._within(start, stop, self._max_bytes)

    def _search(self, moved_bytes: int, hull_bytes: int) -> int:
        """The longest of a few chunks in a row, since one may end early, at a seam."""
        units, stops = super()._search(moved_bytes, ANY_BYTES), [self.units // 2]
        while len(stops) <= _TRIAL_CHUNKS and (start := stops[-1]) < self.units:
            stops.append(self._within(start, min(start + units, self.units), min(hull_bytes, self._max_bytes)))
        return max(stop - start for start, stop in pairwise(stops))

    def _within(self, start: int, stop: int, max_bytes: int) -> int:
        def hulls(stop: int) -> int:
            return self._costs.of(self.box(start, self.align(start, stop))).hulls

        if stop > start + 1 and hulls(stop) > max_bytes:
            stop = start + 1 + bisect_right(range(start + 2, stop), max_bytes, key=hulls)
        return self.align(start, stop)


class Folded(Partition):
    """Tiles of the rows that a kernel makes of a flat index. `costs` are those of the folded launch."""

    def __init__(self, fold: Fold, costs: Costs, max_items: int | None, max_bytes: int) -> None:
        if max_items is not None and fold.length % fold.row:  # The last row's chunks also take what is left over.
            max_items = max(1, max_items // 2)
        # Each row of a chunk is a launch, so units are whole rows of a tile.
        tile, order = _tiling(costs, (0, 2, 1), max_items, max_bytes)
        super().__init__(costs, tile, order, min(MOST_ROWS * prod(tile), max_items or ANY_BYTES))
        self._fold = fold

    def box(self, start: int, stop: int) -> Box:
        return self._fold.unfolded(super().box(start, stop))


def partition(kernel: str, costs: Costs, max_items: int | None, max_bytes: int | None) -> Partition:
    if 0 in costs.size:
        return Partition(costs, (1, 1, 1), (0, 1, 2), None)
    plain = Partition(costs, _default_tile(costs, _unit_items(max_items)), costs.order, max_items)
    if max_bytes is None or costs.typical(costs.size).hulls <= max_bytes:
        return plain
    if costs.worst(plain.box(0, plain.fit(0, max(plain.least, min(2, plain.units)))).shape).hulls <= max_bytes:
        return plain
    if (needed := costs.worst(costs.grain).hulls) > max_bytes:
        smallest = "the smallest chunk" if prod(costs.counts) > 1 else "this launch, which can't be divided,"
        raise ArgumentError(f"{kernel}: {smallest} needs {needed:,} bytes of memory, and there are {max_bytes:,}.")
    unit = plain.tile if costs.worst(plain.tile).hulls <= max_bytes else costs.grain
    rivals = [
        Partition(costs, *_tiling(costs, costs.order, max_items, max_bytes), max_items),
        Seamed(costs, unit, max_items, max_bytes),
    ]
    for fold, folded in costs.folds.items():
        if folded.worst(folded.grain).hulls <= max_bytes:
            rivals.append(Folded(fold, folded, max_items, max_bytes))
    return max(rivals, key=lambda each: each.unit_items * each.most(ANY_BYTES, max_bytes))


def _unit_items(max_items: int | None) -> int:
    return _UNIT_ITEMS if max_items is None else min(max_items, _UNIT_ITEMS)


def _tiling(costs: Costs, order: Triple, max_items: int | None, max_bytes: int) -> tuple[Triple, Triple]:
    """A unit and an order. Units are slices of the largest tile that fits, and are numbered across it first."""
    tile = list(_largest_tile(costs, max_bytes))
    across = max(reversed(order), key=lambda d: tile[d] > costs.grain[d])
    tile[across] = costs.grain[across]
    for d in reversed(order):
        while prod(tile) > _unit_items(max_items) and tile[d] > costs.grain[d]:
            tile[d] = _halved(tile[d], costs.grain[d])
    return triple(tile), triple([across, *(d for d in order if d != across)])


def _default_tile(costs: Costs, most_items: int) -> Triple:
    """Whole rows or planes where there are enough of them and they are small enough; else parts of one."""
    tile, units = list(costs.size), 1
    for d in reversed(costs.order):
        tile[d] = costs.grain[d]
        units *= costs.counts[d]
        if units >= _ENOUGH_UNITS and prod(tile) <= most_items and _is_light(costs, tile):
            while units >= 2 * _ENOUGH_UNITS and 2 * prod(tile) <= min(_ALIGNED_ITEMS, most_items):
                wider = [2 * length if each == d else length for each, length in enumerate(tile)]
                if wider[d] > costs.size[d] or (units < _ENOUGH_UNITS**3 and not _is_light(costs, wider)):
                    break
                tile, units = wider, units // 2
            break
    return triple(tile)


def _is_light(costs: Costs, tile: list[int]) -> bool:
    return costs.typical(costs.size).moved * prod(tile) <= _UNIT_BYTES * prod(costs.size)


def _largest_tile(costs: Costs, max_bytes: int) -> Triple:
    tile = costs.size
    while costs.typical(tile).hulls > max_bytes or costs.worst(tile).hulls > max_bytes:
        halves = [
            triple([_halved(tile[d], costs.grain[d]) if each == d else tile[each] for each in range(3)])
            for d in reversed(costs.order)
            if tile[d] > costs.grain[d]
        ]
        tile = min(halves, key=lambda half: costs.typical(half).hulls)
    return tile


def _halved(length: int, grain: int) -> int:
    return -(-length // (2 * grain)) * grain

"""One launch over residents: who runs which units, what moves first, and who holds the current bytes afterwards."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from abreast.geometry import Block, Region
from abreast.plan import regions
from abreast.plan.layout import needed
from abreast.plan.partition import ANY_BYTES, Partition
from abreast.plan.planner import Plan
from abreast.plan.residency import stretches
from abreast.plan.residency.stretches import NOTHING, Stretches

HOST = -1
Whereabouts = tuple[Stretches, ...]  # The bytes that are current on each worker, and last, on the host.
Split = tuple[tuple[int, float], ...]  # Workers, in order along the launch, with their fractions of it.
Range = tuple[int, int]
Key = TypeVar("Key")

_MOST_RUNS = 1 << 18  # Finer patterns are tracked by their hull.
_DENSE = 0.9
_EDGE_FRACTIONS = 64, 16, 4


class Transfer(NamedTuple):
    array: int
    source: int  # a worker, or HOST
    region: Region


class Leg(NamedTuple):
    """One worker's part. The early chunks need no transfer, and so run while the transfers are under way."""

    worker: int
    fraction: float
    early: tuple[Range, ...]
    transfers: tuple[Transfer, ...]
    late: tuple[Range, ...]
    hulls: dict[int, Range]  # for each resident array, what its buffer must cover
    other_bytes: int  # of device memory, for the arrays that are not residents

    def hulls_by(self, residents: Mapping[int, Key]) -> dict[Key, Range]:
        """The hulls, under whatever stands for each resident array."""
        return {resident: self.hulls[array] for array, resident in residents.items()}


class Itinerary(NamedTuple):
    split: Split
    legs: tuple[Leg, ...]
    afterwards: dict[int, Whereabouts]
    relayed_bytes: int  # from worker to worker


def on_host(nbytes: int, workers: int) -> Whereabouts:
    return (*[NOTHING] * workers, stretches.between(0, nbytes))


def with_holder(where: Whereabouts, holder: int, holds: Stretches) -> Whereabouts:
    changed = list(where)
    changed[holder] = holds
    return tuple(changed)


@lru_cache(maxsize=32)
def sources(where: Whereabouts, wanted: Stretches) -> tuple[tuple[int, Region], ...]:
    """Who supplies which of these bytes. The host comes first, since it disturbs no device."""
    suppliers = []
    for holder in range(HOST, len(where) - 1):
        if supplied := stretches.intersection(wanted, where[holder]):
            wanted = stretches.difference(wanted, supplied)
            suppliers.append((holder, stretches.to_region(supplied)))
    return tuple(suppliers)


def plan_itinerary(
    plan: Plan, partition: Partition, split: Split, residents: Mapping[int, Whereabouts]
) -> Itinerary | None:
    """None if the workers' writes interleave too finely to be tracked. That is never so for one worker."""
    ends = [_align(partition, round(reach * partition.units)) for reach in accumulate(part for _, part in split[:-1])]
    bounds = pairwise([0, *ends, partition.units])
    ranges = {worker: bound for (worker, _), bound in zip(split, bounds, strict=True) if bound[0] < bound[1]}
    needs: dict[int, dict[int, Stretches]] = {worker: {} for worker in ranges}
    writes: dict[int, dict[int, Stretches]] = {worker: {} for worker in ranges}
    footprints = {
        worker: [plan.footprints(partition.box(*box)) for box in _boxes(partition, *bound, partition.units)]
        for worker, bound in ranges.items()
    }
    for array in residents:
        written = {worker: sum((each[array].writes for each in its), ()) for worker, its in footprints.items()}
        tracked = _trackable(written)
        if tracked is None:
            return None
        for worker, its in footprints.items():
            need = _coarse(sum((needed(each[array]) for each in its), ()))
            gaps = tuple(block for block in tracked[worker] if block not in written[worker])
            needs[worker][array] = stretches.of_region(need + gaps)
            writes[worker][array] = stretches.of_region(tracked[worker])

    legs = tuple(
        _leg(plan, partition, worker, bound, residents, needs[worker], writes[worker])
        for worker, bound in ranges.items()
    )
    afterwards = {}
    for array, where in residents.items():
        stale = NOTHING
        for worker in ranges:
            where = with_holder(where, worker, stretches.union(where[worker], needs[worker][array]))
            stale = stretches.union(stale, writes[worker][array])
        where = tuple(stretches.difference(holds, stale) for holds in where)
        for worker in ranges:
            where = with_holder(where, worker, stretches.union(where[worker], writes[worker][array]))
        afterwards[array] = where
    relayed = sum(regions.nbytes(each.region) for leg in legs for each in leg.transfers if each.source != HOST)
    return Itinerary(split, legs, afterwards, relayed)


def _leg(
    plan: Plan,
    partition: Partition,
    worker: int,
    bound: Range,
    residents: Mapping[int, Whereabouts],
    needs: Mapping[int, Stretches],
    writes: Mapping[int, Stretches],
) -> Leg:
    missing = {array: stretches.difference(needs[array], where[worker]) for array, where in residents.items()}
    transfers = tuple(
        Transfer(array, source, region)
        for array, where in residents.items()
        for source, region in sources(where, missing[array])
    )
    start, stop = bound
    inner = bound if not transfers else _interior(plan, partition, bound, missing) or (stop, stop)
    most = partition.most(ANY_BYTES, ANY_BYTES)
    late = (*_boxes(partition, start, inner[0], most), *_boxes(partition, inner[1], stop, most))
    hulls = {array: stretches.hull(stretches.union(needs[array], writes[array])) for array in residents}
    early = (*_boxes(partition, *inner, most),)
    footprints = [plan.footprints(partition.box(*box)) for box in _boxes(partition, start, stop, partition.units)]
    others = [
        regions.hull(sum((each[array].reads + each[array].writes for each in footprints), ()))
        for array in range(len(plan.uses))
        if array not in residents
    ]
    other_bytes = sum(high - low for low, high in others)
    return Leg(worker, (stop - start) / partition.units, early, transfers, late, hulls, other_bytes)


def _interior(plan: Plan, partition: Partition, bound: Range, missing: Mapping[int, Stretches]) -> Range | None:
    """Most of the range, if that touches none of the missing bytes."""
    start, stop = bound
    for fraction in _EDGE_FRACTIONS:
        edge = (stop - start) // fraction
        low, high = _align(partition, start + edge), _align(partition, stop - edge)
        for inner in (start, high), (low, stop), (low, high):
            if inner[0] >= inner[1] or inner == bound or inner[0] < start:
                continue
            footprints = [plan.footprints(partition.box(*box)) for box in _boxes(partition, *inner, partition.units)]
            touched = (
                stretches.intersection(lacking, stretches.of_region(_coarse(each[array].reads + each[array].writes)))
                for array, lacking in missing.items()
                if lacking
                for each in footprints
            )
            if not any(touched):
                return inner
    return None


def _trackable(written: Mapping[int, Region]) -> dict[int, Region] | None:
    """Each worker's writes, widened to whole stretches where no other worker writes in between."""
    tracked = {}
    for worker, region in written.items():
        others = [block for other, its in written.items() if other != worker for block in its]
        blocks = []
        for block in region:
            if not any(each.offset < block.end and block.offset < each.end for each in others):
                blocks.append(_coarse((block,))[0])
            elif block.nbytes // block.width <= _MOST_RUNS:
                blocks.append(block)
            else:
                return None
        tracked[worker] = tuple(blocks)
    return tracked


def _coarse(region: Sequence[Block]) -> Region:
    """Fills in gaps that are narrow, or too many to track."""
    return tuple(
        Block(block.offset, block.end - block.offset)
        if block.nbytes // block.width > _MOST_RUNS or block.nbytes >= _DENSE * (block.end - block.offset)
        else block
        for block in region
    )


def _align(partition: Partition, unit: int) -> int:
    """The nearest cut at or below a unit that leaves whole rows before it."""
    return partition.align(0, unit) if unit > 0 else 0


def _boxes(partition: Partition, start: int, stop: int, most: int) -> Iterator[Range]:
    while start < stop:
        end = partition.fit(start, min(stop, start + most))
        yield start, end
        start = end

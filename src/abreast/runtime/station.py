"""A running process with its ring and its room, and the transfers that are too large for one slot."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from time import monotonic
from typing import Any, NamedTuple

from abreast.geometry import Block, Region
from abreast.plan import regions
from abreast.plan.arrays import HostArray
from abreast.plan.layout import Parcel, cut, pack
from abreast.protocol import Copy, Step
from abreast.report import Activity, Incident, Span
from abreast.runtime.loop import Promise, gather
from abreast.runtime.process import Process
from abreast.runtime.ring import FULL_SLOT, Copier, Move, Ring, Slot
from abreast.runtime.room import Room
from abreast.runtime.segments import MARGIN, Segment, segment_of

_STREAM_PIECE_BYTES = 16 << 20
_MOST_CARRIERS = 8
_WARM_UP_SECONDS = 0.03
_DEVICE_MEMORY_SHARE = 0.9  # The driver and the kernels' stacks need the rest.


class Place(NamedTuple):
    """Where an array's first byte is, or would be."""

    memory: int
    base: int


def copy_step(block: Block, source: Place, target: Place) -> Copy:
    """Copies a block between two memories that are both laid out like the array."""
    axes = tuple((count, stride, stride) for count, stride in block.axes)
    offset = block.offset
    return Copy(source.memory, source.base + offset, target.memory, target.base + offset, block.width, axes)


def upload_step(parcel: Parcel, slot: int, target: Place) -> Copy:
    block = parcel.block
    axes = tuple((count, packed, stride) for (count, stride), packed in zip(block.axes, parcel.strides, strict=True))
    return Copy(slot, MARGIN + parcel.at, target.memory, target.base + block.offset, block.width, axes)


def download_step(parcel: Parcel, source: Place, slot: int) -> Copy:
    block = parcel.block
    axes = tuple((count, stride, packed) for (count, stride), packed in zip(block.axes, parcel.strides, strict=True))
    return Copy(source.memory, source.base + block.offset, slot, MARGIN + parcel.at, block.width, axes)


def shared_segment(array: HostArray) -> Segment | None:
    """The segment in which a worker finds the array's bytes just as the kernel wants them."""
    return segment_of(array.owner) if array.is_flat else None


class Station:
    def __init__(self, process: Process, copier: Copier, hosted: bool, memory_limit: int | None) -> None:
        self.process = process
        self.loop = process.loop
        self.copier = copier
        self.hosted, self.addresses_host = hosted, process.limits.addresses_host
        self.ring = Ring()
        self.room = Room(process, capacity_of(process.limits.memory, memory_limit))
        self.gate: Promise[None] | None = None  # Shut while a chunk that may have killed a worker runs alone.
        self.ordinals: dict[int, int] = {}  # For each job, the chunks that this process has been given.
        self.answered = False
        self.tested_at = 0.0
        self.incident: Incident | None = None  # that ended it
        self.slow_launches = 0  # under way, and not known to be quick
        process.ended.then(self.ring.clear)

    async def warm_up(self, slots: int) -> None:
        """Has the worker touch and pin its ring in idle moments, which would otherwise slow the first large job."""
        while self.process.alive and self.ring.full_slots < slots:
            if not self.process.pending and not self.room.guests:
                slot = self.ring.make(FULL_SLOT)
                self.process.map(slot.segment)
                self.ring.give_back(slot)
            await self.loop.sleep(_WARM_UP_SECONDS)

    def next_ordinal(self, job: int) -> int:
        ordinal = self.ordinals.get(job, 0)
        self.ordinals[job] = ordinal + 1
        return ordinal

    def place_of(self, array: HostArray, segment: Segment) -> Place:
        return Place(self.process.map(segment), array.low - segment.origin)

    async def upload(
        self, array: HostArray, region: Region, target: Place, spans: list[Span], after: tuple[int, ...] = ()
    ) -> None:
        if (segment := shared_segment(array)) and segment not in self.process.unmappable:
            source = self.place_of(array, segment)
            return await self.transfer([copy_step(block, source, target) for block in region], spans, after)

        async def carry(slot: Slot, parcel: Parcel) -> None:
            await self.copy("stage", slot, [(array.read, parcel)], spans)
            await self.transfer([upload_step(parcel, self.process.map(slot.segment), target)], spans, after)

        return await self.stream(region, carry)

    async def download(
        self, source: Place, region: Region, array: HostArray, spans: list[Span], after: tuple[int, ...] = ()
    ) -> None:
        if (segment := shared_segment(array)) and segment not in self.process.unmappable:
            target = self.place_of(array, segment)
            return await self.transfer([copy_step(block, source, target) for block in region], spans, after)

        async def carry(slot: Slot, parcel: Parcel) -> None:
            await self.transfer([download_step(parcel, source, self.process.map(slot.segment))], spans, after)
            await self.copy("commit", slot, [(array.write, parcel)], spans)

        return await self.stream(region, carry)

    async def stream(self, region: Region, carry: Callable[[Slot, Parcel], Coroutine[Any, None, None]]) -> None:
        """Has several slots carry a region, piece by piece, so that host copies and transfers overlap."""
        nbytes = regions.nbytes(region)
        size = min(max(nbytes // _MOST_CARRIERS, 1 << 20), _STREAM_PIECE_BYTES)
        pieces: Iterator[Parcel] = (piece for whole in pack(region, 0)[0] for piece in cut(whole, size - 256))

        async def carrier() -> None:
            slot = self.ring.take(min(size, nbytes))
            try:
                for piece in pieces:
                    await carry(slot, pack((piece.block,), 0)[0][0])
            finally:
                self.ring.give_back(slot)

        if nbytes > size:
            await gather([self.loop.spawn(carrier()) for _ in range(min(_MOST_CARRIERS, -(-nbytes // size)))])
        elif nbytes:
            await carrier()

    async def transfer(self, steps: list[Step], spans: list[Span], after: tuple[int, ...]) -> None:
        spans += (await self.process.call(steps, after)).spans

    async def copy(self, activity: Activity, slot: Slot, moves: list[Move], spans: list[Span]) -> None:
        started = monotonic()
        if copying := self.copier.copy(slot, moves):
            await copying
        spans.append(Span(activity, started, monotonic()))


def capacity_of(memory: int, memory_limit: int | None) -> int:
    return min(int(memory * _DEVICE_MEMORY_SHARE), memory_limit or memory)

"""Where the residents' bytes are: buffers on the devices, copies on the host, and the ways between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from abreast.geometry import Block, Region
from abreast.plan import regions
from abreast.plan.arrays import HostArray
from abreast.plan.layout import buffer_for, cut, pack
from abreast.plan.residency import stretches
from abreast.plan.residency.itinerary import HOST, Range, Split, sources, with_holder
from abreast.plan.residency.stretches import NOTHING, Stretches
from abreast.runtime.crew import LocalCrew
from abreast.runtime.job import JobState
from abreast.runtime.loop import Loop, Promise, gather
from abreast.runtime.process import Refused
from abreast.runtime.residents.lane import Abandoned, Lane
from abreast.runtime.residents.store import Store
from abreast.runtime.station import capacity_of

_ROOM_SHARE = 0.9  # The rest is for the plain arrays of jobs that use no resident.
_WHOLE_BUFFER_SHARE = 1 / 16  # A resident this small gets a whole buffer, which never has to grow.
_COPY_PIECE_BYTES = 4 << 20
_CROWDED_SECONDS = 60.0
_GRACE_SECONDS, _TRANSFER_GRACE_SECONDS = 0.2, 5.0


class Depot:
    def __init__(self, loop: Loop, crew: LocalCrew) -> None:
        self.stores: set[Store] = set()
        self.nbytes = 0
        self.lanes: dict[int, Lane] = {}
        self._loop, self._crew = loop, crew
        self._copied = Promise[None](loop)
        self._copied.keep(None)

    def lane(self, index: int) -> Lane:
        lane = self.lanes.get(index)
        if lane is None:
            worker = self._crew.workers[index]
            if worker.station is None:
                raise Abandoned
            lane = self.lanes[index] = Lane(worker, worker.station)
        return lane

    def is_damaged(self) -> bool:
        """Whether some lane's buffers can no longer be trusted."""
        return any([lane.failure is not None or not lane.station.process.alive for lane in self.lanes.values()])

    def crowds_out(self, job: JobState) -> bool:
        """Whether residents must make way for a job that uses none."""
        nbytes = sum(job.call.array_bytes)
        for index, lane in self.lanes.items():
            spare = lane.station.room.capacity - lane.nbytes
            if (
                lane.nbytes
                and nbytes > spare
                and index in job.recipe.work.most
                and job.recipe.hull_bytes(index) > spare
            ):
                return True
        return False

    def fits(self, index: int, hulls: Mapping[Store, Range], other_bytes: int) -> bool:
        """Whether a worker could hold these if it held nothing else."""
        lane = self.lane(index)
        return _holds(lane, [_roomy(lane, store, hull) for store, hull in hulls.items()], other_bytes)

    def growth(self, index: int, hulls: Mapping[Store, Range]) -> dict[Store, Range]:
        """The buffers that must be made or enlarged, with their new hulls."""
        lane, grown = self.lane(index), {}
        for store, (low, high) in hulls.items():
            if buffer := lane.buffers.get(store):
                if low == high or (buffer.low <= low and high <= buffer.high):
                    continue
                low, high = min(low, buffer.low), max(high, buffer.high)
            grown[store] = _roomy(lane, store, (low, high))
        return grown

    def has_room(self, index: int, grown: Mapping[Store, Range], other_bytes: int) -> bool:
        lane = self.lane(index)
        return _holds(lane, list(grown.values()), lane.nbytes + other_bytes)

    def grow(self, index: int, grown: Mapping[Store, Range]) -> list[Promise[Any]]:
        lane = self.lane(index)
        return [lane.cover(store, hull, stretches.to_region(store.where[index])) for store, hull in grown.items()]

    def evict_for(self, index: int, hulls: Mapping[Store, Range], other_bytes: int) -> None:
        """Frees buffers, those used longest ago first. Only after a checkpoint, so that the host has their bytes."""
        lane = self.lane(index)
        for store in sorted(lane.buffers, key=lambda store: (store in hulls, store.used_by)):
            if self.has_room(index, self.growth(index, hulls), other_bytes):
                break
            lane.free(store)
            store.where = with_holder(store.where, index, NOTHING)

    def spread(self, store: Store, split: Split) -> list[Promise[Any]]:
        """Sends each worker the slice of a new resident that it will most likely need, where there is room."""
        sending, reach = list[Promise[Any]](), 0.0
        for index, fraction in split:
            low, reach = round(reach * store.nbytes), reach + fraction
            high = min(round(reach * store.nbytes), store.nbytes)
            if low < high and self.has_room(index, grown := self.growth(index, {store: (low, high)}), 0):
                lane, slice_ = self.lane(index), stretches.between(low, high)
                sending += self.grow(index, grown)
                sending.append(lane.upload(store.home, stretches.to_region(slice_), lane.buffers[store].place, []))
                store.where = with_holder(store.where, index, slice_)
        return sending

    def add(self, store: Store) -> None:
        self.nbytes += store.nbytes * (store not in self.stores)
        self.stores.add(store)

    def remove(self, store: Store) -> None:
        self.nbytes -= store.nbytes * (store in self.stores)
        self.stores.discard(store)
        for lane in self.lanes.values():
            lane.free(store)

    def fetch(self, store: Store, wanted: Stretches, target: HostArray) -> list[Promise[None]]:
        """Starts copying current bytes to an array of the host's, from wherever they are."""
        return [
            self.copy(store.home, region, target)
            if holder == HOST
            else self.lanes[holder].download(self.lanes[holder].buffers[store].place, region, target, [])
            for holder, region in sources(store.where, wanted)
        ]

    def copy_whole(self, source: HostArray, target: HostArray) -> Promise[None]:
        return self.copy(source, (Block(0, source.nbytes),), target)

    async def duplicate(self, array: HostArray) -> HostArray:
        await self.copy_whole(array, copy := blank(array.nbytes))
        return copy

    async def checkpoint(self) -> None:
        """Brings every resident home. Nothing changes until all is here, since a worker may die on the way."""
        away = {store: its for store in self.stores if (its := store.away())}
        arrivals = {store: blank(store.nbytes) for store in away}
        await gather([step for store, its in away.items() for step in self.fetch(store, its, arrivals[store])])
        for store, its in away.items():
            if 2 * stretches.size(its) < store.nbytes:
                await self.copy(arrivals[store], stretches.to_region(its), store.home)
            else:
                await self.copy(store.home, stretches.to_region(store.where[HOST]), arrivals[store])
                store.home = arrivals[store]
            store.where = with_holder(store.where, HOST, store.everything)
        for store in self.stores:
            store.saved = store.home

    async def start_over(self) -> Sequence[Lane]:
        """Gives up everything on the devices, and returns the lanes that were. The caller resets the stores."""
        lanes, self.lanes = list(self.lanes.values()), {}
        for lane in lanes:
            lane.abandon()
        ending = self._loop.spawn(_until_still(lanes))
        deadline = monotonic() + _TRANSFER_GRACE_SECONDS
        while not await self._loop.within(_GRACE_SECONDS, ending):
            for lane in lanes:
                process = lane.station.process
                launches = any(reply.job is not None for reply in process.pending.values())
                if lane.under_way() and (launches or (monotonic() > deadline and not process.compiling())):
                    process.kill(None, "was ended to stop launches on residents")
        for lane in lanes:
            if isinstance(lane.failure, Refused) and lane.failure.failure.kind == "memory":
                room, limits = lane.station.room, lane.station.process.limits
                room.capacity = min(room.capacity, lane.nbytes)  # Others use the device too, for now.
                usual = capacity_of(limits.memory, lane.worker.memory_limit)
                self._loop.later(_CROWDED_SECONDS, partial(setattr, room, "capacity", usual))
            lane.clear()
            if not lane.station.process.alive:
                await lane.station.process.ended
        return lanes

    def copy(self, source: HostArray, region: Region, target: HostArray) -> Promise[None]:
        if regions.nbytes(region) <= _COPY_PIECE_BYTES:
            for block in region:
                _copy_block(source, block, target)
            return self._copied
        blocks = [piece.block for parcel in pack(region, 0)[0] for piece in cut(parcel, _COPY_PIECE_BYTES)]
        return self._crew.copier.threads.run(
            self._loop, [partial(_copy_block, source, each, target) for each in blocks]
        )


def blank(nbytes: int) -> HostArray:
    return HostArray(np.empty(nbytes, np.uint8))


async def _until_still(lanes: Sequence[Lane]) -> None:
    while steps := [step for lane in lanes for step in lane.under_way()]:
        with suppress(Exception):  # Each lane keeps its own failure.
            await gather(steps)


def _copy_block(source: HostArray, block: Block, target: HostArray) -> None:
    """One of the two is always the depot's own, and so flat."""
    if source.is_flat:
        target.write(block, regions.view(source.memory, block))
    else:
        source.read(block, regions.view(target.memory, block))


def _roomy(lane: Lane, store: Store, hull: Range) -> Range:
    station = lane.station
    small = store.nbytes <= min(station.room.capacity * _WHOLE_BUFFER_SHARE, station.process.limits.largest_buffer / 2)
    return (0, store.nbytes) if small else hull


def _holds(lane: Lane, hulls: Sequence[Range], other_bytes: int) -> bool:
    station = lane.station
    if any(buffer_for(*hull)[1] > station.process.limits.largest_buffer for hull in hulls):
        return False
    return sum(high - low for low, high in hulls) + other_bytes <= station.room.capacity * _ROOM_SHARE

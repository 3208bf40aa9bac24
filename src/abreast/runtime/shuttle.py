"""Trips that are kept, with their steps, and sent again for the next job of their kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic

from abreast.geometry import Block
from abreast.plan.arrays import Bytes, HostArray
from abreast.plan.layout import Layout, Parcel, cut
from abreast.protocol import Await, Copy, Launch, Step
from abreast.report import Activity, Share, Span
from abreast.runtime import checks
from abreast.runtime.job import JobState
from abreast.runtime.process import Reply
from abreast.runtime.ring import Slot
from abreast.runtime.station import Place, Station
from abreast.runtime.trip import Trip

_TIMED_BYTES = 1 << 20
_MOST_FOR_A_SLOT = 32

Piece = tuple[int, Block, Bytes]  # of the array with this index, and its place in the slot


class Shuttle(Trip):
    """Used in this order: `depart`, `receive`, perhaps `commit_now`, and `vacate`; then again, or `release`.

    Only for staged layouts, and none of those waits for the worker.
    """

    def __init__(
        self,
        station: Station,
        job: JobState,
        layout: Layout,
        share: Share,
        kept: Mapping[int, Place] | None = None,
        ahead: Sequence[Layout | Step] = (),
    ) -> None:
        """`ahead` goes first in the batch: steps, and other pieces of the chunk, which the one check covers too."""
        super().__init__(station, job, layout, share)
        self.loaded = True
        self.items = self.slot_bytes = self._bytes_in = self._bytes_out = 0
        self._slots: list[Slot] = []
        self._launches: list[Launch] = []
        self._inputs: list[Piece] = []
        self._outputs: list[Piece] = []
        for each in ahead:
            if isinstance(each, Layout):
                self._take_on(piece := Trip(station, job, each, share), kept)
                self.steps += piece.steps
            else:
                self.steps.append(each)
        self._take_on(self, kept)
        self.add_check()
        self._changes = {index for index, _, _ in self._outputs}
        self.awaits = Await in map(type, ahead)
        # An untimed batch passes for all kernel.
        self._timed = sum(step.nbytes for step in self.steps if isinstance(step, Copy)) >= _TIMED_BYTES
        self._words = self._slots[-1].words
        self._by_value = [index for index, value in enumerate(job.call.values) if type(value) is bytes]

    @classmethod
    def hire(cls, station: Station, job: JobState, layout: Layout, share: Share) -> Shuttle:
        """One that is `dismiss`ed after its job, and so holds no slot between jobs."""
        slot = station.ring.take(layout.slot_bytes)
        if (shuttle := slot.shuttles.pop(layout, None)) is None:
            station.ring.give_back(slot)  # A new shuttle takes one for itself.
            shuttle = cls(station, job, layout, share)
        if layout.device_bytes:
            shuttle._enter_room()
        return shuttle

    def dismiss(self) -> None:
        self.vacate()
        (slot,) = self._slots
        if len(slot.shuttles) >= _MOST_FOR_A_SLOT:
            slot.shuttles.clear()
        slot.shuttles[self.layout] = self
        self.station.ring.give_back(slot)

    def depart(self, job: JobState, share: Share, after: tuple[int, ...] = ()) -> Reply:
        process, values = self.station.process, job.call.values
        self.job, self.share = job, share
        if self._inputs:
            self._copy("stage", HostArray.read, self._inputs)
        kernel = process.load(job.recipe.code)[0]
        for launch in self._launches:
            launch.kernel = kernel
            for index in self._by_value:
                launch.arguments[index] = values[index]  # type: ignore[assignment]
        if self._answer is not None:
            self._answer = checks.pose(self._words)
        return process.call(self.steps, after, self._timed, job.id)

    def has_succeeded(self, reply: Reply) -> bool:
        return reply.error is None and reply.value.fault is None and self.is_right()

    async def commit(self) -> None:
        self.commit_now()

    def commit_now(self) -> None:
        job, share = self.job, self.share
        if self._outputs:
            job.changed.update(self._changes)
            self._copy("commit", HostArray.write, self._outputs)
        share.bytes_in += self._bytes_in
        share.bytes_out += self._bytes_out

    def vacate(self) -> None:
        del self.job, self.share  # They hold the user's arrays.
        self.answered, self._setup_seconds = False, 0.0

    def release(self) -> None:
        while self._slots:
            self.station.ring.give_back(self._slots.pop())
        self._leave_room()

    def _take_on(self, piece: Trip, kept: Mapping[int, Place] | None) -> None:
        layout, slot = piece.layout, piece.take_places(kept)
        piece.bring_in()
        self._slots.append(slot)
        self._launches.append(piece.add_launch(len(self._launches)))
        self._inputs += self._pieces(slot, [route.inbound for route in layout.routes], layout.bytes_in)
        self._outputs += self._pieces(slot, [route.outbound for route in layout.routes], layout.bytes_out)
        self.items += layout.box.items
        self.slot_bytes += layout.slot_bytes
        self._bytes_in += layout.bytes_in
        self._bytes_out += layout.bytes_out

    def _pieces(self, slot: Slot, parcels: list[tuple[Parcel, ...]], nbytes: int) -> list[Piece]:
        size = self.station.copier.piece_bytes(nbytes)
        return [
            (index, piece.block, slot.view(piece))
            for index, of_array in enumerate(parcels)
            for parcel in of_array
            for piece in cut(parcel, size)
        ]

    def _copy(self, activity: Activity, apply: Callable[[HostArray, Block, Bytes], None], pieces: list[Piece]) -> None:
        arrays = self.job.arrays
        if self.layout.is_light:
            for index, block, view in pieces:
                apply(arrays[index], block, view)
        else:
            started = monotonic()
            chores = [partial(apply, arrays[index], block, view) for index, block, view in pieces]
            self.station.copier.threads.help_with(chores)
            self.share.spans.append(Span(activity, started, monotonic()))

"""Small trips that are kept, with their slots and their steps, and sent again for the next job of their kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from abreast.geometry import Block
from abreast.plan.arrays import Bytes
from abreast.plan.layout import Layout
from abreast.protocol import Await, Copy, Launch, Step
from abreast.report import Share
from abreast.runtime import checks
from abreast.runtime.job import JobState
from abreast.runtime.process import Reply
from abreast.runtime.ring import Slot
from abreast.runtime.station import Place, Station
from abreast.runtime.trip import Trip

_TIMED_BYTES = 1 << 20


class Shuttle(Trip):
    """Used in this order: `depart`, `receive`, perhaps `commit_now`, and `vacate`; then again, or `release`.

    Only for light layouts, so that none of those waits.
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
        self._inputs: list[tuple[int, Block, Bytes]] = []
        self._outputs: list[tuple[int, Block, Bytes]] = []
        for each in ahead:
            if isinstance(each, Layout):
                self._take_on(piece := Trip(station, job, each, share), kept)
                self.steps += piece.steps
            else:
                self.steps.append(each)
        self._take_on(self, kept)
        self.add_check()
        self.awaits = Await in map(type, ahead)
        # An untimed batch passes for all kernel.
        self._timed = sum(step.nbytes for step in ahead if isinstance(step, Copy)) >= _TIMED_BYTES
        self._words = self._slots[-1].words
        self._by_value = [index for index, value in enumerate(job.call.values) if type(value) is bytes]

    def depart(self, job: JobState, share: Share, after: tuple[int, ...] = ()) -> Reply:
        process, values = self.station.process, job.call.values
        self.job, self.share = job, share
        for index, block, view in self._inputs:
            job.arrays[index].read(block, view)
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
        for index, block, view in self._outputs:
            job.changed.add(index)
            job.arrays[index].write(block, view)
        share.bytes_in += self._bytes_in
        share.bytes_out += self._bytes_out

    def vacate(self) -> None:
        del self.job, self.share  # They hold the user's arrays.
        self.answered, self._setup_seconds = False, 0.0

    def release(self) -> None:
        while self._slots:
            self.station.ring.give_back(self._slots.pop())

    def _take_on(self, piece: Trip, kept: Mapping[int, Place] | None) -> None:
        layout, slot = piece.layout, piece.take_places(kept)
        piece.bring_in()
        self._slots.append(slot)
        self._launches.append(piece.add_launch(len(self._launches)))
        routes = enumerate(layout.routes)
        self._inputs += [(index, each.block, slot.view(each)) for index, route in routes for each in route.inbound]
        self._outputs += piece.outputs()
        self.items += layout.box.items
        self.slot_bytes += layout.slot_bytes
        self._bytes_in += layout.bytes_in
        self._bytes_out += layout.bytes_out

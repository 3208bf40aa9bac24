"""Small trips that are kept, with their slot and their steps, and sent again for the next job of their kind."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from abreast.plan.layout import Layout
from abreast.protocol import Launch
from abreast.report import Share
from abreast.runtime import checks
from abreast.runtime.job import JobState
from abreast.runtime.process import Reply
from abreast.runtime.station import Place, Station
from abreast.runtime.trip import Trip

_MOST_PARKED = 128


class Shuttle(Trip):
    """Used in this order: `take`, `depart`, `receive`, perhaps `commit_now`, and always `release`. None waits.

    Only for a light layout.
    """

    @classmethod
    def take(
        cls, station: Station, job: JobState, layout: Layout, share: Share, kept: Mapping[int, Place] | None = None
    ) -> Shuttle:
        key = layout if kept is None else (layout, *kept.values())
        if parked := station.parked.get(key):
            shuttle: Shuttle = parked.pop()
            station.parked_count -= 1
            shuttle.job, shuttle.share = job, share
        else:
            shuttle = cls(station, job, layout, share)
            shuttle._rig(key, kept)
        return shuttle

    def depart(self, ordinal: int, after: tuple[int, ...] = ()) -> Reply:
        job, process, launch = self.job, self.station.process, self._launch
        self.answered, self._setup_seconds = False, 0.0
        for index, block, view in self._inputs:
            job.arrays[index].read(block, view)
        for index in self._by_value:
            launch.arguments[index] = job.call.values[index]  # type: ignore[assignment]
        launch.kernel, launch.ordinal = process.load(job.recipe.code)[0], ordinal
        if self._answer is not None:
            self._answer = checks.pose(self._words)
        return process.call(self._steps, after, False, job.id)

    async def commit(self) -> None:
        self.commit_now()

    def commit_now(self) -> None:
        job, share = self.job, self.share
        for index, block, view in self._outputs:
            job.changed.add(index)
            job.arrays[index].write(block, view)
        share.bytes_in += self.layout.bytes_in
        share.bytes_out += self.layout.bytes_out

    def release(self) -> None:
        station = self.station
        del self.job, self.share  # They hold the user's arrays.
        if not station.process.alive or not self.answered:  # The worker may have refused to map its slot.
            Trip.release(self)
            return
        station.parked.setdefault(self._key, []).append(self)
        station.parked_count += 1
        while station.parked_count > _MOST_PARKED or len(station.parked) > _MOST_PARKED:
            for old in station.parked.pop(next(iter(station.parked))):
                station.parked_count -= 1
                Trip.release(old)

    def _rig(self, key: Hashable, kept: Mapping[int, Place] | None) -> None:
        self._key, self.loaded = key, True
        slot = self._take_places(kept)
        self._bring_in()
        self._launch: Launch = self._add_launch(0)
        self._words = slot.words
        self._by_value = [index for index, value in enumerate(self.job.call.values) if type(value) is bytes]
        routes = enumerate(self.layout.routes)
        self._inputs = [(index, each.block, slot.view(each)) for index, route in routes for each in route.inbound]
        self._outputs = list(self.outputs())

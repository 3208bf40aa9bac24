"""Tells a hang from honest work, where a launch on residents has nothing earlier to be compared with.

Only the late worker has the current bytes. So other workers time the same launch on copies of the last checkpoint.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from time import monotonic

from abreast.errors import AbreastError, JobStopped
from abreast.plan.arrays import HostArray
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState
from abreast.runtime.matching import Matcher
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.orders import Launch
from abreast.runtime.segments import sparse_bytes
from abreast.runtime.supervisor import Worker

_FIRST_AFTER_SECONDS = 2.0
_COPY_SECONDS = 0.5  # Ample for what a worker supplies to others, which it does ahead of its kernel.
_AGAIN_FACTOR = 4  # A kernel that has proved to be long gets this many times as long before its next stand-in.
_SLOWER = 10  # The late worker was chosen for its speed, so it should be well ahead of the others.


class StandIns:
    def __init__(self, engine: Engine, crew: LocalCrew, matcher: Matcher, depot: Depot) -> None:
        self._engine, self._crew, self._matcher, self._depot = engine, crew, matcher, depot
        self._patience: dict[Hashable, float] = {}

    def estimate(self, launch: Launch, waited: float) -> float:
        """The seconds that a launch under way should take; 0 while that is not known."""
        job, flight = launch.job, launch.flight
        assert flight is not None
        if flight.is_held_up():
            return _COPY_SECONDS
        if answered := [chunk.trip for chunk in flight.chunks if chunk.trip.answered]:
            return sum(trip.seconds[0] for trip in answered) * job.recipe.whole.items / sum(t.items for t in answered)
        if (stand_in := launch.stand_in) is not None:
            return stand_in.report.seconds / _SLOWER if stand_in.error is None else 0.0
        if waited > self._patience.get(job.recipe.code.key, _FIRST_AFTER_SECONDS):
            free = job.recipe.work.most.keys() - {leg.worker for leg in flight.itinerary.legs}
            if workers := [each for each in self._crew.workers if each.index in free and each.station is not None]:
                with suppress(AbreastError, OSError):
                    self._start(launch, workers)
        return 0.0

    def dismiss(self, launch: Launch, stand_in: JobState) -> None:
        seconds = monotonic() - launch.job.report.started
        self._patience[launch.job.recipe.code.key] = _AGAIN_FACTOR * seconds
        stand_in.over = stand_in.over or stand_in.id not in self._engine.jobs
        self._engine.end(stand_in, JobStopped("It is no longer needed."))

    def _start(self, launch: Launch, workers: list[Worker]) -> None:
        job, kept = launch.job, launch.kept()
        sources = [kept[index].saved if index in kept else array for index, array in enumerate(job.arrays)]
        arrays = [
            source if index in kept and not use.written else HostArray(sparse_bytes(source.nbytes))
            for index, (source, use) in enumerate(zip(sources, job.recipe.plan.uses, strict=True))
        ]
        options = job.recipe.options._replace(devices=tuple(workers), reproducible=False)
        launch.stand_in = stand_in = self._matcher.job(launch.kernel, job.call, arrays, options, None, False)
        stand_in.replays = True

        async def run() -> None:
            for source, array in zip(sources, arrays, strict=True):
                if array is not source:
                    await self._depot.copy_whole(source, array)
            if not stand_in.over:
                self._engine.admit(stand_in)

        self._engine.loop.spawn(run())

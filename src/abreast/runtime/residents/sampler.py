"""Second opinions for launches on residents.

Such a launch updates its arrays in place, so it can't simply run twice. Now and then the inputs of a few of its
work-groups are copied to the host. Once the launch is done, they get a hearing of their own, which nothing waits for.
"""

from __future__ import annotations

import random
from time import monotonic

from abreast.errors import ArgumentError, DeviceError
from abreast.plan.arrays import HostArray
from abreast.plan.events import Run
from abreast.plan.layout import needed
from abreast.plan.residency import stretches
from abreast.plan.residency.itinerary import Split
from abreast.plan.scheduler.witnesses import SAMPLING_BUDGET
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import Attempt
from abreast.runtime.loop import gather
from abreast.runtime.matching import Matcher
from abreast.runtime.opinions import UNSCHEDULED
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.orders import Launch
from abreast.runtime.residents.store import Store
from abreast.runtime.segments import sparse_bytes

_ITEMS = 64
_FIXED_SECONDS = 0.003  # for emptying the pipeline, and for the host's work
_SECONDS_A_BYTE = 1 / 1e9  # to the host, and on to two devices
_PATIENCE_SECONDS = 60.0


class Sampler:
    def __init__(self, engine: Engine, crew: LocalCrew, matcher: Matcher, depot: Depot) -> None:
        self._engine, self._crew, self._matcher, self._depot = engine, crew, matcher, depot
        self._saving_since: float | None = None
        self._random = random.Random(0)

    def is_due(self, launch: Launch) -> bool:
        now = monotonic()
        self._saving_since = since = self._saving_since or now
        if (spare := (now - since) * SAMPLING_BUDGET - _FIXED_SECONDS) < 0:
            return False
        recipe = launch.job.recipe
        if recipe.options.verify != "sample" or recipe.plan.strategy == "single" or launch.borrowed:
            return False
        work = recipe.work
        nbytes = work.setup_bytes + work.chunk_bytes + work.unit_bytes * max(1, _ITEMS // work.unit_items)
        return nbytes * _SECONDS_A_BYTE < spare

    async def take(self, launch: Launch, split: Split) -> None:
        """Only while nothing is under way, just before the launch is sent."""
        job, self._saving_since = launch.job, monotonic()
        try:
            arrays = [HostArray(sparse_bytes(nbytes)) for nbytes in job.call.array_bytes]
            copy = self._matcher.job(launch.kernel, job.call, arrays, job.recipe.options, None, False)
        except (ArgumentError, OSError):  # The launch itself needs none of this.
            return
        copy.settled = True  # Nobody hears of it, so its incidents go to the next job.
        work, partition = copy.recipe.work, copy.recipe.partition
        start = self._random.randrange(work.stop)
        stop = partition.fit(start, min(work.stop, start + max(1, _ITEMS // work.unit_items)))
        for index, footprint in enumerate(copy.recipe.plan.footprints(partition.box(start, stop))):
            if store := launch.stores.get(index):
                await gather(self._depot.fetch(store, stretches.of_region(needed(footprint)), arrays[index]))
            else:
                await self._depot.copy(job.arrays[index], needed(footprint), arrays[index])
        worker, _ = self._random.choice(split)
        others = [index for index in work.most if index != worker and self._crew.workers[index].station is not None]
        run = Run(UNSCHEDULED, copy.id, worker, start, stop, True, self._random.choice(others or [worker]))
        launch.sample = Attempt(run, copy)

    async def hear(self, sample: Attempt, written: list[Store]) -> None:
        """A device that is convicted loses its lane, and the keeper then starts over without it."""
        loop, crew = self._engine.loop, self._crew

        async def compute() -> None:
            trip = await crew.compute(sample)
            trip.release()
            self._saving_since = monotonic() + 2 * trip.seconds[0] / SAMPLING_BUDGET

        self._saving_since = monotonic() + _PATIENCE_SECONDS
        hearing = loop.spawn(compute())
        await loop.within(_PATIENCE_SECONDS, hearing)
        sample.moot = True
        crew.forget(sample.job)
        if hearing.error is not None:
            self._saving_since = monotonic()
        if isinstance(hearing.error, DeviceError):
            for store in written:
                store.lost = f"A resident can't be trusted until it is set again. {hearing.error}"

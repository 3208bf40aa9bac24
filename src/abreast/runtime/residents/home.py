"""Runs a launch *at home*: as an ordinary job on the host's copies of its residents, with all of their safeguards.

That is for one that can't stay on the devices, or keeps failing there.
"""

from __future__ import annotations

from dataclasses import replace
from time import monotonic

from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState
from abreast.runtime.matching import Matcher
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.orders import Launch
from abreast.runtime.residents.pipeline import Pipeline


class Home:
    def __init__(self, engine: Engine, crew: LocalCrew, matcher: Matcher, depot: Depot, pipeline: Pipeline) -> None:
        self._engine, self._crew, self._matcher, self._depot, self._pipeline = engine, crew, matcher, depot, pipeline

    async def run(self, launch: Launch) -> None:
        job = launch.job
        await self._pipeline.checkpoint()
        if job.over:
            return
        if job.replays and self._crew.has_nobody_for(job):  # Any device is better than the loss of the residents.
            job.recipe = replace(job.recipe, options=job.recipe.options._replace(devices=None, reproducible=False))
        self._matcher.rebind(job, launch.kernel, {index: store.home for index, store in launch.stores.items()})
        for index in self._depot.lanes.keys() & job.recipe.work.most.keys():
            self._depot.evict_for(index, {}, job.recipe.hull_bytes(index))
        started = monotonic()
        job.holds += 1
        self._engine.schedule(job)
        while not job.over:
            await self._pipeline.news()
        if launch.overdue is not None and job.error is None:
            self._report_hang(job, *launch.overdue, monotonic() - started)
        job.holds -= 1
        self._engine.settle(job)
        while not job.settled:
            await self._pipeline.news()
        for store in launch.written():
            store.reset(store.home)

    def _report_hang(self, job: JobState, workers: list[int], waited: float, seconds: float) -> None:
        if seconds < waited / 2 and not any(incident.kind == "hang" for incident in job.report.incidents):
            for index in workers:
                what = f"stayed stuck for {waited:.0f} s on {job.report.kernel}, which then took {seconds:.2g} s"
                self._crew.workers[index].report("hang", what)

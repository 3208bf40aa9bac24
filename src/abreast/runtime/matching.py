"""Matches a call with a machine's workers, and makes it a job."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from abreast.errors import ArgumentError, DeviceError
from abreast.plan.arrays import HostArray
from abreast.plan.call import Call
from abreast.plan.layout import ALIGNMENT, Kind
from abreast.report import Report, Share
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState, Progress
from abreast.runtime.recipe import Candidate, Launchable, Options, Recipe, make_recipe, scale_of
from abreast.runtime.segments import Segment
from abreast.runtime.station import capacity_of, shared_segment
from abreast.runtime.supervisor import Worker

ABSENT = HostArray(np.empty(0, np.uint8))  # Stands among a job's arrays for a resident.
_MOST_RECIPES = 512
_LEAST_SHARED_BYTES = 32 << 10  # Less is copied sooner than it is pinned.


class Matcher:
    """Any thread may use it."""

    def __init__(self, engine: Engine, crew: LocalCrew) -> None:
        self._engine, self._crew = engine, crew
        self._recipes: dict[Hashable, Recipe] = {}

    def job(
        self,
        kernel: Launchable,
        call: Call,
        arrays: Sequence[HostArray],
        options: Options,
        timeout: float | None,
        progress: Progress,
    ) -> JobState:
        recipe, segments = self._match(kernel, call, arrays, options)
        plan, shares = recipe.plan, [Share(worker.device) for worker in self._crew.workers]
        report = Report(kernel.name, plan.strategy, plan.reason, plan.local_size, shares)
        return JobState(recipe, call, arrays, segments, report, timeout, progress, self._engine.post_end)

    def rebind(self, job: JobState, kernel: Launchable, replacements: Mapping[int, HostArray]) -> None:
        """Swaps some of the arrays of a job that is not under way."""
        job.arrays = [replacements.get(index, array) for index, array in enumerate(job.arrays)]
        job.recipe, job.segments = self._match(kernel, job.call, job.arrays, job.recipe.options)
        job.originals = None

    def _match(
        self, kernel: Launchable, call: Call, arrays: Sequence[HostArray], options: Options
    ) -> tuple[Recipe, list[Segment | None]]:
        plan = kernel.planner.plan(call, options.check_bounds)
        segments: list[Segment | None] = [None] * len(arrays)
        kinds: list[Kind] = ["kept"] * len(arrays)
        for index, array in enumerate(arrays):
            if array is ABSENT:
                continue
            if array.nbytes > _LEAST_SHARED_BYTES and (segment := shared_segment(array)):
                segments[index], kinds[index] = segment, "shared" if array.low % ALIGNMENT else "aligned"
            else:
                kinds[index] = "plain"
        scale = () if "kept" in kinds else scale_of(call)  # Only the scheduler needs it.
        key = plan, options, scale, self._crew.opened, *kinds
        recipe = self._recipes.get(key)
        if recipe is None:
            if len(self._recipes) >= _MOST_RECIPES:
                self._recipes.clear()
            candidates = self._candidates(kernel.name, options)
            recipe = self._recipes[key] = make_recipe(
                kernel, plan, call.local_bytes, tuple(kinds), options, candidates, scale
            )
        return recipe, segments

    def _candidates(self, kernel: str, options: Options) -> dict[int, Candidate]:
        workers = self._crew.workers
        if options.devices is not None:
            chosen = [_named(kernel, choice, workers) for choice in options.devices]
            workers = [worker for worker in workers if any(worker in each for each in chosen)]
            if not workers:
                raise ArgumentError(f"{kernel}: devices is empty. Name some of the pool's, or pass None for all.")
        opened = [(worker, worker.limits) for worker in workers if worker.limits is not None]
        if not opened:
            problems = "".join(f"\n  {worker.problem or f'{worker.device} has not started yet'}" for worker in workers)
            raise DeviceError(f"{kernel}: none of the devices that were asked for can be used.{problems}")
        return {
            worker.index: Candidate(
                worker.device, limits, capacity_of(limits.memory, worker.memory_limit), worker.hosted
            )
            for worker, limits in opened
            if not options.reproducible or worker.model == opened[0][0].model
        }


def _named(kernel: str, choice: object, workers: list[Worker]) -> list[Worker]:
    """The workers that an id, `"gpu"`, a device or one of `pool.workers` stands for."""
    name = getattr(choice, "id", choice)
    found = [each for each in workers if choice is each or name == each.device or name == "gpu" == each.hardware.kind]
    if not found:
        ids = ", ".join(dict.fromkeys(worker.device for worker in workers))
        raise ArgumentError(f"{kernel}: devices names {choice!r}, but the pool has only {ids}.")
    return found

"""Pools of workers, and the default one."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, Unpack

from abreast.errors import ArgumentError, DeviceError, DeviceWarning
from abreast.plan.call import Call
from abreast.plan.layout import ALIGNMENT, Kind
from abreast.plan.planner import Plan
from abreast.protocol import Setup
from abreast.report import Report, Share
from abreast.runtime import discovery
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import Job, JobState, Progress
from abreast.runtime.launcher import Keywords, Launchable, Launcher, Sizes
from abreast.runtime.lifetime import Lifetime
from abreast.runtime.placement import place
from abreast.runtime.recipe import Candidate, Options, Recipe, make_recipe, positive_integer
from abreast.runtime.station import capacity_of, shared_segment
from abreast.runtime.supervisor import Worker

_MOST_RECIPES = 512


class Pool(Launcher):
    """A worker process for each device. Ready, and self-tested, when the constructor returns.

    `devices` is an id, `"gpu"`, or a list of those; by default `ABREAST_DEVICES`, else each physical device once.
    `memory_limit` is in bytes for each device. `cores` is a list of cores for each worker.
    """

    def __init__(
        self, devices: Any = None, *, memory_limit: int | None = None, cores: Sequence[Sequence[int]] | None = None
    ) -> None:
        if memory_limit is not None:
            memory_limit = positive_integer(memory_limit, "memory_limit", "bytes")
        assigned = discovery.assign(devices)
        placement = place([device for device, _ in assigned], cores)
        setups = [
            Setup(device, tuple(its_cores), misbehaviour)
            for (device, misbehaviour), its_cores in zip(assigned, placement.cores, strict=True)
        ]
        engine = Engine()
        engine.crew = crew = self._crew = LocalCrew(engine, setups, placement.copy_threads, memory_limit)
        self._recipes: dict[Hashable, Recipe] = {}
        self._own(engine, Lifetime(engine, crew.dismiss, crew.disown))
        try:
            incidents = engine.loop.call(crew.start()).result()
            if all(worker.limits is None for worker in crew.workers):
                problems = "".join(f"\n  {worker.problem}" for worker in crew.workers)
                raise DeviceError(f"None of the pool's devices can be used.{problems}")
            for incident in incidents:
                warnings.warn(incident.message, DeviceWarning, stacklevel=2)
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> list[Worker]:
        """Each with `device`, `pid`, `cores` and `state`."""
        return list(self._crew.workers)

    def __repr__(self) -> str:
        return f"Pool({[worker.device for worker in self._crew.workers]})"

    def _make_job(
        self,
        kernel: Launchable,
        call: Call,
        arrays: list[Any],
        options: Options,
        timeout: float | None,
        progress: Progress,
    ) -> JobState:
        plan = kernel.planner.plan(call)
        segments = [shared_segment(array) for array in arrays]
        kinds = tuple[Kind, ...](
            [
                "plain" if segment is None else "shared" if array.low % ALIGNMENT else "aligned"
                for array, segment in zip(arrays, segments, strict=True)
            ]
        )
        recipe = self._recipe(kernel, call, plan, kinds, options)
        shares = [Share(worker.device) for worker in self._crew.workers]
        report = Report(kernel.name, plan.strategy, plan.reason, plan.local_size, shares)
        return JobState(recipe, call, arrays, segments, report, timeout, progress, self._engine.post_end)

    def _recipe(self, kernel: Launchable, call: Call, plan: Plan, kinds: tuple[Kind, ...], options: Options) -> Recipe:
        local_bytes = sum([value for value in call.values if type(value) is int])
        key = plan, kinds, options, local_bytes, self._crew.opened
        recipe = self._recipes.get(key)
        if recipe is None:
            if len(self._recipes) >= _MOST_RECIPES:
                self._recipes.clear()
            candidates = self._candidates(kernel.name, options)
            written = kernel.planner.written
            recipe = make_recipe(kernel.unit, kernel.name, written, plan, local_bytes, kinds, options, candidates)
            self._recipes[key] = recipe
        return recipe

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
                worker.device, limits, capacity_of(limits.memory, worker.memory_limit), worker.depth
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


class _Default:
    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._pool: Pool | None = None
        self._starting = threading.Lock()

    def pool(self) -> Pool:
        with self._starting:
            self._pool = self._pool or Pool()
            return self._pool


_default = _Default()


def run(kernel: Launchable, /, *args: Any, global_size: Sizes, **keywords: Unpack[Keywords]) -> Report:
    """`Pool.run` on the default pool, which starts on first use and is closed at exit."""
    return _default.pool().run(kernel, *args, global_size=global_size, **keywords)


def submit(kernel: Launchable, /, *args: Any, global_size: Sizes, **keywords: Unpack[Keywords]) -> Job:
    """`Pool.submit` on the default pool."""
    return _default.pool().submit(kernel, *args, global_size=global_size, **keywords)

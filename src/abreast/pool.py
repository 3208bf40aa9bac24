"""Pools of workers, and the default one."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from abreast.bindings import Bindings
from abreast.errors import DeviceError, DeviceWarning
from abreast.geometry import Box
from abreast.plan.arrays import HostArray
from abreast.plan.call import Call
from abreast.protocol import Setup
from abreast.report import Report
from abreast.resident import Resident, native_copy
from abreast.runtime import discovery
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.future import Job
from abreast.runtime.job import JobState, Progress
from abreast.runtime.launcher import Keywords, Launcher, Sizes
from abreast.runtime.lifetime import Lifetime
from abreast.runtime.matching import Matcher
from abreast.runtime.placement import place
from abreast.runtime.recipe import Launchable, Options, positive_integer
from abreast.runtime.residents.desk import Desk
from abreast.runtime.residents.keeper import Keeper
from abreast.runtime.residents.orders import Launch
from abreast.runtime.supervisor import Worker
from abreast.shared import Shape, checked_form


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
        self._bindings, self._matcher = Bindings(), Matcher(engine, crew)
        self._keeper = Keeper(engine, crew, self._matcher)
        self._own(engine, Lifetime(engine, self._keeper.dismiss, crew.disown))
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

    def put(self, array: ArrayLike) -> Resident:
        """A copy of an array that stays on the devices between launches."""
        return Resident(self._desk(), native_copy(array, "put"), send=True)

    def empty(self, shape: Shape, dtype: DTypeLike = float) -> Resident:
        """A resident whose contents are yet to be written."""
        lengths, element = checked_form(shape, dtype)
        return Resident(self._desk(), np.zeros(lengths, element.newbyteorder("=")), send=False)

    def _run_box(self, kernel: Launchable, call: Call, arrays: list[HostArray], box: Box, check_bounds: bool) -> Report:
        """Runs one chunk of a launch, for a replay."""
        job = self._matcher.job(kernel, call, arrays, Options(None, None, "sample", check_bounds, False), None, False)
        job.recipe = job.recipe.confined_to(box)
        return self._wait_for(job, partial(self._engine.admit, job))

    def _desk(self) -> Desk:
        return Desk(self, self._engine, self._keeper, self._lifetime, len(self._crew.workers))

    def _make_job(
        self,
        kernel: Launchable,
        args: tuple[Any, ...],
        sizes: tuple[Any, Any, Any],
        options: Options,
        timeout: float | None,
        progress: Progress,
    ) -> tuple[JobState, Callable[[], None]]:
        call, arrays, stores = self._bindings.bind(self, kernel, args, sizes)
        job = self._matcher.job(kernel, call, arrays, options, timeout, progress)
        if stores:
            return job, partial(self._keeper.take, Launch(job, kernel, stores))
        return job, partial(self._keeper.pass_on, job, kernel)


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

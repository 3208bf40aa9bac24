"""What every kind of pool does with a call: check it, make it a job, and hand it to the engine."""

from __future__ import annotations

import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real
from types import TracebackType
from typing import Any, Self, SupportsIndex, TypedDict, Unpack

from abreast.errors import ArgumentError, DeviceWarning, JobStopped
from abreast.plan.events import Verify
from abreast.report import Report
from abreast.runtime.engine import Engine
from abreast.runtime.future import Job
from abreast.runtime.job import JobState, Progress
from abreast.runtime.lifetime import Lifetime
from abreast.runtime.recipe import Launchable, Options

Sizes = SupportsIndex | Sequence[SupportsIndex]


class Keywords(TypedDict, total=False):
    local_size: Sizes | None
    global_offset: Sizes | None
    devices: object
    max_chunk: int | None
    timeout: float | None
    verify: Verify
    check_bounds: bool
    reproducible: bool
    progress: Progress


class Launcher(ABC):
    """The base of `Pool` and `ClusterPool`. Threads may share one."""

    _engine: Engine
    _lifetime: Lifetime

    def run(self, kernel: Launchable, /, *args: Any, global_size: Sizes, **keywords: Unpack[Keywords]) -> Report:
        """Runs a kernel over its arguments, which it updates in place, and waits.

        Sizes are an int, or a tuple with dimension 0 first. The keywords are:

        - `local_size` and `global_offset`, as in OpenCL
        - `devices`: only these of the pool's
        - `max_chunk`: the most work-items in a chunk
        - `timeout`: seconds from the job's start
        - `verify`: `"sample"` (the default), `"full"` or `"off"`
        - `check_bounds=False`, for a kernel that over-reads on purpose
        - `reproducible=True` keeps the job to one model of device
        - `progress`: `True` for a bar, `False` for none, or a function of `done, total`
        """
        return self._wait_for(*self._job(kernel, args, global_size, **keywords))

    def submit(self, kernel: Launchable, /, *args: Any, global_size: Sizes, **keywords: Unpack[Keywords]) -> Job:
        """Like `run`, but returns at once. The arrays are the job's until it is done."""
        job, admit = self._job(kernel, args, global_size, **keywords)
        job.future._loop = self._engine.loop
        self._engine.loop.hand_in(admit, idle=not self._engine.jobs)
        if self._lifetime.closed:
            self._withdraw(job)
        return job.future

    def close(self) -> None:
        """Waits for the jobs that were submitted, and ends the workers."""
        self._close(stop=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        """Closes the pool. After an exception it stops the jobs rather than wait for them."""
        self._close(stop=kind is not None)

    def _close(self, stop: bool) -> None:
        self._lifetime.close(lambda jobs: stop)
        for incident in self._engine.take_unclaimed():
            warnings.warn(incident.message, DeviceWarning, stacklevel=3)

    def _own(self, engine: Engine, lifetime: Lifetime) -> None:
        self._engine, self._lifetime = engine, lifetime
        weakref.finalize(self, lifetime.close_soon).atexit = False

    @abstractmethod
    def _make_job(
        self,
        kernel: Launchable,
        args: tuple[Any, ...],
        sizes: tuple[Any, Any, Any],
        options: Options,
        timeout: float | None,
        progress: Progress,
    ) -> tuple[JobState, Callable[[], None]]:
        """The job, and what admits it on the loop. `sizes` is the global size, the local size and the offset."""

    def _wait_for(self, job: JobState, admit: Callable[[], None]) -> Report:
        job.waited_for = True
        try:
            self._engine.loop.lend(admit, lambda: job.settled)
            if self._lifetime.closed:
                self._withdraw(job)
            return job.future.result()
        except BaseException:
            if not job.future.cancelled():  # After Ctrl-C, the arrays are the job's until it has ended.
                if not job.delivered:
                    self._engine.loop.post(partial(self._interrupt, job, admit))
                job.future.exception()
            raise

    def _withdraw(self, job: JobState) -> None:
        """Another thread has closed the pool since the call was checked, and the loop may never see the job."""
        if job.future.cancel():
            self._lifetime.check_open()

    def _interrupt(self, job: JobState, admit: Callable[[], None]) -> None:
        if not job.over and job.id not in self._engine.jobs:  # Ctrl-C came before it was even posted.
            admit()
        self._engine.end(job, JobStopped("The job was interrupted."))

    def _job(
        self,
        kernel: Launchable,
        args: tuple[Any, ...],
        global_size: Sizes,
        *,
        local_size: Sizes | None = None,
        global_offset: Sizes | None = None,
        devices: object = None,
        max_chunk: int | None = None,
        timeout: float | None = None,
        verify: Verify = "sample",
        check_bounds: bool = True,
        reproducible: bool = False,
        progress: Progress = None,
        **unknown: object,
    ) -> tuple[JobState, Callable[[], None]]:
        self._lifetime.check_open()
        if unknown:
            raise TypeError(
                f"There is no keyword {next(iter(unknown))!r}. A kernel's arguments go by position, and the keywords "
                f"are global_size, {', '.join(Keywords.__annotations__)}."
            )
        if not hasattr(type(kernel), "binder"):
            raise ArgumentError(f"The first argument is {kernel!r:.80}, but must be a kernel, such as program.saxpy.")
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise ArgumentError(f"{kernel.name}: timeout is {timeout!r}, but must be a number of seconds above 0.")
        if progress is not None and not isinstance(progress, bool) and not callable(progress):
            raise ArgumentError(f"{kernel.name}: progress is {progress!r}, but must be True, False or a function.")
        if devices is not None:
            devices = tuple(devices) if isinstance(devices, Iterable) and not isinstance(devices, str) else (devices,)
        options = Options(devices, max_chunk, verify, bool(check_bounds), bool(reproducible))
        if max_chunk is not None or verify != "sample":
            options = options.checked(kernel.name)
        return self._make_job(kernel, args, (global_size, local_size, global_offset), options, timeout, progress)

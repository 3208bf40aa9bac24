"""Leaves nothing behind, however a pool ends: closed, dropped, at exit, or inherited by a forked child."""

from __future__ import annotations

import atexit
import mmap
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from abreast.errors import JobStopped, PoolClosed
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState
from abreast.runtime.segments import bases_of

_open: set[Lifetime] = set()


class Lifetime:
    """Holds no reference to the pool itself, so that a pool that is dropped can be closed."""

    def __init__(
        self, engine: Engine, dismiss: Callable[[], Coroutine[Any, None, None]], disown: Callable[[], None]
    ) -> None:
        """`dismiss` ends the crew. `disown` closes a forked child's copies of its descriptors."""
        self.closed = self.inherited = False
        self._engine, self._dismiss, self._disown = engine, dismiss, disown
        self.ended = threading.Event()
        _open.add(self)

    def check_open(self) -> None:
        if self.inherited:
            raise PoolClosed("This pool belongs to the parent process. A forked child must make a pool of its own.")
        if self.closed:
            raise PoolClosed("The pool is closed, and its residents with it. Make a new one.")

    def close_soon(self) -> None:
        """Closes once every job is done. Safe in a finalizer."""
        if not self.closed:
            self.closed = True
            self._engine.loop.post(lambda: self._engine.loop.detach(self._wind_up()))

    def close(self, should_stop: Callable[[list[JobState]], bool]) -> None:
        """Stops the jobs or waits for them, and then waits for the workers to end."""
        if self.inherited:
            return
        try:
            self._stop_jobs(should_stop)
            self.close_soon()
            self.ended.wait()
        except BaseException:
            self._stop_jobs(lambda jobs: True)
            raise
        self._engine.loop.join()
        self._engine.callback_threads.join()

    def _stop_jobs(self, should_stop: Callable[[list[JobState]], bool]) -> None:
        def stop() -> None:
            if should_stop(jobs := list(self._engine.jobs.values())):
                for job in jobs:
                    self._engine.end(job, JobStopped("The pool was closed before the job was done."))

        self._engine.loop.post(stop)

    async def _wind_up(self) -> None:
        engine = self._engine
        try:
            await engine.idle()
            engine.closed = True
            await self._dismiss()
            await engine.idle()
        finally:
            engine.callback_threads.close()
            engine.loop.stop()
            _open.discard(self)
            self.ended.set()

    def _leave_to_parent(self) -> None:
        self.closed = self.inherited = True
        self._engine.loop.close_descriptors()
        self._disown()


def _outlives_program(job: JobState) -> bool:
    """Whether anybody could tell, once the program has ended, that the job was cut short."""
    if job.future._has_callbacks or "printf" in job.recipe.signature.features:
        return True
    written = [job.arrays[index].owner for index in job.recipe.outputs]
    return any(isinstance(base, mmap.mmap) for array in written for base in bases_of(array))


@atexit.register
def _close_all() -> None:
    for lifetime in list(_open):
        # Any job may feed one that matters, so it is all or none.
        lifetime.close(lambda jobs: not any(map(_outlives_program, jobs)))


def _disown_all() -> None:
    while _open:
        _open.pop()._leave_to_parent()


os.register_at_fork(after_in_child=_disown_all)

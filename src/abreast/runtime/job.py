"""A job as its caller sees it, and as the engine keeps it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol

from abreast.errors import JobStopped
from abreast.plan.arrays import Bytes, HostArray
from abreast.plan.call import Call, View
from abreast.plan.events import Run
from abreast.plan.ordering import Ticket, Touch
from abreast.report import Report
from abreast.runtime.loop import Loop, Promise, Timer
from abreast.runtime.process import Reply, new_number
from abreast.runtime.recipe import Recipe
from abreast.runtime.segments import Segment

if TYPE_CHECKING:
    from abreast.runtime.delivery import Meter
    from abreast.runtime.trip import Trip

Progress = Callable[[int, int], object] | bool | None


class Job(Future[Report]):
    """One launch under way. It can be awaited, and its arrays are its own until it is done."""

    _heard = False  # Its caller knows that it failed.
    _cause: Job | None = None  # The earlier job whose failure this one passes on.
    _loop: Loop | None = None  # to borrow while waiting

    def __init__(self, end: Callable[[BaseException], None]) -> None:
        super().__init__()
        self._end: Callable[[BaseException], None] | None = end
        self._has_callbacks = False

    def cancel(self) -> bool:
        """Withdraws a job that has not started, and says whether it could. Jobs behind it still run."""
        cancelled = super().cancel()
        if cancelled:
            self.stop()
        return cancelled

    def stop(self) -> None:
        """Ends the job with `JobStopped` within a second, unless it is done by then. Returns at once."""
        self._heard = True
        if end := self._end:
            end(JobStopped("The job was stopped."))

    def result(self, timeout: float | None = None) -> Report:
        try:
            if timeout is None and (loop := self._loop) is not None:
                loop.lend(None, lambda: self._loop is None)
            return super().result(timeout)
        except BaseException:
            if self.done() and not self.cancelled():
                self.exception()
            raise

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._heard = (self._cause or self)._heard = True
        return error

    def add_done_callback(self, fn: Callable[[Future[Report]], object]) -> None:
        with self._condition:
            self._has_callbacks = True
        super().add_done_callback(fn)

    def __await__(self) -> Generator[Any, None, Report]:
        import asyncio

        return asyncio.wrap_future(self).__await__()


class Steward(Protocol):
    """Runs a job in the scheduler's stead."""

    def wake(self) -> None:
        """The job is unblocked, or has settled."""

    def ended(self, job: JobState) -> None: ...


class JobState:
    """Belongs to the loop once it has been posted."""

    # Most jobs never change these, and a small launch can't afford to set them all.
    ticket: Ticket[JobState]
    steward: Steward | None = None
    holds = 0  # The steward's reasons why it can't settle yet.
    quiet = False  # Its caller passes on what it printed, and its incidents.
    replays = False  # It only restores residents, and has no caller.
    stands_for = 1  # jobs, with those like it that the scheduler never saw
    hurried = False  # It was launched without the scheduler,
    under_way: tuple[Trip, Reply] | None = None  # which is now to adopt that launch.
    unblocked = False
    scheduled = False
    running = False  # The future can no longer be cancelled.
    over = False  # Its outcome is decided,
    settled = False  # nothing will write to its arrays any more,
    delivered = False  # and the caller has been told.
    cancelled = False
    error: BaseException | None = None
    timer: Timer | None = None
    meter: Meter | None = None
    done_items = 0
    printed: tuple[()] | list[tuple[int, bytes]] = ()  # by the chunk's first unit
    originals: dict[int, Promise[Bytes]] | None = None  # of merged arrays, from before any commit
    merging: threading.Lock | None = None

    def __init__(
        self,
        recipe: Recipe,
        call: Call,
        arrays: Sequence[HostArray],
        segments: Sequence[Segment | None],
        report: Report,
        timeout: float | None,
        progress: Progress,
        end: Callable[[JobState, BaseException], None],
    ) -> None:
        self.id = new_number()
        self.recipe, self.call, self.arrays, self.segments = recipe, call, arrays, segments
        self.report, self.timeout, self.progress = report, timeout, progress
        self.future = Job(lambda error: end(self, error))
        self.attempts: set[Attempt] = set()
        self.changed: set[int] = set()

    def touches(self) -> list[Touch]:
        uses = self.recipe.plan.uses
        return [(each.low, each.high, use.written) for each, use in zip(self.arrays, uses, strict=True) if each.nbytes]

    def changed_parameters(self) -> tuple[str, ...]:
        recipe = self.recipe
        return tuple(
            parameter.name
            for index, (parameter, value) in enumerate(zip(recipe.signature.parameters, self.call.values, strict=True))
            if isinstance(value, View) and value.array in self.changed and index in recipe.written
        )

    def note_printed(self, start: int, text: bytes) -> None:
        if not isinstance(self.printed, list):
            self.printed = []
        self.printed.append((start, text))


class Attempt:
    """One run of one chunk, from the scheduler's `Run` until nothing of it is left."""

    moot = False  # Another attempt has won, or the job is over: whatever this one finds is ignored.
    busy = 0  # launches and commits under way
    writing: Promise[Any] | None = None  # for a launch that writes straight to an array
    suspected = False  # It was so late that the job waits to learn whether its worker hangs.
    with_witness = False  # Its own worker has answered, and it waits for another.
    trip: Trip | None = None  # its latest launch on this machine
    wins: bool | None = None
    verdict: Promise[None] | None = None

    def __init__(self, run: Run, job: JobState) -> None:
        self.run, self.job = run, job
        self.number = new_number()  # Batches that were sent before it have lower numbers.

    def rivals(self) -> list[Attempt]:
        start, stop = self.run.start, self.run.stop
        return [
            each for each in self.job.attempts if each.run.start < stop and start < each.run.stop and each is not self
        ]


class Retry(Exception):
    """The attempt has no result, and its chunk must run again."""

    def __init__(self, shrink: bool = False) -> None:
        self.shrink = shrink

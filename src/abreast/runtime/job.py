"""A job as the engine keeps it, and its attempts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from abreast.plan.arrays import Bytes, HostArray
from abreast.plan.call import Call, View
from abreast.plan.events import Run
from abreast.plan.ordering import Ticket, Touch
from abreast.report import Report
from abreast.runtime.future import Job
from abreast.runtime.loop import Promise, Timer
from abreast.runtime.process import Reply, new_number
from abreast.runtime.recipe import Recipe
from abreast.runtime.segments import Segment

if TYPE_CHECKING:
    from abreast.runtime.delivery import Meter
    from abreast.runtime.trip import Trip

Progress = Callable[[int, int], object] | bool | None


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
    waited_for = False  # Its caller does nothing else meanwhile.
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
        arrays, on_host = self.arrays, self.recipe.on_host
        return [(each.low, each.high, use.written) for index, use in on_host if (each := arrays[index]).nbytes]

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

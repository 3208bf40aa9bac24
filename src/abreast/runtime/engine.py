"""The life of a job: in order behind others, through the scheduler, to its commits, and back to the caller.

    admit ─► (blocked) ─► scheduled ─► running ─► over ─► settled ─► delivered
                                  Run ─► crew.compute ─► Answered ─► Commit ─► result.commit ─► Committed

How a chunk is computed is the crew's affair, so the same engine drives a machine's workers or a cluster's nodes.
"""

from __future__ import annotations

import logging
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Protocol

from abreast.errors import DeviceError, JobStopped, JobTimeout
from abreast.plan import events
from abreast.plan.ordering import Ordering
from abreast.plan.scheduler import Scheduler
from abreast.report import Incident
from abreast.runtime.delivery import Meter, deliver
from abreast.runtime.job import Attempt, JobState, Retry
from abreast.runtime.loop import Loop, Promise
from abreast.runtime.threads import Threads

log = logging.getLogger("abreast")
log.addHandler(logging.NullHandler())

_TICK_SECONDS = 0.025
_GRACE_SECONDS = 0.2  # for a stopped job's chunks to end by themselves, which spares their workers a restart
_BAR_AFTER_SECONDS = 0.5
_MOST_CALLBACK_THREADS = 32


class Result(Protocol):
    """A chunk's outputs, checked and not yet in the arrays."""

    items: int
    printed: bytes
    seconds: tuple[float, float, float]  # as in `events.Answered`

    async def commit(self) -> None:
        """May raise `Retry`."""

    def release(self) -> None: ...


class Crew(Protocol):
    async def compute(self, attempt: Attempt) -> Result:
        """Raises `Retry`, or the error that ends the job."""

    def is_queued(self, attempt: Attempt) -> bool:
        """Whether it still waits behind another job's work."""

    def replace(self, worker: int, job: JobState, hung: bool) -> None:
        """Carries out `events.Replace`."""

    def abort(self, job: JobState) -> None:
        """Ends by force what the job still runs."""

    def forget(self, job: JobState) -> None:
        """Frees what was kept for a job."""

    def explain_stranding(self, job: JobState) -> Exception: ...


class Engine:
    """Belongs to the loop, but for `post_end` and `take_unclaimed`."""

    crew: Crew

    def __init__(self) -> None:
        self.loop = Loop(self._on_bug)
        self.jobs: dict[int, JobState] = {}
        self.unclaimed: deque[Incident] = deque()  # Incidents that no job saw. The next to end reports them.
        self.closed = False
        self.shortcut: Callable[[JobState], bool] = lambda job: False  # May run a job without the scheduler.
        self.callback_threads = Threads("abreast-callback", _MOST_CALLBACK_THREADS)
        self._scheduler = Scheduler()
        self._ordering = Ordering[JobState]()
        self._attempts: dict[int, Attempt] = {}
        self._ticking = False
        self._idle: Promise[None] | None = None

    def admit(self, job: JobState) -> None:
        self.jobs[job.id] = job
        job.ticket = self._ordering.add(job, job.touches())
        if self.closed:
            self.end(job, JobStopped("The pool was closed."))
        elif not job.ticket.blockers:
            self._unblock(job)

    def post_end(self, job: JobState, error: BaseException) -> None:
        self.loop.post(partial(self.end, job, error))

    def end(self, job: JobState, error: BaseException | None = None) -> None:
        """Decides a job's outcome. The first decision stands."""
        if job.over or job.id not in self.jobs:
            return
        self._mark_running(job)
        job.over, job.error = True, error
        if job.timer is not None:
            job.timer.cancel()
        for attempt in job.attempts:
            attempt.moot = True
        if error is not None:
            if job.scheduled:
                self.tell(events.Dropped(job.id))
            if job.attempts or job.hurried:
                self.loop.later(_GRACE_SECONDS, partial(self.crew.abort, job))
        if job.steward is not None:
            job.steward.ended(job)
        self.settle(job)

    def schedule(self, job: JobState) -> None:
        work = job.recipe.work
        if work.start == work.stop:
            return self.end(job)
        job.scheduled = True
        return self.tell(events.Submitted(job.id, work, job.stands_for))

    def begin(self, job: JobState) -> bool:
        """Marks a job as running, unless it has been cancelled."""
        self._mark_running(job)
        if job.cancelled:
            self.end(job, JobStopped("The job was cancelled."))
        return not job.over

    def start_clock(self, job: JobState) -> None:
        if job.timeout is not None and job.timer is None and not job.over:
            error = JobTimeout(f"{job.report.kernel} did not finish within its timeout of {job.timeout:g} s.")
            job.timer = self.loop.later(job.timeout, partial(self.end, job, error))

    @staticmethod
    def count(job: JobState, worker: int, start: int, result: Result) -> None:
        """Notes a chunk that has been committed."""
        share = job.report.shares[worker]
        share.chunks += 1
        share.items += result.items
        job.done_items += result.items
        if result.printed and not job.replays:
            job.note_printed(start, result.printed)
        if job.meter is not None:
            job.meter.update()

    def idle(self) -> Promise[None]:
        """Kept when no job is left."""
        if self._idle is None or self._idle.done:
            self._idle = Promise(self.loop)
        if not self.jobs:
            self._idle.keep(None)
        return self._idle

    def record(self, incident: Incident) -> None:
        log.warning("%s", incident.message)
        self.unclaimed.append(incident)

    def take_unclaimed(self) -> list[Incident]:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self.unclaimed.popleft())
        return taken

    def claim(self, job: JobState, incident: Incident) -> None:
        if not job.settled and not any(each is incident for each in job.report.incidents):
            job.report.incidents.append(incident)
            with suppress(ValueError):
                self.unclaimed.remove(incident)

    def tell(self, event: events.Event) -> None:
        for command in self._scheduler.handle(event, monotonic()):
            if type(command) is events.Run:
                self._run(command)
            elif isinstance(command, events.Commit | events.Discard):
                self._decide(self._attempts[command.attempt], type(command) is events.Commit)
            elif job := self.jobs.get(command.job):
                if type(command) is events.Complete:
                    self.end(job)
                elif type(command) is events.Stranded:
                    job.scheduled = False
                    self.end(job, self.crew.explain_stranding(job))
            if type(command) is events.Replace:
                for job in {each.job for each in self._attempts.values() if each.job.id == command.job}:
                    self.crew.replace(command.worker, job, command.hung)

    def _unblock(self, job: JobState) -> None:
        if job.over:
            return
        job.unblocked, job.report.started = True, monotonic()
        if job.progress:
            job.meter = Meter(job, self.callback_threads)
        if job.steward is not None:
            job.steward.wake()
        elif not self.shortcut(job):
            self.schedule(job)

    @staticmethod
    def _mark_running(job: JobState) -> None:
        if not job.running:
            job.running = True
            job.cancelled = not job.future.set_running_or_notify_cancel()

    def _run(self, run: events.Run) -> None:
        job = self.jobs[run.job]
        attempt = self._attempts[run.attempt] = Attempt(run, job)
        attempt.moot = job.over
        job.attempts.add(attempt)
        job.report.retries += run.retry
        if run.overdue:
            for rival in attempt.rivals():
                rival.suspected = not self.crew.is_queued(rival)
        if job.timeout is not None and not self.crew.is_queued(attempt):
            self.start_clock(job)
        self.loop.detach(self._attend(attempt))
        if not self._ticking:
            self._ticking = True
            self.loop.later(_TICK_SECONDS, self._tick)

    async def _attend(self, attempt: Attempt) -> None:
        job, number = attempt.job, attempt.run.attempt
        outcome: events.Event | None = None
        try:
            if not self.begin(job) or attempt.moot:
                raise Retry
            result = await self.crew.compute(attempt)
            try:
                self.tell(events.Answered(number, *result.seconds))
                if attempt.wins is None:
                    attempt.verdict = Promise(self.loop)
                    await attempt.verdict
                if attempt.wins:
                    await self._commit(attempt, result)
                    outcome = events.Committed(number)
            finally:
                result.release()
        except Retry as retry:
            outcome = events.Failed(number, retry.shrink)
        except Exception as error:
            outcome = events.Failed(number)
            if not attempt.moot:
                self.end(job, error)
        attempt.moot = True
        job.attempts.remove(attempt)
        del self._attempts[number]
        if outcome is not None:
            self.tell(outcome)
        self.settle(job)

    @staticmethod
    def _decide(attempt: Attempt, wins: bool) -> None:
        attempt.wins = wins
        if attempt.verdict is not None:
            attempt.verdict.keep(None)
        if wins and len(attempt.job.attempts) > 1:
            for rival in attempt.rivals():
                rival.moot = True

    async def _commit(self, attempt: Attempt, result: Result) -> None:
        job = attempt.job
        if attempt.run.scratch:
            for rival in attempt.rivals():
                if rival.writing is not None:  # It could yet scribble over what is committed.
                    await self.loop.within(float("inf"), rival.writing)
        if job.over:
            raise Retry
        attempt.busy += 1
        try:
            await result.commit()
        finally:
            attempt.busy -= 1
        self.count(job, attempt.run.worker, attempt.run.start, result)

    def settle(self, job: JobState) -> None:
        """Hands a job back if it is over, and nothing can write to its arrays any more."""
        if not job.over or job.settled or job.holds:
            return
        if job.attempts and any([each.busy and (job.error or each.suspected) for each in job.attempts]):
            return
        job.settled = True
        report = job.report
        report.seconds = monotonic() - report.started if report.started else 0.0
        if self.unclaimed and not job.cancelled and not job.replays:
            report.incidents += self.take_unclaimed()
        self.crew.forget(job)
        if job.steward is not None:
            job.steward.wake()
        deliver(job, self.callback_threads, self._make_way, self.loop.post)

    def _make_way(self, job: JobState) -> None:
        """Lets the jobs behind a delivered one start, or fails those that needed what it was to write."""
        del self.jobs[job.id]
        if job.error is not None and not job.cancelled:
            for follower in list(self._ordering.behind(job.ticket)):
                error = JobStopped(
                    f"{follower.report.kernel} did not run, because it uses memory that an earlier job "
                    f"({job.report.kernel}) failed to write: {job.error}"
                )
                error.__cause__ = job.error
                self.end(follower, error)
        # One that ended while it was blocked keeps its place, since it stands for its blockers to those behind it.
        leaving = [] if job.ticket.blockers else [job]
        while leaving:
            ticket = leaving.pop().ticket
            for freed in self._ordering.remove(ticket):
                if not freed.over:
                    self.loop.ready.append(partial(self._unblock, freed))
                elif freed.id not in self.jobs:
                    leaving.append(freed)
            del ticket.job  # Ends a cycle, so that the arrays are let go of at once.
        if not self.jobs and self._idle is not None:
            self._idle.keep(None)

    def _tick(self) -> None:
        self._ticking = bool(self._attempts)
        if not self._ticking:
            return
        self.loop.later(_TICK_SECONDS, self._tick)
        now = monotonic()
        for attempt in list(self._attempts.values()):
            job = attempt.job
            if job.timeout is not None and not self.crew.is_queued(attempt):
                self.start_clock(job)
            if job.over:
                self.settle(job)
            elif job.progress is None and now - job.report.started > _BAR_AFTER_SECONDS:
                job.progress = sys.stderr is not None and sys.stderr.isatty()
                if job.progress:
                    job.meter = Meter(job, self.callback_threads)
                    job.meter.update()
        self.tell(events.Tick())

    def _on_bug(self, bug: Exception) -> None:
        """Nobody may be left waiting for an answer that will never come."""
        log.error("Internal error", exc_info=bug)
        for job in list(self.jobs.values()):
            error = DeviceError(f"abreast itself failed, and gave up on {job.report.kernel}: {bug!r}")
            error.__cause__ = bug
            self.loop.ready.append(partial(self.end, job, error))

"""The short way for launches so quick that scheduling them would cost about as much as running them.

A job like one that has just run quickly goes straight to the same worker, in a shuttle. If it is late, or its answer
is anything but plain success, the scheduler adopts it, and from there it is an attempt like any other.

Its copies hold up the loop. So a job that is not light goes this way only from `run`, and in an idle pool.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from abreast.plan import events
from abreast.plan.layout import Layout
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState
from abreast.runtime.process import Reply
from abreast.runtime.recipe import Recipe
from abreast.runtime.ring import FULL_SLOT
from abreast.runtime.shuttle import Shuttle
from abreast.runtime.station import Station
from abreast.runtime.trip import Trip

_QUICK_SECONDS = 500e-6
_BYTES_A_SECOND = 20e9  # for a kernel that reaches its arrays across the link
_LATE_SECONDS = 0.05  # Several of the GIL's turns, which a busy caller makes the loop wait for.
_LONG_WAY_EVERY = 64  # So that the scheduler still samples such jobs, and may think better of its choice of worker.
_MOST_SHUTTLES = 24
_MOST_LINES = 256


@dataclass(slots=True)
class _Line:
    """Where the jobs of one recipe go."""

    worker: int
    station: Station
    layout: Layout
    countdown: int = _LONG_WAY_EVERY
    under_way: int = 0
    waiting: deque[JobState] = field(default_factory=deque)


class Express:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lines: dict[Recipe, _Line] = {}
        self._sent: dict[JobState, tuple[_Line, Shuttle, Reply, float]] = {}
        self._watching = False

    def knows(self, recipe: Recipe) -> bool:
        return recipe in self._lines

    def learn(self, recipe: Recipe, worker: int, trip: Trip) -> None:
        """Hears of a whole job that went the long way."""
        line = self._lines.get(recipe)
        if not trip.layout.is_staged or trip.layout.slot_bytes > FULL_SLOT or _slowness(trip) > 1:
            self._close(recipe)
        elif line is None:
            if len(self._lines) >= _MOST_LINES:
                self._close(next(iter(self._lines)))
            self._lines[recipe] = _Line(worker, trip.station, trip.layout)
        elif not line.under_way:
            line.worker, line.station, line.layout = worker, trip.station, trip.layout

    def take(self, job: JobState) -> bool:
        line = self._lines.get(job.recipe)
        if line is None or job.timeout is not None:
            return False
        if not line.layout.is_light and (len(self._engine.jobs) > 1 or not job.waited_for):
            return False
        if line.under_way >= _MOST_SHUTTLES:
            line.waiting.append(job)
            return True
        return self._send(line, job)

    def _send(self, line: _Line, job: JobState) -> bool:
        station = line.station
        line.countdown = (line.countdown or _LONG_WAY_EVERY) - 1
        if not line.countdown:
            job.stands_for = _LONG_WAY_EVERY
        if not line.countdown or station.slow_launches or station.gate is not None or not station.process.alive:
            return False
        if self._engine.begin(job):
            share = job.report.shares[line.worker]
            shuttle = Shuttle.hire(station, job, line.layout, share)
            reply, job.hurried = shuttle.depart(job, share), True
            line.under_way += 1
            self._sent[job] = line, shuttle, reply, monotonic()
            reply.then(partial(self._arrive, job))
            if not self._watching:
                self._watching = True
                self._engine.loop.later(_LATE_SECONDS, self._watch)
        return True

    def _arrive(self, job: JobState) -> None:
        if job not in self._sent:
            return
        line, shuttle, reply, _ = self._sent[job]
        if job.over:
            shuttle.release()
        else:
            if not shuttle.has_succeeded(reply):
                self._hand_over(job)
                return
            shuttle.receive(reply.value)
            shuttle.commit_now()
            self._engine.count(job, line.worker, 0, shuttle)
            if _slowness(shuttle) > 2:
                line.countdown = 1
            shuttle.dismiss()
        del self._sent[job]
        self._engine.end(job)
        line.under_way -= 1
        while line.waiting and line.under_way < _MOST_SHUTTLES:
            if not (job := line.waiting.popleft()).over and not self._send(line, job):
                self._engine.schedule(job)

    def _hand_over(self, job: JobState) -> None:
        line, shuttle, reply, since = self._sent.pop(job)
        line.under_way -= 1
        job.under_way, job.scheduled = (shuttle, reply), True
        self._engine.tell(events.Adopted(job.id, job.recipe.work, line.worker, since))
        self._close(job.recipe)

    def _close(self, recipe: Recipe) -> None:
        if line := self._lines.pop(recipe, None):
            while line.waiting:
                if not (job := line.waiting.popleft()).over:
                    self._engine.schedule(job)

    def _watch(self) -> None:
        late = monotonic() - _LATE_SECONDS
        for job in [job for job, (*_, since) in self._sent.items() if since < late and not job.over]:
            self._hand_over(job)
        self._watching = bool(self._sent)
        if self._watching:
            self._engine.loop.later(_LATE_SECONDS, self._watch)


def _slowness(trip: Trip) -> float:
    """The kernel's time, over the most that counts as quick."""
    return trip.seconds[0] / (_QUICK_SECONDS + trip.layout.slot_bytes / _BYTES_A_SECOND)

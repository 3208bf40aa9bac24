"""The orders that have been sent to the devices and not yet retired, and the log that they retire into."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any

from abreast.runtime.engine import Engine
from abreast.runtime.loop import Promise
from abreast.runtime.process import Process
from abreast.runtime.recipe import Recipe
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.flight import Flight
from abreast.runtime.residents.lane import Abandoned
from abreast.runtime.residents.orders import Entry, Launch, Log, Remove, Replay, Set
from abreast.runtime.residents.store import Store

WINDOW_LAUNCHES = 48
_WINDOW_BYTES = 256 << 20
_WATCH_SECONDS = 0.05
_OVERDUE_SECONDS, _OVERDUE_FACTOR = 3.0, 20

Sent = Launch | Set | Remove


class Pipeline:
    """Whatever waits here raises on a setback, and the keeper then starts over."""

    def __init__(
        self,
        engine: Engine,
        depot: Depot,
        on_landed: Callable[[Flight], None],
        estimate: Callable[[Launch, float], float],
    ) -> None:
        """`estimate` gives the seconds that a launch should take, or 0, from the seconds that it has taken so far."""
        self.sent: deque[Sent] = deque()
        self.log = Log()
        self.needs_checkpoint = False
        self.spoilt = False  # A launch that was sent must not count.
        self._engine, self._depot, self._on_landed, self._estimate = engine, depot, on_landed, estimate
        self._slot_bytes = 0
        self._durations: dict[Recipe, tuple[object, float]] = {}  # of the last launch, with its arguments
        self._first_since = 0.0
        self._watching = False
        self._news: Promise[None] | None = None

    def has_room(self) -> bool:
        return len(self.sent) < WINDOW_LAUNCHES and self._slot_bytes < _WINDOW_BYTES

    def send(self, launch: Launch, stores: Mapping[int, Store], flight: Flight, ahead: Iterable[Promise[Any]]) -> None:
        launch.flight = flight
        launch.job.holds += 1
        self.sent.append(launch)
        flight.depart(launch.job, stores, ahead, self.wake)
        self._slot_bytes += flight.slot_bytes
        if len(self.sent) == 1:
            self._note_first()

    def wake(self) -> None:
        if self._news is not None:
            self._news.keep(None)
            self._news = None

    def can_retire(self) -> bool:
        if self.spoilt:
            raise Abandoned
        if not self.sent:
            return False
        return type(first := self.sent[0]) is not Launch or first.flight is None or first.flight.has_news

    async def advance(self) -> None:
        """Retires the first order if it is ready, or else waits for any news."""
        await (self.retire() if self.can_retire() else self.news())

    async def retire(self) -> None:
        first = self.sent[0]
        if isinstance(first, Launch):
            await self._land(first)
        elif self.log.entries or isinstance(first, Set):
            self.log.entries.append(first)
            self.log.nbytes += first.store.nbytes
        self.sent.popleft()
        self.needs_checkpoint = self.log.is_long(self._depot.nbytes)
        if self.sent:
            self._note_first()

    def news(self) -> Promise[None]:
        if not self._watching:
            self._watching = True
            self._engine.loop.later(_WATCH_SECONDS, self._watch)
        self._news = Promise(self._engine.loop)
        return self._news

    async def drain(self) -> None:
        while self.sent:
            await self.advance()
        if self.spoilt or self._depot.is_damaged():
            raise Abandoned

    async def checkpoint(self) -> None:
        await self.drain()
        started = monotonic()
        await self._depot.checkpoint()
        self.log, self.needs_checkpoint = Log(monotonic() - started), False

    def call_off(self) -> None:
        for launch in self.sent:
            if isinstance(launch, Launch) and launch.flight is not None:
                launch.flight.call_off()

    def take_back(self) -> tuple[list[Entry], list[Sent]]:
        """Empties the log and the pipeline, once the devices have finished with what was sent."""
        entries, sent = self.log.entries, list(self.sent)
        self.log, self._slot_bytes, self.spoilt, self.needs_checkpoint = Log(), 0, False, False
        self.sent.clear()
        self._durations.clear()
        for launch in sent:
            if isinstance(launch, Launch) and launch.flight is not None:
                launch.flight.release()
                launch.flight = None
                launch.job.report.retries += not launch.job.over
                launch.job.holds -= 1
                self._engine.settle(launch.job)
        return entries, sent

    async def _land(self, launch: Launch) -> None:
        job, flight, log, recipe = launch.job, launch.flight, self.log, launch.job.recipe
        assert flight is not None
        flight.raise_failure()
        inputs = {}
        for index, use in recipe.on_host if recipe.changes_residents else ():
            if use.read:
                inputs[index] = await self._depot.duplicate(job.arrays[index])
                log.nbytes += inputs[index].nbytes
        await flight.commit(self._engine)
        launch.flight = None
        job.changed.update(recipe.outputs)
        seconds = monotonic() - self._first_since
        if recipe.changes_residents:
            log.entries.append(Replay(launch.kernel, job.call, recipe.options, inputs, launch.kept()))
            log.seconds += seconds
        for index, store in launch.borrowed.items():
            store.reset(job.arrays[index])
            log.entries.append(Set(store, store.home))
            log.nbytes += store.nbytes
        if len(self._durations) > WINDOW_LAUNCHES:
            self._durations.clear()
        self._durations[recipe] = job.call.values, seconds
        self._slot_bytes -= flight.slot_bytes
        self._on_landed(flight)
        job.holds -= 1
        if job.over:
            self._engine.settle(job)  # It ended early, and only this hold kept it.
        else:
            self._engine.end(job)

    def _note_first(self) -> None:
        self._first_since = monotonic()
        if type(first := self.sent[0]) is Launch:
            self._engine.start_clock(first.job)

    def _watch(self) -> None:
        """Sends home a launch that is far later than it has any reason to be. There, no deadline applies."""
        self._watching = False
        self.wake()
        if self.sent and isinstance(first := self.sent[0], Launch) and first.flight is not None:
            values, seconds = self._durations.get(first.job.recipe, (None, 0.0))
            waited = monotonic() - self._first_since
            if any(self._is_otherwise_busy(lane.station.process) for lane in first.flight.lanes()):
                self._first_since = monotonic()
            elif not self.spoilt:
                expected = seconds if values == first.job.call.values else self._estimate(first, waited)
                if expected and waited > max(_OVERDUE_SECONDS, _OVERDUE_FACTOR * expected):
                    first.overdue, self.spoilt = (first.flight.late_workers(), waited), True

    def _is_otherwise_busy(self, process: Process) -> bool:
        """With a compiler, or with an ordinary job, which the scheduler watches."""
        if process.compiling():
            return True
        for place, reply in enumerate(process.pending.values()):
            job = None if reply.job is None else self._engine.jobs.get(reply.job)
            if job is not None and job.steward is None:
                # No worker is replaced over a batch that is not its oldest, so a decided race is no excuse there.
                return not place or any(each.wins is None and not each.moot for each in job.attempts)
            if not reply.yields and (not place or reply.job is not None):
                return False
        return False

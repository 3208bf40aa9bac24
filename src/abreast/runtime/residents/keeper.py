"""Does what is asked of a pool's residents, in order, and far ahead of the devices' answers.

    queue ── issue ──► sent ── retire ──► log ── checkpoint ──► (forgotten)
      ▲                  │                  │
      └──────────────────┴──────────────────┘ after any setback, from the last checkpoint

Only retiring touches the user's arrays, so whatever was sent can be thrown away. A launch that can't stay on the
devices, or keeps failing there, runs *at home*: as an ordinary job on the host's copies, with all of their safeguards.
"""

from __future__ import annotations

from collections import deque
from time import monotonic

import numpy as np

from abreast.errors import AbreastError, ArgumentError, DeviceError, JobStopped
from abreast.plan.arrays import HostArray
from abreast.plan.residency import stretches
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState, Retry
from abreast.runtime.loop import Promise, gather
from abreast.runtime.matching import ABSENT, Matcher
from abreast.runtime.process import Lost, Refused
from abreast.runtime.recipe import Launchable, Recipe
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.dispatcher import Dispatcher, alone
from abreast.runtime.residents.flight import Flight
from abreast.runtime.residents.lane import Abandoned
from abreast.runtime.residents.orders import Get, Launch, Log, Order, Put, Remove, Replay, Set, stores_of
from abreast.runtime.residents.store import Store

_WINDOW_LAUNCHES = 48
_WINDOW_BYTES = 256 << 20
_MOST_SETBACKS = 2
_WATCH_SECONDS = 0.05
_OVERDUE_SECONDS, _OVERDUE_FACTOR = 3.0, 20
_SETBACKS = Abandoned, Lost, Refused, Retry


class Keeper:
    """Belongs to the loop. To the engine it is the steward of the jobs that it takes."""

    def __init__(self, engine: Engine, crew: LocalCrew, matcher: Matcher) -> None:
        self._engine, self._crew, self._matcher, self._loop = engine, crew, matcher, engine.loop
        self.depot = Depot(engine.loop, crew)
        self._dispatcher = Dispatcher(crew.workers, self.depot)
        self._queue: deque[Order] = deque()
        self._sent: deque[Launch | Set | Remove] = deque()
        self._sent_bytes = 0
        self._log = Log()
        self._launches: dict[JobState, Launch] = {}
        self._durations: dict[Recipe, tuple[object, float]] = {}  # of the last launch, with its arguments
        self._head_since = 0.0
        self._must_start_over = self._dooming = self._watching = self._dismissed = False
        self._news: Promise[None] | None = None
        self._serving: Promise[None] | None = None

    def take(self, order: Order) -> None:
        if self._dismissed:
            return self._engine.admit(order.job) if isinstance(order, Launch) else None
        self._queue.append(order)
        if isinstance(order, Launch):
            self._admit(order)
        for store in stores_of(order):
            if store.failed_writer is not None and not store.failed_writer.delivered:
                self._doom(order, store.failed_writer)
        if self._serving is None:
            self._serving = self._loop.detach(self._serve())
        return self.wake()

    def pass_on(self, job: JobState, kernel: Launchable) -> None:
        """Admits a job that uses no resident."""
        if self.depot.lanes and self.depot.crowds_out(job):
            self.take(Launch(job, kernel, {}))
        else:
            self._engine.admit(job)

    async def dismiss(self) -> None:
        """Ends the crew, once nothing needs it."""
        if self._serving is not None:
            await self._serving
        self._dismissed, self._log = True, Log()
        self.depot.stores.clear()
        await self._crew.dismiss()

    def wake(self) -> None:
        if self._news is not None:
            self._news.keep(None)
            self._news = None

    def ended(self, job: JobState) -> None:
        """Fails whatever needs what a failed launch was to write."""
        launch = self._launches.pop(job)
        self.wake()
        if job.error is None or job.cancelled:
            return
        self._must_start_over |= launch.flight is not None
        for store in launch.written().values():
            store.lost = job.error if job.replays else store.lost
        if self._dooming:
            return
        orders = [*self._sent, *self._queue]
        start = next((place + 1 for place, order in enumerate(orders) if order is launch), len(orders))
        spoilt = set(launch.written().values())
        for store in spoilt:
            store.failed_writer = job
        for order in orders[start:]:
            if isinstance(order, Set):
                spoilt.discard(order.store)
                order.store.failed_writer = None
            elif not spoilt.isdisjoint(stores_of(order)):
                spoilt.update(self._doom(order, job))

    def _doom(self, order: Order, cause: JobState) -> list[Store]:
        """Returns the residents that the order now leaves unwritten."""
        error: AbreastError = JobStopped(
            f"It did not run, because it uses a resident that an earlier job ({cause.report.kernel}) failed to write: "
            f"{cause.error}"
        )
        if cause.replays:
            error = _lost(cause.error)
        error.__cause__ = cause.error
        if isinstance(order, Get) and not order.future.done():
            order.future.set_exception(error)
        if not isinstance(order, Launch):
            return []
        self._dooming = True
        self._engine.end(order.job, error)
        self._dooming = False
        for store in order.written().values():
            store.failed_writer = cause
        return list(order.written().values())

    def _admit(self, launch: Launch) -> None:
        self._launches[launch.job] = launch
        launch.job.steward = self
        self._engine.admit(launch.job)

    async def _serve(self) -> None:
        queue, sent = self._queue, self._sent
        try:
            while queue or sent or self._must_start_over:
                try:
                    if self._can_retire():
                        await self._retire()
                    elif self._log.entries and self._log.is_long(self.depot.nbytes):
                        await self._checkpoint()
                    elif queue and self._can_issue(queue[0]):
                        await self._issue(queue[0])
                    else:
                        await self._wait()
                    if not queue and not sent and self._log.is_long(self.depot.nbytes):
                        await self._checkpoint()
                except _SETBACKS:
                    await self._start_over()
                except Exception as error:
                    self._fail_first(error)
                    await self._start_over()
        finally:
            self._serving = None

    def _fail_first(self, error: Exception) -> None:
        orders = self._sent or self._queue
        if orders and isinstance(first := orders[0], Launch):
            self._engine.end(first.job, error)
        elif self._queue and isinstance(first := self._queue[0], Get | Put) and not first.future.done():
            first.future.set_exception(error)
        else:
            raise error

    def _can_retire(self) -> bool:
        if self._must_start_over:
            raise Abandoned
        if not self._sent:
            return False
        first = self._sent[0]
        return not isinstance(first, Launch) or first.flight is None or first.flight.has_news()

    def _can_issue(self, order: Order) -> bool:
        if isinstance(order, Launch) and not order.job.over:
            return order.job.unblocked and len(self._sent) < _WINDOW_LAUNCHES and self._sent_bytes < _WINDOW_BYTES
        return True

    async def _wait(self) -> None:
        if not self._watching:
            self._watching = True
            self._loop.later(_WATCH_SECONDS, self._watch)
        self._news = Promise(self._loop)
        await self._news

    async def _drain(self) -> None:
        while self._sent:
            await (self._retire() if self._can_retire() else self._wait())
        if self.depot.is_damaged():
            raise Abandoned

    async def _checkpoint(self) -> None:
        await self._drain()
        await self.depot.checkpoint()
        self._log = Log()

    async def _issue(self, order: Order) -> None:
        """Takes the order off the queue only when it is sent or done, so that a setback finds it there."""
        match order:
            case Launch():
                await self._issue_launch(order)
                return
            case Put(store, send, future):
                await self._put(store, send)
                future.set_result(None)
            case Get(store, target, future):
                await self._drain()
                if store.lost is not None and not future.done():
                    future.set_exception(_lost(store.lost))
                if not future.done():
                    await self.depot.fetch(store, stretches.between(0, store.nbytes), target)
                    future.set_result(None)
            case Set(store, home):
                store.reset(home)
                store.lost = None
                self._sent.append(order)
            case Remove(store):
                self.depot.remove(store)
                self._sent.append(order)
        self._queue.popleft()

    async def _put(self, store: Store, send: bool) -> None:
        first_try = store not in self.depot.stores  # After a setback it can wait at home.
        self.depot.add(store)
        if send and first_try:
            await gather(self.depot.spread(store, self._dispatcher.split([*range(len(self._crew.workers))])))

    async def _issue_launch(self, launch: Launch) -> None:
        job = launch.job
        for store in launch.stores.values():
            if store.lost is not None or store not in self.depot.stores:
                self._engine.end(job, _lost(store.lost) if store.lost else ArgumentError("A resident has been closed."))
        if not job.over and self._engine.begin(job):
            if not job.recipe.work.stop:
                self._engine.end(job)
            elif not await self._send(launch):
                await self._run_at_home(launch)
        if launch.flight is None:
            self._queue.popleft()
        elif launch.borrowed:
            await self._drain()

    async def _send(self, launch: Launch) -> bool:
        """Says whether the launch could go to the devices."""
        job, dispatcher = launch.job, self._dispatcher
        if not launch.stores or launch.setbacks >= _MOST_SETBACKS or job.recipe.options.verify == "full":
            return False
        candidates = [*job.recipe.work.most]
        while not (split := dispatcher.split(candidates)):
            if job.over or all(self._crew.workers[index].state == "quarantined" for index in candidates):
                return False
            await (self._retire() if self._can_retire() else self._wait())
        stores = launch.stores
        if len(split) > 1 and job.recipe.plan.strategy != "split":
            uses = job.recipe.plan.uses
            merged = {index: store for index, store in stores.items() if uses[index].merge is not None}
            if job.recipe.plan.strategy == "single" or job.recipe.work.serial:
                split = alone(split)
            elif merged:
                await self._borrow(launch, merged)
                stores = {index: store for index, store in stores.items() if index not in merged}
        if job.recipe.work.serial and any(index not in stores for index in _merged(job.recipe)):
            return False
        while obstacle := dispatcher.obstacle(itinerary := dispatcher.itinerary(job.recipe, stores, split), stores):
            if obstacle == "size":
                return False
            await self._checkpoint()
            dispatcher.make_room(itinerary, stores)
        if job.over:
            return True
        if self.depot.is_damaged():
            await self._drain()
        launch.flight = Flight(job, stores, itinerary, self.depot, self.wake)
        job.holds += 1
        self._sent.append(launch)
        self._queue.popleft()
        self._sent_bytes += launch.flight.slot_bytes
        if len(self._sent) == 1:
            self._lead(launch)
        return True

    async def _borrow(self, launch: Launch, stores: dict[int, Store]) -> None:
        """Workers merge their private copies on the host, so for this launch these residents are plain arrays."""
        await self._drain()
        arrays = {index: HostArray(np.empty(store.nbytes, np.uint8)) for index, store in stores.items()}
        for index, store in stores.items():
            await self.depot.fetch(store, stretches.between(0, store.nbytes), arrays[index])
        launch.borrowed = stores
        self._matcher.rebind(launch.job, launch.kernel, arrays)

    async def _run_at_home(self, launch: Launch) -> None:
        job = launch.job
        await self._checkpoint()
        if job.over:
            return
        self._matcher.rebind(job, launch.kernel, {index: store.home for index, store in launch.stores.items()})
        for index in self.depot.lanes.keys() & job.recipe.work.most.keys():
            self.depot.evict_for(index, {}, job.recipe.hull_bytes(index))
        written = launch.written().values()
        self._engine.schedule(job)
        while not job.settled:
            await self._wait()
        for store in written:
            store.reset(store.home)
        self._durations.clear()

    async def _retire(self) -> None:
        order = self._sent[0]
        if isinstance(order, Launch):
            await self._land(order)
        elif self._log.entries or isinstance(order, Set):
            self._log.entries.append(order)
            self._log.nbytes += order.store.nbytes
        self._sent.popleft()
        if self._sent and isinstance(self._sent[0], Launch):
            self._lead(self._sent[0])

    async def _land(self, launch: Launch) -> None:
        job, flight, log = launch.job, launch.flight, self._log
        assert flight is not None
        flight.raise_failure()
        kept = {index: store for index, store in launch.stores.items() if index not in launch.borrowed}
        written = launch.written()
        replay = None
        if not kept.keys().isdisjoint(written):
            arrays, nbytes = await self.depot.snapshot(job)
            replay, log.nbytes = Replay(launch.kernel, job.call, job.recipe.options, arrays, kept), log.nbytes + nbytes
        await flight.commit(self._engine)
        launch.flight = None
        job.changed.update(written)
        if replay is not None:
            log.entries.append(replay)
        for index, store in launch.borrowed.items():
            store.reset(job.arrays[index])
            log.entries.append(Set(store, store.home))
            log.nbytes += store.nbytes
        seconds = monotonic() - self._head_since
        log.seconds += seconds * (replay is not None)
        if len(self._durations) > _WINDOW_LAUNCHES:
            self._durations.clear()
        self._durations[job.recipe] = job.call.values, seconds
        self._dispatcher.observe(flight)
        self._sent_bytes -= flight.slot_bytes
        flight.release()
        self._engine.end(job)
        self._engine.let_go(job)

    def _lead(self, launch: Launch) -> None:
        """The launch is now the first that the devices have not finished."""
        self._head_since = monotonic()
        self._engine.start_clock(launch.job)

    def _watch(self) -> None:
        """Takes home a launch that is far later than it has any reason to be. There, no deadline applies."""
        self._watching = False
        self.wake()
        if self._sent and isinstance(first := self._sent[0], Launch) and first.flight is not None:
            values, seconds = self._durations.get(first.job.recipe, (None, 0.0))
            expected = seconds if values == first.job.call.values else first.flight.fastest_leg()
            if any(lane.station.process.compiling() for lane in self.depot.lanes.values()):
                self._head_since = monotonic()
            elif expected and monotonic() - self._head_since > max(_OVERDUE_SECONDS, _OVERDUE_FACTOR * expected):
                first.setbacks, self._must_start_over = _MOST_SETBACKS, True

    async def _start_over(self) -> None:
        """Goes back to the last checkpoint, and queues again all that was done or sent since."""
        for lane in await self.depot.start_over():
            if not lane.station.process.alive and (lane.station.incident or self._is_overdue()):
                self._dispatcher.bench(lane.worker.index)
        self._must_start_over = False
        sent, entries, self._log, self._sent_bytes = list(self._sent), self._log.entries, Log(), 0
        self._sent.clear()
        for store in {*self.depot.stores, *(store for each in (*entries, *sent) for store in stores_of(each))}:
            self.depot.add(store)
            store.reset(store.saved)
        launches = [order for order in (*sent, *list(self._queue)[:1]) if isinstance(order, Launch)]
        for place, launch in enumerate(launches):
            launch.setbacks += place == 0
            self._reset(launch)
        self._queue.extendleft(reversed(sent))
        again = [self._revive(entry) if isinstance(entry, Replay) else entry for entry in entries]
        self._queue.extendleft(reversed(again))
        for order in again:
            if isinstance(order, Launch):
                self._admit(order)

    def _is_overdue(self) -> bool:
        return bool(self._sent) and isinstance(first := self._sent[0], Launch) and first.setbacks >= _MOST_SETBACKS

    def _reset(self, launch: Launch) -> None:
        job = launch.job
        if launch.borrowed and not job.over:
            self._matcher.rebind(job, launch.kernel, dict.fromkeys(launch.borrowed, ABSENT))
        launch.borrowed = {}
        if launch.flight is not None:
            launch.flight.release()
            launch.flight = None
            job.report.retries += not job.over
            self._engine.let_go(job)

    def _revive(self, replay: Replay) -> Launch:
        job = self._matcher.job(replay.kernel, replay.call, replay.arrays, replay.options, None, False)
        job.replays = True
        return Launch(job, replay.kernel, replay.stores)


def _merged(recipe: Recipe) -> list[int]:
    return [index for index, use in enumerate(recipe.plan.uses) if use.merge is not None]


def _lost(cause: BaseException | None) -> DeviceError:
    return DeviceError(f"A resident was lost with its worker, and could not be computed again: {cause}")

"""Does what is asked of a pool's residents, in order, and far ahead of the devices' answers.

    queue ── issue ──► sent ── retire ──► log ── checkpoint ──► (forgotten)
      ▲                  │                  │
      └──────────────────┴──────────────────┘ after any setback, from the last checkpoint

Only retiring touches the user's arrays, so whatever was sent can be thrown away.
"""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from itertools import chain

from abreast.errors import ArgumentError, DeviceError
from abreast.plan.arrays import HostArray
from abreast.plan.layout import LIGHT_BYTES
from abreast.plan.residency.itinerary import Split
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState, Retry
from abreast.runtime.loop import Promise, gather
from abreast.runtime.matching import Matcher
from abreast.runtime.process import Lost, Refused
from abreast.runtime.recipe import Launchable
from abreast.runtime.residents.depot import Depot, blank
from abreast.runtime.residents.dispatcher import Dispatcher, alone
from abreast.runtime.residents.doom import Doom
from abreast.runtime.residents.home import Home
from abreast.runtime.residents.lane import Abandoned
from abreast.runtime.residents.orders import Get, Launch, Log, Order, Put, Remove, Set, answer
from abreast.runtime.residents.pipeline import Pipeline
from abreast.runtime.residents.recovery import Recovery
from abreast.runtime.residents.sampler import Sampler
from abreast.runtime.residents.stand_in import StandIns
from abreast.runtime.residents.store import Store

_MOST_SETBACKS = 2


class Keeper:
    """Belongs to the loop. To the engine it is the steward of the jobs that it takes."""

    def __init__(self, engine: Engine, crew: LocalCrew, matcher: Matcher) -> None:
        self._engine, self._crew, self._matcher = engine, crew, matcher
        self._depot = Depot(engine.loop, crew)
        self._dispatcher = Dispatcher(crew.workers, self._depot)
        self._sampler = Sampler(engine, crew, matcher, self._depot)
        self._stand_ins = StandIns(engine, crew, matcher, self._depot)
        self._pipeline = Pipeline(engine, self._depot, self._dispatcher.take_back, self._stand_ins.estimate)
        self._home = Home(engine, crew, matcher, self._depot, self._pipeline)
        self._recovery = Recovery(engine, matcher, self._depot, self._dispatcher, self._pipeline)
        self._doom = Doom(engine)
        self.wake = self._pipeline.wake
        self._queue: deque[Order] = deque()
        self._launches: dict[JobState, Launch] = {}
        self._serving: Promise[None] | None = None
        self._dismissed = False
        self._fruitless_starts = 0  # since a caller last got an answer

    def take(self, order: Order) -> None:
        if self._dismissed:
            if isinstance(order, Launch):
                self._engine.admit(order.job)  # Which refuses it.
            return
        self._queue.append(order)
        if type(order) is Launch:
            self._admit(order)
        self._doom.check(order)
        if self._serving is None:
            self._serving = self._engine.loop.detach(self._serve())
        else:
            self.wake()

    def pass_on(self, job: JobState, kernel: Launchable) -> None:
        """Admits a job that uses no resident."""
        if self._depot.nbytes and self._depot.crowds_out(job):
            self.take(Launch(job, kernel, {}))
        else:
            self._engine.admit(job)

    async def dismiss(self) -> None:
        """Ends the crew, once nothing needs it."""
        while self._serving is not None:
            await self._serving
        self._dismissed, self._pipeline.log = True, Log()
        self._depot.stores.clear()
        self._dispatcher.flights.clear()
        await self._crew.dismiss()

    def ended(self, job: JobState) -> None:
        launch = self._launches.pop(job)
        if not job.replays:
            self._fruitless_starts = 0
        if launch.stand_in is not None:
            self._stand_ins.dismiss(launch, launch.stand_in)
        if job.error is None and launch.sample is not None:
            self._engine.loop.detach(self._sampler.hear(launch.sample, launch.written()))
        elif job.error is not None:
            self._pipeline.spoilt |= launch.flight is not None
            if not job.cancelled:
                self._doom.spread(launch, chain(self._pipeline.sent, self._queue))
        self.wake()

    def _admit(self, launch: Launch) -> None:
        self._launches[launch.job] = launch
        launch.job.steward = self
        self._engine.admit(launch.job)

    async def _serve(self) -> None:
        queue, pipeline = self._queue, self._pipeline
        try:
            while queue or pipeline.sent or pipeline.spoilt or pipeline.needs_checkpoint:
                try:
                    if pipeline.needs_checkpoint:
                        await pipeline.checkpoint()
                    elif pipeline.can_retire():
                        await pipeline.retire()
                    elif not queue:
                        await pipeline.news()
                    elif type(first := queue[0]) is not Launch:
                        await self._issue(first)
                    elif first.job.over or (first.job.unblocked and pipeline.has_room()):
                        await self._issue_launch(first)
                    else:
                        await pipeline.news()
                except (Abandoned, Lost, Refused, Retry):
                    await self._start_over()
                except Exception as error:
                    self._fail_first(error)
                    await self._start_over()
        finally:
            self._serving = None

    def _fail_first(self, error: Exception) -> None:
        first = next(chain(self._pipeline.sent, self._queue), None)
        if isinstance(first, Launch):
            self._engine.end(first.job, error)
        elif isinstance(first, Get | Put) and not first.future.done():
            answer(first.future, error)
        else:
            raise error

    async def _issue(self, order: Order) -> None:
        """Takes the order off the queue only when it is sent or done, so that a setback finds it there."""
        depot, pipeline = self._depot, self._pipeline
        match order:
            case Put(store, send, future):
                first_try = store not in depot.stores  # After a setback it can wait at home.
                depot.add(store)
                if send and first_try:
                    await pipeline.drain()  # The uploads would wait behind those launches anyway, but unwatched.
                    await gather(depot.spread(store, self._dispatcher.split(range(len(self._crew.workers)))))
                answer(future)
            case Get():
                await self._get(*order)
                self._fruitless_starts = 0
            case Set(store, home):
                store.reset(home)
                store.lost = None
                pipeline.sent.append(order)
            case Remove(store):
                depot.remove(store)
                pipeline.sent.append(order)
        self._queue.popleft()

    async def _get(self, store: Store, target: HostArray, future: Future[None]) -> None:
        depot, early = self._depot, None
        if self._pipeline.sent and store.nbytes <= LIGHT_BYTES and store in depot.stores:
            # It follows the launches at once, which saves a round trip, but they may yet fail.
            early = blank(store.nbytes)
            fetching = depot.fetch(store, store.everything, early)
        await self._pipeline.drain()
        if early is not None:
            await gather(fetching)
        if obstacle := self._obstacle(store, "get"):
            answer(future, obstacle)
        elif not future.done():
            if early is None:
                await gather(depot.fetch(store, store.everything, target))
            else:
                await depot.copy_whole(early, target)
            answer(future)

    def _obstacle(self, store: Store, subject: str) -> Exception | None:
        if store.lost is not None:
            return DeviceError(store.lost)
        return None if store in self._depot.stores else ArgumentError(f"{subject}: a resident has been closed.")

    async def _issue_launch(self, launch: Launch) -> None:
        job = launch.job
        for store in launch.stores.values():
            store.used_by = job.id
            if obstacle := self._obstacle(store, job.report.kernel):
                self._engine.end(job, obstacle)
        if not job.over and self._engine.begin(job):
            if not job.recipe.work.stop:
                self._engine.end(job)
            elif not await self._send(launch):
                await self._home.run(launch)
        self._queue.popleft()
        if launch.borrowed and launch.flight is not None:
            await self._pipeline.drain()  # Until it retires, the residents that it borrowed are out of date.

    async def _send(self, launch: Launch) -> bool:
        """Says whether the launch could go to the devices."""
        job, dispatcher, pipeline = launch.job, self._dispatcher, self._pipeline
        if not launch.stores or launch.overdue or launch.setbacks >= _MOST_SETBACKS:
            return False
        if job.recipe.options.verify == "full":
            return False
        while not (split := dispatcher.split(job.recipe.work.most)):
            if job.over or self._crew.has_nobody_for(job):
                return False
            await pipeline.advance()
        if job.recipe.plan.strategy != "split" and not (split := await self._unshare(launch, split)):
            return False
        stores = launch.kept()
        if self._sampler.is_due(launch):
            await pipeline.drain()
            await self._sampler.take(launch, split)
        if self._depot.is_damaged():
            await pipeline.drain()
        if job.over:
            return True
        if flight := dispatcher.parked(job.recipe, stores, split):
            pipeline.send(launch, stores, flight, ())
            return True
        while obstacle := dispatcher.obstacle(itinerary := dispatcher.itinerary(job.recipe, stores, split), stores):
            if obstacle == "size":
                return False
            await pipeline.checkpoint()
            dispatcher.make_room(itinerary, stores)
        if not job.over:
            pipeline.send(launch, stores, *dispatcher.build(job, stores, split, itinerary))
        return True

    async def _unshare(self, launch: Launch, split: Split) -> Split:
        """For a launch whose work-groups share outputs. Gives the split to use, or none if it must run at home."""
        recipe = launch.job.recipe
        merged = [index for index, use in enumerate(recipe.plan.uses) if use.merge is not None]
        if recipe.work.serial and not launch.stores.keys() >= set(merged):
            return ()
        if len(split) == 1 or recipe.plan.strategy == "single" or recipe.work.serial:
            return alone(split)
        # Private copies are merged on the host, so for this launch those residents are plain arrays.
        if stores := {index: launch.stores[index] for index in merged if index in launch.stores}:
            await self._pipeline.drain()
            arrays = {index: blank(store.nbytes) for index, store in stores.items()}
            for index, store in stores.items():
                await gather(self._depot.fetch(store, store.everything, arrays[index]))
            launch.borrowed = stores
            self._matcher.rebind(launch.job, launch.kernel, arrays)
        return split

    async def _start_over(self) -> None:
        again, sent = await self._recovery.start_over(self._queue)
        self._queue.extendleft(reversed([*again, *sent]))
        for order in again:
            if isinstance(order, Launch):
                # So that a device that dies whenever its bytes are fetched can't keep a replay going for ever.
                order.setbacks = self._fruitless_starts // 2
                self._admit(order)
        self._fruitless_starts += 1

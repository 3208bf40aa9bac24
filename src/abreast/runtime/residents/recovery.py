"""Goes back to the last checkpoint after a setback."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from abreast.plan.arrays import HostArray
from abreast.runtime.engine import Engine
from abreast.runtime.matching import ABSENT, Matcher
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.dispatcher import Dispatcher
from abreast.runtime.residents.doom import mark_lost
from abreast.runtime.residents.lane import Lane
from abreast.runtime.residents.orders import Launch, Order, Replay, stores_of
from abreast.runtime.residents.pipeline import Pipeline, Sent


class Recovery:
    def __init__(
        self, engine: Engine, matcher: Matcher, depot: Depot, dispatcher: Dispatcher, pipeline: Pipeline
    ) -> None:
        self._engine, self._matcher = engine, matcher
        self._depot, self._dispatcher, self._pipeline = depot, dispatcher, pipeline

    async def start_over(self, queue: Sequence[Order]) -> tuple[list[Order], list[Sent]]:
        """Returns what must go ahead of the queue: new orders for all that was logged, and those that were sent."""
        self._pipeline.call_off()
        self._dispatcher.flights.clear()
        lanes = await self._depot.start_over()
        entries, sent = self._pipeline.take_back()
        interrupted = [order for order in (*sent, next(iter(queue), None)) if isinstance(order, Launch)]
        self._lay_blame(lanes, interrupted)
        used = {store for each in chain(entries, sent) for store in stores_of(each)}
        for store in used | self._depot.stores:
            self._depot.add(store)
            store.reset(store.saved)
        for launch in interrupted:
            if launch.borrowed and not launch.job.over:
                self._matcher.rebind(launch.job, launch.kernel, dict.fromkeys(launch.borrowed, ABSENT))
            launch.borrowed = {}
        try:
            return [self._revive(entry) if isinstance(entry, Replay) else entry for entry in entries], sent
        except Exception as error:
            mark_lost(used, error)
            return [], sent

    def _lay_blame(self, lanes: Sequence[Lane], interrupted: list[Launch]) -> None:
        if interrupted:
            interrupted[0].setbacks += 1
        victim = next((launch.job for launch in interrupted if not launch.job.replays), None)
        for lane in lanes:
            incident = lane.station.incident
            if victim is not None and incident is not None and incident in self._engine.unclaimed:
                self._engine.claim(victim, incident)
            if not lane.station.process.alive and (incident or any(launch.overdue for launch in interrupted)):
                self._dispatcher.bench(lane.worker.index)

    def _revive(self, replay: Replay) -> Launch:
        arrays = [
            ABSENT if index in replay.stores else replay.inputs.get(index) or HostArray(np.zeros(nbytes, np.uint8))
            for index, nbytes in enumerate(replay.call.array_bytes)
        ]
        job = self._matcher.job(replay.kernel, replay.call, arrays, replay.options, None, False)
        job.replays = True
        return Launch(job, replay.kernel, replay.stores)

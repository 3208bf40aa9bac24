"""One launch over residents, sent down the lanes without waiting for the launches before it.

A worker's leg is usually one batch, in a shuttle. Then the flight is kept, and flies again for the next launch like it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from abreast.errors import DeviceError, KernelError
from abreast.plan.layout import Layout
from abreast.plan.residency.itinerary import Itinerary, Leg, Range
from abreast.protocol import Step
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState, Retry
from abreast.runtime.loop import Promise
from abreast.runtime.process import Refused, Reply
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.exchange import Exchange
from abreast.runtime.residents.lane import Lane, Turn
from abreast.runtime.residents.store import Store
from abreast.runtime.shuttle import Shuttle
from abreast.runtime.station import Place
from abreast.runtime.trip import Trip


class Chunk(NamedTuple):
    worker: int
    start: int
    lane: Lane
    trip: Trip


class Flight:
    """Used in this order: `depart`, then `commit` and `vacate`; then again, or `release`."""

    job: JobState
    has_news = False  # Every step has ended, or one has failed.

    def __init__(
        self, kind: Hashable, job: JobState, stores: Mapping[int, Store], itinerary: Itinerary, depot: Depot
    ) -> None:
        """The stores' buffers must cover what the itinerary needs."""
        self.kind, self.itinerary = kind, itinerary
        self.chunks: list[Chunk] = []
        self._exchange = exchange = Exchange(itinerary, stores, depot)
        self._shuttles: list[tuple[Lane, Shuttle]] = []
        self._heavy: list[tuple[Leg, Lane]] = []
        self._errors: list[BaseException] = []
        self._unfinished = 0
        for leg in itinerary.legs:
            lane = depot.lane(leg.worker)
            if shuttle := self._shuttle_for(job, leg, lane, lane.places(stores)):
                self._shuttles.append((lane, shuttle))
                self.chunks.append(Chunk(leg.worker, min(leg.early + leg.late)[0], lane, shuttle))
            else:
                self._heavy.append((leg, lane))
        carried = {chunk.worker for chunk in self.chunks}
        self._supplies = [(depot.lane(each), steps) for each, steps in exchange.outgoing.items() if each not in carried]
        self.slot_bytes = exchange.slot_bytes + sum(shuttle.slot_bytes for _, shuttle in self._shuttles)
        self.is_reusable = not self._heavy
        self._moves_residents = any(leg.transfers for leg in itinerary.legs)
        self._changes = [each for each in itinerary.afterwards.items() if each[1] != stores[each[0]].where]

    def depart(
        self, job: JobState, stores: Mapping[int, Store], ahead: Iterable[Promise[Any]], on_news: Callable[[], None]
    ) -> None:
        """`ahead` is the steps already in the lanes that it can't do without."""
        self.job, self.has_news, self._on_news = job, False, on_news
        shares = job.report.shares
        if self._moves_residents:
            self._exchange.open(stores, shares)
        for step in ahead:
            self._follow(step)
        for lane, steps in self._supplies:
            self._follow(lane.post(steps, shares[lane.worker.index].spans))
        for lane, shuttle in self._shuttles:
            if lane.is_clear():
                reply = self._send_shuttle(lane, shuttle)
                reply.then(partial(self._arrive, lane, shuttle, reply))
                self._unfinished += 1
            else:
                self._follow(lane.enqueue(partial(self._shuttle_in_turn, lane, shuttle)))
        for leg, lane in self._heavy:
            self._send_piecemeal(leg, lane, stores)
        for array, where in self._changes:
            stores[array].where = where

    def raise_failure(self) -> None:
        if errors := self._errors:
            # After a refused transfer the kernel ran on the wrong bytes, and is not to blame for what it did.
            causes = [error for kind in (Refused, KernelError) for error in errors if isinstance(error, kind)]
            raise (causes or errors)[0]

    async def commit(self, engine: Engine) -> None:
        job = self.job
        try:
            for chunk in self.chunks:
                await chunk.trip.commit()
        except Retry:
            routes = [route for chunk in self.chunks for route in chunk.trip.layout.routes if route.home != "kept"]
            if all(route.repeatable for route in routes):
                raise
            raise DeviceError(f"{job.report.kernel}: a worker was lost while outputs were being committed.") from None
        for worker, start, _, trip in self.chunks:
            engine.count(job, worker, start, trip)

    def lanes(self) -> list[Lane]:
        return [chunk.lane for chunk in self.chunks] + [lane for lane, _ in self._supplies]

    def is_held_up(self) -> bool:
        """Whether some worker has yet to supply its bytes."""
        return bool(self._exchange.silent())

    def late_workers(self) -> list[int]:
        """Those that owe an answer, and are not merely waiting for another."""
        owing = {chunk.worker for chunk in self.chunks if not chunk.trip.answered}
        return sorted(owing - self._exchange.kept_waiting() | self._exchange.silent())

    def kernel_times(self) -> dict[int, tuple[float, float]]:
        """Each worker's fraction of the launch, and the seconds that it took."""
        seconds = dict.fromkeys([leg.worker for leg in self.itinerary.legs], 0.0)
        for chunk in self.chunks:
            seconds[chunk.worker] += chunk.trip.seconds[0]
        return {leg.worker: (leg.fraction, seconds[leg.worker]) for leg in self.itinerary.legs}

    def call_off(self) -> None:
        """So that no worker waits for another that will never signal."""
        self._exchange.call_off()

    def vacate(self) -> None:
        del self.job
        for _, shuttle in self._shuttles:
            shuttle.vacate()

    def release(self) -> None:
        """Once every step has ended."""
        self._exchange.release()
        for chunk in self.chunks:
            chunk.trip.release()

    def _shuttle_for(self, job: JobState, leg: Leg, lane: Lane, places: Mapping[int, Place]) -> Shuttle | None:
        exchange, worker = self._exchange, leg.worker
        # Pieces that share a batch are one chunk, which may pass `max_chunk`, and prints in the order that they run.
        may_join = job.recipe.options.max_chunk is None and "printf" not in job.recipe.signature.features
        if worker in exchange.bulk or (len(leg.early + leg.late) > 1 and not may_join):
            return None
        early, late = ([_layout(job, lane, chunk) for chunk in chunks] for chunks in (leg.early, leg.late))
        if not all(layout.is_light for layout in early + late):
            return None
        # Downloads go ahead of any launch, which might overwrite their bytes, and would delay the neighbours.
        ahead: list[Layout | Step] = [*exchange.outgoing.get(worker, ()), *early, *exchange.incoming[worker], *late]
        last = ahead.pop()
        assert isinstance(last, Layout)  # What comes in is always for some late piece.
        return Shuttle(lane.station, job, last, job.report.shares[worker], places, ahead)

    def _send_piecemeal(self, leg: Leg, lane: Lane, stores: Mapping[int, Store]) -> None:
        places, spans = lane.places(stores), self.job.report.shares[leg.worker].spans
        for chunk in leg.early:
            self._send_chunk(lane, chunk, places)
        for array, _, region in self._exchange.bulk.get(leg.worker, ()):
            self._follow(lane.upload(stores[array].home, region, places[array], spans))
        if steps := self._exchange.incoming[leg.worker]:
            self._follow(lane.post(steps, spans))
        for chunk in leg.late:
            self._send_chunk(lane, chunk, places)

    def _send_chunk(self, lane: Lane, chunk: Range, places: Mapping[int, Place]) -> None:
        job, station, worker = self.job, lane.station, lane.worker.index
        trip = Trip(station, job, _layout(job, lane, chunk), job.report.shares[worker])
        self.slot_bytes += trip.layout.slot_bytes
        self.chunks.append(Chunk(worker, chunk[0], lane, trip))
        self._follow(lane.enqueue(partial(_trip_in_turn, lane, trip, places, station.next_ordinal(job.id))))

    def _send_shuttle(self, lane: Lane, shuttle: Shuttle) -> Reply:
        share = self.job.report.shares[lane.worker.index]
        return lane.note_sent(shuttle.depart(self.job, share, lane.after), shuttle.awaits)

    async def _shuttle_in_turn(self, lane: Lane, shuttle: Shuttle, turn: Turn) -> None:
        reply = self._send_shuttle(lane, shuttle)
        turn.keep(None)
        await _accept(lane, shuttle, reply)

    def _arrive(self, lane: Lane, shuttle: Shuttle, reply: Reply) -> None:
        if shuttle.has_succeeded(reply):
            shuttle.receive(reply.value)
        else:
            self._follow(lane.follow(_accept(lane, shuttle, reply)))
        self._note_end(None)

    def _follow(self, step: Promise[Any]) -> None:
        self._unfinished += 1
        step.then(lambda: self._note_end(step.error))

    def _note_end(self, error: BaseException | None) -> None:
        self._unfinished -= 1
        if error is not None:
            self._errors.append(error)
        if error is not None or not self._unfinished:
            self.has_news = True
            self._on_news()


def _layout(job: JobState, lane: Lane, chunk: Range) -> Layout:
    return job.recipe.layout(*chunk, lane.station, scratch=True)  # A launch ahead of this one may yet fail.


async def _trip_in_turn(lane: Lane, trip: Trip, places: Mapping[int, Place], ordinal: int, turn: Turn) -> None:
    await trip.prepare(places, urgent=True)
    lane.check()
    reply = lane.note_sent(trip.send(ordinal, lane.after))
    turn.keep(None)
    await _accept(lane, trip, reply)


async def _accept(lane: Lane, trip: Trip, reply: Reply) -> None:
    await LocalCrew.accept(lane.worker, trip, await reply)

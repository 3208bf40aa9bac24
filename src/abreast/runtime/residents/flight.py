"""One launch over residents, sent down the lanes without waiting for the launches before it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any

from abreast.errors import DeviceError, KernelError
from abreast.plan import regions
from abreast.plan.layout import Parcel, pack
from abreast.plan.residency.itinerary import HOST, Itinerary, Leg, Range, Transfer
from abreast.report import Span
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState, Retry
from abreast.runtime.loop import Promise
from abreast.runtime.process import Refused, Reply
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.lane import Lane, Turn
from abreast.runtime.residents.store import Store
from abreast.runtime.ring import Slot
from abreast.runtime.shuttle import Shuttle
from abreast.runtime.station import Place, download_step, upload_step
from abreast.runtime.trip import Trip


class Flight:
    def __init__(
        self,
        job: JobState,
        stores: Mapping[int, Store],
        itinerary: Itinerary,
        depot: Depot,
        on_news: Callable[[], None],
    ) -> None:
        self.job, self.itinerary = job, itinerary
        self.steps: list[Promise[Any]] = []
        self.trips: list[tuple[int, Range, Trip]] = []
        self._stores, self._depot = stores, depot
        self._relays: list[tuple[Lane, Slot]] = []
        self.slot_bytes = itinerary.relayed_bytes
        for leg in itinerary.legs:
            if grown := depot.growth(leg.worker, leg.hulls_by(stores)):
                self.steps += depot.grow(leg.worker, grown)
        # Every download goes ahead of any launch, which might overwrite its bytes, and would delay the exchange.
        arrivals = [[self._arrival(leg, transfer) for transfer in leg.transfers] for leg in itinerary.legs]
        for leg, its_arrivals in zip(itinerary.legs, arrivals, strict=True):
            lane = depot.lane(leg.worker)
            places = {array: lane.buffers[store].place for array, store in stores.items()}
            for chunk in leg.early:
                self._launch(lane, chunk, places)
            self.steps += [arrive() for arrive in its_arrivals]
            for chunk in leg.late:
                self._launch(lane, chunk, places)
        for array, store in stores.items():
            store.where = itinerary.afterwards[array]
        self.has_news = False  # Every step has ended, or one has failed.
        self._unfinished = len(self.steps)
        for step in self.steps:
            step.then(partial(self._note_end, step, on_news))

    def _note_end(self, step: Promise[Any], on_news: Callable[[], None]) -> None:
        self._unfinished -= 1
        if not self._unfinished or step.error is not None:
            self.has_news = True
            on_news()

    def raise_failure(self) -> None:
        errors = [step.error for step in self.steps if step.error is not None]
        if errors:
            # After a refused transfer the kernel ran on the wrong bytes, and is not to blame for what it did.
            causes = [error for kind in (Refused, KernelError) for error in errors if isinstance(error, kind)]
            raise (causes or errors)[0]

    async def commit(self, engine: Engine) -> None:
        job = self.job
        try:
            for _, _, trip in self.trips:
                await trip.commit()
        except Retry:
            routes = [route for _, _, trip in self.trips for route in trip.layout.routes if route.home != "kept"]
            if all(route.repeatable for route in routes):
                raise
            raise DeviceError(f"{job.report.kernel}: a worker was lost while outputs were being committed.") from None
        for worker, (start, _), trip in self.trips:
            engine.count(job, worker, start, trip)

    def late_workers(self) -> list[int]:
        """Those that owe an answer. Any others only wait for them."""
        stations = {worker: trip.station for worker, _, trip in self.trips}
        return [worker for worker, station in stations.items() if station.process.pending]

    def kernel_times(self) -> dict[int, tuple[float, float]]:
        """Each worker's fraction of the launch, and the seconds that it took."""
        return {
            leg.worker: (leg.fraction, sum(trip.seconds[0] for worker, _, trip in self.trips if worker == leg.worker))
            for leg in self.itinerary.legs
        }

    def release(self) -> None:
        """Once every step has ended."""
        for _, _, trip in self.trips:
            trip.release()
        while self._relays:
            lane, slot = self._relays.pop()
            lane.station.ring.give_back(slot)

    def _arrival(self, leg: Leg, transfer: Transfer) -> partial[Promise[None]]:
        """Starts fetching bytes for a worker, and returns what puts their upload in its lane."""
        store, lane, shares = self._stores[transfer.array], self._depot.lane(leg.worker), self.job.report.shares
        target, nbytes = lane.buffers[store].place, regions.nbytes(transfer.region)
        shares[leg.worker].bytes_in += nbytes
        if transfer.source == HOST:
            return partial(lane.upload, store.home, transfer.region, target, shares[leg.worker].spans)
        shares[transfer.source].bytes_out += nbytes
        source = self._depot.lane(transfer.source)
        parcels, slot_bytes = pack(transfer.region, 0)
        slot = source.station.ring.take(slot_bytes)
        self._relays.append((source, slot))
        fetched = source.enqueue(partial(self._send_out, source, source.buffers[store].place, parcels, slot))
        self.steps.append(fetched)
        return partial(lane.enqueue, partial(self._take_in, lane, target, parcels, slot, fetched))

    async def _send_out(self, lane: Lane, source: Place, parcels: tuple[Parcel, ...], slot: Slot, turn: Turn) -> None:
        memory = lane.station.process.map(slot.segment)
        reply = lane.send([download_step(parcel, source, memory) for parcel in parcels])
        turn.keep(None)
        self.job.report.shares[lane.worker.index].spans += map(Span._make, (await reply).spans)

    async def _take_in(
        self, lane: Lane, target: Place, parcels: tuple[Parcel, ...], slot: Slot, fetched: Promise[None], turn: Turn
    ) -> None:
        await fetched
        memory = lane.station.process.map(slot.segment)
        reply = lane.send([upload_step(parcel, memory, target) for parcel in parcels])
        turn.keep(None)
        self.job.report.shares[lane.worker.index].spans += map(Span._make, (await reply).spans)

    def _launch(self, lane: Lane, chunk: Range, places: Mapping[int, Place]) -> None:
        job, station, worker = self.job, lane.station, lane.worker
        layout = job.recipe.layout(*chunk, station, scratch=True)  # A launch ahead of this one may yet fail.
        share, ordinal = job.report.shares[worker.index], station.next_ordinal(job.id)
        trip = (
            Shuttle.take(station, job, layout, share, places) if layout.is_light else Trip(station, job, layout, share)
        )

        self.slot_bytes += layout.slot_bytes
        self.trips.append((worker.index, chunk, trip))
        if type(trip) is Shuttle and lane.is_clear():
            self.steps.append(lane.follow(_accept(lane, trip, trip.depart(ordinal, lane.after))))
        else:
            self.steps.append(lane.enqueue(partial(_send_in_turn, lane, trip, places, ordinal)))


async def _send_in_turn(lane: Lane, trip: Trip, places: Mapping[int, Place], ordinal: int, turn: Turn) -> None:
    if isinstance(trip, Shuttle):
        reply = trip.depart(ordinal, lane.after)
    else:
        await trip.prepare(places, urgent=True)
        lane.check()
        reply = trip.send(ordinal, lane.after)
    turn.keep(None)
    await _accept(lane, trip, reply)


def _accept(lane: Lane, trip: Trip, reply: Reply) -> Coroutine[Any, None, None]:
    async def accept() -> None:
        await LocalCrew.accept(lane.worker, trip, await reply)

    lane.after = (reply.batch,)
    return accept()

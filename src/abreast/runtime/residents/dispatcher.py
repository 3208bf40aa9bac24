"""Chooses where a launch over residents runs, and sends it there."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from operator import attrgetter
from time import monotonic
from typing import Any, Literal

from abreast.plan.layout import STREAM_BYTES
from abreast.plan.residency.balance import Balance
from abreast.plan.residency.itinerary import Itinerary, Split, plan_itinerary
from abreast.runtime.job import JobState
from abreast.runtime.loop import Promise
from abreast.runtime.recipe import Recipe
from abreast.runtime.residents.depot import Depot
from abreast.runtime.residents.flight import Flight
from abreast.runtime.residents.parking import Parking
from abreast.runtime.residents.store import Store
from abreast.runtime.supervisor import Worker

_MOST_ITINERARIES = 1024
_ITEMS_A_CORE = 512  # Puts a CPU on the scale of a GPU's `width`, as a first guess at its speed.
_BENCH_SECONDS = 1.0, 300.0
_housing_and_where = attrgetter("housing", "where")


class Dispatcher:
    def __init__(self, workers: list[Worker], depot: Depot) -> None:
        self.balance = Balance(lambda index: _guess_speed(workers[index]))
        self.flights = Parking()
        self._workers, self._depot = workers, depot
        self._itineraries: dict[Hashable, Itinerary | None] = {}
        self._benched: dict[int, tuple[float, float]] = {}  # until when, and for how long

    def split(self, candidates: Iterable[int]) -> Split:
        """Empty if none of these workers is ready."""
        ready = [index for index in candidates if self._workers[index].station is not None]
        if self._benched:
            ready = [index for index in ready if self._benched.get(index, (0.0,))[0] < monotonic()] or ready
        return self.balance.split(tuple(ready)) if ready else ()

    def bench(self, index: int) -> None:
        """A worker that keeps failing is left out for longer each time, since each failure costs a replay."""
        least, most = _BENCH_SECONDS
        seconds = min(4 * self._benched[index][1], most) if index in self._benched else least
        self._benched[index] = monotonic() + seconds, seconds

    def parked(self, recipe: Recipe, stores: dict[int, Store], split: Split) -> Flight | None:
        """A flight that has flown just this launch, with the residents just where they are now."""
        return self.flights.take(_kind(recipe, stores, split))

    def build(
        self, job: JobState, stores: dict[int, Store], split: Split, itinerary: Itinerary
    ) -> tuple[Flight, list[Promise[Any]]]:
        """A new flight, and the steps that make its buffers."""
        depot, growing = self._depot, list[Promise[Any]]()
        for leg in itinerary.legs:
            growing += depot.grow(leg.worker, depot.growth(leg.worker, leg.hulls_by(stores)))
        return Flight(_kind(job.recipe, stores, split), job, stores, itinerary, depot), growing

    def itinerary(self, recipe: Recipe, stores: dict[int, Store], split: Split) -> Itinerary:
        key = recipe, split, *[store.where for store in stores.values()]
        if key not in self._itineraries:
            if len(self._itineraries) >= _MOST_ITINERARIES:
                self._itineraries.clear()
            residents = {index: store.where for index, store in stores.items()}
            self._itineraries[key] = plan_itinerary(recipe.plan, recipe.partition, split, residents)
        return self._itineraries[key] or self.itinerary(recipe, stores, alone(split))

    def obstacle(self, itinerary: Itinerary, stores: dict[int, Store]) -> Literal["size", "room", "relay"] | None:
        """What keeps a launch from going out now. A checkpoint clears any but its size."""
        depot = self._depot
        for leg in itinerary.legs:
            hulls = leg.hulls_by(stores)
            grown = depot.growth(leg.worker, hulls)
            if (grown or leg.other_bytes) and not depot.has_room(leg.worker, grown, leg.other_bytes):
                return "room" if depot.fits(leg.worker, hulls, leg.other_bytes) else "size"
        return "relay" if itinerary.relayed_bytes > STREAM_BYTES else None

    def make_room(self, itinerary: Itinerary, stores: dict[int, Store]) -> None:
        for leg in itinerary.legs:
            self._depot.evict_for(leg.worker, leg.hulls_by(stores), leg.other_bytes)

    def take_back(self, flight: Flight) -> None:
        """For one that has landed."""
        if len(flight.itinerary.legs) > 1 and self.balance.stands(flight.itinerary.split):
            self.balance.observe(flight.kernel_times(), self._depot.nbytes)
        if flight.is_reusable:
            flight.vacate()
            self.flights.park(flight)
        else:
            flight.release()


def _guess_speed(worker: Worker) -> float:
    return max(1, worker.limits.width if worker.limits and not worker.hosted else len(worker.cores) * _ITEMS_A_CORE)


def _kind(recipe: Recipe, stores: dict[int, Store], split: Split) -> Hashable:
    return recipe, split, *map(_housing_and_where, stores.values())


def alone(split: Split) -> Split:
    """Everything on the fastest worker."""
    return ((max(split, key=lambda part: part[1])[0], 1.0),)

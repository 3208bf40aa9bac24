"""Flights that have landed, kept for the next launch of their kind."""

from collections.abc import Hashable

from abreast.runtime.residents.flight import Flight

_MOST_FLIGHTS = 128
_MOST_BYTES = 256 << 20


class Parking:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, list[Flight]] = {}  # the longest unused first
        self._count = self._bytes = 0

    def take(self, kind: Hashable) -> Flight | None:
        parked = self._kinds.pop(kind, None)
        if parked is None:
            return None
        flight = parked.pop()
        if parked:
            self._kinds[kind] = parked
        self._count -= 1
        self._bytes -= flight.slot_bytes
        return flight

    def park(self, flight: Flight) -> None:
        self._kinds.setdefault(flight.kind, []).append(flight)
        self._count += 1
        self._bytes += flight.slot_bytes
        while self._count > _MOST_FLIGHTS or self._bytes > _MOST_BYTES:
            self._release_oldest()

    def clear(self) -> None:
        while self._kinds:
            self._release_oldest()

    def _release_oldest(self) -> None:
        for flight in self._kinds.pop(next(iter(self._kinds))):
            self._count -= 1
            self._bytes -= flight.slot_bytes
            flight.release()

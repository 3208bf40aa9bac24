"""Things that cost more to build than to use, kept for the next job of their kind."""

from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

_MOST_THINGS = 128
_MOST_BYTES = 256 << 20


class Vehicle(Protocol):
    slot_bytes: int

    def release(self) -> None: ...


V = TypeVar("V", bound=Vehicle)


class Parking(Generic[V]):
    def __init__(self) -> None:
        self._kinds: dict[Hashable, list[V]] = {}  # the longest unused first
        self._count = self._bytes = 0

    def take(self, kind: Hashable) -> V | None:
        parked = self._kinds.pop(kind, None)
        if parked is None:
            return None
        vehicle = parked.pop()
        if parked:
            self._kinds[kind] = parked
        self._count -= 1
        self._bytes -= vehicle.slot_bytes
        return vehicle

    def park(self, kind: Hashable, vehicle: V) -> None:
        self._kinds.setdefault(kind, []).append(vehicle)
        self._count += 1
        self._bytes += vehicle.slot_bytes
        while self._count > _MOST_THINGS or self._bytes > _MOST_BYTES:
            self._release_oldest()

    def clear(self) -> None:
        while self._kinds:
            self._release_oldest()

    def _release_oldest(self) -> None:
        for vehicle in self._kinds.pop(next(iter(self._kinds))):
            self._count -= 1
            self._bytes -= vehicle.slot_bytes
            vehicle.release()

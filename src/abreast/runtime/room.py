"""Who may use a device's memory, and its share of the ring, right now."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from abreast.protocol import Release
from abreast.runtime.loop import Promise
from abreast.runtime.process import Process

_SLOT_BUDGET = 512 << 20


@dataclass(slots=True)
class Held:
    """A buffer with all that a job reads of one array, for every chunk that the job runs on this worker."""

    job: int
    memory: int
    base: int
    low: int
    high: int
    filled: Promise[None]
    users: int = 0
    wanted: bool = True


class Room:
    """A chunk takes all that it needs in one go, or waits holding nothing, so chunks can't lock each other up."""

    def __init__(self, process: Process, capacity: int) -> None:
        self.capacity = capacity
        self.device_bytes = 0
        self.slot_bytes = 0
        self.guests = 0  # chunks that will give room back without needing any more
        self.held: dict[Hashable, Held] = {}
        self._process = process
        self._changed: Promise[None] | None = None

    def admits(self, device_bytes: int, slot_bytes: int, job: int) -> bool:
        """Makes room if it can. A chunk that has nobody to wait for is let in, and the device has the last word."""
        if self.device_bytes + device_bytes > self.capacity:
            for key, held in list(self.held.items()):
                if not held.users and held.job != job:
                    self._drop(key)
        fits = self.device_bytes + device_bytes <= self.capacity or not device_bytes
        return (fits and (self.slot_bytes + slot_bytes <= _SLOT_BUDGET or not slot_bytes)) or not self.guests

    def changed(self) -> Promise[None]:
        self._changed = self._changed or Promise(self._process.loop)
        return self._changed

    def give_back(self, device_bytes: int = 0, slot_bytes: int = 0) -> None:
        self.device_bytes -= device_bytes
        self.slot_bytes -= slot_bytes
        if self._changed is not None:
            self._changed.keep(None)
            self._changed = None

    def leave(self, key: Hashable) -> None:
        held = self.held[key]
        held.users -= 1
        if not held.users and (not held.wanted or held.filled.error is not None):
            self._drop(key)

    def forget(self, job: int) -> None:
        for key, held in list(self.held.items()):
            if held.job == job:
                held.wanted = False
                if not held.users:
                    self._drop(key)

    def _drop(self, key: Hashable) -> None:
        held = self.held.pop(key)
        self._process.call([Release(held.memory)])
        self.give_back(held.high - held.low)

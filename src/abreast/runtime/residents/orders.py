"""What can be asked of the keeper, and the log of what has been done since the last checkpoint."""

from __future__ import annotations

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from abreast.plan.arrays import HostArray
from abreast.plan.call import Call
from abreast.runtime.job import Attempt, JobState
from abreast.runtime.recipe import Launchable, Options
from abreast.runtime.residents.flight import Flight
from abreast.runtime.residents.store import Store

_MOST_ENTRIES = 8192
_BYTES_FOR_MOST_ENTRIES = 256 << 20  # Larger residents get a longer log, which stays under 2% of their size.
_LEAST_BYTES = 32 << 20
_LEAST_SECONDS = 1.0
_CHECKPOINTS_APART = 50  # times what one costs, so that they take 2% of the time
_FASTEST_CHECKPOINT = 10e9  # bytes a second


class Launch(Struct, eq=False):
    job: JobState
    kernel: Launchable
    stores: dict[int, Store]  # by the array's index
    borrowed: dict[int, Store] = {}  # those that this flight treats as plain arrays
    flight: Flight | None = None
    setbacks: int = 0
    overdue: tuple[list[int], float] | None = None  # the workers that it was taken from, and after how long
    stand_in: JobState | None = None
    sample: Attempt | None = None  # to be heard once the launch is done

    def kept(self) -> dict[int, Store]:
        if not self.borrowed:
            return self.stores
        return {index: store for index, store in self.stores.items() if index not in self.borrowed}

    def written(self) -> list[Store]:
        return [self.stores[index] for index in self.job.recipe.outputs if index in self.stores]


class Put(NamedTuple):
    store: Store
    send: bool  # False for one whose contents do not matter
    future: Future[None]


class Get(NamedTuple):
    store: Store
    target: HostArray
    future: Future[None]


class Set(NamedTuple):
    store: Store
    home: HostArray


class Remove(NamedTuple):
    store: Store


class Replay(Struct, eq=False):
    """All that it takes to make a launch again."""

    kernel: Launchable
    call: Call
    options: Options
    inputs: dict[int, HostArray]  # copies of the plain arrays that it reads, as they were
    stores: dict[int, Store]


Order = Launch | Put | Get | Set | Remove
Entry = Replay | Set | Remove


def stores_of(order: Order | Entry) -> list[Store]:
    return list(order.stores.values()) if isinstance(order, Launch | Replay) else [order.store]


def answer(future: Future[None], error: Exception | None = None) -> None:
    with suppress(InvalidStateError):  # Ctrl-C has cancelled it.
        if error is None:
            future.set_result(None)
        else:
            future.set_exception(error)


@dataclass(slots=True)
class Log:
    checkpoint_seconds: float = 0.0  # that the one at its start took
    entries: list[Entry] = field(default_factory=list)
    nbytes: int = 0  # that only the log keeps alive
    seconds: float = 0.0  # that a replay would take

    def is_long(self, resident_bytes: int) -> bool:
        if self.seconds <= _LEAST_SECONDS and self.nbytes <= _LEAST_BYTES and len(self.entries) < _MOST_ENTRIES:
            return False  # Most launches need no more than that.
        cost = max(self.checkpoint_seconds, resident_bytes / _FASTEST_CHECKPOINT)
        return (
            len(self.entries) >= _MOST_ENTRIES * max(1.0, resident_bytes / _BYTES_FOR_MOST_ENTRIES)
            or self.nbytes > max(_LEAST_BYTES, resident_bytes)
            or self.seconds > max(_LEAST_SECONDS, _CHECKPOINTS_APART * cost)
        )

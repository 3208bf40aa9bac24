"""One worker's steps on residents. Each is sent as soon as the one before has been sent, and runs behind it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple, TypeVar

from abreast.geometry import Region
from abreast.plan.arrays import HostArray
from abreast.plan.layout import buffer_for
from abreast.plan.residency.itinerary import Range
from abreast.protocol import Allocate, Await, Release, Step
from abreast.report import Span
from abreast.runtime.loop import Promise
from abreast.runtime.process import Reply, new_number
from abreast.runtime.residents.store import Store
from abreast.runtime.station import Place, Station, copy_step
from abreast.runtime.supervisor import Worker

T = TypeVar("T")
Turn = Promise[None]


class Abandoned(Exception):
    """The lane was given up, so its steps would work on bytes that are no longer right."""


class Buffer(NamedTuple):
    place: Place
    low: int
    high: int


class Lane:
    """Lasts until its process is lost or the keeper starts over."""

    def __init__(self, worker: Worker, station: Station) -> None:
        self.worker, self.station = worker, station
        self.buffers: dict[Store, Buffer] = {}
        self.nbytes = 0
        self.after: tuple[int, ...] = ()
        self.failure: BaseException | None = None  # of a step that nobody waits for
        self._tasks: set[Promise[Any]] = set()
        self._replies: deque[Reply] = deque()  # with every unanswered one among them
        self._last_turn: Turn | None = None
        self._numbers: set[int] = set()  # of the buffers that the worker has been sent

    def enqueue(self, step: Callable[[Turn], Coroutine[Any, None, T]]) -> Promise[T]:
        """Runs a step when its turn comes. It ends its turn by keeping the promise, or else by ending."""
        previous = self._last_turn
        turn = self._last_turn = Promise(self.station.loop)

        async def in_turn() -> T:
            try:
                if previous is not None:
                    await previous
                self.check()
                return await step(turn)
            finally:
                turn.keep(None)

        return self.follow(in_turn())

    def is_clear(self) -> bool:
        """Whether a step may be sent at once."""
        return self.failure is None and (self._last_turn is None or self._last_turn.done)

    def follow(self, step: Coroutine[Any, None, T]) -> Promise[T]:
        """Runs a step, or what is left of one that was sent at once."""

        async def run() -> T:
            try:
                return await step
            except Exception as error:
                self.failure = self.failure or error
                raise
            finally:
                self._tasks.discard(task)

        task = self.station.loop.spawn(run())
        self._tasks.add(task)
        return task

    def check(self) -> None:
        if self.failure is not None:
            raise Abandoned

    def note_sent(self, reply: Reply, awaits: bool = False) -> Reply:
        self.after, replies = (reply.batch,), self._replies
        while replies and replies[0].done:
            replies.popleft()
        reply.yields = awaits or (bool(replies) and replies[-1].yields)
        replies.append(reply)
        return reply

    def under_way(self) -> list[Promise[Any]]:
        return [each for each in (*self._tasks, *self._replies) if not each.done]

    def post(self, steps: list[Step], spans: list[Span]) -> Promise[None]:
        def send() -> Reply:
            self._numbers.difference_update(step.memory for step in steps if type(step) is Release)
            return self.note_sent(self.station.process.call(steps, self.after), Await in map(type, steps))

        async def hear(reply: Reply) -> None:
            spans.extend((await reply).spans)

        async def in_turn(turn: Turn) -> None:
            reply = send()
            turn.keep(None)
            await hear(reply)

        return self.follow(hear(send())) if self.is_clear() else self.enqueue(in_turn)

    def places(self, stores: Mapping[int, Store]) -> dict[int, Place]:
        return {array: self.buffers[store].place for array, store in stores.items()}

    def cover(self, store: Store, hull: Range, current: Region) -> Promise[Any]:
        """Gives the store a buffer for this hull, and carries over the bytes that are current in its old one."""
        old = self.buffers.pop(store, None)
        base, nbytes = buffer_for(*hull)
        new = self.buffers[store] = Buffer(Place(new_number(), base), *hull)
        steps: list[Step] = [Allocate(new.place.memory, nbytes)]
        self._account(new.high - new.low)
        if old is not None:
            steps += [*(copy_step(block, old.place, new.place) for block in current), Release(old.place.memory)]
            self._account(old.low - old.high)
        self._numbers.add(new.place.memory)
        store.housing = new_number()
        return self.post(steps, [])

    def free(self, store: Store) -> None:
        if buffer := self.buffers.pop(store, None):
            self._account(buffer.low - buffer.high)
            store.housing = new_number()
            self.post([Release(buffer.place.memory)], [])

    def upload(self, array: HostArray, region: Region, target: Place, spans: list[Span]) -> Promise[None]:
        return self.enqueue(lambda _: self.station.upload(array, region, target, spans, self.after))

    def download(self, source: Place, region: Region, array: HostArray, spans: list[Span]) -> Promise[None]:
        return self.enqueue(lambda _: self.station.download(source, region, array, spans, self.after))

    def abandon(self) -> None:
        self.failure = self.failure or Abandoned()

    def clear(self) -> None:
        """Frees every buffer, once nothing is under way."""
        self.station.process.call([*map(Release, self._numbers)], self.after)
        self._account(-self.nbytes)

    def _account(self, nbytes: int) -> None:
        self.nbytes += nbytes
        self.station.room.give_back(-nbytes)

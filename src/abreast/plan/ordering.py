"""Keeps jobs that touch the same memory, with a write among them, in the order submitted."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

J = TypeVar("J")
Span = tuple[int, int]
Touch = tuple[int, int, bool]  # from this address, up to that one, and whether it is written


class Ticket(Generic[J]):
    """A job's place in the order."""

    __slots__ = ("blockers", "followers", "job", "touches")

    def __init__(self, job: J, touches: Sequence[Touch]) -> None:
        self.job = job
        self.touches = touches
        self.blockers = 0
        self.followers: dict[Ticket[J], bool] = {}  # True for one that touches what this job writes


class _Users(Generic[J]):
    """A span's latest writer, and its readers since. Earlier users are behind these, so need no record."""

    __slots__ = ("readers", "writer")

    def __init__(self) -> None:
        self.writer: Ticket[J] | None = None
        self.readers: set[Ticket[J]] = set()


class Ordering(Generic[J]):
    def __init__(self) -> None:
        self._users: dict[Span, _Users[J]] = {}
        self._by_size: dict[int, list[Span]] = {}  # Spans of like length, sorted, so that overlaps are a short range.
        self._alone: Ticket[J] | None = None  # Most jobs never have company, and so are never indexed.

    def add(self, job: J, touches: Sequence[Touch]) -> Ticket[J]:
        """The job may start if the ticket has no blockers, or else when `remove` returns it."""
        ticket = Ticket(job, touches)
        if self._alone is not None:
            self._index(self._alone)
            self._alone = None
        elif not self._users:
            self._alone = ticket
            return ticket
        for low, high, writes in touches:
            for users in self._overlapping(low, high):
                if users.writer is not None:
                    self._follow(users.writer, ticket, True)
                if writes:
                    for reader in users.readers:
                        self._follow(reader, ticket, False)
        self._index(ticket)
        return ticket

    def remove(self, ticket: Ticket[J]) -> list[J]:
        """Takes out a job that has no blockers, and gives the jobs that may now start."""
        if ticket is self._alone:
            self._alone = None
            return []
        for low, high, _ in ticket.touches:
            if users := self._users.get((low, high)):
                users.readers.discard(ticket)
                if users.writer is ticket:
                    users.writer = None
                if users.writer is None and not users.readers:
                    self._forget((low, high))
        for follower in ticket.followers:
            follower.blockers -= 1
        freed = [follower.job for follower in ticket.followers if not follower.blockers]
        ticket.followers.clear()
        return freed

    @staticmethod
    def behind(ticket: Ticket[J]) -> Iterator[J]:
        """The jobs that touch what this one writes, or what those write, and so on. Each is given only once."""
        writers, seen = [ticket], {ticket}
        while writers:
            followers = writers.pop().followers
            for follower in [follower for follower, needs in followers.items() if needs]:
                followers[follower] = False
                if follower not in seen:
                    seen.add(follower)
                    writers.append(follower)
                    yield follower.job

    @staticmethod
    def _follow(earlier: Ticket[J], later: Ticket[J], needs_its_output: bool) -> None:
        later.blockers += later not in earlier.followers
        earlier.followers[later] = needs_its_output or earlier.followers.get(later, False)

    def _overlapping(self, low: int, high: int) -> Iterator[_Users[J]]:
        for size, spans in self._by_size.items():
            for span in spans[bisect_left(spans, (low - (1 << size),)) : bisect_left(spans, (high,))]:
                if span[1] > low:
                    yield self._users[span]

    def _index(self, ticket: Ticket[J]) -> None:
        for low, high, writes in ticket.touches:
            users = self._users.get((low, high))
            if users is None:
                users = self._users[low, high] = _Users()
                insort(self._by_size.setdefault((high - low).bit_length(), []), (low, high))
            if writes:
                users.writer, users.readers = ticket, set()
            else:
                users.readers.add(ticket)

    def _forget(self, span: Span) -> None:
        del self._users[span]
        size = (span[1] - span[0]).bit_length()
        spans = self._by_size[size]
        del spans[bisect_left(spans, span)]
        if not spans:
            del self._by_size[size]

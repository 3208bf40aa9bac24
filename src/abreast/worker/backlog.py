"""The batches that a worker has yet to start.

They go in order of arrival. But one that awaits another worker's flag stands aside, with those that follow it, so that
a slow neighbour holds up nothing else.
"""

from collections import deque
from ctypes import c_uint8

from abreast.protocol import UNSET, Batch


class Backlog:
    def __init__(self) -> None:
        self.queue: deque[Batch] = deque()
        self.stalled: list[tuple[c_uint8, Batch]] = []
        self._followers: dict[int, list[Batch]] = {}  # of each batch that stands aside, or has only partly started

    def bring_forward(self) -> Batch | None:
        """Puts the next batch to start at the front of `queue`, and returns it."""
        queue, followers = self.queue, self._followers
        if followers:
            for place, (flag, batch) in enumerate(self.stalled):
                if flag.value != UNSET:
                    del self.stalled[place]
                    queue.appendleft(batch)
                    break
            while queue and (leader := self._leader(queue[0])) is not None:
                followers.setdefault(queue[0].id, [])
                followers[leader].append(queue.popleft())
        return queue[0] if queue else None

    def put_back(self, rest: Batch, awaited: c_uint8 | None = None) -> None:
        """Takes what is left of a batch, which goes first once its flag, if any, has changed."""
        if awaited is None:
            self.queue.appendleft(rest)
        else:
            self.stalled.append((awaited, rest))
        self._followers.setdefault(rest.id, [])

    def note_started(self, batch: Batch) -> None:
        if followers := self._followers.pop(batch.id, None):
            self.queue.extendleft(reversed(followers))

    def _leader(self, batch: Batch) -> int | None:
        for number in batch.after:
            if number in self._followers and number != batch.id:
                return number
        return None

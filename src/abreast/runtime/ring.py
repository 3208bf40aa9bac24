"""The staging ring: pinned slots, and the host's copies into and out of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import TYPE_CHECKING

import numpy as np

from abreast.geometry import Block
from abreast.plan.arrays import Bytes
from abreast.plan.layout import CHUNK_BYTES, LIGHT_BYTES, Layout, Parcel, cut
from abreast.runtime.loop import Loop, Promise
from abreast.runtime.segments import Segment
from abreast.runtime.threads import Chore, Threads

if TYPE_CHECKING:
    from abreast.runtime.shuttle import Shuttle

_SMALLEST_SLOT = 64 << 10
FULL_SLOT = CHUNK_BYTES + LIGHT_BYTES
_MOST_RING_BYTES = 768 << 20
_INLINE_BYTES = 2 << 20  # Copied sooner than a thread wakes.
# Threads take the GIL one by one, each after a wake-up, in about the time that it takes to copy this much. So n pieces
# cost n times that, plus one piece's copy, and a square root minimises the sum.
_HAND_OVER_BYTES = 512 << 10
_LARGEST_PIECE_BYTES = 8 << 20


class Slot:
    __slots__ = ("bytes", "nbytes", "segment", "shuttles", "words")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.segment = Segment(nbytes)
        self.bytes = self.segment.lease()
        self.words = self.bytes.data.cast("Q")
        self.shuttles: dict[Layout, Shuttle] = {}  # that were made for this slot, and wait for their next job

    def view(self, parcel: Parcel) -> Bytes:
        block = parcel.block
        if not block.axes:
            return self.bytes[parcel.at : parcel.at + block.width]
        shape = (*(count for count, _ in block.axes), block.width)
        return np.ndarray(shape, np.uint8, self.bytes, parcel.at, (*parcel.strides, 1))


class Ring:
    """Slots are made on first need and then reused, since touching and pinning one costs more than filling it."""

    def __init__(self) -> None:
        self._free: dict[int, list[Slot]] = {}  # by size, ascending
        self._bytes, self._most_bytes = 0, _MOST_RING_BYTES
        self.full_slots = 0  # that have ever been made

    def take(self, nbytes: int, snug: bool = False) -> Slot:
        """`snug` is for one who keeps the slot, as an exchange does, and so must leave the large ones to others."""
        largest = max(LIGHT_BYTES, 4 * nbytes) if snug or nbytes <= LIGHT_BYTES else _MOST_RING_BYTES
        for size, slots in self._free.items():
            if slots and nbytes <= size <= largest:
                return slots.pop()
        return self.make(nbytes, snug)

    def make(self, nbytes: int, snug: bool = False) -> Slot:
        size = max(_SMALLEST_SLOT, 1 << (nbytes - 1).bit_length())
        if nbytes > FULL_SLOT:
            size = -(-nbytes // (size >> 3)) * (size >> 3)
        elif size > FULL_SLOT // 4 and not snug:  # Chunks grow as a job goes on.
            size = FULL_SLOT
        self.full_slots += size == FULL_SLOT
        self._shrink_to(_MOST_RING_BYTES - size)
        self._free = dict(sorted({size: [], **self._free}.items()))
        slot = Slot(size)
        self._bytes += size
        return slot

    def give_back(self, slot: Slot) -> None:
        self._free[slot.nbytes].append(slot)
        if self._bytes > self._most_bytes:
            self._shrink_to(self._most_bytes)

    def clear(self) -> None:
        """For good: slots that are still out are dropped as they come back."""
        self._most_bytes = 0
        self._shrink_to(0)

    def _shrink_to(self, nbytes: int) -> None:
        for slots in reversed(self._free.values()):
            while slots and self._bytes > nbytes:
                slots[-1].shuttles.clear()  # Ends a cycle, so that the memory goes at once.
                self._bytes -= slots.pop().nbytes


Move = tuple[Callable[[Block, Bytes], object], Parcel]  # An array's `read` or `write`, and what to apply it to.


class Copier:
    def __init__(self, loop: Loop, count: int) -> None:
        self._loop = loop
        self.threads = Threads("abreast-copy", count)

    def copy(self, slot: Slot, moves: Sequence[Move]) -> Promise[None] | None:
        """Copies at once if there is little, or else on the threads, and then gives something to await."""
        nbytes = 0
        for _, parcel in moves:
            nbytes += parcel.block.nbytes
        if nbytes <= _INLINE_BYTES:
            for apply, parcel in moves:
                apply(parcel.block, slot.view(parcel))
            return None
        size = self.piece_bytes(nbytes)
        chores = [
            partial(apply, piece.block, slot.view(piece)) for apply, parcel in moves for piece in cut(parcel, size)
        ]
        return self.threads.run(self._loop, chores)

    def piece_bytes(self, nbytes: int) -> int:
        """How much of so many bytes each thread should copy."""
        count = max(round(sqrt(nbytes / _HAND_OVER_BYTES)), nbytes // _LARGEST_PIECE_BYTES)
        return -(-nbytes // max(1, min(count, self.threads.count)))

    async def call(self, nbytes: int, chore: Chore) -> None:
        """Runs a chore that goes over so many bytes, on a thread if they are many."""
        if nbytes <= _INLINE_BYTES:
            chore()
        else:
            await self.threads.run(self._loop, [chore])

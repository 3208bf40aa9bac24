"""The memories and kernels that a worker holds, by number, and when they go back to the driver.

Drivers wait for every running kernel before they free anything. So what the runtime lets go of is reused, or kept until
the device is idle or the room is needed.
"""

import os
import socket
from collections import deque
from collections.abc import Callable
from ctypes import c_uint8
from typing import Any, NamedTuple

from abreast.protocol import Allocate, Await, Copy, Describe, Launch, Load, Map, Pointer, Signal, Step
from abreast.worker import pages
from abreast.worker.backend import Backend, Refusal

MOST_SPARE_BYTES = 256 << 20
MOST_SPARES = 256
LARGEST_ROUNDED = 64 << 20


class Held(NamedTuple):
    handle: Any
    nbytes: int
    address: int | None = None  # of a segment


class Store:
    def __init__(self, backend: Backend[Any, Any, Any, Any], side: socket.socket) -> None:
        self._backend = backend
        self._side = side
        self.held: dict[int, Held] = {}
        self.memories: dict[int, Any] = {}  # the handles alone, as back ends take them
        self.kernels: dict[int, Any] = {}
        # Batches that were sent before the runtime heard of a failure share in it.
        self.refused_memories: dict[int, Refusal] = {}
        self.refused_kernels: dict[int, Refusal] = {}
        self._spares: deque[Held] = deque()
        self._old_segments: list[Held] = []
        self._old_kernels: list[Any] = []

    def map(self, step: Map) -> None:
        self._hold(step.memory, lambda: self._pin(step.offset, max(step.nbytes, 1), step.huge))

    def allocate(self, step: Allocate) -> None:
        self._hold(step.memory, lambda: self._buffer(step.nbytes))

    def load(self, step: Load) -> None:
        if len(self._old_kernels) > MOST_SPARES:
            self.sweep()
        try:
            self.kernels[step.kernel] = self._backend.load(step.unit, step.name, step.variant)
        except Refusal as refusal:
            self.refused_kernels[step.kernel] = refusal
            raise
        self.refused_kernels.pop(step.kernel, None)

    def flag(self, step: Signal | Await) -> c_uint8:
        address = self.held[step.memory].address
        assert address is not None
        return c_uint8.from_address(address + step.offset)

    def raise_inherited(self, step: Step) -> None:
        """Fails a step that names something that an earlier step failed to make."""
        kernel, memories = None, list[int]()
        match step:
            case Launch():
                kernel, memories = step.kernel, [each.memory for each in step.arguments if type(each) is Pointer]
            case Describe():
                kernel = step.kernel
            case Copy():
                memories = [step.source, step.target]
            case Signal() | Await():
                memories = [step.memory]
        refusals = [None if kernel is None else self.refused_kernels.get(kernel)]
        for refusal in filter(None, refusals + [self.refused_memories.get(number) for number in memories]):
            raise Refusal(refusal.failure.kind, refusal.failure.message)

    def take_memory(self, number: int) -> Held | None:
        self.refused_memories.pop(number, None)
        self.memories.pop(number, None)
        return self.held.pop(number, None)

    def take_kernel(self, number: int) -> Any:
        self.refused_kernels.pop(number, None)
        return self.kernels.pop(number, None)

    def retire(self, taken: Any) -> None:
        """Takes back a memory or a kernel that the device has finished with."""
        if type(taken) is Held:
            (self._spares if taken.address is None else self._old_segments).append(taken)
        elif taken is not None:
            self._old_kernels.append(taken)

    def sweep(self) -> None:
        """Frees all that was retired, but for a few buffers."""
        while self._old_kernels:
            self._backend.unload(self._old_kernels.pop())
        while self._old_segments:
            handle, nbytes, address = self._old_segments.pop()
            assert address is not None
            self._backend.release(handle)  # First, since memory that is unmapped while pinned poisons its address.
            pages.unmap(address, nbytes)
        self.drop_spares(keep=MOST_SPARE_BYTES)

    def drop_spares(self, keep: int = 0) -> None:
        total = sum(spare.nbytes for spare in self._spares)
        while total > keep or len(self._spares) > MOST_SPARES:
            spare = self._spares.popleft()
            self._backend.release(spare.handle)
            total -= spare.nbytes

    def _hold(self, number: int, make: Callable[[], Held]) -> None:
        try:
            held = make()
        except Refusal as refusal:
            self.refused_memories[number] = refusal
            raise
        self.refused_memories.pop(number, None)
        self.held[number] = held
        self.memories[number] = held.handle

    def _pin(self, offset: int, nbytes: int, huge: bool) -> Held:
        _, descriptors, _, _ = socket.recv_fds(self._side, 1, 1)
        if not descriptors:
            raise EOFError
        try:
            address = pages.map_file(descriptors[0], offset, nbytes, huge)
        finally:
            os.close(descriptors[0])
        if huge:
            pages.make_huge(address, nbytes)
        if len(self._old_segments) > MOST_SPARES or sum(old.nbytes for old in self._old_segments) > MOST_SPARE_BYTES:
            self.sweep()
        try:
            return Held(self._with_room(lambda: self._backend.map(address, nbytes)), nbytes, address)
        except Refusal:
            pages.unmap(address, nbytes)
            raise

    def _buffer(self, nbytes: int) -> Held:
        largest = self._backend.limits.largest_buffer
        if nbytes > largest:
            raise Refusal("memory", f"a buffer of {nbytes:,} bytes is over the device's limit of {largest:,}")
        size = min(_size_class(nbytes), largest)
        for index, spare in enumerate(self._spares):
            if spare.nbytes == size:
                del self._spares[index]
                return spare
        self.drop_spares(keep=MOST_SPARE_BYTES)
        return Held(self._with_room(lambda: self._backend.allocate(size)), size)

    def _with_room(self, make: Callable[[], Any]) -> Any:
        try:
            return make()
        except Refusal:
            self.sweep()
            self.drop_spares()
            return make()


def _size_class(nbytes: int) -> int:
    """Rounds up by at most an eighth, so that chunks of nearly one size share buffers."""
    if nbytes > LARGEST_ROUNDED:
        return nbytes
    grain = 1 << max(8, nbytes.bit_length() - 4)
    return max(1, -(-nbytes // grain)) * grain

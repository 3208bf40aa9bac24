"""The interface that every back end fills. A back end only calls its driver: policy lives above it, once.

The module `abreast.worker.<name>` of a back end exports:

- `open_device(device: Device, cores: tuple[int, ...]) -> Backend`, called once in a process, after its affinity is set.
- `list_devices() -> list[Device]` (but for cpu), called in a process of its own. It must make no context. `hardware` is
  the UUID in 32 hex digits where there is one, and `locator` is whatever `open_device` needs.

Either raises `Unavailable` to say why not. One thread makes every call, and no call may hold the GIL for long.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Generic, Literal, TypeVar

from abreast.compiler.unit import Fault, Unit, Variant
from abreast.protocol import Copy, Failure, Launch, Limits

Memory = TypeVar("Memory")  # a segment or a buffer
Kernel = TypeVar("Kernel")
Stream = TypeVar("Stream")  # work on one stream runs in order; streams may overlap
Event = TypeVar("Event")  # a point in a stream

Findings = Callable[[], tuple[Fault | None, bytes]]  # what one launch was caught doing, and what it printed

_LONGEST_PITCH = 2**31 - 1


class Unavailable(Exception):
    """The device, or its driver, can't be used. The message says why, and how to fix that."""


class Fatal(Exception):
    """The driver has failed for good. The process ends, and the message is all that it prints."""


class Refusal(Exception):
    """A step can't be done, and the device is still usable. Any other exception ends the process."""

    def __init__(self, kind: Literal["memory", "compile", "resources", "driver"], message: str) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message)


@contextmanager
def refusing(kind: Literal["memory", "compile"], error_type: type[Exception]) -> Iterator[None]:
    """Makes such an error a `Refusal`, where it would otherwise end the process."""
    try:
        yield
    except error_type as error:
        raise Refusal(kind, str(error)) from None


class Backend(ABC, Generic[Memory, Kernel, Stream, Event]):
    """One open device."""

    limits: Limits
    # Whether `copy` and `launch` may return only when their work is done. Each batch is then answered before the next.
    blocking = False

    @abstractmethod
    def map(self, address: int, nbytes: int) -> Memory:
        """Pins host memory, which is page-aligned and stays mapped until after `release`."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """A buffer of at least one byte, which every stream may use at once."""

    @abstractmethod
    def release(self, memory: Memory) -> None:
        """Unpins a segment or frees a buffer, which nothing uses. It may stall, so it is put off while work runs."""

    @abstractmethod
    def load(self, unit: Unit, name: str, variant: Variant) -> Kernel: ...

    @abstractmethod
    def unload(self, kernel: Kernel) -> None: ...

    @abstractmethod
    def listings(self, kernel: Kernel) -> dict[str, str]:
        """The kernel's IL and ISA as text, by file name (such as `"kernel.ptx"`), for a repro bundle."""

    @abstractmethod
    def stream(self) -> Stream:
        """A new stream. A process makes at most 8, and keeps them."""

    def can_copy(self, step: Copy) -> bool:
        """Whether `copy` takes this shape; others are cut up until it does. By default, a driver's 3-D rectangles."""
        if len(step.axes) != 2:
            return not step.axes or (
                len(step.axes) == 1 and all(step.width <= pitch <= _LONGEST_PITCH for pitch in step.axes[0][1:])
            )
        (_, *planes), (rows, *pitches) = step.axes
        return all(
            step.width <= pitch <= _LONGEST_PITCH and plane >= rows * pitch and plane % pitch == 0
            for plane, pitch in zip(planes, pitches, strict=True)
        )

    @abstractmethod
    def copy(self, stream: Stream, step: Copy, source: Memory, target: Memory) -> None:
        """Starts a copy of at least one byte, between any two memories. Its bounds have been checked."""

    def prepare(self, kernel: Kernel, step: Launch) -> bool:
        """Compiles whatever more this launch needs, so that it is not timed as the kernel. Says whether it did."""
        return False

    @abstractmethod
    def launch(self, stream: Stream, kernel: Kernel, step: Launch, memories: Mapping[int, Memory]) -> Findings | None:
        """Starts a chunk. What it returns is called exactly once, after the chunk has finished.

        A kernel that can neither fault nor print returns None. Thousands of launches may be unfinished at once.
        """

    @abstractmethod
    def record(self, stream: Stream, timed: bool) -> Event:
        """Marks the end of all that the stream was given, and makes sure that the device gets on with it."""

    @abstractmethod
    def wait(self, stream: Stream, event: Event) -> None:
        """Holds the stream's later work until another stream's event. The host does not wait."""

    @abstractmethod
    def finished(self, event: Event) -> bool:
        """Never blocks. Once true, the host sees all that was written to segments before the event."""

    def sleep_until(self, event: Event) -> None:
        """Waits without burning a core, and wakes at most a few percent late."""
        started = time.monotonic()
        while not self.finished(event):
            time.sleep((time.monotonic() - started) / 50)

    @abstractmethod
    def seconds(self, start: Event, end: Event) -> float:
        """The time between two timed events of one stream, both finished."""

    def recycle(self, event: Event) -> None:
        """Takes back a finished event, which will not be named again."""

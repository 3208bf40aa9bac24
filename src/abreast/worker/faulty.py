"""Back ends that wrap a real one and misbehave, for `abreast.testing.Faulty`. Nothing above them knows."""

import ctypes
import os
import random
import signal
import time
from collections.abc import Mapping
from typing import Any

from abreast.compiler.unit import Unit, Variant
from abreast.geometry import Block
from abreast.protocol import Copy, Launch, Misbehaviour, Pointer
from abreast.worker import pages
from abreast.worker.backend import Backend, Findings
from abreast.worker.engine import copy_in_pieces

AnyBackend = Backend[Any, Any, Any, Any]

CONSTANT = 0x42  # Repeated, it is an unremarkable integer and a finite float of every width.
_PATTERN_BYTES = 1 << 20
_NEVER = object()  # an event


class _Wrapper(AnyBackend):
    """Passes everything on, until the first launch whose `ordinal` reaches `after_chunks`."""

    def __init__(self, real: AnyBackend, after_chunks: int, factor: float) -> None:
        self.real = real
        self.limits = real.limits
        self.blocking = real.blocking
        self.after_chunks = after_chunks
        self.factor = factor
        self.broken = False

    def launch(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> Findings | None:
        self.broken = self.broken or step.ordinal >= self.after_chunks
        return (self.launch_badly if self.broken else self.real.launch)(stream, kernel, step, memories)

    def launch_badly(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> Findings | None:
        return self.real.launch(stream, kernel, step, memories)

    def drain(self, stream: Any) -> None:
        self.real.sleep_until(self.real.record(stream, False))

    def map(self, address: int, nbytes: int) -> Any:
        return self.real.map(address, nbytes)

    def allocate(self, nbytes: int) -> Any:
        return self.real.allocate(nbytes)

    def release(self, memory: Any) -> None:
        self.real.release(memory)

    def load(self, unit: Unit, name: str, variant: Variant) -> Any:
        return self.real.load(unit, name, variant)

    def unload(self, kernel: Any) -> None:
        self.real.unload(kernel)

    def listings(self, kernel: Any) -> dict[str, str]:
        return self.real.listings(kernel)

    def prepare(self, kernel: Any, step: Launch) -> bool:
        return self.real.prepare(kernel, step)

    def stream(self) -> Any:
        return self.real.stream()

    def can_copy(self, step: Copy) -> bool:
        return self.real.can_copy(step)

    def copy(self, stream: Any, step: Copy, source: Any, target: Any) -> None:
        self.real.copy(stream, step, source, target)

    def record(self, stream: Any, timed: bool) -> Any:
        return self.real.record(stream, timed)

    def wait(self, stream: Any, event: Any) -> None:
        self.real.wait(stream, event)

    def finished(self, event: Any) -> bool:
        return self.real.finished(event)

    def seconds(self, start: Any, end: Any) -> float:
        return self.real.seconds(start, end)

    def recycle(self, event: Any) -> None:
        self.real.recycle(event)


class _Crash(_Wrapper):
    def launch_badly(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> None:
        # After the kernel has written, which is the harder moment to recover from.
        self.real.launch(stream, kernel, step, memories)
        self.drain(stream)
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGSEGV)


class _Stale(_Wrapper):
    def launch_badly(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> None:
        pass


class _Hang(_Stale):
    def copy(self, stream: Any, step: Copy, source: Any, target: Any) -> None:
        if not self.broken:
            self.real.copy(stream, step, source, target)

    def record(self, stream: Any, timed: bool) -> Any:
        return _NEVER if self.broken else self.real.record(stream, timed)

    def wait(self, stream: Any, event: Any) -> None:
        if event is not _NEVER:
            self.real.wait(stream, event)

    def finished(self, event: Any) -> bool:
        return event is not _NEVER and self.real.finished(event)


class _Slow(_Wrapper):
    _owed = 0.0  # A sleep overshoots, by more than a short launch takes, so the next makes up for it.

    def launch_badly(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> Findings | None:
        self.blocking = True
        self.drain(stream)
        started = time.monotonic()
        findings = self.real.launch(stream, kernel, step, memories)
        self.drain(stream)
        due = started + (time.monotonic() - started) * self.factor + self._owed
        if (remaining := due - time.monotonic()) > 0:
            time.sleep(remaining)
        self._owed = max(due - time.monotonic(), -1e-3)
        return findings


class _Tampering(_Wrapper):
    """Has a segment of its own, through which it changes what a launch wrote."""

    def __init__(self, real: AnyBackend, after_chunks: int, factor: float) -> None:
        super().__init__(real, after_chunks, factor)
        self.address = pages.map_file(-1, 0, _PATTERN_BYTES)
        ctypes.memset(self.address, CONSTANT, _PATTERN_BYTES)
        self.segment = real.map(self.address, _PATTERN_BYTES)


class _Constant(_Tampering):
    def launch_badly(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> Findings | None:
        findings = self.real.launch(stream, kernel, step, memories)
        for pointer, block in _outputs(step):
            self._fill(stream, memories[pointer.memory], pointer.base + block.offset, block.width, block.axes)
        return findings

    def _fill(self, stream: Any, memory: Any, offset: int, width: int, axes: tuple[tuple[int, int], ...]) -> None:
        if len(axes) > 1 or (axes and width > _PATTERN_BYTES):
            for turn in range(axes[0][0]):
                self._fill(stream, memory, offset + turn * axes[0][1], width, axes[1:])
        elif axes:
            (count, stride), most = axes[0], _PATTERN_BYTES // width
            for first in range(0, count, most):
                rows = Copy(-1, 0, -1, offset + first * stride, width, ((min(most, count - first), width, stride),))
                copy_in_pieces(self.real, stream, rows, self.segment, memory)
        else:
            for first in range(0, width, _PATTERN_BYTES):
                run = Copy(-1, 0, -1, offset + first, min(_PATTERN_BYTES, width - first))
                self.real.copy(stream, run, self.segment, memory)


class _Bitflip(_Tampering):
    _flipped = False

    def launch_badly(self, stream: Any, kernel: Any, step: Launch, memories: Mapping[int, Any]) -> Findings | None:
        findings = self.real.launch(stream, kernel, step, memories)
        if self._flipped or step.ordinal < 0 or not (outputs := _outputs(step)):
            return findings
        self._flipped = True
        chance = random.Random(self.after_chunks)
        pointer, block = chance.choice(outputs)
        offset = pointer.base + block.offset + chance.randrange(block.width)
        offset += sum(chance.randrange(count) * stride for count, stride in block.axes)
        memory = memories[pointer.memory]
        self.real.copy(stream, Copy(-1, offset, -1, 0, 1), memory, self.segment)
        self.drain(stream)
        ctypes.c_uint8.from_address(self.address).value ^= 1 << chance.randrange(8)
        self.real.copy(stream, Copy(-1, 0, -1, offset, 1), self.segment, memory)
        return findings


def _outputs(step: Launch) -> list[tuple[Pointer, Block]]:
    pointers = [argument for argument in step.arguments if isinstance(argument, Pointer)]
    return [(pointer, block) for pointer in pointers for block in pointer.written if block.width]


_WRAPPERS: dict[Misbehaviour, type[_Wrapper]] = {
    "constant": _Constant,
    "stale": _Stale,
    "crash": _Crash,
    "hang": _Hang,
    "slow": _Slow,
    "bitflip": _Bitflip,
}


def misbehave(real: AnyBackend, fault: Misbehaviour, after_chunks: int, factor: float) -> AnyBackend:
    return _WRAPPERS[fault](real, after_chunks, factor)

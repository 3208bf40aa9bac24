"""Carries out batches on a back end: which stream each takes, in what order, and what its answer says.

A batch runs on one stream, so its steps need no events between them, and batches overlap by taking different streams.
One that must follow another joins that one's stream, so a chain of launches costs no more than the launches. A batch
that signals or awaits a flag is cut there, and the rest follows the first part as any other batch would.
"""

import socket
from collections import deque
from ctypes import c_uint8
from dataclasses import dataclass, field
from itertools import pairwise
from time import monotonic
from typing import Any

from msgspec import Struct

from abreast.channel import Channel
from abreast.protocol import (
    CALLED_OFF,
    SET,
    UNSET,
    Allocate,
    Await,
    Batch,
    Copy,
    Describe,
    Done,
    Launch,
    Load,
    Map,
    Phase,
    Release,
    Signal,
    Unload,
)
from abreast.report import Span
from abreast.worker.backend import Backend, Findings, Refusal
from abreast.worker.backlog import Backlog
from abreast.worker.store import Held, Store

MOST_STREAMS = 8  # CUDA has eight hardware queues, and streams that share one wait for each other.


@dataclass(slots=True, eq=False)
class _Track:
    """A stream, and the unanswered batches on it."""

    stream: Any
    parts: "deque[_Part]" = field(default_factory=deque)
    free_at: float = 0.0  # when its last answered batch ended


class _Part(Struct):
    """Of a batch, once it has been started. Most batches have only one."""

    done: Done
    track: _Track
    timed: bool
    is_last: bool = True  # of its batch's parts
    flag: c_uint8 | None = None  # to set at its end
    phase: Phase | None = None
    started: float = 0.0
    waited: bool = False  # for another stream, so that `started` says little
    end: Any = None
    marks: list[tuple[Phase, Any]] = []
    findings: list[Findings] = []
    retired: list[Any] = []


class Engine:
    def __init__(self, backend: Backend[Any, Any, Any, Any], side: socket.socket, channel: Channel[Batch]) -> None:
        self.store = Store(backend, side)
        self.busy = False
        self._backend = backend
        self._channel = channel
        self._backlog = Backlog()
        self._parts: dict[int, _Part] = {}  # the latest of each batch
        self._begun: dict[int, Done] = {}  # of the batches whose next part is in the backlog
        self._running: list[_Track] = []
        self._idle = [_Track(backend.stream())]
        self._phase_ended: dict[Phase, float] = {"upload": 0.0, "kernel": 0.0, "download": 0.0}

    def advance(self, batches: list[Batch]) -> bool:
        """Starts what can be started, answers what has finished, and says whether anything happened."""
        backlog = self._backlog
        backlog.queue += batches
        happened = False
        while True:
            while (batch := backlog.bring_forward()) and (track := self._track_for(batch)):
                self._start(backlog.queue.popleft(), track)
                happened = True
            if not self._answer_finished():
                break
            happened = True
            if not backlog.queue:
                break
            self._channel.flush()
        self.busy = bool(self._parts or backlog.stalled)
        return happened

    def _track_for(self, batch: Batch) -> _Track | None:
        """With none free, a batch waits here: any stream that it joined might be the one with the long kernel."""
        if self._backend.blocking and self._parts:
            return None
        for number in batch.after:
            earlier = self._parts.get(number)
            if earlier is not None and earlier.track.parts[-1] is earlier:
                return earlier.track
        if self._idle:
            return self._idle.pop()
        return _Track(self._backend.stream()) if len(self._running) < MOST_STREAMS else None

    def _start(self, batch: Batch, track: _Track) -> None:
        backend, store, stream = self._backend, self.store, track.stream
        done = self._begun.pop(batch.id, None) or Done(batch.id, [])
        part = _Part(done, track, batch.timed)
        for number in batch.after:
            earlier = self._parts.get(number)
            if earlier is not None and earlier.track is not track:
                backend.wait(stream, earlier.end)
                part.waited = True
        work, dropped = self._provide(batch, part)
        try:
            for step in work if done.failure is None else ():
                if isinstance(step, Copy):
                    self._copy(part, step)
                    continue
                if part.phase != "kernel":
                    self._enter(part, "kernel")
                findings = backend.launch(stream, store.kernels[step.kernel], step, store.memories)
                if findings is not None:
                    part.findings.append(findings)
        except Refusal as refusal:
            done.failure = refusal.failure
        for each in dropped:
            taken = store.take_memory(each.memory) if isinstance(each, Release) else store.take_kernel(each.kernel)
            part.retired.append(taken)
        part.end = backend.record(stream, batch.timed)
        if not track.parts:
            self._running.append(track)
        track.parts.append(part)
        self._parts[batch.id] = part
        if part.is_last:
            self._backlog.note_started(batch)

    def _provide(self, batch: Batch, part: _Part) -> tuple[list[Launch | Copy], list[Release | Unload]]:
        """Does the steps that need no stream, and sorts the rest. It outlasts a failure: later batches count on it."""
        store, done = self.store, part.done
        work: list[Launch | Copy] = []
        dropped: list[Release | Unload] = []
        for place, step in enumerate(batch.steps):
            try:
                if store.refused_kernels or store.refused_memories:
                    store.raise_inherited(step)
                if type(step) is Launch:
                    work.append(step)
                    started = monotonic()
                    if self._backend.prepare(store.kernels[step.kernel], step):
                        done.spans.append(Span("load", started, monotonic()))
                elif type(step) is Copy:
                    work.append(step)
                elif type(step) is Signal or type(step) is Await:
                    if done.failure is None and self._cut(batch, place, step, part):
                        break
                elif isinstance(step, Allocate):
                    store.allocate(step)
                elif isinstance(step, Release | Unload):
                    dropped.append(step)
                elif isinstance(step, Map):
                    store.map(step)
                elif isinstance(step, Load):
                    self._channel.flush()  # Compiling takes a while.
                    started = monotonic()
                    store.load(step)
                    done.spans.append(Span("load", started, monotonic()))
                elif isinstance(step, Describe):
                    done.listings = self._backend.listings(store.kernels[step.kernel])
            except Refusal as refusal:
                done.failure = done.failure or refusal.failure
        return work, dropped

    def _cut(self, batch: Batch, place: int, step: Signal | Await, part: _Part) -> bool:
        """Ends the part at this step, unless it awaits a flag that is set already. Says whether it did."""
        flag = self.store.flag(step)
        if type(step) is Signal:
            part.flag = flag
            self._backlog.put_back(Batch(batch.id, batch.steps[place + 1 :], (batch.id,), batch.timed))
        elif (state := flag.value) == UNSET:
            self._backlog.put_back(Batch(batch.id, batch.steps[place:], (batch.id,), batch.timed), flag)
        elif state == CALLED_OFF:
            raise Refusal("driver", "an exchange with another worker was called off")
        else:
            return False
        part.is_last, self._begun[batch.id] = False, part.done
        return True

    def _enter(self, part: _Part, phase: Phase) -> None:
        if part.phase is None:
            part.started = monotonic()
        if part.timed:
            part.marks.append((phase, self._backend.record(part.track.stream, True)))
        elif part.phase == "kernel":
            return  # The one rough span is named for the kernel, if there is one.
        part.phase = phase

    def _copy(self, part: _Part, step: Copy) -> None:
        if not step.nbytes:
            return
        source, target = self.store.held[step.source], self.store.held[step.target]
        _check_bounds(step, source, step.source_offset, 1)
        _check_bounds(step, target, step.target_offset, 2)
        if (source.address is None) != (target.address is None):
            phase: Phase = "download" if source.address is None else "upload"
        else:
            phase = "download" if part.phase in ("kernel", "download") else "upload"
        if phase != part.phase:
            self._enter(part, phase)
        copy_in_pieces(self._backend, part.track.stream, step, source.handle, target.handle)

    def _answer_finished(self) -> bool:
        finished, answered = self._backend.finished, False
        for track in self._running.copy():
            parts = track.parts
            while parts and finished(parts[0].end):
                self._answer(parts.popleft())
                answered = True
            if not parts:
                self._running.remove(track)
                self._idle.append(track)
        return answered

    def _answer(self, part: _Part) -> None:
        done, track, now = part.done, part.track, monotonic()
        if part.flag is not None and done.failure is None:
            part.flag.value = SET
        for findings in part.findings:
            fault, printed = findings()
            done.fault = done.fault or fault
            done.printed += printed
        if part.marks:
            now = self._time_phases(part, now)
        elif part.phase is not None:
            done.spans.append(Span(part.phase, max(part.started, track.free_at), now))
        track.free_at = now
        self._backend.recycle(part.end)
        for taken in part.retired:
            self.store.retire(taken)
        if self._parts[done.batch] is part:
            del self._parts[done.batch]
        if part.is_last:
            self._channel.post(done)

    def _time_phases(self, part: _Part, now: float) -> float:
        """Lays the device's own timings on the host's clock, and returns when the batch ended."""
        events = [event for _, event in part.marks]
        lengths = [self._backend.seconds(*pair) for pair in pairwise([*events, part.end])]
        start = now - sum(lengths)
        if not part.waited:
            start = min(start, max(part.started, part.track.free_at))
        for (phase, event), length in zip(part.marks, lengths, strict=True):
            end, previous = start + length, self._phase_ended[phase]
            # Up to the end of another batch's same phase, this one was only queueing for the link or the device.
            part.done.spans.append(Span(phase, previous if start < previous < end else start, end))
            self._phase_ended[phase] = max(previous, end)
            self._backend.recycle(event)
            start = end
        return start


def _check_bounds(step: Copy, memory: Held, offset: int, side: int) -> None:
    """Drivers don't check the host's side of a copy."""
    low, high = offset, offset + step.width
    for axis in step.axes:
        reach = (axis[0] - 1) * axis[side]
        low, high = low + min(reach, 0), high + max(reach, 0)
    if low < 0 or high > memory.nbytes:
        raise Refusal("driver", f"a copy names bytes {low:,} to {high:,} of a memory of {memory.nbytes:,}")


def copy_in_pieces(backend: Backend[Any, Any, Any, Any], stream: Any, step: Copy, source: Any, target: Any) -> None:
    """Loops over the shortest axes until the back end can take the rest at once."""
    if not step.axes or backend.can_copy(step):
        backend.copy(stream, step, source, target)
        return
    index = step.axes.index(min(step.axes))
    count, source_stride, target_stride = step.axes[index]
    rest = step.axes[:index] + step.axes[index + 1 :]
    for turn in range(count):
        source_offset = step.source_offset + turn * source_stride
        target_offset = step.target_offset + turn * target_stride
        piece = Copy(step.source, source_offset, step.target, target_offset, step.width, rest)
        copy_in_pieces(backend, stream, piece, source, target)

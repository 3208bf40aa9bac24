"""One life of a worker's process, from the runtime's side: batches out, answers in, and its death as an event."""

from __future__ import annotations

import itertools
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic
from typing import NamedTuple
from weakref import WeakSet

from abreast import children, memfd
from abreast.channel import Channel
from abreast.compiler.unit import Unit, Variant
from abreast.protocol import Batch, Done, Failure, Limits, Load, Map, Opened, Release, Setup, Step, Unload
from abreast.report import IncidentKind
from abreast.runtime.loop import Loop, Promise
from abreast.runtime.segments import Segment
from abreast.runtime.vitals import WATCH_SECONDS, Vitals

_REAP_SECONDS = 10.0
_MOST_KERNELS = 256
_STDERR_TAIL_BYTES = 1500

new_number = itertools.count().__next__  # For memories, kernels and batches alike.


class Code(NamedTuple):
    """A kernel, as a worker loads it."""

    key: Hashable
    unit: Unit
    name: str
    variant: Variant

    @classmethod
    def of(cls, unit: Unit, name: str, variant: Variant) -> Code:
        return cls(f"{unit.key} {name} {variant}", unit, name, variant)


class Lost(Exception):
    """The process is gone, and will write nothing more."""


class Refused(Exception):
    """The worker could not carry out a batch, and is still usable."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Reply(Promise[Done]):
    __slots__ = ("batch", "job", "yields")
    batch: int
    job: int | None  # whose kernel the batch launches
    yields: bool  # It may stand aside for later batches, since it awaits a flag or follows one that does.


class Process:
    limits: Limits

    def __init__(self, loop: Loop, setup: Setup, on_lost: Callable[[Process], None]) -> None:
        self.loop = loop
        self.opened = Promise[str](loop)  # the problem, if there is one
        self.ended = Promise[None](loop)
        self.alive = True
        self.pending: dict[int, Reply] = {}
        self.incident: IncidentKind | None = None  # how it was lost; None if for no fault of its own
        self.cause = ""
        self.unkillable = False
        self.unmappable: WeakSet[Segment] = WeakSet()
        self._on_lost = on_lost
        self._kernels: dict[Hashable, tuple[int, Reply]] = {}
        self._lasting: set[Hashable] = set()  # kernels that are never unloaded
        self._segments: dict[Segment, int] = {}
        self._unsent_segments: deque[Segment] = deque()
        self._flushing, self._watching = False, True

        with ExitStack() as ours, ExitStack() as theirs:
            mine, their_end = socket.socketpair()
            ours.enter_context(mine)
            theirs.enter_context(their_end)
            self._side, their_side = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.enter_context(self._side).setblocking(False)
            theirs.enter_context(their_side)
            output = self._stderr = ours.enter_context(memfd.MemoryFile("abreast-stderr"))
            ends = their_end.fileno(), their_side.fileno()
            self._child = children.start("abreast.worker", *map(str, ends), pass_fds=ends, stdout=output, stderr=output)
            self.close_descriptors = ours.pop_all().close
        self._channel: Channel[Opened | Done] = Channel(mine, Opened | Done)
        self.pid = self._child.pid
        self._vitals = Vitals(self.pid, setup.device.backend)
        loop.watch(mine.fileno(), self._read)
        self._channel.post(setup)
        self._channel.flush()
        loop.later(WATCH_SECONDS, self._watch)

    def call(
        self, steps: list[Step], after: tuple[int, ...] = (), timed: bool = False, job: int | None = None
    ) -> Reply:
        """Sends a batch. Its reply fails with `Refused`, or with `Lost` once the process has been reaped."""
        reply = Reply(self.loop)
        reply.batch, reply.job, reply.yields = new_number(), job, False
        if self.ended.done:
            reply.fail(Lost(self.cause))
            return reply
        self.pending[reply.batch] = reply
        if self.alive:
            self._channel.post(Batch(reply.batch, steps, after, timed))
            if not self._flushing:
                self._flushing = True
                self.loop.before_waiting.append(self._flush)
            if not self._watching:
                self._watching, self._vitals.heard = True, monotonic()
                self.loop.later(WATCH_SECONDS, self._watch)
        return reply

    def load(self, code: Code, for_good: bool = False) -> tuple[int, Reply]:
        """The kernel's number, good for any batch sent now, and the reply that says that it has compiled."""
        if for_good:
            self._lasting.add(code.key)
        loaded = self._kernels.pop(code.key, None)
        if loaded is None or loaded[1].error is not None:
            if loaded is None and len(self._kernels) >= _MOST_KERNELS:
                loaded = self._kernels.pop(next(key for key in self._kernels if key not in self._lasting))
            if loaded is not None:
                self.call([Unload(loaded[0])], after=tuple(self.pending))
            number = new_number()
            loaded = number, self.call([Load(number, code.unit, code.name, code.variant)])
            self._vitals.note_load(loaded[1].batch)
            loaded[1].then(partial(self._vitals.loads.pop, loaded[1].batch))
        self._kernels[code.key] = loaded  # Now the most recently used.
        return loaded

    def map(self, segment: Segment) -> int:
        """The segment's number, good for any batch sent while its lease lives."""
        number = self._segments.get(segment)
        if number is None:
            number = self._segments[segment] = new_number()
            if self.alive:
                segment.on_retire.append(self._retire)
                self._unsent_segments.append(segment)
                reply = self.call([Map(number, segment.offset, segment.extent, segment.huge)])
                reply.then(lambda: self._note_refusal(segment) if reply.error else None)
        return number

    def compiling(self) -> bool:
        """Whether a compiler may be why the worker is late."""
        return self._vitals.is_compiling(next(iter(self.pending), None))

    async def drained(self) -> None:
        """Waits until every launch that was sent has been answered, or lost."""
        for reply in [each for each in self.pending.values() if each.job is not None]:
            with suppress(Lost, Refused):
                await reply

    def kill(self, incident: IncidentKind | None, cause: str) -> None:
        if not self.alive:
            return
        self.alive, self.incident, self.cause = False, incident, cause
        self.loop.unwatch(self._channel.socket.fileno())
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)  # With any compiler that it started. Unreaped, the id is still its own.
        self.loop.detach(self._reap())
        self._on_lost(self)

    def _retire(self, segment: Segment) -> None:
        self.loop.post(lambda: self._unmap(segment))

    def _note_refusal(self, segment: Segment) -> None:
        """The number is never released, since the worker must go on refusing the batches that name it."""
        self.unmappable.add(segment)
        self._forget(segment)

    def _forget(self, segment: Segment) -> int | None:
        with suppress(ValueError):
            segment.on_retire.remove(self._retire)
        return self._segments.pop(segment, None)

    def _unmap(self, segment: Segment) -> None:
        if (number := self._forget(segment)) is not None:
            self.call([Release(number)]).then(lambda: segment)  # Keeps its pages until the worker has let go.

    def _flush(self) -> None:
        if not self.alive:
            return
        unsent = self._unsent_segments
        try:
            while unsent:
                socket.send_fds(self._side, [b"."], [unsent[0].descriptor])
                unsent.popleft()
        except (BlockingIOError, ConnectionError):
            pass
        self._flushing = not self._channel.flush() or bool(unsent)
        if self._flushing:
            self.loop.later(0.001, self._flush)

    def _read(self) -> None:
        if not self.alive:
            return
        try:
            messages = self._channel.receive()
        except EOFError:
            self.kill("crash", "")
            return
        for message in messages:
            if type(message) is Done:
                reply = self.pending.pop(message.batch)
                if message.failure is None:
                    reply.keep(message)
                else:
                    reply.fail(Refused(message.failure))
            elif isinstance(message, Opened):
                if message.limits is not None:
                    self.limits = message.limits
                self.opened.keep(message.problem)

    def _watch(self) -> None:
        self._watching = self.alive and (bool(self.pending) or not self.opened.done)
        if not self._watching:
            return
        with suppress(BlockingIOError, ConnectionError):
            while self._side.recv(1):
                self._vitals.heard = monotonic()
        if self._vitals.is_frozen(next(iter(self.pending), None), opening=not self.opened.done):
            self.kill("hang", f"stopped answering for {monotonic() - self._vitals.heard:.0f} s")
        else:
            self.loop.later(WATCH_SECONDS, self._watch)

    async def _reap(self) -> None:
        killed = monotonic()
        while self._child.poll() is None and (waited := monotonic() - killed) < _REAP_SECONDS:
            await self.loop.sleep(max(0.001, waited / 10))
        self.unkillable = self._child.returncode is None
        self.cause = self.cause or self._last_words()
        self.close_descriptors()
        for segment in list(self._segments):
            self._forget(segment)
        self._unsent_segments.clear()
        self.ended.keep(None)
        self.opened.keep(self.cause)
        while self.pending:
            self.pending.pop(next(iter(self.pending))).fail(Lost(self.cause))

    def _last_words(self) -> str:
        status = self._child.returncode or 0
        names = {each.value: each.name for each in signal.Signals}
        fate = f"was killed by {names.get(-status, -status)}" if status < 0 else f"exited with status {status}"
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
        words = self._stderr.read().decode(errors="replace").strip()
        return f"{fate}, saying:\n{words}" if words else fate

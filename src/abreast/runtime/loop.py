"""A small event loop that a waiting caller can borrow.

    any thread ── post ──► inbox ─┐
    workers' sockets ─────────────┼─► whoever has the turn: the loop's thread, or a caller blocked in `run`
    copy threads ── post ─► inbox ┘        runs callbacks and coroutines, and owns all of a pool's state

asyncio can't be lent, and handing a launch to another thread and back costs more than a small launch itself.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each call in microseconds of enum conversion.
import heapq
import itertools
import os
import select
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from time import monotonic
from typing import Any, Generic, TypeVar

from abreast.spinning import Spinner

T = TypeVar("T")

# After this long a wake-up is a small part of the job. The borrower spins, so it needs a core to spare.
_LOAN_SECONDS = 0.004 if len(os.sched_getaffinity(0)) >= 8 else 0.001
_TURN_PATIENCE_SECONDS = 0.001
# A caller that submits and waits by turns, within this time, takes the answers itself. The thread then only looks in
# this often: woken by each answer, it would do little but fight that caller for the GIL.
_NAP_SECONDS = 0.001
_BURST = 8  # posts, after a wait. A solver's iteration is sent as it comes, and only a flood is sent in batches.
_PILE = 15
_SIGNALS = _signal.SIGINT, _signal.SIGTERM, _signal.SIGALRM, _signal.SIGHUP, _signal.SIGUSR1, _signal.SIGUSR2
_POSTS_A_STEP = 64  # So that a flood of submissions can't keep answers waiting.


class Promise(Generic[T]):
    """A value to come, for the loop's coroutines. The first outcome stands."""

    __slots__ = ("_loop", "_waiters", "done", "error", "value")
    value: T

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiters: list[Callable[[], object]] = []
        self.done = False
        self.error: BaseException | None = None

    def keep(self, value: T) -> None:
        if not self.done:
            self.done, self.value = True, value
            if waiters := self._waiters:
                self._loop.ready += waiters
                waiters.clear()

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self.error = error
            self.keep(None)  # type: ignore[arg-type]

    def then(self, callback: Callable[[], object]) -> None:
        (self._loop.ready if self.done else self._waiters).append(callback)

    def __await__(self) -> Generator[Promise[T], None, T]:
        if not self.done:
            yield self
        if self.error is not None:
            raise self.error
        return self.value


class _Task(Promise[T]):
    __slots__ = ("_coroutine", "_detached")

    def __init__(self, loop: Loop, coroutine: Coroutine[Any, None, T], detached: bool) -> None:
        Promise.__init__(self, loop)
        self._coroutine, self._detached = coroutine, detached
        loop.ready.append(self._resume)

    def _resume(self) -> None:
        try:
            self._coroutine.send(None).then(self._resume)
        except StopIteration as stop:
            self.keep(stop.value)
        except Exception as error:
            self.fail(error)
            if self._detached:
                raise


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop:
    """Only `post`, `call`, `lend`, `hand_in` and `join` may be called without the turn."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self.ready: deque[Callable[[], object]] = deque()
        self.before_waiting: deque[Callable[[], object]] = deque()  # Sends, so that each carries all that is ready.
        self._on_error = on_error
        self._inbox: deque[Callable[[], object]] = deque()
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._turn = threading.Lock()
        self._stopped = False
        self._parked_until = 0.0
        self._handed_in = 0  # since a caller last waited
        self._last_round = 0.0  # when a caller last waited after handing something in
        self._napping, self._nap_until = False, 0.0
        self._spinner = Spinner()

        # A file object, so that a late `post` fails cleanly and can't write to a reused descriptor.
        self._bell = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+b", buffering=0)  # noqa: SIM115
        self._rung = False
        self._readers: dict[int, Callable[[], None]] = {}
        self._sources = select.epoll()
        self.watch(self._bell.fileno(), self._hear_bell)
        # The thread sleeps on the sources through a second epoll, which a borrower mutes.
        self._park = select.epoll()
        self._park.register(self._sources, select.EPOLLIN)
        self._thread = threading.Thread(target=self._serve, name="abreast-loop", daemon=True)
        self._thread.start()

    def post(self, callback: Callable[[], object]) -> None:
        """Takes no lock, so finalizers may call it."""
        self._inbox.append(callback)
        if not self._rung:
            self._ring()

    def call(self, coroutine: Coroutine[Any, None, T]) -> Future[T]:
        """Runs a coroutine for another thread."""
        future = Future[T]()

        async def relay() -> None:
            try:
                future.set_result(await coroutine)
            except Exception as error:
                future.set_exception(error)

        self.post(lambda: self.detach(relay()))
        return future

    def spawn(self, coroutine: Coroutine[Any, None, T]) -> Promise[T]:
        """Starts a coroutine whose outcome somebody awaits, or may safely ignore."""
        return _Task(self, coroutine, detached=False)

    def detach(self, coroutine: Coroutine[Any, None, T]) -> Promise[T]:
        """Starts a coroutine that must not fail."""
        return _Task(self, coroutine, detached=True)

    def later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        heapq.heappush(self._timers, (monotonic() + seconds, next(self._order), timer))
        return timer

    def sleep(self, seconds: float) -> Promise[None]:
        promise: Promise[None] = Promise(self)
        self.later(seconds, lambda: promise.keep(None))
        return promise

    async def within(self, seconds: float, promise: Promise[Any]) -> bool:
        """Waits for a promise, but only so long, and says whether it has an outcome."""
        either: Promise[None] = Promise(self)
        timer = self.later(seconds, lambda: either.keep(None))
        promise.then(lambda: either.keep(None))
        await either
        timer.cancel()
        return promise.done

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._readers[descriptor] = on_readable
        self._sources.register(descriptor, select.EPOLLIN)

    def unwatch(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._sources.unregister(descriptor)

    def lend(self, begin: Callable[[], object] | None, finished: Callable[[], bool]) -> None:
        """Posts `begin` and, if the loop is free, runs it on this thread for a moment or until `finished`."""
        if self._handed_in:
            now = monotonic()
            self._nap_until = now + _NAP_SECONDS if now - self._last_round < _NAP_SECONDS else 0.0
            self._handed_in, self._last_round = 0, now
        if not self._borrow(begin, finished) and begin is not None:
            self.post(begin)

    def hand_in(self, callback: Callable[[], object], idle: bool) -> None:
        """Posts, and takes a step if the devices would starve or posts pile up, as a busy caller stalls the loop."""
        waiting = len(self._inbox)
        self._handed_in += 1
        urgent = idle or self._handed_in <= _BURST
        if not (waiting >= _PILE or (urgent and not waiting)) or not self._borrow(callback, lambda: True):
            self.post(callback)

    def _borrow(self, begin: Callable[[], object] | None, finished: Callable[[], bool]) -> bool:
        with _DeferredSignals():
            if self._stopped or not self._turn.acquire(timeout=_TURN_PATIENCE_SECONDS):
                return False
            try:
                if not self._stopped:
                    if begin is not None:
                        self._inbox.append(begin)
                    self._run_until(finished)
                return True
            finally:
                self._turn.release()

    def _run_until(self, finished: Callable[[], bool]) -> None:
        if not self._napping:
            self._park.modify(self._sources, 0)
        done = False
        try:
            deadline = monotonic() + _LOAN_SECONDS
            self._step(self._sources.poll(0) if self._rung else [])
            while not (done := finished()) and monotonic() < deadline:
                if (events := self._sources.poll(0)) or self._inbox:
                    self._step(events)
                elif not self._spinner.spin():
                    self._step(self._sources.poll(_LOAN_SECONDS))
        finally:
            if not done:  # The thread must now hear of each answer at once.
                self._napping, self._nap_until = False, 0.0
            if not self._napping:
                self._park.modify(self._sources, select.EPOLLIN)
                if self._inbox or self.ready or (self._timers and self._timers[0][0] < self._parked_until):
                    self._ring()

    def stop(self) -> None:
        self._stopped = True
        self._ring()

    def join(self) -> None:
        self._thread.join()

    def close_descriptors(self) -> None:
        self._stopped = True
        for each in self._park, self._sources, self._bell:
            each.close()

    def _serve(self) -> None:
        while True:
            with self._turn:
                if not self._stopped:
                    self._step(self._sources.poll(0))
                if self._stopped:
                    return self.close_descriptors()
                now = monotonic()
                if self._napping != (now < self._nap_until):
                    self._napping = not self._napping
                    self._park.modify(self._sources, 0 if self._napping else select.EPOLLIN)
                latest = now + (_NAP_SECONDS if self._napping else 60)
                self._parked_until = now if self._inbox else min(self._timers[0][0] if self._timers else latest, latest)
                patience = max(0.0, self._parked_until - now)
            self._park.poll(patience)

    def _step(self, events: list[tuple[int, int]]) -> None:
        ready, inbox, timers = self.ready, self._inbox, self._timers
        if events:
            for descriptor, _ in events:
                ready.append(self._readers[descriptor])
            self._drain(ready)
        while inbox and len(ready) < _POSTS_A_STEP:
            ready.append(inbox.popleft())
        while timers and (timers[0][2].callback is None or timers[0][0] <= monotonic()):
            if callback := heapq.heappop(timers)[2].callback:
                ready.append(callback)
        if ready or self.before_waiting:
            self._drain(self.before_waiting)

    def _drain(self, others: deque[Callable[[], object]]) -> None:
        """Runs all that is ready, and these others whenever nothing is."""
        ready = self.ready
        while callbacks := ready or others:
            try:
                callbacks.popleft()()
            except Exception as error:
                self._on_error(error)

    def _ring(self) -> None:
        try:
            self._rung = True
            self._bell.write(b"\1\0\0\0\0\0\0\0")
        except ValueError:
            pass  # Closed, and there is nobody to tell.
        except BaseException:
            self._rung = False  # Ctrl-C must not leave the bell silent for good.
            raise

    def _hear_bell(self) -> None:
        self._bell.read(8)
        self._rung = False


class _DeferredSignals:
    """Holds back handlers, which may raise, while the main thread runs the loop and has its state half changed."""

    __slots__ = ("_handlers", "_pending")

    def __enter__(self) -> None:
        self._handlers: dict[int, Callable[[int, object], object]] = {}
        self._pending: list[tuple[int, object]] = []
        if threading.get_ident() == threading.main_thread().ident:
            for number in itertools.compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS))):
                self._handlers[number] = _signal.signal(number, self._note)

    def _note(self, number: int, frame: object) -> None:
        self._pending.append((number, frame))

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)
        for number, frame in self._pending:
            self._handlers[number](number, frame)


async def gather(promises: Iterable[Promise[T]]) -> list[T]:
    """Waits for every promise, so that nothing is still under way when the first failure is raised."""
    promises = list(promises)
    for promise in promises:
        try:  # noqa: SIM105
            await promise
        except Exception:
            pass
    return [await promise for promise in promises]

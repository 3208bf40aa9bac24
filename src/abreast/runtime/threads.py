"""Threads for what must not hold up the loop: large copies, and the user's callbacks."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from abreast.runtime.loop import Loop, Promise

Chore = Callable[[], object]


class Threads:
    """Runs chores in order of arrival, on up to `count` threads. Unlike an executor it works while Python exits.

    Only the loop's coroutines and callbacks hand it chores.
    """

    def __init__(self, name: str, count: int) -> None:
        self.count = count
        self._name = name
        self._chores: SimpleQueue[Chore | None] = SimpleQueue()
        self._unfinished: deque[None] = deque()  # A counter that needs no lock.
        self._threads: list[threading.Thread] = []
        self._add_thread()

    def put(self, chore: Chore) -> None:
        """The chore must not raise."""
        self._unfinished.append(None)
        self._chores.put(chore)
        if len(self._threads) < min(self.count, len(self._unfinished)):
            with suppress(RuntimeError):  # No thread can start while Python exits, and one is enough.
                self._add_thread()

    def run(self, loop: Loop, chores: Sequence[Chore]) -> Promise[None]:
        """Runs chores side by side, and wakes the loop once, when all have ended."""
        promise: Promise[None] = Promise(loop)

        def report(error: Exception | None) -> None:
            loop.post(lambda: promise.keep(None) if error is None else promise.fail(error))

        for chore in _counted(chores, report):
            self.put(chore)
        if not chores:
            promise.keep(None)
        return promise

    def help_with(self, chores: Sequence[Chore]) -> None:
        """Runs chores here and on the threads, and returns when all have ended. None waits for a thread to wake."""
        outcome = SimpleQueue[Exception | None]()
        waiting = _counted(chores, outcome.put)

        def work() -> None:
            while waiting:
                try:
                    chore = waiting.pop()
                except IndexError:
                    return
                chore()

        for _ in chores[1:]:
            self.put(work)
        work()
        if chores and (error := outcome.get()):
            raise error

    def close(self) -> None:
        """Lets the chores in hand finish."""
        self._chores.put(None)

    def join(self) -> None:
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _serve(self) -> None:
        while chore := self._chores.get():
            chore()
            del chore  # It may hold the last reference to a user's array.
            self._unfinished.pop()
        self._chores.put(None)


def _counted(chores: Sequence[Chore], report: Callable[[Exception | None], object]) -> list[Chore]:
    """The same chores, but none raises, and the last to end reports the first error."""
    countdown = list(range(len(chores)))
    errors: list[Exception] = []

    def run(chore: Chore) -> None:
        try:
            chore()
        except Exception as error:
            errors.append(error)
        if countdown.pop() == 0:
            report(errors[0] if errors else None)

    return [partial(run, chore) for chore in chores]

"""A job as its caller sees it."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

from abreast.errors import JobStopped
from abreast.report import Report
from abreast.runtime.loop import Loop


class _Condition(_thread.RLock):  # type: ignore[misc]
    """What a future needs of `threading.Condition`. The real one is slow, and so made only if somebody sleeps."""

    _real: threading.Condition | None = None

    def wait(self, timeout: float | None = None) -> bool:
        self._real = self._real or threading.Condition(self)
        return self._real.wait(timeout)

    def notify_all(self) -> None:
        if self._real is not None:
            self._real.notify_all()


class Job(Future[Report]):
    """One launch under way. It can be awaited, and its arrays are its own until it is done."""

    _has_callbacks = False
    _heard = False  # Its caller knows that it failed.
    _cause: Job | None = None  # The earlier job whose failure this one passes on.
    _loop: Loop | None = None  # to borrow while waiting

    def __init__(self, end: Callable[[BaseException], None]) -> None:
        self._condition = _Condition()  # type: ignore[assignment]
        self._state, self._result, self._exception = "PENDING", None, None
        self._waiters, self._done_callbacks = [], []  # type: ignore[var-annotated]
        self._end: Callable[[BaseException], None] | None = end

    def cancel(self) -> bool:
        """Withdraws a job that has not started, and says whether it could. Jobs behind it still run."""
        cancelled = super().cancel()
        if cancelled:
            self.stop()
        return cancelled

    def stop(self) -> None:
        """Ends the job with `JobStopped` within a second, unless it is done by then. Returns at once."""
        self._heard = True
        if end := self._end:
            end(JobStopped("The job was stopped."))

    def result(self, timeout: float | None = None) -> Report:
        if self._result is not None:
            return self._result
        try:
            if timeout is None and (loop := self._loop) is not None:
                loop.lend(None, lambda: self._loop is None)
            return super().result(timeout)
        except BaseException:
            if self.done() and not self.cancelled():
                self.exception()
            raise

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._heard = (self._cause or self)._heard = True
        return error

    def add_done_callback(self, fn: Callable[[Future[Report]], object]) -> None:
        with self._condition:
            self._has_callbacks = True
        super().add_done_callback(fn)

    def __await__(self) -> Generator[Any, None, Report]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

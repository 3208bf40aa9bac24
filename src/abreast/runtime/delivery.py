"""Tells the caller how a job goes and how it ended. The caller's code never runs on the loop, which it could block."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from math import prod
from typing import Any

from abreast.display.bottleneck import covered
from abreast.errors import AbreastError, DeviceWarning
from abreast.runtime.job import JobState
from abreast.runtime.threads import Threads

_DEVICE_ACTIVITIES = frozenset(("upload", "kernel", "download", "check"))


class Meter:
    """Shows progress, in order, and skips ahead rather than fall behind."""

    def __init__(self, job: JobState, threads: Threads) -> None:
        self._job, self._threads = job, threads
        self._total = prod(job.call.global_size)
        self._lock = threading.Lock()
        self._queued = self._closed = False
        self._shown = -1
        self._bar: Any = None
        self._error: BaseException | None = None

    def update(self) -> None:
        if not self._queued:
            self._queued = True
            self._threads.put(self._catch_up)

    def close(self) -> None:
        with self._lock:
            try:
                self._show()
            finally:
                self._closed = True
                if self._bar is not None:
                    self._bar.close()
        if self._error is not None:
            raise self._error

    def _catch_up(self) -> None:
        with self._lock:
            self._queued = False
            try:
                self._show()
            except BaseException as error:
                self._closed, self._error = True, error
                if end := self._job.future._end:
                    end(error)

    def _show(self) -> None:
        job, done = self._job, self._job.done_items
        if self._closed or done == self._shown:
            return
        self._shown = done
        if callable(job.progress):
            job.progress(done, self._total)
            return
        if self._bar is None:
            from abreast.display.progress import Bar

            self._bar = Bar(job.report.kernel, self._total)
        self._bar.update(done, job.report.shares)


def deliver(job: JobState, threads: Threads, then: Callable[[JobState], None], post: Callable[..., None]) -> None:
    """Resolves a settled job's future. `then` runs on the loop, before any job that is submitted afterwards."""
    future, report = job.future, job.report
    for share in report.shares:
        if len(share.spans) == 1 and share.spans[0].activity in _DEVICE_ACTIVITIES:
            share.busy_seconds = share.spans[0].end - share.spans[0].start
        elif share.spans:
            share.busy_seconds = covered([span for span in share.spans if span[0] in _DEVICE_ACTIVITIES])
    if isinstance(job.error, AbreastError):
        job.error.report, job.error.changed = report, job.changed_parameters()
    future._end = future._loop = None
    if not (job.error or job.meter or job.printed or report.incidents):
        with future._condition:
            if not future._has_callbacks:
                job.delivered = True
                future.set_result(report)
                return then(job)

    def tell_caller() -> None:
        error = job.error
        try:
            _speak(job)
        except BaseException as raised:  # A warning that the caller made an error, or their own progress function.
            error = error or raised
        post(lambda: then(job))
        job.delivered = True
        if job.cancelled:
            return
        if error is None:
            future.set_result(report)
        else:
            future.set_exception(error)

    return threads.put(tell_caller)


def _speak(job: JobState) -> None:
    if (meter := job.meter) is not None:
        job.meter = None  # Ends a cycle, so that the arrays are let go of at once.
        meter.close()
    if job.quiet:
        return
    if job.printed:
        print(b"".join(text for _, text in sorted(job.printed)).decode(errors="replace"), end="", flush=True)
    for incident in job.report.incidents:
        warnings.warn(incident.message, DeviceWarning, stacklevel=1)

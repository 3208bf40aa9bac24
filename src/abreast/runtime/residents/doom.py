"""Fails the orders that need what a failed launch was to write.

Nobody reads the futures of a long chain of launches. So a failure goes on failing what follows it, until some caller
has been given its error.
"""

from collections.abc import Iterable

from abreast.errors import JobStopped
from abreast.runtime.engine import Engine
from abreast.runtime.residents.orders import Get, Launch, Order, Set, answer, stores_of
from abreast.runtime.residents.store import FailedWriter, Store


def mark_lost(stores: Iterable[Store], cause: BaseException | None) -> None:
    for store in stores:
        store.lost = store.lost or f"A resident was lost with its worker, and could not be computed again: {cause}"


class Doom:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._spreading = self._has_spread = False

    def spread(self, failed: Launch, orders: Iterable[Order]) -> None:
        """`orders` is all that are not yet retired, the failed one among them."""
        job, written = failed.job, failed.written()
        if job.replays:
            mark_lost(written, job.error)
        if job.replays or self._spreading:  # It may be a victim itself.
            return
        cause, self._has_spread = FailedWriter(job.report.kernel, job.error, job.future), True
        for store in written:
            store.failed_writer = cause
        remaining = iter(list(orders))
        if any(order is failed for order in remaining):
            for order in remaining:
                self.check(order, cause)

    def check(self, order: Order, news: FailedWriter | None = None) -> None:
        """`news` is a failure that came after the order was given, so that its caller can't have known of it."""
        if not self._has_spread:
            return None
        if type(order) is Set:
            order.store.failed_writer = None
        for store in stores_of(order):
            if (cause := store.failed_writer) is not None:
                if cause is news or not cause.future._heard:
                    return self._fail(order, cause)
                store.failed_writer = None
        return None

    def _fail(self, order: Order, cause: FailedWriter) -> None:
        error = JobStopped(
            f"Not done, because it uses a resident that an earlier job ({cause.kernel}) failed to write: {cause.error}"
        )
        error.__cause__ = cause.error
        if isinstance(order, Get) and not order.future.done():
            cause.future._heard = True
            answer(order.future, error)
        elif isinstance(order, Launch) and not order.job.future.cancelled():
            for store in order.written():
                store.failed_writer = cause
            order.job.future._cause = cause.future
            self._spreading = True
            self._engine.end(order.job, error)
            self._spreading = False

"""Fails the orders that need what a failed launch was to write."""

from collections.abc import Iterable

from abreast.errors import AbreastError, DeviceError, JobStopped
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState
from abreast.runtime.residents.orders import Get, Launch, Order, Set, stores_of


def lost_error(cause: BaseException | None) -> DeviceError:
    return DeviceError(f"A resident was lost with its worker, and could not be computed again: {cause}")


class Doom:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._spreading = False

    def spread(self, failed: Launch, orders: Iterable[Order]) -> None:
        """`orders` is all that are not yet retired, the failed one among them."""
        job, written = failed.job, failed.written().values()
        if job.replays:
            for store in written:
                store.lost = store.lost or job.error
        if self._spreading:  # It is a victim itself.
            return
        for store in written:
            store.failed_writer = job
        remaining = iter(list(orders))
        if any(order is failed for order in remaining):
            for order in remaining:
                self.check(order)

    def check(self, order: Order) -> None:
        """Fails an order that is behind a failed writer whose caller has not heard of it yet."""
        if isinstance(order, Set):
            order.store.failed_writer = None
        for store in stores_of(order):
            if (cause := store.failed_writer) is not None and cause.delivered:
                store.failed_writer = None
            elif cause is not None:
                self._fail(order, cause)
                return

    def _fail(self, order: Order, cause: JobState) -> None:
        error: AbreastError = JobStopped(
            f"Not done, because it uses a resident that an earlier job ({cause.report.kernel}) failed to write: "
            f"{cause.error}"
        )
        if cause.replays:
            error = lost_error(cause.error)
        error.__cause__ = cause.error
        if isinstance(order, Get) and not order.future.done():
            order.future.set_exception(error)
        elif isinstance(order, Launch):
            for store in order.written().values():
                store.failed_writer = cause
            self._spreading = True
            self._engine.end(order.job, error)
            self._spreading = False

"""One resident, as the runtime keeps it."""

from typing import NamedTuple

from abreast.plan.arrays import HostArray
from abreast.plan.residency import stretches
from abreast.plan.residency.itinerary import HOST, on_host
from abreast.plan.residency.stretches import Stretches
from abreast.runtime.future import Job
from abreast.runtime.process import new_number


class FailedWriter(NamedTuple):
    kernel: str
    error: BaseException | None
    future: Job


class Store:
    """Jobs and the log hold this and not the `Resident`, so that dropping that one frees the devices' memory."""

    def __init__(self, home: HostArray, workers: int) -> None:
        self.number, self.nbytes = new_number(), home.nbytes
        self.everything = stretches.between(0, home.nbytes)
        self.home = home  # the host's copy, current where `where` says so
        self.saved = home  # as at the last checkpoint; another array than `home` only after a `set`
        self.where = on_host(home.nbytes, workers)
        self.housing = new_number()  # changes whenever one of its buffers does
        self.used_by = 0  # the latest job's id
        self.failed_writer: FailedWriter | None = None  # Until a caller hears of it, all that uses this fails too.
        self.lost: str | None = None  # why its contents can't be trusted

    def away(self) -> Stretches:
        """The bytes that only devices have."""
        return stretches.difference(self.everything, self.where[HOST])

    def reset(self, home: HostArray) -> None:
        """Makes this the only current copy."""
        self.home, self.where = home, on_host(self.nbytes, len(self.where) - 1)

"""Holds work where a test needs it, however busy the machine is."""

from contextlib import contextmanager
from unittest.mock import patch

from runtime_kernels import eventually

from abreast.plan.scheduler import rescue
from abreast.runtime import opinions

NEVER = 1e6  # seconds


@contextmanager
def no_rescues():
    """Meanwhile a job waits for each worker's first chunk, which another would take over from one that is slow."""
    with patch.object(rescue, "_STALL_SECONDS", NEVER), patch.object(opinions, "_FULL_PATIENCE_SECONDS", NEVER):
        yield


def is_launching(worker):
    """Whether a job's kernel has been sent to the worker, and is not yet answered."""
    station = worker.station
    return station is not None and any(reply.job is not None for reply in list(station.process.pending.values()))


def submit_to_faulty(pool, kernel, *arguments, **keywords):
    """Submits a job that can't end before the pool's first worker has shown its fault, or begun to hang."""
    worker = pool.workers[0]
    hangs = worker._setup.misbehaviour[0] == "hang"
    with no_rescues():
        job = pool.submit(kernel, *arguments, **keywords)
        eventually(lambda: is_launching(worker) if hangs else job.done())
    return job

"""A node's side: a Dask worker plugin that answers one client, and keeps a local pool for it.

Requests come as an operation of the worker's own server, as those of Dask's actors and shuffles do. A task would
carry its data through the scheduler, hold one of the worker's threads, and be run again behind the client's back.
"""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from distributed import WorkerPlugin
from distributed.protocol import to_serialize

from abreast.cluster import messages
from abreast.cluster.messages import Compute, Forget, Hold, Open, Outcome, Request, Resources, Roster, Stop, Survey
from abreast.cluster.ranges import Held, RangePool
from abreast.errors import AbreastError, DeviceError
from abreast.plan.scheduler.speeds import Recent
from abreast.runtime import discovery
from abreast.runtime.future import Job
from abreast.runtime.placement import read_topology
from abreast.testing import Faulty

_OPEN_SECONDS = 120.0  # that a block waits for the pool of a node that has just joined
_KEPT_ENDINGS = 1024


class NodePlugin(WorkerPlugin):  # type: ignore[misc]
    """Holds only its name until `setup`, so that any version of abreast can unpickle it and say which it is."""

    def __init__(self, name: str) -> None:
        self.name = name

    def setup(self, worker: Any) -> None:
        self.service = Service(str(worker.name), worker.address)
        worker.handlers[self.name] = self.service.answer

    async def teardown(self, worker: Any) -> None:
        del worker.handlers[self.name]
        await self.service.close()


class Service:
    """Belongs to the Dask worker's event loop, and never blocks it. Only `wait_for_pool` is for other threads."""

    def __init__(self, name: str, address: str) -> None:
        self._name, self._address = name, address
        self._pool: RangePool | None = None
        self._terms: Open | None = None
        self._opening = asyncio.Lock()
        self._opened = threading.Event()
        self._closed = False
        self._lease: asyncio.TimerHandle | None = None
        self._retiring: set[asyncio.Future[None]] = set()
        self._held: dict[int, dict[int, Held]] = {}  # by job and array
        self._running: dict[int, tuple[int, Job]] = {}  # by attempt, with the client's job
        # Requests come by several connections, so one may be overtaken by that which ends it.
        self._forgotten, self._stopped = Recent[bool](_KEPT_ENDINGS), Recent[bool](_KEPT_ENDINGS)

    async def answer(self, request: Request | None = None) -> Any:
        if request is None:
            return messages.version()
        try:
            return to_serialize(await self._answer(request))
        except Exception as error:
            return to_serialize(Outcome(error=error) if isinstance(request, Compute) else error)

    def wait_for_pool(self) -> RangePool:
        """For a task's thread."""
        self._opened.wait(_OPEN_SECONDS)
        if self._pool is None:
            raise DeviceError(
                f"Node {self._name} ({self._address}) has no pool: it was refused, or the client is gone."
            )
        return self._pool

    async def close(self) -> None:
        self._closed = True
        async with self._opening:
            self._let_go()
        await asyncio.gather(*self._retiring)

    async def _answer(self, request: Request) -> object:
        match request:
            case Survey():
                return await asyncio.to_thread(self._survey, request)
            case Open():
                return await self._open(request)
            case Compute():
                return await self._compute(request)
            case Hold(job, nbytes, piece) if not self._forgotten.get(job):
                arrays = self._held.setdefault(job, {})
                held = arrays[piece[0]] = arrays.get(piece[0]) or Held(nbytes)
                await asyncio.to_thread(held.add, piece)
            case Stop(attempts):
                self._stop(attempts)
            case Forget(job):
                self._forgotten.put(job, True)
                self._held.pop(job, None)
                self._stop([attempt for attempt, (owner, _) in self._running.items() if owner == job])
        return None

    def _survey(self, request: Survey) -> Resources:
        spec: Any = request.devices
        if isinstance(spec, Mapping):
            spec = next((own for key, own in spec.items() if str(key) in (self._name, self._address)), None)
        devices = [
            (Faulty(device.id, *fault) if fault else device.id, device) for device, fault in discovery.assign(spec)
        ]
        host = socket.gethostname()
        with suppress(OSError):  # Containers on one host have names of their own, but share its kernel.
            host = Path("/proc/sys/kernel/random/boot_id").read_text()
        return Resources(self._name, host, read_topology().cores, list(devices))

    async def _open(self, terms: Open) -> Roster | None:
        async with self._opening:
            if self._lease is not None:
                self._lease.cancel()
            if self._closed:
                return None
            try:
                if self._pool is None or terms != self._terms:
                    pool = await asyncio.to_thread(RangePool, self._name, self._address, terms)
                    self._retire(stop=False)
                    self._pool, self._terms = pool, terms
            finally:
                self._opened.set()
                self._lease = asyncio.get_running_loop().call_later(messages.LEASE_SECONDS, self._let_go)
            return Roster(list(self._pool.matcher.roster().values()), monotonic())

    def _let_go(self) -> None:
        if self._lease is not None:
            self._lease.cancel()
        self._opened.set()
        self._held.clear()
        self._stop(list(self._running))
        self._retire(stop=True)

    def _retire(self, stop: bool) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            closing = asyncio.ensure_future(asyncio.to_thread(pool.abandon if stop else pool.close))
            self._retiring.add(closing)
            closing.add_done_callback(self._retiring.discard)

    def _stop(self, attempts: list[int]) -> None:
        for attempt in attempts:
            self._stopped.put(attempt, True)
            if attempt in self._running:
                self._running[attempt][1].stop()

    async def _compute(self, request: Compute) -> Outcome:
        if self._pool is None and self._terms is not None:  # The client was only asleep.
            await self._open(self._terms)
        pool, held = self._pool, self._held.get(request.job, {})
        if pool is None or any(index not in held or held[index].filled < size for index, size in request.held.items()):
            return Outcome(forgot=True)
        job = await asyncio.to_thread(pool.start_range, request, held)
        self._running[request.attempt] = request.job, job.future
        if self._forgotten.get(request.job) or self._stopped.get(request.attempt):
            job.future.stop()
        try:
            with suppress(AbreastError):
                await job.future
        finally:
            del self._running[request.attempt]
        outcome = await asyncio.to_thread(pool.outcome, job)
        outcome.clock = monotonic()
        return outcome

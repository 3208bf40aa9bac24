"""Keeps one worker going: starts its process, tests it, restarts it with back-off, or quarantines it.

restarting ── self-test passed ──► ready ── crash, freeze, hang or a stopped job ──► restarting
    └── self-test failed ──► quarantined ◄── a wrong known answer, or SIGKILL has no effect
"""

from __future__ import annotations

import os
import threading
from time import monotonic
from typing import Literal

from abreast.plan import events
from abreast.protocol import Limits, Setup
from abreast.report import Incident, IncidentKind
from abreast.runtime import checks, self_test
from abreast.runtime.engine import Engine
from abreast.runtime.evidence import Evidence
from abreast.runtime.loop import Promise
from abreast.runtime.process import Lost, Process, Refused
from abreast.runtime.ring import Copier
from abreast.runtime.station import Station

State = Literal["ready", "restarting", "quarantined"]

_START_SECONDS = 120.0  # for each of opening the device and the self-test, whose kernels may have to be compiled
_MOST_FAILED_STARTS = 5
_BACK_OFF_SECONDS = 0.05, 5.0
_GPU_DEPTH, _CPU_DEPTH = 6, 3

# A child that is forked while a worker starts would keep descriptors that nobody knows of, and so keep it alive.
_forking = threading.Lock()
os.register_at_fork(before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_forking.release)


class _Unfit(Exception):
    def __init__(self, kind: IncidentKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class _NoProcess(_Unfit):
    """The host is short of descriptors or memory, which may pass, and is no fault of the device's."""


class Worker:
    """The process that drives one device, through all of its restarts."""

    def __init__(self, index: int, setup: Setup, engine: Engine, copier: Copier, memory_limit: int | None) -> None:
        self.device = setup.device.id
        self.cores = setup.cores
        self.pid: int | None = None
        self.state: State = "restarting"
        self.gone = False  # No job should wait for it.
        self.problem: str | None = None  # what last went wrong
        self.index, self.hardware, self.memory_limit = index, setup.device, memory_limit
        self.hosted = setup.device.kind == "cpu"
        self.depth = _CPU_DEPTH if self.hosted else _GPU_DEPTH
        self.model = setup.device.backend, setup.device.name
        self.limits: Limits | None = None
        self.station: Station | None = None
        self.started = Promise[None](engine.loop)  # Kept when it is first ready, or gives up.
        self.processes: set[Process] = set()
        self._setup, self._engine, self._copier = setup, engine, copier
        self._closing = False

    def __repr__(self) -> str:
        return f"Worker(device={self.device!r}, pid={self.pid}, cores={self.cores}, state={self.state!r})"

    async def supervise(self) -> None:
        loop, failed_starts, barren_lives = self._engine.loop, 0, 0
        while self._is_wanted():
            try:
                station = await self.open_station()
            except _Unfit as unfit:
                failed_starts += 1
                barren_lives += 1
                never_worked = self.limits is None
                if self._closing:
                    break
                hopeless = failed_starts >= _MOST_FAILED_STARTS
                if unfit.kind != "crash" or never_worked or (hopeless and not isinstance(unfit, _NoProcess)):
                    self._quarantine(unfit.kind, str(unfit))
                elif not hopeless:
                    self.report(unfit.kind, str(unfit))
                else:
                    self._leave()
            else:
                failed_starts = 0
                await self._serve(station)
                barren_lives = 0 if station.answered or station.process.incident is None else barren_lives + 1
            if barren_lives and self._is_wanted():
                least, most = _BACK_OFF_SECONDS
                await loop.sleep(min(least * 2 ** min(barren_lives - 1, 16), most))
        self.started.keep(None)

    async def open_station(self) -> Station:
        """Starts a process and tests it."""
        loop = self._engine.loop
        try:
            with _forking:
                self.processes.add(process := Process(loop, self._setup, self._on_lost))
        except Exception as error:
            raise _NoProcess("crash", f"could not start its worker: {error}") from None
        process.ended.then(lambda: self.processes.discard(process))
        if self.station is None:
            self.pid = process.pid
        try:
            for name in "answer", "exercise", "pbkdf2":
                checks.code(name)  # While the process starts.
            if not await loop.within(_START_SECONDS, process.opened):
                raise _Unfit("hang", f"did not open within {_START_SECONDS:.0f} s")
            if problem := process.opened.value:
                raise _Unfit("crash", f"could not be opened: {'its worker ' * process.ended.done}{problem}")
            station = Station(process, self._copier, self.hosted, self.memory_limit)
            test = loop.spawn(self_test.run(station))
            if not await loop.within(_START_SECONDS, test):
                raise _Unfit("hang", f"did not finish its self-test within {_START_SECONDS:.0f} s")
            if wrong := await test:
                raise _Unfit("wrong", f"failed its self-test ({wrong})")
        except Exception as error:
            process.kill(None, "was ended")
            await process.ended
            if isinstance(error, Lost | Refused):
                raise _Unfit("crash", f"could not run its self-test: its worker {error}") from None
            raise error if isinstance(error, _Unfit) else _Unfit("crash", f"could not start: {error}") from None
        return station

    def convict(self, station: Station, offence: str) -> None:
        """Only for a wrong known answer."""
        if self.state != "quarantined":
            station.incident = self._quarantine("wrong", offence)

    def report(self, kind: IncidentKind, what: str) -> Incident:
        verdict = "is quarantined: it " if self.state == "quarantined" else ""
        self.problem = f"{self.device} ({self.hardware.name}) {verdict}{what}"
        incident = Incident(self.device, kind, self.problem, monotonic(), self.index)
        incident.write_bundle = Evidence(incident, [self.hardware])
        self._engine.record(incident)
        return incident

    def close(self) -> list[Promise[None]]:
        self._closing = True
        for process in list(self.processes):
            process.kill(None, "was closed")
        return [process.ended for process in self.processes]

    async def _serve(self, station: Station) -> None:
        process = station.process
        if process.alive and self.state != "quarantined":
            self.station, self.limits, self.pid, self.state = station, process.limits, process.pid, "ready"
            self.gone = False
            traits = events.Traits(self.index, self.model, process.limits.width, self.depth, self.hosted)
            self._engine.tell(events.Joined(self.index, traits))
            self.started.keep(None)
            if not self.hosted:
                self._engine.loop.spawn(station.warm_up(self.depth))
        else:
            process.kill(None, "was ended")
        await process.ended
        if process.unkillable:
            station.incident = self._quarantine("hang", f"has a worker (process {process.pid}) that SIGKILL can't end")
        elif process.incident is not None:
            station.incident = self.report(process.incident, f"lost its worker, which {process.cause}")

    def _is_wanted(self) -> bool:
        return not self._closing and self.state != "quarantined"

    def _on_lost(self, process: Process) -> None:
        if self.station is not None and self.station.process is process:
            self.station = None
            if self.state == "ready":
                self.state = "restarting"
                self._engine.tell(events.Left(self.index, returning=not self._closing))

    def _quarantine(self, kind: IncidentKind, what: str) -> Incident:
        self.state = "quarantined"
        incident = self.report(kind, what)
        for process in list(self.processes):
            process.kill(None, "was quarantined")
        self._leave()
        return incident

    def _leave(self) -> None:
        self.gone = True
        self._engine.tell(events.Left(self.index, returning=False))

"""Works out whose fault it is when an attempt fails, and what becomes of its chunk, its worker and its job."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from abreast.errors import ArgumentError, CompileError, DeviceError, KernelError
from abreast.plan import events
from abreast.plan.audit import Deaths
from abreast.protocol import Failure
from abreast.report import Incident
from abreast.runtime.engine import Engine
from abreast.runtime.evidence import Evidence, Scene
from abreast.runtime.job import Attempt, JobState, Retry
from abreast.runtime.process import Lost, Process, Refused
from abreast.runtime.supervisor import Worker
from abreast.runtime.trip import Trip

_MOST_SETBACKS = 3  # of one kind on one worker, before it sits the job out


@dataclass(slots=True)
class _Dossier:
    """What has gone wrong in one job."""

    deaths: Deaths = field(default_factory=Deaths)
    setbacks: Counter[tuple[int, str]] = field(default_factory=Counter)
    excuses: dict[int, Failure] = field(default_factory=dict)
    scenes: dict[Attempt, Scene] = field(default_factory=dict)
    mourned: set[Process] = field(default_factory=set)


class Inquest:
    def __init__(self, engine: Engine, workers: list[Worker]) -> None:
        self._engine, self._workers = engine, workers
        self._dossiers: dict[int, _Dossier] = {}

    def deaths(self, attempt: Attempt) -> int:
        """How many workers have died with this chunk under way."""
        dossier = self._dossiers.get(attempt.job.id)
        return 0 if dossier is None else dossier.deaths.count(attempt.run.start, attempt.run.stop)

    def note_overdue(self, attempt: Attempt) -> None:
        """It may prove to hang, but only after a commit has changed its inputs."""
        if attempt.trip is not None:
            self._dossier(attempt.job).scenes[attempt] = Scene.of(attempt.trip)

    def close(self, job: JobState) -> None:
        if (dossier := self._dossiers.pop(job.id, None)) and job.error is None and job.report.incidents:
            for scene in dossier.scenes.values():
                scene.add_accepted(job)

    def explain_stranding(self, job: JobState) -> Exception:
        excuses, lines = self._dossier(job).excuses, []
        for index in job.recipe.work.most:
            worker = self._workers[index]
            lines.append(f"{worker.device}: {excuses[index].message}" if index in excuses else str(worker.problem))
        story = f"{job.report.kernel}: no trusted device is left that can run it." + "".join(f"\n  {x}" for x in lines)
        kinds = {excuse.kind for excuse in excuses.values()} if len(excuses) == len(lines) else set()
        if kinds == {"compile"}:
            return CompileError(story)
        return ArgumentError(story) if kinds == {"resources"} and not job.changed else DeviceError(story)

    def give_up(self, attempt: Attempt, worker: Worker, trip: Trip, error: Exception) -> Exception:
        """Releases a trip that has no result, and says what becomes of its attempt."""
        job, station = attempt.job, trip.station
        trip.release()
        if station.incident is not None:
            self._engine.claim(job, station.incident)
        if isinstance(error, Refused):
            return self._after_refusal(attempt, worker, error.failure)
        if not isinstance(error, Lost):
            return error
        process, mourned = station.process, self._dossier(job).mourned
        if process.incident == "crash" and not trip.loaded and not attempt.moot and process not in mourned:
            mourned.add(process)
            self._setback(job, worker, Failure("compile", f"compiling it ends the worker, which {process.cause}"))
        return Retry()

    def after_loss(self, attempt: Attempt, worker: Worker, trip: Trip, alone: bool, fresh: bool) -> Exception:
        """For a launch that was under way when its process was lost."""
        job, run, station = attempt.job, attempt.run, trip.station
        process, kernel = station.process, job.report.kernel
        if station.incident is not None:
            self._keep_evidence(attempt, trip, station.incident)
        if attempt.moot:
            return Retry()
        if not job.recipe.work.repeatable and trip.layout.direct_outputs:
            return DeviceError(
                f'{kernel}: the worker of {worker.device} was lost while the kernel wrote in place, as verify="off" '
                f"allows, so the kernel can't run again. The worker {process.cause}"
            )
        if process.incident != "crash":
            return Retry()
        dossier = self._dossier(job)
        others = job.recipe.work.most.keys() - {worker.index, *dossier.excuses}
        able = sum(not self._workers[index].gone for index in others)
        culprit = dossier.deaths.judge(run.start, run.stop, worker.index, alone=alone, fresh=fresh, others=able)
        if culprit == "worker":
            self._setback(job, worker, Failure("driver", f"a chunk ends its worker, which {process.cause}"), final=True)
        if culprit != "kernel":
            return Retry()
        if station.incident is not None:
            self._engine.claim(job, station.incident)
        station.incident = None
        job.report.incidents = [each for each in job.report.incidents if each.kind != "crash"]
        box = trip.layout.box
        first, last = (ids[: len(job.call.global_size)] for ids in (box.start, box.stop))
        return KernelError(
            f"{kernel}: a chunk of the work-items from {first} up to {last} also killed a fresh, self-tested worker, "
            f"so the kernel is at fault. Look for an access out of bounds. "
            f"The worker of {worker.device} {process.cause}"
        )

    def _keep_evidence(self, attempt: Attempt, trip: Trip, incident: Incident) -> None:
        """The first chunk to hear of an incident is the oldest, or the one whose check failed."""
        job, scenes = attempt.job, self._dossier(attempt.job).scenes
        scene = scenes.get(attempt)
        if isinstance(incident.write_bundle, Evidence) and incident.write_bundle.scene is None:
            if scene is None and not attempt.moot:
                scene = scenes[attempt] = Scene.of(trip)
            if scene is not None:
                scene.add_outputs(trip, f"the wrong result, from {incident.device}")
            devices = [self._workers[index].hardware for index in (incident.share, *job.recipe.work.most)]
            incident.write_bundle = Evidence(incident, devices, scene)

    def _after_refusal(self, attempt: Attempt, worker: Worker, failure: Failure) -> Retry:
        run = attempt.run
        if failure.kind == "memory" and run.stop - run.start > 1:
            return Retry(shrink=True)
        if not attempt.moot:
            self._setback(attempt.job, worker, failure, final=failure.kind in ("compile", "resources"))
        return Retry()

    def _setback(self, job: JobState, worker: Worker, failure: Failure, final: bool = False) -> None:
        dossier = self._dossier(job)
        dossier.setbacks[worker.index, failure.kind] += 1
        if worker.index not in dossier.excuses and (
            final or dossier.setbacks[worker.index, failure.kind] >= _MOST_SETBACKS
        ):
            dossier.excuses[worker.index] = failure
            self._engine.tell(events.Excused(job.id, worker.index))

    def _dossier(self, job: JobState) -> _Dossier:
        return _Dossier() if job.settled else self._dossiers.setdefault(job.id, _Dossier())

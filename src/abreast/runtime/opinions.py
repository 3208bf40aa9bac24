"""Second opinions: a chunk runs twice into scratch, and a mismatch is settled by self-tests and reruns."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any

from abreast.errors import DeviceError
from abreast.plan import audit, events
from abreast.report import Incident
from abreast.runtime import self_test
from abreast.runtime.engine import Engine
from abreast.runtime.evidence import Evidence, Scene
from abreast.runtime.job import Attempt, Retry
from abreast.runtime.loop import Promise, gather
from abreast.runtime.process import Lost, Refused
from abreast.runtime.supervisor import Worker
from abreast.runtime.trip import Trip

Travel = Callable[[Worker, bool], Coroutine[Any, None, Trip]]  # Runs the chunk on a worker, perhaps as a witness.

UNSCHEDULED = -1  # The number of an attempt that the scheduler does not know.

_SAMPLE_PATIENCE_SECONDS = 0.02
_ABANDONED_SECONDS = 2.0
_FULL_PATIENCE_SECONDS = 1.0
_RETEST_SECONDS = 5.0  # Chaotic kernels differ every time, and must not bring a self-test every time.


class Hearing:
    """Gives one attempt a result that a witness has confirmed."""

    def __init__(self, engine: Engine, attempt: Attempt, worker: Worker, witness: Worker, travel: Travel) -> None:
        self._engine, self._attempt, self._travel = engine, attempt, travel
        self._job, self._worker, self._witness = attempt.job, worker, witness
        self._sampling = attempt.job.recipe.options.verify != "full"
        self._seconds = 0.0  # that the worker's own run took
        self._trips: dict[Promise[Trip], Worker] = {}

    async def hold(self) -> Trip:
        winner = None
        try:
            winner = await self._choose()
            return winner
        finally:
            for trip, worker in self._trips.items():
                if not trip.done or (trip.error is None and trip.value is not winner):
                    self._engine.loop.detach(self._discard(trip, worker))

    async def _discard(self, trip: Promise[Trip], worker: Worker) -> None:
        """The scheduler has forgotten a run that nobody waits for, so it is watched from here, in case it hangs."""
        job, engine, oldest = self._job, self._engine, None
        while not trip.done and not await engine.loop.within(_ABANDONED_SECONDS + 10 * self._seconds, trip):
            before, oldest = oldest, worker.station and next(iter(worker.station.process.pending), None)
            if job.settled and oldest is not None and oldest == before:
                engine.crew.replace(worker.index, job, hung=self._seconds > 0 and worker.model == self._worker.model)
        if trip.error is None:
            trip.value.release()

    async def _choose(self) -> Trip:
        started = monotonic()
        running, opinion = self._start(self._worker, False), self._start(self._witness, True)
        first = await running
        if self._witness is not self._worker and self._attempt.run.attempt != UNSCHEDULED:
            self._attempt.with_witness = True
            self._engine.tell(events.Ran(self._attempt.run.attempt, *first.seconds))
        self._seconds = monotonic() - started
        patience = 2 * self._seconds + (_SAMPLE_PATIENCE_SECONDS if self._sampling else _FULL_PATIENCE_SECONDS)
        if not await self._engine.loop.within(patience, opinion) or isinstance(opinion.error, Retry):
            if self._sampling:
                return first
            if self._witness is not self._worker or opinion.done:
                opinion = await self._race_witness(opinion)
        second = await opinion
        self._job.report.checks += 1
        return first if await self._agree(first, second) else await self._settle(first, second)

    async def _race_witness(self, opinion: Promise[Trip]) -> Promise[Trip]:
        """No device waits for another, so the worker repeats the chunk too. Either of the two may be hung."""
        own = self._start(self._worker, True)
        either: Promise[None] = Promise(self._engine.loop)
        own.then(lambda: either.keep(None))
        opinion.then(lambda: None if opinion.error else either.keep(None))
        await either
        if not own.done:
            return opinion
        self._witness = self._worker
        return own

    async def _settle(self, first: Trip, second: Trip) -> Trip:
        worker, witness, job = self._worker, self._witness, self._job
        if self._attempt.moot:
            raise Retry  # A commit has changed its inputs.
        thorough = self._exact() or not self._sampling
        for each, trip in {worker: first, witness: second}.items():
            await self._retest(each, trip, thorough)
        if "quarantined" in (worker.state, witness.state):
            raise Retry
        if not thorough:
            return first
        again, second_again = await gather([self._start(worker, False), self._start(witness, True)])
        settled = await self._agree(again, second_again)
        if self._attempt.moot:
            raise Retry
        if not settled and not self._exact():
            return first
        culprit = witness if not settled or await self._agree(first, again) else worker
        pair = "two runs on it" if worker is witness else f"{worker.device} and {witness.device}"
        outcome = "Both then passed their self-tests, and " + ("agreed." if settled else "disagreed again.")
        message = (
            f"{culprit.device} ({culprit.hardware.name}): {pair} disagreed on a chunk of {job.report.kernel}. {outcome}"
        )
        incident = Incident(culprit.device, "disagreement", message, monotonic(), culprit.index)
        if self._exact():  # Otherwise runs may differ by chance, and that is no incident.
            scene = Scene.of(first)
            scene.add_outputs(first, f"the first run, on {worker.device}")
            scene.add_outputs(second, f"the second opinion, from {witness.device}")
            incident.write_bundle = Evidence(incident, [worker.hardware, witness.hardware], scene)
            self._engine.record(incident)
            self._engine.claim(job, incident)
        if settled:
            return again
        raise DeviceError(
            f"{job.report.kernel}: no result can be trusted. {message} Either the kernel has a race or reads "
            "uninitialised memory, or a device has a fault that the self-test does not show."
        )

    def _start(self, worker: Worker, as_witness: bool) -> Promise[Trip]:
        self._trips[trip := self._engine.loop.spawn(self._travel(worker, as_witness))] = worker
        return trip

    def _exact(self) -> bool:
        recipe = self._job.recipe
        one_model = self._worker.model == self._witness.model
        return audit.ought_to_match(recipe.signature, recipe.plan.strategy, recipe.options.verify, one_model)

    async def _agree(self, first: Trip, second: Trip) -> bool:
        job, exactly = self._job, self._worker.model == self._witness.model or self._exact()
        verdict: list[bool] = []
        outputs = list(first.outputs()), list(second.outputs())
        await first.station.copier.call(
            first.layout.bytes_out,
            lambda: verdict.append(audit.agree(job.recipe.signature, job.call, *outputs, exactly)),
        )
        return verdict[0]

    async def _retest(self, worker: Worker, trip: Trip, always: bool) -> None:
        station = trip.station
        if always or monotonic() - station.tested_at > _RETEST_SECONDS:
            with suppress(Lost, Refused):
                if wrong := await self_test.run(station):
                    worker.convict(station, f"failed its self-test ({wrong}) after a second opinion differed")
            if station.incident is not None:
                self._engine.claim(self._job, station.incident)

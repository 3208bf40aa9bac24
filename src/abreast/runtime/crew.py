"""A machine's workers as the engine's crew: runs each attempt, up to a checked result."""

from __future__ import annotations

from functools import partial
from math import inf
from time import monotonic

from abreast.protocol import Done, Setup
from abreast.report import Incident, Share, Span
from abreast.runtime import self_test
from abreast.runtime.engine import Engine
from abreast.runtime.express import Express
from abreast.runtime.faults import kernel_error
from abreast.runtime.inquest import Inquest
from abreast.runtime.job import Attempt, JobState, Retry
from abreast.runtime.loop import Promise, gather
from abreast.runtime.opinions import Hearing
from abreast.runtime.process import Lost, Reply
from abreast.runtime.ring import Copier
from abreast.runtime.station import Station
from abreast.runtime.supervisor import Worker
from abreast.runtime.trip import Trip

_UNDERSTUDY_SECONDS = 1.0
_STRAGGLER_SECONDS = 30.0


class LocalCrew:
    def __init__(self, engine: Engine, setups: list[Setup], copy_threads: int, memory_limit: int | None) -> None:
        self.copier = Copier(engine.loop, copy_threads)
        self.workers = [Worker(index, setup, engine, self.copier, memory_limit) for index, setup in enumerate(setups)]
        self.express = Express(engine)
        engine.shortcut = self.express.take
        self.opened = 0  # how many workers have got through their first start
        self._engine = engine
        self._inquest = Inquest(engine, self.workers)

    async def start(self) -> list[Incident]:
        """Waits for every worker to be ready or to give up, but not long for a straggler, which joins later."""
        loop, first_ready = self._engine.loop, Promise[None](self._engine.loop)

        async def start_one(worker: Worker) -> None:
            loop.detach(worker.supervise())
            await worker.started
            self.opened += 1
            if worker.state == "ready" or self.opened == len(self.workers):
                first_ready.keep(None)

        everyone = loop.spawn(gather([loop.spawn(start_one(worker)) for worker in self.workers]))
        await first_ready
        await loop.within(_STRAGGLER_SECONDS, everyone)
        return self._engine.take_unclaimed()

    async def dismiss(self) -> None:
        await gather([ending for worker in self.workers for ending in worker.close()])
        self.copier.threads.close()
        self.copier.threads.join()

    def disown(self) -> None:
        for worker in self.workers:
            for process in worker.processes:
                process.close_descriptors()

    async def compute(self, attempt: Attempt) -> Trip:
        job, run = attempt.job, attempt.run
        worker = self.workers[run.worker]
        if job.under_way is not None:
            (adopted, reply), job.under_way = job.under_way, None
            await self._follow(attempt, worker, adopted, reply, alone=False, fresh=False)
            return adopted
        for rival in attempt.rivals() if run.overdue else ():
            self._inquest.note_overdue(rival)
            if rival.run.worker == run.worker and not rival.with_witness:
                # With no other device, only a second process tells a hang from honest work, which it slows down.
                seconds = _UNDERSTUDY_SECONDS + (monotonic() - job.report.started) / 10
                if trip := await self._in_new_process(attempt, worker, seconds):
                    return trip
                raise Retry
        needs_fresh_worker = self._inquest.deaths(attempt) > 1
        if needs_fresh_worker and (trip := await self._in_new_process(attempt, worker, inf)):
            return trip
        if run.witness is None:
            return await self._travel(attempt, worker.station, worker, compared=False)

        async def travel(worker: Worker, as_witness: bool) -> Trip:
            return await self._travel(attempt, worker.station, worker, compared=True, as_witness=as_witness)

        return await Hearing(self._engine, attempt, worker, self.workers[run.witness], travel).hold()

    def is_queued(self, attempt: Attempt) -> bool:
        worker = self.workers[attempt.run.worker]
        if worker.station is None or not worker.hosted:  # A GPU runs several kernels at once.
            return False
        ahead = (each for each in worker.station.process.pending.values() if each.batch < attempt.number)
        return any(each.job not in (None, attempt.job.id) and not each.yields for each in ahead)

    def replace(self, worker: int, job: JobState, hung: bool) -> None:
        station = self.workers[worker].station
        for process in list(self.workers[worker].processes):
            if not process.pending or process.compiling():
                continue
            oldest = next(iter(process.pending.values()))
            is_serving = station is not None and process is station.process  # Else it may be taking its self-test.
            if oldest.job == job.id or (is_serving and oldest.job not in self._engine.jobs):  # Else its work is wanted.
                cause = f"stayed stuck on a chunk of {job.report.kernel} that another finished"
                process.kill("hang" if hung else None, cause)

    def abort(self, job: JobState) -> None:
        for worker in self.workers:
            for process in list(worker.processes):
                if any(reply.job == job.id for reply in process.pending.values()):
                    process.kill(None, f"was ended to stop {job.report.kernel}")

    def forget(self, job: JobState) -> None:
        self._inquest.close(job)
        for worker in self.workers:
            if station := worker.station:
                station.ordinals.pop(job.id, None)
                if station.room.held:
                    station.room.forget(job.id)

    def has_nobody_for(self, job: JobState) -> bool:
        return all(self.workers[index].gone for index in job.recipe.work.most)

    def explain_stranding(self, job: JobState) -> Exception:
        return self._inquest.explain_stranding(job)

    async def _travel(
        self, attempt: Attempt, station: Station | None, worker: Worker, *, compared: bool, as_witness: bool = False
    ) -> Trip:
        """Runs the attempt's chunk on a worker, up to a checked result."""
        if station is None or attempt.moot:
            raise Retry
        job, run = attempt.job, attempt.run
        recipe = job.recipe
        if station.process.unmappable and any(each in station.process.unmappable for each in job.segments):
            recipe = recipe.all_staged()
        layout = recipe.layout(run.start, run.stop, station, run.scratch or compared, compared)
        trip = Trip(station, job, layout, Share(worker.device) if as_witness else job.report.shares[worker.index])
        try:
            await trip.prepare(urgent=as_witness)
            while station.gate is not None:
                await station.gate
        except Exception as error:
            raise self._inquest.give_up(attempt, worker, trip, error) from None
        alone = self._inquest.deaths(attempt) > 0
        try:
            if alone:
                station.gate = Promise(station.loop)
                await station.process.drained()
            if attempt.moot or not station.process.alive:
                raise self._inquest.give_up(attempt, worker, trip, Retry())
            ordinal = station.next_ordinal(job.id)
            await self._follow(attempt, worker, trip, trip.send(ordinal), alone, fresh=ordinal == 0)
        finally:
            if alone and station.gate is not None:
                station.gate.keep(None)
                station.gate = None
        if as_witness and not job.settled:
            job.report.shares[worker.index].spans += [Span("check", *span[1:]) for span in trip.share.spans]
        elif layout.box is job.recipe.whole and not compared:
            self.express.learn(job.recipe, worker.index, trip)
        return trip

    async def _follow(
        self, attempt: Attempt, worker: Worker, trip: Trip, reply: Reply, alone: bool, fresh: bool
    ) -> None:
        """Waits for the answer to a launch, and checks it."""
        job, station = attempt.job, trip.station
        attempt.trip, slow = trip, not self.express.knows(job.recipe)
        if trip.layout.direct_outputs:
            attempt.writing = reply
        attempt.busy += 1
        station.slow_launches += slow
        try:
            await self.accept(worker, trip, await reply)
        except Exception as error:
            if isinstance(error, Lost):
                error = self._inquest.after_loss(attempt, worker, trip, alone, fresh)
            raise self._inquest.give_up(attempt, worker, trip, error) from None
        finally:
            attempt.busy -= 1
            station.slow_launches -= slow

    @staticmethod
    async def accept(worker: Worker, trip: Trip, done: Done) -> None:
        """Raises unless a trip's answer is a result. A wrong check ends the process, and raises `Lost`."""
        trip.receive(done)
        job, station = trip.job, trip.station
        recipe, process = job.recipe, station.process
        if trip.is_right():
            if done.fault is not None:
                raise kernel_error(recipe.signature, job.call, done.fault)
            return
        offence = f"gave a wrong answer to the check after a chunk of {job.report.kernel}"
        # A stray write can spoil the check too, and the device must not be convicted for it.
        may_stray = recipe.plan.checked and not (process.limits.runs_il and recipe.options.check_bounds)
        if may_stray and not await self_test.run(station):
            process.kill("crash", f"{offence}, though it then passed its self-test")
        else:
            worker.convict(station, offence)
        await process.ended
        raise Lost(offence)

    async def _in_new_process(self, attempt: Attempt, worker: Worker, seconds: float) -> Trip | None:
        """Gives a chunk a second process on the worker's device, for so long. None if that can't be started."""
        started = monotonic()
        try:
            station = await worker.open_station()
        except Exception:
            return None
        dismiss = partial(station.process.kill, None, "was no longer needed")
        timer, opening = self._engine.loop.later(seconds, dismiss), monotonic() - started

        async def travel(worker: Worker, as_witness: bool) -> Trip:
            trip = await self._travel(attempt, station, worker, compared=True, as_witness=as_witness)
            kernel, link, setup = trip.seconds
            trip.seconds = kernel, link, setup + opening  # Or the scheduler would take the device for a slow one.
            return trip

        try:
            if attempt.run.witness is None:
                return await travel(worker, False)
            return await Hearing(self._engine, attempt, worker, worker, travel).hold()
        finally:
            timer.cancel()
            dismiss()  # The outputs are in the slot, which outlives it.

"""Turns each event into changes of state, and then asks the policies what to do about them."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from abreast.plan.events import (
    Adopted,
    Answered,
    Command,
    Commit,
    Committed,
    Complete,
    Discard,
    Dropped,
    Event,
    Excused,
    Failed,
    Joined,
    Left,
    Ran,
    Stranded,
    Submitted,
    Tick,
)
from abreast.plan.scheduler import rescue, witnesses
from abreast.plan.scheduler.dispatch import LIGHT_DEPTH, dispatch, submit
from abreast.plan.scheduler.speeds import Speed
from abreast.plan.scheduler.state import Attempt, Job, State


class Scheduler:
    """A pure state machine: the same seed and events give the same commands."""

    def __init__(self, seed: int = 0) -> None:
        self.state = State(seed)

    def handle(self, event: Event, now: float) -> list[Command]:
        state = self.state
        state.commands = []
        _HANDLERS[type(event)](state, event, now)
        return state.commands


def _joined(state: State, event: Joined, now: float) -> None:
    worker = state.worker(event.worker)
    worker.traits, worker.ready, worker.gone, worker.stalled = event.traits, True, False, False
    dispatch(state, now)


def _left(state: State, event: Left, now: float) -> None:
    worker = state.worker(event.worker)
    worker.ready, worker.gone = False, not event.returning
    if worker.gone:
        for job in list(state.jobs.values()):
            _strand_if_hopeless(state, job)
    dispatch(state, now)


def _submitted(state: State, event: Submitted, now: float) -> None:
    work = event.work
    if work.start >= work.stop:
        state.commands.append(Complete(event.job))
        return
    job = state.open(event.job, work, event.stands_for)
    submit(state, job, now)
    if job.next == work.start and len(job.lane.jobs) == 1:  # those ahead of it show that there is hope
        _strand_if_hopeless(state, job)


def _adopted(state: State, event: Adopted, now: float) -> None:
    job, work, worker = state.open(event.job, event.work), event.work, state.worker(event.worker)
    job.next = work.stop
    cost = job.cost(worker, work.stop - work.start)
    attempt, _ = state.start(job, worker, work.start, work.stop, cost, event.since, light=True)
    attempt.telling, attempt.adopted = False, True
    worker.queue.sort(key=attrgetter("sent"))
    if worker.queue[0] is attempt:
        worker.since = min(worker.since, event.since)


def _dropped(state: State, event: Dropped, now: float) -> None:
    if job := state.jobs.get(event.job):
        state.close(job)
        dispatch(state, now)


def _excused(state: State, event: Excused, now: float) -> None:
    if job := state.jobs.get(event.job):
        job.most = {worker: units for worker, units in job.most.items() if worker != event.worker}
        _strand_if_hopeless(state, job)
        dispatch(state, now)


def _ran(state: State, event: Ran, now: float) -> None:
    attempt = state.attempts[event.attempt]
    if witness := witnesses.release(attempt):
        _measure(attempt, event, now)
        attempt.telling, attempt.expected = False, attempt.witness_seconds
        attempt.guessed = attempt.job.speed(witness) is None
        witness.enqueue(attempt, now)
        dispatch(state, now)


def _answered(state: State, event: Answered, now: float) -> None:
    attempt = state.attempts[event.attempt]
    job = attempt.job
    if attempt.witness is not None:
        witnesses.release(attempt)
    seconds = _measure(attempt, event, now)
    if job.over or attempt.unfinished is not None:
        state.commands.append(Discard(attempt.id))
        state.end(attempt)
    else:
        state.commands.append(Commit(attempt.id))
        if job.raced:
            rescue.settle(state, attempt, seconds + event.setup_seconds)
        if attempt.light and attempt.worker.queue:
            return  # its commit is what makes room
    if state.turns or state.repairs:
        dispatch(state, now)
    if job.parts and not attempt.worker.queue:
        rescue.rescue(state, now)


def _failed(state: State, event: Failed, now: float) -> None:
    attempt = state.attempts[event.attempt]
    job, worker = attempt.job, attempt.worker
    witnesses.release(attempt)
    if attempt.host is not None:
        attempt.host.dequeue(attempt, now)
    state.end(attempt)
    job.started = None
    if event.shrink and worker.id in job.most:
        job.most = {**job.most, worker.id: max(1, min(job.most[worker.id], (attempt.stop - attempt.start) // 2))}
    if attempt.unfinished is None and not job.over:
        state.give_back(job, [(attempt.start, attempt.stop)], worker)
        _strand_if_hopeless(state, job)
    dispatch(state, now)


def _committed(state: State, event: Committed, now: float) -> None:
    attempt = state.attempts[event.attempt]
    job = attempt.job
    state.end(attempt)
    job.uncommitted -= attempt.stop - attempt.start
    if not job.uncommitted and not job.over:
        state.close(job)
        state.commands.append(Complete(job.id))
        if job.team is not None and job.started is not None:
            job.lane.trials.record(job.team, (job.work.stop - job.work.start) * job.work.unit_items, job.started, now)
        if job.survey is not None:
            job.lane.profile = job.survey.profile(job.lane.kind.speeds)
    elif job.redo and not job.over:
        _strand_if_hopeless(state, job)
    if (state.turns or state.repairs) and _makes_room(attempt):
        dispatch(state, now)


def _makes_room(committed: Attempt) -> bool:
    """Whether anything may start now that could not when the attempt answered, and has no later answer to wait for."""
    worker = committed.worker
    if committed.light:  # These are topped up in batches, which is cheaper for everybody.
        return worker.light <= LIGHT_DEPTH // 2
    return worker.heavy + 1 >= worker.traits.depth or not worker.queue or committed.job.work.serial


def _tick(state: State, event: Tick, now: float) -> None:
    rescue.watch(state, now)
    if any(worker.stalled for worker in state.workers.values()):
        rescue.rescue(state, now)  # before new work takes the room
    dispatch(state, now)
    rescue.rescue(state, now)


def _strand_if_hopeless(state: State, job: Job) -> None:
    if (job.redo or job.next < job.work.stop) and all(state.workers[worker].gone for worker in job.most):
        state.close(job)
        state.commands.append(Stranded(job.id))


def _measure(attempt: Attempt, event: Ran | Answered, now: float) -> float:
    """Takes the attempt off its queue, and learns from the seconds that it kept the worker from other work."""
    worker, job = attempt.host, attempt.job
    assert worker is not None
    seconds = now - worker.accounted
    if worker.queue[0] is not attempt:  # it overtook others, which account for most of that time
        seconds = min(seconds, event.kernel_seconds + event.transfer_seconds + event.setup_seconds)
        worker.accounted += seconds
    worker.dequeue(attempt, now)
    if event.setup_seconds:
        seconds = max(seconds - event.setup_seconds, event.kernel_seconds)
    if attempt.telling:
        worker.credit += witnesses.SAMPLING_BUDGET * seconds * job.stands_for
        work, units = job.work, attempt.stop - attempt.start
        items = units * work.unit_items
        bulk = work.chunk_bytes / (work.chunk_bytes + units * work.unit_bytes) if work.chunk_bytes else 0.0
        job.lane.kind.learn(worker.traits, job.number, items, seconds, event.kernel_seconds, bulk)
        if job.survey is not None:
            compute = event.kernel_seconds / max(items, job.lane.kind.speeds[worker.traits.device].width)
            job.survey.add(worker.traits.device, attempt.start, attempt.stop, compute)
        if job.parts and (part := job.parts.get(worker.id)):
            speed = part.speed = part.speed or Speed.of(worker.traits)
            # The later a chunk is, the more of the past it wipes out, so a slowdown shows at once.
            horizon = 2 * attempt.expected + speed.overhead
            speed.add(items, seconds, event.kernel_seconds, bulk, horizon / (horizon + max(seconds, attempt.expected)))
            speed.largest = max(speed.largest, job.lane.kind.speeds[worker.traits.device].largest)
    return seconds


_HANDLERS: dict[type, Callable[[State, Any, float], None]] = {
    Joined: _joined,
    Left: _left,
    Submitted: _submitted,
    Adopted: _adopted,
    Dropped: _dropped,
    Excused: _excused,
    Ran: _ran,
    Answered: _answered,
    Failed: _failed,
    Committed: _committed,
    Tick: _tick,
}

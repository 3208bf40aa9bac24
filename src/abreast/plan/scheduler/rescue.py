"""Races overdue attempts on other workers, and finds the workers that hang.

No attempt is ever ended for being late. A worker is replaced only over work that another has already finished.
"""

from math import inf

from abreast.plan.events import Replace
from abreast.plan.scheduler import witnesses
from abreast.plan.scheduler.state import Attempt, State, Worker, without

_STALL_FACTOR = 4  # times an attempt's expected seconds
_STALL_SECONDS = 0.5
_COMPILE_SECONDS = 0.5  # more, where the kernel may still be compiling
_HANG_FACTOR = 10
_HANG_SECONDS = 1.5
_REPEAT_SECONDS = 1.0
_DOUBLE_FACTOR = 20  # racing a worker against itself halves its speed, so that waits much longer
_DOUBLE_SECONDS = 3.0
_DOUBLE_GUESSED_SECONDS = 10.0
_AGAIN_FACTOR = 4  # the fresh process gets only a share of the time so far, which may have been too little
_TAIL_OVERHEADS = 20  # the least gain that is worth running a chunk twice, in chunks' overheads


def watch(state: State, now: float) -> None:
    """Marks the workers whose oldest attempt is long overdue, and replaces those that hang."""
    for worker in state.workers.values():
        if not worker.queue or not worker.ready:
            continue
        oldest, elapsed = worker.queue[0], now - worker.since
        expected = _expected(oldest, worker) + worker.owed
        grace = _COMPILE_SECONDS * oldest.guessed
        worker.stalled = elapsed > _STALL_FACTOR * expected + _STALL_SECONDS + grace
        suspects = _suspects(worker)
        if any(attempt.unfinished != [] for attempt in suspects):
            continue
        if oldest.rescuing and oldest.guessed:  # it may be far slower than the winner, and nobody needs its answer
            hung, limit = False, oldest.patience
        else:
            hung, limit = True, _HANG_FACTOR * max(expected, *(attempt.patience for attempt in suspects))
        if elapsed > limit + _HANG_SECONDS and now > worker.accused + _REPEAT_SECONDS:
            worker.accused = now
            state.commands.append(Replace(worker.id, oldest.job.id, hung))


def rescue(state: State, now: float) -> None:
    """Races all that waits on a stalled worker, and whatever an idle worker would finish much sooner."""
    anyone_idle = any(worker.ready and not worker.queue for worker in state.workers.values())
    for worker in state.workers.values():
        if not worker.queue or not (worker.stalled or anyone_idle):
            continue
        if worker.stalled:  # oldest first, since that is the one to tell whether it hangs
            for attempt in worker.queue:
                _race(state, attempt, None, now)
        else:
            remaining = worker.wait(now)
            for attempt in reversed(worker.queue):
                if not attempt.guessed and not attempt.rescuing:
                    _race(state, attempt, remaining, now)
                remaining -= attempt.expected


def settle(state: State, winner: Attempt, seconds: float) -> None:
    """Makes losers of the attempts that overlap one that has answered, after running for `seconds`."""
    job = winner.job
    for loser in job.overlapping(winner.start, winner.stop):
        if loser.host is None:
            continue
        running = loser.unfinished is None
        ranges = [(loser.start, loser.stop)] if loser.unfinished is None else loser.unfinished
        loser.unfinished = without(ranges, winner.start, winner.stop)
        slower = 1.0 if loser.rescuing or not loser.guessed else max(1.0, _waves(loser) / _waves(winner))
        loser.patience += seconds * slower
        if running:
            state.give_back(job, loser.unfinished)


def _suspects(worker: Worker) -> list[Attempt]:
    """What may hold up a worker's oldest attempt, whose second run can be waiting behind the others."""
    oldest = worker.queue[0]
    return [attempt for attempt in worker.queue if attempt.job is oldest.job] if oldest.witnessed else [oldest]


def _waves(attempt: Attempt) -> float:
    return max(1.0, (attempt.stop - attempt.start) * attempt.job.work.unit_items / attempt.worker.traits.width)


def _expected(attempt: Attempt, host: Worker) -> float:
    """What it was expected to take, or what has been learnt since if that is more."""
    return max(attempt.expected, attempt.job.cost(host, attempt.stop - attempt.start) or 0.0)


def _race(state: State, attempt: Attempt, remaining: float | None, now: float) -> None:
    """`remaining` is the seconds that the attempt is expected still to take: None where it may never end."""
    job, host, units = attempt.job, attempt.host, attempt.stop - attempt.start
    assert host is not None
    if job.over or attempt.unfinished is not None or not job.work.repeatable:
        return
    if remaining is not None and (job.next < job.work.stop or remaining < _TAIL_OVERHEADS * host.traits.overhead):
        return
    rivals = [rival.host for rival in job.overlapping(attempt.start, attempt.stop) if rival.unfinished is None]
    if any(rival is not host and not (rival and rival.stalled) for rival in rivals):
        return
    others = [worker for worker in job.able() if not worker.stalled and worker not in rivals]
    if remaining is not None:
        others = [worker for worker in others if _would_overtake(attempt, worker, remaining)]
    if not others and remaining is None and _should_double(attempt, host, now):
        others = [host]
    if not others:
        return
    worker = min(others, key=lambda other: (job.most[other.id] < units, job.finish(other, units, now)))
    # One over its depth, since all its own attempts may be waiting for the stalled worker as their witness.
    if worker.heavy > worker.traits.depth:
        return

    stop = job.work.fit(attempt.start, attempt.start + min(units, job.most[worker.id]))
    racer, run = state.start_part(job, worker, attempt.start, stop, now)
    job.raced = racer.rescuing = run.scratch = True
    run.overdue = remaining is None or now - host.since > 2 * host.queue[0].expected
    if worker is host:
        attempt.doubled_after, racer.doubled_after = now - host.since, inf  # The racer itself is never raced.
        racer.telling = False
    if remaining is None and racer.guessed:
        # The work may simply be long, so each further worker is drawn in later than the last.
        longer = max(0.0, now - host.since - racer.expected)
        racer.expected += longer
        worker.backlog += longer
    if job.work.verify == "full":
        witnesses.add_twin(racer, run, now)


def _should_double(attempt: Attempt, host: Worker, now: float) -> bool:
    """With no other worker to ask, only a fresh process on the same device can tell a hang from a long kernel."""
    first = next((suspect for suspect in _suspects(host) if suspect.unfinished != []), None)
    if attempt is not first or not host.ready or host.id not in attempt.job.most:
        return False
    limit = _DOUBLE_GUESSED_SECONDS if attempt.guessed else _DOUBLE_SECONDS
    return now - host.since > max(
        limit, _DOUBLE_FACTOR * _expected(attempt, host), _AGAIN_FACTOR * attempt.doubled_after
    )


def _would_overtake(attempt: Attempt, worker: Worker, remaining: float) -> bool:
    job, host, units = attempt.job, attempt.host, attempt.stop - attempt.start
    cost = job.cost(worker, units)
    if worker.queue or cost is None or job.most[worker.id] < units:
        return False
    if job.team is not None and not job.team.has(worker.traits.hosted):
        return False
    if host is attempt.worker and (own := job.usual_speed(host)) and (other := job.usual_speed(worker)):
        # Lateness may lie in the chunk and not in the device, and then a slower one would be later still.
        items = units * job.work.unit_items
        if other.cost(items) > 1.5 * own.cost(items):
            return False
    return 1.5 * (cost + job.setup(worker)) + _TAIL_OVERHEADS * worker.traits.overhead < remaining

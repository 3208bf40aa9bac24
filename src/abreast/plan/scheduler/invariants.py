"""What must hold after every event. The tests call this; the runtime does not."""

from collections import Counter
from itertools import pairwise
from math import isclose

from abreast.plan.scheduler.dispatch import LIGHT_DEPTH
from abreast.plan.scheduler.state import Job, State, Worker


def check(state: State) -> None:
    for worker in state.workers.values():
        _check_worker(state, worker)
    for attempt in state.attempts.values():
        assert attempt in attempt.job.attempts
        assert attempt.host is None or attempt in attempt.host.queue
        assert attempt.job.over or state.jobs[attempt.job.id] is attempt.job
    listed = Counter(lane for lanes in state.turns.values() for lane in lanes)
    assert all(lane.listed and count == 1 for lane, count in listed.items())
    assert all(not job.over for lane in listed for job in lane.jobs.values())
    assert state.repairs.keys() == {job.id for job in state.jobs.values() if job.redo}
    for job in state.jobs.values():
        _check_units(job)
        assert (job.id in job.lane.jobs) == (job.next < job.work.stop)
        assert job.id not in job.lane.jobs or job.lane in listed
        if job.redo or job.next < job.work.stop:
            assert not all(state.workers[worker].gone for worker in job.most), "a hopeless job is kept waiting"
    if not state.attempts and all(worker.ready or worker.gone for worker in state.workers.values()):
        assert not state.jobs, "jobs wait, and no event will come"


def _check_worker(state: State, worker: Worker) -> None:
    own = [attempt for attempt in state.attempts.values() if attempt.worker is worker]
    assert worker.light == sum(attempt.light for attempt in own)
    assert worker.light - sum(attempt.adopted for attempt in own) <= LIGHT_DEPTH
    assert worker.heavy == len(own) - worker.light <= worker.traits.depth + 1
    assert all(attempt.host is worker and attempt.id in state.attempts for attempt in worker.queue)
    if worker.queue:
        assert isclose(worker.backlog, sum(attempt.expected for attempt in worker.queue), rel_tol=1e-6, abs_tol=1e-6)
    owed = sum(attempt.witness_seconds for attempt in state.attempts.values() if attempt.witness is worker)
    assert isclose(worker.owed, owed, rel_tol=1e-6, abs_tol=1e-6)


def _check_units(job: Job) -> None:
    """Each unit is committed, being committed, being run, or waiting: exactly one of those."""
    running = [attempt for attempt in job.attempts if attempt.unfinished is None]
    ranges = [(attempt.start, attempt.stop) for attempt in running if attempt.host is None]
    ranges += [(redo.start, redo.stop) for redo in job.redo]
    ranges.append((job.next, job.work.stop))
    raced: list[tuple[int, int]] = []
    for start, stop in sorted((attempt.start, attempt.stop) for attempt in running if attempt.host is not None):
        if raced and start < raced[-1][1]:
            assert job.raced
            raced[-1] = (raced[-1][0], max(stop, raced[-1][1]))
        else:
            raced.append((start, stop))
    ranges = sorted(ranges + raced)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(ranges))
    assert sum(stop - start for start, stop in ranges) == job.uncommitted > 0

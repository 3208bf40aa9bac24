"""Hands out what waits: failed chunks first, then the lanes in turn."""

from collections import deque
from math import inf

from abreast.plan.scheduler import sizing, witnesses
from abreast.plan.scheduler.profiles import Survey
from abreast.plan.scheduler.shares import Division, Offer, choose_team, divide, make_offer
from abreast.plan.scheduler.state import UNKNOWN_SECONDS, Job, Lane, Redo, State, Worker
from abreast.plan.scheduler.teams import Team

LIGHT_DEPTH = 64  # light attempts under way on a worker, beside its `depth` of others
_LIGHT_BYTES = 1 << 16
_LIGHT_SECONDS = 1e-3
_SPLIT_OVERHEADS = 4  # a kernel that takes fewer chunks' overheads than this gains nothing from being split
_OPEN_LANES = 8  # only so many take turns, since each job that has begun holds memory on the devices
_SMALL_ITEMS = 1 << 16
_SURVEYED_SECONDS = 0.01  # a shorter job gains less from a profile than it costs to keep one
_DETOUR_SECONDS = 2.0  # how much later a failed chunk may finish, for the sake of running on another worker


def submit(state: State, job: Job, now: float) -> None:
    lane = job.lane
    if not lane.jobs and not state.repairs and _start_whole(state, job, 0, now):
        return
    lane.jobs[job.id] = job
    if not lane.listed:
        lane.listed, lane.spent = True, 0.0
        lanes = state.turns.setdefault(lane.workers, deque())
        small = (job.work.stop - job.work.start) * job.work.unit_items <= _SMALL_ITEMS
        lanes.insert(min(len(lanes), _OPEN_LANES - 1) if small else len(lanes), lane)
    if len(lane.jobs).bit_count() == 1:  # a longer queue brings slower workers in, but one more job hardly matters
        dispatch(state, now)


def dispatch(state: State, now: float) -> None:
    for job in list(state.repairs.values()):
        while job.redo and _redo(state, job, job.redo[-1], now):
            pass
        if not job.redo:
            del state.repairs[job.id]
    served = True
    while served:
        served = False
        for workers, lanes in list(state.turns.items()):
            if _serve_next(state, lanes, now):
                served = True
                state.turns.move_to_end(workers)
            if not lanes:
                del state.turns[workers]


def _serve_next(state: State, lanes: deque[Lane], now: float) -> bool:
    """Serves the first lane that some worker will take from. When its turn is up, it goes behind the open ones."""
    place = 0
    while place < min(len(lanes), _OPEN_LANES):
        lane = lanes[place]
        served = bool(lane.jobs) and _serve(state, lane, now)
        if not lane.jobs:
            del lanes[place]
            lane.listed = False
        elif served and lane.spent >= sizing.TURN_SECONDS:
            del lanes[place]
            lanes.insert(_OPEN_LANES - 1, lane)
            lane.spent = 0.0
        else:
            place += 1
        if served:
            return True
    return False


def _serve(state: State, lane: Lane, now: float) -> bool:
    jobs, served = lane.jobs, False
    while jobs:
        job = next(iter(jobs.values()))
        whole = _start_whole(state, job, len(jobs) - 1, now) if job.next == job.work.start else None
        started = _start_chunks(state, job, now) if whole is None else whole
        served |= started
        if job.next == job.work.stop:
            del jobs[job.id]
        if not (whole and job.attempts[0].light):  # light jobs go out in batches
            break
    return served


def _start_whole(state: State, job: Job, behind: int, now: float) -> bool | None:
    """Starts a job that is not worth cutting. False if it must wait, None if it should be cut after all.

    Every small launch comes through here, so it is one flat loop.
    """
    work, kind = job.work, job.lane.kind
    units = work.stop - work.start
    items = units * work.unit_items
    nbytes = units * work.unit_bytes + work.chunk_bytes + work.setup_bytes
    divisible = units > 1
    if divisible and nbytes >= 2 * sizing.OVERLAP_BYTES:
        return None

    chosen, chosen_cost, chosen_finish, chosen_light = None, None, inf, False
    soonest, slack = inf, 0.0
    cheapest, brief, fits = inf, False, False  # whether the fastest would compute it in no time, or in one wave
    for worker in job.lane.workers:
        if not worker.ready or worker.id not in job.most:
            continue
        traits = worker.traits
        speed = kind.speeds.get(traits.device)
        if divisible and (speed is None or job.most[worker.id] < units):
            return None
        if speed is None:  # an idle one is tried at once, a GPU before a CPU
            cost, light = None, False
            finish = worker.wait(now) + UNKNOWN_SECONDS if worker.queue else 1e-9 * traits.hosted
        else:
            finish = cost = speed.cost(items)
            light = cost < _LIGHT_SECONDS and nbytes <= _LIGHT_BYTES
            if worker.queue:
                finish += worker.wait(now)
            elif kind.clock - speed.seen > speed.trust * cost:
                if divisible and not light:
                    return None  # a part of the job makes a cheaper trial
                finish = 0.0
            if cost < cheapest:
                cheapest, fits = cost, items <= speed.width
                brief = speed.compute * items < _SPLIT_OVERHEADS * traits.overhead
        if worker.stalled:
            finish += 1e9
        if finish < soonest:
            soonest, slack = finish, behind * (cost or UNKNOWN_SECONDS)
        if finish < chosen_finish and (worker.light < LIGHT_DEPTH if light else sizing.has_room(job, worker)):
            chosen, chosen_cost, chosen_finish, chosen_light = worker, cost, finish, light
    if divisible and not brief and not fits:
        return None
    # A slower worker helps only if the fastest would not have got through the whole lane by then.
    if chosen is None or chosen_finish > soonest + slack:
        return False

    if chosen_cost is not None and not chosen_finish:
        kind.begin_trial(chosen.traits)
    job.next = work.stop
    attempt, run = state.start(job, chosen, work.start, work.stop, chosen_cost, now, chosen_light)
    if work.verify == "full":
        witnesses.add_twin(attempt, run, now)
    elif work.verify == "sample" and chosen_cost is not None and witnesses.can_pay(chosen, chosen_cost):
        witnesses.add_sample(state, attempt, run, chosen_cost, now)
    return True


def _start_chunks(state: State, job: Job, now: float) -> bool:
    """Gives one more chunk to each worker that has room and would help."""
    able = job.able()
    free = [worker for worker in able if sizing.has_room(job, worker)]
    if not free:
        return False
    before = job.next
    offers = {worker: make_offer(job, worker, speed, now) for worker in able if (speed := job.speed(worker))}
    if job.next == job.work.start and job.team is None and len(offers) == len(able):
        job.team, job.started = choose_team(job, list(offers.values())), now
    team = job.team or Team.ALL
    members = [offer for worker, offer in offers.items() if team.has(worker.traits.hosted)] or list(offers.values())
    division = divide(job, members, [worker for worker in able if worker not in offers])
    if job.next == job.work.start and len(able) > 1 and division.seconds > _SURVEYED_SECONDS:
        job.survey = Survey(job.work.start, job.work.stop, job.lane.profile)

    # Probes go first, so that every worker gets one, and the CPU's before a GPU's can take all that there is.
    for worker in sorted(free, key=lambda worker: (worker in offers, not worker.traits.hosted)):
        if not _may_start(job) or job.next == job.work.stop:
            break
        offer = offers.get(worker)
        if offer is None:
            if not any(attempt.guessed for attempt in worker.queue if attempt.job.lane is job.lane):
                _cut(state, job, worker, sizing.probe_units(job, worker, able), now)
        elif offer in division.offers:
            if not sizing.is_early(job, offer, division):
                _cut_share(state, job, offer, division, now)
        elif offer in members and _deserves_trial(job, offer):
            job.lane.kind.begin_trial(worker.traits)
            # It is expected to be late, so nothing may have to wait for its writes.
            _cut(state, job, worker, min(offer.fill, job.most[worker.id]), now, scratch=True)
    return job.next > before


def _may_start(job: Job) -> bool:
    return not job.work.serial or not (job.redo or _is_under_way(job))


def _is_under_way(job: Job) -> bool:
    return any(attempt.unfinished is None for attempt in job.attempts)


def _deserves_trial(job: Job, offer: Offer) -> bool:
    idle = not offer.worker.queue and offer.worker.id not in job.parts
    return idle and job.lane.kind.is_stale(offer.speed, offer.earliest + offer.worker.traits.overhead)


def _cut_share(state: State, job: Job, offer: Offer, division: Division, now: float) -> None:
    work, worker, sampled = job.work, offer.worker, job.lane.kind.sampled
    units = sizing.chunk_units(job, offer, division)
    whole = units >= work.stop - work.start
    sample = units if whole else min(units, witnesses.sample_units(job))
    if work.verify == "sample" and (
        (not whole and worker.id not in sampled and work.chunk_bytes < sizing.OVERLAP_BYTES)
        or witnesses.can_pay(worker, offer.speed.cost(sample * work.unit_items))
    ):
        sampled.add(worker.id)
        _cut(state, job, worker, sample, now, sample_within=division.seconds)
    else:
        _cut(state, job, worker, units, now)


def _cut(
    state: State, job: Job, worker: Worker, units: int, now: float, scratch: bool = False, sample_within: float = -1.0
) -> None:
    work, start = job.work, job.next
    job.next = work.fit(start, min(start + units, work.stop))
    # A sample may wait long for its witness, and should not cost its worker a place meanwhile.
    small = (job.next - start) * work.unit_bytes + work.chunk_bytes <= _LIGHT_BYTES and worker.light < LIGHT_DEPTH
    light = small and sample_within >= 0 and job.next - start < work.stop - work.start
    attempt, run = state.start_part(job, worker, start, job.next, now, light)
    run.scratch = scratch
    if work.verify == "full":
        witnesses.add_twin(attempt, run, now)
    elif sample_within >= 0:
        witnesses.add_sample(state, attempt, run, sample_within, now)


def _redo(state: State, job: Job, redo: Redo, now: float) -> bool:
    work, units = job.work, redo.stop - redo.start
    able = job.able()
    if not able or (work.serial and _is_under_way(job)):
        return False
    worker = min(able, key=lambda one: job.finish(one, units, now) + _DETOUR_SECONDS * (one is redo.failed_on))
    if worker.heavy >= worker.traits.depth:
        return False

    # The same range tells the kernel's fault from the device's, but a far slower worker only nibbles at it.
    cost, usual = job.cost(worker, units), job.cost(redo.failed_on, units) if redo.failed_on else None
    if cost is not None and usual is not None and cost > 8 * usual + _DETOUR_SECONDS:
        if worker.queue:
            return False
        units = max(1, int(units * _DETOUR_SECONDS / 4 / cost))
    start, stop = redo.start, work.fit(redo.start, redo.start + min(units, job.most[worker.id]))
    contested = any(job.overlapping(start, stop))
    attempt, run = state.start_part(job, worker, start, stop, now)
    run.scratch, run.retry = contested, redo.failed_on is not None
    if work.verify == "full":
        witnesses.add_twin(attempt, run, now)
    redo.start = stop
    if stop == redo.stop:
        job.redo.pop()
    return True

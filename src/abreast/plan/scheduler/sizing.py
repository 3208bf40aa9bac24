"""How many units go in a worker's next chunk, and whether it should have one yet.

Chunks should be few, since each costs the host time. They should also be short, so that other jobs get a turn and a
wrong estimate costs little; several to a job, so that transfers overlap kernels; and ever smaller toward the end.
"""

from math import ceil, inf, sqrt

from abreast.plan.events import Traits
from abreast.plan.scheduler.shares import Division, Offer
from abreast.plan.scheduler.state import Job, Worker

OVERLAP_BYTES = 16 << 20  # the least that is worth a chunk of its own for the sake of overlap

TURN_SECONDS = 0.025
_GROWTH = 8  # times the largest chunk measured
_SHARE_PARTS = 4  # a chunk is at most this fraction of what its worker has left to do
_JOB_PARTS = 24  # and of all that it does, since the job's cost may lie in a few of its units
_ALONE = 0.95  # a worker that does more of a job than this has nobody to keep in step with
_FORESIGHT = 2  # times as long that the shortest chunk is, where a profile says what it will cost
_UNTESTED_STRETCH = 2  # the most by which a profile lengthens a chunk, until its worker has answered in this job
_CPU_HANDICAP = 1000  # how much slower than a GPU a CPU is taken to be, until it is measured


def fixed_seconds(job: Job, worker: Worker) -> float:
    """What a chunk costs however small it is: much, where each moves a whole merged array."""
    traits, speed = worker.traits, job.speed(worker)
    return max(traits.overhead + job.work.chunk_bytes / traits.bandwidth, 0.0 if speed is None else speed.fixed)


def turn_seconds(job: Job, worker: Worker) -> float:
    """The longest that a chunk should take. It is longer where the host could not keep up, or chunks cost much."""
    return max(TURN_SECONDS, worker.traits.overhead * max(50, 4 * len(job.most)), 20 * fixed_seconds(job, worker))


def has_room(job: Job, worker: Worker) -> bool:
    """A second attempt hides the gap after the first. More are only for chunks so short that gaps would remain."""
    if worker.heavy >= worker.traits.depth:
        return False
    seconds = worker.backlog / 1.5
    # No turn is under `TURN_SECONDS`, which is quicker to test.
    return len(worker.queue) < 2 or seconds < TURN_SECONDS or seconds < turn_seconds(job, worker)


def is_early(job: Job, offer: Offer, division: Division) -> bool:
    """Whether to wait and see before binding more of a shared job to a worker, which may prove to be the wrong one."""
    worker, speed = offer.worker, offer.speed
    if len(worker.queue) < 2 or (fraction := division.usual_fraction(offer)) > _ALONE:
        return False
    if speed.compute > speed.moving and worker.backlog > division.seconds / 8:
        return True  # its kernels already run end to end
    bound = sum(attempt.stop - attempt.start for attempt in worker.queue if attempt.job is job)
    total = (job.work.stop - job.work.start) * len(job.lane.jobs)
    return len(worker.queue) > 2 and bound > fraction * total / 8


def probe_units(job: Job, worker: Worker, able: list[Worker]) -> int:
    """A chunk for a worker of unknown speed: enough to fill it, but too little to hold up the job."""
    work = job.work
    units = max(ceil(worker.traits.width / work.unit_items), work.least)
    if worker.traits.hosted and not all(other.traits.hosted for other in able):
        units = min(units, (work.stop - work.start) // _CPU_HANDICAP)
    elif len(able) > 1 and not work.serial:
        units = min(units, (work.stop - work.start) // len(able) // (_JOB_PARTS if worker.traits.hosted else 2))
    elif work.chunk_bytes >= OVERLAP_BYTES:  # There is nothing to balance, and a second chunk would cost dearly.
        units = max(units, ceil(2 * work.chunk_bytes / max(work.unit_bytes, 1e-9)))
    return max(1, min(units, job.most[worker.id]))


def chunk_units(job: Job, offer: Offer, division: Division) -> int:
    work, worker, traits = job.work, offer.worker, offer.worker.traits
    left = work.stop - job.next
    share = division.share(offer)
    part = job.parts.get(worker.id)
    # The first chunks are short: nothing overlaps their upload, and the speed was measured on another job.
    ramp = 4 if part is None else 2 if part.chunks == 1 else 1
    fixed = fixed_seconds(job, worker)

    units = offer.rate * turn_seconds(job, worker) / ramp
    if division.usual_fraction(offer) < _ALONE:
        units = min(units, _balancing_units(job, offer, division))
    if work.unit_bytes and worker.id not in work.direct:
        units = min(units, _overlapping_units(job, traits, share, ramp))

    wave = ceil(traits.width / work.unit_items)
    least = work.least if 4 * offer.speed.moving > offer.speed.compute else 1
    units = max(units, least, min(wave, share) if traits.hosted else offer.fill)
    if offer.fill > wave / 2 and units > wave:
        units -= units % wave  # a partial wave takes as long as a full one
    if len(division.offers) > 1 and not traits.hosted:
        units = min(units, max(share, offer.fill))
    if left <= share + 1 and left < 1.5 * units:
        units = left
    grown = _GROWTH * max(offer.speed.largest, offer.speed.width) / work.unit_items
    if work.chunk_bytes >= OVERLAP_BYTES:  # each step of growth would move them again
        grown = max(grown, _GROWTH * fixed * offer.rate)
    return max(1, min(ceil(min(units, grown)), job.most[worker.id]))


def _balancing_units(job: Job, offer: Offer, division: Division) -> float:
    """Few enough that the workers of a shared job can still finish together."""
    work, survey = job.work, job.survey if job.survey and job.survey.guides else None
    total = work.stop - work.start
    behind = total * (len(job.lane.jobs) - 1)
    ahead = survey.effort(job.next, work.stop) if survey else work.stop - job.next
    most = division.usual_fraction(offer) * min((ahead + behind) / _SHARE_PARTS, (total + behind) / _JOB_PARTS)
    # The tail costs time in proportion to its chunks' size, and the host in proportion to their number.
    slowest = min(offer.rate, offer.usual_rate, _pooled_rate(job, division))
    least = slowest * fixed_seconds(job, offer.worker) * max(4, len(division.offers))
    if survey:
        part = job.parts.get(offer.worker.id)
        stretch = inf if part and part.speed else _UNTESTED_STRETCH
        most = min(survey.reach(job.next, most), stretch * most)
        least = min(survey.reach(job.next, _FORESIGHT * least), stretch * least)
    return max(least, min(most, division.share(offer) / _SHARE_PARTS))


def _pooled_rate(job: Job, division: Division) -> float:
    """Units a second of all workers together. One that seems faster than this has only met cheap units."""
    speeds = [job.usual_speed(offer.worker) or offer.speed for offer in division.everyone]
    seconds = sum(speed.seconds - speed.fixed * speed.chunks for speed in speeds) * job.work.unit_items
    return len(speeds) * sum(speed.items for speed in speeds) / seconds if seconds > 0 else inf


def _overlapping_units(job: Job, traits: Traits, share: float, ramp: int) -> float:
    """The pipeline's ends cost one chunk's time, and each chunk a fixed time: a square root minimises their sum."""
    work = job.work
    steady = sqrt((work.stop - work.start) * work.unit_bytes * OVERLAP_BYTES / 2)
    tapered = min(steady / ramp, max(share * work.unit_bytes / 2, steady / 4))
    worthwhile = min(steady, 2 * traits.overhead * traits.bandwidth)
    return max(tapered, worthwhile, OVERLAP_BYTES, 16 * work.chunk_bytes) / work.unit_bytes

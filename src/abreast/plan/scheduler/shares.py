"""Divides what is left of a job so that its workers finish together, leaving out any that would only delay it."""

from math import ceil, inf
from operator import attrgetter

from msgspec import Struct

from abreast.plan.scheduler.speeds import Speed
from abreast.plan.scheduler.state import Job, Worker
from abreast.plan.scheduler.teams import Team

_MOST_SPURT = 3  # times its usual rate that a worker is trusted to keep up, since a cheap stretch may end anywhere
_SHORTEST_UNIT = 1e-15  # seconds; a clock too coarse to time a chunk must not make a rate infinite


class Offer(Struct, eq=False):
    """What one worker could do for a job. Times are seconds from now."""

    worker: Worker
    speed: Speed
    rate: float  # units a second
    usual_rate: float  # over whole jobs, which a cheap or dear stretch of this one does not sway
    kernel_rate: float  # likewise, if data moved in no time
    fill: int  # units under which a chunk takes no less time
    begins: float
    earliest: float  # when it could have finished its smallest chunk


class Division(Struct):
    offers: list[Offer]  # of those that take part
    seconds: float  # until all have finished
    everyone: list[Offer]  # also of those that would take part if the rest of the job proved dearer
    unmeasured: list[Worker]
    usual_rate: float = 0.0  # of everyone together
    kernel_rate: float = 0.0

    def __post_init__(self) -> None:
        for offer in self.everyone:
            self.usual_rate += offer.usual_rate
            self.kernel_rate += offer.kernel_rate

    def share(self, offer: Offer) -> float:
        return offer.rate * (self.seconds - offer.begins)

    def usual_fraction(self, offer: Offer) -> float:
        """A low estimate of the worker's part in such a job."""
        overall = offer.usual_rate / self.usual_rate
        # While cheap items keep every device waiting for the host, only kernel times tell them apart.
        fraction = min(overall, max(offer.kernel_rate / self.kernel_rate, overall / 4))
        if not self.unmeasured:
            return fraction
        equals = sum(offer.worker.traits.hosted or not other.traits.hosted for other in self.unmeasured)
        return fraction / (1 + equals * fraction)


def make_offer(job: Job, worker: Worker, speed: Speed, now: float) -> Offer:
    work = job.work
    unit_seconds = _unit_seconds(job, speed)
    fill = max(1, ceil(speed.compute * speed.width / unit_seconds))
    begins = worker.wait(now) + job.setup(worker) + speed.fixed
    # A job smaller than the device leaves part of it idle, whatever is waiting behind.
    used = min(1.0, (work.stop - work.start) / fill)
    usual = job.usual_speed(worker) or speed
    usual_rate, kernel_rate = used / _unit_seconds(job, usual), used / max(usual.compute, _SHORTEST_UNIT)
    rate = min(used / unit_seconds, _MOST_SPURT * usual_rate)
    return Offer(worker, speed, rate, usual_rate, kernel_rate, fill, begins, begins + fill * unit_seconds)


def _unit_seconds(job: Job, speed: Speed) -> float:
    return max((speed.compute + speed.moving) * job.work.unit_items, _SHORTEST_UNIT)


def divide(job: Job, offers: list[Offer], unmeasured: list[Worker]) -> Division:
    """Adds workers in the order in which they could finish anything, for as long as that ends the lane sooner."""
    work = job.work
    units = work.stop - job.next + (len(job.lane.jobs) - 1) * (work.stop - work.start)
    if work.serial and offers:  # Only one can work at a time.
        best = min(offers, key=lambda offer: offer.begins + units / offer.rate)
        return Division([best], best.begins + units / best.rate, [best], [])
    taken: list[Offer] = []
    seconds, rate, head_start = inf, 0.0, 0.0
    for offer in sorted(offers, key=attrgetter("earliest")):
        if offer.earliest >= seconds:
            break
        if units <= min(offer.fill, work.stop - job.next):
            return Division([offer], offer.earliest, offers, unmeasured)
        taken.append(offer)
        rate += offer.rate
        head_start += offer.rate * offer.begins
        seconds = max((units + head_start) / rate, offer.earliest)
    return Division(taken, seconds, offers, unmeasured)


def choose_team(job: Job, offers: list[Offer]) -> Team | None:
    """None where there is no choice to make."""
    fed = [offer for offer in offers if not offer.worker.traits.hosted]
    if not 0 < len(fed) < len(offers):
        return None
    hosted_share = 1 - sum(offer.rate for offer in fed) / sum(offer.rate for offer in offers)
    # A kernel that reads host memory itself shows no time on transfers, so the rate of bytes counts too.
    contended = any(
        offer.speed.moving > offer.speed.compute or offer.rate * job.work.unit_bytes > offer.worker.traits.bandwidth / 4
        for offer in fed
    )
    staged = not any(offer.worker.id in job.work.direct for offer in offers if offer not in fed)
    return job.lane.trials.choose(hosted_share, contended, staged)

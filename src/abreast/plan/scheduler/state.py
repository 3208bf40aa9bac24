"""Workers, lanes, jobs and attempts, and the bookkeeping that keeps them in step. No policy."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from math import inf
from random import Random

from msgspec import Struct, field

from abreast.plan.events import Command, Run, Traits, Work
from abreast.plan.scheduler.profiles import Profile, Survey
from abreast.plan.scheduler.speeds import Kind, Recent, Speed
from abreast.plan.scheduler.teams import Team, Trials

Range = tuple[int, int]

UNKNOWN_SECONDS = 0.01  # stands in for the cost of a chunk that nothing is known about
_REMEMBERED = 1024
_NOT_JOINED = Traits(device=None, model=None, width=1, depth=1, hosted=False)


class Worker(Struct, eq=False):
    id: int
    traits: Traits = _NOT_JOINED
    ready: bool = False
    gone: bool = False
    stalled: bool = False  # its oldest attempt is long overdue
    queue: list[Attempt] = []  # the attempts that wait on it, as runner or witness, oldest first
    backlog: float = 0.0  # their expected seconds
    owed: float = 0.0  # expected seconds as the witness of attempts that are still in their runner's queue
    since: float = 0.0  # when the oldest became the oldest
    accounted: float = 0.0  # its time up to here has been put down to some attempt
    accused: float = -inf  # when it was last said to hang
    heavy: int = 0  # its attempts that have not ended, and count against its depth
    light: int = 0  # and those that don't
    credit: float = 0.0  # seconds that it may spend on second opinions
    thrift: float = 1.0  # how many times a sample's price it saves up for the next

    def wait(self, now: float) -> float:
        """Seconds until it is free. An overdue attempt is taken to need as long again as it is late."""
        if not self.queue:
            return self.owed
        expected = self.queue[0].expected
        return self.backlog + self.owed - expected + abs(expected - (now - self.since))

    def enqueue(self, attempt: Attempt, now: float) -> None:
        if not self.queue:
            self.since = self.accounted = now
            self.backlog = 0.0
        self.queue.append(attempt)
        self.backlog += attempt.expected
        attempt.host = self

    def dequeue(self, attempt: Attempt, now: float) -> None:
        if self.queue[0] is attempt:
            del self.queue[0]
            self.since = self.accounted = now
            self.stalled = False
        else:
            self.queue.remove(attempt)
        self.backlog -= attempt.expected
        attempt.host = None


class Lane(Struct, eq=False):
    """Jobs of one kind and about one size, for the same workers. They start in order; lanes take turns."""

    kind: Kind
    workers: tuple[Worker, ...]
    jobs: OrderedDict[int, Job] = field(default_factory=OrderedDict)  # those with units never handed out
    trials: Trials = field(default_factory=Trials)
    profile: Profile | None = None  # of the last of them that had a survey
    spent: float = 0.0  # expected seconds of the attempts of its present turn
    listed: bool = False  # whether it is in `State.turns`


class Part(Struct, eq=False):
    """One worker's part in a job of several chunks."""

    speed: Speed | None = None  # of its latest chunks of this job
    chunks: int = 0


class Redo(Struct):
    """Units that were handed out, and must be again."""

    start: int
    stop: int
    failed_on: Worker | None = None


class Job(Struct, eq=False):
    id: int
    number: int  # in the order of submission
    work: Work
    lane: Lane
    most: Mapping[int, int]  # as in `Work`, less the excused, and lower where memory ran out
    next: int  # the first unit never handed out
    uncommitted: int
    stands_for: int = 1
    attempts: list[Attempt] = []
    redo: list[Redo] = []
    parts: dict[int, Part] = {}
    team: Team | None = None  # chosen as its first chunk is cut
    started: float | None = None  # None where its time says nothing about its team
    survey: Survey | None = None  # where several workers share it, and it is not short
    raced: bool = False  # whether attempts have ever overlapped
    over: bool = False

    def speed(self, worker: Worker) -> Speed | None:
        part = self.parts.get(worker.id)
        if part is not None and part.speed is not None:
            return part.speed
        return self.usual_speed(worker)

    def usual_speed(self, worker: Worker) -> Speed | None:
        return self.lane.kind.speeds.get(worker.traits.device)

    def cost(self, worker: Worker, units: int) -> float | None:
        speed = self.speed(worker)
        return None if speed is None else speed.cost(units * self.work.unit_items)

    def foretold(self, worker: Worker, start: int, stop: int) -> float:
        """Seconds that these very units took to compute in the last job, or 0 if that is nothing to go by."""
        if self.survey is None or not self.survey.guides or (speed := self.speed(worker)) is None:
            return 0.0
        items = max((stop - start) * self.work.unit_items, speed.width)
        return items * self.survey.foretold(worker.traits.device, start, stop)

    def setup(self, worker: Worker) -> float:
        """Seconds that the worker would spend on joining in."""
        return 0.0 if worker.id in self.parts else self.work.setup_bytes / worker.traits.bandwidth

    def finish(self, worker: Worker, units: int, now: float) -> float:
        """Seconds until the worker would have run so many more units."""
        return worker.wait(now) + self.setup(worker) + (self.cost(worker, units) or UNKNOWN_SECONDS)

    def able(self) -> list[Worker]:
        """The workers that could take a chunk now. A stalled one counts only where all are."""
        ready = [worker for worker in self.lane.workers if worker.ready and worker.id in self.most]
        return [worker for worker in ready if not worker.stalled] or ready

    def overlapping(self, start: int, stop: int) -> Iterator[Attempt]:
        return (attempt for attempt in self.attempts if attempt.start < stop and start < attempt.stop)


class Attempt(Struct, eq=False):
    id: int
    job: Job
    worker: Worker
    start: int
    stop: int
    sent: float
    expected: float  # seconds, not counting the wait for those before it
    guessed: bool  # whether `expected` rests on no measurement
    light: bool
    host: Worker | None = None  # whose queue it is in; None once it has answered
    witness: Worker | None = None  # another worker, until the attempt moves to its queue
    witness_seconds: float = 0.0
    witnessed: bool = False  # by any worker, its own too
    telling: bool = True  # whether its time says something about its worker's speed
    adopted: bool = False
    rescuing: bool = False
    unfinished: list[Range] | None = None  # once it has lost a race: its units that no other has answered
    doubled_after: float = 0.0  # the seconds that it had waited when it was last raced on its own worker
    patience: float = 0.0  # seconds that its work may fairly take, going by those that beat it


class State:
    def __init__(self, seed: int) -> None:
        self.workers: dict[int, Worker] = {}
        self.jobs: dict[int, Job] = {}
        self.attempts: dict[int, Attempt] = {}
        self.turns: OrderedDict[tuple[Worker, ...], deque[Lane]] = OrderedDict()  # lanes with jobs, by their workers
        self.repairs: dict[int, Job] = {}  # jobs with something to redo
        self.commands: list[Command] = []  # the answer to the present event
        self.random = Random(seed)
        self.kinds: Recent[Kind] = Recent(_REMEMBERED)
        self.lanes: Recent[Lane] = Recent(_REMEMBERED)
        self._latest: tuple[Work, Lane] | None = None
        self._jobs_made = 0
        self._attempts_made = 0

    def worker(self, number: int) -> Worker:
        if number not in self.workers:
            self.workers[number] = Worker(number)
        return self.workers[number]

    def lane(self, work: Work) -> Lane:
        if self._latest is not None and self._latest[0] is work:
            return self._latest[1]
        doubled = work.verify == "full"
        key = (work.kind, doubled, ((work.stop - work.start) * work.unit_items).bit_length(), *work.most)
        lane = self.lanes.get(key)
        if lane is None:
            kind = self.kinds.get(key[:2]) or self.kinds.put(key[:2], Kind())
            lane = self.lanes.put(key, Lane(kind, tuple(map(self.worker, work.most))))
        self._latest = work, lane
        return lane

    def open(self, name: int, work: Work, stands_for: int = 1) -> Job:
        self._jobs_made += 1
        lane, units = self.lane(work), work.stop - work.start
        job = self.jobs[name] = Job(name, self._jobs_made, work, lane, work.most, work.start, units, stands_for)
        return job

    def start(
        self, job: Job, worker: Worker, start: int, stop: int, cost: float | None, now: float, light: bool = False
    ) -> tuple[Attempt, Run]:
        """Makes an attempt. The caller may still amend its command."""
        self._attempts_made = number = self._attempts_made + 1
        expected = UNKNOWN_SECONDS if cost is None else cost
        attempt = self.attempts[number] = Attempt(number, job, worker, start, stop, now, expected, cost is None, light)
        job.attempts.append(attempt)
        job.lane.spent += expected
        worker.enqueue(attempt, now)
        if light:
            worker.light += 1
        else:
            worker.heavy += 1
        run = Run(number, job.id, worker.id, start, stop)
        self.commands.append(run)
        return attempt, run

    def start_part(
        self, job: Job, worker: Worker, start: int, stop: int, now: float, light: bool = False
    ) -> tuple[Attempt, Run]:
        """Like `start`, for a chunk that may not be the job's only one."""
        cost = job.cost(worker, stop - start)
        if cost is not None:
            cost = max(cost, job.foretold(worker, start, stop)) + job.setup(worker)
        job.parts.setdefault(worker.id, Part()).chunks += 1
        return self.start(job, worker, start, stop, cost, now, light)

    def end(self, attempt: Attempt) -> None:
        del self.attempts[attempt.id]
        attempt.job.attempts.remove(attempt)
        if attempt.light:
            attempt.worker.light -= 1
        else:
            attempt.worker.heavy -= 1

    def give_back(self, job: Job, ranges: list[Range], failed_on: Worker | None = None) -> None:
        """Queues those of the units that no attempt still in the running covers."""
        for attempt in job.attempts:
            if attempt.unfinished is None:
                ranges = without(ranges, attempt.start, attempt.stop)
        if ranges and not job.over:
            job.redo += (Redo(start, stop, failed_on) for start, stop in ranges)
            self.repairs[job.id] = job

    def close(self, job: Job) -> None:
        job.over = True
        del self.jobs[job.id]
        if job.uncommitted:
            job.lane.jobs.pop(job.id, None)
            self.repairs.pop(job.id, None)


def without(ranges: list[Range], start: int, stop: int) -> list[Range]:
    pieces = (piece for low, high in ranges for piece in ((low, min(high, start)), (max(low, stop), high)))
    return [(low, high) for low, high in pieces if low < high]

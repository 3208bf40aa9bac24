"""Which attempts get a second opinion, and from whom."""

from abreast.plan.events import Run
from abreast.plan.scheduler.state import UNKNOWN_SECONDS, Attempt, Job, Part, State, Worker

SAMPLING_BUDGET = 0.01  # of a worker's time
_SAMPLE_ITEMS = 64
_OVERHEADS = 4  # a sample costs the host two runs and a comparison, and leaves a ragged chunk behind
_DEARER = 10  # another device's opinion is worth this many times the price of a worker's own


def sample_units(job: Job) -> int:
    return max(1, _SAMPLE_ITEMS // job.work.unit_items)


def can_pay(worker: Worker, cost: float) -> bool:
    """Whether the worker has saved up for a sample that takes it `cost` seconds to run."""
    return worker.credit > worker.thrift * (cost + _OVERHEADS * worker.traits.overhead)


def add_sample(state: State, attempt: Attempt, run: Run, job_seconds: float, now: float) -> None:
    """Prefers another worker, unless that would hold up a job that has about `job_seconds` to go."""
    job, worker, units = attempt.job, attempt.worker, attempt.stop - attempt.start
    own_price = attempt.expected + _OVERHEADS * worker.traits.overhead

    def price(other: Worker) -> float:
        return job.setup(other) + (job.cost(other, units) or 0.0) + _OVERHEADS * other.traits.overhead

    def is_affordable(other: Worker) -> bool:
        if job.speed(other) is None:  # it would have to compile the kernel, unless it is at that already
            return other.id in job.parts and attempt.expected < job_seconds
        spare = max(_DEARER * own_price, job_seconds / 2)
        return price(other) < max(_DEARER * own_price, job_seconds / 20) and job.finish(other, units, now) < spare

    others = [other for other in _others(attempt) if is_affordable(other)]
    witness = min(others, key=lambda other: job.finish(other, units, now), default=worker)
    worker.credit = min(worker.credit - price(witness), 0.0)
    worker.thrift = state.random.uniform(0.5, 1.5)
    attempt.telling = False
    _assign(attempt, run, witness)


def add_twin(attempt: Attempt, run: Run, now: float) -> None:
    """For `verify="full"`, which compares bits and so needs the same model."""
    job, model, units = attempt.job, attempt.worker.traits.model, attempt.stop - attempt.start
    twins = [other for other in _others(attempt) if other.traits.model == model]
    _assign(attempt, run, min(twins, key=lambda twin: job.finish(twin, units, now), default=attempt.worker))


def release(attempt: Attempt) -> Worker | None:
    """Takes the attempt off its witness's account, and returns that witness."""
    witness, attempt.witness = attempt.witness, None
    if witness is not None:
        witness.owed = max(0.0, witness.owed - attempt.witness_seconds)
    return witness


def _others(attempt: Attempt) -> list[Worker]:
    job, units = attempt.job, attempt.stop - attempt.start
    return [
        other
        for other in job.able()
        if other is not attempt.worker and not other.stalled and job.most[other.id] >= units
    ]


def _assign(attempt: Attempt, run: Run, witness: Worker) -> None:
    run.witness, attempt.witnessed = witness.id, True
    if witness is not attempt.worker:
        job = attempt.job
        attempt.witness = witness
        attempt.witness_seconds = job.setup(witness) + (job.cost(witness, run.stop - run.start) or UNKNOWN_SECONDS)
        witness.owed += attempt.witness_seconds
        job.parts.setdefault(witness.id, Part())

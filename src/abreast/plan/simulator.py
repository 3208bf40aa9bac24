"""Drives the real scheduler with modelled devices, links and host copies, on a clock of its own.

Each stage of a chunk waits its turn at one resource: the runtime's thread, the host's memory, a direction of the
link, or the device. The defaults are those measured on an H100 on PCIe 5 with 16 Xeon cores.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from math import ceil, erf, inf
from random import Random

from abreast.plan import events
from abreast.plan.layout import CHUNK_BYTES
from abreast.plan.scheduler import Scheduler

_TICK_SECONDS = 0.02


@dataclass(frozen=True)
class Model:
    """A device."""

    speed: float = 1.0  # relative to the device on which a `Load`'s times are given
    width: int = 132 * 2048
    depth: int = 6
    link: float = 45e9  # bytes a second, each way; infinite for a device that works in the host's memory
    latency: float = 50e-6
    restart_seconds: float = 0.4
    slows_at: float = inf
    slows_by: float = 1.0
    hangs_at: float = inf  # until it is replaced
    crashes_at: float = inf

    @staticmethod
    def cpu(speed: float) -> Model:
        return Model(speed, width=2048, depth=3, link=inf)


@dataclass(frozen=True)
class Host:
    copy_rate: float = 40e9  # bytes a second, shared by all copies and by kernels on the CPU
    chunk_seconds: float = 150e-6  # of the runtime's thread, beside the scheduler's own cost
    chunk_bytes: int = CHUNK_BYTES  # the most that it stages for one chunk


@dataclass(frozen=True)
class Load:
    """A job. `cost` gives the fraction of its computing that lies before a fraction of its items."""

    items: int
    item_seconds: float  # on a full device of speed 1
    bytes_in: float = 4  # an item
    bytes_out: float = 4
    setup_bytes: int = 0
    chunk_bytes: int = 0  # each way, for every chunk
    serial: bool = False
    unit_items: int = 1
    cost: Callable[[float], float] = float
    verify: events.Verify = "sample"
    workers: tuple[int, ...] | None = None


def hump(fraction: float) -> float:
    """A `cost` that lies mostly in the middle third, as in the rows of the Mandelbrot set."""
    return 0.03 * fraction + 0.97 * (erf((fraction - 0.5) * 6) / erf(3) + 1) / 2


@dataclass
class Outcome:
    load: Load
    submitted: float
    finished: float = inf
    runs: list[events.Run] = field(default_factory=list)
    committed: list[events.Run] = field(default_factory=list)
    loaded: set[int] = field(default_factory=set)  # workers that have its whole-array inputs

    @property
    def seconds(self) -> float:
        return self.finished - self.submitted

    def items(self, worker: int) -> int:
        return sum(run.stop - run.start for run in self.committed if run.worker == worker) * self.load.unit_items


@dataclass
class _Resource:
    free_at: float = 0.0
    busy: float = 0.0


@dataclass
class _Device:
    model: Model
    up: _Resource = field(default_factory=_Resource)
    kernels: _Resource = field(default_factory=_Resource)
    down: _Resource = field(default_factory=_Resource)
    restarted: bool = False


_Process = Iterator[float]  # yields the times at which it goes on


class Simulation:
    """`timer`, such as `time.process_time`, charges the scheduler's real cost to the runtime's thread."""

    def __init__(
        self,
        models: Sequence[Model],
        host: Host | None = None,
        *,
        noise: float = 0.03,
        seed: int = 0,
        timer: Callable[[], float] = float,
    ) -> None:
        self.now = 0.0
        self.scheduler = Scheduler(seed)
        self.replaced: list[tuple[float, events.Replace]] = []
        self._host, self._noise, self._timer, self._random = host or Host(), noise, timer, Random(seed)
        self._devices = [_Device(model) for model in models]
        self._thread, self._memory = _Resource(), _Resource()
        self._agenda: list[tuple[float, int, _Process]] = []
        self._numbers = count()
        self._jobs: dict[int, Outcome] = {}
        self._runs: dict[int, events.Run] = {}  # not yet ended
        self._unanswered: dict[int, _Process] = {}
        self._unfinished = 0
        self._spawn(self._ticks())
        for worker, model in enumerate(models):
            self._join(worker)
            self._spawn(self._restart(worker), model.crashes_at)

    def run(self, load: Load, kind: Hashable = "kernel") -> Outcome:
        outcome = self.submit(load, kind)
        self.advance()
        return outcome

    def submit(self, load: Load, kind: Hashable = "kernel") -> Outcome:
        job = next(self._numbers)
        outcome = self._jobs[job] = Outcome(load, self.now)
        unit_bytes = (load.bytes_in + load.bytes_out) * load.unit_items
        most = (
            max(1, int(max(self._host.chunk_bytes, 16 * load.chunk_bytes) / unit_bytes)) if unit_bytes else load.items
        )
        work = events.Work(
            kind=kind,
            start=0,
            stop=ceil(load.items / load.unit_items),
            unit_items=load.unit_items,
            unit_bytes=unit_bytes,
            chunk_bytes=2 * load.chunk_bytes,
            setup_bytes=load.setup_bytes,
            least=1,
            most=dict.fromkeys(load.workers or range(len(self._devices)), most),
            fit=lambda start, stop: stop,
            serial=load.serial,
            verify=load.verify,
        )
        self._unfinished += 1
        self._send(events.Submitted(job, work))
        return outcome

    def advance(self, seconds: float | None = None) -> None:
        """Runs for so long, or until every job has finished."""
        until = inf if seconds is None else self.now + seconds
        while self._agenda[0][0] <= until and (self._unfinished or seconds is not None):
            self.now, _, process = heappop(self._agenda)
            self._spawn(process, next(process, inf))
        if seconds is not None:
            self.now = until

    def change(self, worker: int, model: Model) -> None:
        """Alters a device without telling the scheduler."""
        self._devices[worker].model = model

    def busy_seconds(self, worker: int) -> float:
        return self._devices[worker].kernels.busy

    def _spawn(self, process: _Process, time: float | None = None) -> None:
        if time != inf:
            heappush(self._agenda, (self.now if time is None else time, next(self._numbers), process))

    def _use(self, resource: _Resource, seconds: float) -> float:
        resource.busy += seconds
        resource.free_at = max(resource.free_at, self.now) + seconds
        return resource.free_at

    def _send(self, event: events.Event) -> None:
        before = self._timer()
        commands = self.scheduler.handle(event, self.now)
        self._use(self._thread, self._timer() - before)
        for command in commands:
            match command:
                case events.Run():
                    self._runs[command.attempt] = command
                    self._jobs[command.job].runs.append(command)
                    self._unanswered[command.attempt] = process = self._attempt(command)
                    self._spawn(process)
                case events.Commit():
                    self._spawn(self._commit(self._runs.pop(command.attempt)))
                case events.Discard():
                    del self._runs[command.attempt]
                case events.Replace():
                    self.replaced.append((self.now, command))
                    self._spawn(self._restart(command.worker))
                case events.Complete() | events.Stranded():
                    self._jobs[command.job].finished = self.now
                    self._unfinished -= 1

    def _join(self, worker: int) -> None:
        model = self._devices[worker].model
        hosted = model.link == inf
        bandwidth = min(model.link, self._host.copy_rate) / 2
        traits = events.Traits(worker, hosted, model.width, model.depth, hosted, self._host.chunk_seconds, bandwidth)
        self._send(events.Joined(worker, traits))

    def _ticks(self) -> _Process:
        while True:
            yield self.now + _TICK_SECONDS
            if self._runs:
                self._send(events.Tick())

    def _restart(self, worker: int) -> _Process:
        model = self._devices[worker].model
        self._devices[worker] = _Device(model, restarted=True)
        self._send(events.Left(worker, returning=True))
        for attempt in list(self._unanswered):
            if worker in (self._runs[attempt].worker, self._runs[attempt].witness):
                del self._unanswered[attempt], self._runs[attempt]
                self._send(events.Failed(attempt))
        yield self.now + model.restart_seconds
        self._join(worker)

    def _attempt(self, run: events.Run) -> _Process:
        for time in self._stages(run):
            yield time
            if run.attempt not in self._unanswered:
                return

    def _stages(self, run: events.Run) -> _Process:
        spent = [0.0, 0.0, 0.0]
        yield from self._execute(run, run.worker, spent)
        if run.witness is not None:
            self._send(events.Ran(run.attempt, *spent))
            yield from self._execute(run, run.witness, [0.0, 0.0, 0.0])
        del self._unanswered[run.attempt]
        self._send(events.Answered(run.attempt, *spent))

    def _execute(self, run: events.Run, worker: int, spent: list[float]) -> _Process:
        """Leaves the seconds of kernel, transfers and setup in `spent`."""
        outcome, device, host = self._jobs[run.job], self._devices[worker], self._host
        load, model = outcome.load, device.model
        items = (run.stop - run.start) * load.unit_items
        bytes_in, bytes_out = (items * each + load.chunk_bytes for each in (load.bytes_in, load.bytes_out))
        setup = 0 if worker in outcome.loaded else load.setup_bytes
        outcome.loaded.add(worker)
        yield self._use(self._thread, host.chunk_seconds)
        yield self._use(self._memory, (setup + bytes_in) / host.copy_rate)
        yield self._use(device.up, (setup + bytes_in) / model.link)

        if self.now >= model.hangs_at and not device.restarted:
            yield inf
        low, high = (min(1.0, unit * load.unit_items / load.items) for unit in (run.start, run.stop))
        kernel = (load.cost(high) - load.cost(low)) * load.items * load.item_seconds / model.speed
        kernel *= max(1.0, model.width / items / (128 if model.link == inf else 1))  # a core runs its items in turn
        kernel *= self._random.lognormvariate(0, self._noise)
        if max(self.now, device.kernels.free_at) >= model.slows_at:
            kernel *= model.slows_by
        done = self._use(device.kernels, kernel)
        if model.link == inf:
            done = max(done, self._use(self._memory, (bytes_in + bytes_out) / host.copy_rate))
        yield done

        yield self._use(device.down, bytes_out / model.link) + model.latency
        spent[:] = kernel, (bytes_in + bytes_out) / model.link, setup / host.copy_rate + setup / model.link

    def _commit(self, run: events.Run) -> _Process:
        outcome = self._jobs[run.job]
        nbytes = (run.stop - run.start) * outcome.load.unit_items * outcome.load.bytes_out + outcome.load.chunk_bytes
        yield self._use(self._memory, nbytes / self._host.copy_rate)
        outcome.committed.append(run)
        self._send(events.Committed(run.attempt))

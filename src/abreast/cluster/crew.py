"""A cluster's nodes as the engine's crew: runs each range on a node, and decides what becomes of one that fails.

A node writes only to its own copy of a range, and the client commits one answer, so nothing is applied twice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from abreast.cluster.cargo import Cargo, blocks_of, bytes_at
from abreast.cluster.link import Link, Unreachable
from abreast.cluster.members import Calls, Members, Node
from abreast.cluster.messages import Compute, Forget, Hold, Outcome, Piece, Request, Stop
from abreast.cluster.tally import Tally
from abreast.errors import AbreastError, ArgumentError, CompileError, DeviceError, JobStopped, KernelError, PoolClosed
from abreast.geometry import Box
from abreast.plan import events, regions
from abreast.plan.layout import needed
from abreast.report import Report
from abreast.runtime.engine import Engine
from abreast.runtime.job import Attempt, JobState, Retry
from abreast.runtime.loop import Promise
from abreast.runtime.recipe import Launchable
from abreast.runtime.ring import Copier

T = TypeVar("T")

_COPY_THREADS = 4
_PING_SECONDS = 1.0
_MOST_LOSSES = 4  # of nodes under one range, which may be what runs them out of memory


class ClusterJob(JobState):
    kernel: Launchable  # A node makes its own plan, so it needs more than the recipe's code.


@dataclass(eq=False)
class _Dossier:
    """What the crew keeps for one job."""

    cargo: Cargo
    tally: Tally
    holding: dict[Node, Promise[None]] = field(default_factory=dict)  # Kept once the node has the held inputs.
    visited: set[Node] = field(default_factory=set)
    calls: Calls = field(default_factory=set)
    excuses: dict[int, tuple[Node, Exception]] = field(default_factory=dict)  # by seat
    losses: Counter[int] = field(default_factory=Counter)  # by the range's first unit


@dataclass(eq=False)
class _Result:
    """A range's outputs, as `engine.Result` asks."""

    job: JobState
    dossier: _Dossier
    copier: Copier
    node: Node
    report: Report
    box: Box
    pieces: list[Piece]
    items: int
    printed: bytes
    seconds: tuple[float, float, float]

    async def commit(self) -> None:
        self.job.changed.update(index for index, _, _ in self.pieces)
        nbytes = sum(data.size for _, _, data in self.pieces)
        await self.copier.call(nbytes, lambda: self.dossier.cargo.commit(self.box, self.pieces))
        self.dossier.tally.note_commit(self.node, self.report)

    def release(self) -> None:
        self.pieces = []


class ClusterCrew:
    def __init__(self, engine: Engine, link: Link, members: Members) -> None:
        self._engine, self._link, self._members = engine, link, members
        self._copier = Copier(engine.loop, _COPY_THREADS)
        self._dossiers: dict[int, _Dossier] = {}
        self._under_way: dict[Attempt, Node] = {}

    async def dismiss(self) -> None:
        await self._members.dismiss()
        self._copier.threads.close()
        self._copier.threads.join()

    async def compute(self, attempt: Attempt) -> _Result:
        job, run = attempt.job, attempt.run
        node = self._members.seats[run.worker]
        # A node's own pool is what tells a hung device from a long kernel, so it need not race itself.
        if node is None or node.state != "ready" or (run.overdue and self._races_itself(attempt)):
            raise Retry
        dossier = self._dossier(job)
        dossier.visited.add(node)
        box, started = job.recipe.partition.box(run.start, run.stop), monotonic()
        self._under_way[attempt] = node
        attempt.busy += 1
        try:
            if dossier.cargo.held:
                await self._hold(job, node, dossier)
            setup = monotonic() - started if dossier.cargo.held else 0.0
            request = await self._request(attempt, dossier, box)
            outcome: Outcome = await self._ask(job, node, request, dossier)
        except Unreachable as cause:
            raise self._after_loss(attempt, node, dossier, cause) from None
        finally:
            attempt.busy -= 1
            del self._under_way[attempt]

        if (report := outcome.report) is not None and not job.settled:
            node.note_clock(outcome.clock)
            dossier.tally.note_answer(node, report)
        if outcome.forgot:
            dossier.holding.pop(node, None)
            raise Retry
        if outcome.error is not None:
            raise self._after_error(attempt, node, dossier, outcome.error)
        assert report is not None
        seconds = _longest(report, "kernel"), 0.0, setup + _longest(report, "load")
        pieces, printed = outcome.pieces, outcome.printed
        return _Result(job, dossier, self._copier, node, report, box, pieces, box.items, printed, seconds)

    def is_queued(self, attempt: Attempt) -> bool:
        node = self._members.seats[attempt.run.worker]
        if node is None or len(node.workers) != 1 or node.workers[0].device.kind == "gpu":
            return False  # It runs several kernels at once.
        others = (other for other, its_node in self._under_way.items() if its_node is node)
        return any(other.job is not attempt.job and other.number < attempt.number for other in others)

    def replace(self, worker: int, job: JobState, hung: bool) -> None:
        async def examine(node: Node) -> None:
            try:
                await self._link.within(_PING_SECONDS, lambda: self._link.send(node.address, None))
            except Unreachable:
                self._members.lose(node, "hang", f"stopped answering during {job.report.kernel}")
            else:
                lost = [each.run.attempt for each, its in self._under_way.items() if its is node and each.moot]
                self._tell(node, Stop(lost))

        if node := self._members.seats[worker]:
            self._engine.loop.detach(examine(node))

    def abort(self, job: JobState) -> None:
        """A node never writes to the arrays, so nobody need wait for it. `forget` has it stop."""
        if dossier := self._dossiers.get(job.id):
            for give_up in list(dossier.calls):
                give_up()

    def forget(self, job: JobState) -> None:
        dossier = self._dossier(job)
        del self._dossiers[job.id]
        busy = {node for attempt, node in self._under_way.items() if attempt.job is job}
        for node in dossier.visited if job.error else busy | dossier.holding.keys():
            self._tell(node, Forget(job.id))
        dossier.tally.finish(node for node in self._members.ready() if node not in dossier.visited)

    def explain_stranding(self, job: JobState) -> Exception:
        excuses = list(self._dossier(job).excuses.values())
        lines = [f"node {node.name}: {error}" for node, error in excuses]
        lines += [node.problem for node in self._members.seats if node and node.state != "ready" and node.problem]
        kinds = {type(error) for _, error in excuses} if len(lines) == len(excuses) else set()
        kind = kinds.pop() if kinds in ({CompileError}, {ArgumentError}) and not job.changed else DeviceError
        story = "".join("\n  " + line.replace("\n", "\n  ") for line in lines)
        return kind(f"{job.report.kernel}: no node is left that can run it.{story}")

    def _dossier(self, job: JobState) -> _Dossier:
        if job.id not in self._dossiers:
            self._dossiers[job.id] = _Dossier(Cargo(job), Tally(self._engine, job))
        return self._dossiers[job.id]

    @staticmethod
    def _races_itself(attempt: Attempt) -> bool:
        return any(rival.run.worker == attempt.run.worker for rival in attempt.rivals())

    async def _ask(self, job: JobState, node: Node, request: Request, dossier: _Dossier) -> Any:
        if job.over:
            raise Retry
        return await self._members.ask(node, request, dossier.calls)

    def _tell(self, node: Node, request: Request) -> None:
        if node.listed:
            self._link.ask(node.address, request)

    async def _hold(self, job: JobState, node: Node, dossier: _Dossier) -> None:
        async def send() -> None:
            for index, region in dossier.cargo.held.items():
                array = job.arrays[index]
                for block in blocks_of(region):
                    data = await self._copying(block.nbytes, partial(bytes_at, array, block))
                    if error := await self._ask(job, node, Hold(job.id, array.nbytes, (index, block, data)), dossier):
                        self._excuse(job, node, dossier, error)
                        raise Retry

        holding = dossier.holding.get(node)
        if holding is None or holding.error is not None:
            holding = dossier.holding[node] = self._engine.loop.spawn(send())
        await holding

    async def _request(self, attempt: Attempt, dossier: _Dossier, box: Box) -> Compute:
        job, run, cargo = attempt.job, attempt.run, dossier.cargo
        assert isinstance(job, ClusterJob)
        held = {index: regions.nbytes(region) for index, region in cargo.held.items()}
        footprints = enumerate(job.recipe.plan.footprints(box))
        nbytes = sum(regions.nbytes(needed(each)) for index, each in footprints if index not in held)
        pieces, blank = await self._copying(nbytes, partial(cargo.outbound, box))
        call, options = job.call, job.recipe.options
        return Compute(job.id, run.attempt, job.kernel, call, options, run.start, run.stop, box, held, blank, pieces)

    async def _copying(self, nbytes: int, chore: Callable[[], T]) -> T:
        results: list[T] = []
        await self._copier.call(nbytes, lambda: results.append(chore()))
        return results[0]

    def _after_loss(self, attempt: Attempt, node: Node, dossier: _Dossier, cause: Unreachable) -> Exception:
        job = attempt.job
        if not job.over:
            self._members.lose(node, "crash", f"was lost during {job.report.kernel}: {cause}")
        if node.state == "lost" and node.incident is not None:
            self._engine.claim(job, node.incident)
        dossier.losses[attempt.run.start] += 1
        if dossier.losses[attempt.run.start] < _MOST_LOSSES:
            return Retry()
        return DeviceError(
            f"{job.report.kernel}: {_MOST_LOSSES} nodes were lost while they ran the same range, which may have run "
            f"them out of memory. Pass a smaller max_chunk, or give them more. The last: {node.problem}"
        )

    def _after_error(self, attempt: Attempt, node: Node, dossier: _Dossier, error: Exception) -> Exception:
        if isinstance(error, KernelError):
            return error
        if not isinstance(error, JobStopped | PoolClosed) and not attempt.moot:
            self._excuse(attempt.job, node, dossier, error)
        return Retry()

    def _excuse(self, job: JobState, node: Node, dossier: _Dossier, error: Exception) -> None:
        if node.seat is not None and node.seat not in dossier.excuses:
            dossier.excuses[node.seat] = node, error if isinstance(error, AbreastError) else DeviceError(repr(error))
            self._engine.tell(events.Excused(job.id, node.seat))


def _longest(report: Report, activity: str) -> float:
    """The most seconds that any one worker spent on it."""
    return max(sum(end - start for each, start, end in share.spans if each == activity) for share in report.shares)

"""A cluster's nodes as the engine's crew: runs each range on a node, and gathers the nodes' reports into the job's.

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
from abreast.cluster.members import Members, Node
from abreast.cluster.messages import Compute, Forget, Hold, Outcome, Piece, Request, Stop, label
from abreast.errors import AbreastError, ArgumentError, CompileError, DeviceError, JobStopped, KernelError, PoolClosed
from abreast.geometry import Box
from abreast.plan import events, regions
from abreast.plan.layout import needed
from abreast.report import Report, Share, Span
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
    kernel: Launchable


@dataclass(eq=False)
class _Dossier:
    cargo: Cargo
    holding: dict[Node, Promise[None]] = field(default_factory=dict)
    visited: set[Node] = field(default_factory=set)
    calls: set[Callable[[], object]] = field(default_factory=set)
    shares: dict[tuple[str, int], Share] = field(default_factory=dict)  # by node and worker
    excuses: dict[int, tuple[Node, Exception]] = field(default_factory=dict)  # by seat
    losses: Counter[int] = field(default_factory=Counter)  # by the range's first unit


@dataclass(eq=False)
class _Result:
    job: JobState
    box: Box
    pieces: list[Piece]
    printed: bytes
    seconds: tuple[float, float, float]
    counts: list[tuple[Share, Share]]  # each worker's share of the job, and of this range
    cargo: Cargo
    copier: Copier
    items: int

    async def commit(self) -> None:
        self.job.changed.update(index for index, _, _ in self.pieces)
        await self.copier.call(sum(data.size for _, _, data in self.pieces), self._copy)
        for total, share in self.counts:
            total.items += share.items
            total.chunks += share.chunks
            total.bytes_in += share.bytes_in
            total.bytes_out += share.bytes_out

    def release(self) -> None:
        self.pieces = []

    def _copy(self) -> None:
        self.cargo.commit(self.box, self.pieces)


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
        dossier = self._dossiers[job.id] = self._dossiers.get(job.id) or _Dossier(Cargo(job))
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

        counts = self._absorb(job, node, dossier, outcome) if not job.settled else []
        if outcome.forgot:
            dossier.holding.pop(node, None)
            raise Retry
        if outcome.error is not None:
            raise self._after_error(attempt, node, dossier, outcome.error)
        assert outcome.report is not None
        seconds = _longest(outcome.report, "kernel"), 0.0, setup + _longest(outcome.report, "load")
        return _Result(
            job, box, outcome.pieces, outcome.printed, seconds, counts, dossier.cargo, self._copier, box.items
        )

    def is_queued(self, attempt: Attempt) -> bool:
        node = self._members.seats[attempt.run.worker]
        if node is None or len(node.hands) != 1 or node.hands[0].device.kind == "gpu":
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
        """Also turns the report's shares from one for each seat into one for each worker."""
        dossier = self._dossiers.pop(job.id, None) or _Dossier(Cargo(job))
        busy = {node for attempt, node in self._under_way.items() if attempt.job is job}
        for node in dossier.visited if job.error else busy | dossier.holding.keys():
            self._tell(node, Forget(job.id))
        for node in self._members.ready():
            for place, hand in enumerate(node.hands if node not in dossier.visited else ()):
                dossier.shares[node.name, place] = Share(label(node.name, hand.device.id))
        for incident in job.report.incidents:
            if not any(incident.device in (name, share.device) for (name, _), share in dossier.shares.items()):
                dossier.shares[incident.device, 0] = Share(incident.device)
        keys = sorted(dossier.shares)
        job.report.shares = [dossier.shares[key] for key in keys]
        for incident in job.report.incidents:
            incident.share = next(
                at for at, key in enumerate(keys) if incident.device in (key[0], dossier.shares[key].device)
            )

    def explain_stranding(self, job: JobState) -> Exception:
        dossier = self._dossiers.get(job.id)
        excuses = list(dossier.excuses.values()) if dossier else []
        lines = [f"node {node.name}: {error}" for node, error in excuses]
        lines += [node.problem for node in self._members.seats if node and node.state != "ready" and node.problem]
        kinds = {type(error) for _, error in excuses} if len(lines) == len(excuses) else set()
        kind = kinds.pop() if kinds in ({CompileError}, {ArgumentError}) and not job.changed else DeviceError
        story = "".join("\n  " + line.replace("\n", "\n  ") for line in lines)
        return kind(f"{job.report.kernel}: no node is left that can run it.{story}")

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

    def _absorb(self, job: JobState, node: Node, dossier: _Dossier, outcome: Outcome) -> list[tuple[Share, Share]]:
        """Adds what the node reports to the job's report, but for the counts that wait for the commit."""
        if (report := outcome.report) is None:
            return []
        node.note_clock(outcome.clock)
        job.report.checks += report.checks
        job.report.retries += report.retries
        for incident in report.incidents:
            incident.device, incident.message = (
                label(node.name, incident.device),
                f"node {node.name}: {incident.message}",
            )
            incident.time += node.offset
            self._engine.record(incident)
            self._engine.claim(job, incident)
        counts = []
        for place, share in enumerate(report.shares):
            total = dossier.shares.setdefault((node.name, place), Share(label(node.name, share.device)))
            total.spans += (
                Span(activity, start + node.offset, end + node.offset) for activity, start, end in share.spans
            )
            counts.append((total, share))
        return counts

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

"""Follows the cluster's nodes as they come and go, and tells the scheduler.

To the scheduler a worker is a *seat*. Some are kept spare and a lost node's is reused, so that a node that joins or
restarts in mid-job takes part in it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Literal

from abreast.cluster import messages
from abreast.cluster.hosts import divide_host
from abreast.cluster.link import Link, Unreachable
from abreast.cluster.messages import Compute, NodeWorker, Open, Request, Resources, Roster, Survey
from abreast.cluster.plugin import NodePlugin
from abreast.plan import events
from abreast.report import Incident, IncidentKind
from abreast.runtime.discovery import Spec
from abreast.runtime.engine import Engine
from abreast.runtime.evidence import Evidence
from abreast.runtime.loop import Promise, gather

DEPTH = 3  # ranges under way on a node: one going out, one running and one coming back

Calls = set[Callable[[], object]]  # that await answers, each as the function that gives up on it

_RANGE_SECONDS = 2e-3  # of the client's time, for each range
_BANDWIDTH = 1e9  # bytes a second
_SPARE_SEATS = 4
_POLL_SECONDS = 0.25
_RENEW_SECONDS = messages.LEASE_SECONDS / 6
_RETURN_SECONDS = 30.0  # how long a job with no other node waits for a nanny to bring a lost one back
_ANSWER_SECONDS = 5.0  # for a question that costs nothing to answer
_ARRIVAL_SECONDS = 5.0
_PLUGIN_SECONDS = 5.0  # Dask lists a new worker a moment before it has set up its plugins.
_STRAGGLER_SECONDS = 30.0
_START_SECONDS = 300.0
_CLOSE_SECONDS = 3.0


class Node:
    """A Dask worker, as the client knows it."""

    def __init__(self, address: str, started: Promise[None]) -> None:
        self.address = self.name = address
        self.state: Literal["starting", "ready", "lost", "refused"] = "starting"
        self.problem: str | None = None
        self.workers: list[NodeWorker] = []
        self.seat: int | None = None
        self.resources: Resources | None = None
        self.offset = inf  # what to add to its clock
        self.started = started  # Kept when it is first ready, or never will be.
        self.listed = True  # by the Dask scheduler
        self.incident: Incident | None = None  # that it was last lost by
        self.calls: Calls = set()

    def __repr__(self) -> str:
        return (
            f"Node(name={self.name!r}, devices={[worker.device.id for worker in self.workers]}, state={self.state!r})"
        )

    @property
    def title(self) -> str:
        """For messages. A node that was given no name goes by its address."""
        return f"node {self.name}" + ("" if self.name == self.address else f" ({self.address})")

    def note_clock(self, clock: float) -> None:
        """The quickest answer gives the best offset. The slack lets it follow drift."""
        self.offset = min(self.offset + 1e-4, monotonic() - clock)


class Members:
    def __init__(
        self, engine: Engine, link: Link, devices: Spec | dict[Hashable, Spec], memory_limit: int | None
    ) -> None:
        self.nodes: dict[str, Node] = {}  # by address
        self.seats: list[Node | None] = []  # each with its latest node
        self._engine, self._link, self._devices, self._memory_limit = engine, link, devices, memory_limit
        self._divisions = 0  # how often the nodes that divide the hosts have changed
        self._closing = False

    def ready(self) -> list[Node]:
        return [node for node in list(self.seats) if node is not None and node.state == "ready"]

    async def start(self) -> None:
        """Waits for every node to be ready or refused, but not long for a straggler, which joins later."""
        loop, link = self._engine.loop, self._link
        # Registering fails if any node lacks abreast. That node is then named when it does not answer.
        with suppress(Exception):
            await link.within(_STRAGGLER_SECONDS, lambda: link.client.register_plugin(NodePlugin(link.name)))
        await self._poll()
        loop.detach(self._keep_polling())
        everyone = loop.spawn(gather([node.started for node in self.nodes.values()]))
        deadline = monotonic() + _START_SECONDS
        while not await loop.within(_STRAGGLER_SECONDS, everyone) and not self.ready() and monotonic() < deadline:
            pass

    async def dismiss(self) -> None:
        self._closing = True
        link = self._link
        with suppress(Exception):  # A frozen node closes its pool when it wakes, or when its lease runs out.
            await link.within(_CLOSE_SECONDS, lambda: link.client.unregister_worker_plugin(link.name))
        for node in self.nodes.values():
            for give_up in list(node.calls):
                give_up()

    async def ask(self, node: Node, request: Request | None, calls: Calls | None = None) -> Any:
        """Raises `Unreachable` if the node is lost first, or somebody gives up by way of `calls`."""
        if not node.listed:
            raise Unreachable("left the cluster")
        answer, give_up = self._link.ask(node.address, request)
        books = [node.calls] if calls is None else [node.calls, calls]
        for book in books:
            book.add(give_up)
        try:
            value = await answer
        finally:
            for book in books:
                book.discard(give_up)
        if value is None and isinstance(request, Survey | Open | Compute):  # Dask's answer to an unknown operation
            raise Unreachable("its worker is closing")
        return value

    def lose(self, node: Node, kind: IncidentKind, what: str) -> None:
        """Ends all that the node was asked. It joins again if it is still there and answers."""
        if node.state == "ready" and node.seat is not None and not self._closing:
            node.state, node.problem = "lost", f"{node.title} {what}"
            if self._engine.jobs:  # Between jobs, nodes may leave as they like.
                node.incident = self._report(node, kind)
            self._engine.tell(events.Left(node.seat, returning=self._link.client.status == "running"))
            self._engine.loop.later(_RETURN_SECONDS, partial(self._give_up_on, node))
        for give_up in list(node.calls):
            give_up()

    def _give_up_on(self, node: Node) -> None:
        if node.state == "lost" and node.seat is not None and self.seats[node.seat] is node:
            self._engine.tell(events.Left(node.seat, returning=False))
        if not node.listed and self.nodes.get(node.address) is node:
            del self.nodes[node.address]
            self._divisions += 1

    async def _keep_polling(self) -> None:
        while not self._closing:
            await self._engine.loop.sleep(_POLL_SECONDS)
            await self._poll()

    async def _poll(self) -> None:
        link = self._link
        try:
            listed = await link.within(_ANSWER_SECONDS, link.client.nthreads)
        except Exception:
            if link.client.status not in ("closing", "closed"):
                return  # The nodes can do without a scheduler that is busy.
            listed = {}
        for address in listed:
            if not self._closing and not (address in self.nodes and self.nodes[address].listed):
                node = self.nodes[address] = Node(address, Promise(self._engine.loop))
                self._engine.loop.detach(self._tend(node))
        for node in list(self.nodes.values()):
            if node.listed and node.address not in listed:
                node.listed = False
                self.lose(node, "crash", "left the cluster")
                self._engine.loop.later(_RETURN_SECONDS, partial(self._give_up_on, node))

    async def _tend(self, node: Node) -> None:
        while node.listed and not self._closing and node.state != "refused":
            try:
                if node.resources is None:
                    await self._find_route(node)
                    await self._check_version(node)
                    await self._survey(node)
                await self._open(node)
            except Unreachable as cause:
                self.lose(node, "crash", f"can't be reached: {cause}")
                await self._engine.loop.sleep(_POLL_SECONDS)
            except Exception as error:
                self._refuse(node, error)
        node.started.keep(None)

    async def _find_route(self, node: Node) -> None:
        link = self._link
        if link.client.direct_to_workers is False:
            link.relayed.add(node.address)
        else:
            link.relayed.discard(node.address)
            try:
                await link.within(_ANSWER_SECONDS, lambda: link.send(node.address, None))
            except Unreachable:
                link.relayed.add(node.address)

    async def _check_version(self, node: Node) -> None:
        deadline = monotonic() + _PLUGIN_SECONDS
        while (theirs := await self.ask(node, None)) is None and monotonic() < deadline:
            await self._engine.loop.sleep(_POLL_SECONDS)
        if theirs != (ours := messages.version()):
            found = "can't load abreast's plugin" if theirs is None else f"has abreast {theirs}"
            raise RuntimeError(f"it {found}, and the client has {ours}. Install the same version on every node.")

    async def _survey(self, node: Node) -> None:
        node.resources = resources = _unwrapped(await self.ask(node, Survey(self._devices)))
        node.name = resources.name
        for other in list(self.nodes.values()):
            if not other.listed and other.name == node.name:  # Its nanny has restarted it.
                del self.nodes[other.address]
        self._divisions += 1
        # Nodes that arrive together divide their host once, and not again for each arrival.
        deadline = monotonic() + _ARRIVAL_SECONDS
        while monotonic() < deadline and any(map(_is_unsurveyed, self.nodes.values())):
            await self._engine.loop.sleep(0.02)

    async def _open(self, node: Node) -> None:
        """Opens the node's pool or renews its lease, and returns when that is due again."""
        assert node.resources is not None
        host, divisions = node.resources.host, self._divisions
        sharers = {
            each: each.resources for each in self.nodes.values() if each.resources and each.resources.host == host
        }
        devices, cores = divide_host(list(sharers.values()))[list(sharers).index(node)]
        roster: Roster = _unwrapped(await self.ask(node, Open(devices, cores, self._memory_limit)))
        node.note_clock(roster.clock)
        changed, node.workers = roster.workers != node.workers, roster.workers
        if (changed or node.state != "ready") and node.listed and not self._closing:
            self._seat(node)
        node.started.keep(None)
        due = monotonic() + _RENEW_SECONDS
        while node.state == "ready" and divisions == self._divisions and monotonic() < due and not self._closing:
            await self._engine.loop.sleep(_POLL_SECONDS)

    def _seat(self, node: Node) -> None:
        seats = self.seats
        if node.seat is None:
            while seats.count(None) <= _SPARE_SEATS:
                self._engine.tell(events.Left(len(seats), returning=False))
                seats.append(None)
            vacated = (seat for seat, last in enumerate(seats) if last is not None and not last.listed)
            node.seat = next(vacated, seats.index(None))
        seats[node.seat], node.state = node, "ready"
        traits = events.Traits(
            device=node.address,
            model=node.address,
            width=sum(worker.candidate.limits.width for worker in node.workers),
            depth=DEPTH,
            hosted=all(worker.device.kind == "cpu" for worker in node.workers),
            overhead=_RANGE_SECONDS,
            bandwidth=_BANDWIDTH,
        )
        self._engine.tell(events.Joined(node.seat, traits))

    def _report(self, node: Node, kind: IncidentKind) -> Incident:
        incident = Incident(node.name, kind, str(node.problem), monotonic())
        incident.write_bundle = Evidence(incident, [worker.device for worker in node.workers])
        self._engine.record(incident)
        return incident

    def _refuse(self, node: Node, error: Exception) -> None:
        node.state, node.resources = "refused", None
        node.problem = f"{node.title} is refused: {error}"
        self._divisions += 1
        self._report(node, "crash")
        if node.seat is not None:
            self._engine.tell(events.Left(node.seat, returning=False))


def _is_unsurveyed(node: Node) -> bool:
    return node.listed and node.state == "starting" and node.resources is None


def _unwrapped(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer

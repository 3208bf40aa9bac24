"""What the client and a node say to each other. They travel pickled, so both must have the same abreast."""

from __future__ import annotations

from collections.abc import Hashable
from importlib import metadata

from msgspec import Struct

from abreast.geometry import Block, Box
from abreast.plan.arrays import Bytes
from abreast.plan.call import Call
from abreast.protocol import Device
from abreast.report import Report
from abreast.runtime.discovery import Choice, Spec
from abreast.runtime.recipe import Candidate, Launchable, Options

LEASE_SECONDS = 60.0  # A node closes the pool of a client that has been silent for so long.

Piece = tuple[int, Block, Bytes]  # an array's index, a block of it, and the bytes, shaped `(*counts, width)`


def version() -> str:
    return metadata.version("abreast")


class Survey(Struct):
    """Asks for a node's `Resources`."""

    devices: Spec | dict[Hashable, Spec]


class Resources(Struct):
    """What a node would use if it had its host to itself."""

    name: str
    host: str
    cores: tuple[int, ...]
    devices: list[tuple[Choice, Device]]


class Open(Struct):
    """Has the node keep a pool of just these, and renews the lease. It answers with a `Roster`."""

    devices: list[Choice]
    cores: tuple[int, ...]
    memory_limit: int | None


class NodeWorker(Struct, frozen=True):
    """A worker of a node's pool."""

    device: Device
    model: Hashable
    candidate: Candidate


class Roster(Struct):
    """A node's workers, and its `time.monotonic`."""

    workers: list[NodeWorker]
    clock: float


class Selection(Struct, frozen=True):
    """Which of the cluster's workers a job may use."""

    names: tuple[str, ...] | None  # of devices or nodes, or "gpu"
    model: Hashable | None
    peers: tuple[Candidate, ...] = ()  # one of each sort, so that a node numbers the units as the client does

    def takes(self, node: str, address: str, worker: NodeWorker) -> bool:
        device = worker.device
        own = {node, address, device.id, label(node, device.id)} | ({"gpu"} if device.kind == "gpu" else set())
        return (self.names is None or not own.isdisjoint(self.names)) and self.model in (None, worker.model)


class Hold(Struct):
    """A piece of an input that every range of the job needs."""

    job: int
    nbytes: int  # of the whole array
    piece: Piece


class Compute(Struct):
    """Runs a range. The node answers with an `Outcome`."""

    job: int
    attempt: int
    kernel: Launchable
    call: Call
    options: Options  # whose `devices` is one `Selection`
    start: int
    stop: int
    box: Box
    held: dict[int, int]  # for each array that came by `Hold`, how many bytes did
    blank: tuple[int, ...]  # merged arrays that start from their operation's identity
    pieces: list[Piece]


class Outcome(Struct):
    pieces: list[Piece] = []
    printed: bytes = b""
    report: Report | None = None
    error: Exception | None = None
    forgot: bool = False  # whether the node lacks what it was to hold
    clock: float = 0.0


class Stop(Struct):
    attempts: list[int]


class Forget(Struct):
    """The job is over: stops its ranges, and frees what was held for it."""

    job: int


Request = Survey | Open | Hold | Compute | Stop | Forget


def label(node: str, device: str) -> str:
    return f"{node}/{device}"

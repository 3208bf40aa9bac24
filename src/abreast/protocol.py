"""What the runtime and a worker say to each other.

The runtime decides everything, and sends it as batches of steps. It names each memory, kernel and batch by a
number. A memory is a *segment* (host memory that both processes map) or a *buffer* (the device's own).
"""

from math import prod
from typing import Literal

from msgspec import Struct

from abreast.compiler.unit import Fault, Unit, Variant
from abreast.geometry import Box, Grid, Region, Triple
from abreast.report import Span

Misbehaviour = Literal["constant", "stale", "crash", "hang", "slow", "bitflip"]


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Device(Struct, frozen=True):
    """A piece of hardware, as one back end sees it. `problem` says why it can't be used."""

    id: str
    name: str
    kind: Literal["cpu", "gpu"]
    backend: Literal["cpu", "cuda", "opencl"]
    problem: str | None = None
    hardware: str = ""  # equal for every listing of one physical device
    locator: str = ""  # how the back end finds it again in another process
    driver: str = ""
    numa_node: int | None = None


class Limits(Struct, frozen=True):
    """What an open device can do."""

    memory: int
    largest_buffer: int
    local_memory: int
    group_items: int
    group_shape: Triple
    width: int  # work-items that it takes to fill the device
    features: frozenset[str]  # those of `unit.Feature` that it has
    addresses_host: bool  # whether a `Pointer` may name a segment
    runs_il: bool  # whether it runs abreast's own code, which needs no source and checks bounds


class Setup(Message):
    """The first message to a worker. It answers `Opened`."""

    device: Device
    cores: tuple[int, ...]
    misbehaviour: tuple[Misbehaviour, int, float] | None = None  # with `after_chunks` and `factor`


class Map(Message):
    """Maps and pins a segment. Its file is the next descriptor on the side socket."""

    memory: int
    offset: int
    nbytes: int
    huge: bool = False  # whether it is made of huge pages


class Allocate(Message):
    memory: int
    nbytes: int


class Release(Message):
    """Frees a buffer or unmaps a segment, once its batch is over. An unknown number is ignored."""

    memory: int


class Load(Message):
    kernel: int
    unit: Unit
    name: str
    variant: Variant


class Unload(Message):
    kernel: int


class Describe(Message):
    """Asks for a loaded kernel's IL and ISA, as `Done.listings`."""

    kernel: int


class Copy(Message):
    """Copies runs of `width` bytes between any two memories. Axes are outermost first."""

    source: int
    source_offset: int
    target: int
    target_offset: int
    width: int
    axes: tuple[tuple[int, int, int], ...] = ()  # count, source stride, target stride

    @property
    def nbytes(self) -> int:
        return self.width * prod(count for count, _, _ in self.axes)


class Pointer(Struct, array_like=True, gc=False):
    """The argument for a global or constant pointer."""

    memory: int
    base: int  # where it points, from the start of the memory: negative when only a later part of the array is there
    low: int  # the kernel may touch the bytes from `base + low` up to `base + high`
    high: int
    written: Region = ()  # the bytes that it may write, from `base`


class Launch(Message):
    kernel: int
    grid: Grid
    box: Box
    arguments: list[Pointer | bytes | int | None]  # bytes for a value, a size for `local`, None for a null pointer
    ordinal: int = -1  # how many chunks of this job the process was given before; -1 for abreast's own checks


UNSET, SET, CALLED_OFF = range(3)  # A flag: one byte of a segment, by which workers keep step without the runtime.


class Signal(Message):
    """Sets a flag once the steps before it have finished, unless the batch has failed."""

    memory: int
    offset: int


class Await(Message):
    """Holds back the rest of the batch until a flag is set. If the runtime calls it off instead, the batch fails."""

    memory: int
    offset: int


Step = Map | Allocate | Release | Load | Unload | Describe | Copy | Launch | Signal | Await


class Batch(Message):
    """Steps that run in order. It may overlap any other batch but those in `after`, and is answered by `Done`.

    `Map`, `Allocate` and `Load` hold for every later batch at once, unless an `Await` holds them back.
    """

    id: int
    steps: list[Step]
    after: tuple[int, ...] = ()
    timed: bool = False  # whether to time each phase on the device, which costs a few microseconds


class Opened(Message):
    limits: Limits | None
    problem: str = ""


class Failure(Struct, array_like=True):
    """Why a batch was cut short. Its `Release` steps still ran, and the worker is still usable."""

    kind: Literal["memory", "compile", "resources", "driver"]  # "resources": this kernel can't run so on this device
    message: str


Phase = Literal["load", "upload", "kernel", "download"]


class Done(Message):
    batch: int
    spans: list[Span]  # of phases; rough ones if not `timed`
    failure: Failure | None = None
    fault: Fault | None = None
    printed: bytes = b""
    listings: dict[str, str] | None = None  # by file name

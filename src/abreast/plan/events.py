"""What the scheduler hears and says.

A job is a range of *units*, which the partition maps to boxes of work-groups. An *attempt* is one run of one chunk
on one worker. Each `Run` is ended by exactly one `Answered` or `Failed`; each `Answered` by one `Commit` or
`Discard`; each `Commit` by one `Committed` or `Failed`. That holds for dropped jobs and lost workers too.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Literal

from msgspec import Struct

Verify = Literal["sample", "full", "off"]


class Traits(Struct, frozen=True):
    """What is known of a worker before it has been timed."""

    device: Hashable  # speeds are remembered under this
    model: Hashable  # workers of one model round floats alike
    width: int  # work-items that it takes to fill the device
    depth: int  # attempts that it needs under way to keep its copies, link and kernels all busy
    hosted: bool  # whether it computes on the host's cores, which also feed the other workers
    overhead: float = 150e-6  # seconds that a chunk costs the host, however small
    bandwidth: float = 10e9  # bytes a second from the user's arrays to the device, roughly


class Work(Struct, frozen=True):
    """A job, as far as scheduling goes. Repeated launches share one."""

    kind: Hashable  # speeds are remembered under this
    start: int
    stop: int
    unit_items: int
    unit_bytes: float  # moved for each unit
    chunk_bytes: int  # moved for each chunk, however small
    setup_bytes: int  # moved once for each worker that takes part
    least: int  # units under which a chunk moves its data badly
    most: Mapping[int, int]  # for each worker that may take part, the most units in a chunk
    fit: Callable[[int, int], int]  # the furthest stop, up to the one given, that makes a box from this start
    serial: bool  # whether each chunk must be committed before the next starts
    verify: Verify
    repeatable: bool = True  # whether two attempts at one chunk may race
    direct: frozenset[int] = frozenset()  # workers whose kernels use the arrays where they are, so nothing is copied


class Joined(Struct):
    """A worker is ready, for the first time or after a restart."""

    worker: int
    traits: Traits


class Left(Struct):
    """A worker takes no more work for now, or for good. Its attempts end by their own events."""

    worker: int
    returning: bool


class Submitted(Struct):
    job: int
    work: Work
    stands_for: int = 1  # itself, and the jobs like it that have bypassed the scheduler, for the sake of sampling


class Adopted(Struct):
    """A small job that bypassed the scheduler is running whole on this worker. The first command is its `Run`."""

    job: int
    work: Work
    worker: int
    since: float


class Dropped(Struct):
    """The job was stopped or has failed. No more of it is run or committed."""

    job: int


class Excused(Struct):
    """The worker turns out to be unable to run this job."""

    job: int
    worker: int


class Ran(Struct):
    """The worker's own run is over, and the attempt now waits for a witness on another worker."""

    attempt: int
    kernel_seconds: float
    transfer_seconds: float
    setup_seconds: float


class Answered(Struct):
    """The attempt's result has passed its checks, and waits to be committed."""

    attempt: int
    kernel_seconds: float
    transfer_seconds: float  # on the link
    setup_seconds: float  # compiling and whole-array uploads, which say nothing about speed


class Failed(Struct):
    """The attempt has no result, so its chunk must run again."""

    attempt: int
    shrink: bool = False  # the device ran out of memory


class Committed(Struct):
    attempt: int


class Tick(Struct):
    """Time has passed. Sent every few hundredths of a second while any attempt is under way."""


Event = Joined | Left | Submitted | Adopted | Dropped | Excused | Ran | Answered | Failed | Committed | Tick


class Run(Struct):
    attempt: int
    job: int
    worker: int
    start: int
    stop: int
    scratch: bool = False  # another attempt at this chunk may still be writing, so this one must not write in place
    witness: int | None = None  # the worker that gives a second opinion before this attempt answers
    retry: bool = False
    overdue: bool = False  # it races one that may hang. If on the same worker, it needs a process of its own


class Commit(Struct):
    attempt: int


class Discard(Struct):
    attempt: int


class Replace(Struct):
    """The worker stays stuck on work that another has finished. Repeated for as long as that lasts."""

    worker: int
    job: int
    hung: bool = True  # False where it was only racing a faster worker, which is no incident


class Complete(Struct):
    """Every unit is committed. Attempts that lost a race may still be under way."""

    job: int


class Stranded(Struct):
    """No worker that could finish the job is left or will return. The job counts as dropped."""

    job: int


Command = Run | Commit | Discard | Replace | Complete | Stranded

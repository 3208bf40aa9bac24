"""How long work takes on a device, as measured from the host with transfers included."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Struct

from abreast.plan.events import Traits

Value = TypeVar("Value")

# A device that is left out is tried again once the others have worked this many times what the trial would cost.
# The factor grows each time that the trial only confirms what was known.
_FIRST_TRUST = 4.0
_FULL_TRUST = 256.0
_COLD_TRUST = 0.25  # for a GPU, whose first job may have paid for fresh buffers and slots


class Speed(Struct, gc=False):
    """Fading sums over chunks. Sums, unlike means of ratios, stay right when answers arrive in bursts."""

    width: int  # a chunk of fewer items computes for as long as one of this many
    overhead: float
    seconds: float = 0.0
    kernel_seconds: float = 0.0
    bulk_seconds: float = 0.0  # on bytes that every chunk moves, however small
    items: float = 0.0
    filled: float = 0.0  # items, with each chunk counted as at least `width`
    chunks: float = 0.0
    largest: int = 0  # items in the largest chunk measured

    fixed: float = 0.0  # seconds a chunk
    compute: float = 0.0  # seconds an item, on a full device
    moving: float = 0.0  # seconds an item of copies and transfers that computing does not hide

    job: int = -1  # the last to be measured
    seen: float = 0.0  # the kind's `clock` at that time
    trust: float = _FIRST_TRUST
    on_trial: bool = False  # whether its next chunk was given only to see if it has got faster

    @staticmethod
    def of(traits: Traits) -> "Speed":
        # A CPU's cores each run many items in turn, so even a very small chunk takes longer as it grows.
        if traits.hosted:
            return Speed(1, traits.overhead)
        return Speed(traits.width, traits.overhead, trust=_COLD_TRUST)

    def cost(self, items: int) -> float:
        return self.fixed + self.compute * (items if items > self.width else self.width) + self.moving * items

    def add(self, items: int, seconds: float, kernel_seconds: float, bulk: float, keep: float) -> None:
        """Counts a chunk, after fading all earlier ones to the fraction `keep`.

        `bulk` is the fraction of its bytes that any chunk would have moved.
        """
        self.seconds = total = self.seconds * keep + seconds
        self.kernel_seconds = kernel = self.kernel_seconds * keep + kernel_seconds
        self.bulk_seconds = self.bulk_seconds * keep + bulk * (seconds - kernel_seconds)
        self.items = self.items * keep + items
        self.filled = self.filled * keep + (items if items > self.width else self.width)
        self.chunks = chunks = self.chunks * keep + 1.0
        if items > self.largest:
            self.largest = items
        if kernel > total:  # kernels that overlap on a device each seem to take longer
            kernel = total
        rest = total - kernel
        fixed = self.overhead * chunks
        if fixed < self.bulk_seconds:
            fixed = self.bulk_seconds
        if fixed > rest:
            fixed = rest
        self.fixed = fixed / chunks
        self.compute = kernel / self.filled
        self.moving = (rest - fixed) / self.items


class Kind(Struct, gc=False):
    """What is remembered of one kind of job."""

    speeds: dict[Hashable, Speed] = {}  # by device
    sampled: set[int] = set()  # workers that have had a second opinion on it
    clock: float = 0.0  # seconds that all devices have worked on it

    def learn(self, traits: Traits, job: int, items: int, seconds: float, kernel_seconds: float, bulk: float) -> None:
        """Fades between jobs only, so that uneven cost within one averages out."""
        speed = self.speeds.get(traits.device)
        keep = 1.0
        if speed is None:
            speed = self.speeds[traits.device] = Speed.of(traits)
        elif job > speed.job:
            keep = 0.4
            if speed.on_trial:
                speed.on_trial = False
                if seconds < speed.cost(items) / 2:
                    keep, speed.trust = 0.0, _FIRST_TRUST
                elif speed.trust < _FULL_TRUST:
                    speed.trust *= 4
        speed.add(items, seconds, kernel_seconds, bulk, keep)
        if job > speed.job:
            speed.job = job
        self.clock = speed.seen = self.clock + seconds

    def is_stale(self, speed: Speed, trial_seconds: float) -> bool:
        return self.clock - speed.seen > speed.trust * trial_seconds

    def begin_trial(self, traits: Traits) -> None:
        speed = self.speeds[traits.device]
        speed.seen, speed.on_trial = self.clock, True


class Recent(Generic[Value]):
    """A mapping that forgets the least recently used keys."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable) -> Value | None:
        value = self._values.get(key)
        if value is not None:
            self._values.move_to_end(key)
        return value

    def put(self, key: Hashable, value: Value) -> Value:
        self._values[key] = value
        if len(self._values) > self._capacity:
            self._values.popitem(last=False)
        return value

"""All that launches of one shape have in common, worked out once: who can run them, and in what pieces."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple, Protocol, get_args

from msgspec import structs

from abreast.compiler.unit import Signature, Unit, Variant
from abreast.errors import ArgumentError
from abreast.geometry import Box
from abreast.plan import regions
from abreast.plan.arguments import Binder
from abreast.plan.call import Call
from abreast.plan.events import Verify, Work
from abreast.plan.layout import CHUNK_BYTES, LIGHT_BYTES, STREAM_BYTES, Kind, Layout, Terms, lay_out
from abreast.plan.partition import Partition
from abreast.plan.planner import Plan, Planner, Use
from abreast.protocol import Limits
from abreast.runtime.process import Code

_DIRECT_CHUNK_BYTES = 768 << 20  # Such a chunk needs a slot only if it has to be raced.
_HULLS_AT_ONCE = 2  # in a tight memory. More would overlap better, but tiles shrink with the square of this.
_MOST_LAYOUTS = 64
_FEATURE_NAMES = {"doubles": "double precision", "atomics64": "64-bit atomics"}


class Launchable(Protocol):
    """A `Kernel`, as far as the runtime knows."""

    unit: Unit
    name: str

    @property
    def binder(self) -> Binder: ...
    @property
    def planner(self) -> Planner: ...


class Venue(Protocol):
    """A worker, as far as a layout cares."""

    addresses_host: bool
    hosted: bool


class Options(NamedTuple):
    """Those of `run`'s keywords that shape a recipe."""

    devices: tuple[object, ...] | None
    max_chunk: int | None
    verify: Verify
    check_bounds: bool
    reproducible: bool

    def checked(self, kernel: str) -> Options:
        if self.verify not in get_args(Verify):
            raise ArgumentError(f'{kernel}: verify is {self.verify!r}, but must be "sample", "full" or "off".')
        if self.max_chunk is None:
            return self
        return self._replace(max_chunk=positive_integer(self.max_chunk, f"{kernel}: max_chunk", "work-items"))


class Candidate(NamedTuple):
    """A worker, as far as a recipe cares."""

    name: str
    limits: Limits
    capacity: int
    hosted: bool = False


@dataclass(slots=True, eq=False)
class Recipe:
    code: Code
    signature: Signature
    written: frozenset[int]
    plan: Plan
    kinds: tuple[Kind, ...]
    options: Options
    partition: Partition
    work: Work
    whole: Box
    _layouts: dict[Hashable, Layout] = field(default_factory=dict)
    # Arrays by index, sorted here so that no launch has to.
    outputs: tuple[int, ...] = field(init=False)
    on_host: tuple[tuple[int, Use], ...] = field(init=False)
    changes_residents: bool = field(init=False)

    def __post_init__(self) -> None:
        uses, kinds = [*enumerate(self.plan.uses)], self.kinds
        self.outputs = tuple(index for index, use in uses if use.written)
        self.on_host = tuple((index, use) for index, use in uses if kinds[index] != "kept")
        self.changes_residents = any(kinds[index] == "kept" for index in self.outputs)

    def layout(self, start: int, stop: int, venue: Venue, scratch: bool, compared: bool = False) -> Layout:
        key = start, stop, venue.addresses_host, venue.hosted, scratch, compared
        layout = self._layouts.get(key)
        if layout is None:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            work = self.work
            whole = start == work.start and stop == work.stop
            sole, in_place = whole or work.serial, not work.repeatable
            terms = Terms(venue.addresses_host, venue.hosted, sole, whole, scratch, compared, in_place)
            box = self.whole if whole else self.partition.box(start, stop)
            layout = self._layouts[key] = lay_out(self.plan, box, self.kinds, terms)
        return layout

    def all_staged(self) -> Recipe:
        """For a worker that can't map the shared arrays."""
        return replace(self, kinds=tuple("plain" for _ in self.kinds), _layouts={})

    def confined_to(self, box: Box) -> Recipe:
        """For a job of one chunk."""
        work = structs.replace(self.work, stop=1, most=dict.fromkeys(self.work.most, 1), fit=lambda start, stop: stop)
        return replace(self, work=work, whole=box, _layouts={})

    def hull_bytes(self, worker: int) -> int:
        """The device memory that a worker's largest chunk takes."""
        if not self.work.stop:
            return 0
        box = self.partition.box(0, self.partition.fit(0, min(self.work.most[worker], self.work.stop)))
        return sum(each.hull_bytes for each in self.plan.footprints(box))


def make_recipe(
    kernel: Launchable,
    plan: Plan,
    local_bytes: int,
    kinds: tuple[Kind, ...],
    options: Options,
    candidates: Mapping[int, Candidate],
    scale: tuple[int, ...] = (),
) -> Recipe:
    """Raises `ArgumentError` if no candidate can run the launch."""
    unit, name = kernel.unit, kernel.name
    signature = unit.kernels[name]
    excuses = {
        index: excuse
        for index, candidate in candidates.items()
        if (excuse := _lack(unit, signature, plan, local_bytes, candidate.limits))
    }
    able = {index: candidate for index, candidate in candidates.items() if index not in excuses}
    partition = None
    for index in sorted(able, key=lambda index: able[index].capacity):
        try:
            partition = _partition_for(plan, options.max_chunk, able[index])
            break
        except ArgumentError as error:
            excuses[index] = str(error).removeprefix(f"{name}: ")
            del able[index]
    if partition is None:
        reasons = dict.fromkeys(f"\n  {candidates[index].name}: {excuse}" for index, excuse in sorted(excuses.items()))
        raise ArgumentError(f"{name}: no device can run this launch.{''.join(reasons)}")

    whole = Box((0, 0, 0), plan.grid.global_size)
    footprints = plan.footprints(whole) if whole.items else ()
    merged = [each.writes for each, use in zip(footprints, plan.uses, strict=False) if use.merge is not None]
    in_place = options.verify == "off" and any(
        use.written and kind in ("shared", "aligned") and (use.read or not each.certain)
        for each, use, kind in zip(footprints, plan.uses, kinds, strict=False)
    )
    direct = frozenset(
        index
        for index, each in able.items()
        if whole.items and options.verify != "full" and _copies_nothing(plan, whole, kinds, each, in_place)
    )
    most = {
        index: partition.most(
            max(_DIRECT_CHUNK_BYTES if index in direct else CHUNK_BYTES, 8 * partition.chunk_bytes),
            _hull_budget(each, partition.setup_bytes),
        )
        for index, each in able.items()
    }
    work = Work(
        kind=(unit.key, name, kinds, scale),
        start=0,
        stop=partition.units if whole.items else 0,
        unit_items=partition.unit_items,
        unit_bytes=partition.unit_bytes,
        chunk_bytes=partition.chunk_bytes,
        setup_bytes=partition.setup_bytes,
        least=partition.least,
        most=most,
        fit=partition.fit,
        # Private copies of a large array would cost more memory and time than running side by side saves.
        serial=sum(map(regions.nbytes, merged)) > STREAM_BYTES,
        verify=options.verify,
        repeatable=not in_place,
        direct=direct,
    )
    checks = options.check_bounds
    code = Code.of(unit, name, Variant(plan.checked if checks else (), checks, plan.aliased))
    return Recipe(code, signature, kernel.planner.written, plan, kinds, options, partition, work, whole)


def scale_of(call: Call) -> tuple[int, ...]:
    """The magnitudes of the scalars. Speeds are remembered by them, since any might be the count of a loop."""
    numbers = [int.from_bytes(each, "little", signed=True) for each in call.values if type(each) is bytes]
    return tuple([min(number.bit_length(), 27) // 3 for number in numbers])


def positive_integer(given: object, subject: str, meaning: str) -> int:
    try:
        number = operator.index(given)  # type: ignore[arg-type]
    except TypeError:
        number = 0
    if number < 1 or isinstance(given, bool):
        raise ArgumentError(f"{subject} is {given!r}, but must be a whole number of {meaning}, at least 1.")
    return number


def _lack(unit: Unit, signature: Signature, plan: Plan, local_bytes: int, limits: Limits) -> str | None:
    if unit.text is None and not limits.runs_il:
        return "needs OpenCL C source, and this program was loaded from IL."
    if missing := sorted(signature.features - limits.features):
        return f"lacks {_FEATURE_NAMES.get(missing[0], missing[0])}, which the kernel uses."
    if (local_bytes := local_bytes + signature.local_bytes) > limits.local_memory:
        return f"has {limits.local_memory:,} bytes of local memory, and the kernel needs {local_bytes:,}."
    group = plan.grid.local_size
    too_large = prod(group) > limits.group_items or any(map(operator.gt, group, limits.group_shape))
    if too_large and (signature.observes_group or signature.required_local_size):
        return (
            f"takes work-groups of up to {limits.group_items:,} items and of shapes up to {limits.group_shape}, "
            f"and the local size is {plan.local_size}. Pass a smaller local_size."
        )
    return None


def _copies_nothing(plan: Plan, whole: Box, kinds: tuple[Kind, ...], candidate: Candidate, in_place: bool) -> bool:
    if "aligned" not in kinds:
        return False
    terms = Terms(candidate.limits.addresses_host, candidate.hosted, False, False, False, False, in_place)
    routes = lay_out(plan, whole, kinds, terms).routes
    return all(route.home == "array" or route.high - route.low < LIGHT_BYTES for route in routes)


def _partition_for(plan: Plan, max_chunk: int | None, candidate: Candidate) -> Partition:
    """Prefers units so small that several chunks fit at once, each in the device's largest buffer."""
    capacity, largest = candidate.capacity, candidate.limits.largest_buffer
    for max_bytes in min(capacity // _HULLS_AT_ONCE, largest), min(capacity, largest):
        try:
            return plan.partition(max_chunk, max_bytes)
        except ArgumentError:
            pass
    partition = plan.partition(max_chunk, capacity)
    needed = max((each.hull_bytes for each in plan.footprints(partition.box(0, 1))), default=0)
    if needed > largest:
        raise ArgumentError(f"allocates up to {largest:,} bytes at once, and the smallest chunk needs {needed:,}.")
    return partition


def _hull_budget(candidate: Candidate, setup_bytes: int) -> int:
    return setup_bytes + min((candidate.capacity - setup_bytes) // _HULLS_AT_ONCE, candidate.limits.largest_buffer)

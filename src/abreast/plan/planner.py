"""Turns a kernel and a call into a plan: a strategy, and the footprints of any chunk."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from abreast.compiler.addresses import summarise
from abreast.compiler.unit import Signature, Unit
from abreast.geometry import Box, Grid, triple
from abreast.plan import explain, groups, overruns
from abreast.plan.call import Call, View
from abreast.plan.costs import Costs
from abreast.plan.footprints import NOTHING, Footprint
from abreast.plan.merge import Merge
from abreast.plan.partition import Partition, partition
from abreast.plan.reach import Overrun, Trace, Tracer
from abreast.plan.strategy import Verdict, judge
from abreast.report import Strategy

_MOST_KEPT = 1024  # plans of one kernel, and partitions of one plan
_WORST_FIRST: tuple[Strategy, ...] = ("single", "merge", "split")


@dataclass(frozen=True, slots=True)
class Use:
    """What a launch does with one array."""

    parameters: tuple[int, ...]
    read: bool
    written: bool
    everywhere: bool  # chunks read much the same bytes, so those of the whole launch go once to each device
    streamed: bool  # each byte is read and written at most once, and neighbouring items touch neighbouring bytes
    merge: Merge | None
    obstacle: str  # why the array can't be split; empty if it can
    checked: tuple[str, ...]  # the places of accesses that are not proved in bounds


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """How a launch is divided. Print it to see what a chunk reads and writes of each array."""

    signature: Signature
    strategy: Strategy
    reason: str
    grid: Grid
    checked: tuple[int, ...]  # the sites that are not proved in bounds
    aliased: bool  # whether two parameters share an array that is written
    uses: tuple[Use, ...]  # one for each array
    _costs: Costs
    _partitions: dict[tuple[int | None, int | None], Partition] = field(default_factory=dict)

    @property
    def local_size(self) -> tuple[int, ...]:
        return self.grid.local_size[: self.grid.dimensions]

    def footprints(self, box: Box) -> tuple[Footprint, ...]:
        """One for each array. The box holds whole work-groups, unless the kernel may be cut at any item."""
        if 0 in box.shape:
            return (NOTHING,) * len(self.uses)
        return self._costs.footprints(box)

    def partition(self, max_items: int | None = None, max_bytes: int | None = None) -> Partition:
        """Raises `ArgumentError` if the hulls of no chunk fit in `max_bytes`."""
        if (found := self._partitions.get((max_items, max_bytes))) is None:
            found = partition(self.signature.name, self._costs, max_items, max_bytes)
            _keep(self._partitions, (max_items, max_bytes), found)
        return found

    def as_dict(self) -> dict[str, Any]:
        """What printing it says, as JSON data."""
        return explain.as_dict(self)

    def __repr__(self) -> str:
        return explain.as_text(self)


class Planner:
    """For one kernel. Threads may share it."""

    def __init__(self, unit: Unit, name: str) -> None:
        self.signature = unit.kernels[name]
        summary = summarise(unit.ir, name)
        self._accesses, self._anchors, parameters = summary.accesses, summary.anchors, self.signature.parameters
        self._pointers = [index for index, each in enumerate(parameters) if each.space != "private"]
        # What a plan depends on: the pointers, and the values or their members that addresses are made of.
        whole = {index for index, start, stop in summary.scalars if stop - start == parameters[index].layout.size}
        self._decisive = itemgetter(slice(0), *self._pointers, *whole)  # It needs at least one item to get.
        self._decisive_parts = tuple(each for each in summary.scalars if each[0] not in whole)
        self._plans: dict[Hashable, Plan] = {}
        self.written = frozenset(p for each in self._accesses if each.site.writing for p in each.site.parameters)
        self.compared = frozenset[int]().union(*self._anchors)  # the parameters whose addresses the kernel looks at

    def plan(self, call: Call, check_bounds: bool = True) -> Plan:
        """Raises `ArgumentError` for a local size that the kernel can't have, or an access that surely overruns.

        Without `check_bounds`, a read may overrun.
        """
        values: Any = call.values
        parts = self._decisive_parts and tuple([values[index][low:high] for index, low, high in self._decisive_parts])
        key = check_bounds, call.global_size, call.local_size, call.global_offset, self._decisive(values), parts
        if (plan := self._plans.get(key)) is None:
            _keep(self._plans, key, plan := self._make(call, check_bounds))
        return plan

    def _make(self, call: Call, check_bounds: bool) -> Plan:
        grid = groups.grid_of(self.signature, call)
        grain = groups.grain_of(self.signature, call, grid)
        sharers = defaultdict(list)  # the parameters of each array, and under None those that are null
        for index in self._pointers:
            if not isinstance(value := call.values[index], int):
                sharers[value.array if isinstance(value, View) else None].append(index)
        try:
            traces = self._trace(Tracer(call, grid, grain, check_bounds), sharers)
        except Overrun as overrun:
            raise overruns.refusal(self.signature, call, overrun) from None
        arrays = range(len(call.array_bytes))
        verdicts = [judge(traces[array]) for array in arrays]
        strategy = min((verdict.strategy for verdict in verdicts), key=_WORST_FIRST.index, default=_WORST_FIRST[-1])
        if strategy == "single":  # The whole launch is one chunk, so nothing is merged.
            verdicts = [
                judge(traces[array], alone=True) if verdicts[array].merge else verdicts[array] for array in arrays
            ]
            grain = triple([max(size, 1) for size in grid.global_size])
        costs = Costs(grid.global_size, grain, [verdict.pattern for verdict in verdicts])
        uses = tuple(self._use(sharers[each], traces[each], verdicts[each], costs.everywhere[each]) for each in arrays)
        obstacles = [use.obstacle for use, verdict in zip(uses, verdicts, strict=True) if verdict.strategy == strategy]
        reason = "different work-groups write different bytes" if strategy == "split" else obstacles[0]
        checked = {access.site.index for trace in traces.values() for access in trace.checked}
        checked.update(access.site.index for access in self._accesses if not access.site.parameters)
        aliased = any(len(sharers[array]) > 1 and not self.written.isdisjoint(sharers[array]) for array in arrays)
        return Plan(self.signature, strategy, reason, grid, tuple(sorted(checked)), aliased, uses, costs)

    def _trace(self, tracer: Tracer, sharers: dict[int | None, list[int]]) -> dict[int | None, Trace]:
        traces = {}
        # Written arrays go first: they need exact results, and the others may leave rough ones behind.
        for array in sorted(sharers, key=lambda array: self.written.isdisjoint(sharers[array])):
            parameters = frozenset(sharers[array])
            # Pointers into one array compare rightly wherever it lies, so only the others need anchors.
            anchors = [each for compared, group in self._anchors.items() if compared - parameters for each in group]
            accesses = [each for each in (*self._accesses, *anchors) if each.site.parameters & parameters]
            traces[array] = tracer.trace(accesses, parameters)
        return traces

    def _use(self, parameters: list[int], trace: Trace, verdict: Verdict, everywhere: bool) -> Use:
        pattern, obstacle = verdict.pattern, ""
        if verdict.obstacle:
            sentence, access = verdict.obstacle
            names = " or ".join(self.signature.parameters[p].name for p in parameters if p in access.site.parameters)
            obstacle = sentence.replace("{name}", names, 1) + (f" ({access.site.place})" if access.site.place else "")
        once = all(piece.is_nested() for piece in (*trace.reads, *trace.writes))
        streamed = trace.streamed and once and verdict.strategy == "split"
        places = tuple(dict.fromkeys(access.site.place or "an unknown line" for access in trace.checked))
        read, written = bool(trace.reads), bool(pattern.writes)
        return Use(tuple(parameters), read, written, everywhere, streamed, verdict.merge, obstacle, places)


def _keep(cache: dict[Any, Any], key: Hashable, value: object) -> None:
    if len(cache) >= _MOST_KEPT:
        cache.clear()  # which, unlike dropping the oldest, is safe while other threads add
    cache[key] = value

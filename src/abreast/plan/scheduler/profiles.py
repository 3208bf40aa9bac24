"""Where along a job its cost lies, going by the last job like it.

Chunks that are sized by the mean cost are too long in a dear stretch, and so short in a cheap one that the devices wait
for the host. *Effort* is computing, counted in units of mean cost.
"""

from bisect import bisect_right
from collections.abc import Hashable, Mapping
from itertools import accumulate
from math import ceil
from statistics import fmean

from msgspec import Struct

from abreast.plan.scheduler.speeds import Speed

_BINS = 64
_CHEAPEST = 1 / 16  # of the mean cost. It bounds the harm where a cheap stretch has turned dear.
_SURPRISE = 3  # times what was foretold, past which a chunk shows that the data have changed


class Profile(Struct, frozen=True):
    before: list[float]  # the sum of the costs before each edge of a bin, where the mean cost is 1
    computes: dict[Hashable, float]  # for each device, the seconds of an item of mean cost
    steady: bool  # whether its job bore out the profile before it


class Survey:
    """Measures one job's profile, and meanwhile follows the last one for as long as that proves right."""

    def __init__(self, start: int, stop: int, last: Profile | None) -> None:
        self._start, self._bin_units, self._last = start, (stop - start) / _BINS, last
        self._surprised = False
        self._covered = [0.0] * _BINS
        self._computes: dict[Hashable, list[float]] = {}  # by device and bin: seconds an item, times the part covered

    @property
    def guides(self) -> bool:
        """`effort`, `reach` and `foretold` are only for a survey that does."""
        return self._last is not None and self._last.steady and not self._surprised

    def effort(self, start: int, stop: int) -> float:
        return (self._before(stop) - self._before(start)) * self._bin_units

    def reach(self, start: int, effort: float) -> float:
        """How many units so much effort does, from this one on."""
        assert self._last is not None
        goal = self._before(start) + effort / self._bin_units
        index = min(bisect_right(self._last.before, goal), _BINS) - 1
        low, high = self._last.before[index : index + 2]
        return self._start + (index + (goal - low) / (high - low)) * self._bin_units - start

    def foretold(self, device: Hashable, start: int, stop: int) -> float:
        """Seconds of computing for each item of these units; 0 for a device that had no part in the last job."""
        assert self._last is not None
        return self._last.computes.get(device, 0.0) * self.effort(start, stop) / (stop - start)

    def add(self, device: Hashable, start: int, stop: int, compute: float) -> None:
        """Counts a chunk whose items each took `compute` seconds."""
        if self._last is not None and 0 < _SURPRISE * self.foretold(device, start, stop) < compute:
            self._surprised = True
        computes, low, high = self._computes.setdefault(device, [0.0] * _BINS), self._place(start), self._place(stop)
        for index in range(int(low), min(ceil(high), _BINS)):
            part = min(high, index + 1) - max(low, index)
            computes[index] += compute * part
            self._covered[index] += part

    def profile(self, speeds: Mapping[Hashable, Speed]) -> Profile | None:
        """None unless the job was timed from end to end."""
        usual = {device: speeds[device].compute for device in self._computes}
        if not all(self._covered) or not all(usual.values()):
            return None
        by_device = [[compute / usual[device] for compute in bins] for device, bins in self._computes.items()]
        costs = [sum(parts) / covered for covered, *parts in zip(self._covered, *by_device, strict=True)]
        if not (mean := fmean(costs)):
            return None
        # A chunk blurs the edge of a dear stretch, so each bin counts as the dearest of itself and its neighbours.
        wary = [max(_CHEAPEST, max(costs[max(index - 1, 0) : index + 2]) / mean) for index in range(_BINS)]
        computes = {device: compute * mean for device, compute in usual.items()}
        return Profile([0.0, *accumulate(wary)], computes, not self._surprised)

    def _place(self, unit: int) -> float:
        return (unit - self._start) / self._bin_units

    def _before(self, unit: int) -> float:
        assert self._last is not None
        index = min(int(place := self._place(unit)), _BINS - 1)
        low, high = self._last.before[index : index + 2]
        return low + (high - low) * (place - index)

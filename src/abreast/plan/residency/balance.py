"""The workers' fractions of every launch over residents.

All kernels share them, so that what one kernel leaves on a device is what the next needs there. They shift only when
the time already lost to imbalance exceeds what the move would cost, which bounds the loss from either mistake. That
must happen twice running, since a worker that was merely held up once would look slow, and might be left out for good.
"""

from collections.abc import Callable, Mapping

from abreast.plan.residency.itinerary import Split

_LEAST_FRACTION = 0.04  # A worker that would do less costs more in exchanges than it gives.
_LEAST_IMBALANCE = 0.08  # Less is noise.
_LEAST_LOSS_SECONDS = 0.04
_MOVE_BYTES_A_SECOND = 2e9


class Balance:
    def __init__(self, guess_speed: Callable[[int], float]) -> None:
        self._guess_speed = guess_speed
        self._weights: dict[int, float] = {}
        self._splits: dict[tuple[int, ...], Split] = {}
        self._busy: dict[int, float] = {}
        self._done: dict[int, float] = {}
        self._laggard: int | None = None

    def split(self, workers: tuple[int, ...]) -> Split:
        split = self._splits.get(workers)
        if split is None:
            weights = {worker: self._weights.setdefault(worker, self._guess_speed(worker)) for worker in workers}
            least = min(_LEAST_FRACTION * sum(weights.values()), max(weights.values()) / 2)
            weights = {worker: weight for worker, weight in weights.items() if weight >= least}
            total = sum(weights.values())
            split = self._splits[workers] = tuple((worker, weight / total) for worker, weight in weights.items())
        return split

    def stands(self, split: Split) -> bool:
        """False for that of a launch that was sent before the latest shift."""
        return split in self._splits.values()

    def observe(self, parts: Mapping[int, tuple[float, float]], resident_bytes: int) -> None:
        """Takes each worker's fraction of one launch, and the seconds that its kernels ran."""
        if parts.keys() != self._busy.keys():
            self._busy, self._done = dict.fromkeys(parts, 1e-9), dict.fromkeys(parts, 0.0)
        for worker, (fraction, seconds) in parts.items():
            self._done[worker] += fraction
            self._busy[worker] += seconds
        slowest = max(self._busy.values())
        if slowest < _LEAST_LOSS_SECONDS:
            return
        speeds = {worker: self._done[worker] / busy for worker, busy in self._busy.items()}
        loss = slowest - sum(self._done.values()) / sum(speeds.values())
        price = max(_LEAST_LOSS_SECONDS, loss / slowest * resident_bytes / _MOVE_BYTES_A_SECOND)
        if loss > max(price, _LEAST_IMBALANCE * slowest):
            laggard = max(self._busy, key=self._busy.__getitem__)
            if laggard == self._laggard:
                self._shift_to(speeds)
            else:
                self._laggard = laggard
            self._busy = {}
        elif slowest > price / _LEAST_IMBALANCE:  # Forgets, so as to notice a device that slows down.
            self._busy, self._laggard = {}, None

    def _shift_to(self, speeds: Mapping[int, float]) -> None:
        scale = sum(self._weights[worker] for worker in speeds) / sum(speeds.values())
        self._weights.update({worker: speed * scale for worker, speed in speeds.items()})
        self._splits.clear()
        self._laggard = None

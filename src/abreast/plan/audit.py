"""Judges second opinions, and whether a kernel is to blame for its workers' deaths."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from abreast.compiler.unit import Layout, Signature
from abreast.geometry import Block
from abreast.plan.arrays import Bytes
from abreast.plan.call import Call, View
from abreast.plan.dtypes import members_of
from abreast.plan.events import Verify
from abreast.report import Strategy

Output = tuple[int, Block, Bytes]  # an array's index, a block of it, and the bytes that a run gave for it
Culprit = Literal["kernel", "worker"] | None

_ROUNDING = 1e-3  # Differences this small, between models, are not worth a self-test.
_STEP_BYTES = 1 << 20
_ENOUGH_WORKERS = 3
_ENOUGH_DEATHS = 4


def ought_to_match(signature: Signature, strategy: Strategy, verify: Verify, one_model: bool) -> bool:
    """Whether healthy devices give the same bits.

    Where work-groups may write the same bytes the last one wins, harmlessly, so only `"full"` insists there.
    """
    features = signature.features
    if features & {"atomics", "atomics64"} or (strategy != "split" and verify != "full"):
        return False
    return one_model or not features & {"floats", "doubles"}


def agree(signature: Signature, call: Call, first: Sequence[Output], second: Sequence[Output], exactly: bool) -> bool:
    """Compares two runs of a chunk. Padding holds whatever a device left there, so it does not count."""
    for (array, block, mine), (_, _, theirs) in zip(first, second, strict=True):
        if np.array_equal(mine, theirs):
            continue
        views = [
            (parameter.layout, value)
            for parameter, value in zip(signature.parameters, call.values, strict=True)
            if isinstance(value, View) and value.array == array
        ]
        layout, view = views[0]
        mine, theirs = mine.reshape(-1), theirs.reshape(-1)
        for start in range(0, mine.size, _STEP_BYTES):
            part = slice(start, start + _STEP_BYTES)
            where = np.flatnonzero(mine[part] != theirs[part]) + start
            if len(views) == 1 and layout.size:
                where = where[_meaningful(layout)[(_offsets(block, where) - view.offset) % layout.size]]
            if where.size and (exactly or not _close(layout, mine[part], theirs[part])):
                return False
    return True


def _meaningful(layout: Layout) -> np.ndarray[tuple[int], np.dtype[np.bool]]:
    members = list(members_of(layout))
    mask = np.full(layout.size, not members)
    for offset, scalar in members:
        mask[offset : offset + scalar.itemsize] = True
    return mask


def _offsets(block: Block, positions: np.ndarray[tuple[int], np.dtype[np.intp]]) -> np.ndarray:
    """Where positions in a packed block lie in its array."""
    indices = np.unravel_index(positions, (*(count for count, _ in block.axes), block.width))
    strides = (*(stride for _, stride in block.axes), 1)
    return np.asarray(block.offset + sum(index * stride for index, stride in zip(indices, strides, strict=True)))


def _close(layout: Layout, mine: Bytes, theirs: Bytes) -> bool:
    if layout.element not in ("f4", "f8") or mine.size % np.dtype(element := str(layout.element)).itemsize:
        return False
    with np.errstate(all="ignore"):
        return np.allclose(mine.view(element), theirs.view(element), _ROUNDING, _ROUNDING, equal_nan=True)


class _Death(NamedTuple):
    start: int
    stop: int
    worker: int
    alone: bool


class Deaths:
    """The chunks of one job that were under way when a worker died."""

    def __init__(self) -> None:
        self._deaths: list[_Death] = []

    def count(self, start: int, stop: int) -> int:
        """After one a chunk runs alone, so that another is surely its own. After two it gets a fresh process."""
        return len(self._of(start, stop))

    def judge(self, start: int, stop: int, worker: int, *, alone: bool, fresh: bool, others: int) -> Culprit:
        """Notes a death. `others` is how many more workers could run the job, and they get a turn before the blame."""
        self._deaths.append(_Death(start, stop, worker, alone))
        victims = [each.worker for each in self._of(start, stop) if each.alone]
        if not alone or not (fresh or victims.count(worker) >= _ENOUGH_DEATHS):
            return None
        return "worker" if others and len(set(victims)) < _ENOUGH_WORKERS else "kernel"

    def _of(self, start: int, stop: int) -> list[_Death]:
        return [each for each in self._deaths if start < each.stop and each.start < stop]

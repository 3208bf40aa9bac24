"""A range's bytes: what goes to its node, and how what comes back is committed."""

from __future__ import annotations

import threading
from collections.abc import Iterator

import numpy as np

from abreast.cluster.messages import Piece
from abreast.geometry import Block, Box, Region
from abreast.plan import regions
from abreast.plan.arrays import Bytes, HostArray
from abreast.plan.layout import cut, needed, pack
from abreast.plan.merge import Merge
from abreast.runtime.job import JobState

_PIECE_BYTES = 16 << 20
_HELD_FROM_BYTES = 64 << 10  # A smaller input costs less to send again than a message of its own does.


def blocks_of(region: Region) -> Iterator[Block]:
    return (parcel.block for whole in pack(region, 0)[0] for parcel in cut(whole, _PIECE_BYTES))


def pieces_of(index: int, array: HostArray, region: Region) -> list[Piece]:
    return [(index, block, bytes_at(array, block)) for block in blocks_of(region)]


def bytes_at(array: HostArray, block: Block) -> Bytes:
    """A view where there can be one. It changes only by the commit of a rival, and then its own range has lost."""
    if array.is_flat and not block.axes:
        return array.memory[block.offset : block.end]
    array.read(block, data := np.empty((*(count for count, _ in block.axes), block.width), np.uint8))
    return data


class Cargo:
    """One job's. `outbound` and `commit` copy, so they run on threads, for several ranges at once."""

    def __init__(self, job: JobState) -> None:
        self._job, self._plan = job, job.recipe.plan
        self._whole = self._plan.footprints(job.recipe.whole) if job.recipe.whole.items else ()
        self._originals: dict[int, HostArray] = {}
        self._lock = threading.Lock()
        self.held: dict[int, Region] = {
            index: footprint.reads
            for index, (use, footprint) in enumerate(zip(self._plan.uses, self._whole, strict=False))
            if use.everywhere and not use.written and regions.nbytes(footprint.reads) > _HELD_FROM_BYTES
        }

    def outbound(self, box: Box) -> tuple[list[Piece], tuple[int, ...]]:
        """The pieces to send, and the merged arrays that need none."""
        pieces: list[Piece] = []
        blank: list[int] = []
        for index, footprint in enumerate(self._plan.footprints(box)):
            merge = self._merge(index, box)
            if merge is None or not footprint.writes:
                if index not in self.held:
                    pieces += pieces_of(index, self._job.arrays[index], needed(footprint))
            elif merge.needs_original:
                pieces += [(index, block, self._original(index, block)) for block in blocks_of(footprint.writes)]
            else:
                blank.append(index)
        return pieces, tuple(blank)

    def commit(self, box: Box, pieces: list[Piece]) -> None:
        for index, array in enumerate(self._job.arrays):
            own = [(block, data) for each, block, data in pieces if each == index]
            if own and (merge := self._merge(index, box)):
                # Pieces may be cut anywhere, and a merge needs whole elements.
                private = own[0][1] if len(own) == 1 else np.concatenate([data for _, data in own])
                self._fold(index, merge, Block(own[0][0].offset, private.size), private)
            else:
                for block, data in own:
                    array.write(block, data)

    def _merge(self, index: int, box: Box) -> Merge | None:
        """None also where no other range runs meanwhile, so that there is nothing to merge with."""
        recipe = self._job.recipe
        return None if recipe.work.serial or box == recipe.whole else self._plan.uses[index].merge

    def _fold(self, index: int, merge: Merge, block: Block, private: Bytes) -> None:
        array = self._job.arrays[index]
        original = self._original(index, block) if merge.needs_original else private
        with self._lock:
            merge.commit(original, private, target := bytes_at(array, block))
            if not array.is_flat:
                array.write(block, target)

    def _original(self, index: int, block: Block) -> Bytes:
        """As it was before the job. Every range asks before it runs, so the first does before any commit."""
        low, high = regions.hull(self._whole[index].writes)
        with self._lock:
            if index not in self._originals:
                self._job.arrays[index].read(Block(low, high - low), snapshot := np.empty(high - low, np.uint8))
                self._originals[index] = HostArray(snapshot)
        return self._originals[index].memory[block.offset - low : block.end - low]

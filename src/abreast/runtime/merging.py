"""A chunk's private copy of a merged array: filled before the launch, and folded into the array on commit."""

from __future__ import annotations

import threading
from functools import partial

import numpy as np

from abreast.geometry import Block
from abreast.plan import regions
from abreast.plan.arrays import Bytes
from abreast.plan.merge import Merge
from abreast.runtime.job import JobState
from abreast.runtime.station import Station


async def fill(station: Station, job: JobState, index: int, block: Block, private: Bytes) -> None:
    merge, original = await _rule(station, job, index, block, private)
    await station.copier.call(block.width, partial(merge.prepare, original, private))


async def fold_in(station: Station, job: JobState, index: int, block: Block, private: Bytes) -> None:
    merge, original = await _rule(station, job, index, block, private)
    array = job.arrays[index]
    lock = job.merging = job.merging or threading.Lock()

    def fold() -> None:
        with lock:
            if (flat := array.flat) is not None:
                merge.commit(original, private, flat[block.offset : block.end])
            else:
                array.read(block, target := np.empty(block.width, np.uint8))
                merge.commit(original, private, target)
                array.write(block, target)

    await station.copier.call(block.width, fold)


async def _rule(station: Station, job: JobState, index: int, block: Block, private: Bytes) -> tuple[Merge, Bytes]:
    """How the array merges, and the block as it was before the job, where that matters."""
    merge = job.recipe.plan.uses[index].merge
    assert merge is not None
    if not merge.needs_original:
        return merge, private
    low, high = regions.hull(job.recipe.plan.footprints(job.recipe.whole)[index].writes)

    async def snapshot() -> Bytes:
        copy = np.empty(high - low, np.uint8)
        await station.copier.call(copy.size, partial(job.arrays[index].read, Block(low, high - low), copy))
        return copy

    # Every chunk comes here before it runs, so the snapshot is older than any commit.
    originals = job.originals = job.originals or {}
    if index not in originals:
        originals[index] = station.loop.spawn(snapshot())
    return merge, (await originals[index])[block.offset - low : block.end - low]

"""Checks plans against what random kernels really do on PoCL.

    python tests/splitting/footprint_fuzz.py FIRST_SEED KERNELS LAUNCHES_EACH [DEVICES]

With devices, such as `cpu,opencl:0`, one race-free launch of each kernel also runs on a pool of them, in chunks.
"""

import json
import os
import random
import struct
import sys
import traceback
from collections import Counter
from contextlib import nullcontext
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from index_kernels import generate

import abreast
from abreast.compiler.addresses import summarise
from abreast.geometry import Box, Grid
from abreast.plan import groups, regions
from abreast.plan.call import Call, View

NO_POCL = 77  # the exit status
READ, WRITE = 1, 2
_ENTRY = np.dtype([(name, np.int64) for name in ("item", "line", "how", "parameter", "offset", "size")])
_ROOM = 1 << 16  # entries in the log; a launch that needs more is skipped
_LARGEST_ARRAY = 1 << 16
_POISON = 0xA5


def pocl():
    """A queue on PoCL, or None."""
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"  # so that kernels with races still do the same every time
    import pyopencl as cl

    try:
        platforms = [each for each in cl.get_platforms() if "Portable" in each.name]
    except cl.Error:
        return None
    return cl.CommandQueue(cl.Context(platforms[0].get_devices()[:1])) if platforms else None


class Launch(NamedTuple):
    grid: Grid
    grain: tuple
    scalars: tuple
    data: np.ndarray
    views: list  # of a, b and c
    starts: list  # where each array lies in one memory, and where the last ends


class Subject:
    """One random kernel, as abreast plans it and as PoCL runs it."""

    def __init__(self, queue, seed, pool=None):
        import pyopencl as cl

        self.body, self.dimensions = generate(seed)
        plain, traced = (
            Path(__file__).with_name(name).read_text().replace("BODY", self.body) for name in ("plain.cl", "traced.cl")
        )
        self.kernel = abreast.Program(plain).generated
        self.sites = [access.site for access in summarise(self.kernel.unit.ir, "generated").accesses]
        self._cl, self._queue = cl, queue
        self._traced = cl.Program(queue.context, traced).build("-w -cl-opt-disable").traced
        self._log = np.zeros(_ROOM, _ENTRY)
        self._plain, self.pool = plain, pool

    def run_plain(self, launch, memory, sums):
        """The undivided launch of the very source that abreast is given."""
        cl, grid = self._cl, launch.grid
        # Sub-buffers must be aligned, so views that overlap are made by moving the pointers.
        moves = "".join(
            f"{p} += {(launch.starts[v.array] + v.offset) // 4}; " for p, v in zip("abc", launch.views, strict=True)
        )
        kernel = cl.Program(self._queue.context, self._plain.replace("#line 1", moves)).build("-w").generated
        whole, data, out = (self._buffer(array) for array in (memory, launch.data, sums))
        local = grid.local_size if launch.grain == grid.local_size else (1, 1, 1)
        arguments = whole, whole, whole, data, out, *map(np.int32, launch.scalars)
        kernel(self._queue, grid.global_size, local, *arguments, global_offset=grid.global_offset).wait()

    def _buffer(self, array):
        """PoCL works in the host's own memory, so nothing has to be copied back."""
        return self._cl.Buffer(self._queue.context, self._cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def run(self, launch, box, memory, sums):
        """Changes the arrays in place, and returns the log, or None if it overflowed."""
        grid, views = launch.grid, launch.views
        counts = [length // grain for length, grain in zip(box.shape, launch.grain, strict=True)]
        numbers = [*grid.global_size, *grid.local_size, *grid.global_offset, *launch.grain, *box.start, *counts]
        numbers += [launch.starts[view.array] + view.offset for view in views] + [view.nbytes for view in views]
        logged = np.zeros(1, np.uint32)
        arrays = np.array([*numbers, *launch.scalars, _ROOM]), memory, launch.data, sums, self._log, logged
        buffers = [self._buffer(array) for array in arrays]
        self._traced(self._queue, (prod(counts),), (1,), *buffers).wait()
        return self._log[: logged[0]].copy() if logged[0] <= _ROOM else None


def check(subject, rng):
    """Checks one random launch, and says how it was planned."""
    call, launch = _random_launch(subject, rng)
    whole, items = Box((0, 0, 0), launch.grid.global_size), prod(launch.grid.global_size)
    log = subject.run(launch, whole, np.zeros(16, np.uint8), np.zeros(items, np.uint32))
    if log is None:
        return "skipped"
    launch = _with_arrays(launch, log, rng)
    sizes = [int(size) for size in np.diff(launch.starts)]
    extras = View(len(sizes), 0, launch.data.nbytes), View(len(sizes) + 1, 0, 4 * items)
    values = (*launch.views, *extras, *(struct.pack("i", scalar) for scalar in launch.scalars))
    lengths = [max(v.offset + v.nbytes for v in launch.views if v.array == array) for array in range(len(sizes))]
    call = Call(call.global_size, call.local_size, call.global_offset, values, (*lengths, *(v.nbytes for v in extras)))
    limits = np.array([view.nbytes for view in launch.views])[log["parameter"]]
    outside = (log["offset"] < 0) | (log["offset"] + log["size"] > limits)
    try:
        try:
            plan = subject.kernel.planner.plan(call, check_bounds=rng.random() < 0.7)
        except abreast.ArgumentError:
            assert outside.any(), "refused, though every access is in bounds"
            return "refused"
        _check_unchecked(subject, plan, log[outside])
        _check_cut(subject, plan, launch, log[~outside], lengths, rng)
        if subject.pool and plan.strategy != "single" and not outside.any() and _race_free(plan, launch, log):
            _check_pool(subject, call, launch, rng)
            subject.pool = None
            return f"{plan.strategy}, and on the pool"
    except Exception as error:
        error.add_note(f"{subject.body}\n{call}\n{launch.scalars} {launch.data}")
        raise
    return plan.strategy


def _random_launch(subject, rng):
    dimensions = subject.dimensions
    local = [rng.choice([1, 2, 3, 4, 4, 8, 16][: 7 if d == 0 else 4]) for d in range(dimensions)]
    size = tuple(length * rng.randint(1, [24, 6, 3][dimensions - 1]) for length in local)
    offset = tuple(rng.choice([0] * 7 + [1, 3, 16]) for _ in size)
    call = Call(size, tuple(local) if rng.random() < 0.5 else None, offset, (None,) * 10, ())
    signature = subject.kernel.signature
    grid = groups.grid_of(signature, call)

    def about(number):
        return max(1, rng.choice([number] * 5 + [number - 1, number - 3, number + 1, number // 2, number * 3]))

    w = about(size[0]) if dimensions > 1 or rng.random() < 0.4 else rng.choice([1, 2, 3, 4, 7, 8, 16])
    h = about(grid.global_size[1]) if dimensions > 1 else about(-(-size[0] // w))
    scalars = w, h, min(about(prod(size)), 4096), rng.choice([0, 1, 2, 2, 3, 4, 8]), rng.randint(-2, 6)
    data = np.array([rng.randint(-1, 24) for _ in range(17)], np.int32)
    return call, Launch(grid, groups.grain_of(signature, call, grid), scalars, data, [View(0, 0, 0)] * 3, [0, 16])


def _with_arrays(launch, log, rng):
    """Arrays that are mostly just large enough, and sometimes overlap."""
    views, ends = [], []
    for parameter in range(3):
        entries = log[log["parameter"] == parameter]
        needed = int(np.clip((entries["offset"] + entries["size"]).max(initial=0), 0, _LARGEST_ARRAY))
        nbytes = max(0, -(-needed // 4) * 4 + rng.choice([0] * 8 + [-4, 4, 64, 4096]))
        if views and rng.random() < 0.1:
            views.append(View(rng.randrange(len(ends)), rng.choice([0, 0, 8, 24, -(-ends[0] // 8) * 8]), nbytes))
        else:
            views.append(View(len(ends), 0, nbytes))
            ends.append(0)
        ends[views[-1].array] = max(ends[views[-1].array], views[-1].offset + nbytes)
    return launch._replace(views=views, starts=[0, *map(int, np.cumsum([end // 16 * 16 + 16 for end in ends]))])


def _check_unchecked(subject, plan, outside):
    for line, parameter in {(entry["line"], entry["parameter"]) for entry in np.unique(outside[["line", "parameter"]])}:
        suspects = [site for site in subject.sites if parameter in site.parameters]
        # The optimiser may have merged this line's access into one of another line, or removed it as redundant.
        own = [site for site in suspects if site.place.endswith(f":{line}")]
        assert not own or any(site.index in plan.checked for site in suspects), f"line {line} overruns unchecked"


def _check_cut(subject, plan, launch, log, lengths, rng):
    size, total = launch.grid.global_size, launch.starts[-1]
    original = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, total, np.uint8)
    expected, expected_sums = original.copy(), np.zeros(prod(size), np.uint32)
    subject.run(launch, Box((0, 0, 0), size), expected, expected_sums)
    result, sums = original.copy(), np.zeros_like(expected_sums)
    ids = np.stack(np.unravel_index(log["item"], size[::-1])[::-1], axis=1)
    writers, readers, covered = np.zeros(total, int), np.zeros(total, int), np.zeros(size, int)
    for box in _random_chunks(plan, rng):
        inside = np.zeros(size, bool)
        for solid in box.solids():
            inside[tuple(map(slice, solid.start, solid.stop))] = True
        covered += inside
        mine = log[inside[tuple(ids.T)]]
        read, written = _touched(launch, mine[mine["how"] != WRITE]), _touched(launch, mine[mine["how"] != READ])
        memory, commits = np.full(total, _POISON, np.uint8), []
        for start, length, use, footprint in zip(launch.starts, lengths, plan.uses, plan.footprints(box), strict=False):
            part = slice(start, start + length)
            reads, writes = _mask(footprint.reads, length), _mask(footprint.writes, length)
            assert not (written[part] & ~writes).any(), f"a write is outside {footprint} of {box}"
            # A load of what the item has just stored need not be in the footprint.
            assert not (read[part] & ~reads & ~written[part]).any(), f"a read is outside {footprint} of {box}"
            assert not (footprint.certain and (writes & ~written[part]).any()), f"{footprint} of {box} is not certain"
            if use.merge:
                for block in footprint.writes:
                    span = slice(start + block.offset, start + block.end)
                    use.merge.prepare(original[span], memory[span])
                    commits.append((use.merge, span))
            else:
                np.copyto(memory[part], original[part], where=reads if footprint.certain else reads | writes)
                commits.append((None, start + np.flatnonzero(writes)))
                writers[part] += writes
                readers[part] += reads & ~writes
        for solid in box.solids():
            subject.run(launch, solid, memory, sums)
        for merge, where in commits:
            if merge:
                merge.commit(original[where], memory[where], result[where])
            else:
                result[where] = memory[where]
    assert (covered == 1).all(), "the chunks do not tile the launch"
    assert writers.max() <= 1 and not (writers & (readers > 0)).any(), "the footprints of different chunks overlap"
    if plan.strategy != "single":
        stores = log["how"] == WRITE  # Where several work-groups store to a byte, any of them may win.
        settled = ~_shared(launch, log[stores], (ids[stores] // launch.grain) @ [1, 1 << 12, 1 << 24])
        assert (result[settled] == expected[settled]).all() and (sums == expected_sums).all(), "the results differ"


def _check_pool(subject, call, launch, rng):
    items = prod(call.global_size)
    memory, sums = np.random.default_rng(0).integers(0, 256, launch.starts[-1], np.uint8), np.zeros(items, np.uint32)
    expected, expected_sums = memory.copy(), sums.copy()
    subject.run_plain(launch, expected, expected_sums)
    arrays = [memory[launch.starts[v.array] + v.offset :][: v.nbytes].view(np.uint32) for v in launch.views]
    sizes = {"global_size": call.global_size, "local_size": call.local_size, "global_offset": call.global_offset}
    most = rng.randint(1, max(1, items // 2))
    subject.pool.run(subject.kernel, *arrays, launch.data, sums, *launch.scalars, **sizes, max_chunk=most)
    assert (memory == expected).all() and (sums == expected_sums).all(), "the pool's results differ"


def _race_free(plan, launch, log):
    blind = [bool(merge := plan.uses[view.array].merge) and not merge.needs_original for view in launch.views]
    log = log[~np.array(blind)[log["parameter"]]]
    return not (_shared(launch, log, log["item"]) & _touched(launch, log[log["how"] != READ])).any()


def _random_chunks(plan, rng):
    items = prod(plan.grid.global_size)
    partition = plan.partition(rng.choice([None, 1, rng.randint(1, items)]), None)
    if rng.random() < 0.3:
        hulls = sum(each.hull_bytes for each in plan.footprints(partition.box(0, 1)))
        try:
            partition = plan.partition(None, int(hulls * rng.uniform(0.5, 4)))
        except abreast.ArgumentError as error:
            assert "bytes of memory" in str(error)
    start = 0
    while start < partition.units:
        stop = partition.fit(start, min(partition.units, start + rng.randint(1, max(1, partition.units // 2))))
        yield partition.box(start, stop)
        start = stop


def _bytes(launch, log):
    """The position in memory of each byte of each entry, and the entry that it belongs to."""
    bases = np.array([launch.starts[view.array] + view.offset for view in launch.views])
    entries = np.repeat(np.arange(len(log)), log["size"])
    within = np.arange(len(entries)) - np.repeat(np.cumsum(log["size"]) - log["size"], log["size"])
    return (bases[log["parameter"]] + log["offset"])[entries] + within, entries


def _touched(launch, log):
    return np.bincount(_bytes(launch, log)[0], minlength=launch.starts[-1]) > 0


def _shared(launch, log, owners):
    """Bytes that entries of different owners touch."""
    positions, entries = _bytes(launch, log)
    owners = owners[entries]
    first, last = np.full(launch.starts[-1], 1 << 40), np.full(launch.starts[-1], -1)
    np.minimum.at(first, positions, owners)
    np.maximum.at(last, positions, owners)
    return first < last


def _mask(region, length):
    mask = np.zeros(length, np.uint8)
    for block in region:
        assert block.width > 0 and block.offset >= 0 and block.end <= length, f"{block} is outside its array"
        alone = np.zeros(length, np.uint8)
        regions.view(alone, block)[...] = 1
        assert alone.sum() == block.nbytes and all(count > 1 for count, _ in block.axes), f"{block} is malformed"
        mask |= alone
    return mask.astype(bool)


def main(first_seed, kernels, launches, devices=None):
    queue, outcomes = pocl(), Counter()
    if queue is None:
        return NO_POCL
    with abreast.Pool(devices.split(",")) if devices else nullcontext() as pool:
        for seed in range(int(first_seed), int(first_seed) + int(kernels)):
            try:
                subject = Subject(queue, seed, pool)
                outcomes.update(check(subject, random.Random(f"{seed} {number}")) for number in range(int(launches)))
            except Exception:
                outcomes["failed"] += 1
                print(f"seed {seed}:", traceback.format_exc(), flush=True)
    print(json.dumps(outcomes))
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""What a worker must get right before it is given work, and again when it is under suspicion."""

from __future__ import annotations

import os
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.geometry import Block, Box, Grid
from abreast.kernels import pbkdf2
from abreast.plan.layout import pack
from abreast.protocol import Allocate, Launch, Pointer, Release, Step
from abreast.runtime import checks
from abreast.runtime.loop import gather
from abreast.runtime.process import new_number
from abreast.runtime.station import Place, Station, download_step, upload_step

_TEST_ITEMS = 1 << 14
_TEST_KEYS, _TEST_ROUNDS = 32, 8


async def run(station: Station) -> str | None:
    """What the device got wrong, if anything. The inputs are new each time, so an old answer is no use."""
    station.tested_at = monotonic()
    tests = [station.loop.spawn(test(station)) for test in (_test_basics, _test_pbkdf2, _test_question)]
    wrong = [subject for subjects in await gather(tests) for subject in subjects]
    return ", ".join(wrong) or None


async def _test_basics(station: Station) -> list[str]:
    limits = station.process.limits
    group = 1 << min(64, limits.group_items, limits.group_shape[0]).bit_length() - 1
    x = np.frombuffer(os.urandom(4 * _TEST_ITEMS), np.uint32)
    y = x.reshape(-1, group)[:, ::-1].ravel()
    floats = (x >> 21).astype(np.float32) * np.float32(0.25) * (y >> 21).astype(np.float32)
    expected = {
        "transfers": x,
        "integer arithmetic or local memory": (x * y ^ x >> 7) + x // (y >> 20 | 1),
        "float arithmetic": floats - (x & 0xFF).astype(np.float32),
        "atomics": x.sum(dtype=np.uint32, keepdims=True),
    }
    arrays = [x.copy(), np.zeros_like(x), np.zeros_like(floats), np.zeros(1, np.uint32)]
    await _launch(station, "exercise", x.size, group, [], arrays, inputs=1)
    return [name for (name, right), got in zip(expected.items(), arrays, strict=True) if not np.array_equal(got, right)]


async def _test_pbkdf2(station: Station) -> list[str]:
    passwords, salt = [os.urandom(12) for _ in range(_TEST_KEYS)], os.urandom(8)
    expected = pbkdf2.expected(passwords, salt, _TEST_ROUNDS)
    arrays = [*pbkdf2.inputs(passwords, salt), np.zeros_like(expected)]
    await _launch(station, "pbkdf2", _TEST_KEYS, 1, [np.uint32(_TEST_ROUNDS).tobytes()], arrays, inputs=2)
    return [] if np.array_equal(arrays[-1], expected) else ["PBKDF2-HMAC-SHA1"]


async def _test_question(station: Station) -> list[str]:
    process, slot = station.process, station.ring.take(16)
    try:
        steps: list[Step] = []
        answer = checks.ask(process, slot, process.map(slot.segment), False, steps)
        await process.call(steps)
        return [] if slot.words[1] == answer else ["the check that follows each chunk"]
    finally:
        station.ring.give_back(slot)


async def _launch(
    station: Station, name: str, items: int, group: int, values: list[bytes], arrays: list[NDArray[Any]], inputs: int
) -> None:
    """Sends every array to the device, runs a kernel, and fetches them all. The first `inputs` are not written."""
    process = station.process
    parcels, nbytes = pack(tuple(Block(0, array.nbytes) for array in arrays), 0)
    returns, nbytes = pack(tuple(parcel.block for parcel in parcels), nbytes)
    buffers = [Place(new_number(), 0) for _ in arrays]
    slot = station.ring.take(nbytes)
    try:
        memory, steps, pointers = process.map(slot.segment), list[Step](), list[Pointer]()
        for index, (array, parcel, buffer) in enumerate(zip(arrays, parcels, buffers, strict=True)):
            slot.view(parcel)[:] = array.view(np.uint8).ravel()
            steps += Allocate(buffer.memory, array.nbytes), upload_step(parcel, memory, buffer)
            pointers.append(Pointer(*buffer, 0, array.nbytes, () if index < inputs else (parcel.block,)))
        size = items, 1, 1
        grid = Grid(1, size, (group, 1, 1), (0, 0, 0))
        steps.append(Launch(process.load(checks.code(name))[0], grid, Box((0, 0, 0), size), [*values, *pointers]))
        steps += [download_step(parcel, buffer, memory) for parcel, buffer in zip(returns, buffers, strict=True)]
        await process.call([*steps, *(Release(buffer.memory) for buffer in buffers)])
        for array, parcel in zip(arrays, returns, strict=True):
            array.view(np.uint8).reshape(-1)[:] = slot.view(parcel)
    finally:
        station.ring.give_back(slot)

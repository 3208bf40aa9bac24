"""Questions whose answers the host knows: a small one after every chunk, and the self-test."""

from __future__ import annotations

import random
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.compiler import frontend
from abreast.compiler.unit import Variant
from abreast.geometry import Block, Box, Grid
from abreast.kernels import pbkdf2
from abreast.plan.layout import pack
from abreast.protocol import Allocate, Copy, Launch, Pointer, Release, Step
from abreast.runtime.loop import gather
from abreast.runtime.process import Code, Process, new_number
from abreast.runtime.ring import Slot
from abreast.runtime.segments import MARGIN
from abreast.runtime.station import Place, Station, download_step, upload_step

_random = random.Random()  # Our own, so that the user's seeded sequence is not disturbed.
_ONE_ITEM = Grid(1, (1, 1, 1), (1, 1, 1), (0, 0, 0)), Box((0, 0, 0), (1, 1, 1))
_ANSWER = (Block(8, 8),)
_TEST_ITEMS = 1 << 14
_TEST_KEYS, _TEST_ROUNDS = 32, 8


@cache
def code(name: str) -> Code:
    source = pbkdf2.SOURCE if name == "pbkdf2" else Path(pbkdf2.__file__).with_name("checks.cl")
    unit = frontend.compile_source(source.read_bytes(), source.name, None, ())
    return Code.of(unit, name, Variant(reports_faults=False))


def ask(process: Process, slot: Slot, memory: int, through_buffer: bool, steps: list[Step]) -> int:
    """Adds a fresh question to a batch, and returns what the slot's second word must then hold."""
    kernel, _ = process.load(code("answer"))
    if through_buffer or not process.limits.addresses_host:
        buffer = new_number()
        steps += (
            Allocate(buffer, 16),
            Copy(memory, MARGIN, buffer, 0, 8),
            Launch(kernel, *_ONE_ITEM, [Pointer(buffer, 0, 0, 16, _ANSWER)]),
            Copy(buffer, 8, memory, MARGIN + 8, 8),
            Release(buffer),
        )
    else:
        steps.append(Launch(kernel, *_ONE_ITEM, [Pointer(memory, MARGIN, 0, 16, _ANSWER)]))
    return pose(slot.words)


def pose(words: memoryview) -> int:
    """Puts a fresh question in a slot, and returns its answer."""
    question = words[0] = _random.getrandbits(64)
    return ((question ^ question >> 29) * 0x9E3779B97F4A7C15 + (question & 0xFFF) * (question >> 52)) % (1 << 64)


async def self_test(station: Station) -> str | None:
    """What the device got wrong, if anything. The inputs are new each time, so an old answer is no use."""
    station.tested_at = monotonic()
    tests = [station.loop.spawn(test(station)) for test in (_test_basics, _test_pbkdf2, _test_question)]
    wrong = [subject for subjects in await gather(tests) for subject in subjects]
    return ", ".join(wrong) or None


async def _test_basics(station: Station) -> list[str]:
    limits = station.process.limits
    group = 1 << min(64, limits.group_items, limits.group_shape[0]).bit_length() - 1
    x = np.frombuffer(_random.randbytes(4 * _TEST_ITEMS), np.uint32)
    y = x.reshape(-1, group)[:, ::-1].ravel()
    floats = (x >> 21).astype(np.float32) * np.float32(0.25) * (y >> 21).astype(np.float32)
    expected = {
        "transfers": x,
        "integer arithmetic or local memory": (x * y ^ x >> 7) + x // (y >> 20 | 1),
        "float arithmetic": floats - (x & 0xFF).astype(np.float32),
        "atomics": x.sum(dtype=np.uint32, keepdims=True),
    }
    arrays = [x.copy(), np.zeros_like(x), np.zeros_like(floats), np.zeros(1, np.uint32)]
    await _run(station, "exercise", x.size, group, [], arrays, inputs=1)
    return [name for (name, right), got in zip(expected.items(), arrays, strict=True) if not np.array_equal(got, right)]


async def _test_pbkdf2(station: Station) -> list[str]:
    passwords, salt = [_random.randbytes(12) for _ in range(_TEST_KEYS)], _random.randbytes(8)
    expected = pbkdf2.expected(passwords, salt, _TEST_ROUNDS)
    arrays = [*pbkdf2.inputs(passwords, salt), np.zeros_like(expected)]
    await _run(station, "pbkdf2", _TEST_KEYS, 1, [np.uint32(_TEST_ROUNDS).tobytes()], arrays, inputs=2)
    return [] if np.array_equal(arrays[-1], expected) else ["PBKDF2-HMAC-SHA1"]


async def _test_question(station: Station) -> list[str]:
    process, slot = station.process, station.ring.take(16)
    try:
        steps: list[Step] = []
        answer = ask(process, slot, process.map(slot.segment), False, steps)
        await process.call(steps)
        return [] if slot.words[1] == answer else ["the check that follows each chunk"]
    finally:
        station.ring.give_back(slot)


async def _run(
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
        steps.append(Launch(process.load(code(name))[0], grid, Box((0, 0, 0), size), [*values, *pointers]))
        steps += [download_step(parcel, buffer, memory) for parcel, buffer in zip(returns, buffers, strict=True)]
        await process.call([*steps, *(Release(buffer.memory) for buffer in buffers)])
        for array, parcel in zip(arrays, returns, strict=True):
            array.view(np.uint8).reshape(-1)[:] = slot.view(parcel)
    finally:
        station.ring.give_back(slot)

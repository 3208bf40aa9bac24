"""The small question that follows every chunk, whose answer the host knows."""

from __future__ import annotations

import random
from functools import cache
from pathlib import Path

from abreast.compiler import frontend
from abreast.compiler.unit import Variant
from abreast.geometry import Block, Box, Grid
from abreast.kernels import pbkdf2
from abreast.protocol import Allocate, Copy, Launch, Pointer, Release, Step
from abreast.runtime.process import Code, Process, new_number
from abreast.runtime.ring import Slot
from abreast.runtime.segments import MARGIN

_random = random.Random()  # Our own, so that the user's seeded sequence is not disturbed.
_ONE_ITEM = Grid(1, (1, 1, 1), (1, 1, 1), (0, 0, 0)), Box((0, 0, 0), (1, 1, 1))
_ANSWER = (Block(8, 8),)


@cache
def code(name: str) -> Code:
    """One of abreast's own kernels."""
    source = pbkdf2.SOURCE if name == "pbkdf2" else Path(pbkdf2.__file__).with_name("checks.cl")
    unit = frontend.compile_source(source.read_bytes(), source.name, None, ())
    return Code.of(unit, name, Variant(reports_faults=False))


def ask(process: Process, slot: Slot, memory: int, through_buffer: bool, steps: list[Step]) -> int:
    """Adds a fresh question to a batch, and returns what the slot's second word must then hold."""
    kernel, _ = process.load(code("answer"), for_good=True)  # Shuttles keep its number.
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

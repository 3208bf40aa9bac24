"""The cpu back end: kernels compiled for the host by `compiler.targets.host`, and run by a `Team` of its threads."""

import ctypes
import mmap
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple, get_args

from msgspec import structs

from abreast.compiler import printf
from abreast.compiler.frame import LOCAL_ALIGNMENT, Packer, round_up
from abreast.compiler.targets.host import build, gang
from abreast.compiler.targets.host.gang import LINE_BYTES, MOST_GROUP_ITEMS, NEAR_BYTES, Code, Gang, Item
from abreast.compiler.targets.host.machine import Library, host
from abreast.compiler.unit import Feature, Unit, Variant
from abreast.errors import CompileError
from abreast.geometry import Grid
from abreast.protocol import Copy, Device, Launch, Limits, Pointer
from abreast.worker import pages
from abreast.worker.backend import Backend, Findings, refusing
from abreast.worker.team import Team

LOCAL_MEMORY_BYTES = 4 << 20
_STREAMED_BYTES = 16 << 20  # an output of this size would only push everything else out of the cache
_MOST_REMEMBERED_GRIDS = 64

Circumstances = tuple[Grid, tuple[int, ...], tuple[int, ...]]  # what `gang.choose` takes of a launch


class Built(NamedTuple):
    """A kernel's machine code for one shape of gang."""

    code: Code
    library: Library
    entry: int


@dataclass(slots=True)
class Kernel:
    item: Item
    packer: Packer
    arrays: list[int]
    tail: struct.Struct
    builds: dict[Gang, Built] = field(default_factory=dict)
    chosen: dict[Circumstances, Built] = field(default_factory=dict)


def open_device(device: Device, cores: tuple[int, ...]) -> "Cpu":
    return Cpu(len(cores or os.sched_getaffinity(0)))


def _circumstances(kernel: Kernel, step: Launch) -> Circumstances:
    far: tuple[int, ...] = ()
    from_start: tuple[int, ...] = ()
    for index in kernel.arrays:
        if type(pointer := step.arguments[index]) is Pointer:
            if pointer.high - pointer.low > NEAR_BYTES:
                far += (index,)
            if not pointer.low and index in kernel.item.gathered:
                from_start += (index,)
    return step.grid, far, from_start


def _tail(kernel: Kernel, step: Launch, local_bytes: int) -> bytes:
    """What `host.driver` expects after the frame."""
    windows, streaming = list[int](), -1
    for index in kernel.arrays:
        if type(pointer := step.arguments[index]) is Pointer:
            windows += pointer.low, pointer.high
            if pointer.written and pointer.high - pointer.low >= _STREAMED_BYTES:
                streaming = LINE_BYTES - 1
        else:
            windows += 0, 0
    return kernel.tail.pack(local_bytes, streaming, *windows)


class Cpu(Backend[int, Kernel, None, float]):
    """A memory is its address, and an event is the time at which it was recorded."""

    blocking = True

    def __init__(self, threads: int) -> None:
        self._team = Team(threads)
        self._buffer_bytes: dict[int, int] = {}
        self._printed = pages.reserve(printf.BUFFER_BYTES)
        memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
        self.limits = Limits(
            memory=memory,
            largest_buffer=memory,
            local_memory=LOCAL_MEMORY_BYTES,
            group_items=MOST_GROUP_ITEMS,
            group_shape=(MOST_GROUP_ITEMS,) * 3,
            width=threads * 2 * host().lanes,
            features=frozenset(get_args(Feature)),
            addresses_host=True,
            runs_il=True,
        )

    def map(self, address: int, nbytes: int) -> int:
        return address

    def allocate(self, nbytes: int) -> int:
        address = pages.reserve(nbytes)
        self._buffer_bytes[address] = nbytes
        return address

    def release(self, memory: int) -> None:
        if memory in self._buffer_bytes:
            pages.unmap(memory, self._buffer_bytes.pop(memory))

    def load(self, unit: Unit, name: str, variant: Variant) -> Kernel:
        with refusing("compile", CompileError):
            item = build.item(unit, name, variant)
        arrays = gang.arrays(item.convention)
        return Kernel(item, Packer(item.convention), arrays, struct.Struct(f"={2 + 2 * len(arrays)}q"))

    def unload(self, kernel: Kernel) -> None:
        kernel.builds.clear()
        kernel.chosen.clear()

    def listings(self, kernel: Kernel) -> dict[str, str]:
        return build.listings(kernel.item, next(reversed(kernel.builds), Gang(kernel.item.widest, ragged=True)))

    def stream(self) -> None:
        return None

    def can_copy(self, step: Copy) -> bool:
        return True

    def copy(self, stream: None, step: Copy, source: int, target: int) -> None:
        self._team.copy(source + step.source_offset, target + step.target_offset, step.width, step.axes)

    def prepare(self, kernel: Kernel, step: Launch) -> bool:
        """Makes the code for this launch's shape of gang."""
        key = _circumstances(kernel, step)
        if key in kernel.chosen:
            return False
        shape = gang.choose(kernel.item, *key)
        if is_new := shape not in kernel.builds:
            with refusing("compile", CompileError):
                code = build.code(kernel.item, shape)
            library = Library(code.object)
            kernel.builds[shape] = Built(code, library, library.address(gang.ENTRY))
        if len(kernel.chosen) >= _MOST_REMEMBERED_GRIDS:
            kernel.chosen.clear()
        kernel.chosen[key] = kernel.builds[shape]
        return is_new

    def launch(self, stream: None, kernel: Kernel, step: Launch, memories: Mapping[int, int]) -> Findings | None:
        if step.box.pitch:
            rows = (self.launch(stream, kernel, structs.replace(step, box=box), memories) for box in step.box.solids())
            found = [findings() for findings in rows if findings]
            return lambda: (next((fault for fault, _ in found if fault), None), b"".join(text for _, text in found))
        grid, box, convention, team = step.grid, step.box, kernel.item.convention, self._team
        key = _circumstances(kernel, step)
        if (built := kernel.chosen.get(key)) is None:
            self.prepare(kernel, step)
            built = kernel.chosen[key]
        code, _, entry = built
        frame, local_bytes = kernel.packer.pack(grid, box, step.arguments, memories, self._printed)
        local_bytes = round_up(local_bytes, LOCAL_ALIGNMENT)
        tasks, width, gangs = box.items, code.gang.width, 1
        if not tasks:
            return None
        if convention.observes_group:
            group_items = grid.local_size[0] * grid.local_size[1] * grid.local_size[2]
            tasks, grain = tasks // group_items, 1
            if code.has_barriers:
                row = grid.local_size[code.gang.axis]
                gangs = group_items // row * -(-row // width)
        else:
            grain = min(width, -(-tasks // team.size))  # A few slow items are better off on cores of their own.
        prints = convention.prints
        if prints:
            ctypes.memset(self._printed, 0, printf.HEADER_BYTES)
        frame += _tail(kernel, step, local_bytes)
        failed = team.run(entry, frame, tasks, grain, local_bytes + gangs * code.gang_bytes)
        if not failed and not prints:
            return None
        fault = convention.fault(failed, team.shared.detail, tuple(team.shared.position), grid, box) if failed else None
        text = printf.render(convention.printing, self._printed_bytes()) if prints else b""
        return lambda: (fault, text)

    def _printed_bytes(self) -> bytes:
        return ctypes.string_at(self._printed, printf.used_bytes(ctypes.string_at(self._printed, printf.HEADER_BYTES)))

    def record(self, stream: None, timed: bool) -> float:
        return monotonic()

    def wait(self, stream: None, event: float) -> None:
        """All work is over by the time that its event is recorded."""

    def finished(self, event: float) -> bool:
        return True

    def seconds(self, start: float, end: float) -> float:
        return end - start

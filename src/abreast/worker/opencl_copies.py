"""Queues of the opencl back end, and copies on them."""

import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyopencl as cl
from msgspec.structs import replace

from abreast.protocol import Copy

# A GPU's copy engine takes about as long over a run of four bytes as over one of a thousand.
NARROW_BYTES = 128
MANY_RUNS = 1024

_SCATTER = """
#define SCATTER(T, NAME) \\
kernel void NAME(global const char *source, global char *target, ulong16 a) { \\
    ulong i = get_global_id(0), word = i % a.s0 * sizeof(T), row = i / a.s0 % a.s1, plane = i / a.s0 / a.s1; \\
    if (plane < a.s4) \\
        *(global T *)(target + a.s8 + plane * a.s6 + row * a.s3 + word) = \\
            *(global const T *)(source + a.s7 + plane * a.s5 + row * a.s2 + word); \\
}
SCATTER(uchar, by_1)
SCATTER(uint, by_4)
"""
_SCATTER_GROUP = 128
_MOST_SCATTERED_BYTES = 1 << 30


class Segment(NamedTuple):
    view: memoryview
    pin: Any = None


@dataclass(slots=True)
class Stream:
    queue: Any
    # Events of unfinished commands. PyOpenCL waits, holding the GIL, when an unfinished copy's event is dropped.
    commands: deque[Any] = field(default_factory=deque)
    finished: int = 0  # how many have left `commands`
    marked: int = 0  # the position of the latest `Event`
    last: Any = None  # the command before that
    scratch: Any = None


class Event(NamedTuple):
    """A point in a stream. It needs no marker, which drivers time poorly."""

    stream: Stream
    position: int  # how many commands come before it
    first: Any  # the earliest of them since the previous point, if there is one
    last: Any


class Copier:
    def __init__(self, context: Any, options: list[str], enqueue: Callable[..., Any]) -> None:
        self._context, self._enqueue = context, enqueue
        self._options = options

    def copy(self, stream: Stream, step: Copy, source: Any, target: Any) -> None:
        from_host, to_host = type(source) is Segment, type(target) is Segment
        narrow = _is_narrow(step)
        if (from_host and to_host) or (source is target and step.axes) or (narrow and from_host != to_host):
            inward, outward = _through_packed(step)
            scratch = self._scratch(stream, step.nbytes)
            self._direct(stream, inward, source, scratch, narrow)
            self._direct(stream, outward, scratch, target, narrow)
        else:
            self._direct(stream, step, source, target, narrow)

    def _direct(self, stream: Stream, step: Copy, source: Any, target: Any, narrow: bool) -> None:
        if not step.axes:
            event = _run(stream.queue, step, source, target)
        elif narrow and type(source) is not Segment and type(target) is not Segment:
            event = self._scatter(stream.queue, step, source, target)
        elif _overhangs(step, source, target):
            for part in _without_and_with_last(step):
                self._direct(stream, part, source, target, narrow)
            return
        else:
            event = _rectangle(stream.queue, step, source, target)
        stream.commands.append(event)

    def _scratch(self, stream: Stream, nbytes: int) -> Any:
        if stream.scratch is None or stream.scratch.size < nbytes:
            stream.scratch = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes + nbytes // 4)
        return stream.scratch

    @cached_property
    def _scatters(self) -> dict[int, Any]:
        program = cl.Program(self._context, _SCATTER).build(self._options)
        return {size: cl.Kernel(program, f"by_{size}") for size in (1, 4)}

    def _scatter(self, queue: Any, step: Copy, source: Any, target: Any) -> Any:
        planes, rows = step.axes if len(step.axes) == 2 else ((1, 0, 0), *step.axes)
        offsets = step.source_offset, step.target_offset
        size = 1 if any(number % 4 for number in (step.width, *rows[1:], *planes[1:], *offsets)) else 4
        kernel, words = self._scatters[size], step.width // size
        for index, value in enumerate((source, target, struct.pack("=9Q56x", words, *rows, *planes, *offsets))):
            kernel.set_arg(index, value)
        groups = -(-words * rows[0] * planes[0] // _SCATTER_GROUP)
        return self._enqueue(queue, kernel, (groups * _SCATTER_GROUP,), (_SCATTER_GROUP,))


def _is_narrow(step: Copy) -> bool:
    return step.width < NARROW_BYTES and MANY_RUNS * step.width <= step.nbytes <= _MOST_SCATTERED_BYTES


def _overhangs(step: Copy, source: Any, target: Any) -> bool:
    """NVIDIA refuses a rectangle unless a buffer could hold a whole pitch for its last row or plane too."""
    count, *pitches = step.axes[0]
    sides = zip((source, target), (step.source_offset, step.target_offset), pitches, strict=True)
    return any(type(each) is not Segment and offset + count * pitch > each.size for each, offset, pitch in sides)


def _without_and_with_last(step: Copy) -> tuple[Copy, Copy]:
    (count, source_pitch, target_pitch), inner = step.axes[0], step.axes[1:]
    source, target = step.source_offset + (count - 1) * source_pitch, step.target_offset + (count - 1) * target_pitch
    outer = ((count - 1, source_pitch, target_pitch),) if count > 2 else ()
    return replace(step, axes=outer + inner), replace(step, source_offset=source, target_offset=target, axes=inner)


def _through_packed(step: Copy) -> tuple[Copy, Copy]:
    """The same copy in two halves, with its bytes packed in between."""
    inward, outward, stride = [], [], step.width
    for count, source_stride, target_stride in reversed(step.axes):
        inward.append((count, source_stride, stride))
        outward.append((count, stride, target_stride))
        stride *= count
    return (
        _merged(replace(step, target_offset=0, axes=tuple(reversed(inward)))),
        _merged(replace(step, source_offset=0, axes=tuple(reversed(outward)))),
    )


def _merged(step: Copy) -> Copy:
    while step.axes and step.axes[-1][1:] == (step.width, step.width):
        step = replace(step, width=step.width * step.axes[-1][0], axes=step.axes[:-1])
    return step


def _run(queue: Any, step: Copy, source: Any, target: Any) -> Any:
    start, place, width = step.source_offset, step.target_offset, step.width
    if type(source) is Segment:
        return cl.enqueue_copy(queue, target, source.view[start : start + width], dst_offset=place, is_blocking=False)
    if type(target) is Segment:
        return cl.enqueue_copy(queue, target.view[place : place + width], source, src_offset=start, is_blocking=False)
    return cl.enqueue_copy(queue, target, source, byte_count=width, src_offset=start, dst_offset=place)


def _rectangle(queue: Any, step: Copy, source: Any, target: Any) -> Any:
    counts, source_pitches, target_pitches = zip(*reversed(step.axes), strict=True)
    shape: dict[str, Any] = {"region": (step.width, *counts)}
    if type(source) is Segment:
        shape |= {"buffer_origin": (step.target_offset,), "buffer_pitches": target_pitches}
        source, host_pitches = source.view[step.source_offset :], source_pitches
    elif type(target) is Segment:
        shape |= {"buffer_origin": (step.source_offset,), "buffer_pitches": source_pitches}
        target, host_pitches = target.view[step.target_offset :], target_pitches
    else:
        shape |= {"src_origin": (step.source_offset,), "dst_origin": (step.target_offset,)}
        return cl.enqueue_copy(queue, target, source, src_pitches=source_pitches, dst_pitches=target_pitches, **shape)
    return cl.enqueue_copy(
        queue, target, source, host_origin=(0,), host_pitches=host_pitches, is_blocking=False, **shape
    )

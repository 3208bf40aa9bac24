"""The function that a worker calls, which loops over work-items and runs the regions for each gang.

    void ENTRY(ptr frame, ptr scratch, ptr status, i64 first, i64 last)

It runs the *tasks* from `first` up to `last`. Those are the box's groups if the kernel can observe them, and
otherwise its items, with the gang's axis fastest. `scratch` is the thread's own: local memory, then gangs' scratch.
The frame is followed by 64-bit numbers: the bytes of local memory, `STREAMING`, and then the `Window` of each array.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from abreast.compiler import ir
from abreast.compiler.frame import Convention, Packer
from abreast.compiler.ir import Value
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets.host import scratch
from abreast.compiler.targets.host.gang import ENTRY, Gang, arrays
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.pointers import LOCAL_MEMORY
from abreast.compiler.targets.host.regions import EXPECTED, FINISHED, STATUS, STOPPED, TICKET, Region, has_barriers
from abreast.compiler.targets.host.writer import POINTER, Writer

COUNT = Value(ir.I32, "%count")  # of a ragged gang's items
STREAMING = Value(ir.I64, "%streaming")  # the bits that must be clear in an address for a store to pass the cache by

# It defines `regions.RECORD`.
# The status is a 32-bit code, then at 8 bytes the fault's detail and the item's position. The first fault is kept.
RECORDER = """
define internal void @abreast.record(ptr %status, i32 %code, i64 %detail, i64 %x, i64 %y, i64 %z) cold noinline {
  %tried = cmpxchg ptr %status, i32 0, i32 %code seq_cst seq_cst
  %first = extractvalue { i32, i1 } %tried, 1
  br i1 %first, label %keep, label %done
keep:
  %facts.0 = insertelement <4 x i64> poison, i64 %detail, i32 0
  %facts.1 = insertelement <4 x i64> %facts.0, i64 %x, i32 1
  %facts.2 = insertelement <4 x i64> %facts.1, i64 %y, i32 2
  %facts.3 = insertelement <4 x i64> %facts.2, i64 %z, i32 3
  %place = getelementptr i8, ptr %status, i64 8
  store <4 x i64> %facts.3, ptr %place, align 8
  br label %done
done:
  ret void
}
"""

_FRAME, _SCRATCH = Value(POINTER, "%frame"), Value(POINTER, "%scratch")
_FIRST, _LAST = Value(ir.I64, "%first"), Value(ir.I64, "%last")
_ZERO = ir.integer(ir.I64, 0)


class Window(NamedTuple):
    """What a region calls an array's `Pointer.low` and `Pointer.high`."""

    low: Value
    high: Value


def window(parameter: int) -> Window:
    return Window(Value(ir.I64, f"%low.{parameter}"), Value(ir.I64, f"%high.{parameter}"))


def write(
    convention: Convention,
    gang: Gang,
    gang_bytes: int,
    preamble: list[ir.Instruction],
    regions: list[Region],
    processor: Processor,
) -> str:
    """`preamble` computes, from the frame, the regions' further arguments."""
    writer = Writer()
    _Driver(writer, convention, gang, gang_bytes, regions).write(preamble)
    writer.do(processor.store_fence)
    writer.do("ret void")
    parameters = f"ptr noalias readonly %frame, {_SCRATCH}, ptr {STATUS}, {_FIRST}, {_LAST}"
    return writer.function(f"void @{ENTRY}({parameters}) {processor.attributes}")


class _Driver:
    def __init__(self, writer: Writer, convention: Convention, gang: Gang, gang_bytes: int, regions: list[Region]):
        self._writer, self._convention, self._gang = writer, convention, gang
        self._gang_bytes, self._regions = gang_bytes, regions
        self._order = [gang.axis, *(dimension for dimension in range(3) if dimension != gang.axis)]
        self._stop = writer.name()
        self._arguments: dict[str, Value] = {STATUS: Value(POINTER, STATUS), LOCAL_MEMORY: _SCRATCH}

    def write(self, preamble: list[ir.Instruction]) -> None:
        writer = self._writer
        self._read_frame()
        for step in preamble:
            operands = [self._arguments.get(each.text, each) for each in step.operands]
            self._arguments[step.value.text] = writer.pure(step.type, str(replace(step, name=None, operands=operands)))
        shape = [self._arguments[field(f"shape.{dimension}")] for dimension in range(3)]
        if self._convention.observes_group:
            sizes = [self._arguments[field(f"local_size.{dimension}")] for dimension in range(3)]
            groups = [writer.binary("udiv", items, size) for items, size in zip(shape, sizes, strict=True)]
            with self._tasks(groups, 1) as (group, _):
                self._run_group(dict(enumerate(group)), sizes)
        else:
            with self._tasks([shape[dimension] for dimension in self._order], self._gang.width) as (position, stop):
                self._set("position", dict(zip(self._order, position, strict=True)))
                self._call(self._regions[0], position[0], stop)
        writer.jump(self._stop)
        writer.place(self._stop)

    def _read_frame(self) -> None:
        writer, arguments = self._writer, self._arguments
        for each in self._convention.fields:
            place = writer.offset(_FRAME, each.offset)
            arguments[field(each.name)] = place if each.inline else writer.load(ir.parse_type(each.type), place)
        end = Packer(self._convention).nbytes
        arguments[scratch.BASE.text] = writer.offset(_SCRATCH, writer.load(ir.I64, writer.offset(_FRAME, end)))
        for number, value in enumerate([STREAMING, *chain(*map(window, arrays(self._convention)))], 1):
            arguments[value.text] = writer.load(ir.I64, writer.offset(_FRAME, end + 8 * number))
        arguments[scratch.LANE.text] = ir.integer(ir.I32, 0)
        arguments[TICKET.text] = ir.integer(ir.I64, FINISHED)
        arguments[EXPECTED.text] = ir.integer(ir.I64, STOPPED)
        for name in ("group", "local_id"):
            self._set(name, dict.fromkeys(range(3), _ZERO))

    def _set(self, name: str, values: dict[int, Value]) -> None:
        self._arguments |= {f"%{name}.{dimension}": value for dimension, value in values.items()}

    @contextmanager
    def _tasks(self, extents: list[Value], step: int) -> Iterator[tuple[list[Value], Value]]:
        """Walks the range row by row. Gives the place of every `step`th task, and where its row stops."""
        writer = self._writer
        row = writer.binary("udiv", _FIRST, extents[0])
        left = writer.binary("sub", _LAST, _FIRST)
        x = writer.binary("urem", _FIRST, extents[0])
        state = [left, x, writer.binary("urem", row, extents[1]), writer.binary("udiv", row, extents[1])]
        slots, top, end = [writer.slot(ir.I64) for _ in state], writer.name(), writer.name()
        for value, slot in zip(state, slots, strict=True):
            writer.store(value, slot)
        writer.jump(top)
        writer.place(top)
        left, x, y, z = (writer.load(ir.I64, slot) for slot in slots)
        count = writer.intrinsic(ir.I64, "umin", left, writer.binary("sub", extents[0], x))
        stop = writer.binary("add", x, count)
        with writer.loop(x, stop, step) as index:
            yield [index, y, z], stop
        left, y = writer.binary("sub", left, count), writer.binary("add", y, 1)
        carry = writer.compare("eq", y, extents[1])
        state = [
            left,
            _ZERO,
            writer.select(carry, _ZERO, y),
            writer.binary("add", z, writer.cast("zext", carry, ir.I64)),
        ]
        for value, slot in zip(state, slots, strict=True):
            writer.store(value, slot)
        writer.branch(writer.compare("ne", left, 0), top, end)
        writer.place(end)

    def _run_group(self, group: dict[int, Value], sizes: list[Value]) -> None:
        writer, (axis, middle, outer) = self._writer, self._order
        self._set("group", group)
        corner = [writer.binary("mul", group[dimension], sizes[dimension]) for dimension in range(3)]
        labels, finished = [writer.name() for _ in self._regions], writer.name()
        targets = {
            ticket: label for region, label in zip(self._regions, labels, strict=True) for ticket in region.tickets
        }
        targets[FINISHED] = finished
        first_scratch, scratch_slot = self._arguments[scratch.BASE.text], writer.slot(POINTER)
        ticket_slot = writer.slot(ir.I64)
        writer.store(ir.integer(ir.I64, FINISHED), ticket_slot)
        writer.jump(labels[0])
        for region, label in zip(self._regions, labels, strict=True):
            writer.place(label)
            self._arguments[TICKET.text] = writer.load(ir.I64, ticket_slot)
            writer.store(first_scratch, scratch_slot)
            writer.store(ir.integer(ir.I64, STOPPED), ticket_slot)
            with (
                writer.loop(_ZERO, sizes[outer]) as z,
                writer.loop(_ZERO, sizes[middle]) as y,
                writer.loop(_ZERO, sizes[axis], self._gang.width) as x,
            ):
                ids = {axis: x, middle: y, outer: z}
                self._set("local_id", ids)
                self._set("position", {d: writer.binary("add", corner[d], value) for d, value in ids.items()})
                own = self._arguments[scratch.BASE.text] = writer.load(POINTER, scratch_slot)
                self._arguments[EXPECTED.text] = writer.load(ir.I64, ticket_slot)
                ticket = self._call(region, x, sizes[axis])
                writer.store(ticket, ticket_slot)
                writer.store(writer.offset(own, self._gang_bytes if has_barriers(self._regions) else 0), scratch_slot)
            last, *others = region.outcomes or [FINISHED]
            cases = (f"i64 {each}, label {targets[each]}" for each in others if targets[each] != targets[last])
            writer.do(f"switch {ticket}, label {targets[last]} [{' '.join(cases)}]")
        writer.place(finished)

    def _call(self, region: Region, start: Value, stop: Value) -> Value:
        writer, function = self._writer, region.function
        count = writer.intrinsic(ir.I64, "umin", writer.binary("sub", stop, start), f"i64 {self._gang.width}")
        values = [
            *(self._arguments[argument.name] for argument in function.arguments),
            writer.cast("trunc", count, ir.I32),
        ]
        arguments = ", ".join(map(str, values))
        ticket, onward = writer.value(ir.I64, f"call i64 {function.name}({arguments})"), writer.name()
        writer.branch(writer.compare("ne", ticket, STOPPED), onward, self._stop, likely=True)
        writer.place(onward)
        return ticket

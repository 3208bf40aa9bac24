"""A gang's loads, stores and atomics.

Lanes whose addresses are a small stride apart share one wide access, and the rest gather or scatter. Where the stride
is only likely, the addresses are compared as the kernel runs. Memory that the thread owns may be read in idle lanes,
and written back as it was. An array may be read in idle lanes, and between lanes, as long as that stays within it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Type, Value
from abreast.compiler.ir.types import SIMPLE
from abreast.compiler.targets.host import atomics, operations, pointers
from abreast.compiler.targets.host.aggregates import insertion
from abreast.compiler.targets.host.driver import STREAMING, Window
from abreast.compiler.targets.host.gang import LINE_BYTES
from abreast.compiler.targets.host.guesses import Guesses
from abreast.compiler.targets.host.lanes import Lanes, Leaves
from abreast.compiler.targets.host.opcodes import ATOMICS
from abreast.compiler.targets.host.pointers import LOCAL_MEMORY
from abreast.compiler.targets.host.scratch import BASE
from abreast.compiler.targets.host.spacing import evenly_spaced
from abreast.compiler.targets.host.writer import POINTER, poison, zero
from abreast.compiler.uniformity import Uniformity

_OWNED = frozenset({LOCAL_MEMORY, BASE.text})
_FALSE, _TRUE = Value(ir.I1, "false"), Value(ir.I1, "true")


class Arrays(NamedTuple):
    """What is known of the kernel's arrays, by their roots."""

    windows: dict[str, Window]  # of those that are near
    streamable: set[str]


def find_streamable(function: ir.Function, arrays: set[str]) -> set[str]:
    """Those arrays that are only written, outside loops. If they are large, their stores can pass the cache by."""
    roots, flow = pointers.Roots(function), ir.Flow(function)
    return arrays - {
        root
        for name in flow.order
        for each in flow.blocks[name].instructions
        if each.opcode not in ir.DERIVING and (each.opcode != "store" or name in flow.loop_of)
        for operand in each.operands
        for root in roots.of(operand)
    }


class Memory:
    def __init__(self, lanes: Lanes, function: ir.Function, uniformity: Uniformity, arrays: Arrays) -> None:
        self._lanes, self._arrays, self._spaced = lanes, arrays, evenly_spaced(uniformity)
        self._likely_stride = Guesses(uniformity.lockstep.flow, uniformity).stride
        self._definitions, self._roots = function.definitions(), pointers.Roots(function)
        self._used = function.used()

    def widen(self, instruction: Instruction) -> Leaves:
        lanes = self._lanes
        if instruction.opcode in ATOMICS:
            return atomics.widen(lanes, instruction, instruction.name in self._used)
        pointer, type = pointers.accessed(instruction)
        if instruction.flags or not operations.is_plain(type.scalar):
            return lanes.lane_by_lane(instruction)
        kind = _Load if instruction.opcode == "load" else _Store
        roots, step = self._roots.of(pointer), self._step(pointer)
        spaced = step is not None and step.operands[1].text in self._spaced
        access = kind(lanes, instruction, pointer, type, roots, self._arrays, step, spaced)
        stride, likely = lanes.stride(pointer), self._likely_stride(pointer)
        if stride is not None:
            return access.strided(pointer, stride)
        if likely is None or not (pointers.is_dense(likely, type) or (likely == 0 and kind is _Load)):
            return access.scattered()
        first, matches = access.test_stride(likely)
        return lanes.cases(matches, lambda: access.strided(first, likely), access.scattered)

    def _step(self, pointer: Value) -> Instruction | None:
        """The instruction that makes a pointer of a uniform base and a varying count of bytes."""
        step = self._definitions.get(pointer.text)
        if step is None or step.element_type != ir.I8 or len(step.operands) != 2:
            return None
        return step if self._lanes.stride(step.operands[0]) == 0 else None


class _Span(NamedTuple):
    """One access that covers those of all lanes."""

    start: Value
    type: Type
    places: list[list[int]]  # of each leaf's lanes


@dataclass
class _Access(ABC):
    lanes: Lanes
    instruction: Instruction
    pointer: Value
    type: Type
    roots: set[str]
    arrays: Arrays
    step: Instruction | None
    spaced: bool  # whether the step's offsets are `evenly_spaced`

    @abstractmethod
    def strided(self, first: Value, stride: int) -> Leaves:
        """Given lane 0's address, and that those of the active lanes follow from it."""

    @abstractmethod
    def scattered(self) -> Leaves:
        """Whatever the addresses are."""

    @property
    def owned(self) -> bool:
        return self.roots <= _OWNED

    @property
    def align(self) -> str:
        return f"align {min(self.instruction.alignment or 1, self.type.scalar.size)}"

    @property
    def maskable(self) -> bool:
        processor = self.lanes.processor
        return processor.has_mask_registers or (processor.has_masked_access and self.type.scalar.size >= 4)

    def span(self, first: Value, stride: int) -> _Span:
        size, width = self.type.scalar.size, self.lanes.width
        lowest = min(0, stride * (width - 1))
        places = [[(lane * stride - lowest) // size + leaf for lane in range(width)] for leaf in range(self.type.count)]
        return _Span(self.lanes.offset(first, lowest), ir.vector_type(max(places[-1]) + 1, self.type.scalar), places)

    def wanted(self, span: _Span) -> Value:
        """Whether each element belongs to an active lane."""
        lanes = self.lanes
        owners = {place: lane for leaf in span.places for lane, place in enumerate(leaf)}
        picks = (owners.get(place, lanes.width) for place in range(span.type.count))
        return lanes.truth(lanes.shuffle(lanes.mask, zero(lanes.mask_type), picks))

    def test_stride(self, stride: int) -> tuple[Value, Value]:
        """Lane 0's address, and whether those of the active lanes follow from it."""
        lanes = self.lanes
        if self.step is None:
            numbers = lanes.cast("ptrtoint", lanes.leaves(self.pointer)[0], lanes.wide(ir.I64))
        else:
            numbers = lanes.leaves(self.step.operands[1])[0]
        expected = lanes.binary(
            "add", lanes.splat(lanes.element(numbers, 0)), lanes.steps(numbers.type.element, stride)
        )
        return self.address(0), lanes.holds(lanes.compare("eq", numbers, expected))

    def address(self, lane: int) -> Value:
        lanes = self.lanes
        if (stride := lanes.stride(self.pointer)) is not None:
            return lanes.offset(self.pointer, lane * stride)
        if self.step is None:
            return lanes.element(lanes.leaves(self.pointer)[0], lane)
        base, offsets = self.step.operands
        return lanes.offset(base, lanes.element(lanes.leaves(offsets)[0], lane))

    def each_address(self) -> list[Value]:
        """Given that all lanes are active. To take a lane out of a vector costs more than to add."""
        lanes = self.lanes
        if self.step is None or not self.spaced:
            return [self.address(lane) for lane in range(lanes.width)]
        offsets = lanes.leaves(self.step.operands[1])[0]
        gap = lanes.binary("sub", lanes.element(offsets, 1), lanes.element(offsets, 0))
        found = [self.address(0)]
        while len(found) < lanes.width:
            found.append(lanes.offset(found[-1], gap))
        return found

    def addresses(self, leaf: int) -> str:
        """LLVM finds a gather's base and offsets only if they are put together in the gather's own block."""
        lanes, displacement = self.lanes, leaf * self.type.scalar.size
        if self.step is None:
            each = lanes.offset(lanes.leaves(self.pointer)[0], displacement)
        else:
            base, offsets = self.step.operands
            each = lanes.value(
                lanes.wide(POINTER), f"getelementptr i8, {lanes.offset(base, displacement)}, {lanes.leaves(offsets)[0]}"
            )
        return f"{each.type} {self.align} {each.text}"

    def one_by_one(self) -> Leaves:
        return self.lanes.lane_by_lane(self.instruction)


class _Load(_Access):
    def strided(self, first: Value, stride: int) -> Leaves:
        lanes = self.lanes
        if stride == 0:
            return [lanes.splat(each) for each in lanes.scalars(self._single(first))]
        if not pointers.is_dense(stride, self.type):
            return self.scattered()
        start, type, places = span = self.span(first, stride)

        def leaves(loaded: Value) -> Leaves:
            return [lanes.shuffle(loaded, None, leaf) for leaf in places]

        def whole() -> Leaves:
            return leaves(lanes.value(type, f"load {type}, {start}, {self.align}"))

        def masked() -> Leaves:
            pointer = f"ptr {self.align} {start.text}"
            return leaves(lanes.intrinsic(type, "masked.load", pointer, self.wanted(span), zero(type)))

        if self.owned or lanes.is_full:
            return whole()
        if self.maskable and type.count == lanes.width:
            return masked()
        # A full gang, which is the usual one, need not ask.
        (inside,) = lanes.if_full(lambda: [_TRUE], lambda: [self._lies_in_array(span)])
        return lanes.cases(inside, whole, self._gather if self.maskable and self.type.count == 1 else self.one_by_one)

    def _lies_in_array(self, span: _Span) -> Value:
        """False if that can't be told."""
        lanes, (root, *others) = self.lanes, self.roots
        if others or root not in self.arrays.windows:
            return _FALSE
        low, high = self.arrays.windows[root]
        start, array = (lanes.cast("ptrtoint", each, ir.I64) for each in (span.start, Value(POINTER, root)))
        offset, last = lanes.binary("sub", start, array), lanes.binary("sub", high, span.type.store_size)
        return lanes.binary("and", lanes.compare("sge", offset, low), lanes.compare("sle", offset, last))

    def scattered(self) -> Leaves:
        lanes = self.lanes
        gathers = lanes.processor.has_masked_access and self.type.scalar.size >= 4
        is_regular = self.spaced or lanes.stride(self.pointer) is not None
        # AVX2's gather is no faster than a load for each lane, so it only saves taking the addresses apart.
        pays = self.type.count <= 2 if lanes.processor.has_mask_registers else self.type.count == 1 and not is_regular
        if gathers and pays:
            return self._gather()
        return lanes.if_full(self._unrolled, self._gather if gathers and self.type.count <= 4 else self.one_by_one)

    def _single(self, pointer: Value) -> Value:
        return self.lanes.value(self.type, f"load {self.type}, {pointer}, {self.align}")

    def _gather(self) -> Leaves:
        lanes, type = self.lanes, self.lanes.wide(self.type.scalar)
        truth = lanes.truth(lanes.mask)
        return [
            lanes.intrinsic(type, "masked.gather", self.addresses(leaf), truth, zero(type))
            for leaf in range(self.type.count)
        ]

    def _unrolled(self) -> Leaves:
        lanes, count = self.lanes, self.type.count
        singles = [self._single(address) for address in self.each_address()]
        if self.type.kind == "vector":
            joined = lanes.concatenate(singles)
            return [lanes.shuffle(joined, None, range(leaf, count * lanes.width, count)) for leaf in range(count)]
        whole = poison(lanes.wide(self.type))
        for lane, single in enumerate(singles):
            whole = lanes.pure(whole.type, insertion(whole, single, lane))
        return [whole]


class _Store(_Access):
    def strided(self, first: Value, stride: int) -> Leaves:
        lanes = self.lanes
        if not pointers.is_dense(stride, self.type):
            return self.scattered()
        span = self.span(first, stride)
        if not (self.roots <= self.arrays.streamable and self._is_gapless(span) and span.type.size % LINE_BYTES == 0):
            return self._cached(span)
        misfit = lanes.binary("and", lanes.cast("ptrtoint", span.start, ir.I64), STREAMING)
        suits = lanes.binary("and", lanes.compare("eq", misfit, 0), lanes.all(lanes.mask))
        streamed = f"align {LINE_BYTES}, !nontemporal !{{i32 1}}"
        return lanes.cases(suits, lambda: self._whole(span, streamed), lambda: self._cached(span), likely=None)

    def _is_gapless(self, span: _Span) -> bool:
        return span.type.count == self.lanes.width * self.type.count

    def _cached(self, span: _Span) -> Leaves:
        lanes, gapless = self.lanes, self._is_gapless(span)
        if gapless and lanes.is_full:
            return self._whole(span, self.align)
        if lanes.processor.has_mask_registers:
            return self._masked(span)
        # AVX2's masked store is very slow on some processors, so the rest is ways around it.
        if self.owned:
            # But for `volatile`, LLVM would make a masked store of these.
            old = lanes.value(span.type, f"load volatile {span.type}, {span.start}, {self.align}")
            lanes.do(f"store {lanes.select(self.wanted(span), self._data(span), old)}, {span.start}, {self.align}")
            return []
        if not gapless:
            return self.scattered()
        return lanes.if_full(
            lambda: self._whole(span, self.align), lambda: self._masked(span) if self.maskable else self.one_by_one()
        )

    def _data(self, span: _Span) -> Value:
        sources = {place: number for number, place in enumerate(place for leaf in span.places for place in leaf)}
        return self.lanes.shuffle(self._joined(), None, (sources.get(place, 0) for place in range(span.type.count)))

    def _whole(self, span: _Span, manner: str) -> Leaves:
        self.lanes.do(f"store {self._data(span)}, {span.start}, {manner}")
        return []

    def _masked(self, span: _Span) -> Leaves:
        pointer = f"ptr {self.align} {span.start.text}"
        self.lanes.do(f"call void @llvm.masked.store({self._data(span)}, {pointer}, {self.wanted(span)})")
        return []

    def scattered(self) -> Leaves:
        lanes = self.lanes
        if lanes.stride(self.pointer) == 0:
            return self.one_by_one()
        if lanes.processor.has_mask_registers and self.type.scalar.size >= 4 and self.type.count == 1:
            lanes.do(f"call void @llvm.masked.scatter({self._joined()}, {self.addresses(0)}, {lanes.mask})")
            return []
        return lanes.if_full(self._unrolled, self.one_by_one)

    def _joined(self) -> Value:
        return self.lanes.concatenate(self.lanes.leaves(self.instruction.operands[0]))

    def _unrolled(self) -> Leaves:
        lanes, joined = self.lanes, self._joined()
        count, width = self.type.count, lanes.width
        if count > 1 and count * self.type.scalar.size == 8:  # One shuffle for all, and each is a single number.
            picks = (leaf * width + lane for lane in range(width) for leaf in range(count))
            ordered = lanes.shuffle(joined, None, picks)
            joined = lanes.cast("bitcast", ordered, lanes.wide(SIMPLE["double"]))
        for lane, address in enumerate(self.each_address()):
            places = range(lane, width * count, width)
            single = lanes.element(joined, lane) if joined.type.count == width else lanes.shuffle(joined, None, places)
            lanes.do(f"store {single}, {address}, {self.align}")
        return []

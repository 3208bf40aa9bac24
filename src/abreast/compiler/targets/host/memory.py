"""A gang's loads, stores and atomics.

Lanes whose addresses are a small stride apart share one wide access, and the rest gather or scatter. Where the stride
is only likely, the addresses are compared as the kernel runs. Memory that the thread owns may be read in idle lanes,
and written back as it was. Any other is touched by active lanes alone, but for reading the gaps between them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Type, Value
from abreast.compiler.targets.host import atomics, operations, pointers
from abreast.compiler.targets.host.item import LOCAL_MEMORY
from abreast.compiler.targets.host.lanes import Lanes, Leaves
from abreast.compiler.targets.host.scratch import BASE
from abreast.compiler.targets.host.writer import POINTER, poison, zero
from abreast.compiler.uniformity import Stride

_OWNED = frozenset({LOCAL_MEMORY, BASE.text})


class Memory:
    def __init__(self, lanes: Lanes, function: ir.Function, likely_stride: Callable[[Value], Stride]) -> None:
        self._lanes, self._likely_stride = lanes, likely_stride
        self._definitions, self._roots = function.definitions(), pointers.Roots(function)
        self._used = {operand.text for each in function.instructions() for operand in each.operands}

    def widen(self, instruction: Instruction) -> Leaves:
        lanes = self._lanes
        if instruction.opcode not in ("load", "store"):
            return atomics.widen(lanes, instruction, instruction.name in self._used)
        pointer, type = pointers.accessed(instruction)
        if instruction.flags or not operations.is_plain(type.scalar):
            return lanes.lane_by_lane(instruction)
        kind = _Load if instruction.opcode == "load" else _Store
        access = kind(lanes, instruction, pointer, type, self._roots.of(pointer) <= _OWNED, self._step(pointer))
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


@dataclass
class _Access:
    lanes: Lanes
    instruction: Instruction
    pointer: Value
    type: Type
    owned: bool
    step: Instruction | None

    def strided(self, first: Value, stride: int) -> Leaves:
        raise NotImplementedError

    def scattered(self) -> Leaves:
        raise NotImplementedError

    @property
    def align(self) -> str:
        return f"align {min(self.instruction.alignment or 1, self.type.scalar.size)}"

    @property
    def maskable(self) -> bool:
        processor = self.lanes.processor
        return processor.has_mask_registers or (processor.has_masked_access and self.type.scalar.size >= 4)

    def span(self, first: Value, stride: int) -> tuple[Value, Type, list[list[int]]]:
        """Where one access for all lanes starts, its type, and each leaf's places in it."""
        size, width = self.type.scalar.size, self.lanes.width
        lowest = min(0, stride * (width - 1))
        places = [[(lane * stride - lowest) // size + leaf for lane in range(width)] for leaf in range(self.type.count)]
        return self.lanes.offset(first, lowest), ir.vector_type(max(places[-1]) + 1, self.type.scalar), places

    def spread(self, places: list[list[int]], count: int) -> Value:
        """Whether an active lane wants each element of a span."""
        lanes = self.lanes
        owners = {place: lane for leaf in places for lane, place in enumerate(leaf)}
        picks = (owners.get(place, lanes.width) for place in range(count))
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
        start, type, places = self.span(first, stride)

        def leaves(loaded: Value) -> Leaves:
            return [lanes.shuffle(loaded, None, leaf) for leaf in places]

        def whole() -> Leaves:
            return leaves(lanes.value(type, f"load {type}, {start}, {self.align}"))

        def masked() -> Leaves:
            pointer = f"ptr {self.align} {start.text}"
            return leaves(lanes.intrinsic(type, "masked.load", pointer, self.spread(places, type.count), zero(type)))

        if self.owned or lanes.is_full:
            return whole()
        if self.maskable and type.count == lanes.width:
            return masked()
        return lanes.if_full(whole, self.scattered if self.maskable and self.type.count == 1 else self.one_by_one)

    def scattered(self) -> Leaves:
        lanes = self.lanes
        gathers = lanes.processor.has_masked_access and self.type.scalar.size >= 4
        if (
            gathers
            and self.type.count <= 2
            and (lanes.processor.has_mask_registers or lanes.stride(self.pointer) is None)
        ):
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
        singles = [self._single(self.address(lane)) for lane in range(lanes.width)]
        if self.type.kind == "vector":
            joined = lanes.concatenate(singles)
            return [lanes.shuffle(joined, None, range(leaf, count * lanes.width, count)) for leaf in range(count)]
        whole = poison(lanes.wide(self.type))
        for lane, single in enumerate(singles):
            whole = lanes.pure(whole.type, f"insertelement {whole}, {single}, i32 {lane}")
        return [whole]


class _Store(_Access):
    def strided(self, first: Value, stride: int) -> Leaves:
        lanes = self.lanes
        if not pointers.is_dense(stride, self.type):
            return self.scattered()
        start, type, places = self.span(first, stride)
        gapless = type.count == lanes.width * self.type.count
        sources = {place: number for number, place in enumerate(place for leaf in places for place in leaf)}

        def data() -> Value:
            return lanes.shuffle(self._joined(), None, (sources.get(place, 0) for place in range(type.count)))

        def whole() -> Leaves:
            lanes.do(f"store {data()}, {start}, {self.align}")
            return []

        def masked() -> Leaves:
            lanes.do(
                f"call void @llvm.masked.store({data()}, ptr {self.align} {start.text}, {self.spread(places, type.count)})"
            )
            return []

        if gapless and lanes.is_full:
            return whole()
        if lanes.processor.has_mask_registers:
            return masked()
        # AVX2's masked store is very slow on some processors.
        if self.owned:
            # Volatile, or LLVM would make a masked store of this.
            old = lanes.value(type, f"load volatile {type}, {start}, {self.align}")
            lanes.do(f"store {lanes.select(self.spread(places, type.count), data(), old)}, {start}, {self.align}")
            return []
        return lanes.if_full(whole, masked if self.maskable else self.one_by_one) if gapless else self.scattered()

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
        for lane in range(lanes.width):
            places = range(lane, lanes.width * self.type.count, lanes.width)
            single = lanes.shuffle(joined, None, places) if self.type.kind == "vector" else lanes.element(joined, lane)
            lanes.do(f"store {single}, {self.address(lane)}, {self.align}")
        return []

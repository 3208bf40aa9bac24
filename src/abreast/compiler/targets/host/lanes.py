"""How a gang holds the values of its items, and which of its lanes are active.

A value with a stride stays one scalar under its own name: that of lane 0, whether or not lane 0 is active. A varying
value is a list of *leaves*, a vector of lanes for each scalar in it, so a `float4` is four. Without mask registers,
a leaf of `i1` is a vector of 0 and -1 in 32 bits, since LLVM would pack and unpack it at every branch.

Code runs only while some lane is active. Idle lanes hold anything, and must not trap or touch memory.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Type, Value
from abreast.compiler.targets.host.aggregates import extraction, insertion, is_aggregate, leaf_types, member_types
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.writer import Writer, poison, vector, zero
from abreast.compiler.uniformity import Uniformity

Leaves = list[Value]


def _as_it_is(instruction: Instruction) -> list[str]:
    return [str(instruction)]


class Lanes(Writer):
    def __init__(self, width: int, processor: Processor, uniformity: Uniformity) -> None:
        super().__init__()
        self.width, self.processor, self.stride = width, processor, uniformity.stride
        self.mask_type = self.wide(ir.I1 if processor.has_mask_registers else ir.I32)
        self.everyone = Value(self.mask_type, f"splat ({self.mask_type.element} -1)")
        self.mask = self.everyone  # the active lanes
        self.varying: dict[str, Leaves] = {}
        self.put_off: dict[str, Callable[[], Leaves]] = {}  # varying values that are made where they are used
        self._shelves: defaultdict[Type, list[Value]] = defaultdict(list)
        self._shelves_taken = Counter[Type]()

    def wide(self, scalar: Type) -> Type:
        return ir.vector_type(self.width, scalar)

    def held(self, scalar: Type) -> Type:
        return self.mask_type if scalar == ir.I1 else self.wide(scalar)

    def splat(self, scalar: Value) -> Value:
        type = self.wide(scalar.type)
        if not scalar.is_local:
            return Value(type, f"splat ({scalar})")
        first = self.pure(type, f"insertelement {poison(type)}, {scalar}, i32 0")
        return self.pure(type, f"shufflevector {first}, {poison(type)}, {zero(self.wide(ir.I32))}")

    def steps(self, type: Type, stride: int) -> Value:
        return vector(type, (lane * stride for lane in range(self.width)))

    def leaves(self, value: Value) -> Leaves:
        """As they are held. A value with a stride is spread where it is used, which keeps it out of registers."""
        stride = self.stride(value)
        if stride is None:
            return self.put_off[value.text]() if value.text in self.put_off else self.varying[value.text]
        if stride and value.type.kind == "pointer":
            return [self.offset(value, self.steps(ir.I64, stride))]
        if stride:
            return [self.binary("add", self.splat(value), self.steps(value.type, stride))]
        held = (
            self.cast("sext", each, self.mask_type.element) if each.type == ir.I1 else each
            for each in self.scalars(value)
        )
        return [self.splat(each) for each in held]

    def operands(self, value: Value) -> Leaves:
        """With the types that LLVM's instructions take."""
        pairs = zip(self.leaves(value), leaf_types(value.type), strict=True)
        return [self.truth(leaf) if type == ir.I1 else leaf for leaf, type in pairs]

    def define(self, instruction: Instruction, leaves: Leaves) -> None:
        if instruction.name is not None:
            self.varying[instruction.name] = [
                self.as_mask(leaf) if leaf.type.element == ir.I1 else leaf for leaf in leaves
            ]

    def scalars(self, value: Value) -> Iterator[Value]:
        """Takes apart one item's value."""
        if not is_aggregate(value.type):
            yield value
            return
        for index, type in enumerate(member_types(value.type)):
            member = value.elements[index] if value.elements else self.pure(type, extraction(value, index))
            yield from self.scalars(member)

    def _assemble(self, type: Type, scalars: Iterator[Value]) -> Value:
        if not is_aggregate(type):
            return next(scalars)
        whole = poison(type)
        for index, member in enumerate(member_types(type)):
            whole = self.pure(type, insertion(whole, self._assemble(member, scalars), index))
        return whole

    # Masks

    def as_mask(self, truth: Value) -> Value:
        return self.cast("sext", truth, self.mask_type)

    def truth(self, mask: Value) -> Value:
        return mask if mask.type.element == ir.I1 else self.compare("slt", mask, 0)

    def invert(self, mask: Value) -> Value:
        return self.binary("xor", mask, self.everyone)

    def active(self, mask: Value) -> Value:
        """The active lanes among these."""
        return mask if self.is_full else self.binary("and", self.mask, mask)

    @property
    def is_full(self) -> bool:
        """Whether every lane is known to be active."""
        return self.mask == self.everyone

    def any(self, mask: Value) -> Value:
        return self.compare("ne", self._bits(self._fold("or", mask)), 0)

    def all(self, mask: Value) -> Value:
        return self.compare("eq", self._bits(self._fold("and", mask)), -1)

    def holds(self, truth: Value) -> Value:
        """Whether it is true in every active lane."""
        mask = self.as_mask(truth)
        return self.all(mask if self.is_full else self.binary("or", mask, self.invert(self.mask)))

    def blend(self, mask: Value, chosen: Value, otherwise: Value) -> Value:
        return chosen if mask == self.everyone else self.select(self.truth(mask), chosen, otherwise)

    def _fold(self, opcode: str, mask: Value) -> Value:
        while (count := mask.type.count) > self.processor.lanes:
            halves = (self.shuffle(mask, None, range(start, start + count // 2)) for start in (0, count // 2))
            mask = self.binary(opcode, *halves)
        return mask

    def _bits(self, mask: Value) -> Value:
        return self.cast("bitcast", self.truth(mask), ir.int_type(mask.type.count))

    # Two ways to one result

    def cases(
        self, condition: Value, usual: Callable[[], Leaves], otherwise: Callable[[], Leaves], likely: bool | None = True
    ) -> Leaves:
        end = self.name()
        with self.fork(condition, likely) as start_other:
            leaves = usual()
            slots = [self.slot(leaf.type) for leaf in leaves]
            self._keep(leaves, slots, end)
            start_other()
            self._keep(otherwise(), slots, end)
        self.resume(end)
        return [self.load(leaf.type, slot) for leaf, slot in zip(leaves, slots, strict=True)]

    def if_full(self, whole: Callable[[], Leaves], partial: Callable[[], Leaves]) -> Leaves:
        return whole() if self.is_full else self.cases(self.all(self.mask), whole, partial)

    def _keep(self, leaves: Leaves, slots: list[Value], end: str) -> None:
        for leaf, slot in zip(leaves, slots, strict=True):
            self.store(leaf, slot)
        self.jump(end)

    # One lane at a time

    def lane_by_lane(self, instruction: Instruction, spell: Callable[[Instruction], list[str]] = _as_it_is) -> Leaves:
        """Runs any instruction as it is, for each active lane in turn. A loop keeps the code small."""
        shelves = {
            each: [self._shelve(leaf) for leaf in self.operands(each)]
            for each in instruction.operands
            if self.stride(each) is None
        }
        types = leaf_types(instruction.type) if instruction.name else []
        results = [self._shelf(self.wide(_addressable(type))) for type in types]
        bits = ir.int_type(self.width)
        left, top, end = self.slot(bits), self.name(), self.name()
        self.store(self._bits(self.mask), left)
        self.jump(top)
        self.resume(top)
        remaining = self.load(bits, left)
        lane = self.resize(self.intrinsic(bits, "cttz", remaining, "i1 true"), ir.I64)
        operands = [self._of_lane(each, lane, shelves.get(each)) for each in instruction.operands]
        single = replace(instruction, name=instruction.name and self.name(), operands=operands, tail="")
        for line in spell(single):
            self.do(line)
        for scalar, shelf in zip(self.scalars(single.value) if types else (), results, strict=True):
            scalar = self.resize(scalar, _addressable(scalar.type))
            self.store(scalar, self._on_shelf(shelf, scalar.type, lane))
        remaining = self.binary("and", remaining, self.binary("sub", remaining, 1))
        self.store(remaining, left)
        self.branch(self.compare("ne", remaining, 0), top, end)
        self.resume(end)
        loaded = (self.load(self.wide(_addressable(type)), shelf) for type, shelf in zip(types, results, strict=True))
        leaves = [self.resize(leaf, self.wide(type)) for leaf, type in zip(loaded, types, strict=True)]
        self._shelves_taken.clear()
        return leaves

    def resize(self, value: Value, type: Type, how: str = "zext") -> Value:
        return self.cast(how if type.scalar.bits > value.type.scalar.bits else "trunc", value, type)

    def _shelf(self, type: Type) -> Value:
        """Room on the stack for a leaf. Every loop uses the same few."""
        shelves = self._shelves[type]
        if self._shelves_taken[type] == len(shelves):
            shelves.append(self.slot(type))
        self._shelves_taken[type] += 1
        return shelves[self._shelves_taken[type] - 1]

    def _shelve(self, leaf: Value) -> Value:
        leaf = self.resize(leaf, self.wide(_addressable(leaf.type.element)))
        shelf = self._shelf(leaf.type)
        self.store(leaf, shelf)
        return shelf

    def _on_shelf(self, shelf: Value, type: Type, lane: Value) -> Value:
        return self.pure(shelf.type, f"getelementptr {type}, {shelf}, {lane}")

    def _of_lane(self, value: Value, lane: Value, shelves: list[Value] | None) -> Value:
        if shelves is not None:
            pairs = (
                (type, _addressable(type), shelf) for type, shelf in zip(leaf_types(value.type), shelves, strict=True)
            )
            scalars = (
                self.resize(self.load(kept, self._on_shelf(shelf, kept, lane)), type) for type, kept, shelf in pairs
            )
            return self._assemble(value.type, scalars)
        stride = self.stride(value)
        if not stride:
            return value
        if value.type.kind == "pointer":
            return self.offset(value, self.binary("mul", lane, stride))
        return self.binary("add", value, self.binary("mul", self.resize(lane, value.type), stride))


def _addressable(type: Type) -> Type:
    """LLVM packs a vector of integers of any other width."""
    return ir.int_type(max(8, 1 << (type.bits - 1).bit_length())) if type.kind == "int" else type

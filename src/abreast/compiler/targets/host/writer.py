"""Writes the text of a new function, from top to bottom.

What changes as the function runs is kept in *slots*, which LLVM turns into phis afterwards.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest

from abreast.compiler import ir
from abreast.compiler.ir import Type, Value

POINTER = ir.pointer_type()


class Writer:
    def __init__(self) -> None:
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._made = 0
        self._known: dict[str, Value] = {}  # what `pure` has made, of that which dominates the next line

    def function(self, head: str) -> str:
        return "\n".join([f"define {head} {{", *self._slots, *self._lines, "}\n"])

    def name(self) -> str:
        self._made += 1
        return f"%w.{self._made}"

    def do(self, text: str) -> None:
        self._lines.append(text)

    def value(self, type: Type, text: str) -> Value:
        value = Value(type, self.name())
        self._lines.append(f"{value.text} = {text}")
        return value

    def pure(self, type: Type, text: str) -> Value:
        """For an instruction that depends on its operands alone, and so is never needed twice."""
        if text not in self._known:
            self._known[text] = self.value(type, text)
        return self._known[text]

    def binary(self, opcode: str, left: Value, right: Value | int) -> Value:
        return self.pure(left.type, f"{opcode} {left}, {_operand(left.type, right)}")

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        return self.pure(like(left.type, ir.I1), f"icmp {predicate} {left}, {_operand(left.type, right)}")

    def cast(self, opcode: str, value: Value, type: Type) -> Value:
        return value if value.type == type else self.pure(type, f"{opcode} {value} to {type}")

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.pure(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def intrinsic(self, type: Type, name: str, *arguments: Value | str) -> Value:
        """LLVM works out the suffix for the types, and the declaration."""
        return self.value(type, f"call {type} @llvm.{name}({', '.join(map(str, arguments))})")

    def shuffle(self, first: Value, second: Value | None, picks: Iterable[int]) -> Value:
        picks = list(picks)
        if picks == list(range(first.type.count)):
            return first
        indices = vector(ir.I32, picks)
        type = ir.vector_type(indices.type.count, first.type.element)
        return self.pure(type, f"shufflevector {first}, {second or poison(first.type)}, {indices}")

    def element(self, values: Value, index: int) -> Value:
        return self.pure(values.type.element, f"extractelement {values}, i32 {index}")

    def concatenate(self, parts: list[Value]) -> Value:
        """Of vectors of one type. The result may have spare elements at its end."""
        while len(parts) > 1:
            pairs = zip_longest(parts[::2], parts[1::2])
            parts = [self.shuffle(first, second, range(2 * first.type.count)) for first, second in pairs]
        return parts[0]

    def offset(self, pointer: Value, nbytes: Value | int) -> Value:
        if nbytes == 0:
            return pointer
        distance = ir.integer(ir.I64, nbytes) if isinstance(nbytes, int) else nbytes
        type = like(distance.type, POINTER) if distance.type.kind == "vector" else pointer.type
        return self.pure(type, f"getelementptr i8, {pointer}, {distance}")

    def slot(self, type: Type, initial: Value | None = None) -> Value:
        """It holds `initial` from the start of the function."""
        slot = Value(POINTER, self.name())
        self._slots.append(f"{slot.text} = alloca {type}, {_align(type)}")
        if initial is not None:
            self._slots.append(f"store {initial}, {slot}, {_align(type)}")
        return slot

    def load(self, type: Type, pointer: Value) -> Value:
        return self.value(type, f"load {type}, {pointer}, {_align(type)}")

    def store(self, value: Value, pointer: Value) -> None:
        self.do(f"store {value}, {pointer}, {_align(value.type)}")

    def place(self, label: str) -> None:
        self._lines.append(f"{label[1:]}:")
        self._known = {}

    def jump(self, label: str) -> None:
        self.do(f"br label {label}")

    def branch(self, condition: Value, then: str, otherwise: str, likely: bool | None = None) -> None:
        weights = {None: "", True: "i32 2000, i32 1", False: "i32 1, i32 2000"}[likely]
        hint = weights and f', !prof !{{!"branch_weights", {weights}}}'
        self.do(f"br {condition}, label {then}, label {otherwise}{hint}")

    @contextmanager
    def fork(self, condition: Value, likely: bool | None = None) -> Iterator[Callable[[], None]]:
        """The body runs if the condition holds. Calling what this gives starts the other case. Each must end itself."""
        known, then, otherwise = self._known, self.name(), self.name()

        def enter(label: str) -> None:
            self.place(label)
            self._known = dict(known)

        self.branch(condition, then, otherwise, likely)
        enter(then)
        yield lambda: enter(otherwise)
        self._known = known

    def resume(self, label: str) -> None:
        """Places a block that everything known so far dominates, such as the end of a `fork`."""
        self._lines.append(f"{label[1:]}:")

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Runs the body at least once."""
        counter, top, end = self.slot(start.type), self.name(), self.name()
        self.store(start, counter)
        self.jump(top)
        self.place(top)
        index = self.load(start.type, counter)
        yield index
        following = self.binary("add nuw", index, step)
        self.store(following, counter)
        self.branch(self.compare("ult", following, stop), top, end)
        self.place(end)


def like(shape: Type, scalar: Type) -> Type:
    return ir.vector_type(shape.count, scalar) if shape.kind == "vector" else scalar


def poison(type: Type) -> Value:
    return Value(type, "poison")


def zero(type: Type) -> Value:
    return Value(type, "zeroinitializer")


def wrapped(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def vector(element: Type, numbers: Iterable[int]) -> Value:
    elements = [f"{element} {wrapped(number, element.bits)}" for number in numbers]
    return Value(ir.vector_type(len(elements), element), f"<{', '.join(elements)}>")


def _operand(type: Type, operand: Value | int) -> str:
    if isinstance(operand, Value):
        return operand.text
    return f"splat ({type.element} {operand})" if type.kind == "vector" else str(operand)


def _align(type: Type) -> str:
    """LLVM would align a vector to its whole size, however many registers it fills."""
    return f"align {min(type.alignment, 64)}"

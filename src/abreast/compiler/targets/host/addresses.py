"""Rewrites each address that differs between items as a uniform *anchor* and a 32-bit offset.

Kernels narrow their indices to 32 bits and widen them again, so in 64 bits an index could jump between two
neighbouring items. But an access that stays within 2 GiB of its anchor is settled by the low 32 bits of its address,
and in those the narrowing does nothing. So strides show without a test as the kernel runs, and gathers get narrow
offsets. Bounds checks still see the true address.
"""

from collections.abc import Mapping
from typing import NamedTuple

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Value
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.targets.host import pointers
from abreast.compiler.targets.host.opcodes import ACCESSES
from abreast.compiler.targets.host.private import Arrays
from abreast.compiler.targets.host.writer import wrapped
from abreast.compiler.uniformity import Uniformity

_LONGEST_DISPLACEMENT = 1 << 24


class Offset(NamedTuple):
    """A sum modulo 2**32. The constant is kept apart, so that neighbouring accesses can share a register."""

    variable: Value | None = None
    constant: int = 0


def narrow(editor: Editor, uniformity: Uniformity, lows: Mapping[str, Value | None], arrays: Arrays) -> None:
    """`lows` has the pointer arguments that are near enough, each with where its bytes start, if not at 0."""
    _Narrower(editor, uniformity, lows, arrays).run()
    _remove_dead(editor.function)


class _Narrower:
    """Works out the low bits of every integer and pointer, in order. Most turn out not to be needed."""

    def __init__(self, editor: Editor, uniformity: Uniformity, lows: Mapping[str, Value | None], arrays: Arrays):
        self._editor, self._uniformity, self._lows, self._arrays = editor, uniformity, lows, arrays
        self._roots, self._definitions = pointers.Roots(editor.function), editor.function.definitions()
        self._offsets: dict[str, Offset] = {}
        self._anchors: dict[str, Value] = {}
        self._high: dict[str, Offset] = {}  # of a 64-bit value whose low half is zero
        self._zeros: dict[str, int] = {}  # how many of a value's lowest bits are known to be zero
        self._made: dict[str, Value] = {}  # in this block
        self._phis: list[tuple[Instruction, Instruction, Instruction | None]] = []

    def run(self) -> None:
        editor, flow = self._editor, self._uniformity.lockstep.flow
        for argument in editor.function.arguments:
            self._argument(argument.value)
        for name in flow.order:
            block, self._made = flow.blocks[name], {}
            for instruction in block.instructions:
                self._visit(instruction)
            block.instructions = editor.take()
        for original, offset, anchor in self._phis:
            for value, source in zip(original.operands, original.labels, strict=True):
                self._made = {}
                # A switch may name a block twice, and a phi must then give it one value.
                seen = original.labels.index(source)
                offset.operands.append(
                    offset.operands[seen] if seen < len(offset.operands) else self._sum(self._low(value))
                )
                flow.blocks[source].instructions[-1:-1] = editor.take()
                if anchor is not None:
                    anchor.operands.append(self._anchor(value))

    def _argument(self, value: Value) -> None:
        if value.type == ir.I64:
            self._offsets[value.text] = Offset(self._make(f"trunc {value} to i32"))
        elif low := self._lows.get(value.text):
            self._anchors[value.text] = self._make(f"getelementptr i8, {value}, {low}")
            self._offsets[value.text] = self._scale(self._low(low), -1)

    def _visit(self, instruction: Instruction) -> None:
        if instruction.opcode == "alloca":
            self._anchors[instruction.value.text], start = self._arrays.replace(self._editor, instruction)
            self._offsets[instruction.value.text] = Offset(start)
            return
        if instruction.opcode not in ACCESSES or not self._redirect(instruction):
            self._editor.add(instruction)
        name = instruction.name
        if name and instruction.type.kind == "pointer" and instruction.opcode in ir.DERIVING:
            if self._is_near(instruction.value):
                self._derive(instruction)
        elif name and instruction.type in (ir.I32, ir.I64):
            self._offsets[name] = self._integer(instruction) or self._opaque(instruction.value)

    def _redirect(self, access: Instruction) -> bool:
        """Says whether it has replaced the access altogether."""
        pointer, _ = pointers.accessed(access)
        if self._uniformity.stride(pointer) == 0 or not self._is_near(pointer):
            return False
        variable, constant = self._low(pointer)
        if self._arrays.is_interleaved(self._roots.of(pointer)):
            root = next(iter(self._roots.of(pointer)))
            self._arrays.access(self._editor, access, root, self._sum(Offset(variable, constant)))
            return True
        anchor = self._anchor(pointer)
        if variable is not None and 0 < abs(constant) < _LONGEST_DISPLACEMENT:
            anchor, constant = self._editor.value(f"getelementptr i8, {anchor}, i64 {constant}"), 0
        offset = self._sum(Offset(variable, constant))
        access.operands[access.opcode == "store"] = self._editor.value(f"getelementptr i8, {anchor}, {offset}")
        return False

    def _is_near(self, pointer: Value) -> bool:
        roots = self._roots.of(pointer)
        return roots != {"null"} and all(root in self._lows or root[0] != "%" or root in self._arrays for root in roots)

    def _anchor(self, pointer: Value) -> Value:
        return self._anchors.get(pointer.text, pointer)

    def _derive(self, step: Instruction) -> None:
        name, sources = step.value.text, [each for each in step.operands if each.type.kind == "pointer"]
        root, *other_roots = self._roots.of(step.value)
        self._anchors[name] = self._anchor(Value(step.type, root))
        if step.opcode == "phi":
            self._offsets[name] = self._phi(step, bool(other_roots))
        elif step.opcode == "select":
            self._offsets[name] = self._choice(step)
            if other_roots:
                anchors = ", ".join(str(self._anchor(each)) for each in sources)
                self._anchors[name] = self._make(f"select {step.operands[0]}, {anchors}")
        else:
            self._anchors[name], offset = self._anchor(sources[0]), self._low(sources[0])
            type = ir.array_type(0, step.element_type or ir.I8)
            for index in step.operands[1:]:
                if type.kind == "struct":
                    term, type = Offset(None, type.offsets[index.integer or 0]), type.member(index.integer or 0)
                else:
                    term, type = self._scale(self._low(index), type.element.size), type.element
                offset = self._add(offset, term)
            self._offsets[name] = offset

    def _phi(self, original: Instruction, with_anchor: bool = False) -> Offset:
        offset = Instruction("phi", self._editor.name(), ir.I32, labels=original.labels.copy())
        anchor = (
            Instruction("phi", self._editor.name(), original.type, labels=original.labels.copy())
            if with_anchor
            else None
        )
        self._editor.add(offset)
        if anchor is not None:
            self._editor.add(anchor)
            self._anchors[original.value.text] = anchor.value
        self._phis.append((original, offset, anchor))
        return Offset(offset.value)

    def _choice(self, select: Instruction) -> Offset:
        condition, *ways = select.operands
        return Offset(self._make(f"select {condition}, {', '.join(str(self._sum(self._low(each))) for each in ways)}"))

    def _integer(self, instruction: Instruction) -> Offset | None:
        opcode, operands, name = instruction.opcode, instruction.operands, instruction.value.text
        if opcode in ("sext", "zext", "trunc") and operands[0].type in (ir.I32, ir.I64):
            self._zeros[name] = self._zeros.get(operands[0].text, 0)
            return self._low(operands[0])
        if opcode in ("sext", "zext") and operands[0].type.bits < 32:
            return Offset(self._make(f"{opcode} {operands[0]} to i32"))
        if opcode in ("phi", "select") and instruction.type == ir.I64:
            return self._phi(instruction) if opcode == "phi" else self._choice(instruction)
        if opcode not in ("add", "sub", "mul", "shl", "and", "or", "xor", "lshr", "ashr"):
            return None
        if opcode == "or" and "disjoint" in instruction.flags:
            opcode = "add"
        constant, left = operands[1].integer, operands[0].text
        if opcode in ("lshr", "ashr"):  # LLVM widens 32 bits by shifting them up and down again.
            shifts_down = left in self._high and constant is not None and 0 <= constant <= 32
            return self._scale(self._high[left], 1 << 32 - (constant or 0)) if shifts_down else None
        if opcode == "shl":
            if constant is None or not 0 <= constant < instruction.type.bits:
                return None
            opcode, constant = "mul", 1 << constant
        self._track_low_zeros(name, opcode, operands, constant)
        first, second = self._low(operands[0]), self._low(operands[1])
        if opcode in ("add", "sub"):
            return self._add(first, second if opcode == "add" else self._scale(second, -1))
        if opcode == "mul" and constant is not None:
            return self._scale(first, constant)
        if opcode == "and" and constant is not None and ~constant % 2**32 < 1 << self._zeros.get(left, 0):
            return first
        if instruction.type == ir.I32:
            return None
        return Offset(self._make(f"{opcode} {self._sum(first)}, {self._sum(second).text}"))

    def _track_low_zeros(self, name: str, opcode: str, operands: list[Value], constant: int | None) -> None:
        zeros = [self._zeros.get(operands[0].text, 0), self._zeros.get(operands[1].text, 0)]
        highs = [self._high.get(each.text) for each in operands]
        if constant:
            zeros[1] = (constant & -constant).bit_length() - 1
            highs[1] = Offset(None, wrapped(constant >> 32, 32)) if zeros[1] >= 32 else None
        if opcode == "mul":
            self._zeros[name] = sum(zeros)
            if constant and zeros[1] >= 32:
                self._high[name] = self._scale(self._low(operands[0]), constant >> 32)
            elif highs[0] and constant:
                self._high[name] = self._scale(highs[0], constant)
            elif not constant and any(highs):
                high, other = (highs[0], operands[1]) if highs[0] else (highs[1] or Offset(), operands[0])
                self._high[name] = Offset(self._make(f"mul {self._sum(high)}, {self._sum(self._low(other)).text}"))
        elif opcode in ("add", "sub"):
            self._zeros[name] = min(zeros)
            if highs[0] and highs[1]:
                self._high[name] = self._add(highs[0], highs[1] if opcode == "add" else self._scale(highs[1], -1))

    def _low(self, value: Value) -> Offset:
        if value.text in self._offsets:
            return self._offsets[value.text]
        if value.type.kind == "pointer":
            return Offset()
        return self._opaque(value) if value.integer is None else Offset(None, wrapped(value.integer, 32))

    def _opaque(self, value: Value) -> Offset:
        if value.type == ir.I32:
            return Offset(value)
        return Offset(self._make(f"{'trunc' if value.type.bits > 32 else 'sext'} {value} to i32"))

    def _add(self, left: Offset, right: Offset) -> Offset:
        both = left.variable and right.variable and self._make(f"add {left.variable}, {right.variable.text}")
        return Offset(both or left.variable or right.variable, wrapped(left.constant + right.constant, 32))

    def _scale(self, offset: Offset, factor: int) -> Offset:
        variable, factor = offset.variable, wrapped(factor, 32)
        if variable is not None and factor != 1:
            variable = self._make(f"mul {variable}, {factor}") if factor else None
        return Offset(variable, wrapped(offset.constant * factor, 32))

    def _sum(self, offset: Offset) -> Value:
        if offset.variable is None:
            return ir.integer(ir.I32, offset.constant)
        return self._make(f"add {offset.variable}, {offset.constant}") if offset.constant else offset.variable

    def _make(self, text: str) -> Value:
        if text not in self._made:
            self._made[text] = self._editor.value(text)
        return self._made[text]


def _remove_dead(function: ir.Function) -> None:
    effects = (each for each in function.instructions() if not each.name or each.opcode in ACCESSES or each.callee)
    live = function.needed_by(effects)
    for block in function.blocks:
        # A phi's 32-bit twin may have been made after something that is no phi.
        kept = [each for each in block.instructions if each in live]
        block.instructions = sorted(kept, key=lambda each: each.opcode != "phi")

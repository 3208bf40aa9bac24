"""Finds what each iteration adds to a loop variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from abreast.compiler import ir
from abreast.compiler.addresses.graph import Loop, Node

if TYPE_CHECKING:
    from abreast.compiler.addresses.values import Values

_MOST_INSTRUCTIONS = 24  # that are looked at between a variable and its next value


class Step(NamedTuple):
    amount: Node
    bits: int  # how many low bits it holds in: an `int` may be kept in 64 bits, and narrowed at each use


class Induction:
    def __init__(self, values: Values, phi: ir.Instruction, loop: Loop) -> None:
        self._values, self._phi, self._loop = values, phi, loop
        self._budget = _MOST_INSTRUCTIONS

    def step(self, alternatives: Sequence[ir.Value]) -> Step | None:
        """From the variable to whichever of these, if nothing but additions and casts lies between."""
        steps = [step for value in alternatives if (step := self._step_to(value))]
        if len(steps) < len(alternatives):
            return None
        graph = self._values.graph
        return Step(graph.choice([(graph.unknown(1), step.amount) for step in steps]), min(s.bits for s in steps))

    def _step_to(self, value: ir.Value) -> Step | None:
        values, bits = self._values, self._phi.type.bits
        if value.text == self._phi.name:
            return Step(values.graph.constant(0, bits), bits)
        self._budget -= 1
        if self._budget < 0 or value.text not in values.definitions:
            return None
        instruction, block = values.definitions[value.text]
        opcode, operands = instruction.opcode, instruction.operands
        if not values.mask(block) & self._loop.bit or instruction.type.kind == "vector":
            return None
        if opcode == "select" or (opcode == "phi" and block not in values.loops):
            return self.step(operands[1:] if opcode == "select" else operands)
        if kept := self._low_bits(instruction):
            step = self._step_to(kept[0])
            return step and Step(step.amount, min(step.bits, kept[1]))
        adds = opcode == "add" or (opcode == "or" and "disjoint" in instruction.flags)
        for position in (0, 1) if adds else (0,) if opcode in ("sub", "getelementptr") else ():
            if step := self._step_to(operands[position]):
                is_pointer = opcode == "getelementptr"
                addend = values.displacement(instruction, 0) if is_pointer else values.node(operands[1 - position])
                addend = values.graph.resize(addend, bits, signed=True)
                return Step(
                    values.graph.make("sub" if opcode == "sub" else "add", bits, step.amount, addend), step.bits
                )
        return None

    def _low_bits(self, instruction: ir.Instruction) -> tuple[ir.Value, int] | None:
        """An operand whose low bits the instruction passes on, and how many."""
        opcode, operands, bits = instruction.opcode, instruction.operands, instruction.type.bits
        if opcode in ("trunc", "zext", "sext", "freeze"):
            return operands[0], min(bits, operands[0].type.bits)
        number = operands[1].integer if opcode in ("and", "ashr") else None
        if number is None or number <= 0:
            return None
        if opcode == "and":
            return (operands[0], number.bit_length()) if number & (number + 1) == 0 else None
        shift, _ = self._values.definitions.get(operands[0].text, (None, ""))
        if shift and shift.opcode == "shl" and shift.operands[1].integer == number:
            return shift.operands[0], bits - number
        return None


def constant_range(node: Node) -> tuple[int, int] | None:
    """The least and the greatest value of a small sum of choices between constants."""
    budget = 4 * _MOST_INSTRUCTIONS

    def visit(node: Node) -> tuple[int, int] | None:
        nonlocal budget
        budget -= 1
        if node.operation == "constant":
            return node.detail, node.detail
        if budget < 0 or node.operation not in ("add", "sub", "choice"):
            return None
        operands = node.operands[1::2] if node.operation == "choice" else node.operands
        ranges = [each for operand in operands if (each := visit(operand))]
        if len(ranges) < len(operands):
            return None
        if node.operation == "choice":
            return min(least for least, _ in ranges), max(greatest for _, greatest in ranges)
        (a, b), (c, d) = ranges
        return (a + c, b + d) if node.operation == "add" else (a - d, b - c)

    return visit(node)

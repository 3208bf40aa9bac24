"""Strides that values usually have, though nothing proves it. A gang that acts on one checks it first.

A clamped coordinate is consecutive except at the edge, and `i / width` is the same except where a row ends.
"""

from abreast.compiler import ir
from abreast.compiler.targets.host.opcodes import LIMITS
from abreast.compiler.uniformity import Stride, Uniformity, linear

_SHORTEST_PERIOD = 32  # a pattern that repeats sooner would break in most gangs


class Guesses:
    def __init__(self, flow: ir.Flow, uniformity: Uniformity) -> None:
        self._proved = uniformity.stride
        self._guessed: dict[str, Stride] = {}
        for name in flow.order:
            for instruction in flow.blocks[name].instructions:
                if instruction.name and self._proved(instruction.value) is None:
                    self._guessed[instruction.name] = self._guess(instruction)

    def stride(self, value: ir.Value) -> Stride:
        return self._guessed.get(value.text, self._proved(value))

    def _guess(self, instruction: ir.Instruction) -> Stride:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "alloca":  # as if interleaved, so that one index for all means one access for all
            return 0
        if opcode == "phi":  # A loop is taken to keep the stride that it starts with.
            operands = [each for each in operands if each.text in self._guessed or self._proved(each) is not None]
        strides = [self.stride(each) for each in (operands[1:] if opcode == "select" else operands)]
        known = [stride for stride in strides if stride is not None]
        if len(known) < len(strides) or not known or instruction.type.kind not in ("int", "pointer"):
            return None
        if opcode in ("phi", "select") or instruction.callee.startswith(LIMITS):
            return max(known, key=abs) if any(known) or opcode != "phi" else None
        if opcode in ("load", "call", "atomicrmw", "icmp") or (opcode == "trunc" and instruction.type == ir.I1):
            return None
        if not any(known):
            return 0
        if opcode in ("sext", "zext"):
            return known[0]
        if opcode in ("and", "or", "xor") and known[0] == 0:
            known, operands = known[::-1], operands[::-1]
        if known[1:] == [0] and (periodic := _periodic(opcode, known[0], operands[1].integer)) is not None:
            return periodic
        return linear(instruction, known)


def _periodic(opcode: str, stride: int, constant: int | None) -> Stride:
    is_long = constant is None or abs(constant) >= (_SHORTEST_PERIOD - 1) * abs(stride)
    if opcode in ("urem", "srem") and is_long:
        return stride
    if opcode in ("udiv", "sdiv") and is_long:
        return 0
    if opcode == "and" and is_long:
        return stride if constant is None or constant & stride else 0
    if opcode in ("or", "xor") and (constant is None or constant % (_SHORTEST_PERIOD * abs(stride)) == 0):
        return stride  # as for the partner in a sorting network
    if opcode in ("lshr", "ashr") and constant is not None:
        if stride % (1 << constant) == 0:
            return stride >> constant
        return 0 if 1 << constant >= _SHORTEST_PERIOD * abs(stride) else None
    return None

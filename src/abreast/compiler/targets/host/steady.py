"""Scalar tests that a condition is the same in every lane, which spare most gangs the comparison of vectors.

Conditions on ids, such as `i < n` and most bounds checks, change only in the one gang that straddles the limit.
"""

from dataclasses import replace
from typing import NamedTuple

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Value
from abreast.compiler.targets.host.lanes import Lanes
from abreast.compiler.targets.host.opcodes import INTEGER_ARITHMETIC
from abreast.compiler.uniformity import linear

_MOST_STEPS = 24
_ARITHMETIC = INTEGER_ARITHMETIC | {"select"}


class Line(NamedTuple):
    """A value that is `first` in lane 0, and gains `stride` with each lane."""

    first: Value
    stride: int


class Steadiness:
    def __init__(self, lanes: Lanes, function: ir.Function) -> None:
        self._lanes, self._definitions = lanes, function.definitions()
        self._provisos: list[Value] = []
        self._steps = 0

    def test(self, condition: Value) -> tuple[Value, Value] | None:
        """Whether the condition is surely the same in all lanes, and if so what it is. None if it can't be told so."""
        self._provisos, self._steps = [], 0
        if (line := self._line(condition)) is None:
            return None
        steady = Value(ir.I1, "true")
        for proviso in self._provisos:
            steady = self._lanes.binary("and", steady, proviso)
        return steady, line.first

    def _line(self, value: Value) -> Line | None:
        """It holds if all of the provisos do."""
        if (known := self._lanes.stride(value)) is not None:
            return Line(value, known)
        self._steps += 1
        step = self._definitions[value.text]
        if self._steps > _MOST_STEPS or value.type.kind != "int" or step.opcode not in _ARITHMETIC:
            return None
        lines = [line for each in step.operands if each.type.kind == "int" and (line := self._line(each))]
        if len(lines) < len(step.operands):
            return None
        stride = self._stride(step, lines)
        if stride is None:
            return None
        opcode = "add" if step.opcode == "or" and stride else step.opcode
        first = replace(step, name=None, opcode=opcode, operands=[line.first for line in lines], flags=[], metadata={})
        return Line(self._lanes.pure(value.type, str(first)), stride)

    def _stride(self, step: Instruction, lines: list[Line]) -> int | None:
        moving = [line for line in lines if line.stride]
        if not moving:
            return 0
        if step.opcode in ("sext", "zext"):
            return moving[0].stride if self._stays_in_range(moving[0], signed=step.opcode == "sext") else None
        if step.opcode in ("ashr", "lshr", "and"):  # LLVM's ways to widen 32 bits, and perhaps to scale them too
            return self._bit_field(step.opcode, lines[0], step.operands[1].integer)
        if step.opcode == "icmp" and len(moving) == 1:
            (line,), (limit,) = moving, [each.first for each in lines if not each.stride]
            if (found := self._stays_in_range(line, signed=step.predicate[0] == "s")) is None:
                return None
            lowest, span = found
            self._provisos.append(self._lanes.compare("ugt", self._lanes.binary("sub", limit, lowest), span))
            return 0
        return linear(step, [line.stride for line in lines]) if step.type.bits >= 8 else None

    def _bit_field(self, opcode: str, line: Line, constant: int | None) -> int | None:
        if constant is None or constant <= 0:
            return None
        if opcode != "and":
            exact = constant < line.first.type.bits and line.stride % (1 << constant) == 0
            return line.stride >> constant if exact and self._stays_in_range(line, signed=opcode == "ashr") else None
        lowest_bit, span = constant & -constant, line.stride * (self._lanes.width - 1)
        if (constant + lowest_bit).bit_count() > 1 or line.stride % lowest_bit or not 0 < span < constant // 8:
            return None
        self._provisos.append(
            self._lanes.compare("ule", self._lanes.binary("and", line.first, constant), constant - span)
        )
        return line.stride

    def _stays_in_range(self, line: Line, signed: bool) -> tuple[Value, int] | None:
        """Adds the proviso that the lanes don't wrap. Returns the lowest of them, and how far above it they reach."""
        lanes, bits = self._lanes, line.first.type.bits
        span = abs(line.stride) * (lanes.width - 1)
        if span >= 1 << bits - 1:
            return None
        lowest = line.first if line.stride > 0 else lanes.binary("sub", line.first, span)
        ceiling = (1 << bits - 1) - 1 - span if signed else -1 - span
        self._provisos.append(lanes.compare("sle" if signed else "ule", lowest, ceiling))
        return lowest, span

"""Atomic operations. A locked instruction takes some twenty cycles, so as few are left as can be."""

from dataclasses import replace

from abreast.compiler import ir
from abreast.compiler.ir import Instruction
from abreast.compiler.targets.host.lanes import Lanes, Leaves
from abreast.compiler.targets.host.opcodes import ATOMICS
from abreast.compiler.targets.host.pointers import ONE_THREAD

# For each operation that lanes can do among themselves first: how, and the operand that changes nothing.
_REDUCTIONS = {
    "add": ("add", "0"),
    "sub": ("add", "0"),
    "and": ("and", "-1"),
    "or": ("or", "0"),
    "xor": ("xor", "0"),
    "umin": ("umin", "-1"),
    "umax": ("umax", "0"),
    "min": ("smin", "{highest}"),
    "max": ("smax", "{lowest}"),
}


def widen(lanes: Lanes, atomic: Instruction, is_read: bool) -> Leaves:
    pointer, operand = atomic.operands[:2]
    if is_read or lanes.stride(pointer) != 0 or atomic.predicate not in _REDUCTIONS:
        return lanes.lane_by_lane(atomic, unlocked)
    (reduction, neutral), half = _REDUCTIONS[atomic.predicate], 1 << operand.type.bits - 1
    idle = lanes.splat(ir.Value(operand.type, neutral.format(highest=half - 1, lowest=-half)))
    total = lanes.intrinsic(
        operand.type, f"vector.reduce.{reduction}", lanes.blend(lanes.mask, lanes.leaves(operand)[0], idle)
    )
    for line in unlocked(replace(atomic, operands=[pointer, total])):
        lanes.do(line)
    return []


def unlocked(instruction: Instruction) -> list[str]:
    """Plain instructions for an atomic on memory that one thread owns. Any other instruction stays as it is."""
    if instruction.opcode not in ATOMICS or ONE_THREAD not in instruction.suffix:
        return [str(instruction)]
    name, (pointer, operand, *others), operation = instruction.name, instruction.operands, instruction.predicate
    type = operand.type
    if others:
        return [
            f"{name}.old = load {type}, {pointer}",
            f"{name}.same = icmp eq {operand}, {name}.old",
            f"{name}.new = select i1 {name}.same, {others[0]}, {type} {name}.old",
            f"store {type} {name}.new, {pointer}",
            f"{name}.half = insertvalue {instruction.type} poison, {type} {name}.old, 0",
            f"{name} = insertvalue {instruction.type} {name}.half, i1 {name}.same, 1",
        ]
    if operation == "xchg":
        return [f"{name} = load {type}, {pointer}", f"store {operand}, {pointer}"]
    if operation not in _REDUCTIONS:
        return [str(instruction)]
    if operation.endswith(("min", "max")):
        update = f"call {type} @llvm.{_REDUCTIONS[operation][0]}({type} {name}, {operand})"
    else:
        update = f"{operation} {type} {name}, {operand.text}"
    return [f"{name} = load {type}, {pointer}", f"{name}.new = {update}", f"store {type} {name}.new, {pointer}"]

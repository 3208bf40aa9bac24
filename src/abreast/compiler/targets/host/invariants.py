"""Takes out of a work-item's function the arithmetic that the frame alone decides, for the driver to do once.

The limits of bounds checks are such. LLVM would hoist them from the driver's loops only by optimising all of the code.
"""

from collections.abc import Collection
from dataclasses import replace

from abreast.compiler import ir
from abreast.compiler.targets.host.opcodes import INTEGER_ARITHMETIC, LIMITS


def extract(function: ir.Function, fixed: Collection[str]) -> list[ir.Instruction]:
    """Given the arguments that no item changes. Results that the function still uses become its arguments."""
    known, taken, flow = set(fixed), list[ir.Instruction](), ir.Flow(function)
    for block in map(flow.blocks.__getitem__, flow.order):
        kept = []
        for each in block.instructions:
            if _cannot_trap(each) and all(operand.text in known or not operand.is_local for operand in each.operands):
                known.add(each.value.text)
                taken.append(replace(each, flags=[], attributes=[], suffix="", metadata={}))
            else:
                kept.append(each)
        block.instructions = kept
    used = function.used()
    function.arguments += [ir.Argument(each.type, each.value.text) for each in taken if each.name in used]
    return taken


def _cannot_trap(instruction: ir.Instruction) -> bool:
    is_pure = instruction.opcode in INTEGER_ARITHMETIC or instruction.callee.startswith(LIMITS)
    return is_pure and instruction.type.kind == "int"

"""Where a function's pointers come from."""

from collections import defaultdict

from abreast.compiler import ir
from abreast.compiler.graphs import reachable
from abreast.compiler.ir import Instruction, Type, Value

LOCAL_MEMORY = "%local_memory"  # the argument that is the root of all of it
ONE_THREAD = 'syncscope("singlethread")'
_WIDEST_GAP = 3  # elements between those of two lanes, beyond which a wide access mostly moves what nobody wants


def accessed(access: Instruction) -> tuple[Value, Type]:
    """The pointer of one of `opcodes.ACCESSES`, and the type that it finds there."""
    if access.opcode == "store":
        return access.operands[1], access.operands[0].type
    return access.operands[0], access.type if access.opcode == "load" else access.operands[1].type


def is_dense(stride: int, type: Type) -> bool:
    """Whether accesses so far apart are worth making as one."""
    elements, remainder = divmod(abs(stride), type.scalar.size)
    return not remainder and 0 <= elements - type.count <= _WIDEST_GAP


class Roots:
    """A *root* is a pointer that is not derived from another: an argument, an alloca, a constant, a loaded one."""

    def __init__(self, function: ir.Function) -> None:
        steps = [each for each in function.instructions() if each.opcode in ir.DERIVING and each.type.kind == "pointer"]
        self._roots = {step.value.text: set[str]() for step in steps}
        derived = defaultdict(list)
        for step in steps:
            for operand in step.operands:
                if operand.type.kind == "pointer" and operand.text not in ("undef", "poison"):
                    derived[operand.text].append(step.value.text)
        for root in derived.keys() - self._roots.keys():
            for name in reachable(derived[root], derived.__getitem__):
                self._roots[name].add(root)

    def of(self, pointer: Value) -> set[str]:
        return self._roots.get(pointer.text) or {pointer.text}

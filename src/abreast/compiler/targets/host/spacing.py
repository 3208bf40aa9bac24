"""Values that rise evenly from lane to lane, by a step that only the launch knows, as `row * width + column` does."""

from abreast.compiler import ir
from abreast.compiler.uniformity import Uniformity


def evenly_spaced(uniformity: Uniformity) -> set[str]:
    """The names of the integers without a stride for which that is proved, wrapping, whenever all lanes are active."""
    lockstep = uniformity.lockstep
    flow = lockstep.flow
    candidates = {
        each.value.text: (each, name)
        for name in flow.order
        for each in flow.blocks[name].instructions
        if each.type.kind == "int" and each.name and uniformity.stride(each.value) is None
    }
    found = set(candidates)

    def holds(instruction: ir.Instruction, block: str) -> bool:
        strides = [uniformity.stride(each) for each in instruction.operands]
        if any(s is None and each.text not in found for s, each in zip(strides, instruction.operands, strict=True)):
            return False
        match instruction.opcode:
            case "mul":
                return 0 in strides
            case "shl":
                return strides[1] == 0
            case "phi":
                stops = (lockstep.stop_of.get(source) for source in instruction.labels)
                return all(stop is not None and not lockstep.joins(stop, block) for stop in stops)
            case opcode:
                return opcode in ("add", "sub", "trunc")

    # A loop's values rest on each other, so all are taken to be even until one is shown not to be.
    count = -1
    while count != len(found):
        count = len(found)
        for name, place in candidates.items():
            if name in found and not holds(*place):
                found.remove(name)
    return found

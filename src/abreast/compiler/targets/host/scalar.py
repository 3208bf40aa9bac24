"""Code for a gang of one. It needs no masks, so it can take any flow, and LLVM may vectorise its loops as it likes."""

from dataclasses import replace

from abreast.compiler import ir
from abreast.compiler.lowering import llvm
from abreast.compiler.lowering.editing import Editor, tainted
from abreast.compiler.lowering.loops import advise, innermost
from abreast.compiler.targets.host import atomics, passes
from abreast.compiler.targets.host.driver import COUNT
from abreast.compiler.targets.host.gang import ENTRY, LINE_BYTES
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.opcodes import ATOMICS
from abreast.compiler.targets.host.regions import STOPPED
from abreast.compiler.uniformity import AGREEMENT

_SHORT_INSTRUCTIONS = 32  # in a longer loop, counting the turns costs little


def adapt(module: ir.Module, region: ir.Function) -> ir.Function:
    """The counterpart of `widen.widen`: the function that the driver calls."""
    arguments = [*region.arguments, ir.Argument(COUNT.type, COUNT.text)]
    editor = Editor(module, replace(region, arguments=arguments, flags=["internal"], suffix=" alwaysinline"))

    def visit(instruction: ir.Instruction) -> bool:
        if instruction.callee == AGREEMENT:
            editor.alias(instruction.name, instruction.operands[0])
        elif instruction.opcode == "unreachable":
            editor.do(f"ret i64 {STOPPED}")
        elif instruction.opcode in ATOMICS:
            for line in atomics.unlocked(instruction):
                editor.do(line)
        else:
            return False
        return True

    editor.rewrite(visit)
    return editor.function


def optimise(inlined: llvm.Module, processor: Processor) -> llvm.Module:
    """Given the driver with its regions inlined."""
    passes.optimise(inlined, processor, vectorise=True)
    module = ir.parse(str(inlined))
    function = module.functions[f"@{ENTRY}"]
    flow = ir.Flow(function)
    looped = (each for name in flow.loop_of for each in flow.blocks[name].instructions)
    from_data = tainted(function, (each.value.text for each in looped if each.opcode == "load"))
    for loop in innermost(flow):
        size = sum(len(flow.blocks[name].instructions) for name in loop.blocks)
        if len(loop.latches) == 1 and size <= _SHORT_INSTRUCTIONS:
            advise(module, flow.blocks[loop.latches[0]].terminator, *_hint(flow, loop, from_data))
    return passes.run(str(module), processor, ("loop_unroll", "instruction_combine", "simplify_cfg"))


def _hint(flow: ir.Flow, loop: ir.Loop, from_data: set[str]) -> tuple[str, int]:
    """For a short loop. Where data end it, every further exit is one more branch to mispredict."""
    # The other exits leave the driver's loops too, which only a fault does.
    ends = [flow.blocks[source].terminator for source, target in loop.exits if target in flow.loop_of]
    if from_data.isdisjoint(end.operands[0].text for end in ends):
        return "unroll.count", 4
    if len(ends) == 1 < len(loop.exits):  # LLVM gives a loop with checks no second one for the turns that are left.
        return "unroll.count", 2
    return "align", LINE_BYTES  # A loop that straddles two lines is fetched more slowly.

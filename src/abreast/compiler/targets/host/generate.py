"""From one work-item's code to a module that runs whole ranges of them, in gangs of one shape."""

from dataclasses import dataclass

from abreast.compiler import ir
from abreast.compiler.lowering import llvm
from abreast.compiler.targets.host import driver, machine, private, regions, scratch
from abreast.compiler.targets.host.gang import Code, Gang, Item
from abreast.compiler.targets.host.item import FUNCTION
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.uniformity import AGREEMENT


@dataclass
class Generated:
    module: llvm.Module
    processor: Processor
    gang: Gang
    gang_bytes: int
    has_barriers: bool

    def code(self) -> Code:
        code = machine.emit(self.module, self.processor)
        return Code(code, self.gang, self.gang_bytes, self.has_barriers)

    def assembly(self) -> str:
        return str(machine.target_machine(self.processor).emit_assembly(self.module))


def generate(item: Item, gang: Gang, processor: Processor) -> Generated:
    module = ir.parse(item.ir)
    function = module.functions.pop(FUNCTION)
    function.arguments += [ir.Argument(each.type, each.text) for each in (scratch.BASE, scratch.LANE)]
    memory = scratch.Scratch(gang.width)
    private.place(function, memory)
    found = regions.split(module, function, memory, {})
    for region in found:
        region.function.flags, region.function.suffix = ["internal"], " alwaysinline"
        region.function.blocks[-1].instructions[-1] = ir.parse_instruction("ret i64 -1")
        module.functions[region.function.name] = region.function
    text = f"{module}{driver.RECORD}define internal i64 {AGREEMENT}(i64 %x) {{ret i64 %x}}\n" + driver.write(item.convention, gang, memory.nbytes, found, processor.attributes)
    parsed = llvm.parse(text)
    machine.optimise(parsed, processor)
    return Generated(parsed, processor, gang, memory.nbytes, len(found) > 1)

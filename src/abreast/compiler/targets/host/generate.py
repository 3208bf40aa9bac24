"""From one work-item's code to a module that runs whole ranges of them, in gangs of one shape."""

from dataclasses import dataclass, replace

from abreast.compiler import ir
from abreast.compiler.ir import Value
from abreast.compiler.lowering import llvm
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets.host import addresses, atomics, driver, machine, private, regions, scratch, widen
from abreast.compiler.targets.host.gang import Code, Gang, Item, arrays
from abreast.compiler.targets.host.item import CANONICAL, FUNCTION
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.uniformity import AGREEMENT, Stride, Uniformity

# No more than tidying. LLVM's combiner would undo the form in which `lanes` keeps masks.
_TIDYING = ("always_inliner", "sroa", "sccp", "simplify_cfg", "jump_threading", "aggressive_dce", "simplify_cfg")


@dataclass
class Generated:
    module: llvm.Module
    processor: Processor
    gang: Gang
    gang_bytes: int
    has_barriers: bool

    def code(self) -> Code:
        return Code(machine.emit(self.module, self.processor), self.gang, self.gang_bytes, self.has_barriers)

    def assembly(self) -> str:
        return str(machine.target_machine(self.processor).emit_assembly(self.module))


def generate(item: Item, gang: Gang, processor: Processor) -> Generated:
    module = ir.parse(item.ir)
    editor, memory = Editor(module, module.functions.pop(FUNCTION), "%address"), scratch.Scratch(gang.width)
    if gang.width > 1 and not ir.Flow(editor.function).reducible:
        return generate(item, Gang(1, gang.axis), processor)
    strides: dict[str, Stride] = {f"%position.{gang.axis}": 1, f"%local_id.{gang.axis}": 1, scratch.LANE.text: 1}
    _place_addresses(editor, item, gang, memory, strides)
    found = regions.split(module, editor.function, memory, strides)
    if gang.width == 1:
        text = _scalar(module, found)
    elif all(ir.Flow(region.function).reducible for region in found):
        text = _widened(module, found, strides, gang, processor)
    else:
        return generate(item, Gang(1, gang.axis), processor)
    text += driver.RECORD + driver.write(item.convention, gang, memory.nbytes, found, processor.attributes)
    built = machine.run_passes(text, processor, _TIDYING)
    if gang.width == 1:
        machine.optimise(built, processor, vectorise=True)
    return Generated(built, processor, gang, memory.nbytes, len(found) > 1)


def _place_addresses(
    editor: Editor, item: Item, gang: Gang, memory: scratch.Scratch, strides: dict[str, Stride]
) -> None:
    function, indices = editor.function, arrays(item.convention)
    lows: dict[str, Value | None] = {each.name: None for each in function.arguments if each.type.kind == "pointer"}
    lows |= {field(f"argument.{index}"): driver.low(index) for index in indices}
    for index in gang.far:
        del lows[field(f"argument.{index}")]
    added = (scratch.BASE, scratch.LANE, *map(driver.low, indices))
    function.arguments[:0] = [ir.Argument(each.type, each.text) for each in added]
    own = private.Arrays(function, memory)
    if gang.width == 1:
        editor.rewrite(lambda each: each.opcode == "alloca" and bool(own.replace(editor, each)))
    else:
        addresses.narrow(editor, Uniformity(ir.Flow(function), strides), lows, own)


def _scalar(module: ir.Module, found: list[regions.Region]) -> str:
    """A gang of one needs no masks, so it can take any flow."""
    for region in found:
        arguments = [*region.function.arguments, ir.Argument(driver.COUNT.type, driver.COUNT.text)]
        function = replace(region.function, arguments=arguments, flags=["internal"], suffix=" alwaysinline")
        editor = Editor(module, function)

        def visit(instruction: ir.Instruction, editor: Editor = editor) -> bool:
            if instruction.callee == AGREEMENT:
                editor.alias(instruction.name, instruction.operands[0])
            elif instruction.opcode == "unreachable":
                editor.do(f"ret i64 {regions.STOPPED}")
            elif instruction.opcode in ("atomicrmw", "cmpxchg"):
                for line in atomics.unlocked(instruction):
                    editor.do(line)
            else:
                return False
            return True

        editor.rewrite(visit)
        module.functions[function.name] = function
    return str(module)


def _widened(
    module: ir.Module, found: list[regions.Region], strides: dict[str, Stride], gang: Gang, processor: Processor
) -> str:
    module.functions |= {region.function.name: region.function for region in found}
    passes = ("sroa", "aggressive_dce", *CANONICAL)
    module = ir.parse(str(machine.run_passes(f"{module}{regions.DECLARATIONS}", processor, passes)))
    widened = [widen.widen(module.functions.pop(region.function.name), strides, gang, processor) for region in found]
    del module.functions[regions.RECORD]
    return "\n".join([str(module), *widened])

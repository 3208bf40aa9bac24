"""From one work-item's code to a module that runs whole ranges of them, in gangs of one shape."""

from dataclasses import dataclass, replace

from abreast.compiler import ir
from abreast.compiler.ir import Value
from abreast.compiler.lowering import llvm
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets.host import addresses, atomics, driver, machine, passes, private, regions, scratch, widen
from abreast.compiler.targets.host.gang import Code, Gang, Item, arrays
from abreast.compiler.targets.host.item import CANONICAL, FUNCTION
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.memory import find_streamable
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
        return Code(passes.emit(self.module, self.processor), self.gang, self.gang_bytes, self.has_barriers)

    def assembly(self) -> str:
        return str(machine.target_machine(self.processor).emit_assembly(self.module))


def generate(item: Item, gang: Gang, processor: Processor) -> Generated:
    module = ir.parse(item.ir)
    function, memory = module.functions.pop(FUNCTION), scratch.Scratch(gang.width)
    if gang.width > 1 and not ir.Flow(function).reducible:
        return generate(item, Gang(1, gang.axis), processor)
    strides: dict[str, Stride] = {f"%position.{gang.axis}": 1, f"%local_id.{gang.axis}": 1, scratch.LANE.text: 1}
    lows = {index: driver.low(index) for index in arrays(item.convention)}
    streamable = find_streamable(function, {field(f"argument.{index}") for index in lows})
    added = (scratch.BASE, scratch.LANE, driver.STREAMING, *lows.values())
    function.arguments[:0] = [ir.Argument(each.type, each.text) for each in added]
    _place_addresses(Editor(module, function, "%address"), gang, memory, strides, lows)
    found = regions.split(module, function, memory, strides)
    if gang.width == 1:
        text = _scalar(module, found)
    elif all(ir.Flow(region.function).reducible for region in found):
        module, functions = _canonical(module, found, processor)
        text = "\n".join(
            [str(module), *(widen.widen(each, strides, streamable, gang, processor) for each in functions)]
        )
    else:
        return generate(item, Gang(1, gang.axis), processor)
    text += driver.RECORD + driver.write(item.convention, gang, memory.nbytes, found, processor)
    built = passes.run(text, processor, _TIDYING)
    if gang.width == 1:
        passes.optimise(built, processor, vectorise=True)
    return Generated(built, processor, gang, memory.nbytes, regions.has_barriers(found))


def _place_addresses(
    editor: Editor, gang: Gang, memory: scratch.Scratch, strides: dict[str, Stride], lows: dict[int, Value]
) -> None:
    function = editor.function
    own = private.Arrays(function, memory)
    if gang.width == 1:
        editor.rewrite(lambda each: each.opcode == "alloca" and bool(own.replace(editor, each)))
        return
    near: dict[str, Value | None] = {each.name: None for each in function.arguments if each.type.kind == "pointer"}
    near |= {field(f"argument.{index}"): low for index, low in lows.items()}
    for index in gang.far:
        del near[field(f"argument.{index}")]
    addresses.narrow(editor, Uniformity(ir.Flow(function), strides), near, own)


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


def _canonical(
    module: ir.Module, found: list[regions.Region], processor: Processor
) -> tuple[ir.Module, list[ir.Function]]:
    """The regions in the form that `widen` takes, and the rest of the module."""
    module.functions |= {region.function.name: region.function for region in found}
    names = ("sroa", "aggressive_dce", *CANONICAL)
    module = ir.parse(str(passes.run(f"{module}{regions.DECLARATIONS}", processor, names)))
    del module.functions[regions.RECORD]
    return module, [module.functions.pop(region.function.name) for region in found]

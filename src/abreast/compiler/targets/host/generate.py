"""From one work-item's code to a module that runs whole ranges of them, in gangs of one shape."""

from dataclasses import dataclass

from abreast.compiler import ir
from abreast.compiler.lowering import llvm
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets.host import (
    addresses,
    driver,
    invariants,
    machine,
    passes,
    private,
    regions,
    scalar,
    scratch,
    widen,
)
from abreast.compiler.targets.host.gang import Code, Gang, Item, arrays
from abreast.compiler.targets.host.item import CANONICAL, FUNCTION
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.memory import Arrays, find_streamable
from abreast.compiler.uniformity import Stride, Uniformity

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
    windows = {field(f"argument.{index}"): driver.window(index) for index in arrays(item.convention)}
    far = {field(f"argument.{index}") for index in gang.far}
    near = {name: window for name, window in windows.items() if name not in far}
    known = Arrays(near, find_streamable(function, set(windows)))
    function.substitute({field(f"low.{index}"): ir.integer(ir.I64, 0) for index in gang.from_start})
    ends = [end for window in windows.values() for end in window]
    added = (scratch.BASE, scratch.LANE, driver.STREAMING, *ends)
    function.arguments[:0] = [ir.Argument(each.type, each.text) for each in added]
    _place_addresses(Editor(module, function, "%address"), memory, strides, near, far)
    fixed = [*(field(each.name) for each in item.convention.fields), *(end.text for end in ends)]
    preamble = invariants.extract(function, fixed) if gang.width > 1 else []
    found = regions.split(module, function, memory, strides)
    if gang.width == 1:
        module.functions |= {region.function.name: scalar.adapt(module, region.function) for region in found}
        text = str(module)
    elif all(ir.Flow(region.function).reducible for region in found):
        module, functions = _canonical(module, found, processor)
        text = "\n".join([str(module), *(widen.widen(each, strides, known, gang, processor) for each in functions)])
    else:
        return generate(item, Gang(1, gang.axis), processor)
    text += driver.RECORDER + driver.write(item.convention, gang, memory.nbytes, preamble, found, processor)
    built = passes.run(text, processor, _TIDYING)
    if gang.width == 1:
        built = scalar.optimise(built, processor)
    return Generated(built, processor, gang, memory.nbytes, regions.has_barriers(found))


def _place_addresses(
    editor: Editor, memory: scratch.Scratch, strides: dict[str, Stride], near: dict[str, driver.Window], far: set[str]
) -> None:
    function = editor.function
    own = private.Arrays(function, memory)
    if memory.width == 1:
        editor.rewrite(lambda each: each.opcode == "alloca" and bool(own.replace(editor, each)))
        return
    roots = (each.name for each in function.arguments if each.type.kind == "pointer" and each.name not in far)
    lows = {root: near[root].low if root in near else None for root in roots}
    addresses.narrow(editor, Uniformity(ir.Flow(function), strides), lows, own)


def _canonical(
    module: ir.Module, found: list[regions.Region], processor: Processor
) -> tuple[ir.Module, list[ir.Function]]:
    """The regions in the form that `widen` takes, and the rest of the module."""
    module.functions |= {region.function.name: region.function for region in found}
    names = ("sroa", "aggressive_dce", *CANONICAL)
    module = ir.parse(str(passes.run(f"{module}{regions.DECLARATIONS}", processor, names)))
    del module.functions[regions.RECORD]
    return module, [module.functions.pop(region.function.name) for region in found]

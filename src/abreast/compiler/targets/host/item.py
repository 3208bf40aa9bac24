"""Has LLVM optimise one work-item's code, with its ids as parameters, and judges how many lanes suit it."""

import re
from dataclasses import replace

from abreast.compiler import ir, lowering
from abreast.compiler.frame import Convention
from abreast.compiler.lowering import llvm
from abreast.compiler.lowering.editing import Editor, tainted
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets.host import machine, passes, pointers, private
from abreast.compiler.targets.host.gang import MOST_GROUP_ITEMS, Item
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.opcodes import ACCESSES, ATOMICS, BARRIER
from abreast.compiler.targets.host.pointers import LOCAL_MEMORY
from abreast.compiler.targets.host.width import widest
from abreast.compiler.targets.host.writer import POINTER
from abreast.compiler.unit import Unit, Variant

FUNCTION = f"@{lowering.ITEM}"
# One latch and one way in to each loop, two ways out of each branch, and a phi wherever a value leaves a loop.
CANONICAL = ("lower_switch", "loop_simplify", "lcssa")

_HINTS = ("@llvm.lifetime.", "@llvm.assume", "@llvm.experimental.noalias.")
_UNDEFINED = re.compile(r"\b(?:undef|poison)\b")
_FAST_MATH = frozenset({"fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"})


def prepare(key: str, unit: Unit, name: str, variant: Variant, processor: Processor) -> Item:
    layout = str(machine.target_machine(processor).target_data)
    target = lowering.Target("cpu", processor.triple, layout, predicts_branches=True)
    editor, convention = _optimise(lowering.lower(unit, name, variant, target), processor)
    width = widest(editor.function, processor)
    if width == 1 and variant.checked and ir.Flow(editor.function).loops:
        # A second version of each loop, with fewer checks, pays where there is little work to hide them behind.
        hoisted = lowering.lower(unit, name, variant, replace(target, hoists_checks=True))
        editor, convention = _optimise(hoisted, processor)
    private.expand_copies(editor)
    text = str(passes.run(editor.text(), processor, ("always_inliner", *CANONICAL)))
    return Item(key, text, convention, processor.lanes, width, _gathered(editor.function, convention))


def _gathered(function: ir.Function, convention: Convention) -> tuple[int, ...]:
    """The arrays that are checked at indices which come from memory."""
    from_data = tainted(function, (each.value.text for each in function.instructions() if each.opcode == "load"))
    return tuple(
        index for index in sorted(convention.bounded) if from_data & tainted(function, [field(f"low.{index}")])
    )


def _optimise(lowered: lowering.Lowered, processor: Processor) -> tuple[Editor, Convention]:
    module = ir.parse(lowered.ir)
    function = module.functions[FUNCTION]
    _name_fields(function, lowered.convention)
    _take_ids(function)
    _fix_rounding(function, processor)
    _define_padding(function)
    _simplify_local_accesses(function)
    function.suffix += ' "no-builtins"'
    if barrier := module.functions.get(BARRIER):
        barrier.suffix += " noduplicate"  # Each copy would start a region of its own.
    optimised = llvm.parse(str(module))
    passes.optimise(optimised, processor)
    # Without phis at a loop's exits, a counter that items leave with would seem to vary within the loop too.
    module = ir.parse(str(passes.run(str(optimised), processor, ("lcssa",))))
    editor = Editor(module, module.functions[FUNCTION])
    editor.rewrite(lambda each: each.callee.startswith(_HINTS))
    return editor, lowered.convention


def _name_fields(function: ir.Function, convention: Convention) -> None:
    renamed = {}
    for argument, each in zip(function.arguments, convention.fields, strict=True):
        original, argument.name = argument.name, field(each.name)
        renamed[original] = argument.value
    function.substitute(renamed)


def _take_ids(function: ir.Function) -> None:
    ids = [
        ir.Argument(ir.I64, f"%{name}.{dimension}", f"noundef range(i64 0, {bound})")
        for name, bound in (("position", -(2**63)), ("group", -(2**63)), ("local_id", MOST_GROUP_ITEMS))
        for dimension in range(3)
    ]
    ids.append(ir.Argument(POINTER, LOCAL_MEMORY, "noundef align 128"))
    answers = {f"@abreast.{argument.name[1:]}": argument.value for argument in ids}
    for argument in function.arguments:
        if argument.name.startswith(field("local_size.")):
            argument.attributes = f"noundef range(i64 1, {MOST_GROUP_ITEMS + 1})"
            answers[f"@abreast.local_size.{argument.name[-1]}"] = argument.value
    function.arguments += ids
    function.substitute(
        {call.value.text: answers[call.callee] for call in function.instructions() if call.callee in answers}
    )
    for block in function.blocks:
        block.instructions = [each for each in block.instructions if each.callee not in answers]


def _fix_rounding(function: ir.Function, processor: Processor) -> None:
    """Leaves LLVM no choice that it could make one way for a scalar, and another way for a vector."""
    for instruction in function.instructions():
        instruction.flags = [flag for flag in instruction.flags if flag not in _FAST_MATH]
        instruction.metadata.pop("fpmath", None)
        if processor.has_fma:
            instruction.callee = instruction.callee.replace("@llvm.fmuladd.", "@llvm.fma.")


def _define_padding(function: ir.Function) -> None:
    """A `float3` is stored as four, and the fourth would be whatever an earlier item left in a register."""
    for instruction in function.instructions():
        for position, operand in enumerate(instruction.operands):
            if operand.type.kind == "vector" and not operand.is_local:
                instruction.operands[position] = ir.Value(operand.type, _UNDEFINED.sub("zeroinitializer", operand.text))


def _simplify_local_accesses(function: ir.Function) -> None:
    """One thread runs a whole group, so local memory needs no locked instruction, and can't change by itself."""
    roots = pointers.Roots(function)
    for instruction in function.instructions():
        if instruction.opcode in ACCESSES and roots.of(pointers.accessed(instruction)[0]) == {LOCAL_MEMORY}:
            instruction.flags = [flag for flag in instruction.flags if flag != "volatile"]
            if instruction.opcode in ATOMICS and "syncscope" not in instruction.suffix:
                instruction.suffix = f" {pointers.ONE_THREAD}{instruction.suffix}"

"""Gathers a kernel's `local` variables into the one block that a target gives each group."""

from dataclasses import replace

from abreast.compiler import ir
from abreast.compiler.frame import LOCAL_ALIGNMENT, round_up
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.lowering.ids import PURE


def address(editor: Editor, offset: ir.Value, name: str = "") -> ir.Value:
    editor.need(f"declare align {LOCAL_ALIGNMENT} ptr addrspace(3) @abreast.local_memory() {PURE}")
    base = editor.value("call ptr addrspace(3) @abreast.local_memory()")
    return editor.value(f"getelementptr inbounds i8, {base}, {offset}", name)


def gather(editor: Editor) -> int:
    """Replaces each variable by its place in the block, and returns the bytes that they take together."""
    variables = {name: each for name, each in editor.module.globals.items() if each.space == ir.LOCAL}
    users = [each for each in editor.function.instructions() if any(_mentions(v, variables) for v in each.operands)]
    used = {name for each in users for operand in each.operands for name in _mentions(operand, variables)}
    places: dict[str, ir.Value] = {}
    end = 0
    for name in sorted(used, key=lambda name: (-_alignment(variables[name]), name)):
        start = round_up(end, _alignment(variables[name]))
        places[name], end = address(editor, ir.integer(ir.I64, start)), start + variables[name].type.size

    def computed(value: ir.Value) -> ir.Value:
        """A constant that holds a variable's address is a constant no more."""
        if value.text not in places and _mentions(value, variables):
            if value.expression is not None:
                operands = [computed(operand) for operand in value.expression.operands]
                places[value.text] = editor.value(str(replace(value.expression, operands=operands)))
            else:
                whole = ir.Value(value.type, "poison")
                insert, index = ("insertelement", "i32") if value.type.kind == "vector" else ("insertvalue", "")
                for lane, element in enumerate(value.elements):
                    whole = editor.value(f"{insert} {whole}, {computed(element)}, {index} {lane}")
                places[value.text] = whole
        return places.get(value.text, value)

    for instruction in users:
        instruction.operands = [computed(operand) for operand in instruction.operands]
    editor.prepend()
    for name in variables:
        del editor.module.globals[name]
    return end


def _mentions(value: ir.Value, variables: dict[str, ir.Global]) -> set[str]:
    if value.text in variables:
        return {value.text}
    parts = value.expression.operands if value.expression else value.elements
    return {name for part in parts for name in _mentions(part, variables)}


def _alignment(variable: ir.Global) -> int:
    """Kernels cast their tiles to vectors, whatever they declared."""
    return max(variable.alignment, 16 if variable.type.size >= 16 else 1)

"""The kernel's half of `printf`: each call appends a record to the buffer that `compiler.printf` reads."""

from abreast.compiler import ir
from abreast.compiler.lowering.derivations import Derivations
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.lowering.ids import field
from abreast.compiler.printf import BUFFER_BYTES, HEADER_BYTES, Argument, Printing, record_bytes

_CODES = {"i8": "b", "i16": "h", "i32": "i", "i64": "q", "i128": "q", "half": "e", "float": "f", "double": "d"}
_BUFFER = "ptr addrspace(1)"


def is_printf(instruction: ir.Instruction) -> bool:
    return instruction.callee == "@printf"


def replace_calls(editor: Editor) -> Printing:
    calls = [each for each in editor.function.instructions() if is_printf(each)]
    if not calls:
        return Printing()
    strings, spans = _strings(editor.module)
    derivations = Derivations(editor.function)
    layouts = {call: tuple(_argument(operand.type) for operand in call.operands) for call in calls}
    numbers = {call: number for number, call in enumerate(calls)}
    longest = max(map(record_bytes, layouts.values()))

    def visit(call: ir.Instruction) -> bool:
        if not is_printf(call):
            return False
        values = [_rank(editor), ir.integer(ir.I64, numbers[call])]
        for operand, argument in zip(call.operands, layouts[call], strict=True):
            if argument.text:
                operand = _string_offset(editor, operand, derivations.roots(operand), spans)
            elif operand.type.kind == "pointer":
                operand = editor.value(f"ptrtoint {operand} to i64")
            elif operand.type.scalar.bits > 64:  # `long long`, which the author takes for 64 bits
                operand = editor.value(f"trunc {operand} to i64")
            values.append(operand)
        name = f"@abreast.printf.{numbers[call]}"
        editor.need(_appender(name, [value.type for value in values], layouts[call], longest))
        editor.value(f"call i32 {name}({_BUFFER} {field('printed')}, {', '.join(map(str, values))})", call.name or "")
        return True

    editor.rewrite(visit)
    return Printing(tuple(layouts.values()), strings)


def _argument(type: ir.Type) -> Argument:
    if type.kind == "pointer":
        return Argument("q", text=type.space == ir.CONSTANT)
    return Argument(_CODES[type.scalar.text], type.count)


def _strings(module: ir.Module) -> tuple[bytes, dict[str, range]]:
    """All the program's constants that may hold text, and where each lies among them."""
    strings, spans = bytearray(), {}
    for variable in module.globals.values():
        if variable.space == ir.CONSTANT and "i8" in (constant := f"{variable.type} {variable.initializer}"):
            spans[variable.name] = range(len(strings), len(strings) + variable.type.size)
            strings += _characters(ir.parse_instruction(f"ret {constant}", module).operands[0]) + b"\0"
    return bytes(strings), spans


def _characters(constant: ir.Value) -> bytes:
    """Its bytes, with zeros for all but those of type char."""
    type = constant.type
    if constant.text.startswith('c"'):
        return ir.unescape(constant.text[2:-1])
    if type == ir.I8:
        return bytes([(constant.integer or 0) % 256])
    whole = bytearray()
    for index, element in enumerate(constant.elements):
        whole += bytes(type.offsets[index] - len(whole) if type.kind == "struct" else 0) + _characters(element)
    return bytes(whole.ljust(type.size, b"\0"))


def _string_offset(editor: Editor, pointer: ir.Value, roots: list[ir.Value], spans: dict[str, range]) -> ir.Value:
    """Where a pointer lies among the strings, or -1."""
    if pointer.text in spans:
        return ir.integer(ir.I64, spans[pointer.text].start)
    names = [root.text for root in roots]
    address, found = editor.value(f"ptrtoint {pointer} to i64"), ir.integer(ir.I64, -1)
    for name in names if spans.keys() >= set(names) else spans:
        base = editor.value(f"ptrtoint {pointer.type} {name} to i64")
        offset = editor.value(f"sub {address}, {base.text}")
        inside = editor.value(f"icmp ult {offset}, {len(spans[name])}")
        found = editor.value(f"select {inside}, {editor.value(f'add {offset}, {spans[name].start}')}, {found}")
    return found


def _rank(editor: Editor) -> ir.Value:
    rank = ir.integer(ir.I64, 0)
    for d in (2, 1, 0):
        index = editor.value(f"sub i64 {field(f'global_id.{d}')}, {field(f'global_offset.{d}')}")
        earlier = editor.value(f"mul {rank}, {field(f'global_size.{d}')}")
        rank = editor.value(f"add {earlier}, {index.text}")
    return rank


def _appender(name: str, types: list[ir.Type], arguments: tuple[Argument, ...], longest: int) -> str:
    stores, offset = "", HEADER_BYTES
    for index, (type, nbytes) in enumerate(zip(types, [8, 8, *(each.nbytes for each in arguments)], strict=True)):
        stores += f"  %at{index} = getelementptr i8, {_BUFFER} %record, i64 {offset}\n"
        stores += f"  store {type} %value{index}, {_BUFFER} %at{index}, align 8\n"
        offset += nbytes
    parameters = ", ".join(f"{type} %value{index}" for index, type in enumerate(types))
    return f"""
define internal i32 {name}({_BUFFER} %buffer, {parameters}) alwaysinline {{
  %start = atomicrmw add {_BUFFER} %buffer, i64 {record_bytes(arguments)} monotonic, align 8
  %fits = icmp ule i64 %start, {BUFFER_BYTES - HEADER_BYTES - longest}
  br i1 %fits, label %append, label %full
append:
  %record = getelementptr i8, {_BUFFER} %buffer, i64 %start
{stores}  ret i32 0
full:
  %lost = getelementptr i8, {_BUFFER} %buffer, i64 8
  %before = atomicrmw add {_BUFFER} %lost, i64 1 monotonic, align 8
  ret i32 -1
}}"""

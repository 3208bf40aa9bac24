"""The kernel's half of `printf`: each call appends a record to the buffer that `compiler.printf` reads."""

from abreast.compiler import ir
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
    layouts = {call: tuple(_argument(operand.type) for operand in call.operands) for call in calls}
    numbers = {call: number for number, call in enumerate(calls)}
    longest = max(map(record_bytes, layouts.values()))

    def visit(call: ir.Instruction) -> bool:
        if not is_printf(call):
            return False
        values = [_rank(editor), ir.integer(ir.I64, numbers[call])]
        for operand, argument in zip(call.operands, layouts[call], strict=True):
            if argument.text:
                operand = _string_offset(editor, operand, spans)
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


def _strings(module: ir.Module) -> tuple[bytes, dict[str, tuple[int, int]]]:
    """All the program's constant strings, and the start and length of each among them."""
    strings, spans = bytearray(), {}
    for variable in module.globals.values():
        if variable.space == ir.CONSTANT and variable.type.kind == "array" and variable.type.element == ir.I8:
            quoted = variable.initializer[2:-1] if variable.initializer.startswith('c"') else ""
            text = ir.unescape(quoted)
            spans[variable.name] = len(strings), len(text) + 1
            strings += text + b"\0"
    return bytes(strings), spans


def _string_offset(editor: Editor, pointer: ir.Value, spans: dict[str, tuple[int, int]]) -> ir.Value:
    """Where a pointer lies among the strings, or -1."""
    if pointer.text in spans:
        return ir.integer(ir.I64, spans[pointer.text][0])
    address, found = editor.value(f"ptrtoint {pointer} to i64"), ir.integer(ir.I64, -1)
    for name, (start, length) in spans.items():
        base = editor.value(f"ptrtoint {pointer.type} {name} to i64")
        offset = editor.value(f"sub {address}, {base.text}")
        # The length counts a NUL of our own, which is not in the string's memory.
        inside = editor.value(f"icmp ult {offset}, {max(length - 1, 1)}")
        found = editor.value(f"select {inside}, {editor.value(f'add {offset}, {start}')}, {found}")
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

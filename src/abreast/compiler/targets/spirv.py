"""SPIR-V for OpenCL drivers, from LLVM's back end, after rewriting what that back end gets wrong."""

import shutil
import subprocess
from dataclasses import replace
from functools import partial

from abreast.compiler import builtins, clang, ir, support
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.unit import Unit
from abreast.errors import CompileError

ARCHES = ("1.0", "1.1", "1.2", "1.3", "1.4", "1.5", "1.6")
DEFAULT_ARCH = "1.2"  # the newest that the OpenCL specification asks of any driver
_INTEGER_BITS = (1, 8, 16, 32, 64)
_UNSIGNED_OPERATIONS = ("zext", "trunc", "add", "sub", "mul", "udiv", "urem", "shl", "lshr", "and", "or", "xor")
_FLOATS = ("half", "float", "double")
_MUL_HI = "@_Z6mul_himm"
_EVENT = 'target("spirv.Event")'
_NULL_EVENT = f"{_EVENT} zeroinitializer"


def export(unit: Unit, arch: str = DEFAULT_ARCH) -> bytes:
    """`arch` is a version of SPIR-V."""
    if arch not in ARCHES:
        raise CompileError(f"{arch!r} is not a version of SPIR-V. Choose one of: {', '.join(ARCHES)}.")
    module = ir.parse(unit.ir)
    if not support.kernels(module):
        raise CompileError("a SPIR-V module needs a kernel, and the program has none")
    for kernel in support.kernels(module):
        editor = Editor(module, kernel, "%spirv")
        _restore_high_products(editor)
        editor.rewrite(partial(_repair, editor))
        editor.rewrite(partial(_spread_condition, editor))
        _share_null_event(editor)
    arguments = ["-triple", f"spirv64v{arch}", "-x", "ir", "-O0", "-emit-obj", "-w"]
    binary = clang.run(arguments, str(module).encode())
    _validate(binary)
    return binary


def _restore_high_products(editor: Editor) -> None:
    """The optimiser recognises the high half of a product of longs, and computes it in 128 bits, which SPIR-V lacks."""
    definitions = editor.function.definitions()

    def operands(value: ir.Value, opcode: str) -> list[ir.Value]:
        maker = definitions.get(value.text)
        return maker.operands if maker and maker.opcode == opcode and maker.type.bits == 128 else []

    def narrowed(factor: ir.Value) -> ir.Value | None:
        if factor.integer is not None and 0 <= factor.integer < 1 << 64:
            return ir.integer(ir.I64, factor.integer)
        return next((editor.widen(each) for each in operands(factor, "zext") if each.type.bits <= 64), None)

    def visit(cut: ir.Instruction) -> bool:
        shift = operands(cut.operands[0], "lshr") if cut.opcode == "trunc" and cut.type.bits <= 64 else []
        factors = list(map(narrowed, operands(shift[0], "mul"))) if shift and shift[1].integer == 64 else []
        if not factors or None in factors:
            return False
        declaration = ir.Function(_MUL_HI, ir.I64, [ir.Argument(ir.I64, "")] * 2, flags=["spir_func"])
        editor.module.functions.setdefault(_MUL_HI, declaration)
        high = editor.value(f"call spir_func i64 {_MUL_HI}({factors[0]}, {factors[1]})")
        editor.alias(cut.name, _resize(editor, high, cut.type, "zext"))
        return True

    editor.rewrite(visit)
    used = editor.function.needed_by(each for each in editor.function.instructions() if each.type.bits != 128)
    editor.rewrite(lambda each: each not in used)


def _repair(editor: Editor, instruction: ir.Instruction) -> bool:
    """True if the instruction has been replaced."""
    operands = instruction.operands
    if instruction.callee == "@printf":
        raise CompileError(f"{editor.module.place(instruction)}: an exported kernel cannot call printf")
    if any(map(_is_odd, [instruction.type, *(operand.type for operand in operands)])):
        _widen_integers(editor, instruction)
        return True
    if instruction.callee.startswith("@llvm.bitreverse."):
        _reverse_bits(editor, instruction)
        return True
    overload = builtins.demangle(instruction.callee[1:])
    if overload is None:
        return False
    if overload.name in ("any", "all"):
        _test_sign_bits(editor, instruction, "or" if overload.name == "any" else "and")
        return True
    if overload.name.startswith("convert_"):
        return _convert(editor, instruction, overload)
    _type_pointers(editor, instruction, overload)
    if overload.name == "async_work_group_copy":  # LLVM would supply a stride of 32 bits, where a size_t belongs
        operands.insert(3, ir.integer(ir.I64, 1))
        strided = instruction.callee.replace("21async_work_group_", "29async_work_group_strided_")
        _redirect(editor.module, instruction, strided.replace("m9ocl", "mm9ocl"))
    elif overload.name == "ldexp" and operands[0].type.count != operands[1].type.count:
        operands[1] = _spread(editor, operands[1], instruction.type)
        _redirect(editor.module, instruction, f"{instruction.callee[:-1]}Dv{instruction.type.count}_i")
    return False


def _spread_condition(editor: Editor, instruction: ir.Instruction) -> None:
    """Before version 1.4, a choice between vectors needs a vector of conditions."""
    if instruction.opcode == "select":
        instruction.operands[0] = _spread(editor, instruction.operands[0], instruction.type)


def _share_null_event(editor: Editor) -> None:
    """LLVM garbles the constant if two copies name it, so they get it from a variable."""
    users = [each for each in editor.function.instructions() if _NULL_EVENT in map(str, each.operands)]
    if len(users) > 1:
        slot = editor.value(f"alloca {_EVENT}")
        editor.do(f"store {_NULL_EVENT}, {slot}")
        null = editor.value(f"load {_EVENT}, {slot}")
        editor.prepend()
        for user in users:
            user.operands = [null if str(each) == _NULL_EVENT else each for each in user.operands]


def _is_odd(type: ir.Type) -> bool:
    return type.scalar.kind == "int" and type.scalar.bits not in _INTEGER_BITS


def _widen_integers(editor: Editor, instruction: ir.Instruction) -> None:
    """Keeps an integer of an odd width, as in the closed form of a loop's sum, in the low bits of a long."""
    opcode, type = instruction.opcode, instruction.type
    odd = next(each for each in (type, *(operand.type for operand in instruction.operands)) if _is_odd(each))
    if opcode not in _UNSIGNED_OPERATIONS or odd.kind != "int" or odd.bits > 64:
        advice = " In OpenCL C, `long long` and the suffix LL mean that: write `long` and L." * (odd.bits == 128)
        place = editor.module.place(instruction)
        raise CompileError(f"{place}: SPIR-V has no integer of {odd.scalar.bits} bits.{advice}")
    first, *others = (ir.Value(ir.I64, each.text) if _is_odd(each.type) else each for each in instruction.operands)
    mask = (1 << type.bits) - 1
    if others:
        left, right = (editor.value(f"and {operand}, {mask}") for operand in (first, others[0]))
        first = editor.value(f"{opcode} {left}, {right.text}")
    if _is_odd(type):
        editor.value(f"and {editor.widen(first)}, {mask}", instruction.value.text)
    else:
        editor.alias(instruction.name, _resize(editor, first, type, "zext"))


def _resize(editor: Editor, value: ir.Value, type: ir.Type, extension: str) -> ir.Value:
    if value.type == type:
        return value
    return editor.value(f"{'trunc' if type.scalar.bits < value.type.scalar.bits else extension} {value} to {type}")


def _spread(editor: Editor, value: ir.Value, shape: ir.Type) -> ir.Value:
    """The value in as many lanes as `shape` has."""
    if shape.kind != "vector" or value.type.kind == "vector":
        return value
    lanes = ir.Value(ir.vector_type(shape.count, value.type), "zeroinitializer")
    for lane in range(shape.count):
        lanes = editor.value(f"insertelement {lanes}, {value}, i32 {lane}")
    return lanes


def _convert(editor: Editor, call: ir.Instruction, overload: builtins.Overload) -> bool:
    """Between integers, LLVM takes the sign from the wrong side. And no type may be converted to itself."""
    source, target = overload.parameters[0], builtins.Type.named(overload.name.split("_")[1])
    value = call.operands[0]
    if source.element != target.element and (source.element in _FLOATS or target.element in _FLOATS):
        return False
    if source.element != target.element:
        (least, most), (low, high) = source.limits, target.limits
        for beyond, bound, possible in (("lt", low, least < low), ("gt", high, most > high)):
            if possible and "_sat" in overload.name:
                limit = _spread(editor, ir.integer(value.type.scalar, bound), value.type)
                outside = editor.value(f"icmp {'s' if least else 'u'}{beyond} {value}, {limit.text}")
                value = editor.value(f"select {outside}, {limit}, {value}")
        value = _resize(editor, value, call.type, "sext" if least else "zext")
    editor.alias(call.name, value)
    return True


def _reverse_bits(editor: Editor, call: ir.Instruction) -> None:
    """The optimiser recognises a reversal, as in an FFT, but OpenCL's SPIR-V has no instruction for one."""
    make, value, bits = editor.value, call.operands[0], call.type.scalar.bits
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        ones = ((1 << bits) - 1) // ((1 << width) + 1)  # every other run of `width` bits
        mask, shift = (_spread(editor, ir.integer(call.type.scalar, each), call.type).text for each in (ones, width))
        raised = make(f"shl {make(f'and {value}, {mask}')}, {shift}")
        lowered = make(f"and {make(f'lshr {value}, {shift}')}, {mask}")
        value = make(f"or {raised}, {lowered.text}")
    editor.alias(call.name, value)


def _test_sign_bits(editor: Editor, call: ir.Instruction, operation: str) -> None:
    """LLVM would hand the integers to an instruction that takes booleans."""
    lanes = call.operands
    if lanes[0].type.kind == "vector":
        lanes = [editor.value(f"extractelement {lanes[0]}, i32 {lane}") for lane in range(lanes[0].type.count)]
    folded = lanes[0]
    for other in lanes[1:]:
        folded = editor.value(f"{operation} {folded}, {other.text}")
    editor.value(f"zext {editor.value(f'icmp slt {folded}, 0')} to i32", call.name or "")


def _type_pointers(editor: Editor, call: ir.Instruction, overload: builtins.Overload) -> None:
    """SPIR-V's pointers have types. LLVM guesses them from their uses, and this use tells it."""
    for position, parameter in enumerate(overload.parameters):
        if parameter.space and parameter.element != "event_t":
            scalar = parameter.element if parameter.element in _FLOATS else f"i{8 * parameter.element_size}"
            pointee = scalar if parameter.width == 1 else f"<{parameter.width} x {scalar}>"
            call.operands[position] = editor.value(f"getelementptr {pointee}, {call.operands[position]}, i64 0")


def _redirect(module: ir.Module, call: ir.Instruction, callee: str) -> None:
    arguments = [ir.Argument(operand.type, "") for operand in call.operands]
    module.functions[callee] = replace(module.functions[call.callee], name=callee, arguments=arguments)
    call.callee, call.attributes = callee, []


def _validate(binary: bytes) -> None:
    """LLVM's back end is young, so its work is checked wherever the validator is installed."""
    if validator := shutil.which("spirv-val"):
        verdict = subprocess.run([validator, "-"], input=binary, capture_output=True, check=False)
        if verdict.returncode:
            raise CompileError(f"LLVM wrote a module that is not valid: {verdict.stderr.decode(errors='replace')}")

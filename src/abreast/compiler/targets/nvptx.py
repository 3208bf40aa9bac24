"""Turns lowered work-items into NVPTX kernels: what each thin call is on an NVIDIA GPU, and libdevice."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from llvmlite.binding import set_option

from abreast.compiler import ir, uniformity
from abreast.compiler.frame import LOCAL_ALIGNMENT
from abreast.compiler.lowering import Target, llvm, lower, lower_for_export
from abreast.compiler.lowering.bounds import FAULT
from abreast.compiler.lowering.editing import Editor, tainted
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets import gpu, turns
from abreast.compiler.targets.ptx import ENTRY, Code
from abreast.compiler.unit import Unit, Variant
from abreast.errors import CompileError

TRIPLE = "nvptx64-nvidia-cuda"
MOST_STATIC_LOCAL_BYTES = 48 << 10

# Left to itself, ptxas squeezes a checked SpMV into 32 registers by waiting for each load in turn.
_GATHER_REGISTERS = 48
_BARRIER = "@abreast.barrier"
_LOCAL_MEMORY = "@abreast.local_memory"
_ONE = "1.000000e+00"
_GLOBAL = "ptr addrspace(1)"
_WATCH = [
    ir.Argument(ir.pointer_type(ir.GLOBAL), "%watch.claim"),
    ir.Argument(ir.pointer_type(ir.GLOBAL), "%watch.record"),
    ir.Argument(ir.I64, "%watch.ticket"),
]
_REGISTERS = {"local_id": "tid", "local_size": "ntid", "group": "ctaid", "groups": "nctaid"}
_DYNAMIC = f"@abreast_local_memory = external addrspace(3) global [0 x i8], align {LOCAL_ALIGNMENT}"
_LEAVE_UNLESS = """
define internal void @nvptx.leave_unless(i1 %stay) alwaysinline {
  br i1 %stay, label %on, label %out
on:
  ret void
out:
  call void @llvm.nvvm.exit()
  unreachable
}"""
# The claim is in device memory and is read first, because millions of items may fault, and the record is across PCIe.
_RECORD = f"""
define internal void @nvptx.record(i1 %holds, i32 %code, i64 %detail, {_GLOBAL} %claim, {_GLOBAL} %record,
                                   i64 %ticket, i64 %x, i64 %y, i64 %z) alwaysinline {{
  br i1 %holds, label %on, label %look
on:
  ret void
look:
  %seen = load volatile i64, {_GLOBAL} %claim, align 8
  %late = icmp eq i64 %seen, %ticket
  br i1 %late, label %out, label %try
try:
  %old = atomicrmw xchg {_GLOBAL} %claim, i64 %ticket monotonic, align 8
  %beaten = icmp eq i64 %old, %ticket
  br i1 %beaten, label %out, label %write
write:
  %wide = zext i32 %code to i64
  %first = insertvalue [5 x i64] poison, i64 %wide, 0
  %second = insertvalue [5 x i64] %first, i64 %detail, 1
  %third = insertvalue [5 x i64] %second, i64 %x, 2
  %fourth = insertvalue [5 x i64] %third, i64 %y, 3
  %whole = insertvalue [5 x i64] %fourth, i64 %z, 4
  store [5 x i64] %whole, {_GLOBAL} %record, align 8
  br label %out
out:
  call void @llvm.nvvm.exit()
  unreachable
}}"""


class Machine(NamedTuple):
    arch: int
    version: int

    @property
    def llvm(self) -> llvm.Machine:
        return llvm.machine(TRIPLE, f"sm_{self.arch}", f"+ptx{self.version}")

    @property
    def target(self) -> Target:
        return Target("cuda", TRIPLE, str(self.llvm.target_data), hoists_checks=True)


def kernel(unit: Unit, name: str, variant: Variant, machine: Machine) -> Code:
    """A kernel that runs one box."""
    lowered = lower(unit, name, variant, machine.target)
    convention = lowered.convention
    editor = _open(unit, lowered.ir, ENTRY)
    counted = _barriers_to_count(editor.function, convention.can_fault)
    watched = convention.can_fault or bool(counted)
    if watched:
        editor.function.arguments += _WATCH
    takes_turns = not convention.observes_group and not convention.prints and turns.is_worthwhile(editor.function)
    if not convention.observes_group:
        _mask(editor, (1, 2) if takes_turns else (0, 1, 2))
    _replace_thin_calls(editor, counted, narrow=True)
    if takes_turns:
        turns.take_turns(editor)
    text = _assemble(llvm.parse(editor.text()), [ENTRY], machine)
    return Code(text.encode(), convention, watched, _GATHER_REGISTERS if lowered.gathers else 0, takes_turns)


def program(unit: Unit, machine: Machine) -> str:
    """The PTX of every kernel, for a plain grid."""
    texts = []
    for name, signature in unit.kernels.items():
        gpu.check_export(signature, MOST_STATIC_LOCAL_BYTES)
        editor = _open(unit, lower_for_export(unit, name, machine.target, local_offsets=True), name)
        _replace_thin_calls(editor, {}, narrow=False)
        texts.append(editor.text())
    return _assemble(gpu.join(texts, machine.target), list(unit.kernels), machine)


def _open(unit: Unit, text: str, entry: str) -> Editor:
    editor = gpu.open_kernel(text, entry, "ptx_kernel", "device")
    for argument in editor.function.arguments:
        if bytes_given := gpu.bytes_passed(argument):
            argument.attributes = f"byval({bytes_given.type}) align {bytes_given.alignment}"
    if "-cl-fp32-correctly-rounded-divide-sqrt" not in unit.options:
        _approximate(editor)
    return editor


def _approximate(editor: Editor) -> None:
    """Divides floats and takes their roots to within the ulps that OpenCL allows, as NVIDIA's own compiler does."""
    definitions = editor.function.definitions()

    def is_root(instruction: ir.Instruction | None) -> bool:
        return instruction is not None and instruction.callee.startswith("@llvm.sqrt.")

    def visit(instruction: ir.Instruction) -> bool:
        type, operands = instruction.type, instruction.operands
        if type.scalar.text != "float" or "afn" in instruction.flags or "fast" in instruction.flags:
            return False
        if is_root(instruction):
            operation = "sqrt.approx.f"
        elif instruction.opcode != "fdiv":
            return False
        elif operands[0].text == _ONE and is_root(root := definitions.get(operands[1].text)) and root:
            operation, operands = "rsqrt.approx.f", root.operands
        else:
            operation = "div.full"

        def apply(scalars: list[ir.Value]) -> ir.Value:
            return editor.value(f"call float @llvm.nvvm.{operation}({', '.join(map(str, scalars))})")

        result = ir.Value(type, "poison") if type.kind == "vector" else apply(operands)
        for lane in range(type.count if type.kind == "vector" else 0):
            scalar = apply([editor.value(f"extractelement {each}, i32 {lane}") for each in operands])
            result = editor.value(f"insertelement {result}, {scalar}, i32 {lane}")
        editor.alias(instruction.name, result)
        return True

    editor.rewrite(visit)


def _ask(editor: Editor, what: str, dimension: int, narrow: bool = False) -> ir.Value:
    """Gives an i64, or with `narrow` an i32, which is cheaper and holds any position in one of abreast's own grids."""
    if what == "position":
        group, size, item = (_ask(editor, each, dimension, narrow) for each in ("group", "local_size", "local_id"))
        return editor.value(f"add nuw nsw {editor.value(f'mul nuw nsw {group}, {size.text}')}, {item.text}")
    value = editor.value(f"call i32 @llvm.nvvm.read.ptx.sreg.{_REGISTERS[what]}.{'xyz'[dimension]}()")
    return value if narrow else editor.widen(value)


def _mask(editor: Editor, dimensions: tuple[int, ...]) -> None:
    """The grid may overhang the box, since the back end picks whatever block suits the GPU."""
    inside = ir.Value(ir.I1, "true")
    for d in dimensions:
        extent = editor.value(f"trunc i64 {field(f'shape.{d}')} to i32")
        within = editor.value(f"icmp ult {_ask(editor, 'position', d, narrow=True)}, {extent.text}")
        inside = editor.value(f"and {inside}, {within.text}")
    editor.need(_LEAVE_UNLESS)
    editor.do(f"call void @nvptx.leave_unless({inside})")
    editor.prepend()


def _barriers_to_count(function: ir.Function, can_fault: bool) -> dict[ir.Instruction, int]:
    """The barriers at which items must count each other, each with a mark that tells it from those it may meet."""
    barriers = [each for each in function.instructions() if each.callee == _BARRIER]
    if barriers and uniformity.divergent_barriers(function):
        # Items that skip one barrier meet the others at the next, so even those that all reach need a mark.
        return {barrier: mark for mark, barrier in enumerate(barriers, 1)}
    # An item that has faulted leaves its data unwritten, and a loop that those data steer might never end.
    return dict.fromkeys(barriers, 1) if barriers and can_fault and _data_may_steer_loop(function) else {}


def _data_may_steer_loop(function: ir.Function) -> bool:
    flow = ir.Flow(function)
    if flow.reducible and not flow.loops:
        return False
    # What is read from a read-only array is the same whoever has faulted.
    arrays = [each for each in function.arguments if each.type.kind == "pointer" and "readonly" not in each.attributes]
    own = [each for each in function.instructions() if each.opcode == "alloca" or each.callee == _LOCAL_MEMORY]
    from_data = tainted(function, [each.name for each in arrays] + [each.value.text for each in own])
    failing = {block.name for block in function.blocks if block.terminator.opcode == "unreachable"}
    branches = (block.terminator for block in function.blocks if failing.isdisjoint(block.terminator.labels))
    return any(branch.operands and branch.operands[0].text in from_data for branch in branches)


def _replace_thin_calls(editor: Editor, counted: dict[ir.Instruction, int], narrow: bool) -> None:
    rounds = max(counted.values(), default=0).bit_length()

    def visit(call: ir.Instruction) -> bool:
        if question := gpu.QUESTION.fullmatch(call.callee):
            answer = _ask(editor, question[1], int(question[2]), narrow)
            editor.alias(call.name, editor.widen(answer) if narrow else answer)
        elif call.callee == _LOCAL_MEMORY:
            editor.need(_DYNAMIC)
            editor.alias(call.name, "ptr addrspace(3) @abreast_local_memory")
        elif call in counted:
            _record_unless(editor, _all_meet(editor, counted[call], rounds), call.operands[0], ir.integer(ir.I64, 0))
        elif call.callee == _BARRIER:
            editor.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
        elif call.callee == FAULT:
            _record_unless(editor, ir.Value(ir.I1, "false"), *call.operands)
        elif call.callee == "@abreast.faulted":
            claim = editor.value(f"load volatile i64, {_WATCH[0].value}, align 8")
            editor.alias(call.name, editor.value(f"icmp eq {claim}, {_WATCH[2].name}"))
        else:
            return False
        return True

    editor.rewrite(visit)


def _all_meet(editor: Editor, mark: int, rounds: int) -> ir.Value:
    """A barrier that says whether the whole group is at this one. Items vote on each bit of the mark."""
    make = editor.value
    x, y, z = (_ask(editor, "local_size", d) for d in range(3))
    items = make(f"trunc {make(f'mul {x}, ' + make(f'mul {y}, {z.text}').text)} to i32")
    agreed = ir.Value(ir.I1, "true")
    for bit in range(rounds):
        vote = mark >> bit & 1
        # Unlike `bar.sync`, this form is defined when the items of a warp are at different barriers.
        votes = make(f"call i32 @llvm.nvvm.barrier.cta.red.popc.all(i32 0, i1 {vote})")
        agreed = make(f"and {agreed}, {make(f'icmp eq {votes}, {items.text if vote else 0}').text}")
    return agreed


def _record_unless(editor: Editor, holds: ir.Value, code: ir.Value, detail: ir.Value) -> None:
    item = [editor.value(f"add {_ask(editor, 'position', d)}, {field(f'origin.{d}')}") for d in range(3)]
    arguments = [holds, code, detail, *(each.value for each in _WATCH), *item]
    editor.need(_RECORD)
    editor.do(f"call void @nvptx.record({', '.join(map(str, arguments))})")


def _assemble(module: llvm.Module, entries: list[str], machine: Machine) -> str:
    if llvm.undefined(module):
        llvm.link_bitcode(module, _libdevice())
    if missing := [name for name in llvm.undefined(module) if not name.startswith("__nvvm_reflect")]:
        raise CompileError(f"libdevice lacks {', '.join(missing)}. Upgrade it: pip install -U nvidia-nvvm")
    _configure()
    return llvm.assemble_for_gpu(module, entries, machine.llvm)


@cache
def _configure() -> None:
    set_option("abreast", "-nvvm-reflect-add=__CUDA_PREC_SQRT=1")


@cache
def _libdevice() -> bytes:
    try:
        from cuda import pathfinder

        return Path(pathfinder.find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError):
        raise CompileError("math on NVIDIA GPUs needs libdevice. Install it: pip install 'abreast[cuda]'") from None

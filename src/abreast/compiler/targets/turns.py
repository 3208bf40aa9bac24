"""Lets one CUDA block take the turns of several, for kernels so short that starting a thread costs as much as its item.

A thread's items are then one stretch of code, so their loads are in flight together, and what they share is computed
once. The host asks for that by launching too few blocks to cover a row (`grids.launches`).
"""

from abreast.compiler import ir
from abreast.compiler.lowering.editing import Editor, synchronises
from abreast.compiler.lowering.ids import field
from abreast.compiler.targets.grids import TURNS

_MOST_INSTRUCTIONS = 300  # Longer kernels gain little, and their copies take long to compile.
_LIBRARY_CALL_INSTRUCTIONS = 30
_LOOSE_MATH = frozenset({"fast", "contract", "reassoc"})  # The copies might round differently.
_REGISTER = "@llvm.nvvm.read.ptx.sreg"
_ITEM = "@turns.item"
_BLOCK = ir.Argument(ir.I32, "%turns.block")


def is_worthwhile(function: ir.Function) -> bool:
    """For a lowered kernel that can't observe its group."""
    flow, length = ir.Flow(function), 0
    for each in function.instructions():
        if each.opcode == "alloca" or synchronises(each) or not _LOOSE_MATH.isdisjoint(each.flags):
            return False
        length += _LIBRARY_CALL_INSTRUCTIONS if each.callee.startswith("@__nv_") else 1
    return flow.reducible and not flow.loops and length <= _MOST_INSTRUCTIONS


def take_turns(editor: Editor) -> None:
    """Makes the kernel a function of its block's number, and adds a kernel that calls it for items inside the row."""
    function = editor.function

    def visit(call: ir.Instruction) -> bool:
        if asks := call.callee == f"{_REGISTER}.ctaid.x":
            editor.alias(call.name, _BLOCK.value)
        return asks

    def call(block: str) -> str:
        return f"call void {_ITEM}({', '.join(str(each.value) for each in arguments)}, i32 {block})"

    editor.rewrite(visit)
    arguments = function.arguments
    copies = "\n  ".join(
        f"%turns.{turn} = add nuw nsw i32 %turns.first, {turn}\n  {call(f'%turns.{turn}')}" for turn in range(TURNS)
    )
    editor.need(f"""
define {" ".join(function.flags)} void {function.name}({", ".join(map(str, arguments))}){function.suffix} {{
turns.start:
  %turns.thread = call i32 {_REGISTER}.tid.x()
  %turns.threads = call i32 {_REGISTER}.ntid.x()
  %turns.own = call i32 {_REGISTER}.ctaid.x()
  %turns.blocks = call i32 {_REGISTER}.nctaid.x()
  %turns.row = trunc i64 {field("shape.0")} to i32
  %turns.covered = mul nuw nsw i32 %turns.blocks, %turns.threads
  %turns.several = icmp ult i32 %turns.covered, %turns.row
  %turns.count = select i1 %turns.several, i32 {TURNS}, i32 1
  %turns.first = mul nuw nsw i32 %turns.own, %turns.count
  %turns.stop = add nuw nsw i32 %turns.first, %turns.count
  %turns.reach = mul nuw nsw i32 %turns.stop, %turns.threads
  %turns.inside = icmp ule i32 %turns.reach, %turns.row
  %turns.together = and i1 %turns.several, %turns.inside
  br i1 %turns.together, label %turns.all, label %turns.test
turns.all:
  {copies}
  ret void
turns.test:
  %turns.now = phi i32 [%turns.first, %turns.start], [%turns.next, %turns.one]
  %turns.origin = mul nuw nsw i32 %turns.now, %turns.threads
  %turns.position = add nuw nsw i32 %turns.origin, %turns.thread
  %turns.within = icmp ult i32 %turns.position, %turns.row
  br i1 %turns.within, label %turns.one, label %turns.end
turns.one:
  {call("%turns.now")}
  %turns.next = add nuw nsw i32 %turns.now, 1
  %turns.more = icmp ult i32 %turns.next, %turns.stop
  br i1 %turns.more, label %turns.test, label %turns.end, !llvm.loop !1000000
turns.end:
  ret void
}}
!1000000 = distinct !{{!1000000, !{{!"llvm.loop.unroll.disable"}}}}""")
    function.name, function.flags = _ITEM, ["internal"]
    function.arguments = [*(ir.Argument(each.type, each.name) for each in arguments), _BLOCK]
    function.suffix = " alwaysinline convergent nounwind"

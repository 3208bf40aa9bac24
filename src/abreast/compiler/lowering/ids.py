"""The work-item functions, barriers and fences, in terms of the frame and of a target's thin calls."""

from collections.abc import Callable

from abreast.compiler import ir
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.sites import builtin_name
from abreast.compiler.unit import Fault
from abreast.geometry import Triple

PURE = "nounwind willreturn nosync speculatable memory(none)"

# What each function gives for a dimension, and for one past the third.
_FUNCTIONS = {
    "get_global_id": ("global_id", 0),
    "get_local_id": ("local_id", 0),
    "get_group_id": ("group_id", 0),
    "get_global_offset": ("global_offset", 0),
    "get_global_size": ("global_size", 1),
    "get_local_size": ("group_size", 1),
    "get_num_groups": ("groups", 1),
}
_BARRIER = "declare void @abreast.barrier(i32) convergent nomerge nounwind"
_FENCES = ("mem_fence", "read_mem_fence", "write_mem_fence")
# Bit 1 of the flags is CLK_GLOBAL_MEM_FENCE.
_FENCE = """
define internal void @abreast.fence(i32 %flags) alwaysinline {
  %global = and i32 %flags, 2
  %far = icmp ne i32 %global, 0
  br i1 %far, label %device, label %group
device:
  fence seq_cst
  ret void
group:
  fence syncscope("workgroup") seq_cst
  ret void
}"""


def field(name: str) -> str:
    """What lowered code calls a field of the frame. No name in OpenCL C has a dot."""
    return f"%frame.{name}"


def thin(editor: Editor, name: str, dimension: int, result: str = "") -> ir.Value:
    """Asks the target."""
    bounds = {"local_id": "range(i64 0, 65536)", "local_size": "range(i64 1, 65537)"}.get(name, "")
    editor.need(f"declare {bounds} i64 @abreast.{name}.{dimension}() {PURE}")
    return editor.value(f"call i64 @abreast.{name}.{dimension}()", result)


def derive_geometry(editor: Editor) -> None:
    """Stands in for the frame's geometry in code that is launched whole, with no frame."""
    dimensions = ir.integer(ir.I64, 1)
    for d in range(3):
        for name in ("origin", "first_group", "global_offset"):
            editor.alias(field(f"{name}.{d}"), "i64 0")
        groups, local_size = thin(editor, "groups", d, field(f"groups.{d}")), thin(editor, "local_size", d)
        size = editor.value(f"mul {groups}, {local_size.text}", field(f"global_size.{d}"))
        used = editor.value(f"icmp ugt {size}, 1")
        dimensions = editor.value(f"select {used}, i64 {d + 1}, {dimensions}")
    editor.alias(field("dimensions"), dimensions)


def compute_ids(editor: Editor, required_local_size: Triple | None) -> None:
    """Makes every value that a work-item function can give. LLVM drops those that nothing uses."""
    for d in range(3):
        position, group = thin(editor, "position", d), thin(editor, "group", d)
        editor.value(f"add i64 {field(f'origin.{d}')}, {position.text}", field(f"global_id.{d}"))
        editor.value(f"add i64 {field(f'first_group.{d}')}, {group.text}", field(f"group_id.{d}"))
        thin(editor, "local_id", d, field(f"local_id.{d}"))
        size = f"i64 {required_local_size[d]}" if required_local_size else thin(editor, "local_size", d)
        editor.alias(field(f"group_size.{d}"), size)


def replace_calls(editor: Editor, number: Callable[[Fault], int]) -> None:
    """`number` gives a fault its code."""

    def visit(call: ir.Instruction) -> bool:
        name = builtin_name(call.callee) if call.callee.startswith("@_Z") else ""
        if name in _FUNCTIONS:
            kind, beyond = _FUNCTIONS[name]
            values = [f"i64 {field(f'{kind}.{d}')}" for d in range(3)]
            editor.alias(call.name, _pick(editor, call.operands[0], values, beyond))
        elif name == "get_work_dim":
            editor.value(f"trunc i64 {field('dimensions')} to i32", call.name or "")
        elif name == "barrier":
            editor.need(_BARRIER)
            code = number(Fault("barrier", editor.module.place(call), (0, 0, 0)))
            editor.do(f"call void @abreast.barrier(i32 {code})")
        elif name in _FENCES:
            editor.need(_FENCE)
            editor.do(f"call void @abreast.fence({call.operands[0]})")
        else:
            return False
        return True

    editor.rewrite(visit)


def library_support(editor: Editor, number: Callable[[Fault], int]) -> None:
    """Defines what the async copies of the builtin library call. They see no frame, and need none."""
    for name, kind in (("_Z12get_local_idj", "local_id"), ("_Z14get_local_sizej", "local_size")):
        calls = "".join(f"  %d{d} = call i64 @abreast.{kind}.{d}()\n" for d in range(3))
        editor.need(f"""
define i64 @{name}(i32 %d) {{
{calls}  %is0 = icmp eq i32 %d, 0
  %is1 = icmp eq i32 %d, 1
  %later = select i1 %is1, i64 %d1, i64 %d2
  %value = select i1 %is0, i64 %d0, i64 %later
  ret i64 %value
}}""")
    for d in range(3):
        thin(editor, "local_size", d)
    editor.need(_BARRIER)
    code = number(Fault("barrier", "", (0, 0, 0)))
    editor.need(
        f"define void @_Z7barrierj(i32) convergent {{\n  call void @abreast.barrier(i32 {code})\n  ret void\n}}"
    )


def _pick(editor: Editor, dimension: ir.Value, values: list[str], beyond: int) -> str:
    chosen = f"i64 {beyond}"
    if dimension.integer is not None:
        return values[dimension.integer] if 0 <= dimension.integer < 3 else chosen
    for d, value in enumerate(values):
        wanted = editor.value(f"icmp eq {dimension}, {d}")
        chosen = str(editor.value(f"select {wanted}, {value}, {chosen}"))
    return chosen

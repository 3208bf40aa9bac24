"""Moves private arrays to the gang's scratch memory, where no size can overflow a stack.

Where every access can be seen, the lanes' arrays are *interleaved*: element 0 of each lane, then element 1, and so
on. Items that use the same index then touch neighbouring bytes. Any other array lies whole, lane after lane.
"""

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Type, Value
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.targets.host import pointers
from abreast.compiler.targets.host.scratch import BASE, LANE, Scratch

_COPIES = ("@llvm.memset.", "@llvm.memcpy.")
_LOOP = """
define internal void {name}(ptr %target, {source} %source, i64 %bytes) alwaysinline {{
start:
  br label %next
next:
  %at = phi i64 [ 0, %start ], [ %following, %next ]
  {fetch}
  %place = getelementptr i8, ptr %target, i64 %at
  store {type} %piece, ptr %place, align {size}
  %following = add i64 %at, {size}
  %more = icmp ult i64 %following, %bytes
  br i1 %more, label %next, label %end
end:
  ret void
}}"""
_FILL = """%byte = zext i8 %source to i128
  %repeated = mul i128 %byte, u0x0101010101010101
  %piece = trunc i128 %repeated to {type}"""
_MOVE = """%from = getelementptr i8, ptr %source, i64 %at
  %piece = load {type}, ptr %from, align {size}"""


def size_of(alloca: Instruction) -> int:
    assert alloca.element_type is not None
    return alloca.element_type.size * (alloca.operands[0].integer or 1 if alloca.operands else 1)


def _granule(alloca: Instruction) -> int:
    """The bytes of one lane that lie together: those of the array's smallest scalar."""

    def smallest(type: Type) -> int:
        return min(map(smallest, type.members)) if type.members else min(max(type.size, 1), 8)

    return min(smallest(alloca.element_type or ir.I8), alloca.alignment or 1)


def expand_copies(editor: Editor) -> None:
    """Turns the filling and copying of private arrays into calls of loops, whose accesses can be interleaved."""
    roots = pointers.Roots(editor.function)
    granules = {each.name: _granule(each) for each in editor.function.instructions() if each.opcode == "alloca"}

    def visit(call: Instruction) -> bool:
        if not call.callee.startswith(_COPIES) or not call.operands[2].integer:
            return False
        target, source, nbytes = call.operands[:3]
        sizes = [granules[root] for each in (target, source) for root in roots.of(each) if root in granules]
        if not sizes:
            return False
        stated = (
            each.partition("align ")[2].partition(" ")[0] for each in call.attributes[: 1 + (source.type != ir.I8)]
        )
        size = min(*sizes, *(int(each or 1) for each in stated), (nbytes.integer or 1) & -(nbytes.integer or 1))
        name, type = f"@abreast.copy.{source.type}.{size}", ir.int_type(8 * size)
        fetch = (_FILL if source.type == ir.I8 else _MOVE).format(size=size, type=type)
        editor.need(_LOOP.format(name=name, source=source.type, type=type, size=size, fetch=fetch))
        editor.do(f"call void {name}({target}, {source}, i64 {nbytes.text})")
        return True

    editor.rewrite(visit)


class Arrays:
    """The places of a function's private arrays."""

    def __init__(self, function: ir.Function, scratch: Scratch) -> None:
        self._width = scratch.width
        allocas = [each for each in function.instructions() if each.opcode == "alloca"]
        self._starts = {
            each.name: scratch.reserve(size_of(each) * scratch.width, each.alignment or 1) for each in allocas
        }
        self._granules = {each.value.text: _granule(each) for each in allocas}  # of those that are interleaved
        roots = pointers.Roots(function)
        for instruction in function.instructions():
            for position, operand in enumerate(instruction.operands):
                found = roots.of(operand) if operand.type.kind == "pointer" else set()
                for root in found & self._granules.keys():
                    if len(found) > 1 or not _can_interleave(instruction, position, self._granules[root]):
                        del self._granules[root]

    def __contains__(self, root: str) -> bool:
        return root in self._starts

    def is_interleaved(self, roots: set[str]) -> bool:
        return not roots.isdisjoint(self._granules)

    def replace(self, editor: Editor, alloca: Instruction) -> tuple[Value, Value | None]:
        """Returns the array's anchor, and the offset that `access` or else an address should count from."""
        anchor = editor.value(f"getelementptr i8, {BASE}, i64 {self._starts[alloca.name]}")
        offset = editor.value(f"mul {LANE}, {size_of(alloca)}")
        editor.value(f"getelementptr i8, {anchor}, {offset}", alloca.value.text)
        return anchor, None if alloca.name in self._granules else offset

    def access(self, editor: Editor, access: Instruction, root: str, offset: Value) -> None:
        """Replaces a load or a store at `offset` in an interleaved array."""
        make, granule, (_, type) = editor.value, self._granules[root], pointers.accessed(access)
        within = make(f"mul {LANE}, {granule}")
        if type.store_size < granule:
            within = make(f"add {within}, {make(f'and {offset}, {granule - 1}').text}")
            offset = make(f"and {offset}, {-granule}")
        offset = make(f"add {make(f'mul {offset}, {self._width}')}, {within.text}")

        def place(piece: int) -> str:
            anchor = make(f"getelementptr i8, {BASE}, i64 {self._starts[root] + piece * granule * self._width}")
            return f"{make(f'getelementptr i8, {anchor}, {offset}')}, align {min(granule, type.store_size)}"

        if type.store_size <= granule:
            if access.opcode == "load":
                make(f"load {type}, {place(0)}", access.value.text)
            else:
                editor.do(f"store {access.operands[0]}, {place(0)}")
            return
        pieces = ir.vector_type(type.store_size // granule, ir.int_type(8 * granule))
        whole = (
            Value(pieces, "poison") if access.opcode == "load" else make(f"bitcast {access.operands[0]} to {pieces}")
        )
        for piece in range(pieces.count):
            if access.opcode == "load":
                whole = make(f"insertelement {whole}, {make(f'load {pieces.element}, {place(piece)}')}, i32 {piece}")
            else:
                editor.do(f"store {make(f'extractelement {whole}, i32 {piece}')}, {place(piece)}")
        if access.opcode == "load":
            make(f"bitcast {whole} to {type}", access.value.text)


def _can_interleave(user: Instruction, position: int, granule: int) -> bool:
    if user.opcode in ir.DERIVING or user.opcode == "icmp":
        return user.type.kind != "vector"
    if (user.opcode, position) not in (("load", 0), ("store", 1)):
        return False
    _, type = pointers.accessed(user)
    size, alignment = type.store_size, user.alignment or 1
    if type.scalar.kind not in ("int", "float") or type.scalar.bits % 8:
        return type.kind == "pointer" and size == granule <= alignment
    return size <= min(alignment, granule) or (size % granule == 0 and alignment >= granule)

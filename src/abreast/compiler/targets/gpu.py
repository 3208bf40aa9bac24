"""What the NVPTX and AMDGCN targets do alike."""

import re
from typing import NamedTuple

from abreast.compiler import ir
from abreast.compiler.lowering import ITEM, Target, llvm
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.unit import Signature
from abreast.errors import CompileError

QUESTION = re.compile(r"@abreast\.(\w+)\.([012])")  # a thin call that asks about a dimension


class Bytes(NamedTuple):
    type: ir.Type
    alignment: int


def bytes_passed(argument: ir.Argument) -> Bytes | None:
    """The bytes behind a parameter that lowering passes by address, which a GPU takes by value."""
    found = re.search(r"align (\d+) .*dereferenceable\((\d+)\)", argument.attributes)
    return Bytes(ir.array_type(int(found[2]), ir.I8), int(found[1])) if found else None


def open_kernel(lowered: str, name: str, calling_convention: str, device_scope: str) -> Editor:
    """Makes a kernel of the lowered function. The caller must still replace its thin calls."""
    module = ir.parse(lowered)
    function = module.functions[f"@{ITEM}"]
    function.name, function.flags = f"@{name}", [calling_convention]
    module.functions = {key: each for key, each in module.functions.items() if each.blocks or "@abreast." not in key}
    # OpenCL 1.2 orders nothing beyond the device, and LLVM's default, the whole system, is slow.
    for instruction in function.instructions():
        if instruction.opcode in ("atomicrmw", "cmpxchg", "fence") and "syncscope" not in instruction.suffix:
            instruction.suffix = f' syncscope("{device_scope}"){instruction.suffix}'
    return Editor(module, function, "%gpu")


def check_export(signature: Signature, most_local_bytes: int) -> None:
    name = signature.name
    if not re.fullmatch(r"[A-Za-z]\w*|_\w+", name, re.ASCII):
        raise CompileError(f"GPU assembly can't spell the kernel name {name!r}. Use ASCII letters, digits and '_'.")
    if signature.local_bytes > most_local_bytes:
        raise CompileError(
            f"{name} declares {signature.local_bytes:,} bytes of local memory, and an exported kernel can declare "
            f"{most_local_bytes:,}. Pass the memory as a `local` argument."
        )


def join(texts: list[str], target: Target) -> llvm.Module:
    module = llvm.parse(f'target datalayout = "{target.data_layout}"\ntarget triple = "{target.triple}"')
    for text in texts:
        llvm.link_text(module, text)
    return module

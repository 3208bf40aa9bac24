"""AMDGCN assembly, for export. AMD GPUs are run through the opencl back end."""

import os
from pathlib import Path

from abreast.compiler import ir
from abreast.compiler.lowering import Target, llvm, lower_for_export
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.targets import gpu
from abreast.compiler.unit import Signature, Unit
from abreast.errors import CompileError

TRIPLE = "amdgcn-amd-amdhsa"
DEFAULT_ARCH = "gfx90a"
ARCHES = (
    *("gfx803", "gfx900", "gfx902", "gfx904", "gfx906", "gfx908", "gfx909", "gfx90a", "gfx90c", "gfx942", "gfx950"),
    *(f"gfx{number}" for number in (*range(1010, 1014), *range(1030, 1037), *range(1100, 1104), *range(1150, 1154))),
    *("gfx1200", "gfx1201"),
)
MOST_STATIC_LOCAL_BYTES = 64 << 10

_LIBRARY_PLACES = ("usr/lib/*/amdgcn/bitcode", "usr/lib*/amdgcn/bitcode", "usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode")
_CONSTANT = "ptr addrspace(4)"


def export(unit: Unit, arch: str = DEFAULT_ARCH) -> str:
    """Every kernel under its own name, with the source's parameters, to be launched on a plain grid."""
    if arch not in ARCHES:
        raise CompileError(f"{arch!r} is not an architecture of AMDGCN. Choose one of: {', '.join(ARCHES)}.")
    machine = llvm.machine(TRIPLE, arch)
    target = Target("amdgcn", TRIPLE, str(machine.target_data))
    module = gpu.join([_kernel(unit, signature, target) for signature in unit.kernels.values()], target)
    if llvm.undefined(module):
        llvm.link_bitcode(module, _math_library().read_bytes())
        llvm.link_text(module, _library_settings(arch, target))
    if missing := llvm.undefined(module):
        raise CompileError(f"ROCm's device library lacks {', '.join(missing)}. Install a newer one.")
    return llvm.assemble_for_gpu(module, list(unit.kernels), machine)


def _kernel(unit: Unit, signature: Signature, target: Target) -> str:
    gpu.check_export(signature, MOST_STATIC_LOCAL_BYTES)
    text = lower_for_export(unit, signature.name, target, local_offsets=False)
    editor = gpu.open_kernel(text, signature.name, "amdgpu_kernel", "agent")
    function = editor.function
    function.suffix += ' "amdgpu-flat-work-group-size"="1,1024" "uniform-work-group-size"="true"'
    editor.rewrite(lambda instruction: _replace(editor, instruction))
    for argument in function.arguments:
        if given := gpu.bytes_passed(argument):
            editor.value(f"addrspacecast {_CONSTANT} {argument.name}.bytes to ptr", argument.name)
            argument.type, argument.name = ir.pointer_type(4), f"{argument.name}.bytes"
            argument.attributes = f"byref({given.type}) align {given.alignment}"
    editor.prepend()
    return editor.text()


def _replace(editor: Editor, instruction: ir.Instruction) -> bool:
    if question := gpu.QUESTION.fullmatch(instruction.callee):
        editor.alias(instruction.name, _ask(editor, question[1], int(question[2])))
    elif instruction.callee == "@abreast.barrier":
        editor.do('fence syncscope("workgroup") release')
        editor.do("call void @llvm.amdgcn.s.barrier()")
        editor.do('fence syncscope("workgroup") acquire')
    elif instruction.opcode == "alloca":
        # Private memory is a space of its own here, and the rest of the code takes flat pointers to it.
        editor.do(f"{instruction.name}.private = alloca {instruction.element_type}{instruction.suffix}, addrspace(5)")
        editor.do(f"{instruction.name} = addrspacecast ptr addrspace(5) {instruction.name}.private to ptr")
    else:
        return instruction.callee.startswith("@llvm.lifetime.")
    return True


def _ask(editor: Editor, what: str, dimension: int) -> ir.Value:
    make = editor.value

    def from_packet(type: str, offset: int) -> ir.Value:
        """A field of HSA's `hsa_kernel_dispatch_packet_t`."""
        packet = make(f"call {_CONSTANT} @llvm.amdgcn.dispatch.ptr()")
        return editor.widen(make(f"load {type}, {make(f'getelementptr i8, {packet}, i64 {offset}')}"))

    if what == "position":
        group, size, item = (_ask(editor, each, dimension) for each in ("group", "local_size", "local_id"))
        return make(f"add {make(f'mul {group}, {size.text}')}, {item.text}")
    if what == "local_size":
        return from_packet("i16", 4 + 2 * dimension)
    if what == "groups":
        return make(f"udiv {from_packet('i32', 12 + 4 * dimension)}, {_ask(editor, 'local_size', dimension).text}")
    register = "workitem" if what == "local_id" else "workgroup"
    return editor.widen(make(f"call i32 @llvm.amdgcn.{register}.id.{'xyz'[dimension]}()"))


def _math_library() -> Path:
    folders = [Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "amdgcn/bitcode")]
    folders += [folder for pattern in _LIBRARY_PLACES for folder in sorted(Path("/").glob(pattern))]
    for folder in folders:
        if (library := folder / "ocml.bc").is_file():
            return library
    raise CompileError(
        "math on AMDGCN needs ROCm's device library. Install it (Debian: rocm-device-libs), or set ROCM_PATH."
    )


def _library_settings(arch: str, target: Target) -> str:
    """The constants that ROCm's `oclc_*.bc` files define. An old library has no file for a new GPU."""
    major, minor, step = int(arch[3:-2]), int(arch[-2], 16), int(arch[-1], 16)
    settings = {
        "ISA_version": f"i32 {major * 1000 + minor * 100 + step}",
        "ABI_version": "i32 600",
        "wavefrontsize64": f"i8 {int(major < 10)}",
        "correctly_rounded_sqrt32": "i8 1",
        **dict.fromkeys(("daz_opt", "finite_only_opt", "unsafe_math_opt"), "i8 0"),
    }
    lines = [f"@__oclc_{name} = linkonce_odr addrspace(4) constant {value}" for name, value in settings.items()]
    return "\n".join([f'target datalayout = "{target.data_layout}"', f'target triple = "{TRIPLE}"', *lines])

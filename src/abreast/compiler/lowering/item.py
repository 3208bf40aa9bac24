"""Runs the steps of lowering in order, and gives the function its parameters."""

import re
from dataclasses import dataclass

from abreast.compiler import builtins, frame, ir, sites
from abreast.compiler.frame import Convention
from abreast.compiler.lowering import ids, llvm, local_memory, printing
from abreast.compiler.lowering.bounds import FAULT
from abreast.compiler.lowering.editing import Editor, synchronises
from abreast.compiler.lowering.guards import Guards
from abreast.compiler.lowering.ids import field
from abreast.compiler.unit import Fault, Parameter, Signature, Unit, Variant
from abreast.errors import CompileError

ITEM = "abreast.item"

_NULL = "addrspacecast (ptr addrspace(4) null to ptr{})"  # as clang writes it
# How each target spells spir64's address spaces and scopes. `constant` arguments are in global memory everywhere.
_SPELLINGS: dict[builtins.Target, dict[str, str]] = {
    "cpu": {
        **{f"addrspace({space})": "" for space in (1, 2, 3, 4)},
        "addrspacecast": "bitcast",
        'syncscope("workgroup")': 'syncscope("singlethread")',
    },
    "cuda": {
        _NULL.format(""): "null",
        _NULL.format(" addrspace(1)"): "null",
        _NULL.format(" addrspace(3)"): "inttoptr (i64 -1 to ptr addrspace(3))",  # 0 is the first byte of local memory
        "addrspace(2)": "addrspace(1)",
        "addrspace(4)": "",
        'syncscope("workgroup")': 'syncscope("block")',
    },
    "amdgcn": {_NULL.format(""): "null", "addrspace(2)": "addrspace(4)", "addrspace(4)": ""},
}
_READ_ONLY = "noalias readonly"
_PORTABLE = {"spir_func": "", 'target("spirv.Event")': "ptr"}


@dataclass(frozen=True)
class Target:
    name: builtins.Target
    triple: str
    data_layout: str
    hoists_checks: bool = False  # whether it pays to keep branches out of loops, at the cost of a copy of each
    predicts_branches: bool = False  # if so, a check costs only its instructions, and a clamp saves nothing


@dataclass(frozen=True)
class Lowered:
    ir: str
    convention: Convention
    gathers: bool  # whether a short loop reads at checked indices along a row, as in SpMV


def lower(unit: Unit, name: str, variant: Variant, target: Target) -> Lowered:
    signature, faults = unit.kernels[name], _Faults()
    editor = _extract(unit, name)
    found = sites.find(editor.function)
    guards = Guards(editor, faults.number, found, target.predicts_branches)
    bounded = guards.check_arrays(variant.checked)
    if variant.reports_faults:
        guards.check_own_memory()
    promises = {} if variant.aliased else _promises(editor.function, found)
    read_only = {index for index, promise in promises.items() if promise == _READ_ONLY}
    gathers = target.hoists_checks and guards.hoist(read_only)
    guards.insert(variant.reports_faults)
    printed = printing.replace_calls(editor)
    ids.replace_calls(editor, faults.number)
    local_bytes = local_memory.gather(editor)
    fields = frame.lay_out(signature, bounded, bool(printed.calls))
    _take_fields(editor, signature, fields, promises)
    text = _finish(editor, unit, signature, faults, target)
    convention = Convention(
        fields=fields,
        parameters=signature.parameters,
        bounded=bounded,
        local_bytes=local_bytes,
        observes_group=signature.observes_group,
        faults=tuple(faults),
        can_fault=f"call void {FAULT}(" in text,
        printing=printed,
    )
    return Lowered(text, convention, gathers)


def lower_for_export(unit: Unit, name: str, target: Target, local_offsets: bool) -> str:
    """The function with only the source's own parameters, and its own `local` variables left as they are.

    Values passed as bytes come by address, with `dereferenceable` giving their size. A `local` argument is an offset
    into `abreast.local_memory` if `local_offsets`, and otherwise a pointer.
    """
    signature, faults = unit.kernels[name], _Faults()
    editor = _extract(unit, name)
    if call := next(filter(printing.is_printf, editor.function.instructions()), None):
        raise CompileError(
            f"{name} calls printf at {editor.module.place(call)}, which needs abreast's runtime and can't be exported. "
            "Remove the call."
        )
    Guards(editor, faults.number, []).insert(reports_division=False)
    ids.replace_calls(editor, faults.number)
    arguments = editor.function.arguments
    fields = [each for each in frame.lay_out(signature, frozenset(), False) if each.name.startswith("argument.")]
    for index, (each, parameter) in enumerate(zip(fields, signature.parameters, strict=True)):
        if parameter.space != "local" or local_offsets:
            arguments[index] = _receive(editor, arguments[index], parameter, each, parameter.layout.alignment)
    ids.derive_geometry(editor)
    return _finish(editor, unit, signature, faults, target)


class _Faults(list[Fault]):
    def number(self, fault: Fault) -> int:
        self.append(fault)
        return len(self)


def _extract(unit: Unit, name: str) -> Editor:
    """The kernel alone in its module. Where its behaviour is undefined it returns, rather than run wild."""
    module = ir.parse(llvm.substitute(unit.ir, _PORTABLE), only=ir.symbol(name))
    function = module.functions.pop(ir.symbol(name))
    function.name, function.flags, function.suffix, function.metadata = f"@{ITEM}", [], " convergent nounwind", {}
    module.functions[function.name] = function
    for block in function.blocks:
        if block.terminator.opcode == "unreachable":
            block.instructions[-1] = ir.parse_instruction("ret void")
    return Editor(module, function)


def _promises(function: ir.Function, found: list[sites.Site]) -> dict[int, str]:
    """What LLVM may assume of each array, given that no other parameter writes its bytes."""
    written = {index for site in found if site.writing or site.volatile for index in site.parameters}
    # `noalias` would also tell LLVM that no other item touches the array across a barrier or an atomic.
    of_written = "" if any(map(synchronises, function.instructions())) else "noalias"
    arrays = [index for index, each in enumerate(function.arguments) if each.type.space in sites.ARRAY_SPACES]
    return {index: of_written if index in written else _READ_ONLY for index in arrays}


def _take_fields(
    editor: Editor, signature: Signature, fields: tuple[frame.Field, ...], promises: dict[int, str]
) -> None:
    originals, arguments = editor.function.arguments, []
    for each in fields:
        kind, _, number = each.name.partition(".")
        if kind == "argument":
            index = int(number)
            argument = _receive(editor, originals[index], signature.parameters[index], each, each.alignment)
            argument.attributes = promises.get(index, argument.attributes)
        else:
            argument = ir.Argument(
                ir.pointer_type(ir.GLOBAL) if kind == "printed" else ir.parse_type(each.type), field(each.name)
            )
            if kind == "local_bytes":
                editor.value(f"zext {argument.value} to i64", field(f"high.{number}"))
        arguments.append(argument)
    editor.function.arguments = arguments


def _receive(
    editor: Editor, original: ir.Argument, parameter: Parameter, source: frame.Field, alignment: int
) -> ir.Argument:
    """The parameter that stands for a field. What the kernel knew as `original` is made from it."""
    if parameter.space == "local":
        argument = ir.Argument(ir.I32, field(source.name))
        # The mask changes nothing, and lets LLVM see the alignment.
        offset = editor.value(f"and {argument.value}, {-parameter.layout.alignment}")
        local_memory.address(editor, editor.widen(offset), original.name)
        return argument
    if not source.inline:
        return ir.Argument(original.type, original.name)
    attributes = f"noalias readonly align {alignment} dereferenceable({source.size})"
    argument = ir.Argument(ir.pointer_type(), field(source.name), attributes)
    if original.byval is None:
        editor.value(f"load {original.type}, {argument.value}, align {alignment}", original.name)
    else:
        copy = editor.value(f"alloca {original.byval}, align {parameter.layout.alignment}", original.name)
        size = original.byval.size
        editor.do(f"call void @llvm.memcpy.p0.p0.i64({copy}, ptr align {alignment} {argument.name}, i64 {size}, i1 0)")
    return argument


def _finish(editor: Editor, unit: Unit, signature: Signature, faults: _Faults, target: Target) -> str:
    module = editor.module
    ids.compute_ids(editor, signature.required_local_size)
    called = {each.callee for each in editor.function.instructions()}
    module.functions = {key: each for key, each in module.functions.items() if each.blocks or key in called}
    wanted = sorted(name[1:] for name in called if name.startswith("@_Z"))
    if any(sites.builtin_name(f"@{name}").startswith(("async_", "wait_group_")) for name in wanted):
        ids.library_support(editor, faults.number)
    editor.prepend()
    _keep_only_loop_hints(module, editor.function)
    linked = llvm.parse(editor.text())
    if wanted:
        llvm.link_text(linked, llvm.substitute(builtins.library(wanted, target.name, unit.options), _PORTABLE))
    llvm.inline_into(linked, ITEM, llvm.machine(target.triple))
    linked.triple, linked.data_layout = target.triple, target.data_layout
    return llvm.substitute(str(linked), _SPELLINGS[target.name])


def _keep_only_loop_hints(module: ir.Module, function: ir.Function) -> None:
    """Places have been read by now, and line numbers would only slow LLVM down."""
    nodes, module.metadata = module.metadata, {}
    for instruction in function.instructions():
        loop, instruction.metadata = instruction.metadata.get("llvm.loop"), {}
        if loop is not None:
            hints = [nodes[name] for name in re.findall(r"!\d+", nodes[loop])]
            hints = [hint for hint in hints if hint.startswith('!{!"llvm.loop.') and not re.search(r"!\d", hint)]
            module.metadata[loop] = f"distinct !{{{', '.join([loop, *hints])}}}"
            instruction.metadata["llvm.loop"] = loop
    for declaration in module.functions.values():
        declaration.metadata = {}

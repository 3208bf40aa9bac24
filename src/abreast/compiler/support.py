"""Refuses what clang accepts but some back end could not run, before any of them meets it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from abreast.compiler import builtins, ir
from abreast.compiler.diagnostics import NO_ASSEMBLY, NO_HALF, Refusal
from abreast.compiler.graphs import reachable
from abreast.compiler.ir import Function, Instruction, Module
from abreast.compiler.sites import builtin_name

MAX_INSTRUCTIONS = 1_000_000  # in a program, with every helper inlined and nothing optimised yet

# What the targets provide themselves, outside the builtin library.
_TARGET_FUNCTIONS = re.compile(
    r"@(printf|_Z12get_work_dimv"
    r"|_Z\d+(get_(global_(id|size|offset)|local_(id|size)|group_id|num_groups)|barrier|(read_|write_)?mem_fence)j)"
)
# Clang's `__builtin_…` functions become intrinsics. Every target has these, and aborts on some of the others.
_INTRINSICS = re.compile(
    r"@llvm\.(fmuladd|fma|fabs|sqrt|copysign|floor|ceil|trunc|rint|round|minnum|maxnum|is\.fpclass"
    r"|abs|[su]m(in|ax)|ctlz|cttz|ctpop|bswap|bitreverse|fsh[lr]|[su](add|sub|mul)\.(with\.overflow|sat)"
    r"|mem(cpy|move|set)|lifetime|assume|expect|is\.constant|objectsize)(\..*)?"
)
_KEEP_ADDRESSES = ("add", "sub", "and", "or", "phi", "select", "freeze")  # as in stepping or aligning one
_NO_CONVERSION = "converting a pointer to another address space is not supported"
_TWIN = "__clang_ocl_kern_imp_"  # clang puts a kernel's body in a helper with this prefix


def kernels(module: Module) -> list[Function]:
    return [function for function in module.functions.values() if "spir_kernel" in function.flags and function.blocks]


def with_helpers(module: Module, roots: list[Function]) -> list[Function]:
    """The roots, and every definition that they call, however indirectly."""
    return list(reachable(roots, lambda function: (callee for _, callee in _helper_calls(module, function))))


def check(module: Module) -> None:
    """Takes IR as clang first emits it. Helpers that no kernel calls may do as they like."""
    if any(line.startswith("module asm") for line in module.header):
        raise Refusal(NO_ASSEMBLY)
    aliases = {line.partition(" = ")[0] for line in module.header if line.startswith("@")}
    undefined = aliases | {name for name, variable in module.globals.items() if not variable.initializer}
    functions = with_helpers(module, kernels(module))
    for function in functions:
        for instruction in function.instructions():
            if problem := _problem(module, instruction, undefined):
                raise Refusal(problem, module.location(instruction))
    _check_inlined_size(module, _callees_first(module, functions))


def check_optimised(module: Module) -> None:
    """Takes `Unit.ir`, which must need nothing but builtins, and keep each pointer in its address space."""
    missing = [name for name, variable in module.globals.items() if not variable.initializer]
    others = module.functions.keys() - {kernel.name for kernel in kernels(module)}
    missing += sorted(name for name in others if not name.startswith("@llvm.") and not _is_provided(name))
    if missing:
        raise Refusal(f"the program needs {_written_name(missing[0])}, which it does not define")
    for kernel in kernels(module):
        if conversion := next(_disguised_conversions(kernel), None):
            raise Refusal(_NO_CONVERSION, module.location(conversion) or module.location(kernel))


def _disguised_conversions(kernel: Function) -> Iterator[Instruction]:
    """Pointers made from addresses in other spaces alone, through an integer or a union. No site would cover them."""
    users, addresses = defaultdict(list), defaultdict(list)
    for each in kernel.instructions():
        if each.opcode in ("ptrtoint", "ptrtoaddr"):
            addresses[each.operands[0].type.space].append(each.value.text)
        elif each.opcode in _KEEP_ADDRESSES:
            for operand in each.operands:
                users[operand.text].append(each.value.text)
    derived = {space: reachable(roots, users.__getitem__) for space, roots in addresses.items()}
    for each in kernel.instructions():
        if each.opcode == "inttoptr":
            spaces = [space for space, names in derived.items() if each.operands[0].text in names]
            if spaces and each.type.space not in spaces:
                yield each


def _is_provided(callee: str) -> bool:
    return bool(_TARGET_FUNCTIONS.fullmatch(callee)) or builtins.supports(callee[1:])


def _written_name(symbol: str) -> str:
    return ir.unquote(builtin_name(symbol)).removeprefix(_TWIN)


def _problem(module: Module, instruction: Instruction, undefined: set[str]) -> str | None:
    if instruction.opcode == "call" and (problem := _call_problem(module, instruction.callee)):
        return problem
    if instruction.opcode in ("atomicrmw", "cmpxchg", "fence") or "atomic" in instruction.flags:
        return "clang's own atomics are not supported. Use OpenCL's, such as atomic_add."
    if instruction.callee == "@printf" and not all(_is_printable(each.type) for each in instruction.operands):
        return "printf takes only OpenCL's own types. Cast the argument to one."
    if instruction.opcode == "frem":
        return "__builtin_fmod is not supported. Use fmod."
    if instruction.opcode == "addrspacecast":
        return _NO_CONVERSION
    for type in (instruction.type, *(operand.type for operand in instruction.operands)):
        if type.scalar.kind == "float" and type.scalar.bits == 16:
            return NO_HALF
        if type.space >= len(ir.SPACES):
            return "only the global, constant, local and private address spaces are supported"
        if type.scalar.kind == "float" and type.scalar.bits > 64:
            return "long double is not supported"
    for symbol in symbols(instruction) if undefined else ():
        if symbol in undefined:
            return f"{_written_name(symbol)} is declared but never defined"
    return None


def _is_printable(type: ir.Type) -> bool:
    return type.scalar.bits in (8, 16, 32, 64) or type == ir.int_type(128)  # `long long`, which is cut to 64 bits


def symbols(instruction: Instruction) -> list[str]:
    """The globals among the operands, also inside constant expressions."""
    constants = (operand.text for operand in instruction.operands if not operand.is_local)
    return [name for text in constants for name in re.findall(r'@(?:"[^"]*"|[-\w.$]+)', text)]


def _call_problem(module: Module, callee: str) -> str | None:
    function = module.functions.get(callee)
    if function is None:
        return "calls through an alias or a pointer are not supported"
    if function.blocks or _INTRINSICS.fullmatch(callee) or _is_provided(callee):
        return None
    if callee.startswith("@llvm."):
        return f"this builtin of clang's ({callee[1:]}) is not supported. Use OpenCL's own."
    if callee.startswith("@_Z"):
        return f"the builtin {_written_name(callee)} is not supported for these types"
    return f"{_written_name(callee)} is declared but never defined. A program is one source: #include the definition."


def _helper_calls(module: Module, function: Function) -> Iterator[tuple[Instruction, Function]]:
    for instruction in function.instructions():
        if (callee := module.functions.get(instruction.callee)) and callee.blocks:
            yield instruction, callee


def _callees_first(module: Module, functions: list[Function]) -> list[Function]:
    calls = {function: {callee: call for call, callee in _helper_calls(module, function)} for function in functions}
    try:
        return list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        chain = " calls ".join(_written_name(function.name) for function in cycle)
        closing = calls[cycle[-2]][cycle[-1]]
        raise Refusal(f"recursion is not supported: {chain}", module.location(closing)) from None


def _check_inlined_size(module: Module, callees_first: list[Function]) -> None:
    sizes: dict[Function, int] = {}
    for function in callees_first:
        own = sum(len(block.instructions) for block in function.blocks)
        sizes[function] = own + sum(sizes[callee] for _, callee in _helper_calls(module, function))
    if sum(sizes[kernel] for kernel in kernels(module)) > MAX_INSTRUCTIONS:
        largest = max(kernels(module), key=sizes.__getitem__)
        raise Refusal(
            f"with its helpers inlined, the program has more than the limit of {MAX_INSTRUCTIONS:,} instructions "
            f"({sizes[largest]:,} in {_written_name(largest.name)}). Call large helpers from loops.",
            module.location(largest),
        )

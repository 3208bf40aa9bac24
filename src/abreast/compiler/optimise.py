"""Turns IR as clang first emits it into `Unit.ir`: kernels alone, simplified, and still shaped like their source.

Each target optimises again, so what is held back here costs no speed. It keeps addresses easy to analyse, and every
access on its own line.
"""

import re
from collections.abc import Callable
from itertools import count

from abreast.compiler import clang, ir, support
from abreast.compiler.ir import Function, Instruction, Module, Value
from abreast.compiler.sites import builtin_name

_SWITCHES = (
    # Merging the accesses of two branches gives one, through a choice of pointers, that has no line.
    "-simplifycfg-sink-common=false",
    "-simplifycfg-hoist-common=false",
    "-simplifycfg-merge-cond-stores=false",
    "-simplifycfg-hoist-cond-stores=false",
    "-disable-loop-idiom-all",
    "-disable-vector-combine",  # it changes the width of loads, even to vectors of one lane
    # These would copy a loop, under a comparison of addresses.
    "-runtime-check-per-loop-load-elim=0",
    "-loop-load-elimination-scev-check-threshold=0",
)
_ARGUMENTS = (
    *("-triple", "spir64", "-x", "ir", "-O2", "-fno-unroll-loops", "-emit-llvm"),
    *(word for switch in _SWITCHES for word in ("-mllvm", switch)),
)
# While these hold, the optimiser invents no library call and no lookup table, and leaves a store through null in place.
_RESTRAINTS = ' "no-builtins" "no-jump-tables"="true" null_pointer_is_valid'
_LOOP_HINT, _HIDDEN_HINT = '!"llvm.loop.', '!"abreast.loop.'
_OPAQUE = "@abreast.opaque."


def optimise(module: Module) -> Module:
    """Uses up `module`, which has passed `support.check`."""
    _keep_only_line_numbers(module)
    _internalise(module)
    _drop_promises(module)
    _leave_arrays_unset(module)
    _mark_defined(module)
    _replace_in_metadata(module, _LOOP_HINT, _HIDDEN_HINT)  # `#pragma unroll` is for the targets
    declarations = _hide_divisors(module)
    result = ir.parse(clang.run(_ARGUMENTS, f"{module}{declarations}".encode()).decode())
    _reveal_divisors(result)
    _replace_in_metadata(result, _HIDDEN_HINT, _LOOP_HINT)
    for name, group in result.attributes.items():
        result.attributes[name] = " ".join(word for word in group.split(" ") if word not in _RESTRAINTS.split())
    return result


def _keep_only_line_numbers(module: Module) -> None:
    """Cuts the links to types and variables. LLVM then drops them."""
    for name, node in module.metadata.items():
        if "!DISubprogram(" in node:
            node = re.sub(r", retainedNodes: !\d+", "", node)
            module.metadata[name] = re.sub(r"\btype: !\d+", "type: !DISubroutineType(types: !{})", node)
        elif "!DICompileUnit(" in node:
            node = re.sub(r", (enums|retainedTypes|globals): !\d+", "", node)
            module.metadata[name] = node.replace("FullDebug", "LineTablesOnly")
    for variable in module.globals.values():
        variable.suffix = re.sub(r", !dbg !\d+", "", variable.suffix)


def _internalise(module: Module) -> None:
    """Makes every helper vanish into its callers, and every variable that is then unused vanish too."""
    kernels = support.kernels(module)
    used = set(support.with_helpers(module, kernels))
    for name, group in module.attributes.items():
        module.attributes[name] = re.sub(r"\b(noinline|optnone|naked|returns_twice)\b", "nounwind", group)
    for name, function in list(module.functions.items()):
        if not function.blocks:
            function.metadata.clear()
        elif function not in used:
            del module.functions[name]
        elif "spir_kernel" in function.flags:
            function.flags = ["dso_local", "spir_kernel"]
            function.suffix = _RESTRAINTS + function.suffix
        else:
            function.flags = ["internal", *(f for f in function.flags if f in ("spir_func", "signext", "zeroext"))]
            function.suffix = f" alwaysinline{_RESTRAINTS}{function.suffix}"
    for name, variable in list(module.globals.items()):
        if name.startswith("@llvm."):  # lists such as `llvm.used`, which keep things alive
            del module.globals[name]
        elif variable.initializer and "private" not in variable.flags:
            variable.flags = [
                "internal",
                *(f for f in variable.flags[:-1] if f.startswith("addrspace(")),
                variable.flags[-1],
            ]
    module.header = [line for line in module.header if not line.startswith("@")]  # aliases


def _drop_promises(module: Module) -> None:
    """Drops those that real kernels break: `restrict`, and that an index of type size_t never stands for -1."""
    for function in module.functions.values():
        for argument in function.arguments:
            argument.attributes = argument.attributes.replace("noalias", "").strip()
        for instruction in function.instructions():
            if instruction.opcode == "getelementptr" and "nuw" in instruction.flags:
                instruction.flags.remove("nuw")


def _leave_arrays_unset(module: Module) -> None:
    """Clang zeroes every small variable. That is free for those that end in registers, which an array may not."""
    for function in module.functions.values():
        types = {each.name: each.element_type for each in function.instructions() if each.opcode == "alloca"}
        arrays = {name for name, type in types.items() if type and type.kind == "array" and type.size > 8}
        for block in function.blocks if arrays else ():
            block.instructions = [
                each
                for each in block.instructions
                if not ("annotation" in each.metadata and each.operands and each.operands[0].text in arrays)
            ]


def _mark_defined(module: Module) -> None:
    """A kernel's arguments and ids always have values. Knowing it spares the optimiser many a `freeze`."""
    for function in module.functions.values():
        if "spir_kernel" in function.flags:
            for argument in function.arguments:
                argument.attributes = f"noundef {argument.attributes}".strip()
        elif not function.blocks and builtin_name(function.name).startswith("get_"):
            function.flags.append("noundef")


def _replace_in_metadata(module: Module, old: str, new: str) -> None:
    module.metadata = {name: node.replace(old, new) for name, node in module.metadata.items()}


def _hide_divisors(module: Module) -> str:
    """Passes each divisor through an opaque function, unless it turns out to be a constant other than zero.

    To OpenCL, a division by zero has an unspecified value. To LLVM it cannot happen, and the code around it may go.
    Returns the declarations that the module now needs.
    """
    types: dict[ir.Type, int] = {}
    numbers = count()
    for function in module.functions.values():
        for block in function.blocks:
            instructions = []
            for instruction in block.instructions:
                if instruction.opcode in ir.DIVISIONS and not instruction.operands[1].integer:
                    opaque = f"{_OPAQUE}{types.setdefault(instruction.type, len(types))}"
                    instructions += _hide_divisor(instruction, opaque, f"%divisor.{next(numbers)}")
                instructions.append(instruction)
            block.instructions = instructions
    return "".join(
        f"declare {type} {_OPAQUE}{number}({type}) nounwind willreturn speculatable memory(none)\n"
        for type, number in types.items()
    )


def _hide_divisor(division: Instruction, opaque: str, name: str) -> list[Instruction]:
    divisor, type = division.operands[1], division.type
    truth = ir.vector_type(type.count, ir.I1) if type.kind == "vector" else ir.I1
    division.operands[1] = Value(type, name)
    lines = (
        f"{name}.hidden = call {type} {opaque}({divisor})",
        f"{name}.known = call i1 @llvm.is.constant({divisor})",
        f"{name}.safe = icmp ne {divisor}, zeroinitializer",
        f"{name}.constant = select {truth} {name}.safe, {divisor}, {type} {name}.hidden",
        f"{name} = select i1 {name}.known, {type} {name}.constant, {type} {name}.hidden",
    )
    return [ir.parse_instruction(line) for line in lines]


def _reveal_divisors(module: Module) -> None:
    module.functions = {name: f for name, f in module.functions.items() if not name.startswith(_OPAQUE)}
    for function in module.functions.values():
        # The second round finds the phis that chose between opaque copies of one divisor.
        _remove_copies(function, lambda each: each.callee.startswith(_OPAQUE))
        _remove_copies(function, lambda each: each.opcode == "phi" and len(set(each.operands)) == 1)


def _remove_copies(function: Function, is_copy: Callable[[Instruction], bool]) -> None:
    """Removes instructions that only repeat their first operand."""
    originals = {copy.value.text: copy.operands[0] for copy in function.instructions() if is_copy(copy)}
    for name, original in originals.items():
        while original.text in originals:
            original = originals[name] = originals[original.text]
    if originals:
        for block in function.blocks:
            block.instructions = [kept for kept in block.instructions if kept.name not in originals]
        function.substitute(originals)

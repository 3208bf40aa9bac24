"""What is known of a kernel before any launch, and the limits on the memory that it declares."""

from collections.abc import Iterator

from msgspec.structs import replace

from abreast.compiler import ir, support
from abreast.compiler.diagnostics import Refusal
from abreast.compiler.frame import round_up
from abreast.compiler.ir import Function, Instruction, Module, metadata
from abreast.compiler.sites import builtin_name
from abreast.compiler.unit import Feature, Layout, Parameter, Signature

MAX_LOCAL_BYTES = 4 << 20
MAX_PRIVATE_BYTES = 1 << 20
MAX_CONSTANT_BYTES = 64 << 20
_BARRIERS = ("barrier", "async_work_group_", "wait_group_events")  # the builtins that a group's items call together
_GROUP_FUNCTIONS = ("get_local_", "get_group_id", "get_num_groups", *_BARRIERS)


def declared(module: Module, kernel: Function, parameters: tuple[Parameter, ...]) -> Signature:
    """The part that comes from unoptimised IR, since vendors' compilers need not drop what ours does."""
    instructions = [each for function in support.with_helpers(module, [kernel]) for each in function.instructions()]
    required = [int(size) for size in metadata.items(module.metadata, kernel.metadata.get("reqd_work_group_size", ""))]
    return Signature(
        name=ir.unquote(kernel.name[1:]),
        parameters=parameters,
        required_local_size=(required[0], required[1], required[2]) if required else None,
        observes_group=any(_observes_group(module, instruction) for instruction in instructions),
        features=frozenset(),
        local_bytes=0,
        private_bytes=0,
    )


def completed(signature: Signature, module: Module, kernel: Function) -> Signature:
    """Adds what the optimised kernel uses."""
    features = {feature for instruction in kernel.instructions() for feature in _features(instruction)}
    if any(_has_doubles(parameter.layout) for parameter in signature.parameters):
        features.add("doubles")
    local, private = _local_bytes(module, kernel), _private_bytes(kernel)
    constant = sum(variable.type.size for variable in module.globals.values() if variable.space == ir.CONSTANT)
    for space, used, limit in (
        ("local", local, MAX_LOCAL_BYTES),
        ("private", private, MAX_PRIVATE_BYTES),
        ("constant", constant, MAX_CONSTANT_BYTES),
    ):
        if used > limit:
            raise Refusal(
                f"{signature.name} declares {used:,} bytes of {space} memory, and the limit is {limit >> 20} MiB. "
                "Pass a global array instead.",
                module.location(kernel),
            )
    return replace(signature, features=frozenset(features), local_bytes=local, private_bytes=private)


def _observes_group(module: Module, instruction: Instruction) -> bool:
    callee = module.functions.get(instruction.callee)
    if callee and not callee.blocks and builtin_name(callee.name).startswith(_GROUP_FUNCTIONS):
        return True
    return any(operand.type.space == ir.LOCAL for operand in instruction.operands)


def _features(instruction: Instruction) -> Iterator[Feature]:
    name = builtin_name(instruction.callee)
    for type in (instruction.type, *(operand.type for operand in instruction.operands)):
        if type.scalar.kind == "float":
            yield "floats"
            if type.scalar.bits == 64:
                yield "doubles"
    if name.startswith(("atomic_", "atom_")):
        yield "atomics"
        if instruction.type.bits == 64:
            yield "atomics64"
    elif name.startswith(_BARRIERS):
        yield "barriers"
    elif name == "printf":
        yield "printf"


def _has_doubles(layout: Layout) -> bool:
    if isinstance(layout.element, Layout):
        return _has_doubles(layout.element)
    return layout.element == "f8" or any(_has_doubles(field) for _, _, field in layout.fields)


def _local_bytes(module: Module, kernel: Function) -> int:
    used = {symbol for instruction in kernel.instructions() for symbol in support.symbols(instruction)}
    variables = (variable for name, variable in module.globals.items() if name in used and variable.space == ir.LOCAL)
    total = 0
    for variable in variables:
        total = round_up(total, variable.alignment) + variable.type.size
    return total


def _private_bytes(kernel: Function) -> int:
    variables = (instruction for instruction in kernel.instructions() if instruction.opcode == "alloca")
    return sum(variable.element_type.size for variable in variables if variable.element_type)

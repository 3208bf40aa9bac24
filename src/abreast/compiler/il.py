"""Opens an `"llvm"` export, of this release or any earlier one, as a `Unit`."""

from pathlib import Path

import msgspec

from abreast.compiler import cache, clang, convention, files, ir, options, signature, support
from abreast.compiler.convention import Description, Entry, Header
from abreast.compiler.export import description_of
from abreast.compiler.unit import Parameter, Signature, Unit
from abreast.errors import CompileError

MAX_IL_BYTES = clang.BUDGET.output


def load(path: Path) -> Unit:
    # Version control may have changed the line ends.
    code = files.read(path, MAX_IL_BYTES).replace(b"\r\n", b"\n")
    described = description_of(path)
    if not described.exists():
        raise CompileError(f"{described} is missing. An export is two files, which must stay together.")
    description = files.read(described, MAX_IL_BYTES)
    try:
        encoded = cache.cached("il", (code, description), lambda: msgspec.msgpack.encode(_open(code, description)))
    except (CompileError, ValueError, RecursionError) as error:
        raise CompileError(f"cannot load {path}: {error}") from None
    return msgspec.msgpack.decode(encoded, type=Unit)


def _open(code: bytes, description: bytes) -> Unit:
    stated = _read_description(description)
    if stated.target != "llvm":
        raise CompileError(f'it is a {stated.target} export, and only an "llvm" export can be loaded')
    if stated.sha256 != convention.checksum(code):
        raise CompileError("it is damaged or edited, or its JSON belongs to another export. Export both again.")
    # LLVM verifies the code, and rewrites in today's syntax what an earlier LLVM wrote.
    text = clang.run(["-triple", "spir64", "-x", "ir", "-disable-llvm-passes", "-emit-llvm"], code).decode()
    module = ir.parse(text)
    support.check_optimised(module)
    functions = {ir.unquote(kernel.name[1:]): kernel for kernel in support.kernels(module)}
    if functions.keys() != stated.kernels.keys():
        raise CompileError(f"it has the kernels {sorted(functions)}, but its JSON lists {sorted(stated.kernels)}")
    kernels = {name: _signature(name, entry, module, functions[name]) for name, entry in stated.kernels.items()}
    return Unit(cache.key(code, description), None, options.parse(stated.options).lasting, text, kernels)


def _read_description(description: bytes) -> Description:
    try:
        header = msgspec.json.decode(description, type=Header)
        if header.format != convention.FORMAT:
            raise CompileError(f"its JSON has the format {header.format!r}, not {convention.FORMAT!r}")
        if header.version != convention.VERSION:
            raise CompileError(
                f"its JSON has version {header.version}, and this abreast reads version {convention.VERSION}. "
                "Upgrade abreast, or export it again."
            )
        return msgspec.json.decode(description, type=Description)
    except msgspec.DecodeError as error:
        raise CompileError(f"its JSON is damaged: {error}") from None


def _signature(name: str, entry: Entry, module: ir.Module, kernel: ir.Function) -> Signature:
    """Takes from the JSON only what the code cannot tell, since a wrong fact would give wrong results."""
    parameters = tuple(map(convention.parameter, entry.parameters))
    if len(parameters) != len(kernel.arguments) or not all(map(_fits, parameters, kernel.arguments)):
        raise CompileError(f"the parameters of {name} are not those that its JSON lists")
    found = signature.declared(module, kernel, parameters)
    observes_group = found.observes_group or entry.observes_group
    return signature.completed(msgspec.structs.replace(found, observes_group=observes_group), module, kernel)


def _fits(parameter: Parameter, argument: ir.Argument) -> bool:
    if argument.type.space != ir.SPACES.index(parameter.space):
        return False
    return parameter.space != "private" or (argument.byval or argument.type).size == parameter.layout.size

"""One translation of OpenCL C: clang's front end, abreast's checks, and the optimiser."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.compiler import clang, ir, layouts, signature, support
from abreast.compiler.diagnostics import Refusal
from abreast.compiler.optimise import optimise
from abreast.compiler.unit import Signature

# Real kernels draw many warnings, some of which clang has since made errors. These few remain so.
_ERRORS = ("int-conversion", "implicit-int", "return-mismatch", "gnu-label-as-value", "alloca")
# These nearly always mean a wrong result, which no check at run time would notice.
_WARNINGS = ("return-type", "uninitialized", "unsequenced", "unused-comparison", "sizeof-array-argument")
_CHECKS = (
    *clang.OPENCL,
    *("-Wno-everything", *(f"-W{name}" for name in _WARNINGS), "-Wno-sometimes-uninitialized"),
    *(*(f"-Werror={name}" for name in _ERRORS), "-ferror-limit", "10", "-fno-gnu-inline-asm"),
)
_ARGUMENTS = (
    *_CHECKS,
    "-fgnu89-inline",  # In C99, an `inline` kernel would be no definition.
    # At -O0, clang would emit no body for an `extern inline` function, and no loop hints without -funroll-loops.
    *("-O2", "-funroll-loops", "-disable-llvm-passes", "-emit-llvm", "-discard-value-names"),
    *("-cl-kernel-arg-info", "-debug-info-kind=standalone"),
    # Real kernels pun types, and use variables that they have not set. LLVM would delete the code that does.
    *("-relaxed-aliasing", "-no-enable-noundef-analysis"),
    # They also store structs and vectors that are partly unset, over which two runs would then disagree.
    *("-ftrivial-auto-var-init=zero", "-ftrivial-auto-var-init-max-size=256"),
)


class Translation(NamedTuple):
    ir: str
    kernels: dict[str, Signature]
    has_warnings: bool


def warnings(code: bytes, arguments: Sequence[str], directory: Path | None) -> str:
    return clang.attempt([*_CHECKS, "-fsyntax-only", *arguments], code, directory=directory).warnings


def translate(code: bytes, arguments: Sequence[str], directory: Path | None = None) -> Translation:
    """Raises `clang.Rejected` or a `Refusal`, in terms of `code`."""
    emitted, said = clang.attempt([*_ARGUMENTS, *arguments], code, directory=directory)
    if emitted.count(b"\n  ") > 2 * support.MAX_INSTRUCTIONS:  # debug records count too
        raise Refusal(f"the program has more than the limit of {support.MAX_INSTRUCTIONS:,} instructions")
    try:
        module, kernels = _check_and_optimise(ir.parse(emitted.decode()))
    except RecursionError:
        raise Refusal("the program's types are nested too deeply") from None
    except ValueError as error:
        raise Refusal(f"the program uses an extension of clang's that is not supported ({error})") from None
    return Translation(str(module), kernels, bool(said))


def _check_and_optimise(module: ir.Module) -> tuple[ir.Module, dict[str, Signature]]:
    support.check(module)
    declared = {
        kernel.name: signature.declared(module, kernel, layouts.parameters(module, kernel))
        for kernel in support.kernels(module)
    }
    module = optimise(module)
    support.check_optimised(module)
    signatures = (signature.completed(known, module, module.functions[name]) for name, known in declared.items())
    return module, {each.name: each for each in signatures}

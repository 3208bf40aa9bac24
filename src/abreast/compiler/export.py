"""Writes a program as IL that can be launched without abreast, with its calling convention beside it."""

import sys
from importlib import import_module
from pathlib import Path
from typing import get_args

import msgspec

from abreast import children
from abreast.compiler import clang, convention, files
from abreast.compiler.convention import Target
from abreast.compiler.unit import Unit
from abreast.errors import ArgumentError, CompileError

TARGETS: tuple[Target, ...] = get_args(Target)
_CODE_GENERATION = clang.Budget(seconds=300, memory=8 << 30)


def export(unit: Unit, target: str, path: Path, arch: str | None) -> None:
    if target not in TARGETS:
        raise ArgumentError(f"cannot export to {target!r}. The targets are {', '.join(TARGETS)}.")
    if target == "llvm" and arch is not None:
        raise ArgumentError(f"an llvm export is the same for every device, so it takes no arch, but got {arch!r}")
    if not isinstance(arch, str | None):
        raise ArgumentError(f"arch must be a string, such as 'sm_90' or 'gfx90a', not {arch!r}")
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"cannot export to {path}: name a file in a directory that exists")
    code, arch = (unit.ir.encode(), None) if target == "llvm" else _generate_in_child(unit, target, arch)
    # Should we die between the two, the old description's checksum shows that it is not the new code's.
    files.save(path, code)
    files.save(description_of(path), convention.describe(unit, target, arch, code))


def description_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _generate_in_child(unit: Unit, target: str, arch: str | None) -> tuple[bytes, str | None]:
    """LLVM aborts the process when code generation fails."""
    command, environment = children.command(__name__), children.environment()
    request = msgspec.msgpack.encode((unit, target, arch))
    try:
        answer = clang.run_confined(command, request, budget=_CODE_GENERATION, environment=environment)
    except CompileError as error:
        raise CompileError(f"cannot export to {target}: {error}") from None
    return msgspec.msgpack.decode(answer.output, type=tuple[bytes, str | None])


def _generate() -> None:
    unit, target, arch = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=tuple[Unit, Target, str | None])
    module = import_module(f"abreast.compiler.targets.{target}")
    arch = module.DEFAULT_ARCH if arch is None else arch
    try:
        code = module.export(unit, arch)
    except CompileError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(msgspec.msgpack.encode((code.encode() if isinstance(code, str) else code, arch)))


if __name__ == "__main__":
    _generate()

"""`abreast export`: a program as IL, with its calling convention."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from abreast.cli import flags
from abreast.errors import ArgumentError

_SUFFIXES = {"ptx": ".ptx", "amdgcn": ".s", "spirv": ".spv", "llvm": ".ll"}


def export(
    file: flags.File,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="|".join(_SUFFIXES), help="Default: by the output's suffix.")
    ] = None,
    out: Annotated[
        str | None,
        Option("--out", "--output", "-o", metavar="PATH", help="Default: FILE's stem and the target's suffix."),
    ] = None,
    arch: Annotated[str | None, Option("--arch", metavar="ARCH", help="Such as sm_90 or gfx90a.")] = None,
    defines: flags.Defines = None,
    includes: flags.Includes = None,
    options: flags.BuildOptions = None,
) -> None:
    """Write a program as PTX, AMDGCN, SPIR-V or LLVM IR.

    Its calling convention goes beside it, in PATH.json.
    """
    from abreast.cli.outputs import Drafts, publish

    target = target or next((name for name, suffix in _SUFFIXES.items() if out and out.endswith(suffix)), None)
    if target is None:
        raise ArgumentError(f"Name a target with --target: {', '.join(_SUFFIXES)}.")
    program = flags.load_program(file, defines, includes, options)
    out = file.stem + _SUFFIXES.get(target, ".il") if out is None else out
    with Drafts() as drafts, TemporaryDirectory() as scratch:
        files = {suffix: drafts.start(out + suffix, [file]) for suffix in ("", ".json")}
        program.export(target, Path(scratch, "export"), arch)
        for suffix, draft in files.items():
            draft.write(Path(scratch, f"export{suffix}").read_bytes())
        publish(*files.values())
    print(f"Wrote {out} and {out}.json")

"""Arguments and flags that several commands share, and how their text is read."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import abreast
from abreast.errors import ArgumentError

if TYPE_CHECKING:
    from abreast.program import Program

_DIMENSIONS = "N[,M[,K]]"

File = Annotated[Path, Argument(metavar="FILE", help="OpenCL C source, or an llvm export (.ll).")]
KernelName = Annotated[str, Argument(metavar="KERNEL", help="The kernel's name.")]
Values = Annotated[
    list[str] | None,
    Argument(metavar="NAME=VALUE...", help="A number, numbers with commas, a .npy file, zeros:SHAPE or local:BYTES."),
]
Outputs = Annotated[
    list[str] | None,
    Option(
        "--out",
        metavar="NAME=PATH[:SHAPE]",
        help="Save this parameter. With a shape it starts as zeros, and without as the parameter's input.",
    ),
]
GlobalSize = Annotated[str, Option(metavar=_DIMENSIONS, help="Work-items, dimension 0 first.")]
LocalSize = Annotated[str | None, Option(metavar=_DIMENSIONS, help="Work-items in a work-group.")]
GlobalOffset = Annotated[str | None, Option(metavar=_DIMENSIONS, help="The first work-item's id.")]
Defines = Annotated[list[str] | None, Option("-D", metavar="NAME[=VALUE]", help="Define a macro.")]
Includes = Annotated[list[str] | None, Option("-I", metavar="DIRECTORY", help="Look for headers here too.")]
BuildOptions = Annotated[
    list[str] | None, Option("--option", metavar="OPTION", help="Another build option, such as -cl-fast-relaxed-math.")
]
Devices = Annotated[
    list[str] | None, Option("--devices", metavar="ID[,ID...]", help="The devices to use, or gpu. Default: all.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_INTEGERS = re.compile(r"[0-9][0-9_]{0,30}(\s*[,x]\s*[0-9][0-9_]{0,30})*")
_BYTES = re.compile(r"([0-9]{1,20})\s*(?:([KMGT])(?:iB)?)?", re.IGNORECASE)


def load_program(file: Path, defines: list[str] | None, includes: list[str] | None, more: list[str] | None) -> Program:
    options = [word for value in defines or () for word in ("-D", value)]
    options += [word for value in includes or () for word in ("-I", value)]
    options += more or ()
    if file.suffix != ".ll":
        return abreast.Program.from_file(file, options)
    if options:
        raise ArgumentError(f"{file} is already compiled, so it takes no build options.")
    return abreast.Program.from_il(file)


def are_integers(text: str) -> bool:
    return _INTEGERS.fullmatch(text) is not None


def integers(what: str, text: str) -> tuple[int, ...]:
    """Reads "640,480" or "640x480"."""
    if not are_integers(text):
        raise ArgumentError(f"{what} is {text!r}, but must be whole numbers with commas between, such as 640,480.")
    return tuple(int(part) for part in re.split("[,x]", text.replace("_", "")))


def sizes(global_size: str, local_size: str | None, global_offset: str | None) -> dict[str, Any]:
    """The keywords for `run` and `explain`."""
    given = {"global_size": global_size, "local_size": local_size, "global_offset": global_offset}
    return {key: integers(f"--{key.replace('_', '-')}", text) for key, text in given.items() if text is not None}


def byte_count(what: str, text: str) -> int:
    """Reads "4096", "4K" or "4KiB"."""
    if not (match := _BYTES.fullmatch(text)):
        raise ArgumentError(f"{what} is {text!r}, but must be a number of bytes, such as 4096, 48K or 2G.")
    return int(match[1]) << 10 * " KMGT".index((match[2] or " ").upper())


def device_ids(given: list[str] | None) -> list[str] | None:
    return [name.strip() for text in given for name in text.split(",")] if given else None

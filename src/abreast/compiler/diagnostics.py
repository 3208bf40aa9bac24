"""Compile errors as their author should see them: with the file, the line, a caret, and the feature's name."""

import os
import re
from contextlib import suppress
from pathlib import Path

from abreast.compiler import files
from abreast.compiler.metadata import Location
from abreast.compiler.preprocess import MAX_SOURCE_BYTES, Source
from abreast.errors import CompileError

_HEADING = re.compile(r"^(?=\S.*?: (?:fatal error|error|warning|note): |In file included from )", re.MULTILINE)
_OURS = ("<stdin>", "<scratch space>", "<built-in>")
_LONGEST_LINE = 400

# To clang, most of what abreast lacks is only a name that nobody declared.
_UNKNOWN = r"(?:undeclared identifier|unknown type name) '(?:%s)'"
_LATER_VERSIONS = (
    r"(sub|work)_group_\w+|get_\w*sub_group\w*|get_enqueued_local_size|get_(global|local)_linear_id|ctz"
    r"|atomic_(u?int|u?long|float|double|flag\w*|init|load\w*|store\w*|fetch_\w+|exchange\w*|compare_\w+|work_item_fence)"
    r"|memory_(order|scope)\w*|to_(global|local|private)|enqueue_\w+|queue_t|ndrange_\w+|clk_event_t|\w*pipe"
)
_NOTES = {
    _UNKNOWN % r"(as_|convert_)?half\d*\w*" + r"|cl_khr_fp16|type '[\w ]*\bhalf' is not allowed|half precision": (
        "half arithmetic is not supported. Keep half in memory, and use vload_half and vstore_half."
    ),
    _UNKNOWN % _LATER_VERSIONS + r"|OpenCL C version 1\.\d does not support|blocks support disabled": (
        "OpenCL C 2.0 and sub-groups are not supported: abreast compiles OpenCL C 1.2."
    ),
    _UNKNOWN % r"(read|write)_image\w+|CLK_(NORMALIZED|ADDRESS|FILTER)\w+": "images are not supported.",
    _UNKNOWN % "asm" + r"|inline assembly": "inline assembly is not supported, since a kernel runs on every device.",
}


class Refusal(CompileError):
    """Something that clang accepts and abreast does not."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.location = location


def from_clang(messages: str, source: Source) -> CompileError:
    entries = [entry for entry in _HEADING.split(messages) if not _is_noise(entry)]
    notes = [f"note: {note}" for pattern, note in _NOTES.items() if re.search(pattern, messages)]
    text = "\n".join(["".join(entries).rstrip(), *notes])
    names = rf"^(In file included from )?(?:\./|(?={re.escape(source.name)}:))"
    return CompileError(re.sub(names, lambda match: (match[1] or "") + _folder(source), text, flags=re.MULTILINE))


def from_refusal(refusal: Refusal, source: Source) -> CompileError:
    if refusal.location is None:
        return CompileError(f"{_folder(source)}{source.name}: error: {refusal}")
    file, number, column = refusal.location
    path = os.path.join(_folder(source), file.removeprefix("./"))
    heading = f"{path}:{number}:{column}" if column else f"{path}:{number}"
    lines = (source.body if file == source.name else _header(Path(path))).splitlines()
    excerpt = _excerpt(lines[number - 1], number, column) if 0 < number <= len(lines) else ""
    return CompileError(f"{heading}: error: {refusal}{excerpt}")


def _is_noise(entry: str) -> bool:
    return entry.startswith(_OURS) and ": note: " in entry.partition("\n")[0]


def _folder(source: Source) -> str:
    return "" if source.directory in (None, Path()) else os.path.join(source.directory or "", "")


def _header(path: Path) -> bytes:
    # A `#line` directive can name anything, a device or a pipe included.
    with suppress(OSError, CompileError):
        if path.is_file():
            return files.read(path, MAX_SOURCE_BYTES)
    return b""


def _excerpt(line: bytes, number: int, column: int) -> str:
    before = column - 1 if column else len(line) - len(line.lstrip())
    start = max(before - _LONGEST_LINE // 2, 0)
    indent = " " * len(_printable(line[start:before]))
    return f"\n{number:5} | {_printable(line[start : start + _LONGEST_LINE])}\n{'':5} | {indent}^"


def _printable(code: bytes) -> str:
    return "".join(c if c.isprintable() else "?" for c in code.decode(errors="replace").expandtabs())

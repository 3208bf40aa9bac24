"""Compile errors as their author should see them: with the file, the line, a caret, and the feature's name."""

import os
import re
from contextlib import suppress
from pathlib import Path

from abreast.compiler import clang, files
from abreast.compiler.ir import Location
from abreast.compiler.preprocess import MAX_SOURCE_BYTES, Source
from abreast.errors import CompileError

_HEADING = re.compile(r"^(?=\S.*?: (?:fatal error|error|warning|note): |In file included from )", re.MULTILINE)
_OURS = ("<stdin>", "<scratch space>", "<built-in>", str(clang.PRELUDE))
_LONGEST_LINE = 400

# To clang, most of what abreast lacks is only a name that nobody declared.
_UNKNOWN = r"(?:undeclared identifier|unknown type name) '(?:%s)'"
_LATER_VERSIONS = (
    r"(sub|work)_group_\w+|get_\w*sub_group\w*|get_enqueued_local_size|get_(global|local)_linear_id|ctz"
    r"|atomic_(u?int|u?long|float|double|flag\w*|init|load\w*|store\w*|fetch_\w+|exchange\w*|compare_\w+|work_item_fence)"
    r"|memory_(order|scope)\w*|to_(global|local|private)|enqueue_\w+|queue_t|ndrange_\w+|clk_event_t|\w*pipe"
)
NO_HALF = "half arithmetic is not supported. Keep half in memory, and use vload_half and vstore_half."
NO_ASSEMBLY = "inline assembly is not supported, since a kernel runs on every device."
_NOTES = {
    _UNKNOWN % r"(as_|convert_)?half\d*\w*" + r"|cl_khr_fp16|type '[\w ]*\bhalf' is not allowed|half precision": (
        NO_HALF
    ),
    _UNKNOWN % _LATER_VERSIONS + r"|OpenCL C version 1\.\d does not support|blocks support disabled": (
        "OpenCL C 2.0 and sub-groups are not supported: abreast compiles OpenCL C 1.2."
    ),
    _UNKNOWN % r"(read|write)_image\w+|CLK_(NORMALIZED|ADDRESS|FILTER)\w+": "images are not supported.",
    _UNKNOWN % "asm" + r"|inline assembly": NO_ASSEMBLY,
    # Habits from CUDA, C and PyOpenCL.
    _UNKNOWN % r"__(global|device|shared)__|__syncthreads|(thread|block)Idx|(block|grid)Dim|atomic[A-Z]\w+"
    + r'|\| *extern "C"': (
        "this looks like CUDA, and abreast compiles OpenCL C. Write `kernel void f(global float *x)`, and use "
        "get_global_id(0), `local`, barrier(CLK_LOCAL_MEM_FENCE) and atomic_add."
    ),
    _UNKNOWN % r"(a?(sin|cos|tan)h?|atan2|(exp|log)(2|10)?|r?sqrt|pow|fabs|fm(in|ax|od|a)|floor|ceil|round|erfc?)f": (
        "OpenCL C's math functions have no suffix: sqrt takes floats too."
    ),
    _UNKNOWN % r"u?int(8|16|32|64)_t": "char, short, int and long have 8, 16, 32 and 64 bits, as do uchar to ulong.",
    r"'(math|std(io|int|lib|def|bool)|float|limits)\.h' file not found": "OpenCL C's builtins need no #include.",
    r"'pyopencl-[^']*' file not found": (
        "for PyOpenCL's headers, pass the options ['-I', Path(pyopencl.__file__).with_name('cl')]."
    ),
    r"size_t' .* cannot be used as the type of a kernel parameter": "declare the parameter as ulong.",
    r"variable length arrays": "take a `local` pointer and pass abreast.Local(nbytes), or fix the length with -D.",
    r"call to 'atom(ic)?_\w+'": (
        "atomics take a global or local pointer to integers. For floats, loop on atomic_cmpxchg, or write partial sums."
    ),
}


class Refusal(CompileError):
    """Something that clang accepts and abreast does not."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.location = location


def readable(messages: str, source: Source) -> str:
    """Clang's errors or warnings, with paths as the author gave them, and notes on the likely cause."""
    entries = [entry for entry in _HEADING.split(messages) if not _is_noise(entry)]
    notes = [f"note: {note}" for pattern, note in _NOTES.items() if re.search(pattern, messages)]
    text = "\n".join(["".join(entries).rstrip(), *notes])
    names = rf"^(In file included from )?(?:\./|(?={re.escape(source.name)}:))"
    return re.sub(names, lambda match: (match[1] or "") + _folder(source), text, flags=re.MULTILINE)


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
    """What goes before a file's name to make its path: nothing, or a directory and a slash."""
    return "" if source.directory is None or source.directory == Path() else os.path.join(source.directory, "")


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

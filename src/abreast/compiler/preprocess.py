"""Expands the user's includes and macros, once, into the text that every device gets."""

import codecs
import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abreast.compiler import clang
from abreast.compiler.options import Options
from abreast.errors import CompileError

MAX_SOURCE_BYTES = 16 << 20  # before and after expansion
_BUDGET = clang.Budget(seconds=5, memory=1 << 30, output=MAX_SOURCE_BYTES)
_ARGUMENTS = (*clang.DIALECT, "-E", "-dD", "-w", "-ferror-limit", "10", "-fuse-line-directives")
_FEATURES = clang.PRELUDE.with_name("features.h")
_DEFINITION = re.compile(rb"^#(define|undef) (\w*).*", re.MULTILINE)
_START = b"#pragma abreast start\n"
_IMAGE_TYPES = (
    b"sampler_t image1d_t image1d_array_t image1d_buffer_t image2d_t image2d_array_t image3d_t image2d_depth_t "
    b"image2d_array_depth_t image2d_msaa_t image2d_array_msaa_t image2d_msaa_depth_t image2d_array_msaa_depth_t"
)
_LOOP_PRAGMA = re.compile(rb"^[ \t]*#pragma (?:unroll|clang loop)\b(.*)$", re.MULTILINE)


class Source(NamedTuple):
    """A program as its author wrote it."""

    content: bytes
    name: str
    directory: Path | None  # where its headers are looked for first; None for the working directory

    @property
    def body(self) -> bytes:
        return self.content.removeprefix(codecs.BOM_UTF8)

    @property
    def named(self) -> bytes:
        """The content, under a directive that gives it its name."""
        escaped = re.sub(rb'[^ -~]|["\\?]', lambda match: b"\\%03o" % match[0][0], os.fsencode(self.name))
        return b'#line 1 "%s"\n%s' % (escaped, self.body)


def check(source: Source) -> None:
    if len(source.content) > MAX_SOURCE_BYTES:
        raise CompileError(f"{source.name} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
    if source.content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise CompileError(f"{source.name} is in UTF-16. Save it as UTF-8.")


def may_vary(source: Source, options: Options) -> bool:
    """False only if the expansion is sure to depend on nothing but the source and the options."""
    spliced = re.sub(rb"(\\|\?\?/)\s+", b"", source.content) + os.fsencode(" ".join(options.preprocessor))
    return any(word in spliced for word in (b"include", b"import", b"embed", b"__DATE__", b"__TIME"))


def expand(source: Source, options: Options) -> bytes:
    text = _run(source, options)
    if any(re.search(rb"[A-Za-z_]", arguments) for arguments in _LOOP_PRAGMA.findall(text)):
        # Clang leaves the N of `#pragma unroll N` for its parser, by when the macro is gone. In Microsoft's
        # dialect it expands every pragma, which would ruin `#pragma OPENCL EXTENSION`: so take just these.
        expanded = _LOOP_PRAGMA.finditer(_run(source, options, "-fms-extensions"))
        text = _LOOP_PRAGMA.sub(lambda pragma: next(expanded, pragma)[0], text)
    return text


def _run(source: Source, options: Options, *extra: str) -> bytes:
    arguments = [*_ARGUMENTS, *options.arithmetic, *options.preprocessor, *extra]
    output = clang.run(arguments, _preamble() + _START + source.named, directory=source.directory, budget=_BUDGET)
    return _DEFINITION.sub(_keep_if_standard, output.partition(_START)[2])


def _keep_if_standard(definition: re.Match[bytes]) -> bytes:
    """After `#undef M_E`, the name is the author's own, and every later compiler must be told so."""
    return definition[0] if definition[1] == b"undef" and definition[2] in _macros(clang.PRELUDE, _FEATURES) else b""


@cache
def _macros(*headers: Path) -> tuple[bytes, ...]:
    definitions = (definition for header in headers for definition in _DEFINITION.findall(header.read_bytes()))
    return tuple(name for directive, name in definitions if directive == b"define")


@cache
def _preamble() -> bytes:
    # A macro that stands for itself is defined, as far as `#ifdef` can tell, yet survives expansion.
    unexpanded = (b"#ifndef %s\n#define %s %s\n#endif\n" % (name, name, name) for name in _macros(clang.PRELUDE))
    refusal = rb'_Pragma("GCC error \"images and samplers are not supported. Pass a global array instead.\"")'
    refused = (b"#define %s %s\n" % (name, refusal) for name in _IMAGE_TYPES.split())
    return b"".join([_FEATURES.read_bytes(), *unexpanded, *refused])

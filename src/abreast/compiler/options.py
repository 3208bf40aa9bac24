"""OpenCL build options. Only those of the standard get through, so no user can make clang write or load a file."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from abreast.errors import CompileError

Given = str | Iterable[str | os.PathLike[str]] | None

# These change what clang makes of the source.
_ARITHMETIC = frozenset(
    {
        "-cl-single-precision-constant",
        "-cl-fp32-correctly-rounded-divide-sqrt",
        "-cl-mad-enable",
        "-cl-no-signed-zeros",
        "-cl-unsafe-math-optimizations",
        "-cl-finite-math-only",
        "-cl-fast-relaxed-math",
    }
)
# These are permissions and hints, which only a device's own compiler may take up.
_HINTS = frozenset({"-cl-denorms-are-zero", "-cl-opt-disable", "-cl-kernel-arg-info", "-cl-strict-aliasing"})
_VERSIONS = frozenset({"-cl-std=CL1.0", "-cl-std=CL1.1", "-cl-std=CL1.2"})
_MACRO = re.compile(r"[^\W\d]\w*(\([\w\s,.]*\))?(=[^\r\n]*)?")
# Such as "-DA=1 -DB=2", which PyOpenCL takes as one item of a list, but not "-DA=B - C".
_SEVERAL = re.compile(r"^-(D\s*\w+|cl-\S+|w|Werror)\s+-|\s-(D\s*\w+=|cl-)")


class Options(NamedTuple):
    preprocessor: tuple[str, ...]  # for clang, and spent once the source is expanded
    lasting: tuple[str, ...]  # the `-cl-…` options that hold for the expanded text too
    strict: bool  # whether warnings are errors
    quiet: bool  # whether they are dropped

    @property
    def arithmetic(self) -> tuple[str, ...]:
        return tuple(option for option in self.lasting if option in _ARITHMETIC)


def parse(given: Given) -> Options:
    preprocessor: list[str] = []
    flags: set[str] = set()
    words = _words(given)
    for word in words:
        if word[:2] in ("-D", "-I"):
            value = word[2:].lstrip() or next(words, "")
            if not value:
                raise CompileError(f"the option {word} needs a value")
            preprocessor.append(_definition(value) if word[1] == "D" else f"-I{os.path.abspath(value)}")
        elif word in _VERSIONS:
            preprocessor.append(word)  # it sets __OPENCL_C_VERSION__; what the older versions accept, 1.2 does too
        elif word in _ARITHMETIC | _HINTS | {"-w", "-Werror"}:
            flags.add(word)
        elif word.startswith("-cl-std="):
            raise CompileError(f"the option {word!r} is not supported: abreast compiles OpenCL C 1.2")
        else:
            raise CompileError(
                f"unknown option {word!r}. The options are -D, -I, -w, -Werror, -cl-std=CL1.2, "
                + ", ".join(sorted(_ARITHMETIC | _HINTS))
            )
    lasting = tuple(sorted(flags - {"-w", "-Werror"}))
    quiet = "-w" in flags
    return Options(tuple(preprocessor), lasting, strict="-Werror" in flags and not quiet, quiet=quiet)


def _words(given: Given) -> Iterator[str]:
    if given is None:
        return
    if isinstance(given, bytes | Mapping) or not isinstance(given, Iterable):
        raise CompileError(f"options must be a string or a list of strings, not {type(given).__name__}: ['-DN=4'], say")
    for item in [given] if isinstance(given, str) else given:
        text = os.fspath(item) if isinstance(item, os.PathLike) else item
        if not isinstance(text, str) or "\0" in text:
            raise CompileError(f"{item!r} is not an option. Pass strings such as '-DN=4'.")
        if text is given or _SEVERAL.search(text):
            try:
                yield from shlex.split(text)
            except ValueError as error:
                raise CompileError(f"cannot read the options {text!r}: {str(error).lower()}") from None
        elif text:
            yield text


def _definition(macro: str) -> str:
    if not _MACRO.fullmatch(macro):
        raise CompileError(f"cannot define {macro!r}. Write -D NAME or -D NAME=VALUE, on one line.")
    return f"-D{macro}"

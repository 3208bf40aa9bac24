"""Reads the library's `.cl` files, whose functions are templates over a type `T`.

`#pragma for ELEMENTS [WIDTHS]` says what `T` may be in the functions below it. With no widths, any will do;
`lanewise` means that they are written for scalars and applied to each lane of a vector.
`T a|b(...)` defines several names, and a `static` function is hidden from kernels. These words are replaced:

    T, S, N          the type, its element, and its width
    I, U, WIDE       its signed and unsigned integer twins, and the integer type of twice the size
    INT, FLOAT, ...  that element at T's width
    TRUTH            what comparing two T gives
    BITS, MIN, MAX   the element's size and limits; for floats also TINY (least normal), MANTISSA and BIAS
    SPACE            the address space of the caller's pointer
    as(X, x)         x's bits as an X
    to(X, x)         x converted to X, lane by lane

`f(x)` calls the library's `f` for the same `T`, and `f<X>(x)` calls it for `X`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abreast.compiler.builtins.overloads import FLOATS, INTEGERS, SIGNED, UNSIGNED, WIDTHS, Type

_ELEMENTS = {"signed": SIGNED, "unsigned": UNSIGNED, "integers": INTEGERS, "floats": FLOATS}
_FLOAT_TRAITS = {
    "float": {"MAX": "0x1.fffffep127f", "TINY": "0x1p-126f", "MANTISSA": "23", "BIAS": "127"},
    "double": {"MAX": "0x1.fffffffffffffp1023", "TINY": "0x1p-1022", "MANTISSA": "52", "BIAS": "1023"},
}
_ENTRY = re.compile(
    r"^#pragma for (?P<types>.*)"
    r"|^(?P<hidden>static )?(?P<result>\w+) (?P<names>[\w|]+)\((?P<parameters>[^)]*)\) "
    r"(?P<body>\{.+\}$|\{\n(?:.*\n)*?\}$)",
    re.MULTILINE,
)
_PLACEHOLDER = re.compile(r"\b(?:[A-Z]+\b|to(?=\())")


class Function(NamedTuple):
    """OpenCL C for one set of types. Its body may still call the library."""

    result: Type
    parameters: tuple[tuple[Type, str], ...]
    body: str


class Template(NamedTuple):
    elements: tuple[str, ...]
    widths: tuple[int, ...]
    lanewise: bool
    hidden: bool
    result: str
    parameters: str
    body: str

    def covers(self, type_: Type) -> bool:
        return type_.element in self.elements and type_.width in self.widths

    def instantiate(self, type_: Type, space: str) -> Function:
        parameters = tuple(map(_parameter, re.findall(r"[^,]+", substitute(self.parameters, type_, space))))
        result = Type.named(substitute(self.result, type_, space))
        return Function(result, parameters, substitute(self.body, type_, space))


def _parameter(declaration: str) -> tuple[Type, str]:
    *qualifiers, type_name, name = declaration.replace("*", " ").replace("size_t", "ulong").split()
    space = next((word for word in qualifiers if word not in ("const", "volatile")), "private")
    return Type.named(type_name)._replace(space=space if "*" in declaration else None), name


def integer_literal(value: int, type_: Type) -> str:
    # Spelled by its bits, since C has no literal for the least long.
    return f"(({type_.element}){value % 2**64:#x}UL)"


@cache
def _placeholders(type_: Type) -> dict[str, str]:
    rank = type_.element_size.bit_length() - 1
    words = {element.upper(): type_.of(element).name for element in INTEGERS + FLOATS}
    words |= {"T": type_.name, "S": type_.element, "N": str(type_.width), "BITS": str(8 * type_.element_size)}
    words |= {"I": type_.of(SIGNED[rank]).name, "U": type_.of(UNSIGNED[rank]).name}
    words |= {"TRUTH": "int", "to": "to_scalar"} if type_.width == 1 else {"TRUTH": words["I"], "to": "to_vector"}
    if type_.element in FLOATS:
        return words | _FLOAT_TRAITS[type_.element]
    if type_.element_size < 8:
        words["WIDE"] = type_.of(INTEGERS[INTEGERS.index(type_.element) + 1]).name
    least, greatest = type_.limits
    return words | {"MIN": integer_literal(least, type_), "MAX": integer_literal(greatest, type_)}


def substitute(text: str, type_: Type, space: str = "private") -> str:
    """The text with its placeholders replaced, for `T` = `type_`."""
    words = _placeholders(type_) | {"SPACE": space}
    return _PLACEHOLDER.sub(lambda word: words.get(word[0], word[0]), text)


def parse(text: str) -> Iterator[tuple[str, Template]]:
    """Each name that the text defines, with its template."""
    elements: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()
    lanewise = False
    for entry in _ENTRY.finditer(text):
        if entry["types"]:
            words = entry["types"].split()
            lanewise = "lanewise" in words
            widths = tuple(int(word) for word in words if word.isdigit()) or WIDTHS
            kinds = [word for word in words if word.isalpha() and word != "lanewise"]
            elements = tuple(element for kind in kinds for element in _ELEMENTS.get(kind, (kind,)))
            continue
        for name in entry["names"].split("|"):
            parts = entry["result"], entry["parameters"], entry["body"]
            yield name, Template(elements, widths, lanewise, bool(entry["hidden"]), *parts)


@cache
def layer(directory: str) -> tuple[tuple[str, Template], ...]:
    """The templates of one of this package's directories."""
    paths = sorted((Path(__file__).parent / directory).glob("*.cl"))
    return tuple(entry for path in paths for entry in parse(path.read_text(encoding="utf-8")))

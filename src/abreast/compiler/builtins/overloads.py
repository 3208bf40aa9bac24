"""OpenCL C's types, and the mangled names by which a kernel's IR calls one overload of a builtin."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from abreast.compiler.ir import SPACES

SIGNED = ("char", "short", "int", "long")
UNSIGNED = ("uchar", "ushort", "uint", "ulong")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float", "double")
WIDTHS = (1, 2, 3, 4, 8, 16)

_SIZES = dict(zip((*INTEGERS, *FLOATS, "half"), (1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 2), strict=True))
_CODES = dict(zip([*"csilhtjmfd", "Dh", *"avb"], (*INTEGERS, *FLOATS, "half", "char", "void", "bool"), strict=True))


class Type(NamedTuple):
    """A scalar or a vector or, if it has a `space`, a pointer to one."""

    element: str  # such as "float"
    width: int = 1
    space: str | None = None

    @classmethod
    def named(cls, name: str) -> Type:
        element = name.rstrip("0123456789")
        return cls(element, int(name[len(element) :] or 1))

    @property
    def name(self) -> str:
        """Of the pointee, for a pointer."""
        return self.element if self.width == 1 else f"{self.element}{self.width}"

    @property
    def element_size(self) -> int:
        return _SIZES[self.element]

    @property
    def size(self) -> int:
        """In bytes; of the pointee, for a pointer."""
        return self.element_size * (4 if self.width == 3 else self.width)

    @property
    def limits(self) -> tuple[int, int]:
        """An integer element's least and greatest values."""
        span = 1 << 8 * self.element_size
        return (0, span - 1) if self.element in UNSIGNED else (-span // 2, span // 2 - 1)

    @property
    def scalar(self) -> Type:
        return Type(self.element)

    def of(self, element: str) -> Type:
        """The value of the same width with another element."""
        return Type(element, self.width)

    def __str__(self) -> str:
        return f"{self.space} {self.name} *" if self.space else self.name


class Overload(NamedTuple):
    name: str
    parameters: tuple[Type, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"


_NAME = re.compile(r"_Z(\d{1,4})")
_TOKEN = re.compile(
    r"(?P<pointer>P(?:U3AS(?P<space>[0-3]))?(?P<qualifiers>V?K?))?"
    r"(?:Dv(?P<width>\d{1,2})_)?"
    r"(?:(?P<code>Dh|[a-z])|S(?P<earlier>[0-9A-Z]?)_|(?P<length>\d{1,4}))"
)


@lru_cache(maxsize=4096)
def demangle(symbol: str) -> Overload | None:
    """The overload that an Itanium-mangled symbol stands for; None for any other symbol."""
    head = _NAME.match(symbol)
    if head is None:
        return None
    position = head.end() + int(head[1])
    name = symbol[head.end() : position]
    parameters: list[Type] = []
    seen: list[Type] = []  # what `S_`, `S0_`, ... refer back to
    while position < len(symbol):
        token = _TOKEN.match(symbol, position)
        if token is None:
            return None
        position = token.end()
        if token["code"]:
            if token["code"] not in _CODES:
                return None
            parameter = Type(_CODES[token["code"]], int(token["width"] or 1))
            if token["width"]:
                seen.append(parameter)
        elif token["length"]:
            start, position = position, position + int(token["length"])
            parameter = Type(symbol[start:position].replace("ocl_event", "event_t"))
            seen.append(parameter)
        else:
            index = int(token["earlier"], 36) + 1 if token["earlier"] else 0
            if index >= len(seen):
                return None
            parameter = seen[index]
        if token["pointer"]:
            parameter = parameter._replace(
                space=SPACES[int(token["space"])] if token["space"] else parameter.space or "private"
            )
            if token["space"] or token["qualifiers"]:
                seen.append(parameter)  # the qualified pointee counts apart from the pointer
            seen.append(parameter)
        parameters.append(parameter)
    return Overload(name, () if parameters == [Type("void")] else tuple(parameters))

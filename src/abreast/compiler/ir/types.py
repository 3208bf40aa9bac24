"""LLVM's types, with the sizes and layouts that they have on spir64."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal

from abreast.compiler.unit import Space

Kind = Literal["int", "float", "pointer", "vector", "array", "struct", "other"]

PRIVATE, GLOBAL, CONSTANT, LOCAL = range(4)  # the address spaces
SPACES: tuple[Space, ...] = ("private", "global", "constant", "local")  # their names, by number


@dataclass(frozen=True)
class Type:
    """Equal to any other type that is spelt the same."""

    text: str
    kind: Kind = field(default="other", compare=False, repr=False)
    bits: int = field(default=0, compare=False, repr=False)  # of an integer, a float or a pointer
    space: int = field(default=0, compare=False, repr=False)  # of a pointer
    count: int = field(default=1, compare=False, repr=False)  # of a vector or an array
    members: "tuple[Type, ...]" = field(default=(), compare=False, repr=False)  # the element, or a struct's fields
    packed: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        return self.text

    @property
    def element(self) -> "Type":
        return self.members[0]

    @property
    def scalar(self) -> "Type":
        """A vector's element; any other type itself."""
        return self.element if self.kind == "vector" else self

    def member(self, index: int) -> "Type":
        return self.members[index if self.kind == "struct" else 0]

    @cached_property
    def store_size(self) -> int:
        """The bytes that a load or a store touches: 12 for a vector of three floats."""
        if self.kind in ("array", "struct"):
            return self.size
        return -(-self.scalar.bits * self.count // 8)

    @cached_property
    def alignment(self) -> int:
        if self.kind in ("array", "struct"):
            return 1 if self.packed else max((member.alignment for member in self.members), default=1)
        natural = 1 << max(self.store_size - 1, 0).bit_length()
        return min(natural, 8) if self.kind == "int" else natural

    @cached_property
    def size(self) -> int:
        """The stride of an array of these."""
        if self.kind == "array":
            return self.count * self.element.size
        if self.kind == "struct":
            return _align(self.offsets[-1] + self.members[-1].size, self.alignment) if self.members else 0
        return _align(self.store_size, self.alignment)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Of a struct's fields."""
        offsets, end = [], 0
        for member in self.members:
            offsets.append(end if self.packed else _align(end, member.alignment))
            end = offsets[-1] + member.size
        return tuple(offsets)


def _align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


@cache
def int_type(bits: int) -> Type:
    return Type(f"i{bits}", "int", bits)


@cache
def pointer_type(space: int = PRIVATE) -> Type:
    return Type(f"ptr addrspace({space})" if space else "ptr", "pointer", 64, space)


def vector_type(count: int, element: Type) -> Type:
    return Type(f"<{count} x {element}>", "vector", count=count, members=(element,))


def array_type(count: int, element: Type) -> Type:
    return Type(f"[{count} x {element}]", "array", count=count, members=(element,))


def struct_type(members: tuple[Type, ...], packed: bool = False) -> Type:
    text = f"{{ {', '.join(map(str, members))} }}" if members else "{}"
    return Type(f"<{text}>" if packed else text, "struct", members=members, packed=packed)


VOID = Type("void")
I1, I8, I32, I64 = map(int_type, (1, 8, 32, 64))
SIMPLE = {
    "void": VOID,
    **{name: Type(name) for name in ("label", "metadata", "token")},
    **{
        name: Type(name, "float", bits)
        for name, bits in {"half": 16, "bfloat": 16, "float": 32, "double": 64, "x86_fp80": 80, "fp128": 128}.items()
    },
}

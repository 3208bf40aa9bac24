"""The JSON that stands beside an export and says how to launch it. docs/il.md describes every field.

Users keep these files, so this schema is apart from the compiler's own types: within a version it may only gain
optional fields, and every version stays readable.
"""

import hashlib
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from abreast.compiler.frame import round_up
from abreast.compiler.unit import Layout, Parameter, Signature, Space, Unit

FORMAT, VERSION = "abreast-il", 1

Target = Literal["ptx", "amdgcn", "spirv", "llvm"]
Passing = Literal["value", "address", "local_offset", "local_pointer"]
Scalar = Literal[
    "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"
]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]

# How a `local` argument is passed, and in how many bytes.
_LOCAL: dict[Target, tuple[Passing, int]] = {
    "ptx": ("local_offset", 4),
    "amdgcn": ("local_offset", 4),
    "spirv": ("local_pointer", 8),
    "llvm": ("local_pointer", 8),
}
_PLAIN_GRID = {"global_offset": "0", "work_dim": "the last dimension with more than one item, counted from 1"}
_LAUNCH: dict[Target, dict[str, str]] = {
    "ptx": _PLAIN_GRID | {"local_offset": "from the start of dynamic shared memory"},
    "amdgcn": _PLAIN_GRID | {"local_offset": "from the start of the group segment, after its fixed part"},
    "spirv": {},
    "llvm": {},
}


class Type(Struct, omit_defaults=True):
    name: str
    kind: Literal["void", "scalar", "vector", "array", "struct"]
    size: Count
    alignment: Positive
    scalar: Scalar | None = None
    count: Count = 1
    element: "Type | None" = None
    fields: "tuple[Field, ...]" = ()


class Field(Struct):
    name: str
    offset: Count
    type: Type


class Argument(Struct):
    name: str
    space: Space
    passed_as: Passing
    offset: Count  # this and the next two are of the argument itself, among the others
    size: Count
    alignment: Positive
    type: Type  # of the pointee, for a pointer


class Entry(Struct):
    parameters: tuple[Argument, ...]
    required_local_size: tuple[Positive, Positive, Positive] | None
    observes_group: bool
    local_bytes: Count
    private_bytes: Count
    features: tuple[str, ...]


class Header(Struct):
    """What every version begins with."""

    format: str
    version: int


class Description(Header):
    target: Target
    arch: str | None
    sha256: str
    options: tuple[str, ...]
    launch: dict[str, str]
    kernels: dict[str, Entry]


def describe(unit: Unit, target: Target, arch: str | None, code: bytes) -> bytes:
    kernels = {name: _entry(signature, target) for name, signature in unit.kernels.items()}
    launch = {"block": "local_size[d]", "grid": "global_size[d] / local_size[d]", **_LAUNCH[target]}
    description = Description(FORMAT, VERSION, target, arch, checksum(code), unit.options, launch, kernels)
    return msgspec.json.format(msgspec.json.encode(description)) + b"\n"


def checksum(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()


def parameter(argument: Argument) -> Parameter:
    """Raises ValueError for a type that contradicts itself."""
    return Parameter(argument.name, argument.space, _layout(argument.type))


def _entry(signature: Signature, target: Target) -> Entry:
    arguments, end = [], 0
    for each in signature.parameters:
        passing, size, alignment = _passing(each, target)
        offset = round_up(end, alignment)
        arguments.append(Argument(each.name, each.space, passing, offset, size, alignment, _type(each.layout)))
        end = offset + size
    return Entry(
        tuple(arguments),
        signature.required_local_size,
        signature.observes_group,
        signature.local_bytes,
        signature.private_bytes,
        tuple(sorted(signature.features)),
    )


def _passing(parameter: Parameter, target: Target) -> tuple[Passing, int, int]:
    if parameter.space == "private":
        return "value", parameter.layout.size, parameter.layout.alignment
    passing, size = _LOCAL[target] if parameter.space == "local" else ("address", 8)
    return passing, size, size


def _type(layout: Layout) -> Type:
    type = Type(layout.name, "void", layout.size, layout.alignment, count=layout.count)
    if isinstance(layout.element, Layout):
        type.kind, type.element = "array", _type(layout.element)
    elif layout.element:
        type.kind = "scalar" if layout.count == 1 else "vector"
        type.scalar = msgspec.convert(np.dtype(layout.element).name, Scalar)
    elif layout.fields:
        type.kind = "struct"
        type.fields = tuple(Field(name, offset, _type(member)) for name, offset, member in layout.fields)
    return type


def _layout(type: Type) -> Layout:
    element = _layout(type.element) if type.element else type.scalar and np.dtype(type.scalar).str[1:]
    fields = tuple((field.name, field.offset, _layout(field.type)) for field in type.fields)
    layout = Layout(type.name, type.size, type.alignment, element, type.count, fields)
    if type.kind != "void" and layout.dtype.itemsize != type.size:
        raise ValueError(f"{type.name} cannot have {type.size} bytes")
    return layout

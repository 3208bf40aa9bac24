"""How a launch's values reach lowered code: as one frame of bytes, laid out like a C struct.

This is what a worker needs on every launch, so it imports no LLVM.
"""

import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import add, floordiv
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from abreast.compiler.printf import Printing
from abreast.compiler.unit import Fault, Parameter, Signature
from abreast.geometry import Box, Grid, Triple

# The frame opens with three 64-bit numbers for each of these. `origin` is the global id of the box's first item.
GEOMETRY = ("shape", "local_size", "origin", "first_group", "global_size", "global_offset", "groups")
ALIGNMENT = 16  # of the frame; a wider value is copied out of it
LOCAL_ALIGNMENT = 128  # of a group's local memory, as `double16` needs

_GEOMETRY_FIELDS = 3 * len(GEOMETRY) + 1  # with the number of dimensions
_GEOMETRY = struct.Struct(f"={_GEOMETRY_FIELDS}Q")
_SCALARS = {"f4": "float", "f8": "double"}


class Field(Struct, frozen=True, array_like=True):
    """One value in the frame, which is also one parameter of the lowered function."""

    name: str
    type: str  # as LLVM writes it, without an address space
    offset: int
    size: int
    code: str  # as `struct` writes it
    alignment: int
    inline: bool = False  # whether the function takes the field's address, as it does for a struct or a vector


class Convention(Struct, frozen=True):
    """All that the host must know of a lowered kernel, to launch it and to read what it leaves."""

    fields: tuple[Field, ...]
    parameters: tuple[Parameter, ...]
    bounded: frozenset[int]  # the pointers that come with their bounds
    local_bytes: int  # of the kernel's own variables; `local` arguments follow them
    observes_group: bool
    faults: tuple[Fault, ...]  # what each code means, from 1 on
    can_fault: bool  # whether a guard can fail; a target decides for itself whether a barrier can
    printing: Printing

    @property
    def prints(self) -> bool:
        return bool(self.printing.calls)

    def fault(self, code: int, detail: int, position: Triple, grid: Grid, box: Box) -> Fault:
        x, y, z = (sum(parts) for parts in zip(position, box.start, grid.global_offset, strict=True))
        return self.fault_of(code, detail, (x, y, z))

    def fault_of(self, code: int, detail: int, item: Triple) -> Fault:
        return replace(self.faults[code - 1], item=item, offset=detail)


class Pointer(Protocol):
    """A global or constant argument."""

    memory: int
    base: int
    low: int
    high: int


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def local_alignment(parameter: Parameter) -> int:
    """Where a `local` argument may start. Kernels cast these pointers to vectors, whatever they declared."""
    return max(16, parameter.layout.alignment)


def lay_out(signature: Signature, bounded: frozenset[int], prints: bool) -> tuple[Field, ...]:
    fields: list[Field] = []

    def append(name: str, type: str, code: str = "q", alignment: int = 8, inline: bool = False) -> None:
        offset = round_up(fields[-1].offset + fields[-1].size, alignment) if fields else 0
        fields.append(Field(name, type, offset, struct.calcsize(f"={code}"), code, alignment, inline))

    for name in GEOMETRY:
        for dimension in range(3):
            append(f"{name}.{dimension}", "i64", "Q")
    append("dimensions", "i64")
    for index, parameter in enumerate(signature.parameters):
        layout = parameter.layout
        if parameter.space == "local":
            append(f"argument.{index}", "i32", "I", 4)
            append(f"local_bytes.{index}", "i32", "I", 4)
        elif parameter.space != "private":
            append(f"argument.{index}", "ptr")
            if index in bounded:
                append(f"low.{index}", "i64")
                append(f"high.{index}", "i64")
        elif isinstance(layout.element, str) and layout.count == 1:
            type = _SCALARS.get(layout.element, f"i{8 * layout.size}")
            append(f"argument.{index}", type, f"{layout.size}s", layout.size)
        else:
            append(f"argument.{index}", "ptr", f"{max(layout.size, 1)}s", min(layout.alignment, ALIGNMENT), inline=True)
    if prints:
        append("printed", "ptr")
    return tuple(fields)


class Packer:
    """Makes the frames of one kernel."""

    def __init__(self, convention: Convention) -> None:
        codes, end = f"={_GEOMETRY.size}s", _GEOMETRY.size
        for field in convention.fields[_GEOMETRY_FIELDS:]:
            codes += f"{field.offset - end}x{field.code}"
            end = field.offset + field.size
        self.nbytes = round_up(end, 8)
        self._pack = struct.Struct(f"{codes}{self.nbytes - end}x").pack
        self._convention = convention
        self._prints = convention.prints

    def pack(
        self,
        grid: Grid,
        box: Box,
        arguments: Sequence[Pointer | bytes | int | None],
        addresses: Mapping[int, int],
        printed: int = 0,
    ) -> tuple[bytes, int]:
        """The frame, and the bytes of local memory that each group needs. `printed` is the printf buffer's address."""
        values: list[int | bytes] = [_geometry(grid, box)]
        convention = self._convention
        bounded, local_bytes = convention.bounded, convention.local_bytes
        for index, argument in enumerate(arguments):
            if isinstance(argument, bytes):
                values.append(argument)
            elif isinstance(argument, int):
                local_bytes = round_up(local_bytes, local_alignment(convention.parameters[index]))
                values += (local_bytes, argument)
                local_bytes += argument
            elif argument is None:
                values += (0, 0, 0) if index in bounded else (0,)
            else:
                values.append(addresses[argument.memory] + argument.base)
                if index in bounded:
                    values += (argument.low, argument.high)
        if self._prints:
            values.append(printed)
        return self._pack(*values), local_bytes


@lru_cache(maxsize=256)
def _geometry(grid: Grid, box: Box) -> bytes:
    size, local, offset = grid.global_size, grid.local_size, grid.global_offset
    origin = map(add, box.start, offset)
    first_group, groups = map(floordiv, box.start, local), map(floordiv, size, local)
    return _GEOMETRY.pack(*box.shape, *local, *origin, *first_group, *size, *offset, *groups, grid.dimensions)

"""A checked program, as plain data that can be cached and sent to a worker."""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from abreast.geometry import Triple

if TYPE_CHECKING:
    import numpy as np

Space = Literal["global", "constant", "local", "private"]
Feature = Literal["floats", "doubles", "atomics", "atomics64", "barriers", "printf"]


class Layout(Struct, frozen=True):
    """A C type, as it lies in memory."""

    name: str  # as the author wrote it
    size: int
    alignment: int
    element: "str | Layout | None" = None  # a NumPy code such as "f4"; a Layout for an array; None for void or a struct
    count: int = 1  # a vector's lanes (3 for float3, which occupies four), or an array's length
    fields: "tuple[tuple[str, int, Layout], ...]" = ()  # name, offset, type

    @property
    def dtype(self) -> "np.dtype[Any]":
        import numpy as np  # Workers start faster without it.

        if isinstance(self.element, Layout):
            return np.dtype((self.element.dtype, self.count))
        if self.element is not None:
            scalar = np.dtype(self.element)
            return scalar if self.count == 1 else np.dtype((scalar, self.size // scalar.itemsize))
        if not self.fields:
            return np.dtype(np.uint8)
        names, offsets, types = zip(*self.fields, strict=True)
        formats = [layout.dtype for layout in types]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": self.size})


class Parameter(Struct, frozen=True):
    """One of a kernel's parameters. One that is passed by value is in the `"private"` space."""

    name: str
    space: Space
    layout: Layout  # of the pointee, for a pointer

    @property
    def dtype(self) -> "np.dtype[Any]":
        return self.layout.dtype


class Signature(Struct, frozen=True):
    """What is known of a kernel, helpers included, before any launch."""

    name: str
    parameters: tuple[Parameter, ...]
    required_local_size: Triple | None
    observes_group: bool  # by local or group ids and sizes, local memory, barriers or async copies
    features: frozenset[Feature]
    local_bytes: int  # of the kernel's own `local` variables
    private_bytes: int


class Unit(Struct, frozen=True):
    """A translation unit."""

    key: str  # a hash of everything below, and of the tools that made it
    text: bytes | None  # the user's includes and macros expanded; None for a program loaded from IL
    options: tuple[str, ...]  # the `-cl-…` options, which outlive preprocessing
    ir: str  # spir64, optimised, with line numbers; kernels call nothing but builtins and LLVM intrinsics
    kernels: dict[str, Signature]


class Variant(Struct, frozen=True, array_like=True):
    """What a launch decides about the code that runs it."""

    checked: tuple[int, ...] = ()  # the sites, by index, whose bounds are checked as they run
    reports_faults: bool = True  # whether an integer division by zero is a fault, or just an unspecified value
    aliased: bool = False  # whether two parameters share an array that is written


class Fault(Struct, frozen=True, array_like=True):
    """What a kernel was caught doing."""

    kind: Literal["bounds", "division", "barrier"]
    place: str  # such as "blur.cl:12"; empty where unknown
    item: Triple  # the global id
    parameter: int = -1
    offset: int = 0  # in bytes from the parameter's pointer
    writing: bool = False
    variable: str = ""  # the kernel's own array that was overrun, where it is no parameter

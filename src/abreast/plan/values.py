"""Arguments passed by value: numbers, vectors and structs, converted to the bytes of their C types."""

import math
import numbers
import reprlib
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast.compiler.unit import Layout
from abreast.errors import ArgumentError
from abreast.plan.arrays import Kept
from abreast.plan.dtypes import DType, same_layout

_FORMATS = {"b1": "B", "f2": "e", "f4": "f", "f8": "d", "i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_FORMATS |= {f"u{size}": _FORMATS[f"i{size}"].upper() for size in (1, 2, 4, 8)}
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_REALS = _INTEGERS | {float, np.float16, np.float32, np.float64}


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to print a very long integer."""
        return f"an integer of {x.bit_length()} bits" if x.bit_length() > 128 else repr(x)


def describe(value: object) -> str:
    """What was given, in a few words."""
    if isinstance(value, np.ndarray | Kept):
        noun = "an array" if isinstance(value, np.ndarray) else "a resident array"
        return f"{noun} of {value.dtype} with shape {value.shape}"
    if isinstance(value, list | tuple) and len(value) > 6:
        return f"a {type(value).__name__} of {len(value)} values"
    if value is None or isinstance(value, numbers.Number | np.generic | str | tuple) or type(value).__name__ == "Local":
        return _Brief().repr(value)
    return f"a {type(value).__name__}"


def packer(layout: Layout, subject: str) -> Callable[[Any], bytes]:
    """The conversion for one parameter. `subject` opens each refusal, as in "saxpy: a"."""
    if not isinstance(layout.element, str):
        return lambda value: _pack(value, layout, subject)
    scalar, lanes = np.dtype(layout.element), layout.count
    plain = _REALS if scalar.kind == "f" else _INTEGERS
    pack = struct.Struct(f"={lanes}{_format(scalar)}{layout.size - lanes * scalar.itemsize}x").pack

    def pack_quickly(value: Any) -> bytes:
        try:
            if type(value) in plain:
                return pack(value)
            if lanes > 1 and type(value) is tuple and plain.issuperset(map(type, value)):
                return pack(*value)
        except (struct.error, OverflowError):
            pass
        return _pack(value, layout, subject)

    return pack_quickly


def _format(scalar: DType) -> str:
    return _FORMATS[f"{scalar.kind}{scalar.itemsize}"]


def _pack(value: Any, layout: Layout, subject: str) -> bytes:
    if isinstance(layout.element, str) and layout.count == 1:
        return _pack_number(value, np.dtype(layout.element), layout.name, subject)
    if isinstance(value, np.ndarray) and value.size == 1 and (value.ndim == 0 or value.dtype.names):
        value = value.flat[0]
    if isinstance(value, np.void) and value.dtype == value.dtype.newbyteorder("=") and same_layout(layout, value.dtype):
        return value.tobytes()
    if isinstance(value, complex | np.complexfloating) and layout.size in (8, 16):
        pair = np.dtype(f"c{layout.size}")
        if len(layout.fields) > 2 and same_layout(layout, pair):  # a union of pairs, like PyOpenCL's cdouble_t
            return _pack(value, Layout(layout.name, layout.size, layout.alignment, f"f{layout.size // 2}", 2), subject)
    if layout.element is None:
        return _pack_struct(value, layout, subject)

    is_vector = isinstance(layout.element, str)
    items = _items(value)
    if items is None or not (len(items) == layout.count or (is_vector and layout.count == 3 and len(items) == 4)):
        raise ArgumentError(
            f"{subject} is {describe(value)}, but the kernel takes {layout.name}. "
            f"Pass a tuple of {layout.count} {'numbers' if is_vector else 'values'}."
        )
    if isinstance(layout.element, Layout):
        parts = [_pack(item, layout.element, f"{subject}[{index}]") for index, item in enumerate(items)]
    else:
        scalar = np.dtype(layout.element)
        parts = [_pack_number(item, scalar, layout.name, f"{subject}[{index}]") for index, item in enumerate(items)]
    return b"".join(parts).ljust(layout.size, b"\0")


def _pack_struct(value: Any, layout: Layout, subject: str) -> bytes:
    fields = layout.fields
    is_union = len(fields) > 1 and not any(offset for _, offset, _ in fields)
    named = _named(value)
    if is_union:
        fields = tuple(field for field in fields if {field[0]} == set(named)) or fields[:1]  # the first, as in C
    names = [name for name, _, _ in fields]
    items = [named[name] for name in names] if set(named) == set(names) else _items(value)
    if items is None or len(items) != len(fields):
        raise ArgumentError(
            f"{subject} is {describe(value)}, but the kernel takes {layout.name}. "
            f"Pass a tuple or a NumPy record of ({', '.join(names)})."
        )
    packed = bytearray(layout.size)
    for item, (name, offset, field) in zip(items, fields, strict=True):
        packed[offset : offset + field.size] = _pack(item, field, f"{subject}.{name}")
    return bytes(packed)


def _named(value: Any) -> Mapping[str, Any]:
    """The parts of a record, a named tuple or a mapping; none for anything else."""
    if isinstance(value, np.void):
        return {name: value[name] for name in value.dtype.names or ()}
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", ()), value, strict=False))
    return value if isinstance(value, Mapping) else {}


def _items(value: Any) -> Sequence[Any] | None:
    if isinstance(value, complex | np.complexfloating):
        return value.real, value.imag
    if isinstance(value, np.void):
        return list(_named(value).values())
    if isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim):
        return value  # type: ignore[return-value]
    return None


def _pack_number(value: Any, scalar: DType, type_name: str, subject: str) -> bytes:
    def refuse(fix: str) -> ArgumentError:
        return ArgumentError(f"{subject} is {describe(value)}, but the kernel takes {type_name} ({scalar}){fix}")

    number: Any = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
    if isinstance(number, np.generic) and number.dtype.kind in "biu":
        number = int(number)
    if not _is_real(number):
        is_array = isinstance(value, np.ndarray | Kept)
        raise refuse(". Pass one real number" + (", or declare the parameter as a pointer." if is_array else "."))
    is_finite = number == number and abs(number) != math.inf
    if scalar.kind != "f" and not (is_finite and number == int(number)):
        raise refuse(". Pass a whole number, or declare the parameter as float.")
    try:
        converted = float(number) if scalar.kind == "f" else int(number)
        if not (is_finite and abs(converted) == math.inf):
            return struct.pack("=" + _format(scalar), converted)
    except (struct.error, OverflowError):
        pass
    limits = np.finfo(scalar) if scalar.kind == "f" else np.iinfo(scalar)
    raise refuse(
        f", which holds {limits.min!s} to {limits.max!s}. Pass a number in that range, or declare a wider type."
    )


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64)

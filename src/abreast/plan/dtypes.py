"""Which NumPy dtypes may stand for which C types, and what to say of the others."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from abreast.compiler.unit import Layout

DType = np.dtype[Any]

_C_NAMES = {"i1": "char", "i2": "short", "i4": "int", "i8": "long", "f2": "half", "f4": "float", "f8": "double"}
_C_NAMES |= {f"u{size}": "u" + _C_NAMES[f"i{size}"] for size in (1, 2, 4, 8)}
_C_NAMES |= {"b1": "uchar", "c8": "float2", "c16": "double2"}


def scalars_of(dtype: DType, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """The offset and type of each number in an element. A complex number is two, and a string is its characters."""
    if dtype.names is not None:
        assert dtype.fields is not None
        for name in dtype.names:
            field, start = dtype.fields[name][:2]
            yield from scalars_of(field, offset + start)
        return
    if dtype.subdtype is not None:
        part = dtype.base
    elif dtype.kind == "c":
        part = np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")
    elif dtype.kind == "U":
        part = np.dtype(f"{dtype.byteorder}u4")
    elif dtype.kind in "SV":
        part = np.dtype(np.uint8)
    else:
        yield offset, dtype
        return
    for start in range(0, dtype.itemsize, part.itemsize or 1):
        yield from scalars_of(part, offset + start)


def is_raw(layout: Layout) -> bool:
    """Whether a pointer to this is `char *`, `uchar *` or `void *`, which see any array as its bytes."""
    return not layout.fields and layout.count == 1 and layout.element in (None, "i1", "u1")


def innermost(layout: Layout) -> Layout:
    """What an array type, of any depth, is an array of."""
    return innermost(layout.element) if isinstance(layout.element, Layout) else layout


def accepts(layout: Layout, dtype: DType) -> bool:
    """Whether a pointer to `layout` may be given an array of `dtype`, in either byte order."""
    if dtype.hasobject:
        return False
    if is_raw(layout):
        return True
    if (dtype.names is not None or dtype.kind == "c") and same_layout(layout, dtype):
        return True
    if isinstance(layout.element, Layout):
        return accepts(layout.element, dtype)
    return layout.element is not None and _kind(dtype) == _kind(np.dtype(layout.element))


@lru_cache(256)
def same_layout(layout: Layout, dtype: DType) -> bool:
    """Whether a record has the C type's size, and its numbers in the same places. It may name the padding too."""
    if dtype.itemsize != layout.size or dtype.hasobject or _is_reordered(layout, dtype):
        return False
    wanted = {(offset, _kind(scalar)) for offset, scalar in members_of(layout)}
    given = {(offset, _kind(scalar)) for offset, scalar in scalars_of(dtype)}
    claims = Counter(byte for offset, (_, size) in wanted for byte in range(offset, offset + size))
    # A record need give only one member of a union: those are the bytes claimed twice.
    lacks = any(claims[offset] == 1 for offset, _ in wanted - given)
    clashes = any(claims[byte] for offset, (_, size) in given - wanted for byte in range(offset, offset + size))
    return not lacks and not clashes


def _is_reordered(layout: Layout, dtype: DType) -> bool:
    """Whether a record, or one inside it, has the names of the struct's fields but in other places."""
    wanted, given = innermost(layout).fields, dtype.base.fields
    if given is None or any(name not in given for name, _, _ in wanted):
        return False
    return any(given[name][1] != offset or _is_reordered(field, given[name][0]) for name, offset, field in wanted)


def members_of(layout: Layout, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """Like `scalars_of`, but without the fourth lane of a 3-vector."""
    for _, start, field in layout.fields:
        yield from members_of(field, offset + start)
    if isinstance(layout.element, Layout):
        for index in range(layout.count):
            yield from members_of(layout.element, offset + index * layout.element.size)
    elif layout.element is not None:
        scalar = np.dtype(layout.element)
        for index in range(layout.count):
            yield offset + index * scalar.itemsize, scalar


def _kind(scalar: DType) -> tuple[str, int]:
    return "i" if scalar.kind in "biu" else scalar.kind, scalar.itemsize


def numpy_spelling(layout: Layout, index: int) -> str:
    """Python for the dtype of an array that suits parameter `index`."""
    base = layout.dtype.base
    return f"kernel.parameters[{index}].dtype" if base.kind == "V" else f"np.{base.name}"


def mismatch(name: str, index: int, layout: Layout, dtype: DType, written: bool) -> str:
    """Why an array of `dtype` does not suit a parameter, and the fix."""
    wanted, spelling = layout.dtype.base, numpy_spelling(layout, index)
    verb = "writes" if written else "reads"
    if dtype.hasobject:
        needed = f"{name} holds Python objects ({dtype}), but the kernel {verb} {layout.name}."
        return f"{needed} Pass {name}.astype({spelling})."
    if wanted.names is not None:
        needed = f"{name} is {_describe(dtype)}, but the kernel {verb} {layout.name}, {_describe(wanted)}."
        if _names(dtype) == _names(wanted):  # `astype` goes by position
            return f"{needed} Pass {name}.astype({spelling}), or make its dtype with align=True."
        return f"{needed} Make the array with dtype={spelling}, or view it so if its bytes already lie that way."
    needed = f"{name} is {_describe(dtype)}, but the kernel {verb} {layout.name} ({wanted})."
    if dtype.names is not None:
        return f"{needed} Pass one field, or an array of {spelling}."
    if dtype.kind == "c" and wanted.kind == "f":
        fix = f"{name}.astype(np.complex{wanted.itemsize * 16})" if dtype.itemsize != 2 * wanted.itemsize else name
        fix += f".view({spelling})" if layout.count != 2 else ""
    else:
        fix = f"{name}.astype({spelling})"
    if written:
        fix = f"an array that you keep, such as {fix}"
    declared = _C_NAMES.get(f"{dtype.kind}{dtype.itemsize}")
    if declared and layout.count > 1 and dtype.kind != "c":
        declared = f"{declared}{layout.count}" if isinstance(layout.element, str) else None
    return f"{needed} Pass {fix}" + (f", or declare {declared} *{name}." if declared else ".")


def _names(dtype: DType) -> list[object]:
    return [(name, _names(dtype[name].base)) for name in dtype.names or ()]


def _describe(dtype: DType) -> str:
    if dtype.names is None or dtype.fields is None:
        return dtype.name
    fields = []
    for name in dtype.names:
        field, offset = dtype.fields[name][:2]
        fields.append(f"{name}: {_describe(field.base)}{list(field.shape) or ''} at {offset}")
    return f"a record of {dtype.itemsize} bytes ({', '.join(fields)})"

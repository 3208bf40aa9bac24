"""Arrays in memory that the workers map and pin, so that they need no staging copy."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from abreast.errors import ArgumentError
from abreast.runtime.segments import Segment

Shape = SupportsIndex | Sequence[SupportsIndex]


def zeros(shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
    """Like `np.zeros`, in shared memory."""
    lengths, element = checked_form(shape, dtype)
    return np.ndarray(lengths, element, Segment(prod(lengths) * element.itemsize, inheritable=True).lease())


def empty(shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
    """Like `np.empty`, in shared memory."""
    return zeros(shape, dtype)  # Fresh pages are zeros anyway.


def share(array: ArrayLike) -> NDArray[Any]:
    """A copy of `array` in shared memory, in C order."""
    source = host_array(array, "share")
    copy = empty(source.shape, source.dtype)
    np.copyto(copy, source)
    return copy


def host_array(array: ArrayLike, subject: str) -> NDArray[Any]:
    """The array to copy from, if a kernel could use the copy."""
    if hasattr(array, "mask") and isinstance(array, np.ma.MaskedArray):
        raise ArgumentError(f"{subject}: a masked array would lose its mask. Pass array.filled(value), or array.data.")
    try:
        source = np.asarray(array)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"{subject}: a {type(array).__name__} can't be made an array on the host: {error}"
        ) from None
    checked_form(source.shape, source.dtype)
    return source


def checked_form(shape: Shape, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and element type of an array that a kernel could use."""
    try:
        lengths = tuple(operator.index(length) for length in np.atleast_1d(np.asarray(shape, object)))
        element = np.dtype(dtype)
    except TypeError as error:
        raise ArgumentError(f"Can't make an array of shape {shape!r} and type {dtype!r}: {error}.") from None
    if any(length < 0 for length in lengths):
        raise ArgumentError(f"The shape {shape!r} has a negative length.")
    if element.hasobject:
        raise ArgumentError(f"A device can't hold Python objects ({element}). Use a numeric or record type.")
    return lengths, element

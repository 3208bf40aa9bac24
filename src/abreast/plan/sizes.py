"""The sizes of a launch, checked against each other. The planner checks them against the kernel."""

from math import prod
from operator import index
from typing import Any

import numpy as np

from abreast.errors import ArgumentError
from abreast.plan.values import describe

Sizes = tuple[int, ...]

# Ids and counts must fit a signed 64-bit integer.
MOST_ITEMS = 2**63 - 1


def check_sizes(
    kernel: str, global_size: Any, local_size: Any, global_offset: Any
) -> tuple[Sizes, Sizes | None, Sizes]:
    """Returns the three as tuples of equal length."""
    if global_offset is None and type(global_size) is int and 0 <= global_size <= MOST_ITEMS:  # Most launches.
        if local_size is None:
            return (global_size,), None, (0,)
        if type(local_size) is int and 0 < local_size <= MOST_ITEMS and not global_size % local_size:
            return (global_size,), (local_size,), (0,)
    sizes = _as_tuple(kernel, "global_size", global_size, 0)
    local, offsets = None, (0,) * len(sizes)
    if local_size is not None:
        local = _as_tuple(kernel, "local_size", local_size, 1, sizes)
        if any(size % group for size, group in zip(sizes, local, strict=True)):
            rounded = tuple(-(-size // group) * group for size, group in zip(sizes, local, strict=True))
            raise ArgumentError(
                f"{kernel}: local_size {_show(local)} does not divide global_size {_show(sizes)}. Leave local_size "
                f"out, or pass global_size={_show(rounded)} if the kernel ignores the extra work-items."
            )
    last = prod(sizes)
    if global_offset is not None:
        offsets = _as_tuple(kernel, "global_offset", global_offset, 0, sizes)
        last = max(last, *(size + offset for size, offset in zip(sizes, offsets, strict=True)))
    if last > MOST_ITEMS:
        raise ArgumentError(
            f"{kernel}: global_size {_show(sizes)} at global_offset {_show(offsets)} goes past 2**63 - 1 work-items, "
            "the most that a job can have. Pass smaller sizes."
        )
    return sizes, local, offsets


def _as_tuple(kernel: str, keyword: str, given: Any, least: int, like: Sizes | None = None) -> Sizes:
    is_sequence = isinstance(given, tuple | list) or (isinstance(given, np.ndarray) and given.ndim > 0)
    entries = given if is_sequence else (given,)
    try:
        sizes = tuple(map(index, entries)) if len(entries) <= 3 and bool not in map(type, entries) else ()
    except TypeError:
        sizes = ()
    if not sizes:
        fix = "Pass an integer, or a tuple of one to three (dimension 0 first)"
    elif min(sizes) < least or max(sizes) > MOST_ITEMS:
        fix = f"Pass integers from {least} to 2**63 - 1"
    elif like is not None and len(sizes) != len(like):
        fix = f"Pass one integer for each dimension of global_size, which is {_show(like)}"
    else:
        return sizes
    shown = describe(tuple(given) if isinstance(given, list) else given)
    raise ArgumentError(f"{kernel}: {keyword} can't be {shown}. {fix}.")


def _show(sizes: Sizes) -> str:
    return str(sizes[0] if len(sizes) == 1 else sizes)

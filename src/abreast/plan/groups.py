"""Chooses a launch's local size, and checks it and its local memory against the kernel."""

from math import prod

from abreast.compiler.signature import MAX_LOCAL_BYTES
from abreast.compiler.unit import Signature
from abreast.errors import ArgumentError
from abreast.geometry import Grid, Triple, triple
from abreast.plan.call import Call

MAX_GROUP_ITEMS = 8192
_DEFAULT_ITEMS = 256
_DEEPEST = 64  # that CUDA's blocks can be
_DEFAULT_ROW = 64  # of a group in several dimensions: wide for coalesced access, yet tall enough to share rows


def grid_of(signature: Signature, call: Call) -> Grid:
    sizes = triple(call.global_size, 1)
    if signature.required_local_size:
        local = _required(signature, signature.required_local_size, call)
    elif call.local_size is not None:
        local = triple(call.local_size, 1)
    else:
        local = _dividing(sizes) if signature.observes_group else _free(sizes)
    if prod(local) > MAX_GROUP_ITEMS:
        raise ArgumentError(
            f"{signature.name}: a work-group of {local[: len(call.global_size)]} has {prod(local):,} work-items, "
            f"and the limit is {MAX_GROUP_ITEMS:,}. Use a smaller local size."
        )
    _check_local_memory(signature, call)
    return Grid(len(call.global_size), sizes, local, triple(call.global_offset, 0))


def grain_of(signature: Signature, call: Call, grid: Grid) -> Triple:
    """The box of work-items that no cut may pass through."""
    whole_groups = signature.observes_group or signature.required_local_size or call.local_size is not None
    return grid.local_size if whole_groups else (1, 1, 1)


def _required(signature: Signature, required: Triple, call: Call) -> Triple:
    demand = f"the kernel has reqd_work_group_size{required}"
    if call.local_size is not None and triple(call.local_size, 1) != required:
        raise ArgumentError(f"{signature.name}: local_size is {call.local_size}, but {demand}. Leave local_size out.")
    sizes = triple(call.global_size, 1)
    if 0 not in sizes and any(size % local for size, local in zip(sizes, required, strict=True)):
        padded = tuple(-(-size // local) * local for size, local in zip(sizes, required, strict=True))
        dimensions = max(len(call.global_size), *(d + 1 for d in range(3) if required[d] > 1))
        raise ArgumentError(
            f"{signature.name}: global_size is {call.global_size}, but {demand}, which must divide it. "
            f"Pass global_size={padded[:dimensions]}, and let the kernel skip the extra items."
        )
    return required


def _dividing(sizes: Triple) -> Triple:
    """For a kernel that can observe its group, so that every group must be whole."""
    local: list[int] = []
    for size, limit in zip(sizes, (_DEFAULT_ITEMS, _DEFAULT_ITEMS, _DEEPEST), strict=True):
        most = min(_DEFAULT_ITEMS // prod(local), size, limit)
        local.append(next((divisor for divisor in range(most, 0, -1) if size % divisor == 0), 1))
    return triple(local, 1)


def _free(sizes: Triple) -> Triple:
    """For any other kernel, whose last group is masked."""
    width, height, depth = (max(size, 1) for size in sizes)
    x = min(width, max(_DEFAULT_ROW, _DEFAULT_ITEMS // (height * depth)))
    y = min(height, _DEFAULT_ITEMS // x)
    return x, y, min(depth, _DEFAULT_ITEMS // (x * y), _DEEPEST)


def _check_local_memory(signature: Signature, call: Call) -> None:
    if (total := signature.local_bytes + call.local_bytes) > MAX_LOCAL_BYTES:
        values = zip(signature.parameters, call.values, strict=True)
        given = {parameter.name: value for parameter, value in values if isinstance(value, int)}
        raise ArgumentError(
            f"{signature.name}: a work-group would have {total:,} bytes of local memory, and the limit is "
            f"{MAX_LOCAL_BYTES:,}. Pass a smaller Local for {max(given, key=given.__getitem__)}."
        )

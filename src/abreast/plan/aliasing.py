"""Arrays that share memory, with themselves or with each other."""

from collections.abc import Sequence

import numpy as np

from abreast.plan.addressing import Rows
from abreast.plan.arrays import Array, HostArray, Memory, address_of

# Deciding overlap exactly is NP-hard. Slices take a few steps; past this many (some milliseconds) we assume it.
_MOST_WORK = 100_000


def share_memory(first: Array, second: Array) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def overlaps_itself(array: Array) -> bool:
    while array.ndim and array.size:
        if share_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def unite(hosts: Sequence[HostArray]) -> tuple[HostArray, list[int]] | None:
    """One array that holds each of these overlapping ones as a stretch of bytes, and where each starts in it.

    There is one if they are all contiguous, or all the same columns of some rows of one array. Otherwise None.
    """
    owners = [host.owner for host in hosts]
    low, high = min(host.low for host in hosts), max(host.high for host in hosts)
    memory = np.asarray(Memory(low, high - low, True, owners))
    if all(host.is_flat for host in hosts):
        return HostArray(memory), [host.low - low for host in hosts]

    if any(map(overlaps_itself, owners)):
        return None
    model = max(hosts, key=lambda host: host.nbytes)
    origin, order = address_of(model.owner), model.order
    starts = []
    for host in hosts:
        distance = address_of(host.owner) - origin
        if distance == 0 and host.order == order:
            starts.append(0)
        elif isinstance(order, Rows) and order.stride and distance % order.stride == 0:
            if host.order != order and not (host.order == order.inner and host.nbytes <= order.size):
                return None
            starts.append(distance // order.stride * order.size)
        else:
            return None
    first = min(starts)
    nbytes = max(start + host.nbytes for start, host in zip(starts, hosts, strict=True)) - first
    if isinstance(order, Rows):
        origin += first // order.size * order.stride
    united = HostArray.rearranged(memory, origin, order, nbytes)
    return united, [start - first for start in starts]

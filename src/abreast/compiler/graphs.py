"""The one walk over a graph that the compiler's passes share."""

from collections.abc import Callable, Hashable, Iterable, KeysView
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(roots: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> KeysView[T]:
    """The roots and all that they lead to, in the order found."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for each in neighbours(pending.pop()):
            if each not in found:
                found[each] = None
                pending.append(each)
    return found.keys()

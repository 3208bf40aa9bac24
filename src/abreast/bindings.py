"""Binds a pool's calls. A solver passes the same residents again and again, so those are checked only once."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from abreast.plan.arrays import HostArray
from abreast.plan.call import Call, View
from abreast.plan.sizes import check_sizes
from abreast.resident import Resident
from abreast.runtime.matching import ABSENT
from abreast.runtime.recipe import Launchable
from abreast.runtime.residents.store import Store

Bound = tuple[Call, list[Any], dict[int, Store]]  # with the arrays, and by index the stores of those that are `ABSENT`

_MOST_KEPT = 256


class _Pattern(NamedTuple):
    """What calls on the same residents share. It keeps no array alive."""

    call: Call
    residents: tuple[int, ...]  # the arrays that are residents,
    places: tuple[int, ...]  # and an argument for each
    others: list[tuple[int, Callable[[Any], Any]]]  # the remaining arguments, with their conversions


class Bindings:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._patterns: dict[Hashable, _Pattern] = {}

    def bind(self, pool: object, kernel: Launchable, args: Sequence[Any], sizes: tuple[Any, Any, Any]) -> Bound:
        if self._patterns:
            key, given = _identify(kernel, args)
            if (pattern := self._patterns.get(key)) and (bound := _repeat(pattern, kernel.name, args, given, sizes)):
                return bound
        arrays: list[Any]
        call, arrays = kernel.binder.bind(args, *sizes)
        stores = {}
        for index, array in enumerate(arrays):
            if type(array) is Resident:
                stores[index], arrays[index] = array.store_in(pool, kernel.name), ABSENT
        if stores:
            self._learn(kernel, args, call, stores)
        return call, arrays, stores

    def _learn(self, kernel: Launchable, args: Sequence[Any], call: Call, stores: dict[int, Store]) -> None:
        key, given = _identify(kernel, args)
        others = [(index, convert) for index, convert in enumerate(kernel.binder.converters) if given[index] is None]
        arrays = [value.array for index, _ in others if isinstance(value := call.values[index], View)]
        # Two host arrays might overlap next time, and a view of a resident might be of another.
        if len(arrays) <= 1 and stores.keys().isdisjoint(arrays) and all(store in given for store in stores.values()):
            if len(self._patterns) >= _MOST_KEPT:
                self._patterns.clear()
            self._patterns[key] = _Pattern(call, tuple(stores), tuple(map(given.index, stores.values())), others)


def _identify(kernel: Launchable, args: Sequence[Any]) -> tuple[tuple[object, ...], list[Any]]:
    """A key for the call's residents, and for each argument its store or None. A closed resident has none."""
    given = [each._store if type(each) is Resident else None for each in args]
    return (kernel, *[store and store.number for store in given]), given


def _repeat(
    pattern: _Pattern, kernel: str, args: Sequence[Any], given: list[Any], sizes: tuple[Any, Any, Any]
) -> Bound | None:
    """None if the call differs in more than its sizes, its values and the contents of its host array."""
    call, residents, places, others = pattern
    checked, values, arrays = check_sizes(kernel, *sizes), list(call.values), [ABSENT] * len(call.array_bytes)
    for index, convert in others:
        value, before = convert(args[index]), values[index]
        if type(value) is type(before):
            values[index] = value
        elif type(value) is HostArray and type(before) is View and value.nbytes == before.nbytes:
            arrays[before.array] = value
        else:
            return None
    stores = dict(zip(residents, map(given.__getitem__, places), strict=True))
    return Call(*checked, tuple(values), call.array_bytes), arrays, stores

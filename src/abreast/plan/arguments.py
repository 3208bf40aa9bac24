"""Turns what a user passes to a kernel into a `Call` and its arrays, or refuses it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, call, countOf
from typing import Any

import numpy as np

from abreast.compiler.unit import Parameter, Signature
from abreast.errors import ArgumentError
from abreast.plan.aliasing import share_memory, unite
from abreast.plan.arrays import HostArray, Kept
from abreast.plan.call import Call, Value, View
from abreast.plan.pointers import PointerRule
from abreast.plan.sizes import MOST_ITEMS, check_sizes
from abreast.plan.values import describe, packer

_nbytes_of = attrgetter("nbytes")


@dataclass(frozen=True, slots=True)
class Local:
    """The argument for a `local` pointer: each work-group gets `nbytes` of local memory."""

    nbytes: int


def declaration(signature: Signature) -> str:
    """The kernel's name and parameters, as in C."""
    parameters = (
        f"{each.layout.name} {each.name}"
        if each.space == "private"
        else f"{each.space} {each.layout.name} *{each.name}"
        for each in signature.parameters
    )
    return f"{signature.name}({', '.join(parameters)})"


class Binder:
    """Binds calls of one kernel.

    `written` holds the indices of the parameters that it may write through, and `compared` of those whose addresses it
    may compare. No kernel can tell whether any others overlap, so they stay separate arrays.
    """

    def __init__(self, signature: Signature, written: Collection[int], compared: Collection[int] = ()) -> None:
        self._signature, self._written = signature, frozenset(written)
        self.converters = [self._converter(index, each) for index, each in enumerate(signature.parameters)]
        self._pointers = [i for i, each in enumerate(signature.parameters) if each.space in ("global", "constant")]
        self._rivals = [  # the pairs whose overlap would matter
            (first, second)
            for first in self._pointers
            for second in self._pointers
            if first < second and (first in written or second in written or (first in compared and second in compared))
        ]

    def _converter(self, index: int, parameter: Parameter) -> Callable[[Any], Any]:
        kernel = self._signature.name
        if parameter.space == "private":
            return packer(parameter.layout, f"{kernel}: {parameter.name}")
        if parameter.space == "local":
            return partial(_local_bytes, kernel, parameter)
        return PointerRule(kernel, index, parameter, index in self._written).take

    def bind(
        self, args: Sequence[Any], global_size: Any, local_size: Any = None, global_offset: Any = None
    ) -> tuple[Call, list[HostArray | Kept]]:
        if len(args) != len(self.converters):
            raise self._wrong_count(args)
        sizes = check_sizes(self._signature.name, global_size, local_size, global_offset)
        values: list[Any] = list(map(call, self.converters, args))

        places = self._shared_places(values) if countOf(map(type, values), HostArray) > 1 else {}
        numbers: dict[HostArray | Kept, int] = {}
        for index in self._pointers:
            if index in places:
                array, offset = places[index]
                values[index] = View(numbers.setdefault(array, len(numbers)), offset, values[index].nbytes)
            elif array := values[index]:
                values[index] = View(numbers.setdefault(array, len(numbers)), 0, array.nbytes)
        return Call(*sizes, tuple(values), tuple(map(_nbytes_of, numbers))), list(numbers)

    def _shared_places(self, values: list[Any]) -> dict[int, tuple[HostArray, int]]:
        shared = []
        for first, second in self._rivals:
            one, other = values[first], values[second]
            if (  # Most launches come through here, so the cheap tests go first.
                type(one) is type(other) is HostArray
                and one.low < other.high
                and other.low < one.high
                and share_memory(one.owner, other.owner)
            ):
                shared.append((first, second))
        return self._unite(shared, values) if shared else {}

    def _unite(self, shared: list[tuple[int, int]], hosts: list[Any]) -> dict[int, tuple[HostArray, int]]:
        """For each parameter that shares memory with another, the array that holds them all and its offset there."""
        groups: list[set[int]] = []
        for pair in shared:
            linked = set(pair).union(*(group for group in groups if not group.isdisjoint(pair)))
            groups = [*(group for group in groups if group.isdisjoint(pair)), linked]
        places = {}
        for members in map(sorted, groups):
            union = unite([hosts[index] for index in members])
            if union is None:
                raise self._cannot_alias(members, "their strides or byte orders differ")
            array, offsets = union
            for index, offset in zip(members, offsets, strict=True):
                layout = self._signature.parameters[index].layout
                if offset % max(layout.alignment, 1):
                    apart = f"they start {offset} bytes apart, while {layout.name} is aligned to {layout.alignment}"
                    raise self._cannot_alias(members, apart)
                places[index] = array, offset
        return places

    def _cannot_alias(self, members: list[int], reason: str) -> ArgumentError:
        names = {index: self._signature.parameters[index].name for index in members}
        written = " and ".join(name for index, name in names.items() if index in self._written)
        use = f"writes to {written}" if written else "compares their addresses"
        to_copy = names[min(members, key=lambda index: index in self._written)]
        return ArgumentError(
            f"{self._signature.name}: {' and '.join(names.values())} overlap in memory and the kernel "
            f"{use}, but {reason}, so they can't be pointers into one array. Pass {to_copy}.copy()."
        )

    def _wrong_count(self, args: Sequence[Any]) -> ArgumentError:
        parameters, given = self._signature.parameters, len(args)
        missing = ", ".join(each.name for each in parameters[given:])
        fix = f"Pass {missing} too." if missing else "Sizes go by keyword, as in global_size=n."
        if given == 1 and isinstance(args[0], tuple | list) and len(args[0]) == len(parameters):
            fix = "Pass them one by one, as in *args."
        return ArgumentError(
            f"{self._signature.name}: {given} argument{' was' if given == 1 else 's were'} given, but "
            f"{declaration(self._signature)} takes {len(parameters)}. {fix}"
        )


def _local_bytes(kernel: str, parameter: Parameter, value: Any) -> Value:
    nbytes = value.nbytes if isinstance(value, Local) else None
    if isinstance(nbytes, int | np.integer) and 0 < nbytes <= MOST_ITEMS:
        return int(nbytes)
    raise ArgumentError(
        f"{kernel}: {parameter.name} is {describe(value)}, but the kernel takes local memory. "
        f"Pass abreast.Local(n * {max(parameter.layout.size, 1)}) for n of {parameter.layout.name}, with n at least 1."
    )

"""A call whose arguments have been checked and converted."""

from msgspec import Struct


class View(Struct, frozen=True, gc=False):
    """Where a pointer parameter lies in one of the call's arrays. Parameters that alias share an array."""

    array: int
    offset: int
    nbytes: int


Value = View | bytes | int | None  # bytes for a value, a size for `local`, None for a null pointer


class Call(Struct, frozen=True, gc=False):
    """All that a plan depends on. It holds no array, so it can be kept, compared and sent."""

    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    global_offset: tuple[int, ...]
    values: tuple[Value, ...]  # one for each parameter
    array_bytes: tuple[int, ...]  # one for each array

    @property
    def local_bytes(self) -> int:
        """Of the `local` arguments together."""
        return sum([value for value in self.values if type(value) is int])

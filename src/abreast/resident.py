"""Arrays that stay on the devices between launches."""

from __future__ import annotations

import weakref
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from abreast.errors import ArgumentError
from abreast.plan.aliasing import overlaps_itself
from abreast.plan.arrays import HostArray, Kept
from abreast.runtime.residents.orders import Get, Put, Remove, Set
from abreast.runtime.residents.store import Store
from abreast.shared import checked_form, host_array

if TYPE_CHECKING:
    from abreast.runtime.residents.desk import Desk


class Resident(Kept):
    """Made by `pool.put` or `pool.empty`, and passed to a kernel like an array.

    All that is asked of it takes effect in the order asked, so `get` sees every job that was submitted before.
    """

    def __init__(self, desk: Desk, contents: NDArray[Any], *, send: bool) -> None:
        """Takes `contents` over."""
        self.shape, self.dtype, self.nbytes = contents.shape, contents.dtype, contents.nbytes
        self._desk = desk
        store = Store(_as_bytes(contents), desk.workers)
        self._store: Store | None = store
        self._remove = weakref.finalize(self, desk.remover(Remove(store)))
        self._remove.atexit = False
        desk.ask(partial(Put, store, send))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def get(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Waits for the jobs submitted so far, and copies the contents to a new array or to `out`."""
        store = self.store_in(self._desk.pool, "get")
        if out is None:
            out = np.empty(self.shape, self.dtype)
        elif not isinstance(out, np.ndarray) or (out.shape, out.dtype.newbyteorder("=")) != (self.shape, self.dtype):
            given = f"{out.dtype} of shape {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
            raise ArgumentError(f"get: out is {given}, but must be an array of {self.dtype} of shape {self.shape}.")
        elif not out.flags.writeable or overlaps_itself(out):
            raise ArgumentError("get: out is read-only or overlaps itself. Pass another array, or none.")
        self._desk.ask(partial(Get, store, HostArray(out)))
        return out

    def set(self, array: ArrayLike) -> None:
        """Replaces the contents, for the jobs submitted from now on. `array` is copied at once."""
        store, contents = self.store_in(self._desk.pool, "set"), native_copy(array, "set")
        if (contents.shape, contents.dtype) != (self.shape, self.dtype):
            raise ArgumentError(
                f"set: the array is {contents.dtype} of shape {contents.shape}, but the resident is {self.dtype} of "
                f"shape {self.shape}. Convert it with astype or reshape."
            )
        self._desk.tell(Set(store, _as_bytes(contents)))

    def view(self, dtype: DTypeLike) -> Kept:
        """The same bytes as a flat array of another type, to pass to a kernel that declares them so."""
        _, element = checked_form((), dtype)
        if not element.itemsize or self.nbytes % element.itemsize or not element.base.isnative:
            raise ArgumentError(f"view: the resident's {self.nbytes:,} bytes are no whole number of native {element}.")
        view = Kept()
        view.shape, view.dtype = (self.nbytes // element.itemsize, *element.shape), element.base
        view.nbytes, view.base = self.nbytes, self
        return view

    def close(self) -> None:
        """Frees the memory, once the jobs submitted so far are done. Dropping the last reference does the same."""
        self._store = None
        self._remove()

    def store_in(self, pool: object, subject: str) -> Store:
        """For the pool's own use."""
        if pool is not self._desk.pool:
            raise ArgumentError(
                f"{subject}: the resident belongs to another pool. Use that pool's run, or pool.put(resident.get())."
            )
        if store := self._store:
            return store
        raise ArgumentError(f"{subject}: the resident has been closed.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A Resident never converts implicitly, since that would move it. Call its get().")

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Resident can't be copied or pickled. Call its get() for an array.")

    def __repr__(self) -> str:
        return f"<Resident {self.dtype} {self.shape}{'' if self._store else ', closed'}>"


def native_copy(array: ArrayLike, subject: str) -> NDArray[Any]:
    """A copy as a kernel sees it: in C order, and in the machine's byte order."""
    source = host_array(array, subject)
    return np.array(source, source.dtype.newbyteorder("="), order="C")


def _as_bytes(contents: NDArray[Any]) -> HostArray:
    return HostArray(contents.reshape(-1).view(np.uint8))

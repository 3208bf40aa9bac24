"""Host memory that workers can map: the staging ring and shared arrays are made of it.

Segments are cut from a few large, sparse memfds. So they have no name to leak, do not count against `/dev/shm`,
and thousands of them cost one descriptor. A segment goes back to the system when its last reference goes.
"""

from __future__ import annotations

import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast import mapping
from abreast.memfd import MemoryFile
from abreast.plan.arrays import Memory

MARGIN = mmap.PAGESIZE  # Around each segment, for kernels that over-read on purpose.
_FILE_BYTES = 1 << 34
_NO_RESERVE = 0x4000  # MAP_NORESERVE


class _File:
    def __init__(self, nbytes: int) -> None:
        self.handle = MemoryFile("abreast")
        self.handle.truncate(nbytes)
        self.free_from, self.nbytes = 0, nbytes
        self.seen_by_child = False


class _Files:
    """The files that a segment can still be cut from: one for arrays, and one that no forked child gets to see."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._all: weakref.WeakSet[_File] = weakref.WeakSet()
        self._inheritable: weakref.WeakSet[_File] = weakref.WeakSet()
        self._current: weakref.WeakValueDictionary[bool, _File] = weakref.WeakValueDictionary()
        os.register_at_fork(before=self._before_fork, after_in_parent=self._lock.release, after_in_child=self._in_child)

    def cut(self, nbytes: int, alignment: int, inheritable: bool) -> tuple[_File, int]:
        with self._lock:
            file = self._current.get(inheritable)
            if file is None or file.seen_by_child or file.free_from + alignment + nbytes > file.nbytes:
                file = self._current[inheritable] = _File(max(nbytes, _FILE_BYTES))
                self._all.add(file)
                if inheritable:
                    self._inheritable.add(file)
            file.free_from += -file.free_from % alignment + nbytes
            return file, file.free_from - nbytes

    def _before_fork(self) -> None:
        self._lock.acquire()
        for file in self._inheritable:
            file.seen_by_child = True

    def _in_child(self) -> None:
        for file in self._all:
            file.handle.close()
        self._current.clear()
        self._lock._at_fork_reinit()  # type: ignore[attr-defined]


_files = _Files()


class Segment:
    """`nbytes` of zeros, which start `MARGIN` bytes into a mapping of `extent` bytes."""

    def __init__(self, nbytes: int, *, inheritable: bool = False) -> None:
        # A memfd takes any size, and the process is killed later, when the pages are touched.
        if nbytes > (memory := os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE):
            raise MemoryError(f"{nbytes:,} bytes of shared memory are more than this machine has ({memory:,}).")
        self.nbytes = nbytes
        self.huge = mapping.HUGE_FROM <= nbytes <= os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE // 4
        page = mapping.HUGE_PAGE if self.huge else mmap.PAGESIZE
        self.extent = -(-(nbytes + 2 * MARGIN) // page) * page
        self.file, self.offset = _files.cut(self.extent, page, inheritable)
        self.origin = mapping.map_file(self.descriptor, self.offset, self.extent, self.huge)
        if not inheritable:
            mapping.advise(self.origin, self.extent, mmap.MADV_DONTFORK)
        elif self.huge:  # A slot is left for its worker to touch, which puts it near the device.
            mapping.make_huge(self.origin, self.extent)
        weakref.finalize(self, _free, self.file, self.origin, self.extent, inheritable).atexit = False
        self.on_retire: list[Callable[[Segment], None]] = []  # Each worker that maps it, and so keeps it alive.

    @property
    def descriptor(self) -> int:
        return self.file.handle.fileno()

    def lease(self) -> NDArray[np.uint8]:
        """The bytes. When this array and its views are gone, the workers are told to let go of the segment."""
        return np.asarray(_Lease(self))

    def _retire(self) -> None:
        while self.on_retire and not self.file.handle.closed:
            self.on_retire.pop()(self)


class _Lease:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        data = segment.origin + MARGIN, False
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (segment.nbytes,), "data": data}
        weakref.finalize(self, segment._retire).atexit = False


def _free(file: _File, origin: int, extent: int, inheritable: bool) -> None:
    inherited = file.handle.closed
    # A hole would also zero a forked child's array. Such pages go with their file.
    if not inherited and not file.seen_by_child:
        mapping.advise(origin, extent, mmap.MADV_REMOVE)
    if inheritable or not inherited:
        mapping.unmap(origin, extent)


def sparse_bytes(nbytes: int) -> NDArray[np.uint8]:
    """Private zeros that take memory only where they are touched, however large they are."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
    return np.frombuffer(mmap.mmap(-1, max(nbytes, 1), flags), np.uint8, nbytes)


def bases_of(array: NDArray[Any]) -> Iterator[object]:
    """What an array is a view of, what that is a view of, and so on."""
    base: Any = array.base
    while base is not None:
        yield base
        if type(base) is Memory:
            base = base.owners[0]
        else:
            base = base.obj if type(base) is memoryview else getattr(base, "base", None)


def segment_of(array: NDArray[Any]) -> Segment | None:
    """The segment that an array is a view of, unless this process only inherited it."""
    if array.base is not None:
        for base in bases_of(array):
            if type(base) is _Lease and not base.segment.file.handle.closed:
                return base.segment
    return None

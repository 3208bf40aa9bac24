"""Maps files into memory. Python's `mmap` would hold a descriptor for each mapping, and the usual limit is 1,024."""

import ctypes
import mmap
import os

from abreast.worker.backend import Refusal

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_HUGE_PAGES_FROM = 4 << 20


def map_file(descriptor: int, offset: int, nbytes: int) -> int:
    """The address of a new shared mapping. A descriptor of -1 gives fresh memory."""
    flags = mmap.MAP_SHARED | (mmap.MAP_ANONYMOUS if descriptor < 0 else 0)
    return _map(nbytes, flags, descriptor, offset)


def reserve(nbytes: int) -> int:
    """The address of fresh private memory, which costs nothing until it is touched."""
    address = _map(nbytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if nbytes >= _HUGE_PAGES_FROM:
        _libc.madvise(address, nbytes, mmap.MADV_HUGEPAGE)
    return address


def _map(nbytes: int, flags: int, descriptor: int, offset: int) -> int:
    address: int = _libc.mmap(None, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, offset)
    if address == -1:
        raise Refusal("memory", f"can't map {nbytes:,} bytes of host memory: {os.strerror(ctypes.get_errno())}")
    return address


def unmap(address: int, nbytes: int) -> None:
    _libc.munmap(address, nbytes)

"""Maps memory. Python's `mmap` would hold a descriptor for each mapping, and the usual limit is 1,024."""

import ctypes
import mmap
import os

HUGE_PAGE = 2 << 20
HUGE_FROM = 2 * HUGE_PAGE

_FIXED = 0x10  # MAP_FIXED
_COLLAPSE = 25  # MADV_COLLAPSE
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def map_file(descriptor: int, offset: int, nbytes: int, huge: bool = False) -> int:
    """The address of a new shared mapping. A descriptor of -1 gives fresh memory. Raises `MemoryError`.

    With `huge`, the offset and the size are whole huge pages, and the address is ready for `make_huge`.
    """
    flags = mmap.MAP_SHARED | (mmap.MAP_ANONYMOUS if descriptor < 0 else 0)
    if not huge:
        return _map(0, nbytes, flags, descriptor, offset)
    room = _map(0, nbytes + HUGE_PAGE, _PRIVATE, protection=0)
    address = room + HUGE_PAGE - room % HUGE_PAGE
    try:
        _map(address, nbytes, flags | _FIXED, descriptor, offset)
    except MemoryError:
        unmap(room, nbytes + HUGE_PAGE)
        raise
    unmap(room, address - room)
    unmap(address + nbytes, room + HUGE_PAGE - address)
    return address


def make_huge(address: int, nbytes: int) -> None:
    """Asks for huge pages, which shared memory does not get by itself. Linux 6.1 and later may oblige.

    All of the memory is then taken at once. That spares a fault for each small page, and many misses of the TLB.
    """
    for page in range(address, address + nbytes, HUGE_PAGE):
        ctypes.string_at(page, 1)  # The kernel passes over a stretch that has no page at all.
        if advise(page, HUGE_PAGE, _COLLAPSE):
            return


def reserve(nbytes: int) -> int:
    """The address of fresh private memory, which costs nothing until it is touched. Raises `MemoryError`."""
    address = _map(0, nbytes, _PRIVATE)
    if nbytes >= HUGE_FROM:
        advise(address, nbytes, mmap.MADV_HUGEPAGE)
    return address


def advise(address: int, nbytes: int, advice: int) -> int:
    return int(_libc.madvise(address, nbytes, advice))


def unmap(address: int, nbytes: int) -> None:
    _libc.munmap(address, nbytes)


def _map(
    address: int,
    nbytes: int,
    flags: int,
    descriptor: int = -1,
    offset: int = 0,
    protection: int = mmap.PROT_READ | mmap.PROT_WRITE,
) -> int:
    mapped: int = _libc.mmap(address, nbytes, protection, flags, descriptor, offset)
    if mapped == -1:
        raise MemoryError(f"can't map {nbytes:,} bytes of host memory: {os.strerror(ctypes.get_errno())}")
    return mapped

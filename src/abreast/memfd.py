"""Files that live in memory, have no name, and go with their last descriptor or mapping."""

import ctypes
import io
import os

_CLOSE_ON_EXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)  # conda's Python is built for a glibc too old to have `os.memfd_create`.


def create(label: str) -> int:
    descriptor: int = _libc.memfd_create(label.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class MemoryFile(io.FileIO):
    def __init__(self, label: str) -> None:
        super().__init__(create(label), "r+")

    def __del__(self) -> None:
        self.close()  # Being dropped is how one ends, so it is no cause for a warning.

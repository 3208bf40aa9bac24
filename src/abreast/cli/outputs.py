"""Output files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from abreast.cli.operands import Zeros
from abreast.errors import ArgumentError
from abreast.plan.arrays import Array
from abreast.plan.dtypes import DType


class Draft:
    """A file that takes `path`'s place when it is published.

    Until then it has no name, where the file system allows, so even a killed process leaves nothing behind.
    """

    def __init__(self, path: Path) -> None:
        self.path = Path(os.path.realpath(path))
        if not self.path.parent.is_dir() or (self.path.exists() and not self.path.is_file()):
            raise ArgumentError(f"Can't write {path}: name a regular file in a directory that exists.")
        self._hidden = self.path.with_name(f".abreast-{os.urandom(6).hex()}.partial")
        try:
            self._descriptor = os.open(self.path.parent, os.O_RDWR | os.O_TMPFILE, 0o666)
        except OSError:
            try:
                self._descriptor = os.open(self._hidden, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            except OSError as error:
                raise ArgumentError(f"Can't write {path}: {error.strerror}.") from None
        self.file = Path(f"/proc/self/fd/{self._descriptor}")

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Makes it a .npy file of zeros, and maps it."""
        needed, free = np.prod(shape, dtype=float) * dtype.itemsize, shutil.disk_usage(self.path.parent).free
        if needed > free:
            raise ArgumentError(f"{self.path} needs {needed:,.0f} bytes, but its disk has {free:,} free.")
        try:
            array = np.lib.format.open_memmap(self.file, "w+", dtype, shape)
        except ValueError as error:
            raise ArgumentError(f"Can't write {self.path}: {error}.") from None
        # A disk that filled up under a mapping would kill the process with SIGBUS.
        os.posix_fallocate(self._descriptor, 0, os.fstat(self._descriptor).st_size)
        return array

    def finish(self) -> None:
        """Does all that may fail or take long, so that several drafts can then be published together."""
        os.fsync(self._descriptor)
        if self.path.exists():
            shutil.copymode(self.path, self.file)
        if not self._hidden.exists():
            # Any `src_dir_fd` makes Python call linkat, which alone can follow /proc's link.
            os.link(self.file, self._hidden, src_dir_fd=self._descriptor)

    def publish(self) -> None:
        self._hidden.replace(self.path)

    def close(self) -> None:
        self._hidden.unlink(missing_ok=True)
        os.close(self._descriptor)


def make_arrays(values: dict[str, Any], drafts: dict[str, Draft]) -> Iterator[Any]:
    """The kernel's arguments, with each output replaced by its draft, filled as it is to start."""
    for name, value in values.items():
        if name not in drafts:
            yield np.zeros(value.shape, value.dtype) if isinstance(value, Zeros) else value
            continue
        array = drafts[name].zeros(value.shape, value.dtype)
        if not isinstance(value, Zeros):
            array[...] = value
        yield array

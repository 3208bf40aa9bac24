"""Output files that appear whole or not at all."""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path

import numpy as np

from abreast.errors import ArgumentError
from abreast.plan.arrays import Array
from abreast.plan.dtypes import DType

_FLUSH_SECONDS = 0.02


class Draft:
    """A file that takes a path's place when it is published.

    Until then it has no name, where the file system allows, so even a killed process leaves nothing behind.
    """

    def __init__(self, name: str) -> None:
        self._name, self.path = name, Path(os.path.realpath(name))
        is_special = os.path.exists(name) and not os.path.isfile(name)
        if is_special or not os.path.basename(name) or not self.path.parent.is_dir():
            raise ArgumentError(f"Can't write {name!r}: name a regular file in a directory that exists.")
        self._hidden = self.path.with_name(f".abreast-{os.urandom(6).hex()}.partial")
        with self._writing():
            try:
                self._descriptor = os.open(self.path.parent, os.O_RDWR | os.O_TMPFILE, 0o666)
            except OSError:
                self._descriptor = os.open(self._hidden, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        self._file = Path(f"/proc/self/fd/{self._descriptor}")

    def write(self, content: bytes) -> None:
        with self._writing():
            self._file.write_bytes(content)

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Makes it a .npy file of zeros, and maps it."""
        needed, free = prod(shape) * dtype.itemsize, shutil.disk_usage(self.path.parent).free
        if needed > free:
            raise ArgumentError(f"{self._name} needs {needed:,} bytes, but its disk has {free:,} free.")
        with self._writing():
            array = np.lib.format.open_memmap(self._file, "w+", dtype, shape)
            # A disk that filled up under a mapping would kill the process with SIGBUS.
            os.posix_fallocate(self._descriptor, 0, os.fstat(self._descriptor).st_size)
        return array

    def flush(self) -> None:
        with self._writing():
            os.fsync(self._descriptor)

    def finish(self) -> None:
        """Does all that may fail or take long."""
        self.flush()
        with self._writing():
            if self.path.exists():
                shutil.copymode(self.path, self._file)
            if not self._hidden.exists():
                # Any `src_dir_fd` makes Python call linkat, which alone can follow /proc's link.
                os.link(self._file, self._hidden, src_dir_fd=self._descriptor)

    def take_place(self) -> None:
        with self._writing():
            self._hidden.replace(self.path)

    def close(self) -> None:
        self._hidden.unlink(missing_ok=True)
        os.close(self._descriptor)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The system's own message would name a file that the user has never heard of."""
        try:
            yield
        except (OSError, ValueError) as error:
            raise ArgumentError(f"Can't write {self._name}: {getattr(error, 'strerror', None) or error}.") from None


class Drafts(ExitStack):
    """One command's outputs. Those that are not published when it is left are dropped."""

    def __init__(self) -> None:
        super().__init__()
        self._paths: set[Path] = set()

    def start(self, name: str, inputs: Iterable[Path]) -> Draft:
        """`inputs` are the files that it must not replace."""
        draft = Draft(name)
        self.callback(draft.close)
        if draft.path in self._paths:
            raise ArgumentError(f"Two outputs would both be saved as {name}. Give each its own path.")
        if any(draft.path == each.resolve() for each in inputs):
            raise ArgumentError(f"Writing {name} would replace an input. Name another path.")
        self._paths.add(draft.path)
        return draft


@contextmanager
def flushing(drafts: Sequence[Draft]) -> Iterator[None]:
    """Keeps the disk busy with what has been written so far, so that `publish` has little to wait for."""
    done = threading.Event()

    def keep_flushing() -> None:
        while not done.wait(_FLUSH_SECONDS):
            for draft in drafts:
                draft.flush()

    with ThreadPoolExecutor(1) as thread:
        flushed = thread.submit(keep_flushing)
        try:
            yield
        finally:
            done.set()
    flushed.result()  # Linux reports a failed write only once.


def publish(*drafts: Draft) -> None:
    """None appears until all are safely on the disk."""
    for draft in drafts:
        draft.finish()
    for draft in drafts:
        draft.take_place()

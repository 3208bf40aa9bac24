"""The threads that run kernels and copies on the host, one for each core. Their loops are in `team.cl`.

The calling thread *leads*: it starts on the tasks at once, and wakes the *helpers* only when it sees that enough work
is left. In case it is held up by one slow task, a *watcher* wakes them a millisecond later. No thread spins when idle,
and none but the leader ever wants the GIL.
"""

import ctypes
import os
import struct
import threading
import time
from ctypes import CFUNCTYPE, c_char_p, c_int, c_int64, c_void_p
from itertools import chain
from math import prod
from pathlib import Path

from abreast.compiler.frame import round_up
from abreast.compiler.targets.host import build
from abreast.compiler.targets.host.machine import Library
from abreast.worker import pages

_TEAM_BYTES = 4096
_COPY_GRAIN = 64 << 10
_KEPT_SCRATCH = 16 << 20  # for each thread
_MARGIN = 64 << 10  # around each thread's scratch, since kernels read a little beyond their tiles and get away with it


class Shared(ctypes.Structure):
    """The first fields of `Team` in `team.cl`."""

    _fields_ = (
        ("code", c_int),
        ("detail", c_int64),
        ("position", c_int64 * 3),
        ("scratch", c_void_p),
        ("scratch_stride", c_int64),
        *((name, c_int) for name in ("helpers", "bell", "farewell", "alarm")),
    )


class Team:
    """It lasts as long as the process."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._library = Library(build.support(Path(__file__).with_suffix(".cl")))
        self._address = pages.reserve(_TEAM_BYTES)
        self.shared = Shared.from_address(self._address)
        self._lead = CFUNCTYPE(c_int, c_void_p, c_void_p, c_char_p, c_int64, c_int64)(self._library.address("lead"))
        self._copy = self._library.address("copy")
        self._scratch_bytes = 0
        self._scratch: tuple[int, int] | None = None
        self._resize_scratch(0)
        if size > 1:
            self.shared.helpers = size - 1
            self.shared.bell = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
            self.shared.farewell = os.eventfd(0)
            self.shared.alarm = ctypes.CDLL(None, use_errno=True).timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
            if self.shared.alarm < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            for member, role in enumerate(["watch", *["help"] * (size - 1)]):
                loop = CFUNCTYPE(None, c_void_p, c_int)(self._library.address(role))
                threading.Thread(target=loop, args=(self._address, member), name=role, daemon=True).start()

    def run(self, function: int, argument: bytes, tasks: int, grain: int, scratch_bytes: int) -> int:
        """Calls a `Function` of `team.cl` for all the tasks. Returns the first fault's code, or 0."""
        if scratch_bytes > self._scratch_bytes or self._scratch_bytes > max(scratch_bytes, _KEPT_SCRATCH):
            self._resize_scratch(scratch_bytes)
        code: int = self._lead(self._address, function, argument, tasks, grain)
        return code

    def copy(self, source: int, target: int, width: int, axes: tuple[tuple[int, int, int], ...]) -> None:
        if not axes and width <= _COPY_GRAIN:
            ctypes.memmove(target, source, width)
            return
        axes = axes or ((1, 0, 0),)
        argument = struct.pack(f"={4 + 3 * len(axes)}q", source, target, width, len(axes), *chain(*reversed(axes)))
        self._lead(self._address, self._copy, argument, width * prod(count for count, _, _ in axes), _COPY_GRAIN)

    def _resize_scratch(self, nbytes: int) -> None:
        stride = round_up(nbytes, _MARGIN) + 2 * _MARGIN
        address = pages.reserve(stride * self.size)
        if self._scratch is not None:
            pages.unmap(*self._scratch)
        self._scratch, self._scratch_bytes = (address, stride * self.size), nbytes
        self.shared.scratch, self.shared.scratch_stride = address + _MARGIN, stride

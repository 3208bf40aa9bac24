"""Tells a frozen worker from one that is only busy, which still beats or is at least given CPU time."""

from __future__ import annotations

from math import inf
from pathlib import Path
from time import monotonic

WATCH_SECONDS = 0.25
_FROZEN_SECONDS = 2.0  # without a heartbeat or any CPU time
_SILENT_SECONDS = 60.0  # without a heartbeat, however busy it looks
_COMPILE_SECONDS = 120.0
_QUEUED_COMPILE_SECONDS = 5.0  # behind an unanswered batch, which may be hung and keep it from ever starting
_LATE_COMPILE_SECONDS = 20.0


class Vitals:
    """`oldest` is always the process's first unanswered batch."""

    def __init__(self, pid: int, backend: str) -> None:
        self.heard = self._ran = monotonic()
        self.loads: dict[int, float] = {}  # when each unanswered one was sent, by its batch
        self._pid, self._backend = pid, backend
        self._cpu_ticks = 0
        self._oldest: tuple[int | None, float] = None, 0.0  # and since when
        self._loaded = self._compiling_until = -inf

    def note_load(self, batch: int) -> None:
        self.loads[batch] = self._loaded = monotonic()

    def is_compiling(self, oldest: int | None) -> bool:
        # The oldest load decides, so that new ones can't cover up a hang for ever.
        batch, sent = next(iter(self.loads.items()), (None, -inf))
        patience = _COMPILE_SECONDS if batch == oldest else _QUEUED_COMPILE_SECONDS
        return monotonic() < max(sent + patience, self._compiling_until)

    def is_frozen(self, oldest: int | None, opening: bool) -> bool:
        """To be asked every `WATCH_SECONDS`."""
        now = monotonic()
        if oldest != self._oldest[0]:
            self._oldest = oldest, now
        elif self._may_compile_in_launch(now) or now - self.heard > 2 * WATCH_SECONDS:
            self._look_at_cpu(now, opening)
        return now - max(self.heard, self._ran) > _FROZEN_SECONDS or now - self.heard > _SILENT_SECONDS

    def _look_at_cpu(self, now: float, opening: bool) -> None:
        try:
            fields = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:  # Out of descriptors, say, which is no evidence against the worker.
            self._ran = now
            return
        before, self._cpu_ticks = self._cpu_ticks, int(fields[11]) + int(fields[12])
        waits_for_core_or_disk, waits_for_driver = fields[0] in b"RD", fields[0] == b"S" and opening
        if self._cpu_ticks > before or waits_for_core_or_disk or waits_for_driver:
            self._ran = now
        if self._cpu_ticks > before + 1 and self._may_compile_in_launch(now):  # Mere polling earns the odd tick.
            self._compiling_until = now + 4 * WATCH_SECONDS

    def _may_compile_in_launch(self, now: float) -> bool:
        """The cpu back end does so in a kernel's first launches, and PoCL for each new local size."""
        since = {"cpu": self._loaded, "opencl": self._oldest[1]}.get(self._backend, -inf)
        return now - since < _LATE_COMPILE_SECONDS

"""Progress bars on stderr: one line for each running job, coloured by the devices that did the work."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from itertools import accumulate, cycle
from typing import TYPE_CHECKING

from abreast.display import units

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

    from abreast.report import Share

COLOURS = ("green", "blue", "magenta", "yellow", "cyan", "red")
_CELLS = 24
_REDRAW_SECONDS = 0.1


def share_bar(parts: Sequence[int], total: int, cells: int = _CELLS) -> Text:
    """A bar with a stretch of its own colour for each part."""
    from rich.text import Text

    bar = Text()
    for reached, colour in zip(accumulate(parts), cycle(COLOURS), strict=False):
        bar.append("━" * (min(cells, round(cells * reached / (total or 1))) - len(bar)), colour)
    return bar.append("─" * (cells - len(bar)), "dim")


class Bar:
    """One job's line. Any thread may call it. Where stderr is no terminal, only its last state is printed."""

    def __init__(self, kernel_name: str, total_items: int) -> None:
        self._name, self._total, self._started = kernel_name, total_items, time.monotonic()
        self._done = 0
        self._shares: list[tuple[str, int]] = []
        _screen.add(self)

    def update(self, done: int, shares: Sequence[Share]) -> None:
        self._done, self._shares = done, [(share.device, share.items) for share in shares]
        _screen.redraw()

    def close(self) -> None:
        _screen.remove(self)

    def line(self) -> Text:
        from rich.text import Text

        done, total, shares = self._done, self._total, self._shares
        line = Text.assemble((self._name, "bold"), " ", share_bar([items for _, items in shares], total), no_wrap=True)
        line.append(f" {units.percent(done, total):>4} of {units.count(total)}")
        for (device, items), colour in zip(shares, cycle(COLOURS), strict=False):
            line.append(f"  {device} {units.percent(items, done)}", colour)
        return line.append(f"  {time.monotonic() - self._started:.1f} s", "dim")


class _Screen:
    """A terminal has one live region, so all bars share it. It has no thread, and leaves stdout alone."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._bars: list[Bar] = []
        self._live: Live | None = None
        self._drawn = 0.0

    def add(self, bar: Bar) -> None:
        from rich.console import Console
        from rich.live import Live

        with self._lock:
            self._bars.append(bar)
            if self._live is None:
                console = Console(stderr=True)
                self._live = Live(
                    console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
                )
                if console.is_terminal or console.is_jupyter:
                    self._live.start()
                    console.show_cursor()  # a program that is killed can't bring it back
            self._draw()

    def redraw(self) -> None:
        with self._lock:
            if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
                self._draw()

    def remove(self, bar: Bar) -> None:
        with self._lock:
            if self._live is None or bar not in self._bars:
                return
            live = self._live
            self._bars.remove(bar)
            self._draw()
            if not self._bars:
                self._live = None
                live.stop()
            if not live.console.is_terminal and not live.console.is_jupyter:
                live.console.print(bar.line(), soft_wrap=True)

    def _draw(self) -> None:
        from rich.console import Group

        if self._live is not None and self._live.is_started:
            self._live.update(Group(*(bar.line() for bar in self._bars)), refresh=True)
        self._drawn = time.monotonic()


_screen = _Screen()

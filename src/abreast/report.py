"""What happened in a job."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from abreast.display.bottleneck import Bottleneck

Strategy = Literal["split", "merge", "single"]
Activity = Literal["load", "stage", "upload", "kernel", "download", "commit", "check"]
IncidentKind = Literal["crash", "hang", "wrong", "disagreement"]


class Span(NamedTuple):
    """A stretch of one activity, on `time.monotonic`. The host's copies are `"stage"` and `"commit"`."""

    activity: Activity
    start: float
    end: float


@dataclass(slots=True)
class Share:
    """One worker's part of a job. `items` and `chunks` count what was committed."""

    device: str
    items: int = 0
    chunks: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    busy_seconds: float = 0.0
    spans: list[Span] = field(default_factory=list, repr=False)


@dataclass(slots=True)
class Incident:
    """A device's fault, or two devices' disagreement."""

    device: str
    kind: IncidentKind
    message: str
    time: float = field(default=0.0, repr=False)
    share: int = field(default=0, repr=False)  # its worker's place in the report's `shares`
    write_bundle: Callable[[str | os.PathLike[str]], None] | None = field(default=None, repr=False, compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a bundle for `abreast replay`. It holds the source and the failing chunk's data."""
        assert self.write_bundle is not None
        self.write_bundle(path)


@dataclass(slots=True)
class Report:
    """How a job was cut, who did what, and what went wrong. It prints as a table."""

    kernel: str
    strategy: Strategy
    reason: str
    local_size: tuple[int, ...]
    shares: list[Share]
    started: float = field(default=0.0, repr=False)
    seconds: float = 0.0
    retries: int = 0
    checks: int = 0
    incidents: list[Incident] = field(default_factory=list)

    @property
    def bottleneck(self) -> Bottleneck:
        """What limited the job, and what would help."""
        from abreast.display.bottleneck import find_bottleneck

        return find_bottleneck(self)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the job's timeline: Chrome's trace format for `.json`, a self-contained page for `.html`."""
        from abreast.display.trace import save_trace

        save_trace(self, path)

    def __str__(self) -> str:
        from abreast.display.summary import as_text

        return as_text(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from abreast.display.summary import as_html

        return as_html(self)

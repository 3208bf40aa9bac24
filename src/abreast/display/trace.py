"""A job's timeline as a file, and Chrome's trace format for it."""

from __future__ import annotations

import heapq
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abreast.display import summary
from abreast.display.page import ACTIVITIES, as_page
from abreast.errors import ArgumentError

if TYPE_CHECKING:
    from abreast.report import Report, Span


def trace_format(path: str | os.PathLike[str]) -> Callable[[Report], bytes]:
    """What draws a trace that is to have this name."""
    match Path(path).suffix.lower():
        case ".json":
            return as_chrome_trace
        case ".html":
            return as_page
    raise ArgumentError(f"A trace's name must end in .json (for Perfetto) or .html (a page), unlike {os.fspath(path)}.")


def save_trace(report: Report, path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes(trace_format(path)(report))


def as_chrome_trace(report: Report) -> bytes:
    """A process for each worker, and threads for each activity."""

    def microseconds(time: float) -> float:
        return round((time - report.started) * 1e6, 3)

    events: list[dict[str, Any]] = []
    for pid, (name, share) in enumerate(zip(summary.worker_names(report), report.shares, strict=True), 1):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
        tid = 0
        for activity in ACTIVITIES:
            for track in _tracks([span for span in share.spans if span.activity == activity]):
                tid += 1
                place = {"pid": pid, "tid": tid}
                events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": activity}})
                for span in track:
                    start = microseconds(span.start)
                    length = round(microseconds(span.end) - start, 3)
                    events.append({"ph": "X", "name": activity, "cat": activity, **place, "ts": start, "dur": length})
    for incident in report.incidents:
        place = {"pid": incident.share + 1, "tid": 0}
        details = {"device": incident.device, "message": incident.message}
        mark = {"ph": "i", "s": "p", "name": incident.kind, "cat": "incident", "ts": microseconds(incident.time)}
        events.append({**mark, **place, "args": details})
    about = {"kernel": report.kernel, "strategy": report.strategy, "reason": report.reason}
    trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}
    return json.dumps(trace, separators=(",", ":")).encode()


def _tracks(spans: list[Span]) -> Iterator[list[Span]]:
    """The fewest tracks on which no spans overlap, since viewers drop events that overlap on one thread."""
    tracks: list[tuple[float, int, list[Span]]] = []  # a heap, by the time at which each is free again
    for span in sorted(spans):
        _, number, track = heapq.heappop(tracks) if tracks and tracks[0][0] <= span.start else (0, len(tracks), [])
        track.append(span)
        heapq.heappush(tracks, (span.end, number, track))
    return (track for _, _, track in sorted(tracks, key=lambda entry: entry[1]))

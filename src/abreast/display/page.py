"""A job's timeline as one HTML page. Users' text is escaped here; the page's script is given only numbers."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from abreast.display import summary, units
from abreast.display.bottleneck import covered

if TYPE_CHECKING:
    from abreast.report import Activity, Report, Span

ACTIVITIES: dict[Activity, str] = {
    "load": "compiling and loading the kernel",
    "stage": "the host copies inputs into the staging ring",
    "upload": "inputs go to the device",
    "kernel": "the kernel runs",
    "download": "outputs come back from the device",
    "check": "self-tests, known answers and second opinions",
    "commit": "the host copies checked outputs into your arrays",
}
_TICKS = 1_000_000  # in the whole timeline
_MOST_BARS = 20_000  # Past this many, the narrowest gaps are closed, which keeps the page near 200 KB.


def as_page(report: Report) -> bytes:
    spans = [span for share in report.shares for span in share.spans]
    times = [report.started, report.started + report.seconds, *(incident.time for incident in report.incidents)]
    times += [time for span in spans for time in (span.start, span.end)]
    timeline = _Timeline(min(times), max(times) - min(times) or 1e-6, min(1.0, _MOST_BARS / (len(spans) or 1)))
    lanes = (timeline.lane(report, index, name) for index, name in enumerate(summary.worker_names(report)))
    incidents = "".join(
        f"<li>{escape(summary.describe(incident))} "
        f"<small>at {units.duration(incident.time - timeline.start)}</small></li>"
        for incident in report.incidents
    )
    here = Path(__file__)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{escape(report.kernel)}: an abreast trace</title>
<style>{here.with_suffix(".css").read_text("utf-8")}</style>
<h1>{escape(report.kernel)} <small>{escape(summary.headline(report))}</small></h1>
{"".join(f"<p>{escape(note)}</p>" for note in summary.notes(report))}
<main data-seconds="{timeline.seconds}" data-ticks="{_TICKS}">
<div class="row"><span></span><canvas id="ruler"></canvas><small>busy</small></div>
{"".join(lanes)}
</main>
<ol>{incidents}</ol>
<footer>Scroll over a lane to zoom, drag to pan, double-click to see it all.</footer>
<div id="tip" hidden></div>
<script>{here.with_suffix(".js").read_text("utf-8")}</script>
</html>
""".encode(errors="backslashreplace")  # a file name may hold bytes that are no text


class _Timeline:
    """`seconds` from `start` on, drawn with as many bars as `detail` times the number of spans."""

    def __init__(self, start: float, seconds: float, detail: float) -> None:
        self.start, self.seconds, self._detail = start, seconds, detail

    def lane(self, report: Report, index: int, name: str) -> str:
        share = report.shares[index]
        facts = (
            f"{units.percent(share.items, sum(each.items for each in report.shares))} of the work in "
            f"{units.plural(share.chunks, 'chunk')}, {units.size(share.bytes_in)} in, {units.size(share.bytes_out)} out"
        )
        rows = []
        for activity, meaning in ACTIVITIES.items():
            if spans := [span for span in share.spans if span.activity == activity]:
                rows.append(
                    f'<div class="row {activity}"><span title="{meaning}">{activity}</span>'
                    f'<canvas data-bars="{" ".join(map(str, self._bars(spans)))}"></canvas>'
                    f"<small>{units.percent(covered(spans), self.seconds)}</small></div>\n"
                )
        marks = "".join(
            f'<mark data-tick="{self._tick(incident.time)}" title="{escape(incident.message)}">'
            f"<b>{number}. {escape(incident.kind)}</b></mark>"
            for number, incident in enumerate(report.incidents, 1)
            if incident.share == index
        )
        if marks:
            rows.append(f'<div class="row"><span>incidents</span><div class="marks">{marks}</div></div>\n')
        return f"<section><h2>{escape(name)} <small>{facts}</small></h2>\n{''.join(rows)}</section>\n"

    def _tick(self, time: float) -> int:
        return round((time - self.start) / self.seconds * _TICKS)

    def _bars(self, spans: list[Span]) -> Iterator[int]:
        """Each bar's distance from the start of the one before, and its length."""
        bars = sorted((self._tick(span.start), self._tick(span.end)) for span in spans)
        if self._detail < 1:
            bars = _closed_up(bars, max(1, round(len(bars) * self._detail)))
        before = 0
        for start, end in bars:
            yield from (start - before, end - start)
            before = start


def _closed_up(bars: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    """Joins sorted bars across all but the widest gaps."""
    gaps, reached = [], bars[0][1]
    for start, end in bars:
        if start > reached:
            gaps.append((reached, start))
        reached = max(reached, end)
    # Ties are broken all along the timeline, so that no stretch of it looks busier than it was.
    kept = sorted(sorted(gaps, key=lambda gap: (gap[0] - gap[1], hash(gap)))[: most - 1])
    return list(zip([bars[0][0], *(end for _, end in kept)], [*(start for start, _ in kept), reached], strict=True))

"""A report as a short table, in text and in HTML."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from abreast.display import units
from abreast.display.bottleneck import find_bottleneck
from abreast.display.tables import aligned

if TYPE_CHECKING:
    from abreast.report import Incident, Report

_COLUMNS = ("device", "share", "items", "chunks", "in", "out", "busy")


def headline(report: Report) -> str:
    """What follows the kernel's name."""
    items = sum(share.items for share in report.shares)
    facts = [
        f"{units.plural(items, 'work-item')} in {units.duration(report.seconds)}",
        report.strategy,
        f"local size {'x'.join(map(str, report.local_size))}",
        units.plural(report.checks, "check"),
    ]
    if report.retries:
        facts.append(units.plural(report.retries, "retry", "retries"))
    return ", ".join(facts)


def worker_names(report: Report) -> list[str]:
    """Each share's device, numbered where it has several workers."""
    devices = [share.device for share in report.shares]
    return [
        f"{device} #{devices[: index + 1].count(device)}" if devices.count(device) > 1 else device
        for index, device in enumerate(devices)
    ]


def describe(incident: Incident) -> str:
    return f"Incident ({incident.kind}): {incident.message}"


def notes(report: Report) -> list[str]:
    """Why the job was not simply split, and what limited it."""
    reason = [f"Why {report.strategy}: {report.reason}"] if report.strategy != "split" else []
    return [*reason, str(find_bottleneck(report))]


def _rows(report: Report) -> list[tuple[str, ...]]:
    items = sum(share.items for share in report.shares)
    return [
        (
            name,
            units.percent(share.items, items),
            f"{share.items:,}",
            f"{share.chunks:,}",
            units.size(share.bytes_in),
            units.size(share.bytes_out),
            units.duration(share.busy_seconds),
        )
        for name, share in zip(worker_names(report), report.shares, strict=True)
    ]


def as_text(report: Report) -> str:
    table = [f"  {line}" for line in aligned([_COLUMNS, *_rows(report)])]
    return "\n".join([f"{report.kernel}: {headline(report)}", *table, *map(describe, report.incidents), *notes(report)])


def as_html(report: Report) -> str:
    """A fragment that takes its fonts and colours from the page around it."""

    def row(tag: str, cells: tuple[str, ...]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return "".join(
        [
            # Notebooks would otherwise read what lies between two dollar signs as mathematics.
            '<div class="tex2jax_ignore mathjax_ignore">',
            f"<p><b>{escape(report.kernel)}</b>: {escape(headline(report))}</p>",
            f"<table><thead>{row('th', _COLUMNS)}</thead><tbody>",
            *(row("td", cells) for cells in _rows(report)),
            "</tbody></table>",
            *(f'<p style="color: #d6403a">{escape(describe(incident))}</p>' for incident in report.incidents),
            *(f"<p>{escape(note)}</p>" for note in notes(report)),
            "</div>",
        ]
    )

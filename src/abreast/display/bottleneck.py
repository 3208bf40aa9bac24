"""What limited a job, judged from its spans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from abreast.display import units

if TYPE_CHECKING:
    from abreast.report import Activity, Report, Share, Span

Kind = Literal["link", "host copies", "kernel", "launch cost", "checks", "incidents"]

# A copy or kernel that is over this soon spent its time on being started.
_LATENCY = 200e-6
_SLOWEST_LINK, _FASTEST_LINK = 10e9, 1e12  # bytes a second
_KINDS: dict[Activity, Kind] = {
    "load": "launch cost",
    "stage": "host copies",
    "upload": "link",
    "kernel": "kernel",
    "download": "link",
    "commit": "host copies",
    "check": "checks",
}


class Bottleneck(NamedTuple):
    """The thing that was under way for the longest part of a job: `fraction` of its time."""

    kind: Kind
    fraction: float
    advice: str

    def __str__(self) -> str:
        article = "the " if self.kind in ("link", "kernel") else ""
        return f"Limited by {article}{self.kind} ({units.percent(self.fraction, 1)} of the time). {self.advice}"


def covered(spans: Iterable[Span]) -> float:
    """The seconds during which at least one of these was under way."""
    seconds, reached = 0.0, float("-inf")
    for start, end in sorted((span.start, span.end) for span in spans):
        if end > reached:
            seconds += end - max(start, reached)
            reached = end
    return seconds


def _seconds_of(share: Share) -> dict[Kind, float]:
    def spent(*kinds: Kind) -> float:
        return covered(span for span in share.spans if _KINDS[span.activity] in kinds)

    seconds = {kind: spent(kind) for kind in _KINDS.values()}
    moved = share.bytes_in + share.bytes_out
    was_copied = moved <= _FASTEST_LINK * seconds["link"]
    if share.device.endswith("cpu"):
        seconds["host copies"], seconds["link"] = spent("host copies", "link"), 0
    elif "cuda" in share.device and not was_copied and moved > _SLOWEST_LINK * seconds["kernel"]:
        # The kernel reached these bytes in host memory, and as fast as a link goes.
        seconds["link"], seconds["kernel"] = spent("link", "kernel"), 0
    return seconds


def find_bottleneck(report: Report) -> Bottleneck:
    # A device counts by the work that it did: the limit of one that did a hundredth is not the job's.
    items = sum(share.items for share in report.shares)
    seconds: dict[Kind, float] = defaultdict(float)
    for share in report.shares:
        for kind, spent in _seconds_of(share).items():
            seconds[kind] += spent * (share.items / items if items else 1 / len(report.shares))
    everything = [span for share in report.shares for span in share.spans]
    seconds["incidents" if report.incidents else "launch cost"] += max(0.0, report.seconds - covered(everything))

    kind = max(seconds, key=seconds.__getitem__)
    if seconds[kind] < _LATENCY:
        kind, seconds["launch cost"] = "launch cost", report.seconds
    fraction = min(1.0, seconds[kind] / report.seconds) if report.seconds else 1.0
    loading = covered(span for span in everything if span.activity == "load")
    return Bottleneck(kind, fraction, _advice(report, kind, loading > seconds[kind] / 2))


def _advice(report: Report, kind: Kind, was_loading: bool) -> str:
    match kind:
        case "link":
            return "Keep arrays on the devices between launches (pool.put), or use narrower types."
        case "host copies":
            return "Use abreast.empty or share for inputs and outputs, and pool.put for arrays updated in place."
        case "kernel" if report.strategy == "single" and len(report.shares) > 1:
            return "It ran on one device; a kernel that can be split would use them all."
        case "kernel":
            return "Only a faster kernel or more devices would help."
        case "launch cost" if was_loading:
            return "Most of that was compiling and loading the kernel, which the next launch skips."
        case "launch cost":
            return "Give each launch more work, or overlap launches with submit."
        case "checks":
            return 'They cost least with verify="sample" and larger jobs.'
        case "incidents":
            return "`abreast doctor` tests each device."

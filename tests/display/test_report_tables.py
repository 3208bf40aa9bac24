import html
from xml.etree import ElementTree

import pytest

from abreast.display import units
from abreast.report import Incident, Report, Share, Span


def test_a_report_prints_as_a_short_table(report, hostile):
    assert str(report).splitlines() == [
        "saxpy: 4,000 work-items in 1 s, merge, local size 16x4, 4 checks, 1 retry",
        "  device  share  items  chunks     in    out     busy",
        "  cuda:0    75%  3,000       3  3 MiB  1 MiB   900 ms",
        "  cpu #1    25%  1,000       1  2 KiB  100 B  12.5 ms",
        "  cpu #2     0%      0       0    0 B    0 B      0 s",
        f"Incident (crash): killed at {hostile}:3",
        f"Why merge: y is scattered at {hostile}:3",
        f"Limited by the link (75% of the time). {report.bottleneck.advice}",
    ]


def test_a_notebook_gets_a_table_in_which_text_stays_text(report, hostile):
    fragment = ElementTree.fromstring(report._repr_html_())
    assert [row[0].text for row in fragment.iter("tr")] == ["device", "cuda:0", "cpu #1", "cpu #2"]
    assert not list(fragment.iter("img"))
    assert html.unescape(report._repr_html_()).count(hostile) == 2


def one_device(*spans, device="cuda:0", seconds=1.0, moved=0, **fields):
    share = Share(device, 10, 1, moved, spans=[Span(*span) for span in spans])
    return Report("k", "split", "", (1,), [share], seconds=seconds, **fields)


@pytest.mark.parametrize(
    ("report", "kind", "advice"),
    [
        (one_device(("upload", 0, 0.5), ("download", 0.4, 0.9), ("kernel", 0, 0.6)), "link", "pool.put"),
        (one_device(("upload", 0, 0.9), ("kernel", 0, 0.6), device="cpu"), "host copies", "abreast.empty"),
        (one_device(("stage", 0, 0.9), ("upload", 0.5, 1)), "host copies", "abreast.empty"),
        (one_device(*[("stage", 0, 0.3)] * 16, ("kernel", 0.1, 1)), "kernel", "faster kernel"),
        (one_device(("kernel", 0, 1), moved=50e9), "link", "pool.put"),
        (one_device(("kernel", 0, 1), moved=1e9), "kernel", "faster kernel"),
        (one_device(("kernel", 0, 1), ("upload", 0, 0.4), moved=20e9), "kernel", "faster kernel"),
        (one_device(("load", 0, 0.8), ("kernel", 0.8, 1)), "launch cost", "compiling"),
        (one_device(("kernel", 0.8, 1)), "launch cost", "more work"),
        (one_device(("kernel", 0, 90e-6), seconds=100e-6), "launch cost", "more work"),
        (one_device(seconds=0), "launch cost", "more work"),
        (one_device(("check", 0, 0.7), ("kernel", 0.7, 1)), "checks", "sample"),
        (one_device(("kernel", 0.9, 1), incidents=[Incident("cuda:0", "hang", "")]), "incidents", "doctor"),
    ],
)
def test_what_limited_a_job(report, kind, advice):
    assert report.bottleneck.kind == kind
    assert advice in report.bottleneck.advice


def test_a_device_that_did_little_does_not_decide():
    report = one_device(("upload", 0, 0.8))
    report.shares.append(Share("cpu", 1, 1, spans=[Span("kernel", 0, 1)]))
    assert report.bottleneck.kind == "link"


def test_rounding_never_changes_the_unit_or_hides_a_share():
    assert [units.duration(s) for s in (0.99996, 0.00099996, 2e-5, 125)] == ["1 s", "1 ms", "20 us", "2 min 5 s"]
    assert [units.size(n) for n in (999, 1023, 3 << 30)] == ["999 B", "0.999 KiB", "3 GiB"]
    assert [units.percent(n, 1000) for n in (0, 1, 999, 1000)] == ["0%", "<1%", ">99%", "100%"]

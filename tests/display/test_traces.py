import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise

import pytest

from abreast.errors import ArgumentError
from abreast.report import Report, Share, Span

# Appended to a page, this notes how much of each row is painted, before and after zooming in on its start.
PROBE = """<script>
function painted(name) {
  for (const canvas of document.querySelectorAll("canvas[data-bars]")) {
    const pixels = canvas.getContext("2d").getImageData(0, canvas.height / 2, canvas.width, 1).data;
    canvas.dataset[name] = pixels.filter((value, i) => i % 4 == 3 && value > 150).length / canvas.width;
  }
}
painted("whole");
document.querySelector("canvas[data-bars]").dispatchEvent(new WheelEvent("wheel", {deltaY: -2000}));
painted("zoomed");
</script>"""


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = defaultdict(list), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags[tag].append(dict(attributes))

    def handle_data(self, data):
        self.text += data


def in_chromium(path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={path.parent / 'profile'}"]
    return Page(subprocess.run([*command, path.as_uri()], capture_output=True, text=True, check=True).stdout)


def test_chrome_trace_holds_every_span_and_none_overlap_on_a_thread(report, hostile, tmp_path):
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert names == {1: "cuda:0", 2: "cpu #1", 3: "cpu #2"}
    threads = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            threads[event["pid"], event["tid"], event["name"]].append((event["ts"], event["ts"] + event["dur"]))
    assert sum(map(len, threads.values())) == 8
    assert threads[2, 1, "kernel"] == [(200_000, 700_000)]
    assert sum(name == "stage" for _, _, name in threads) == 2
    assert all(first[1] <= second[0] for spans in threads.values() for first, second in pairwise(spans))
    (incident,) = (event for event in events if event["ph"] == "i")
    assert (incident["pid"], incident["ts"], incident["args"]["message"]) == (3, 500_000, f"killed at {hostile}:3")


def test_the_page_draws_and_zooms_and_text_stays_text(report, hostile, tmp_path):
    path = tmp_path / "<b>trace & co.html"
    report.save_trace(path)
    path.write_text(path.read_text("utf-8") + PROBE, "utf-8")
    page = in_chromium(path)
    assert "img" not in page.tags
    assert not [each for tags in page.tags.values() for each in tags if {"src", "href"} & set(each)]
    assert page.text.count(hostile) == 2
    assert "saxpy: an abreast trace" in page.text
    assert len(page.tags["section"]) == 3
    rows = page.tags["canvas"][1:]
    assert [float(row["data-whole"]) for row in rows] == pytest.approx([0.4, 0.9, 0.1, 0.1, 0.01, 0.5], abs=0.03)
    assert [float(row["data-zoomed"]) for row in rows] == pytest.approx([1, 1, 0, 0, 0, 0], abs=0.03)
    (mark,) = page.tags["mark"]
    assert (mark["data-tick"], mark["title"]) == ("500000", f"killed at {hostile}:3")


def test_a_page_of_very_many_spans_is_small_and_keeps_its_long_gap(tmp_path):
    spans = [Span("kernel", start, start + 0.5) for start in range(120_000) if not 50_000 <= start < 70_000]
    Report("k", "split", "", (1,), [Share("cpu", 1, 1, spans=spans)], seconds=120_000).save_trace(tmp_path / "t.html")
    assert (tmp_path / "t.html").stat().st_size < 250_000
    numbers = list(map(int, re.search(r'data-bars="(.*?)"', (tmp_path / "t.html").read_text("utf-8"))[1].split()))
    gaps = [step - length for length, step in zip(numbers[1::2], numbers[2::2], strict=False)]
    assert max(gaps) == pytest.approx(1e6 / 6, abs=10)


@pytest.mark.parametrize("name", ["t.html", "t.JSON"])
def test_an_empty_job_and_an_undecodable_file_name_are_drawn(name, tmp_path):
    Report("k", "single", os.fsdecode(b"caf\xe9.cl:1"), (1,), [Share("cpu")]).save_trace(tmp_path / name)
    assert r"caf\udce9.cl:1" in (tmp_path / name).read_text("utf-8")


def test_another_suffix_is_refused(report, tmp_path):
    with pytest.raises(ArgumentError, match=r"\.json .* \.html"):
        report.save_trace(tmp_path / "trace.png")
    assert not list(tmp_path.iterdir())

"""The manual is true: its examples run, its links lead somewhere, and it names all that is public."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import abreast
from abreast.compiler import clang, il, layouts, preprocess, printf, signature, support
from abreast.compiler.targets.host.gang import MOST_GROUP_ITEMS
from abreast.plan.groups import MAX_GROUP_ITEMS
from abreast.runtime.bundle import MOST_DATA_BYTES
from abreast.runtime.discovery import MOST_WORKERS

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A block that imports a peer runs only where there is a device of this back end.
PEERS = {"pyopencl": "opencl", "cupy": "cuda"}


def peer_of(code):
    return next((peer for peer in PEERS if f"import {peer}" in code), None)


def examples(page):
    return [block for block in BLOCK.finditer(PAGES[page]) if block[1] == "python"]


def script(page, peer):
    """The page's examples, less those of other peers, each on the lines that it has in the page."""
    text = ""
    for block in examples(page):
        if peer_of(block[2]) in (None, peer):
            text += "\n" * (PAGES[page].count("\n", 0, block.start(2)) - text.count("\n")) + block[2]
    return text


def shown_outputs(page):
    """A plain block that follows an example directly is what the example prints."""
    return re.findall(r"^```\n\n```(?:text)?\n(.*?)^```$", PAGES[page], re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("page", "peer"), list(dict.fromkeys((page, peer_of(block[2])) for page in PAGES for block in examples(page)))
)
def test_examples_run(page, peer, tmp_path):
    if peer and not (find_spec(peer) and any(d.backend == PEERS[peer] and not d.problem for d in abreast.devices())):
        pytest.skip(f"needs {peer} and a device for it")
    runner = f"import sys; exec(compile(sys.stdin.read(), {str(ROOT / page)!r}, 'exec'))"
    command = [sys.executable, "-W", "error::SyntaxWarning", "-c", runner]
    done = subprocess.run(command, input=script(page, peer), text=True, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    for output in shown_outputs(page):
        assert output in done.stdout


def anchors(text):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", PAGES[page]))
    for target in re.findall(r"\]\(([^)]+)\)", prose):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / name).resolve() if name else ROOT / page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path.read_text()), f"{path.name} has no #{anchor}"


def test_the_readme_leads_to_every_page():
    assert {path for path, _ in links("README.md")} >= {
        (ROOT / page).resolve() for page in PAGES if page != "README.md"
    }


def test_the_reference_has_every_public_name():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    names = {*abreast.__all__, *re.findall(r'"(ABREAST_\w+)"', sources)}
    assert names <= set(re.findall(r"`(\w+)", PAGES["docs/reference.md"]))


@pytest.mark.parametrize(
    ("row", "limit"),
    [
        ("Source", f"{preprocess.MAX_SOURCE_BYTES >> 20} MiB"),
        ("Each later run", f"{clang.BUDGET.seconds} seconds of processor time, {clang.BUDGET.memory >> 30} GiB"),
        ("Instructions", f"{support.MAX_INSTRUCTIONS:,}"),
        ("A kernel's `local` variables |", f"{signature.MAX_LOCAL_BYTES >> 20} MiB"),
        ("A kernel's private", f"{signature.MAX_PRIVATE_BYTES >> 20} MiB"),
        ("A program's `constant`", f"{signature.MAX_CONSTANT_BYTES >> 20} MiB"),
        ("Fields", f"{layouts.MAX_FIELDS:,}"),
        ("Work-items in a work-group |", f"{MAX_GROUP_ITEMS:,}"),
        ("cpu", f"{MOST_GROUP_ITEMS:,}"),
        ("Workers", f"{MOST_WORKERS}"),
        ("A chunk's `printf`", f"{printf.BUFFER_BYTES >> 20} MiB"),
        ("A file for", f"{il.MAX_IL_BYTES >> 20} MiB"),
        ("A repro bundle's", f"{MOST_DATA_BYTES >> 20} MiB"),
    ],
)
def test_limits_are_the_codes(row, limit):
    (line,) = (line for line in PAGES["docs/limits.md"].splitlines() if line.startswith(f"| {row}"))
    assert f"| {limit}" in line

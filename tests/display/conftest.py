import pytest

from abreast.report import Incident, Report, Share, Span


@pytest.fixture
def hostile():
    """A file name that would run, restyle or cut short a page that took it for markup."""
    return "</script><img src=x onerror=\"document.title='run'\"><!-- [red]$&.cl"


@pytest.fixture
def report(hostile):
    spans = [Span("stage", 100.0, 100.3), Span("stage", 100.1, 100.4), Span("stage", 100.3, 100.35)]
    spans += [Span("upload", 100.0, 100.9), Span("kernel", 100.8, 100.9), Span("download", 100.9, 101.0)]
    shares = [
        Share("cuda:0", 3000, 3, 3 << 20, 1 << 20, 0.9, [*spans, Span("check", 100.95, 100.96)]),
        Share("cpu", 1000, 1, 2048, 100, 0.0125, [Span("kernel", 100.2, 100.7)]),
        Share("cpu"),
    ]
    incidents = [Incident("cpu", "crash", f"killed at {hostile}:3", 100.5, 2)]
    return Report("saxpy", "merge", f"y is scattered at {hostile}:3", (16, 4), shares, 100.0, 1.0, 1, 4, incidents)

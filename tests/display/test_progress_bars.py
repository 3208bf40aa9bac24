import io
import sys
from concurrent.futures import ThreadPoolExecutor

from abreast.display import progress
from abreast.report import Share


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_pipe_gets_one_plain_line_at_the_end(capsys):
    bar = progress.Bar("[red]k", 100)
    for done in 10, 50:
        bar.update(done, [Share("cuda:0", done - 10), Share("cpu", 10)])
    assert capsys.readouterr() == ("", "")
    bar.close()
    bar.close()
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith(f"[red]k {'━' * 12}{'─' * 12}  50% of 100  cuda:0 80%  cpu 20%")


def test_jobs_on_many_threads_share_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    stdout = sys.stdout

    def job(number):
        bar = progress.Bar(f"kernel{number}", 4)
        for done in range(5):
            bar.update(done, [Share(f"cuda:{number}", done)])
            assert sys.stdout is stdout
        bar.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(job, range(8)))
    drawn = terminal.getvalue()
    assert all(f"cuda:{number} 100%" in drawn for number in range(8))
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")  # the cursor is visible

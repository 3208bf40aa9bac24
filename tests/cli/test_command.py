"""The command, run as its users run it."""

import errno
import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from abreast.cli import main, outputs, workloads

SOURCE = """
#include "bias.h"
kernel void scale(float a, global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i] + BIAS;
}
kernel void mixed(int2 shift, global const int *unused, local int *tile, global int *scratch, global int2 *cells) {
    size_t i = get_global_id(1) * get_global_size(0) + get_global_id(0);
    tile[get_local_id(0)] = scratch[i] + get_global_id(1);
    scratch[i] = -1;
    barrier(CLK_LOCAL_MEM_FENCE);
    cells[i] = shift + (int2)(tile[1 - get_local_id(0)], get_local_size(0));
}
kernel void gather(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = x[(int)x[i] * 2];
}
kernel void endless(volatile global float *y) { while (y[0] >= 0) y[1] += 1; }
"""
X = np.arange(100, dtype=np.float32)
SCALE = ["run", "my kernel.cl", "scale", "--global-size", "100", "--devices", "cpu"]
ENDLESS = ["run", "my kernel.cl", "endless", "--global-size", "1", "--devices", "cpu", "y=x.npy", "--out", "y=x.npy"]
COMMAND = [sys.executable, "-m", "abreast"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my kernel.cl").write_text(SOURCE)
    Path("bias.h").write_text("#ifndef BIAS\n#define BIAS 0\n#endif\n")
    np.save("x.npy", X)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture
def abreast(monkeypatch, capsys):
    """Runs the command in this process, which is quicker. Returns its status, stdout and stderr."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["abreast", *words])
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(signal, "signal", lambda *_: None)
            # So that what the command changes is put back.
            patch.setattr("warnings.formatwarning", None)
            patch.setattr(sys, "stdout", sys.stdout)
            main.main()
        return (ended.value.code, *capsys.readouterr())

    return run


def test_a_kernel_runs_over_files_and_a_pipe_hears_nothing():
    before = files()
    ended = subprocess.run([*COMMAND, *SCALE, "a=2.5", "x=x.npy", "--out", "y=y.npy:100"], capture_output=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"", b"")
    np.testing.assert_array_equal(np.load("y.npy"), 2.5 * X, strict=True)
    assert files() == {**before, "y.npy": Path("y.npy").read_bytes()}


def test_an_output_starts_as_its_input_and_may_replace_it(abreast):
    assert abreast(*SCALE, "a=-3", "x=x.npy", "y=x.npy", "--out", "y=y:1.npy", "-DBIAS=(2 - 1)")[0] == 0
    assert np.array_equal(np.load("y:1.npy"), 1 - 2 * X)
    assert np.array_equal(np.load("x.npy"), X)
    Path("x.npy").chmod(0o600)
    assert abreast(*SCALE, "a=1", "x=x.npy", "y=x.npy", "--out", "y=x.npy", "--max-chunk", "7")[0] == 0
    assert np.array_equal(np.load("x.npy"), 2 * X)
    assert Path("x.npy").stat().st_mode & 0o777 == 0o600


def test_every_kind_of_value_and_flag(abreast):
    np.save("scratch.npy", np.arange(8, dtype=">i4"))
    before = files()
    status, _, err = abreast(
        *["run", "my kernel.cl", "mixed", "--global-size", "4,2", "--local-size", "2,1", "--devices", "cpu,cpu"],
        *["shift=0x10,-1", "unused=null", "tile=local:1K", "scratch=scratch.npy", "--out", "cells=cells.npy:2,4"],
        *["--verify", "full", "--memory-limit", "1G", "--timeout", "100", "--reproducible", "--no-check-bounds"],
        *["--option", "-cl-mad-enable", "--trace", "trace.json", "--report"],
    )
    assert status == 0
    assert "mixed: 8 work-items" in err
    cells = np.load("cells.npy")
    assert (cells.dtype, cells.shape) == (np.int32, (2, 4, 2))
    assert cells[..., 0].tolist() == [[17, 16, 19, 18], [22, 21, 24, 23]]
    assert (cells[..., 1] == 1).all()
    assert files()["scratch.npy"] == before["scratch.npy"]
    assert any(event["name"] == "kernel" for event in json.loads(Path("trace.json").read_text())["traceEvents"])


def test_empty_arrays(abreast):
    np.save("none.npy", X[:0])
    assert abreast(*SCALE, "--global-size", "0", "a=1", "x=none.npy", "--out", "y=y.npy:0")[0] == 0
    assert np.load("y.npy").shape == (0,)


@pytest.mark.parametrize("name", ["a=b: c.npy", "zeros:1.npy", "local:1.npy"])
def test_a_path_may_look_like_anything_else(abreast, name):
    np.save(name, X)
    assert abreast(*SCALE, "a=2", f"x={name}", "--out", f"y={name}:100")[0] == 0
    assert np.array_equal(np.load(name), 2 * X)


@pytest.mark.parametrize(
    ("call", "name"), [("os.posix_fallocate", "y.npy"), ("os.fsync", "y.npy"), ("pathlib.Path.write_bytes", "t.json")]
)
def test_a_disk_that_fills_up_changes_no_output(abreast, monkeypatch, call, name):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    words = [*SCALE, "x=x.npy", "--out", "y=y.npy:100", "--trace", "t.json"]
    assert abreast(*words, "a=1")[0] == 0
    before = files()
    monkeypatch.setattr(call, fail)
    assert abreast(*words, "a=2")[0] == f"abreast: Can't write {name}: No space left on device."
    assert files() == before


def test_a_write_that_fails_while_the_job_runs_is_not_forgotten():
    tried = threading.Event()

    class Failing:
        def flush(self):
            tried.set()
            raise KeyError

    with pytest.raises(KeyError), outputs.flushing([Failing()]):
        tried.wait()


def test_streams_that_are_closed_or_full_bring_no_traceback():
    run = partial(subprocess.run, stderr=subprocess.PIPE, text=True, env={**os.environ, "PYTHONUNBUFFERED": ""})
    explain = [*COMMAND, "explain", "my kernel.cl", "endless", "--global-size", "8", "y=x.npy"]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe, open("/dev/full", "wb") as full:
        endings = [run(explain, stdout=stream) for stream in (pipe, full)]
    assert [(each.returncode, each.stderr) for each in endings] == [(1, ""), (1, "abreast: No space left on device.\n")]
    assert (
        run(["sh", "-c", '"$@" 2>&-', "sh", *COMMAND, *SCALE, "a=1", "x=x.npy", "--out", "y=y.npy:100"]).returncode == 0
    )


def test_ctrl_c_while_the_command_loads():
    Path("typer.py").write_text("raise KeyboardInterrupt")  # `python -m` looks in this folder first.
    ended = subprocess.run([*COMMAND, "devices"], capture_output=True)
    assert (ended.returncode, ended.stderr) == (130, b"")


def test_where_a_file_cannot_be_nameless(abreast, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as an old kernel reads the flag
    before = set(files())
    assert abreast(*SCALE, "a=1", "x=x.npy", "--out", "y=z.npy:100", "--verify", "twice")[0] != 0
    assert abreast(*SCALE, "a=1", "x=x.npy", "--out", "y=y.npy:100")[0] == 0
    assert set(files()) == {*before, "y.npy"}
    assert np.array_equal(np.load("y.npy"), X)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a=1", "is missing x, y. Add x=x.npy --out y=y.npy:SHAPE"),
        ("a=one x=x.npy --out y=y.npy:100", "a is 'one', but the kernel takes float"),
        ("a=1e39 x=x.npy --out y=y.npy:100", "in that range"),
        ("a=1 a=2", "a is given twice"),
        ("b=1", "has no parameter 'b'"),
        ("x.npy", "not of the form NAME=VALUE"),
        ("x=3", "x is '3', but the kernel takes an array"),
        ("x=local:8", "the kernel takes an array"),
        ("x=lost.bin", "there is no such file"),
        ("x=archive.npz", "Unzip it"),
        ("a=1 x=fortran.npy --out y=y.npy:100", "not in C order"),
        ("x=lost.npy", "lost.npy: No such file"),
        ("x=.", "not a regular file"),
        ("x=bias.h", "not a whole .npy file"),
        ("x=short.npy", "not a whole .npy file"),
        ("x=blank.npy", "not a whole .npy file"),
        ("x=objects.npy", "not a whole .npy file"),
        ("a=1 x=doubles.npy --out y=y.npy:100", "x is float64"),
        ("a=1 x=x.npy --out y=y.npy:99", "scale: "),
        ("a=1 x=x.npy --out y=y.npy", "Add a shape"),
        ("a=1 x=x.npy --out y=y.npy:-1", "whole numbers"),
        ("a=1 x=x.npy --out y=y.npy:10000000000,10000000000", "no array is that large"),
        ("a=1 x=x.npy --out y=y.npy:10000000000000000", "its disk has"),
        ("a=1 x=x.npy y=x.npy --out y=y.npy:100", "both an input and a shape"),
        ("x=x.npy --out a=a.npy:1", "a can't be an output"),
        ("a=1 x=x.npy --out y=lost/y.npy:100", "a directory that exists"),
        ("a=1 x=x.npy --out y=folder/:100", "name a regular file"),
        ("a=1 x=x.npy --out y=fifo:100", "name a regular file"),
        ("a=1 x=x.npy --out y=link.cl:100", "would replace an input"),
        ("a=1 x=x.json --out y=y.npy:100 --trace x.json", "would replace an input"),
        ("a=1 --out x=y.npy:100 --out y=./y.npy:100", "both be saved"),
        ("a=1 x=x.npy --out y=y.npy:100 --trace t.png", "must end in .json"),
        ("a=1 x=x.npy --out y=y.npy:100 --local-size 7", "does not divide"),
        ("a=1 x=x.npy --out y=y.npy:100 --devices tpu", "no such device"),
        ("--global-size 1e3", "--global-size is '1e3'"),
        ("--memory-limit lots", "number of bytes"),
        ("-DBIAS=}", "my kernel.cl:5"),
    ],
)
def test_a_mistake_gets_a_sentence_and_changes_nothing(abreast, words, message):
    np.save("doubles.npy", np.zeros(100))
    np.save("objects.npy", np.array([None]))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("blank.npy").touch()
    np.savez("archive.npz", x=X)
    np.save("fortran.npy", X.reshape(10, 10).T)
    Path("x.json").write_bytes(Path("x.npy").read_bytes())
    Path("link.cl").symlink_to("my kernel.cl")
    os.mkfifo("fifo")
    before = files()
    status, out, _ = abreast(*SCALE, *words.split())
    assert status.startswith("abreast: ")
    assert message in status
    assert (out, files()) == ("", before)


def test_a_missing_file_or_kernel(abreast):
    assert abreast("run", "lost.cl", "k", "--global-size", "1")[0] == "abreast: lost.cl: No such file or directory."
    assert "Did you mean scale?" in abreast("run", "my kernel.cl", "scal", "--global-size", "1")[0]


def test_a_failed_job_keeps_the_old_output_and_leaves_a_trace():
    before = files()
    words = ["run", "my kernel.cl", "gather", "--global-size", "100", "--devices", "cpu", "--trace", "t.html"]
    ended = subprocess.run([*COMMAND, *words, "x=x.npy", "--out", "y=x.npy:100"], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "my kernel.cl:16" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert files() == {**before, "t.html": Path("t.html").read_bytes()}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_terminal_shows_a_bar_and_a_signal_changes_no_file(number, status):
    before, shown = files(), b""
    screen, terminal = pty.openpty()
    command = ["env", "--default-signal=INT", *COMMAND, *ENDLESS]  # A shell's background jobs inherit it ignored.
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        try:
            while b"% of 1" not in shown:
                shown += os.read(screen, 4096)
        finally:
            process.send_signal(number)
        with suppress(OSError):  # once nobody has the terminal open
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)
    assert b"Traceback" not in shown
    assert (process.returncode, files()) == (status, before)


def test_explain_needs_only_shapes_and_writes_nothing(abreast):
    before = files()
    words = ["explain", "my kernel.cl", "scale", "--global-size", "4000000000", "a=1", "x=zeros:4000000000"]
    status, out, _ = abreast(*words, "--out", "y=y.npy:4000000000", "--json")
    assert (status, json.loads(out)["strategy"], files()) == (0, "split", before)
    out = abreast("explain", "my kernel.cl", "endless", "--global-size", "8", "y=x.npy")[1]
    assert "single" in out
    assert "my kernel.cl:18" in out


def test_an_export_can_be_run(abreast):
    assert abreast("export", "my kernel.cl", "--target", "llvm", "-D", "BIAS=1")[0] == 0
    assert abreast("run", "my kernel.ll", *SCALE[2:], "a=1", "x=x.npy", "--out", "y=y.npy:100")[0] == 0
    assert np.array_equal(np.load("y.npy"), X + 1)
    assert abreast("export", "my kernel.cl", "-o", "k.ptx", "--arch", "sm_90")[0] == 0
    assert ".target sm_90" in Path("k.ptx").read_text()
    assert Path("k.ptx.json").exists()
    assert "Name a target" in abreast("export", "my kernel.cl")[0]
    assert "The targets are" in abreast("export", "my kernel.cl", "-t", "dxil")[0]


def test_an_export_replaces_neither_its_source_nor_a_special_file(abreast):
    Path("k.json").write_text(SOURCE)
    os.mkfifo("fifo")
    before = files()
    for path, message in ("k.json", "replace an input"), ("k", "replace an input"), ("fifo", "name a regular file"):
        assert message in abreast("export", "k.json", "-t", "llvm", "-o", path)[0]
    assert files() == before and Path("fifo").is_fifo()


def test_devices(abreast):
    listed = json.loads(abreast("devices", "--json")[1])
    assert {"id": "cpu", "kind": "cpu", "backend": "cpu", "problem": None}.items() <= listed[0].items()
    assert [line.split()[0] for line in abreast("devices")[1].splitlines()] == ["id", *(each["id"] for each in listed)]


def test_the_version_and_help_load_no_numpy():
    for flag, words in ("--version", f"abreast {version('abreast')}\n"), ("--help", "explain"):
        ended = subprocess.run([sys.executable, "-Ximporttime", "-m", "abreast", flag], capture_output=True, text=True)
        assert words in ended.stdout
        assert "numpy" not in ended.stderr


def test_the_demo(abreast):
    status, out, _ = abreast("demo", "--devices", "cpu")
    assert status == 0
    assert out.count("cpu 100%") == 3
    assert "b8b7f5455efeb18bf598ce957a2425d405db34b645ebf4fd92f0a13818aeaa1c" in out


def test_the_demo_fails_on_one_wrong_bit(abreast, monkeypatch):
    work = workloads.derive_keys()
    work.expected[3, 9] ^= 1
    monkeypatch.setattr(workloads, "WORKLOADS", {"keys": lambda: work})
    assert "pbkdf2 on cpu differs from hashlib" in abreast("demo", "--devices", "cpu")[0]

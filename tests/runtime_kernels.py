"""Kernels and helpers that the runtime's tests share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import abreast

SOURCE = """
kernel void saxpy(float a, global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}
kernel void twice(global const int *x, global int *y) { size_t i = get_global_id(0); y[i] = 2 * x[i] + 1; }
kernel void step(global uint *x, uint k) { size_t i = get_global_id(0); x[i] = x[i] * 3 + k; }
kernel void odd_only(global const int *x, global int *y) { size_t i = get_global_id(0); if (x[i] & 1) y[i] = -x[i]; }
kernel void gather(global const int *at, global const int *x, global int *y) {
    size_t i = get_global_id(0);
    y[i] = x[at[i]];
}
kernel void scatter(global const int *at, global const int *x, global int *y) {
    size_t i = get_global_id(0);
    y[at[i]] = x[i];
}
kernel void count(global const int *x, global int *bins) { atomic_inc(bins + (x[get_global_id(0)] & 255)); }
kernel void tickets(global int *next, global int *seen) { seen[atomic_inc(next)] += 1; }
kernel void transpose(global const int *x, global int *y, int rows, int columns) {
    int c = get_global_id(0), r = get_global_id(1);
    y[c * rows + r] = x[r * columns + c];
}
kernel void churn(global uint *x, uint rounds) {
    size_t i = get_global_id(0);
    uint v = x[i];
    for (uint r = 0; r < rounds; r++) v = (v ^ v >> 7) * 2654435761u + r;
    x[i] = v;
}
kernel void endless(global uint *x) {
    size_t i = get_global_id(0);
    volatile uint v = x[i];
    while (v != 1) v = v * 2;
    x[i] = v;
}
"""
program = abreast.Program(SOURCE)


def integers(count, seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 20, count, dtype=np.int32)


def churned(x, rounds):
    for turn in range(rounds):
        x = (x ^ x >> 7) * np.uint32(2654435761) + np.uint32(turn)
    return x


def eventually(condition, seconds=60):
    """The limit only keeps a broken build from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def start_script(body, **options):
    head = f"import os, sys, time\nimport numpy as np\nimport abreast\nprogram = abreast.Program({SOURCE!r})\n"
    command = [sys.executable, "-W", "error", "-c", head + textwrap.dedent(body)]
    environment = {**os.environ, "ABREAST_DEVICES": "cpu"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **options)


def run_script(body):
    with start_script(body) as script:
        out, err = script.communicate(timeout=120)
    assert (script.returncode, err) == (0, "")
    return out


def _in_place(keep, n):
    x = integers(n).view(np.uint32)
    array = keep(x)
    return program.step, (array, 7), array, x * 3 + 7


def _pure(keep, n):
    y = keep(np.zeros(n, np.int32))
    return program.twice, (keep(x := integers(n)), y), y, 2 * x + 1


def _partial(keep, n):
    x, old = integers(n), integers(n, 1)
    y = keep(old)
    return program.odd_only, (keep(x), y), y, np.where(x & 1, -x, old)


def _gather(keep, n):
    x, at, y = integers(n), integers(n, 1) % n, keep(np.zeros(n, np.int32))
    return program.gather, (keep(at), keep(x), y), y, x[at]


def _scatter(keep, n):
    x, at, expected = integers(n), np.random.default_rng(0).permutation(2 * n)[:n].astype(np.int32), integers(2 * n, 1)
    y = keep(expected)
    expected[at] = x
    return program.scatter, (keep(at), keep(x), y), y, expected


def _count(keep, n):
    bins = keep(np.arange(256, dtype=np.int32))
    return program.count, (keep(x := integers(n)), bins), bins, np.arange(256) + np.bincount(x & 255, minlength=256)


def _tickets(keep, n):
    seen = keep(old := integers(n))
    return program.tickets, (keep(np.zeros(1, np.int32)), seen), seen, old + 1


# Each takes a function that copies an array to where it should live, and a size. It gives the kernel, its arguments,
# the output, and what that must hold afterwards.
CASES = {case.__name__[1:]: case for case in (_in_place, _pure, _partial, _gather, _scatter, _count, _tickets)}

"""Checks taken out of a loop catch exactly what they would inside it.

Each target decides when that pays, so these tests drive the cpu back end directly, with and without it.
"""

import direct
import numpy as np
import pytest

from abreast.geometry import Box, Grid
from abreast.protocol import Launch, Pointer
from abreast.worker.cpu import Cpu

UP = "for (int j = from; j < to; j++)"
HOISTED = [
    f"{UP} sum += a[j] * b[a[j]];",
    f"{UP} sum += b[a[a[j]] + step];",
    f"{UP} {{ if (a[j] >= 0) sum += b[(uint)a[j]]; }}",
    f"{UP} sum += vload3(a[j] / 4, b + step).z + ((global const Three *)b)[a[j] / 3 - 1].y;",
    f"{UP} sum += a[j * step + 3] + b[9 - j];",
    f"{UP} sum += a[j * 0x40000000 + 1] + b[j * j];",
    f"{UP} out[j + 1] = b[(uchar)a[j]];",
    f"{UP} sum += b[a[j]]; for (int j = 0; j < (sum & 7); j++) sum += b[sum & 15];",
    "for (int j = from; j <= to; j += step) sum += a[j] + a[j + 1];",
    "for (uint j = from; j < (uint)to; j += step) sum += b[a[j]];",
    "for (long j = from; j != to; j++) sum += b[(long)a[j] * 2];",
    f"for (int i = 0; i < step; i++) {UP} sum += b[i * 4 + a[j]];",
]
LEFT = [f"{UP} out[a[j]] = j;", f"{UP} sum += 100 / b[a[j]];", f"{UP} {{ if (a[j] == 3) break; sum += b[j]; }}"]


@pytest.fixture(scope="module")
def cpu():
    return Cpu(1)


def load(body, hoists, monkeypatch, tmp_path):
    monkeypatch.setenv("ABREAST_CACHE_DIR", str(tmp_path))
    # The enum keeps the two versions apart in the cache.
    source = f"""typedef struct {{ int x, y, z; }} Three; enum {{ hoists_{hoists} }};
    kernel void k(int from, int to, int step, global const int *a, global const int *b, global int *out) {{
        uint sum = 0; {body} out[0] = sum;
    }}"""
    return direct.load_checked_for(source, hoists_checks=hoists, predicts_branches=False)  # as on a GPU


def run(cpu, kernel, scalars, arrays, windows):
    arrays = arrays.copy()
    pointers = [Pointer(index, 4 * 64, 4 * low, 4 * high) for index, (low, high) in enumerate(windows)]
    grid, box = Grid(1, (1, 1, 1), (1, 1, 1), (0, 0, 0)), Box((0, 0, 0), (1, 1, 1))
    step = Launch(0, grid, box, [*(np.int32(number).tobytes() for number in scalars), *pointers])
    findings = cpu.launch(None, kernel, step, {index: row.ctypes.data for index, row in enumerate(arrays)})
    return findings and findings()[0], arrays[2]


@pytest.mark.parametrize("body", HOISTED + LEFT)
def test_both_versions_agree(cpu, body, monkeypatch, tmp_path):
    plain, hoisted = (load(body, hoists, monkeypatch, tmp_path) for hoists in (False, True))
    assert ".fast" not in plain.item.ir
    assert (".fast" in hoisted.item.ir) == (body in HOISTED)
    random, faults = np.random.default_rng(0), 0
    for _ in range(1500):
        start = random.integers(-1, 6)
        scalars = start, start + random.integers(-1, 7), random.integers(1, 4)
        arrays = random.integers(1, 12, (3, 128), np.int32)
        arrays[0, random.integers(64, 90)] = random.choice([-1, 0, 15, 16, 17, 2**31 - 1, -(2**31)])
        windows = [(random.choice([0, 0, 0, 2]), random.choice([8, 12, 16, 17, 40])) for _ in range(2)] + [(0, 10)]
        (expected, right), (fault, out) = (run(cpu, each, scalars, arrays, windows) for each in (plain, hoisted))
        assert fault == expected
        if fault is None:
            np.testing.assert_array_equal(out, right)
        faults += fault is not None
        np.testing.assert_array_equal(np.delete(out, range(64, 74)), np.delete(arrays[2], range(64, 74)))
    assert 50 < faults < 1450


def test_a_bad_index_is_reported_though_the_loop_overwrites_it(cpu, monkeypatch, tmp_path):
    body = f"{UP} out[j] = 1 + (b[out[j]] & 1);"
    kernel, arrays = load(body, True, monkeypatch, tmp_path), np.ones((3, 128), np.int32)
    arrays[2, 64 + 3] = -7
    fault, _ = run(cpu, kernel, (0, 8, 1), arrays, [(0, 10)] * 3)
    assert ".fast" in kernel.item.ir
    assert (fault.kind, fault.parameter, fault.offset, fault.writing) == ("bounds", 4, -28, False)

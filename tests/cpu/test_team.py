import threading
import time
from pathlib import Path

import direct
import numpy as np
import pytest


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("sizes", [(1,), (33,), (7, 5, 3), (1001, 999)])
def test_every_item_runs_once(threads, sizes):
    kernel = direct.load("""kernel void k(global int *x) {
        x[get_global_id(0) + get_global_size(0) * (get_global_id(1) + get_global_size(1) * get_global_id(2))]++;
    }""")
    x = np.zeros(np.prod(sizes) + 1, np.int32)
    for _ in range(20):
        direct.run(kernel, x, global_size=sizes, threads=threads)
    assert set(x[:-1].tolist()) == {20}
    assert x[-1] == 0


def test_a_few_slow_items_get_a_thread_each():
    """No item can end until all have begun."""
    kernel = direct.load("kernel void k(volatile global int *x) { atomic_inc(x); while (*x < 5); }")
    x = np.zeros(1, np.int32)
    direct.run(kernel, x, global_size=5, threads=5)
    assert x[0] == 5


def test_idle_threads_never_wake():
    direct.run(
        direct.load("kernel void k(global int *x) { x[get_global_id(0)]++; }"),
        np.zeros(1 << 22, np.int32),
        global_size=1 << 22,
    )
    team = [
        Path(f"/proc/self/task/{each.native_id}") for each in threading.enumerate() if each.name in ("help", "watch")
    ]

    def activity():
        time.sleep(0.05)
        lines = (line for thread in team for line in (thread / "status").read_text().splitlines())
        return [line for line in lines if line.startswith(("State", "voluntary", "nonvoluntary"))]

    assert team
    assert any((seen := activity()) == activity() and "running" not in str(seen) for _ in range(50))


@pytest.mark.parametrize("width", [1, 3, 8, 100_001])
def test_a_large_copy_moves_exactly_its_bytes(width):
    rows = 2_000_000 // width // 3
    source = np.random.default_rng(0).integers(256, size=(3, rows, width + 2), dtype=np.uint8)
    target = np.zeros((3, rows + 1, width + 1), np.uint8)
    axes = tuple(zip((3, rows), source.strides, target.strides, strict=False))
    direct.backend(5)._team.copy(source.ctypes.data + 1, target.ctypes.data, width, axes)
    np.testing.assert_array_equal(target, np.pad(source[..., 1:-1], ((0, 0), (0, 1), (0, 1))))

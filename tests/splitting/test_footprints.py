"""That common idioms get footprints that are not just safe but tight."""

import numpy as np
import pytest
from planning import XY, I, box, call, ints, kernel, plan

import abreast
from abreast.geometry import Block
from abreast.plan.call import View

GROUP = "int g = get_group_id(0), l = get_local_id(0), L = get_local_size(0); "

# ruff: noqa: C408
# A body that surely writes `b`; the launch; a chunk; and what that writes.
WRITES = {
    "padded": (I + "if (i < n) b[i] = 1;", dict(size=1024, n=1000, b=1000), [(512, 1024)], [ints(512, 488)]),
    "early return": (I + "if (i >= n) return; b[i] = 1;", dict(size=1024, n=9, b=9), [(512, 1024)], []),
    "either branch": (I + "if (a[i]) b[i] = a[i + 1]; else b[i] = 2;", dict(size=99), [(5, 9)], [ints(5, 4)]),
    "range check": (I + "if ((uint)(i - 1) < n) b[i - 1] = 1;", dict(size=99, n=50, b=50), [(0, 9)], [ints(0, 8)]),
    "ids from groups": (
        GROUP + "if (g * L + l < n) b[g * L + l] = 1;",
        dict(size=256, local=64, n=200, b=200),
        [(128, 256)],
        [ints(128, 72)],
    ),
    "one a group": (GROUP + "if (l == 0) b[g] = 1;", dict(size=640, local=64, b=10), [(128, 320)], [ints(2, 3)]),
    "offset": (I + "b[i] = 1;", dict(size=10, offset=(90,), b=100), [(5, 10)], [ints(95, 5)]),
    "backwards": (I + "b[n - 1 - i] = 1;", dict(size=100, n=100, b=100), [(0, 10)], [ints(90, 10)]),
    "column": (I + "b[i * w + 3] = 1;", dict(size=100, w=50), [(2, 6)], [ints(103, 1, (4, 50))]),
    "interleaved": (I + "b[3 * i] = 1; b[3 * i + 1] = 2; b[3 * i + 2] = n;", dict(size=99), [(2, 6)], [ints(6, 12)]),
    "planes": (I + "b[i] = 1; b[n + i] = 2; b[2 * n + i] = 3;", dict(size=99, n=99), [(2, 6)], [ints(2, 4, (3, 99))]),
    "tile": (
        XY + "if (x < w) b[y * w + x] = 1;",
        dict(size=(64, 9), w=60),
        [(32, 64), (1, 4)],
        [ints(92, 28, (3, 60))],
    ),
    "volume": (
        XY + "b[(get_global_id(2) * n + y) * w + x] = 1;",
        dict(size=(10, 6, 5), w=10, n=6),
        [(2, 5), (1, 3), (3, 5)],
        [ints(192, 3, (2, 60), (2, 10))],
    ),
    "div and mod": (
        I + "b[i % w * n + i / w] = 1;",
        dict(size=3000, w=30, n=100),
        [(60, 150)],
        [ints(2, 3, (30, 100))],
    ),
    "pitch": (I + "b[i / w * 64 + i % w] = 1;", dict(size=300, w=30), [(60, 150)], [ints(128, 30, (3, 64))]),
    "butterfly": (
        I + "int j = (i >> n << (n + 1)) | (i & ((1 << n) - 1)); b[j] = 1; b[j + (1 << n)] = 2;",
        dict(size=1024, n=8, b=2048),
        [(256, 288)],
        [ints(512, 32), ints(768, 32)],
    ),
    "rotation": (I + "b[(i + w) % n] = 1;", dict(size=99, n=99, w=3, b=99), [(90, 99)], [ints(0, 3), ints(93, 6)]),
    "row loop": (
        I + "for (int j = 0; j < w; j++) b[i * w + j] = j;",
        dict(size=9, w=7, b=63),
        [(2, 4)],
        [ints(14, 14)],
    ),
    "downward loop": (
        I + "for (int j = w; j-- > 0;) b[j * n + i] = j;",
        dict(size=90, n=90, w=3),
        [(2, 4)],
        [ints(2, 2, (3, 90))],
    ),
    "pointer loop": (
        I + "for (global int *p = b + i * w, *end = p + w; p != end; p++) *p = n++;",
        dict(size=9, w=7, b=63),
        [(2, 4)],
        [ints(14, 14)],
    ),
    "do-while": (
        I + "int j = 0; do b[i * 4 + j] = j; while (++j < w);",
        dict(size=9, w=4, b=36),
        [(2, 4)],
        [ints(8, 8)],
    ),
    "grid stride": (
        I + "for (; i < n; i += get_global_size(0)) b[i] = 1;",
        dict(size=100, n=1050, b=1050),
        [(0, 20)],
        [ints(0, 20, (11, 100))],
    ),
    "group stride": (
        GROUP + "for (int j = l; j < w; j += L) b[g * w + j] = 1;",
        dict(size=64, local=16, w=40, b=160),
        [(16, 48)],
        [ints(40, 80)],
    ),
    "blocks": (
        I + "for (int j = i * w; j < min(i * w + w, n); j++) b[j] = j;",
        dict(size=16, w=10, n=125, b=125),
        [(8, 16)],
        [ints(80, 45)],
    ),
    "size from a loop": (
        I + "int size = 1; for (int j = 0; j < n; j++) size *= 3; b[i * size] = 1;",
        dict(size=9, n=4),
        [(1, 4)],
        [ints(81, 1, (3, 81))],
    ),
    "fused guards": (
        XY + "if (x - 2 >= 0 && y - 3 >= 0) b[(y - 3) * w + x - 2] = 1;",
        dict(size=(12, 9), w=10, b=60),
        [(0, 12), (0, 5)],
        [ints(0, 20)],
    ),
    "field": (I + "((global Big *)b)[i].q[2] = 1;", dict(size=9), [(1, 4)], [ints(24, 1, (3, 21))]),
    "struct copy": (I + "((global Big *)b)[i] = ((global Big *)a)[i];", dict(size=9), [(1, 4)], [ints(21, 63)]),
    "vstore3": (I + "vstore3(vload3(i, a), i, b);", dict(size=9, a=27, b=27), [(1, 4)], [ints(3, 9)]),
    "halves": (I + "vstore_half2((float2)n, i, (global half *)b);", dict(size=9, b=9), [(1, 4)], [ints(1, 3)]),
    "out parameter": (I + "a[i] = frexp((float)a[i], b + i);", dict(size=9, b=9), [(1, 4)], [ints(1, 3)]),
    "async copy": (
        GROUP
        + "local int t[64]; t[l] = l; event_t e = async_work_group_copy(b + g * w, t, w, 0); wait_group_events(1, &e);",
        dict(size=256, local=64, w=50, b=200),
        [(64, 192)],
        [ints(50, 100)],
    ),
    "strided async copy": (
        GROUP
        + "local int t[8]; event_t e = async_work_group_strided_copy(b + g, t, 8, w, 0); wait_group_events(1, &e);",
        dict(size=400, local=8, w=50, b=400),
        [(8, 24)],
        [ints(1, 2, (8, 50))],
    ),
    "mad24": (XY + "b[mad24(y, w, x)] = 1;", dict(size=(9, 9), w=9, b=81), [(0, 9), (1, 3)], [ints(9, 18)]),
    "vector index": (
        XY + "int2 p = (int2)(x, y) * (int2)(1, w); b[p.x + p.y] = 1;",
        dict(size=(9, 9), w=9, b=81),
        [(0, 9), (1, 3)],
        [ints(9, 18)],
    ),
    "chosen pointer": (I + "(n & 1 ? a : b)[i] = 1;", dict(size=9, n=2), [(1, 4)], [ints(1, 3)]),
    "past 2**32": (
        "b[get_global_id(0)] = 1;",
        dict(size=1 << 34, b=1 << 34),
        [(1 << 33, (1 << 33) + 5)],
        [ints(1 << 33, 5)],
    ),
    "unsigned past 2**31": (
        "uint i = get_global_id(0); b[i] = 1;",
        dict(size=3 << 30, b=3 << 30),
        [(5 << 29, 3 << 30)],
        [ints(5 << 29, 1 << 29)],
    ),
    "unsigned wrap": (
        "uint i = get_global_id(0); b[i + 0xfffffffeu] = 1;",
        dict(size=9, b=1 << 32),
        [(1, 4)],
        [ints(0, 2), ints((1 << 32) - 1, 1)],
    ),
}


@pytest.mark.parametrize("name", WRITES)
def test_writes_are_exact(name):
    body, launch, chunk, expected = WRITES[name]
    planned = plan(body, **launch)
    footprint = planned.footprints(box(*chunk))[1]
    assert (planned.strategy, planned.checked, footprint.certain) == ("split", (), True)
    assert list(footprint.writes) == expected


# An index into `a`, for 100 x 50 items; and the least and the greatest that rows 10 to 19 may be said to read.
READS = {
    "clamped": ("clamp(y + k - 1, 0, n - 1) * w + clamp(x + k - 1, 0, w - 1)", 899, 2100),
    "periodic": ("(y + k - 1 + n) % n * w + (x + k - 1 + w) % w", 800, 2199),
    "reflected": ("(y + k >= n ? 2 * n - 1 - y - k : y + k) * w + x", 1000, 2199),
    "from a table": ("clamp(y + STEPS[k], 0, n - 1) * w + x", 900, 2199),
    "upsampled": ("y / 2 * w + x / 2", 500, 949),
    "masked data": ("y * w + (b[y * w + x] & 63)", 1000, 1963),
}


@pytest.mark.parametrize("name", READS)
def test_reads_stay_near_the_chunk_and_are_proved_in_bounds(name):
    index, least, greatest = READS[name]
    planned = plan(XY + f"for (int k = 0; k < 3; k++) b[y * w + x] += a[{index}];", (100, 50), w=100, n=50, a=5000)
    reads = planned.footprints(box((0, 100), (10, 20)))[0].reads
    assert not planned.checked and not planned.uses[0].everywhere
    assert len(reads) <= 3 and 4 * least <= reads[0].offset and reads[-1].end <= 4 * (greatest + 1)


def test_a_stencil_reads_one_block():
    body = XY + "int i = y * w + x; if (x > 0 && y > 0 && x < w - 1 && y < n - 1) "
    body += "b[i] = a[i - 1] + a[i + 1] + a[i - w] + a[i + w];"
    reads, writes = plan(body, (500, 400), w=500, n=400).footprints(box((0, 500), (10, 20)))
    assert reads.reads == (ints(9 * 500, 12 * 500),)
    assert writes.writes == (ints(10 * 500 + 1, 498, (10, 500)),) and writes.certain


def test_a_write_that_data_decides_is_not_certain():
    assert not plan(I + "if (a[i]) b[i] = 1;", 99).footprints(box((0, 9)))[1].certain


def test_appending_to_a_row_of_ones_own_splits():
    body = I + "int found = 0; for (int j = 0; j < n; j++) if (a[j] > i && found < w) b[i * w + found++] = j;"
    planned = plan(body, 50, n=99, w=8, b=400)
    assert (planned.strategy, planned.checked) == ("split", ())
    assert planned.footprints(box((1, 3)))[1].writes == (ints(8, 16),)


def test_narrow_gaps_move_along_and_keep_their_values():
    footprint = plan(I + "b[2 * i + 1] = 1;", 99).footprints(box((2, 6)))[1]
    assert footprint.writes == (ints(4, 8),) and not footprint.certain


def test_a_gather_reads_everywhere_and_is_checked():
    planned = plan(I + "b[i] = a[b[i]];", 999, a=77)
    assert planned.uses[0].everywhere and len(planned.checked) == 1
    assert planned.footprints(box((0, 9)))[0].reads == (ints(0, 77),)


def test_an_inexact_overrun_is_clipped_and_checked():
    planned = plan(I + "if (a[i]) b[i] = 1;", 99, b=50)
    assert len(planned.checked) == 1 and planned.footprints(box((40, 99)))[1].writes == (ints(40, 10),)


def test_a_signed_overflow_is_never_trusted():
    planned = plan(I + "b[i * w] = 1;", 1 << 20, w=1 << 12, b=1 << 32)
    assert planned.strategy == "merge" and planned.checked


def test_views_of_one_array_share_a_footprint():
    planned = plan(I + "b[i] = a[i];", 99, a=View(0, 0, 400), b=View(0, 400, 400))
    (footprint,) = planned.footprints(box((2, 6)))
    assert (planned.strategy, planned.aliased) == ("split", True)
    assert (footprint.reads, footprint.writes) == ((Block(8, 16),), (Block(408, 16),))


@pytest.mark.parametrize(
    ("body", "launch", "message"),
    [
        (
            I + "b[i] = a[i + 1];",
            dict(size=100, a=100),
            r"a has 100 elements of int, but work-item 99 reads a\[100\] \(<source>:1\)",
        ),
        (I + "b[i - 1] = 1;", dict(size=100), r"work-item 0 writes b\[-1\]"),
        (
            XY + "b[y * w + x] = 1;",
            dict(size=(8, 8), w=8, b=60),
            r"work-item \(7, 7\) writes b\[63\].*at least 64 elements",
        ),
        (I + "for (int j = 0; j <= w; j++) b[i * w + j] += j;", dict(size=1, w=5, b=5), r"b\[5\]"),
        (I + "if (i < n) b[i] = 1;", dict(size=(1 << 31) + 1, n=5), r"writes b\[-2147483648\]"),
        (I + "b[i] = a[i];", dict(size=4, a=None), "a is None, but work-item . reads through it"),
        (XY + "b[y * w + x] = 1;", dict(size=(4, 8), w=8, b=32), "the reverse of a NumPy shape"),
        (I + "b[i] = 1;", dict(size=4, b=0), "b has 0 elements"),
    ],
)
def test_a_sure_overrun_is_refused(body, launch, message):
    with pytest.raises(abreast.ArgumentError, match=message):
        plan(body, **launch)


def test_without_bounds_checks_a_read_may_overrun_but_a_write_may_not():
    planner = kernel(I + "b[i] = a[i + 1];").planner
    assert planner.plan(call(100, a=100), check_bounds=False).footprints(box((90, 100)))[0].reads == (ints(91, 9),)
    with pytest.raises(abreast.ArgumentError, match="pass check_bounds=False"):
        planner.plan(call(100, a=100))
    with pytest.raises(abreast.ArgumentError, match="writes b"):
        planner.plan(call(100, b=99), check_bounds=False)


def test_pointers_to_different_arrays_stay_different(pair):
    a, b = np.zeros((2, 5000), np.int32)
    pair.run(kernel(I + "b[i] = 1 + (a == b);"), a, b, 0, 0, global_size=b.size, max_chunk=999)
    assert (b == 1).all()


def test_a_null_pointer_may_be_tested_for():
    planned = plan(I + "b[i] = a ? a[i] : 0;", 99, a=None)
    assert (planned.strategy, planned.checked) == ("split", ())
    assert plan(I + "if (b[i]) b[i] = a[i];", 99, a=None).checked


@pytest.mark.parametrize(
    ("body", "streamed"),
    [
        ("b[i] += a[i];", True),
        ("b[i] = a[i] + a[i + 1];", False),
        ("b[i] = a[i / 2];", False),
        ("b[i] = a[2 * i];", False),
    ],
)
def test_only_an_array_that_is_passed_over_once_is_streamed(body, streamed):
    assert [use.streamed for use in plan(I + body, 1000).uses] == [streamed, True]

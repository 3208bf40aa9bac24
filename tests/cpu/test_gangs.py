"""What running items in lanes could get wrong."""

import mmap
import re

import direct
import fuzz
import numpy as np
import pytest
from msgspec.structs import replace

from abreast.geometry import Box
from abreast.protocol import Pointer

I32 = np.int32
ONE_STORE = r"store <16 x i32> .*, align 4$|call void @llvm.masked.store.v16i32"  # the second with AVX-512


def in_lanes(body, parameters="global int *x", width=16, **options):
    source = f"kernel void k({parameters}) {{ int i = get_global_id(0);\n{body} }}"
    return direct.with_width(direct.load(source, **options), width)


def test_bits_do_not_depend_on_the_lane_the_chunk_or_the_width():
    body = "float v = x[i]; x[i] = sin(v) * v + exp(-v) / (v + 3) + pow(v, 1.3f) + log(v) * 0.1f + sqrt(v) * v;"
    kernel = in_lanes(body, "global float *x", options=["-cl-fast-relaxed-math"])
    inputs = np.random.default_rng(0).random(1000, np.float32) ** 4 * 1e3
    expected = inputs.copy()
    direct.run(direct.with_width(kernel, 1), expected, global_size=1000)
    for width in (4, 32):
        found, wide = inputs.copy(), direct.with_width(kernel, width)
        for start, stop in ((0, 3), (3, 514), (514, 1000)):
            direct.run(wide, found, global_size=1000, box=Box((start, 0, 0), (stop, 1, 1)))
        assert direct.widths(wide) == {width}
        assert found.tobytes() == expected.tobytes()


def test_not_even_the_padding_of_a_vector_of_three_depends_on_the_width():
    kernel = in_lanes(
        "int3 v = vload3(i, x); y[i] = v.zxy; y[i + 20] = (int3)(i, 1, v.x);", "global int *x, global int3 *y"
    )
    outputs = np.ones((2, 160), I32)
    for width, y in zip((1, 16), outputs, strict=True):
        direct.run(direct.with_width(kernel, width), np.arange(60, dtype=I32), y, global_size=20)
    assert outputs[0].tolist() == outputs[1].tolist()


@pytest.mark.parametrize("dtype", ["int", "long"])
def test_an_idle_lane_divides_by_nothing(dtype):
    x = np.tile(I32([0, 7, -1, -3]), 16)
    kernel = in_lanes(f"if (x[i]) x[i] = ({dtype})(i - 100) / x[i] + ({dtype})INT_MIN % x[i];")
    expected = [v and int((i - 100) / v) + int(np.fmod(-(2**31), v)) for i, v in enumerate(x.tolist())]
    assert direct.run(kernel, x, global_size=64) is None
    assert x.tolist() == expected


@pytest.mark.parametrize("index", ["(uint)i - 5u", "i - 5", "(size_t)i - 5", "(long)(i - 5) << 27"])
@pytest.mark.parametrize("element", ["uchar", "int"])
def test_an_idle_lane_whose_index_wraps_misleads_no_other(index, element):
    x = fuzz.fenced(at_end=False)(64, {"uchar": np.uint8, "int": I32}[element])
    last = 5 if "<<" in index else 36
    kernel = in_lanes(f"if (i >= 5 && i <= last) x[{index}] += i;", f"global {element} *x, int last")
    direct.run(kernel, x, I32(last), global_size=64)
    assert x.tolist() == [*range(5, last + 1), *[0] * (68 - last)]


@pytest.mark.parametrize("whole", [False, True])
def test_indices_pass_two_and_four_billion(whole):
    x = np.frombuffer(mmap.mmap(-1, 2**32 + 4096, flags=mmap.MAP_PRIVATE | 0x4000), np.uint8)  # MAP_NORESERVE
    kernel = in_lanes("x[get_global_id(0)] = i + 1;", "global uchar *x")
    for start in (2**31 - 21, 2**32 - 21):
        step, memories = direct.step([x], 50, offset=start)
        window = (0, x.size) if whole else (start, start + 50)
        direct.backend().launch(None, kernel, replace(step, arguments=[Pointer(0, 0, *window)]), memories)
        assert x[start - 1 : start + 51].tolist() == [0, *(np.arange(start + 1, start + 51) % 256), 0]


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize(
    "body",
    [
        "if (i % 64 < 5) barrier(1);",
        "if (i % 64 < 32) barrier(1);",
        "if (i == 100) return; barrier(1);",
        "for (int turn = 0; turn < 2 + (i == 70); turn++) { x[i]++; barrier(1); }",
        "if (x[i] + i & 1) { x[i]++; barrier(1); } else { barrier(2); x[i]--; }",
    ],
)
def test_a_barrier_that_some_items_miss_is_a_fault(body, width):
    fault = direct.run(in_lanes(body + " x[i] += 5;", width=width), np.zeros(128, I32), global_size=128, local_size=64)
    assert (fault.kind, fault.place) == ("barrier", "<source>:2")


def test_a_barrier_may_depend_on_values_that_only_happen_to_agree():
    body = """local int t[40]; int l = get_local_id(0);
    for (int j = l; j < 120; j += 40) { t[l] = x[i] + j; barrier(1); x[i] = t[39 - l]; barrier(1); }"""
    x = np.zeros(80, I32)
    assert direct.run(in_lanes(body), x, global_size=80, local_size=40) is None
    assert x.tolist() == [198 - item for item in range(40)] * 2


def test_a_fault_names_the_lane_that_made_it():
    x = np.arange(100, dtype=I32)
    x[37] = 2**30 + 4  # in bounds, to anything that looks at only 32 bits of the address
    fault = direct.run(in_lanes("x[i] = x[x[i]];", checked=True), x, global_size=100)
    assert (fault.kind, fault.item, fault.offset) == ("bounds", (37, 0, 0), 2**32 + 16)


@pytest.mark.parametrize(
    "lock", ["while (atomic_cmpxchg(x, 0, 1));", "while (atomic_xchg(x, 1));", "while (atomic_or(x, 1));"]
)
def test_items_may_take_a_lock(lock):
    x = np.zeros(2, I32)
    kernel = direct.load(f"kernel void k(volatile global int *x) {{ {lock} x[1]++; atomic_xchg(x, 0); }}")
    direct.run(kernel, x, global_size=500)
    assert x.tolist() == [0, 500]


def test_the_largest_private_arrays_outlive_a_barrier():
    body = """int big[250000];
    for (int j = i; j < 250000; j += 997) big[j] = i + j;
    barrier(1);
    x[i] = big[i + 997 * x[i]];"""
    x = np.arange(24, dtype=I32) * 10
    direct.run(in_lanes(body, width=8), x, global_size=24, local_size=12)
    assert x.tolist() == [2 * i + 9970 * i for i in range(24)]


def test_too_many_barriers_for_a_region_each():
    turn = "if (n >> {0} & 1) {{ t[l] = a; barrier(1); a = t[(l + 1) % 32] + {0}; barrier(1); }}"
    body = f"local int t[32]; int l = get_local_id(0), a = l; {''.join(map(turn.format, range(30)))} x[i] = a;"
    x, kernel = np.zeros(32, I32), in_lanes(body, "global int *x, int n")
    direct.run(kernel, x, I32(0b10110 | 1 << 29), global_size=32, local_size=32)
    assert x.tolist() == [(item + 4) % 32 + 1 + 2 + 4 + 29 for item in range(32)]


def test_a_loop_with_two_ways_in_runs_in_one_lane():
    body = "int a = x[i]; if (a & 1) goto odd; while (a < 90) { x[i] += a; a *= 2; odd: x[i] ^= 1; a += 3; }"
    x, expected, kernel = np.arange(40, dtype=I32), np.arange(40), in_lanes(body)
    for i, a in enumerate(range(40)):
        skips = a & 1
        while skips or a < 90:
            expected[i], a = (expected[i], a) if skips else (expected[i] + a, 2 * a)
            expected[i], a, skips = expected[i] ^ 1, a + 3, False
    direct.run(kernel, x, global_size=40)
    assert direct.widths(kernel) == {1}
    assert x.tolist() == expected.tolist()


@pytest.mark.parametrize("index", ["get_global_id(0)", "i", "(uint)i * 1u + n", "n * (int)get_global_id(1) + i - 1"])
def test_consecutive_items_share_one_access(index):
    kernel = in_lanes(f"if (i < n) x[{index}] *= 3;", "global int *x, int n")
    direct.run(kernel, np.zeros(200, I32), I32(0), global_size=64)
    code = direct.backend().listings(kernel)["kernel.ll"]
    assert re.search(ONE_STORE, code, re.MULTILINE)
    assert "gather" not in code
    assert "scatter" not in code


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("element", ["uchar", "ushort", "int2"])
def test_idle_lanes_read_nothing_outside_the_array(element, at_end):
    dtype, count = {"uchar": (np.uint8, 1), "ushort": (np.uint16, 1), "int2": (I32, 2)}[element]
    body = f"if (i >= 7 && i < 7 + n && i % 3) y[i] = x[i - 7]{'.y' * (count > 1)};"
    kernel = in_lanes(body, f"global {element} *x, global int *y, int n")
    for n in range(1, 50):
        x, y = fuzz.fenced(at_end)(n * count, dtype), np.zeros(64, I32)
        x[:] = np.arange(x.size) + 1
        direct.run(kernel, x, y, I32(n), global_size=64)
        assert y.tolist() == [(i - 6) * count if 7 <= i < 7 + n and i % 3 else 0 for i in range(64)]


@pytest.mark.parametrize(
    "body",
    [
        "for (int j = 0; j < n; j++) sum += x[i * n + j];",
        "for (int j = 0; j < n; j++) sum += x[(39 - i) * n + j];",
        "for (int j = 0; j < n; j++) sum += x[(i << (n & 3)) + j];",
        "for (int j = 0; j < n; j++) sum += x[i * i / 8 + j];",
        "int j = i * n; while (x[j] & 1) j++; sum = x[j + 1];",
        "int j = i * n; if (x[i] & 1) { j += 2; y[i + 40] = 1; } sum = x[j];",
        "sum = x[(i & 3) * (i & 7) * n] + x[n << (i & 3)];",
    ],
)
def test_items_that_walk_their_own_rows(body):
    kernel = in_lanes(f"int sum = 0; {body} y[i] = sum;", "global int *x, global int *y, int n")
    x, outputs = np.random.default_rng(0).integers(99, size=400, dtype=I32), np.zeros((2, 80), I32)
    for width, y in zip((1, 16), outputs, strict=True):
        direct.run(direct.with_width(kernel, width), x, y, I32(7), global_size=40)
    assert outputs[0].tolist() == outputs[1].tolist()


@pytest.mark.parametrize("index", ["i & (n - 1)", "(n - 1) & i", "i ^ n", "n | i"])
def test_an_index_that_is_usually_consecutive_gets_one_access(index):
    kernel = in_lanes(f"x[{index}] = {index};", "global int *x, int n")
    for n in (2, 32):
        x, written = np.full(64, -1, I32), eval(index, {"i": np.arange(64), "n": n})
        direct.run(kernel, x, I32(n), global_size=64)
        assert x.tolist() == [place if place in written else -1 for place in range(64)]
    assert re.search(ONE_STORE, direct.backend().listings(kernel)["kernel.ll"], re.MULTILINE)


def test_lanes_lie_along_a_dimension_that_has_room():
    x, kernel = np.zeros((50, 2), I32), in_lanes("x[get_global_id(1) * 2 + i] = get_global_id(1) - i;")
    direct.run(kernel, x, global_size=(2, 50))
    assert [built.code.gang.axis for built in kernel.builds.values()] == [1]
    assert x.tolist() == [[row, row - 1] for row in range(50)]

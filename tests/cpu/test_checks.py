"""The cpu's short forms of bounds checks catch exactly what the plain comparison of an offset with both ends does."""

import direct
import fuzz
import numpy as np
import pytest
from msgspec import structs

from abreast.geometry import Box, Grid
from abreast.protocol import Launch, Pointer

ITEMS, WORDS = 5, 40
ROW = "for (int j = from + i; j < to + i; j++)"
IN_ONE_STEP = [
    "sum = b[a[i + from]];",
    "sum = (b + 3)[a[i + from]] + (b - 2)[(uint)a[i + to]];",
    "int c = a[i + from]; if (c >= 0) sum = (b + 2)[c];",
    "sum = (b + 4)[((global const char *)a)[4 * (i + from)]] + b[((global const ushort *)a)[2 * (i + to)]];",
    "sum = b[((global const long *)a)[i + from] >> 32] + b[(long)(a[i + to] & ~15) << 32];",
    "sum = (step > 1 ? a : b)[(long)(a[i + to] & ~15) << 32];",
    "sum = ((global const Three *)b)[a[i + from] / 3].y + vload3(a[i + to] / 4, b).z;",
    "sum = (b + step)[a[i + from]] + (b + 0x80000000l)[a[i + to] | INT_MIN];",
    "int own[12] = {1, 2, 3}; own[a[i + from]] = 7; sum = own[step];",
    f"{ROW} {{ if (b[a[j]] == 3) break; sum++; }}",
]
WITH_A_FAST_LOOP = [
    f"{ROW} sum += a[j] * b[a[j]];",
    f"{ROW} sum += a[j + 2] * ((global const short *)b)[j - 1] + b[a[j]];",
    f"{ROW} if (a[j] > 4) out[a[j]] = 1;",
    f"{ROW} sum += 100 / (b[a[j]] - 5);",
    f"{ROW} sum += b[(int)(a[j] * 0x40000000u + 1)] + b[9 - j];",
    f"int own[12] = {{1, 2, 3}}; {ROW} sum += own[a[j]]++;",
    f"{ROW} sum += b[a[j]]; for (int j = 0; j < (sum & 7); j++) sum += a[j] + b[sum & 15];",
    f"long far = (long)(a[i] & ~15) << 32; {ROW} out[j] = a[j] > 4 ? b[far] : 0;",
    "for (uint j = from + i; j < (uint)(to + i); j++) sum += b[a[j]];",
    "for (int j = from + i; j <= to; j += step) sum += a[j] + b[a[j + 1]];",
    "for (long j = from + i; to + i > j; j++) sum += b[a[j]];",
]


def load(body, *, plain):
    # The enum keeps the two apart in the cache.
    source = f"""typedef struct {{ int x, y, z; }} Three; enum {{ plain_{plain} }};
    kernel void k(int from, int to, int step, global const int *a, global const int *b, global int *out) {{
        int i = get_global_id(0); uint sum = 0; {body} out[20 + i] = sum;
    }}"""
    changes = {"hoists_checks": False, "predicts_branches": False} if plain else {}
    kernel = direct.load_checked_for(source, **changes)
    kernel.item = structs.replace(kernel.item, gathered=()) if plain else kernel.item
    return kernel


def random_launch(random):
    """A function that runs ranges of items, and gives their faults and the output. Each array touches a fence."""
    start = random.choice([-1, 0, 1, 2, 2, 3])
    arguments = [np.int32(each).tobytes() for each in (start, start + random.integers(-1, 7), random.integers(1, 4))]
    data = random.integers(2, 12, (2, WORDS), np.int32)
    data[0, random.integers(20)] = random.choice([-5, -3, -1, 0, 1, 11, 12, 15, 16, 17, 2**31 - 1, -(2**31)])
    ends = [(random.choice([0, 0, 0, 2]), random.choice([2, 12, 16, 17, WORDS, WORDS, WORDS])) for _ in data]
    arrays = []
    for number, (low, high) in enumerate(np.array([*ends, (0, 30)]).tolist()):
        arrays.append(fuzz.fenced(random.integers(2))(high - low, np.int32))
        arrays[-1][:] = data[number % 2, low:high]
        arguments.append(Pointer(number, -4 * low, 4 * low, 4 * high))
    grid = Grid(1, (ITEMS, 1, 1), (1, 1, 1), (0, 0, 0))

    def run(kernel, ranges):
        arrays[2][:] = 0
        memories = {number: each.ctypes.data for number, each in enumerate(arrays)}
        steps = (Launch(0, grid, Box((start, 0, 0), (stop, 1, 1)), arguments) for start, stop in ranges)
        found = (direct.backend(1).launch(None, kernel, step, memories) for step in steps)
        return [findings()[0] for findings in found if findings], arrays[2].tolist()

    return run


@pytest.mark.parametrize("body", IN_ONE_STEP + WITH_A_FAST_LOOP)
def test_short_checks_agree_with_plain_ones(body):
    plain, short = direct.with_width(load(body, plain=True), 1), load(body, plain=False)
    assert (".fast" in short.item.ir) == (body in WITH_A_FAST_LOOP and short.item.widest == 1)
    alone, in_lanes = direct.with_width(short, 1), direct.with_width(short, 8)
    random, faulty, turns = np.random.default_rng(0), 0, 300
    for _ in range(turns):
        run = random_launch(random)
        faults, right = run(plain, [(item, item + 1) for item in range(ITEMS)])
        for kernel in (alone, in_lanes):
            found, out = run(kernel, [(0, ITEMS)])
            assert bool(found) == bool(faults)
            assert set(found) <= set(faults[:1] if kernel is alone else faults)
            assert faults or out == right
        faulty += bool(faults)
    assert 5 < faulty < turns - 5


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("array", ["int own[16] = {1}", "local int own[16]", "global const int *own = a"])
def test_an_offset_that_wraps_to_below_the_array_is_caught(array, width):
    write = "" if "global" in array else "own[a[1]] = 1;"
    source = f"kernel void k(global const int *a, global int *out) {{ {array}; {write} *out = own[(long)*a << 32]; }}"
    kernel = direct.with_width(direct.load(source, checked=True), width)
    fault = direct.run(kernel, np.int32([2**31 - 1, 3]), np.zeros(1, np.int32), global_size=8)
    assert (fault.kind, fault.offset) == ("bounds", -(2**34))

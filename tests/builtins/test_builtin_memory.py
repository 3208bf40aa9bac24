"""Vector loads and stores, shuffles, asynchronous copies and atomics."""

import numpy as np
import pytest
from builtin_calls import RANK, UNSIGNED
from evaluation import DTYPES, evaluate

import abreast


def test_loads_and_stores_touch_only_their_own_elements(own_pool):
    program = abreast.Program("""
    kernel void move(constant short *from, global short *to, global const half *halves, global half *packed) {
        size_t i = get_global_id(0);
        vstore3(vload3(i, from + 1), 2 * i, to + 1);
        vstore_half3(vloada_half3(i, halves), i, packed);
    }""")
    source, target = np.arange(31, dtype=np.int16), np.full(58, -1, np.int16)
    halves, packed = np.arange(40, dtype=np.float16), np.zeros(30, np.float16)
    own_pool.run(program.move, source, target, halves, packed, global_size=10)
    expected = np.full((10, 6), -1)
    expected[:, :3] = source[1:].reshape(10, 3)
    np.testing.assert_equal(target, [-1, *expected.ravel()[:57]])
    np.testing.assert_equal(packed, halves.reshape(10, 4)[:, :3].ravel())


@pytest.mark.parametrize(("T", "width"), [("char", 16), ("ushort", 8), ("float", 4), ("double", 2)])
def test_shuffles_ignore_the_high_bits_of_the_mask(own_pool, T, width):
    rng = np.random.default_rng(1)
    x, y = rng.integers(0, 100, (2, 30, width)).astype(DTYPES[T])
    mask = rng.integers(0, 256, x.shape).astype(DTYPES[UNSIGNED[RANK[T]]])
    expressions = {"shuffle(x, m)": T, "shuffle2(x, y, m)": T}
    one, two = evaluate(own_pool, expressions, width, x=x.ravel(), y=y.ravel(), m=mask.ravel()).values()
    np.testing.assert_equal(one, np.take_along_axis(x, mask.astype(int) % width, 1).ravel())
    np.testing.assert_equal(two, np.take_along_axis(np.hstack([x, y]), mask.astype(int) % (2 * width), 1).ravel())


@pytest.mark.parametrize("local_size", [(1, 1, 1), (5, 3, 2), (64, 1, 1)])
def test_asynchronous_copies(own_pool, local_size):
    program = abreast.Program("""
    kernel void copy(global const float3 *from, global float3 *packed, global float3 *spread) {
        local float3 odd[37], first[37];
        size_t group = get_group_id(0);
        prefetch(from + 74 * group, 74);
        event_t events[2];
        events[0] = async_work_group_strided_copy(odd, from + 74 * group + 1, 37, 2, 0);
        events[1] = async_work_group_copy(first, from + 74 * group, 37, 0);
        wait_group_events(2, events);
        event_t both = async_work_group_copy(packed + 37 * group, odd, 37, 0);
        both = async_work_group_strided_copy(spread + 111 * group, first, 37, 3, both);
        wait_group_events(1, &both);
    }""")
    source = np.random.default_rng(2).random((6, 74, 4), np.float32)
    packed, spread = np.zeros((6, 37, 4), np.float32), np.zeros((6, 37, 3, 4), np.float32)
    global_size = (6 * local_size[0], *local_size[1:])
    own_pool.run(program.copy, source, packed, spread, global_size=global_size, local_size=local_size)
    np.testing.assert_equal(packed[..., :3], source[:, 1::2, :3])
    np.testing.assert_equal(spread[:, :, 0, :3], source[:, :37, :3])
    assert not spread[:, :, 1:].any()


@pytest.mark.parametrize("space", ["global", "local"])
@pytest.mark.parametrize(("T", "prefix"), [("int", "atomic"), ("uint", "atom"), ("long", "atom"), ("ulong", "atom")])
def test_atomics_lose_no_update(own_pool, T, prefix, space):
    source = """
    kernel void update(global const T *values, global T *cells, global T *replaced) {
        local T near[11];
        size_t i = get_global_id(0);
        if (get_local_id(0) < 11 && IS_LOCAL) near[get_local_id(0)] = cells[get_local_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        T x = values[i];
        A_add(CELLS, x), A_sub(CELLS + 1, x), A_inc(CELLS + 2), A_dec(CELLS + 3);
        A_min(CELLS + 4, x), A_max(CELLS + 5, x), A_and(CELLS + 6, x | 6), A_or(CELLS + 7, x & 6), A_xor(CELLS + 8, x);
        replaced[i] = A_xchg(CELLS + 9, x);
        T seen = 0, expected;
        do expected = seen; while ((seen = A_cmpxchg(CELLS + 10, expected, expected + 3)) != expected);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) < 11 && IS_LOCAL) cells[get_local_id(0)] = near[get_local_id(0)];
    }""".replace("A_", f"{prefix}_")
    near = space == "local"
    program = abreast.Program(source, [f"-DT={T}", f"-DIS_LOCAL={near:d}", f"-DCELLS={'near' if near else 'cells'}"])
    size, dtype = 128 if near else 4096, np.dtype(DTYPES[T])
    x = np.frombuffer(np.random.default_rng(3).bytes(size * dtype.itemsize), dtype)
    cells, replaced = np.array([0, 0, 0, size, x[0], x[0], 15, 1, 0, 7, 0], dtype), np.zeros_like(x)
    own_pool.run(program.update, x, cells, replaced, global_size=size, local_size=128)
    sums = np.stack([x, -x]).sum(1, dtype).tolist()
    assert cells[:9].tolist() == [*sums, size, 0, x.min(), x.max(), 6, 7, np.bitwise_xor.reduce(x)]
    assert sorted([*replaced.tolist(), cells[9].item()]) == sorted([7, *x.tolist()])
    assert cells[10] == 3 * size

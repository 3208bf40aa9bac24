"""Inside a chunk, a kernel sees the undivided launch; and every kind of argument reaches it intact."""

import numpy as np
import pytest

import abreast

QUESTIONS = "global_id local_id group_id global_offset global_size local_size num_groups".split()  # noqa: SIM905
IDS = f"""
size_t from_offset(uint d) {{ return get_global_id(d) - get_global_offset(d); }}
kernel void k(global const uint *dimensions, global ulong *out) {{
    size_t item = (from_offset(2) * get_global_size(1) + from_offset(1)) * get_global_size(0) + from_offset(0);
    for (int i = 0; i < 5; i++) {{
        global ulong *row = out + (item * 5 + i) * 8;
        {"".join(f"row[{n}] = get_{name}(dimensions[i]);" for n, name in enumerate(QUESTIONS))}
        row[7] = get_work_dim();
    }}
}}"""


@pytest.mark.parametrize(
    ("size", "local", "offset"),
    [((24,), (4,), (5,)), ((6, 8), (3, 2), (0, 7)), ((4, 6, 4), (2, 3, 2), (1, 2, 3))],
)
def test_every_function_gives_the_whole_launch_for_any_dimension(pool, device, size, local, offset):
    # OpenCL drivers differ on what lies past the third dimension, and it is they that answer there.
    asked = np.array([0, 1, 2, 3, 99] if not device.startswith("opencl") else [0, 1, 2, 1, 0], np.uint32)
    out = np.zeros((*size[::-1], 5, 8), np.uint64)
    kernel = abreast.Program(IDS).k
    pool.run(kernel, asked, out, global_size=size, local_size=local, global_offset=offset, max_chunk=np.prod(local))
    for place in np.ndindex(size):
        for i, d in enumerate(asked):
            p, n, w, o = (place[d], size[d], local[d], offset[d]) if d < len(size) else (0, 1, 1, 0)
            assert out[place[::-1]][i].tolist() == [p + o, p % w, p // w, o, n, w, n // w, len(size)]


@pytest.mark.parametrize("size", [(1,), (257,), (1009,), (3, 67), (131, 5), (5, 7, 67), (1, 1, 131)])
def test_no_item_beyond_the_launch_runs(pool, size):
    source = """kernel void k(global int *count) {
        count[(get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0)]++;
    }"""
    count = np.zeros(np.prod(size) + 300, np.int32)
    pool.run(abreast.Program(source).k, count, global_size=size, max_chunk=100)
    assert count.tolist() == [1] * np.prod(size) + [0] * 300


@pytest.mark.parametrize("size", [(3_000_017,), (1 << 22,), (1531, 1709), (65, 40_000), (7, 5, 80_000), (256, 97, 99)])
def test_each_item_of_a_large_launch_runs_once(pool, size):
    """On a GPU a thread then runs several. A resident keeps the launch in one piece."""
    source = """kernel void k(global uint *sums) {
        uint i = ((get_global_id(2) - get_global_offset(2)) * get_global_size(1) + get_global_id(1)
                  - get_global_offset(1)) * get_global_size(0) + get_global_id(0) - get_global_offset(0);
        sums[i] += i + 1;
    }"""
    items = np.prod(size)
    with pool.put(np.zeros(items + 2000, np.uint32)) as sums:
        pool.run(abreast.Program(source).k, sums, global_size=size, global_offset=(11, 3, 5)[: len(size)])
        np.testing.assert_array_equal(sums.get(), np.pad(np.arange(1, items + 1), (0, 2000)))


def test_a_fault_in_a_large_launch_names_its_item(own_pool):
    source = "kernel void k(global const int *at, global int *y) { y[get_global_id(0)] = at[at[get_global_id(0)]]; }"
    at = np.zeros(3_000_000, np.int32)
    at[2_000_700] = -5
    with pytest.raises(abreast.KernelError, match=r"at\[-5\].*2,?000,?700|2,?000,?700.*at\[-5\]"):
        own_pool.run(abreast.Program(source).k, own_pool.put(at), own_pool.put(at), global_size=at.size)


def test_ids_have_64_bits(pool):
    source = "kernel void k(global ulong *out) { out[get_global_id(0) - get_global_offset(0)] = get_global_id(0); }"
    out, offset = np.zeros(600, np.uint64), 2**32 - 300
    pool.run(abreast.Program(source).k, out, global_size=600, global_offset=offset, max_chunk=256)
    assert out.tolist() == list(range(offset, offset + 600))


@pytest.mark.parametrize("shape", [(1, 70_001, 1), (1, 1, 70_001)])
def test_more_groups_than_a_cuda_grid_holds(pool, shape):
    source = "kernel void k(global uint *out) { uint g = get_group_id(1) + get_group_id(2); out[g] = g + 1; }"
    out = np.zeros(70_001, np.uint32)
    pool.run(abreast.Program(source).k, out, global_size=shape, local_size=(1, 1, 1))
    np.testing.assert_array_equal(out, np.arange(1, 70_002))


def test_values_of_every_shape(pool):
    source = """
    typedef struct { char c; double d; short s[3]; float4 v; } Mixed;
    kernel void k(char a, Mixed m, ushort b, float3 v, uchar2 w, double16 wide, long n, global double *out) {
        m.s[get_global_id(0)] += 100;  // Each item has a copy of its own.
        double all[] = {a, m.c, m.d, m.s[0], m.s[1], m.s[2], m.v.w, b, v.x, v.z, w.y, wide.s0, wide.sf, n};
        for (int i = 0; i < 14; i++) out[get_global_id(0) * 14 + i] = all[i];
    }"""
    out = np.zeros((3, 14))
    mixed = (-2, 0.1, (3, 4, 5), (0, 0, 0, 6))
    pool.run(
        abreast.Program(source).k, -1, mixed, 65535, (7, 8, 9), (1, 255), np.arange(16.0), -(2**40), out, global_size=3
    )
    expected = np.tile([-1, -2, 0.1, 3, 4, 5, 6, 65535, 7, 9, 255, 0, 15, -(2**40)], (3, 1))
    expected[:, 3:6] += 100 * np.eye(3)
    np.testing.assert_array_equal(out, expected)


def test_constant_data_and_arguments_mix(pool):
    source = """
    constant int squares[] = {0, 1, 4, 9};
    constant char word[] = "addrspace(2) spir_func";
    kernel void k(constant int *given, global int *out) {
        int i = get_global_id(0);
        constant int *table = i & 4 ? given : squares;
        out[i] = table[i & 3] * 1000 + word[i];
    }"""
    out = np.zeros(22, np.int32)
    pool.run(abreast.Program(source).k, np.array([5, 6, 7, 8], np.int32), out, global_size=22, max_chunk=8)
    assert out.tolist() == [[0, 1, 4, 9, 5, 6, 7, 8][i % 8] * 1000 + c for i, c in enumerate(b"addrspace(2) spir_func")]


def test_local_variables_and_arguments_do_not_overlap(pool):
    source = """kernel void k(local char *a, local double4 *b, global int *out) {
        local char flag;
        local int tile[8];
        local short pair[2];
        int i = get_local_id(0), group = get_group_id(0);
        if (i == 0) { flag = group; pair[0] = 1; pair[1] = 2; }
        if (i < 3) a[i] = 10 + i;
        tile[i] = 100 * i;
        b[i] = 1000 * i;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = flag + pair[1] + a[i % 3] + tile[7 - i] + tile[2] + (int)b[7 - i].w;
    }"""
    out, i = np.zeros((5, 8), np.int32), np.arange(8)
    kernel = abreast.Program(source).k
    pool.run(kernel, abreast.Local(3), abreast.Local(256), out, global_size=40, local_size=8, max_chunk=16)
    np.testing.assert_array_equal(out, np.arange(5)[:, None] + 2 + 10 + i % 3 + 1100 * (7 - i) + 200)


def test_a_barrier_orders_global_memory(pool):
    source = """kernel void k(global int *x) {
        int i = get_local_id(0);
        x[i] = i;
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (i == 63) x[0] = 7;
        barrier(CLK_GLOBAL_MEM_FENCE);
        x[64 + i] = x[i];
    }"""
    x = np.zeros(128, np.int32)
    pool.run(abreast.Program(source).k, x, global_size=64, local_size=64)
    assert x[64:].tolist() == [7, *range(1, 64)]


def test_aliased_parameters_see_each_other(pool):
    source = """kernel void k(global int *restrict a, global const int *restrict b) {
        int i = get_global_id(0), before = b[i];
        a[i] = before + 1;
        a[i] += b[i];
    }"""
    x = np.arange(100, dtype=np.int32)
    pool.run(abreast.Program(source).k, x, x, global_size=100)
    np.testing.assert_array_equal(x, 2 * np.arange(1, 101))


def test_more_local_memory_than_48_kib(own_pool):
    source = """kernel void k(local int *more, global int *out) {
        local int tile[13000];
        for (int i = get_local_id(0); i < 13000; i += 64) { tile[i] = i; more[i % 2048] = 1; }
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = tile[12999 - get_local_id(0)] + more[2047];
    }"""
    out = np.zeros(64, np.int32)
    own_pool.run(abreast.Program(source).k, abreast.Local(8192), out, global_size=64, local_size=64)
    np.testing.assert_array_equal(out, 13000 - np.arange(64))


def test_a_register_hungry_kernel_gets_the_largest_group(own_pool):
    source = """kernel void k(global uint *x, int rounds) {
        uint held[96];
        _Pragma("unroll") for (int i = 0; i < 96; i++) held[i] = x[get_local_id(0)] * (i + 1) >> i % 7;
        for (int round = 0; round < rounds; round++)
            _Pragma("unroll") for (int i = 0; i < 96; i++) held[i] = held[i] * 3 + held[(i + 1) % 96];
        x[get_local_id(0)] = held[0];
    }"""
    x = np.arange(1024, dtype=np.uint32)
    held = [x * (i + 1) >> i % 7 for i in range(96)]
    for i in list(range(96)) * 3:
        held[i] = held[i] * 3 + held[(i + 1) % 96]
    own_pool.run(abreast.Program(source).k, x, 3, global_size=1024, local_size=1024)
    np.testing.assert_array_equal(x, held[0])

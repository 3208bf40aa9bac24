"""A kernel's own faults are caught as it runs, are named, and leave the pool as it was."""

import numpy as np
import pytest

import abreast

GATHER = """kernel void k(global const int *index, global const float *table, global float *out) {
    int i = get_global_id(0);
    out[i] = table[index[i]];
}"""


def fault(pool, source, *arguments, **options):
    """The message of the error. No worker may have died of it."""
    workers = [worker.pid for worker in pool.workers]
    with pytest.raises(abreast.KernelError) as caught:
        pool.run(abreast.Program(source).k, *arguments, timeout=120, **options)
    assert [worker.pid for worker in pool.workers] == workers
    return str(caught.value)


def ints(*numbers):
    return np.array(numbers, np.int32)


@pytest.mark.parametrize("bad", [-1, 50, 2**31 - 1, -(2**31)])
def test_a_read_out_of_bounds_names_parameter_line_and_index(own_pool, bad):
    index, table, out = np.arange(1000, dtype=np.int32) % 50, np.arange(50, dtype=np.float32), np.zeros(1000, "f4")
    index[777] = bad
    message = fault(own_pool, GATHER, index, table, out, global_size=1000, max_chunk=300)
    assert all(part in message.replace(",", "") for part in ("table", ":3", str(bad), "777"))
    index[777] = 49
    own_pool.run(abreast.Program(GATHER).k, index, table, out, global_size=1000)
    np.testing.assert_array_equal(out, index)


@pytest.mark.parametrize(
    ("access", "last"),
    [
        ("x[n] = 1", 15),
        ("atomic_inc(x + n)", 15),
        ("vstore4((int4)(1), n, x)", 3),
        ("vstore3((int3)(1), n, x)", 4),
        ("x[0] = vload8(0, x + n).s7", 8),
        ("((global long *)x)[n] = 1", 7),
        ("((global Five *)x)[n] = ((global Five *)x)[0]", 2),
        ("frexp(1.0f, x + n)", 15),
        ("vstorea_half3((float3)(1), n, (global half *)x + 1)", 7),
        ("vstore_half(1.0f, n, (global half *)x)", 31),
        ("global int *p = x; for (int i = 0; i < n; i++) p += 1 + (*p > 5); *p = 1", 15),
        ("local int t[16]; event_t e = async_work_group_copy(t, x, n, 0); wait_group_events(1, &e)", 16),
        ("local int t[16]; event_t e = async_work_group_strided_copy(t, x, n, 5, 0); wait_group_events(1, &e)", 4),
    ],
)
def test_every_kind_of_access_is_checked_to_the_byte(own_pool, access, last):
    source = f"""typedef struct {{ int a[5]; }} Five;
    kernel void k(global const int *given, global int *x) {{ int n = given[0]; {access}; }}"""
    own_pool.run(abreast.Program(source).k, ints(last), np.zeros(16, np.int32), global_size=1)
    assert ":2" in fault(own_pool, source, ints(last + 1), np.zeros(16, np.int32), global_size=1)


def test_a_write_out_of_bounds_is_never_made(own_pool):
    source = "kernel void k(global const int *index, global int *x) { x[index[get_global_id(0)]] = 1; }"
    whole = abreast.zeros(4096, np.int32)
    fault(own_pool, source, np.arange(4096, dtype=np.int32) - 1024, whole[1024:2048], global_size=4096, verify="off")
    assert not whole[:1024].any()
    assert not whole[2048:].any()


def test_a_pointer_to_either_of_two_arrays_blames_the_right_one(own_pool):
    source = """kernel void k(global int *given, global int *first, global int *second, global int *out) {
        out[0] = (given[0] ? second : first)[given[1]];
    }"""
    first, second, out = np.arange(1000, dtype=np.int32), np.arange(2000, dtype=np.int32), ints(0)
    own_pool.run(abreast.Program(source).k, ints(1, 1999), first, second, out, global_size=1)
    assert out[0] == 1999
    assert "second" in fault(own_pool, source, ints(1, 2000), first, second, out, global_size=1)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("local int tile[8]; tile[n] = 1; barrier(CLK_LOCAL_MEM_FENCE); x[1] = tile[7]", "tile"),
        ("scratch[n] = 1; barrier(CLK_LOCAL_MEM_FENCE); x[1] = scratch[7]", "scratch"),
        ("int own[8] = {0}; own[n] = 1; x[1] = own[7]", "private"),
        ("int own[8] = {0}, other[8] = {0}; (x[1] ? other : own)[n] = 1; x[1] = own[7] + other[n & 3]", "private"),
        ("int own[8] = {0}, *p = own; for (int i = 0; i <= n; i += 1 + x[1]) *p++ = 1; x[1] = own[7]", "private"),
        ("x[1] = table[n]", "table"),
    ],
)
def test_a_kernels_own_arrays_are_checked(own_pool, body, named):
    source = f"""constant int table[8] = {{2, 3, 5, 7, 11, 13, 17, 1}};
    kernel void k(global int *x, local int *scratch) {{ int n = x[0]; {body}; }}"""
    x = ints(7, 0)
    own_pool.run(abreast.Program(source).k, x, abreast.Local(32), global_size=1)
    assert x[1] == 1
    assert named in fault(own_pool, source, ints(8, 0), abreast.Local(32), global_size=1)


def test_the_rest_of_a_group_does_not_wait_for_an_item_that_faulted(own_pool):
    source = """kernel void k(global const int *index, global const int *x, global int *out) {
        local int done;
        if (get_local_id(0) == 0) done = 0;
        int turns = 0;
        for (bool stop = false; !stop; turns++) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (get_local_id(0) == 70) done = x[index[0]];
            barrier(CLK_LOCAL_MEM_FENCE);
            stop = done;
        }
        out[get_global_id(0)] = turns;
    }"""
    message = fault(own_pool, source, ints(9), ints(1), np.zeros(256, np.int32), global_size=256, local_size=128)
    assert ":7" in message


@pytest.mark.parametrize("taking", ["atomic_cmpxchg(lock, 0, 1)", "atomic_or(lock, 1)"])
def test_nobody_waits_for_a_lock_whose_holder_faulted(own_pool, taking):
    source = f"""kernel void k(global int *lock, global int *x) {{
        if (get_local_id(0)) return;
        while ({taking});
        x[x[0]] = 1;
        atomic_xchg(lock, 0);
    }}"""
    assert ":4" in fault(own_pool, source, ints(0), ints(5), global_size=4096, local_size=32)


@pytest.mark.parametrize("type", ["int", "ulong", "char4"])
@pytest.mark.parametrize("operator", ["/", "%"])
def test_division_by_zero(own_pool, type, operator):
    source = f"""kernel void k(global const {type} *d, global {type} *out) {{
        out[get_global_id(0)] = ({type})(100) {operator} d[get_global_id(0)];
    }}"""
    kernel = abreast.Program(source).k
    divisors = np.full(64, 7, kernel.parameters[0].dtype.base)
    size, out = 64 // kernel.parameters[0].layout.count, np.zeros_like(divisors)
    divisors[43] = 0
    message = fault(own_pool, source, divisors, out, global_size=size)
    assert "zero" in message
    assert ":2" in message
    own_pool.run(kernel, divisors, out, global_size=size, check_bounds=False)
    assert set(np.delete(out, 43)) == {14 if operator == "/" else 2}


def test_a_guarded_division_is_no_fault_and_overflow_wraps(own_pool):
    source = """kernel void k(global const int *d, global int2 *out) {
        int i = get_global_id(0);
        out[i] = d[i] ? (int2)(INT_MIN / d[i], INT_MIN % d[i]) : (int2)(1);
    }"""
    out = np.zeros((3, 2), np.int32)
    own_pool.run(abreast.Program(source).k, ints(-1, 0, 3), out, global_size=3)
    assert out.tolist() == [[-(2**31), 0], [1, 1], [-715827882, -2]]


@pytest.mark.parametrize(
    "body",
    [
        "if (i < n) B;",
        "if (i >= n) return; B;",
        "if (i < n) B; B;",
        "if (i < n) { x[i] = 1; B; } else { B; x[i] = 2; }",
        "for (int turn = 0; turn < 2 + (i >= n); turn++) B;",
    ],
)
def test_a_barrier_that_some_items_miss(own_pool, body):
    source = f"""#define B barrier(CLK_LOCAL_MEM_FENCE)
    kernel void k(int n, global int *x) {{ int i = get_local_id(0); {body} x[i] += 5; }}"""
    x = np.zeros(128, np.int32)
    own_pool.run(abreast.Program(source).k, 128, x, global_size=128, local_size=128)
    assert x.min() >= 5
    for n in (5, 64):
        assert "barrier" in fault(own_pool, source, n, x, global_size=128, local_size=128)

"""The opencl back end on every OpenCL device present, and on Oclgrind, which also reports any stray access."""

import os
from pathlib import Path

import numpy as np
import pytest
from harness import Worker, line, opencl_devices
from msgspec.structs import replace

from abreast.compiler import clang
from abreast.compiler.frontend import compile_source
from abreast.compiler.targets.opencl import rewrite
from abreast.compiler.unit import Variant
from abreast.geometry import Box, Grid
from abreast.protocol import Describe, Launch, Load


@pytest.fixture(scope="module", params=opencl_devices(), ids=lambda device: device.name)
def started(request):
    with Worker(request.param) as worker:
        yield worker


@pytest.fixture
def worker(started):
    before = started.errors
    yield started
    assert "Invalid" not in started.errors.removeprefix(before)


ASKS = """
typedef struct { ulong id, group, local_id, size, groups, local_size, offset, dimensions; } Answers;
Answers ask(uint d);
static inline size_t (id)(uint d) { return get_global_id (d); }
uint dimensions(void) { return get_work_dim(); }
kernel void k(global Answers *const restrict out, ulong4 start, ulong4 shape) {
    size_t place = ((id(2) - start.z) * shape.y + id(1) - start.y) * shape.x + id(0) - start.x;
    for (uint d = 0; d < 4; d++) out[place * 4 + d] = ask(d);
}
Answers ask(uint d) {
    return (Answers){id(d), get_group_id(d), get_local_id(d), get_global_size(d), get_num_groups(d),
                     get_local_size(d), get_global_offset(d), dimensions()};
}
"""


@pytest.mark.parametrize(
    ("grid", "box"),
    [
        (Grid(3, (16, 12, 6), (4, 2, 3), (5, 6, 7)), Box((8, 2, 3), (16, 6, 6))),
        (Grid(2, (8, 8, 1), (2, 4, 1), (0, 0, 0)), Box((2, 4, 0), (6, 8, 1))),
        (Grid(1, (1 << 33, 1, 1), (8, 1, 1), (3_000_000_000, 0, 0)), Box((0, 0, 0), (16, 1, 1))),
        (Grid(1, (1 << 40, 1, 1), (8, 1, 1), (0, 0, 0)), Box((2**32 - 8, 0, 0), (2**32 + 8, 1, 1))),
    ],
)
def test_work_item_functions_give_the_whole_launchs_values_in_helpers(worker, grid, box):
    out = np.zeros((*box.shape[::-1], 4, 8), np.uint64)
    first = np.array([*np.add(box.start, grid.global_offset), 0], np.uint64).tobytes()
    done = worker.run(worker.load(ASKS), grid, box, out, first, np.array([*box.shape, 0], np.uint64).tobytes())
    assert done.failure is None
    for place in np.ndindex(*box.shape):
        for d, answers in enumerate(out[place[::-1]].tolist()[:3]):
            item, local, size = box.start[d] + place[d], grid.local_size[d], grid.global_size[d]
            offset = grid.global_offset[d]
            expected = [item + offset, item // local, item % local, size, size // local, local, offset, grid.dimensions]
            assert answers == expected
    assert (out[..., 3, [0, 3, 4, 6]] == [0, 1, 1, 0]).all()


def test_a_helper_that_is_declared_in_a_block_gets_the_frame():
    source = b"kernel void k(global int *x) { int id(void); *x = 2 * id(); } int id(void) { return get_group_id(0); }"
    unit = compile_source(source)
    rewritten = rewrite(unit.text, unit.kernels["k"], aliased=False)
    assert b"2 * id(__abreast_frame)" in rewritten
    clang.run([*clang.OPENCL, "-fsyntax-only"], rewritten)


def test_a_masked_chunk_starts_and_stops_at_any_item_with_rebased_pointers(worker):
    kernel = worker.load("kernel void k(global int out[]) { out[get_global_id(0)] = get_global_size(0); }")
    out = np.zeros(64, np.int32)
    grid = Grid(1, (10**10, 1, 1), (32, 1, 1), (0, 0, 0))
    first = 5 << 30
    worker.run(kernel, grid, Box((first + 3, 0, 0), (first + 40, 1, 1)), out, skipped=first * 4)
    assert out.tolist() == [0] * 3 + [10**10 % 2**32] * 37 + [0] * 24


def test_more_rows_than_a_gpus_grid_has(worker):
    rows = 66_000
    kernel = worker.load("kernel void k(global int *out) { out[get_global_id(1)] += get_group_id(1); }")
    out = np.zeros(rows, np.int32)
    worker.run(kernel, Grid(2, (1, rows, 1), (1, 1, 1), (0, 0, 0)), Box((0, 0, 0), (1, rows, 1)), out)
    assert (out == np.arange(rows)).all()


def test_kernels_call_kernels_and_keep_local_memory_and_a_required_size(worker):
    source = """
    kernel void inner(global int *out, int add) { out[get_global_id(0)] += add + get_group_id(0); }
    __attribute__((reqd_work_group_size(4, 1, 1))) kernel void k(global int *out, local int *more) {
        local int own[4];
        own[get_local_id(0)] = get_global_id(0);
        more[get_local_id(0)] = 100;
        barrier(CLK_LOCAL_MEM_FENCE);
        inner(out, own[3 - get_local_id(0)] + more[0]);
    }
    kernel void outer(global int *out) {
        #pragma unroll
        for (int i = 0; i < 2; i++) inner(out, i);
    }
    """
    out = np.zeros(8, np.int32)
    worker.run(worker.load(source), line(8, 4)[0], Box((4, 0, 0), (8, 1, 1)), out, 16)
    assert out.tolist() == [0, 0, 0, 0, 108, 107, 106, 105]


def test_null_pointers_structs_by_value_and_text_that_looks_like_code(worker):
    source = """
    struct out { char tag; float4 v; };
    constant char text[] = "get_global_id(0) } k(";
    kernel void k(global const int *absent, struct out given, global struct out *out) {
        out->tag = absent ? '}' : given.tag + text[sizeof text - 2];
        out->v = given.v.wzyx;
    }"""
    record = np.dtype({"names": ["tag", "v"], "formats": ["i1", "4f4"], "offsets": [0, 16]})
    out = np.zeros(1, record)
    worker.run(worker.load(source), *line(1), None, np.array((1, (1, 2, 3, 4)), record).tobytes(), out)
    assert (out["tag"][0], out["v"][0].tolist()) == (ord(")"), [4, 3, 2, 1])


@pytest.mark.parametrize("count", [32, 10 << 20], ids=["small", "over the device's limit"])
def test_constant_parameters_of_any_size(worker, count):
    source = """
    constant int weights[] = {2, 3};
    int at(constant int *table, int i) { return table[i]; }
    kernel void k(constant int *table, global int *out, int i) { out[32] = at(table, i) * weights[i & 1]; }"""
    out = np.zeros(1, np.int32)
    table = np.arange(count, dtype=np.int32)
    assert worker.run(worker.load(source), *line(1), table, out, np.int32(count + 31), skipped=128).failure is None
    assert out[0] == (count - 1) * 3


def test_each_item_has_its_own_copy_of_a_struct(worker):
    source = """
    typedef struct { int a[4]; } Row;
    kernel void k(Row row, global int *out) {
        int i = get_global_id(0);
        row.a[i] += 100;
        out[i] = row.a[0] + row.a[1] + row.a[2] + row.a[3];
    }"""
    out = np.zeros(4, np.int32)
    worker.run(worker.load(source), *line(4, 4), np.ones(4, np.int32).tobytes(), out)
    assert out.tolist() == [104] * 4


def test_restrict_is_dropped_when_parameters_alias(worker):
    source = "kernel void k(global int *restrict a, global int *restrict b) { *a = 1; *b = 2; a[1] = *a; }"
    both = np.zeros(2, np.int32)
    worker.run(worker.load(source, variant=Variant(aliased=True)), *line(1), both, both)
    assert both.tolist() == [2, 2]


def test_rotations_and_plain_inline_functions(worker):
    source = "inline uint r(uint x) { return x << 5 | x >> 27; } kernel void k(global uint *x) { *x = r(*x); }"
    x = np.array([0x8000_0001], np.uint32)
    worker.run(worker.load(source), *line(1), x)
    assert x[0] == 0x30


def test_pragmas_at_the_start_of_a_kernel_keep_their_places(worker):
    source = """kernel void k(global float *x) {
        #pragma OPENCL FP_CONTRACT OFF
        #pragma unroll
        for (int i = 0; i < 2; i++) x[i] = x[i] * x[i] - x[2];
    }"""
    x = np.array([1 + 2**-12, 2, 1], np.float32)
    expected = x[:2] * x[:2] - x[2]
    worker.run(worker.load(source), *line(1), x)
    assert (x[:2] == expected).all()


def test_printed_text_goes_to_its_own_batch(worker):
    kernel = worker.load('kernel void k(int tag) { printf("%d:%d\\n", tag, (int)get_global_id(0)); }')
    grid, _ = line(40)
    launches = [Launch(kernel, grid, Box((n, 0, 0), (n + 2, 1, 1)), [np.int32(n).tobytes()]) for n in range(20)]
    for n, batch in enumerate([worker.send(launch) for launch in launches]):
        assert sorted(worker.wait(batch).printed.decode().split()) == sorted([f"{n}:{n}", f"{n}:{n + 1}"])


def test_a_division_by_zero_only_gives_an_unspecified_value(worker):
    kernel = worker.load("kernel void k(global int *x, int by) { x[0] /= by; x[1] = 7; }")
    x = np.ones(2, np.int32)
    assert worker.run(kernel, *line(1), x, np.int32(0)).failure is None
    assert x[1] == 7


def test_what_the_device_lacks_is_a_failure_and_not_a_crash(worker):
    kernel = worker.load("kernel void k(local int *x) { x[get_local_id(0)] = 1; }")
    assert worker.run(kernel, *line(1), worker.limits.local_memory + 4).failure.kind == "resources"
    group = 2 * worker.limits.group_items
    assert worker.run(kernel, *line(group, group), 4).failure.kind == "resources"
    assert worker.run(kernel, *line(1), 4).failure is None


def test_a_kernel_that_cannot_see_its_group_runs_whatever_the_local_size(worker):
    items = 2 * worker.limits.group_items
    out = np.zeros(items, np.int32)
    worker.run(worker.load("kernel void k(global int *x) { x[get_global_id(0)]++; }"), *line(items, items), out)
    assert (out == 1).all()


def test_a_vendors_compile_error_is_quoted(worker):
    unit = compile_source(b"kernel void k(global int *x) { *x = 12345; }")
    broken = replace(unit, text=unit.text.replace(b"12345", b"undeclared"))
    failure = worker.wait(worker.send(Load(-1, broken, "k", Variant()))).failure
    assert failure.kind == "compile"
    assert "undeclared" in failure.message


def test_listings_hold_what_the_driver_compiled(worker):
    kernel = worker.load("kernel void k(global int *x) { *x = 12345; }")
    assert "12345" in worker.do(Describe(kernel)).listings["kernel.cl"]


@pytest.mark.parametrize("hardware", opencl_devices(), ids=lambda device: device.name)
def test_every_thread_stays_on_the_workers_cores(hardware):
    core = max(os.sched_getaffinity(0))
    with Worker(hardware, cores=(core,)) as worker:
        worker.run(worker.load("kernel void k(global int *x) { *x = 1; }"), *line(1), np.zeros(1, np.int32))
        for thread in Path(f"/proc/{worker.process.pid}/task").iterdir():
            assert os.sched_getaffinity(int(thread.name)) == {core}


def test_a_barrier_in_a_loop_that_data_ends(worker):
    kernel = worker.load("""kernel void k(global int *x) {
        local int moved, t[16];
        int i = get_local_id(0);
        t[i] = x[i];
        for (int phase = 0, quiet = 0; quiet < 2; phase ^= 1) {
            moved = 0;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (i % 2 == phase && i < 15 && t[i] > t[i + 1]) {
                int larger = t[i];
                t[i] = t[i + 1];
                t[i + 1] = larger;
                moved = 1;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            quiet = moved ? 0 : quiet + 1;
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        x[i] = t[i];
    }""")
    x = np.arange(16, dtype=np.int32)[::-1].copy()
    assert worker.run(kernel, *line(16, 16), x).failure is None
    assert x.tolist() == list(range(16))


def test_large_private_arrays_fit_the_stack(worker):
    kernel = worker.load("""kernel void k(global int *x) {
        int own[30000], i = get_global_id(0);
        own[x[i]] = i;
        barrier(CLK_LOCAL_MEM_FENCE);
        x[i] = own[x[128]];
    }""")
    x = np.full(129, 29999, np.int32)
    assert worker.run(kernel, *line(128, 128), x).failure is None
    assert x[:128].tolist() == list(range(128))

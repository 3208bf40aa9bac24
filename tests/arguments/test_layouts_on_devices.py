"""Awkward arrays, through whole jobs of many chunks."""

import numpy as np
import pytest

import abreast

PROGRAM = abreast.Program("""
typedef struct { uchar tag; double weight; short marks[2]; } Entry;

kernel void add(global const int *x, global int *y) { y[get_global_id(0)] += x[get_global_id(0)]; }
kernel void through(global int *out, global const int *same, global int *result) {
    size_t i = get_global_id(0);
    out[2 * i + 1] = i;
    result[i] = same[2 * i];
}
kernel void apart(global const int *a, global const int *b, global long *out) {
    out[get_global_id(0)] = a == b ? -1 : b - a + a[get_global_id(0)];
}
kernel void weigh(Entry by, global Entry *entries) {
    global Entry *entry = entries + get_global_id(0);
    entry->weight = entry->weight * by.weight + entry->tag + entry->marks[by.marks[1]];
}
""")


@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1, ::-1], np.s_[1::2, 3:20], np.s_[:, 5]])
def test_writes_reach_the_view_and_nothing_else(pool, dtype, skew, key):
    table = np.ndarray((40, 23), dtype, np.zeros(skew + 40 * 23 * 4, np.uint8), skew)
    table.flat = range(table.size)
    expected, y = table.copy(), table[key]
    x = np.broadcast_to(np.arange(y.shape[-1], dtype=dtype), y.shape)
    expected[key] += x
    pool.run(PROGRAM.add, x, y, global_size=y.size, max_chunk=97)
    np.testing.assert_array_equal(table, expected)


@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_write_through_one_view_is_seen_through_another(pool, step):
    base, result = np.full(400 * abs(step), -1, np.int32)[::step], np.zeros(200, np.int32)
    pool.run(PROGRAM.through, base, base[1:], result, global_size=200, max_chunk=64)
    assert result.tolist() == base[1::2].tolist() == list(range(200))
    assert (base[::2] == -1).all()


def test_byte_swapped_records(pool):
    entries = np.zeros(300, PROGRAM.weigh.parameters[1].dtype.newbyteorder())
    entries["tag"], entries["weight"], entries["marks"] = 3, np.arange(300), (100, 200)
    pool.run(PROGRAM.weigh, (0, 0.5, (0, 1)), entries, global_size=300, max_chunk=64)
    assert np.array_equal(entries["weight"], np.arange(300) * 0.5 + 203)
    assert (entries["marks"] == (100, 200)).all()


def test_a_kernel_can_tell_that_its_inputs_overlap(pair):
    x, out = np.arange(1000, dtype=np.int32), np.zeros(900, np.int64)
    pair.run(PROGRAM.apart, x, x[7:], out, global_size=900, max_chunk=100)
    np.testing.assert_array_equal(out, 7 + x[:900])
    pair.run(PROGRAM.apart, x, x, out, global_size=900, max_chunk=100)
    assert (out == -1).all()

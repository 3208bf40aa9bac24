"""Valid kernels that the analysis can't see through, or that strain a code generator. Any cut gives the same answer."""

import numpy as np
import pytest

import abreast

ITEMS = 1024
IDS = np.arange(ITEMS, dtype=np.int32)
A = np.random.default_rng(0).permutation(IDS)
OLD = -1 - IDS

# The body of a kernel over `a` (a permutation) and `o`, and what `o` must become.
CASES = {
    "optional_outputs": (
        "int x, t[2] = {0}; put(&x, i); put(a[x] & 1 ? t + (x & 1) : 0, 5); o[x] = t[i & 1];",
        A % 2 * 5,
    ),
    "local_null": (
        "local int t[256]; t[i % 256] = i; local int *p = a[i] & 1 ? t : 0; o[i] = p ? p[i % 256] : -1;",
        np.where(A & 1, IDS, -1),
    ),
    "private_list": (
        """Node nodes[7], *head = NULL;
        for (int j = 0; j < a[i] % 8; j++) { nodes[j] = (Node){head, j}; head = nodes + j; }
        for (o[i] = 0; head; head = head->next) o[i] += head->value;""",
        A % 8 * (A % 8 - 1) // 2,
    ),
    "swapped_private_arrays": (
        """int x[4] = {i, i, i, i}, y[6], *p = x, *q = y + 2;
        for (int turn = 0; turn < a[i] % 5; turn++) {
            for (int j = 0; j < 4; j++) q[j] = p[3 - j] + 1;
            int *t = p; p = q; q = t;
        }
        o[i] = p[i & 3];""",
        IDS + A % 5,
    ),
    "array_of_pointers": ("global int *p[2] = {a, o}; o[i] = p[a[i] & 1][i];", np.where(A & 1, OLD, A)),
    "pointer_through_an_integer": ("*(global int *)((uintptr_t)o + 4 * (size_t)i) = a[i];", A),
    "different_arrays_compare_unequal": ("o[i] = a == o;", 0 * IDS),
    "jump_into_a_loop": (
        "int n = a[i], turns = 0; if (n & 1) goto odd; even: n--; turns++; odd: if (n-- > 0) goto even; o[i] = turns;",
        A // 2 + 1,
    ),
    "halves_scattered_apart": (
        "global char *c = (global char *)o; ((global short *)o)[2 * a[i]] = a[i]; c[4 * i + 2] = c[4 * a[i] + 3] = 0;",
        IDS,
    ),
    "unsigned_guard": ("uint u = i; if (u - 1 < 1022) o[u] = a[u + 0xffffffffu];", np.r_[OLD[0], A[:-2], OLD[-1]]),
    "loop_that_never_runs": ("for (int j = 0; j < a[i] - 1024; j++) o[i + 9999999] += a[-5];", OLD),
    "float_sum_by_exchange": (
        """volatile global uint *sum = (volatile global uint *)a;
        uint seen = *sum, old;
        do seen = atomic_cmpxchg(sum, old = seen, as_uint(as_float(old) + 1)); while (seen != old);
        atomic_xchg(o + (int)as_float(old), (int)as_float(old));""",
        IDS,
    ),
    "variable_dimension": (
        "o[i] = 0; for (uint d = 0; d < get_work_dim(); d++) o[i] += get_group_id(d) * get_local_size(d);",
        IDS // 256 * 256,
    ),
}
SOURCE = """typedef struct Node { struct Node *next; int value; } Node;
void put(int *place, int value) { if (place) *place = value; }
""" + "\n".join(
    f"kernel void {name}(global int *a, global int *o) {{ int i = get_global_id(0); {body} }}"
    for name, (body, _) in CASES.items()
)


@pytest.fixture(scope="module")
def program():
    return abreast.Program(SOURCE)


@pytest.mark.parametrize("name", CASES)
def test_in_chunks_on_two_workers(pair, program, name):
    a, o = A.copy(), OLD.copy()
    report = pair.run(program[name], a, o, global_size=ITEMS, max_chunk=256, verify="full")
    np.testing.assert_array_equal(o, CASES[name][1])
    assert not report.incidents


def test_a_default_group_is_never_too_deep_for_a_gpu(pool):
    kernel = abreast.Program("kernel void k(global int *o) { o[get_global_id(2)] = get_local_id(2); }").k
    o = OLD.copy()
    pool.run(kernel, o, global_size=(1, 1, ITEMS))
    np.testing.assert_array_equal(o, IDS % 64)

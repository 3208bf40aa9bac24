"""Which strategy a launch gets, how it is explained, and what planning depends on."""

import json
import struct

import numpy as np
import pytest
from msgspec import structs
from planning import XY, I, box, call, ints, kernel, plan

import abreast
from abreast.plan.call import View
from abreast.plan.merge import Merge

ONE_ARRAY = {"a": View(0, 0, 8192), "b": View(0, 0, 8192)}
SHIFTED = {"a": View(0, 4, 8192), "b": View(0, 0, 8192)}


@pytest.mark.parametrize(
    ("body", "launch"),
    [
        ("b[i] = a[i] + 1;", ONE_ARRAY),
        ("int kept = b[i]; b[i] = b[2047 - i]; b[2047 - i] = kept;", {}),
        ("b[2 * i] = b[2 * i + 3];", {}),
        ("if (i > 0) b[i] += b[0];", {}),
        ("if (i == 5) b[0] = b[1];", {}),
        ("int other = b[i ^ 1]; barrier(CLK_GLOBAL_MEM_FENCE); b[i] = other;", {"local": 64}),
        ("a[i] = atomic_inc(b + get_group_id(0));", {"local": 64}),
    ],
)
def test_in_place_kernels_split_if_groups_keep_apart(body, launch):
    assert plan(I + body, 1024, **launch).strategy == "split"


@pytest.mark.parametrize(
    ("body", "launch", "merge"),
    [
        ("b[a[i]] = i;", {}, Merge("store", 4)),
        ("if (a[i]) *b = 1;", {}, Merge("store", 4)),
        ("b[i / 2] = 1;", {}, Merge("store", 4)),
        ("((global int4 *)b)[a[i]] = i;", {}, Merge("store", 16)),
        ("vstore3((int3)i, a[i], b);", {}, Merge("store", 12)),
        ("vstore4((int4)i, 0, b + 2 * a[i]);", {}, Merge("store", 8)),
        ("b[a[i]] = i; ((global short *)b)[a[i + 1]] = 1;", {}, Merge("store", 2)),
        ("a[i % 3] = 1; b[i % 5] = 2;", SHIFTED, Merge("store", 4)),
        ("atomic_inc(b + a[i]); atomic_sub(b, i);", {}, Merge("add", 4)),
        ("atomic_add(a, i); atomic_add(b, i);", SHIFTED, Merge("add", 4)),
        ("atomic_min(b, i);", {}, Merge("smin", 4)),
        ("atomic_max((global uint *)b, i);", {}, Merge("umax", 4)),
        ("atom_min((global ulong *)b, i);", {}, Merge("umin", 8)),
        ("atomic_or(b + i / 32, 1 << i);", {}, Merge("or", 4)),
    ],
)
def test_scatters_flags_and_blind_atomics_merge(body, launch, merge):
    planned = plan(I + body, 1024, **launch)
    assert (planned.strategy, planned.uses[-1].merge) == ("merge", merge)


@pytest.mark.parametrize(
    ("body", "launch", "reason"),
    [
        ("int next = b[i + 1];\nb[i] = next;", {}, "writes to b at <source>:2 may be read by another (<source>:1)"),
        ("b[i] = a[i];", SHIFTED, "may be read by another"),
        ("\n\nb[a[i]] += 1;", {}, "writes to b may be read by another (<source>:3)"),
        ("a[i] = atomic_inc(b);", {}, "the result of atomic_inc on b is used"),
        ("atomic_xchg(b, i);", {}, "atomic_xchg on b depends on the order"),
        ("atomic_cmpxchg(b, 0, i);", {}, "atomic_cmpxchg on b depends on the order"),
        ("atomic_add(b, i); atomic_max(b + 1, i);", {}, "b gets atomic_add at <source>:1 and another kind"),
        ("atomic_min(b, i); atomic_min((global uint *)b, i);", {}, "another kind"),
        ("atomic_add(b, i); atom_add((global long *)b, i);", {}, "another kind"),
        ("atomic_add(b, i); b[a[i]] = 1;", {}, "another kind"),
        ("atomic_add(b, a[0]);", ONE_ARRAY, "another kind"),
        ("*(volatile global int *)b = i;", {}, "volatile"),
    ],
)
def test_what_may_communicate_runs_whole(body, launch, reason):
    planned = plan(I + body, 1024, **launch)
    assert planned.strategy == "single" and reason in planned.reason
    assert planned.partition(1, None).units == 1 and not any(use.merge for use in planned.uses)


def test_ids_that_wrap_onto_each_other_do_not_split():
    body = "uint i = get_global_id(0); b[i] += 1;"
    assert [plan(body, size, b=1 << 32).strategy for size in (1 << 32, (1 << 32) + 1)] == ["split", "single"]


def test_a_pointer_that_went_through_memory_may_be_any_that_did():
    planned = plan(I + "global int *both[2] = {a, b}; both[(i * i >> n) & 1][i] = 1;", 1024, n=3)
    assert planned.checked and all(use.written for use in planned.uses)


def test_a_cycle_with_two_entries_is_unknown():
    planned = plan(I + "if (a[i]) goto in; top: b[i] = n; in: if (a[i + n--]) goto top;", 1024)
    assert planned.strategy == "merge" and planned.checked


def test_a_very_long_expression_is_cut_short():
    planned = plan(I + "uint h = i; " + "h = (h ^ (h >> 3)) * 5 + n; " * 500 + "b[i] = a[h & 15];", 1024, a=16)
    assert (planned.strategy, planned.checked) == ("split", ())


def test_a_maze_of_branches_is_given_up_on_safely():
    maze = "".join(f"if ((i + j) % {3 + k} < {k}) j += b[i] & {k}; else b[i + j] = j; " for k in range(150))
    planned = plan(I + "int j = 0; " + maze, 1024)
    assert planned.strategy == "single" and planned.footprints(box((0, 1024)))[1].writes[0].offset == 0


def test_stores_merge_whole_elements_that_changed():
    merge, original = Merge("store", 12), np.arange(9, dtype=np.int32)
    private, target = np.empty(9, np.int32), np.full(9, -1, np.int32)
    merge.prepare(original.view(np.uint8), private.view(np.uint8))
    private[4] = 77
    merge.commit(*(array.view(np.uint8) for array in (original, private, target)))
    assert target.tolist() == [-1, -1, -1, 3, 77, 5, -1, -1, -1]


@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize(
    ("operation", "expected"),
    {"add": -3, "smin": -6, "umin": 3, "smax": 3, "umax": -6, "and": 2, "or": -5, "xor": -7}.items(),
)
def test_atomics_merge_by_their_operation(operation, expected, width):
    merge, private, target = Merge(operation, width), np.empty(2 * width, np.uint8), np.array([3, -9], f"i{width}")
    merge.prepare(private, private)
    private.view(target.dtype)[0] = -6
    merge.commit(private, private, target.view(np.uint8))
    assert target.tolist() == [expected, -9]


def test_only_scalars_that_addresses_depend_on_replan():
    planner = kernel(
        I + "int sum = 0; for (int j = 0; j < w; j++) sum ^= sum + j; if (i < n && a[i] > w) b[i] = sum;"
    ).planner
    assert planner.plan(call(64, n=9, w=1)) is planner.plan(call(64, n=9, w=2))
    assert planner.plan(call(64, n=9, w=1)) is not planner.plan(call(64, n=8, w=1))


def test_fields_of_a_struct_and_lanes_of_a_vector_are_scalars():
    planner = kernel(
        I + "a[i + big.p] = big.q[0]; b[i + v.y] = 1;", "global int *a, global int *b, Big big, int2 v"
    ).planner
    base, lanes = call(64), struct.pack("ii", 0, 7)
    first, second = (
        planner.plan(structs.replace(base, values=(*base.values[:2], struct.pack("if76x", 5, q), lanes)))
        for q in (1.0, 2.0)
    )
    assert first is second
    assert [footprint.writes for footprint in first.footprints(box((0, 4)))] == [(ints(5, 4),), (ints(7, 4),)]


@pytest.mark.parametrize(
    ("body", "size", "local"),
    [
        ("b[0] = get_local_id(0);", 1000, (250,)),
        ("b[0] = get_local_id(0);", 1009, (1,)),
        ("b[0] = get_local_id(0);", (48, 10), (48, 5)),
        ("b[0] = 1;", 1009, (256,)),
        ("b[0] = 1;", (1009, 1009), (64, 4)),
    ],
)
def test_default_local_size(body, size, local):
    assert plan(body, size).local_size == local


def test_local_sizes_are_checked():
    array = np.zeros(1, np.int32)
    k = abreast.Program(
        "kernel __attribute__((reqd_work_group_size(8, 2, 1))) void k(global int *a, local int *t) {}"
    ).k
    assert k.explain(array, abreast.Local(4), global_size=(16, 4)).local_size == (8, 2)
    with pytest.raises(abreast.ArgumentError, match=r"local_size is \(4, 4\), but .*reqd_work_group_size\(8, 2, 1\)"):
        k.explain(array, abreast.Local(4), global_size=(16, 4), local_size=(4, 4))
    with pytest.raises(abreast.ArgumentError, match=r"Pass global_size=\(24, 2\)"):
        k.explain(array, abreast.Local(4), global_size=20)
    with pytest.raises(abreast.ArgumentError, match="smaller Local for t"):
        k.explain(array, abreast.Local(5 << 20), global_size=(16, 4))
    with pytest.raises(abreast.ArgumentError, match="16,384 work-items, and the limit is 8,192"):
        plan("b[0] = 1;", (128, 128), (128, 128))


def test_an_empty_launch_touches_nothing():
    planned = plan(I + "b[i] = a[i];", 0, a=0, b=0)
    assert planned.partition(None, 1).units == 0 and "no work-items" in str(planned)


def test_a_plan_explains_itself():
    planned = plan(XY + "\natomic_add(b + a[x * n + y], 1);", (64, 800), n=800, b=10)
    assert str(planned).splitlines() == [
        "k: merge, since work-groups share b through atomic_add (<source>:2).",
        "Global size 64 x 800, local size 64 x 4.",
        "A chunk such as that of global ids 8..15 x 0..799:",
        "  a  reads elements 6,400..12,799 (25,600 bytes)",
        "  b  may write elements 0..9 (40 bytes) in a private copy, merged by add",
        "     is not split: work-groups share b through atomic_add (<source>:2)",
        "     has its bounds checked as it runs, at <source>:2",
    ]
    facts = json.loads(json.dumps(planned.as_dict()))
    assert facts["arrays"][0]["reads"] == [{"offset": 25600, "width": 25600, "axes": []}]
    assert facts["arrays"][1]["merge"] == {"operation": "add", "width": 4}


def test_reaching_one_array_from_another_is_caught(pools):
    stray = abreast.Program("kernel void k(global int *a, global int *b) { a[b - a + get_global_id(0)] = 7; }").k
    with pytest.raises(abreast.KernelError, match="out of bounds"):
        pools("cpu").run(stray, np.zeros(8, np.int32), np.zeros(8, np.int32), global_size=8)

import random
from itertools import islice

import numpy as np
import pytest
from planning import XY, I, kernel, plan

import abreast

SIDE = 16_384
LARGE = {"size": (SIDE, SIDE), "w": SIDE, "n": SIDE, "a": SIDE**2, "b": SIDE**2}
TRANSPOSE = XY + "b[x * n + y] = a[y * w + x];"
STENCIL = XY + "b[y * w + x] = a[max(y - 1, 0) * w + x] + a[min(y + 1, n - 1) * w + x];"


def chunks(partition, most):
    start = 0
    while start < partition.units:
        stop = partition.fit(start, min(start + most(), partition.units))
        yield partition.box(start, stop)
        start = stop


def hulls(planned, box):
    return sum(each.hull_bytes for each in planned.footprints(box))


@pytest.mark.parametrize("seed", range(40))
def test_any_ranges_of_units_tile_the_launch(seed):
    rng = random.Random(seed)
    local = rng.choice([None, (4, 2, 1)])
    size = tuple(rng.randint(1, most) * grain for most, grain in zip((90, 40, 5), local or (1, 1, 1), strict=True))
    most_items = rng.choice([10**9, 500, 37, 8])
    partition = plan("b[a[0]] = 1;", size, local).partition(most_items, None)
    most, covered = partition.most(1 << 40, 1 << 40), np.zeros(size, int)
    for box in chunks(partition, lambda: rng.randint(1, most)):
        assert box.items <= most_items and not any(np.mod(box.start + box.stop, (local or (1, 1, 1)) * 2))
        covered[tuple(map(slice, box.start, box.stop))] += 1
    assert (covered == 1).all()


def test_the_smallest_chunk_is_a_work_group():
    partition = plan(I + "b[i] = get_local_id(0);", 1024, 64).partition(1, None)
    assert (partition.unit_items, partition.most(1 << 30, 1 << 30)) == (64, 1)


@pytest.mark.parametrize(("index", "shape"), [("y * w + x", (SIDE, 1, 1)), ("x * n + y", (1, SIDE, 1))])
def test_the_cut_follows_the_memory(index, shape):
    partition = plan(XY + f"b[{index}] = a[{index}];", **LARGE).partition()
    assert partition.box(0, 1).shape == shape
    assert (partition.unit_bytes, partition.chunk_bytes, partition.setup_bytes) == (8 * SIDE, 0, 0)


def test_the_smaller_matrix_of_a_product_is_the_one_sent_to_all():
    body = (
        XY
        + "int sum = 0; for (int k = 0; k < 512; k++) sum += a[y * 512 + k] * a[n + x * 512 + k]; b[y * w + x] = sum;"
    )
    tall, wide = (plan(body, size, w=size[0], n=1 << 24, a=1 << 25, b=1 << 22) for size in ((256, 8192), (8192, 256)))
    assert (tall.partition().order[-1], wide.partition().order[-1]) == (1, 0)


def test_halos_and_whole_arrays_are_priced():
    assert plan(STENCIL, **LARGE).partition().chunk_bytes == 2 * 4 * SIDE
    assert plan(I + "b[i] = a[b[i]];", 1 << 20, a=999).partition().setup_bytes == 4 * 999


@pytest.mark.parametrize("body", [TRANSPOSE, STENCIL, XY + "b[y * w + x] = a[(n - 1 - y) * w + x];"])
def test_chunks_fit_a_quarter_of_the_data(body):
    planned, limit = plan(body, **LARGE), 2 * SIDE**2
    partition = planned.partition(None, limit)
    most = partition.most(1 << 40, limit)
    boxes = list(chunks(partition, lambda: most))
    assert len(boxes) <= 64 and max(hulls(planned, box) for box in boxes) <= limit
    assert min(block.width for each in planned.footprints(boxes[0]) for block in each.reads + each.writes) >= 4096


@pytest.mark.parametrize("local", [None, 20])
def test_a_flat_transpose_is_cut_at_the_ends_of_rows(local):
    planned = plan(I + "b[i % w * n + i / w] = a[i];", 300 * 70, local, w=300, n=70, a=300 * 70, b=300 * 70)
    partition = planned.partition(None, 30_000)
    most = partition.most(1 << 40, 30_000)
    boxes = list(chunks(partition, lambda: most))
    assert len(boxes) <= 70 * 4 and max(hulls(planned, box) for box in boxes) <= 30_000
    assert [box.start[0] for box in boxes[1:]] == [box.stop[0] for box in boxes[:-1]]
    assert boxes[-1].stop[0] == 300 * 70


@pytest.mark.parametrize(
    ("body", "size", "w", "n"),
    [
        (I + "b[i] = a[(i + w) % n];", SIDE**2, 12_345, SIDE**2),
        (I + "b[(i + w) % n] = a[i];", SIDE**2, SIDE**2 - 5, SIDE**2),
        (I + "b[i] = a[(i + w) % n] + get_local_id(0);", SIDE**2, 1024, SIDE**2),
        (I + "b[i] = a[i < n ? i : i < 2 * n ? i + 2 * n : i - n];", SIDE**2, 0, SIDE**2 // 4 - 3),
        (XY + "b[y * w + x] = a[(y + 700) % n * w + (x + 5) % w];", (SIDE, SIDE), SIDE, SIDE),
    ],
)
def test_chunks_end_where_an_address_jumps(body, size, w, n):
    planned, limit = plan(body, **LARGE | {"size": size, "w": w, "n": n}), SIDE**2
    partition = planned.partition(None, limit)
    most = partition.most(1 << 40, limit)
    boxes = list(islice(chunks(partition, lambda: most), 12))
    assert sum(box.items for box in boxes) == SIDE**2 and max(hulls(planned, box) for box in boxes) <= limit


def test_a_rotation_under_a_memory_limit_takes_few_chunks():
    a, b = np.arange(50_000, dtype=np.int32), np.zeros(50_000, np.int32)
    with abreast.Pool(["cpu", "cpu"], memory_limit=a.nbytes // 2) as pool:
        report = pool.run(kernel(I + "b[i] = a[(i + w) % n];"), a, b, a.size, 777, global_size=a.size)
    np.testing.assert_array_equal(b, np.roll(a, -777))
    assert sum(share.chunks for share in report.shares) < 1000


def test_what_cannot_fit_is_refused_with_the_sizes():
    with pytest.raises(
        abreast.ArgumentError, match="the smallest chunk needs 4,004 bytes of memory, and there are 4,000"
    ):
        plan(I + "b[i] = a[b[i]];", 999, a=1000).partition(None, 4000)


def test_units_stay_small_in_a_huge_launch():
    partition = plan("b[get_global_id(1) << 34 | get_global_id(0)] = 1;", (1 << 34, 100), b=100 << 34).partition()
    assert partition.unit_items <= 1 << 20 and partition.units * partition.unit_items == 100 << 34

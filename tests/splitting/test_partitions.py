import random
from itertools import islice

import numpy as np
import pytest
from planning import XY, I, kernel, plan

import abreast
from abreast.plan import regions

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


FLAT_TRANSPOSES = [
    "if (i < w * n) b[i % w * n + i / w] = a[i];",
    "if (i < w * n) b[i] += a[i % n * w + i / n];",
    "if (i < w * n) b[(w - 1 - i % w) * n + i / w] = a[i] + a[min(i + 1, w * n - 1)];",
]


@pytest.mark.parametrize("body", FLAT_TRANSPOSES)
def test_a_flat_transpose_is_cut_into_tiles(body):
    planned, limit = plan(I + body, **LARGE | {"size": SIDE**2}), 2 * SIDE**2
    partition = planned.partition(None, limit)
    most = partition.most(1 << 40, limit)
    boxes = list(islice(chunks(partition, lambda: most), 65))
    assert sum(box.items for box in boxes) == SIDE**2 and max(hulls(planned, box) for box in boxes) <= limit


def test_a_tile_of_short_rows_has_few_of_them():
    partition = plan(I + FLAT_TRANSPOSES[0], 3 << 24, w=3, n=1 << 24, a=3 << 24, b=3 << 24).partition(None, 96 << 20)
    assert 1 < len(partition.box(0, partition.fit(0, partition.most(1 << 40, 96 << 20))).solids()) <= 4096


def touched(planned, boxes):
    """For the reads and the writes of each array, a mask of bytes."""
    masks = np.zeros((2, 2, 1 << 15), np.uint8)
    for box in boxes:
        for own, footprint in zip(masks, planned.footprints(box), strict=True):
            for mask, region in zip(own, (footprint.reads, footprint.writes), strict=True):
                for block in region:
                    regions.view(mask, block)[...] = 1
    return masks


@pytest.mark.parametrize("seed", range(30))
def test_tiles_of_a_flat_index_cover_the_launch_and_have_the_footprints_of_their_rows(seed):
    rng = random.Random(seed)
    grain, height = rng.choice([1, 4]), rng.choice([1, 1, 2])
    w, n = grain * rng.randint(8, 16), grain * rng.randint(8, 16)
    size, most_items = (w * n + grain * rng.choice([0, 1, 5, 40]), height), rng.choice([10**9, 100])
    body = I + "b += get_global_id(1) * w * n; " + rng.choice(FLAT_TRANSPOSES[::2])
    planned = plan(body, size, (grain, 1) if grain > 1 else None, w=w, n=n, a=w * n, b=w * n * height)
    partition = planned.partition(most_items, 2 * w * n)
    most, covered = partition.most(1 << 40, 2 * w * n), np.zeros((*size, 1), int)
    boxes = list(chunks(partition, lambda: rng.randint(1, most)))
    for box in boxes:
        for solid in box.solids():
            covered[tuple(map(slice, solid.start, solid.stop))] += 1
        assert box.items == sum(solid.items for solid in box.solids()) <= most_items
        (a, b), (rows_a, rows_b) = touched(planned, [box]), touched(planned, box.solids())
        assert (a >= rows_a).all() and (b == rows_b).all()
    assert (covered == 1).all() and (most_items == 100 or any(box.pitch for box in boxes))


def test_a_flat_transpose_runs_in_tiles(device):
    a, b = np.arange(300 * 211, dtype=np.int32).reshape(211, 300), np.zeros((300, 211), np.int32)
    with abreast.Pool([device, device], memory_limit=a.nbytes) as pool:
        report = pool.run(kernel(I + FLAT_TRANSPOSES[0]), a, b, 211, 300, global_size=a.size + 77, verify="full")
    np.testing.assert_array_equal(b, a.T)
    assert sum(share.chunks for share in report.shares) < 300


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

"""The algebra beneath footprints, against plain sets of bytes."""

import itertools
import random

import numpy as np
import pytest

from abreast.geometry import Block, Box
from abreast.plan import regions, simplify
from abreast.plan.overlap import find_overlap
from abreast.plan.pieces import Digit, Numbering, Piece

seeded = pytest.mark.parametrize("seed", range(3))
DIGITS = [Digit(0, 1, 3, top=False), Digit(0, 3, 3, top=True)]
POINTS = list(itertools.product(range(3), repeat=2))


def spread(offset, width, axes):
    """Axes are strides and counts."""
    found = set(range(offset, offset + width))
    for stride, count in axes:
        found = {byte + stride * step for byte in found for step in range(count)}
    return found


def bytes_in(*blocks):
    for block in blocks:
        assert len(spread(block.offset, block.width, regions.axes_of(block))) == block.nbytes
    return set().union(*(spread(block.offset, block.width, regions.axes_of(block)) for block in blocks))


def random_axes(rng, most=2):
    return sorted((rng.choice([2, 3, 4, 6, 8, 12, 24, 48]), rng.randint(2, 4)) for _ in range(rng.randint(0, most)))


def random_blocks(rng, count):
    """Often alike, since only those can be joined."""
    width, axes = rng.randint(1, 4), random_axes(rng)
    for _ in range(count):
        own = rng.choice([axes, axes, axes[:-1], random_axes(rng)])
        yield regions.nest(rng.randrange(0, 49, rng.choice([1, 4, 12])), rng.choice([width, width, 2]), own)[0]


def random_pieces(rng, count):
    def strides():
        low = rng.choice([0, 2, 4, 4, 8, -4, 96])
        return low, rng.choice([3 * low, 3 * low, 0, 16, 48, 200, -48])

    usual, blocks = strides(), list(random_blocks(rng, count))
    for site, block in enumerate(blocks):
        domain = tuple(rng.choice([(0, 2), (0, 2), (0, 0), (1, 2), (2, 2), (0, 1)]) for _ in DIGITS)
        block = rng.choice([block, blocks[0]])
        own = usual if rng.random() < 0.8 else strides()
        yield Piece(400 + block.offset, block.width, tuple(regions.axes_of(block)), own, domain, 0, 9999, True, site)


def touched(pieces, point):
    found = set()
    for piece in pieces:
        if all(least <= digit <= greatest for digit, (least, greatest) in zip(point, piece.domain, strict=True)):
            found |= spread(piece.offset + int(np.dot(piece.strides, point)), piece.width, piece.inner)
    return found


@seeded
def test_nesting_covers_and_knows_when_it_is_exact(seed):
    rng = random.Random(seed)
    for _ in range(1000):
        width, axes = rng.randint(1, 5), random_axes(rng, 3)
        block, exact = regions.nest(7, width, axes)
        assert bytes_in(block) == spread(7, width, axes) if exact else bytes_in(block) >= spread(7, width, axes)


@seeded
def test_clipping_coalescing_and_containment_are_exact(seed):
    rng = random.Random(seed)
    for _ in range(1500):
        first, second, *_ = blocks = list(random_blocks(rng, rng.randint(2, 5)))
        low, high = rng.randint(0, 80), rng.randint(0, 160)
        assert bytes_in(*regions.clip(first, low, high)) == bytes_in(first) & set(range(low, high))
        assert bytes_in(*regions.coalesce(blocks)) == bytes_in(*blocks)
        assert regions.contains(first, first)
        assert not regions.contains(first, second) or bytes_in(first) >= bytes_in(second)
        assert regions.hull(blocks) == (min(bytes_in(*blocks)), max(bytes_in(*blocks)) + 1)


def test_a_view_shows_the_bytes_of_a_block():
    view = regions.view(np.arange(40, dtype=np.uint8), Block(3, 2, ((2, 20), (2, 5))))
    assert view.tolist() == [[[3, 4], [8, 9]], [[23, 24], [28, 29]]]


def test_boxes_of_digits_are_exactly_the_chunk():
    digits = [Digit(0, 2, 3, top=False), Digit(0, 6, 2, top=False), Digit(0, 12, 3, top=True)]
    for start, stop in itertools.combinations(range(0, 37, 2), 2):
        boxes = Numbering(digits).boxes(Box((start, 0, 0), (stop, 1, 1)))
        points = [point for box in boxes for point in itertools.product(*(range(a, b + 1) for a, b in box))]
        assert sorted(np.dot(points, [2, 6, 12])) == list(range(start, stop, 2))


@seeded
def test_simplifying_loses_no_byte_and_adds_none_to_what_is_exact(seed):
    rng = random.Random(seed)
    for _ in range(300):
        pieces = list(random_pieces(rng, rng.randint(1, 7)))
        digits, (fused,) = simplify.fused(DIGITS, [pieces])
        results = simplify.joined(pieces), simplify.widened(pieces, 0), simplify.covered(pieces)
        for point in POINTS:
            expected = touched(pieces, point)
            assert touched(fused, point if digits == DIGITS else (point[0] + 3 * point[1],)) == expected
            assert touched(results[0], point) == expected
            for result in results:
                assert touched([piece for piece in result if piece.exact], point) <= expected <= touched(result, point)


@seeded
def test_pieces_that_are_proved_apart_are_apart(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(3000):
        pieces = list(random_pieces(rng, rng.randint(2, 3)))
        writes, reads = pieces[:-1], pieces[-1:]
        if find_overlap(reads, writes) is None:
            proved += 1
            written, used = ({point: touched(each, point) for point in POINTS} for each in (writes, pieces))
            assert not any(written[one] & used[other] for one, other in itertools.permutations(POINTS, 2))
    assert proved > 100

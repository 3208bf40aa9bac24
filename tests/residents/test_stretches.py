import numpy as np
import pytest

from abreast.geometry import Block
from abreast.plan.regions import view
from abreast.plan.residency import stretches

SIZE = 2000


def mask_of(region):
    mask = np.zeros(SIZE, np.uint8)
    for block in region:
        view(mask, block)[...] = 1
    return mask.astype(bool)


def random_region(random):
    blocks = []
    for _ in range(random.integers(4)):
        width, axes = int(random.integers(1, 9)), ()
        for _ in range(random.integers(3)):
            axes = ((int(random.integers(2, 7)), Block(0, width, axes).end + int(random.integers(6))), *axes)
        blocks.append(Block(int(random.integers(60)), width, axes))
    return tuple(blocks)


@pytest.mark.parametrize(
    ("operation", "model"),
    [(stretches.union, np.logical_or), (stretches.intersection, np.logical_and), (stretches.difference, np.greater)],
)
def test_operations_agree_with_masks(operation, model):
    random = np.random.default_rng(0)
    for _ in range(300):
        first, second = random_region(random), random_region(random)
        result = operation(stretches.of_region(first), stretches.of_region(second))
        expected = model(mask_of(first), mask_of(second))
        np.testing.assert_array_equal(mask_of(stretches.to_region(result)), expected)
        assert stretches.size(result) == expected.sum() == sum(block.nbytes for block in stretches.to_region(result))


def test_a_column_is_one_block():
    column = (Block(8, 4, ((1000, 400),)),)
    assert stretches.to_region(stretches.of_region(column)) == column

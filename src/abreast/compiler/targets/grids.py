"""How a box of work-items becomes CUDA's grids of blocks."""

from functools import lru_cache
from itertools import product

from abreast.geometry import Box, Triple

LARGEST_GRID = (2**21 - 1, 65535, 65535)  # x could be longer, but this keeps every position within 31 bits
_BLOCK_ITEMS = 256  # fits even a kernel that takes every register that a thread may have
_ROW_ITEMS = 64  # two warps' worth of neighbours in memory; the rest of a block shares rows through the cache
_MOST_DEPTH = 64


@lru_cache(maxsize=1024)
def free_block(shape: Triple) -> Triple:
    """A block for a kernel that can't observe its group. The grid may overhang the box."""
    x = min(shape[0], _ROW_ITEMS)
    y = min(shape[1], _BLOCK_ITEMS // x)
    z = min(shape[2], _BLOCK_ITEMS // (x * y), _MOST_DEPTH)
    if x < shape[0]:
        x = min(shape[0], _BLOCK_ITEMS // (y * z) // 32 * 32)
    return x, y, z


def blocks(shape: Triple, block: Triple) -> Triple:
    return -(-shape[0] // block[0]), -(-shape[1] // block[1]), -(-shape[2] // block[2])


def fits(grid: Triple) -> bool:
    return grid[0] <= LARGEST_GRID[0] and grid[1] <= LARGEST_GRID[1] and grid[2] <= LARGEST_GRID[2]


def cut(box: Box, block: Triple) -> list[Box]:
    """Parts of whole blocks, each of which fits one grid."""
    edges = [
        [(start, min(start + size * most, stop)) for start in range(first, stop, size * most)]
        for first, stop, size, most in zip(box.start, box.stop, block, LARGEST_GRID, strict=True)
    ]
    return [Box((x[0], y[0], z[0]), (x[1], y[1], z[1])) for x, y, z in product(*edges)]

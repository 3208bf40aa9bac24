"""How a box of work-items becomes CUDA's grids of blocks."""

from functools import lru_cache
from itertools import product

from abreast.geometry import Box, Triple

LARGEST_GRID = (2**21 - 1, 65535, 65535)  # x could be longer, but this keeps every position within 31 bits
TURNS = 4  # of a block that stands for several
_BLOCK_ITEMS = 256  # fits even a kernel that takes every register that a thread may have
_ROW_ITEMS = 64  # two warps' worth of neighbours in memory; the rest of a block shares rows through the cache
_MOST_DEPTH = 64


@lru_cache(maxsize=1024)
def launches(box: Box, group: Triple | None, turns_from: float) -> tuple[Triple, list[tuple[Box, Triple]]]:
    """The block, and the parts of a solid box with their grids. The last blocks may overhang a part.

    `group` is None for a kernel that can't observe it. In a box of `turns_from` items, each block stands for `TURNS`.
    """
    block = group or _free_block(box.shape)
    spans = block[0] * (TURNS if box.items >= turns_from else 1), block[1], block[2]
    return block, [(part, _blocks(part.shape, spans)) for part in _cut(box, block)]


def _cut(box: Box, block: Triple) -> list[Box]:
    """Parts of whole blocks, each of which fits one grid."""
    edges = [
        [(start, min(start + size * most, stop)) for start in range(first, stop, size * most)]
        for first, stop, size, most in zip(box.start, box.stop, block, LARGEST_GRID, strict=True)
    ]
    return [Box((x[0], y[0], z[0]), (x[1], y[1], z[1])) for x, y, z in product(*edges)]


def _free_block(shape: Triple) -> Triple:
    x = min(shape[0], _ROW_ITEMS)
    y = min(shape[1], _BLOCK_ITEMS // x)
    z = min(shape[2], _BLOCK_ITEMS // (x * y), _MOST_DEPTH)
    if x < shape[0]:
        x = min(shape[0], _BLOCK_ITEMS // (y * z) // 32 * 32)
    return x, y, z


def _blocks(shape: Triple, spans: Triple) -> Triple:
    return -(-shape[0] // spans[0]), -(-shape[1] // spans[1]), -(-shape[2] // spans[2])

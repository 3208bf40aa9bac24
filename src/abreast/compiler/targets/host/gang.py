"""What a launch decides about the machine code that runs it, and what that code then asks of the launch."""

from msgspec import Struct

from abreast.compiler.frame import Convention
from abreast.geometry import Grid

# Within this many bytes, an address is a signed 32-bit offset, with room for idle lanes and small displacements.
NEAR_BYTES = 2**31 - 2**26
MOST_GROUP_ITEMS = 4096
LINE_BYTES = 64  # of the cache
ENTRY = "abreast.run"


class Item(Struct, frozen=True):
    """A kernel's code for one work-item, optimised."""

    key: str
    ir: str
    convention: Convention
    lanes: int  # in one of the processor's registers
    widest: int  # the lanes that suit it best
    gathered: tuple[int, ...]  # the arrays that data index, so that any chunk is likely to reach back to their start


class Gang(Struct, frozen=True, gc=False):
    width: int
    axis: int = 0  # the dimension along which its items lie
    ragged: bool = False  # whether the last gang of a row may have idle lanes
    far: tuple[int, ...] = ()  # the arrays of which the kernel may touch more than `NEAR_BYTES`
    from_start: tuple[int, ...] = ()  # the gathered arrays whose `Pointer.low` is 0, which saves a check an instruction


class Code(Struct, frozen=True):
    """An object file that defines `ENTRY`. See `driver` for how it is called."""

    object: bytes
    gang: Gang  # as it was built: one lane wide, if the kernel's flow allowed no more
    gang_bytes: int  # of scratch memory, for private arrays and for values that outlive a barrier
    has_barriers: bool  # if so, every gang of a group needs its own scratch


def arrays(convention: Convention) -> list[int]:
    return [index for index, each in enumerate(convention.parameters) if each.space in ("global", "constant")]


def choose(item: Item, grid: Grid, far: tuple[int, ...], from_start: tuple[int, ...]) -> Gang:
    """It depends on the whole launch and not on the chunk, so that one piece of code runs every item."""
    extents = grid.local_size if item.convention.observes_group else grid.global_size
    # Neighbours along dimension 0 usually touch neighbouring bytes, which is worth some idle lanes.
    axis = 0 if extents[0] >= 4 else max(range(3), key=extents.__getitem__)
    extent, width = extents[axis], item.widest
    if extent == 1 or width == 1:
        return Gang(1, axis, from_start=from_start)
    while width > min(item.lanes, 4) and (
        width // 2 >= extent or (width > item.lanes and -extent % width * 4 > extent)
    ):
        width //= 2
    return Gang(width, axis, ragged=not item.convention.observes_group or extent % width != 0, far=far)

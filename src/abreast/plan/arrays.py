"""The arrays of a call, and copies of blocks out of and into them."""

from collections.abc import Iterator, Sequence
from ctypes import c_size_t
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abreast.geometry import Block
from abreast.plan.addressing import Order, Run, Steps, Sweep, order_of, sweeps

Array = NDArray[Any]
Bytes = NDArray[np.uint8]

_HEADER = object.__basicsize__
_word_at = c_size_t.from_address
# NumPy pays for each turn of its outer loop, so runs up to this long are copied as single elements.
_LONGEST_WORD = 256
_WORDS: list[np.dtype[Any]] = [
    np.dtype(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}") for width in range(_LONGEST_WORD + 1)
]
_SWAPPED_WORDS = {width: (np.dtype(f"u{width}").newbyteorder(), np.dtype(f"u{width}")) for width in (2, 4, 8)}


def address_of(array: Array) -> int:
    """`array.ctypes.data` in a tenth of the time. NumPy's ABI puts the pointer right after the object's header."""
    return _word_at(id(array) + _HEADER).value


class Memory:
    """Lets NumPy view `nbytes` at `address`, and keeps alive the arrays that own them."""

    def __init__(self, address: int, nbytes: int, writeable: bool, owners: Sequence[Array]) -> None:
        self.owners = owners
        self.__array_interface__ = {
            "data": (address, not writeable),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


class Kept:
    """An array that lives on the devices. A call passes it on as an array of its own."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    base: "Kept | None" = None  # for a view, the array that holds its bytes


class HostArray:
    """An ndarray as a kernel sees it: `nbytes` bytes, of native elements in C order.

    `low` and `high` bound the addresses that it occupies. Threads may copy different blocks at once.
    """

    __slots__ = ("_memory", "_order", "_origin", "high", "is_flat", "low", "nbytes", "owner")

    def __init__(self, array: Array) -> None:
        self.owner = array
        self.nbytes = nbytes = array.nbytes
        self._memory: Bytes | None = None
        self._order: Order | None = None
        self._origin = low = address_of(array)
        dtype = array.dtype
        if (array.flags.c_contiguous and dtype.isbuiltin == 1) or not nbytes:
            self.low, self.high, self.is_flat = low, low + nbytes, True
        else:
            reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
            self.low = low + sum(reach for reach in reaches if reach < 0)
            self.high = low + sum(reach for reach in reaches if reach > 0) + array.itemsize
            self.is_flat = self.order == Run()

    @classmethod
    def rearranged(cls, memory: Bytes, origin: int, order: Order, nbytes: int) -> "HostArray":
        """`nbytes` that lie in `memory` as `order` says, counting from the address `origin`."""
        host = cls(memory)
        host._memory, host._origin, host._order, host.nbytes, host.is_flat = memory, origin, order, nbytes, False
        return host

    @property
    def order(self) -> Order:
        if self._order is None:
            self._order = order_of(self.owner)
        return self._order

    @property
    def memory(self) -> Bytes:
        """Every byte from `low` up to `high`."""
        if self._memory is None:
            owner = self.owner
            if self.is_flat and owner.dtype.isbuiltin == 1 and self.nbytes:
                self._memory = np.frombuffer(owner, np.uint8)
            else:
                self._memory = np.asarray(Memory(self.low, self.high - self.low, owner.flags.writeable, [owner]))
        return self._memory

    @property
    def flat(self) -> Bytes | None:
        """The kernel's bytes, where the memory holds them as they are."""
        return self.memory if self.is_flat else None

    def read(self, block: Block, out: Bytes) -> None:
        """Copies a block into `out`, which has the shape `(*counts, width)` and a contiguous last axis."""
        if self.is_flat and not block.axes:
            out[...] = self.memory[block.offset : block.offset + block.width]
        else:
            for mine, other in self._pair(block, out):
                other[...] = mine

    def write(self, block: Block, data: Bytes) -> None:
        """The reverse of `read`."""
        if self.is_flat and not block.axes:
            self.memory[block.offset : block.offset + block.width] = data
        else:
            for mine, other in self._pair(block, data):
                mine[...] = other

    def _pair(self, block: Block, buffer: Bytes) -> Iterator[tuple[Array, Array]]:
        """Views of the array and of the buffer that have equal shapes, and together cover the block."""
        if not buffer.size:
            return
        if self.is_flat:
            strides = (*(stride for _, stride in block.axes), 1)
            mine: Array = np.ndarray(buffer.shape, np.uint8, self.memory, block.offset, strides)
            word = _word_for(block.width)
            yield from _unrolled(mine.view(word), buffer.view(word))
            return
        if block.offset < 0 or block.end > self.nbytes:
            raise ValueError(f"{block} lies outside an array of {self.nbytes} bytes")
        other = HostArray(buffer)
        steps = zip((*block.axes, (block.width, 1)), (*buffer.strides[:-1], 1), strict=True)
        axes = tuple(Steps(length, seen, 0, stride) for (length, seen), stride in steps)
        whole = Sweep(block.offset, self._origin - self.low, address_of(buffer) - other.low, axes)
        for sweep in sweeps(self.order, whole):
            yield from _unrolled(*_views(sweep, self.memory, other.memory))


def _word_for(width: int) -> np.dtype[Any]:
    """The elements in which to copy runs of `width` bytes. Three of a native word beat one of an odd size."""
    if width > _LONGEST_WORD:
        return _WORDS[1]
    word = gcd(width, 8)
    return _WORDS[word if width == 3 * word and width < 16 else width]


def _views(sweep: Sweep, memory: Bytes, buffer: Bytes) -> tuple[Array, Array]:
    """Views a sweep on both sides, in the widest words that fit."""
    *outer, (width, _, step, _) = sweep.axes
    start, mine, other = sweep.memory, _WORDS[1], _WORDS[1]
    if step == 1:
        mine = other = _word_for(width)
    elif step == -1 and width in _SWAPPED_WORDS:
        mine, other = _SWAPPED_WORDS[width]
        start -= width - 1
    size = mine.itemsize
    shape = [*(axis.length for axis in outer), width // size]
    return (
        np.ndarray(shape, mine, memory, start, [*(axis.memory for axis in outer), step * size]),
        np.ndarray(shape, other, buffer, sweep.buffer, [*(axis.buffer for axis in outer), size]),
    )


def _unrolled(mine: Array, other: Array) -> Iterator[tuple[Array, Array]]:
    """Takes a very short inner loop out of NumPy's hands, where it would cost more than the copying."""
    mine, other = mine.squeeze(), other.squeeze()
    if mine.size > 4096 and mine.shape[-1] <= 4:
        for lane in range(mine.shape[-1]):
            yield mine[..., lane], other[..., lane]
    else:
        yield mine, other

"""Copies of blocks, against NumPy's own conversion of the whole array."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from abreast.geometry import Block
from abreast.plan.addressing import Steps, Sweep, sweeps
from abreast.plan.arrays import HostArray, address_of

DTYPES = [
    *map(np.dtype, ["u1", "<i2", ">i2", "<f4", ">f4", ">u8", "<c8", ">c8", ">c16", "V3", "V300"]),
    np.dtype([("a", ">u4"), ("b", ">u4", 2)]),
    np.dtype([("a", ">u8"), ("b", "u1"), ("c", "<i2"), ("d", ">i2", 3), ("e", [("f", ">u4"), ("g", "u1")])]),
]


def random_view(rng):
    """A buffer of random bytes, and a function that views such a buffer in one random way."""
    dtype = DTYPES[rng.integers(len(DTYPES))]
    shape = tuple(rng.integers(1, 9, rng.integers(0, 4)))
    skew = int(rng.integers(3))
    key = tuple(slice(rng.integers(n), None, rng.choice([1, 1, 2, 3, -1, -2])) for n in shape)
    key = tuple(slice(None) if rng.random() < 0.3 else each for each in key)
    buffer = rng.integers(256, size=skew + int(np.prod(shape)) * dtype.itemsize, dtype=np.uint8)
    return buffer, lambda buffer: np.ndarray(shape, dtype, buffer, skew)[(*key, ...)]


def random_block(rng, nbytes):
    width = int(rng.integers(1, max(1, nbytes // rng.choice([1, 4, 30])) + 1))
    extent, axes = width, ()
    for _ in range(rng.integers(3)):
        stride = extent + int(rng.integers(1, 12))
        most = (nbytes - extent) // stride + 1
        if most > 1:
            count = int(rng.integers(2, most + 1)) if rng.random() < 0.5 else 2
            extent, axes = extent + (count - 1) * stride, ((count, stride), *axes)
    return Block(int(rng.integers(nbytes - extent + 1)), width, axes)


def seen_bytes(array):
    return np.frombuffer(bytearray(array.astype(array.dtype.newbyteorder("=")).tobytes()), np.uint8)


def select(flat, block):
    shape = (*(count for count, _ in block.axes), block.width)
    return as_strided(flat[block.offset :], shape, (*(stride for _, stride in block.axes), 1))


def padded(rng, shape):
    return rng.integers(256, size=[n + rng.integers(3) for n in shape], dtype=np.uint8)[tuple(map(slice, shape))]


@pytest.mark.parametrize("seed", range(8))
def test_any_block_of_any_view_is_read_and_written(seed):
    rng = np.random.default_rng(seed)
    for _ in range(300):
        buffer, view = random_view(rng)
        array = view(buffer)
        host, seen = HostArray(array), seen_bytes(array)
        assert (host.low, host.high) == np.lib.array_utils.byte_bounds(array)
        assert host.flat is None or np.array_equal(host.flat, seen)
        block = random_block(rng, array.nbytes)
        out = padded(rng, select(seen, block).shape)
        host.read(block, out)
        assert np.array_equal(out, select(seen, block)), (array.dtype, array.shape, array.strides, block)

        data, expected = padded(rng, out.shape), buffer.copy()
        select(seen, block)[...] = data
        view(expected)[...] = seen.view(array.dtype.newbyteorder("=")).reshape(array.shape)
        host.write(block, data)
        assert np.array_equal(buffer, expected), (array.dtype, array.shape, array.strides, block)


@pytest.mark.parametrize("dtype", ["u1", "<f4", ">f4"])
@pytest.mark.parametrize("key", [np.s_[:, :3], np.s_[:, 2::-1], np.s_[:, :]])
def test_many_narrow_rows(dtype, key):
    array = np.arange(40_000).astype(dtype).reshape(-1, 4)[key]
    for block in Block(1, array.nbytes - 2), Block(4, 12, ((1800, 16),)):
        expected = select(seen_bytes(array), block)
        out = np.empty_like(expected, order="C")
        HostArray(array).read(block, out)
        assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    "array",
    [
        np.broadcast_to(np.arange(5, dtype=">i4"), (7, 5)),
        np.broadcast_to(np.arange(7.0)[:, None], (7, 5)),
        np.broadcast_to(np.float32(3), 40),
        np.lib.stride_tricks.sliding_window_view(np.arange(20, dtype=np.int16), 4),
    ],
)
def test_arrays_that_repeat_their_memory_are_read(array):
    rng = np.random.default_rng(0)
    for _ in range(100):
        block = random_block(rng, array.nbytes)
        expected = select(seen_bytes(array), block)
        out = np.empty_like(expected, order="C")
        HostArray(array).read(block, out)
        assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((3, 4), np.float32),
        np.zeros((), np.int64),
        np.zeros((0, 3), ">f4"),
        np.zeros(17, np.uint8)[1:].view(np.float32),
        np.zeros(3, [("a", "f4"), ("b", "i2")]),
        np.zeros(3, "M8[s]"),
        np.zeros((4, 6))[1:2, :3],
    ],
)
def test_flat_is_the_memory_itself(array):
    host = HostArray(array)
    assert address_of(array) == array.ctypes.data
    assert host.flat.shape == (array.nbytes,)
    host.flat[:] = 1
    assert array.tobytes() == b"\1" * array.nbytes


def test_read_only_memory_stays_read_only():
    array = np.frombuffer(bytes(64), np.float32)
    for view in array, array[::2]:
        with pytest.raises(ValueError, match="read-only"):
            HostArray(view).write(Block(0, 8), np.ones(8, np.uint8))


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("block", [Block(60, 8), Block(0, 4, ((9, 8),))])
def test_a_block_past_the_end_is_an_error(step, block):
    host = HostArray(np.zeros(16 * step, np.float32)[::step])
    with pytest.raises(ValueError):
        host.read(block, np.empty((*(count for count, _ in block.axes), block.width), np.uint8))


def test_a_large_ragged_block_takes_few_copies_and_no_memory():
    array = np.zeros((64, 200, 300), ">f4")[:, :150, ::2]
    host, block = HostArray(array), Block(1001, array.nbytes - 2003)
    assert len(list(sweeps(host.order, Sweep(block.offset, 0, 0, (Steps(block.width, 1, 0, 1),))))) <= 7
    out = np.empty(block.width, np.uint8)
    tracemalloc.start()
    host.read(block, out)
    host.write(block, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes // 20

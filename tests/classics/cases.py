"""A launch of each classic kernel, with the strategy that it should get and its results by NumPy."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import abreast

W, H, N = 200, 120, 4096
CASES = {}


class Case(NamedTuple):
    strategy: str
    arguments: tuple
    results: dict  # by the argument's position
    global_size: object
    local_size: object = None
    global_offset: object = None

    @property
    def sizes(self):
        return {"global_size": self.global_size, "local_size": self.local_size, "global_offset": self.global_offset}


@functools.cache
def program():
    return abreast.Program.from_file(Path(__file__).with_name("classics.cl"))


def case(function):
    CASES[function.__name__] = function
    return function


def integers(shape, high=100, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, high, *np.atleast_1d(shape)]).integers(0, high, shape).astype(dtype)


def floats(shape, seed=0):
    return integers(shape, 16, np.float32, seed)


def padded(*sizes):
    return tuple(-(-size // 16) * 16 for size in sizes)


def averaged(u):
    result = u.copy()
    result[1:-1, 1:-1] = (u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1]) / 4
    return result


def graph():
    degrees = integers(N, 6)
    starts = np.concatenate([[0], np.cumsum(degrees)]).astype(np.int32)
    return starts, integers(starts[-1], N), np.repeat(np.arange(N), degrees)


def butterflies(even, odd, span):
    odd = odd * np.exp(-1j * np.pi * np.arange(span) / span)
    return np.stack([even + odd, even - odd], axis=1).ravel()


@case
def saxpy():
    x, y = floats(N - 5), floats(N - 5, 1)
    return Case("split", (2.0, x, y, x.size), {2: 2 * x + y}, N)


@case
def grid_stride():
    x = floats(10_007)
    return Case("split", (x, np.zeros_like(x), x.size), {1: 2 * x}, 1024)


@case
def heat():
    u = floats((H, W))
    return Case("split", (u, np.zeros_like(u), W, H), {1: averaged(u)}, padded(W, H))


@case
def blur():
    image = floats((H, W))
    sums = sliding_window_view(np.pad(image, 2, "edge"), (5, 5)).sum(axis=(2, 3))
    return Case("split", (image, np.zeros_like(image), W, H, 2), {1: sums}, (W, H))


@case
def life():
    cells = integers((H, W), 2, np.uint8)
    around = sliding_window_view(np.pad(cells, 1, "wrap"), (3, 3)).sum(axis=(2, 3)) - cells
    return Case("split", (cells, np.zeros_like(cells), W, H), {1: (around == 3) | (around == 2) & (cells > 0)}, W * H)


@case
def laplace3d():
    u, result = floats((20, 30, 40)), np.ones((20, 30, 40), np.float32)
    full = sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in range(3)) - 6 * u
    result[1:-1, 1:-1, 1:-1] = full[1:-1, 1:-1, 1:-1]
    return Case("split", (u, np.ones_like(u), 40, 30), {1: result}, (38, 28, 18), None, (1, 1, 1))


@case
def red_black():
    u = floats((H, W))
    return Case("split", (u, W, H, 1), {0: np.where(np.indices(u.shape).sum(axis=0) % 2, averaged(u), u)}, (W, H))


@case
def gemm():
    a, b = floats((H, 50)), floats((50, W))
    return Case("split", (a, b, floats((H, W)), W, 50), {2: a @ b}, (W, H))


@case
def gemm_tiled():
    a, b = floats((H, 50)), floats((50, W))
    return Case("split", (a, b, floats((H, W)), H, W, 50), {2: a @ b}, padded(W, H), (16, 16))


@case
def eliminate():
    a = floats((H, H)) + 1
    result = a.copy()
    result[8:, 8:] -= np.outer(a[8:, 7], a[7, 8:]) / a[7, 7]
    return Case("split", (a, H, 7), {0: result}, (H, H))


@case
def transpose():
    a = floats((H, W))
    return Case("split", (a, floats((W, H)), W, H), {1: a.T}, (W, H))


@case
def transpose_tiled():
    return transpose()._replace(global_size=padded(W, H), local_size=(16, 16))


@case
def transpose_in_place():
    a = floats((H, H))
    return Case("single", (a, H), {0: a.T.copy()}, (H, H))


@case
def spmv_csr():
    starts, columns, rows = graph()
    values, x = floats(columns.size), floats(N)
    return Case("split", (starts, columns, values, x, floats(N, 1)), {4: np.bincount(rows, values * x[columns], N)}, N)


@case
def spmv_ell():
    columns, values, x = integers((5, N), N), floats((5, N)), floats(N)
    return Case("split", (columns, values, x, floats(N, 1), N, 5), {3: (values * x[columns]).sum(axis=0)}, N)


@case
def nbody():
    bodies, velocities = floats((300, 4)), floats((300, 4), 1)
    d = (bodies[None, :, :3] - bodies[:, None, :3]).astype(float)
    pull = (d * bodies[None, :, 3:] / np.sqrt((d * d).sum(axis=2, keepdims=True) + 1)).sum(axis=1)
    return Case("split", (bodies, velocities, 300), {1: velocities + np.pad(pull, ((0, 0), (0, 1)))}, 300)


@case
def kmeans_assign():
    points, centres = integers((N, 3)), integers((7, 3))
    labels = abs(points[:, None] - centres).sum(axis=2).argmin(axis=1)
    return Case("merge", (points, centres, integers(N, 7), np.zeros(1, np.int32), 7, 3), {2: labels, 3: [1]}, N)


@case
def kmeans_sums():
    points, labels, sums, counts = integers((N, 3)), integers(N, 7), integers((7, 3)), integers(7)
    results = {2: sums + (labels == np.arange(7)[:, None]) @ points, 3: counts + np.bincount(labels)}
    return Case("merge", (points, labels, sums, counts, 3), results, N)


@case
def bfs_expand():
    (starts, edges, sources), frontier, visited = graph(), integers(N, 2, bool), integers(N, 2, bool, 1)
    reached = np.isin(np.arange(N), edges[frontier[sources]]) & ~visited
    return Case("merge", (starts, edges, frontier, visited, np.zeros(N, bool)), {2: np.zeros(N), 4: reached}, N)


@case
def bfs_levels():
    (starts, edges, sources), levels = graph(), integers(N, 4) - 1
    reached = np.isin(np.arange(N), edges[levels[sources] == 2]) & (levels < 0)
    return Case("single", (starts, edges, levels, 2), {2: np.where(reached, 3, levels)}, N)


@case
def reduce():
    x = integers(2 * N - 77)
    sums = np.add.reduceat(x, np.arange(0, x.size, 128))
    return Case("split", (x, integers(N // 64), abreast.Local(256), x.size), {1: sums}, N, 64)


@case
def extremes():
    x = integers(N, 10**6) - 500_000
    return Case("merge", (x, np.zeros(1, np.int32), np.zeros(1, np.int32)), {1: [x.min()], 2: [x.max()]}, N)


@case
def scan_blocks():
    x = integers((N // 64, 64))
    return Case("split", (x, integers(N // 64)), {0: x.cumsum(axis=1), 1: x.sum(axis=1)}, N, 64)


@case
def scan_finish():
    x, totals = integers((N // 64, 64)), integers(N // 64)
    return Case("split", (x, totals), {0: x + np.append(0, totals[:-1])[:, None]}, N, 64)


@case
def compact():
    x = integers(N, 3)
    count = np.count_nonzero(x)
    return Case("single", (x, np.zeros_like(x), np.zeros(1, np.int32)), {1: np.arange(N) < count, 2: [count]}, N)


@case
def histogram():
    pixels, bins = integers(50_001, 256, np.uint8), integers(256, dtype=np.uint32)
    return Case("merge", (pixels, bins, pixels.size), {1: bins + np.bincount(pixels)}, N, 64)


@case
def fft_stockham():
    z = floats(2 * N).view(np.complex64)
    return Case("split", (z, np.zeros_like(z), 32), {1: butterflies(*z.reshape(2, -1, 32), 32)}, N // 2)


@case
def fft_in_place():
    z = floats(2 * N).view(np.complex64)
    return Case("split", (z, 512), {0: butterflies(*z.reshape(-1, 2, 512).swapaxes(0, 1), 512)}, N // 2)


@case
def bitonic():
    x, i = integers(N), np.arange(N)
    smaller = (i & 16 == 0) == (i & 256 == 0)
    return Case("split", (x, 16, 256), {0: np.where(smaller, np.minimum(x, x[i ^ 16]), np.maximum(x, x[i ^ 16]))}, N)


@case
def odd_even():
    x = integers(N)
    return Case("split", (x, N, 1), {0: [x[0], *np.sort(x[1:-1].reshape(-1, 2)).ravel(), x[-1]]}, N // 2)


@case
def permute():
    keys = integers(N, 10**6)
    return Case("merge", (keys, keys.argsort().argsort().astype(np.int32), integers(N)), {2: np.sort(keys)}, N)

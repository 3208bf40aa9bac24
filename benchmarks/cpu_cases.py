"""The launches of cpu_kernels.py: each kernel's arguments, and its answer by NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

F32, I32 = np.float32, np.int32
random = np.random.default_rng(0)


@dataclass
class Case:
    arguments: list  # an int stands for so many bytes of local memory
    output: int  # which of them
    expected: Callable[[], np.ndarray]  # the start of the output, flattened
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None = None
    tolerance: float = 1e-4
    share_exact: float = 1.0  # of the elements; less than 1 where rounding is chaotic

    def check(self, output, expected):
        expected = expected.reshape(-1)
        close = np.isclose(output.reshape(-1)[: expected.size], expected, self.tolerance, self.tolerance)
        assert close.mean() >= self.share_exact, f"{1 - close.mean():.2%} of the results are wrong"


def floats(*shape, low=0.0, high=1.0):
    return random.random(shape, F32) * F32(high - low) + F32(low)


def saxpy(n=1 << 25):
    x, y = floats(n), floats(n)
    return Case([F32(2), x, y, np.zeros(n, F32)], 3, lambda: 2 * x + y, (n,))


def black_scholes(n=1 << 22):
    spot, strike, years = floats(n, low=5, high=30), floats(n, low=1, high=100), floats(n, low=0.25, high=10)

    def normal_cdf(d):
        k = 1 / (1 + 0.2316419 * abs(d))
        series = np.polyval([1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153, 0], k)
        tail = 0.39894228 * np.exp(-0.5 * d * d) * series
        return np.where(d > 0, 1 - tail, tail)

    def expected():
        spread = 0.3 * np.sqrt(years)
        d = (np.log(spot / strike) + 0.065 * years) / spread
        return spot * normal_cdf(d) - strike * np.exp(-0.02 * years) * normal_cdf(d - spread)

    return Case([spot, strike, years, np.zeros(n, F32), I32(n)], 3, expected, (n,))


def hash_rounds(n=1 << 20, rounds=320):
    seeds = random.integers(2**32, size=n, dtype=np.uint32)

    def expected():
        h = seeds.copy()
        for turn in range(rounds):
            h ^= turn
            h = (h << 13 | h >> 19) * np.uint32(0x85EBCA6B)
            h ^= h >> 15
        return h

    return Case([seeds, np.zeros_like(seeds), I32(rounds)], 1, expected, (n,), tolerance=0)


def tiled_matmul(n=1024):
    a, b = floats(n, n), floats(n, n)
    return Case([a, b, np.zeros_like(a), I32(n)], 2, lambda: a @ b, (n, n), (16, 16))


def mandelbrot(size=1024, most=256):
    def expected():
        steps = 3 * np.arange(size, dtype=F32) / size
        c = ((steps - 2) + 1j * (steps[:, None] - 1.5)).reshape(-1)
        turns, inside, z = np.zeros(c.size, I32), np.arange(c.size), np.zeros_like(c)
        for _ in range(most):
            turns[inside] += 1
            z = z * z + c[inside]
            inside, z = inside[abs(z) <= 2], z[abs(z) <= 2]
        return turns

    return Case([np.zeros((size, size), I32), I32(size), I32(most)], 0, expected, (size, size), share_exact=0.995)


def blur(width=3000, height=2000):
    image = floats(height, width)

    def expected():
        padded = np.pad(image, 2, "edge")
        return sum(padded[dy : dy + height, dx : dx + width] for dy in range(5) for dx in range(5)) / 25

    return Case([image, np.zeros_like(image), I32(width), I32(height)], 1, expected, (width, height))


def n_body(n=8192):
    bodies = floats(n, 4)

    def expected():
        apart = bodies[None, :, :3].astype(float) - bodies[:256, None, :3]
        weights = bodies[:, 3] * ((apart**2).sum(2) + 0.01) ** -1.5
        return np.pad((apart * weights[..., None]).sum(1), ((0, 0), (0, 1)))

    return Case([bodies, np.zeros_like(bodies), I32(n)], 1, expected, (n,), tolerance=1e-2)


def reduction(n=1 << 24, group=256):
    x = floats(n)
    return Case([x, np.zeros(n // group, F32), 4 * group], 1, lambda: x.reshape(-1, group).sum(1), (n,), (group,))


def spmv(n=1 << 19):
    lengths = random.integers(4, 28, n)
    starts, rows = np.r_[0, lengths.cumsum()].astype(I32), np.repeat(np.arange(n), lengths)
    columns = ((rows + random.integers(-2000, 2000, rows.size)) % n).astype(I32)
    values, x = floats(rows.size), floats(n)
    return Case([starts, columns, values, x, np.zeros_like(x)], 4, lambda: np.bincount(rows, values * x[columns]), (n,))


def transpose(n=4000):
    source = floats(n, n)
    return Case([source, np.zeros_like(source), I32(n)], 1, lambda: source.T, (n, n), (16, 16), tolerance=0)


def grey(n=1 << 24):
    rgb = random.integers(256, size=(n, 3), dtype=np.uint8)
    return Case([rgb, np.zeros(n, np.uint8)], 1, lambda: rgb @ I32([77, 150, 29]) >> 8, (n,), tolerance=0)


def histogram(groups=1024, each=64):
    data = random.integers(256, size=(each, groups, 256), dtype=np.uint8)

    def expected():
        return np.array([np.bincount(data[:, group].reshape(-1), minlength=256) for group in range(groups)])

    return Case([data, np.zeros(groups * 256, np.uint32), I32(each)], 1, expected, (groups * 256,), (256,), tolerance=0)


def row_sums(height=1 << 17, width=100):
    matrix = floats(height, width)
    return Case([matrix, np.zeros(height, F32), I32(width)], 1, lambda: matrix.sum(1), (height,))


def fft_pass(n=1 << 23, span=256):
    x, twiddles = floats(n, 2), np.exp(-1j * np.pi * np.arange(span) / span).astype(np.complex64)

    def expected():
        a, b = x.view(np.complex64).reshape(2, -1, span)
        return np.stack([a + b * twiddles, a - b * twiddles], 1).view(F32)

    return Case([x, twiddles, np.zeros_like(x), I32(span)], 2, expected, (n // 2,))


def string_match(n=1 << 23, length=6):
    text, word = (random.integers(4, size=size, dtype=np.uint8) for size in (n + length, length))

    def expected():
        return np.all([text[start : start + n] == letter for start, letter in enumerate(word)], 0)

    return Case([text, word, np.zeros(n, np.uint8), I32(length)], 2, expected, (n,), tolerance=0)


def look_up(n=1 << 24, entries=4096):
    keys, table = random.integers(entries, size=n, dtype=I32), floats(entries)
    return Case([keys, table, np.zeros(n, F32)], 2, lambda: table[keys], (n,), tolerance=0)


CASES = (
    *(saxpy, black_scholes, hash_rounds, tiled_matmul, mandelbrot, blur),
    *(n_body, reduction, spmv, transpose, grey, histogram),
    *(row_sums, fft_pass, string_match, look_up),
)

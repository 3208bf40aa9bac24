"""The demo's work: for each kernel, its data, and the answer by NumPy or hashlib."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.kernels import pbkdf2
from abreast.plan.arrays import Array
from abreast.program import Kernel, Program

_SOURCE = pbkdf2.SOURCE.with_name("demo.cl")


@dataclass
class Workload:
    """A kernel whose last argument is its result. A job may compute any number of the first rows of that."""

    kernel: Kernel
    launch: Callable[[int], tuple[tuple[Any, ...], tuple[int, ...]]]  # from rows to the inputs and the global size
    expected: Array
    unit: str
    peer: str
    peer_speed: float  # units a second
    units_a_row: int = 1
    tolerance: float = 0
    remark: Callable[[Array], str] | None = None

    def is_right(self, result: Array) -> bool:
        expected = self.expected[: len(result)]
        if self.tolerance:
            return bool(np.abs(result - expected).max() <= self.tolerance)
        return np.array_equal(result, expected)


def _timed(work: Callable[[], Array], units: int) -> tuple[Array, float]:
    started = time.perf_counter()
    return work(), units / (time.perf_counter() - started)


def black_scholes() -> Workload:
    count, rate, volatility = 1 << 24, 0.02, 0.3
    data = np.random.default_rng(0).random((3, count), np.float32)
    data *= [[25.0], [99.0], [9.75]]
    data += [[5.0], [1.0], [0.25]]

    def normal_cdf(x: Array) -> Array:
        t = 1 / (1 + 0.2316419 * np.abs(x))
        series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))))
        tail = 0.39894228 * np.exp(-0.5 * x * x) * series
        return np.where(x > 0, 1 - tail, tail)

    def price(spot: Array, strike: Array, years: Array) -> Any:
        spread = volatility * np.sqrt(years)
        d = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
        return spot * normal_cdf(d) - strike * np.exp(-rate * years) * normal_cdf(d - spread)

    # NumPy is at its fastest on pieces that fit the cache.
    expected, speed = _timed(lambda: np.concatenate([price(*piece) for piece in np.split(data, 512, axis=1)]), count)
    return Workload(
        Program.from_file(_SOURCE).black_scholes,
        lambda rows: ((rate, volatility, *data[:, :rows]), (rows,)),
        expected,
        unit="options",
        peer="NumPy",
        peer_speed=speed,
        tolerance=1e-3,
    )


def blur() -> Workload:
    side, band, weights = 8192, 16, (1, 4, 6, 4, 1)
    image = np.random.default_rng(0).integers(256, size=(side + 4, side + 4), dtype=np.uint8)

    def blur_band(top: int) -> Array:
        pixels = image[top : top + band + 4].astype(np.uint16)
        columns: Any = sum(weight * pixels[row : row + band] for row, weight in enumerate(weights))
        total: Any = sum(weight * columns[:, column : column + side] for column, weight in enumerate(weights))
        return np.asarray((total + 128) >> 8, np.uint8)

    expected, speed = _timed(lambda: np.concatenate([blur_band(top) for top in range(0, side, band)]), side * side)
    return Workload(
        Program.from_file(_SOURCE).blur,
        lambda rows: ((side, image[: rows + 4]), (side, rows)),
        expected,
        unit="pixels",
        peer="NumPy",
        peer_speed=speed,
        units_a_row=side,
    )


def derive_keys() -> Workload:
    count, rounds, salt = 1 << 18, 4096, b"bla"
    # A short list comes round again and again, so that hashlib can check every key in a moment.
    passwords = [b"blablabla", *(b"password %d" % number for number in range(100))]
    keys, speed = _timed(lambda: pbkdf2.expected(passwords, salt, rounds, blocks=2), len(passwords))
    padded, salts = (np.resize(array, (2 * count, 16)) for array in pbkdf2.inputs(passwords, salt, blocks=2))

    def remark(result: Array) -> str:
        key = pbkdf2.to_bytes(result[0])[:32].hex()
        return f"password blablabla, salt bla: {key}"

    return Workload(
        Program.from_file(pbkdf2.SOURCE).pbkdf2,
        lambda rows: ((rounds, padded[: 2 * rows], salts[: 2 * rows]), (2 * rows,)),
        np.resize(keys, (count, 10)),
        unit="keys",
        peer="hashlib",
        peer_speed=speed,
        remark=remark,
    )


WORKLOADS = {
    "Black-Scholes": black_scholes,
    "Gaussian blur, 5 x 5": blur,
    "PBKDF2-HMAC-SHA1, 4,096 rounds": derive_keys,
}

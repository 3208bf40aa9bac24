"""The kernels of cpu_kernels.cl as numba's users would write them, with the same arguments."""

import math

import numpy as np
from numba import njit, prange

F32, U32 = np.float32, np.uint32
parallel = njit(parallel=True, fastmath=True, error_model="numpy")


@parallel
def saxpy(a, x, y, z):
    for i in prange(x.size):
        z[i] = a * x[i] + y[i]


@njit(fastmath=True, error_model="numpy")
def normal_cdf(d):
    k = F32(1) / (F32(1) + F32(0.2316419) * abs(d))
    series = F32(1.781477937) + k * (F32(-1.821255978) + k * F32(1.330274429))
    series = k * (F32(0.31938153) + k * (F32(-0.356563782) + k * series))
    tail = F32(0.39894228) * math.exp(F32(-0.5) * d * d) * series
    return F32(1) - tail if d > 0 else tail


@parallel
def black_scholes(spot, strike, years, call, n):
    for i in prange(n):
        spread = F32(0.3) * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + F32(0.065) * years[i]) / spread
        call[i] = spot[i] * normal_cdf(d) - strike[i] * math.exp(F32(-0.02) * years[i]) * normal_cdf(d - spread)


@parallel
def hash_rounds(seeds, hashes, rounds):
    for i in prange(seeds.size):
        h = seeds[i]
        for turn in range(rounds):
            h = U32(h ^ U32(turn))
            h = U32(U32(h << U32(13) | h >> U32(19)) * U32(0x85EBCA6B))
            h = U32(h ^ h >> U32(15))
        hashes[i] = h


@parallel
def mandelbrot(turns, size, most):
    for row in prange(size):
        for column in range(size):
            cx, cy = F32(3 * column) / F32(size) - F32(2), F32(3 * row) / F32(size) - F32(1.5)
            x, y, turn = F32(0), F32(0), 0
            while turn < most and x * x + y * y <= 4:
                x, y, turn = x * x - y * y + cx, F32(2) * x * y + cy, turn + 1
            turns[row, column] = turn


@parallel
def blur(image, blurred, width, height):
    for y in prange(height):
        for x in range(width):
            total = F32(0)
            for dy in range(-2, 3):
                for dx in range(-2, 3):
                    total += image[min(max(np.int64(y) + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
            blurred[y, x] = total / F32(25)


@parallel
def n_body(bodies, pulls, n):
    for i in prange(n):
        x = y = z = F32(0)
        for j in range(n):
            dx, dy, dz = bodies[j, 0] - bodies[i, 0], bodies[j, 1] - bodies[i, 1], bodies[j, 2] - bodies[i, 2]
            closeness = F32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + F32(0.01))
            weight = bodies[j, 3] * closeness * closeness * closeness
            x, y, z = x + dx * weight, y + dy * weight, z + dz * weight
        pulls[i, 0], pulls[i, 1], pulls[i, 2] = x, y, z


@parallel
def spmv(starts, columns, values, x, y):
    for row in prange(y.size):
        total = F32(0)
        for j in range(starts[row], starts[row + 1]):
            total += values[j] * x[columns[j]]
        y[row] = total


@parallel
def grey(rgb, luma):
    for i in prange(luma.size):
        luma[i] = 77 * rgb[i, 0] + 150 * rgb[i, 1] + 29 * rgb[i, 2] >> 8

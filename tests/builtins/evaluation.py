"""Evaluates OpenCL C expressions over arrays, on a device, and makes the arrays."""

import os
from itertools import product

import numpy as np

import abreast

DTYPES = {"char": "i1", "short": "i2", "int": "i4", "long": "i8", "float": "f4", "double": "f8"}
DTYPES |= {"uchar": "u1", "ushort": "u2", "uint": "u4", "ulong": "u8"}
NAMES = {np.dtype(code): name for name, code in DTYPES.items()}
# Set ABREAST_TEST_SAMPLES to millions for a thorough check of accuracy.
SAMPLES = int(os.environ.get("ABREAST_TEST_SAMPLES", 24_000)) // 48 * 48


def evaluate(pool, expressions, width=1, declarations="", options="", **arrays):
    """Each expression's values. `expressions` maps each to its element type, and `#` stands for the width."""

    def load(name):
        return f"{name}s[i]" if width == 1 else f"vload{width}(i, {name}s)"

    def store(expression, name):
        return f"{name}[i] = {expression};" if width == 1 else f"vstore{width}({expression}, i, {name});"

    results = {f"out{index}": element for index, element in enumerate(expressions.values())}
    parameters = [f"global const {NAMES[array.dtype]} *{name}s" for name, array in arrays.items()]
    parameters += [f"global {element} *{name}" for name, element in results.items()]
    source = "\n".join(
        [
            f"kernel void evaluate({', '.join(parameters)}) {{ size_t i = get_global_id(0); {declarations}",
            *(f"{NAMES[array.dtype]}# {name} = {load(name)};" for name, array in arrays.items()),
            *map(store, expressions, results),
            "}",
        ]
    )
    program = abreast.Program(source.replace("#", "" if width == 1 else str(width)), options)
    (size,) = {len(array) for array in arrays.values()}
    outputs = [np.zeros(size, DTYPES[element]) for element in results.values()]
    pool.run(program.evaluate, *arrays.values(), *outputs, global_size=size // width)
    return dict(zip(expressions, outputs, strict=True))


def edges(element):
    dtype = np.dtype(DTYPES[element])
    if dtype.kind != "f":
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        near = [n for base in (low, 0, high // 2, high, 2**24, -(2**24), 2**53) for n in range(base - 3, base + 4)]
        return np.array(sorted({n for n in near if low <= n <= high}), dtype)
    info = np.finfo(dtype)
    values = [0, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 10, 127, 128, 255.5, np.inf, np.nan, np.pi / 2, np.pi]
    values += [1 - info.epsneg, 1 + info.eps, 0.5 - info.epsneg / 2, 1 / info.eps + 1, 2.0**31, 2.0**32, 2.0**63]
    values += [2.0**64, info.max, info.tiny, info.smallest_subnormal, 3 * info.smallest_subnormal]
    return np.concatenate([np.array(values, dtype), -np.array(values, dtype)])


def _scattered(element, rng):
    dtype = np.dtype(DTYPES[element])
    any_bits = np.frombuffer(rng.bytes(SAMPLES * dtype.itemsize), dtype)
    if dtype.kind != "f":
        return any_bits >> rng.integers(0, 8 * dtype.itemsize, SAMPLES).astype(dtype) * (rng.random(SAMPLES) < 0.7)
    sign = rng.choice([-1, 1], SAMPLES)
    kinds = [
        np.where(np.isnan(any_bits), np.nan, any_bits),  # no signalling NaNs, which OpenCL leaves open
        rng.uniform(-1, 1, SAMPLES),
        rng.uniform(-12, 12, SAMPLES),
        rng.uniform(-1.1, 1.1, SAMPLES) * np.finfo(dtype).maxexp,
        sign * 2 ** rng.uniform(-30, 66, SAMPLES),
        1 + sign * 2 ** rng.uniform(-np.finfo(dtype).nmant, 0, SAMPLES),
        sign * np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant, SAMPLES)) * (np.pi / 2),
        rng.integers(-400, 400, SAMPLES) / 4,
    ]
    return np.choose(rng.integers(0, len(kinds), SAMPLES), kinds).astype(dtype)


def operands(*elements):
    """An array of each element: every combination of edge cases (of the first two), and seeded values of all sizes."""
    rng = np.random.default_rng(1)
    with np.errstate(invalid="ignore"):
        arrays = [_scattered(element, rng) for element in elements]
    for array, column in zip(arrays, zip(*product(*map(edges, elements[:2])), strict=True), strict=False):
        array[: len(column)] = column
    return arrays


def ulp_errors(found, exact):
    """Infinite where a NaN or the sign of a zero is wrong. `exact` is in long double."""
    info = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(np.longdouble(1), info.maxexp)
        exponent = np.clip(np.frexp(np.where(exact == 0, info.tiny, exact))[1], info.minexp + 1, info.maxexp)
        distance = abs(np.clip(found.astype(np.longdouble), -beyond, beyond) - np.clip(exact, -beyond, beyond))
        errors = np.ldexp(distance, info.nmant + 1 - exponent)
    exactly = np.isinf(exact) | (exact == 0)
    wrong = (np.isnan(found) != np.isnan(exact)) | exactly & (
        (found != exact) | (np.signbit(found) != np.signbit(exact))
    )
    return np.where(wrong, np.inf, np.nan_to_num(errors))


def assert_within(limits, found, exact, *inputs):
    """Checks each expression against its limit in ulps, and names the worst input of each that is past it."""
    failures = []
    for expression, limit in limits.items():
        errors = ulp_errors(found[expression], np.asarray(exact[expression], np.longdouble))
        worst = errors.argmax()
        print(f"{found[expression].dtype} {expression}: {errors[worst]:.2f} ulp of {limit}")
        if errors[worst] > limit:
            where = ", ".join(repr(array[worst].item()) for array in inputs)
            failures.append(
                f"{expression} at {where} is {found[expression][worst]!s}, not {exact[expression][worst]!s}"
            )
    assert not failures, "\n".join(failures)

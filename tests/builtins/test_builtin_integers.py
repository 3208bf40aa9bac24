"""The integer and relational functions and the conversions, against Python's exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from builtin_calls import FLOATS, INTEGERS, NUMBERS, RANK, ROUNDINGS, SIGNED, UNSIGNED
from evaluation import DTYPES, edges, evaluate, operands

COUNT = 2880
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def limits(element):
    info = np.iinfo(DTYPES[element])
    return int(info.min), int(info.max)


def saturate(number, element):
    low, high = limits(element)
    return min(max(number, low), high)


def check(pool, table, width, **arrays):
    """`table` maps each expression to its element and a reference for one lane, which wraps around."""
    arrays = {name: array[:COUNT] for name, array in arrays.items()}
    found = evaluate(pool, {expression: element for expression, (element, _) in table.items()}, width, **arrays)
    lanes = list(zip(*(array.tolist() for array in arrays.values()), strict=True))
    for expression, (element, reference) in table.items():
        expected = np.array([reference(*lane) % 2**64 for lane in lanes], np.uint64).astype(DTYPES[element])
        np.testing.assert_equal(found[expression], expected, expression)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("T", INTEGERS)
def test_integer_functions(own_pool, T, width):
    bits, U = 8 << RANK[T], UNSIGNED[RANK[T]]
    ones = 2**bits - 1
    table = {
        "abs(x)": (U, lambda x, y, z: abs(x)),
        "abs_diff(x, y)": (U, lambda x, y, z: abs(x - y)),
        "add_sat(x, y)": (T, lambda x, y, z: saturate(x + y, T)),
        "sub_sat(x, y)": (T, lambda x, y, z: saturate(x - y, T)),
        "mad_sat(x, y, z)": (T, lambda x, y, z: saturate(x * y + z, T)),
        "hadd(x, y)": (T, lambda x, y, z: x + y >> 1),
        "rhadd(x, y)": (T, lambda x, y, z: x + y + 1 >> 1),
        "clamp(x, min(y, z), max(y, z))": (T, lambda x, y, z: sorted([x, y, z])[1]),
        "clz(x)": (T, lambda x, y, z: bits - (x & ones).bit_length()),
        "popcount(x)": (T, lambda x, y, z: (x & ones).bit_count()),
        "mul_hi(x, y)": (T, lambda x, y, z: x * y >> bits),
        "mad_hi(x, y, z)": (T, lambda x, y, z: (x * y >> bits) + z),
        "rotate(x, y)": (T, lambda x, y, z: (x & ones) << y % bits | (x & ones) >> bits - y % bits),
        "bitselect(x, y, z)": (T, lambda x, y, z: x & ~z | y & z),
        "select(x, y, z)": (T, lambda x, y, z: y if (z if width == 1 else z >> bits - 1) else x),
    }
    if bits < 64:
        wide = INTEGERS[INTEGERS.index(T) + 1]
        table[f"upsample(x, as_{U}#(y))"] = (wide, lambda x, y, z: x << bits | y & ones)
    if bits == 32:
        table["mul24(x >> 8, y >> 8)"] = (T, lambda x, y, z: (x >> 8) * (y >> 8))
        table["mad24(x >> 8, y >> 8, z)"] = (T, lambda x, y, z: (x >> 8) * (y >> 8) + z)
    x, y, z = operands(T, T, T)
    check(own_pool, table, width, x=x, y=y, z=z)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("T", FLOATS)
def test_comparisons_give_one_for_scalars_and_all_ones_in_lanes(own_pool, T, width):
    x, y = operands(T, T)
    unordered = np.isnan(x) | np.isnan(y)
    expected = {
        "isequal(x, y)": x == y,
        "isnotequal(x, y)": x != y,
        "isgreater(x, y)": x > y,
        "isgreaterequal(x, y)": x >= y,
        "isless(x, y)": x < y,
        "islessequal(x, y)": x <= y,
        "islessgreater(x, y)": (x != y) & ~unordered,
        "isordered(x, y)": ~unordered,
        "isunordered(x, y)": unordered,
        "isfinite(x)": np.isfinite(x),
        "isinf(x)": np.isinf(x),
        "isnan(x)": np.isnan(x),
        "isnormal(x)": np.isfinite(x) & (abs(x) >= np.finfo(x.dtype).tiny),
        "signbit(x)": np.signbit(x),
        f"isnan(nan(as_{UNSIGNED[RANK[T]]}#(x)))": np.ones(len(x)),
    }
    truth, true = ("int", 1) if width == 1 else (SIGNED[RANK[T]], -1)
    for expression, found in evaluate(own_pool, dict.fromkeys(expected, truth), width, x=x, y=y).items():
        np.testing.assert_equal(found, true * expected[expression], expression)


@pytest.mark.parametrize(("T", "width"), [("char", 1), ("short", 2), ("int", 3), ("long", 4)])
def test_any_and_all_see_the_top_bits(own_pool, T, width):
    (x,) = operands(T)
    found = evaluate(own_pool, {"(int#)any(x)": "int", "(int#)all(x)": "int"}, width, x=x)
    negative = x.reshape(-1, width) < 0
    np.testing.assert_equal([each[::width] for each in found.values()], [negative.any(1), negative.all(1)])


TO_WHOLE = {"": math.trunc, "_rte": round, "_rtz": math.trunc, "_rtp": math.ceil, "_rtn": math.floor}


def sources(element):
    (x,) = operands(element)
    if element in FLOATS:  # just inside and outside each integer's range
        ends = np.array([end + step for each in INTEGERS for end in limits(each) for step in (-0.5, 0, 0.5)], x.dtype)
        ends = np.concatenate([ends, np.nextafter(ends, 0), np.nextafter(ends, 2 * ends)])
        x[len(edges(element)) :][: len(ends)] = ends
    return x[:960]


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("source", NUMBERS)
def test_conversions_to_integers(own_pool, source, width):
    def saturated(element, rounding):
        return lambda x, y: 0 if x != x else saturate(x if math.isinf(x) else TO_WHOLE[rounding](x), element)

    table = {}
    for element in INTEGERS:
        for rounding in ROUNDINGS if source in FLOATS else [""]:
            table[f"convert_{element}#_sat{rounding}(x)"] = (element, saturated(element, rounding))
            table[f"convert_{element}#{rounding}(y)"] = (element, lambda x, y, r=rounding: TO_WHOLE[r](y))
    x = sources(source)
    # Out of range, a float's conversion is left to the implementation.
    y = np.fmod(abs(np.nan_to_num(x)), 127) if source in FLOATS else x
    check(own_pool, table, width, x=x, y=y)


def rounded(number, dtype, rounding):
    """The Python number as a float of this dtype."""
    if number == 0 or not math.isfinite(number):
        return number
    info = np.finfo(dtype)
    exponent = abs(number).bit_length() if isinstance(number, int) else math.frexp(number)[1]
    ulp = Fraction(2) ** (max(exponent, info.minexp + 1) - info.nmant - 1)
    result = TO_WHOLE[rounding or "_rte"](Fraction(number) / ulp) * ulp
    if abs(result) > Fraction(float(info.max)):
        result = float(info.max) if rounding in ("_rtz", "_rtn" if number > 0 else "_rtp") else math.inf
    return math.copysign(result, number)


def assert_same_floats(found, expected, message):
    np.testing.assert_equal(found, expected, message)
    np.testing.assert_equal(np.signbit(found[found == 0]), np.signbit(expected)[found == 0], message)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("source", ["uchar", "int", "uint", "long", "ulong", "float", "double"])
def test_conversions_to_floats(own_pool, source, width):
    x = sources(source)
    table = {f"convert_{element}#{rounding}(x)": (element, rounding) for element in FLOATS for rounding in ROUNDINGS}
    found = evaluate(own_pool, {expression: element for expression, (element, _) in table.items()}, width, x=x)
    for expression, (element, rounding) in table.items():
        assert_same_floats(found[expression], [rounded(n, DTYPES[element], rounding) for n in x.tolist()], expression)


@pytest.mark.parametrize("source", FLOATS)
def test_halves_are_rounded_once(own_pool, source):
    halves = np.random.default_rng(6).integers(0, 0x7C00, 480).astype(np.uint16)
    halves[:3] = 0, 0x03FF, 0x7BFF
    low = halves.view(np.float16).astype(float)
    ties = (low + np.maximum(2.0 ** (np.frexp(low)[1] - 12) * (low > 0), 2**-25)).astype(DTYPES[source])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), low.astype(ties.dtype)])
    x = np.concatenate([x, -x, sources(source)])
    trips = {f"(vstore_half{r}(x, 1, (half *)h), vload_half(1, (half *)h))": r for r in ROUNDINGS}
    for expression, found in evaluate(own_pool, dict.fromkeys(trips, "float"), 1, "ushort h[2];", x=x).items():
        assert_same_floats(found, [rounded(n, np.float16, trips[expression]) for n in x.tolist()], expression)

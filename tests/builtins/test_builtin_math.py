"""The math, common and geometric functions, against long double and the limits of OpenCL 1.2, sections 7.4 and 7.5."""

import ctypes
from fractions import Fraction

import numpy as np
import pytest
from evaluation import DTYPES, SAMPLES, assert_within, evaluate, operands

L = np.longdouble
PI = 4 * np.arctan(L(1))
ROUNDED = 0.5005  # correctly, give or take long double's own rounding
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["float", "double"])
def T(request):
    return request.param


def libm(name):
    """NumPy lacks these in long double. The result is rounded to double, which their wide limits leave room for."""
    function = ctypes.CFUNCTYPE(ctypes.c_longdouble, ctypes.c_longdouble)((f"{name}l", ctypes.CDLL("libm.so.6")))
    return lambda x: np.array([function(value) for value in x.astype(float).tolist()])


def sinpi(x):
    whole = np.rint(x)
    return np.where(x == whole, np.copysign(x - x, x), np.sin(PI * (x - whole)) * (1 - 2 * abs(np.fmod(whole, 2))))


def cospi(x):
    turn = abs(np.fmod(x, 2))
    return np.sin(PI * (0.5 - np.minimum(turn, 2 - turn)))


def power(x, y):
    return np.where(np.fmod(y, 2) == 0, abs(x), x) ** y  # x87's powl gets -inf ** -(2**63) wrong


def powr(x, y):
    undefined = (x < 0) | np.isnan(x) | np.isnan(y) | (y == 0) & ((x == 0) | np.isinf(x)) | (x == 1) & np.isinf(y)
    return np.where(undefined, np.nan, abs(x) ** y)


def remainder(x, y):
    twice = np.fmod(abs(x), 2 * abs(y))
    steps = np.where(twice <= abs(y) / 2, 0, np.where(twice < 1.5 * abs(y), abs(y), 2 * abs(y)))
    return (twice - steps) * np.copysign(1, x)


def rootn(x, n):
    root = np.where(x == 0, np.where(n > 0, 0, np.inf), abs(x) ** (1 / L(n)))
    return np.where((n == 0) | (x < 0) & (n % 2 == 0), np.nan, np.where(n % 2, np.copysign(root, x), root))


def check(pool, element, table, width=1, **arrays):
    """`table` maps each expression to its limit in ulps and its reference."""
    wide = [array.astype(L) if array.dtype.kind == "f" else array for array in arrays.values()]
    found = evaluate(pool, dict.fromkeys(table, element), width, f"{element}# t; int# e;", **arrays)
    exact = {expression: reference(*wide) for expression, (_, reference) in table.items()}
    assert_within({expression: limit for expression, (limit, _) in table.items()}, found, exact, *arrays.values())


UNARY = {
    "acos(x)": (4, np.arccos),
    "acosh(x)": (4, np.arccosh),
    "acospi(x)": (5, lambda x: np.arccos(x) / PI),
    "asin(x)": (4, np.arcsin),
    "asinh(x)": (4, np.arcsinh),
    "asinpi(x)": (5, lambda x: np.arcsin(x) / PI),
    "atan(x)": (5, np.arctan),
    "atanh(x)": (5, np.arctanh),
    "atanpi(x)": (5, lambda x: np.arctan(x) / PI),
    "cbrt(x)": (2, np.cbrt),
    "cos(x)": (4, np.cos),
    "cosh(x)": (4, np.cosh),
    "cospi(x)": (4, cospi),
    "exp(x)": (3, np.exp),
    "exp2(x)": (3, np.exp2),
    "exp10(x)": (3, lambda x: 10**x),
    "expm1(x)": (3, np.expm1),
    "log(x)": (3, np.log),
    "log2(x)": (3, np.log2),
    "log10(x)": (3, np.log10),
    "log1p(x)": (2, np.log1p),
    "rsqrt(x)": (2, lambda x: 1 / np.sqrt(x)),
    "sin(x)": (4, np.sin),
    "sincos(x, &t)": (4, np.sin),
    "(sincos(x, &t), t)": (4, np.cos),
    "sinh(x)": (4, np.sinh),
    "sinpi(x)": (4, sinpi),
    "tan(x)": (5, np.tan),
    "tanh(x)": (5, np.tanh),
    "tanpi(x)": (6, lambda x: sinpi(x) / cospi(x)),
    "degrees(x)": (2, lambda x: x * 180 / PI),
    "radians(x)": (2, lambda x: x * PI / 180),
}
EXACT = {
    "ceil(x)": np.ceil,
    "floor(x)": np.floor,
    "trunc(x)": np.trunc,
    "rint(x)": np.rint,
    "round(x)": lambda x: np.where(abs(x) < 2**60, np.trunc(x + np.copysign(L(0.5), x)), x),
    "fabs(x)": abs,
    "sign(x)": lambda x: np.where(x == 0, x, np.nan_to_num(np.sign(x))),
    "modf(x, &t)": lambda x: np.modf(x)[0],
    "(modf(x, &t), t)": np.trunc,
    "(fract(x, &t), t)": np.floor,
    "frexp(x, &e)": lambda x: np.frexp(x)[0],
    "logb(x)": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(abs(x))),
}
BINARY = {
    "atan2(x, y)": (6, np.arctan2),
    "atan2pi(x, y)": (6, lambda x, y: np.arctan2(x, y) / PI),
    "copysign(x, y)": (0, np.copysign),
    "fdim(x, y)": (ROUNDED, lambda x, y: np.where(x <= y, 0, x - y)),
    "fmod(x, y)": (0, np.fmod),
    "hypot(x, y)": (4, np.hypot),
    "pow(x, y)": (16, power),
    "powr(x, y)": (16, powr),
    "remainder(x, y)": (0, remainder),
    "remquo(x, y, &e)": (0, remainder),
    "step(x, y)": (0, lambda x, y: np.where(y < x, 0, 1)),
    # Adding zero drops the sign of a zero, which these leave open.
    "fmin(x, y) + 0": (0, lambda x, y: np.fmin(x, y) + 0),
    "fmax(x, y) + 0": (0, lambda x, y: np.fmax(x, y) + 0),
    "maxmag(x, y) + 0": (0, lambda x, y: np.select([abs(x) > abs(y), abs(y) > abs(x)], [x, y], np.fmax(x, y)) + 0),
    "minmag(x, y) + 0": (0, lambda x, y: np.select([abs(x) < abs(y), abs(y) < abs(x)], [x, y], np.fmin(x, y)) + 0),
}


def test_functions_of_one_argument(own_pool, T):
    (x,) = operands(T)
    check(own_pool, T, UNARY | {"sqrt(x)": (3 if T == "float" else ROUNDED, np.sqrt)}, x=x)


def test_error_and_gamma_functions(own_pool, T):
    (x,) = operands(T)
    check(own_pool, T, {f"{name}(x)": (16, libm(name)) for name in ("erf", "erfc", "tgamma")}, x=x)
    # The specification sets no limit on lgamma, which has zeros that libraries don't resolve.
    found = evaluate(own_pool, {"lgamma(x)": T}, x=x)["lgamma(x)"]
    slack = 64 * np.finfo(x.dtype).eps
    np.testing.assert_allclose(found, libm("lgamma")(x).astype(x.dtype), rtol=slack, atol=slack)


@pytest.mark.parametrize("width", [1, 3])
def test_exact_functions(own_pool, T, width):
    (x,) = operands(T)
    below_one = np.nextafter(x.dtype.type(1), x.dtype.type(0))

    def fract(x):
        return np.where(np.isinf(x) | (x == 0), np.copysign(0, x), np.minimum(x - np.floor(x), below_one))

    table = {expression: (0, reference) for expression, reference in EXACT.items()}
    check(own_pool, T, table | {"fract(x, &t)": (ROUNDED, fract)}, width, x=x)


@pytest.mark.parametrize("width", [1, 2])
def test_functions_of_two_arguments(own_pool, T, width):
    x, y = operands(T, T)
    nextafter = (0, lambda a, b: np.nextafter(x, y))
    check(own_pool, T, BINARY | {"nextafter(x, y)": nextafter}, width, x=x, y=y)


def test_powers_over_the_whole_range_of_results(own_pool, T):
    x = abs(operands(T)[0])
    exponents = np.random.default_rng(2).uniform(-1.05, 1.05, SAMPLES) * np.finfo(x.dtype).maxexp
    y = (exponents / np.log2(x.astype(L))).astype(x.dtype)
    check(own_pool, T, {"pow(x, y)": (16, np.power)}, x=x, y=y)


def test_functions_of_an_integer(own_pool, T):
    x, n = operands(T, "int")
    n[SAMPLES // 2 :] = np.random.default_rng(7).integers(-20, 20, SAMPLES // 2)
    table = {
        "ldexp(x, n)": (0, lambda a, b: np.ldexp(x, n)),
        "pown(x, n)": (16, lambda x, n: x ** L(n)),
        "rootn(x, n)": (16, rootn),
    }
    check(own_pool, T, table, x=x, n=n)


@pytest.mark.parametrize("width", [1, 4])
def test_integer_results(own_pool, T, width):
    x, y = (array[:9600] for array in operands(T, T))
    names = ["ilogb(x)", "(frexp(x, &e), e)", "(lgamma_r(x, &e), e)", "(remquo(x, y, &e), e)"]
    found = evaluate(own_pool, dict.fromkeys(names, "int"), width, "int# e;", x=x, y=y)
    ilogb, exponent, sign, quotient = found.values()
    finite = np.isfinite(x)
    np.testing.assert_equal(ilogb, np.select([x == 0, finite], [-(2**31), np.frexp(x)[1] - 1], 2**31 - 1))
    np.testing.assert_equal(exponent, np.where(finite, np.frexp(x)[1], 0))
    pole = (x <= 0) & (x == np.floor(x))
    np.testing.assert_equal(sign[finite], np.where(pole, 0, np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1))[finite])
    for a, b, bits in zip(x.tolist(), y.tolist(), quotient.tolist(), strict=True):
        whole = round(Fraction(a) / Fraction(b)) if np.isfinite(a) and np.isfinite(b) and b else 0
        assert bits == (abs(whole) & 127) * (1 if whole > 0 else -1), (a, b)


def test_results_that_the_specification_fixes(own_pool, T):
    expected = {
        "exp(zero) * exp2(zero) * exp10(zero) * cos(zero) * cosh(zero) * cospi(zero)": 1,
        "pow(zero - 1, inf) * pow(inf - inf, zero) * pown(inf - inf, 0) * powr(zero + 3, zero)": 1,
        "tanh(inf) * erf(inf) * erfc(-inf)": 2,
        "expm1(-inf)": -1,
        "atanpi(-inf)": -0.5,
        "atan2pi(zero, -zero)": 1,
        "atan2pi(zero - 3, zero)": -0.5,
        "atan2pi(inf, inf)": 0.25,
        "atan2pi(-inf, -inf)": -0.75,
        "atan2pi(zero + 3, -inf)": 1,
        "lgamma(zero + 1) + lgamma(zero + 2)": 0,
    }
    zero, inf = np.array([[0], [np.inf]], DTYPES[T])
    found = evaluate(own_pool, dict.fromkeys(expected, T), zero=zero, inf=inf)
    assert {expression: values.item() for expression, values in found.items()} == expected


def test_bits_do_not_depend_on_an_items_neighbours(pools, T):
    x, y = operands(T, T)
    expressions = dict.fromkeys(["exp(x)", "log(x)", "sin(x)", "pow(x, y)", "erfc(x)", "fmod(x, y)"], T)
    together = evaluate(pools("cpu"), expressions, x=x, y=y)
    for part in (slice(5, 6), slice(3001, 3004), slice(4001, None, 7)):
        for expression, apart in evaluate(pools("cpu"), expressions, x=x[part], y=y[part]).items():
            np.testing.assert_equal(apart, together[expression][part], expression)


def test_results_that_people_expect_to_be_exact(pools, T):
    n = np.arange(11).astype(DTYPES[T])
    expected = {
        "pow(n * 0 + 10, n)": 10.0 ** np.arange(11),
        "pow(n, 3)": n**3,
        "exp2(n)": 2**n,
        "log2(exp2(n))": n,
        "log10(pow(n * 0 + 10, n))": n,
        "cbrt(n * n * n)": n,
        "hypot(3 * n, 4 * n)": 5 * n,
        "4 * atan(n * 0 + 1)": np.pi,
        "acos(n * 0 - 1)": np.pi,
        "2 * asin(n * 0 + 1)": np.pi,
        "erfc(n * 0) * cos(n * 0) * cosh(n * 0) * cospi(2 * n) * tanh(n + 20) * erf(n + 6)": 1,
    }
    for expression, found in evaluate(pools("cpu"), dict.fromkeys(expected, T), n=n).items():
        np.testing.assert_equal(found, n.dtype.type(expected[expression]), expression)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_geometry_neither_overflows_nor_underflows(own_pool, T, width):
    (x,) = operands(T)
    rng = np.random.default_rng(3)
    alike = np.repeat(x[: SAMPLES // 2 : width], width) * rng.uniform(-1, 1, SAMPLES // 2).astype(x.dtype)
    x[SAMPLES // 2 :] = alike

    def length(x):
        return np.repeat(np.sqrt((x * x).reshape(-1, width).sum(1)), width)

    def normalize(x):
        x = np.where(np.isinf(length(x)), np.copysign(np.isinf(x), x), x)
        return np.where(length(x) == 0, x, x / length(x))

    table = {
        f"({T}#)length(x)": (2.75 + width / 2, length),
        f"({T}#)distance(x, 0)": (2.5 + 2 * width, length),
        "normalize(x)": (2 + width, normalize),
    }
    check(own_pool, T, table, width, x=x)


def test_arithmetic_on_whole_numbers(own_pool, T):
    x, y, z = np.random.default_rng(4).integers(-99, 99, (3, 4800)).astype(DTYPES[T])
    p, q = x.reshape(-1, 4), y.reshape(-1, 4)
    t = np.clip(x / 64, 0, 1)
    expected = {
        "fma(x, y, z)": x * y + z,
        "mad(x, y, z)": x * y + z,
        f"mix(x, y, ({T})0.25)": x + (y - x) / 4,
        f"clamp(x, ({T})-3, ({T})40)": np.clip(x, -3, 40),
        "min(x, y) - max(y, z)": np.minimum(x, y) - np.maximum(y, z),
        f"smoothstep(({T})0, ({T})64, x)": t * t * (3 - 2 * t),
        f"({T}4)dot(x, y)": np.repeat((p * q).sum(1), 4),
        "cross(x, y)": np.pad(np.cross(p[:, :3], q[:, :3]), ((0, 0), (0, 1))).ravel(),
    }
    for expression, found in evaluate(own_pool, dict.fromkeys(expected, T), 4, x=x, y=y, z=z).items():
        np.testing.assert_equal(found, expected[expression], expression)


def test_relaxed_math_is_still_close(own_pool):
    x, y = np.random.default_rng(8).uniform(0.1, 1.4, (2, 480)).astype(np.float32)
    expected = {f"{name}(x)": UNARY[f"{name}(x)"][1](x) for name in ("sin", "cos", "tan", "exp", "exp10", "log")}
    expected |= {"log2(x) + log10(y)": np.log2(x) + np.log10(y), "sincos(x, &t), t": np.cos(x)}
    expected |= {"pow(x, y) + powr(x, y)": 2 * x**y, "pow(-x, 3) + pow(-x, 2) + pow(x - x, 0)": 1 + x**2 - x**3}
    expressions = {f"({expression})": "float" for expression in expected}
    found = evaluate(own_pool, expressions, 1, "float t;", "-cl-fast-relaxed-math", x=x, y=y)
    np.testing.assert_allclose(list(found.values()), list(expected.values()), rtol=1e-4, atol=1e-4)


def test_half_and_native_functions(own_pool):
    names = ["cos", "exp", "exp2", "exp10", "log", "log2", "log10", "rsqrt", "sin", "tan"]
    references = {name: UNARY[f"{name}(x)"][1] for name in names}
    references |= {"sqrt": np.sqrt, "recip": np.reciprocal}
    x, y = operands("float", "float")
    x = np.where(np.isfinite(x), np.fmod(x, 2**16), x)
    table = {f"half_{name}(x)": (8192, lambda x, y, f=reference: f(x)) for name, reference in references.items()}
    check(
        own_pool, "float", table | {"half_powr(x, y)": (8192, powr), "half_divide(x, y)": (8192, np.divide)}, x=x, y=y
    )

    # Nothing is promised of native functions, so this holds them to the limit of the half ones, on tame arguments.
    x, y = np.random.default_rng(5).uniform(1.1, 1.5, (2, 480)).astype(np.float32)
    table = {name.replace("half", "native"): entry for name, entry in table.items()}
    table |= {"native_powr(x, y)": (8192, powr), "native_divide(x, y)": (8192, np.divide)}
    table["fast_normalize(x) * fast_length(x) + fast_distance(y, y)"] = (8192, lambda x, y: x)
    check(own_pool, "float", table, 2, x=x, y=y)

"""Derives the polynomials of the cpu back end's math functions. Needs mpmath.

python scripts/fit_polynomials.py > src/abreast/compiler/builtins/cpu/polynomials.cl
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from mpmath import asin, atan, atanh, cbrt, cos, erf, erfc, exp, expm1, log, log1p, mp, mpf, pi, sin, sinh, sqrt

mp.prec = 300
PRECISION = {"float": 24, "double": 53}
NODES = 100


class Fit(NamedTuple):
    """A function is computed as `known(x) + factor(x) * P(x)`, and its relative error is what is minimised."""

    name: str
    meaning: str
    function: Callable[[mpf], mpf]
    known: Callable[[mpf], mpf]
    factor: Callable[[mpf], mpf]
    interval: tuple[float, float]
    terms: dict[str, int]


def odd(name: str, function: Callable[[mpf], mpf], reach: float, terms: dict[str, int]) -> Fit:
    meaning = f"{name}(r) = r + r^3 P(r^2)"
    return Fit(f"{name}_tail", meaning, lambda x: function(sqrt(x)), sqrt, lambda x: x**1.5, (0, reach**2), terms)


def scaled_erfc(x: mpf) -> mpf:
    """erfc(a) exp(a^2) (a + 2) / 2, where x = a / (a + 2) - 1/2."""
    a = 2 * (x + 0.5) / (0.5 - x)
    return erfc(a) * exp(a * a) * (a + 2) / 2


ERFC = "erfc(a) = exp(-a^2) (1 - w) (1 + w P(w - 1/2)), where w = a / (a + 2)"
MANTISSAS = (0.7071, 1.4143)
# fmt: off
FITS = [
    Fit("exp_tail", "exp(x) = 1 + x + x^2 P(x)",
        expm1, lambda x: x, lambda x: x * x, (-0.3467, 0.3467), {"float": 5, "double": 11}),
    Fit("short_exp2_tail", "2^x = 1 + x P(x), well enough for a float",
        lambda x: 2**x, lambda x: 1, lambda x: x, (-0.5, 0.5), {"double": 7}),
    Fit("log_tail", "log(1 + x) = x + x^2 P(x)",
        log1p, lambda x: x, lambda x: x * x, (MANTISSAS[0] - 1, MANTISSAS[1] - 1), {"float": 9}),
    odd("atanh", atanh, 0.1716, {"double": 7}),
    Fit("long_atanh_tail", "atanh(r) = r + r^3 / 3 + r^5 P(r^2)",
        lambda x: atanh(sqrt(x)), lambda x: sqrt(x) * (1 + x / 3), lambda x: x**2.5, (0, 0.1716**2), {"double": 7}),
    Fit("short_log2", "log2((1 + r) / (1 - r)) = r P(r^2), well enough for a float's power",
        lambda x: 2 * atanh(sqrt(x)) / log(2), lambda x: 0, sqrt, (0, 0.1716**2), {"double": 5}),
    odd("sin", sin, 0.83, {"float": 3, "double": 6}),
    Fit("cos_tail", "cos(r) = 1 + r^2 P(r^2)",
        lambda x: cos(sqrt(x)), lambda x: 1, lambda x: x, (0, 0.83**2), {"float": 4, "double": 7}),
    odd("asin", asin, 0.5, {"float": 5, "double": 12}),
    odd("atan", atan, 1, {"float": 8, "double": 20}),
    odd("sinh", sinh, 1, {"float": 3, "double": 7}),
    Fit("erf_tail", "erf(r) = r + r P(r^2)",
        lambda x: erf(sqrt(x)), sqrt, sqrt, (0, 1), {"float": 7, "double": 12}),
    Fit("erfc_tail", ERFC, scaled_erfc, lambda x: 1, lambda x: x + 0.5, (-0.5, 0.335), {"float": 9}),
    Fit("erfc_tail", ERFC, scaled_erfc, lambda x: 1, lambda x: x + 0.5, (-0.5, 0.432), {"double": 24}),
    Fit("rough_cbrt", "cbrt(x) = P(x), to half the precision",
        cbrt, lambda x: 0, lambda x: 1, MANTISSAS, {"float": 4, "double": 10}),
]
# fmt: on


def coefficients(fit: Fit, element: str) -> tuple[list[float], mpf]:
    """Least squares on Chebyshev nodes, which is close to minimax, and the greatest error at the nodes.

    Coefficients are rounded one at a time, so that the later ones make up for it.
    """
    low, high = map(mpf, fit.interval)
    nodes = [(low + high) / 2 + (high - low) / 2 * cos(pi * (k + 0.5) / NODES) for k in range(NODES)]
    errors = mp.matrix([1 - fit.known(x) / fit.function(x) for x in nodes])
    weights = [fit.factor(x) / fit.function(x) for x in nodes]
    basis = mp.matrix([[w * x**k for k in range(fit.terms[element])] for x, w in zip(nodes, weights, strict=True)])
    found = []
    for power in range(fit.terms[element]):
        best = mp.lu_solve(basis[:, power:], errors)[0]
        with mp.workprec(PRECISION[element]):
            rounded = +best
        errors -= rounded * basis[:, power]
        found.append(float(rounded))
    return found, mp.norm(errors, mp.inf)


def literal(value: float, element: str) -> str:
    return re.sub(r"\.?0*p", "p", value.hex()) + ("f" if element == "float" else "")


def main() -> None:
    print("// Written by scripts/fit_polynomials.py. Each error is relative to the whole function, before rounding.")
    for element in PRECISION:
        print(f"\n#pragma for {element} 1")
        for fit in (fit for fit in FITS if element in fit.terms):
            (*lower, highest), error = coefficients(fit, element)
            print(f"\n// {fit.meaning}. Error 2^{float(log(error, 2)):.1f}.")
            print(f"static T {fit.name}(T x) {{\n    T p = {literal(highest, element)};")
            for value in reversed(lower):
                print(f"    p = mad(p, x, {literal(value, element)});")
            print("    return p;\n}")


if __name__ == "__main__":
    main()

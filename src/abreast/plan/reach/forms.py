"""Linear forms: a constant plus whole multiples of variables."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd

from abreast.plan.pieces import Digit


@dataclass(eq=False, slots=True)
class Variable:
    vague: bool = False  # whether it may fail to take some of the values that a domain allows it
    digit: Digit | None = None
    base: int | None = None  # the parameter whose address it is; -1 for one of the program's own variables


Terms = dict[Variable, int]


@dataclass(slots=True)
class Form:
    """Never changed once made."""

    terms: Terms
    constant: int = 0

    def __add__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return Form(self.terms, self.constant + other)
        return Form(combine(self.terms, other.terms, 1), self.constant + other.constant)

    def __sub__(self, other: Form | int) -> Form:
        if isinstance(other, int):
            return Form(self.terms, self.constant - other)
        return Form(combine(self.terms, other.terms, -1), self.constant - other.constant)

    def __mul__(self, factor: int) -> Form:
        terms = {variable: coefficient * factor for variable, coefficient in self.terms.items()} if factor else {}
        return Form(terms, self.constant * factor)

    def __neg__(self) -> Form:
        return self * -1

    def divisor(self, modulus: int = 0) -> int:
        """The greatest number that divides every value, also after wrapping at `modulus`."""
        return gcd(modulus, self.constant, *self.terms.values())

    def reduced(self, bits: int) -> Form:
        """The form with the smallest numbers that is the same modulo `2**bits`."""
        half = 1 << (bits - 1)
        terms = {v: small for v, c in self.terms.items() if (small := (c + half) % (2 * half) - half)}
        return Form(terms, (self.constant + half) % (2 * half) - half)


def number(value: int) -> Form:
    return Form({}, value)


def combine(terms: Terms, others: Terms, factor: int) -> Terms:
    if not others:
        return terms
    terms = dict(terms)
    for variable, coefficient in others.items():
        if total := terms.get(variable, 0) + factor * coefficient:
            terms[variable] = total
        else:
            del terms[variable]
    return terms

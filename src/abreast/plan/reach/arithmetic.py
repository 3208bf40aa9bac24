"""The operations that are not linear, on forms within a domain.

Each makes its result linear if it can: at once, by asking for finer digits, or by asking to take the domain in parts.
Failing that it gives a vague variable, with what is known about it.
"""

from math import gcd

from abreast.plan.reach.domain import Domain
from abreast.plan.reach.forms import Form, Terms, number

_FEW_QUOTIENTS = 4


class Split(Exception):
    """Asks for the evaluation to be repeated in each of these parts of its domain."""

    def __init__(self, parts: list[Domain]) -> None:
        self.parts = parts


class Refine(Exception):
    """Asks for everything to be repeated with a new digit of this weight."""

    def __init__(self, dimension: int, weight: int) -> None:
        self.dimension, self.weight = dimension, weight


class Arithmetic:
    def __init__(self, may_refine: bool) -> None:
        self.may_refine = may_refine
        self.splits = 0  # how many more may be asked for
        self.precise = True  # whether a minimum or a maximum is worth a split

    def split(self, domain: Domain, form: Form) -> None:
        """Asks to take the domain in two parts by the sign of the form, if that is allowed."""
        if self.splits > 0:
            self.splits -= 1
            raise Split([*domain.where(form, 0, None), *domain.where(form, None, -1)])

    def wrap(self, domain: Domain, form: Form, bits: int, signed: bool, vague_too: bool = False) -> Form | None:
        """The number that the form's low bits stand for."""
        low, size = -(1 << (bits - 1)) if signed else 0, 1 << bits
        if domain.within(form, low, low + size - 1):
            return form
        form = form.reduced(bits)
        laps = self.quotient(domain, form - low, size, vague_too)
        return None if laps is None else form - laps * size

    def quotient(self, domain: Domain, form: Form, divisor: int, vague_too: bool = False) -> Form | None:
        """The floor of the quotient by a positive number, if it can be made linear."""
        whole: Terms = {}
        rest: Terms = {}
        for variable, coefficient in form.terms.items():
            times = abs(coefficient) // divisor * (1 if coefficient > 0 else -1)
            if times:
                whole[variable] = times
            if coefficient != times * divisor:
                rest[variable] = coefficient - times * divisor
        remainder = Form(rest, form.constant)
        least, greatest = domain.span(remainder)
        first, last = least // divisor, greatest // divisor
        if first == last:
            return Form(whole, first)
        if whole:
            least, greatest = domain.span(form)
            if least // divisor == greatest // divisor:
                return number(least // divisor)
        vague = domain.is_vague(rest)
        if self.may_refine and not vague:
            _refine(domain, rest, divisor)
        if last - first < _FEW_QUOTIENTS and (vague_too or not vague):
            self.split(domain, remainder - (first + 1) * divisor)
        return None

    def floor(self, domain: Domain, form: Form, divisor: int) -> Form:
        if (quotient := self.quotient(domain, form, divisor)) is None:
            least, greatest = domain.span(form)
            quotient = domain.unknown(least // divisor, greatest // divisor)
            domain.restrict(form - quotient * divisor, 0, divisor - 1)
        return quotient

    def divide(self, domain: Domain, form: Form, divisor: int, remainder: bool) -> Form:
        """As C does it, towards zero."""
        size = abs(divisor)
        least, greatest = domain.span(form)
        if least < 0 < greatest:
            if not domain.is_vague(form.terms):
                self.split(domain, form)
            if remainder:
                return domain.unknown(max(least, 1 - size), min(greatest, size - 1))
            return domain.unknown(-(-least // size), greatest // size) * (divisor // size)
        sign = -1 if least < 0 else 1
        if not remainder:
            return self.floor(domain, form * sign, size) * (sign * divisor // size)
        return self.modulo(domain, form * sign, size) * sign

    def modulo(self, domain: Domain, form: Form, modulus: int) -> Form:
        if (quotient := self.quotient(domain, form, modulus)) is not None:
            return form - quotient * modulus
        step = form.divisor(modulus)
        return domain.unknown(0, modulus // step - 1) * step

    def mask(self, domain: Domain, form: Form, mask: int, bits: int) -> Form:
        """`form & mask`, which is a sum of differences of remainders: one for each run of ones."""
        mask %= 1 << bits
        lowest = mask & -mask
        if mask + lowest == 1 << bits:
            return form - self.modulo(domain, form, lowest)
        total, rest = number(0), mask
        while rest:
            start = rest & -rest
            stop = (rest + start) & -(rest + start)
            below = self.quotient(domain, form, start)
            above = number(0) if stop == 1 << bits else below and self.quotient(domain, form, stop)
            if below is None or above is None:
                least, greatest = domain.span(form)
                return domain.unknown(0, (min(mask, greatest) if least >= 0 else mask) // lowest) * lowest
            total += below * start - above * stop
            rest -= stop - start
        return total

    def minimum(self, domain: Domain, left: Form, right: Form) -> Form:
        difference = right - left
        least, greatest = domain.span(difference)
        if least >= 0 or greatest <= 0:
            return left if least >= 0 else right
        if self.precise and not domain.is_vague(difference.terms):
            self.split(domain, difference)
        # Staying close to one side keeps a clamped index tied to the id, and so a chunk's footprint small.
        if inner_width(domain, left.terms) - least > inner_width(domain, right.terms) + greatest:
            left, right, least, greatest = right, left, -greatest, -least
        spans = domain.span(left), domain.span(right)
        result = left + domain.unknown(least, 0)
        domain.restrict(result, min(spans[0][0], spans[1][0]), min(spans[0][1], spans[1][1]))
        if right.terms:
            domain.restrict(right - result, 0, greatest)
        anchor = Form({variable: c for variable, c in left.terms.items() if variable.digit})
        if 0 < len(anchor.terms) < len(left.terms):
            spans = domain.span(left - anchor), domain.span(right - anchor)
            domain.restrict(result - anchor, min(spans[0][0], spans[1][0]), min(spans[0][1], spans[1][1]))
        return result

    def product(self, domain: Domain, left: Form, right: Form) -> Form:
        for other, one in sorted([(left, right), (right, left)], key=lambda pair: len(pair[0].terms)):
            if (factor := domain.value(other)) is not None:
                return one * factor
        corners = [a * b for a in domain.span(left) for b in domain.span(right)]
        step = left.divisor() * right.divisor()
        return domain.unknown(min(corners) // step, max(corners) // step) * step


def inner_width(domain: Domain, terms: Terms) -> int:
    """How far the form can vary within one work-item."""
    least, greatest = domain.interval({variable: c for variable, c in terms.items() if variable.digit is None})
    return greatest - least


def _refine(domain: Domain, terms: Terms, divisor: int) -> None:
    for variable, coefficient in sorted(terms.items(), key=lambda term: -abs(term[1])):
        if digit := variable.digit:
            radix = divisor // gcd(coefficient, divisor)
            least, greatest = domain.bounds[variable]
            nests = digit.radix % radix == 0 or digit.top
            if nests and least // radix < greatest // radix and abs(coefficient) * radix < _FEW_QUOTIENTS * divisor:
                raise Refine(digit.dimension, digit.weight * radix)

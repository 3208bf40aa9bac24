"""Domains: the values that variables may have, as a box cut by linear constraints."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from abreast.compiler.addresses import Node
from abreast.plan.pieces import Span
from abreast.plan.reach.forms import Form, Terms, Variable, combine

_ROUNDS = 4  # of narrowing bounds by constraints
_MOST_CONSTRAINTS = 24  # Past this the oldest is forgotten.
_MOST_BOXES = 16
_FEW_VALUES = 4  # of one variable, that are worth taking one by one


class Constraint(NamedTuple):
    terms: Terms
    least: int
    greatest: int


class Domain:
    """Holds every point that really occurs. If `exact`, each point of the variables that are not vague does occur."""

    __slots__ = ("_boxes", "bounds", "constraints", "exact", "known")

    def __init__(self) -> None:
        self.bounds: dict[Variable, Span] = {}
        self.constraints: list[Constraint] = []
        self.exact = True
        self.known: dict[Node | tuple[Node, str], Form] = {}  # the evaluator's results, which hold in any part too
        self._boxes: list[Domain] | None = None  # kept, since the accesses under one guard share a domain

    def copy(self, exact: bool = True) -> Domain:
        copy = Domain()
        copy.bounds, copy.constraints, copy.known = dict(self.bounds), list(self.constraints), dict(self.known)
        copy.exact = self.exact and exact
        return copy

    def become(self, other: Domain) -> None:
        """Takes over the other's points."""
        self.bounds, self.constraints, self.exact, self._boxes = other.bounds, other.constraints, other.exact, None

    def add(self, variable: Variable, least: int, greatest: int) -> Form:
        self.bounds[variable], self._boxes = (least, greatest), None
        return Form({variable: 1})

    def unknown(self, least: int, greatest: int) -> Form:
        return self.add(Variable(vague=True), least, greatest)

    def is_vague(self, terms: Terms) -> bool:
        return any(variable.vague and self.bounds[variable][0] < self.bounds[variable][1] for variable in terms)

    def interval(self, terms: Terms, constant: int = 0) -> Span:
        """By the box alone."""
        least = greatest = constant
        for variable, coefficient in terms.items():
            low, high = self.bounds[variable]
            least += coefficient * (low if coefficient > 0 else high)
            greatest += coefficient * (high if coefficient > 0 else low)
        return least, greatest

    def span(self, form: Form) -> Span:
        least, greatest = self.interval(form.terms, form.constant)
        if least == greatest or not self.constraints:
            return least, greatest
        return form.constant + self._extreme(form.terms, 0), form.constant + self._extreme(form.terms, 1)

    def within(self, form: Form, low: int, high: int) -> bool:
        least, greatest = self.interval(form.terms, form.constant)
        return (least >= low or form.constant + self._extreme(form.terms, 0) >= low) and (
            greatest <= high or form.constant + self._extreme(form.terms, 1) <= high
        )

    def value(self, form: Form) -> int | None:
        """The form's only value, if the box fixes it."""
        if not form.terms:
            return form.constant
        least, greatest = self.interval(form.terms, form.constant)
        return least if least == greatest else None

    def where(self, form: Form, low: int | None, high: int | None) -> list[Domain]:
        """The part where the form is in this range: none, this very domain if that is all of it, or a new one."""
        least, greatest = self.span(form)
        low, high = least if low is None else max(low, least), greatest if high is None else min(high, greatest)
        if low > high:
            return []
        if (low, high) == (least, greatest):
            return [self]
        part = self.copy(not self.is_vague(form.terms))
        return [part] if part.restrict(form, low, high) else []

    def restrict(self, form: Form, low: int, high: int) -> bool:
        """Cuts this domain in place, and says whether anything may be left."""
        terms, constant, self._boxes = {}, form.constant, None
        for variable, coefficient in form.terms.items():
            least, greatest = self.bounds[variable]
            if least == greatest:
                constant += coefficient * least
            else:
                terms[variable] = coefficient
        if not terms:
            return low <= constant <= high
        divisor = gcd(*terms.values())
        terms = {variable: coefficient // divisor for variable, coefficient in terms.items()}
        low, high = -((constant - low) // divisor), (high - constant) // divisor
        for index, other in enumerate(self.constraints):
            if other.terms == terms:
                low, high = max(low, other.least), min(high, other.greatest)
                del self.constraints[index]
                break
        if len(self.constraints) == _MOST_CONSTRAINTS:
            del self.constraints[0]
            self.exact = False
        self.constraints.append(Constraint(terms, low, high))
        return low <= high and self._narrow()

    def boxes(self) -> list[Domain]:
        """Parts that are plain boxes, as far as a few parts allow. Together they are the same points."""
        if not self.constraints:
            return [self]
        if self._boxes is not None:
            return self._boxes
        done, pending = list[Domain](), [self]
        while pending:
            domain = pending.pop()
            cuts = (domain._cut(each) for each in domain.constraints if not domain.is_vague(each.terms))
            few = len(done) + len(pending) < _MOST_BOXES
            parts = next((cut for cut in cuts if cut is not None), None) if few else None
            if parts is None:
                done.append(domain)
            else:
                pending += parts
        self._boxes = done
        return done

    def is_box(self) -> bool:
        return all(self.is_vague(constraint.terms) for constraint in self.constraints)

    def _cut(self, constraint: Constraint) -> list[Domain] | None:
        """Parts by the leading variable: the values at which the constraint surely holds, and each other one."""
        free = [variable for variable in constraint.terms if self.bounds[variable][0] < self.bounds[variable][1]]
        if not free:
            return []
        lead = max(free, key=lambda v: (abs(constraint.terms[v]), self.bounds[v][0] - self.bounds[v][1]))
        coefficient, (first, last) = constraint.terms[lead], self.bounds[lead]
        least, greatest = self.interval({v: c for v, c in constraint.terms.items() if v is not lead})
        low, high = _solve(coefficient, constraint.least - least, constraint.greatest - greatest)
        low, high = max(low, first), min(high, last)
        if low > high:
            low, high = last + 1, last
        if (low - first) + (last - high) > _FEW_VALUES:
            return None
        spans = [(low, high), *((value, value) for value in (*range(first, low), *range(high + 1, last + 1)))]
        parts = [(self.copy(), span) for span in spans]
        return [part for part, span in parts if part.restrict(Form({lead: 1}), *span)]

    def _extreme(self, terms: Terms, side: int) -> int:
        """The least (side 0) or the greatest (side 1) value, tightened by taking out multiples of constraints."""
        sign, taken, best = 2 * side - 1, 0, self.interval(terms)[side]
        unused = self.constraints
        while True:
            step = None
            for constraint in unused:
                factors = [terms[v] // c for v, c in constraint.terms.items() if v in terms and terms[v] % c == 0]
                for factor in dict.fromkeys(factors):
                    rest = combine(terms, constraint.terms, -factor)
                    part = taken + factor * (constraint.greatest if factor * sign > 0 else constraint.least)
                    if (bound := part + self.interval(rest)[side]) * sign < best * sign:
                        best, step = bound, (rest, part, constraint)
            if step is None:
                return best
            terms, taken, used = step
            unused = [constraint for constraint in unused if constraint is not used]

    def _narrow(self) -> bool:
        """Tightens the box by the constraints, and drops those that it then implies."""
        bounds = self.bounds
        for _ in range(_ROUNDS):
            changed = False
            for terms, low, high in self.constraints:
                least, greatest = self.interval(terms)
                if least > high or greatest < low:
                    return False
                for variable, coefficient in terms.items():
                    first, last = bounds[variable]
                    own_least = coefficient * (first if coefficient > 0 else last)
                    own_greatest = coefficient * (first + last) - own_least
                    a, b = _solve(coefficient, low - greatest + own_greatest, high - least + own_least)
                    if a > first or b < last:
                        bounds[variable] = a, b = max(a, first), min(b, last)
                        if a > b:
                            return False
                        changed = True
            self.constraints = [each for each in self.constraints if not self._implied(each)]
            if not (changed and self.constraints):
                break
        return True

    def _implied(self, constraint: Constraint) -> bool:
        least, greatest = self.interval(constraint.terms)
        return constraint.least <= least and greatest <= constraint.greatest


def _solve(coefficient: int, low: int, high: int) -> Span:
    """The whole numbers `x` with `low <= coefficient * x <= high`."""
    if coefficient < 0:
        coefficient, low, high = -coefficient, -high, -low
    return -(-low // coefficient), high // coefficient

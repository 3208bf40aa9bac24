"""Finds the pieces of one array that a launch touches, and which accesses stay in bounds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import gcd
from typing import NamedTuple

from abreast.compiler.addresses import Access
from abreast.geometry import Grid, Triple
from abreast.plan.call import Call, View
from abreast.plan.pieces import Digit, Piece
from abreast.plan.reach.arithmetic import Refine, inner_width
from abreast.plan.reach.domain import Domain
from abreast.plan.reach.evaluator import MOST_CASES, Evaluator, Exhausted, Fuel
from abreast.plan.reach.forms import Form, Variable

_STEPS = 20_000  # A stencil takes about 200.

Weights = frozenset[tuple[int, int]]  # the dimension and the weight of each digit


class Overrun(Exception):
    """An access that surely happens is outside its parameter's array, or goes through a null pointer."""

    def __init__(self, access: Access, parameter: int, offset: int, item: Triple) -> None:
        self.access, self.parameter, self.offset, self.item = access, parameter, offset, item


@dataclass
class Trace:
    digits: list[Digit]  # those in which chunks may differ
    reads: list[Piece] = field(default_factory=list)
    writes: list[Piece] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)  # those that may touch the array in this launch
    checked: list[Access] = field(default_factory=list)  # those that are not proved in bounds
    origin: int = 0  # where a parameter's first element lies in the array
    alignment: int = 0  # the greatest common divisor of the writes' sizes and offsets
    streamed: bool = True  # whether each access is sure, and neighbouring items make it on neighbouring bytes


class _Case(NamedTuple):
    """An access, in one part of its domain."""

    access: Access
    domain: Domain
    parameter: int
    offset: Form


class Tracer:
    def __init__(self, call: Call, grid: Grid, grain: Triple, check_reads: bool) -> None:
        self._call, self._grid, self._grain, self._check_reads = call, grid, grain, check_reads
        self._fuel = Fuel(_STEPS)
        self._evaluators: dict[Weights, Evaluator] = {}

    def trace(self, accesses: Sequence[Access], parameters: frozenset[int]) -> Trace:
        """Of the parameters that share one array, or of those that are null."""
        if 0 in self._grid.global_size:
            return Trace([])
        # Writes go first, so that they get the digits that they need.
        accesses = sorted(accesses, key=lambda access: not access.site.writing)
        weights = frozenset((d, 1) for d in range(3) if self._grid.global_size[d] > 1)
        while True:
            try:
                return self._trace(self._evaluator(weights), accesses, parameters)
            except Refine as refine:
                weights |= {(refine.dimension, refine.weight)}

    def _evaluator(self, weights: Weights) -> Evaluator:
        if weights not in self._evaluators:
            digits, ordered = [], sorted(weights)
            for (d, weight), following in zip(ordered, [*ordered[1:], (-1, 0)], strict=False):
                top = following[0] != d
                digits.append(Digit(d, weight, -(-(self._grid.global_size[d] if top else following[1]) // weight), top))
            self._evaluators[weights] = Evaluator(self._grid, self._call.values, digits, self._fuel)
        return self._evaluators[weights]

    def _trace(self, evaluator: Evaluator, accesses: Sequence[Access], parameters: frozenset[int]) -> Trace:
        # A digit is of no use in telling chunks apart if a single work-group goes through all its values.
        cut = [
            variable
            for variable in evaluator.variables
            if (digit := variable.digit)
            and self._grid.global_size[digit.dimension] > self._grain[digit.dimension]
            and (digit.top or self._grain[digit.dimension] % (digit.weight * digit.radix))
        ]
        trace = Trace([variable.digit for variable in cut if variable.digit])
        written = any(access.site.writing for access in accesses)
        # Guards go first, so that no domain inherits a rough value from an address in the one around it.
        for access in accesses:
            with suppress(Exhausted):
                evaluator.domains(access.guard)
        twins = defaultdict(list)  # The load and the store of `a[i] += x` are worked out once.
        for access in accesses:
            site = access.site
            twins[access.address, access.guard, access.size, site.padded, site.parameters].append(access)
        for group in twins.values():
            access, pieces, inside = group[0], list[Piece](), True
            for case in self._cases(evaluator, access, parameters, written):
                view = self._call.values[case.parameter]
                inside &= self._in_bounds(case, refuse=self._check_reads or access.site.writing or view is None)
                pieces += self._pieces(case, cut, written)
                trace.origin = view.offset if isinstance(view, View) else 0
                if access.site.writing:
                    trace.alignment = gcd(trace.alignment, access.size, (case.offset + trace.origin).divisor())
                trace.streamed &= _is_streamed(case)
            trace.accesses += group if pieces else []
            trace.checked += [] if inside else [each for each in group if each.site.index >= 0]
            trace.streamed &= not any(each.repeated or each.site.atomic for each in group)
            trace.writes += pieces if access.site.writing else []
            if reader := next((each for each in group if each.site.reading), None):
                trace.reads += pieces if reader is access else [p._replace(site=reader.site.index) for p in pieces]
        trace.streamed &= all(len({piece.site for piece in pieces}) <= 1 for pieces in (trace.reads, trace.writes))
        return trace

    def _cases(
        self, evaluator: Evaluator, access: Access, parameters: frozenset[int], written: bool
    ) -> Iterator[_Case]:
        try:
            domains = evaluator.domains(access.guard)
            evaluator.splits, evaluator.precise = MOST_CASES, written
            address = partial(evaluator.form, node=access.address)
            results = [result for domain in domains for result in evaluator.cases(domain, address)]
        except Exhausted:
            results = [(evaluator.root, Form({}))]
        for domain, form in results:
            form = form.reduced(64)
            bases = [variable for variable in form.terms if variable.base is not None]
            if len(bases) == 1 and form.terms[bases[0]] == 1 and _may_start_at(access, bases[0].base):
                if (parameter := bases[0].base) in parameters:
                    offset = form - Form({bases[0]: 1})
                    if domain.within(offset, -(1 << 63), (1 << 63) - 1):
                        yield _Case(access, domain, parameter, offset)
                    else:
                        yield self._anywhere(access, domain, parameter, offset.divisor(1 << 63))
                continue
            for parameter in sorted(access.site.parameters & parameters):
                yield self._anywhere(access, domain, parameter, _promised_alignment(access))

    def _anywhere(self, access: Access, domain: Domain, parameter: int, step: int) -> _Case:
        domain = domain.copy(exact=False)
        return _Case(access, domain, parameter, domain.unknown(-(1 << 63) // step, (1 << 63) // step) * step)

    def _in_bounds(self, case: _Case, refuse: bool) -> bool:
        """With `refuse`, raises `Overrun` where it is sure that the access is not."""
        access, domain, parameter, offset = case
        view = self._call.values[parameter]
        last = (view.nbytes if isinstance(view, View) else 0) - access.size
        if domain.within(offset, 0, last):
            return True
        suspects = [box for box in domain.boxes() if not box.within(offset, 0, last)]
        for box in suspects if refuse else ():
            if _is_sure(case, box):
                least, greatest = box.interval(offset.terms, offset.constant)
                item = list(self._grid.global_offset)
                for variable, span in box.bounds.items():
                    if variable.digit:
                        coefficient = offset.terms.get(variable, 0) * (1 if greatest > last else -1)
                        item[variable.digit.dimension] += variable.digit.weight * span[coefficient > 0]
                raise Overrun(access, parameter, greatest if greatest > last else least, (item[0], item[1], item[2]))
        return not suspects

    def _pieces(self, case: _Case, cut: list[Variable], written: bool) -> Iterator[Piece]:
        access, domain, parameter, offset = case
        view = self._call.values[parameter]
        if not isinstance(view, View):
            return
        for box in domain.boxes() if written else [domain]:
            least, greatest = box.span(offset)
            low, high = max(least, 0), min(greatest + access.size, view.nbytes)
            if low >= high:
                continue
            exact = _is_sure(case, box) and (low, high) == (least, greatest + access.size)
            box, form = (box, offset) if exact else _tightened(box, offset)
            start, axes = view.offset + form.constant, []
            for variable, coefficient in form.terms.items():
                if variable not in cut:
                    first, last = box.bounds[variable]
                    start += coefficient * (first if coefficient > 0 else last)
                    axes += [(abs(coefficient), last - first + 1)] if first < last else []
            yield Piece(
                start,
                access.size,
                (),
                tuple([form.terms.get(variable, 0) for variable in cut]),
                tuple([box.bounds[variable] for variable in cut]),
                view.offset + low,
                view.offset + high,
                exact,
                access.site.index,
            ).with_runs(access.size, sorted(axes))


def _is_sure(case: _Case, box: Domain) -> bool:
    """Whether the access touches every byte that its offset has in this part of its domain."""
    return box.exact and box.is_box() and not box.is_vague(case.offset.terms) and not case.access.site.padded


def _tightened(domain: Domain, form: Form) -> tuple[Domain, Form]:
    """Puts a variable of its own for a constrained part of the form, where the box would give that part more room."""

    def looseness(form: Form) -> tuple[int, bool, int]:
        least, greatest = domain.interval(form.terms)
        return inner_width(domain, form.terms), not any(variable.digit for variable in form.terms), greatest - least

    constraints = domain.constraints
    domain = domain.copy() if constraints else domain
    for terms, least, greatest in reversed(constraints):
        for variable, coefficient in terms.items():
            if variable.digit is None and variable in form.terms and form.terms[variable] % coefficient == 0:
                other = form + (domain.unknown(least, greatest) - Form(terms)) * (form.terms[variable] // coefficient)
                form = min(form, other, key=looseness)
    return domain, form


def _promised_alignment(access: Access) -> int:
    """What the language guarantees of an address that nothing else is known about."""
    site = access.site
    return gcd(access.size, site.size or 1) if site.atomic else min(site.instruction.alignment or 1, 4)


def _is_streamed(case: _Case) -> bool:
    access, domain, _, offset = case
    row = [variable for variable in domain.bounds if variable.digit and variable.digit.dimension == 0]
    adjacent = all(v.digit and offset.terms.get(v) == access.size * v.digit.weight for v in row)
    once = all(variable in offset.terms for variable in domain.bounds if variable.digit)
    return domain.exact and adjacent and once and all(variable.digit for variable in offset.terms)


def _may_start_at(access: Access, base: int | None) -> bool:
    """Not so for `b` in `a[b - a]`, which is an access of `a`, and has to be checked as one."""
    return base is None or base < 0 or base in access.site.parameters

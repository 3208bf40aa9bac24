"""Turns the graph's numbers into forms, and its conditions into domains."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import gcd
from typing import TypeVar

from abreast.compiler.addresses import Guard, Node
from abreast.geometry import Grid
from abreast.plan.call import Value
from abreast.plan.pieces import Digit
from abreast.plan.reach import loops
from abreast.plan.reach.arithmetic import Arithmetic, Split
from abreast.plan.reach.domain import Domain
from abreast.plan.reach.forms import Form, Variable, number

T = TypeVar("T")

MOST_CASES = 24  # parts that one guard or one address may take a domain in
_DEEPEST = 100  # keeps well within Python's stack
_MOST_DIGITS = 10
_ADDRESSES = 1 << 16, 1 << 62
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


class Exhausted(Exception):
    """The launch has used up its share of work, or an expression is too deep."""


class Fuel:
    """Bounds the work for one launch. It counts steps rather than time, so that plans do not depend on the machine."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def burn(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Exhausted


class Evaluator(Arithmetic):
    """For one launch, with ids written in the given digits. A number's form is right modulo `2**bits`."""

    def __init__(self, grid: Grid, values: Sequence[Value], digits: Sequence[Digit], fuel: Fuel) -> None:
        super().__init__(may_refine=len(digits) < _MOST_DIGITS)
        self.fuel, self._grid, self._values = fuel, grid, values
        self._guarded: dict[Guard, list[Domain]] = {}
        self._depth = 0
        self.root = Domain()
        self.variables = [Variable(digit=digit) for digit in digits]
        self._items = [number(0)] * 3
        for variable, digit in zip(self.variables, digits, strict=True):
            self._items[digit.dimension] += self.root.add(variable, 0, digit.radix - 1) * digit.weight
        for item, size in zip(self._items, grid.global_size, strict=True):
            if len(item.terms) > 1:
                self.root.restrict(item, 0, size - 1)

    def domains(self, guard: Guard) -> list[Domain]:
        """Where the guard may hold."""
        chain, top = [], guard
        while top not in self._guarded and top.parent:
            chain.append(top)
            top = top.parent
        domains = self._guarded.setdefault(top, [self.root])
        for link in reversed(chain):
            self.splits, self.precise = MOST_CASES - len(domains), True
            domains = self._guarded[link] = self._assume_in(domains, link.condition, True)
        return domains

    def cases(self, domain: Domain, evaluate: Callable[[Domain], T]) -> Iterator[tuple[Domain, T]]:
        """The result in each of the parts that the evaluation asks for."""
        pending = [domain]
        while pending:
            domain = pending.pop()
            self.fuel.burn(1 + len(domain.constraints))
            try:
                result = evaluate(domain)
            except Split as split:
                pending += reversed(split.parts)
            else:
                yield domain, result

    @contextmanager
    def undivided(self) -> Iterator[None]:
        """Forbids splits, for work in a domain that no caller of `cases` knows about."""
        splits, self.splits = self.splits, 0
        try:
            yield
        finally:
            self.splits = splits

    def form(self, domain: Domain, node: Node) -> Form:
        if (form := domain.known.get(node)) is not None:
            return form
        if node.operation == "constant":
            return number(node.detail)
        self._descend()
        try:
            form = self._compute(domain, node)
        finally:
            self._depth -= 1
        form = domain.known[node] = form or _anything(domain, node.bits, signed=True)
        return form

    def integer(self, domain: Domain, node: Node, signed: bool, vague_too: bool = False) -> Form:
        """The very number that the node stands for."""
        form, half = self.form(domain, node), 1 << (node.bits - 1)
        # Code may be compiled as if a signed overflow never happened, so then any value is possible.
        overflows = node.detail is True and signed and not domain.within(form.reduced(node.bits), -half, half - 1)
        if not overflows and (exact := self.wrap(domain, form, node.bits, signed, vague_too)):
            return exact
        step = form.divisor(half)
        result = _anything(domain, node.bits - step.bit_length() + 1, signed) * step
        least, greatest = domain.span(form)
        if greatest - least >= 2 * half - step:
            domain.known[node] = result  # Nothing is lost, and a later guard on the node now tells about this too.
        return result

    def assume(self, domain: Domain, condition: Node, holds: bool) -> list[Domain]:
        """The parts where the condition may come out as `holds`. The domain itself, if it surely does."""
        self._descend()
        try:
            parts = self._assume(domain, condition, holds)
        finally:
            self._depth -= 1
        return [domain.copy(exact=False)] if parts is None or len(parts) > MOST_CASES else parts

    def margin(self, domain: Domain, comparison: Node, holds: bool) -> tuple[str, Form]:
        """The comparison as "eq", "ne" or "ge", between a form and zero."""
        left, right = comparison.operands
        relation = comparison.detail[-2:] if holds else _OPPOSITE[comparison.detail[-2:]]
        if relation in ("eq", "ne"):
            difference, size = (self.form(domain, left) - self.form(domain, right)).reduced(left.bits), 1 << left.bits
            if domain.within(difference, 1 - size, size - 1):
                return relation, difference
        signed = comparison.detail[0] != "u"
        difference = self.integer(domain, left, signed, True) - self.integer(domain, right, signed, True)
        if relation in ("eq", "ne"):
            return relation, difference
        return "ge", (difference if relation[0] == "g" else -difference) - (relation[1] == "t")

    def _descend(self) -> None:
        self.fuel.burn()
        if self._depth == _DEEPEST:
            raise Exhausted
        self._depth += 1

    def _assume_in(self, domains: list[Domain], condition: Node, holds: bool) -> list[Domain]:
        parts = [part for domain in domains for part in self.assume(domain, condition, holds)]
        return parts if len(parts) <= MOST_CASES else [domain.copy(exact=False) for domain in domains]

    def _assume(self, domain: Domain, condition: Node, holds: bool) -> list[Domain] | None:
        operands = condition.operands
        match condition.operation:
            case "constant":
                return [domain] if bool(condition.detail) == holds else []
            case "not":
                return self.assume(domain, operands[0], not holds)
            case "compare":
                cases = self.cases(domain, lambda part: self.margin(part, condition, holds))
                return [each for part, (relation, form) in cases for each in _satisfying(part, relation, form)]
            case "iterates" if holds:
                return [part for _, part in self.cases(domain, lambda part: loops.enter(self, part, condition.detail))]
            case "finished" if holds:
                part = domain.copy()
                part.known[condition] = number(1)
                return [part]
            case "all":
                true, false = [domain], list[Domain]()
                for position, operand in enumerate(operands, 1):
                    false += [] if holds else self._assume_in(true, operand, False)
                    true = self._assume_in(true, operand, True) if holds or position < len(operands) else []
                return true if holds else _simplest(domain, false)
            case "either" if holds:
                return _simplest(domain, [part for operand in operands for part in self.assume(domain, operand, True)])
            case "choice":
                arms = zip(operands[::2], operands[1::2], strict=True)
                parts = [self._assume_in(self.assume(domain, way, True), value, holds) for way, value in arms]
                return _simplest(domain, [part for each in parts for part in each])
        return None

    def _compute(self, domain: Domain, node: Node) -> Form | None:
        operation, operands, bits = node.operation, node.operands, node.bits
        match operation:
            case "add":
                return self.form(domain, operands[0]) + self.form(domain, operands[1])
            case "sub":
                return self.form(domain, operands[0]) - self.form(domain, operands[1])
            case "mul":
                left, right = self.form(domain, operands[0]), self.form(domain, operands[1])
                return self.product(domain, left, right).reduced(bits)
            case "trunc":
                return self.form(domain, operands[0])
            case "sext" | "zext":
                return self.integer(domain, operands[0], operation == "sext")
            case "shl" | "lshr" | "ashr":
                return self._shift(domain, node)
            case "and" | "or" | "xor":
                return self._bitwise(domain, node)
            case "udiv" | "sdiv" | "urem" | "srem":
                return self._division(domain, node)
            case "smin" | "umin" | "smax" | "umax":
                sign = 1 if operation.endswith("min") else -1
                left, right = (self.integer(domain, operand, operation[0] == "s") * sign for operand in operands)
                return self.minimum(domain, left, right) * sign
            case "mul24":
                low = -(1 << 23) if node.detail else 0
                left, right = (self.integer(domain, operand, node.detail) for operand in operands)
                defined = all(domain.within(factor, low, low + (1 << 24) - 1) for factor in (left, right))
                return self.product(domain, left, right) if defined else None
            case "ctlz" | "cttz" | "ctpop":
                return self._count_bits(domain, node)
            case "choice":
                return self._choice(domain, node)
            case "counter":
                return loops.count(self, domain, node.detail)
            case "orbit":
                return loops.orbit(self, domain, node)
        return self._leaf(domain, node)

    def _leaf(self, domain: Domain, node: Node) -> Form | None:
        grid = self._grid
        match node.operation:
            case "scalar":
                value, start = self._values[node.detail[0]], node.detail[1]
                assert isinstance(value, bytes)
                return number(int.from_bytes(value[start : start + node.bits // 8], "little", signed=True))
            case "base":
                null = node.detail is not None and self._values[node.detail] is None
                variable = Variable(vague=True, base=-1 if node.detail is None else node.detail)
                return domain.add(variable, *((0, 0) if null else _ADDRESSES))
            case "dimensions":
                return number(grid.dimensions)
            case "each":
                return domain.add(Variable(), 0, (1 << 64) - 1)
            case "unknown" if node.detail:
                return domain.unknown(*node.detail)
            case "item" | "global_size" | "local_size" | "global_offset":
                dimension = domain.value(self.form(domain, node.operands[0]))
                if dimension is None or not 0 <= dimension < 3:
                    return None
                return (
                    self._items[dimension]
                    if node.operation == "item"
                    else number(getattr(grid, node.operation)[dimension])
                )
        return None

    def _shift(self, domain: Domain, node: Node) -> Form | None:
        fewest, most = domain.span(self.integer(domain, node.operands[1], signed=False))
        if most >= node.bits:
            return None
        if node.operation == "shl":
            factor = number(1 << most) if fewest == most else domain.unknown(1, 1 << (most - fewest)) * (1 << fewest)
            return self.product(domain, self.form(domain, node.operands[0]), factor).reduced(node.bits)
        form = self.integer(domain, node.operands[0], signed=node.operation == "ashr")
        if fewest == most:
            return self.floor(domain, form, 1 << most)
        corners = [value >> shift for value in domain.span(form) for shift in (fewest, most)]
        return domain.unknown(min(corners), max(corners))

    def _bitwise(self, domain: Domain, node: Node) -> Form | None:
        left, right = (self.form(domain, operand) for operand in node.operands)
        if not left.terms or domain.value(right) is None:
            left, right = right, left
        if (mask := domain.value(right)) is not None:
            both = self.mask(domain, left, mask, node.bits)
            if node.operation == "and":
                return both
            if not domain.is_vague(both.terms) or (mask + 1) % (1 << node.bits) == 0:
                return (left + right - both * (1 if node.operation == "or" else 2)).reduced(node.bits)
        spans = [domain.span(left), domain.span(right)]
        # Fields that share no bit, as in `row << 8 | column`, are added.
        for (least, greatest), other in (spans[0], right), (spans[1], left):
            if 0 <= least <= greatest < other.divisor(1 << node.bits):
                return number(0) if node.operation == "and" else left + right
        tops = [greatest for least, greatest in spans if least >= 0]
        if node.operation == "and":
            return domain.unknown(0, min(tops)) if tops else None
        return domain.unknown(0, (1 << max(tops).bit_length()) - 1) if len(tops) == 2 else None

    def _division(self, domain: Domain, node: Node) -> Form | None:
        signed, remainder = node.operation[0] == "s", node.operation.endswith("rem")
        smallest, largest = domain.span(self.integer(domain, node.operands[1], signed))
        if smallest <= 0 <= largest:
            return None
        form = self.integer(domain, node.operands[0], signed)
        least, greatest = domain.span(form)
        if smallest <= -1 <= largest and least == -(1 << (node.bits - 1)):
            return None
        if smallest == largest:
            return self.divide(domain, form, smallest, remainder)
        if least < 0 or smallest < 0:
            return None
        return domain.unknown(0, min(greatest, largest - 1)) if remainder else domain.unknown(0, greatest // smallest)

    def _count_bits(self, domain: Domain, node: Node) -> Form:
        if (value := domain.value(self.form(domain, node.operands[0]))) is None:
            return domain.unknown(0, node.bits)
        digits = f"{value % (1 << node.bits):0{node.bits}b}"
        kept = {"ctlz": digits.lstrip("0"), "cttz": digits.rstrip("0"), "ctpop": digits.replace("1", "")}
        return number(node.bits - len(kept[node.operation]))

    def _choice(self, domain: Domain, node: Node) -> Form | None:
        values = node.operands[1::2]
        if chosen := domain.known.get((node, "arm")):
            return self.form(domain, values[chosen.constant])
        ways = {}
        for arm, way in enumerate(node.operands[::2]):
            # Data seldom rules an arm out, so with no splits left it is not worth the look.
            if parts := [domain] if way.vague and self.splits <= 0 else self.assume(domain, way, True):
                ways[arm] = parts
        if len(ways) == 1:
            ((arm, parts),) = ways.items()
            # A way out of a loop tells which iteration the value is from.
            if not (self.splits > 0 and values[arm].loops and len(parts) == 1 and parts[0].exact and parts != [domain]):
                return self.form(domain, values[arm])
        if (extra := sum(map(len, ways.values())) - 1) <= self.splits > 0:
            self.splits -= max(extra, 1)
            copies = [(arm, part.copy()) for arm, parts in ways.items() for part in parts]
            for arm, part in copies:
                part.known[node, "arm"] = number(arm)
            raise Split([part for _, part in copies])
        with self.undivided():
            forms = [self.form(domain, values[arm]) for arm in ways]
        if not forms:
            return None
        # Measured from the first, so that what all have in common, such as a pointer's base, is kept.
        offsets = [form - forms[0] for form in forms]
        if any(variable.base is not None for offset in offsets for variable in offset.terms):
            return None
        is_pointer = any(variable.base is not None for variable in forms[0].terms)
        arms = offsets if is_pointer else forms
        ends, step = [end for arm in arms for end in domain.span(arm)], gcd(*(arm.divisor() for arm in arms)) or 1
        return domain.unknown(min(ends) // step, max(ends) // step) * step + (forms[0] if is_pointer else 0)


def _anything(domain: Domain, bits: int, signed: bool) -> Form:
    low = -(1 << (bits - 1)) if signed else 0
    return domain.unknown(low, low + (1 << bits) - 1)


def _satisfying(domain: Domain, relation: str, form: Form) -> list[Domain]:
    if relation != "ne":
        return domain.where(form, 0, 0 if relation == "eq" else None)
    parts = domain.where(form, None, -1) + domain.where(form, 1, None)
    # A hole in the middle of anything but one variable would double the work and narrow nothing.
    return (
        parts if len(parts) < 2 or (len(form.terms) == 1 and not domain.is_vague(form.terms)) else [domain.copy(False)]
    )


def _simplest(domain: Domain, parts: list[Domain]) -> list[Domain]:
    """Where one of several parts is as large as the whole, the others add nothing to it."""
    if len(parts) > 1:
        for part in parts:
            if part.constraints == domain.constraints and domain.bounds.items() <= part.bounds.items():
                return [domain] if part is domain else [domain.copy(exact=False)]
    return parts

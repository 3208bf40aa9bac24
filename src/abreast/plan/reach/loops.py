"""How often a loop goes round, and what its variables range over."""

from __future__ import annotations

from typing import TYPE_CHECKING

from abreast.compiler.addresses import Loop, Node, Test
from abreast.plan.reach.domain import Domain
from abreast.plan.reach.forms import Form, Variable, number

if TYPE_CHECKING:
    from abreast.plan.reach.evaluator import Evaluator

_ENDLESS = 1 << 64
_LONGEST_ORBIT = 66  # enough to halve or double any integer until it stops changing


def enter(evaluator: Evaluator, domain: Domain, loop: Loop) -> Domain:
    """A domain with a point for each iteration."""
    if loop.counter in domain.known:
        return domain
    return _counted(evaluator, domain, loop, vague=False)


def count(evaluator: Evaluator, domain: Domain, loop: Loop) -> Form:
    """The counter as seen from after the loop, where it is that of the last iteration. Extends the domain in place."""
    counted = _counted(evaluator, domain, loop, vague=True)
    domain.bounds, domain.constraints, domain.exact = counted.bounds, counted.constraints, counted.exact
    return counted.known[loop.counter]


def orbit(evaluator: Evaluator, domain: Domain, node: Node) -> Form | None:
    loop: Loop = node.detail
    if node in loop.drifts:
        return _drift(evaluator, domain, node, loop)
    return _follow(evaluator, domain, node, loop) if node in loop.updates else None


def _drift(evaluator: Evaluator, domain: Domain, node: Node, loop: Loop) -> Form:
    """A variable such as a count of matches, which grows by more in some iterations than in others."""
    start, counter = evaluator.form(domain, node.operands[0]), evaluator.form(domain, loop.counter)
    (least, greatest), iterations = loop.drifts[node], domain.span(counter)[1]
    total = domain.unknown(min(least * iterations, 0), max(greatest * iterations, 0))
    domain.restrict(total - counter * least, 0, (greatest - least) * iterations)
    domain.restrict(counter * greatest - total, 0, (greatest - least) * iterations)
    return start + total


def _follow(evaluator: Evaluator, domain: Domain, node: Node, loop: Loop) -> Form | None:
    """The range of a variable such as a halving stride."""
    tests = [test for test in loop.tests if test.variable is node]
    current, seen = domain.value(evaluator.form(domain, node.operands[0])), list[int]()
    with evaluator.undivided():
        while current is not None and len(seen) < _LONGEST_ORBIT:
            current = number(current).reduced(node.bits).constant
            if current in seen:
                return domain.unknown(min(seen), max(seen))
            seen.append(current)
            trial = domain.copy()
            trial.known[node] = number(current)
            if all(evaluator.assume(trial, test.comparison, test.holds) for test in tests):
                current = trial.value(evaluator.form(trial, loop.updates[node]))
    return None


def _counted(evaluator: Evaluator, outer: Domain, loop: Loop, vague: bool) -> Domain:
    """Guesses each test's linear form from the first iteration, and then proves it by induction."""
    tests = [test for test in loop.tests if test.variable is loop.counter]
    for test in tests:
        for invariant in test.invariants:
            evaluator.form(outer, invariant)
        for side in test.comparison.operands:
            if side in test.invariants and test.comparison.detail[0] in "su":
                outer.known[side] = evaluator.integer(outer, side, signed=test.comparison.detail[0] == "s")
    counter, domain = Variable(vague=True), outer.copy()
    domain.known[loop.counter] = domain.add(counter, 0, _ENDLESS)
    understood = loop.complete and len(tests) == len(loop.tests)
    for test in tests:
        first = domain.copy()
        first.bounds[counter] = 0, 0
        margin = _margin(evaluator, first, test, counter)
        if margin is None or not all(variable in domain.bounds for variable in margin.terms):
            understood = False
            continue
        slope, opening = margin.terms.get(counter, 0), first.span(margin)
        if opening[1] < 0:  # The first iteration is the last, whatever else holds.
            domain.restrict(Form({counter: 1}), 0, 0)
            understood = True
            break
        if slope >= 0:
            understood &= slope == 0 and opening[0] >= 0 and _margin(evaluator, domain.copy(), test, counter) == margin
            continue
        # An iteration is reached only if the one before passed the test. The first needs no test.
        before = margin - slope
        if opening[0] - slope < 0:
            evaluator.split(outer, before - Form({counter: slope}))
            before -= opening[0] - slope
            understood = False
        trial = domain.copy()
        trial.restrict(before, 0, trial.span(before)[1])
        if _margin(evaluator, trial.copy(), test, counter) == margin:
            domain = trial
            understood &= not first.is_vague(margin.terms)
        else:
            understood = False
    counter.vague = vague or not understood
    return domain


def _margin(evaluator: Evaluator, domain: Domain, test: Test, counter: Variable) -> Form | None:
    """A form that is at least 0 just where the test lets the loop go on. It leaves scraps in the domain."""
    with evaluator.undivided():
        relation, form = evaluator.margin(domain, test.comparison, test.holds)
        if relation != "ne":
            return form if relation == "ge" else None
        # Counting towards a limit: the distance left, which must not be stepped over.
        form = -form if form.terms.get(counter, 0) > 0 else form
        distance = evaluator.wrap(domain, form, test.comparison.operands[0].bits, signed=False)
    return distance and distance - 1

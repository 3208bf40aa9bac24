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
    return _counted(evaluator, domain, loop)


def count(evaluator: Evaluator, domain: Domain, loop: Loop) -> Form:
    """The counter of some one iteration: the last, if the loop has finished. Extends the domain in place."""
    counted = _counted(evaluator, domain, loop)
    (counter,) = counted.known[loop.counter].terms
    if loop.finished in domain.known and not counter.vague and (last := _last(counted, counter)):
        return last
    counter.vague = True
    domain.become(counted)
    return counted.known[loop.counter]


def orbit(evaluator: Evaluator, domain: Domain, node: Node) -> Form | None:
    loop: Loop = node.detail
    if node in loop.drifts:
        return _drift(evaluator, domain, node, loop)
    return _follow(evaluator, domain, node, loop) if node in loop.updates else None


def _last(domain: Domain, counter: Variable) -> Form | None:
    """The counter's greatest value, if one form gives it everywhere."""
    bound = domain.bounds[counter][1]
    limits = [each for each in domain.constraints if counter in each.terms]
    if not limits:
        return number(bound) if bound < _ENDLESS else None
    (terms, least, greatest), *others = limits
    if others or abs(sign := terms[counter]) > 1:
        return None
    last = (number(greatest if sign > 0 else least) - Form(terms)) * sign + Form({counter: 1})
    return last if domain.interval(last.terms, last.constant)[1] <= bound else None


def _drift(evaluator: Evaluator, domain: Domain, node: Node, loop: Loop) -> Form:
    """A variable such as a count of matches, which grows by more in some iterations than in others."""
    start, counter = evaluator.form(domain, node.operands[0]), evaluator.form(domain, loop.counter)
    (least, greatest), iterations = loop.drifts[node], domain.span(counter)[1]
    total = domain.unknown(min(least * iterations, 0), max(greatest * iterations, 0))
    domain.restrict(total - counter * least, 0, (greatest - least) * iterations)
    domain.restrict(counter * greatest - total, 0, (greatest - least) * iterations)
    return start + total


def _follow(evaluator: Evaluator, domain: Domain, node: Node, loop: Loop) -> Form | None:
    """A variable such as a halving stride: its very value if the iteration is known, else its range."""
    current, seen = evaluator.form(domain, node.operands[0]), list[Form]()
    first, last = domain.span(evaluator.form(domain, loop.counter))
    tests = [test for test in loop.tests if test.variable is node]
    # What is known of the latest iteration does not hold for earlier ones.
    steady = domain.copy()
    steady.known = {key: form for key, form in domain.known.items() if not _node_of(key).loops & loop.bit}
    surely_on = loop.complete and len(tests) == len(loop.tests) and loop.finished in domain.known
    with evaluator.undivided():
        for iteration in range(_LONGEST_ORBIT):
            seen.append(current := current.reduced(node.bits))
            trial = steady.copy()
            trial.known |= {node: current, loop.counter: number(iteration)}
            if iteration == last or not all(evaluator.assume(trial, test.comparison, test.holds) for test in tests):
                break
            surely_on = surely_on and not any(evaluator.assume(trial, t.comparison, not t.holds) for t in tests)
            current = evaluator.form(trial, loop.updates[node])
            if not all(variable in domain.bounds for variable in current.terms):
                return None
        else:
            return None
    if surely_on or first == last == len(seen) - 1:
        return seen[-1]
    ends = [end for form in seen for end in domain.span(form)]
    return domain.unknown(min(ends), max(ends))


def _node_of(key: Node | tuple[Node, str]) -> Node:
    return key[0] if isinstance(key, tuple) else key


def _counted(evaluator: Evaluator, outer: Domain, loop: Loop) -> Domain:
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
    counter.vague = not understood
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

"""Finds what ends each loop, and how its orbits go from one value to the next."""

from collections.abc import Iterator

from abreast.compiler import ir
from abreast.compiler.addresses.graph import Loop, Node, Test
from abreast.compiler.addresses.values import Values

_LARGEST_TEST = 64  # in nodes


def describe_loops(values: Values, flow: ir.Flow) -> None:
    """Fills in each loop's tests and updates. Only orbits that have been asked for by now get an update."""
    for natural in flow.loops:
        loop = values.loops[natural.header]
        loop.complete = bool(natural.exits)
        for source, target in natural.exits:
            every_time = all(flow.dominators.dominates(source, latch) for latch in natural.latches)
            if not every_time or flow.loop_of[source] is not natural:
                loop.complete = False
                continue
            for comparison, holds in _conjuncts(values.paths.edge(source, target), holds=False):
                variables, invariants = _parts(comparison, loop)
                variable, *others = variables or {loop.counter}
                if comparison.operation == "compare" and variable.detail is loop and not others:
                    loop.tests.append(Test(comparison, holds, variable, invariants))
                else:
                    loop.complete = False
    while values.orbits:
        orbit, following = values.orbits.popitem()
        update = values.node(following)
        variables, _ = _parts(update, orbit.detail)
        if variables <= {orbit, orbit.detail.counter}:
            orbit.detail.updates[orbit] = update


def _conjuncts(condition: Node, holds: bool) -> Iterator[tuple[Node, bool]]:
    pending = [(condition, holds)]
    for _ in range(_LARGEST_TEST):
        if pending:
            condition, holds = pending.pop()
            if condition.operation == "not" or (condition.operation == "all" and holds):
                pending += [(operand, holds == (condition.operation == "all")) for operand in condition.operands]
            else:
                yield condition, holds
    yield from pending


def _parts(root: Node, loop: Loop) -> tuple[set[Node], tuple[Node, ...]]:
    """The leaves of an expression that the loop changes, and the largest numbers in it that the loop leaves alone."""
    variables, invariants, pending, seen = set(), [], [root], {root}
    while pending:
        node = pending.pop()
        if not node.loops & loop.bit and node.bits > 1:
            invariants.append(node)
        elif len(seen) > _LARGEST_TEST or node.operation in ("counter", "orbit", "unknown", "iterates", "finished"):
            variables.add(node)
        else:
            pending += [operand for operand in dict.fromkeys(node.operands) if operand not in seen]
            seen.update(node.operands)
    return variables, tuple(invariants)

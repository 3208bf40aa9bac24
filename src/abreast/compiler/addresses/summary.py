"""Gathers a kernel's accesses, and keeps only what planning can use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from abreast.compiler import ir, sites
from abreast.compiler.addresses.graph import Graph, Guard, Loop, Node, Test
from abreast.compiler.addresses.values import Values
from abreast.compiler.sites import Site

_MOST_BLOCKS = 5_000  # Past these a kernel is not analysed: all its addresses are unknown.
_MOST_SITES = 5_000
_MOST_LOOPS = 500
_LARGEST_TEST = 64
_DEEPEST_CONDITION = 24


@dataclass(frozen=True, eq=False)
class Access:
    site: Site
    address: Node
    size: int
    guard: Guard
    repeated: bool  # whether it is in a loop
    result_used: bool


@dataclass(frozen=True, eq=False)
class Summary:
    accesses: tuple[Access, ...]  # one for each site that can be reached
    scalars: tuple[tuple[int, int, int], ...]  # all that they depend on: a parameter, and a range of its bytes
    # For parameters whose addresses are compared, a read of each one's first byte, with no site's index. A device
    # holds only part of an array, so without these two pointers to different arrays might be equal there.
    anchors: dict[frozenset[int], tuple[Access, ...]]


def summarise(text: str, kernel: str) -> Summary:
    module = ir.parse(text, only=f"@{kernel}")
    function = module.functions[f"@{kernel}"]
    found, flow, graph = sites.find(function, module), ir.Flow(function), Graph()
    used = {operand.text for instruction in function.instructions() for operand in instruction.operands}
    perhaps = Guard(Guard(None, graph.true), graph.unknown(1))
    accesses = [Access(s, graph.unknown(64), s.size or 1, perhaps, True, s.instruction.name in used) for s in found]
    small = len(flow.order) <= _MOST_BLOCKS and len(found) <= _MOST_SITES
    if small and flow.reducible and len(flow.loops) <= _MOST_LOOPS:
        with suppress(RecursionError):  # Dozens of loop variables, each the step of the next.
            accesses = _analysed(accesses, module, function, flow)
    anchors = {}
    for instruction, parameters in sites.comparisons(function):
        site = Site(instruction, 0, 1, reading=True, place=module.place(instruction))
        anchors[parameters] = tuple(
            Access(replace(site, parameters=frozenset({p})), graph.make("base", 64, detail=p), 1, perhaps, True, False)
            for p in sorted(parameters)
        )
    return Summary(tuple(accesses), _scalars(accesses), anchors)


def _analysed(accesses: list[Access], module: ir.Module, function: ir.Function, flow: ir.Flow) -> list[Access]:
    values = Values(module, function, flow)
    homes = {instruction: block.name for block in function.blocks for instruction in block.instructions}
    accesses = [
        Access(access.site, *_place(values, access.site, block), block in flow.loop_of, access.result_used)
        for access in accesses
        if (block := homes[access.site.instruction]) in flow.rank
    ]
    accesses = _join_branches(accesses, homes, flow, values)
    _describe_loops(values, flow)
    pruner = _Pruner(values.graph, [access.address for access in accesses])
    return [replace(access, guard=pruner.guard(access.guard)) for access in accesses]


def _scalars(accesses: list[Access]) -> tuple[tuple[int, int, int], ...]:
    guards = set()
    for access in accesses:
        guard: Guard | None = access.guard
        while guard and guard not in guards:
            guards.add(guard)
            guard = guard.parent
    needed = _reachable([*(access.address for access in accesses), *(guard.condition for guard in guards)])
    scalars = {(*node.detail, node.detail[1] + node.bits // 8) for node in needed if node.operation == "scalar"}
    return tuple(sorted(scalars))


def _place(values: Values, site: Site, block: str) -> tuple[Node, int, Guard]:
    graph, guard = values.graph, values.paths.guards[block]
    if site.size is None:
        return graph.unknown(64), 1, guard

    def unsigned(value: ir.Value) -> Node:
        return graph.resize(values.node(value), 64, signed=False)

    address = values.node(site.pointer)
    if site.offset:
        address = graph.make("add", 64, address, graph.scaled(unsigned(site.offset), site.scale))
    if site.count is None:
        return address, site.size, guard
    if site.stride is None and (count := site.count.integer or 0) > 0:
        return address, site.size * count, guard
    each = Node("each", 64)
    index = graph.make("mul", 64, each, unsigned(site.stride)) if site.stride else each
    address = graph.make("add", 64, address, graph.scaled(index, site.size))
    return address, site.size, Guard(guard, graph.compare("ult", each, unsigned(site.count)))


def _join_branches(
    accesses: list[Access], homes: dict[ir.Instruction, str], flow: ir.Flow, values: Values
) -> list[Access]:
    """Where every branch makes the same access, it is sure to happen, whatever decides between them."""
    twins = defaultdict(list)
    for access in accesses:
        if access.site.count is None or access.guard is values.paths.guards[homes[access.site.instruction]]:
            twins[access.address, access.size, access.site.writing, access.site.padded].append(access)
    guards: dict[Access, Guard] = {}
    for group in twins.values():
        blocks = {homes[access.site.instruction] for access in group}
        top = min(blocks, key=flow.rank.__getitem__)
        while not all(flow.dominators.dominates(top, block) for block in blocks):
            top = flow.dominators.parent[top]
        loop = flow.loop_of.get(top)
        if len(blocks) > 1 and (not loop or blocks <= loop.blocks) and values.paths.unavoidable(top, blocks, loop):
            guards |= dict.fromkeys(group, values.paths.guards[top])
    return [replace(access, guard=guards[access]) if access in guards else access for access in accesses]


def _describe_loops(values: Values, flow: ir.Flow) -> None:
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


def _reachable(roots: Iterable[Node]) -> set[Node]:
    """The nodes that evaluating these may need."""
    seen, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        pending += node.operands
        if isinstance(loop := node.detail, Loop) and node is not loop.finished:
            pending += [test.comparison for test in loop.tests]
            pending += [loop.updates[node]] if node in loop.updates else []
    return seen


class _Pruner:
    """Drops comparisons of data that no address uses. They can't narrow a footprint, and their scalars would replan."""

    def __init__(self, graph: Graph, addresses: list[Node]) -> None:
        self._graph = graph
        self._unknown = graph.unknown(1)
        self._matters = {node: True for node in _reachable(addresses) if node.vague}
        self._guards: dict[Guard, Guard] = {}
        self._conditions: dict[Node, Node] = {}

    def guard(self, guard: Guard) -> Guard:
        chain, top = [], guard
        while top not in self._guards and top.parent:
            chain.append(top)
            top = top.parent
        pruned = self._guards.setdefault(top, top)
        for link in reversed(chain):
            condition = self._condition(link.condition, 0)
            if condition is not pruned.condition:
                pruned = Guard(pruned, condition)
            self._guards[link] = pruned
        return pruned

    def _condition(self, node: Node, depth: int) -> Node:
        if not node.vague:
            return node
        if node not in self._conditions:
            if node.operation == "compare":
                pruned = node if self._uses_address_data(node, 0) else self._unknown
            elif depth > _DEEPEST_CONDITION:
                pruned = self._unknown
            else:
                operands = [self._condition(operand, depth + 1) for operand in node.operands]
                useless = any if node.operation == "either" else all
                lost = useless(operand is self._unknown for operand in operands)
                pruned = self._unknown if lost else self._graph.make(node.operation, 1, *operands)
            self._conditions[node] = pruned
        return self._conditions[node]

    def _uses_address_data(self, node: Node, depth: int) -> bool:
        if node.vague and node not in self._matters and depth < _DEEPEST_CONDITION:
            self._matters[node] = any(self._uses_address_data(operand, depth + 1) for operand in node.operands)
        return self._matters.get(node, False)

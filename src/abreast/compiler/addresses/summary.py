"""Gathers a kernel's accesses, and keeps only what planning can use."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

from abreast.compiler import ir, sites
from abreast.compiler.addresses.graph import Graph, Guard, Node, needed
from abreast.compiler.addresses.loops import describe_loops
from abreast.compiler.addresses.pruning import Pruner
from abreast.compiler.addresses.values import Values
from abreast.compiler.graphs import reachable
from abreast.compiler.sites import Site

_MOST_BLOCKS = 5_000  # Past these a kernel is not analysed: all its addresses are unknown.
_MOST_SITES = 5_000
_MOST_LOOPS = 500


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
    module = ir.parse(text, only=ir.symbol(kernel))
    function = module.functions[ir.symbol(kernel)]
    found, flow, graph = sites.find(function, module), ir.Flow(function), Graph()
    used = function.used()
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
        Access(access.site, *_locate(values, access.site, block), block in flow.loop_of, access.result_used)
        for access in accesses
        if (block := homes[access.site.instruction]) in flow.rank
    ]
    accesses = _join_branches(accesses, homes, flow, values)
    describe_loops(values, flow)
    pruner = Pruner(values.graph, [access.address for access in accesses])
    return [replace(access, guard=pruner.guard(access.guard)) for access in accesses]


def _scalars(accesses: list[Access]) -> tuple[tuple[int, int, int], ...]:
    guards = reachable((access.guard for access in accesses), lambda guard: [guard.parent] if guard.parent else [])
    nodes = needed([*(access.address for access in accesses), *(guard.condition for guard in guards)])
    scalars = {(*node.detail, node.detail[1] + node.bits // 8) for node in nodes if node.operation == "scalar"}
    return tuple(sorted(scalars))


def _locate(values: Values, site: Site, block: str) -> tuple[Node, int, Guard]:
    """The access's address, size and guard."""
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

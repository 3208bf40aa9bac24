"""Drops from guards the comparisons of data that no address uses.

They can't narrow a footprint, and a change in one of their scalars would make a launch plan again.
"""

from abreast.compiler.addresses.graph import Graph, Guard, Node, needed

_DEEPEST_CONDITION = 24


class Pruner:
    def __init__(self, graph: Graph, addresses: list[Node]) -> None:
        self._graph = graph
        self._unknown = graph.unknown(1)
        self._matters = {node: True for node in needed(addresses) if node.vague}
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

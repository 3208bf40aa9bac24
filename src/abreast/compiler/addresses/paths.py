"""The condition under which each block of a kernel runs."""

from collections.abc import Callable, Collection, Mapping

from abreast.compiler import ir
from abreast.compiler.addresses.graph import Graph, Guard, Loop, Node

_MOST_BLOCKS = 256  # that one search for a way round visits
_MOST_CONDITIONS = 32  # on one path between a block and its dominator


class Paths:
    """Blocks must be added in the flow's order."""

    def __init__(
        self, graph: Graph, flow: ir.Flow, loops: Mapping[str, Loop], value: Callable[[ir.Value], Node]
    ) -> None:
        self._graph, self._flow, self._loops, self._value = graph, flow, loops, value
        self.root = Guard(None, graph.true)
        self.guards: dict[str, Guard] = {}
        self._entries: dict[str, Guard] = {}  # as `guards`, but for a loop's header, of getting there from outside

    def add(self, block: str) -> None:
        self._entries[block] = entry = self._entry(block) if self.guards else self.root
        loop = self._loops.get(block)
        self.guards[block] = Guard(entry, loop.iterates, self._flow.rank[block]) if loop else entry

    def arrival(self, source: str, target: str) -> Node:
        """The condition for taking this edge, once the target's immediate dominator has been reached."""
        if source not in self.guards:  # asked for out of turn, by way of a loop variable's step
            return self._graph.unknown(1)
        conditions, guard = [self.edge(source, target)], self.guards[source]
        top = self._flow.rank[self._flow.dominators.parent[target]]
        while guard.rank > top and guard.parent:
            if len(conditions) == _MOST_CONDITIONS:
                conditions.append(self._graph.unknown(1))
                break
            conditions.append(guard.condition)
            guard = guard.parent
        return self._graph.all(reversed(conditions))

    def edge(self, source: str, target: str) -> Node:
        graph, branch = self._graph, self._flow.blocks[source].terminator
        if len(self._flow.successors[source]) == 1:
            return graph.true
        subject = self._value(branch.operands[0])
        if branch.opcode == "br":
            return subject if branch.labels[0] == target else graph.negate(subject)
        if len(branch.operands) > _MOST_CONDITIONS or subject.bits == 1:
            return graph.unknown(1)
        default = branch.labels[0] == target
        matches = graph.any(
            graph.compare("eq", subject, self._value(case))
            for case, label in zip(branch.operands[1:], branch.labels[1:], strict=True)
            if (label == target) != default
        )
        return graph.negate(matches) if default else matches

    def unavoidable(self, start: str, targets: Collection[str], loop: ir.Loop | None) -> bool:
        """Whether every path from `start` meets a target before the kernel, or this iteration of `loop`, ends."""
        pending, seen = [start], {start}
        while pending:
            if (block := pending.pop()) in targets:
                continue
            successors = self._flow.successors[block]
            if not successors or len(seen) > _MOST_BLOCKS:
                return False
            if loop and any(each == loop.header or each not in loop.blocks for each in successors):
                return False
            pending += [each for each in successors if each not in seen]
            seen.update(successors)
        return True

    def _entry(self, block: str) -> Guard:
        flow = self._flow
        loop = flow.loop_of.get(block)
        if loop and loop.header == block:
            loop = loop.parent
        dominator = start = flow.dominators.parent[block]
        before, left, finished = self.guards[dominator], flow.loop_of.get(dominator), []
        # After a loop that must lead here, all that matters is that it has ended.
        while left is not None and left is not loop:
            finished.append(self._loops[left.header].finished)
            start, before, left = left.header, self._entries[left.header], left.parent
        if flow.post_dominators.dominates(block, start) and (not loop or self.unavoidable(start, [block], loop)):
            return Guard(before, self._graph.all(finished), flow.rank[block]) if finished else before
        ways = [self.arrival(each, block) for each in flow.predecessors[block] if flow.rank[each] < flow.rank[block]]
        condition = self._graph.make("either", 1, *ways) if len(ways) > 1 else ways[0]
        return Guard(self.guards[dominator], condition, flow.rank[block])

"""A function's control flow: order, dominators, post-dominators and loops. Blocks go by name.

It is a snapshot: make another after editing branches. Blocks that the entry cannot reach are left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from abreast.compiler.ir.model import Function

Edges = Mapping[str, Sequence[str]]


class Dominators:
    """A tree of dominators, by the iteration of Cooper, Harvey and Kennedy."""

    def __init__(self, order: Sequence[str], predecessors: Edges) -> None:
        rank = {name: index for index, name in enumerate(order)}
        parents = {0: 0}
        changed = True
        while changed:
            changed = False
            for index in range(1, len(order)):
                # Latest first, so that a block with many predecessors climbs the tree once in all.
                common, *others = sorted(
                    (rank[name] for name in predecessors[order[index]] if rank.get(name) in parents), reverse=True
                )
                for other in others:
                    while common != other:
                        common, other = (parents[common], other) if common > other else (common, parents[other])
                changed |= parents.get(index) != common
                parents[index] = common
        self.parent = {order[index]: order[parents[index]] for index in range(1, len(order))}
        self._size = dict.fromkeys(order, 1)
        for name in reversed(order[1:]):
            self._size[self.parent[name]] += self._size[name]
        self._first, free = {order[0]: 0}, {order[0]: 1}
        for name in order[1:]:
            self._first[name] = free[self.parent[name]]
            free[name] = self._first[name] + 1
            free[self.parent[name]] += self._size[name]

    def dominates(self, above: str, below: str) -> bool:
        """Every block dominates itself."""
        first = self._first
        return above in first and below in first and 0 <= first[below] - first[above] < self._size[above]


@dataclass(eq=False)
class Loop:
    header: str
    latches: list[str]
    blocks: set[str] = field(default_factory=set)  # with those of inner loops
    exits: list[tuple[str, str]] = field(default_factory=list)  # edges from inside to outside
    parent: "Loop | None" = None


class Flow:
    EXIT = ""  # the root of the post-dominators, which follows every block that has no successor

    def __init__(self, function: Function) -> None:
        self.blocks = {block.name: block for block in function.blocks}
        successors = {block.name: list(dict.fromkeys(block.terminator.labels)) for block in function.blocks}
        self.order = _reverse_postorder(function.blocks[0].name, successors)
        self.rank = {name: index for index, name in enumerate(self.order)}
        self.successors = {name: successors[name] for name in self.order}
        self.predecessors: dict[str, list[str]] = {name: [] for name in self.order}
        for name in self.order:
            for successor in successors[name]:
                self.predecessors[successor].append(name)

    @cached_property
    def dominators(self) -> Dominators:
        return Dominators(self.order, self.predecessors)

    @cached_property
    def post_dominators(self) -> Dominators:
        """Blocks from which no path ends have no parent."""
        backwards = {self.EXIT: [name for name in self.order if not self.successors[name]], **self.predecessors}
        forwards = {name: successors or [self.EXIT] for name, successors in self.successors.items()}
        return Dominators(_reverse_postorder(self.EXIT, backwards), forwards)

    @cached_property
    def reducible(self) -> bool:
        """Whether every cycle is one of `loops`."""
        return all(
            self.rank[target] > self.rank[source] or self.dominators.dominates(target, source)
            for source, targets in self.successors.items()
            for target in targets
        )

    @cached_property
    def loops(self) -> list[Loop]:
        """The natural loops, outer before inner."""
        loops, innermost = [], dict[str, Loop]()
        for header in self.order:
            latches = [name for name in self.predecessors[header] if self.dominators.dominates(header, name)]
            if not latches:
                continue
            loop = Loop(header, latches, {header}, parent=innermost.get(header))
            pending = list(latches)
            while pending:
                if (name := pending.pop()) not in loop.blocks:
                    loop.blocks.add(name)
                    pending += self.predecessors[name]
            for name in sorted(loop.blocks, key=self.rank.__getitem__):
                innermost[name] = loop
                loop.exits += [(name, target) for target in self.successors[name] if target not in loop.blocks]
            loops.append(loop)
        return loops

    @cached_property
    def loop_of(self) -> dict[str, Loop]:
        """The innermost loop of each block that is in one."""
        return {name: loop for loop in self.loops for name in loop.blocks}


def _reverse_postorder(root: str, successors: Edges) -> list[str]:
    order, seen, stack = [], {root}, [(root, reversed(successors[root]))]
    while stack:
        name, pending = stack[-1]
        following = next((successor for successor in pending if successor not in seen), None)
        if following is None:
            order.append(name)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, reversed(successors[following])))
    return order[::-1]

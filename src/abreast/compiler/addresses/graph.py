"""The expressions that addresses and guards are made of.

Integers and pointers are numbers modulo `2**bits`. Their operations have LLVM's names, with True in `detail` for
`nsw`, and beyond those:

| Operation | Meaning |
|---|---|
| `constant`, `scalar` | The number `detail`; the argument and the byte in it that `detail` names. |
| `base` | The address in the pointer parameter `detail`, or with None in one of the program's own variables. |
| `item`, `global_size`, `local_size`, `global_offset` | Of the dimension in the operand. `item` has no offset in it. |
| `dimensions` | How many the launch has. |
| `mul24` | A product, if the factors fit in 24 bits. `detail` says whether they are signed. |
| `unknown` | Whatever is not understood, such as data. `detail` is None, or its least and greatest values. |
| `junk` | The high bits of a loop variable that only its low bits count in. |
| `each` | Every natural number: the position within a copy. |
| `counter` | How many iterations of the loop `detail` came before the latest. |
| `orbit` | Any other variable of the loop `detail`. The operand is its first value. |
| `choice` | Conditions and values in turn. Exactly one condition holds. |

Conditions have one bit: `constant`, `unknown`, `choice`, `not`, `all`, `either` (never negated), `compare` with the
predicate in `detail`, `iterates`, which holds for each iteration that the loop `detail` reaches, and `finished`,
which always holds, and tells that the latest iteration of the loop `detail` was its last.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from abreast.compiler.graphs import reachable

_ZERO = (("eq", 0), ("ne", 0))
_DEEPEST = 4  # of comparisons that are taken apart


@dataclass(eq=False, slots=True, repr=False)
class Node:
    operation: str
    bits: int
    operands: tuple[Node, ...] = ()
    detail: Any = None
    loops: int = 0  # the bits of the loops in which it may change
    vague: bool = False  # whether it depends on anything unknown


class Test(NamedTuple):
    """A comparison that must come out as `holds` for its loop to go round again."""

    comparison: Node
    holds: bool
    variable: Node  # the counter or an orbit: the one thing in it that the loop changes
    invariants: tuple[Node, ...]  # its largest parts that the loop leaves alone


@dataclass(eq=False, repr=False)
class Loop:
    bit: int
    counter: Node = field(init=False)
    iterates: Node = field(init=False)
    finished: Node = field(init=False)
    tests: list[Test] = field(default_factory=list)
    complete: bool = False  # whether the tests are the only ways out
    updates: dict[Node, Node] = field(default_factory=dict)  # the next value of each orbit that needs no other
    drifts: dict[Node, tuple[int, int]] = field(default_factory=dict)  # or the least and most that is added to it


@dataclass(eq=False, slots=True, repr=False)
class Guard:
    """Holds where its parent and its condition do."""

    parent: Guard | None
    condition: Node
    rank: int = -1  # of the block that it first guards


class Graph:
    """Makes nodes, so that equal expressions are one node."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._depth = 0
        self.true, self.false = self.constant(1, 1), self.constant(0, 1)

    def make(self, operation: str, bits: int, *operands: Node, detail: Hashable = None) -> Node:
        key = operation, bits, operands, detail
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = Node(operation, bits, operands, detail)
            for operand in operands:
                node.loops |= operand.loops
                node.vague |= operand.vague
        return node

    def unknown(self, bits: int, loops: int = -1, bounds: tuple[int, int] | None = None) -> Node:
        """One that is equal to no other."""
        return Node("unknown", bits, (), bounds, loops, vague=True)

    def constant(self, number: int, bits: int) -> Node:
        return self.make("constant", bits, detail=number)

    def compare(self, predicate: str, left: Node, right: Node) -> Node:
        return self._unfused(predicate, left, right) or self.make("compare", 1, left, right, detail=predicate)

    def negate(self, condition: Node) -> Node:
        if condition.operation == "constant":
            return self.false if condition is self.true else self.true
        return condition.operands[0] if condition.operation == "not" else self.make("not", 1, condition)

    def all(self, conditions: Iterable[Node]) -> Node:
        kept = [condition for condition in dict.fromkeys(conditions) if condition is not self.true]
        return self.make("all", 1, *kept) if len(kept) > 1 else kept[0] if kept else self.true

    def any(self, conditions: Iterable[Node]) -> Node:
        return self.negate(self.all(map(self.negate, conditions)))

    def choice(self, arms: list[tuple[Node, Node]]) -> Node:
        first = arms[0][1]
        if all(value is first for _, value in arms):
            return first
        return self.make("choice", first.bits, *(node for arm in arms for node in arm))

    def select(self, condition: Node, yes: Node, no: Node) -> Node:
        return self.choice([(condition, yes), (self.negate(condition), no)])

    def resize(self, node: Node, bits: int, signed: bool) -> Node:
        if node.bits == bits:
            return node
        if node.bits == 1:
            return self.select(node, self.constant(-1 if signed else 1, bits), self.constant(0, bits))
        if bits == 1:
            low_bit = self.make("and", node.bits, node, self.constant(1, node.bits))
            return self.compare("ne", low_bit, self.constant(0, node.bits))
        return self.make("trunc" if bits < node.bits else "sext" if signed else "zext", bits, node)

    def scaled(self, node: Node, factor: int) -> Node:
        return node if factor == 1 else self.make("mul", node.bits, node, self.constant(factor, node.bits))

    def _unfused(self, predicate: str, left: Node, right: Node) -> Node | None:
        """LLVM makes one comparison of two, as `(x | y) > -1` of `x >= 0 && y >= 0`. This takes them apart."""
        if right.operation != "constant" or left.operation not in ("or", "and", "xor"):
            return None
        number = right.detail
        if left.operation == "xor":
            return self.make("compare", 1, *left.operands, detail=predicate) if (predicate, number) in _ZERO else None
        if any(operand.operation == "constant" for operand in left.operands):
            return None
        if (predicate, number) in (("sgt", -1), ("slt", 0)):
            both = (predicate == "sgt") == (left.operation == "or")
        elif left.operation == "or" and ((predicate, number) in _ZERO or _tests_high_bits(predicate, number)):
            both = predicate in ("eq", "ult")
        else:
            return None
        if self._depth == _DEEPEST:
            return None
        self._depth += 1
        parts = [self.compare(predicate, operand, right) for operand in left.operands]
        self._depth -= 1
        return self.all(parts) if both else self.any(parts)


def needed(roots: Iterable[Node]) -> Collection[Node]:
    """The nodes that evaluating these may need."""

    def inputs(node: Node) -> Iterator[Node]:
        yield from node.operands
        if isinstance(loop := node.detail, Loop) and node is not loop.finished:
            yield from (test.comparison for test in loop.tests)
            if node in loop.updates:
                yield loop.updates[node]

    return reachable(roots, inputs)


def _tests_high_bits(predicate: str, number: int) -> bool:
    limit = number + (predicate == "ugt")
    return predicate in ("ult", "ugt") and limit > 0 and limit.bit_count() == 1

"""Gives a counted loop that has checks a second version, with fewer, which runs when that is known to be safe.

A branch before each load stops a GPU from overlapping the loads of several turns, and that made SpMV four times
slower. So an access that moves linearly with the counter is checked before the loop, at both of its ends. A read at
any other index is clamped into bounds. If one had to be, the checked version runs after all, to find the first.

A CPU predicts those branches, so its second version clamps nothing, and keeps the checks that are not linear.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from abreast.compiler import ir
from abreast.compiler.lowering.bounds import Bounds, Check, Term, displacement, unwidened
from abreast.compiler.lowering.clamps import Clamp
from abreast.compiler.lowering.editing import Editor, suffixed, synchronises

_FAST = ".fast"
_MOST_INSTRUCTIONS = 400  # a longer loop has enough to do between its branches, and is not worth copying
_SHORT_INSTRUCTIONS, _UNROLLED_TURNS = 20, 4
_MOST_LOOPS = 256  # each takes a pass over the function
_PURE = frozenset({"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "sext", "zext", "trunc"})
_NEGATED = {"eq": "ne", "sge": "slt", "sgt": "sle", "uge": "ult", "ugt": "ule"}
_NEGATED |= {negated: plain for plain, negated in _NEGATED.items()}
_MIRRORED = {"ne": "ne", "sgt": "slt", "sge": "sle", "ugt": "ult", "uge": "ule"}

Checks = dict[ir.Instruction, list[Check]]
Ends = tuple[ir.Value, ir.Value]  # a value, in 64 bits, when the counter is at its first and at its last


class _Unsuitable(Exception):
    """The loop, or an index, is not of a kind that is understood."""


def add_fast_versions(editor: Editor, bounds: Bounds, checks: Checks, steady: Collection[ir.Instruction]) -> bool:
    """`steady` are the reads of arrays that nothing writes. Says whether any loop *gathers*; see `_Version.add`."""
    flow, gathers = ir.Flow(editor.function), False
    for header in [loop.header for loop in innermost(flow)][:_MOST_LOOPS]:
        try:
            gathers |= _Version(editor, bounds, checks, steady, flow, flow.loop_of[header]).add()
            flow = ir.Flow(editor.function)
        except _Unsuitable:
            editor.take()
    return gathers


def innermost(flow: ir.Flow) -> list[ir.Loop]:
    outer = {loop.parent for loop in flow.loops}
    return [loop for loop in flow.loops if loop not in outer]


def advise(module: ir.Module, latch: ir.Instruction, hint: str, number: int) -> None:
    """Hints at how to compile the loop that this branch closes, unless something has spoken of unrolling it."""
    nodes = module.metadata
    given = re.findall(r"!\d+", nodes.get(latch.metadata.get("llvm.loop", ""), ""))
    if not any("llvm.loop.unroll" in nodes[name] for name in given):
        last = max((int(name[1:]) for name in nodes if name[1:].isdigit()), default=0)
        nodes[f"!{last + 1}"] = f"distinct !{{!{last + 1}, !{last + 2}}}"
        nodes[f"!{last + 2}"] = f'!{{!"llvm.loop.{hint}", i32 {number}}}'
        latch.metadata = latch.metadata | {"llvm.loop": f"!{last + 1}"}


class _Version:
    """Nothing in the function changes until the loop has turned out to be suitable."""

    def __init__(
        self,
        editor: Editor,
        bounds: Bounds,
        checks: Checks,
        steady: Collection[ir.Instruction],
        flow: ir.Flow,
        loop: ir.Loop,
    ) -> None:
        self._editor, self._make, self._bounds, self._flow, self._loop = editor, editor.value, bounds, flow, loop
        self._blocks = [flow.blocks[name] for name in sorted(loop.blocks, key=flow.rank.__getitem__)]
        self._body = [each for block in self._blocks for each in block.instructions]
        self._inner = {each.name: each for each in self._body if each.name}
        self._checked, self._steady = checks, steady
        self._checks = [check for each in self._body for check in checks.get(each, ())]
        self._conditions: list[ir.Value] = []
        self._limits: list[Ends] = []  # within which the counter must stay
        self._known_ends: dict[str, Ends] = {}
        self._hoisted: dict[str, ir.Value | None] = {}
        self._meeting: ir.Instruction | None = None  # the test of a counter that can't pass its bound unseen
        entries = [name for name in flow.predecessors[loop.header] if name not in loop.blocks]
        if (
            not any(check.site.parameters for check in self._checks)
            or len(self._body) > _MOST_INSTRUCTIONS
            or len(entries) != 1
            or flow.blocks[entries[0]].terminator.labels.count(loop.header) != 1
            or [source for source, _ in loop.exits] != loop.latches[:1]
            or len(loop.latches) != 1
            or any(map(synchronises, self._body))
        ):
            raise _Unsuitable
        self._entry, (self._latch, self._exit) = entries[0], loop.exits[0]

    def add(self) -> bool:
        """Says whether the loop gathers: it is short, clamps a read, and walks along a row of unknown length."""
        walks = self._count()
        if self._bounds.predicted:
            clamps, kept = [], [check for check in self._checks if not (check.is_simple and self._check_ends(check))]
        else:
            clamps, kept = [self._prepare_clamp(check) for check in self._checks if not self._check_ends(check)], []
        if len(kept) == len(self._checks):
            raise _Unsuitable
        if clamps and any(each.opcode in ir.DIVISIONS and each.operands[1].is_local for each in self._body):
            raise _Unsuitable  # What a clamped read gives must not be blamed for another fault.
        header = self._loop.header
        self._keep_limits()
        is_safe = self._all(self._conditions)
        if self._bounds.predicted:  # The slow version then gets no register at the fast one's cost.
            self._editor.need("declare i1 @llvm.expect.i1(i1, i1)")
            is_safe = self._make(f"call i1 @llvm.expect.i1({is_safe}, i1 true)")
        self._editor.do(f"br {is_safe}, label {_fast(header)}, label {suffixed(header, '.slow')}")
        choice = ir.Block(suffixed(header, ".choice"), self._editor.take())
        self._rename_edge(self._flow.blocks[self._entry], choice.name, self._flow.blocks[header])
        copies = self._copy(clamps, kept)
        branch = next(block for block in copies if block.name == _fast(self._latch)).terminator
        gathers = walks and bool(clamps) and len(self._body) <= _SHORT_INSTRUCTIONS
        if gathers:  # Clamps make a short loop look long, and LLVM would unroll it less than it does without them.
            advise(self._editor.module, branch, "unroll.count", _UNROLLED_TURNS)
        self._join([choice, *copies], branch, clamps)
        return gathers

    def _all(self, conditions: list[ir.Value]) -> ir.Value:
        return reduce(lambda left, right: self._make(f"and {left}, {right.text}"), conditions, ir.Value(ir.I1, "true"))

    def _count(self) -> bool:
        """Finds the counter, which rises by a fixed step to a fixed bound. Says if by one, from a variable start."""
        branch = self._flow.blocks[self._latch].terminator
        test = self._inner.get(branch.operands[0].text) if branch.opcode == "br" else None
        if test is None or test.opcode != "icmp":
            raise _Unsuitable
        relation = test.predicate if branch.labels[0] == self._loop.header else _NEGATED[test.predicate]
        following, limit = test.operands
        if self._fixed(limit) is None:
            following, limit, relation = limit, following, _MIRRORED.get(relation, "")
        advance = self._inner.get(following.text)
        if advance is None or advance.opcode != "add" or relation not in _MIRRORED.values():
            raise _Unsuitable
        counter, step = sorted(advance.operands, key=lambda each: self._fixed(each) is not None)
        phi = next((each for each in self._blocks[0].phis if each.name == counter.text), None)
        if phi is None or phi.operands[phi.labels.index(self._latch)] != following:
            raise _Unsuitable
        if relation == "ne" and step.integer != 1:
            raise _Unsuitable
        start = phi.operands[phi.labels.index(self._entry)]
        first, bound, stride = (self._ends(each)[0] for each in (start, limit, step))
        last = bound if relation.endswith("le") else self._make(f"sub {bound}, 1")
        self._demand(f"icmp sge {first}, 0", f"icmp sle {first}, {last.text}", f"icmp sgt {stride}, 0")
        self._narrow(self._make(f"add {last}, {stride.text}"))
        self._known_ends[counter.text] = self._counter = first, last
        if self._bounds.predicted and step.integer == 1 and relation.endswith("lt"):
            self._meeting = test
        return step.integer == 1 and start.is_local

    def _fixed(self, value: ir.Value) -> ir.Value | None:
        """The value as computed before the loop, if it is the same on every turn."""
        maker = self._inner.get(value.text)
        if maker is None:
            return value
        if value.text not in self._hoisted:
            self._hoisted[value.text] = None
            if maker.opcode in _PURE or maker.opcode == "getelementptr" or self._reads_fixed_memory(maker):
                operands = [fixed for each in maker.operands if (fixed := self._fixed(each))]
                if len(operands) == len(maker.operands):
                    self._hoisted[value.text] = self._make(str(replace(maker, name=None, operands=operands, flags=[])))
        return self._hoisted[value.text]

    def _reads_fixed_memory(self, load: ir.Instruction) -> bool:
        """Whether this is a read, such as of the loop's bound, that each turn makes of a read-only array."""
        if load.opcode != "load" or load not in self._steady or load in self._checked:
            return False
        block = next(block for block in self._blocks if load in block.instructions)
        return self._flow.dominators.dominates(block.name, self._latch)

    def _ends(self, value: ir.Value) -> Ends:
        """Every step must stay within 32 bits at both ends. Being linear, it then does so in between."""
        if value.text in self._known_ends:
            return self._known_ends[value.text]
        if value.type.bits not in (32, 64):
            raise _Unsuitable
        if fixed := self._fixed(value):
            wide = self._editor.widen(fixed, "sext")
            return self._narrow(wide), wide
        step = self._inner[value.text]
        opcode, operands = "add" if "disjoint" in step.flags else step.opcode, step.operands
        if opcode in ("sext", "zext", "trunc"):
            ends = self._ends(operands[0])
            self._demand(*(f"icmp sge {end}, 0" for end in ends if opcode == "zext"))
        elif (
            opcode in ("add", "sub")
            or (opcode == "mul" and any(map(self._fixed, operands)))
            or (opcode == "shl" and operands[1].integer in range(31))
        ):
            pairs = zip(*map(self._ends, operands), strict=True)
            first, last = (self._narrow(self._make(f"{opcode} {left}, {right.text}")) for left, right in pairs)
            ends = first, last
        else:
            raise _Unsuitable
        self._known_ends[value.text] = ends
        return ends

    def _narrow(self, wide: ir.Value) -> ir.Value:
        self._demand(f"icmp ult {self._make(f'add {wide}, {1 << 31}')}, {1 << 32}")
        return wide

    def _demand(self, *comparisons: str) -> None:
        self._conditions += map(self._make, comparisons)

    def _parts(self, check: Check) -> tuple[list[Term], list[Term]]:
        """The terms of an offset that are fixed, and those that vary."""
        if not check.is_simple:
            raise _Unsuitable
        found = [(self._fixed(index), index, scale) for index, scale in check.terms]
        return [(f, scale) for f, _, scale in found if f], [(index, scale) for f, index, scale in found if not f]

    def _check_ends(self, check: Check) -> bool:
        """Checks an access before the loop, if it is linear. `_keep_limits` completes that."""
        fixed, varying = self._parts(check)
        try:
            ends = [(self._ends(index), scale) for index, scale in varying]
        except _Unsuitable:
            return False
        bounds, extent = self._bounds, check.extents[0]
        base = displacement(fixed)
        if bounds.predicted and base is not None and len(ends) == 1 and ends[0][0] == self._counter and ends[0][1]:
            self._limits.append(bounds.indices(check, base, ends[0][1], 32, signed=True))
            return True
        first, last = (bounds.offset(fixed + [(both[end], scale) for both, scale in ends]) for end in (0, 1))
        self._conditions.append(bounds.inside(check.site, extent, first, last))
        if any(both != self._counter for both, _ in ends) or any(index.is_local for index, _ in fixed):
            # The offset may then fall, or wrap, as the counter rises.
            self._conditions.append(bounds.inside(check.site, extent, last, first))
        return True

    def _keep_limits(self) -> None:
        """The narrowest of them is the same for every item, so each makes two comparisons, however many arrays."""
        if self._limits:
            (least, most), *others = self._limits
            for first, last in others:
                least = self._make(f"call i64 @llvm.smax.i64({least}, {first})")
                most = self._make(f"call i64 @llvm.smin.i64({most}, {last})")
            self._demand(f"icmp sge {self._counter[0]}, {least.text}", f"icmp sle {self._counter[1]}, {most.text}")

    def _prepare_clamp(self, check: Check) -> Clamp:
        fixed, varying = self._parts(check)
        if check.site.writing or check.traced or len(varying) != 1 or not varying[0][1]:
            raise _Unsuitable
        ((index, scale),) = varying
        index, signed = unwidened(index, self._inner)  # Clamping takes half the instructions in 32 bits.
        clamp = Clamp(self._editor, self._bounds, check, self._bounds.offset(fixed), index, scale, signed)
        self._conditions.append(clamp.possible)
        return clamp

    def _copy(self, clamps: list[Clamp], kept: list[Check]) -> list[ir.Block]:
        at = {clamp.check.site.instruction: clamp for clamp in clamps}
        copies = []
        for block in self._blocks:
            for original in block.instructions:
                copy = replace(
                    original,
                    name=original.name and _fast(original.name),
                    operands=[self._in_copy(each) for each in original.operands],
                    labels=[_fast(each) if each in self._loop.blocks else each for each in original.labels],
                    attributes=list(original.attributes),
                )
                if original is self._meeting:  # LLVM can widen this test to 64 bits, whatever the counter's sign.
                    copy.predicate = "ne" if original.predicate.endswith("t") else "eq"
                    copy.flags = []
                if clamp := at.get(original):
                    clamp.apply(copy, self._in_copy(clamp.index))
                for check in (replace(each) for each in kept if each.site.instruction is original):
                    check.substitute(self._in_copy)
                    self._checked.setdefault(copy, []).append(check)
                self._editor.add(copy)
            copies.append(ir.Block(_fast(block.name), self._editor.take()))
        return copies

    def _in_copy(self, value: ir.Value) -> ir.Value:
        return ir.Value(value.type, _fast(value.text)) if value.text in self._inner else value

    def _join(self, added: list[ir.Block], fast_branch: ir.Instruction, clamps: list[Clamp]) -> None:
        """Both versions leave through one block, where what the loop computed is merged."""
        editor, function, header = self._editor, self._editor.function, self._loop.header
        verdict, merge, slow = (suffixed(header, suffix) for suffix in (".verdict", ".merge", ".slow"))
        editor.do(f"br {self._all([clamp.was_idle() for clamp in clamps])}, label {merge}, label {slow}")
        added.append(ir.Block(verdict, editor.take()))
        editor.do(f"br label {header}")
        added.append(ir.Block(slow, editor.take()))
        for phi in self._blocks[0].phis:
            phi.labels = [label if label == self._latch else slow for label in phi.labels]
        fast_branch.labels = [verdict if label == self._exit else label for label in fast_branch.labels]
        self._rename_edge(self._flow.blocks[self._latch], merge, self._flow.blocks[self._exit])
        merged: dict[str, ir.Value] = {}

        def after(value: ir.Value) -> ir.Value:
            if value.text in self._inner and value.text not in merged:
                ways = f"[ {value.text}, {self._latch} ], [ {_fast(value.text)}, {verdict} ]"
                merged[value.text] = editor.value(f"phi {value.type} {ways}")
            return merged.get(value.text, value)

        for block in function.blocks:
            if block.name not in self._loop.blocks:
                for instruction in block.instructions:
                    instruction.operands = [after(each) for each in instruction.operands]
                    for check in self._checked.get(instruction, ()):
                        check.substitute(after)
        for clamp in clamps:  # The first run may have overwritten the index that the second was to find.
            clamp.report()
        editor.do(f"br label {self._exit}")
        function.blocks += [*added, ir.Block(merge, editor.take())]
        for clamp in clamps:
            function.blocks[0].instructions.insert(0, clamp.slot)

    @staticmethod
    def _rename_edge(source: ir.Block, between: str, target: ir.Block) -> None:
        """Leads an edge through a new block."""
        source.terminator.labels = [between if each == target.name else each for each in source.terminator.labels]
        for phi in target.phis:
            phi.labels = [between if each == source.name else each for each in phi.labels]


def _fast(name: str) -> str:
    return suffixed(name, _FAST)

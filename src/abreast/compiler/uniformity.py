"""Which values and branches are the same for all the work-items that run a lowered function together.

Picture the items in lockstep, passing the blocks in one fixed order. Where a branch parts them, those bound for the
later block *wait* there until the others have caught up. A phi varies if items can arrive where some already wait,
and a block is reached by all or none if nobody waits anywhere while it runs. The cpu back end runs items just so.
"""

from collections.abc import Mapping

from abreast.compiler import ir

Stride = int | None  # what a value gains from one item to the next, wrapping: 0 if it is uniform, None if it varies

_PER_ITEM = frozenset({"alloca", "atomicrmw", "cmpxchg"})
_IDS = ("@abreast.position.", "@abreast.local_id.")
_SHORT_STRIDE = 1 << 16
END = ""  # the last stop, where the items that have returned gather
AGREEMENT = "@abreast.highest"  # gives every item the highest operand that any has


class Lockstep:
    """The order in which items pass the blocks of a function with reducible flow.

    A *stop* is a place in that order. Each block has one, and each loop has another after its last block, where
    items gather for the next turn. Sets of stops are bit masks.
    """

    def __init__(self, flow: ir.Flow) -> None:
        self.flow = flow
        # Blocks that lead only to `unreachable`. One item that gets there ends the run, so they have no stop.
        self.doomed: set[str] = set()
        for name in reversed(flow.order):
            if flow.blocks[name].terminator.opcode != "ret" and self.doomed.issuperset(flow.successors[name]):
                self.doomed.add(name)
        self.stops: list[str] = []
        self.stop_of: dict[str, int] = {}
        self.turn_of: dict[str, int] = {}  # by header
        self._arrange()
        self.waiting = [0] * len(self.stops)  # where other items may be, while each stop is passed

    def _arrange(self) -> None:
        """Keeps each loop together, and each block together with those that it dominates."""
        flow = self.flow
        below: dict[str, list[str]] = {name: [] for name in flow.order}
        for name in flow.order[1:]:
            above = flow.dominators.parent[name]
            loop = flow.loop_of.get(above)
            while loop and name not in loop.blocks:
                above, loop = loop.header, loop.parent
            below[above].append(name)
        pending = [(flow.order[0], False)]
        while pending:
            name, is_turn = pending.pop()
            if name in self.doomed:
                continue
            (self.turn_of if is_turn else self.stop_of)[name] = len(self.stops)
            self.stops.append(name)
            if is_turn:
                continue
            following = [(child, False) for child in below[name]]
            if (loop := flow.loop_of.get(name)) and loop.header == name:
                inside = [entry for entry in following if entry[0] in loop.blocks]
                following = [*inside, (name, True), *(entry for entry in following if entry[0] not in loop.blocks)]
            pending += reversed(following)
        self.stops.append(END)

    def is_turn(self, stop: int) -> bool:
        return self.turn_of.get(self.stops[stop]) == stop

    def target(self, stop: int, successor: str) -> int:
        """The stop that an edge leads to."""
        forward = self.stop_of[successor]
        return forward if forward > stop else self.turn_of[successor]

    def targets(self, stop: int) -> list[int]:
        successors = self.flow.successors[self.stops[stop]]
        if not successors:
            return [len(self.stops) - 1]
        return [self.target(stop, name) for name in successors if name not in self.doomed]

    def joins(self, stop: int, successor: str) -> bool:
        """Whether items that take this edge may find others waiting at its end."""
        return successor not in self.doomed and bool(self.waiting[stop] >> self.target(stop, successor) & 1)

    def leave(self, stop: int, parting: bool) -> None:
        """Adds who may wait where once this stop has been passed. `parting` says that its block's branch varies."""
        waiting = self.waiting
        ways = [0]  # It may be that nobody has come to this stop.
        if self.is_turn(stop):
            waiting[self.stop_of[self.stops[stop]]] |= waiting[stop]
        elif parting:
            ways.append(sum(1 << target for target in self.targets(stop)))
        else:
            ways += [1 << target for target in self.targets(stop)]
        for way in ways:
            if ahead := waiting[stop] | way:
                waiting[first_stop(ahead)] |= ahead & (ahead - 1)

    def reached_by_all(self, name: str) -> bool:
        """Whether the block runs for all items or for none."""
        return name in self.stop_of and not self.waiting[self.stop_of[name]]


def first_stop(stops: int) -> int:
    return (stops & -stops).bit_length() - 1


class Uniformity:
    """The stride of every value of a function with reducible flow. Arguments not in `strides` are uniform."""

    def __init__(self, flow: ir.Flow, strides: Mapping[str, Stride]) -> None:
        self.lockstep = Lockstep(flow)
        self.parting: set[str] = set()  # the blocks whose branches vary
        self._strides = dict(strides)
        self._defined_in = {each.name: name for name in flow.order for each in flow.blocks[name].instructions}
        while self._refine():
            pass

    def stride(self, value: ir.Value) -> Stride:
        return self._strides.get(value.text, 0)

    def _refine(self) -> bool:
        """One optimistic pass, which says whether another is needed. Strides only turn to None, and waits only grow.

        Both are found together, so that one pass follows a whole chain of branches that each depend on the last.
        """
        lockstep, changed = self.lockstep, False
        before = lockstep.waiting.copy()
        for stop, name in enumerate(lockstep.stops[:-1]):
            if not lockstep.is_turn(stop):
                changed |= self._refine_block(name)
            lockstep.leave(stop, name in self.parting)
        for name in lockstep.flow.order:
            if name in lockstep.doomed:
                changed |= self._refine_block(name)
        if lockstep.waiting != before:
            self._vary_what_outlives_loops()
            return True
        return changed

    def _refine_block(self, name: str) -> bool:
        flow, strides, changed = self.lockstep.flow, self._strides, False
        for instruction in flow.blocks[name].instructions:
            if instruction.name is None or strides.get(instruction.name, 0) is None:
                continue
            stride = self._phi(instruction, name) if instruction.opcode == "phi" else self._result(instruction)
            if instruction.name not in strides or strides[instruction.name] != stride:
                strides[instruction.name] = None if instruction.name in strides else stride
                changed = True
        condition = flow.blocks[name].terminator.operands[:1]
        if flow.successors[name] and condition and self.stride(condition[0]) != 0:
            self.parting.add(name)
        return changed

    def _vary_what_outlives_loops(self) -> None:
        """Items that leave a loop on different turns take different values along. LCSSA form has no such uses."""
        lockstep = self.lockstep
        flow = lockstep.flow
        for name in flow.order:
            for instruction in flow.blocks[name].instructions:
                for index, operand in enumerate(instruction.operands):
                    user = instruction.labels[index] if instruction.opcode == "phi" else name
                    loop = flow.loop_of.get(self._defined_in.get(operand.text, ""))
                    while loop and user not in loop.blocks:
                        if any(lockstep.joins(lockstep.stop_of[inner], outer) for inner, outer in loop.exits):
                            self._strides[operand.text] = None
                        loop = loop.parent

    def _phi(self, phi: ir.Instruction, name: str) -> Stride:
        lockstep, found = self.lockstep, set()
        for value, source in zip(phi.operands, phi.labels, strict=True):
            if source in lockstep.stop_of and lockstep.joins(lockstep.stop_of[source], name):
                return None
            if value.text in self._strides or value.text not in self._defined_in:
                found.add(self.stride(value))
        return found.pop() if len(found) == 1 else None

    def _result(self, instruction: ir.Instruction) -> Stride:
        if instruction.opcode in _PER_ITEM or instruction.callee.startswith(_IDS):
            return None
        if instruction.opcode == "load" and instruction.flags:  # volatile or atomic
            return None
        strides = [self.stride(operand) for operand in instruction.operands]
        if instruction.callee == AGREEMENT or all(stride == 0 for stride in strides):
            return 0
        known = [stride for stride in strides if stride is not None]
        if len(known) < len(strides) or instruction.type.kind not in ("int", "pointer") or instruction.type.bits < 8:
            return None
        stride = linear(instruction, known)
        half = 1 << instruction.type.bits - 1
        return None if stride is None else (stride + half) % (2 * half) - half


def linear(instruction: ir.Instruction, strides: list[int]) -> Stride:
    """The stride of an integer or a pointer, given those of its operands."""
    constant = instruction.operands[-1].integer
    match instruction.opcode:
        case "add":
            return strides[0] + strides[1]
        case "or" if "disjoint" in instruction.flags:
            return strides[0] + strides[1]
        case "sub":
            return strides[0] - strides[1]
        case "xor" if constant == -1:
            return -strides[0]
        case "mul" if constant is not None:
            return strides[0] * constant
        case "shl" if constant is not None and 0 <= constant < instruction.type.bits:
            return strides[0] << constant
        case "trunc" | "freeze" | "ptrtoint":
            return strides[0]
        case "select" if strides[0] == 0 and strides[1] == strides[2]:
            return strides[1]
        case "getelementptr" if len(strides) == 2 and instruction.element_type is not None:
            # LLVM widens its own indices. Whoever makes a narrow one vouches that a short stride won't wrap it.
            if instruction.operands[1].type.bits == 64 or abs(strides[1]) <= _SHORT_STRIDE:
                return strides[0] + strides[1] * instruction.element_type.size
    return None


def divergent_barriers(function: ir.Function) -> set[ir.Instruction]:
    """The barriers that are not provably reached by all of a group's items or by none."""
    flow = ir.Flow(function)
    lockstep = Uniformity(flow, {}).lockstep if flow.reducible else None
    return {
        instruction
        for name in flow.order
        for instruction in flow.blocks[name].instructions
        if instruction.callee == "@abreast.barrier" and not (lockstep and lockstep.reached_by_all(name))
    }

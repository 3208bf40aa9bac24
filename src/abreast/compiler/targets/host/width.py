"""Judges how many lanes suit a kernel, from a rough count of its cycles. No choice made here changes a result.

A gang of several registers hides the latency of each, for as long as its values fit in the registers that there are.
A kernel that does little but gather and scatter is better off in one lane.
"""

from collections.abc import Iterator
from itertools import accumulate
from statistics import fmean

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Value
from abreast.compiler.lowering.editing import tainted
from abreast.compiler.targets.host import pointers
from abreast.compiler.targets.host.guesses import Guesses
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.opcodes import ACCESSES, ATOMICS, BARRIER
from abreast.compiler.targets.host.pointers import LOCAL_MEMORY
from abreast.compiler.targets.host.private import size_of
from abreast.compiler.uniformity import Uniformity

_MOST_OPERATIONS = 20_000  # on registers, in all of a gang's code; beyond it, compiling takes many seconds
_QUICK_OPERATIONS = 2_500  # beyond which a wider gang is not worth its compile time
_ACCESS_OPERATIONS = 10  # with the several ways in which a gang may make one
_MOST_SCRATCH = 1 << 20  # for one gang's private arrays
_TURNS = 16  # that a loop is taken to make
_IDLENESS = 1.8  # lanes for each active one, in a loop that items leave at different times
_CHECK_CYCLES = 0.3  # for the branch of a bounds check, which a gang makes only once for all of its lanes
_ISSUE = 3  # instructions a cycle
_IDS = ("%position.0", "%local_id.0")
_FREE = frozenset({"phi", "getelementptr", "sext", "zext", "trunc", "bitcast", "freeze", "br", "alloca", "ret"})
_SHUFFLES = frozenset({"extractelement", "insertelement", "shufflevector"})
_LATENCIES = {"load": 5, "mul": 3, "fadd": 3, "fsub": 3, "fmul": 4, "call": 3, "fdiv": 11, "sdiv": 12, "udiv": 12}


def widest(function: ir.Function, processor: Processor) -> int:
    flow, lanes = ir.Flow(function), processor.lanes
    operations = sum(
        _ACCESS_OPERATIONS if each.opcode in ACCESSES else _words(each.type) for each in function.instructions()
    )
    if not flow.reducible or operations > _MOST_OPERATIONS or _may_wait_for_a_neighbour(function, flow):
        return 1
    estimate = _Estimate(function, flow, processor)
    has_barriers = any(each.callee == BARRIER for each in function.instructions())
    if not has_barriers and estimate.in_lanes > 0.9 * estimate.alone:
        return 1
    private = sum(size_of(each) for each in function.instructions() if each.opcode == "alloca")
    registers = estimate.most_registers()
    while registers > 1 and (registers * operations > _QUICK_OPERATIONS or registers * lanes * private > _MOST_SCRATCH):
        registers //= 2
    return registers * lanes


def _may_wait_for_a_neighbour(function: ir.Function, flow: ir.Flow) -> bool:
    """In lockstep, an item that spins on a lock would keep the one that holds it from going on."""
    looped = [each for name in flow.loop_of for each in flow.blocks[name].instructions]
    signals = (each.value.text for each in looped if each.opcode in ATOMICS or (each.opcode == "load" and each.flags))
    heard = tainted(function, signals)
    return any(each.opcode in ("br", "switch") and each.operands and each.operands[0].text in heard for each in looped)


def _words(type: ir.Type) -> int:
    """How many registers one register's worth of lanes takes."""
    return max(1, type.count * -(-type.scalar.bits // 32)) if type.scalar.kind != "pointer" else 1


class _Estimate:
    """Cycles for each item, `alone` in a gang or `in_lanes`."""

    def __init__(self, function: ir.Function, flow: ir.Flow, processor: Processor) -> None:
        self._flow, self._processor, self._roots = flow, processor, pointers.Roots(function)
        self._uniformity = Uniformity(flow, dict.fromkeys(_IDS, 1))
        self._guess = Guesses(flow, self._uniformity).stride
        lockstep = self._uniformity.lockstep
        self._order = [name for stop, name in enumerate(lockstep.stops[:-1]) if not lockstep.is_turn(stop)]
        fresh = (each.value.text for each in function.instructions() if each.opcode in ("load", "phi"))
        self._changing = tainted(function, [*fresh, *_IDS])  # The rest is computed once for many items.
        self.alone, self.in_lanes, self._gathering = 0.5, 0.0, 0.0
        for name in self._order:
            weight, idleness = self._weight(name), _IDLENESS if self._is_uneven(name) else 1
            for instruction in flow.blocks[name].instructions:
                cycles = weight * idleness * self._in_lanes(instruction)
                self.alone += weight * self._alone(instruction)
                self.in_lanes += cycles
                self._gathering += cycles if self._gathers_from_afar(instruction) else 0
        self._recurrences = [self._recurrence(loop) for loop in flow.loops]
        for loop, recurrence in zip(flow.loops, self._recurrences, strict=True):
            work = sum(self._alone(each) for name in loop.blocks for each in flow.blocks[name].instructions)
            self.alone += self._weight(loop.header) * max(0, recurrence - work)

    def most_registers(self) -> int:
        """For one value of a gang."""
        if not self._recurrences:  # With no loop, gangs overlap by themselves, and long ones only come in bursts.
            code = (each for name in self._order for each in self._flow.blocks[name].instructions)
            sizes = (pointers.accessed(each)[1].size for each in code if each.opcode in ACCESSES)
            most = 2 if max(sizes, default=0) > 4 else 4
        elif self._gathering > 0.6 * self.in_lanes and max(self._recurrences) <= _LATENCIES["load"]:
            most = 1  # No turn waits for the last, and the cache follows only so many rows at once.
        else:
            most = 2 if any(map(self._is_uneven, self._order)) else 4
        pressure = self._pressure()
        while most > 1 and most * pressure > self._processor.registers:
            most //= 2
        return most

    def _loops(self, name: str) -> Iterator[ir.Loop]:
        loop = self._flow.loop_of.get(name)
        while loop:
            yield loop
            loop = loop.parent

    def _weight(self, name: str) -> float:
        return float(_TURNS ** min(sum(1 for _ in self._loops(name)), 8))

    def _is_uneven(self, name: str) -> bool:
        lockstep = self._uniformity.lockstep
        return any(lockstep.joins(lockstep.stop_of[a], b) for loop in self._loops(name) for a, b in loop.exits)

    def _alone(self, instruction: Instruction) -> float:
        if instruction.opcode == "br" and not self._uniformity.lockstep.doomed.isdisjoint(instruction.labels):
            return _CHECK_CYCLES
        if instruction.opcode in _FREE or (instruction.name and instruction.name not in self._changing):
            return 0
        if instruction.opcode.endswith(("div", "rem")) or instruction.callee.startswith("@llvm.sqrt"):
            return 4
        return -(-_words(instruction.type) // self._processor.lanes) / _ISSUE

    def _in_lanes(self, instruction: Instruction) -> float:
        lanes, opcode = self._processor.lanes, instruction.opcode
        if opcode in ATOMICS:
            return 0.1 if self._guess(instruction.operands[0]) == 0 else 2
        if opcode in ("load", "store"):
            pointer, type = pointers.accessed(instruction)
            if self._is_scattered(pointer, type):
                gather = 1 if self._processor.has_mask_registers else 2.25
                return (gather if opcode == "load" else 2) + 0.25 * (type.count - 1)
            spread = abs(self._guess(pointer) or 0) // type.scalar.size if type.scalar.size else 1
            return (0.5 + (spread > 1) * spread / 2) * _words(type) / lanes
        if opcode in _FREE or opcode in _SHUFFLES:
            return 0
        if instruction.callee.startswith("@llvm.mem"):
            return 2
        if not instruction.name or self._guess(instruction.value) is not None:
            return 1 / _ISSUE / lanes / 2
        return max(_words(instruction.type) / _ISSUE, self._alone(instruction)) / lanes

    def _is_scattered(self, pointer: Value, type: ir.Type) -> bool:
        stride = self._guess(pointer)
        return stride is None or (stride != 0 and not pointers.is_dense(stride, type))

    def _gathers_from_afar(self, instruction: Instruction) -> bool:
        if instruction.opcode not in ("load", "store"):
            return False
        pointer, type = pointers.accessed(instruction)
        return self._is_scattered(pointer, type) and LOCAL_MEMORY not in self._roots.of(pointer)

    def _recurrence(self, loop: ir.Loop) -> int:
        """The longest that one turn must wait for the last."""
        body = [each for name in self._order if name in loop.blocks for each in self._flow.blocks[name].instructions]
        longest = 0
        for phi in self._flow.blocks[loop.header].phis[:8]:
            ready = {phi.value.text: 0}
            for each in body:
                times = [ready[value.text] for value in each.operands if value.text in ready]
                if times and each.name and each is not phi:
                    ready[each.name] = max(times) + (0 if each.opcode in _FREE else _LATENCIES.get(each.opcode, 1))
            longest = max(longest, *(ready.get(value.text, 0) for value in phi.operands))
        return longest

    def _pressure(self) -> float:
        """The registers in use, on average. A value holds its own up to its last use, or the end of that loop."""
        listed = [(name, each) for name in self._order for each in self._flow.blocks[name].instructions]
        block_ends = {name: place for place, (name, _) in enumerate(listed)}
        loop_ends = {loop: max(block_ends[name] for name in loop.blocks) for loop in self._flow.loops}
        born = {
            each.name: (place, name)
            for place, (name, each) in enumerate(listed)
            if each.name and self._guess(each.value) is None
        }
        last: dict[Value, int] = {}
        for place, (name, instruction) in enumerate(listed):
            for index, operand in enumerate(instruction.operands):
                if operand.text in born:
                    user = instruction.labels[index] if instruction.opcode == "phi" else name
                    ends = [loop_ends[loop] for loop in self._loops(user) if born[operand.text][1] not in loop.blocks]
                    used = block_ends[user] if instruction.opcode == "phi" else place
                    last[operand] = max(last.get(operand, 0), used, *ends)
        changes = [0] * len(listed)
        for value, end in last.items():
            changes[born[value.text][0]] += _words(value.type)
            changes[end] -= _words(value.type)
        weights = [self._weight(name) for name, _ in listed]
        return 1 + (fmean(list(accumulate(changes)), weights) if listed else 0)

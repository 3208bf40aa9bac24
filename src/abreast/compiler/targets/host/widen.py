"""Rewrites a region so that it runs a whole gang, by walking the stops of `uniformity.Lockstep`.

Each stop has a mask of the lanes that wait there, and is passed over when that is empty. A uniform branch stays a
branch. One that varies adds its lanes to the masks of both targets, and goes on to the earliest stop that has any.
The region must be in canonical form (`item.CANONICAL`), with one `ret`.
"""

from dataclasses import replace
from functools import partial

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Value
from abreast.compiler.targets.host import operations
from abreast.compiler.targets.host.aggregates import leaf_types
from abreast.compiler.targets.host.driver import COUNT
from abreast.compiler.targets.host.gang import Gang
from abreast.compiler.targets.host.lanes import Lanes
from abreast.compiler.targets.host.machine import Processor
from abreast.compiler.targets.host.memory import Arrays, Memory
from abreast.compiler.targets.host.opcodes import ACCESSES
from abreast.compiler.targets.host.regions import STOPPED
from abreast.compiler.targets.host.steady import Steadiness
from abreast.compiler.targets.host.writer import zero
from abreast.compiler.uniformity import AGREEMENT, Stride, Uniformity, first_stop

_WIDENING = ("sext", "zext", "ashr", "and")  # LLVM's ways to take 32 bits to 64


def widen(function: ir.Function, strides: dict[str, Stride], arrays: Arrays, gang: Gang, processor: Processor) -> str:
    """The text of the new function. It takes `COUNT` after the region's own arguments."""
    flow = ir.Flow(function)
    uniformity = Uniformity(flow, strides)
    lanes = Lanes(gang.width, processor, uniformity)
    memory = Memory(lanes, function, uniformity, arrays)
    _Walk(lanes, uniformity, memory, Steadiness(lanes, function)).write(gang.ragged)
    arguments = ", ".join(str(value) for value in (*(each.value for each in function.arguments), COUNT))
    return lanes.function(f"internal i64 {function.name}({arguments}) alwaysinline")


class _Walk:
    def __init__(self, lanes: Lanes, uniformity: Uniformity, memory: Memory, steadiness: Steadiness) -> None:
        self._lanes, self._memory, self._parting = lanes, memory, uniformity.parting
        self._steadiness = steadiness
        self._lockstep = lockstep = uniformity.lockstep
        self._flow = lockstep.flow
        self._end = len(lockstep.stops) - 1
        self._result = lanes.slot(ir.I64)
        self._masks: dict[str, Value] = {}  # with which each block ran
        # By block: the lanes that wait for it, and what they bring for its phis.
        self._arrivals = {name: lanes.slot(lanes.mask_type, zero(lanes.mask_type)) for name in self._flow.order}
        self._slots = {
            phi: [(type, lanes.slot(type)) for type in self._held(phi)]
            for name in self._flow.order
            for phi in self._flow.blocks[name].phis
        }
        self._furthest = [0 if lockstep.is_turn(stop) else max(lockstep.targets(stop)) for stop in range(self._end)]

    def _held(self, phi: Instruction) -> list[ir.Type]:
        varies = self._lanes.stride(phi.value) is None
        return [self._lanes.held(type) for type in leaf_types(phi.type)] if varies else [phi.type]

    def write(self, ragged: bool) -> None:
        lanes, lockstep, entry = self._lanes, self._lockstep, self._flow.order[0]
        present = lanes.everyone
        if ragged:
            present = lanes.as_mask(lanes.compare("slt", lanes.steps(ir.I32, 1), lanes.splat(COUNT)))
        lanes.store(present, self._arrivals[entry])
        lanes.jump(entry)
        for stop, name in enumerate(lockstep.stops[:-1]):
            known = present if not lockstep.waiting[stop] else None if lockstep.is_turn(stop) else self._regained(stop)
            self._look(stop, name, surely=known is not None)
            if not lockstep.is_turn(stop):
                self._block(name, stop, known)
        lanes.place(_label(self._end))
        lanes.do(f"ret {lanes.load(ir.I64, self._result)}")
        for name in self._flow.order:
            if name in lockstep.doomed:
                self._block(name, None, None)

    def _regained(self, stop: int) -> Value | None:
        """The mask of an earlier block, if all of its lanes and no others come here."""
        flow, name = self._flow, self._lockstep.stops[stop]
        above = flow.dominators.parent[name]
        while (loop := flow.loop_of.get(above)) and name not in loop.blocks:
            above = flow.dominators.parent[loop.header]
        closed = max(self._furthest[self._lockstep.stop_of[above] : stop]) <= stop
        return self._masks[above] if closed and loop is flow.loop_of.get(name) else None

    def _look(self, stop: int, name: str, surely: bool) -> None:
        """Enters the block if any lane waits for it."""
        lanes = self._lanes
        lanes.place(_label(stop))
        if surely:
            lanes.jump(name)
            return
        skip = lanes.name()
        lanes.branch(lanes.any(lanes.load(lanes.mask_type, self._arrivals[name])), name, skip)
        lanes.place(skip)
        self._forget(name)
        lanes.jump(_label(first_stop(self._lockstep.waiting[stop])))

    def _forget(self, name: str) -> None:
        """Keeps stale values from living on around a loop."""
        lanes = self._lanes
        lanes.store(zero(lanes.mask_type), self._arrivals[name])
        for phi in self._flow.blocks[name].phis:
            for type, slot in self._slots[phi]:
                lanes.store(Value(type, "undef"), slot)

    def _block(self, name: str, stop: int | None, known_mask: Value | None) -> None:
        lanes, block = self._lanes, self._flow.blocks[name]
        lanes.place(name)
        lanes.mask = self._masks[name] = known_mask or lanes.load(lanes.mask_type, self._arrivals[name])
        phis = block.phis
        for phi in phis:
            if lanes.stride(phi.value) is None:
                lanes.define(phi, [lanes.load(*each) for each in self._slots[phi]])
            else:
                lanes.do(f"{phi.name} = load {phi.type}, {self._slots[phi][0][1]}")
        self._forget(name)
        for instruction in block.instructions[len(phis) : -1]:
            self._instruction(replace(instruction, metadata={}))
        self._leave(name, stop, block.terminator)

    def _instruction(self, instruction: Instruction) -> None:
        lanes = self._lanes
        if instruction.callee == AGREEMENT:
            ticket = instruction.operands[0]
            if lanes.stride(ticket) != 0:
                tickets = lanes.blend(lanes.mask, lanes.leaves(ticket)[0], zero(lanes.wide(ir.I64)))
                ticket = lanes.intrinsic(ir.I64, "vector.reduce.umax", tickets)
            lanes.do(f"{instruction.name} = freeze {ticket}")
            return
        strides = [lanes.stride(each) for each in ([instruction.value] if instruction.name else instruction.operands)]
        if all(stride == 0 for stride in (*strides, *map(lanes.stride, instruction.operands))):
            lanes.do(str(instruction))
        elif instruction.name and strides[0] is not None:
            # Lane 0 may be idle, and then need not keep the promises that the flags make.
            opcode = "add" if instruction.opcode == "or" else instruction.opcode
            lanes.do(str(replace(instruction, opcode=opcode, flags=[])))
        elif instruction.opcode in ACCESSES:
            lanes.define(instruction, self._memory.widen(instruction))
        elif self._widens_a_stride(instruction):
            # Mostly only a check wants this index in 64 bits, and only when it is not steady.
            lanes.put_off[instruction.value.text] = partial(operations.widen, lanes, instruction)
        else:
            lanes.define(instruction, operations.widen(lanes, instruction))

    def _widens_a_stride(self, instruction: Instruction) -> bool:
        strides = map(self._lanes.stride, instruction.operands)
        return instruction.type == ir.I64 and instruction.opcode in _WIDENING and None not in strides

    def _leave(self, name: str, stop: int | None, last: Instruction) -> None:
        lanes, successors = self._lanes, self._flow.successors[name]
        if stop is None and not successors:
            lanes.do(f"ret i64 {STOPPED}")
        elif stop is not None and not successors:
            lanes.store(last.operands[0], self._result)
            self._go_on(stop, self._end)
        elif len(successors) == 1:
            self._take(name, stop, successors[0])
        elif name not in self._parting:
            self._branch(name, stop, last.operands[0])
        elif tested := self._steadiness.test(last.operands[0]):
            with lanes.fork(tested[0], likely=True) as start_other:
                self._branch(name, stop, tested[1])
                start_other()
                self._part(name, stop, lanes.leaves(last.operands[0])[0])
        else:
            self._part(name, stop, lanes.leaves(last.operands[0])[0])

    def _branch(self, name: str, stop: int | None, condition: Value) -> None:
        first, second = self._flow.successors[name]
        fails = first in self._lockstep.doomed, second in self._lockstep.doomed
        with self._lanes.fork(condition, None if fails[0] == fails[1] else fails[1]) as start_other:
            self._take(name, stop, first)
            start_other()
            self._take(name, stop, second)

    def _part(self, name: str, stop: int | None, condition: Value) -> None:
        lanes, lockstep, successors = self._lanes, self._lockstep, self._flow.successors[name]
        ways = list(zip(successors, (lanes.active(condition), lanes.active(lanes.invert(condition))), strict=True))
        (first, mask), (second, _) = sorted(ways, key=lambda way: way[0] not in lockstep.doomed)
        if stop is None or first in lockstep.doomed:
            with lanes.fork(lanes.any(mask), likely=False) as start_other:
                self._send(name, None, first, mask)
                lanes.jump(first)
                start_other()
                self._take(name, stop, second)
            return
        for successor, mask in ways:
            self._send(name, stop, successor, mask)
        self._go_on(stop, *lockstep.targets(stop))

    def _take(self, name: str, stop: int | None, successor: str) -> None:
        """All of the active lanes go one way."""
        lanes, lockstep = self._lanes, self._lockstep
        self._send(name, stop, successor, lanes.mask)
        if stop is not None and successor not in lockstep.doomed:
            target = lockstep.target(stop, successor)
            if first_stop(lockstep.waiting[stop] | 1 << target) != target:
                self._go_on(stop, target)
                return
        lanes.jump(successor)

    def _go_on(self, stop: int, *targets: int) -> None:
        ahead = self._lockstep.waiting[stop]
        for target in targets:
            ahead |= 1 << target
        self._lanes.jump(_label(first_stop(ahead)))

    def _send(self, name: str, stop: int | None, successor: str, mask: Value) -> None:
        lanes, arrivals = self._lanes, self._arrivals[successor]
        joins = stop is not None and self._lockstep.joins(stop, successor)
        lanes.store(lanes.binary("or", lanes.load(mask.type, arrivals), mask) if joins else mask, arrivals)
        for phi in self._flow.blocks[successor].phis:
            value = phi.operands[phi.labels.index(name)]
            if value.text in ("undef", "poison"):
                continue
            leaves = lanes.leaves(value) if lanes.stride(phi.value) is None else [value]
            for leaf, (type, slot) in zip(leaves, self._slots[phi], strict=True):
                lanes.store(lanes.blend(mask, leaf, lanes.load(type, slot)) if joins else leaf, slot)


def _label(stop: int) -> str:
    return f"%stop.{stop}"

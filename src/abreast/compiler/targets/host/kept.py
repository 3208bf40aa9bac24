"""How a value outlives a barrier: it is computed again if that is cheap, or else kept in the gang's scratch memory."""

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Value
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.targets.host.aggregates import extraction, insertion, is_aggregate, member_types
from abreast.compiler.targets.host.opcodes import INTEGER_ARITHMETIC
from abreast.compiler.targets.host.scratch import BASE, LANE, Scratch
from abreast.compiler.uniformity import Stride, Uniformity

_CHEAP = INTEGER_ARITHMETIC | {"getelementptr"}
_MOST_RECOMPUTED = 12  # instructions, for one value


def live_on_entry(flow: ir.Flow) -> dict[str, dict[str, None]]:
    """The results of instructions that each block, or one after it, still needs. Dicts keep the order repeatable."""
    home = {each.name: name for name in flow.order for each in flow.blocks[name].instructions}
    live: dict[str, dict[str, None]] = {name: {} for name in flow.order}
    for name in flow.order:
        for instruction in flow.blocks[name].instructions:
            for index, operand in enumerate(instruction.operands):
                pending = [instruction.labels[index] if instruction.opcode == "phi" else name]
                while pending and operand.text in home:
                    user = pending.pop()
                    if user in live and user != home[operand.text] and operand.text not in live[user]:
                        live[user][operand.text] = None
                        pending += flow.predecessors[user]
    return live


class Kept:
    """How each value gets from one region to another."""

    def __init__(self, function: ir.Function, scratch: Scratch) -> None:
        self.definitions = function.definitions()
        self.scratch = scratch
        self._strides: dict[str, Stride] = {}
        self._places: dict[tuple[str, tuple[int, ...]], int] = {}

    def find_strides(self, uniformity: Uniformity, live: dict[str, dict[str, None]]) -> None:
        for start, names in live.items():
            # Items that come to a barrier by different ways may even be on different turns of a loop.
            together = uniformity.lockstep.reached_by_all(start)
            for name in names:
                value = self.definitions[name].value
                stride = uniformity.stride(value) if together and self._strides.get(name, 0) is not None else None
                self._strides[name] = stride

    def recipe(self, name: str) -> list[Instruction] | None:
        """The instructions that compute a value from the arguments alone, each after those that it uses."""
        steps: list[Instruction] = []
        budget = _MOST_RECOMPUTED

        def add(step: Instruction) -> bool:
            nonlocal budget
            if step in steps:
                return True
            budget -= 1
            inputs = (self.definitions[each.text] for each in step.operands if each.text in self.definitions)
            possible = budget >= 0 and step.opcode in _CHEAP and all(map(add, inputs))
            steps.append(step)
            return possible

        return steps if add(self.definitions[name]) else None

    def save(self, editor: Editor, name: str, value: Value, path: tuple[int, ...] = ()) -> None:
        stride, type = self._strides.get(name, 0), value.type
        if stride is None and is_aggregate(type):
            for index, _ in enumerate(member_types(type)):
                self.save(editor, name, editor.value(extraction(value, index)), (*path, index))
            return
        if stride:
            value = _advance(editor, value, -stride)
        elif stride is None and type == ir.I1:
            value = editor.value(f"sext {value} to i32")
        editor.do(f"store {value}, {self._place(editor, name, path, value.type)}")

    def restore(self, editor: Editor, name: str, type: ir.Type, path: tuple[int, ...] = ()) -> Value:
        stride = self._strides.get(name, 0)
        if stride is None and is_aggregate(type):
            whole = Value(type, "poison")
            for index, member in enumerate(member_types(type)):
                whole = editor.value(insertion(whole, self.restore(editor, name, member, (*path, index)), index))
            return whole
        stored = ir.I32 if stride is None and type == ir.I1 else type
        value = editor.value(f"load {stored}, {self._place(editor, name, path, stored)}")
        if stored != type:
            return editor.value(f"icmp slt {value}, 0")
        return _advance(editor, value, stride) if stride else value

    def _place(self, editor: Editor, name: str, path: tuple[int, ...], type: ir.Type) -> str:
        """A value with a stride is kept once for the gang, as that of lane 0."""
        varies = self._strides.get(name, 0) is None
        if (name, path) not in self._places:
            nbytes = type.size * (self.scratch.width if varies else 1)
            self._places[name, path] = self.scratch.reserve(nbytes, type.alignment)
        place = editor.value(f"getelementptr i8, {BASE}, i64 {self._places[name, path]}")
        place = editor.value(f"getelementptr {type}, {place}, {LANE}") if varies else place
        return f"{place}, align {type.alignment}"


def _advance(editor: Editor, value: Value, stride: int) -> Value:
    """Adds `stride` for each lane. A GEP carries the lane to 64 bits, where a cast would lose its stride."""
    lane = editor.value(f"ptrtoint {editor.value(f'getelementptr i8, ptr null, {LANE}')} to i64")
    distance = editor.value(f"mul {lane}, {stride}")
    if value.type.kind == "pointer":
        return editor.value(f"getelementptr i8, {value}, {distance}")
    if value.type.bits != 64:
        distance = editor.value(f"{'trunc' if value.type.bits < 64 else 'sext'} {distance} to {value.type}")
    return editor.value(f"add {value}, {distance.text}")

"""Cuts a work-item's function at its barriers.

Region 0 starts where the kernel does, and region N after barrier N. Each is a function that runs up to the next
barrier, and returns that barrier's *ticket*, or `FINISHED`. `kept` carries values from one region to another.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from abreast.compiler import ir
from abreast.compiler.graphs import reachable
from abreast.compiler.ir import Block, Instruction, Value
from abreast.compiler.lowering.bounds import FAULT
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.targets.host.kept import Kept, live_on_entry
from abreast.compiler.targets.host.opcodes import BARRIER
from abreast.compiler.targets.host.scratch import BASE, Scratch
from abreast.compiler.uniformity import AGREEMENT, Stride, Uniformity

FINISHED, STOPPED = 0, -1
EXPECTED = Value(ir.I64, "%expected")  # the ticket that the group's other gangs returned; `STOPPED` for the first gang
TICKET = Value(ir.I64, "%ticket")  # with which the group came
STATUS = "%status"
RECORD = "@abreast.record"
DECLARATIONS = f"""
declare i64 {AGREEMENT}(i64) convergent nounwind
declare void {RECORD}(ptr, i32, i64, i64, i64, i64) cold nounwind
"""

_MOST_REGIONS, _MOST_GROWTH = 24, 3


@dataclass
class Region:
    tickets: list[int]  # that lead here; each has a barrier's number in its high half, and its fault code in the low
    function: ir.Function
    outcomes: list[int]  # the tickets that it can return


def has_barriers(found: list[Region]) -> bool:
    return len(found) > 1 or len(found[0].tickets) > 1


def split(module: ir.Module, function: ir.Function, scratch: Scratch, strides: dict[str, Stride]) -> list[Region]:
    """Uses up `function`. `strides` are those of its arguments."""
    tickets = _cut(function)
    flow = ir.Flow(function)
    live = live_on_entry(flow) if tickets else {}
    kept = Kept(function, scratch)
    if tickets and scratch.width > 1:
        kept.find_strides(Uniformity(flow, strides), {name: live[name] for name in tickets if name in live})
    starts = {flow.order[0]: FINISHED, **{name: ticket for name, ticket in tickets.items() if name in live}}
    # Regions may overlap, and each has loops of its own. Past a limit, one that can start anywhere compiles sooner.
    shares = [{name: ticket} for name, ticket in starts.items()]
    if (
        len(starts) > _MOST_REGIONS
        or sum(_size(flow, _reach(flow, each, tickets)) for each in shares)
        > _MOST_GROWTH * _size(flow, flow.order) + 500
    ):
        shares = [starts]
    return [_Cutter(module, function, flow, tickets, live, kept).region(each) for each in shares]


def _reach(flow: ir.Flow, starts: Iterable[str], tickets: dict[str, int]) -> Collection[str]:
    """The blocks that can run between these and the next barrier."""
    return reachable(starts, lambda block: (name for name in flow.successors[block] if name not in tickets))


def _size(flow: ir.Flow, names: Iterable[str]) -> int:
    return sum(len(flow.blocks[name].instructions) for name in names)


def _cut(function: ir.Function) -> dict[str, int]:
    """Replaces each barrier by a jump to a new block. Returns the tickets of those blocks."""
    tickets, blocks, tails = dict[str, int](), [], {}
    for original in function.blocks:
        blocks.append(Block(original.name))
        for instruction in original.instructions:
            if instruction.callee == BARRIER:
                name = f"%barrier.{len(tickets) + 1}"
                tickets[name] = len(tickets) + 1 << 32 | (instruction.operands[0].integer or 0)
                blocks[-1].instructions.append(Instruction("br", labels=[name]))
                blocks.append(Block(name))
            else:
                blocks[-1].instructions.append(instruction)
        tails[original.name] = blocks[-1].name
    function.blocks = blocks
    for block in blocks:
        for phi in block.phis:
            phi.labels = [tails[label] for label in phi.labels]
    return tickets


class _Cutter:
    """Makes one region."""

    def __init__(
        self,
        module: ir.Module,
        whole: ir.Function,
        flow: ir.Flow,
        tickets: dict[str, int],
        live: dict[str, dict[str, None]],
        kept: Kept,
    ) -> None:
        self._flow, self._tickets, self._live, self._kept = flow, tickets, live, kept
        arguments = [
            *whole.arguments,
            *(ir.Argument(ir.I64, each.text) for each in (TICKET, EXPECTED)),
            ir.Argument(BASE.type, STATUS),
        ]
        self._function = ir.Function("", ir.I64, arguments)
        self._editor = Editor(module, self._function, "%region")
        self._defined: set[str | None] = set()
        # Every value that enters the region goes through a variable, since a loop in the region may define it anew.
        self._variables: dict[str, Value] = {}
        self._outcomes: dict[int, None] = {}

    def region(self, starts: dict[str, int]) -> Region:
        editor, function, tickets = self._editor, self._function, list(starts.values())
        function.name = f"@abreast.region.{tickets[0] >> 32}"
        names = _reach(self._flow, starts, self._tickets)
        self._defined = {each.name for name in names for each in self._flow.blocks[name].instructions}
        self._dispatch(starts)
        for start in starts:
            self._enter(start)
        for name in names:
            self._copy(self._flow.blocks[name], names)
        self._leave()
        code, detail = editor.value("load i32, ptr %region.code"), editor.value("load i64, ptr %region.detail")
        self._record("%region.faulted", code, detail)
        return Region(tickets, function, list(self._outcomes))

    def _fault(self, block: str, code: Value, detail: Value) -> None:
        """A gang's faults share one long piece of code. For one item, setting a shared call's operands slows loops."""
        if self._kept.scratch.width == 1:
            self._record(block, code, detail)
            return
        self._editor.do(f"store {code}, ptr %region.code")
        self._editor.do(f"store {detail}, ptr %region.detail")
        self._end(block, "br label %region.faulted")

    def _record(self, block: str, code: Value, detail: Value) -> None:
        position = ", ".join(f"i64 %position.{dimension}" for dimension in range(3))
        self._editor.do(f"call void {RECORD}(ptr {STATUS}, {code}, {detail}, {position}) nomerge")
        self._end(block, "unreachable")

    def _end(self, name: str, terminator: str | Instruction) -> None:
        block = Block(name, self._editor.take())
        block.instructions.append(ir.parse_instruction(terminator) if isinstance(terminator, str) else terminator)
        self._function.blocks.append(block)

    def _dispatch(self, starts: dict[str, int]) -> None:
        for name, type in (("ticket", "i64"), ("code", "i32"), ("detail", "i64")):
            self._editor.value(f"alloca {type}", f"%region.{name}")
        for name in dict.fromkeys(name for start in starts for name in self._live.get(start, ())):
            self._variables[name] = self._editor.value(f"alloca {self._kept.definitions[name].type}")
        first, *others = starts
        cases = " ".join(f"i64 {starts[start]}, label {self._entrance(start)}" for start in others)
        self._end(
            "%region.entry",
            f"switch {TICKET}, label {self._entrance(first)} [ {cases} ]"
            if others
            else f"br label {self._entrance(first)}",
        )

    def _entrance(self, start: str) -> str:
        return f"%region.entry.{self._flow.rank[start]}"

    def _enter(self, start: str) -> None:
        editor, kept = self._editor, self._kept
        computed: dict[str | None, Value] = {}
        for name in self._live.get(start, ()):
            type, recipe = kept.definitions[name].type, kept.recipe(name)
            for step in recipe or ():
                if step.name not in computed:
                    operands = [computed.get(each.text, each) for each in step.operands]
                    computed[step.name] = editor.value(str(replace(step, name=None, operands=operands)))
            value = computed[name] if recipe else kept.restore(editor, name, type)
            editor.do(f"store {value}, {self._variables[name]}")
        self._end(self._entrance(start), f"br label {start}")

    def _read(self, value: Value) -> Value:
        variable = self._variables.get(value.text)
        return value if variable is None else self._editor.value(f"load {value.type}, {variable}")

    def _copy(self, block: Block, names: Collection[str]) -> None:
        editor = self._editor
        phis = block.phis
        for phi in phis:
            ways = [(value, label) for value, label in zip(phi.operands, phi.labels, strict=True) if label in names]
            operands = [self._on_edge(value, label) for value, label in ways]
            editor.add(replace(phi, operands=operands, labels=[label for _, label in ways]))
        for phi in phis:
            self._write(phi)
        for instruction in block.instructions[len(phis) : -1]:
            operands = [self._read(operand) for operand in instruction.operands]
            if instruction.callee == FAULT:
                self._fault(block.name, *operands)
                return
            if instruction.callee == "@abreast.faulted":
                code = editor.value(f"load volatile i32, ptr {STATUS}")
                editor.value(f"icmp ne {code}, 0", instruction.value.text)
            else:
                editor.add(replace(instruction, operands=operands))
            self._write(instruction)
        self._finish(block)

    def _write(self, instruction: Instruction) -> None:
        if instruction.name in self._variables:
            self._editor.do(f"store {instruction.value}, {self._variables[instruction.name]}")

    def _on_edge(self, value: Value, source: str) -> Value:
        """What `_finish` calls a value that it reads for a phi of the next block."""
        variable = self._variables.get(value.text)
        return value if variable is None else Value(value.type, f"{variable.text}.{self._flow.rank[source]}")

    def _finish(self, block: Block) -> None:
        editor, last = self._editor, block.terminator
        successors = self._flow.successors[block.name]
        if successors and successors[0] not in self._tickets:
            phis = (phi for name in successors for phi in self._flow.blocks[name].phis)
            for value in dict.fromkeys(phi.operands[phi.labels.index(block.name)] for phi in phis):
                if variable := self._variables.get(value.text):
                    editor.value(f"load {value.type}, {variable}", self._on_edge(value, block.name).text)
            self._end(block.name, replace(last, operands=[self._read(operand) for operand in last.operands]))
            return
        ticket = self._tickets[successors[0]] if successors else FINISHED
        for name in self._live[successors[0]] if successors else ():
            if name in self._defined and self._kept.recipe(name) is None:
                self._kept.save(editor, name, self._read(self._kept.definitions[name].value))
        self._outcomes[ticket] = None
        editor.do(f"store i64 {ticket}, ptr %region.ticket")
        self._end(block.name, "br label %region.exit")

    def _leave(self) -> None:
        """Every item of the group must end the region in the same place."""
        editor, make = self._editor, self._editor.value
        ticket = agreed = make("load i64, ptr %region.ticket")
        if len(self._outcomes) > 1:
            highest = make(f"call i64 {AGREEMENT}({ticket})")
            agreed = make(f"select {make(f'icmp eq {EXPECTED}, {STOPPED}')}, {highest}, {EXPECTED}")
            barrier = make(f"call i64 @llvm.umax.i64({highest}, {agreed})")
            editor.do(f"store {make(f'trunc {barrier} to i32')}, ptr %region.code")
            editor.do("store i64 0, ptr %region.detail")
            together = make(f"icmp eq {ticket}, {agreed.text}")
            self._end("%region.exit", f"br {together}, label %region.return, label %region.faulted")
        self._end("%region.return" if len(self._outcomes) > 1 else "%region.exit", f"ret {agreed}")

"""Translates a kernel's integers and pointers into the graph, on demand. What it does not know becomes `unknown`."""

import re

from abreast.compiler import ir
from abreast.compiler.addresses import calls
from abreast.compiler.addresses.graph import Graph, Loop, Node
from abreast.compiler.addresses.induction import Induction, constant_range
from abreast.compiler.addresses.paths import Paths
from abreast.compiler.sites import ARRAY_SPACES

_DEEPEST = 32  # operations between a value and others already translated
_LONGEST_CHAIN = 16  # of getelementptrs into a struct or a table
_ARITHMETIC = ("add", "sub", "mul", "shl", "lshr", "ashr", "udiv", "sdiv", "urem", "srem", "and", "or", "xor")
_NULL = re.compile(r"null|addrspacecast \(ptr addrspace\(4\) null to ptr addrspace\([12]\)\)")
_RESIZES = ("trunc", "zext", "sext", "ptrtoint", "inttoptr")


class Values:
    """The function's flow must be reducible."""

    def __init__(self, module: ir.Module, function: ir.Function, flow: ir.Flow) -> None:
        self.graph = Graph()
        self.loops: dict[str, Loop] = {}  # by header
        self.paths = Paths(self.graph, flow, self.loops, self.node)
        self.orbits: dict[Node, ir.Value] = {}  # each with its next value
        self._module, self._flow = module, flow
        self._arguments = {argument.name: (index, argument) for index, argument in enumerate(function.arguments)}
        self.definitions = {
            instruction.name: (instruction, block.name)
            for block in function.blocks
            for instruction in block.instructions
            if instruction.name
        }
        self._nodes: dict[tuple[str, int], Node] = {}
        self._tables: dict[tuple[str, int], tuple[int, int] | None] = {}
        self._masks: dict[str, int] = {}
        self._depth = 0
        for index, loop in enumerate(flow.loops):
            self.loops[loop.header] = own = Loop(1 << index)
            self._masks[loop.header] = own.bit | (self._masks[loop.parent.header] if loop.parent else 0)
            own.counter, own.iterates, own.finished = (
                Node(operation, bits, detail=own, loops=self._masks[loop.header])
                for operation, bits in (("counter", 64), ("iterates", 1), ("finished", 1))
            )
        for block in flow.order:
            self.paths.add(block)

    def node(self, value: ir.Value, lane: int = 0) -> Node:
        lane = lane if value.type.kind == "vector" else 0
        if not value.is_local:
            return self._constant(value, lane)
        if node := self._nodes.get((value.text, lane)):
            return node
        bits, block = value.type.scalar.bits, ""
        if value.text in self._arguments:
            index, _ = self._arguments[value.text]
            if value.type.kind == "pointer":
                node = self.graph.make("base", bits, detail=index if value.type.space in ARRAY_SPACES else None)
            else:
                node = self.graph.make("scalar", bits, detail=(index, lane * bits // 8))
        else:
            instruction, block = self.definitions[value.text]
            if self._depth < _DEEPEST:
                self._depth += 1
                is_phi = instruction.opcode == "phi"
                node = self._phi(instruction, block, lane) if is_phi else self._pure(instruction, lane)
                self._depth -= 1
            node = node or self.graph.unknown(bits, self.mask(block), self._table_range(instruction))
        self._nodes[value.text, lane] = node
        return node

    def mask(self, block: str) -> int:
        """The bits of the loops that the block is in."""
        loop = self._flow.loop_of.get(block)
        return self._masks[loop.header] if loop else 0

    def _constant(self, value: ir.Value, lane: int) -> Node:
        bits = value.type.scalar.bits
        if value.elements:
            return self._constant(value.elements[lane], 0)
        number = 0 if value.text == "zeroinitializer" or _NULL.fullmatch(value.text) else value.integer
        if number is not None:
            return self.graph.constant(number & 1 if bits == 1 else number, bits)
        if value.text[0] == "@":
            return self.graph.make("base", bits, detail=None)
        return (value.expression and self._pure(value.expression, lane)) or self.graph.unknown(bits)

    def _pure(self, instruction: ir.Instruction, lane: int) -> Node | None:
        graph, opcode, operands = self.graph, instruction.opcode, instruction.operands
        bits = instruction.type.scalar.bits

        def operand(position: int) -> Node:
            return self.node(operands[position], lane)

        if bits == 1 and opcode in _ARITHMETIC:
            return self._logic(opcode, operand(0), operand(1))
        if opcode == "or" and "disjoint" in instruction.flags:
            return graph.make("add", bits, operand(0), operand(1))
        if opcode in _ARITHMETIC:
            return graph.make(opcode, bits, operand(0), operand(1), detail="nsw" in instruction.flags or None)
        if opcode in _RESIZES:
            return graph.resize(operand(0), bits, signed=opcode == "sext")
        match opcode:
            case "freeze":
                return operand(0)
            case "icmp" if operands[0].type.scalar.bits > 1:
                return graph.compare(instruction.predicate, operand(0), operand(1))
            case "select" if bits == 1:
                return self._logical_select(operand(0), operand(1), operand(2))
            case "select":
                return graph.select(operand(0), operand(1), operand(2))
            case "getelementptr":
                return graph.make("add", bits, operand(0), self.displacement(instruction, lane))
            case "call":
                return calls.translate(graph, instruction, operand)
            case "load":
                return self._struct_field(instruction, lane)
        return self._lane(instruction, lane)

    def _logic(self, opcode: str, left: Node, right: Node) -> Node | None:
        match opcode:
            case "and":
                return self.graph.all([left, right])
            case "or":
                return self.graph.any([left, right])
            case "xor":
                return self._logical_select(right, self.graph.negate(left), left)
        return None

    def _logical_select(self, condition: Node, yes: Node, no: Node) -> Node:
        graph = self.graph
        if condition is graph.true:
            return yes
        if no is graph.false:
            return graph.all([condition, yes])
        return graph.any([condition, no]) if yes is graph.true else graph.select(condition, yes, no)

    def _lane(self, instruction: ir.Instruction, lane: int) -> Node | None:
        operands = instruction.operands
        if instruction.opcode == "shufflevector":
            index = self.node(operands[2], lane)
            if index.operation == "constant":
                side, lane = divmod(index.detail, operands[0].type.count)
                return self.node(operands[side], lane)
        elif instruction.opcode in ("extractelement", "insertelement"):
            position = operands[-1].integer
            if position is not None and 0 <= position < operands[0].type.count:
                if instruction.opcode == "extractelement":
                    return self.node(operands[0], position)
                return self.node(operands[position == lane], lane)
        return None

    def displacement(self, instruction: ir.Instruction, lane: int) -> Node:
        """The bytes that a getelementptr adds."""
        graph, terms = self.graph, []
        indices, fixed = instruction.displacement()
        for operand, scale in indices:
            index = self.node(operand, lane)
            if index.operation == "constant" and index.bits > 1:
                fixed += index.detail * scale
            else:
                terms.append(graph.scaled(graph.resize(index, 64, signed=True), scale))
        total = terms.pop() if terms and not fixed else graph.constant(fixed, 64)
        for term in terms:
            total = graph.make("add", 64, total, term)
        return total

    def _root(self, pointer: ir.Value) -> tuple[str, list[ir.Instruction]]:
        """The name that a pointer is derived from, and the getelementptrs in between."""
        steps: list[ir.Instruction] = []
        while len(steps) < _LONGEST_CHAIN:
            step = self.definitions[pointer.text][0] if pointer.text in self.definitions else pointer.expression
            if step is None or step.opcode != "getelementptr":
                break
            steps.append(step)
            pointer = step.operands[0]
        return pointer.text, steps

    def _struct_field(self, load: ir.Instruction, lane: int) -> Node | None:
        name, steps = self._root(load.operands[0])
        index, argument = self._arguments.get(name, (0, None))
        if argument is None or argument.byval is None or "readonly" not in argument.attributes.split():
            return None
        parts, bits = [self.displacement(step, 0) for step in steps], load.type.scalar.bits
        if bits % 8 or load.type.scalar.kind != "int" or any(part.operation != "constant" for part in parts):
            return None
        offset = sum(part.detail for part in parts) + lane * bits // 8
        inside = 0 <= offset <= argument.byval.size - bits // 8
        return self.graph.make("scalar", bits, detail=(index, offset)) if inside else None

    def _table_range(self, load: ir.Instruction) -> tuple[int, int] | None:
        """The least and the greatest that a load from a table of constant integers can give."""
        if load.opcode != "load" or not (table := self._module.globals.get(self._root(load.operands[0])[0])):
            return None
        if (load.alignment or 0) < load.type.size:  # Through a packed struct, it may straddle two entries.
            return None
        key = table.name, load.type.bits
        if key not in self._tables:
            element = table.type
            while element.kind == "array":
                element = element.element
            numbers = [int(number) for number in re.findall(r"i\d+ (-?\d+)", table.initializer)]
            listed = (
                "constant" in table.flags and element == load.type and len(numbers) * element.size == table.type.size
            )
            self._tables[key] = (min(numbers), max(numbers)) if listed and numbers else None
        return self._tables[key] if load.type.kind == "int" else None

    def _phi(self, phi: ir.Instruction, block: str, lane: int) -> Node | None:
        rank = self._flow.rank
        incoming = {label: value for label, value in zip(phi.labels, phi.operands, strict=True) if label in rank}
        forward = {label: self.node(value, lane) for label, value in incoming.items() if rank[label] < rank[block]}
        start = next(iter(forward.values()))
        if any(node is not start for node in forward.values()):
            start = self.graph.choice([(self.paths.arrival(label, block), node) for label, node in forward.items()])
        following = list(dict.fromkeys(value for label, value in incoming.items() if label not in forward))
        if not following:
            return start
        if start.bits == 1 or phi.type.kind == "vector":
            return None
        loop, graph, bits = self.loops[block], self.graph, start.bits
        # The step may depend on the variable itself, and then it stays an orbit.
        orbit = Node("orbit", bits, (start,), loop, loop.counter.loops, start.vague)
        self._nodes[phi.value.text, 0] = orbit
        step = Induction(self, phi, loop).step(following)
        if step is None or step.amount.loops & loop.bit:
            if step and step.bits == bits and (drift := constant_range(step.amount)):
                loop.drifts[orbit] = drift
            elif len(following) == 1:
                self.orbits[orbit] = following[0]
            return orbit
        node = graph.make("add", bits, start, graph.make("mul", bits, step.amount, loop.counter))
        if step.bits < bits:
            junk = Node("junk", bits, loops=loop.counter.loops)
            node = graph.make("add", bits, node, graph.scaled(junk, 1 << step.bits))
        return node

"""Checks that run with the kernel: of bounds, and of divisors.

An item that fails one calls `abreast.fault` and ends there, before it has done any harm.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from abreast.compiler import ir, sites
from abreast.compiler.lowering import local_memory
from abreast.compiler.lowering.editing import Editor, symbol, tainted
from abreast.compiler.lowering.ids import field
from abreast.compiler.sites import Site
from abreast.compiler.unit import Fault

FAULT = "@abreast.fault"

_REQUIRE = f"""
declare void {FAULT}(i32, i64) noreturn nounwind cold memory(inaccessiblemem: readwrite)
define internal void @abreast.require(i1 %holds, i32 %code, i64 %detail) alwaysinline {{
  br i1 %holds, label %passed, label %failed
passed:
  ret void
failed:
  call void {FAULT}(i32 %code, i64 %detail)
  unreachable
}}"""
_NO_ITEM = (0, 0, 0)
_ZERO = ir.integer(ir.I64, 0)
_HUGE = 1 << 40  # no array has this many elements, and a product with an element's size can't wrap


@dataclass(frozen=True)
class _Extent:
    """Memory that an access may stay within: `span` bytes from `pointer + low`."""

    pointer: ir.Value
    low: str
    span: str
    parameter: int = -1
    variable: str = ""


class Guards:
    def __init__(self, editor: Editor, number: Callable[[Fault], int], found: list[Site]) -> None:
        """`found` are the kernel's sites. `number` gives a fault its code."""
        self._editor = editor
        self._number = number
        self._sites = found
        self._arguments = list(editor.function.arguments)
        self._definitions = editor.function.definitions()
        self._flow = ir.Flow(editor.function)
        self._looped = {each for name in self._flow.loop_of for each in self._flow.blocks[name].instructions}
        self._checks: dict[ir.Instruction, list[tuple[Site, list[_Extent]]]] = defaultdict(list)

    def check_arrays(self, checked: Iterable[int]) -> frozenset[int]:
        """Marks these sites to be checked. Returns the parameters whose bounds that takes."""
        bounded: set[int] = set()
        for site in (self._sites[index] for index in checked):
            bounded |= site.parameters
            extents = [
                _Extent(self._arguments[index].value, field(f"low.{index}"), field(f"span.{index}"), index)
                for index in sorted(site.parameters)
            ]
            if site.foreign:
                tables = self._editor.module.globals.values()
                extents += [_variable_extent(each) for each in tables if each.space == site.pointer.type.space]
            self._checks[site.instruction].append((site, extents))
        return frozenset(bounded)

    def check_own_memory(self) -> None:
        """Marks accesses to local and private memory and to constant tables.

        Reads in a loop are left out unless data decides their address. They are the inner loops of tiled kernels,
        where a check would cost more than the work, and a wrong one damages nothing.
        """
        function = self._editor.function
        loaded = (each.name for each in function.instructions() if each.name and _reads_memory(each))
        from_data = tainted(function, loaded)
        arrays = {(site.instruction, site.operand) for site in self._sites}
        for instruction in function.instructions():
            for site in sites.accesses(instruction):
                inputs = (each.text for each in (site.pointer, site.offset, site.count) if each is not None)
                spared = not site.writing and instruction in self._looped and from_data.isdisjoint(inputs)
                if spared or site.size is None or (instruction, site.operand) in arrays:
                    continue
                extents = [self._own_extent(root) for root in self._roots(site.pointer)]
                if extents and all(extents):
                    self._checks[instruction].append((site, [extent for extent in extents if extent]))

    def insert(self, reports_division: bool) -> None:
        """Adds the marked checks, and makes every integer division safe."""

        def visit(instruction: ir.Instruction) -> None:
            for site, extents in self._checks.get(instruction, ()):
                self._check_bounds(site, extents)
            if instruction.opcode in ("sdiv", "udiv", "srem", "urem"):
                self._guard_division(instruction, reports_division)

        self._editor.rewrite(visit)
        if _REQUIRE in self._editor.support:
            self._editor.rewrite(self._end_waits)

    def _require(self, holds: ir.Value, code: str, detail: ir.Value = _ZERO) -> None:
        self._editor.need(_REQUIRE)
        self._editor.do(f"call void @abreast.require({holds}, {code}, {detail})")

    def _end_waits(self, instruction: ir.Instruction) -> None:
        """A loop may be waiting for an item that has faulted, and so would never end."""
        if instruction in self._looped and any(
            site.reading and (site.volatile or site.atomic in ("xchg", "cmpxchg") or _adds_nothing(site))
            for site in sites.accesses(instruction)
        ):
            self._editor.need("declare i1 @abreast.faulted() nounwind memory(inaccessiblemem: readwrite)")
            faulted = self._editor.value("call i1 @abreast.faulted()")
            self._require(self._editor.value(f"xor {faulted}, true"), "i32 0")

    def _guard_division(self, division: ir.Instruction, reports: bool) -> None:
        make, (dividend, divisor) = self._editor.value, division.operands
        if all(lane.integer not in (None, 0, -1) for lane in divisor.elements or [divisor]):
            return
        type = divisor.type

        def constant(number: int) -> str:
            return f"splat ({type.scalar} {number})" if type.kind == "vector" else str(number)

        unsafe: ir.Value | None = make(f"icmp eq {divisor}, {constant(0)}")
        if reports:
            lanes = make(f"bitcast {unsafe} to i{type.count}")
            code = self._number(Fault("division", self._editor.module.place(division), _NO_ITEM))
            self._require(make(f"icmp eq {lanes}, 0"), f"i32 {code}")
            unsafe = None
        if division.opcode[0] == "s":
            # The least integer over -1 traps on x86. Over 1 it gives what wrapping would.
            least = make(f"icmp eq {dividend}, {constant(-(1 << type.scalar.bits - 1))}")
            overflows = make(f"and {least}, {make(f'icmp eq {divisor}, {constant(-1)}').text}")
            unsafe = overflows if unsafe is None else make(f"or {unsafe}, {overflows.text}")
        if unsafe is not None:
            division.operands[1] = make(f"select {unsafe}, {type} {constant(1)}, {divisor}")

    def _check_bounds(self, site: Site, extents: list[_Extent]) -> None:
        editor, make = self._editor, self._editor.value
        self._roots(site.pointer, distrust=True)
        root, start = self._split(site.pointer)
        if site.offset is not None:
            start = make(f"add {start}, {make(f'mul {editor.widen(site.offset)}, {site.scale}').text}")
        size = self._size(site)
        place = editor.module.place(site.instruction)
        holds = ir.Value(ir.I1, "false") if site.count is None else make(f"icmp eq {site.count}, 0")
        code, detail, nearest = "", start, _ZERO
        for extent in extents:
            offset = start
            if root != extent.pointer:
                here, base = make(f"ptrtoint {root} to i64"), make(f"ptrtoint {extent.pointer} to i64")
                offset = make(f"add {make(f'sub {here}, {base.text}')}, {start.text}")
            past_last = make(f"add i64 {extent.span}, 1")
            room = make(f"call i64 @llvm.usub.sat.i64({past_last}, {size})")
            inside = make(f"icmp ult {make(f'sub {offset}, {extent.low}')}, {room.text}")
            holds = make(f"or {holds}, {inside.text}")
            # Of several arrays that the pointer may come from, the nearest is the one that was meant.
            fault = Fault("bounds", place, _NO_ITEM, extent.parameter, 0, site.writing, extent.variable)
            number, distance = f"i32 {self._number(fault)}", make(f"call i64 @llvm.abs.i64({offset}, i1 false)")
            if code:
                nearer = make(f"icmp ult {distance}, {nearest.text}")
                number = str(make(f"select {nearer}, {number}, {code}"))
                offset = make(f"select {nearer}, {offset}, {detail}")
                distance = make(f"select {nearer}, {distance}, {nearest}")
            code, detail, nearest = number, offset, distance
        self._require(holds, code or f"i32 {self._number(Fault('bounds', place, _NO_ITEM))}", detail)

    def _size(self, site: Site) -> ir.Value:
        """The bytes from an access's first to its last."""
        editor, make = self._editor, self._editor.value
        if site.count is None:
            return ir.integer(ir.I64, site.size or 1)

        def capped(number: ir.Value) -> ir.Value:
            return make(f"call i64 @llvm.umin.i64({editor.widen(number)}, i64 {_HUGE})")

        count = capped(site.count)
        if site.stride is not None and site.pointer.type.space != local_memory.SPACE:
            steps = make(f"call i64 @llvm.umul.fix.sat.i64({make(f'sub {count}, 1')}, {site.stride}, i32 0)")
            count = make(f"add {capped(steps)}, 1")
        return make(f"mul {count}, {site.size}")

    def _split(self, pointer: ir.Value) -> tuple[ir.Value, ir.Value]:
        """A pointer as a root and an offset. Taking a private array's address instead would keep it out of registers."""
        make, offset = self._editor.value, _ZERO
        while (step := self._maker(pointer)) and step.opcode == "getelementptr" and step.element_type:
            type = ir.array_type(0, step.element_type)
            for index in step.operands[1:]:
                if type.kind == "struct":
                    term, type = str(type.offsets[index.integer or 0]), type.member(index.integer or 0)
                else:
                    type = type.element
                    term = make(f"mul {self._editor.widen(index, 'sext')}, {type.size}").text
                offset = make(f"add {offset}, {term}")
            pointer = step.operands[0]
        return pointer, offset

    def _maker(self, value: ir.Value) -> ir.Instruction | None:
        return value.expression or self._definitions.get(value.text)

    def _roots(self, pointer: ir.Value, distrust: bool = False) -> list[ir.Value]:
        """All that a pointer is derived from. To `distrust` is to stop LLVM assuming that it stays in bounds."""
        roots, seen, pending = [], {pointer}, [pointer]
        while pending:
            value = pending.pop()
            step = self._maker(value)
            if step is None or step.opcode not in ("getelementptr", "phi", "select", "freeze"):
                roots.append(value)
                continue
            if distrust and step.opcode == "getelementptr":
                step.flags = []
            fresh = [each for each in dict.fromkeys(step.operands) if each.type.kind == "pointer" and each not in seen]
            seen.update(fresh)
            pending += fresh
        return roots

    def _own_extent(self, root: ir.Value) -> _Extent | None:
        step = self._maker(root)
        if step is not None and step.opcode == "alloca" and step.element_type and not step.operands:
            return _Extent(root, "0", str(step.element_type.size), variable="a private array")
        if variable := self._editor.module.globals.get(root.text):
            return _variable_extent(variable)
        for index, argument in enumerate(self._arguments):
            if argument.name == root.text and argument.byval is not None:
                return _Extent(root, "0", str(argument.byval.size), index)
            if argument.name == root.text and argument.type.space == local_memory.SPACE:
                return _Extent(root, "0", field(f"local_span.{index}"), index)
        return None


def _variable_extent(variable: ir.Global) -> _Extent:
    # Clang puts the function's name and a dot before that of a variable declared in it, and may number it.
    name = re.sub(r"^.*\.", "", re.sub(r"\.\d+$", "", symbol(variable.name)))
    pointer = ir.Value(ir.pointer_type(variable.space), variable.name)
    return _Extent(pointer, "0", str(variable.type.size), variable=name)


def _reads_memory(instruction: ir.Instruction) -> bool:
    return any(site.reading for site in sites.accesses(instruction))


def _adds_nothing(site: Site) -> bool:
    """Whether an atomic is only a way to read, as in `atomic_add(p, 0)`."""
    return bool(site.atomic) and site.instruction.operands[-1].integer == 0

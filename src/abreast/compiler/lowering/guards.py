"""Decides which checks run with the kernel, of bounds and of divisors, and puts them in.

An item that fails one calls `abreast.fault` and ends there, before it has done any harm.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial

from abreast.compiler import ir, sites
from abreast.compiler.lowering import loops
from abreast.compiler.lowering.bounds import ZERO, Bounds, Check, Extent, Term
from abreast.compiler.lowering.derivations import Derivations
from abreast.compiler.lowering.editing import Editor, suffixed, tainted
from abreast.compiler.lowering.ids import field
from abreast.compiler.sites import Site
from abreast.compiler.unit import Fault

_LONGEST_SPLIT = 16  # getelementptrs that a check adds up again, or a long chain would take its square in code


class Guards:
    def __init__(
        self, editor: Editor, number: Callable[[Fault], int], found: list[Site], predicted: bool = False
    ) -> None:
        """`found` are the kernel's sites. `number` gives a fault its code."""
        self._editor = editor
        self._bounds = Bounds(editor, number, predicted)
        self._sites = found
        self._arguments = editor.function.arguments
        self._derivations = Derivations(editor.function)
        flow = ir.Flow(editor.function)
        self._looped = {each for name in flow.loop_of for each in flow.blocks[name].instructions}
        self._checks: dict[ir.Instruction, list[Check]] = defaultdict(list)
        self._checked_steps: set[ir.Instruction] = set()  # those that make the pointers of checks
        self._traced: set[ir.Instruction] = set()  # the steps that make pointers to either of some private arrays

    def check_arrays(self, checked: Iterable[int]) -> frozenset[int]:
        """Marks these sites to be checked. Returns the parameters whose bounds that takes."""
        bounded: set[int] = set()
        for site in (self._sites[index] for index in sorted(checked)):
            bounded |= site.parameters
            extents = [
                Extent(self._arguments[index].value, field(f"low.{index}"), field(f"high.{index}"), index)
                for index in sorted(site.parameters)
            ]
            if site.foreign:
                tables = self._editor.module.globals.values()
                extents += [_variable_extent(each) for each in tables if each.space == site.pointer.type.space]
            self._mark(site, extents)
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
                found = [self._own_extent(root) for root in self._derivations.roots(site.pointer)]
                extents = [extent for extent in found if extent]
                if extents and len(extents) == len(found):
                    self._mark(site, extents)
        self._editor.rewrite(self._trace)

    def hoist(self, read_only: Collection[int]) -> bool:
        """Takes the marked checks out of the loops that allow it, and says whether one of those gathers."""
        steady = {site.instruction for site in self._sites if all(index in read_only for index in site.parameters)}
        return loops.add_fast_versions(self._editor, self._bounds, self._checks, steady)

    def insert(self, reports_division: bool) -> None:
        """Adds the marked checks, and makes every integer division safe."""

        def visit(instruction: ir.Instruction) -> None:
            for check in self._checks.get(instruction, ()):
                self._bounds.check(check)
            if instruction.opcode in ir.DIVISIONS:
                self._guard_division(instruction, reports_division)

        self._editor.rewrite(visit)
        if self._bounds.any_required:
            self._editor.rewrite(partial(self._end_waits, self._editor.function.used()))

    def _mark(self, site: Site, extents: list[Extent]) -> None:
        for step in self._derivations.steps(site.pointer, self._checked_steps):
            step.flags = []  # `inbounds` would let LLVM assume what is to be checked.
            self._checked_steps.add(step)
        root, terms = self._split(site.pointer)
        terms += () if site.offset is None else ((site.offset, site.scale),)
        check = Check(site, root, terms, tuple(extents))
        if root.type.space == ir.PRIVATE and root != extents[0].pointer:
            # To tell which private array a pointer is in would take their addresses, and keep them out of registers.
            largest = max(extents, key=lambda extent: int(extent.high))
            check = Check(site, largest.pointer, (*terms, (self._offset(root), 1)), (largest,), traced=True)
            self._traced.update(self._derivations.steps(root, self._traced))
        self._checks[site.instruction].append(check)

    def _trace(self, step: ir.Instruction) -> None:
        """Computes, beside a pointer, how far into its array it is."""
        if step not in self._traced:
            return
        name = self._offset(step.value).text
        if step.opcode == "getelementptr":
            root, terms = self._split(step.value)
            self._editor.value(f"add {self._bounds.offset(terms)}, {self._offset(root).text}", name)
        else:
            operands = [self._offset(each) if each.type == step.type else each for each in step.operands]
            self._editor.add(ir.Instruction(step.opcode, name, ir.I64, operands, labels=list(step.labels)))

    def _offset(self, pointer: ir.Value) -> ir.Value:
        derived = pointer.is_local and self._derivations.step(pointer)
        return ir.Value(ir.I64, suffixed(pointer.text, ".offset")) if derived else ZERO

    def _end_waits(self, used: Collection[str], instruction: ir.Instruction) -> None:
        """A loop may be waiting for an item that has faulted, and so would never end."""
        if (
            instruction in self._looped
            and instruction.name in used
            and any(map(_may_wait, sites.accesses(instruction)))
        ):
            self._editor.need("declare i1 @abreast.faulted() nounwind memory(inaccessiblemem: readwrite)")
            faulted = self._editor.value("call i1 @abreast.faulted()")
            self._bounds.require(self._editor.value(f"xor {faulted}, true"), ir.integer(ir.I32, 0))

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
            code = self._bounds.code(Fault("division", self._editor.module.place(division), (0, 0, 0)))
            self._bounds.require(make(f"icmp eq {lanes}, 0"), code)
            unsafe = None
        if division.opcode[0] == "s":
            # The least integer over -1 traps on x86. Over 1 it gives what wrapping would.
            least = make(f"icmp eq {dividend}, {constant(-(1 << type.scalar.bits - 1))}")
            overflows = make(f"and {least}, {make(f'icmp eq {divisor}, {constant(-1)}').text}")
            unsafe = overflows if unsafe is None else make(f"or {unsafe}, {overflows.text}")
        if unsafe is not None:
            division.operands[1] = make(f"select {unsafe}, {type} {constant(1)}, {divisor}")

    def _split(self, pointer: ir.Value) -> tuple[ir.Value, tuple[Term, ...]]:
        """An address, as an earlier pointer and the terms of an offset."""
        terms, constant = list[Term](), 0
        for _ in range(_LONGEST_SPLIT):
            step = self._derivations.step(pointer)
            if step is None or step.opcode != "getelementptr":
                break
            indices, fixed = step.displacement()
            pointer, terms, constant = step.operands[0], terms + indices, constant + fixed
        return pointer, (*terms, (ir.integer(ir.I64, constant), 1))

    def _own_extent(self, root: ir.Value) -> Extent | None:
        step = self._derivations.definitions.get(root.text)
        if step is not None and step.opcode == "alloca" and step.element_type and not step.operands:
            return Extent(root, "0", str(step.element_type.size), variable="a private array")
        if variable := self._editor.module.globals.get(root.text):
            return _variable_extent(variable)
        for index, argument in enumerate(self._arguments):
            if argument.name == root.text and argument.byval is not None:
                return Extent(root, "0", str(argument.byval.size), index)
            if argument.name == root.text and argument.type.space == ir.LOCAL:
                return Extent(root, "0", field(f"high.{index}"), index)
        return None


def _variable_extent(variable: ir.Global) -> Extent:
    # Clang puts the function's name and a dot before that of a variable declared in it, and may number it.
    name = re.sub(r"\.\d+$", "", ir.unquote(variable.name[1:])).rpartition(".")[2]
    pointer = ir.Value(ir.pointer_type(variable.space), variable.name)
    return Extent(pointer, "0", str(variable.type.size), variable=name)


def _reads_memory(instruction: ir.Instruction) -> bool:
    return any(site.reading for site in sites.accesses(instruction))


def _may_wait(site: Site) -> bool:
    """Whether an access is a way to see what another item does. Counting is not, but `atomic_add(p, 0)` is."""
    if site.atomic:
        return site.atomic not in ("add", "sub", "inc", "dec") or site.instruction.operands[-1].integer == 0
    return site.reading and site.volatile

"""Small tools for rewriting a function, which every step of lowering uses."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from abreast.compiler import ir, sites
from abreast.compiler.graphs import reachable

_SYNCHRONISING = re.compile(r"barrier|\w*mem_fence|async_\w+|wait_group_events")


class Editor:
    """Makes instructions from text, and puts them where a rewrite asks."""

    def __init__(self, module: ir.Module, function: ir.Function, prefix: str = "%lower") -> None:
        self.module = module
        self.function = function
        self.support: dict[str, None] = {}  # declarations and helpers that the new instructions call
        self._prefix = prefix
        self._made = 0
        self._pending: list[ir.Instruction] = []

    def do(self, text: str) -> None:
        self.add(ir.parse_instruction(text, self.module))

    def unmake(self) -> ir.Instruction:
        """The last instruction made, for the caller to place."""
        return self._pending.pop()

    def add(self, instruction: ir.Instruction) -> None:
        self._pending.append(instruction)

    def take(self) -> list[ir.Instruction]:
        """What has been made, for a caller that builds its own blocks."""
        made, self._pending = self._pending, []
        return made

    def value(self, text: str, name: str = "") -> ir.Value:
        self.do(f"{name or self.name()} = {text}")
        return self._pending[-1].value

    def name(self) -> str:
        self._made += 1
        return f"{self._prefix}.{self._made}"

    def alias(self, name: str | None, value: ir.Value | str) -> None:
        """Gives a value the name of an instruction that is being replaced."""
        if name is not None:
            self.value(f"select i1 true, {value}, {value}", name)

    def need(self, text: str) -> None:
        self.support[text] = None

    def widen(self, value: ir.Value, how: str = "zext") -> ir.Value:
        return value if value.type.bits == 64 else self.value(f"{how} {value} to i64")

    def prepend(self) -> None:
        """Puts what has been made at the start of the function."""
        entry = self.function.blocks[0]
        # An inlined call splits the block, and LLVM keeps in registers only what the entry block allocates.
        entry.instructions = sorted(self.take() + entry.instructions, key=lambda each: each.opcode != "alloca")

    def rewrite(self, visit: Callable[[ir.Instruction], bool | None]) -> None:
        """Puts what `visit` makes before the instruction that it was given, which is dropped if it returns True."""
        for block in self.function.blocks:
            for instruction in block.instructions:
                if not visit(instruction):
                    self.add(instruction)
            block.instructions = self.take()

    def text(self) -> str:
        return "\n".join([str(self.module), *self.support, ""])


def suffixed(name: str, suffix: str) -> str:
    """A new name for a value or a block, which LLVM may have quoted."""
    return f'{name[:-1]}{suffix}"' if name.endswith('"') else name + suffix


def synchronises(instruction: ir.Instruction) -> bool:
    """Whether, through this instruction of a kernel, an item may learn what another has done."""
    if _SYNCHRONISING.fullmatch(sites.builtin_name(instruction.callee)):
        return True
    return any(site.atomic or site.volatile for site in sites.accesses(instruction))


def tainted(function: ir.Function, sources: Iterable[str]) -> set[str]:
    """The names of these values, and of all that are computed from them."""
    users = defaultdict(list)
    for instruction in function.instructions():
        if instruction.name is not None:
            for operand in instruction.operands:
                users[operand.text].append(instruction.name)
    return set(reachable(sources, users.__getitem__))

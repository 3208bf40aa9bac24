"""Modules, functions, blocks, instructions and values, each of which prints as LLVM reads it.

Names keep their sigil (`%x`, `@f`), and so do labels. A value refers to its definition by name alone, so an edit
is a change to a list, and nothing has to be kept in step.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from abreast.compiler.graphs import reachable
from abreast.compiler.ir.metadata import Location, location
from abreast.compiler.ir.types import PRIVATE, VOID, Type, array_type

CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
    | {"ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"}
)
BINARY = frozenset(
    {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"}
    | {"fadd", "fsub", "fmul", "fdiv", "frem"}
)
DIVISIONS = frozenset({"udiv", "sdiv", "urem", "srem"})
DERIVING = frozenset({"getelementptr", "phi", "select", "freeze"})  # the ways to make a pointer from others


@dataclass(frozen=True, slots=True)
class Value:
    """An operand. `str` gives it with its type, and `text` without."""

    type: Type
    text: str  # "%x", "@g", "3", "poison", "<i32 1, i32 2>", "getelementptr (…)"
    elements: "tuple[Value, ...]" = field(default=(), compare=False, repr=False)  # of an aggregate or a splat
    expression: "Instruction | None" = field(default=None, compare=False, repr=False)  # of a constant expression

    def __str__(self) -> str:
        return f"{self.type.text} {self.text}"

    @property
    def is_local(self) -> bool:
        return self.text[0] == "%"

    @property
    def integer(self) -> int | None:
        """An integer constant's value: signed, but 1 for `true`."""
        if self.type.kind != "int":
            return None
        if self.text[0] in "-0123456789":
            return int(self.text)
        return {"true": 1, "false": 0, "zeroinitializer": 0}.get(self.text)


def integer(type: Type, number: int) -> Value:
    return Value(type, str(number))


@dataclass(slots=True, eq=False)
class Instruction:
    """Operands come in the order of the text, so a store's are its value and then its pointer."""

    opcode: str
    name: str | None = None
    type: Type = VOID  # of the result
    operands: list[Value] = field(default_factory=list)  # a switch's: the condition, then each case
    labels: list[str] = field(default_factory=list)  # br: true, false; switch: default, cases; phi: one an operand
    flags: list[str] = field(default_factory=list)  # all words after the opcode: "nsw", "volatile", "spir_func"
    predicate: str = ""  # of a comparison; the operation of an atomicrmw
    element_type: Type | None = None  # of a getelementptr or an alloca
    indices: tuple[int, ...] = ()  # of an extractvalue or an insertvalue
    callee: str = ""  # with its sigil
    attributes: list[str] = field(default_factory=list)  # of a call's arguments; those past its end have none
    signature: str = ""  # the parameters of a variadic callee, such as "(ptr, ...)"
    tail: str = ""  # "tail", "musttail" or "notail"
    suffix: str = ""  # what follows the operands, verbatim: ", align 4", " seq_cst, align 4", " #3"
    metadata: dict[str, str] = field(default_factory=dict)  # such as {"dbg": "!12"}

    @property
    def value(self) -> Value:
        assert self.name is not None
        return Value(self.type, self.name)

    @property
    def alignment(self) -> int | None:
        return _stated_alignment(self.suffix)

    def displacement(self) -> tuple[list[tuple[Value, int]], int]:
        """What a getelementptr adds: each signed index with the bytes that it counts in, and its fields' offsets."""
        assert self.element_type is not None
        type, terms, fixed = array_type(0, self.element_type), [], 0
        for index in self.operands[1:]:
            member = (index.elements[0] if index.elements else index).integer or 0
            if type.kind == "struct":
                fixed += type.offsets[member]
            else:
                terms.append((index, type.element.size))
            type = type.member(member)
        return terms, fixed

    def __str__(self) -> str:
        words = (self.name and f"{self.name} =", self.tail, self.opcode, *self.flags, self.predicate, self._body())
        metadata = "".join(f", !{kind} {node}" for kind, node in self.metadata.items())
        return " ".join(filter(None, words)) + self.suffix + metadata

    def _body(self) -> str:
        opcode, operands = self.opcode, self.operands
        if opcode in BINARY or opcode in ("icmp", "fcmp"):
            return f"{operands[0]}, {operands[1].text}"
        if opcode in CASTS:
            return f"{operands[0]} to {self.type}"
        if opcode == "call":
            attributes = self.attributes + [""] * (len(operands) - len(self.attributes))
            arguments = (_join(str(v.type), a, v.text) for v, a in zip(operands, attributes, strict=False))
            return _join(str(self.type), self.signature, f"{self.callee}({', '.join(arguments)})")
        if opcode == "phi":
            pairs = zip(operands, self.labels, strict=True)
            return f"{self.type} " + ", ".join(f"[ {value.text}, {label} ]" for value, label in pairs)
        if opcode == "switch":
            cases = "".join(f"    {v}, label {label}\n" for v, label in zip(operands[1:], self.labels[1:], strict=True))
            return f"{operands[0]}, label {self.labels[0]} [\n{cases}  ]"
        if opcode == "ret" and not operands:
            return "void"
        first = self.type if opcode == "load" else self.element_type
        parts = [*([first] if first else []), *operands, *(f"label {label}" for label in self.labels), *self.indices]
        return ", ".join(map(str, parts))


@dataclass(slots=True, eq=False)
class Block:
    name: str
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def terminator(self) -> Instruction:
        return self.instructions[-1]

    @property
    def phis(self) -> list[Instruction]:
        return [instruction for instruction in self.instructions if instruction.opcode == "phi"]

    def __str__(self) -> str:
        return f"{self.name[1:]}:\n" + "".join(f"  {instruction}\n" for instruction in self.instructions)


@dataclass(slots=True, eq=False)
class Argument:
    type: Type
    name: str  # empty in a declaration
    attributes: str = ""
    byval: Type | None = None  # also spelt out in `attributes`

    @property
    def value(self) -> Value:
        return Value(self.type, self.name)

    @property
    def alignment(self) -> int | None:
        """Of the pointee."""
        return _stated_alignment(self.attributes)

    def __str__(self) -> str:
        return _join(str(self.type), self.attributes, self.name)


@dataclass(slots=True, eq=False)
class Function:
    """A definition, or with no blocks a declaration."""

    name: str
    type: Type  # of the result
    arguments: list[Argument] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)  # all words before the type: "internal", "spir_kernel"
    suffix: str = ""  # what follows the arguments, verbatim: " local_unnamed_addr #0"
    metadata: dict[str, str] = field(default_factory=dict)
    variadic: bool = False

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def used(self) -> set[str]:
        """The text of every operand."""
        return {operand.text for each in self.instructions() for operand in each.operands}

    def needed_by(self, roots: Iterable[Instruction]) -> Collection[Instruction]:
        """These instructions, and all whose results they use, however indirectly."""
        definitions = self.definitions()
        return reachable(roots, lambda each: filter(None, (definitions.get(value.text) for value in each.operands)))

    def definitions(self) -> dict[str, Instruction]:
        return {instruction.name: instruction for instruction in self.instructions() if instruction.name}

    def substitute(self, values: Mapping[str, Value]) -> None:
        """Replaces every operand that is one of these names. It does not look inside constant expressions."""
        for instruction in self.instructions():
            instruction.operands = [values.get(operand.text, operand) for operand in instruction.operands]

    def __str__(self) -> str:
        arguments = ", ".join([*map(str, self.arguments), *(["..."] if self.variadic else [])])
        head = _join(*self.flags, str(self.type), f"{self.name}({arguments}){self.suffix}")
        metadata = [f"!{kind} {node}" for kind, node in self.metadata.items()]
        if not self.blocks:
            return _join("declare", *metadata, head) + "\n"
        return _join("define", head, *metadata, "{\n") + "\n".join(map(str, self.blocks)) + "}\n"


@dataclass(slots=True, eq=False)
class Global:
    name: str
    type: Type  # of what it holds
    flags: list[str]  # all words before the type, ending in "global" or "constant"
    initializer: str = ""
    suffix: str = ""  # such as ", align 4"

    @property
    def space(self) -> int:
        return next((int(flag[10:-1]) for flag in self.flags if flag.startswith("addrspace(")), PRIVATE)

    @property
    def alignment(self) -> int:
        return _stated_alignment(self.suffix) or self.type.alignment

    def __str__(self) -> str:
        return _join(self.name, "=", *self.flags, str(self.type), self.initializer) + self.suffix


@dataclass(slots=True, eq=False)
class Module:
    header: list[str] = field(default_factory=list)  # the target, type definitions and any other line, verbatim
    types: dict[str, Type] = field(default_factory=dict)  # the named types that the rest uses
    globals: dict[str, Global] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)  # such as {"#0": "{ nounwind }"}
    metadata: dict[str, str] = field(default_factory=dict)  # such as {"!3": "!{i32 1}"}

    def location(self, written: Instruction | Function) -> Location | None:
        return location(self.metadata, written.metadata.get("dbg", ""))

    def place(self, instruction: Instruction) -> str:
        """Where the author wrote the instruction, such as "blur.cl:12". Empty where that is unknown."""
        found = self.location(instruction)
        return f"{found.file.rpartition('/')[2]}:{found.line}" if found else ""

    def __str__(self) -> str:
        lines = [
            *self.header,
            *map(str, self.globals.values()),
            *map(str, self.functions.values()),
            *(f"attributes {name} = {group}" for name, group in self.attributes.items()),
            *(f"{name} = {node}" for name, node in self.metadata.items()),
        ]
        return "\n".join(lines) + "\n"


def _join(*words: str) -> str:
    return " ".join(filter(None, words))


def _stated_alignment(text: str) -> int | None:
    found = re.search(r"\balign (\d+)", text)
    return int(found[1]) if found else None

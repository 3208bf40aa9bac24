"""Reads IR as LLVM prints it: one statement a line. It trusts the text to be valid, and raises ValueError if lost.

Numbered values and labels get names (`%7` becomes `%v7`), since LLVM wants numbers in order and edits upset that.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from abreast.compiler.ir.model import BINARY, CASTS, Argument, Block, Function, Global, Instruction, Module, Value
from abreast.compiler.ir.types import I1, SIMPLE, Type, array_type, int_type, pointer_type, struct_type, vector_type

_TOKEN = re.compile(r'[%@!c]?"[^"]*"|[%@!#]?[-+\w.$]+|;.*|\S')
# A table may have millions of entries, which nobody reads one by one. Only an array's type opens with a digit.
_GLOBAL_TOKEN = re.compile(rf'\[[^\d\[\]"][^\[\]"]*\]|{_TOKEN.pattern}')
_LABEL = re.compile(r'("[^"]*"|[-\w.$]+):')
_TYPE_START = re.compile(r"i\d+$|[%<\[{]|ptr$|target$")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_LITERALS = frozenset({"true", "false", "null", "none", "undef", "poison", "zeroinitializer"})
_EXPRESSIONS = CASTS | BINARY | {"getelementptr", "extractelement", "insertelement", "shufflevector"}
_NO_RESULT = frozenset({"store", "br", "switch", "ret", "unreachable", "fence"})


def parse(text: str, only: str | None = None) -> Module:
    """With `only`, the symbol of a function, all other definitions are left out."""
    module = Module()
    types = _NamedTypes(module.types)
    lines = iter(text.split("\n"))
    for line in lines:
        name, _, rest = line.partition(" = ")
        if not line or line[0] == ";":
            continue
        if line[0] == "!":
            module.metadata[name] = rest
        elif line.startswith("attributes "):
            module.attributes[name.split()[1]] = rest
        elif only and line.startswith("define ") and f" {only}(" not in line:
            next(line for line in lines if line == "}")
        elif line.startswith(("define ", "declare ")):
            function = _function(line, lines, types)
            module.functions[function.name] = function
        elif line[0] == "@" and (variable := _global(line, types)):
            module.globals[variable.name] = variable
        else:
            module.header.append(line)
            if rest.startswith("type "):
                types.bodies[name] = rest.removeprefix("type ")
    return module


def parse_instruction(text: str, module: Module | None = None) -> Instruction:
    """The module is needed only if the text uses its named types."""
    return _Reader(text, _NamedTypes.of(module)).instruction()


def parse_type(text: str, module: Module | None = None) -> Type:
    return _Reader(text, _NamedTypes.of(module)).type()


class _NamedTypes:
    """Resolves named types on first use, since one may use another that is defined after it."""

    def __init__(self, resolved: dict[str, Type]) -> None:
        self.resolved = resolved
        self.bodies: dict[str, str] = {}

    @classmethod
    def of(cls, module: Module | None) -> "_NamedTypes":
        return cls(module.types if module else {})

    def get(self, name: str) -> Type:
        if name not in self.resolved:
            if name not in self.bodies:
                raise ValueError(f"unknown type {name}")
            body = self.bodies[name]
            self.resolved[name] = Type(name) if body == "opaque" else replace(_Reader(body, self).type(), text=name)
        return self.resolved[name]


def _global(line: str, types: _NamedTypes) -> Global | None:
    reader = _Reader(line, types, token=_GLOBAL_TOKEN)
    if "global" not in reader.tokens and "constant" not in reader.tokens:
        return None
    name = reader.take()
    reader.expect("=")
    flags, type = reader.flags(), reader.type()
    start = reader.at
    while reader.peek() not in (",", ""):
        reader.skip()
    return Global(name, type, flags, reader.since(start), reader.rest({}, keep_metadata=True))


def _function(head: str, lines: Iterator[str], types: _NamedTypes) -> Function:
    body = list(iter(lines.__next__, "}")) if head.startswith("define") else []
    prefix, text = "%v", "\n".join([head, *body])
    while re.search(rf"{prefix}\d|^{prefix[1:]}\d", text, re.MULTILINE):
        prefix += "v"
    function = _Reader(head.removesuffix(" {"), types, prefix).function()
    statements = iter(body)
    for line in statements:
        if label := _LABEL.match(line):
            function.blocks.append(Block(prefix + label[1] if label[1].isdigit() else f"%{label[1]}"))
        elif line and line.lstrip()[:1] not in ";#":  # "#" opens a debug record
            if line.lstrip().startswith("switch "):
                parts = [line]
                while "]" not in parts[-1]:
                    parts.append(next(statements))
                line = " ".join(parts)
            if not function.blocks:
                numbered = sum(argument.name.removeprefix(prefix).isdigit() for argument in function.arguments)
                function.blocks.append(Block(f"{prefix}{numbered}"))
            function.blocks[-1].instructions.append(_Reader(line, types, prefix).instruction())
    return function


class _Reader:
    """A cursor over the tokens of one statement."""

    def __init__(self, line: str, types: _NamedTypes, prefix: str = "%v", token: re.Pattern[str] = _TOKEN) -> None:
        self.line, self.types, self.prefix = line, types, prefix
        self.matches = [match for match in token.finditer(line) if match[0][0] != ";"]
        self.tokens = [match[0] for match in self.matches] + ["", ""]
        self.at = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead]

    def take(self) -> str:
        token = self.tokens[self.at]
        if not token:
            raise ValueError(f"IR ends early: {self.line[:200]}")
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ValueError(f"expected {token!r} before {self.peek()!r} in IR: {self.line[:200]}")

    def skip(self) -> None:
        """Passes one token, or a whole bracketed group."""
        if closer := _CLOSERS.get(self.take()):
            while not self.accept(closer):
                self.skip()

    def since(self, start: int) -> str:
        return self.line[self.matches[start].start() : self.matches[self.at - 1].end()] if self.at > start else ""

    def name(self) -> str:
        token = self.take()
        return self.prefix + token[1:] if token[0] == "%" and token[1].isdigit() else token

    def word(self) -> str:
        """A flag or an attribute, with its argument."""
        start, token = self.at, self.take()
        if self.peek() == "(" or token in ("align", "cc"):
            self.skip()
        return self.since(start)

    def at_type(self, ahead: int = 0) -> bool:
        token = self.peek(ahead)
        return token in SIMPLE or _TYPE_START.match(token) is not None

    def flags(self) -> list[str]:
        flags = []
        while not self.at_type():
            flags.append(self.word())
        return flags

    def attributes(self) -> str:
        start = self.at
        while (token := self.peek())[:1].isalpha() and not (
            token in _LITERALS or token in _EXPRESSIONS or token == "splat" or token.startswith('c"')
        ):
            self.word()
        return self.since(start)

    def rest(self, metadata: dict[str, str], keep_metadata: bool = False) -> str:
        """The remaining text, less the metadata attached to it, which goes into `metadata`."""
        start = self.at
        while (token := self.peek()) and (keep_metadata or "!" not in (token[0], token == "," and self.peek(1)[:1])):
            self.at += 1
        text = self.since(start)
        while self.peek():
            self.accept(",")
            kind = self.take()[1:]
            metadata[kind] = self.take()
        return f" {text}" if text and text[0] != "," else text

    def type(self) -> Type:
        token = self.take()
        if token in SIMPLE:
            return SIMPLE[token]
        if token[0] == "i":
            return int_type(int(token[1:]))
        if token == "ptr":
            return pointer_type(int(self.word()[10:-1]) if self.peek() == "addrspace" else 0)
        if token[0] == "%":
            return self.types.get(token)
        if token == "target":
            self.at -= 1
            return Type(self.word(), bits=64)
        packed = token == "<" and self.accept("{")
        if packed or token == "{":
            members = []
            while not self.accept("}"):
                members.append(self.type())
                self.accept(",")
            self.at += packed
            return struct_type(tuple(members), packed)
        count = int(self.take())
        self.expect("x")
        element = self.type()
        self.expect(_CLOSERS[token])
        return vector_type(count, element) if token == "<" else array_type(count, element)

    def operand(self) -> Value:
        return self.value(self.type())

    def value(self, type: Type) -> Value:
        start, token = self.at, self.peek()
        if token[:1] == "%":
            return Value(type, self.name())
        if type.text == "metadata":
            while self.peek() not in (",", ")"):
                self.skip()
            return Value(type, self.since(start))
        self.take()
        if token in _CLOSERS or token == "splat":
            closer = _CLOSERS[self.take() if token == "splat" or (token, self.peek()) == ("<", "{") else token]
            elements = []
            while not self.accept(closer):
                elements.append(self.operand())
                self.accept(",")
            self.at += type.packed
            return Value(type, self.since(start), tuple(elements) * (type.count if token == "splat" else 1))
        if token in _EXPRESSIONS:
            expression = Instruction(token, type=type)
            while not self.accept("("):
                expression.flags.append(self.take())
            if token == "getelementptr":
                expression.element_type = self.type()
            while not self.accept(")"):
                self.accept(",")
                expression.operands.append(self.operand())
                if self.accept("to"):
                    self.type()
            return Value(type, self.since(start), expression=expression)
        return Value(type, token)

    def function(self) -> Function:
        self.take()
        metadata = {}
        while self.peek()[0] == "!":
            kind = self.take()[1:]
            metadata[kind] = self.take()
        flags, type = self.flags(), self.type()
        function = Function(self.take(), type, flags=flags, metadata=metadata)
        self.expect("(")
        while not self.accept(")"):
            if self.accept("..."):
                function.variadic = True
                continue
            type, start, attributes = self.type(), self.at, self.attributes()
            argument = Argument(type, "", attributes)
            if "byval(" in attributes:
                end, self.at = self.at, self.tokens.index("byval", start) + 2
                argument.byval, self.at = self.type(), end
            if self.peek()[0] == "%":
                argument.name = self.name()
            function.arguments.append(argument)
            self.accept(",")
        function.suffix = self.rest(metadata)
        return function

    def instruction(self) -> Instruction:
        name = None
        if self.peek(1) == "=":
            name = self.name()
            self.take()
        tail = self.take() if self.peek() in ("tail", "musttail", "notail") else ""
        instruction = Instruction(self.take(), name, tail=tail)
        if instruction.opcode not in ("unreachable", "fence"):
            instruction.flags = self.flags()
            self._operands(instruction)
        instruction.suffix = self.rest(instruction.metadata)
        return instruction

    def _operands(self, instruction: Instruction) -> None:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode in ("icmp", "fcmp", "atomicrmw"):
            instruction.predicate = instruction.flags.pop()
        if opcode == "call":
            self._call(instruction)
        elif opcode == "phi":
            instruction.type = self.type()
            while self.accept("["):
                operands.append(self.value(instruction.type))
                self.expect(",")
                instruction.labels.append(self.name())
                self.expect("]")
                self.at += self.peek(1) == "["
        elif opcode in CASTS:
            operands.append(self.operand())
            self.expect("to")
            instruction.type = self.type()
        elif opcode in BINARY or opcode in ("icmp", "fcmp"):
            operands.append(self.operand())
            self.expect(",")
            type = operands[0].type
            operands.append(self.value(type))
            instruction.type = type if opcode in BINARY else _like(type, I1)
        elif not (opcode == "ret" and self.accept("void")):
            self._list(instruction)
            if opcode not in _NO_RESULT:
                instruction.type = _result(instruction)

    def _list(self, instruction: Instruction) -> None:
        """Operands, labels and indices between commas, perhaps after a type."""
        if instruction.opcode == "load":
            instruction.type = self.type()
        elif instruction.opcode in ("getelementptr", "alloca"):
            instruction.element_type = self.type()
        else:
            self._item(instruction)
        while self.peek() == "," and (self.at_type(1) or self.peek(1).isdigit()):
            self.take()
            self._item(instruction)
        if instruction.opcode == "switch":
            self.expect("[")
            while not self.accept("]"):
                self._item(instruction)
                self.accept(",")

    def _item(self, instruction: Instruction) -> None:
        if self.accept("label"):
            instruction.labels.append(self.name())
        elif self.peek().isdigit():
            instruction.indices += (int(self.take()),)
        else:
            instruction.operands.append(self.operand())

    def _call(self, instruction: Instruction) -> None:
        instruction.type = self.type()
        start = self.at
        if self.peek() == "(":
            self.skip()
            instruction.signature = self.since(start)
        if self.peek() == "asm":
            start = self.at
            while self.peek() != "(":
                self.take()
            instruction.callee = self.since(start)
        else:
            instruction.callee = self.name()
        self.expect("(")
        while not self.accept(")"):
            type = self.type()
            instruction.attributes.append("" if type.text == "metadata" else self.attributes())
            instruction.operands.append(self.value(type))
            self.accept(",")
        # An assumption's bundles are only hints, and as text they would go stale with the first edit.
        if "[" in self.tokens[self.at :] and instruction.callee == "@llvm.assume":
            while self.peek() != "[":
                self.take()
            self.skip()


def _like(shape: Type, scalar: Type) -> Type:
    return vector_type(shape.count, scalar) if shape.kind == "vector" else scalar


def _result(instruction: Instruction) -> Type:
    types = [operand.type for operand in instruction.operands]
    match instruction.opcode:
        case "load":
            return instruction.type
        case "alloca":
            return pointer_type()
        case "getelementptr":
            return _like(next((type for type in types if type.kind == "vector"), I1), types[0].scalar)
        case "select" | "atomicrmw":
            return types[1]
        case "extractelement":
            return types[0].element
        case "shufflevector":
            return _like(types[2], types[0].element)
        case "cmpxchg":
            return struct_type((types[1], I1))
        case "extractvalue":
            type = types[0]
            for index in instruction.indices:
                type = type.member(index)
            return type
        case "fneg" | "freeze" | "insertelement" | "insertvalue":
            return types[0]
    raise ValueError(f"unsupported IR instruction: {instruction.opcode}")

"""Finds every access of a kernel that may touch one of the call's arrays, and says which.

The analysis and the bounds checks both number accesses by this list, made from the untouched kernel of `Unit.ir`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from abreast.compiler.builtins.overloads import SIGNED, demangle
from abreast.compiler.ir import CONSTANT, GLOBAL, Function, Instruction, Module, Value

ARRAY_SPACES = (GLOBAL, CONSTANT)
_OWN, _ESCAPED = -1, -2  # origins other than a parameter: null or the program's own constant; memory or an integer
_VECTOR_ACCESS = re.compile(r"v(load|store)(a?)(_half)?(\d*)(?:_rt[eznp])?")
_WRITE_SAME_TYPE = ("sincos", "fract", "modf")
_WRITE_INTEGERS = ("frexp", "lgamma_r", "remquo")
_TOUCH_NOTHING = ("prefetch", "printf", "llvm.lifetime.", "llvm.assume", "llvm.ptrmask", "llvm.invariant.")


@dataclass(frozen=True, eq=False)
class Site:
    """An access to `count` elements of `size` bytes, `stride` elements apart, from `pointer + offset * scale`.

    `count`, `stride` and `offset` are unsigned operands. Where None they are 1, 1 and 0.
    """

    instruction: Instruction
    operand: int  # which of the instruction's operands is the pointer
    size: int | None  # None for a call that we do not know, which may touch anything
    reading: bool = False
    writing: bool = False
    count: Value | None = None  # of a memcpy, a memset or an async copy
    stride: Value | None = None  # of a strided async copy
    offset: Value | None = None  # of a vload or a vstore
    scale: int = 0
    padded: bool = False  # a 3-vector, whose fourth lane is in `size` since some devices touch it
    atomic: str = ""  # "add", "xchg", …; "smin", "umin", "smax" and "umax" say how they compare
    index: int = -1
    parameters: frozenset[int] = frozenset()  # those that the pointer may come from
    foreign: bool = False  # whether it may instead be null, one of the program's own constants, or anything at all
    place: str = ""

    @property
    def pointer(self) -> Value:
        return self.instruction.operands[self.operand]

    @property
    def volatile(self) -> bool:
        instruction = self.instruction
        if instruction.callee.startswith("@llvm.mem"):
            return instruction.operands[3].integer != 0
        return instruction.opcode in ("load", "store") and not {"volatile", "atomic"}.isdisjoint(instruction.flags)


def find(function: Function, module: Module | None = None) -> list[Site]:
    """Sites in the order of the text. They have places only if the module is given."""
    origins, escaped = _origins(function)
    sites: list[Site] = []
    for instruction in function.instructions():
        for site in accesses(instruction):
            if site.pointer.type.space not in ARRAY_SPACES:
                continue
            found = origins.get(site.pointer.text, {_OWN})
            parameters = frozenset(origin for origin in found if origin >= 0)
            if _ESCAPED in found:
                parameters |= {index for index in escaped if function.arguments[index].type == site.pointer.type}
            if parameters or _ESCAPED in found:
                place = module.place(instruction) if module else ""
                foreign = min(found) < 0
                sites.append(replace(site, index=len(sites), parameters=parameters, foreign=foreign, place=place))
    return sites


def comparisons(function: Function) -> Iterator[tuple[Instruction, frozenset[int]]]:
    """Where the addresses in several parameters are compared or subtracted, and those parameters."""
    origins, _ = _origins(function)
    for instruction in function.instructions():
        if instruction.opcode in ("ptrtoint", "ptrtoaddr") and instruction.name:
            origins[instruction.name] = origins[instruction.operands[0].text]
    for instruction in function.instructions():
        if instruction.opcode in ("icmp", "sub"):
            left, right = ({each for each in origins[operand.text] if each >= 0} for operand in instruction.operands)
            if left and right and len(left | right) > 1:
                yield instruction, frozenset(left | right)


def builtin_name(callee: str) -> str:
    """Such as "vload4" for "@_Z6vload4mPU3AS1Kf". A name that is not mangled only loses its sigil."""
    mangled = re.match(r"@_Z(\d+)", callee)
    return callee[mangled.end() : mangled.end() + int(mangled[1])] if mangled else callee[1:]


def _origins(function: Function) -> tuple[dict[str, set[int]], set[int]]:
    """Where each pointer may come from; and the parameters whose addresses get into memory or integers."""
    origins: dict[str, set[int]] = defaultdict(set)
    users, leaks = defaultdict(list), []
    for index, argument in enumerate(function.arguments):
        if argument.type.space in ARRAY_SPACES:
            origins[argument.name].add(index)
    for instruction in function.instructions():
        pointers = [operand for operand in instruction.operands if operand.type.scalar.kind == "pointer"]
        if instruction.opcode in ("ptrtoint", "ptrtoaddr", "insertvalue", "insertelement", "addrspacecast"):
            leaks += pointers
        elif instruction.opcode == "store":
            leaks.append(instruction.operands[0])
        if instruction.name is None or instruction.type.scalar.space not in ARRAY_SPACES:
            continue
        if instruction.opcode not in ("getelementptr", "phi", "select", "freeze", "bitcast") and not (
            instruction.callee.startswith("@llvm.ptrmask")
        ):
            origins[instruction.name].add(_ESCAPED)
            continue
        for pointer in pointers:
            if pointer.is_local:
                users[pointer.text].append(instruction.name)
            elif pointer.text not in ("undef", "poison"):
                origins[instruction.name].add(_OWN)
    pending = list(origins)
    while pending:
        source = pending.pop()
        for user in users[source]:
            if not origins[source] <= origins[user]:
                origins[user] |= origins[source]
                pending.append(user)
    return origins, {origin for leak in leaks for origin in origins.get(leak.text, ()) if origin >= 0}


def accesses(instruction: Instruction) -> Iterator[Site]:
    """In any address space, and without the fields that `find` fills in."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode in ("load", "store"):
        loads = opcode == "load"
        type = instruction.type if loads else operands[0].type
        padded = type.kind == "vector" and type.count == 3 and (instruction.alignment or 0) >= type.size
        yield Site(
            instruction, len(operands) - 1, type.size if padded else type.store_size, loads, not loads, padded=padded
        )
    elif opcode in ("atomicrmw", "cmpxchg"):
        operation = {"min": "smin", "max": "smax", "": "cmpxchg"}.get(instruction.predicate, instruction.predicate)
        yield Site(instruction, 0, operands[1].type.store_size, True, True, atomic=operation)
    elif opcode == "call" and any(operand.type.kind == "pointer" for operand in operands):
        yield from _call_accesses(instruction)


def _call_accesses(call: Instruction) -> Iterator[Site]:
    name, operands = builtin_name(call.callee), call.operands
    last, overload = len(operands) - 1, demangle(call.callee[1:])
    if name.startswith(("llvm.memcpy", "llvm.memmove", "llvm.memset")):
        if not name.startswith("llvm.memset"):
            yield Site(call, 1, 1, reading=True, count=operands[2])
        yield Site(call, 0, 1, writing=True, count=operands[2])
    elif access := _VECTOR_ACCESS.fullmatch(name):
        loads, lanes = access[1] == "load", int(access[4] or 1)
        size = 2 if access[3] else (call.type if loads else operands[0].type).scalar.size
        scale = size * (4 if access[2] and lanes == 3 else lanes)
        padded = scale != size * lanes
        yield Site(call, last, scale, loads, not loads, offset=operands[last - 1], scale=scale, padded=padded)
    elif overload and name.startswith(("atomic_", "atom_")):
        pointee, operation = overload.parameters[0], name.partition("_")[2]
        sign = ("s" if pointee.element in SIGNED else "u") if operation in ("min", "max") else ""
        yield Site(call, 0, pointee.size, True, True, atomic=sign + operation)
    elif name in _WRITE_SAME_TYPE or name in _WRITE_INTEGERS:
        type = operands[0].type
        size = type.size if name in _WRITE_SAME_TYPE else type.size // type.scalar.size * 4
        yield Site(call, last, size, writing=True, padded=type.count == 3)
    elif overload and name.startswith("async_work_group_"):
        size, padded = overload.parameters[0].size, overload.parameters[0].width == 3
        stride = operands[3] if "strided" in name else None
        yield Site(call, 1, size, reading=True, count=operands[2], stride=stride, padded=padded)
        yield Site(call, 0, size, writing=True, count=operands[2], stride=stride, padded=padded)
    elif not name.startswith(_TOUCH_NOTHING):
        for position, operand in enumerate(operands):
            if operand.type.kind == "pointer":
                yield Site(call, position, None, True, operand.type.space != CONSTANT)

"""What each instruction with a varying result becomes for a gang, memory access apart.

Anything that is not known here runs lane by lane, so this is about speed and never about what can be run.
"""

import re

from abreast.compiler import ir
from abreast.compiler.ir import Instruction, Type, Value
from abreast.compiler.ir.model import BINARY, CASTS
from abreast.compiler.ir.types import SIMPLE, struct_type
from abreast.compiler.targets.host.aggregates import leaf_types, member_types
from abreast.compiler.targets.host.lanes import Lanes, Leaves
from abreast.compiler.targets.host.writer import zero

# Intrinsics that take vectors, and give in each lane exactly what they give for a scalar.
_ELEMENTWISE = re.compile(
    r"@llvm\.(?P<name>fma|fmuladd|sqrt|fabs|copysign|floor|ceil|trunc|rint|nearbyint|round|roundeven|canonicalize"
    r"|(?:min|max)(?:num|imum|imumnum)|[su](?:min|max|cmp)|ctpop|bswap|bitreverse|fsh[lr]|[su](?:add|sub|shl)\.sat"
    r"|fpto[su]i\.sat|(?P<pair>[su](?:add|sub|mul)\.with\.overflow)|(?P<option>abs|ctlz|cttz|is\.fpclass))(?:\.|$)"
)


def widen(lanes: Lanes, instruction: Instruction) -> Leaves:
    opcode, operands = instruction.opcode, instruction.operands
    types = leaf_types(instruction.type)
    if opcode in ir.DIVISIONS:
        return _divide(lanes, instruction)
    if opcode in ("and", "or", "xor"):
        return [lanes.binary(opcode, *pair) for pair in zip(*map(lanes.leaves, operands), strict=True)]
    if opcode in BINARY and opcode != "frem":
        return [lanes.binary(opcode, *pair) for pair in zip(*map(lanes.operands, operands), strict=True)]
    if opcode in ("icmp", "fcmp"):
        pairs = zip(*map(lanes.operands, operands), strict=True)
        return [lanes.pure(lanes.wide(ir.I1), f"{opcode} {instruction.predicate} {a}, {b.text}") for a, b in pairs]
    if opcode == "bitcast" and operands[0].type.count != instruction.type.count:
        return _regroup(lanes, instruction)
    if opcode in CASTS:
        return [lanes.cast(opcode, leaf, lanes.wide(types[0])) for leaf in lanes.operands(operands[0])]
    if opcode in ("fneg", "freeze"):
        return [lanes.pure(leaf.type, f"{opcode} {leaf}") for leaf in lanes.leaves(operands[0])]
    if opcode == "select":
        return _select(lanes, *operands)
    if opcode == "getelementptr" and instruction.type.kind == "pointer":
        return [_address(lanes, instruction)]
    if opcode in ("extractelement", "insertelement", "shufflevector", "extractvalue", "insertvalue"):
        return _rearrange(lanes, instruction)
    if found := _ELEMENTWISE.match(instruction.callee):
        return _call(lanes, instruction, found)
    return lanes.lane_by_lane(instruction)


def _address(lanes: Lanes, step: Instruction) -> Value:
    """Uniform operands stay scalars, which lets a gather use a base and narrow offsets."""
    operands = (each if lanes.stride(each) == 0 else lanes.operands(each)[0] for each in step.operands)
    return lanes.pure(lanes.wide(step.type), f"getelementptr {step.element_type}, {', '.join(map(str, operands))}")


def _select(lanes: Lanes, condition: Value, chosen: Value, otherwise: Value) -> Leaves:
    pairs = list(zip(lanes.leaves(chosen), lanes.leaves(otherwise), strict=True))
    if condition.type == ir.I1 and lanes.stride(condition) == 0:
        return [lanes.select(condition, *pair) for pair in pairs]
    if chosen.type == ir.I1 and (chosen.text == "true" or otherwise.text == "false"):
        opcode, other = ("or", otherwise) if chosen.text == "true" else ("and", chosen)
        return [lanes.binary(opcode, lanes.leaves(condition)[0], lanes.leaves(other)[0])]
    truths = lanes.operands(condition) * (len(pairs) if condition.type == ir.I1 else 1)
    return [lanes.select(truth, *pair) for truth, pair in zip(truths, pairs, strict=True)]


def _call(lanes: Lanes, call: Instruction, found: re.Match[str]) -> Leaves:
    inputs, options = (call.operands[:1], call.operands[1:]) if found["option"] else (call.operands, [])
    rows = [(*row, *options) for row in zip(*map(lanes.operands, inputs), strict=True)]
    if not found["pair"]:
        return [lanes.intrinsic(lanes.wide(call.type.scalar), found["name"], *row) for row in rows]
    type = struct_type(tuple(lanes.wide(member.scalar) for member in call.type.members))
    results = [lanes.intrinsic(type, found["name"], *row) for row in rows]
    return [lanes.pure(type.members[part], f"extractvalue {each}, {part}") for part in (0, 1) for each in results]


def _rearrange(lanes: Lanes, instruction: Instruction) -> Leaves:
    """Mostly a matter of which leaf goes by which name."""
    whole, *others = instruction.operands
    leaves = lanes.leaves(whole)
    if instruction.opcode == "shufflevector":
        leaves = leaves + lanes.leaves(others[0])
        picks = [each.integer or 0 for each in others[1].elements] or [0] * instruction.type.count
        return [leaves[pick] for pick in picks]
    if instruction.opcode.endswith("value"):
        start, type = 0, whole.type
        for position in instruction.indices:
            start += sum(len(leaf_types(member)) for member in member_types(type)[:position])
            type = type.member(position)
        stop = start + len(leaf_types(type))
        return [*leaves[:start], *lanes.leaves(others[0]), *leaves[stop:]] if others else leaves[start:stop]
    index = others[-1]

    def where(position: int, chosen: Value, otherwise: Value) -> Value:
        if index.integer is not None:
            return chosen if index.integer == position else otherwise
        compared = index if lanes.stride(index) == 0 else lanes.operands(index)[0]
        return lanes.select(lanes.compare("eq", compared, position), chosen, otherwise)

    if instruction.opcode == "insertelement":
        return [where(position, lanes.leaves(others[0])[0], leaf) for position, leaf in enumerate(leaves)]
    picked = leaves[0]
    for position, leaf in enumerate(leaves[1:], 1):
        picked = where(position, leaf, picked)
    return [picked]


def _regroup(lanes: Lanes, cast: Instruction) -> Leaves:
    """A bitcast that splits leaves or joins them."""
    source, target = cast.operands[0].type.scalar, cast.type.scalar
    if max(source.bits, target.bits) % min(source.bits, target.bits):
        return lanes.lane_by_lane(cast)
    old, new = (lanes.wide(ir.int_type(each.bits)) for each in (source, target))
    leaves = [lanes.cast("bitcast", leaf, old) for leaf in lanes.operands(cast.operands[0])]
    if source.bits > target.bits:
        shifts = range(0, source.bits, target.bits)
        results = [lanes.cast("trunc", lanes.binary("lshr", leaf, shift), new) for leaf in leaves for shift in shifts]
    else:
        results = [zero(new)] * cast.type.count
        for position, leaf in enumerate(leaves):
            place, shift = divmod(position * source.bits, target.bits)
            shifted = lanes.binary("shl", lanes.cast("zext", leaf, new), shift)
            results[place] = lanes.binary("or", results[place], shifted) if shift else shifted
    return [lanes.cast("bitcast", leaf, lanes.wide(target)) for leaf in results]


def _divide(lanes: Lanes, division: Instruction) -> Leaves:
    """No vector unit divides integers, and a scalar division could trap in an idle lane."""
    opcode, type, divisor = division.opcode, division.type.scalar, division.operands[1]
    pairs = list(zip(*map(lanes.operands, division.operands), strict=True))
    constants = [each.integer or 0 for each in divisor.elements or [divisor]]
    constant = all(each not in (0, -1) for each in constants)
    if constant and (type.bits <= 32 or all(each.bit_count() == 1 for each in constants)):
        return [lanes.binary(opcode, *pair) for pair in pairs]  # LLVM multiplies or shifts instead.
    if type.bits <= 32:
        return [_divide_as_doubles(lanes, opcode, *pair) for pair in pairs]

    def narrow(dividend: Value, divisor: Value) -> Value:
        short = (lanes.cast("trunc", each, lanes.wide(ir.I32)) for each in (dividend, divisor))
        if constant and all(0 < each < 2**31 for each in constants):
            return lanes.cast("zext", lanes.binary(f"u{opcode[1:]}", *short), dividend.type)
        return lanes.cast("zext", _divide_as_doubles(lanes, f"s{opcode[1:]}", *short), dividend.type)

    # Most 64-bit divisions are of ids and sizes, which are small.
    bits = zero(lanes.wide(type))
    for leaf in (leaf for pair in pairs for leaf in pair):
        bits = lanes.binary("or", bits, leaf)
    small = lanes.holds(lanes.compare("eq", lanes.binary("lshr", bits, 31), 0))
    return lanes.cases(small, lambda: [narrow(*pair) for pair in pairs], lambda: lanes.lane_by_lane(division))


def _divide_as_doubles(lanes: Lanes, opcode: str, dividend: Value, divisor: Value) -> Value:
    """Exact: a quotient of 32-bit integers that is not whole lies further from one than a double's rounding."""
    sign, doubles = opcode[0], lanes.wide(SIMPLE["double"])
    ratio = lanes.binary("fdiv", *(lanes.cast(f"{sign}itofp", each, doubles) for each in (dividend, divisor)))
    quotient = lanes.cast(f"fpto{sign}i", ratio, dividend.type)
    return quotient if opcode.endswith("div") else lanes.binary("sub", dividend, lanes.binary("mul", quotient, divisor))


def is_plain(type: Type) -> bool:
    """Whether a scalar fills exactly the bytes that it takes in memory."""
    return type.kind in ("int", "float", "pointer") and type.bits in (8, 16, 32, 64)

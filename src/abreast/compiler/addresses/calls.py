"""The builtins and intrinsics that addresses are computed with, in terms of the graph's own operations."""

import re
from collections.abc import Callable

from abreast.compiler.addresses.graph import Graph, Node
from abreast.compiler.builtins.overloads import SIGNED, demangle
from abreast.compiler.ir import Instruction
from abreast.compiler.sites import builtin_name

_CONVERSION = re.compile(r"convert_u?(?:char|short|int|long)\d*(?:_rt[eznp])?")
_EXTREMES = ("smin", "smax", "umin", "umax")
_SIZES = ("get_global_size", "get_local_size", "get_global_offset")
_IDS = ("get_global_id", "get_group_id", "get_local_id", "get_num_groups")


def translate(graph: Graph, call: Instruction, operand: Callable[[int], Node]) -> Node | None:
    """One lane of the call's result, given that lane of its operands; None for a function that is not understood."""
    name, bits = builtin_name(call.callee), call.type.scalar.bits
    if any(each.type.scalar.kind != "int" or each.type.scalar.bits == 1 for each in call.operands[:1]):
        return None
    if name.startswith("llvm."):
        return _intrinsic(graph, name.removeprefix("llvm.").rpartition(".")[0], bits, operand)
    if name == "get_work_dim":
        return graph.make("dimensions", bits)
    if name in _SIZES or name in _IDS:
        return _work_item(graph, name, operand(0))
    if (overload := demangle(call.callee[1:])) is None:
        return None
    sign = "s" if overload.parameters[0].element in SIGNED else "u"
    match name:
        case "min" | "max":
            return graph.make(sign + name, bits, operand(0), operand(1))
        case "clamp":
            return graph.make(f"{sign}min", bits, graph.make(f"{sign}max", bits, operand(0), operand(1)), operand(2))
        case "abs":
            return _intrinsic(graph, "abs", bits, operand) if sign == "s" else operand(0)
        case "mul24" | "mad24":
            product = graph.make("mul24", bits, operand(0), operand(1), detail=sign == "s")
            return product if name == "mul24" else graph.make("add", bits, product, operand(2))
        case "clz" | "popcount":
            return _intrinsic(graph, "ctlz" if name == "clz" else "ctpop", bits, operand)
        case "select" if call.type.kind != "vector":
            return graph.select(graph.compare("ne", operand(2), graph.constant(0, bits)), operand(1), operand(0))
    return graph.resize(operand(0), bits, sign == "s") if _CONVERSION.fullmatch(name) else None


def _work_item(graph: Graph, name: str, dimension: Node) -> Node:
    def of(operation: str) -> Node:
        return graph.make(operation, 64, dimension)

    if name in _SIZES:
        return of(name.removeprefix("get_"))
    if name == "get_global_id":
        return graph.make("add", 64, of("item"), of("global_offset"))
    if name == "get_num_groups":
        return graph.make("udiv", 64, of("global_size"), of("local_size"))
    group = graph.make("udiv", 64, of("item"), of("local_size"))
    if name == "get_group_id":
        return group
    return graph.make("sub", 64, of("item"), graph.make("mul", 64, group, of("local_size")))


def _intrinsic(graph: Graph, name: str, bits: int, operand: Callable[[int], Node]) -> Node | None:
    if name in _EXTREMES:
        return graph.make(name, bits, operand(0), operand(1))
    if name in ("ctlz", "cttz", "ctpop"):
        return graph.make(name, bits, operand(0))
    if name == "usub.sat":
        return graph.make("sub", bits, graph.make("umax", bits, operand(0), operand(1)), operand(1))
    if name == "abs":
        zero = graph.constant(0, bits)
        return graph.select(
            graph.compare("slt", operand(0), zero), graph.make("sub", bits, zero, operand(0)), operand(0)
        )
    return None

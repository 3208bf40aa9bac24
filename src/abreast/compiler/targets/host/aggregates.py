"""The members of vectors, arrays and structs, and the text of the instructions that reach one."""

from abreast.compiler.ir import Type, Value


def is_aggregate(type: Type) -> bool:
    return type.kind in ("vector", "array", "struct")


def member_types(type: Type) -> list[Type]:
    return list(type.members) if type.kind == "struct" else [type.element] * type.count


def leaf_types(type: Type) -> list[Type]:
    return [leaf for member in member_types(type) for leaf in leaf_types(member)] if is_aggregate(type) else [type]


def extraction(whole: Value, index: int) -> str:
    return f"extractelement {whole}, i32 {index}" if whole.type.kind == "vector" else f"extractvalue {whole}, {index}"


def insertion(whole: Value, member: Value, index: int) -> str:
    if whole.type.kind == "vector":
        return f"insertelement {whole}, {member}, i32 {index}"
    return f"insertvalue {whole}, {member}, {index}"

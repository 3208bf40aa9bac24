"""A kernel's parameters and how their types lie in memory, from clang's debug information."""

from collections.abc import Iterator
from functools import cache, partial
from math import gcd

from msgspec.structs import replace

from abreast.compiler.diagnostics import Refusal
from abreast.compiler.ir import SPACES, Function, Module, metadata
from abreast.compiler.unit import Layout, Parameter

MAX_FIELDS = 1 << 16  # in one parameter's type, counting those of the structs inside it
_KINDS = {"float": "f", "signed": "i", "signed_char": "i", "unsigned": "u", "unsigned_char": "u", "boolean": "u"}
_Record = dict[str, str]


def parameters(module: Module, kernel: Function) -> tuple[Parameter, ...]:
    nodes, location = module.metadata, module.location(kernel)
    if "dbg" not in kernel.metadata:
        raise Refusal("a kernel must not have the nodebug attribute")
    prototype = metadata.fields(nodes, metadata.fields(nodes, kernel.metadata["dbg"])["type"])
    types = metadata.items(nodes, prototype["types"])[1 : 1 + len(kernel.arguments)]
    names = metadata.items(nodes, kernel.metadata.get("kernel_arg_name", ""))
    found = []
    for index, (argument, name, type) in enumerate(zip(kernel.arguments, names, types, strict=True)):
        name, space, reader = name or f"argument{index}", SPACES[argument.type.space], _Reader(nodes)
        try:
            layout = reader.layout(type if space == "private" else reader.pointee(type))
        except Refusal as refusal:
            raise Refusal(f"the parameter {name} {refusal}", location) from None
        found.append(Parameter(name, space, replace(layout, alignment=argument.alignment or layout.alignment)))
    return tuple(found)


class _Reader:
    def __init__(self, nodes: metadata.Nodes) -> None:
        self._nodes = nodes
        self._fields = 0
        self._record = cache(partial(metadata.fields, nodes))

    def pointee(self, reference: str) -> str:
        while (record := self._record(reference))["tag"] != "DW_TAG_pointer_type":
            reference = record["baseType"]
        return record["baseType"]

    def layout(self, reference: str) -> Layout:
        record = self._record(reference)
        if not record:
            return Layout("void", 1, 1)
        layout = self._unaligned(record)
        if layout.size >= 1 << 31:  # NumPy has no such dtype.
            raise Refusal(f"uses the type {layout.name}, which takes 2 GiB or more")
        return replace(layout, alignment=_bytes(record, "align")) if "align" in record else layout

    def _unaligned(self, record: _Record) -> Layout:
        size = _bytes(record, "size")
        match record.get("tag", "").removeprefix("DW_TAG_"):
            case "":
                return _scalar(record)
            case "typedef":
                return replace(self.layout(record["baseType"]), name=record["name"])
            case "enumeration_type" if "baseType" not in record:
                raise Refusal(f"uses enum {record['name']}, which is declared but never defined")
            case "enumeration_type":
                return replace(self.layout(record["baseType"]), name=f"enum {record.get('name', '')}".strip())
            case "pointer_type":
                return Layout("void *", size, size, "u8")
            case "array_type":
                return self._array(record)
            case "structure_type":
                return self._aggregate("struct", record)
            case "union_type":
                return self._aggregate("union", record)
        return self.layout(record["baseType"])  # a qualifier

    def _array(self, record: _Record) -> Layout:
        layout = self.layout(record["baseType"])
        counts = [max(int(subrange.get("count", 0)), 0) for subrange in self._elements(record)]
        if "DIFlagVector" in record.get("flags", ""):
            size = _bytes(record, "size")
            return Layout(f"{layout.name}{counts[0]}", size, size, layout.element, counts[0])
        for count in reversed(counts):
            base, bracket, inner = layout.name.partition("[")
            layout = Layout(f"{base}[{count}]{bracket}{inner}", layout.size * count, layout.alignment, layout, count)
        return layout

    def _aggregate(self, keyword: str, record: _Record) -> Layout:
        name = f"{keyword} {record.get('name', '')}".strip()
        if "elements" not in record:  # declared only, so as good as void
            return Layout(name, 1, 1)
        fields, size = tuple(self._members(record)), _bytes(record, "size")
        # The record does not say whether it is packed, but its offsets or its size do, wherever that matters.
        packed = any(offset % layout.alignment or size % layout.alignment for _, offset, layout in fields)
        alignment = 1 if packed else max((layout.alignment for _, _, layout in fields), default=1)
        return Layout(name, size, gcd(alignment, size), fields=fields)

    def _members(self, record: _Record) -> Iterator[tuple[str, int, Layout]]:
        for member in self._elements(record):
            self._fields += 1
            if self._fields > MAX_FIELDS:
                raise Refusal(f"has more than the limit of {MAX_FIELDS:,} fields")
            offset, layout = _bytes(member, "offset"), self.layout(member["baseType"])
            if "name" not in member:  # an anonymous struct or union, whose fields count as its parent's
                yield from ((name, offset + inner, type) for name, inner, type in layout.fields)
            elif layout.size:
                yield member["name"], offset, replace(layout, alignment=_bytes(member, "align") or layout.alignment)

    def _elements(self, record: _Record) -> list[_Record]:
        return [self._record(element) for element in metadata.items(self._nodes, record["elements"])]


def _scalar(record: _Record) -> Layout:
    kind, size = _KINDS.get(record.get("encoding", "").removeprefix("DW_ATE_")), _bytes(record, "size")
    if kind is None or size not in (1, 2, 4, 8):
        raise Refusal(f"uses the type {record['name']}, which is not one of OpenCL's")
    return Layout(record["name"].replace("unsigned ", "u"), size, size, f"{kind}{size}")


def _bytes(record: _Record, field: str) -> int:
    return int(record.get(field, 0)) // 8

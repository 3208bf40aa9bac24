"""Reads the metadata that clang attaches to IR: lists, debug records, and where something was written."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from abreast.compiler.ir.names import unquote

Nodes = Mapping[str, str]  # a module's metadata

_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')
_ITEM = re.compile(r'!"[^"]*"|[^,\s][^,]*')


class Location(NamedTuple):
    file: str
    line: int
    column: int  # in bytes from 1; 0 if only the line is known


def fields(nodes: Nodes, reference: str) -> dict[str, str]:
    """The fields of a debug record, with strings unquoted. Empty if there is no such node."""
    return {name: unquote(value) for name, value in _FIELD.findall(nodes.get(reference, ""))}


def items(nodes: Nodes, reference: str) -> list[str]:
    """The items of a list, with strings unquoted and integers without their type."""
    body = nodes.get(reference, "").partition("{")[2][:-1]
    return [unquote(item[1:]) if item.startswith('!"') else item.split()[-1] for item in _ITEM.findall(body)]


def location(nodes: Nodes, reference: str) -> Location | None:
    """Of the instruction or the function that this debug record belongs to."""
    record = fields(nodes, reference)
    # Line 0 marks an instruction merged from several lines: the call that it was inlined at is the best left.
    while record.get("line", "0") == "0" and "inlinedAt" in record:
        record = fields(nodes, record["inlinedAt"])
    file = record.get("file") or fields(nodes, record.get("scope", "")).get("file", "")
    name, line = fields(nodes, file).get("filename"), int(record.get("line", 0))
    return Location(name, line, int(record.get("column", 0))) if name and line else None

"""Reads the metadata that clang attaches to IR: lists, debug records, and where something was written."""

import re
from typing import NamedTuple

from abreast.compiler.ir import Module
from abreast.compiler.ir.model import unescape

_FIELD = re.compile(r'(\w+): ("[^"]*"|[^,)]*)')
_ITEM = re.compile(r'!"[^"]*"|[^,\s][^,]*')


class Location(NamedTuple):
    file: str
    line: int
    column: int  # in bytes from 1; 0 if only the line is known


def fields(module: Module, reference: str) -> dict[str, str]:
    """The fields of a debug record, with strings unquoted. Empty if there is no such node."""
    return {name: unquote(value) for name, value in _FIELD.findall(module.metadata.get(reference, ""))}


def items(module: Module, reference: str) -> list[str]:
    """The items of a list, with strings unquoted and integers without their type."""
    body = module.metadata.get(reference, "").partition("{")[2][:-1]
    return [unquote(item[1:]) if item.startswith('!"') else item.split()[-1] for item in _ITEM.findall(body)]


def location(module: Module, attached: dict[str, str]) -> Location | None:
    """Where the instruction or function with this metadata was written."""
    record = fields(module, attached.get("dbg", ""))
    file = record.get("file") or fields(module, record.get("scope", "")).get("file", "")
    name = fields(module, file).get("filename")
    return Location(name, int(record.get("line", 0)), int(record.get("column", 0))) if name else None


def unquote(text: str) -> str:
    """A string or a symbol's name as the author wrote it. Text without quotes is left alone."""
    return unescape(text[1:-1]).decode(errors="replace") if text.startswith('"') else text

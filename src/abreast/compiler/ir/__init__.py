"""A model of LLVM IR text: parse it, edit it, print it with `str`, and ask about its control flow."""

from abreast.compiler.ir.flow import Dominators, Flow, Loop
from abreast.compiler.ir.metadata import Location
from abreast.compiler.ir.model import DIVISIONS, Argument, Block, Function, Global, Instruction, Module, Value, integer
from abreast.compiler.ir.names import symbol, unescape, unquote
from abreast.compiler.ir.parser import parse, parse_instruction, parse_type
from abreast.compiler.ir.types import (
    CONSTANT,
    GLOBAL,
    I1,
    I8,
    I32,
    I64,
    LOCAL,
    PRIVATE,
    SPACES,
    VOID,
    Type,
    array_type,
    int_type,
    pointer_type,
    vector_type,
)

__all__ = [
    "CONSTANT",
    "DIVISIONS",
    "GLOBAL",
    "I1",
    "I8",
    "I32",
    "I64",
    "LOCAL",
    "PRIVATE",
    "SPACES",
    "VOID",
    "Argument",
    "Block",
    "Dominators",
    "Flow",
    "Function",
    "Global",
    "Instruction",
    "Location",
    "Loop",
    "Module",
    "Type",
    "Value",
    "array_type",
    "int_type",
    "integer",
    "parse",
    "parse_instruction",
    "parse_type",
    "pointer_type",
    "symbol",
    "unescape",
    "unquote",
    "vector_type",
]

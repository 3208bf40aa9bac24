"""A model of LLVM IR text: parse it, edit it, print it with `str`, and ask about its control flow."""

from abreast.compiler.ir.flow import Dominators, Flow, Loop
from abreast.compiler.ir.model import Argument, Block, Function, Global, Instruction, Module, Value, integer
from abreast.compiler.ir.parser import parse, parse_instruction, parse_type
from abreast.compiler.ir.types import I1, I8, I32, I64, VOID, Type, array_type, int_type, pointer_type, vector_type

__all__ = [
    "I1",
    "I8",
    "I32",
    "I64",
    "VOID",
    "Argument",
    "Block",
    "Dominators",
    "Flow",
    "Function",
    "Global",
    "Instruction",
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
    "vector_type",
]

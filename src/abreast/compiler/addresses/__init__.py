"""Boils a kernel down to its accesses: for each, an address and a guard, as expressions over ids and scalars."""

from abreast.compiler.addresses.graph import Guard, Loop, Node, Test
from abreast.compiler.addresses.summary import Access, Summary, summarise

__all__ = ["Access", "Guard", "Loop", "Node", "Summary", "Test", "summarise"]

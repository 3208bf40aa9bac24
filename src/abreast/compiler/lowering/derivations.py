"""Follows a pointer back to those that it is made from."""

from collections.abc import Container, Iterator

from abreast.compiler import ir
from abreast.compiler.graphs import reachable


class Derivations:
    """Of a function as it is now. Chains may be as long as the function, so each is walked only once."""

    def __init__(self, function: ir.Function) -> None:
        self.definitions = function.definitions()
        self._roots: dict[ir.Value, list[ir.Value]] = {}

    def step(self, pointer: ir.Value) -> ir.Instruction | None:
        """What makes the pointer from others. None for a *root*, such as a variable, an argument or a load."""
        maker = pointer.expression or self.definitions.get(pointer.text)
        return maker if maker and maker.opcode in ir.DERIVING else None

    def roots(self, pointer: ir.Value) -> list[ir.Value]:
        found = reachable([pointer], lambda each: self._roots.get(each) or self._inputs(each))
        self._roots[pointer] = [each for each in found if self.step(each) is None]
        return self._roots[pointer]

    def steps(self, pointer: ir.Value, known: Container[ir.Instruction | None]) -> list[ir.Instruction]:
        """Those between the pointer and its roots, as far back as the `known` ones."""
        found = reachable([pointer], lambda each: () if self.step(each) in known else self._inputs(each))
        return [step for each in found if (step := self.step(each))]

    def _inputs(self, pointer: ir.Value) -> Iterator[ir.Value]:
        if step := self.step(pointer):
            yield from (operand for operand in step.operands if operand.type.kind == "pointer")

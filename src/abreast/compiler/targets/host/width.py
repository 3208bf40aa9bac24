"""Judges how many lanes suit a kernel."""

from abreast.compiler import ir


def widest(function: ir.Function, lanes: int) -> int:
    return 2 * lanes if ir.Flow(function).reducible else 1

"""A gang's scratch memory, which holds its private arrays and the values that outlive a barrier."""

from abreast.compiler import ir
from abreast.compiler.frame import round_up
from abreast.compiler.targets.host.gang import LINE_BYTES
from abreast.compiler.targets.host.writer import POINTER

BASE = ir.Value(POINTER, "%gang")
LANE = ir.Value(ir.I32, "%lane")


class Scratch:
    def __init__(self, width: int) -> None:
        self.width = width
        self._end = 0
        self._alignment = 8

    def reserve(self, nbytes: int, alignment: int = 1) -> int:
        """The offset of a new piece. One that a vector could fill does not straddle cache lines."""
        alignment = max(alignment, min(nbytes & -nbytes, LINE_BYTES))
        self._alignment = max(self._alignment, alignment)
        start = round_up(self._end, alignment)
        self._end = start + nbytes
        return start

    @property
    def nbytes(self) -> int:
        return round_up(self._end, self._alignment)

"""Runs the chunk in a repro bundle again, and compares what comes out with what was recorded."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from abreast.geometry import MOST_ROWS, Block, Box
from abreast.plan import audit, regions
from abreast.plan.arrays import Bytes, HostArray
from abreast.plan.call import Call, Value, View
from abreast.plan.sizes import check_sizes
from abreast.pool import Pool
from abreast.program import Kernel, Program
from abreast.runtime import bundle
from abreast.runtime.segments import sparse_bytes


class Comparison(NamedTuple):
    origin: str
    agrees: bool
    differing_bytes: int


class Replay:
    """An opened bundle. Its kernel runs with the user's rights, like any other."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.manifest, self._members = bundle.read(path)

    @property
    def chunk(self) -> bundle.Chunk | None:
        """None unless there is one with its inputs, which can be run."""
        chunk = self.manifest.chunk
        return None if chunk is None or chunk.inputs is None else chunk

    def run(self, pool: Pool) -> list[Comparison]:
        """One comparison for each recorded output."""
        if (chunk := self.chunk) is None:
            return []
        try:
            kernel = self._kernel(chunk)
            call, box = _call(kernel, chunk), Box(chunk.start, chunk.stop, chunk.run, chunk.pitch)
            arrays = [sparse_bytes(nbytes) for nbytes in chunk.array_bytes]
            for index, block, data in self._unpack(chunk.inputs or [], arrays):
                regions.view(arrays[index], block)[...] = data
            recorded = [(outputs.origin, self._unpack(outputs.pieces, arrays)) for outputs in chunk.outputs]
            limits = (*chunk.global_size, 1, 1)
            if not all(start < stop <= limit for start, stop, limit in zip(box.start, box.stop, limits, strict=False)):
                raise ValueError("its chunk lies outside the launch")
            if box.pitch and not (0 < box.run <= box.pitch and box.shape[0] // box.pitch <= MOST_ROWS):
                raise ValueError("its chunk's rows are empty, overlap or are too many")
        except (LookupError, ValueError, TypeError, OSError) as error:
            raise bundle.damaged(self._path, f"its manifest does not fit its contents ({error})") from None
        for solid in box.solids():
            pool._run_box(kernel, call, [HostArray(array) for array in arrays], solid, chunk.check_bounds)
        comparisons = []
        for origin, theirs in recorded:
            mine = [(index, block, regions.view(arrays[index], block)) for index, block, _ in theirs]
            differing = sum(int(np.count_nonzero(a != b)) for (*_, a), (*_, b) in zip(mine, theirs, strict=True))
            comparisons.append(Comparison(origin, audit.agree(kernel.signature, call, mine, theirs, True), differing))
        return comparisons

    def _kernel(self, chunk: bundle.Chunk) -> Kernel:
        if chunk.program.endswith(".cl"):
            return Program(self._members[chunk.program], chunk.options)[chunk.kernel]
        with tempfile.TemporaryDirectory() as directory:
            for suffix in "", ".json":
                Path(directory, f"program.ll{suffix}").write_bytes(self._members[chunk.program + suffix])
            return Program.from_il(Path(directory, "program.ll"))[chunk.kernel]

    def _unpack(self, pieces: list[bundle.Piece], arrays: list[Bytes]) -> list[audit.Output]:
        blocks = []
        for piece in pieces:
            block = Block(piece.offset, piece.width, tuple(piece.axes))
            shape = regions.view(arrays[piece.array], block).shape
            blocks.append((piece.array, block, np.frombuffer(self._members[piece.member], np.uint8).reshape(shape)))
        return blocks


def _call(kernel: Kernel, chunk: bundle.Chunk) -> Call:
    values: list[Value] = []
    for parameter, argument in zip(kernel.parameters, chunk.arguments, strict=True):
        match parameter.space, argument.kind:
            case "private", "value" if len(argument.value) == parameter.layout.size:
                values.append(argument.value)
            case "local", "local":
                values.append(argument.nbytes)
            case "global" | "constant", "array" if (
                argument.offset + argument.nbytes <= chunk.array_bytes[argument.array]
            ):
                values.append(View(argument.array, argument.offset, argument.nbytes))
            case "global" | "constant", "null":
                values.append(None)
            case _:
                raise ValueError(f"the argument for {parameter.name} is wrong")
    sizes = check_sizes(kernel.name, chunk.global_size, chunk.local_size, chunk.global_offset)
    return Call(*sizes, tuple(values), tuple(chunk.array_bytes))

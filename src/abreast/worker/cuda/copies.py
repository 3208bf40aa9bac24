"""Strided copies: by the GPU's copy engines where those are fast, and otherwise by a kernel."""

import struct
from collections.abc import Callable
from math import gcd, prod
from pathlib import Path

from cuda.bindings import driver as cu

from abreast.compiler.unit import Unit, Variant
from abreast.geometry import Box, Grid
from abreast.protocol import Copy, Launch, Pointer
from abreast.worker.cuda.driver import Handle, check
from abreast.worker.cuda.kernel import Kernel

KERNEL_AXES = 4
_NARROW_BYTES = 128  # a copy engine takes about as long over any shorter run
_FEW_RUNS = 4096
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}
_SOURCE = Path(__file__).with_name("copy.cl")


def suits_engine(step: Copy) -> bool:
    return step.width >= _NARROW_BYTES or prod(count for count, _, _ in step.axes) <= _FEW_RUNS


def by_engine(stream: Handle, step: Copy, source: int, target: int) -> None:
    """Takes one axis or two, of the shapes that `Backend.can_copy` describes."""
    *planes, (rows, source_pitch, target_pitch) = step.axes
    copy = cu.CUDA_MEMCPY3D()
    copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    copy.srcDevice, copy.srcPitch, copy.srcHeight = source, source_pitch, rows
    copy.dstDevice, copy.dstPitch, copy.dstHeight = target, target_pitch, rows
    copy.WidthInBytes, copy.Height, copy.Depth = step.width, rows, 1
    for count, source_stride, target_stride in planes:
        copy.Depth, copy.srcHeight, copy.dstHeight = count, source_stride // source_pitch, target_stride // target_pitch
    check(cu.cuMemcpy3DAsync(copy, stream))


class KernelCopier:
    """Takes up to `KERNEL_AXES` axes, with any strides."""

    def __init__(self, load: Callable[[Unit, str, Variant], Kernel]) -> None:
        self._load = load
        self._kernels: dict[int, Kernel] = {}

    def copy(self, stream: Handle, step: Copy, source: int, target: int) -> None:
        counts, source_strides, target_strides = zip(*reversed(step.axes), strict=True)
        word = gcd(max(_WORDS), source, target, step.width, *source_strides, *target_strides)
        size = (step.width // word * prod(counts), 1, 1)
        arguments: list[Pointer | bytes | int | None] = [
            Pointer(0, source, 0, 0),
            Pointer(0, target, 0, 0),
            struct.pack("=Q", step.width // word),
            struct.pack("=i", len(counts)),
            _vector(counts, 1),
            _vector(source_strides, word),
            _vector(target_strides, word),
        ]
        launch = Launch(0, Grid(1, size, (1, 1, 1), (0, 0, 0)), Box((0, 0, 0), size), arguments)
        self._kernel(word).start(stream, launch, {0: 0})

    def _kernel(self, word: int) -> Kernel:
        if word not in self._kernels:
            from abreast.compiler.frontend import compile_source  # Most workers never need the front end.

            unit = compile_source(_SOURCE.read_bytes(), _SOURCE.name, None, [f"-DWORD={_WORDS[word]}"])
            self._kernels[word] = self._load(unit, "copy", Variant(reports_faults=False))
        return self._kernels[word]


def _vector(numbers: tuple[int, ...], unit: int) -> bytes:
    return struct.pack(f"={len(numbers)}q", *(number // unit for number in numbers)).ljust(8 * KERNEL_AXES, b"\0")

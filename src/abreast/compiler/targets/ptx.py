"""PTX for NVIDIA's driver. LLVM is imported only when the cache misses."""

import struct

import msgspec

from abreast.compiler import cache
from abreast.compiler.frame import Convention
from abreast.compiler.unit import Unit, Variant
from abreast.errors import CompileError

DEFAULT_ARCH = "sm_75"
ENTRY = "abreast_item"
OLDEST_DRIVER = 12010  # CUDA 12.1, whose PTX is the first to allow more than 4 KiB of parameters

# A kernel that can fault takes these after its frame: the address of a word in device memory, by which the first
# item to fault claims the record; the address of the record; and a ticket, which no earlier launch has used.
WATCH = struct.Struct("=QQQ")
RECORD = struct.Struct("=QqQQQ")  # code, detail, global id

# The PTX version to write for each architecture. The driver compiles PTX for any GPU at least as new as its target,
# so abreast's own launches use only the first group, which every driver since `OLDEST_DRIVER` reads.
_SETTLED = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90)
_VERSIONS = dict.fromkeys(_SETTLED, 81) | {88: 90, 100: 86, 103: 88, 110: 90, 120: 87, 121: 88}
OLDEST_CAPABILITY = _SETTLED[0]


class Code(msgspec.Struct, frozen=True):
    ptx: bytes
    convention: Convention
    watched: bool  # whether it takes `WATCH`
    registers: int  # that the driver should be offered, if it would use fewer
    takes_turns: bool  # whether a block can stand for several


def build(unit: Unit, name: str, variant: Variant, capability: int) -> Code:
    """`capability` is 90 for a GPU of compute capability 9.0."""
    arch = max(each for each in _SETTLED if each <= capability)

    def make() -> bytes:
        from abreast.compiler.targets import nvptx

        return msgspec.msgpack.encode(nvptx.kernel(unit, name, variant, nvptx.Machine(arch, _VERSIONS[arch])))

    return msgspec.msgpack.decode(cache.cached("ptx", (unit.key, name, variant, arch), make), type=Code)


def export(unit: Unit, arch: str = DEFAULT_ARCH) -> str:
    """Every kernel under its own name, with the source's parameters, to be launched on a plain grid."""
    from abreast.compiler.targets import nvptx

    known = {f"sm_{number}": number for number in sorted(_VERSIONS)}
    number = known.get(arch)
    if number is None:
        raise CompileError(f"{arch!r} is not an architecture of PTX. Choose one of: {', '.join(known)}.")
    return nvptx.program(unit, nvptx.Machine(number, _VERSIONS[number]))

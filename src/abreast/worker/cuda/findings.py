"""What launches leave behind besides their results: fault records, and printf buffers."""

import ctypes
from itertools import count

from cuda.bindings import driver as cu

from abreast.compiler import printf
from abreast.compiler.frame import Convention
from abreast.compiler.targets.ptx import RECORD, WATCH
from abreast.compiler.unit import Fault
from abreast.worker.cuda.driver import Handle, check

Slot = tuple[int, int, memoryview]  # the claim's address, and the record as the GPU and as the host see it

_SLOTS = 4096  # made at a time
_CLAIM_BYTES = 8


class Watches:
    """Records lie in host memory, so that reading one takes no call of the driver."""

    def __init__(self, stream: Handle) -> None:
        self._stream = stream
        self._free: list[Slot] = []
        self._tickets = count(1)
        self._grow()

    def begin(self) -> tuple[Slot, bytes]:
        """A slot for one launch, and the parameters that name it."""
        if not self._free:
            self._grow()
        slot = self._free.pop()
        return slot, WATCH.pack(slot[0], slot[1], next(self._tickets))

    def end(self, slot: Slot, convention: Convention) -> Fault | None:
        code, detail, x, y, z = RECORD.unpack(slot[2])
        self._free.append(slot)
        if not code:
            return None
        slot[2][:] = bytes(RECORD.size)
        return convention.fault_of(code, detail, (x, y, z))

    def _grow(self) -> None:
        nbytes = _SLOTS * RECORD.size
        host = check(cu.cuMemHostAlloc(nbytes, cu.CU_MEMHOSTALLOC_DEVICEMAP))
        ctypes.memset(host, 0, nbytes)
        records, view = int(check(cu.cuMemHostGetDevicePointer(host, 0))), (ctypes.c_char * nbytes).from_address(host)
        claims = int(check(cu.cuMemAlloc(_SLOTS * _CLAIM_BYTES)))
        check(cu.cuMemcpyHtoDAsync(claims, host, _SLOTS * _CLAIM_BYTES, self._stream))
        check(cu.cuStreamSynchronize(self._stream))
        whole = memoryview(view).cast("B")
        self._free += [
            (claims + index * _CLAIM_BYTES, records + start, whole[start : start + RECORD.size])
            for index, start in enumerate(range(0, nbytes, RECORD.size))
        ]


def read_printed(buffer: int, convention: Convention) -> bytes:
    header = _download(buffer, printf.HEADER_BYTES)
    return printf.render(convention.printing, _download(buffer, printf.used_bytes(header)))


def _download(address: int, nbytes: int) -> memoryview:
    content = bytearray(nbytes)
    check(cu.cuMemcpyDtoH(content, address, nbytes))
    return memoryview(content)

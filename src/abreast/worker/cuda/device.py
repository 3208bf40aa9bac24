"""One open GPU. A memory is its address on the GPU, be it a buffer or a segment."""

from collections.abc import Mapping
from typing import get_args

from cuda.bindings import driver as cu

from abreast.compiler import printf
from abreast.compiler.targets import ptx
from abreast.compiler.unit import Fault, Feature, Unit, Variant
from abreast.errors import CompileError
from abreast.protocol import Copy, Device, Launch, Limits
from abreast.worker.backend import Backend, Findings, Refusal, Unavailable, refusing
from abreast.worker.cuda import copies
from abreast.worker.cuda.driver import (
    DriverError,
    Handle,
    Status,
    attribute,
    capability,
    check,
    describe,
    visible_devices,
)
from abreast.worker.cuda.findings import Watches, read_printed
from abreast.worker.cuda.kernel import Kernel

Event = tuple[Handle, bool]  # and whether it is timed

_NOT_READY = Status.CUDA_ERROR_NOT_READY
_KEPT_SHARE = 8  # freed memory is kept for reuse, up to this fraction of the GPU's: other programs may want the rest


def open_device(device: Device, cores: tuple[int, ...]) -> "Gpu":
    handle = visible_devices().get(device.locator)
    if handle is None:
        raise Unavailable("the driver no longer lists it. Check CUDA_VISIBLE_DEVICES, and nvidia-smi.")
    try:
        return Gpu(handle)
    except (DriverError, Refusal) as error:
        raise Unavailable(
            f"it can't be opened ({error}). See in nvidia-smi whether another program holds it."
        ) from None


class Gpu(Backend[int, Kernel, Handle, Event]):
    def __init__(self, device: Handle) -> None:
        check(cu.cuCtxSetCurrent(check(cu.cuDevicePrimaryCtxRetain(device))))
        self._capability = capability(device)
        self._registers = attribute(device, "MAX_REGISTERS_PER_BLOCK")
        self._chores = self.stream()  # never has work that could keep the host waiting
        self._pinned: dict[int, int] = {}  # each segment's address on the host
        self._spare_events: dict[bool, list[Event]] = {False: [], True: []}
        self._watches = Watches(self._chores)
        self._copier = copies.KernelCopier(self.load)
        _, free, total = cu.cuMemGetInfo()
        self._pooled = bool(attribute(device, "MEMORY_POOLS_SUPPORTED"))
        if self._pooled:
            pool, threshold = check(cu.cuDeviceGetDefaultMemPool(device)), cu.cuuint64_t(total // _KEPT_SHARE)
            check(cu.cuMemPoolSetAttribute(pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold))
        x, y, z = (attribute(device, f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ")
        self.limits = Limits(
            memory=free,
            largest_buffer=free,
            local_memory=attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            group_items=attribute(device, "MAX_THREADS_PER_BLOCK"),
            group_shape=(x, y, z),
            width=attribute(device, "MULTIPROCESSOR_COUNT") * attribute(device, "MAX_THREADS_PER_MULTIPROCESSOR"),
            features=frozenset(get_args(Feature)),
            addresses_host=True,
            runs_il=True,
        )

    def map(self, address: int, nbytes: int) -> int:
        result = cu.cuMemHostRegister(address, nbytes, cu.CU_MEMHOSTREGISTER_DEVICEMAP)
        if result[0] in (Status.CUDA_ERROR_INVALID_VALUE, Status.CUDA_ERROR_OPERATING_SYSTEM):
            raise Refusal("memory", f"{nbytes:,} bytes of host memory can't be pinned ({describe(result[0])})")
        check(result)
        memory = int(check(cu.cuMemHostGetDevicePointer(address, 0)))
        self._pinned[memory] = address
        return memory

    def allocate(self, nbytes: int) -> int:
        if not self._pooled:
            return int(check(cu.cuMemAlloc(nbytes)))
        memory = int(check(cu.cuMemAllocAsync(nbytes, self._chores)))
        check(cu.cuStreamSynchronize(self._chores))
        return memory

    def release(self, memory: int) -> None:
        if memory in self._pinned:
            check(cu.cuMemHostUnregister(self._pinned.pop(memory)))
        else:
            check(cu.cuMemFreeAsync(memory, self._chores) if self._pooled else cu.cuMemFree(memory))

    def load(self, unit: Unit, name: str, variant: Variant) -> Kernel:
        with refusing("compile", CompileError):
            code = ptx.build(unit, name, variant, self._capability)
        return Kernel(code, self.limits, self._registers)

    def unload(self, kernel: Kernel) -> None:
        kernel.close()

    def listings(self, kernel: Kernel) -> dict[str, str]:
        return {"kernel.ptx": kernel.code.ptx.decode(), "kernel.cubin.hex": kernel.machine_code().hex("\n", -32)}

    def stream(self) -> Handle:
        return check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def can_copy(self, step: Copy) -> bool:
        return len(step.axes) <= copies.KERNEL_AXES

    def copy(self, stream: Handle, step: Copy, source: int, target: int) -> None:
        source += step.source_offset
        target += step.target_offset
        if not step.axes:
            check(cu.cuMemcpyAsync(target, source, step.width, stream))
        elif super().can_copy(step) and copies.suits_engine(step):
            copies.by_engine(stream, step, source, target)
        else:
            self._copier.copy(stream, step, source, target)

    def launch(self, stream: Handle, kernel: Kernel, step: Launch, memories: Mapping[int, int]) -> Findings | None:
        if not kernel.has_findings:
            kernel.start(stream, step, memories)
            return None
        convention = kernel.code.convention
        buffer = self._printf_buffer(stream) if kernel.prints else 0
        slot, watch = self._watches.begin() if kernel.code.watched else (None, b"")

        def findings() -> tuple[Fault | None, bytes]:
            printed = b""
            if buffer:
                printed = read_printed(buffer, convention)
                self.release(buffer)
            return slot and self._watches.end(slot, convention), printed

        try:
            kernel.start(stream, step, memories, watch, buffer)
        except Refusal:
            check(cu.cuStreamSynchronize(stream))
            findings()
            raise
        return findings

    def _printf_buffer(self, stream: Handle) -> int:
        buffer = self.allocate(printf.BUFFER_BYTES)
        check(cu.cuMemsetD8Async(buffer, 0, printf.HEADER_BYTES, stream))
        return buffer

    def record(self, stream: Handle, timed: bool) -> Event:
        spare = self._spare_events[timed]
        if spare:
            event = spare.pop()
        else:
            flags = cu.CUevent_flags.CU_EVENT_DEFAULT if timed else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING
            event = check(cu.cuEventCreate(flags)), timed
        check(cu.cuEventRecord(event[0], stream))
        return event

    def wait(self, stream: Handle, event: Event) -> None:
        check(cu.cuStreamWaitEvent(stream, event[0], 0))

    def finished(self, event: Event) -> bool:
        (status,) = cu.cuEventQuery(event[0])
        if status and status != _NOT_READY:
            raise DriverError(status)
        return not status

    def seconds(self, start: Event, end: Event) -> float:
        return float(check(cu.cuEventElapsedTime(start[0], end[0]))) / 1000

    def recycle(self, event: Event) -> None:
        self._spare_events[event[1]].append(event)

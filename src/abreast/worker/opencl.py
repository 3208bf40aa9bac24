"""The opencl back end: any vendor's device, through PyOpenCL. `abreast.traps` lists what it works around."""

import ctypes
import fcntl
import os
import struct
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, NamedTuple

os.environ["PYOPENCL_NO_CACHE"] = "1"  # A killed process leaves that cache locked. Drivers have their own.

import pyopencl as cl

from abreast import memfd
from abreast.compiler import ir
from abreast.compiler.sites import builtin_name
from abreast.compiler.targets import opencl as target
from abreast.compiler.unit import Signature, Unit, Variant
from abreast.geometry import Box, Triple
from abreast.protocol import Copy, Device, Launch, Limits, Pointer
from abreast.worker import icd
from abreast.worker.backend import Backend, Fatal, Findings, Refusal, Unavailable
from abreast.worker.opencl_copies import Copier, Event, Segment, Stream

MOST_ITEMS = 1 << 30  # in one call of the driver, since several count in 32 bits
MOST_GROUPS = (MOST_ITEMS, 65535, 65535)
DRAIN_POLL_SECONDS = 1e-3
POCL_SMALL_GRID = 65535  # PoCL compiles one version for launches below this size, and one for the rest.
POCL_STACK_BYTES = 256 << 20  # of each of its threads, which holds the private arrays of a whole group

_POCL = "Portable Computing Language"
_BASE = struct.Struct("=q")
_STATUS = cl.status_code
_NO_MEMORY = (_STATUS.MEM_OBJECT_ALLOCATION_FAILURE, _STATUS.OUT_OF_HOST_MEMORY, _STATUS.INVALID_BUFFER_SIZE)
_BAD_GROUP = (_STATUS.INVALID_WORK_GROUP_SIZE, _STATUS.INVALID_WORK_ITEM_SIZE)
_NVIDIA_ILLEGAL_ACCESS = -9999
_THREAD_ATTRIBUTE_BYTES = 128  # `pthread_attr_t` takes 56 on x86-64, and 64 on AArch64
_libc = ctypes.CDLL(None)


class Build(NamedTuple):
    source: bytes
    program: Any
    entry: Any
    local_bytes: int
    group_items: int


@dataclass
class Kernel:
    unit: Unit
    signature: Signature
    aliased: bool
    builds: dict[bool, Build] = field(default_factory=dict)  # by whether `constant` arguments are passed as global
    shapes: set[tuple[Triple, bool]] = field(default_factory=set)  # those that `prepare` has seen


def open_device(device: Device, cores: tuple[int, ...]) -> "OpenCL":
    allowed = os.sched_getaffinity(0)
    # PoCL starts a thread for every core of the machine. It renamed the setting in version 4.
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "OCLGRIND_NUM_THREADS"):
        os.environ[name] = str(len(allowed))
    os.environ["POCL_AFFINITY"] = "0"
    os.environ["POCL_SIGFPE_HANDLER"] = "1"  # OpenCL lets an integer be divided by zero, and x86 does not.
    warnings.simplefilter("ignore", cl.CompilerWarning)
    try:
        with _thread_stacks(POCL_STACK_BYTES) if _POCL in device.driver else nullcontext():
            backend = OpenCL(cl.Device.from_int_ptr(icd.find(device)), device.kind == "gpu")
    except cl.Error as error:
        raise Unavailable(f"its driver would not open it: {error}") from None
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), allowed)
    return backend


@contextmanager
def _thread_stacks(nbytes: int) -> Iterator[None]:
    """Sets the stack size of the threads that a driver starts meanwhile."""
    usual, wanted = (ctypes.create_string_buffer(_THREAD_ATTRIBUTE_BYTES) for _ in range(2))
    _libc.pthread_getattr_default_np(usual)
    _libc.pthread_getattr_default_np(wanted)
    _libc.pthread_attr_setstacksize(wanted, ctypes.c_size_t(nbytes))
    _libc.pthread_setattr_default_np(wanted)
    try:
        yield
    finally:
        _libc.pthread_setattr_default_np(usual)


class OpenCL(Backend[Any, Kernel, Stream, Event]):
    def __init__(self, device: Any, discrete: bool) -> None:
        self._device, self._discrete = device, discrete
        self._context = cl.Context([device])
        self._service = cl.CommandQueue(self._context)
        # Oclgrind runs a queue inside `clFlush`, and can't run the rotations that its optimiser makes.
        self.blocking = device.platform.name == "Oclgrind"
        self._is_pocl = device.platform.name == _POCL
        self._options = ["-w", "-cl-opt-disable"] if self.blocking else ["-w"]
        self._flush = icd.Loader().api.clFlush  # PyOpenCL's holds the GIL.
        self._copier = Copier(self._context, self._options, self._enqueue)
        self._constant_limits = device.max_constant_buffer_size, device.max_constant_args
        self._streams: list[Stream] = []
        self._one_at_a_time: list[Any] = []
        self._printed = memfd.create("printed")
        # Linux does not lock a memfd's position, so the threads of a driver would write over each other's text.
        fcntl.fcntl(self._printed, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(self._printed, 1)
        self.limits = _limits(device, discrete)

    def map(self, address: int, nbytes: int) -> Segment:
        view = memoryview((ctypes.c_ubyte * nbytes).from_address(address)).cast("B")
        if self._discrete and nbytes <= self.limits.largest_buffer:
            # NVIDIA would wait for running kernels too, inside a call that may hold the GIL.
            self._drain(*self._streams)
            # OpenCL has no call that pins, but drivers pin a buffer that wraps host memory for as long as it is mapped.
            with suppress(cl.Error):  # Copies are then slower, and still right.
                wrapper = cl.Buffer(self._context, cl.mem_flags.USE_HOST_PTR, hostbuf=view)
                unread = cl.map_flags.WRITE_INVALIDATE_REGION  # Else the driver may copy its stale bytes over ours.
                mapping, _ = cl.enqueue_map_buffer(self._service, wrapper, unread, 0, (nbytes,), "u1")
                return Segment(view, (wrapper, mapping))
        return Segment(view)

    def allocate(self, nbytes: int) -> Any:
        try:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            if self._discrete:  # Drivers allocate on first use, and would fail in the middle of some later batch.
                cl.enqueue_migrate_mem_objects(self._service, [buffer], cl.mem_migration_flags.CONTENT_UNDEFINED).wait()
        except cl.Error as error:
            if error.code not in (*_NO_MEMORY, _STATUS.OUT_OF_RESOURCES):
                raise
            raise Refusal("memory", f"can't allocate {nbytes:,} bytes: {error}") from None
        return buffer

    def release(self, memory: Any) -> None:
        if self._discrete:
            self._drain(*self._streams)
        if type(memory) is not Segment:
            memory.release()
        elif memory.pin:
            wrapper, mapping = memory.pin
            mapping.base.release(self._service).wait()
            wrapper.release()
            self._service.finish()

    def load(self, unit: Unit, name: str, variant: Variant) -> Kernel:
        kernel = Kernel(unit, unit.kernels[name], variant.aliased)
        self._build(kernel, False)
        return kernel

    def _build(self, kernel: Kernel, constants_as_globals: bool) -> Build:
        if build := kernel.builds.get(constants_as_globals):
            return build
        unit, device = kernel.unit, self._device
        if unit.text is None:
            raise Refusal("compile", "a program that was loaded from IL has no source for an OpenCL driver to compile")
        source = target.rewrite(
            unit.text, kernel.signature, aliased=kernel.aliased, constants_as_globals=constants_as_globals
        )
        options = [*self._options, "-cl-std=CL1.2", *(each for each in unit.options if not each.startswith("-cl-std"))]
        if self._is_pocl and not self._discrete and _has_conditional_barrier(unit, kernel.signature):
            options.append("-cl-opt-disable")
        try:
            program = cl.Program(self._context, source).build(options)
            entry = cl.Kernel(program, target.ENTRY)
        except cl.Error as error:
            raise Refusal("compile", str(error).split("\n\n", 1)[-1]) from None  # The build log, if there is one.
        info = cl.kernel_work_group_info
        sizes = (entry.get_work_group_info(key, device) for key in (info.LOCAL_MEM_SIZE, info.WORK_GROUP_SIZE))
        build = kernel.builds[constants_as_globals] = Build(source, program, entry, *sizes)
        return build

    def unload(self, kernel: Kernel) -> None:
        kernel.builds.clear()

    def listings(self, kernel: Kernel) -> dict[str, str]:
        build = kernel.builds[False]
        binary = bytes(build.program.binaries[0]).rstrip(b"\0")
        il = {"kernel.ptx": binary.decode(errors="replace")} if self._device.vendor_id == icd.NVIDIA else {}
        return {"kernel.cl": build.source.decode(errors="replace"), **il}

    def stream(self) -> Stream:
        stream = Stream(cl.CommandQueue(self._context, properties=cl.command_queue_properties.PROFILING_ENABLE))
        self._streams.append(stream)
        return stream

    def copy(self, stream: Stream, step: Copy, source: Any, target: Any) -> None:
        try:
            self._copier.copy(stream, step, source, target)
        except cl.Error as error:
            if error.code not in _NO_MEMORY:
                raise
            raise Refusal("memory", str(error)) from None

    def prepare(self, kernel: Kernel, step: Launch) -> bool:
        """PoCL compiles when a shape is first launched, so launch it with every item masked, where there is a mask."""
        if not self._is_pocl or kernel.signature.observes_group:
            return False
        local = self._local_size(kernel, step)
        large = max(_whole_groups(step.box.solids()[0], local)) >= POCL_SMALL_GRID
        if (local, large) in kernel.shapes:
            return False
        kernel.shapes.add((local, large))
        build, nothing = kernel.builds[False], Box((0, 0, 0), (0, 0, 0))
        arguments = [None if isinstance(argument, Pointer) else argument for argument in step.arguments]
        build.entry.set_arg(
            self._set_arguments(build, kernel.signature, arguments, {}), target.frame(step.grid, nothing)
        )
        size = _whole_groups(Box((0, 0, 0), (POCL_SMALL_GRID if large else 1, 1, 1)), local)
        with suppress(cl.Error):  # The launch itself will say what is wrong.
            self._enqueue(self._service, build.entry, size, local).wait()
        return True

    def _enqueue(self, queue: Any, entry: Any, size: tuple[int, ...], local: tuple[int, ...]) -> Any:
        event = cl.enqueue_nd_range_kernel(queue, entry, size, local, wait_for=self._one_at_a_time)
        if self._is_pocl and not self._discrete:  # It may abort when two launches of one kernel overlap.
            self._one_at_a_time = [event]
        return event

    def _local_size(self, kernel: Kernel, step: Launch) -> Triple:
        local, most_shape = step.grid.local_size, self.limits.group_shape
        private = max(kernel.signature.private_bytes, 1)
        room = POCL_STACK_BYTES // 2 // private if self._is_pocl else MOST_ITEMS
        if kernel.signature.observes_group or kernel.signature.required_local_size:
            if prod(local) > room:
                raise Refusal("resources", f"a group holds only {room} items with {private:,} bytes of private arrays")
            return local
        most_items = min(kernel.builds[False].group_items, room)
        x = min(local[0], most_shape[0], most_items)
        y = min(local[1], most_shape[1], most_items // x)
        return x, y, min(local[2], most_shape[2], most_items // (x * y))

    def launch(self, stream: Stream, kernel: Kernel, step: Launch, memories: Mapping[int, Any]) -> Findings | None:
        build = self._build_for(kernel, step, memories)
        last = self._set_arguments(build, kernel.signature, step.arguments, memories)
        local = self._local_size(kernel, step)
        prints = "printf" in kernel.signature.features
        if prints:
            self._take_printed()
        for box in (piece for solid in step.box.solids() for piece in _pieces(solid, local)):
            build.entry.set_arg(last, target.frame(step.grid, box))
            size = _whole_groups(box, local)
            try:
                stream.commands.append(self._enqueue(stream.queue, build.entry, size, local))
            except cl.Error as error:
                # NVIDIA says OUT_OF_RESOURCES both of a group that needs too many registers and after a fatal error.
                if error.code in _BAD_GROUP or (
                    error.code == _STATUS.OUT_OF_RESOURCES and prod(local) > build.group_items
                ):
                    raise Refusal("resources", f"the device can't run this kernel in groups of {local}") from None
                if error.code in _NO_MEMORY:
                    raise Refusal("memory", str(error)) from None
                raise
        if not prints:
            return None
        # Drivers print to the process's one standard output, so a kernel that prints is the only one to run.
        self._drain(stream)
        stream.queue.finish()
        printed = self._take_printed()
        return lambda: (None, printed)

    def _build_for(self, kernel: Kernel, step: Launch, memories: Mapping[int, Any]) -> Build:
        sizes = [
            memories[argument.memory].size
            for parameter, argument in zip(kernel.signature.parameters, step.arguments, strict=True)
            if parameter.space == "constant" and type(argument) is Pointer
        ]
        most_bytes, most_arguments = self._constant_limits
        try:
            return self._build(kernel, sum(sizes) > most_bytes or len(sizes) >= most_arguments)
        except Refusal:
            limits = f"{most_bytes:,} bytes in {most_arguments - 1} arrays"
            raise Refusal("resources", f"its constant arguments are over the device's {limits}") from None

    def _set_arguments(
        self, build: Build, signature: Signature, arguments: Sequence[object], memories: Mapping[int, Any]
    ) -> int:
        """Sets all but the frame, and returns the frame's index."""
        set_arg, hidden, local_bytes = build.entry.set_arg, len(arguments), build.local_bytes
        for index, argument in enumerate(arguments):
            if type(argument) is bytes:
                set_arg(index, argument)
            elif type(argument) is int:
                set_arg(index, cl.LocalMemory(max(argument, 1)))
                local_bytes += argument
            else:
                pointer = argument if type(argument) is Pointer else None
                set_arg(index, pointer and memories[pointer.memory])
                set_arg(hidden, _BASE.pack(pointer.base if pointer else 0))
                hidden += 1
        if local_bytes > self.limits.local_memory:  # PoCL would abort.
            needs = f"{signature.name} needs {local_bytes:,} bytes of local memory"
            raise Refusal("resources", f"{needs}, and the device has {self.limits.local_memory:,}")
        return hidden

    def _drain(self, *streams: Stream) -> None:
        for stream in streams:
            self._flush(ctypes.c_void_p(stream.queue.int_ptr))
            while stream.commands and not _complete(stream.commands[-1]):
                time.sleep(DRAIN_POLL_SECONDS)

    def _take_printed(self) -> bytes:
        _libc.fflush(None)
        with open(self._printed, "r+b", closefd=False) as file:
            file.seek(0)
            printed = file.read()
            file.seek(0)
            file.truncate()
        return printed

    def record(self, stream: Stream, timed: bool) -> Event:
        position, first = stream.finished + len(stream.commands), None
        if position > stream.marked:
            first, stream.last = stream.commands[stream.marked - position], stream.commands[-1]
            stream.marked = position
            self._flush(ctypes.c_void_p(stream.queue.int_ptr))
        return Event(stream, position, first, stream.last)

    def wait(self, stream: Stream, event: Event) -> None:
        if not self.finished(event):
            stream.commands.append(cl.enqueue_barrier(stream.queue, wait_for=[event.last]))

    def finished(self, event: Event) -> bool:
        """Asks of every command, since NVIDIA has no timings for one that it was never asked about."""
        stream = event.stream
        while stream.finished < event.position:
            if not _complete(stream.commands[0]):
                return False
            stream.commands.popleft()
            stream.finished += 1
        return True

    def seconds(self, start: Event, end: Event) -> float:
        if end.first is None:
            return 0.0
        began = max(end.first.profile.queued, start.last.profile.end if start.last else 0)
        return float(max(end.last.profile.end - began, 0)) * 1e-9


def _has_conditional_barrier(unit: Unit, signature: Signature) -> bool:
    """Whether a branch or a loop decides how often one is met. PoCL's optimised code for those is often wrong."""
    if "barriers" not in signature.features:
        return False
    name = ir.symbol(signature.name)
    flow = ir.Flow(ir.parse(unit.ir, only=name).functions[name])
    return any(
        block in flow.loop_of or not flow.post_dominators.dominates(block, flow.order[0])
        for block in flow.order
        if any(builtin_name(each.callee) == "barrier" for each in flow.blocks[block].instructions)
    )


def _complete(command: Any) -> bool:
    try:
        status: int = command.command_execution_status
    except cl.Error as error:
        status = error.code
    if status < 0:
        name = "an illegal memory access" if status == _NVIDIA_ILLEGAL_ACCESS else _STATUS.to_string(status, "error %d")
        raise Fatal(f"the OpenCL driver reported {name}")
    return status == 0


def _limits(device: Any, discrete: bool) -> Limits:
    extensions = set(device.extensions.split())
    features = {"floats", "atomics", "barriers", "printf"}
    if "cl_khr_fp64" in extensions:
        features.add("doubles")
    if {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"} <= extensions:
        features.add("atomics64")
    return Limits(
        memory=device.global_mem_size,
        largest_buffer=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
        group_items=device.max_work_group_size,
        group_shape=tuple(device.max_work_item_sizes[:3]),
        width=device.max_compute_units * (2048 if discrete else 256),
        features=frozenset(features),
        addresses_host=False,
        runs_il=False,
    )


def _whole_groups(box: Box, local: Triple) -> tuple[int, ...]:
    return tuple(-(-items // group) * group for items, group in zip(box.shape, local, strict=True))


def _pieces(box: Box, local: Triple) -> Iterator[Box]:
    """Boxes of whole groups that every driver can launch."""
    steps, room = [], max(MOST_ITEMS // prod(local), 1)
    for items, group, most in zip(box.shape, local, MOST_GROUPS, strict=True):
        groups = max(min(-(-items // group), most, room), 1)
        steps.append(groups * group)
        room //= groups
    for x, y, z in product(*map(range, box.start, box.stop, steps)):
        stop = min(x + steps[0], box.stop[0]), min(y + steps[1], box.stop[1]), min(z + steps[2], box.stop[2])
        yield Box((x, y, z), stop)

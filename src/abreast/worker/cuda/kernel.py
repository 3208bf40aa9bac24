"""One loaded kernel, and its launches."""

import ctypes
from collections.abc import Mapping
from math import inf

from cuda.bindings import driver as cu
from msgspec import structs

from abreast.compiler.frame import Packer, round_up
from abreast.compiler.targets import grids, ptx
from abreast.protocol import Launch, Limits
from abreast.worker.backend import Refusal
from abreast.worker.cuda.driver import Handle, Status, check, describe

_Attribute = cu.CUfunction_attribute
_Option = cu.CUjit_option
_BAD_CODE = (
    Status.CUDA_ERROR_INVALID_PTX,
    Status.CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    Status.CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    Status.CUDA_ERROR_NO_BINARY_FOR_GPU,
    Status.CUDA_ERROR_INVALID_IMAGE,
)
# A launch runs out of memory for private arrays, which it reserves for a full GPU, so a smaller chunk would not help.
_TOO_MUCH = (
    Status.CUDA_ERROR_INVALID_VALUE,
    Status.CUDA_ERROR_OUT_OF_MEMORY,
    Status.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
)
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # CU_LAUNCH_PARAM_…
_LOG_BYTES = 4096
_WAVES_FOR_TURNS = 2  # so that fewer blocks still fill the GPU


class Kernel:
    def __init__(self, code: ptx.Code, limits: Limits, registers: int) -> None:
        """`registers` is the most that the GPU gives one block."""
        self.code = code
        self.prints = code.convention.prints
        self.has_findings = code.watched or self.prints
        self._local_memory, self._registers = limits.local_memory, registers
        self._turns_from = _WAVES_FOR_TURNS * grids.TURNS * limits.width if code.takes_turns else inf
        self._observes_group = code.convention.observes_group
        self._packer = Packer(code.convention)
        self._modules: list[Handle] = []
        self._function = self._load()
        if _ask(self._function, "NUM_REGS") < code.registers:
            self._function = self._load(code.registers)
        self._most_items = _ask(self._function, "MAX_THREADS_PER_BLOCK")
        self._squeezed: dict[int, Handle] = {}
        # The driver takes all parameters as one buffer, which it copies before the launch returns.
        last = code.convention.fields[-1]
        nbytes = self._packer.nbytes + ptx.WATCH.size if code.watched else last.offset + last.size
        self._buffer = ctypes.create_string_buffer(round_up(nbytes, 8))
        self._size = ctypes.c_size_t(nbytes)
        self._extra = (ctypes.c_void_p * 5)(
            _BUFFER_POINTER, ctypes.addressof(self._buffer), _BUFFER_SIZE, ctypes.addressof(self._size), _END
        )
        self._extra_address = ctypes.addressof(self._extra)

    def close(self) -> None:
        for module in self._modules:
            check(cu.cuModuleUnload(module))

    def machine_code(self) -> bytes:
        """The cubin that the driver makes of the PTX, which NVIDIA's `nvdisasm` reads."""
        text, link = self.code.ptx + b"\0", check(cu.cuLinkCreate(0, [], []))
        try:
            check(cu.cuLinkAddData(link, cu.CUjitInputType.CU_JIT_INPUT_PTX, text, len(text), b"kernel", 0, [], []))
            result = cu.cuLinkComplete(link)
            check(result)
            return ctypes.string_at(*result[1:])
        finally:
            cu.cuLinkDestroy(link)

    def start(
        self, stream: Handle, step: Launch, addresses: Mapping[int, int], watch: bytes = b"", printed: int = 0
    ) -> None:
        if step.box.pitch:
            for row in step.box.solids():
                self.start(stream, structs.replace(step, box=row), addresses, watch, printed)
            return
        group = step.grid.local_size if self._observes_group else None
        block, parts = grids.launches(step.box, group, self._turns_from)
        items = block[0] * block[1] * block[2]
        function = self._function if items <= self._most_items else self._squeeze(items)
        for box, grid in parts:
            frame, local_bytes = self._packer.pack(step.grid, box, step.arguments, addresses, printed)
            if local_bytes > self._local_memory:
                raise Refusal(
                    "resources", f"a group needs {local_bytes:,} bytes of local memory, and gets {self._local_memory:,}"
                )
            self._buffer.raw = frame + watch
            result = cu.cuLaunchKernel(function, *grid, *block, local_bytes, stream, 0, self._extra_address)
            if result[0] in _TOO_MUCH:
                private = _ask(function, "LOCAL_SIZE_BYTES")
                needs = f"groups of {block}, with {private:,} bytes of private memory an item"
                raise Refusal("resources", f"the GPU can't run {needs} ({describe(result[0])})")
            check(result)

    def _squeeze(self, items: int) -> Handle:
        """The kernel compiled again with so few registers that a group of this size fits."""
        # Registers are given to four warps at a time, and to a thread in eights.
        registers = self._registers // round_up(items, 128) // 8 * 8
        if registers not in self._squeezed:
            self._squeezed[registers] = self._load(registers)
        return self._squeezed[registers]

    def _load(self, registers: int | None = None) -> Handle:
        log = bytearray(_LOG_BYTES)
        options = {_Option.CU_JIT_ERROR_LOG_BUFFER: log, _Option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES}
        if registers is not None:
            options[_Option.CU_JIT_MAX_REGISTERS] = registers
        result = cu.cuModuleLoadDataEx(self.code.ptx + b"\0", len(options), list(options), list(options.values()))
        if result[0] in _BAD_CODE:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise Refusal("compile", f"the driver refused the kernel ({describe(result[0])})\n{reason}".rstrip())
        self._modules.append(check(result))
        function = check(cu.cuModuleGetFunction(self._modules[-1], ptx.ENTRY.encode()))
        if self._observes_group:  # More than 48 KiB of shared memory has to be asked for.
            opt_in = _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(cu.cuFuncSetAttribute(function, opt_in, self._local_memory))
        return function


def _ask(function: Handle, name: str) -> int:
    return int(check(cu.cuFuncGetAttribute(getattr(_Attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function)))

"""The host's processor, and the loading of code for it. With a warm cache, a worker needs no more of the compiler."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as binding


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: frozenset[str]

    @property
    def lanes(self) -> int:
        """How many 32-bit values fill a vector register."""
        return 16 if self.has_mask_registers else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and not self.has_mask_registers else 32

    @property
    def has_mask_registers(self) -> bool:
        """With them come scatters, and masked access to bytes."""
        return {"avx512f", "avx512bw", "avx512vl", "avx512dq"} <= self.features

    @property
    def has_masked_access(self) -> bool:
        """To values of 32 and 64 bits, gathers included."""
        return "avx2" in self.features

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.triple.startswith("x86")

    @property
    def store_fence(self) -> str:
        """An instruction that orders even the stores that pass the cache by."""
        return "call void @llvm.x86.sse.sfence()" if self.triple.startswith("x86") else "fence seq_cst"

    def target_machine(self) -> Any:
        # LLVM's own substitute for a gather is no faster once it is masked, and is far slower to compile.
        tuning = ["+fast-gather", "-prefer-256-bit"] if self.has_masked_access else []
        features = ",".join([*(f"+{name}" for name in sorted(self.features)), *tuning])
        architecture = "x86-64" if self.triple.startswith("x86_64") else ""  # so that only `features` count
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(architecture, features, opt=2, reloc="pic", codemodel="small")

    @property
    def attributes(self) -> str:
        """For every function that is compiled for it."""
        return f'nounwind "tune-cpu"="{self.name}" "min-legal-vector-width"="512" "probe-stack"="inline-asm"'


@cache
def host() -> Processor:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # Unrolling a loop in part only adds code, once each instruction does the work of a gang. `scalar` asks for it.
    for option in ("-unroll-runtime=false", "-unroll-allow-partial=false", "-disable-loop-idiom-all"):
        binding.set_option("abreast", option)
    features = frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@cache
def target_machine(processor: Processor) -> Any:
    return processor.target_machine()


class Library:
    """Object code, linked into this process for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        _load_support_libraries()
        empty = binding.parse_assembly("")
        # llvmlite's memory manager keeps code and constants within the reach of the small code model.
        self._engine = binding.create_mcjit_compiler(empty, host().target_machine(), use_lmm=True)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))


@cache
def _load_support_libraries() -> None:
    """Code calls libm for some functions, and libgcc for what the processor has no instruction for."""
    for name in ("libm.so.6", "libgcc_s.so.1"):
        binding.load_library_permanently(name)

"""What the host's compiler asks of LLVM."""

from collections.abc import Iterable

import llvmlite.binding as binding

from abreast.compiler.lowering import llvm
from abreast.compiler.targets.host.machine import Processor, target_machine


def optimise(module: llvm.Module, processor: Processor, vectorise: bool = False) -> None:
    options = binding.create_pipeline_tuning_options(2)
    options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = vectorise
    builder = binding.create_pass_builder(target_machine(processor), options)
    builder.getModulePassManager().run(module, builder)


def run(text: str, processor: Processor, names: Iterable[str]) -> llvm.Module:
    parsed, passes = llvm.parse(text), binding.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    passes.run(parsed, binding.create_pass_builder(target_machine(processor), binding.create_pipeline_tuning_options()))
    return parsed


def emit(module: llvm.Module, processor: Processor) -> bytes:
    # The loader sets aside no room for the addresses of the functions that code calls, unless there is other data.
    llvm.link_text(module, "@abreast.room = global i64 1")
    return bytes(target_machine(processor).emit_object(module))

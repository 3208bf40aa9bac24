"""The few things that lowering and the targets ask of LLVM. It can abort, so this never runs in the user's process."""

import re
import weakref
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as binding

from abreast.errors import CompileError

Module = Any
Machine = Any


@cache
def machine(triple: str, processor: str = "", features: str = "") -> Machine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple)
    # In a smaller model LLVM makes tables of pointers relative, and aborts on those in AMD's address spaces.
    model = "large" if triple.startswith("amdgcn") else "default"
    return target.create_target_machine(processor, features, opt=3, reloc="pic", codemodel=model)


def parse(text: str, context: Any = None) -> Module:
    """Modules that are to be linked must share a context."""
    try:
        module = _outlived_by_context(binding.parse_assembly(text, context or binding.create_context()))
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"abreast made invalid IR of this kernel, which is a bug in abreast: {error}") from None
    return module


def _outlived_by_context(module: Module) -> Module:
    """Python frees a cycle in any order, and LLVM crashes if a module's context goes before it."""
    weakref.finalize(module, id, module._context).atexit = False
    return module


def link_bitcode(module: Module, bitcode: bytes) -> None:
    """Takes from a vendor's library only what the module calls."""
    library = _outlived_by_context(binding.parse_bitcode(bitcode, module._context))
    library.triple, library.data_layout = module.triple, module.data_layout
    for function in library.functions:
        if not function.is_declaration and function.linkage == binding.Linkage.external:
            function.linkage = "linkonce_odr"
    module.link_in(library)


def link_text(module: Module, text: str) -> None:
    module.link_in(parse(text, module._context))


def hide_all_but(module: Module, entries: Collection[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in entries and not value.name.startswith("llvm."):
            value.linkage = "internal"


def inline_into(module: Module, entry: str, target: Machine) -> None:
    """Leaves one function, tidied, with its loops as they were."""
    hide_all_but(module, [entry])
    for function in module.functions:
        if not function.is_declaration and function.name != entry:
            function.add_function_attribute("alwaysinline")
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_aggressive_dce_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, binding.create_pass_builder(target, binding.create_pipeline_tuning_options()))


def assemble_for_gpu(module: Module, entries: Collection[str], target: Machine) -> str:
    hide_all_but(module, entries)
    options = binding.create_pipeline_tuning_options(3)
    options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = False
    builder = binding.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return str(target.emit_assembly(module))


def undefined(module: Module) -> list[str]:
    """The functions that the module calls and nothing defines."""
    return [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]


def substitute(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces pieces of IR, but never within a string or a name."""
    pieces = "|".join(map(re.escape, replacements))
    return re.sub(rf'(?<![\w.$%@])(?:{pieces})(?![\w.$])|"[^"]*"', lambda m: replacements.get(m[0], m[0]), text)

"""OpenCL C's builtin functions, for the targets that abreast compiles itself.

The library is OpenCL C: templates in `portable/`, over a target's own versions (`cpu/`, `cuda/`) and
its vendor's math. Only the overloads that a kernel calls are ever written out and compiled.
Work-item functions, barriers, fences and printf belong to the targets.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from abreast.compiler import cache, clang
from abreast.compiler.builtins import source
from abreast.compiler.builtins.overloads import Overload, Type, demangle

__all__ = ["Overload", "Target", "Type", "demangle", "library", "supports"]

Target = Literal["cpu", "cuda", "amdgcn"]

_RELAXING = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations"}
_OPTIONS = (
    "-cl-ext=+cl_khr_fp16",
    "-O1",
    "-emit-llvm",
    "-w",
    "-discard-value-names",
    "-relaxed-aliasing",  # kernels pun types, and so get no type-based alias information either
    "-fno-convergent-functions",
    "-fno-builtin",
)


@lru_cache(maxsize=4096)
def supports(symbol: str) -> bool:
    """Whether `library` can define this mangled symbol. The answer is the same for every target."""
    overload = demangle(symbol)
    return overload is not None and source.resolve(overload, source.catalogue("cpu")) is not None


def library(symbols: Iterable[str], target: Target, options: Iterable[str] = ()) -> str:
    """spir64 IR that defines these mangled symbols, each whole and `alwaysinline`.

    It calls LLVM intrinsics, the target's math library, `get_local_id`, `get_local_size` and `barrier`.
    `options` are the program's `-cl-…` options, some of which trade accuracy for speed.
    """
    wanted, relaxed = sorted(set(symbols)), not _RELAXING.isdisjoint(options)

    def make() -> bytes:
        return clang.run([*clang.DIALECT, *_OPTIONS], source.write(wanted, target, relaxed).encode())

    # spir_func means nothing to a target, and calling a vendor's function with it is undefined.
    return cache.cached("builtins", (target, relaxed, wanted), make).decode().replace(" spir_func ", " ")

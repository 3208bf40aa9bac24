"""Programs and their kernels, as users hold them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from abreast.compiler import files, frontend
from abreast.compiler.options import Given
from abreast.compiler.preprocess import MAX_SOURCE_BYTES
from abreast.compiler.unit import Parameter, Unit
from abreast.errors import ArgumentError, CompileError

if TYPE_CHECKING:
    from abreast.plan.arguments import Binder
    from abreast.plan.planner import Plan, Planner

StrPath = str | os.PathLike[str]

# Methods that people who come from other libraries look for.
_HABITS: dict[object, str] = {
    "build": "A Program is built when it is made: write Program(source, options).",
    "all_kernels": "list(program) gives the kernels' names.",
    "get_function": "Write program[name].",
}


class NoSuchKernel(ArgumentError, AttributeError, KeyError):
    """A program has no kernel of that name. `hasattr` and `except KeyError` both recognise it."""

    __str__ = Exception.__str__  # KeyError's would put the message in quotes


class Kernel:
    """One of a program's kernels. It can be pickled, and threads may share it."""

    def __init__(self, unit: Unit, name: str) -> None:
        self.unit = unit
        self.name = name
        self.signature = unit.kernels[name]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Each with its `name`, `dtype` (of the pointee, for a pointer) and address `space`."""
        return self.signature.parameters

    @cached_property
    def planner(self) -> Planner:
        from abreast.plan.planner import Planner

        return Planner(self.unit, self.name)

    @cached_property
    def binder(self) -> Binder:
        from abreast.plan.arguments import Binder

        return Binder(self.signature, self.planner.written, self.planner.compared)

    def explain(
        self,
        *args: Any,
        global_size: Any,
        local_size: Any = None,
        global_offset: Any = None,
        devices: object = None,
        max_chunk: int | None = None,
        timeout: float | None = None,
        verify: str = "sample",
        check_bounds: bool = True,
        reproducible: bool = False,
        progress: object = None,
    ) -> Plan:
        """How `run` would split this call, and why. It needs no device, and touches no array.

        Of the keywords after `global_offset` only `check_bounds` matters. The rest let a call to `run` be pasted here.
        """
        call, _ = self.binder.bind(args, global_size, local_size, global_offset)
        return self.planner.plan(call, check_bounds)

    if not TYPE_CHECKING:  # Type checkers should go on refusing the call.

        def __call__(self, *args, **keywords):
            """PyOpenCL's and CuPy's kernels are called, so say what to write instead."""
            arguments = "".join(f"{parameter.name}, " for parameter in self.parameters)
            raise TypeError(
                f"A kernel is not called. Write abreast.run(program.{self.name}, {arguments}global_size=n)."
            )

    def __reduce__(self) -> tuple[type[Kernel], tuple[Unit, str]]:
        return Kernel, (self.unit, self.name)

    def __repr__(self) -> str:
        from abreast.plan.arguments import declaration

        return f"<Kernel {declaration(self.signature)}>"


class Program:
    """OpenCL C source, checked at once and with no device.

    `program.name` and `program["name"]` give a `Kernel`; only the second reaches one that is named like an attribute
    of this class. Iterating gives the kernels' names.
    """

    def __init__(self, source: str | bytes, options: Given = ()) -> None:
        """`options` is a list or a string of OpenCL build options."""
        self._adopt(frontend.compile_source(_encoded(source), options=options))

    @classmethod
    def from_file(cls, path: StrPath, options: Given = ()) -> Self:
        """Headers are looked for beside the file, and then in each `-I` directory."""
        if isinstance(path, str) and "\n" in path and "{" in path:
            raise CompileError("Program.from_file takes a path. For source text, use Program(source).")
        file = Path(path)
        return cls._of(frontend.compile_source(files.read(file, MAX_SOURCE_BYTES), file.name, file.parent, options))

    @classmethod
    def from_il(cls, path: StrPath) -> Self:
        """Opens an `"llvm"` export, which runs on the cpu and cuda back ends."""
        from abreast.compiler import il

        return cls._of(il.load(Path(path)))

    def export(self, target: str, path: StrPath, arch: str | None = None) -> None:
        """Writes `"ptx"`, `"amdgcn"`, `"spirv"` or `"llvm"` at `path`, and its calling convention in `<path>.json`."""
        from abreast.compiler.export import export

        export(self.unit, target, Path(path), arch)

    @classmethod
    def _of(cls, unit: Unit) -> Self:
        program = cls.__new__(cls)
        program._adopt(unit)
        return program

    def _adopt(self, unit: Unit) -> None:
        self.unit = unit
        self._kernels = {name: Kernel(unit, name) for name in unit.kernels}

    def __getitem__(self, name: str) -> Kernel:
        try:
            return self._kernels[name]
        except KeyError:
            raise NoSuchKernel(_missing(name, list(self._kernels))) from None

    def __getattr__(self, name: str) -> Kernel:
        if name == "_kernels":  # pickle and copy ask about an instance before they have filled it
            raise AttributeError(name)
        kernel = vars(self)[name] = self[name]  # A loop of small launches would feel the failed look-up each time.
        return kernel

    def __contains__(self, name: object) -> bool:
        return name in self._kernels

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._kernels})

    def __repr__(self) -> str:
        return f"<Program with {', '.join(self._kernels) or 'no kernels'}>"


def _encoded(source: object) -> bytes:
    if isinstance(source, bytes | bytearray):
        return bytes(source)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _looks_like_a_path(source)):
        raise CompileError(f"Program takes source text. For a file, use Program.from_file({os.fspath(source)!r}).")
    if not isinstance(source, str):
        raise CompileError(f"Program takes source text, not {type(source).__name__}. Write Program(source, options).")
    return source.encode(errors="surrogatepass")


def _looks_like_a_path(source: str) -> bool:
    return source.endswith(".cl") and not any(mark in source for mark in ("\n", "{", "//", "#"))


def _missing(name: object, names: list[str]) -> str:
    import difflib

    if name in _HABITS:
        return f"there is no kernel {name!r}. {_HABITS[name]}"
    if not names:
        return f"there is no kernel {name!r}: the program has none. Declare one with `kernel void`."
    guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(str(name), names, n=1))
    return f"there is no kernel {name!r}. The program has {', '.join(names)}.{guess}"

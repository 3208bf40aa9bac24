"""Runs clang, for every part of the compiler, in a child process whose time, memory and output are bounded."""

import resource
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, NamedTuple

from abreast import memfd
from abreast.errors import CompileError

PRELUDE = Path(__file__).with_name("prelude.h")
EXTENSIONS = (
    "cl_khr_fp64",
    "cl_khr_byte_addressable_store",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_clang_storage_class_specifiers",
)
# OpenCL C for spir64, without the standard's types and macros.
DIALECT = (
    *("-triple", "spir64", "-x", "cl", "-cl-std=CL1.2", "-nostdsysteminc", "-nobuiltininc"),
    "-cl-ext=-all,+" + ",+".join(EXTENSIONS),
)
# The whole language. Add `-emit-llvm` and an optimisation level to get IR.
OPENCL = (*DIALECT, "-fdeclare-opencl-builtins", "-include", str(PRELUDE))

_MESSAGE_BYTES = 1 << 16
_PATIENCE = 20  # times the budget, on the wall clock; it ends a clang that waits, as on the #include of a pipe


class Rejected(CompileError):
    """Clang's own messages about its input."""


class Budget(NamedTuple):
    """What one run may use."""

    seconds: int = 60  # of processor time, so that a busy machine refuses nothing that an idle one accepts
    memory: int = 4 << 30
    output: int = 256 << 20


BUDGET = Budget()


class Result(NamedTuple):
    output: bytes
    warnings: str


@cache
def executable() -> Path:
    """The zig executable, which holds clang. Nothing else in its package is used."""
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        raise CompileError("abreast compiles with the ziglang package, which is missing. Reinstall abreast.")
    return Path(package.origin).with_name("zig")


def run(arguments: Sequence[str], source: bytes, *, directory: Path | None = None, budget: Budget = BUDGET) -> bytes:
    """Gives `source` to `clang -cc1` and returns its output, or raises a `CompileError`."""
    return attempt(arguments, source, directory=directory, budget=budget).output


def attempt(
    arguments: Sequence[str], source: bytes, *, directory: Path | None = None, budget: Budget = BUDGET
) -> Result:
    """Like `run`, for a caller who wants the warnings too."""
    command = [str(executable()), "clang", "-cc1", "-disable-free", "-disable-pragma-debug-crash", *arguments]
    # Variables such as CPATH would change the result behind the cache's back.
    return run_confined([*command, "-o", "-", "-"], source, directory=directory, budget=budget, environment={})


def run_confined(
    command: Sequence[str],
    source: bytes,
    *,
    directory: Path | None = None,
    budget: Budget = BUDGET,
    environment: Mapping[str, str] | None = None,
) -> Result:
    """Runs a compiler that reads all of its standard input before it starts work."""
    with _scratch() as output, _scratch() as messages:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=messages, cwd=directory, env=environment
            )
        except OSError as error:
            raise CompileError(f"cannot start the compiler: {error}") from error
        with child:
            # A timer, because `communicate(timeout=…)` polls, which would add milliseconds to every run.
            watchdog = threading.Timer(budget.seconds * _PATIENCE, child.kill)
            try:
                _confine(child.pid, budget)
                watchdog.start()
                child.communicate(source)
            finally:
                watchdog.cancel()
                child.kill()
        messages.seek(0)
        said = messages.read(_MESSAGE_BYTES).decode(errors="replace").rstrip()
        if child.returncode != 0:
            raise _failure(child.returncode, said, budget)
        output.seek(0)
        return Result(output.read(), said)


def _scratch() -> BinaryIO:
    """A file in memory. Unlike a pipe, it obeys the limit on file size."""
    return open(memfd.create("abreast-clang"), "w+b")


def _confine(pid: int, budget: Budget) -> None:
    limits = {
        resource.RLIMIT_CPU: budget.seconds,
        resource.RLIMIT_AS: budget.memory,
        resource.RLIMIT_FSIZE: budget.output,
        resource.RLIMIT_CORE: 0,
    }
    for kind, wanted in limits.items():
        soft, hard = resource.getrlimit(kind)
        with suppress(ProcessLookupError):
            resource.prlimit(pid, kind, (wanted if soft == resource.RLIM_INFINITY else min(wanted, soft), hard))


def _failure(status: int, messages: str, budget: Budget) -> CompileError:
    if status == -signal.SIGXCPU:
        return CompileError(f"compiling takes more than the limit of {budget.seconds} seconds")
    if status == -signal.SIGXFSZ or "output stream: File too large" in messages:
        return CompileError(f"the program expands to more than the limit of {budget.output >> 20} MiB")
    if status == -signal.SIGKILL:
        return CompileError("the compiler was killed: it stood still, or the machine ran out of memory")
    if status < 0 and ("out of memory" in messages or "bad_alloc" in messages):
        return CompileError(f"compiling needs more than the limit of {budget.memory >> 20} MiB of memory")
    if status < 0:
        return CompileError(f"the compiler crashed ({signal.strsignal(-status)})\n{messages}".rstrip())
    return Rejected(messages)

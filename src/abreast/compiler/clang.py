"""Runs clang, for every part of the compiler, in a child process whose time, memory and output are bounded."""

import os
import resource
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, NamedTuple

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
DIALECT = ("-triple", "spir64", "-x", "cl", "-cl-std=CL1.2", "-cl-ext=-all,+" + ",+".join(EXTENSIONS))
# The whole language. Add `-emit-llvm` and an optimisation level to get IR.
OPENCL = (*DIALECT, "-fdeclare-opencl-builtins", "-include", str(PRELUDE))

_MESSAGE_BYTES = 1 << 16


class Budget(NamedTuple):
    """What one run may use."""

    seconds: int = 120  # of processor time, so that a busy machine refuses nothing that an idle one accepts
    memory: int = 4 << 30
    output: int = 256 << 20


@cache
def executable() -> Path:
    """The zig executable, which holds clang. Nothing else in its package is used."""
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        raise CompileError("abreast compiles with the ziglang package, which is missing. Reinstall abreast.")
    return Path(package.origin).with_name("zig")


def run(arguments: Sequence[str], source: bytes, *, directory: Path | None = None, budget: Budget = Budget()) -> bytes:  # noqa: B008
    """Gives `source` to `clang -cc1` and returns its output, or raises its messages as a `CompileError`."""
    command = [str(executable()), "clang", "-cc1", "-disable-free", "-disable-pragma-debug-crash", *arguments]
    with _scratch() as output, _scratch() as messages:
        # The environment is empty because variables such as CPATH would change the result behind the cache's back.
        with subprocess.Popen(
            [*command, "-o", "-", "-"], stdin=subprocess.PIPE, stdout=output, stderr=messages, cwd=directory, env={}
        ) as child:
            try:
                _confine(child.pid, budget)  # in time, since clang begins by reading all of its input
                _feed_and_wait(child, source, budget)
            finally:
                child.kill()
        if child.returncode == 0:
            output.seek(0)
            return output.read()
        messages.seek(0)
        raise CompileError(_explain(child.returncode, messages.read(_MESSAGE_BYTES).decode(errors="replace"), budget))


def _scratch() -> BinaryIO:
    """A file in memory. Unlike a pipe, it obeys the limit on file size."""
    return open(os.memfd_create("abreast-clang"), "w+b")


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


def _feed_and_wait(child: "subprocess.Popen[bytes]", source: bytes, budget: Budget) -> None:
    try:
        child.communicate(source, timeout=None)
    except subprocess.TimeoutExpired:
        raise CompileError("clang is stuck") from None


def _explain(status: int, messages: str, budget: Budget) -> str:
    if status == -signal.SIGXCPU:
        return f"compiling takes more than the limit of {budget.seconds} seconds"
    if status == -signal.SIGXFSZ or "File too large" in messages:
        return f"the program expands to more than the limit of {budget.output >> 20} MiB"
    if "out of memory" in messages or "bad_alloc" in messages:
        return f"compiling needs more than the limit of {budget.memory >> 20} MiB of memory"
    if status < 0:
        return f"clang was ended by {signal.Signals(-status).name}\n{messages}".rstrip()
    return messages.rstrip()

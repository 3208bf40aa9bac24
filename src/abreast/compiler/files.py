"""Reading a file within a limit, and writing one so that no reader ever finds a part of it."""

import os
from pathlib import Path

from abreast.errors import ArgumentError, CompileError


def read(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise CompileError(f"{path} is larger than the limit of {limit >> 20} MiB")
    return content


def save(path: Path, content: bytes) -> None:
    """`replace` for a path that a user gave, which may be a link to follow, or a device that a rename would destroy."""
    if path.exists() and not path.is_file():
        raise ArgumentError(f"{path} is not a regular file, and would be replaced by one. Name another path.")
    replace(path.resolve(), content)


def replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

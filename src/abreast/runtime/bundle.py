"""The file format of repro bundles: a zip of `manifest.json` and the members that it names.

Users keep these, so every later release must open them. The types here are the format, and share nothing with the
runtime's own, which may change.
"""

from __future__ import annotations

import hashlib
import io
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from abreast.compiler import files
from abreast.errors import ArgumentError

FORMAT, VERSION = "abreast-bundle", 1
MOST_DATA_BYTES = 256 << 20  # of inputs, and of each set of outputs
_MOST_BYTES = 8 * MOST_DATA_BYTES
_MANIFEST = "manifest.json"

Size = Annotated[int, Meta(ge=0, lt=1 << 62)]
Sizes = Annotated[list[Size], Meta(min_length=1, max_length=3)]


class Piece(Struct):
    """Runs of `width` bytes of an array, repeated along `axes` (count and stride), and packed into a member."""

    array: Size
    offset: Size
    width: Size
    axes: list[tuple[Size, Size]]
    member: str


class Argument(Struct):
    kind: Literal["array", "value", "local", "null"]
    array: Size = 0
    offset: Size = 0
    nbytes: Size = 0
    value: bytes = b""


class Outputs(Struct):
    origin: str
    pieces: list[Piece]


class Chunk(Struct):
    kernel: str
    program: str  # the member: `.cl` for source, `.ll` for an export, with its `.json` beside it
    options: list[str]
    check_bounds: bool
    global_size: Sizes
    local_size: Sizes | None
    global_offset: Sizes
    start: tuple[Size, Size, Size]
    stop: tuple[Size, Size, Size]
    arguments: list[Argument]
    array_bytes: list[Size]
    inputs: list[Piece] | None  # None where they were too large, or on a device
    outputs: list[Outputs]
    run: Size = 0  # with a pitch, the chunk has only the first `run` of every `pitch` ids in dimension 0
    pitch: Size = 0


class Hardware(Struct):
    id: str
    name: str
    backend: str
    driver: str
    listings: list[str]  # the members with its IL and ISA


class Header(Struct):
    format: str
    version: int


class Manifest(Header):
    kind: str
    device: str
    message: str
    system: dict[str, str]
    devices: list[Hardware]
    chunk: Chunk | None
    sha256: dict[str, str] = {}  # of every other member


def write(path: Path, manifest: Manifest, members: dict[str, bytes]) -> None:
    manifest.sha256 = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
        for name, content in members.items():
            archive.writestr(name, content)
    files.save(path, packed.getvalue())


def read(path: Path) -> tuple[Manifest, dict[str, bytes]]:
    """Raises `ArgumentError` unless the whole bundle is sound."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(path, archive)
        except KeyError as error:
            raise damaged(path, error.args[0]) from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            msgspec.DecodeError,
            EOFError,
            OSError,
            RuntimeError,
            ValueError,
        ) as error:
            raise damaged(path, str(error)) from None


def damaged(path: Path, cause: str) -> ArgumentError:
    return ArgumentError(f"{path} is damaged, or is no repro bundle: {cause}.")


def _read(path: Path, archive: zipfile.ZipFile) -> tuple[Manifest, dict[str, bytes]]:
    if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
        raise damaged(path, f"it unpacks to more than {_MOST_BYTES >> 30} GiB")
    text = archive.read(_MANIFEST)
    header = msgspec.json.decode(text, type=Header)
    if header.format != FORMAT:
        raise damaged(path, f"its format is {header.format!r}")
    if header.version != VERSION:
        raise ArgumentError(f"{path} has version {header.version}, and this abreast reads up to {VERSION}. Upgrade it.")
    manifest = msgspec.json.decode(text, type=Manifest)
    members = {name: archive.read(name) for name in manifest.sha256}
    for name, content in members.items():
        if hashlib.sha256(content).hexdigest() != manifest.sha256[name]:
            raise damaged(path, f"{name!r} does not match its hash")
    return manifest, members

"""The cache of compiled code on disk. It only ever saves time: whatever goes wrong with it counts as a miss."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from abreast.compiler import files

MAX_BYTES = 1 << 30
_SHELVES = 256  # entries are spread over this many folders, so that a write has only one of them to trim
_ENTRY = re.compile(r"[0-9a-f]{64}\.")  # nothing else is ever deleted, whatever folder the user has named
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(kind: str, key_parts: Iterable[object], make: Callable[[], bytes]) -> bytes:
    """What `make` returned for this `kind` and these parts, which may be anything that msgspec encodes."""
    name = key(kind, *key_parts)
    path = directory() / name[:2] / f"{name}.{kind}"
    content = _read(path)
    if content is None:
        content = make()
        with suppress(OSError):
            _write(path, content)
    return content


def key(*parts: object) -> str:
    """A hash of the parts, of the tools, and of abreast's own compiler."""
    return hashlib.sha256(_toolchain() + msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()


def directory() -> Path:
    if chosen := os.environ.get("ABREAST_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "abreast")


@cache
def _toolchain() -> bytes:
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(os.path.dirname(__file__)):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            digest.update(name.encode() + Path(folder, name).read_bytes())
    # The names of the packages' metadata folders give their versions, for a tenth of what importlib.metadata costs.
    for package in ("ziglang", "llvmlite"):
        if (spec := find_spec(package)) and spec.origin:
            site = Path(spec.origin).parent.parent
            digest.update(" ".join(sorted(n for n in os.listdir(site) if n.startswith(f"{package}-"))).encode())
    return digest.digest()


def _read(path: Path) -> bytes | None:
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        return None
    with suppress(OSError):
        os.utime(path)  # what was used last is dropped last
    return content


def _write(path: Path, content: bytes) -> None:
    # Entries are code that will be run, so only their owner may write them.
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    _trim(path.parent, MAX_BYTES // _SHELVES - len(content))
    files.replace(path, hashlib.sha256(content).digest() + content)


def _trim(shelf: Path, room: int) -> None:
    """Drops the entries that were used longest ago, and what killed writers left, until the rest fit in `room`."""
    entries = []
    for entry in os.scandir(shelf):
        if _ENTRY.match(entry.name):
            with suppress(FileNotFoundError):
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_blocks * 512, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)

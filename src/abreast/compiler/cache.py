"""The cache of compiled code on disk. It only ever saves time: whatever goes wrong with it counts as a miss."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

MAX_BYTES = 1 << 30
_SHELVES = 16  # entries are spread over this many folders, so that a write has only one of them to trim
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(kind: str, key_parts: Iterable[object], make: Callable[[], bytes]) -> bytes:
    """What `make` returned for this `kind` and these parts, which may be anything that msgspec encodes."""
    name = key(kind, *key_parts)
    path = directory() / name[0] / f"{name}.{kind}"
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
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    with open(descriptor, "wb") as file:
        file.write(hashlib.sha256(content).digest() + content)
    os.replace(partial, path)

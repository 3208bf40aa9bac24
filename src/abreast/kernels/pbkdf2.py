"""The arrays that `pbkdf2.cl` takes, and what it should give."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SOURCE = Path(__file__).with_suffix(".cl")
BLOCK_BYTES = 20  # of key, from each work-item

Words = NDArray[np.uint32]


def inputs(passwords: Sequence[bytes], salt: bytes, blocks: int = 1) -> tuple[Words, Words]:
    """The kernel's `passwords` and `salts`, with `blocks` neighbouring work-items for each password."""
    if len(salt) > 51 or max(map(len, passwords)) > 64:
        raise ValueError("the kernel takes passwords of up to 64 bytes and salts of up to 51")
    bits = ((64 + len(salt) + 4) * 8).to_bytes(8)
    salts = [(salt + block.to_bytes(4) + b"\x80").ljust(56, b"\0") + bits for block in range(1, blocks + 1)]
    padded = [password.ljust(64, b"\0") for password in passwords]
    return np.repeat(_words(padded, 16), blocks, axis=0), np.tile(_words(salts, 16), (len(passwords), 1))


def expected(passwords: Sequence[bytes], salt: bytes, rounds: int, blocks: int = 1) -> Words:
    """The kernel's `keys`, by hashlib."""
    return _words([hashlib.pbkdf2_hmac("sha1", each, salt, rounds, blocks * BLOCK_BYTES) for each in passwords], 5)


def to_bytes(keys: Words) -> bytes:
    return keys.astype(">u4").tobytes()


def _words(rows: Sequence[bytes], width: int) -> Words:
    return np.frombuffer(b"".join(rows), ">u4").astype(np.uint32).reshape(-1, width)

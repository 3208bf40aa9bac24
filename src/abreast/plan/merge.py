"""How a chunk's private copy of an array starts, and how it is folded into the array."""

from dataclasses import dataclass
from math import gcd

import numpy as np

from abreast.plan.arrays import Bytes

# Atomics that commute with each other share a name here.
OPERATIONS = {"add": "add", "sub": "add", "inc": "add", "dec": "add"} | {
    name: name for name in ("smin", "umin", "smax", "umax", "and", "or", "xor")
}
_FOLDS: dict[str, np.ufunc] = {
    "add": np.add,
    "smin": np.minimum,
    "umin": np.minimum,
    "smax": np.maximum,
    "umax": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_STEP_BYTES = 1 << 18  # keeps the mask of changes small, and in the cache


@dataclass(frozen=True)
class Merge:
    """`original`, `private` and `target` are the same range of bytes, a whole number of `width` long."""

    operation: str  # "store", or one of the values of OPERATIONS
    width: int

    @property
    def needs_original(self) -> bool:
        return self.operation == "store"

    def prepare(self, original: Bytes, private: Bytes) -> None:
        if self.needs_original:
            np.copyto(private, original)
            return
        limits = np.iinfo(self._dtype)
        identities = {"smin": limits.max, "umin": limits.max, "and": limits.max, "smax": limits.min}
        private.view(self._dtype).fill(identities.get(self.operation, 0))

    def commit(self, original: Bytes, private: Bytes, target: Bytes) -> None:
        """`original` must be what `prepare` was given."""
        if not self.needs_original:
            values = target.view(self._dtype)
            _FOLDS[self.operation](values, private.view(self._dtype), out=values)
            return
        word = gcd(self.width, 8)
        step = max(1, _STEP_BYTES // self.width) * self.width
        for start in range(0, private.size, step):
            old, new, out = (part[start : start + step].view(f"u{word}") for part in (original, private, target))
            changed = old != new
            if changed.any():
                if word != self.width:
                    changed = changed.reshape(-1, self.width // word).any(axis=1).repeat(self.width // word)
                np.copyto(out, new, where=changed)

    @property
    def _dtype(self) -> np.dtype[np.integer]:
        return np.dtype(f"{'i' if self.operation in ('smin', 'smax') else 'u'}{self.width}")

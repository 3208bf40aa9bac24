"""Devices that misbehave on purpose, to see what a program does when real ones do."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import get_args

from abreast.errors import ArgumentError
from abreast.protocol import Device, Misbehaviour

__all__ = ["Faulty"]


@dataclass(frozen=True)
class Faulty:
    """A real device that goes wrong once its worker has been given `after_chunks` chunks of one job.

    It stands for an id in `Pool`'s list of devices. `fault` is one of:

    - `"constant"`: every output is the same, whatever the input.
    - `"stale"`: outputs stay as they were.
    - `"crash"`: the worker dies.
    - `"hang"`: launches never finish, though the worker lives.
    - `"slow"`: each launch takes `factor` times as long.
    - `"bitflip"`: one bit of one chunk's output is wrong, once.
    """

    device: str | Device
    fault: Misbehaviour
    after_chunks: int = 0
    factor: float = 4

    def __post_init__(self) -> None:
        if not isinstance(self.device, str | Device):
            raise ArgumentError(f"Faulty: device is {self.device!r}, but must be an id such as 'cpu' or 'cuda:0'.")
        if self.fault not in get_args(Misbehaviour):
            known = ", ".join(map(repr, get_args(Misbehaviour)))
            raise ArgumentError(f"Faulty: fault is {self.fault!r}, but must be one of {known}.")
        after_chunks: object = self.after_chunks
        if not isinstance(after_chunks, Integral) or not 0 <= self.after_chunks < 2**63:
            raise ArgumentError(f"Faulty: after_chunks is {after_chunks!r}, but must be a whole number, 0 or more.")
        factor: object = self.factor
        if not isinstance(factor, Real) or not 1 <= self.factor < math.inf:
            raise ArgumentError(f"Faulty: factor is {factor!r}, but must be a finite number, 1 or more.")

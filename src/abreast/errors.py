"""What can go wrong, sorted by whose fault it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from abreast.report import Report


class AbreastError(Exception):
    """Base of every error that abreast raises.

    A job's error carries its `report`, and `changed`: the parameters whose arrays were already written to.
    """

    report: Report | None = None
    changed: tuple[str, ...] = ()


class CompileError(AbreastError):
    """The source is wrong, or uses something that abreast does not support."""


class ArgumentError(AbreastError):
    """The call is wrong. Nothing has been written."""


class PoolClosed(ArgumentError, RuntimeError):
    """The pool can't be used any more. Also a `RuntimeError`, as from an executor that has shut down."""


class KernelError(AbreastError):
    """The kernel did something that no device could honour."""


class DeviceError(AbreastError):
    """No device gave an answer that can be trusted."""


class JobStopped(AbreastError):
    """The job was ended before it was done."""


class JobTimeout(AbreastError, TimeoutError):
    """The job outran its `timeout`."""


class DeviceWarning(RuntimeWarning):
    """A device crashed, hung or gave a wrong answer."""

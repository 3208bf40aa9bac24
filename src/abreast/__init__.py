"""Run one unmodified OpenCL C kernel over NumPy arrays on every GPU and CPU at hand."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from abreast.errors import (
    AbreastError,
    ArgumentError,
    CompileError,
    DeviceError,
    DeviceWarning,
    JobStopped,
    JobTimeout,
    KernelError,
)

if TYPE_CHECKING:
    from abreast import cluster as cluster
    from abreast import testing as testing
    from abreast.plan.arguments import Local
    from abreast.plan.planner import Plan
    from abreast.pool import Pool, run, submit
    from abreast.program import Kernel, Program
    from abreast.protocol import Device
    from abreast.report import Incident, Report, Share
    from abreast.resident import Resident
    from abreast.runtime.discovery import devices
    from abreast.runtime.future import Job
    from abreast.shared import empty, share, zeros

__all__ = [
    "AbreastError",
    "ArgumentError",
    "CompileError",
    "Device",
    "DeviceError",
    "DeviceWarning",
    "Incident",
    "Job",
    "JobStopped",
    "JobTimeout",
    "Kernel",
    "KernelError",
    "Local",
    "Plan",
    "Pool",
    "Program",
    "Report",
    "Resident",
    "Share",
    "devices",
    "empty",
    "run",
    "share",
    "submit",
    "zeros",
]

# Each is imported on first use: workers import this package too, and need none of them.
_HOMES = {
    "plan.arguments": ("Local",),
    "plan.planner": ("Plan",),
    "pool": ("Pool", "run", "submit"),
    "program": ("Kernel", "Program"),
    "protocol": ("Device",),
    "report": ("Incident", "Report", "Share"),
    "resident": ("Resident",),
    "runtime.discovery": ("devices",),
    "runtime.future": ("Job",),
    "shared": ("empty", "share", "zeros"),
}


def __dir__() -> list[str]:
    return [*__all__, "testing"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("cluster", "testing"):
            return import_module(f"abreast.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"abreast.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'abreast' has no attribute {name!r}")

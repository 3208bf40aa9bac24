"""Known faults of drivers, and what abreast does about each. `abreast doctor` prints those that apply."""

from typing import NamedTuple

from abreast.protocol import Device


class Trap(NamedTuple):
    driver: str
    fault: str
    remedy: str


# A driver's back end, and a part of its `Device.driver`.
_DRIVERS = {
    "CUDA": ("cuda", ""),
    "OpenCL": ("opencl", ""),
    "NVIDIA's OpenCL": ("opencl", "NVIDIA"),
    "PoCL": ("opencl", "Portable Computing Language"),
    "Oclgrind": ("opencl", "Oclgrind"),
}

TRAPS = (
    Trap("CUDA", "Most launch errors spoil the whole process.", "The worker exits, and a fresh one takes over."),
    Trap("CUDA", "Waiting for the device burns a core.", "The worker polls, ever more rarely."),
    Trap(
        "CUDA",
        "Freeing memory waits for every running kernel.",
        "Buffers are reused, and freed when the device is idle.",
    ),
    Trap("CUDA", "Device order depends on the environment.", "Devices are known by UUID."),
    Trap("CUDA", "In exclusive mode, a context locks the device.", "Listing devices makes no context."),
    Trap("CUDA", "Memory that is freed while pinned poisons its address.", "A worker unpins before it unmaps."),
    Trap(
        "OpenCL",
        "One broken driver crashes or hangs any program that lists devices.",
        "Each is loaded alone, in a child process.",
    ),
    Trap(
        "OpenCL", "Platforms are listed twice, or have no device.", "Doubles count once, and empty ones are reported."
    ),
    Trap(
        "OpenCL", "A global offset changes neither group ids nor sizes.", "The chunk's place is passed as an argument."
    ),
    Trap(
        "OpenCL",
        "One buffer may be capped at a quarter of memory, and an empty one fails.",
        "Chunks fit the cap, and no buffer is empty.",
    ),
    Trap("OpenCL", "`constant` arguments may be capped at 64 KiB.", "Larger ones are passed as `global`."),
    Trap(
        "OpenCL", "`printf` writes to the process's standard output.", "The worker captures it, one launch at a time."
    ),
    Trap("OpenCL", "Rectangular copies don't check the host's bounds.", "The worker checks every copy."),
    Trap(
        "OpenCL",
        "PyOpenCL blocks every thread when an unfinished copy's event is dropped.",
        "Events are kept until they finish.",
    ),
    Trap(
        "OpenCL", "A killed process leaves PyOpenCL's cache locked.", "That cache is off, and the driver's own is used."
    ),
    Trap(
        "NVIDIA's OpenCL",
        "A global offset past 2**31 is sign-extended, so ids come back wrong.",
        "No launch has an offset.",
    ),
    Trap("NVIDIA's OpenCL", "Waiting for the device burns a core.", "The worker polls, ever more rarely."),
    Trap(
        "NVIDIA's OpenCL",
        "Copies of ordinary memory run at a fifth of the link's speed.",
        "Staging memory and shared arrays are pinned.",
    ),
    Trap(
        "NVIDIA's OpenCL",
        "Containers often have the library and no .icd file.",
        "The library is also looked for by name.",
    ),
    Trap(
        "NVIDIA's OpenCL",
        "It runs one kernel at a time, and pins no memory meanwhile.",
        "Copies still overlap kernels, and cuda is preferred.",
    ),
    Trap("PoCL", "Each new local size compiles the kernel again.", "All of a job's chunks have one local size."),
    Trap(
        "PoCL",
        "It ignores the affinity mask.",
        "It gets one thread for each of the worker's cores, and they are kept there.",
    ),
    Trap("PoCL", "A group's items share one copy of a struct argument.", "Each item makes its own."),
    Trap(
        "PoCL",
        "Its optimiser can make wrong code of barriers in loops and branches.",
        "Such kernels are built with -cl-opt-disable.",
    ),
    Trap(
        "PoCL",
        "A group's private arrays overflow its threads' stacks.",
        "They get 256 MiB, and groups are kept within that.",
    ),
    Trap("PoCL", "It may abort when two launches of one kernel overlap.", "Its kernels run one at a time."),
    Trap("PoCL", "Its UUID is zero.", "Every OpenCL device on the host counts as the CPU."),
    Trap(
        "PoCL",
        "It aborts when a kernel needs too much local memory.",
        "The worker checks first, and the device sits the job out.",
    ),
    Trap("Oclgrind", "It can't run the rotations that its optimiser makes.", "Kernels are built with -cl-opt-disable."),
    Trap("Oclgrind", "It is a simulator that calls itself a GPU.", "It is only used when it is named."),
)


def applying_to(device: Device) -> list[Trap]:
    drivers = {
        name for name, (backend, part) in _DRIVERS.items() if backend == device.backend and part in device.driver
    }
    return [trap for trap in TRAPS if trap.driver in drivers]

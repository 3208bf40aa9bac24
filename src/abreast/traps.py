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

# Each driver's faults, with their remedies.
_FAULTS = {
    "CUDA": {
        "Most launch errors spoil the whole process.": "The worker exits, and a fresh one takes over.",
        "Waiting for the device burns a core.": "The worker polls, ever more rarely.",
        "Freeing memory waits for every running kernel.": "Buffers are reused, and freed when the device is idle.",
        "Device order depends on the environment.": "Devices are known by UUID.",
        "In exclusive mode, a context locks the device.": "Listing devices makes no context.",
        "Memory that is freed while pinned poisons its address.": "A worker unpins before it unmaps.",
    },
    "OpenCL": {
        "One broken driver crashes or hangs any program that lists devices.": (
            "Each is loaded alone, in a child process."
        ),
        "Platforms are listed twice, or have no device.": "Doubles count once, and empty ones are reported.",
        "A global offset changes neither group ids nor sizes.": "The chunk's place is passed as an argument.",
        "One buffer may be capped at a quarter of memory, and an empty one fails.": (
            "Chunks fit the cap, and no buffer is empty."
        ),
        "`constant` arguments may be capped at 64 KiB.": "Larger ones are passed as `global`.",
        "`printf` writes to the process's standard output.": "The worker captures it, one launch at a time.",
        "Rectangular copies don't check the host's bounds.": "The worker checks every copy.",
        "PyOpenCL blocks every thread when an unfinished copy's event is dropped.": (
            "Events are kept until they finish."
        ),
        "A killed process leaves PyOpenCL's cache locked.": "That cache is off, and the driver's own is used.",
    },
    "NVIDIA's OpenCL": {
        "A global offset past 2**31 is sign-extended, so ids come back wrong.": "No launch has an offset.",
        "Waiting for the device burns a core.": "The worker polls, ever more rarely.",
        "Copies of ordinary memory run at a fifth of the link's speed.": "Staging memory and shared arrays are pinned.",
        "A strided copy is refused unless the buffer could hold a whole pitch for its last row or plane.": (
            "That one is copied on its own."
        ),
        "Containers often have the library and no .icd file.": "The library is also looked for by name.",
        "It runs one kernel at a time, and pins no memory meanwhile.": (
            "Copies still overlap kernels, and cuda is preferred."
        ),
    },
    "PoCL": {
        "Each new local size compiles the kernel again.": "All of a job's chunks have one local size.",
        "It ignores the affinity mask.": "It gets one thread for each of the worker's cores, and they are kept there.",
        "A group's items share one copy of a struct argument.": "Each item makes its own.",
        "Its optimiser can make wrong code of barriers in loops and branches.": (
            "Such kernels are built with -cl-opt-disable."
        ),
        "A group's private arrays overflow its threads' stacks.": "They get 256 MiB, and groups are kept within that.",
        "It may abort when two launches of one kernel overlap.": "Its kernels run one at a time.",
        "Its UUID is zero.": "Every OpenCL device on the host counts as the CPU.",
        "It aborts when a kernel needs too much local memory.": (
            "The worker checks first, and the device sits the job out."
        ),
    },
    "Oclgrind": {
        "It can't run the rotations that its optimiser makes.": "Kernels are built with -cl-opt-disable.",
        "It is a simulator that calls itself a GPU.": "It is only used when it is named.",
    },
}
TRAPS = [Trap(driver, fault, remedy) for driver, faults in _FAULTS.items() for fault, remedy in faults.items()]


def applying_to(device: Device) -> list[Trap]:
    drivers = {
        name for name, (backend, part) in _DRIVERS.items() if backend == device.backend and part in device.driver
    }
    return [trap for trap in TRAPS if trap.driver in drivers]

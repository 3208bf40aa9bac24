"""Runs every benchmark that this machine can, or those named: `make bench ARGS="link launches"`.

Each runs in a process of its own, since peers load drivers and start threads that would disturb the next.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import abreast

HERE = Path(__file__).parent
# Some take their kernels from the tests.
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path[1:]])}
NEEDS = {
    "link": ("cuda", "cupy"),
    "opencl_link": ("opencl gpu",),
    "gpu_kernels": ("cuda", "opencl gpu"),
    "cpu_kernels": (),
    "launches": (),
    "start_up": (),
    "balance": (),
    "solvers": (),
    "planning": (),
    "cluster": ("distributed",),
}
ON_REQUEST = ("faults", "reach")  # Trials of correctness, which take long or need more packages.


def has(need):
    usable = [device for device in abreast.devices() if not device.problem]
    if need == "cuda":
        return any(device.backend == "cuda" for device in usable)
    if need == "opencl gpu":
        return any(device.backend == "opencl" and device.kind == "gpu" for device in usable)
    return find_spec(need) is not None


def main(names):
    if unknown := [name for name in names if name not in (*NEEDS, *ON_REQUEST)]:
        sys.exit(f"There is no benchmark {unknown[0]!r}. There are: {', '.join((*NEEDS, *ON_REQUEST))}.")
    failed = []
    for name in names or NEEDS:
        missing = [need for need in NEEDS.get(name, ()) if not has(need)]
        print(f"\n== {name}" + (f": skipped, since it needs {' and '.join(missing)}" if missing else ""), flush=True)
        if not missing and subprocess.run([sys.executable, HERE / f"{name}.py"], env=ENVIRONMENT).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main(sys.argv[1:])

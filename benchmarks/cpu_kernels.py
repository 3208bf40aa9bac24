"""The cpu back end beside every OpenCL runtime for the CPU that is installed, and numba: `cpu_kernels.py [KERNEL…]`.

abreast is timed through `Pool.run` on shared arrays, with its default checks. A peer is timed on its kernel alone,
with the data already in its own buffers. To add Intel's runtime, install `intel-opencl-rt` and `intel-cmplr-lib-rt`,
and put a file that names their `libintelocl.so` in the folder of `OCL_ICD_VENDORS`.
"""

import sys
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyopencl as cl
from cpu_cases import CASES
from harness import seconds

import abreast

SOURCE = Path(__file__).with_suffix(".cl").read_text()


def on_abreast(pool):
    program = abreast.Program(SOURCE)

    def measure(name, case):
        arguments = [
            abreast.share(each) if isinstance(each, np.ndarray) else abreast.Local(each) if type(each) is int else each
            for each in case.arguments
        ]
        sizes = {"global_size": case.global_size, "local_size": case.local_size}
        return seconds(lambda: pool.run(program[name], *arguments, **sizes)), arguments[case.output]

    return measure


def on_opencl(device):
    context = cl.Context([device])
    queue, program = cl.CommandQueue(context), cl.Program(context, SOURCE).build(["-w"])

    def argument(each):
        if isinstance(each, np.ndarray):
            return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each)
        return cl.LocalMemory(each) if type(each) is int else each

    def measure(name, case):
        kernel, arguments = cl.Kernel(program, name), [argument(each) for each in case.arguments]
        taken = seconds(lambda: kernel(queue, case.global_size, case.local_size, *arguments).wait())
        output = np.empty_like(case.arguments[case.output])
        cl.enqueue_copy(queue, output, arguments[case.output])
        return taken, output

    return measure


def on_numba(kernels):
    def measure(name, case):
        if not hasattr(kernels, name):  # Only some have a version there, and none that needs work-groups.
            return None
        arguments = [each.copy() for each in case.arguments]
        return seconds(lambda: getattr(kernels, name)(*arguments)), arguments[case.output]

    return measure


def peers():
    found = {}
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            for device in platform.get_devices(cl.device_type.CPU)[:1]:
                found["PoCL" if "Portable" in platform.name else platform.name.split("(")[0]] = on_opencl(device)
    with suppress(ImportError):
        import cpu_numba

        found["numba"] = on_numba(cpu_numba)
    return found


def main(names=()):
    with abreast.Pool("cpu") as pool:
        runners = {"abreast": on_abreast(pool), **peers()}
        worker = pool.workers[0]
        print(f"{worker.device}, {len(worker.cores)} cores. Milliseconds, and how many times abreast's that is.")
        print(f"{'':16}", *(f"{name:>16}" for name in runners))
        ratios = {name: [] for name in runners}
        for make in CASES:
            if names and make.__name__ not in names:
                continue
            case, cells, ours = make(), [], None
            expected = case.expected()
            for name, measure in runners.items():
                if (result := measure(make.__name__, case)) is None:
                    cells.append("")
                    continue
                case.check(result[1], expected)
                ours = ours or result[0]
                ratios[name].append(result[0] / ours)
                cells.append(f"{1e3 * result[0]:.2f} {result[0] / ours:6.2f}x")
            print(f"{make.__name__:16}", *(f"{cell:>16}" for cell in cells), flush=True)
        for title, summary in (("geometric mean", geometric_mean), ("least", min)):
            print(f"{title:16}", *(f"{summary(each):15.2f}x" if each else " " * 16 for each in ratios.values()))


if __name__ == "__main__":
    main(sys.argv[1:])

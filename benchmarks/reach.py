"""How many real kernels can be divided: those of PyPI's silx, and the classics in tests/classics.

    pip install --no-deps --target ../silx silx==3.1.3
    python -m benchmarks.reach ../silx [--verbose]

silx's kernels are planned, not run, with launches that follow their documentation and silx's own host code.
"""

import re
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import abreast
from abreast.plan.call import Call, View
from tests.classics.cases import CASES, program

W, H, D = 1000, 600, 20
LINE, IMAGE, VOLUME = ((600_064,), (256,)), ((1008, 608), (16, 16)), ((1008, 608, D), (16, 16, 1))
ARRAY_BYTES = 1 << 30  # ample for every launch

_OPTIONS = (
    f"-DWORKGROUP_SIZE=128 -DNIMAGE={W * H} -DNB_COLOR=1 -DDONT_USE_TEXTURES "
    f"-DIMAGE_WIDTH={W} -DDTYPE=float -DIDX_DTYPE=int"
)
# silx joins these files to the front of others.
_PRELUDES = {"medfilt.cl": ["bitonic.cl"], "statistics.cl": ["doubleword.cl"], "sift/": ["sift/sift.cl"]}
_IMAGE_FILES = ("convolution_textures.cl", "sift/interpolation.cl")
# The first pattern that matches decides, here by the kernel's name, and below by the parameter's.
_LAUNCHES = {
    "bsort_horizontal": ((H, 128), (1, 128)),
    "bsort_vertical": ((128, W), (128, 1)),
    "medfilt2d": ((8, W), (8, 1)),
    "densify_csr": ((32, H), (32, 1)),
    "backproj_cpu_kernel": ((512, 512), (16, 16)),
    "transform_RGB": ((4, 1008, 608), (4, 16, 4)),
    "descriptor_gpu1": ((8000, 4, 4), (8, 4, 4)),
    "descriptor_gpu2": ((8000, 8, 8), (8, 8, 8)),
    "(descriptor|orientation)_cpu": ((1000,), (1,)),
    "orientation_gpu|matching_v2|bslz4.*": ((128_000,), (128,)),
    "histogram|.*stage1|.*reduction1|bsort_.*": ((16_384,), (128,)),
    ".*stage2|gaussian": ((128,), (128,)),
    ".*serial|.*vec16|lz4_unblock": ((1,), (1,)),
}
_SCALARS = {
    "start.*|.*_start|.*offset|pattern|.*value": 0,
    "khs.|L.?|hlen|scale_.*|border_dist|item_size": 4,
    "do_.*|mode|map_operation|dog|scale|octsize|josephnoclip|normalize": 1,
    "hist_size": 256,
    "transfer_shape": (W, H),
    "(binned_width|SMALL_W)": W // 4,
    "(binned_heigth|SMALL_H)": H // 4,
    "fft_size|dimrecx": 1008,
    "dimrecy": 608,
    ".*width|.*_W|Nx|sizeX|num_bins|dimslice": W,
    ".*heig..|.*_H|Ny|sizeY|num_proj.*": H,
    "depth|Nz": D,
    ".*": W * H,
}


def first_match(table, name):
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, name)), None)


def silx_kernels(root):
    folder = root / "silx/resources/opencl"
    for path in sorted(folder.rglob("*.cl")):
        name = str(path.relative_to(folder))
        if name in _IMAGE_FILES or name == "sift/sift.cl":
            continue
        before = [each for prefix, files in _PRELUDES.items() if name.startswith(prefix) for each in files]
        texts = [(folder / each).read_bytes().replace(b'#include "for_eclipse.h"', b"") for each in (*before, name)]
        compiled = abreast.Program(b"\n".join(texts), _OPTIONS)
        yield from ((name, compiled[each]) for each in compiled if re.search(rb"\b%s\s*\(" % each.encode(), texts[-1]))


def call_for(kernel):
    dimensions = max(map(int, re.findall(r"_idj\(i32 (?:noundef )?(\d)", _body(kernel))), default=0)
    global_size, local_size = first_match(_LAUNCHES, kernel.name) or (LINE, IMAGE, VOLUME)[dimensions]
    values, arrays = [], 0
    for parameter in kernel.parameters:
        if parameter.space == "private":
            values.append(np.full(parameter.dtype.shape, first_match(_SCALARS, parameter.name)))
            values[-1] = values[-1].astype(parameter.dtype.base).tobytes()
        elif parameter.space == "local":
            values.append(8192)
        else:
            values.append(View(arrays, 0, ARRAY_BYTES))
            arrays += 1
    return Call(global_size, local_size, (0,) * len(global_size), tuple(values), (ARRAY_BYTES,) * arrays)


def _body(kernel):
    return kernel.unit.ir.partition(f" @{kernel.name}(")[2].partition("\n}")[0]


def launches(root):
    for file, kernel in silx_kernels(root):
        yield "silx", f"{file} {kernel.name}", kernel, call_for(kernel)
    for name, make in CASES.items():
        kernel, case = program()[name], make()
        yield "classics", name, kernel, kernel.binder.bind(case.arguments, *case.sizes.values())[0]


def main():
    tallies = {"silx": Counter(), "classics": Counter(), "all": Counter()}
    times, lone = [], 0
    for group, name, kernel, call in launches(Path(sys.argv[1])):
        planner, started = kernel.planner, time.process_time()
        plan = planner.plan(call)
        times.append((time.process_time() - started, name))
        lone += plan.partition().units == 1 and plan.strategy == "split"
        tallies[group][plan.strategy] += 1
        tallies["all"][plan.strategy] += 1
        if "--verbose" in sys.argv:
            print(f"{name}, {times[-1][0] * 1e3:.1f} ms\n{plan}\n")
        elif plan.strategy != "split":
            print(f"{plan.strategy:6} {name}: {plan.reason}")
    for group, tally in tallies.items():
        total, split, merge = tally.total(), tally["split"], tally["merge"]
        print(f"{group}: {total} kernels, {split / total:.1%} split, {(split + merge) / total:.1%} split or merge")
    print(f"{lone} of those that split are written for one work-group, so they can't fail to.")
    times.sort()
    slow = sum(seconds > 5e-3 for seconds, _ in times)
    print(f"Planning: median {times[len(times) // 2][0] * 1e3:.1f} ms; {slow} over 5 ms; slowest", end=" ")
    print(", ".join(f"{seconds * 1e3:.1f} ms ({name})" for seconds, name in times[:-7:-1]))


if __name__ == "__main__":
    main()

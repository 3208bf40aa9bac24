"""`abreast run`: a kernel over .npy files."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import abreast
from abreast.cli import flags
from abreast.errors import AbreastError

if TYPE_CHECKING:
    from abreast.cli.outputs import Draft


def run(
    file: flags.File,
    kernel_name: flags.KernelName,
    global_size: flags.GlobalSize,
    values: flags.Values = None,
    out: flags.Outputs = None,
    local_size: flags.LocalSize = None,
    global_offset: flags.GlobalOffset = None,
    defines: flags.Defines = None,
    includes: flags.Includes = None,
    options: flags.BuildOptions = None,
    devices: flags.Devices = None,
    memory_limit: Annotated[str | None, Option(metavar="BYTES", help="Most memory a device, such as 2G.")] = None,
    max_chunk: Annotated[int | None, Option(metavar="N", help="Most work-items a chunk.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="End the job after this long.")] = None,
    verify: Annotated[str, Option(metavar="sample|full|off", help="How much to run twice.")] = "sample",
    check_bounds: Annotated[bool, Option(help="Check accesses that were not proved in bounds.")] = True,
    reproducible: Annotated[bool, Option("--reproducible", help="Keep to one model of device.")] = False,
    progress: Annotated[bool | None, Option("--progress/--no-progress", help="Default: in a terminal.")] = None,
    trace: Annotated[str | None, Option(metavar="PATH", help="Save a timeline, as .html or .json.")] = None,
    report: Annotated[bool | None, Option("--report/--no-report", help="On stderr. Default: in a terminal.")] = None,
) -> None:
    """Run a kernel over .npy files.

    Inputs are never changed, and outputs appear whole or not at all. For example:

    \b
        abreast run scale.cl scale --global-size 100000 a=2.5 x=x.npy --out y=y.npy:100000
    """
    from abreast.cli.operands import Zeros, read_operands
    from abreast.cli.outputs import Drafts, flushing, publish
    from abreast.display.trace import trace_format

    sizes = flags.sizes(global_size, local_size, global_offset)
    limit = None if memory_limit is None else flags.byte_count("--memory-limit", memory_limit)
    draw = None if trace is None else trace_format(trace)
    kernel = flags.load_program(file, defines, includes, options)[kernel_name]
    operands = read_operands(kernel, values or (), out or ())
    plan = kernel.explain(*operands.values.values(), **sizes)  # refuses a wrong call before any file is copied
    if kernel.planner.written and not operands.outputs:
        warnings.warn(f"{kernel.name} writes to arrays, but with no --out none is saved.", stacklevel=1)

    keywords: dict[str, Any] = {"max_chunk": max_chunk, "timeout": timeout, "verify": verify, **sizes}
    keywords |= {"check_bounds": check_bounds, "reproducible": reproducible, "progress": progress}
    with Drafts() as drafts:
        outputs = {name: drafts.start(path, [file]) for name, path in operands.outputs.items()}
        timeline = None if trace is None else drafts.start(trace, [file, *operands.files])

        def save(result: abreast.Report, *finished: Draft) -> None:
            if draw and timeline:
                timeline.write(draw(result))
                finished += (timeline,)
            publish(*finished)

        # Copied and merged outputs are written more than once, and the disk need only see the last.
        fresh = [draft for name, draft in outputs.items() if isinstance(operands.values[name], Zeros)]
        with (
            flushing(fresh if plan.strategy == "split" else []),
            abreast.Pool(flags.device_ids(devices), memory_limit=limit) as pool,
        ):
            try:
                result = pool.run(kernel, *_arguments(operands.values, outputs), **keywords)
            except AbreastError as error:
                if error.report is not None:
                    save(error.report)
                raise
        save(result, *outputs.values())
    if sys.stderr is not None and (sys.stderr.isatty() if report is None else report):
        print(result, file=sys.stderr)


def _arguments(values: dict[str, Any], outputs: dict[str, Draft]) -> Iterator[Any]:
    """The values, with each array of zeros made, and each output in its draft, filled as it is to start."""
    import numpy as np

    from abreast.cli.operands import Zeros

    for name, value in values.items():
        if name not in outputs:
            yield np.zeros(value.shape, value.dtype) if isinstance(value, Zeros) else value
            continue
        array = outputs[name].zeros(value.shape, value.dtype)
        if not isinstance(value, Zeros):
            array[...] = value
        yield array

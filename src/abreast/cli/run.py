"""`abreast run`: a kernel over .npy files."""

import sys
import warnings
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import abreast
from abreast.cli import flags
from abreast.errors import AbreastError, ArgumentError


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
    trace: Annotated[Path | None, Option(metavar="PATH", help="Save a timeline, as .html or .json.")] = None,
    report: Annotated[bool | None, Option("--report/--no-report", help="On stderr. Default: in a terminal.")] = None,
) -> None:
    """Run a kernel over .npy files.

    Inputs are never changed, and outputs appear whole or not at all. For example:

    \b
        abreast run scale.cl scale --global-size 100000 a=2.5 x=x.npy --out y=y.npy:100000
    """
    from abreast.cli.operands import read_operands
    from abreast.cli.outputs import Draft, make_arrays
    from abreast.display.trace import trace_format

    sizes = flags.sizes(global_size, local_size, global_offset)
    limit = None if memory_limit is None else flags.byte_count("--memory-limit", memory_limit)
    draw = trace_format(trace) if trace else None
    kernel = flags.load_program(file, defines, includes, options)[kernel_name]
    operands = read_operands(kernel, values or (), out or ())
    kernel.explain(*operands.values.values(), **sizes)  # refuses a wrong call before any file is copied
    if kernel.planner.written and not operands.outputs:
        warnings.warn(f"{kernel.name} writes to arrays, but with no --out none is saved.", stacklevel=1)

    with ExitStack() as stack:
        drafts = {name: stack.enter_context(closing(Draft(path))) for name, path in operands.outputs.items()}
        timeline = stack.enter_context(closing(Draft(trace))) if trace else None
        paths = [draft.path for draft in (*drafts.values(), timeline) if draft]
        if twice := [path for path in paths if paths.count(path) > 1]:
            raise ArgumentError(f"Two outputs would both be saved as {twice[0]}. Give each its own path.")

        def save_trace(result: abreast.Report | None) -> None:
            if draw and timeline and result:
                timeline.file.write_bytes(draw(result))
                timeline.finish()
                timeline.publish()

        pool = stack.enter_context(abreast.Pool(flags.device_ids(devices), memory_limit=limit))
        keywords: dict[str, Any] = {"max_chunk": max_chunk, "timeout": timeout, "verify": verify, **sizes}
        keywords |= {"check_bounds": check_bounds, "reproducible": reproducible, "progress": progress}
        try:
            result = pool.run(kernel, *make_arrays(operands.values, drafts), **keywords)
        except AbreastError as error:
            save_trace(error.report)
            raise
        for draft in drafts.values():
            draft.finish()
        for draft in drafts.values():
            draft.publish()
        save_trace(result)
    if report or (report is None and sys.stderr.isatty()):
        print(result, file=sys.stderr)

"""`abreast explain`: how a call would be split, and why."""

import json

from abreast.cli import flags


def explain(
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
    as_json: flags.Json = False,
) -> None:
    """Say how a call would be split, and why.

    It takes the arguments of `run`, needs no device and writes no file. An array may be given by its shape alone:

    \b
        abreast explain scale.cl scale --global-size 100000 a=2.5 x=zeros:100000 y=zeros:100000
    """
    from abreast.cli.operands import read_operands

    sizes = flags.sizes(global_size, local_size, global_offset)
    kernel = flags.load_program(file, defines, includes, options)[kernel_name]
    plan = kernel.explain(*read_operands(kernel, values or (), out or ()).values.values(), **sizes)
    print(json.dumps(plan.as_dict(), indent=2) if as_json else plan)

"""Words for what a kernel was caught doing."""

from abreast.compiler.unit import Fault, Signature
from abreast.errors import KernelError
from abreast.plan.call import Call, View


def kernel_error(signature: Signature, call: Call, fault: Fault) -> KernelError:
    dimensions = len(call.global_size)
    item = f"work-item {fault.item[0] if dimensions == 1 else fault.item[:dimensions]}"
    file, _, line = fault.place.rpartition(":")
    place = f" at line {line} ({file}:{line})" if fault.place else ""
    match fault.kind:
        case "division":
            what = f"{item} divides an integer by zero{place}."
        case "barrier":
            what = f"the barrier{place} is not reached by all of the work-group of {item}. All must reach it, or none."
        case "bounds":
            verb = "writes" if fault.writing else "reads"
            target, extent = _target(signature, call, fault)
            what = f"{item} {verb} {target}{place}, which is out of bounds{extent}."
            if not fault.writing:
                what += " If it over-reads on purpose, pass check_bounds=False."
    return KernelError(f"{signature.name}: {what}")


def _target(signature: Signature, call: Call, fault: Fault) -> tuple[str, str]:
    if fault.parameter < 0:
        return f"byte {fault.offset} of {fault.variable}" if fault.variable else "an address", ""
    parameter, value = signature.parameters[fault.parameter], call.values[fault.parameter]
    name, size = parameter.name, max(parameter.layout.size, 1)
    nbytes = value.nbytes if isinstance(value, View) else value
    extent = f": {name} has {nbytes // size} elements" if isinstance(nbytes, int) else f": {name} is null"
    return f"{name}[{fault.offset // size}]", extent

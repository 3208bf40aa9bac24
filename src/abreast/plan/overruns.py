"""Says in a kernel author's terms which access surely leaves its array, and what to do about it."""

from abreast.compiler.unit import Signature
from abreast.errors import ArgumentError
from abreast.plan.call import Call, View
from abreast.plan.reach import Overrun


def refusal(signature: Signature, call: Call, overrun: Overrun) -> ArgumentError:
    parameter, view, site = signature.parameters[overrun.parameter], call.values[overrun.parameter], overrun.access.site
    item = overrun.item[: len(call.global_size)]
    culprit = f"work-item {item[0] if len(item) == 1 else item} {'writes' if site.writing else 'reads'}"
    place = f" ({site.place})" if site.place else ""
    if not isinstance(view, View):
        return ArgumentError(
            f"{signature.name}: {parameter.name} is None, but {culprit} through it{place}. Pass an array."
        )
    size = parameter.layout.size or 1
    if overrun.offset < 0:
        index, fix = overrun.offset // size, "Guard the access, or check the scalars and the width of the index."
    else:
        index = (overrun.offset + overrun.access.size - 1) // size
        fix = f"Pass at least {index + 1:,} elements, or check global_size and the scalars."
    if len(set(call.global_size)) > 1:
        fix += " global_size has dimension 0 first, the reverse of a NumPy shape."
    if not site.writing:
        fix += " If the kernel over-reads on purpose, pass check_bounds=False."
    return ArgumentError(
        f"{signature.name}: {parameter.name} has {view.nbytes // size:,} elements of {parameter.layout.name}, "
        f"but {culprit} {parameter.name}[{index}]{place}. {fix}"
    )

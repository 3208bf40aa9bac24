"""The math that each target takes from its vendor's library: libm, libdevice, or ROCm's OCML."""

from collections.abc import Iterator

from abreast.compiler.builtins.overloads import FLOATS, WIDTHS
from abreast.compiler.builtins.templates import Template

_SYMBOLS = {  # for float, and for double
    "cpu": ("{}f", "{}"),
    "cuda": ("__nv_{}f", "__nv_{}"),
    "amdgcn": ("__ocml_{}_f32", "__ocml_{}_f64"),
}
_EVERYWHERE = {
    "T x": "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 exp10 expm1 lgamma log log2 log10 log1p "
    "sin sinh tan tanh tgamma",
    "T x, T y": "atan2 fmod hypot pow remainder",
}
_ON_GPUS = {"T x": "cospi rsqrt sinpi"}


def templates(target: str) -> Iterator[tuple[str, Template]]:
    """Each function under its own name, and as `vendor_NAME` for a target's own version to fall back on."""
    for parameters, names in [*_EVERYWHERE.items(), *(_ON_GPUS.items() if target != "cpu" else ())]:
        arguments = parameters.replace("T ", "")
        for name in names.split():
            for element, pattern in zip(FLOATS, _SYMBOLS[target], strict=True):
                alias = f"external_{name}_{element}"
                body = (
                    f'{{ PURE T {alias}({parameters}) __asm("{pattern.format(name)}"); return {alias}({arguments}); }}'
                )
                template = Template((element,), WIDTHS, True, False, "T", parameters, body)
                yield name, template
                yield f"vendor_{name}", template._replace(hidden=True)

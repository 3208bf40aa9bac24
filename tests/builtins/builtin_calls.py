"""Every builtin of OpenCL C 1.2 that the library owes, as calls. Written from the specification, not the library."""

from itertools import product

SIGNED = ["char", "short", "int", "long"]
UNSIGNED = ["uchar", "ushort", "uint", "ulong"]
INTEGERS = SIGNED + UNSIGNED
FLOATS = ["float", "double"]
NUMBERS = INTEGERS + FLOATS
WIDTHS = ["", "2", "3", "4", "8", "16"]
ROUNDINGS = ["", "_rte", "_rtz", "_rtp", "_rtn"]
WRITABLE = ["global", "local", "private"]
RANK = {element: index % 4 for index, element in enumerate(INTEGERS)} | {"float": 2, "double": 3}

_FAST = "cos exp exp2 exp10 log log2 log10 recip rsqrt sin sqrt tan"
_ATOMIC = "add sub xchg min max and or xor"
# Elements, widths, parameters, names. T is the type, S its element, I and U its integer twins, N its width.
_TABLE = [
    (FLOATS, WIDTHS, "{T}", "acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt ceil cos cosh cospi erf erfc"),
    (FLOATS, WIDTHS, "{T}", "exp exp2 exp10 expm1 fabs floor ilogb lgamma log log2 log10 log1p logb rint round rsqrt"),
    (FLOATS, WIDTHS, "{T}", "sin sinh sinpi sqrt tan tanh tanpi tgamma trunc degrees radians sign"),
    (FLOATS, WIDTHS, "{T}", "isfinite isinf isnan isnormal signbit"),
    (FLOATS, WIDTHS, "{T},{T}", "atan2 atan2pi copysign fdim fmax fmin fmod hypot maxmag minmag nextafter pow powr"),
    (FLOATS, WIDTHS, "{T},{T}", "remainder step isequal isnotequal isgreater isgreaterequal isless islessequal"),
    (FLOATS, WIDTHS, "{T},{T}", "islessgreater isordered isunordered"),
    (FLOATS, WIDTHS, "{T},{T},{T}", "fma mad mix smoothstep"),
    (FLOATS, WIDTHS, "{T},{S}", "fmax fmin"),
    (FLOATS, WIDTHS, "{T},{T},{S}", "mix"),
    (FLOATS, WIDTHS, "{S},{T}", "step"),
    (FLOATS, WIDTHS, "{S},{S},{T}", "smoothstep"),
    (FLOATS, WIDTHS, "{T},int{N}", "ldexp pown rootn"),
    (FLOATS, WIDTHS, "{T},int", "ldexp"),
    (FLOATS, WIDTHS, "{U}", "nan"),
    (FLOATS, WIDTHS, "{T},{space} {T}*", "fract modf sincos"),
    (FLOATS, WIDTHS, "{T},{space} int{N}*", "frexp lgamma_r"),
    (FLOATS, WIDTHS, "{T},{T},{space} int{N}*", "remquo"),
    (["float"], WIDTHS, "{T}", " ".join(f"half_{name} native_{name}" for name in _FAST.split())),
    (["float"], WIDTHS, "{T},{T}", "half_divide half_powr native_divide native_powr"),
    (FLOATS, WIDTHS[:4], "{T}", "length normalize"),
    (FLOATS, WIDTHS[:4], "{T},{T}", "dot distance"),
    (FLOATS, ["3", "4"], "{T},{T}", "cross"),
    (["float"], WIDTHS[:4], "{T}", "fast_length fast_normalize"),
    (["float"], WIDTHS[:4], "{T},{T}", "fast_distance"),
    (INTEGERS, WIDTHS, "{T}", "abs clz popcount"),
    (INTEGERS, WIDTHS, "{T},{T}", "abs_diff add_sat hadd rhadd mul_hi rotate sub_sat"),
    (INTEGERS, WIDTHS, "{T},{T},{T}", "mad_hi mad_sat"),
    (SIGNED[:3] + UNSIGNED[:3], WIDTHS, "{T},{U}", "upsample"),
    (["int", "uint"], WIDTHS, "{T},{T}", "mul24"),
    (["int", "uint"], WIDTHS, "{T},{T},{T}", "mad24"),
    (SIGNED, WIDTHS, "{T}", "any all"),
    (NUMBERS, WIDTHS, "{T},{T}", "min max"),
    (NUMBERS, WIDTHS, "{T},{S}", "min max"),
    (NUMBERS, WIDTHS, "{T},{T},{T}", "clamp bitselect"),
    (NUMBERS, WIDTHS, "{T},{S},{S}", "clamp"),
    (NUMBERS, WIDTHS, "{T},{T},{I}", "select"),
    (NUMBERS, WIDTHS, "{T},{T},{U}", "select"),
    (NUMBERS, WIDTHS, "{T}", " ".join(f"convert_{e}{{N}}{r}" for e in NUMBERS for r in ROUNDINGS)),
    (NUMBERS, WIDTHS, "{T}", " ".join(f"convert_{e}{{N}}_sat{r}" for e in INTEGERS for r in ROUNDINGS)),
    (NUMBERS, WIDTHS[1:], "size_t,const {space} {S}*", "vload{N}"),
    (NUMBERS, WIDTHS[1:], "size_t,constant {S}*", "vload{N}"),
    (NUMBERS, WIDTHS[1:], "{T},size_t,{space} {S}*", "vstore{N}"),
    (["float"], WIDTHS, "size_t,const {space} half*", "vload_half{N}"),
    (["float"], WIDTHS[1:], "size_t,constant half*", "vload_half{N} vloada_half{N}"),
    (FLOATS, WIDTHS, "{T},size_t,{space} half*", " ".join(f"vstore_half{{N}}{r}" for r in ROUNDINGS)),
    (FLOATS, WIDTHS[1:], "{T},size_t,{space} half*", " ".join(f"vstorea_half{{N}}{r}" for r in ROUNDINGS)),
    *((NUMBERS, ["2", "4", "8", "16"], f"{{T}},{{u}}{m}", "shuffle") for m in (2, 4, 8, 16)),
    *((NUMBERS, ["2", "4", "8", "16"], f"{{T}},{{T}},{{u}}{m}", "shuffle2") for m in (2, 4, 8, 16)),
    (NUMBERS, WIDTHS, "local {T}*,const global {T}*,size_t,event_t", "async_work_group_copy"),
    (NUMBERS, WIDTHS, "global {T}*,const local {T}*,size_t,event_t", "async_work_group_copy"),
    (NUMBERS, WIDTHS, "local {T}*,const global {T}*,size_t,size_t,event_t", "async_work_group_strided_copy"),
    (NUMBERS, WIDTHS, "global {T}*,const local {T}*,size_t,size_t,event_t", "async_work_group_strided_copy"),
    (NUMBERS, WIDTHS, "const global {T}*,size_t", "prefetch"),
    (["int"], [""], "int,event_t*", "wait_group_events"),
    *(
        (elements, [""], f"volatile {space} {{T}}*{operands}", " ".join(prefix + name for name in names.split()))
        for prefix, elements in [("atomic_", ["int", "uint"]), ("atom_", ["int", "uint", "long", "ulong"])]
        for operands, names in [("", "inc dec"), (",{T}", _ATOMIC), (",{T},{T}", "cmpxchg")]
        for space in ("global", "local")
    ),
    *((["float"], [""], f"volatile {space} {{T}}*,{{T}}", "atomic_xchg") for space in ("global", "local")),
]


def calls():
    """(name, parameter types) of each overload."""
    found = {}
    for elements, widths, parameters, names in _TABLE:
        for element, width, space in product(elements, widths, WRITABLE if "{space}" in parameters else [""]):
            unsigned = UNSIGNED[RANK[element]]
            words = {"T": element + width, "S": element, "N": width, "space": space, "u": unsigned}
            words |= {"I": SIGNED[RANK[element]] + width, "U": unsigned + width}
            for name in names.format(**words).split():
                found[name, tuple(parameters.format(**words).split(","))] = None
    return list(found)

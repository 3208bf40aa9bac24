"""The builtins whose names carry a type, a width or a rounding mode, or that mix widths.

Conversions, vector loads and stores, and shuffles: thousands of overloads, each written when it is asked for.
"""

import re
from collections.abc import Callable

from abreast.compiler.builtins.overloads import FLOATS, INTEGERS, UNSIGNED, WIDTHS, Overload, Type
from abreast.compiler.builtins.templates import Function, integer_literal, substitute

_WIDTH = r"(?P<width>2|3|4|8|16)"
_ROUNDING = r"(?:_(?P<rounding>rt[ezpn]))?"
_ROUND_TO_WHOLE = {"rte": "rint", "rtp": "ceil", "rtn": "floor"}
_PRECISION = {"float": 24, "double": 53}
_VOID, _SIZE = Type("void"), Type("ulong")

Parameters = tuple[Type, ...]


def lanes(value: str, type_: Type) -> list[str]:
    return [value] if type_.width == 1 else [f"{value}.s{lane:x}" for lane in range(type_.width)]


def vector(type_: Type, parts: list[str]) -> str:
    return f"({type_.name})({', '.join(parts)})"


def _is_number(type_: Type) -> bool:
    return type_.element in INTEGERS + FLOATS and type_.width in WIDTHS


def _convert(name: re.Match[str], parameters: Parameters) -> Function | None:
    result = Type(name["element"], int(name["width"] or 1))
    if len(parameters) != 1 or not _is_number(source := parameters[0]) or source != result.of(source.element):
        return None
    if result.element in FLOATS:
        if name["saturated"]:
            return None
        body = _to_float(source, result, name["rounding"] or "rte")
    elif source.element in FLOATS:
        body = _float_to_integer(source, result, name["rounding"], bool(name["saturated"]))
    else:
        body = _between_integers(source, result, bool(name["saturated"]))
    return Function(result, ((source, "x"),), substitute(f"{{ {body} }}", source))


def _between_integers(source: Type, result: Type, saturated: bool) -> str:
    if not saturated:
        return f"return to({result}, x);"
    least, greatest = max(source.limits[0], result.limits[0]), min(source.limits[1], result.limits[1])
    return f"return to({result}, clamp<T>(x, {integer_literal(least, source)}, {integer_literal(greatest, source)}));"


def _float_to_integer(source: Type, result: Type, rounding: str | None, saturated: bool) -> str:
    rounded = f"x = {_ROUND_TO_WHOLE[rounding]}<T>(x); " if rounding in _ROUND_TO_WHOLE else ""
    if not saturated:
        return f"{rounded}return to({result}, x);"
    least, greatest = result.limits
    lost = max(greatest.bit_length() - _PRECISION[source.element], 0)
    highest = greatest >> lost << lost  # the greatest that the float can hold
    clamped = f"to({result}, min<T>(max<T>(x == x ? x : (T)0, (S){least}.0), (S){highest}.0))"
    if not lost:
        return f"{rounded}return {clamped};"
    return (
        f"{rounded}return to({result}, x > (S){highest}.0) ? ({result}){integer_literal(greatest, result)} : {clamped};"
    )


def _to_float(source: Type, result: Type, rounding: str) -> str:
    digits = _PRECISION.get(source.element, 8 * source.element_size)
    if rounding == "rte" or digits <= _PRECISION[result.element]:
        return f"return to({result}, x);"
    # Round to nearest, convert back to see which way that went, and step to the neighbour if it was the wrong way.
    if source.element in FLOATS:
        back = "I beyond = 0; T back = to(T, nearest);"
    else:
        back = (
            f"{result} top = ({result.element}){source.limits[1] + 1}.0; I beyond = to(I, nearest >= top); "
            f"T back = beyond ? (T)MAX : to(T, nearest < top ? nearest : ({result})0);"
        )
    above, below = "(beyond || back > x)", "(back < x)"
    down = {"rtn": above, "rtp": "(I)0", "rtz": f"({above} && x > (T)0)"}[rounding]
    up = {"rtn": "(I)0", "rtp": below, "rtz": f"({below} && x < (T)0)"}[rounding]
    mask = result.of("int" if result.element == "float" else "long")
    return (
        f"{result} nearest = to({result}, x); {back} "
        f"return nextafter<{result}>(nearest, to({mask}, {down}) ? ({result})-INFINITY "
        f": to({mask}, {up}) ? ({result})INFINITY : nearest);"
    )


def _addresses(name: re.Match[str]) -> list[str]:
    width = int(name["width"] or 1)
    stride = 4 if width == 3 and name["aligned"] else width
    return [f"p[offset * {stride} + {lane}]" for lane in range(width)]


def _holds(name: re.Match[str], pointer: Type) -> bool:
    """Whether a load or store of this name goes through such a pointer."""
    if pointer.space is None or pointer.width != 1:
        return False
    return pointer.element == "half" if name["half"] else _is_number(pointer) and name["width"] is not None


def _load(name: re.Match[str], parameters: Parameters) -> Function | None:
    if len(parameters) != 2 or parameters[0] != _SIZE or not _holds(name, pointer := parameters[1]):
        return None
    result = Type("float" if name["half"] else pointer.element, int(name["width"] or 1))
    parts = [f"({result.element}){address}" for address in _addresses(name)]
    return Function(result, ((_SIZE, "offset"), (pointer, "p")), f"{{ return {vector(result, parts)}; }}")


def _store(name: re.Match[str], parameters: Parameters) -> Function | None:
    if len(parameters) != 3 or parameters[1] != _SIZE or not _holds(name, pointer := parameters[2]):
        return None
    data = parameters[0]
    elements = FLOATS if name["half"] else (pointer.element,)
    if data not in [Type(element, int(name["width"] or 1)) for element in elements] or pointer.space == "constant":
        return None
    values = lanes("data", data)
    if name["half"]:
        values = [f"half_{name['rounding'] or 'rte'}<{data.element}>({value})" for value in values]
    stores = " ".join(f"{address} = {value};" for address, value in zip(_addresses(name), values, strict=True))
    return Function(_VOID, ((data, "data"), (_SIZE, "offset"), (pointer, "p")), f"{{ {stores} }}")


def _shuffle(name: re.Match[str], parameters: Parameters) -> Function | None:
    names = ("x", "y", "mask") if name["two"] else ("x", "mask")
    if len(parameters) != len(names) or not all(_is_number(p) and p.width > 1 and not p.space for p in parameters):
        return None
    source, mask = parameters[0], parameters[-1]
    if parameters[-2] != source or mask.element not in UNSIGNED or mask.element_size != source.element_size:
        return None
    result, width = mask.of(source.element), source.size // source.element_size
    parts = [f"x[{index} & {width - 1}]" for index in lanes("mask", mask)]
    if name["two"]:
        parts = [f"{i} & {width} ? y[{i} & {width - 1}] : {x}" for i, x in zip(lanes("mask", mask), parts, strict=True)]
    return Function(result, tuple(zip(parameters, names, strict=True)), f"{{ return {vector(result, parts)}; }}")


_FAMILIES: dict[str, Callable[[re.Match[str], Parameters], Function | None]] = {
    rf"convert_(?P<element>{'|'.join(INTEGERS + FLOATS)}){_WIDTH}?(?P<saturated>_sat)?{_ROUNDING}": _convert,
    rf"vload(?P<half>(?P<aligned>a)?_half)?{_WIDTH}?": _load,
    rf"vstore(?P<half>(?P<aligned>a)?_half)?{_WIDTH}?{_ROUNDING}": _store,
    r"shuffle(?P<two>2)?": _shuffle,
}


def define(overload: Overload) -> Function | None:
    for pattern, write in _FAMILIES.items():
        if name := re.fullmatch(pattern, overload.name):
            return write(name, overload.parameters)
    return None

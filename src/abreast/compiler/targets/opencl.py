"""Rewrites a kernel's source, so that a vendor's compiler gives code that runs any chunk of any launch.

The kernel gains parameters after its own: a `long` for each global or constant pointer, by which that is rebased, and
the *frame*, which says where the chunk lies. OpenCL C 1.2 has no variable that every function can see, so the frame is
handed down to each helper that needs it. A global offset would not do: it changes neither group ids nor sizes, and
NVIDIA sign-extends it.
"""

import re
import struct
from collections import defaultdict

from abreast.compiler.graphs import reachable
from abreast.compiler.targets.tokens import KERNEL_MACROS, Function, Source, is_name
from abreast.compiler.unit import Signature
from abreast.geometry import Box, Grid

ENTRY = "abreast_entry"

_FRAME = struct.Struct("=16Q")
_WORK_ITEM_FUNCTIONS = frozenset(
    {"get_global_id", "get_group_id", "get_local_id", "get_work_dim"}
    | {"get_global_size", "get_num_groups", "get_local_size", "get_global_offset"}
)
# The driver is only ever asked about a fixed dimension, since PoCL can't link a kernel that asks about a variable one.
_PROLOGUE = """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif
#define __ABREAST_PICK(v, otherwise) (d == 0 ? (v).x : d == 1 ? (v).y : d == 2 ? (v).z : otherwise)
#define __ABREAST_OF(ask, otherwise) __abreast_pick(ask(0), ask(1), ask(2), otherwise, d)
size_t __abreast_pick(size_t x, size_t y, size_t z, size_t w, uint d) { return d < 2 ? d ? y : x : d == 2 ? z : w; }
size_t __abreast_get_global_id(ulong16 f, uint d) { return __ABREAST_PICK(f.s012, 0) + __ABREAST_OF(get_global_id, 0); }
size_t __abreast_get_group_id(ulong16 f, uint d) { return __ABREAST_PICK(f.s345, 0) + __ABREAST_OF(get_group_id, 0); }
size_t __abreast_get_local_id(ulong16 f, uint d) { return __ABREAST_OF(get_local_id, 0); }
size_t __abreast_get_local_size(ulong16 f, uint d) { return __ABREAST_OF(get_local_size, 1); }
size_t __abreast_get_global_size(ulong16 f, uint d) { return __ABREAST_PICK(f.s678, 1); }
size_t __abreast_get_num_groups(ulong16 f, uint d) {
    return __abreast_get_global_size(f, d) / __abreast_get_local_size(f, d);
}
size_t __abreast_get_global_offset(ulong16 f, uint d) { return __ABREAST_PICK(f.s9ab, 0); }
uint __abreast_get_work_dim(ulong16 f) { return f.sf; }
"""
_MASK = (
    "if (get_global_id(0) >= __abreast_frame.sc || get_global_id(1) >= __abreast_frame.sd"
    " || get_global_id(2) >= __abreast_frame.se) return;"
)

_STATEMENT_PRAGMA = re.compile(r"#[ \t]*pragma(?![ \t]+OPENCL[ \t]+EXTENSION).*")
# These must come first in their block.
_LEADING_PRAGMA = re.compile(r"#[ \t]*pragma[ \t]+(?:OPENCL|STDC|clang[ \t]+fp|float_control)\b.*\n")
_BEFORE_EXPRESSIONS = frozenset(("return", "else", "do", "sizeof", "vec_step", "__extension__"))
_INLINE = ("inline", "__inline", "__inline__")
_RESTRICT = ("restrict", "__restrict", "__restrict__")


def frame(grid: Grid, box: Box) -> bytes:
    """The last argument of a launch that covers `box` with whole groups, from an offset of zero."""
    (x, y, z), local, offset = box.start, grid.local_size, grid.global_offset
    first_ids = x + offset[0], y + offset[1], z + offset[2]
    first_groups = x // local[0], y // local[1], z // local[2]
    return _FRAME.pack(*first_ids, *first_groups, *grid.global_size, *offset, *box.shape, grid.dimensions)


def rewrite(text: bytes, signature: Signature, *, aliased: bool, constants_as_globals: bool = False) -> bytes:
    """The source of `ENTRY`, and of only those functions that it calls.

    `constants_as_globals` lifts the device's limit on the size of `constant` arguments. The result does not compile if
    one pointer is used both for those and for the program's own constants.
    """
    source = Source(text.decode(errors="surrogateescape"))  # Every byte comes back as it was.
    functions = list(source.functions())
    callees, callers = defaultdict(set), defaultdict(set)
    for function in functions:
        for index in source.span(function.body):
            if is_name(callee := source.tokens[index]) and source.arguments(index):
                callees[source.tokens[function.name]].add(callee)
                callers[callee].add(source.tokens[function.name])
    used = reachable([signature.name], callees.__getitem__)
    need_frame = reachable(_WORK_ITEM_FUNCTIONS, callers.__getitem__) & used - {signature.name}

    for index, token in enumerate(source.tokens):
        # C99's `inline` leaves a function undefined wherever the compiler chooses not to inline it.
        if token in _INLINE or (aliased and token in _RESTRICT):
            source.edited[index] = ""
    if constants_as_globals:
        _point_at_globals(source, functions)
    _hand_down_frame(source, functions, need_frame)
    for function in functions:
        name = source.tokens[function.name]
        if name == signature.name:
            _make_entry(source, function, signature, constants_as_globals)
        elif name not in used:  # It might need a feature that the device lacks.
            _remove(source, function)
    return (_PROLOGUE + str(source)).encode(errors="surrogateescape")


def _hand_down_frame(source: Source, functions: list[Function], need_frame: set[str]) -> None:
    tokens = source.tokens
    in_bodies = {index for function in functions for index in source.span(function.body)}
    for index, token in enumerate(tokens):
        if token not in need_frame or (opening := source.arguments(index)) is None:
            continue
        before = tokens[index - 1]
        declared = index not in in_bodies or (is_name(before) and before not in _BEFORE_EXPRESSIONS)
        if token in _WORK_ITEM_FUNCTIONS:
            source.edited[index] = f"__abreast_{token}"
        more = "" if _drop_void(source, opening) else ", "
        source.edited[opening] = f"({'ulong16 ' if declared else ''}__abreast_frame{more}"


def _drop_void(source: Source, opening: int) -> bool:
    """Makes `(void)` into `()`, and says whether the parentheses are empty."""
    if source.tokens[opening + 1 : opening + 3] == ["void", ")"]:
        source.edited[opening + 1] = ""
        return True
    return source.tokens[opening + 1] == ")"


def _make_entry(source: Source, function: Function, signature: Signature, constants_as_globals: bool) -> None:
    """Edits the kernel in place, since `local` variables may only be declared in the kernel that is launched."""
    tokens, edited = source.tokens, source.edited
    inside = source.span(function.parameters)
    commas = [index for index in source.outermost(inside) if tokens[index] == ","]
    ends = [function.parameters, *commas, inside.stop]
    added, statements = [], [] if signature.observes_group else [_MASK]
    for number, parameter in enumerate(signature.parameters):
        given = f"__abreast_given{number}"
        if parameter.space in ("global", "constant"):
            added.append(f"long __abreast_base{number}")
            space = "global" if constants_as_globals else parameter.space
            value = f"(__typeof__({given}))((__{space} char *){given} + __abreast_base{number})"
        elif parameter.space == "private" and parameter.layout.fields:
            value = given  # PoCL gives the items of a group one copy of a struct, so each would see the others' writes.
        else:
            continue
        if names := [index for index in range(ends[number], ends[number + 1]) if tokens[index] == parameter.name]:
            edited[names[-1]] = given
            statements.append(f"__typeof__({given}) {parameter.name} = {value};")
    more = "" if _drop_void(source, function.parameters) else ", "
    edited[function.name] = ENTRY
    edited[inside.stop] = more + ", ".join([*added, "ulong16 __abreast_frame"]) + ")"
    gap = source.gaps[function.body + 1]
    split = max((match.end() for match in _LEADING_PRAGMA.finditer(gap)), default=0)
    rest = "\n" + gap[split:] if gap[split:].lstrip(" \t").startswith("#") else gap[split:]
    source.gaps[function.body + 1] = f"{gap[:split]} {' '.join(statements)}{rest}"
    if not {"kernel", "__kernel", *KERNEL_MACROS} & set(tokens[function.first : function.name]):
        edited[function.first] = "__kernel " + edited[function.first]  # Only its prototype said so.


def _remove(source: Source, function: Function) -> None:
    last = source.closing[function.body]
    defines_type = "{" in source.tokens[function.first : function.name]
    for index in range(function.body if defines_type else function.first, last + 1):
        source.edited[index] = ""
    for index in range(function.body + 1, last + 1):
        source.gaps[index] = _STATEMENT_PRAGMA.sub("", source.gaps[index])
    if defines_type:
        source.edited[last] = ";"


def _point_at_globals(source: Source, functions: list[Function]) -> None:
    """Changes `constant` wherever it qualifies a pointee, and leaves the program's own constants."""
    tokens = source.tokens
    in_parameters = {index for function in functions for index in source.span(function.parameters)}
    for index, token in enumerate(tokens):
        if token in ("constant", "__constant"):
            following = index + 1
            while is_name(tokens[following]):
                following += 1
            if tokens[following] == "*" or index in in_parameters:
                source.edited[index] = "const __global"

"""The tests that are not run, and those that contradict the specification, each with its reason.

A faulty test is not dropped. It is amended as little as it takes, and the rest of it is checked as it stands.
"""

import re
from math import inf, nan
from typing import NamedTuple

from conformance.piglit import Section


class Amendment(NamedTuple):
    tests: str  # a pattern to find in "file: test"
    reason: str
    result: tuple[tuple[float, ...], float] | None = None  # for these inputs, the first output is this
    tolerance: float = 0
    local_size: int | None = None
    room: int = 1  # times the declared size of each buffer


AMENDMENTS = (
    Amendment("float-copysign-", "expects copysign(-4, NaN) to be NaN, not 4", result=((-4, nan), 4)),
    Amendment("fdiv-modifiers-.*: fdiv 4.0, y$", "expects 4 / 0 to be NaN, not inf", result=((0,), inf)),
    Amendment("float-fmod-", "expects fmod(3, inf) to be NaN, not 3", result=((3, inf), 3)),
    Amendment("float-lgamma(_r)?-", "expects lgamma(0) to be NaN, not inf", result=((0,), inf)),
    Amendment("float-tgamma-", "expects tgamma(0) to be NaN, not inf", result=((0,), inf)),
    Amendment("float-pow-", "expects pow(2147483647, -inf) to be inf, not 0", result=((2147483647, -inf), 0)),
    Amendment(
        "float-tanpi-",
        "expects tanpi of 2.234567, not of the float that it passes",
        result=((2.234567,), 0.907446034),
    ),
    Amendment(
        "amdgcn-f32-inline-immediates.cl: add integer 64",
        "expects -cl-denorms-are-zero to flush, which is only a hint",
        tolerance=2.0**-143,
    ),
    Amendment(
        "float-(fract|frexp|lgamma_r|modf|remquo|sincos)-.*_local ",
        "races on a local variable unless each work-group has one item",
        local_size=1,
    ),
    Amendment("vload(_half)?-.*(local|private) offset [a-z]+3$", "reads 8 elements from a buffer of 7", room=2),
    Amendment("bswap.cl: v_bswap_v2u16$", "launches 24 work-items on 8 elements", room=3),
    Amendment("clz-optimizations.cl: v_(clz|firstbit)_u16$", "launches 34 work-items on 18 elements", room=2),
    Amendment("constant-load.cl: .* int$", "writes an int2 to a buffer of one int", room=2),
    Amendment("pyrit-wpa-psk.cl: Full", "writes 40 bytes to a buffer of 32", room=5),
)
_UNRUNNABLE = {
    "include-directories.cl": "includes a header that Debian's package lacks",
    "program-tester-check-local-size-test-should-skip.cl": "tests that piglit's own runner skips it",
}


def amendments(file: str, test: str) -> list[Amendment]:
    return [amendment for amendment in AMENDMENTS if re.search(amendment.tests, f"{file}: {test}")]


def reason_to_skip(file: str, config: Section) -> str | None:
    settings = config.settings
    if "need_image_support" in settings:
        return "uses images"
    if "cl_khr_fp16" in settings.get("require_device_extensions", ""):
        return "uses half arithmetic"
    if not int(settings.get("clc_version_min", 10)) <= 12 <= int(settings.get("clc_version_max", 12)):
        return "is for another version of OpenCL C"
    if "device_regex" in settings:
        return "is written in AMD's assembly language"
    return _UNRUNNABLE.get(file.rpartition("/")[2])

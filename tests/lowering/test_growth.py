"""Long kernels, as macros and generators write them, take work in proportion to their length."""

from unittest import mock

import numpy as np
import pytest

import abreast
from abreast.compiler import ir, lowering, sites
from abreast.compiler.lowering.derivations import Derivations
from abreast.compiler.lowering.editing import Editor
from abreast.compiler.targets import nvptx
from abreast.compiler.uniformity import Uniformity, divergent_barriers
from abreast.compiler.unit import Variant


def program(start, statement, end, count):
    body = "".join(statement.replace("@", str(number)) for number in range(count))
    return abreast.Program(f"kernel void k(global int *x, int n) {{ {start} {body} {end} }}")


def calls_in_lowering(unit, owner, method):
    every_site = tuple(site.index for site in sites.find(ir.parse(unit.ir).functions["@k"]))
    with mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)) as counted:
        lowered = lowering.lower(unit, "k", Variant(every_site), nvptx.Machine(90, 81).target)
        divergent_barriers(ir.parse(lowered.ir).functions[f"@{lowering.ITEM}"])
    return counted.call_count


@pytest.mark.parametrize(
    ("start", "statement", "end", "owner", "method"),
    [
        ("global int *p = x;", "*p = @; p += n;", "", Editor, "do"),
        ("int t[64], *p = t;", "if (x[@]) *p++ = @;", "*x = t[n];", Derivations, "step"),
        ("int s = get_local_id(0);", "if (s > 3) { x[@] = 1; s = x[n]; } else s = n + @;", "", Uniformity, "stride"),
        ("", 'printf("%s", n ? "yes @" : "no @");', "", Editor, "do"),
    ],
    ids=["strided pointer", "private stack", "dependent branches", "chosen strings"],
)
def test_twice_the_statements_take_twice_the_calls(start, statement, end, owner, method):
    short, long = (calls_in_lowering(program(start, statement, end, n).unit, owner, method) for n in (50, 100))
    assert 0 < long < 2.5 * short


@pytest.mark.parametrize("start", ["global int *p = x;", "int t[80] = {0}, *p = t;"], ids=["global", "private"])
def test_the_end_of_a_long_chain_is_checked(own_pool, start):
    kernel = program(f"{start} n = x[79];", "*p += @; p += n;", "x[78] = *p = p[-n];", 39).k
    x = np.zeros(80, np.int32)
    x[79] = 2
    own_pool.run(kernel, x, 0, global_size=1)
    assert x[78] == 38
    x[79] = 3
    with pytest.raises(abreast.KernelError, match="<source>:1"):
        own_pool.run(kernel, x, 0, global_size=1)

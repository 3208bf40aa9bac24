import pytest

from abreast.compiler import ir, lowering
from abreast.compiler.frontend import compile_source
from abreast.compiler.targets.host import machine
from abreast.compiler.uniformity import divergent_barriers
from abreast.compiler.unit import Variant


def is_divergent(body):
    source = f"kernel void k(global int *x, int n) {{ int l = get_local_id(0), i = 0; {body} x[l] = i; }}"
    processor = machine.host()
    target = lowering.Target("cpu", processor.triple, str(machine.target_machine(processor).target_data))
    lowered = lowering.lower(compile_source(source.encode()), "k", Variant(), target)
    return bool(divergent_barriers(ir.parse(lowered.ir).functions[f"@{lowering.ITEM}"]))


@pytest.mark.parametrize(
    "body",
    [
        "barrier(1);",
        "if (l) x[l] = 1; barrier(1);",
        "if (x[get_group_id(0)]) barrier(1);",
        "for (; i < n; i++) { if (l < i) x[i * l]++; barrier(1); }",
        "for (; x[i] < l; i++); barrier(1);",
        "x[l] = n / l; barrier(1);",
    ],
)
def test_a_barrier_that_all_reach(body):
    assert not is_divergent(body)


@pytest.mark.parametrize(
    "body",
    [
        "if (l) barrier(1);",
        "if (get_local_id(2)) barrier(1);",
        "if (x[l]) return; barrier(1);",
        "if (atomic_inc(x)) barrier(1);",
        "for (; i < n; i++) { barrier(1); if (x[l] == i) break; }",
        "for (; x[i] < l; i++); if (i & 1) barrier(1);",
        "if (l) { x[l]++; i = x[0]; } if (i) barrier(1);",
    ],
)
def test_a_barrier_that_some_may_miss(body):
    assert is_divergent(body)

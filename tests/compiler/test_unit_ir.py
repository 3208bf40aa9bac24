"""What the analysis and the targets may rely on in `Unit.ir`."""

import numpy as np
import pytest

from abreast.compiler import ir
from abreast.program import Program


def kernel_of(body, before=""):
    source = f"{before}\nkernel void k(global int *restrict a, global int *restrict b, int n) {{\n{body}\n}}"
    module = ir.parse(Program(source).unit.ir)
    return module, module.functions["@k"]


def each(function, opcode):
    return [instruction for instruction in function.instructions() if instruction.opcode == opcode]


def test_every_helper_is_inlined():
    module, kernel = kernel_of(
        "j(a); *b = c99(n) + kept(n) + slow(n) + weak(n);",
        """inline int c99(int x) { return x + 1; }
        __attribute__((noinline, used)) int kept(int x) { return x + get_local_id(0); }
        __attribute__((optnone)) static int slow(int x) { return x * 3; }
        __attribute__((weak)) int weak(int x) { return x * 5; }
        kernel void j(global int *p) { *p = 1; }""",
    )
    assert {name for name, function in module.functions.items() if function.blocks} == {"@j", "@k"}
    assert [call.callee for call in each(kernel, "call")] == ["@_Z12get_local_idj"]


@pytest.mark.parametrize("other", ["*b = 2;", "*(global float *)b = 2;"], ids=["restrict", "punned"])
def test_parameters_may_always_alias(other):
    _, kernel = kernel_of(f"*a = 1; {other} a[1] = *a;")
    assert len(each(kernel, "load")) == 1


def test_accesses_keep_their_own_branches_and_lines():
    module, kernel = kernel_of("if (n)\n a[n] = 1;\nelse\n b[7] = 2;")
    assert sorted(module.place(store) for store in each(kernel, "store")) == ["<source>:4", "<source>:6"]


def test_volatile_accesses_all_stay():
    _, kernel = kernel_of("volatile global int *v = a; *v = 1; *v = 2; *v;")
    assert sum("volatile" in instruction.flags for instruction in kernel.instructions()) == 3


def test_loops_are_left_as_loops():
    _, kernel = kernel_of("for (int i = 0; i < 4; i++) a[i] = 0;\nfor (int i = 0; i < n; i++) b[i + 1] = b[i] + a[i];")
    assert len(ir.Flow(kernel).loops) == len(each(kernel, "store")) == 2
    assert not each(kernel, "call")


def test_barriers_are_neither_copied_nor_merged():
    barrier = "barrier(CLK_GLOBAL_MEM_FENCE);"
    _, kernel = kernel_of(f"if (n) *a = 1; {barrier} if (n) {{ *b = 1; {barrier} }} else {{ b[1] = 2; {barrier} }}")
    assert len(each(kernel, "call")) == 3


def test_a_switch_makes_no_table():
    module, _ = kernel_of("int r = 0; switch (n) { case 0: r = 9; break; case 1: r = 4; break; case 2: r = 77; break;"
                          " case 3: r = 1; break; case 4: r = 31; } *a = r;")  # fmt: skip
    assert not module.globals


@pytest.mark.parametrize("divisor", ["0", "n - n", "n != 7", "n ? 0 : 4"])
def test_a_division_by_zero_is_left_for_the_targets(divisor):
    module, kernel = kernel_of(f"int d = {divisor}; a[*b / d] = 1;")
    assert len(each(kernel, "sdiv")) == len(each(kernel, "store")) == 1
    assert "abreast" not in str(module)


def test_a_divisor_that_turns_out_constant_is_seen():
    _, kernel = kernel_of("*a = part(n, 16);", "uint part(uint x, uint d) { return x / d; }")
    assert each(kernel, "lshr")
    assert not each(kernel, "udiv")


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_branch_on_an_unset_variable_deletes_nothing():
    _, kernel = kernel_of("int unset; if (unset) *a = 1; *b = 2;")
    assert each(kernel, "store")


def test_unset_fields_and_lanes_are_zero(own_pool):
    program = Program("""
    typedef struct { int low, high, pad; } Range;
    Range around(int x) { Range range; range.low = x - 1; range.high = x + 1; return range; }
    kernel void k(global Range *ranges, global int4 *points) {
        int i = get_global_id(0);
        int4 point;
        point.xyz = i;
        ranges[i] = around(i);
        points[i] = point;
    }""")
    ranges, points = np.full((100, 3), 7, np.int32), np.full((100, 4), 7, np.int32)
    own_pool.run(program.k, ranges.view(program.k.parameters[0].dtype), points, global_size=100)
    assert ranges.tolist() == [[i - 1, i + 1, 0] for i in range(100)]
    assert points.tolist() == [[i, i, i, 0] for i in range(100)]


@pytest.mark.parametrize(("initialiser", "zeroed"), [("", False), ("= {0}", True)])
def test_an_array_is_zeroed_only_if_the_source_says_so(initialiser, zeroed):
    _, kernel = kernel_of(f"int table[32] {initialiser}; table[n] = 1; *a = table[*b];")
    assert any(call.callee.startswith("@llvm.memset") for call in each(kernel, "call")) == zeroed


def test_a_store_through_null_is_left_for_the_bounds_check():
    _, kernel = kernel_of("global int *p = 0; *p = n;")
    assert each(kernel, "store")


def test_a_load_that_straddles_a_tables_entries_may_exceed_them_all(pool):
    program = Program("""
    constant uint table[3] = {0, 1, 0};
    typedef struct __attribute__((packed)) { uint value; } Unaligned;
    kernel void k(global const int *x, global int *out) {
        int i = get_global_id(0);
        out[i] = x[((constant Unaligned *)((constant char *)table + 3 + i))->value];
    }""")
    out = np.zeros(2, np.int32)
    pool.run(program.k, np.arange(1000, dtype=np.int32), out, global_size=2)
    assert out.tolist() == [256, 1]

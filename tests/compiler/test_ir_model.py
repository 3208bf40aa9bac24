import llvmlite.binding as llvm
import pytest

from abreast.compiler import ir, sites
from tests.classics.cases import program

LOOPS = """
define void @f(i1 %0, i32 %v1) {
  br label %2
2:
  br i1 %0, label %3, label %"the end"
3:
  switch i32 %v1, label %3 [
    i32 1, label %2
    i32 2, label %"the end"
  ]
"the end":
  ret void
}
"""


def test_printing_what_was_parsed_changes_nothing_for_llvm():
    before, after = (
        str(llvm.parse_assembly(t, llvm.create_context()))
        for t in (program().unit.ir, str(ir.parse(program().unit.ir)))
    )
    assert before == after


@pytest.mark.parametrize(
    "line",
    [
        "%a = atomicrmw volatile umin ptr addrspace(1) %p, i32 1 monotonic, align 4, !dbg !3",
        "%a = cmpxchg weak ptr %p, i64 0, i64 %x seq_cst seq_cst, align 8",
        "%a = shufflevector <2 x i8> %x, <2 x i8> splat (i8 1), <3 x i32> <i32 0, i32 poison, i32 3>",
        "%a = tail call fast float (ptr, ...) @f(ptr nonnull align 4 %p, double 0x3FF0000000000000) #2",
        "%a = extractvalue { i8, [2 x i16] } %x, 1, 0",
        "%a = fcmp nnan true float %x, -1.500000e+00",
        "store <{ i8, i32 }> <{ i8 1, i32 2 }>, ptr getelementptr inbounds nuw (i8, ptr @g, i64 4), align 1",
    ],
)
def test_instructions_round_trip(line):
    assert str(ir.parse_instruction(line)) == line


@pytest.mark.parametrize(
    ("text", "size", "offsets"),
    [("{ i8, <3 x float>, i16 }", 48, (0, 16, 32)), ("<{ i8, i64 }>", 9, (0, 1)), ("[3 x { double, i8 }]", 48, (0,))],
)
def test_layouts(text, size, offsets):
    assert (ir.parse_type(text).size, ir.parse_type(text).offsets) == (size, offsets)


def test_flow_and_renaming():
    module = ir.parse(LOOPS)
    llvm.parse_assembly(str(module), llvm.create_context()).verify()
    flow = ir.Flow(module.functions["@f"])
    entry, outer, inner, end = flow.order
    assert flow.dominators.parent == {outer: entry, inner: outer, end: outer} and flow.reducible
    assert flow.post_dominators.parent == {end: flow.EXIT, inner: end, outer: end, entry: outer}
    assert [(loop.header, loop.blocks) for loop in flow.loops] == [(outer, {outer, inner}), (inner, {inner})]
    assert flow.loops[1].parent is flow.loops[0] and flow.loops[0].exits == [(outer, end), (inner, end)]


def test_sites_know_their_parameters_and_places():
    module = ir.parse(program().unit.ir, only="@saxpy")
    found = [(*site.parameters, site.writing, site.place) for site in sites.find(module.functions["@saxpy"], module)]
    assert found == [(1, False, "classics.cl:5"), (2, False, "classics.cl:5"), (2, True, "classics.cl:5")]

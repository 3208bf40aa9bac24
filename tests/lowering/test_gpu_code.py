"""What can be shown of GPU code with no GPU: that it assembles, and holds no more than it needs."""

import gc
import re
import shutil
import subprocess
import sys

import pytest

import abreast
from abreast.compiler import clang, ir, sites
from abreast.compiler.lowering import llvm
from abreast.compiler.targets import amdgcn, grids, ptx
from abreast.compiler.unit import Variant
from abreast.errors import CompileError
from abreast.geometry import Box
from abreast.kernels import pbkdf2

SOURCE = """
typedef struct { char c; int a[3]; double d; } Mixed;
constant int table[4] = {1, 2, 3, 4};
kernel void plain(float a, global const float *x, global float *y) { y[get_global_id(0)] += a * x[get_global_id(0)]; }
kernel void reduce(global float *x, local float *t, Mixed m, float3 w, char c) {
    local int own[8];
    int i = get_local_id(0);
    t[i] = x[get_global_id(0)];
    own[i & 7] = m.a[i % c];
    for (int step = get_local_size(0) / 2; step; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < step) t[i] += t[i + step];
    }
    x[get_group_id(0)] = t[0] + w.z + own[2] + table[c] + get_global_size(c) + get_work_dim();
}
kernel void parted(global int *x, global int4 *y, local int4 *t) {
    int own[5];
    for (int i = 0; i < 5; i++) own[i] = x[i];
    if (get_local_id(0) < 3) barrier(CLK_LOCAL_MEM_FENCE);
    while (atomic_cmpxchg(x, 0, 1));
    mem_fence(CLK_GLOBAL_MEM_FENCE);
    event_t copied = async_work_group_strided_copy(t, y, 10, 3, 0);
    wait_group_events(1, &copied);
    y[0] /= t[own[x[2]]];
}
"""
MATH = """kernel void math(global float4 *x, global double *y) {
    x[0] = pow(sin(x[1]), x[2]) / sqrt(x[3]) + 1.0f / sqrt(x[4].x);
    y[0] = fmod(exp(y[1]), y[2]);
}"""
PRINTS = 'kernel void prints(int n) { printf("%d %s %v3hlf", n, n ? "a" : "b", (float3)(n)); }'


def assemble(text, arch, tmp_path):
    if shutil.which("ptxas") is None:
        pytest.skip("ptxas is not installed")
    (tmp_path / "k.ptx").write_text(text)
    subprocess.run(["ptxas", "-arch", arch, "-o", tmp_path / "k.cubin", tmp_path / "k.ptx"], check=True)


def built(source, name, variant=None, capability=90):
    unit = abreast.Program(source).unit
    every_site = tuple(site.index for site in sites.find(ir.parse(unit.ir).functions[f"@{name}"]))
    return ptx.build(unit, name, variant or Variant(every_site), capability)


@pytest.mark.parametrize("name", ["plain", "reduce", "parted", "math", "prints"])
def test_guarded_ptx_assembles_and_its_parameters_are_the_frame(name, tmp_path):
    code = built(SOURCE + MATH + PRINTS, name)
    end, offsets = 0, []
    for alignment, bits, count in re.findall(
        rf"\.param (?:\.align (\d+) )?\.[a-z](\d+) .*{ptx.ENTRY}_param_\d+(?:\[(\d+))?", code.ptx.decode()
    ):
        step = int(alignment or int(bits) // 8)
        offsets.append(-(-end // step) * step)
        end = offsets[-1] + int(bits) // 8 * int(count or 1)
    assert offsets[: -3 if code.watched else None] == [field.offset for field in code.convention.fields]
    assemble(code.ptx.decode(), "sm_90", tmp_path)


def test_a_gpu_newer_than_llvm_gets_ptx_that_it_can_compile():
    assert b".target sm_90\n" in built(SOURCE, "plain", capability=150).ptx


@pytest.mark.parametrize("name", ["plain", "reduce", "parted", "math"])
def test_the_oldest_gpu_does_not_abort_llvm(name):
    assert b".target sm_50\n" in built(SOURCE + MATH, name, capability=50).ptx


def test_only_doubtful_barriers_are_counted():
    uniform, parted = (built(SOURCE, name, Variant(reports_faults=False)) for name in ("reduce", "parted"))
    assert not uniform.watched
    assert b".popc" not in uniform.ptx
    assert parted.watched
    assert b".popc" in parted.ptx


def test_barriers_are_counted_where_a_fault_could_leave_a_loop_endless():
    source = """kernel void k(global const int *given, global int *x) {{
        local int shared[2];
        shared[given[0]] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i != {}; i++) x[i & 1] = x[~i & 1] * i;
    }}"""
    assert b".popc" in built(source.format("shared[0]"), "k").ptx
    assert b".popc" not in built(source.format("given[1]"), "k").ptx


def test_reads_bypass_coherence_only_when_nothing_aliases():
    assert b"ld.global.nc" in built(SOURCE, "plain", Variant()).ptx
    assert b"ld.global.nc" not in built(SOURCE, "plain", Variant(aliased=True)).ptx


def test_division_is_correctly_rounded_on_request():
    options = [[], ["-cl-fp32-correctly-rounded-divide-sqrt"]]
    source = "kernel void k(global float *x) { x[0] = sqrt(x[1]) / x[2]; }"
    fast, exact = (ptx.build(abreast.Program(source, each).unit, "k", Variant(), 90).ptx for each in options)
    assert set(re.findall(rb"(?:sqrt|div)\.\w+", fast)) == {b"sqrt.approx", b"div.full"}
    assert set(re.findall(rb"(?:sqrt|div)\.\w+", exact)) == {b"sqrt.rn", b"div.rn"}


def test_unrolled_private_arrays_stay_in_registers():
    assert b".local" not in built(pbkdf2.SOURCE.read_text(), "pbkdf2").ptx


def test_cached_ptx_needs_no_llvm():
    script = f"""if True:
        import sys, abreast
        from abreast.compiler.targets import ptx
        from abreast.compiler.unit import Variant
        ptx.build(abreast.Program({SOURCE!r}).unit, "plain", Variant(), 90)
        print("llvmlite" in sys.modules)"""
    runs = [subprocess.run([sys.executable, "-c", script], check=True, capture_output=True) for _ in range(2)]
    assert runs[1].stdout == b"False\n"


@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
def test_exported_ptx_has_only_the_sources_parameters(arch, tmp_path):
    text = ptx.export(abreast.Program(SOURCE + MATH).unit, arch)
    counts = {name: given.count(".param") for name, given in re.findall(r"\.entry (\w+)\((.*?)\)", text, re.S)}
    assert counts == {"plain": 3, "reduce": 5, "parted": 3, "math": 2}
    assemble(text, arch, tmp_path)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
@pytest.mark.parametrize("source", [SOURCE, MATH], ids=["no math", "math"])
def test_amdgcn_assembles_to_a_code_object(source, arch, tmp_path):
    try:
        text = amdgcn.export(abreast.Program(source).unit, arch)
    except CompileError as error:
        if "needs ROCm" not in str(error):
            raise
        pytest.skip("ROCm's device library is not installed")
    (tmp_path / "k.s").write_text(text)
    zig = str(clang.executable())
    subprocess.run([zig, "clang", "-target", amdgcn.TRIPLE, f"-mcpu={arch}", "-c", "k.s"], check=True, cwd=tmp_path)
    subprocess.run([zig, "ld.lld", "-shared", "--no-undefined", "k.o", "-o", "k.hsaco"], check=True, cwd=tmp_path)
    code = (tmp_path / "k.hsaco").read_bytes()
    assert all(f"{name}.kd".encode() in code for name in abreast.Program(source))


@pytest.mark.parametrize("target", [ptx, amdgcn])
def test_exports_refuse_what_they_cannot_do(target):
    with pytest.raises(CompileError, match="printf"):
        target.export(abreast.Program(PRINTS).unit)
    with pytest.raises(CompileError, match=target.DEFAULT_ARCH):
        target.export(abreast.Program(SOURCE).unit, "pentium")


@pytest.mark.parametrize("shape", [(1, 1, 1), (2**40, 1, 1), (3, 10**7, 1), (65, 3, 200), (1, 1, 10**7), (99, 99, 99)])
@pytest.mark.parametrize("turns", [1, grids.TURNS])
def test_grids_cover_a_box_exactly(shape, turns):
    box = Box((5, 6, 7), (5 + shape[0], 6 + shape[1], 7 + shape[2]))
    block, launches = grids.launches(box, None, box.items + (turns == 1))
    assert 1 <= block[0] * block[1] * block[2] <= 256
    assert block[2] <= 64
    parts, spans = [part for part, _ in launches], (block[0] * turns, *block[1:])
    for part, grid in launches:
        for size, blocks, span, most in zip(part.shape, grid, spans, grids.LARGEST_GRID, strict=True):
            assert (blocks - 1) * span < size <= blocks * span and blocks <= most
    assert sum(part.items for part in parts) == shape[0] * shape[1] * shape[2]
    assert len({part.start for part in parts}) == len(parts)


def test_only_short_independent_items_share_a_thread():
    bodies = {
        "x[i] = 2 * y[i];": True,
        "if (y[i] > 0) x[(int)y[i]] = exp(y[i]);": True,
        "x[i] = get_local_id(0);": False,
        "for (int k = 0; k < y[0]; k++) x[i] += y[k];": False,
        "x[i] = atomic_xchg(x, y[i]);": False,
        "x[i] = ((volatile global float *)y)[0];": False,
        'printf("%d", i);': False,
    }
    for body, shares in bodies.items():
        source = f"kernel void k(global float *x, global float *y) {{ int i = get_global_id(0); {body} }}"
        assert built(source, "k").takes_turns == shares, body


def test_null_pointers_in_every_address_space(tmp_path):
    source = """typedef struct Node { struct Node *next; } Node;
    kernel void k(global int *x, local int *t, constant int *c) {
        Node nodes[9], *head = NULL;
        for (int i = 0; i < x[0]; i++) { nodes[i].next = head; head = nodes + i; }
        for (; head; head = head->next) x[1] += (x != NULL) + (t != NULL) + (c != NULL);
    }"""
    assemble(built(source, "k").ptx.decode(), "sm_90", tmp_path)
    for target in ("ptx", "amdgcn"):
        abreast.Program(source).export(target, tmp_path / target)


def test_a_module_in_a_reference_cycle_is_freed_before_its_context():
    closed = []

    class Cycle:
        def __init__(self, module):
            self.module, self.itself = module, self

        def __del__(self):
            closed.append(self.module._context.closed)

    Cycle(llvm.parse("define void @f() { ret void }"))
    gc.collect()
    assert closed == [False]


@pytest.mark.parametrize("target", ["ptx", "amdgcn"])
def test_a_table_of_strings(target, tmp_path):
    source = """constant char *constant names[] = {"one", "three"};
    kernel void k(global char *x) { x[0] = names[x[1]][x[2]]; }"""
    abreast.Program(source).export(target, tmp_path / "k")
    assert "names" in (tmp_path / "k").read_text()

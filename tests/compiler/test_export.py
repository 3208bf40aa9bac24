import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import abreast
from abreast import ArgumentError, CompileError, Program
from abreast.compiler import convention

EXAMPLES = Path(__file__).parents[2] / "examples"
MIXED = """
typedef struct { char c; double d[2]; } S;
kernel void k(char c, float3 v, global S *out, short h, local int *scratch, S s, constant int *table) {
    *scratch = *table;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)].d[1] = c + v.z + h + scratch[1] + s.d[1];
}"""


def described(path):
    return json.loads(Path(f"{path}.json").read_text())


@pytest.fixture
def il(tmp_path):
    Program(MIXED, "-cl-mad-enable").export("llvm", tmp_path / "k.ll")
    return tmp_path / "k.ll"


def test_the_json_agrees_with_the_ptx(tmp_path):
    Program(MIXED).export("ptx", tmp_path / "k.ptx", arch="sm_90")
    text, stated = (tmp_path / "k.ptx").read_text(), described(tmp_path / "k.ptx")
    assert stated["arch"] == "sm_90"
    assert ".target sm_90" in text
    declared = []
    for alignment, bits, count in re.findall(r"\.param (?:\.align (\d+) )?\.[bu](\d+) .*?_\d+(?:\[(\d+)\])?,?\n", text):
        declared.append((int(bits) // 8 * int(count or 1), int(alignment or int(bits) // 8)))
    parameters = stated["kernels"]["k"]["parameters"]
    assert [(each["size"], each["alignment"]) for each in parameters] == declared
    assert [(field["name"], field["offset"]) for field in parameters[5]["type"]["fields"]] == [("c", 0), ("d", 8)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["k.ptx", "k.ptx.json"]


def test_the_json_agrees_with_the_amdgcn(tmp_path):
    Program(MIXED).export("amdgcn", tmp_path / "k.s")
    declared = re.findall(r"\.offset: +(\d+)\n(?:.*pointee.*\n)? +\.size: +(\d+)", (tmp_path / "k.s").read_text())
    parameters = described(tmp_path / "k.s")["kernels"]["k"]["parameters"]
    assert [(str(each["offset"]), str(each["size"])) for each in parameters] == declared[: len(parameters)]


@pytest.mark.parametrize(
    ("target", "name", "arch", "error", "words"),
    [
        ("cubin", "k", None, ArgumentError, "ptx, amdgcn, spirv, llvm"),
        ("ptx", "k", "gfx90a", CompileError, "sm_90"),
        ("spirv", "k", "sm_90", CompileError, "version of SPIR-V"),
        ("llvm", "k", "sm_90", ArgumentError, "takes no arch"),
        ("llvm", "missing/k", None, ArgumentError, "directory that exists"),
    ],
)
def test_a_refused_export_writes_nothing(tmp_path, target, name, arch, error, words):
    with pytest.raises(error, match=words):
        Program(MIXED).export(target, tmp_path / name, arch)
    assert not list(tmp_path.iterdir())


def test_il_keeps_what_is_known_of_its_kernels(il):
    il.write_bytes(il.read_bytes().replace(b"\n", b"\r\n"))
    original, loaded = Program(MIXED, "-cl-mad-enable").unit, Program.from_il(il).unit
    assert (loaded.kernels, loaded.options, loaded.text) == (original.kernels, original.options, None)


def first_parameter(stated):
    return stated["kernels"]["k"]["parameters"][0]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda stated: stated.update(version=2, kernels=None), "version 2.*Upgrade"),
        (lambda stated: stated.update(format="other"), "format 'other'"),
        (lambda stated: stated.update(target="ptx"), "a ptx export"),
        (lambda stated: stated.update(sha256="0"), "belongs to another export"),
        (lambda stated: stated.update(options=["-load"]), "unknown option"),
        (lambda stated: stated.update(kernels={}), "has the kernels"),
        (lambda stated: stated.pop("kernels"), "JSON is damaged"),
        (lambda stated: stated["kernels"]["k"]["parameters"].pop(), "parameters of k"),
        (lambda stated: first_parameter(stated).update(space="global"), "parameters of k"),
        (lambda stated: first_parameter(stated)["type"].update(size=2), "cannot have 2 bytes"),
    ],
)
def test_damaged_json(il, edit, words):
    stated = described(il)
    edit(stated)
    Path(f"{il}.json").write_text(json.dumps(stated))
    with pytest.raises(CompileError, match=f"cannot load .*k.ll: .*{words}"):
        Program.from_il(il)


@pytest.mark.parametrize(
    ("old", "new", "words"), [(b"ret void", b"ret", "error"), (b"_Z7barrierj", b"system", "needs system")]
)
def test_damaged_code(il, old, new, words):
    code = il.read_bytes().replace(old, new)
    il.write_bytes(code)
    with pytest.raises(CompileError, match="damaged"):
        Program.from_il(il)
    Path(f"{il}.json").write_text(json.dumps(described(il) | {"sha256": convention.checksum(code)}))
    with pytest.raises(CompileError, match=words):
        Program.from_il(il)


def test_missing_json(il):
    Path(f"{il}.json").unlink()
    with pytest.raises(CompileError, match=r"k\.ll\.json is missing"):
        Program.from_il(il)


def test_an_export_of_version_1_still_runs_split(pool, device):
    """Never make this export again: it stands for those that users have kept."""
    if device.startswith("opencl"):
        pytest.skip("vendors' compilers need the source")
    kernel = Program.from_il(Path(__file__).with_name("exports") / "version1.ll").group_sums
    x, sums = np.arange(1024, dtype=np.float32), np.zeros(16, np.float32)
    report = pool.run(kernel, (3, 0.5), x, sums, abreast.Local(256), global_size=1024, local_size=64, max_chunk=256)
    assert (report.strategy, report.shares[0].chunks >= 4) == ("split", True)
    np.testing.assert_array_equal(sums, (0.5 * x + 3).reshape(16, 64).sum(axis=1))


def test_the_example_launches_ptx_without_abreast(tmp_path):
    if not any(each.backend == "cuda" and not each.problem for each in abreast.devices()):
        pytest.skip("needs an NVIDIA GPU")
    Program.from_file(EXAMPLES / "group_sums.cl").export("ptx", tmp_path / "k.ptx")
    printed = subprocess.check_output([sys.executable, EXAMPLES / "launch_ptx.py", tmp_path / "k.ptx"], text=True)
    assert printed == "256 sums agree with NumPy\n"


# One kernel for each thing that LLVM's SPIR-V back end gets wrong unaided, and a few that it gets right.
SPIRV_BODIES = [
    "uint sum = 0; for (int j = 0; j < i + 9; j++) sum += j * j; o[i] = sum;",
    "uint4 v = vload4(i, a); uint4 w = a[0] & 1 ? v : v * 2; vstore4(w, i, o);",
    "int4 v = as_int4(vload4(i, a)); o[i] = any(v) + 2 * all(v) + 4 * any(v.x);",
    "char c = a[i]; o[i] = convert_int(c) + convert_uint(convert_uchar(c)) + convert_float((float)c) + 999;",
    "int4 v = as_int4(vload4(i, a)) >> 22; o[i] = as_uint(convert_char4_sat(v)) ^ as_uint(convert_uchar4_sat(v));",
    "o[i] = convert_int_sat(a[i]) ^ convert_ulong_sat((int)a[i]) >> 8;",
    "vstore4(as_uint4(ldexp(convert_float4(vload4(i, a) & 255), i)), i, o);",
    "local uint t[16]; event_t e = async_work_group_copy(t, a, 16, 0); wait_group_events(1, &e);o[i] = vload2(0, t).y;",
    "local uint t[16]; event_t e = async_work_group_copy(t, a, 16, 0); wait_group_events(1, &e);"
    "e = async_work_group_strided_copy(o, t, 16, 2, 0); wait_group_events(1, &e);",
    "o[i] = __builtin_bitreverse32(a[i]) ^ __builtin_bitreverse8(a[i]);",
    "local uint t[2]; t[0] = 0; barrier(CLK_LOCAL_MEM_FENCE); atomic_add(t, a[i]);"
    "barrier(CLK_LOCAL_MEM_FENCE); o[i] = *t;",
    "ulong x = as_ulong(vload2(i, a)), y = as_ulong(vload2(i + 1, a)), xl = (uint)x, yl = (uint)y;"
    "ulong m = (x >> 32) * yl + (xl * yl >> 32), n = xl * (y >> 32) + (uint)m;"
    "vstore2(as_uint2((x >> 32) * (y >> 32) + (m >> 32) + (n >> 32)), i, o);",
    "o[i] = as_ulong(vload2(i, a)) * 0x9E3779B97F4A7C15ULL >> 64;",
    "int t[16] = {0}; t[a[i] & 15] = s.c; o[i] = t[i] + s.d;",
]
SPIRV_SOURCE = "typedef struct { char c; int d; } S;\n" + "\n".join(
    f"kernel void k{number}(global uint *o, global const uint *a, S s) {{ int i = get_global_id(0); {body} }}"
    for number, body in enumerate(SPIRV_BODIES)
)


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="needs spirv-tools")
@pytest.mark.parametrize("source", [SPIRV_SOURCE, MIXED], ids=["builtins", "parameters"])
def test_spirv_is_valid(tmp_path, source):
    Program(source).export("spirv", tmp_path / "k.spv")
    subprocess.run(["spirv-val", "--target-env", "spv1.2", tmp_path / "k.spv"], check=True)


def test_spirv_gives_what_the_source_gives(tmp_path):
    (tmp_path / "k.cl").write_text(SPIRV_SOURCE)
    Program(SPIRV_SOURCE).export("spirv", tmp_path / "k.spv")
    command = [sys.executable, Path(__file__).with_name("compare_spirv.py"), tmp_path / "k.cl", tmp_path / "k.spv"]
    printed = subprocess.check_output(command, text=True).split()
    if not printed:
        pytest.skip("no OpenCL device takes SPIR-V")
    assert printed == ["same"] * len(SPIRV_BODIES)


@pytest.mark.parametrize(
    ("body", "words"), [('printf("%d", 1);', "printf"), ("*o = *o * 0x9E3779B97F4A7C15ULL >> 70;", "128 bits")]
)
def test_what_spirv_lacks_is_named(tmp_path, body, words):
    with pytest.raises(CompileError, match=f"<source>:2: .*{words}"):
        Program(f"kernel void k(global ulong *o) {{\n{body} }}").export("spirv", tmp_path / "k.spv")


def test_an_export_goes_through_a_link_and_never_replaces_a_pipe(tmp_path):
    (link := tmp_path / "link.ll").symlink_to(kept := tmp_path / "kept.ll")
    Program(MIXED).export("llvm", link)
    assert link.is_symlink() and "define" in kept.read_text()
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ArgumentError, match="not a regular file"):
        Program(MIXED).export("llvm", pipe)
    assert pipe.is_fifo()

"""The library as a whole: it is complete, it has the ABI that clang expects, and it compiles for every target."""

import random
import re
import shutil
import subprocess

import pytest
from builtin_calls import calls

import abreast
from abreast.compiler import builtins, clang
from abreast.compiler.builtins import Overload, Type


def prototypes(ir, keyword):
    """Each builtin's result and parameter types, as LLVM has them."""
    kinds = r'<\d+ x \w+>|ptr addrspace\(\d\)|target\("[\w.]+"\)|\b(?:ptr|void|float|double|i\d+)\b'
    heads = re.findall(rf"^{keyword} (.*)@(_Z\w+)(\(.*\))", re.sub(r"range\(.*?\)", "", ir), re.MULTILINE)
    return {symbol: re.findall(kinds, result + parameters) for result, symbol, parameters in heads}


@pytest.fixture(scope="module")
def declared():
    """What clang declares when a program calls every builtin."""
    source = "".join(
        f"void f{index}({', '.join(f'{type_} a{n}' for n, type_ in enumerate(types))}) "
        f"{{ {name}({', '.join(f'a{n}' for n in range(len(types)))}); }}\n"
        for index, (name, types) in enumerate(calls())
    )
    found = prototypes(clang.run([*clang.OPENCL, "-O0", "-w", "-emit-llvm"], source.encode()).decode(), "declare")
    assert len(found) == len(calls())
    return found


def test_every_builtin_is_supported(declared):
    assert [symbol for symbol in declared if not builtins.supports(symbol)] == []


@pytest.mark.parametrize("target", ["cpu", "cuda", "amdgcn"])
def test_the_library_defines_what_is_asked_for_with_clangs_types(declared, target):
    shuffled = random.Random(target).sample(sorted(declared), len(declared))
    one_of_each_name = {builtins.demangle(symbol).name: symbol for symbol in shuffled}.values()
    defined = prototypes(builtins.library(one_of_each_name, target), "define")
    assert defined == {symbol: declared[symbol] for symbol in one_of_each_name}


def test_only_what_is_called_is_written():
    text = builtins.source.write(["_Z3expf"], "cpu")
    assert "exp_tail" in text
    assert "sin" not in text.replace("since", "")
    assert len(text) < len(builtins.source.write([], "cpu")) + 3000


@pytest.mark.parametrize(
    "symbol",
    [
        "printf",
        "_Z13get_global_idj",
        "_Z3sini",
        "_Z3sinDh",
        "_Z3sinff",
        "_Z3sinDv5_f",
        "_Z3dotDv8_fS_",
        "_Z6two_toi",
        "_Z10vendor_sinf",
        "_Z12convert_int4Dv2_f",
        "_Z17convert_float_sati",
        "_Z7vstore2Dv2_fmPU3AS2f",
        "_Z15get_image_width14ocl_image2d_ro",
        "_Z3minS3_",
        "_Z999sin",
    ],
)
def test_other_symbols_are_not_supported(symbol):
    assert not builtins.supports(symbol)


def test_demangling_follows_back_references():
    vector, pointer = Type("float", 3), Type("float", 3, "global")
    assert builtins.demangle("_Z1fDv3_fS_PU3AS1KS_S1_PU3AS3ViDv2_mS4_") == Overload(
        "f", (vector, vector, pointer, pointer, Type("int", 1, "local"), Type("ulong", 2), Type("ulong", 2))
    )


@pytest.mark.parametrize(("options", "approximate"), [("", False), ("-cl-fast-relaxed-math", True)])
def test_only_relaxed_math_makes_ordinary_functions_approximate(tmp_path, options, approximate):
    pytest.importorskip("cuda.pathfinder")
    program = abreast.Program("kernel void k(global float *f) { f[0] = sin(f[1]); }", options)
    program.export("ptx", tmp_path / "k.ptx")
    assert ("sin.approx" in (tmp_path / "k.ptx").read_text()) == approximate


def test_cuda_gets_the_hardwares_own_instructions(tmp_path):
    pytest.importorskip("cuda.pathfinder")
    program = abreast.Program("""
    kernel void k(global float *f, global uint *u, global long *l) {
        f[0] = native_sin(f[1]) + native_exp(f[2]) + native_log(f[3]) + native_sqrt(f[4]) + native_divide(f[5], f[6]);
        f[7] = rsqrt(f[8]);
        u[0] = rotate(u[1], u[2]) + mul_hi(u[3], u[4]) + clz(u[5]) + popcount(u[6]);
        l[0] = mul_hi(l[1], l[2]);
    }""")
    program.export("ptx", tmp_path / "k.ptx")
    ptx = (tmp_path / "k.ptx").read_text()
    wanted = ["sin.approx", "ex2.approx", "lg2.approx", "\tsqrt.approx", "div.approx", "rsqrt.approx"]
    wanted += ["shf.l.wrap", "mul.hi.u32", "clz.b32", "popc.b32", "mul.hi.s64"]
    assert [instruction for instruction in wanted if instruction not in ptx] == []
    if shutil.which("ptxas"):
        subprocess.run(["ptxas", "-arch=sm_90", "-o", tmp_path / "k.cubin", tmp_path / "k.ptx"], check=True)

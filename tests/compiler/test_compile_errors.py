"""What is refused, how it is worded, and the limits."""

import os
import re

import numpy as np
import pytest

from abreast import Local
from abreast.compiler import clang, preprocess
from abreast.errors import CompileError
from abreast.program import Program


def message(source, options=()):
    with pytest.raises(CompileError) as error:
        Program(source, options)
    assert type(error.value) is CompileError
    return str(error.value)


def pointed_at(text):
    """The rest of the line that the first caret stands under."""
    lines = text.splitlines()
    row = next(index for index, line in enumerate(lines) if line.lstrip().startswith("|") and "^" in line)
    return lines[row - 1][lines[row].index("^") :]


@pytest.mark.parametrize("declaration", ["", "int missing(int);"], ids=["from clang", "from abreast"])
def test_the_authors_own_file_line_and_caret(tmp_path, declaration):
    path = tmp_path / "my kernel.cl"
    path.write_text(
        f"#define ONE (0 + 1)\n{declaration}\nkernel void k(global int *o) {{\n\t*o  = ONE + missing(2);\n}}"
    )
    with pytest.raises(CompileError) as error:
        Program.from_file(path)
    assert str(error.value).startswith(f"{path}:4:14: error: ")
    assert "*o  = ONE + missing(2);" in str(error.value)
    assert pointed_at(str(error.value)) == "missing(2);"


@pytest.mark.parametrize("declaration", ["", "int missing(int);"], ids=["from clang", "from abreast"])
def test_an_error_in_a_header(tmp_path, declaration):
    (tmp_path / "h.h").write_text(f"{declaration}\nint f(void) {{ return missing(2); }}")
    (tmp_path / "k.cl").write_text('#include "h.h"\nkernel void k(global int *o) { *o = f(); }')
    with pytest.raises(CompileError) as error:
        Program.from_file(tmp_path / "k.cl")
    assert f"{tmp_path}/h.h:2:22: error: " in str(error.value)
    assert pointed_at(str(error.value)) == "missing(2); }"


UNSUPPORTED = {
    "image": ("kernel void j(read_only image2d_t picture) {}", "", "images"),
    "sampler": ("constant sampler_t s = CLK_FILTER_LINEAR;", "", "samplers"),
    "half": ("", "half h = 1; *o = h * h;", "half arithmetic"),
    "half vector": ("", "half4 h;", "half arithmetic"),
    "half through a pointer": ("", "*o = *(global half *)o;", "half arithmetic"),
    "_Float16": ("", "_Float16 h = *o; *o = h * h;", "half arithmetic"),
    "long double": ("", "long double d = *o; *o = d * d;", "long double"),
    "recursion": ("int f(int n) { return n ? f(n - 1) : 0; }", "*o = f(*o);", "recursion is not supported: f calls f"),
    "mutual recursion": (
        "int g(int); int f(int n) { return g(n); } int g(int n) { return f(n); }",
        "f(1);",
        "recursion",
    ),
    "kernel recursion": ("", "k(o);", "recursion is not supported: k calls k"),
    "undefined function": ("float sinf(float);", "*o = sinf(*o);", "sinf is declared but never defined"),
    "undefined kernel": ("kernel void j(void);", "j();", "error: j is declared but never defined"),
    "undefined variable": ("extern constant int t[4];", "*o = t[2];", "t is declared but never defined"),
    "unknown overload": ("__attribute__((overloadable)) int sin(int, int);", "*o = sin(1, 2);", "builtin sin"),
    "work-group function": ("", "*o = work_group_reduce_add(1);", "OpenCL C 2.0"),
    "C11 atomics": ("", "atomic_fetch_add(o, 1);", "OpenCL C 2.0"),
    "generic": ("", "generic int *p = o;", "OpenCL C 2.0"),
    "block": ("", "int (^b)(void) = ^{ return 1; };", "OpenCL C 2.0"),
    "asm": ("", 'asm("exit;");', "inline assembly"),
    "__asm__": ("", '__asm__ volatile("exit;");', "inline assembly"),
    "file asm": ('__asm__("exit;");', "", "inline assembly"),
    "clang's builtin": ("", "*o = __builtin_powf(*o, 2.5f);", "llvm.pow"),
    "clang's atomics": ("", "__sync_fetch_and_add(o, 1);", "atomic_add"),
    "computed goto": ("", "void *p = &&end; goto *p; end:;", "GNU"),
    "alloca": ("", "*o = *(int *)__builtin_alloca(*o);", "alloca"),
    "function pointer": ("int f(void);", "int (*p)(void) = f;", "function"),
    "address space through an integer": ("", "((int *)((size_t)o + 4 * *o))[1] = 1;", "another address space"),
    "address space through a union": (
        "union U { global int *given; constant int *taken; };",
        "union U u = {o}; *o = u.taken[1];",
        "another address space",
    ),
    "undefined enum": ("enum E; kernel void j(global enum E *p) {}", "", "parameter p uses enum E"),
    "enormous type": ("kernel void j(global char (*p)[1L << 31]) {}", "", "2 GiB"),
    "printf of an odd width": ("", 'printf("%d", (_BitInt(7))*o);', "printf takes"),
    "wide parameter": ("kernel void j(global long long *p) {}", "", "parameter p uses the type long long"),
}


@pytest.mark.parametrize(("before", "body", "feature"), UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_unsupported_features_are_named_with_their_line(before, body, feature):
    text = message(f"\n\n{before} kernel void k(global int *o) {{ {body} }}")
    assert text.startswith("<source>:3")
    assert feature in text
    assert "<stdin>" not in text
    assert "<scratch" not in text


def test_an_undefined_variable_behind_a_table_of_pointers():
    tables = "constant int a[2] = {1, 2}; extern constant int b[2]; constant int *constant both[2] = {a, b};"
    assert "needs b" in message(tables + "kernel void k(global int *o) { *o = both[*o][1]; }")


def test_an_address_may_return_to_its_own_space(pool):
    source = """kernel void k(global int *o, local int *t) {
        *(global int *)((size_t)o + 4 * get_global_id(0) + ((size_t)t & 3)) = 5;
    }"""
    out = np.zeros(8, np.int32)
    pool.run(Program(source).k, out, Local(4), global_size=8)
    assert out.tolist() == [5] * 8


def test_helpers_that_no_kernel_calls_are_not_judged():
    assert "k" in Program("int g(int); int f(int n) { return f(g(n)); } kernel void k() {}")


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in message("void f(void); kernel void k() { f(); } // \x1b[2J")


def test_source_size():
    assert "limit of 16 MiB" in message(" " * (preprocess.MAX_SOURCE_BYTES + 1))
    with pytest.raises(CompileError, match="limit of 16 MiB"):
        Program.from_file("/dev/zero")


def doubling(seed):
    return "\n".join([f"#define M0 {seed}", *(f"#define M{n + 1} M{n} M{n}" for n in range(60)), "M60"])


def test_a_macro_that_expands_without_end():
    assert "expands to more than the limit of 16 MiB" in message(doubling("x" * 1000))


def test_a_macro_that_takes_for_ever(monkeypatch):
    monkeypatch.setattr(preprocess, "_BUDGET", clang.Budget(seconds=1))
    assert "more than the limit of 1 seconds" in message(doubling(""))


def test_endless_and_enormous_headers(tmp_path):
    assert "k" in Program('#include "/dev/zero"\nkernel void k() {}')  # clang reads a device as empty
    with open(tmp_path / "big.h", "wb") as header:
        header.truncate(3 << 30)
    assert re.search("limit of|too large|memory", message(f'#include "{tmp_path}/big.h"'))


def test_a_header_that_never_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(clang, "_PATIENCE", 0.1)
    os.mkfifo(tmp_path / "pipe.h")
    assert "stood still" in message(f'#include "{tmp_path}/pipe.h"')


def test_inlining_without_end():
    helpers = "".join(f"int f{n + 1}(int x) {{ return f{n}(f{n}(x)); }}\n" for n in range(40))
    text = message(f"int f0(int x) {{ return x * x; }}\n{helpers}kernel void k(global int *o) {{ *o = f40(*o); }}")
    assert "limit of 1,000,000 instructions" in text


@pytest.mark.parametrize(
    ("variable", "space"),
    [
        ("int t[1 << 20];", "private"),
        ("local int t[1 << 21];", "local"),
        ("constant int t[1 << 25] = {1};", "constant"),
    ],
)
def test_declared_memory(variable, space):
    fill = "" if space == "constant" else "t[o[1]] = 1;"
    assert f"bytes of {space} memory" in message(f"kernel void k(global int *o) {{ {variable} {fill} *o = t[*o]; }}")


def test_a_type_with_too_many_fields():
    types = "".join(f"typedef union {{ T{n} a, b; }} T{n + 1};" for n in range(40))
    assert "limit of 65,536 fields" in message(f"typedef int T0; {types} kernel void k(global T40 *p) {{}}")


@pytest.mark.parametrize("depth", [300, 600])
def test_types_that_are_nested_too_deeply(depth):
    types = "".join(f"typedef struct {{ T{n} a; }} T{n + 1};" for n in range(depth))
    body = f"T{depth} t[9]; ((int *)t)[o[1]] = 1; *o = ((int *)t)[*o];"
    assert "nested too deeply" in message(f"typedef int T0; {types} kernel void k(global int *o) {{ {body} }}")


def test_a_crash_of_clang_is_an_error():
    assert message("int x = " + "!" * 200_000 + "1;").startswith("the compiler crashed")


@pytest.mark.parametrize(
    ("source", "note"),
    [
        ('extern "C" __global__ void k(float *x) {}', "looks like CUDA"),
        ("kernel void k(global float *x) { x[threadIdx.x] = 1; }", "looks like CUDA"),
        ("kernel void k(global float *x) { *x = sqrtf(*x); }", "no suffix"),
        ("kernel void k(global uint32_t *x) {}", "uchar to ulong"),
        ("#include <math.h>", "need no #include"),
        ("#include <pyopencl-complex.h>", "PyOpenCL's headers"),
        ("kernel void k(size_t n) {}", "as ulong"),
        ("kernel void k(int n) { local float tile[n]; }", "abreast.Local"),
        ("kernel void k(global float *x) { atomic_add(x, 1.0f); }", "atomic_cmpxchg"),
    ],
)
def test_habits_from_elsewhere_get_a_note(source, note):
    text = message(source)
    assert note in text.partition("\nnote: ")[2]
    assert "prelude.h" not in text

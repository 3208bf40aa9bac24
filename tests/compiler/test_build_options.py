import warnings
from pathlib import Path

import pytest

from abreast.compiler.options import parse
from abreast.errors import CompileError
from abreast.program import Program

STORE = "kernel void k(global float *out, float a, float b) { *out = a / b + 0.1; }"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-DA=1 -D B", ["-DA=1", "-DB"]),
        ("-D 'A=1 + 2'  -I \"/a b\"", ["-DA=1 + 2", "-I/a b"]),
        (["-D", "A=1 + 2", "-I", Path("/a b")], ["-DA=1 + 2", "-I/a b"]),
        (["-D A=x - y", "-I/a b", ""], ["-DA=x - y", "-I/a b"]),
        (["-DA=1 -DB=2", "-DC -DD"], ["-DA=1", "-DB=2", "-DC", "-DD"]),
        (iter(["-DF(x,y)=x*y", '-DS="a b"']), ["-DF(x,y)=x*y", '-DS="a b"']),
    ],
)
def test_spellings(given, expected):
    assert list(parse(given).preprocessor) == expected


@pytest.mark.parametrize(
    "option", ["-O3", "-o", "-Xclang", "-load", "-fplugin=x.so", "@file", "-MD", "-cl-ext=+all", "-cl-std=CL2.0", "x"]
)
def test_any_other_option_is_refused_by_name(option):
    with pytest.raises(CompileError) as error:
        Program(STORE, [option])
    assert repr(option) in str(error.value)


@pytest.mark.parametrize(
    "given", ["-D", "-I", "-D 'A", "-D1=2", ["-D", "-load"], ["-DA=1\n#x"], [3], b"-w", ["-DA=\0"]]
)
def test_malformed_options(given):
    with pytest.raises(CompileError):
        Program(STORE, given)


def test_every_standard_option_is_taken():
    flags = (
        "-cl-single-precision-constant -cl-denorms-are-zero -cl-fp32-correctly-rounded-divide-sqrt -cl-opt-disable "
        "-cl-mad-enable -cl-no-signed-zeros -cl-unsafe-math-optimizations -cl-finite-math-only -cl-fast-relaxed-math "
        "-cl-kernel-arg-info -cl-strict-aliasing"
    )
    assert set(Program(STORE, f"{flags} -cl-std=CL1.1 -w -Werror").unit.options) == set(flags.split())


def test_options_reach_the_code():
    plain = Program(STORE)
    assert "doubles" in plain.k.signature.features
    assert "doubles" not in Program(STORE, "-cl-single-precision-constant").k.signature.features
    assert "!fpmath" in plain.unit.ir
    assert "!fpmath" not in Program(STORE, "-cl-fp32-correctly-rounded-divide-sqrt").unit.ir
    relaxed = Program(f"#ifdef __FAST_RELAXED_MATH__\n{STORE}\n#endif", "-cl-fast-relaxed-math")
    assert "fdiv fast" in relaxed.unit.ir
    assert Program(STORE, "-cl-opt-disable").unit.ir == plain.unit.ir


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("int f(int x) { x + ONE; } kernel void k(global int *o) { *o = f(1); }", "does not return a value"),
        ("kernel void k(global int *o) { int sum; sum += ONE; *o = sum; }", "'sum' is uninitialized"),
        ("kernel void k(global int *o) { *o == ONE; }", "comparison result unused"),
    ],
)
def test_likely_mistakes_are_warned_of_even_from_the_cache(code, words):
    source = f"#define ONE (0 + 1)\n{code}"
    for _ in range(2):
        with pytest.warns(SyntaxWarning, match=words) as caught:
            Program(source)
        assert str(caught[0].message).startswith("<source>:2:") and code in str(caught[0].message)
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        Program(source, "-w")


@pytest.mark.filterwarnings("error")
def test_other_warnings_matter_only_under_werror():
    source = "kernel void k(global int *out) { global float *f = out; *f = 1; }"
    assert "k" in Program(source)
    with pytest.raises(CompileError, match="incompatible pointer types"):
        Program(source, "-Werror")


def test_werror_judges_the_source_as_written():
    source = "#define IS(a) (a == 1)\nkernel void k(global int *o) { if (IS(*o)) *o = 2; }"
    assert "k" in Program(source, "-Werror")

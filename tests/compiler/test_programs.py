import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from abreast.errors import ArgumentError, CompileError
from abreast.program import Program

SOURCE = """
kernel void scale(float a, global float *y) { y[get_global_id(0)] *= a; }
kernel void export() {}
kernel void größe() {}
"""


@pytest.fixture(scope="module")
def program():
    return Program(SOURCE)


def test_finding_kernels(program):
    assert program.scale is program["scale"]
    assert [program[name].name for name in program] == ["scale", "export", "größe"]
    assert "scale" in dir(program)
    assert repr(program) == "<Program with scale, export, größe>"
    assert repr(program.scale) == "<Kernel scale(float a, global float *y)>"


def test_a_misspelt_name(program):
    expected = "^there is no kernel 'scal'. The program has scale, export, größe. Did you mean scale"
    with pytest.raises(KeyError, match=expected):
        program["scal"]
    with pytest.raises(ArgumentError, match=expected):
        _ = program.scal
    assert not hasattr(program, "scal")
    with pytest.raises(AttributeError, match="has none"):
        _ = Program("").scale


@pytest.mark.parametrize("source", ["kernels/blur.cl", Path("blur.ocl")])
def test_a_path_given_as_source(source):
    with pytest.raises(CompileError, match="from_file"):
        Program(source)


def test_pickling(program):
    assert program.scale.binder  # what it has worked out stays behind
    for twin in (pickle.loads(pickle.dumps(program)), copy.deepcopy(program)):
        assert twin.scale.unit == program.unit
        assert twin.scale.unit is twin.unit
        assert "binder" not in vars(twin.scale)
    with pytest.raises(KeyError) as error:
        program["x"]
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_explain_takes_the_keywords_of_run(program):
    y = np.ones(1000, np.float32)
    plan = program.scale.explain(2, y, global_size=1000, local_size=10, verify="off", timeout=1, max_chunk=50)
    assert (plan.strategy, plan.local_size) == ("split", (10,))
    assert (y == 1).all()
    with pytest.raises(TypeError, match="local"):
        program.scale.explain(2, y, global_size=1000, local=10)


def test_threads_compile_at_once():
    def compiled(number):
        return Program("kernel void k(global int *o) { *o = N; }", f"-DN={number}").unit.ir

    with ThreadPoolExecutor(4) as threads:
        for number, text in enumerate(threads.map(compiled, range(8))):
            assert f"store i32 {number}," in text


def test_llvm_stays_out_of_the_users_process(tmp_path):
    script = (
        f"import sys; from abreast.program import Program; program = Program({SOURCE.splitlines()[1]!r})\n"
        "program.export('ptx', sys.argv[1]); program.export('llvm', sys.argv[1]); Program.from_il(sys.argv[1])\n"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], check=True)


def test_habits_from_other_libraries_are_told_what_to_write():
    program = Program(SOURCE, None)
    with pytest.raises(TypeError, match=r"abreast.run\(program.scale, a, y, global_size=n\)"):
        program.scale(None, (4,), None, 2, np.ones(4))
    with pytest.raises(AttributeError, match="built when it is made"):
        program.build()
    with pytest.raises(CompileError, match=r"use Program\(source\)"):
        Program.from_file(SOURCE)
    with pytest.raises(CompileError, match="not dict"):
        Program(SOURCE, {"N": 4})


@pytest.mark.parametrize("specifier", ["inline", "extern inline", "static inline"])
def test_inline_kernels_and_helpers_run(pool, specifier):
    source = f"{specifier} int seven(void) {{ return 7; }} inline kernel void k(global int *o) {{ *o = seven(); }}"
    out = np.zeros(1, np.int32)
    pool.run(Program(source).k, out, global_size=1)
    assert out[0] == 7


@pytest.mark.parametrize(("kernel", "array"), [("größe", "x"), ("k", "φ"), ("k$1", "x$")])
def test_names_beyond_letters_and_digits_run(pool, kernel, array):
    source = f"""kernel void {kernel}(global int *{array}) {{
        {array}[get_global_id(0)] = get_global_id(0);
        barrier(CLK_GLOBAL_MEM_FENCE);
    }}"""
    out = np.zeros(64, np.int32)
    pool.run(Program(source)[kernel], out, global_size=64, local_size=4, max_chunk=16)
    assert out.tolist() == list(range(64))

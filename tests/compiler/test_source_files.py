"""Sources as people save them, their headers, and the text that devices get."""

import os
import subprocess
import sys

import pytest

from abreast.errors import CompileError
from abreast.program import Program

SOURCE = b"// caf\xc3\xa9\n#define N \\\n 7\nkernel void k(global int *out) {\n    *out = N;\n}\n"
USES_HEADER = '#include "n.h"\nkernel void k(global int *out) { *out = N; }'


def stores(program, number):
    return f"store i32 {number}," in program.unit.ir


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + SOURCE,
        SOURCE.replace(b"\n", b"\r\n"),
        SOURCE.replace(b"\n", b"\r"),
        SOURCE.replace(b"\xc3\xa9", b"\xe9"),
        SOURCE.rstrip(),
        SOURCE + b"// no newline",
    ],
    ids=["bom", "crlf", "cr", "latin-1", "unended", "unended comment"],
)
def test_encodings_and_line_ends(tmp_path, content):
    (tmp_path / "k.cl").write_bytes(content)
    program = Program.from_file(tmp_path / "k.cl")
    assert stores(program, 7)
    assert "!DILocation(line: 5," in program.unit.ir


def test_utf16_is_refused_by_name():
    with pytest.raises(CompileError, match="UTF-16"):
        Program(SOURCE.decode().encode("utf-16"))


@pytest.mark.parametrize("name", ["a b", "é;ü", 'q"\\??(', "-o", "@x", os.fsdecode(b"\xff")])
def test_awkward_paths(tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    (folder / "n.h").write_bytes(b"\xef\xbb\xbf#define N 3\r\n")
    (folder / f"{name}.cl").write_text(USES_HEADER)
    assert stores(Program.from_file(folder / f"{name}.cl"), 3)
    assert stores(Program(USES_HEADER, ["-I", folder]), 3)


def test_headers_edited_hidden_or_newly_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("src", "include"):
        (tmp_path / folder).mkdir()
    (tmp_path / "src/k.cl").write_text(USES_HEADER)
    (tmp_path / "n.h").write_text("#define N 9")  # the working directory is not searched for a file's headers
    for header, number in [("include/n.h", 1), ("include/n.h", 2), ("src/n.h", 3)]:
        (tmp_path / header).write_text(f"#define N {number}")
        os.utime(tmp_path / header, (0, 0))
        assert stores(Program.from_file("src/k.cl", "-I include"), number)

    optional = '#if __has_inc\\\nlude("new.h")\nkernel void found() {}\n#endif'
    assert "found" not in Program(optional)
    (tmp_path / "new.h").touch()
    assert "found" in Program(optional)


def test_system_headers_and_the_environment_are_ignored(tmp_path, monkeypatch):
    (tmp_path / "n.h").write_text("#define N 1")
    monkeypatch.setenv("CPATH", str(tmp_path))
    for source in (USES_HEADER, "#include <stdint.h>"):
        with pytest.raises(CompileError, match="file not found"):
            Program(source)


def test_an_ascii_locale(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void größe() { é; }", encoding="utf-8")
    script = (
        "import sys; from abreast.program import Program\n"
        "try: Program.from_file(sys.argv[1])\n"
        "except Exception as error: print(ascii(error))"
    )
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "k.cl"], env=environment, text=True)
    assert r"undeclared identifier '\xe9'" in printed.replace("\\'", "'")


def test_standard_names_stay_and_can_be_tested():
    text = Program("""
        #if defined(M_PI) && defined(as_int) && FLT_MANT_DIG == 24 && INT_MAX > 1 << 30 && cl_khr_fp64
        #if __OPENCL_VERSION__ == CL_VERSION_1_2 && !defined(cl_khr_fp16) && !defined(__IMAGE_SUPPORT__)
        #define MINE as_float(1) * M_PI_F + FLT_MAX
        kernel void k(global float *out) { size_t i = 0; out[i] = MINE; barrier(CLK_LOCAL_MEM_FENCE); }
        #endif
        #endif
    """).unit.text.decode()
    assert "size_t i = 0; out[i] = as_float(1) * M_PI_F + FLT_MAX; barrier(CLK_LOCAL_MEM_FENCE);" in text
    assert "typedef" not in text
    assert "#define" not in text


def test_a_standard_macro_can_be_replaced():
    assert stores(Program("#define M_PI 3\nkernel void k(global int *out) { *out = M_PI * 100; }"), 300)
    assert stores(Program("#undef M_E\nconstant int M_E = 5;\nkernel void k(global int *out) { *out = M_E; }"), 5)


def test_pragmas_survive_with_their_macros_expanded():
    program = Program("""
        #pragma OPENCL EXTENSION cl_khr_fp64 : enable
        #define TIMES 2 * 2
        kernel void k(global int *out, int n) {
            #pragma unroll TIMES
            for (int i = 0; i < n; i++) out[i] = i;
        }""")
    assert b"#pragma OPENCL EXTENSION cl_khr_fp64 : enable" in program.unit.text
    assert b"#pragma unroll 2 * 2" in program.unit.text
    assert '!"llvm.loop.unroll.count", i32 4' in program.unit.ir
    assert program.unit.ir.count("store ") == 1

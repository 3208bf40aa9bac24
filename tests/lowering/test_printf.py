import ctypes
import itertools
import struct

import numpy as np
import pytest

import abreast
from abreast.compiler import printf


def printed(pool, capsys, body, *arguments, parameters="", **options):
    pool.run(abreast.Program(f"kernel void k({parameters}) {{ {body} }}").k, *arguments, **options)
    return capsys.readouterr().out


def test_every_kind_of_argument(own_pool, capsys):
    body = r"""
        printf("%d %u %#x %ld %hhd %c|%5s|%-4.2s|%%\n", -n, -n, 255, -1L << 40, 200, 'A', "hi", n ? "yes" : "no");
        printf("%.2f %e %g %a\n", 1.5f, 1e100, 0.0001f * n, 0.5);
        printf("%2.1v4hlf %v3hhu %#v2lx %v2hd\n",
               (float4)(1, 2, 3, 4), (uchar3)(1, 2, 255), (ulong2)(10, 11), (short2)(-n));
        printf("%llu\n", 5ULL * n);
        printf(n ? "één\n" : "");
        printf("");"""
    assert printed(own_pool, capsys, body, 1, parameters="int n", global_size=1).splitlines() == [
        "-1 4294967295 0xff -1099511627776 -56 A|   hi|ye  |%",
        "1.50 1.000000e+100 0.0001 0x1p-1",
        "1.0,2.0,3.0,4.0 1,2,255 0xa,0xb -1,-1",
        "5",
        "één",
    ]


def test_strings_in_tables(own_pool, capsys):
    source = """
    constant char rows[3][4] = {"ab", "", "cd"}, letters[40] = {'e', 'f'};
    constant struct { char initial; double weight; char name[6]; } records[2] = {{'x', 1, "gh"}, {'y', 2, "ij"}};
    constant char *constant pointers[2] = {"kl", "mn"};
    kernel void k(int n) { printf("%s|%s|%s|%s|%s", rows[n + 1], rows[n], letters, records[n].name, pointers[n]); }"""
    own_pool.run(abreast.Program(source).k, 1, global_size=1)
    assert capsys.readouterr().out == "cd||ef|ij|mn"


def test_each_item_prints_once(own_pool, capsys):
    body = r'printf("%d\n", (int)get_global_id(0));'
    lines = printed(own_pool, capsys, body, global_size=1000, max_chunk=300, verify="full").split()
    assert sorted(map(int, lines)) == list(range(1000))


def test_a_chunk_prints_in_the_order_of_its_items(own_pool, capsys):
    body = r'for (int turn = 0; turn < 2; turn++) { printf("%d.%d ", (int)get_local_id(0), turn); barrier(1); }'
    words = printed(own_pool, capsys, body, global_size=64, local_size=64).split()
    assert words == [f"{item}.{turn}" for item in range(64) for turn in range(2)]


def test_what_does_not_fit_is_counted(own_pool, capsys):
    calls = 1 + printf.BUFFER_BYTES // 1000
    body = f'for (int i = 0; i < {calls}; i++) *failed -= printf("x", {", ".join(["(long16)(i)"] * 8)});'
    failed = np.zeros(1, np.int32)
    text = printed(own_pool, capsys, body, failed, parameters="global int *failed", global_size=1)
    assert failed[0] > 0
    assert text.startswith("x" * (calls - failed[0]) + f"\nabreast: {failed[0]} printf calls were dropped")


def ours(format, code, value):
    printing = printf.Printing(((printf.Argument("q", text=True), printf.Argument(code)),), format + b"\0")
    return printf.render(printing, struct.pack(f"=5Q{code}", 32, 0, 0, 0, 0, value).ljust(48))


@pytest.mark.parametrize(
    ("kinds", "code", "wrap", "values"),
    [
        (["d", "u", "o", "x", "X", "hd", "hhx"], "i", ctypes.c_int, [0, 1, -1, 255, 70000, -(2**31)]),
        ("fFeEgGaA", "d", ctypes.c_double, [0.0, -0.0, 1.0, 1.96875, -2.5, 1e-7, 123456.789, np.inf, np.nan, 5e-324]),
    ],
)
def test_conversions_match_the_c_library(kinds, code, wrap, values):
    snprintf, room = ctypes.CDLL(None).snprintf, ctypes.create_string_buffer(100)
    flags, widths, precisions = ["", "-", "+", " ", "#", "0", "+0#", "-0"], ["", "12"], ["", ".", ".1", ".15"]
    for parts in itertools.product(flags, widths, precisions, kinds):
        format = ("%" + "".join(parts)).encode()
        for value in values:
            snprintf(room, ctypes.c_size_t(len(room)), format, wrap(value))
            assert ours(format, code, value) == room.value, (format, value)


def test_a_wrong_format_does_no_harm():
    assert ours(b"%s %d %y %", "i", 5) == b"(null) %d %y %"
    assert len(ours(b"%999999999d", "i", 5)) == printf.WIDEST

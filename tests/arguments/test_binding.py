"""Every row of the manual's table of arguments, with signatures from the real compiler."""

import array
import ctypes
import functools
import struct
from collections import namedtuple
from fractions import Fraction

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from abreast.compiler.frontend import compile_source
from abreast.errors import ArgumentError
from abreast.geometry import Block
from abreast.plan.arguments import Binder, Local
from abreast.plan.arrays import Kept
from abreast.plan.call import View

TYPES = """
typedef struct { char tag; float weight; } Padded;
typedef struct { float re, im; } Pair;
typedef struct { int2 cell; short marks[3]; Pair inner; } Nested;
typedef union { int i; float f; } Either;
typedef union { struct { double x, y; }; struct { double real, imag; }; } Complex;
"""
PADDED = np.dtype([("tag", "i1"), ("weight", "f4")], align=True)
PACKED = np.dtype([("tag", "i1"), ("weight", "f4")])
INNER_SWAPPED = np.dtype(
    {
        "names": ["cell", "marks", "inner"],
        "formats": ["2i4", "3i2", [("im", "f4"), ("re", "f4")]],
        "offsets": [0, 8, 16],
    }
)


@functools.cache
def signature(parameters):
    return compile_source(f"{TYPES} kernel void k({parameters}) {{}}".encode()).kernels["k"]


def bind(parameters, *args, written=(), global_size=1, local_size=None, global_offset=None):
    return Binder(signature(parameters), written).bind(args, global_size, local_size, global_offset)


def refusal(parameters, *args, **keywords):
    with pytest.raises(ArgumentError, match=r"^k: ") as caught:
        bind(parameters, *args, **keywords)
    return str(caught.value)


def seen(host):
    out = np.empty(host.nbytes, np.uint8)
    host.read(Block(0, host.nbytes), out)
    return out.tobytes()


class DLPack:
    def __init__(self, array, device=1):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


class CudaArray:
    __cuda_array_interface__ = None


@pytest.mark.parametrize(
    ("ctype", "value", "expected"),
    [
        ("float", 2, struct.pack("f", 2)),
        ("float", np.float64(0.1), struct.pack("f", 0.1)),
        ("float", -np.inf, struct.pack("f", -np.inf)),
        ("float", np.nan, struct.pack("f", np.nan)),
        ("float", Fraction(1, 4), struct.pack("f", 0.25)),
        ("double", np.array(1.5, np.float32), struct.pack("d", 1.5)),
        ("int", 3.0, struct.pack("i", 3)),
        ("int", np.True_, struct.pack("i", 1)),
        ("char", np.int64(-128), b"\x80"),
        ("int2", np.array([-(2**31), 0], np.int32), struct.pack("2i", -(2**31), 0)),
        ("ulong", 2**64 - 1, b"\xff" * 8),
        ("int2", [1, -2], struct.pack("2i", 1, -2)),
        ("short3", (1, 2, 3), struct.pack("4h", 1, 2, 3, 0)),
        ("float2", 1 + 2j, struct.pack("2f", 1, 2)),
        ("float3", np.arange(3), struct.pack("4f", 0, 1, 2, 0)),
        ("float3", np.array((1, 2, 3, 0), "f4,f4,f4,f4"), struct.pack("4f", 1, 2, 3, 0)),
        ("Padded", (1, 2.5), struct.pack("bf", 1, 2.5)),
        ("Padded", {"weight": 2.5, "tag": 1}, struct.pack("bf", 1, 2.5)),
        ("Padded", np.array([(1, 2.5)], PACKED)[0], struct.pack("bf", 1, 2.5)),
        ("Pair", np.array((1, 2), [("re", ">f4"), ("im", ">f4")]), struct.pack("2f", 1, 2)),
        ("Pair", np.array((2, 1), [("im", "f4"), ("re", "f4")]), struct.pack("2f", 1, 2)),
        ("Nested", ((1, 2), (3, 4, 5), 6 + 7j), struct.pack("2i3h2f", 1, 2, 3, 4, 5, 6, 7)),
        ("Pair", namedtuple("Pair", "im re")(2, 1), struct.pack("2f", 1, 2)),
        ("Nested", np.array(((1, 2), (3, 4, 5), (7, 6)), INNER_SWAPPED), struct.pack("2i3h2f", 1, 2, 3, 4, 5, 6, 7)),
        ("Either", (7,), struct.pack("i", 7)),
        ("Either", {"f": 7}, struct.pack("f", 7)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_values_are_converted(ctype, value, expected):
    assert bind(f"{ctype} a", value)[0].values == (expected,)


@pytest.mark.parametrize(
    ("ctype", "value", "words"),
    [
        ("int", 2.5, "a is 2.5, but the kernel takes int (int32). Pass a whole number"),
        ("int", np.nan, "whole number"),
        ("int", np.float32("inf"), "whole number"),
        ("uint", -1, "0 to 4294967295"),
        ("int", np.uint32(2**31), "2147483647"),
        pytest.param("long", 10**5000, "an integer of", id="huge"),
        pytest.param("int2", (10**5000, 1, 2), "an integer of", id="huge in a tuple"),
        ("float", 1e39, "3.4028235e+38"),
        pytest.param("double", 10**400, "wider type", id="huge for double"),
        ("float", "1", "one real number"),
        ("float", None, "a is None"),
        ("float", np.complex64(1j), "one real number"),
        ("float", np.ones(1), "as a pointer"),
        ("float4", 1.0, "tuple of 4 numbers"),
        ("float4", (1, 2, 3), "tuple of 4 numbers"),
        ("uchar2", (1, 256), "a[1] is 256"),
        ("Padded", (1,), "(tag, weight)"),
        ("Padded", {"tag": 1, "mass": 2}, "(tag, weight)"),
        ("Nested", ((1, 2), (3, 4, 0.5), 0j), "a.marks[2] is 0.5"),
    ],
)
def test_values_that_do_not_fit_are_refused(ctype, value, words):
    assert words in refusal(f"{ctype} a", value)


@pytest.mark.parametrize(
    ("ctype", "dtype"),
    [
        ("int", "u4"),
        ("ulong", ">i8"),
        ("uchar4", "?"),
        ("half", "f2"),
        ("float4", "f4"),
        ("float3", "f4"),
        ("float3", "f4,f4,f4,f4"),
        ("float2", "c8"),
        ("double2", ">c16"),
        ("Pair", "c8"),
        ("Padded", PADDED),
        ("Padded", PADDED.newbyteorder()),
        ("Padded", [("kind", "u1"), ("pad", "V3"), ("mass", "f4")]),
        ("Either", [("f", "f4")]),
        ("char", "f8"),
        ("uchar", PACKED),
        ("void", "M8[s]"),
    ],
)
def test_dtypes_that_suit_are_taken(ctype, dtype):
    given = np.zeros((2, 4), dtype)
    assert bind(f"global {ctype} *x", given)[0].values == (View(0, 0, given.nbytes),)


@pytest.mark.parametrize(
    ("ctype", "given", "words"),
    [
        (
            "float",
            np.zeros(4),
            "k: x is float64, but the kernel reads float (float32). Pass x.astype(np.float32), or declare double *x.",
        ),
        ("float", np.zeros(4, "i4"), "declare int *x"),
        ("int", np.zeros(4, "i8"), "x.astype(np.int32)"),
        ("int", np.zeros(4, "?"), "x is bool"),
        ("long", np.zeros(4, "M8[s]"), "x.astype(np.int64)"),
        ("float4", np.zeros(4), "declare double4 *x"),
        ("float", np.zeros(4, "c8"), "x.view(np.float32)"),
        ("float2", np.zeros(4, "c16"), "x.astype(np.complex64)"),
        ("float3", np.zeros((4, 3), "f4"), "shape (4, 4)"),
        ("Padded", np.zeros(4, PACKED), "align=True"),
        ("Padded", np.zeros(4, "f4,f4"), "kernel.parameters[0].dtype"),
        ("Pair", np.zeros(4, [("im", "f4"), ("re", "f4")]), "re: float32 at 4"),
        ("Nested", np.zeros(4, INNER_SWAPPED), "Make the array with dtype="),
        ("double", np.ndarray, "does not share its memory"),
        ("void", np.zeros(4, object), "Python objects"),
        ("float", [1.0, 2.0], "x is a list, but the kernel takes an array of float. Pass np.array(x, np.float32)"),
        ("float", np.float32(1), "np.array([x], np.float32)"),
        ("float", Local(4), "x is Local(nbytes=4)"),
        ("double", np.ma.zeros(4), "x.filled"),
        ("double", np.zeros((3, 4), order="F"), "x.T for the order in memory, or np.ascontiguousarray(x)"),
        ("double", np.zeros((3, 4, 5)).swapaxes(0, 1)[::-1], "not in C order"),
        ("double", CudaArray(), "lives on a device"),
        ("double", DLPack(np.zeros(4), device=2), "lives on a device"),
    ],
)
def test_arrays_that_do_not_suit_are_refused(ctype, given, words):
    assert words in refusal(f"global {ctype} *x", given)


def test_triples_are_refused_for_arrays_of_vectors_too():
    assert "a float3 occupies four" in refusal("global float3 (*x)[2]", np.zeros((4, 2, 3), "f4"))


def test_axes_of_length_one_and_broadcast_axes_have_no_order():
    for given in np.arange(8.0).reshape(1, 8).T, np.broadcast_to(np.arange(3.0), (5, 3)), np.zeros((0, 3), order="F"):
        assert seen(bind("global double *x", given)[1][0]) == given.tobytes()


def test_a_pointer_to_bytes_sees_them_as_they_are():
    given = np.arange(8, dtype=">u4")[::-2]
    assert seen(bind("global uchar *x", given)[1][0]) == given.tobytes()
    assert seen(bind("global uint *x", given)[1][0]) == given.astype("=u4").tobytes()


def test_writes_reach_other_objects(tmp_path):
    mapped = np.memmap(tmp_path / "x", np.int32, "w+", shape=2)
    hidden = np.zeros(2, np.int32)
    for given in array.array("i", [0, 0]), (ctypes.c_int * 2)(), mapped, DLPack(hidden):
        (host,) = bind("global int *x", given, written={0})[1]
        host.write(Block(4, 4), np.array([7], np.int32).view(np.uint8))
        assert list(hidden if isinstance(given, DLPack) else given) == [0, 7]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (bytes(8), "read-only"),
        (np.frombuffer(bytes(8), np.uint8), "read-only"),
        (as_strided(np.zeros(8, np.uint8), (4, 2), (0, 1)), "overlaps itself"),
        (as_strided(np.zeros(8, np.uint8), (3, 3), (2, 1)), "overlaps itself"),
        (as_strided(np.zeros(8, np.uint16), (3,), (1,)), "overlaps itself"),
    ],
)
def test_some_inputs_cannot_be_outputs(given, words):
    assert seen(bind("global uchar *x", given)[1][0]) == bytes(memoryview(given))
    assert words in refusal("global uchar *x", given, written={0})


def test_null_pointers_and_local_memory():
    call, arrays = bind("global int *x, local int *scratch", None, Local(np.int64(64)))
    assert (call.values, arrays) == ((None, 64), [])
    for given in 64, np.zeros(4, np.int32), Local(0), Local(2.5), None:
        assert "Pass abreast.Local(n * 4)" in refusal("local int *scratch", given)


def test_a_resident_is_checked_and_is_one_array():
    kept = Kept()
    kept.shape, kept.dtype, kept.nbytes = (4,), np.dtype("f4"), 16
    call, arrays = bind("global float *x, global float *y", kept, kept)
    assert (call.values, arrays) == ((View(0, 0, 16),) * 2, [kept])
    assert "x is float32" in refusal("global double *x", kept)


def test_a_missing_argument_shows_the_signature():
    assert "k(float a, global float *x, local int *t) takes 3. Pass x, t too" in refusal(
        "float a, global float *x, local int *t", 1
    )
    assert "global_size=n" in refusal("float a", 1, 100)


@pytest.mark.parametrize(
    ("given", "expected"),
    [(0, (0,)), (np.uint8(7), (7,)), ([4, np.int64(2)], (4, 2)), (np.array([1, 2, 3]), (1, 2, 3)), (2**40, (2**40,))],
)
def test_sizes_become_tuples_of_ints(given, expected):
    call, _ = bind("", global_size=given)
    assert (call.global_size, call.local_size, call.global_offset) == (expected, None, (0,) * len(expected))
    assert {type(size) for size in call.global_size} == {int}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        *[({"global_size": bad}, "global_size can't be") for bad in (-1, 2.0, None, "8", (), [1] * 4, True, 2**63)],
        ({"global_size": (2**32, 2**32)}, "goes past"),
        ({"global_size": 2**62, "global_offset": 2**62}, "goes past"),
        ({"global_size": 8, "local_size": 0}, "local_size can't be 0"),
        ({"global_size": (8, 8), "local_size": 8}, "for each dimension"),
        ({"global_size": 8, "global_offset": -1}, "global_offset can't be -1"),
        ({"global_size": 100, "local_size": 64}, "global_size=128"),
    ],
)
def test_bad_sizes_are_refused(keywords, words):
    assert words in refusal("", **keywords)


THREE = "global int *x, global int *y, global int *z"


def test_overlapping_views_become_one_array():
    base = np.arange(12, dtype=np.int32)
    call, (host,) = bind(THREE, base[2:5], base[4:9], base[8:10], written={1})
    assert call.values == (View(0, 0, 12), View(0, 8, 20), View(0, 24, 8))
    assert seen(host) == base[2:10].tobytes()


def test_views_stay_apart_unless_a_written_byte_is_shared():
    base = np.arange(12, dtype=np.int32)
    assert len(bind(THREE, base[::3], base[1::3], base[2::3], written={0, 1, 2})[1]) == 3
    assert len(bind(THREE, base, base[::-1], base.copy(), written={2})[1]) == 3


def test_overlap_that_no_pointers_could_have_is_refused():
    base = np.arange(12, dtype=np.int32)
    assert "Pass x.copy()" in refusal(THREE, base[::-1], base, None, written={1})
    assert "byte orders" in refusal(THREE, base.view(">i4"), base, None, written={1})
    assert "aligned to 16" in refusal("global int4 *x, global int4 *y", base, base[1:9], written={0})
    windows = np.lib.stride_tricks.sliding_window_view(base, 4)
    assert "Pass x.copy()" in refusal(THREE, windows, base[:4], None, written={1})


def test_any_views_of_one_array_alias_as_their_memory_does_or_are_refused():
    rng = np.random.default_rng(0)
    united = 0
    for _ in range(1500):
        base = np.arange(48, dtype=rng.choice(["<i4", ">i4"])).reshape(8, 6)
        steps = rng.choice([1, 1, 2, -1], 2)
        views = []
        for _ in range(3):
            start, stop = sorted(rng.integers(9, size=2))
            view = base[:: steps[0], :: steps[1]][start : stop + 1, : rng.choice([6, 6, 2])]
            views.append(view[0] if len(view) and rng.random() < 0.2 else view)
        try:
            call, arrays = bind(THREE, *views, written={0, 1, 2})
        except ArgumentError:
            continue
        united += len(arrays) < 3 and not all(host.is_flat for host in arrays)
        for given, view in zip(views, call.values, strict=True):
            assert seen(arrays[view.array])[view.offset :][: view.nbytes] == given.astype("=i4").tobytes()
        # Each element holds its own index, so none may be seen in two places.
        elements = np.frombuffer(b"".join(map(seen, arrays)), np.int32)
        assert len(set(elements)) == len(elements)
    assert united > 200


def test_habits_from_cupy_and_pyopencl_are_named():
    assert "one by one" in refusal("int a, int b", (1, 2))
    buffer = type("Buffer", (), {"__module__": "pyopencl._cl", "context": None})()
    assert "lives on a device" in refusal("global float *x", buffer)


def test_a_complex_number_suits_a_union_of_pairs():
    call, _ = bind("Complex z", 1 + 2j)
    assert call.values == (np.complex128(1 + 2j).tobytes(),)

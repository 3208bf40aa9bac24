import random

import numpy as np
import pytest

from abreast.program import Program


def test_parameters():
    kernel = Program("""
        typedef float real; enum mode { A, B = -1 }; struct hidden;
        kernel void k(const global real *restrict x, constant uchar4 *c, local double *l, float3 v, enum mode m,
                      global void *p, global struct hidden *h, global half *f, global int (*rows)[3], unsigned n) {}
    """).k
    assert [(each.name, each.space, each.dtype) for each in kernel.parameters] == [
        ("x", "global", np.float32),
        ("c", "constant", np.dtype(("u1", 4))),
        ("l", "local", np.float64),
        ("v", "private", np.dtype(("f4", 4))),
        ("m", "private", np.int32),
        ("p", "global", np.uint8),
        ("h", "global", np.uint8),
        ("f", "global", np.float16),
        ("rows", "global", np.dtype(("i4", 3))),
        ("n", "private", np.uint32),
    ]
    assert kernel.parameters[0].layout.name == "real"
    assert kernel.parameters[3].layout.count == 3


def test_anonymous_members_and_unions():
    source = "struct S { char c; union { int i; short s[2]; }; float rest[]; }; kernel void k(global struct S *p) {}"
    expected = {"names": ["c", "i", "s"], "formats": ["i1", "i4", ("i2", 2)], "offsets": [0, 4, 4], "itemsize": 8}
    assert Program(source).k.parameters[0].dtype == np.dtype(expected)


def test_random_structs_agree_with_sizeof_and_offsetof():
    rng = random.Random(1)
    types, source = ["char", "ushort", "int", "double", "uchar3", "float3", "short8", "long2"], ""
    for number in range(30):
        members = "".join(
            f"{rng.choice(types)} f{n}{rng.choice(['', '', '[3]', '[2][5]'])} "
            f"{rng.choice([''] * 5 + ['__attribute__((aligned(32)))'])};"
            for n in range(rng.randint(1, 4))
        )
        packed = rng.choice(["", "", "__attribute__((packed))"])
        source += f"typedef {rng.choice(['struct', 'struct', 'union'])} {packed} {{ {members} }} T{number};\n"
        source += f"kernel void k{number}(global T{number} *p) {{}}\n"
        types.append(f"T{number}")
    program, claims = Program(source), []
    for name in program:
        layout = program[name].parameters[0].layout
        claims += [
            f"sizeof({layout.name}) == {layout.dtype.itemsize}",
            f"_Alignof({layout.name}) == {layout.alignment}",
        ]
        for field, offset, member in layout.fields:
            claims.append(f"__builtin_offsetof({layout.name}, {field}) == {offset}")
            claims.append(f"sizeof((({layout.name} *)0)->{field}) == {member.dtype.itemsize}")
    assert len(claims) > 150
    Program(source + "".join(f'_Static_assert({claim}, "");\n' for claim in claims))


@pytest.mark.parametrize(
    ("body", "features", "observes_group"),
    [
        ("*o = get_global_id(0) + get_global_size(1) + get_global_offset(0) + get_work_dim();", "", False),
        ("*o = *o * 0.5f; mem_fence(CLK_GLOBAL_MEM_FENCE);", "floats", False),
        ("*o = sqrt((double)*o);", "floats doubles", False),
        ("atomic_inc(o);", "atomics", False),
        ("atom_add((global long *)o, 1);", "atomics atomics64", False),
        ('printf("%d", *o);', "printf", False),
        ("*o = lane();", "", True),
        ("*o = get_num_groups(0);", "", True),
        ("barrier(CLK_GLOBAL_MEM_FENCE);", "barriers", True),
        ("local int t[4]; t[1] = 1; *o = t[1];", "", True),
    ],
)
def test_features(body, features, observes_group):
    program = Program(f"""
        int lane(void) {{ return get_local_id(0); }}
        kernel void other(global double *d) {{ *d += lane(); }}
        kernel void k(global int *o) {{ {body} }}""")
    assert program.k.signature.features == set(features.split())
    assert program.k.signature.observes_group == observes_group


def test_declared_sizes():
    program = Program("""
        kernel __attribute__((reqd_work_group_size(8, 4, 1))) void k(global int *o) {
            local float4 tile[8][4]; int scratch[100];
            tile[0][o[0]].x = scratch[o[1]] = 1;
            barrier(CLK_LOCAL_MEM_FENCE);
            *o = tile[o[2]][0].y + scratch[o[3]];
        }
        kernel void plain() {}""")
    for name, expected in {"k": ((8, 4, 1), 512, 400), "plain": (None, 0, 0)}.items():
        signature = program[name].signature
        assert (signature.required_local_size, signature.local_bytes, signature.private_bytes) == expected

"""Random kernels that are free of races and of undefined behaviour, so that any two compilers must agree on them."""

import random
from dataclasses import dataclass, replace

import numpy as np

SLOTS = 4  # of each output, for each item
MOST_GROUP_ITEMS = 128
INDEX_TYPES = ("int", "uint", "size_t", "long")
HEAD = """
#pragma OPENCL FP_CONTRACT OFF
typedef struct { uint a; ushort b; uchar c[2]; ulong d; } Record;
constant uint table[8] = {3, 1, 4, 1, 5, 9, 2, 6};
uint through(uint *p, uint i) { p[i % 3] += i; return p[(i >> 2) % 3]; }
kernel void k(global const uint *in, global const uchar *bytes_in, global const uint4 *quads_in,
              global uint *out, global uchar *bytes, global uint4 *quads, global uint *totals, uint n, uint seed) {
"""


@dataclass(frozen=True)
class Context:
    depth: int = 0
    together: bool = True  # whether all of a group's items come here, so that a barrier may stand here
    may_break: bool = False
    uniforms: tuple[str, ...] = ("n", "seed", "u")
    counters: tuple[str, ...] = ()


class Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.grouped = self.random.random() < 0.5
        self.barriers = self.grouped and self.random.random() < 0.8
        self.dimensions = self.random.choice([1, 1, 2, 3])
        self.layout = self.random.choice(["g * 4 + {}", "g + {} * n", "n - 1 - g + {} * n"])
        self.packs_quads = self.random.random() < 0.5
        self.names = 0

    def pick(self, *choices):
        """Calls one of the choices, or returns it."""
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def number(self):
        return f"{self.pick(0, 1, 2, 3, 5, 7, 16, 31, 255, 1000, 2**31, 2**32 - 1, self.random.getrandbits(32))}u"

    def uniform(self, context):
        a, b = self.pick(*context.uniforms), self.pick(self.number, *context.uniforms)
        return self.pick(a, f"({a} {self.pick(*'+-*^')} {b})", f"({a} >> 3)", f"in[{a} % n]")

    def index(self, context, depth):
        """Of an input, which has `SLOTS * n` elements."""
        turn = self.pick(*context.uniforms, *context.counters)
        return self.pick(
            "g",
            f"g * {self.pick(2, 3, 4)} + {self.pick(0, 1)}",
            "4 * n - 1 - g",
            f"g + {turn} % 4 * n",
            f"clamp((int)g + {self.pick(-2, -1, 1, 3)}, 0, (int)n - 1)",
            f"(g + {turn} % 99) % n",
            f"g / {self.pick('n', '40', '(seed % 70 + 1)')}",
            lambda: f"{self.expression(context, depth)} % (4 * n)",
        )

    def expression(self, context, depth=2):
        """A uint."""
        if depth == 0:
            ids = ("(uint)g", "l", "(uint)get_group_id(0)") if self.grouped else ("(uint)g", "(uint)get_global_id(0)")
            return self.pick("a", "b", "c", "d", *ids, *context.counters, self.number, lambda: self.uniform(context))

        def inner():
            return self.expression(context, depth - 1)

        return self.pick(
            inner,
            lambda: f"({inner()} {self.pick(*'+-*^&|')} {inner()})",
            lambda: f"({inner()} {self.pick(*'+-*^')} {inner()})",
            lambda: f"({inner()} {self.pick('<<', '>>')} {self.pick(inner, '3')})",
            lambda: f"({inner()} {self.pick(*'/%')} {self.pick('7u', '16u', lambda: f'({inner()} | 1)')})",
            lambda: (
                f"(uint)((int){inner()} {self.pick(*'/%')} {self.pick('-5', lambda: f'(int)({inner()} >> 9 | 2)')})"
            ),
            lambda: (
                f"(uint)({self.pick('w', '(ulong)g')} {self.pick(*'/%')} {self.pick('10', lambda: f'({inner()} | 1)')})"
            ),
            lambda: f"({self.condition(context, depth - 1)} ? {inner()} : {inner()})",
            lambda: f"{self.pick('min', 'max', 'rotate', 'mul_hi', 'add_sat', 'abs_diff')}({inner()}, {inner()})",
            lambda: f"{self.pick('clz', 'popcount')}({inner()})",
            lambda: f"(uint)({self.pick('char', 'ushort')}){inner()}",
            lambda: f"(uint){self.pick('in', 'in', 'bytes_in')}[{self.index(context, depth - 1)}]",
            lambda: f"(g > 0 ? {self.pick('in', 'bytes_in')}[g - 1] : 9u)",
            lambda: f"(g + 3 < n ? {self.pick('in', 'bytes_in')}[3 * n + g + 3] : 9u)",
            lambda: f"{self.pick('p', 'p', 'table', '(uint)small')}[{self.pick(inner, self.uniform(context))} % 8]",
            lambda: f"(uint)((uchar *)p)[{inner()} % 32]",
            lambda: self.pick("v.x", "v.w", "(uint)(w >> 32)", "as_uint(f)", "as_uint(convert_uchar4(v))"),
            lambda: f"(uint)records[{inner()} % 3].{self.pick('a', 'b', 'c[1]', 'd')}",
            lambda: f"tile[{self.pick('l', 'size - 1 - l', lambda: f'{inner()} % size')}]" if self.barriers else "a",
        )

    def condition(self, context, depth=1):
        def inner():
            return self.expression(context, depth)

        return self.pick(
            lambda: f"({inner()} & {self.pick(1, 4, 7)})",
            lambda: f"({inner()} < {inner()})",
            lambda: f"({inner()} % 29 == 3)",
            lambda: f"(g {self.pick('<', '>', '==', '!=')} {self.random.randrange(70)})",
            lambda: f"({self.uniform(context)} & 2)",
            lambda: f"({self.condition(context, 0)} {self.pick('&&', '||')} {self.condition(context, 0)})",
            lambda: self.pick("(f > 2.5f)", "any(v > (uint4)(a))", "flag"),
        )

    def action(self, context):
        def value():
            return self.expression(context)

        def slot():
            return self.layout.format(self.pick("0", "3", lambda: f"({self.expression(context, 0)} % 4)"))

        return self.pick(
            *[lambda: f"{self.pick(*'abcd')} {self.pick('=', '+=', '^=')} {value()};"] * 5,
            lambda: f"{self.pick('out', 'out', 'bytes')}[{slot()}] {self.pick('=', '+=')} {value()};",
            lambda: f"quads[{'g' if self.packs_quads else slot()}] = v;",
            lambda: f"{self.pick('p', 'p', 'small')}[{self.pick(value, self.uniform(context))} % 8] = {value()};",
            lambda: f"w = w * {self.pick('6364136223846793005ul', '3')} + {value()};",
            lambda: f"f = {self.pick('f * 0.5f +', 'floor(f * 0.25f) -')} (float)({value()} % 11);",
            lambda: f"f = (float)((double)f * 0.3 + (double)({value()} % 5));",
            lambda: f"flag = {self.condition(context)};",
            lambda: (
                f"v {self.pick('+=', '^=')} {self.pick('v.wzyx >> 1', lambda: f'quads_in[{self.index(context, 1)}]')};"
            ),
            lambda: self.pick(
                f"v.{self.pick('x', 'z')} = {value()};",
                "v.xyz += vload3(g, in);",
                "v.lo = as_uint2(w); w += as_ulong(v.hi);",
                "v = select(v, v * 3, v > (uint4)(b));",
                "v = shuffle(v, v >> 4);",
                "vstore4(v, c % 2, p);",
                "v += vload4(d % 2, p);",
            ),
            lambda: self.pick(
                f"records[{value()} % 3] = records[a % 3];",
                f"records[{value()} % 3].{self.pick('a', 'b', 'c[1]', 'd')} = {value()};",
                f"a += through({self.condition(context)} ? p : &records[0].a == p ? p : p + 4, b);",
                f"*({self.condition(context)} ? &records[1].a : &p[b % 8]) += c;",
            ),
            lambda: self.pick(
                f"atomic_add(totals + {self.pick('0', lambda: f'{value()} % 3')}, {value()});",
                f"atomic_max(totals + 3, {value()});",
            ),
        )

    def block(self, context):
        inner = replace(context, depth=context.depth + 1)
        return "{\n" + "\n".join(self.statement(inner) for _ in range(self.random.randint(1, 3))) + "\n}"

    def statement(self, context):
        if context.depth >= 4 or self.random.random() < 0.2 + 0.12 * context.depth:
            return self.action(context)
        apart = replace(context, together=False)
        choices = [
            lambda: f"if {self.test(context)} {self.block(apart)}",
            lambda: f"if {self.test(context)} {self.block(apart)} else {self.block(apart)}",
            lambda: f"if ({self.uniform(context)} & 4) {self.block(context)} else {self.block(context)}",
            lambda: self.loop(context, uniform=True),
            lambda: self.loop(context, uniform=False),
            lambda: self.switch(context),
            lambda: self.jump(context),
        ]
        if context.may_break:
            choices += [
                lambda: f"if {self.test(context)} {{ {self.action(apart)} {self.pick('break', 'continue')}; }}"
            ] * 3
        if not self.barriers:
            choices.append(lambda: f"if ({self.expression(context)} % 13 == 0) {self.pick('return', 'goto end')};")
        elif context.together:
            write = self.pick(
                "tile[l] = {};", "if (a & 1) tile[size - 1 - l] = {};", "atomic_add(tile + a % size, {});"
            )
            choices += [f"barrier(1); {write.format(self.pick(*'abcd'))} barrier(1);"] * 4
        return self.pick(*choices)

    def test(self, context):
        return f"({self.condition(context)})"

    def loop(self, context, uniform):
        counter, limit = self.fresh("i"), self.fresh("m")
        together = uniform and context.together and self.barriers and self.random.random() < 0.7
        inner = replace(context, together=together, may_break=not together, counters=(*context.counters, counter))
        if together:
            inner = replace(inner, uniforms=(*context.uniforms, counter))
        bound = self.uniform(context) if uniform else self.expression(context, 1)
        if not uniform and self.random.random() < 0.3:
            walker = self.fresh("q")
            start = f"global const uint *{walker} = in + g; uint {counter} = 0, {limit} = {bound} % 5;"
            steps = f"{counter} < {limit}; {counter}++, {walker} += n"
            return f"{{ {start} for (; {steps}) {{ a += *{walker}; {self.block(inner)} }} }}"
        return f"for (uint {counter} = 0, {limit} = {bound} % 5; {counter} < {limit}; {counter}++) {self.block(inner)}"

    def switch(self, context):
        inner = replace(context, together=False, may_break=False, depth=context.depth + 1)
        cases = (
            f"{label}: {self.block(inner)} {self.pick('break;', 'break;', '')}"
            for label in ("case 0", "case 1", "case 4", "default")
        )
        return f"switch ({self.pick(self.expression(context, 1), self.uniform(context))} % 6) {{ {' '.join(cases)} }}"

    def jump(self, context):
        """Flow that is not nested. Once in a while, a loop with two ways in."""
        label, apart = self.fresh("label"), replace(context, together=False)
        if self.random.random() < 0.03:
            body = f"{self.action(apart)} {label}: {self.action(apart)}"
            return f"{{ uint turns = a % 3; if {self.test(context)} goto {label}; do {{ {body} }} while (turns--); }}"
        escape = f"if {self.test(context)} {{ {self.action(apart)} goto {label}; }}"
        around = self.pick(
            lambda: f"if {self.test(context)}", "for (uint j = 0; j < (n & 3); j++) for (uint k = b % 3; k < 3; k++)"
        )
        return f"{{ {around} {{ {self.action(apart)} {escape} {self.action(apart)} }} {self.action(apart)} {label}:; }}"

    def source(self, statements):
        def rank(id, size):
            return f"get_{id}(0) + get_{size}(0) * (get_{id}(1) + get_{size}(1) * get_{id}(2))"

        rank_in_launch = "get_global_id(0)" if self.dimensions == 1 else rank("global_id", "global_size")
        lines = [
            f"{self.pick(*INDEX_TYPES)} g = {rank_in_launch};",
            "uint a = in[g], b = (uint)g, c = seed, d = 1, u = seed * 2654435761u >> 7, p[8] = {0};",
            "uchar small[8] = {1, 2, 3, 4, 5, 6, 7, 8}; Record records[3] = {{1, 2, {3, 4}, 5}};",
            "ulong w = g; float f = 1; uint4 v = (uint4)(a, b, c, d); bool flag = a & 8;",
        ]
        if self.grouped:
            lines.append(f"uint l = {rank('local_id', 'local_size')};")
        if self.barriers:
            lines.append("uint size = get_local_size(0) * get_local_size(1) * get_local_size(2);")
            lines.append(f"local uint tile[{MOST_GROUP_ITEMS}]; tile[l] = a; barrier(1);")
        lines += [self.statement(Context()) for _ in range(statements)]
        lines.append(f"end: out[{self.layout.format(1)}] += a ^ b * 3 ^ c * 5 ^ d * 7 ^ v.x ^ v.y * 3 ^ v.z ^ v.w * 9;")
        lines.append(f"out[{self.layout.format(2)}] += w + as_uint(f) + flag + p[a % 8] + small[b % 8];")
        return HEAD + "\n".join(lines) + "\n}\n"

    def sizes(self):
        """The global size and the local size."""
        local = self.pick(
            *{
                1: [(1,), (7,), (16,), (24,), (32,), (37,), (64,), (128,)],
                2: [(8, 8), (16, 2), (2, 16), (5, 3), (33, 2)],
                3: [(4, 4, 4), (1, 2, 19), (16, 2, 2)],
            }[self.dimensions]
        )
        return tuple(size * self.random.randint(1, 3) for size in local), local


def arguments(seed, items, allocate=np.empty):
    """The kernel's arguments. `allocate` takes a count and a dtype."""
    generator, arrays = np.random.default_rng(seed), []
    for count, dtype in [(SLOTS * items, np.uint32), (SLOTS * items, np.uint8), (4 * SLOTS * items, np.uint32)] * 2:
        arrays.append(allocate(count, dtype))
        arrays[-1][:] = generator.integers(np.iinfo(dtype).max, size=count, dtype=dtype)
    arrays.append(allocate(4, np.uint32))
    arrays[-1][:] = 0
    return [*arrays, np.uint32(items), generator.integers(2**32, dtype=np.uint32)]

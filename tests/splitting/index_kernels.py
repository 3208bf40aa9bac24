"""Random kernels that do little but index arrays, in the ways that real ones do and in odd ways too.

Each is a body of macros with an access a line. `plain.cl` makes it an ordinary kernel, and `traced.cl` one that logs
its accesses. No address or branch depends on a written array, and nothing is undefined but an access out of bounds.
"""

import random
from typing import NamedTuple

# The scalars are a row's length `w`, a count of rows `h`, a count of elements `n`, and two small numbers, `s` and `t`.
LARGEST_SCALAR = 1 << 12
_KINDS = ["u32"] * 10 + ["u8", "u16", "u64", "vec2", "vec3", "vec4", "record", "field"]
_ATOMICS = ["add", "sub", "smin", "umin", "smax", "umax", "and", "or", "xor", "add64"]


class Number(NamedTuple):
    text: str  # an int
    bound: int  # on its magnitude


class Generated(NamedTuple):
    body: str
    dimensions: int


def generate(seed):
    generator = _Generator(random.Random(seed))
    return Generated("\n".join(generator.body()), generator.dimensions)


class _Generator:
    def __init__(self, rng):
        self.rng = rng
        self.dimensions = rng.choice([1, 1, 1, 2, 2, 3])
        self.groups = rng.random() < 0.35
        self.wildness = rng.choice([0, 0.05, 0.15, 0.4])
        self.margin = rng.choice([Number("0", 0), *[Number("(n + w + 40)", 1 << 14)] * 3])  # against negative indices
        self.counters = []
        self.names = 0
        self.homes = {}  # the index that each array is mostly accessed at, which makes in-place kernels likely
        self.kinds = {array: rng.choice(_KINDS) for array in "abc"}
        self.atomic = rng.choice(_ATOMICS) if rng.random() < 0.2 else None

    def body(self):
        for d, name in enumerate("xyz"):
            by_groups = f"get_group_id({d}) * get_local_size({d}) + get_local_id({d})"
            yield f"int {name} = {by_groups if self.groups and self.rng.random() < 0.4 else f'get_global_id({d})'};"
        yield f"int i = {['x', 'y * w + x', '(z * h + y) * w + x'][self.dimensions - 1]};"
        if self.rng.random() < 0.4:
            yield f"if (!({self.rng.choice(['i < n', 'x < w && y < h', 'x < w'])})) FINISH;"
        yield from self.statements(self.rng.randint(1, 4), 0)

    def statements(self, count, depth):
        for _ in range(count):
            kind = self.rng.random() if depth < 3 else 1
            if kind < 0.2:
                yield from self.branch(depth)
            elif kind < 0.38 and len(self.counters) < 2:
                yield from self.loop(depth)
            elif kind < 0.42:
                jump = self.rng.choice(["break", "continue", "FINISH"] if self.counters else ["FINISH"])
                yield f"if ({self.condition()}) {jump};"
            else:
                yield self.access()

    def branch(self, depth):
        rng = self.rng
        if rng.random() < 0.1:
            yield f"switch ({self.number(1).text} & 3) {{"
            for label in ("case 0", "case 2", "default"):
                yield from (f"{label}:", self.access(), rng.choice(["break;", "break;", ";"]))
        else:
            yield f"if ({self.condition()}) {{"
            yield from self.statements(rng.randint(1, 2), depth + 1)
            if rng.random() < 0.4:
                yield "} else {"
                yield from self.statements(1, depth + 1)
        yield "}"

    def loop(self, depth):
        rng, k = self.rng, f"k{self.names}"
        self.names += 1
        few = rng.choice(["s", "t", "3", "4", f"({self.number(1).text} & 7)", "min(x, 5)"])
        type, start, test, step = rng.choice(
            [
                ("int", "0", f"{k} < {few}", f"{k}++"),
                ("int", "0", f"{k} < {few}", f"{k}++"),
                ("int", f"-{few}", f"{k} <= {few}", f"{k} += {rng.choice('112')}"),
                ("int", few, f"{k} {rng.choice(['>', '>='])} 0", f"{k} -= {rng.choice('113')}"),
                ("uint", "0", f"{k} != 2 * abs({few})", f"{k} += 2"),
                ("uchar", "250", f"{k} != (s & 3)", f"{k}++"),
                (rng.choice(["int", "uint", "size_t"]), "get_global_id(0)", f"{k} < n", f"{k} += get_global_size(0)"),
                ("int", "x * s", f"{k} < min((x + 1) * s, n)", f"{k}++"),
                ("int", "max(x - s, 0)", f"{k} <= min(x + s, w - 1)", f"{k}++"),
                ("int", "x", f"{k} < min(w, x + 9)", f"{k}++"),
                ("int", "8", f"{k} > 0", f"{k} >>= 1"),
                ("int", "1", f"{k} < {few}", f"{k} *= 2"),
                ("int", "DATA(x & 15)", f"{k} < min(DATA((x & 15) + 1), {k} / 2 + 9)", f"{k}++"),
                *[("int", "get_local_id(0)", f"{k} < 3 * s", f"{k} += get_local_size(0)")] * 2 * self.groups,
            ]
        )
        bottom_tested = rng.random() < 0.12 and "!=" not in test and type == "int"
        yield f"{{ {type} {k} = {start}; int {k}_found = {self.constant().text};"
        yield "do {" if bottom_tested else f"for (; {test}; {step}) {{"
        self.counters.append(Number(f"(int){k}", 1 << 20))
        homes, counts = dict(self.homes), rng.random() < 0.3
        if counts:
            self.counters[-1] = Number(f"{k}_found", 1 << 20)
        yield from self.statements(rng.randint(1, 2), depth + 1)
        if counts and rng.random() < 0.5:
            yield f"{k}_found = ({k}_found * {rng.choice('123')} + {rng.choice([k, 'x', 's', '0'])}) & 1023;"
        elif counts:
            yield f"if ({self.condition()}) {k}_found += {rng.choice(['1', '1', '2', '-1'])};"
        yield f"}} while ({step}, {test});" if bottom_tested else "}"
        if rng.random() < 0.3:
            self.homes = {}
            yield self.access()
        self.counters.pop()
        self.homes = homes
        yield "}"

    def access(self):
        rng = self.rng
        array = rng.choice("aabbc")
        home = self.homes.setdefault(array, self.index())
        index = home if rng.random() < 0.6 else self.index() if rng.random() < 0.5 else self.near(home)
        index = self.arithmetic(index, "+", self.margin)
        kind = self.kinds[array] if rng.random() < 0.9 else rng.choice(_KINDS)
        if rng.random() < 0.04:
            array = f"({self.condition()} ? {array} : {rng.choice('abc')})"
        if array == "c" and self.atomic and rng.random() < 0.9:
            operation = self.atomic if rng.random() < 0.9 else rng.choice(_ATOMICS)
            return f"{'sum += ' if rng.random() < 0.1 else ''}ATOMIC_{operation}({array}, {index.text});"
        writes = rng.random() < {"a": 0.08, "b": 0.65}.get(array, 0.9)
        return f"{'STORE' if writes else 'LOAD'}_{kind}({array}, {index.text});"

    def index(self):
        rng = self.rng
        if rng.random() < self.wildness:
            return self.number(3)
        x, y, i, w, h, n, s = map(self.variable, "xyiwhns")
        do, k, two = self.arithmetic, rng.choice(self.counters or [self.constant()]), Number("2", 2)
        low = Number("(x & ((1 << (s & 3)) - 1))", 8)
        choices = [
            *[i] * 4,
            do(do(i, "*", self.constant()), "+", self.constant()),
            do(do(x, "*", h), "+", y),
            do(do(do(i, "%", w), "*", h), "+", do(i, "/", w)),
            do(do(n, "-", i), "-", Number("1", 1)),
            do(do(do(do(x, "-", low), "*", two), "+", low), "+", Number(rng.choice(["0", "(1 << (s & 3))"]), 8)),
            do(i, "^", Number("(1 << (t & 3))", 8)),
            do(do(i, "+", s), "%", n),
            Number(f"clamp(y + {k.text}, 0, h - 1) * w + clamp(x - {k.text}, 0, w - 1)", 1 << 25),
            Number("DATA(x & 15)", 1 << 12),
        ]
        if self.counters:
            choices += [k, do(do(i, "*", s), "+", k), do(do(k, "*", n), "+", i), do(i, "+", k)] * 3
        if self.groups:
            group, local = Number("(int)get_group_id(0)", 1 << 12), Number("(int)get_local_id(0)", 64)
            size = Number("(int)get_local_size(0)", 64)
            start = do(group, "*", size)
            choices += [group, do(start, "+", do(do(size, "-", local), "-", Number("1", 1))), do(start, "+", k)] * 2
            choices += [do(do(do(start, "*", two), "+", local), "+", rng.choice([size, k]))] * 2
        return rng.choice(choices)

    def near(self, index):
        return self.arithmetic(
            index, self.rng.choice("+-"), self.rng.choice([self.constant(), *map(self.variable, "wns")])
        )

    def condition(self, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.3:
            return (
                f"({self.condition(depth - 1)} {rng.choice(['&&', '||', '&', '|', '!='])} {self.condition(depth - 1)})"
            )
        if rng.random() < 0.3 + self.wildness:
            cast = rng.choice(["", "", "(uint)", "(size_t)"])
            left = rng.choice([*self.homes.values(), self.number(2), self.number(1)])
            return f"({cast}{left.text} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {self.number(1).text})"
        usual = ["i < n", "x < w", "y < h", "x > 0", "x < w - 1", "y > 0", "x % 2 == 0", "(x + y) % 2 == (s & 1)"]
        usual += ["(x & s) == 0", "x == t", "i != s", "s > 2", "DATA(x & 15) > 9", "(uint)(x - 1) < w - 2", "x <= y"]
        usual += ["x - s >= 0 & y - t >= 0", "x - s < 0 & y - t < 0", "x == 0 & y == 0", "(uint)x < 4 & (uint)y < 4"]
        usual += ["get_local_id(0) == 0", "get_local_id(0) < s"] * 2 * self.groups
        return f"({rng.choice(usual)})"

    def number(self, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.15:
            leaves = [*map(self.variable, "xxiiywhnst"), self.constant(), self.constant(), *self.counters * 3]
            functions = ["global_size", "global_offset"] + ["local_id", "group_id", "num_groups"] * self.groups
            return rng.choice([*leaves, Number(f"(int)get_{rng.choice(functions)}({rng.choice('0001')})", 1 << 13)])
        left, right, kind = self.number(depth - 1), self.number(rng.randrange(depth)), rng.random()
        if kind < 0.62:
            return self.arithmetic(left, rng.choice([*"+++---***/%/%&|^", "<<", ">>"]), right)
        bound = max(left.bound, right.bound)
        if kind < 0.74:
            cast = rng.choice(["", "", "(uint)"])
            return Number(f"(int){rng.choice(['min', 'max'])}({cast}{left.text}, {cast}{right.text})", bound)
        if kind < 0.82:
            return Number(f"({self.condition(0)} ? {left.text} : {right.text})", bound)
        return rng.choice(
            [
                Number(f"(int)({rng.choice(['char', 'uchar', 'ushort'])})({left.text})", 1 << 16),
                Number(f"(int)((uint){left.text} * 2654435761u >> {rng.choice([24, 28])})", 256),
                Number(
                    f"(int)(((uint){left.text} + 0xfffffff9u) {rng.choice(['% 11u', '>> 27', '/ 0x10000000u'])})", 32
                ),
                Number(f"(int)((long){left.text} * {right.text} % 37)", 37),
                Number(f"(int)abs({left.text} % 1000)", 1000),
                Number(f"mad24({left.text} % 1000, s, t)", 1 << 23),
                Number(f"((int2)({left.text}, {right.text}) ^ (int2)(1, 2)).{rng.choice('xy')}", 2 * bound + 2),
                Number(f"TABLE[{left.text} & 3]", 4),
                Number(f"DATA({left.text} & 15)", 1 << 12),
                Number(f"(int){self.condition(0)}", 1),
            ]
        )

    def arithmetic(self, left, operator, right):
        if operator in "/%":
            divisor = right.text if right.text in "whn" else f"(({right.text} & 15) + 1)"
            return Number(f"({left.text} {operator} {divisor})", left.bound)
        if operator == ">>":
            return Number(f"({left.text} >> ({right.text} & 3))", left.bound)
        if operator == "<<":
            return Number(f"(int)((uint){left.text} << ({right.text} & 3))", 8 * left.bound)
        bound = left.bound * right.bound if operator == "*" else 2 * (left.bound + right.bound)
        if bound >= 1 << 31:  # Signed overflow would be undefined.
            return Number(f"(int)((uint){left.text} {operator} (uint){right.text})", 1 << 31)
        return Number(f"({left.text} {operator} {right.text})", bound)

    def variable(self, name):
        return Number(name, {"i": 1 << 18, "s": 16, "t": 16, "y": 128}.get(name, LARGEST_SCALAR))

    def constant(self):
        value = self.rng.choice([0, 1, 1, 2, 2, 3, 4, 5, 8, 16])
        return Number(str(value), value)

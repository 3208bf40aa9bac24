"""Source to a checked `Unit`."""

import re
from collections.abc import Iterable
from pathlib import Path

from abreast.compiler import cache, clang
from abreast.compiler.unit import Layout, Parameter, Signature, Unit

_CODES = dict(
    char="i1", uchar="u1", short="i2", ushort="u2", int="i4", uint="u4", long="i8", ulong="u8", float="f4", double="f8"
)
_OFF = [
    "-simplifycfg-sink-common=false",
    "-simplifycfg-hoist-common=false",
    "-simplifycfg-merge-cond-stores=false",
    "-simplifycfg-hoist-cond-stores=false",
    "-disable-loop-idiom-all",
]


def compile_source(
    source: bytes, name: str = "<source>", directory: Path | None = None, options: str | Iterable[str] = ()
) -> Unit:
    words = options.split() if isinstance(options, str) else list(options)
    kept = tuple(w for w in words if w.startswith("-cl-"))
    names = re.findall(r"^#define (\w+)", clang.PRELUDE.read_text(), re.M)
    head = f'#line 1 "{name}"\n'.encode()
    text = clang.run(
        [
            *clang.DIALECT,
            "-E",
            "-fuse-line-directives",
            "-imacros",
            str(clang.PRELUDE.with_name("features.h")),
            *(f"-D{n}={n}" for n in names),
            *words,
        ],
        head + source,
        directory=directory,
    )
    text = text[text.index(head) :]
    raw = clang.run(
        [
            *clang.OPENCL,
            "-w",
            "-Wno-error=incompatible-pointer-types",
            "-O2",
            "-disable-llvm-passes",
            "-emit-llvm",
            "-cl-kernel-arg-info",
            "-debug-info-kind=line-tables-only",
            "-relaxed-aliasing",
            "-fno-builtin",
            "-fno-jump-tables",
            "-funroll-loops",
            "-no-enable-noundef-analysis",
            "-discard-value-names",
            *(w for w in kept if w != "-cl-opt-disable"),
        ],
        text,
    ).decode()
    raw = re.sub(r" (noalias|noinline|optnone|alwaysinline)(?= )", "", raw)
    raw = re.sub(
        r"^define [\w ]*?spir_func (.*\)) (#\d+)", r"define internal spir_func \1 alwaysinline \2", raw, flags=re.M
    )
    ir = clang.run(
        [
            "-triple",
            "spir64",
            "-x",
            "ir",
            "-O2",
            "-fno-unroll-loops",
            "-fno-builtin",
            "-emit-llvm",
            *(w for o in _OFF for w in ("-mllvm", o)),
        ],
        raw.encode(),
    ).decode()
    nodes = dict(re.findall(r"^(!\d+) = !\{(.*)\}$", ir, re.M))
    kernels = {}
    for match in re.finditer(r"^define .*?spir_kernel void @(\w+)(.*)\n((?s:.*?))^\}", ir, re.M):
        tags = {
            k: re.findall(r'!"([^"]*)"|i32 (\d+)', nodes.get(v, "")) for k, v in re.findall(r"!(\w+) (!\d+)", match[2])
        }
        parameters = []
        for (n, _), (t, _), (_, s) in zip(
            tags["kernel_arg_name"], tags["kernel_arg_base_type"], tags["kernel_arg_addr_space"], strict=True
        ):
            base = re.match(r"\w+", t)[0]
            lanes = int(m[1]) if (m := re.search(r"ext_vector_type\((\d+)", t)) else 1
            code = _CODES.get(base)
            size = int(code[1]) * (4 if lanes == 3 else lanes) if code else 1
            parameters.append(
                Parameter(
                    n,
                    ("private", "global", "constant", "local")[int(s)],
                    Layout(base + (str(lanes) if lanes > 1 else ""), size, size, code, lanes),
                )
            )
        body = match[3]
        required = tuple(int(n) for _, n in tags["reqd_work_group_size"]) if "reqd_work_group_size" in tags else None
        features = {
            f
            for f, p in dict(
                floats="float|double", doubles="double", atomics="@_Z\\d+atom", barriers="@_Z7barrier", printf="@printf"
            ).items()
            if re.search(p, body)
        }
        kernels[match[1]] = Signature(
            match[1],
            tuple(parameters),
            required,
            bool(re.search(r"get_local|get_group|get_num_groups|barrier|addrspace\(3\)", body)),
            frozenset(features),
            0,
            0,
        )
    return Unit(cache.key(text, kept), text, kept, ir, kernels)

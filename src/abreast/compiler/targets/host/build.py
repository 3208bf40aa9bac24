"""Runs the steps in order, behind the cache. A worker that finds everything there imports none of them."""

from pathlib import Path

from msgspec import msgpack

from abreast.compiler import cache
from abreast.compiler.targets.host import machine
from abreast.compiler.targets.host.gang import Code, Gang, Item
from abreast.compiler.unit import Unit, Variant


def item(unit: Unit, name: str, variant: Variant) -> Item:
    processor = machine.host()
    key = cache.key(unit.key, name, variant, processor)

    def make() -> bytes:
        from abreast.compiler.targets.host.item import prepare

        return msgpack.encode(prepare(key, unit, name, variant, processor))

    return msgpack.decode(cache.cached("cpu-item", [key], make), type=Item)


def code(item: Item, gang: Gang) -> Code:
    def make() -> bytes:
        from abreast.compiler.targets.host.generate import generate

        return msgpack.encode(generate(item, gang, machine.host()).code())

    return msgpack.decode(cache.cached("cpu-code", [item.key, gang], make), type=Code)


def listings(item: Item, gang: Gang) -> dict[str, str]:
    from abreast.compiler.targets.host.generate import generate

    generated = generate(item, gang, machine.host())
    return {"item.ll": item.ir, "kernel.ll": str(generated.module), "kernel.s": generated.assembly()}


def support(source: Path) -> bytes:
    """The object code of a worker's own OpenCL C, which calls the C library and no builtin."""
    text, processor = source.read_bytes(), machine.host()

    def make() -> bytes:
        from abreast.compiler import clang
        from abreast.compiler.lowering import llvm
        from abreast.compiler.targets.host import passes

        language = ("-x", "cl", "-cl-std=CL1.2", "-nostdsysteminc", "-nobuiltininc")
        compiled = clang.run(("-triple", processor.triple, *language, "-O2", "-emit-llvm"), text)
        return passes.emit(llvm.parse(compiled.decode()), processor)

    return cache.cached("cpu-support", [text, processor], make)

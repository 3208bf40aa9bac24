"""Source to a checked `Unit`, through the cache.

What only a miss or an error needs is imported then, so that a cached program loads quickly.
"""

from pathlib import Path

import msgspec

from abreast.compiler import cache, clang, preprocess
from abreast.compiler.options import Given, Options, parse
from abreast.compiler.preprocess import Source
from abreast.compiler.unit import Unit


def compile_source(source: bytes, name: str = "<source>", directory: Path | None = None, options: Given = ()) -> Unit:
    """`name` is the file's, without its `directory`. Raises `CompileError`."""
    written = Source(source, name, directory)
    try:
        return msgspec.msgpack.decode(_encoded_unit(written, parse(options)), type=Unit)
    except clang.Rejected as rejection:
        from abreast.compiler import diagnostics

        raise diagnostics.from_clang(str(rejection), written) from None


def _encoded_unit(source: Source, options: Options) -> bytes:
    preprocess.check(source)
    if not preprocess.may_read_files(source, options):
        key = (source.named, options)
        return cache.cached("unit", key, lambda: _compile(source, _expand(source, options), options))
    # A header may have been edited, or hidden by a new one, and expanding again is the one sure way to tell.
    text = _expand(source, options)
    return cache.cached("unit", (text, options.lasting), lambda: _compile(source, text, options))


def _expand(source: Source, options: Options) -> bytes:
    text = preprocess.expand(source, options)
    if options.strict:  # on the source as written, since clang forgives in a macro what it would not in its expansion
        arguments = [*clang.OPENCL, "-fsyntax-only", "-Werror", *options.arithmetic, *options.preprocessor]
        clang.run(arguments, source.named, directory=source.directory)
    return text


def _compile(source: Source, text: bytes, options: Options) -> bytes:
    from abreast.compiler.diagnostics import Refusal, from_refusal
    from abreast.compiler.translate import translate

    try:
        try:
            ir, kernels = translate(text, options.arithmetic)
        except (clang.Rejected, Refusal):
            # The source as written fails in the same way, but with the author's own columns and macros.
            translate(source.named, [*options.arithmetic, *options.preprocessor], source.directory)
            raise
    except Refusal as refusal:
        raise from_refusal(refusal, source) from None
    return msgspec.msgpack.encode(Unit(cache.key(text, options.lasting), text, options.lasting, ir, kernels))

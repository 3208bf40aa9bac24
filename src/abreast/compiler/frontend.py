"""Source to a checked `Unit`, through the cache.

What only a miss or an error needs is imported then, so that a cached program loads quickly.
"""

import warnings
from pathlib import Path

import msgspec

from abreast.compiler import cache, clang, preprocess
from abreast.compiler.options import Given, Options, parse
from abreast.compiler.preprocess import Source
from abreast.compiler.unit import Unit
from abreast.errors import CompileError


def compile_source(source: bytes, name: str = "<source>", directory: Path | None = None, options: Given = ()) -> Unit:
    """`name` is the file's, without its `directory`. Raises `CompileError`, and warns of likely mistakes."""
    written, parsed = Source(source, name, directory), parse(options)
    try:
        unit, doubts = msgspec.msgpack.decode(_encoded_unit(written, parsed), type=tuple[Unit, str])
    except clang.Rejected as rejection:
        from abreast.compiler import diagnostics

        raise CompileError(diagnostics.readable(str(rejection), written)) from None
    if doubts and not parsed.quiet:
        from abreast.compiler import diagnostics

        warnings.warn(diagnostics.readable(doubts, written), SyntaxWarning, stacklevel=3)
    return unit


def _encoded_unit(source: Source, options: Options) -> bytes:
    preprocess.check(source)
    if not preprocess.may_vary(source, options):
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
    """The unit, and clang's warnings."""
    from abreast.compiler import translate
    from abreast.compiler.diagnostics import Refusal, from_refusal

    # The source as written draws the same messages, but with the author's own columns and macros.
    as_written = source.named, [*options.arithmetic, *options.preprocessor], source.directory
    try:
        try:
            ir, kernels, has_warnings = translate.translate(text, options.arithmetic)
        except (clang.Rejected, Refusal):
            translate.translate(*as_written)
            raise
    except Refusal as refusal:
        raise from_refusal(refusal, source) from None
    unit = Unit(cache.key(text, options.lasting), text, options.lasting, ir, kernels)
    return msgspec.msgpack.encode((unit, translate.warnings(*as_written) if has_warnings else ""))

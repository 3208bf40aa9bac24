"""Writes the OpenCL C for a set of overloads: each one, what it calls in the library, and nothing else."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from abreast.compiler.builtins import families, vendors
from abreast.compiler.builtins.overloads import FLOATS, INTEGERS, WIDTHS, Overload, Type, demangle
from abreast.compiler.builtins.templates import Function, Template, layer

_CALL = re.compile(r"\b(?P<name>[a-z]\w*)(?:<(?P<type>\w+)>)?\(")
_COMMENT = re.compile(r"//.*")

Catalogue = dict[str, list[Template]]


class Instance(NamedTuple):
    """A template, for one type and one address space."""

    name: str
    template: Template
    type: Type
    space: str = "private"

    @property
    def function(self) -> Function:
        return self.template.instantiate(self.type, self.space)


@cache
def catalogue(target: str, relaxed: bool = False) -> Catalogue:
    """Each name's templates, best first: the target's own, then its vendor's, then the portable ones."""
    found = defaultdict(list)
    fastest = layer(f"{target}/relaxed") if relaxed else ()
    for name, template in chain(fastest, layer(target), vendors.templates(target), layer("portable")):
        found[name].append(template)
    return dict(found)


def resolve(overload: Overload, templates: Catalogue) -> Instance | Function | None:
    """What implements the overload, if anything does."""
    given = overload.parameters
    width = max((parameter.width for parameter in given), default=1)
    space = next((parameter.space for parameter in given if parameter.space), "private")
    for template in templates.get(overload.name, ()):
        if template.hidden or width not in template.widths:
            continue
        for element in template.elements:
            instance = Instance(overload.name, template, Type(element, width), space)
            wanted = [type_ for type_, _ in instance.function.parameters]
            if len(wanted) == len(given) and all(map(_accepts, wanted, given)):
                return instance
    return families.define(overload)


def _accepts(wanted: Type, given: Type) -> bool:
    # A scalar widens to a vector, which gives the mixed forms such as clamp(float4, float, float).
    return given == wanted or (wanted.space is None and given == wanted.scalar)


def _declare(name: str, function: Function) -> str:
    return f"{function.result} {name}({', '.join(f'{type_} {word}' for type_, word in function.parameters)})"


class _Writer:
    """Collects functions, each after those that it calls."""

    def __init__(self, templates: Catalogue) -> None:
        self._templates = templates
        self.pieces: list[str] = []
        self._names: dict[Instance, str] = {}

    def export(self, symbol: str) -> None:
        overload = demangle(symbol)
        found = overload and resolve(overload, self._templates)
        if overload is None or found is None:
            raise LookupError(f"{overload or symbol} is not a builtin")
        if isinstance(found, Instance):
            parameters = tuple((type_, f"a{index}") for index, type_ in enumerate(overload.parameters))
            call = f"{self._write(found)}({', '.join(name for _, name in parameters)})"
            function = Function(found.function.result, parameters, f"{{ return {call}; }}")
        else:
            function = found._replace(body=self._link(found.body, None))
        head = _declare(f"export{symbol}", function)
        self.pieces.append(f'{head} __asm("{symbol}");\nINLINE {head} {function.body}')

    def _write(self, instance: Instance) -> str:
        if instance not in self._names:
            name = self._names[instance] = f"{instance.name}_{instance.type}_{len(self._names)}"
            function = instance.function
            if instance.template.lanewise and instance.type.width > 1:
                scalar = instance._replace(type=instance.type.scalar, space="private")
                body = _each_lane(self._write(scalar), function)
            else:
                body = self._link(function.body, instance.type)
            self.pieces.append(f"static INLINE {_declare(name, function)} {body}")
        return self._names[instance]

    def _link(self, body: str, own: Type | None) -> str:
        """The body, calling instances (which this writes) where it named templates."""

        def link(call: re.Match[str]) -> str:
            type_ = Type.named(call["type"]) if call["type"] else own
            templates = self._templates.get(call["name"])
            if templates is None or type_ is None:
                return call[0]
            template = next(template for template in templates if template.covers(type_))
            return self._write(Instance(call["name"], template, type_)) + "("

        return _CALL.sub(link, _COMMENT.sub("", body))


def _each_lane(scalar_function: str, function: Function) -> str:
    """A body that applies the scalar function lane by lane. Pointers are outputs."""
    before, after, columns = "", "", []
    for type_, name in function.parameters:
        if type_.space:
            slots = [f"{name}_lanes[{lane}]" for lane in range(type_.width)]
            before += f"{type_.element} {name}_lanes[{type_.width}]; "
            after += f"*{name} = {families.vector(type_, slots)}; "
            columns.append([f"&{slot}" for slot in slots])
        else:
            columns.append(families.lanes(name, type_))
    calls = [f"{scalar_function}({', '.join(arguments)})" for arguments in zip(*columns, strict=True)]
    return f"{{ {before}{function.result} result = {families.vector(function.result, calls)}; {after}return result; }}"


def write(symbols: Iterable[str], target: str, relaxed: bool = False) -> str:
    """A translation unit that defines these mangled symbols."""
    writer = _Writer(catalogue(target, relaxed))
    for symbol in symbols:
        writer.export(symbol)
    header = (Path(__file__).parent / "header.h").read_text(encoding="utf-8")
    vectors = [
        f"typedef {element} {element}{width} __attribute__((ext_vector_type({width})));"
        for element in INTEGERS + FLOATS
        for width in WIDTHS[1:]
    ]
    return "\n".join([header, *vectors, *writer.pieces, ""])

"""A kernel's arguments, from the command line's NAME=VALUE and --out NAME=PATH[:SHAPE]."""

from collections.abc import Iterable
from contextlib import suppress
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple
from zipfile import is_zipfile

import numpy as np

from abreast.cli import flags
from abreast.compiler.unit import Parameter
from abreast.errors import ArgumentError
from abreast.plan.arguments import Local, declaration
from abreast.plan.arrays import Array, Kept
from abreast.program import Kernel


class Zeros(Kept):
    """An array of zeros that has not been made. It is all that `explain` needs."""

    def __init__(self, parameter: Parameter, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = parameter.dtype.base, (*shape, *parameter.dtype.shape)
        self.nbytes = prod(self.shape) * self.dtype.itemsize
        if len(shape) > 32 or prod(length or 1 for length in shape) * parameter.dtype.itemsize >= 2**62:
            raise ArgumentError(f"{parameter.name} can't have shape {shape}: no array is that large.")


class Operands(NamedTuple):
    """The value of each parameter, in order, and where some of them are to be saved."""

    values: dict[str, Any]
    outputs: dict[str, str]

    @property
    def files(self) -> list[Path]:
        """Those that the values come from."""
        return [Path(str(value.filename)) for value in self.values.values() if isinstance(value, np.memmap)]


def read_operands(kernel: Kernel, inputs: Iterable[str], outputs: Iterable[str]) -> Operands:
    """Input files are mapped read-only, unless the kernel writes to them: then changes stay in memory."""
    parameters = {parameter.name: parameter for parameter in kernel.parameters}
    written = {kernel.parameters[index].name for index in kernel.planner.written}
    values = {
        name: _value(parameters[name], text, name in written)
        for name, text in _assignments(kernel, inputs, "NAME=VALUE").items()
    }
    paths = {}
    for name, text in _assignments(kernel, outputs, "--out NAME=PATH[:SHAPE]").items():
        if parameters[name].space not in ("global", "constant"):
            raise ArgumentError(
                f"{name} can't be an output, since it is no global pointer: {declaration(kernel.signature)}."
            )
        path, colon, shape = text.rpartition(":")
        if colon and (flags.are_integers(shape) or path.endswith(".npy")):
            if name in values:
                raise ArgumentError(f"{name} has both an input and a shape. Drop :{shape} to start from the input.")
            values[name] = Zeros(parameters[name], flags.integers(f"The shape of {name}", shape))
        elif values.get(name) is None:
            raise ArgumentError(
                f"{name} has nothing to start from. Add a shape (--out {name}={text}:N), or {name}=FILE.npy."
            )
        else:
            path = text
        paths[name] = path
    if missing := [parameter for parameter in kernel.parameters if parameter.name not in values]:
        examples = " ".join(_example(parameter, parameter.name in written) for parameter in missing)
        names = ", ".join(parameter.name for parameter in missing)
        raise ArgumentError(f"{declaration(kernel.signature)} is missing {names}. Add {examples}.")
    return Operands({name: values[name] for name in parameters}, paths)


def _assignments(kernel: Kernel, words: Iterable[str], form: str) -> dict[str, str]:
    assigned: dict[str, str] = {}
    for word in words:
        name, _, text = word.partition("=")
        if not text:
            raise ArgumentError(f"{word!r} is not of the form {form}.")
        if name not in (parameter.name for parameter in kernel.parameters):
            raise ArgumentError(f"{declaration(kernel.signature)} has no parameter {name!r}.")
        if name in assigned:
            raise ArgumentError(f"{name} is given twice.")
        assigned[name] = text
    return assigned


def _example(parameter: Parameter, written: bool) -> str:
    name = parameter.name
    if parameter.space in ("private", "local"):
        return f"{name}={'NUMBER' if parameter.space == 'private' else 'local:BYTES'}"
    return f"--out {name}={name}.npy:SHAPE" if written else f"{name}={name}.npy"


def _value(parameter: Parameter, text: str, written: bool) -> Any:
    prefix, _, rest = text.partition(":")
    if parameter.space == "local":
        if prefix == "local":
            return Local(flags.byte_count(f"The size of {parameter.name}", rest))
        needed = "local memory"
    elif text.endswith(".npy"):
        return _mapped(text, written)
    elif parameter.space == "private":
        with suppress(ValueError):
            numbers = tuple(map(_number, text.split(",")))
            return numbers if len(numbers) > 1 else numbers[0]
        needed = parameter.layout.name
    elif prefix == "zeros":
        return Zeros(parameter, flags.integers(f"The shape of {parameter.name}", rest))
    elif text == "null":
        return None
    elif Path(text).exists():
        return _mapped(text, written)
    else:
        needed = "an array, and there is no such file"
    raise ArgumentError(
        f"{parameter.name} is {text!r}, but the kernel takes {needed}. Pass {_example(parameter, False)}."
    )


def _number(text: str) -> int | float:
    for base in (10, 0):
        with suppress(ValueError):
            return int(text, base)
    return float(text)


def _mapped(path: str, written: bool) -> Array:
    if Path(path).exists() and not Path(path).is_file():
        raise ArgumentError(f"{path} is not a regular file, so it can't be mapped.")
    try:
        return np.lib.format.open_memmap(path, "c" if written else "r")
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        if is_zipfile(path):
            raise ArgumentError(f"{path} is an archive. Unzip it, and pass one of the .npy files inside.") from None
        raise ArgumentError(
            f"{path} is not a whole .npy file of numbers ({error}). Write it with numpy.save."
        ) from None

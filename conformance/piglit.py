"""Reads piglit's format: a `[config]` section and `[test]` sections, in a `/*! … !*/` comment or on their own."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ELEMENTS = {"char": "i1", "short": "i2", "int": "i4", "long": "i8", "half": "f2", "float": "f4", "double": "f8"}
_ELEMENTS |= {"uchar": "u1", "ushort": "u2", "uint": "u4", "ulong": "u8"}
_ARGUMENT = re.compile(
    r"(?P<index>\d+)\s+(?:buffer\s+)?(?P<element>[a-z]+)(?P<width>\d*)(?:\[(?P<count>\d+)\])?\s+(?P<values>.*?)"
    r"(?:\s+tolerance\s+(?P<tolerance>\S+)(?P<ulp>\s+ulp)?)?"
)


@dataclass
class Argument:
    index: int
    values: NDArray[Any]  # a row for each scalar or vector
    given: bool  # False for NULL, which only reserves the room
    tolerance: float
    in_ulps: bool

    @property
    def padded(self) -> NDArray[Any]:
        """The values as they lie in memory, where a 3-vector takes the room of four."""
        return np.pad(self.values, ((0, 0), (0, int(self.values.shape[1] == 3))))


@dataclass
class Section:
    settings: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def sizes(self, key: str) -> tuple[int, ...] | None:
        if key not in self.settings:
            return None
        return tuple(map(int, self.settings[key].split()))[: int(self.settings.get("dimensions", 1))]


def read(path: Path) -> tuple[Section, list[Section]]:
    """The file's configuration, and its tests, which inherit from it."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".cl":
        text = text.partition("/*!")[2].partition("!*/")[0]
    sections = [Section()]
    for line in re.sub(r"\\[ \t]*\n", " ", re.sub(r"#.*", "", text)).splitlines():
        key, colon, value = (part.strip() for part in line.partition(":"))
        if key == "[test]":
            sections.append(Section(dict(sections[0].settings)))
        elif key in ("arg_in", "arg_out"):
            (sections[-1].inputs if key == "arg_in" else sections[-1].outputs).append(value)
        elif colon:
            sections[-1].settings[key] = value
    return sections[0], sections[1:]


def argument(text: str) -> Argument:
    found = _ARGUMENT.fullmatch(text)
    if found is None:
        raise ValueError(f"cannot read the argument {text!r}")
    dtype, shape = np.dtype(_ELEMENTS[found["element"]]), (int(found["count"] or 1), int(found["width"] or 1))
    words = found["values"].split()
    if words == ["NULL"]:
        values = np.zeros(shape, dtype)
    elif words[0] == "repeat":
        values = np.resize(_numbers(words[1:], dtype), shape)
    else:
        values = _numbers(words, dtype).reshape(shape)
    return Argument(int(found["index"]), values, words != ["NULL"], float(found["tolerance"] or 0), bool(found["ulp"]))


def _numbers(words: list[str], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read as C's strtod and strtoull would."""
    if dtype.kind == "f":
        reals = [float.fromhex(word) if "x" in word.lower() else float(word) for word in words]
        with np.errstate(over="ignore"):
            return np.array(reals).astype(dtype)
    whole = [int(word, 8 if re.fullmatch(r"[-+]?0\d+", word) else 0) for word in words]
    return np.array([number % 2**64 for number in whole], np.uint64).astype(dtype)

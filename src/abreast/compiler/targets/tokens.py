"""OpenCL C as tokens that can be edited in place, which keeps its line numbers.

The text has been preprocessed and checked, and the language has no function pointers, so tokens are enough to find
every function and call.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

KERNEL_MACROS = ("kernel_exec", "__kernel_exec")  # the standard's, which stay unexpanded

_TOKEN = re.compile(
    r"""(?P<gap>^[ \t]*\#.*|\n|[^\S\n]+)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w$\x80-\U0010ffff]+|<%|%>|.""",
    re.MULTILINE | re.ASCII,
)
_DIGRAPHS = {"<%": "{", "%>": "}"}
# Each takes parentheses, and is no function.
_NOT_NAMES = frozenset(
    {"__attribute__", "__attribute", *KERNEL_MACROS}
    | {"__typeof__", "__typeof", "typeof", "sizeof", "_Static_assert", "_Alignas"}
)


class Function(NamedTuple):
    """A definition, by the indices of its tokens."""

    first: int
    name: int
    parameters: int  # the opening parenthesis
    body: int  # the opening brace


class Source:
    """`str` gives the text, with whatever has been put in `edited` and `gaps`."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = []
        self.gaps = [""]  # the white space and directives before each token
        for match in _TOKEN.finditer(text):
            if match["gap"]:
                self.gaps[-1] += match[0]
            else:
                self.tokens.append(_DIGRAPHS.get(match[0], match[0]))
                self.gaps.append("")
        self.edited = self.tokens.copy()  # what is written for each token
        self.closing: dict[int, int] = {}  # for each opening parenthesis or brace
        opened = []
        for index, token in enumerate(self.tokens):
            if token in ("(", "{"):
                opened.append(index)
            elif token in (")", "}"):
                self.closing[opened.pop()] = index

    def __str__(self) -> str:
        return "".join(gap + token for gap, token in zip(self.gaps, [*self.edited, ""], strict=True))

    def span(self, opening: int) -> range:
        return range(opening + 1, self.closing[opening])

    def outermost(self, indices: range) -> Iterator[int]:
        """Skips whatever is in brackets, the closing one included."""
        index = indices.start
        while index < indices.stop:
            yield index
            index = self.closing.get(index, index) + 1

    def arguments(self, name: int) -> int | None:
        """The parenthesis that opens after a name, if the name is being called or declared as a function."""
        index = name + 1
        while self.tokens[index : index + 1] == [")"] and self.tokens[2 * name - index] == "(":
            index += 1
        return index if self.tokens[index : index + 1] == ["("] else None

    def functions(self) -> Iterator[Function]:
        first, initialising = 0, False
        for index in self.outermost(range(len(self.tokens))):
            token = self.tokens[index]
            if token == ";":
                first, initialising = index + 1, False
            elif token == "=":
                initialising = True
            elif token == "{" and not initialising and (declarator := self._declarator(first, index)):
                yield Function(first, *declarator, index)
                first = self.closing[index] + 1

    def _declarator(self, index: int, stop: int) -> tuple[int, int] | None:
        while index < stop:
            token = self.tokens[index]
            if token == "{" or (token == "(" and index and self.tokens[index - 1] in _NOT_NAMES):
                index = self.closing[index]
            elif is_name(token) and token not in _NOT_NAMES and (opening := self.arguments(index)):
                # In `int (f)(void)` and `int (*f(void))[3]`, `int` only looks like the name.
                is_type = self.tokens[opening + 1] == "*" or self.tokens[self.closing[opening] + 1] == "("
                if not is_type:
                    return index, opening
            index += 1
        return None


def is_name(token: str) -> bool:
    return token[0].isalpha() or token[0] in "_$" or not token[0].isascii()

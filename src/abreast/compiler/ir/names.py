"""How LLVM quotes strings, and names that have more than ASCII letters and digits."""

import re


def symbol(name: str) -> str:
    """What IR calls the function that the source calls `name`."""
    if re.fullmatch(r"[-\w.]+", name, re.ASCII):
        return f"@{name}"
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%02X" % match[0][0], name.encode())
    return f'@"{escaped.decode()}"'


def unquote(text: str) -> str:
    """A string, or a symbol without its sigil, as the author wrote it. Text without quotes is left alone."""
    return unescape(text[1:-1]).decode(errors="replace") if text.startswith('"') else text


def unescape(quoted: str) -> bytes:
    """The bytes that LLVM writes as this, between quotes."""
    return re.sub(rb"\\([0-9A-F]{2}|\\)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), quoted.encode())

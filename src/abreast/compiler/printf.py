"""The host's half of `printf`: a kernel only appends its arguments to a buffer, and the text is made here.

The buffer opens with two 64-bit numbers: the bytes that calls have asked for, and how many calls found no room.
Each record is the item's rank in the launch, the call's number, and the call's arguments, each on 8 bytes' alignment.
"""

import math
import re
import struct
from collections.abc import Iterator

from msgspec import Struct

BUFFER_BYTES = 16 << 20  # for one chunk
HEADER_BYTES = 16
WIDEST = 4096  # the most that a conversion's width or precision may ask for

_PAIR = struct.Struct("=QQ")
_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0]*)(?P<width>\d{1,9}|\*)?(?:\.(?P<precision>\d{1,9}|\*|))?"
    rb"(?:v\d+)?(?P<length>hh|hl|h|ll|l|z|t|j)?(?P<kind>[diouxXfFeEgGaAcsp%])"
)
_LENGTH_BITS = {b"hh": 8, b"h": 16, b"hl": 32}


class Argument(Struct, frozen=True, array_like=True):
    code: str  # of one lane, as `struct` writes it
    lanes: int = 1
    text: bool = False  # whether it is a `constant` pointer, sent as an offset into `Printing.strings`

    @property
    def nbytes(self) -> int:
        return -(-struct.calcsize(f"={self.lanes}{self.code}") // 8) * 8


class Printing(Struct, frozen=True):
    """What the host must know of a kernel's `printf` calls."""

    calls: tuple[tuple[Argument, ...], ...] = ()  # the format comes first
    strings: bytes = b""  # every constant string, one after another


Number = int | float
Given = tuple[Argument, tuple[Number, ...]]  # an argument's type, and its lanes


def record_bytes(call: tuple[Argument, ...]) -> int:
    return _PAIR.size + sum(argument.nbytes for argument in call)


def used_bytes(header: bytes | memoryview) -> int:
    """How much of the buffer `render` will read."""
    asked: int = _PAIR.unpack_from(header)[0]
    return min(HEADER_BYTES + asked, BUFFER_BYTES)


def render(printing: Printing, buffer: bytes | memoryview) -> bytes:
    """All that a chunk printed, in the order of its work-items, so that every run gives the same text."""
    records = sorted(_records(printing, buffer), key=lambda record: record[0])
    text = b"".join(_format(arguments, printing.strings) for _, arguments in records)
    if lost := _PAIR.unpack_from(buffer)[1]:
        text += (
            f"\nabreast: {lost} printf calls were dropped, because a chunk's printf arguments are limited to "
            f"{BUFFER_BYTES >> 20} MiB. Print less, or pass a smaller max_chunk.\n"
        ).encode()
    return text


def _records(printing: Printing, buffer: bytes | memoryview) -> Iterator[tuple[int, list[Given]]]:
    readers = [
        [(a, struct.Struct(f"={a.lanes}{a.code}").unpack_from, a.nbytes) for a in call] for call in printing.calls
    ]
    longest = max(map(record_bytes, printing.calls))
    # A call is let in only where the longest would fit, so that the records have no gap.
    start, end = HEADER_BYTES, min(used_bytes(buffer), BUFFER_BYTES - longest + 1)
    while start < end:
        rank, call = _PAIR.unpack_from(buffer, start)
        if call >= len(readers):
            return  # The kernel faulted in mid-call, or wrote where it should not.
        start += _PAIR.size
        arguments = []
        for argument, read, nbytes in readers[call]:
            arguments.append((argument, read(buffer, start)))
            start += nbytes
        yield rank, arguments


def _format(arguments: list[Given], strings: bytes) -> bytes:
    """A conversion that lacks its argument stays as it was written."""
    rest = iter(arguments[1:])

    def amount(written: bytes) -> int:
        number = _integer(next(rest)[1][0]) if written == b"*" else int(written or 0)
        return max(-WIDEST, min(number, WIDEST))

    def convert(match: re.Match[bytes]) -> bytes:
        if match["kind"] == b"%":
            return b"%"
        try:
            width = amount(match["width"] or b"")
            precision = -1 if match["precision"] is None else amount(match["precision"])
            argument, lanes = next(rest)
        except StopIteration:
            return match[0]
        flags, kind = match["flags"].decode() + "-" * (width < 0), match["kind"].decode()
        if kind == "s":
            text = _string(strings, _integer(lanes[0])) if argument.text else b"(null)"
            return _pad(b"", text if precision < 0 else text[:precision], flags.replace("0", ""), abs(width))
        bits = _LENGTH_BITS.get(match["length"], 8 * struct.calcsize(f"={argument.code}"))
        return b",".join(_lane(lane, kind, flags, abs(width), precision, bits) for lane in lanes)

    return _CONVERSION.sub(convert, _string(strings, _integer(arguments[0][1][0])))


def _string(strings: bytes, offset: int) -> bytes:
    return strings[offset : strings.index(0, offset)] if 0 <= offset < len(strings) else b"(null)"


def _integer(number: Number) -> int:
    return int(number) if math.isfinite(number) else 0


def _lane(number: Number, kind: str, flags: str, width: int, precision: int, bits: int) -> bytes:
    if kind == "c":
        return _pad(b"", bytes([_integer(number) & 0xFF]), flags.replace("0", ""), width)
    if kind in "diouxXp":
        prefix, digits = _integer_text(_integer(number) % (1 << bits), kind, flags, precision, bits)
        zeros = precision < 0
    else:
        prefix, digits = _float_text(float(number), kind.lower(), flags, precision)
        zeros = math.isfinite(number)
    if kind.isupper():
        prefix, digits = prefix.upper(), digits.upper()
    return _pad(prefix.encode(), digits.encode(), flags if zeros else flags.replace("0", ""), width)


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _integer_text(number: int, kind: str, flags: str, precision: int, bits: int) -> tuple[str, str]:
    prefix = ""
    if kind in "di":
        negative = bool(number >> (bits - 1))
        prefix, number = _sign(negative, flags), (1 << bits) - number if negative else number
    elif kind == "p" or (kind in "xX" and "#" in flags and number):
        prefix = "0x"
    base = "o" if kind == "o" else "x" if kind in "xXp" else "d"
    digits = format(number, base).zfill(precision) if number or precision else ""
    if kind == "o" and "#" in flags and not digits.startswith("0"):
        digits = "0" + digits
    return prefix, digits


def _float_text(number: float, kind: str, flags: str, precision: int) -> tuple[str, str]:
    sign, size, point = _sign(math.copysign(1, number) < 0, flags), abs(number), "#" * ("#" in flags)
    if kind != "a" or not math.isfinite(size):
        return sign, format(size, f"{point}.{6 if precision < 0 else precision}{kind.replace('a', 'f')}")
    mantissa, exponent = size.hex()[2:].split("p")
    whole, fraction = mantissa.split(".")
    fraction = fraction.rstrip("0").ljust(precision, "0")
    if 0 <= precision < len(fraction):
        rounded = round(int(whole + fraction, 16) / 16 ** (len(fraction) - precision))
        digits = f"{rounded:0{precision + 1}x}"
        whole, fraction = digits[0], digits[1:]
    return f"{sign}0x", f"{whole}{'.' if fraction or point else ''}{fraction}p{exponent}"


def _pad(prefix: bytes, body: bytes, flags: str, width: int) -> bytes:
    if "-" in flags:
        return (prefix + body).ljust(width)
    return prefix + body.rjust(width - len(prefix), b"0") if "0" in flags else (prefix + body).rjust(width)

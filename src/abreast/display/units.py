"""Quantities, as people read them."""


def duration(seconds: float) -> str:
    if seconds >= 120:
        minutes, rest = divmod(round(seconds), 60)
        return f"{minutes} min {rest} s"
    if seconds >= 0.9995 or seconds == 0:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} us"


def size(nbytes: float) -> str:
    return _scaled(nbytes, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def count(number: float) -> str:
    return _scaled(number, 1000, ("", " k", " M", " G", " T"))


def percent(part: float, whole: float) -> str:
    """Never rounds some to none, nor most to all."""
    if not part or not whole:
        return "0%"
    fraction = part / whole
    return "<1%" if fraction < 0.005 else ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def plural(number: int, noun: str, nouns: str = "") -> str:
    return f"{number:,} {noun if number == 1 else nouns or noun + 's'}"


def _scaled(number: float, base: int, suffixes: tuple[str, ...]) -> str:
    for suffix in suffixes[:-1]:
        if number < 999.5:
            return f"{number:.3g}{suffix}"
        number /= base
    return f"{number:.3g}{suffixes[-1]}"

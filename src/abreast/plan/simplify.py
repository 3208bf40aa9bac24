"""Makes a launch's pieces few, so that footprints are quick to make and cheap to move."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise

from abreast.plan import regions
from abreast.plan.pieces import Digit, Piece, Span

_CHUNKS = 16  # along each digit, of the chunk by which a wider read is judged
_SLACK_BYTES = 64
_NEAREST = 4  # earlier pieces that a read may be merged into
_MOST_READS = 16
_NARROW_STRIDE = 64


def joined(pieces: Sequence[Piece]) -> list[Piece]:
    """The same bytes for every chunk, in fewer pieces where neighbours make one."""
    pieces, before = list(pieces), len(pieces) + 1
    while 1 < len(pieces) < before:
        before = len(pieces)
        pieces = _by(pieces, lambda piece: (piece.inner, piece.strides, piece.domain), _join_runs)
        for index in range(len(pieces[0].domain)):
            pieces = _join_domains(pieces, index)
    return _by(pieces, lambda piece: piece.outline, _join_progression) if len(pieces) > 2 else pieces


def fused(digits: list[Digit], groups: list[list[Piece]]) -> tuple[list[Digit], list[list[Piece]]]:
    """Puts two neighbouring digits together again wherever every piece is affine in the number that they make."""
    for index in reversed(range(len(digits) - 1)):
        low, high = digits[index : index + 2]
        if low.top or not all(_fusible(piece, index, low.radix) for pieces in groups for piece in pieces):
            continue
        digits = [*digits[:index], high._replace(weight=low.weight, radix=low.radix * high.radix), *digits[index + 2 :]]
        groups = [joined([_fuse(piece, index, low.radix) for piece in pieces]) for pieces in groups]
    return digits, groups


def widened(pieces: Sequence[Piece], origin: int) -> list[Piece]:
    """Fills small gaps, such as those between one field of successive structs: narrow runs copy slowly."""
    result = []
    for piece in pieces:
        stride = next((stride for stride, _ in piece.axes() if stride > piece.width), 0)
        skew = (piece.offset - origin) % stride if stride else 0
        if 0 < stride <= min(_NARROW_STRIDE, 4 * piece.width) and skew + piece.width <= stride:
            piece = piece._replace(offset=piece.offset - skew, exact=False).with_runs(stride, piece.inner)
        result.append(piece)
    return result if result == pieces else joined(result)


def covered(reads: Sequence[Piece]) -> list[Piece]:
    """At least the same bytes, in few pieces: a stencil's reads become one."""
    merged: list[Piece] = []
    for piece in sorted(reads, key=lambda piece: (piece.strides, piece.offset)):
        for index in range(len(merged) - 1, max(-1, len(merged) - 1 - _NEAREST), -1):
            if merged[index].strides == piece.strides and (both := _cover(merged[index], piece, thrifty=True)):
                merged[index] = both
                break
        else:
            merged.append(piece)
    if len(merged) < len(reads):
        return covered(merged)
    if len(merged) <= _MOST_READS:
        return merged
    by_strides: dict[tuple[int, ...], Piece] = {}
    for piece in merged:
        by_strides[piece.strides] = _cover(by_strides.get(piece.strides, piece), piece, thrifty=False) or piece
    return list(by_strides.values())


def _by(
    pieces: list[Piece], key: Callable[[Piece], Hashable], join: Callable[[list[Piece]], Iterator[Piece]]
) -> list[Piece]:
    """Joins within each group of pieces that have one key, and are all exact or all not."""
    groups = defaultdict(list)
    for piece in pieces:
        groups[key(piece), piece.exact].append(piece)
    return [piece for group in groups.values() for piece in (join(sorted(group)) if len(group) > 1 else group)]


def _both(first: Piece, second: Piece) -> Piece:
    """The first, with limits that hold the second too."""
    return first._replace(low=min(first.low, second.low), high=max(first.high, second.high))


def _join_runs(group: list[Piece]) -> Iterator[Piece]:
    runs = group[:1]
    for piece in group[1:]:
        gap = piece.offset - runs[-1].offset
        width = max(runs[-1].width, gap + piece.width)
        if gap <= runs[-1].width and regions.nest(0, width, piece.inner)[1]:
            runs[-1] = _both(runs[-1], piece)._replace(width=width)
        else:
            runs.append(piece)
    return (piece.with_runs(piece.width, piece.inner) for piece in runs)


def _join_domains(pieces: list[Piece], index: int) -> list[Piece]:
    def join(group: list[Piece]) -> Iterator[Piece]:
        current = group[0]
        for piece in group[1:]:
            (first, last), (start, stop) = current.domain[index], piece.domain[index]
            if start <= last + 1:
                domain = (*piece.domain[:index], (first, max(last, stop)), *piece.domain[index + 1 :])
                current = _both(current, piece)._replace(domain=domain)
            else:
                yield current
                current = piece
        yield current

    def all_else(piece: Piece) -> Hashable:
        return piece.offset, piece.width, piece.inner, piece.strides, piece.domain[:index], piece.domain[index + 1 :]

    return _by(pieces, all_else, join)


def _join_progression(group: list[Piece]) -> Iterator[Piece]:
    """Pieces at equal steps, such as planes of one array, become an axis."""
    step, *others = {second.offset - first.offset for first, second in pairwise(group)}
    if step and not others:
        inner = tuple(sorted([*group[0].inner, (step, len(group))]))
        low, high = min(piece.low for piece in group), max(piece.high for piece in group)
        if (piece := group[0]._replace(inner=inner, low=low, high=high)).is_nested():
            group = [piece.with_runs(piece.width, inner)]
    yield from group


def _fusible(piece: Piece, index: int, radix: int) -> bool:
    least, greatest = piece.domain[index + 1]
    unbroken = least == greatest or piece.domain[index] == (0, radix - 1)
    return unbroken and piece.strides[index + 1] == piece.strides[index] * radix


def _fuse(piece: Piece, index: int, radix: int) -> Piece:
    (first, last), (least, greatest) = piece.domain[index : index + 2]
    return piece._replace(
        strides=piece.strides[: index + 1] + piece.strides[index + 2 :],
        domain=(*piece.domain[:index], (least * radix + first, greatest * radix + last), *piece.domain[index + 2 :]),
    )


def _cover(first: Piece, second: Piece, thrifty: bool) -> Piece | None:
    """A piece that holds both, which have the same strides. If `thrifty`, only one that is hardly larger."""
    steps = {*map(abs, first.strides), *(stride for stride, _ in first.inner + second.inner)}
    strides = [1, *sorted(stride for stride in steps if stride > min(first.width, second.width))]
    boxes = [_coordinates(piece, first.offset, strides) for piece in (first, second)]
    box, domain = _hull(*boxes), _hull(first.domain, second.domain)
    for chunks in (_CHUNKS, 1) if thrifty else ():
        lengths = [max(1, (greatest - least + 1) // chunks) for least, greatest in domain]
        mine, theirs, both = (
            _volume(strides, each, first.strides, [min(b - a + 1, n) for (a, b), n in zip(spans, lengths, strict=True)])
            for each, spans in zip([*boxes, box], [first.domain, second.domain, domain], strict=True)
        )
        if both > mine + theirs + _SLACK_BYTES:
            return None
    offset = first.offset + sum(stride * least for stride, (least, _) in zip(strides, box, strict=True))
    return _both(first, second)._replace(offset=offset, domain=domain, exact=False).with_runs(1, _axes(strides, box))


def _coordinates(piece: Piece, origin: int, strides: list[int]) -> list[Span]:
    """The piece's bytes for one work-item, as a range of multiples of each stride."""
    counts, rest, spans = dict(piece.inner), piece.offset - origin, []
    for stride in reversed(strides[1:]):
        steps = (rest + stride // 2) // stride
        rest -= steps * stride
        spans.append((steps, steps + counts.get(stride, 1) - 1))
    return [(rest, rest + piece.width - 1), *reversed(spans)]


def _hull(first: Sequence[Span], second: Sequence[Span]) -> tuple[Span, ...]:
    return tuple([(min(a, c), max(b, d)) for (a, b), (c, d) in zip(first, second, strict=True)])


def _axes(strides: list[int], box: Sequence[Span]) -> list[regions.Axis]:
    return [(stride, b - a + 1) for stride, (a, b) in zip(strides, box, strict=True) if a < b]


def _volume(strides: list[int], box: Sequence[Span], outer: Sequence[int], lengths: list[int]) -> int:
    axes = _axes(strides, box)
    axes += [(abs(stride), length) for stride, length in zip(outer, lengths, strict=True) if stride and length > 1]
    return regions.nest(0, 1, sorted(axes))[0].nbytes

"""Decides for one array whether chunks can share it, and if not, says what is in the way."""

from collections.abc import Sequence
from typing import NamedTuple

from abreast.compiler.addresses import Access
from abreast.plan import simplify
from abreast.plan.footprints import Pattern
from abreast.plan.merge import OPERATIONS, Merge
from abreast.plan.overlap import find_overlap
from abreast.plan.pieces import Numbering, Piece
from abreast.plan.reach import Trace
from abreast.report import Strategy

_MOST_PIECES = 256  # of a written array, whose pairs are worth trying to tell apart


class Obstacle(NamedTuple):
    """What prevents a better strategy: a sentence with `{name}` for the parameter, and the access at fault."""

    sentence: str
    access: Access


class Verdict(NamedTuple):
    strategy: Strategy
    pattern: Pattern
    merge: Merge | None = None
    obstacle: Obstacle | None = None


def judge(trace: Trace, alone: bool = False) -> Verdict:
    """`alone` says that the launch will not be divided, so that there is nothing to merge."""
    digits, (reads, writes) = simplify.fused(
        trace.digits, [simplify.joined(trace.reads), simplify.joined(trace.writes)]
    )
    numbering, wide_reads = Numbering(digits), simplify.widened(reads, trace.origin)
    if not writes:
        return Verdict("split", Pattern(numbering, simplify.covered(wide_reads), ()))
    overlap: tuple[Piece, Piece] | None = writes[0], writes[-1]  # taken to meet, unless there are few enough to try
    if len(reads) + len(writes) <= _MOST_PIECES:
        wide, narrow = (wide_reads, simplify.widened(writes, trace.origin)), (reads, writes)
        for pieces in [narrow] if wide == narrow else [wide, narrow]:
            if (overlap := find_overlap(*pieces)) is None:
                return Verdict("split", Pattern(numbering, *pieces))
    assert overlap is not None
    by_site = {access.site.index: access for access in trace.accesses}
    write, other = (by_site[piece.site] for piece in overlap)
    writes = [piece if piece.is_nested(repeats=True) else piece._replace(exact=False) for piece in writes]
    undivided = Pattern(numbering, simplify.covered(wide_reads), simplify.covered(writes))
    if obstacle := _against_merging(trace.accesses, trace.alignment, write, other):
        return Verdict("single", undivided, None, obstacle)
    if operation := OPERATIONS.get(write.site.atomic):
        merge, sentence = Merge(operation, write.size), f"work-groups share {{name}} through {_atomic(write)}"
    else:
        merge, sentence = Merge("store", trace.alignment), "work-groups may write the same elements of {name}"
    if alone:
        return Verdict("merge", undivided, None, Obstacle(sentence, write))
    return Verdict("merge", Pattern(numbering, (), undivided.writes, merge.width), merge, Obstacle(sentence, write))


def _against_merging(accesses: Sequence[Access], alignment: int, write: Access, other: Access) -> Obstacle | None:
    for access in accesses:
        if access.site.size is None:
            return Obstacle("{name} is passed to a function whose accesses are not known", access)
        if access.site.atomic and access.result_used:
            return Obstacle(
                f"the result of {_atomic(access)} on {{name}} is used, so work-groups may communicate", access
            )
    for access in accesses:
        if access.site.volatile:
            return Obstacle("{name} is written and has a volatile access, so work-groups may communicate", access)
    if atomic := next((access for access in accesses if access.site.atomic), None):
        if (operation := OPERATIONS.get(atomic.site.atomic)) is None:
            return Obstacle(f"{_atomic(atomic)} on {{name}} depends on the order of work-groups", atomic)
        for access in accesses:
            if (OPERATIONS.get(access.site.atomic), access.size) != (operation, atomic.size):
                return Obstacle(
                    f"{{name}} gets {_atomic(atomic)} at {atomic.site.place} and another kind of access", access
                )
        return (
            Obstacle(f"{_atomic(atomic)} on {{name}} may be misaligned", atomic) if alignment != atomic.size else None
        )
    readers = [access for access in (other, *accesses) if access.site.reading]
    if not readers:
        return None
    if readers[0].site.index < 0:
        return Obstacle("{name} is written, and its address is compared with another array's", readers[0])
    elsewhere = f" at {write.site.place}" if write.site.place != readers[0].site.place else ""
    return Obstacle(f"what one work-group writes to {{name}}{elsewhere} may be read by another", readers[0])


def _atomic(access: Access) -> str:
    operation = access.site.atomic
    return f"atomic_{operation[1:] if operation.endswith(('min', 'max')) else operation}"

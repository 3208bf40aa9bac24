"""Says in a kernel author's terms what a plan does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from abreast.geometry import Block, Box, Region
from abreast.plan import regions

if TYPE_CHECKING:
    from abreast.plan.planner import Plan

_CHUNKS = 8  # The chunk that is shown is about this part of the launch.
_MOST_BLOCKS = 4


def as_dict(plan: Plan) -> dict[str, Any]:
    """Offsets, widths and strides are in bytes, from the start of the array (of their union, where views overlap)."""
    box, dimensions = _example(plan), plan.grid.dimensions
    arrays = []
    for index, (use, footprint) in enumerate(zip(plan.uses, plan.footprints(box), strict=True)):
        parameters = [plan.signature.parameters[each] for each in use.parameters]
        reads = (
            plan.footprints(Box((0, 0, 0), plan.grid.global_size))[index].reads if use.everywhere else footprint.reads
        )
        arrays.append(
            {
                "parameters": [parameter.name for parameter in parameters],
                "element_bytes": parameters[0].layout.size,
                "reads": _blocks(reads),
                "writes": _blocks(footprint.writes),
                "certain": footprint.certain,
                "everywhere": use.everywhere,
                "merge": use.merge and {"operation": use.merge.operation, "width": use.merge.width},
                "obstacle": use.obstacle or None,
                "checked": list(use.checked),
            }
        )
    offset = plan.grid.global_offset
    return {
        "kernel": plan.signature.name,
        "strategy": plan.strategy,
        "reason": plan.reason,
        "global_size": list(plan.grid.global_size[:dimensions]),
        "local_size": list(plan.local_size),
        "chunk": {
            "start": [box.start[d] + offset[d] for d in range(dimensions)],
            "stop": [box.stop[d] + offset[d] for d in range(dimensions)],
        },
        "arrays": arrays,
    }


def as_text(plan: Plan) -> str:
    facts = as_dict(plan)
    lines = [
        f"{facts['kernel']}: {plan.strategy}, since {plan.reason}.",
        f"Global size {_by(facts['global_size'])}, local size {_by(facts['local_size'])}.",
    ]
    if 0 in plan.grid.global_size:
        return "\n".join([*lines, "There are no work-items."])
    ids = " x ".join(f"{start:,}..{stop - 1:,}" for start, stop in zip(*facts["chunk"].values(), strict=True))
    lines.append(f"{'The one chunk,' if plan.strategy == 'single' else 'A chunk such as that'} of global ids {ids}:")
    names = [", ".join(array["parameters"]) for array in facts["arrays"]]
    for name, array in zip(names, facts["arrays"], strict=True):
        for number, line in enumerate(list(_sentences(array)) or ["is not touched"]):
            lines.append(f"  {'' if number else name:{max(map(len, names))}}  {line}")
    return "\n".join(lines)


def _example(plan: Plan) -> Box:
    partition = plan.partition()
    if not partition.units:
        return Box((0, 0, 0), plan.grid.global_size)
    units = partition.fit(0, max(1, partition.units // _CHUNKS))
    start = units if partition.units > 1 else 0
    return partition.box(start, partition.fit(start, start + units))


def _blocks(region: Region) -> list[dict[str, Any]]:
    return [
        {"offset": block.offset, "width": block.width, "axes": [{"count": c, "stride": s} for c, s in block.axes]}
        for block in region
    ]


def _sentences(array: dict[str, Any]) -> Iterator[str]:
    if array["reads"]:
        once = "; these go once to each device" if array["everywhere"] else ""
        yield f"reads {_region(array['reads'], array['element_bytes'])}{once}"
    if array["writes"]:
        merge = array["merge"]
        how = (
            "" if not merge else f" in a private copy, merged by {merge['operation'].replace('store', 'what changed')}"
        )
        yield f"{'writes' if array['certain'] else 'may write'} {_region(array['writes'], array['element_bytes'])}{how}"
    if array["obstacle"]:
        yield f"is not split: {array['obstacle']}"
    if array["checked"]:
        yield f"has its bounds checked as it runs, at {', '.join(array['checked'])}"


def _region(described: list[dict[str, Any]], size: int) -> str:
    blocks = [Block(b["offset"], b["width"], tuple((a["count"], a["stride"]) for a in b["axes"])) for b in described]
    whole = size > 0 and not any(n % size for b in blocks for n in (b.offset, b.width, *(s for _, s in b.axes)))
    noun, size = ("element", size) if whole else ("byte", 1)
    parts = []
    for block in blocks[:_MOST_BLOCKS]:
        first, last = block.offset // size, (block.offset + block.width) // size - 1
        run = f"{noun}s {first:,}..{last:,}" if first < last else f"{noun} {first:,}"
        parts.append(run + "".join(f", {count:,} times {stride // size:,} apart" for count, stride in block.axes[::-1]))
    more = f" and {len(blocks) - _MOST_BLOCKS} more blocks" if len(blocks) > _MOST_BLOCKS else ""
    return f"{' and '.join(parts)}{more} ({regions.nbytes(blocks):,} bytes)"


def _by(sizes: list[int]) -> str:
    return " x ".join(f"{size:,}" for size in sizes)

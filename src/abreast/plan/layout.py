"""The way that each array's bytes take for one chunk on one worker.

    plain array ── host copy ──► slot ── Copy ──► buffer ── Copy ──► slot ── host copy, on commit ──► array

That is the long way. A shared array skips the slot where that is safe, a kernel that can address host memory skips
the buffer, and what is too large for a slot streams through the ring in pieces.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from abreast.geometry import Block, Box, Region
from abreast.plan import regions
from abreast.plan.footprints import Footprint
from abreast.plan.planner import Plan

ALIGNMENT = 128  # That of double16. An array's first byte keeps it wherever the array goes.
SLOT_HEADER = ALIGNMENT  # The check's question and answer.
CHUNK_BYTES = 36 << 20  # Enough to dwarf a chunk's fixed cost, and little enough that the pipeline fills quickly.
STREAM_BYTES = 64 << 20  # Past this a footprint streams.
WHOLE_COMMIT_BYTES = 256 << 20  # But up to this, bytes that can't be computed twice come home before any is committed.
LIGHT_BYTES = 256 << 10
_SMALL_BYTES = 64 << 10  # Under this, a call to the driver costs more than the bytes do.
_NEAR_BYTES = 8 << 20  # Up to this, a GPU's copy engines gain less than it costs to call them.
_OVER_READ_BYTES = 1024  # Around a buffer, for kernels that over-read on purpose.

# "aligned" is a shared array that a kernel can address where it is. "kept" is a resident.
Kind = Literal["plain", "shared", "aligned", "kept"]
# What the kernel addresses. A "held" buffer serves every chunk of the job on that worker.
Home = Literal["array", "slot", "buffer", "held", "kept"]
# How bytes get there or back: not at all, by the worker's Copy, by the host through the slot, or through the ring.
Way = Literal["none", "direct", "slot", "stream"]


class Terms(Struct, frozen=True, gc=False):
    """What the worker and the attempt allow."""

    addresses_host: bool
    hosted: bool  # the device is the host's CPU
    sole: bool  # no other chunk of the job runs meanwhile, so there is nothing to merge with
    whole: bool  # this chunk is the whole job
    scratch: bool  # nothing may be written to an array before the commit
    compared: bool  # the outputs must all be in the slot, for a second opinion
    in_place: bool  # checks are off, so even bytes that can't be computed twice may be written straight


class Parcel(Struct, frozen=True, gc=False):
    """A block of an array, and where it lies in a slot."""

    block: Block
    at: int
    strides: tuple[int, ...]


class Route(Struct, gc=False):
    home: Home
    low: int  # the hull of the footprint
    high: int
    incoming: Region
    outgoing: Region
    inlet: Way = "none"
    outlet: Way = "none"
    merged: bool = False
    repeatable: bool = True  # whether the chunk could run again after part of `outgoing` was written
    base: int = 0  # where the array's first byte would be, in the slot or the buffer
    buffer_bytes: int = 0
    inbound: tuple[Parcel, ...] = ()
    outbound: tuple[Parcel, ...] = ()


class Layout(Struct, gc=False, eq=False):
    box: Box
    routes: list[Route]
    slot_bytes: int
    device_bytes: int  # of the chunk's own buffers
    bytes_in: int
    bytes_out: int
    direct_outputs: tuple[int, ...]  # the arrays that the batch itself writes to
    uses_buffers: bool
    streams: bool
    is_staged: bool  # every byte goes through the slot, so its steps serve any arrays
    is_light: bool  # and the slot is small


def lay_out(plan: Plan, box: Box, kinds: Sequence[Kind], terms: Terms) -> Layout:
    footprints = plan.footprints(box)
    routes = [_route(plan, index, footprints[index], kind, terms) for index, kind in enumerate(kinds)]
    used = SLOT_HEADER
    for route in routes:
        if route.home == "slot":
            route.base = used + route.low % ALIGNMENT - route.low
            route.inbound = tuple(_in_hull(block, route.base) for block in route.incoming)
            route.outbound = tuple(_in_hull(block, route.base) for block in route.outgoing)
            used = _aligned(route.base + route.high)
    # Uploads end before downloads begin, so both take the same stretch of the slot.
    used_in = used_out = used
    for route in routes:
        if route.home == "buffer":
            route.base, route.buffer_bytes = buffer_for(route.low, route.high)
            if route.inlet == "slot":
                route.inbound, used_in = pack(route.incoming, used_in)
            if route.outlet == "slot":
                route.outbound, used_out = pack(route.outgoing, used_out)
    travelling = [route for route in routes if route.home not in ("held", "kept")]
    is_staged = all(map(_is_staged, routes))
    return Layout(
        box,
        routes,
        slot_bytes=max(used_in, used_out),
        device_bytes=sum(route.high - route.low for route in routes if route.home == "buffer"),
        bytes_in=sum(regions.nbytes(route.incoming) for route in travelling),
        bytes_out=sum(regions.nbytes(route.outgoing) for route in travelling),
        direct_outputs=tuple(index for index, route in enumerate(routes) if _writes_array(route)),
        uses_buffers=any(route.home == "buffer" and route.high > route.low for route in routes),
        streams=any("stream" in (route.inlet, route.outlet) for route in routes),
        is_staged=is_staged,
        is_light=is_staged and max(used_in, used_out) < LIGHT_BYTES,
    )


def _route(plan: Plan, index: int, footprint: Footprint, kind: Kind, terms: Terms) -> Route:
    use, incoming, outgoing = plan.uses[index], needed(footprint), footprint.writes
    low, high = regions.hull(incoming + outgoing)
    size_in, size_out = regions.nbytes(incoming), regions.nbytes(outgoing)
    route = Route("buffer", low, high, incoming, outgoing, repeatable=not (incoming and outgoing))
    route.merged = use.merge is not None and not terms.sole and bool(outgoing) and kind != "kept"
    if route.merged:
        route.incoming, route.repeatable = outgoing, False
    straight = kind != "plain" and (route.repeatable or terms.in_place) and not terms.scratch and not route.merged
    # A GPU does well on host memory only when it touches each byte once, in order.
    addressable = terms.addresses_host and (terms.hosted or use.streamed or high == low)

    if kind == "kept":
        route.home = "kept"
    elif kind == "aligned" and addressable and (straight or not outgoing):
        route.home = "array"
    elif use.everywhere and not use.written and not terms.whole and size_in > _SMALL_BYTES:
        route.home = "held"
    else:
        dense = high - low <= min(2 * max(size_in, size_out), STREAM_BYTES)
        # A GPU's driver would copy from a shared array to a slot on one thread of the host.
        quick = terms.hosted or (high - low <= _NEAR_BYTES and (kind == "plain" or not incoming))
        near = addressable and (high - low <= _SMALL_BYTES or (dense and quick))
        # A kernel never waits for a write, so a few may cross the link in any order.
        if near or (terms.addresses_host and not route.incoming and high - low < LIGHT_BYTES):
            route.home = "slot"
        if route.incoming:
            staged: Way = "stream" if size_in > STREAM_BYTES and not route.merged else "slot"
            route.inlet = staged if kind == "plain" or route.merged else "direct"
        if outgoing:
            most = STREAM_BYTES if route.repeatable else WHOLE_COMMIT_BYTES
            streams = size_out > most and not terms.compared and not route.merged
            route.outlet = "direct" if straight else "stream" if streams else "slot"
    return route


def _is_staged(route: Route) -> bool:
    ways = {route.inlet, route.outlet}
    return route.home in ("slot", "buffer", "kept") and ways <= {"slot", "none"} and not route.merged


def _writes_array(route: Route) -> bool:
    return route.outlet == "direct" or (route.home == "array" and bool(route.outgoing))


def needed(footprint: Footprint) -> Region:
    """What must be on the device beforehand: the reads, and the outputs that may keep their old values."""
    if footprint.certain:
        return footprint.reads
    return footprint.reads + tuple(
        [block for block in footprint.writes if not regions.covers(footprint.reads, (block,))]
    )


def buffer_for(low: int, high: int) -> tuple[int, int]:
    """For a buffer that holds this hull: where the array's first byte would be, and the size."""
    base = _OVER_READ_BYTES + low % ALIGNMENT - low
    return base, base + high + _OVER_READ_BYTES


def pack(region: Region, at: int) -> tuple[tuple[Parcel, ...], int]:
    """Lays blocks out densely from `at`, and says where they end."""
    parcels = []
    for block in region:
        strides, size = [], block.width
        for count, _ in reversed(block.axes):
            strides.append(size)
            size *= count
        parcels.append(Parcel(block, at, tuple(reversed(strides))))
        at = _aligned(at + size)
    return tuple(parcels), at


def cut(parcel: Parcel, most: int) -> Iterator[Parcel]:
    """Cuts a parcel into pieces of about `most` bytes at most."""
    block, at, strides = parcel.block, parcel.at, parcel.strides
    if block.nbytes <= most:
        yield parcel
    elif not block.axes:
        step = _aligned(block.width // -(-block.width // most) + 1)
        for start in range(0, block.width, step):
            yield Parcel(Block(block.offset + start, min(step, block.width - start)), at + start, ())
    else:
        (count, stride), *inner = block.axes
        step = max(1, most * count // block.nbytes)
        for row in range(0, count, step):
            offset, position, rows = block.offset + row * stride, at + row * strides[0], min(step, count - row)
            if rows > 1:
                yield Parcel(Block(offset, block.width, ((rows, stride), *inner)), position, strides)
            else:
                yield from cut(Parcel(Block(offset, block.width, tuple(inner)), position, strides[1:]), most)


def _in_hull(block: Block, base: int) -> Parcel:
    return Parcel(block, base + block.offset, tuple(stride for _, stride in block.axes))


def _aligned(offset: int) -> int:
    return -(-offset // ALIGNMENT) * ALIGNMENT

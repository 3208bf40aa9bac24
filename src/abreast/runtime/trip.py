"""One chunk's round trip through one worker: stage, upload, launch, check, download, and at last commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from time import monotonic

from abreast.errors import DeviceError
from abreast.geometry import Block, Region
from abreast.plan import regions
from abreast.plan.arrays import Bytes
from abreast.plan.call import View
from abreast.plan.layout import LIGHT_BYTES, Layout, Route, buffer_for
from abreast.protocol import Allocate, Done, Launch, Pointer, Release, Step
from abreast.report import Share, Span
from abreast.runtime import checks, merging
from abreast.runtime.job import JobState, Retry
from abreast.runtime.loop import gather
from abreast.runtime.process import Lost, Refused, Reply, new_number
from abreast.runtime.ring import Move, Slot
from abreast.runtime.room import Held
from abreast.runtime.segments import MARGIN
from abreast.runtime.station import Place, Station, copy_step, download_step, upload_step


class Trip:
    """Used in this order: `prepare`, `send`, `receive`, perhaps `commit`, and always `release`."""

    slot: Slot | None = None
    loaded = answered = False
    printed = b""
    seconds = (0.0, 0.0, 0.0)
    _kernel = -1
    _setup_seconds = 0.0
    _slot_bytes = 0
    _guest = False
    _answer: int | None = None

    def __init__(self, station: Station, job: JobState, layout: Layout, share: Share) -> None:
        self.station, self.job, self.layout, self.share = station, job, layout, share
        self.items = layout.box.items
        self.steps: list[Step] = []
        self._places: list[Place] = []
        self._hulls: dict[int, tuple[int, int]] = {}  # where a memory holds more than this chunk's footprint
        self._buffers: list[int] = []
        self._held: list[tuple[int, int]] = []

    async def prepare(self, kept: Mapping[int, Place] | None = None, urgent: bool = False) -> None:
        """Gets everything ready to send. An urgent trip, which others wait for, does not queue for the ring."""
        station, job, layout = self.station, self.job, self.layout
        process, room = station.process, station.room
        self._kernel, loading = process.load(job.recipe.code)
        if not loading.done or loading.error:
            started = monotonic()
            await loading
            self._setup_seconds = monotonic() - started
            self.share.spans.append(Span("load", started, started + self._setup_seconds))
        self.loaded, missing = True, self._missing_bytes()
        while not room.admits(layout.device_bytes + missing, 0 if urgent else layout.slot_bytes, job.id):
            await room.changed()
            missing = self._missing_bytes()
        self._enter_room()
        self._slot_bytes = layout.slot_bytes
        room.slot_bytes += layout.slot_bytes
        slot = self.take_places(kept)
        if self._held:
            started = monotonic()
            await gather([room.held[key].filled for key in self._held])
            self._setup_seconds += monotonic() - started
        if layout.streams:
            await self._stream_in()
        for index, route in enumerate(layout.routes):
            if route.merged:
                await merging.fill(station, job, index, route.outgoing[0], slot.view(route.inbound[0]))
        if moves := self.bring_in():
            await station.copy("stage", slot, moves, self.share.spans)

    def send(self, ordinal: int, after: tuple[int, ...] = ()) -> Reply:
        job, layout = self.job, self.layout
        self.add_launch(ordinal)
        self.add_check()
        job.changed.update(layout.direct_outputs)
        timed = layout.bytes_in + layout.bytes_out >= LIGHT_BYTES
        return self.station.process.call(self.steps, after, timed, job.id)

    def receive(self, done: Done) -> None:
        self.answered = self.station.answered = True
        if self._guest and not self._buffers:
            self._leave_room()
        kernel = link = 0.0
        self.share.spans += done.spans
        for phase, start, end in done.spans:
            if phase == "kernel":
                kernel += end - start
            elif phase == "load":  # Some back ends compile again for each shape of launch.
                self._setup_seconds += end - start
            else:
                link += end - start
        self.seconds, self.printed = (kernel, link, self._setup_seconds), done.printed
        self.job.report.checks += self._answer is not None

    def is_right(self) -> bool:
        """Whether the device, which has answered, passed its check."""
        return self._answer is None or (self.slot is not None and self.slot.words[1] == self._answer)

    def outputs(self) -> Iterator[tuple[int, Block, Bytes]]:
        """Each array's index, with the blocks that came back through the slot."""
        assert self.slot is not None
        for index, route in enumerate(self.layout.routes):
            for parcel in route.outbound if route.outlet == "slot" else ():
                yield index, parcel.block, self.slot.view(parcel)

    async def commit(self) -> None:
        station, job, layout, spans = self.station, self.job, self.layout, self.share.spans
        assert self.slot is not None
        if layout.streams:
            await self._stream_out()
        moves: list[Move] = []
        for index, route in enumerate(layout.routes):
            if route.outlet == "slot":
                job.changed.add(index)
                if route.merged:
                    started = monotonic()
                    await merging.fold_in(station, job, index, route.outgoing[0], self.slot.view(route.outbound[0]))
                    spans.append(Span("commit", started, monotonic()))
                else:
                    write = job.arrays[index].write
                    moves += [(write, parcel) for parcel in route.outbound]
        if moves:
            await station.copy("commit", self.slot, moves, spans)
        self.share.bytes_in += layout.bytes_in
        self.share.bytes_out += layout.bytes_out

    def release(self) -> None:
        """Only once the worker has answered or been reaped, since it may write to the slot until then."""
        station = self.station
        if self._buffers:
            station.process.call([*map(Release, self._buffers)])
            self._buffers = []
        self._leave_room()
        if self.slot is not None:
            station.ring.give_back(self.slot)
            self.slot = None
            station.room.give_back(slot_bytes=self._slot_bytes)

    def take_places(self, kept: Mapping[int, Place] | None) -> Slot:
        slot = self.slot = self.station.ring.take(self.layout.slot_bytes)
        self._slot_memory = self.station.process.map(slot.segment)
        self._places = [self._home(index, route, kept) for index, route in enumerate(self.layout.routes)]
        return slot

    def add_launch(self, ordinal: int) -> Launch:
        """Adds the launch to the batch, with its downloads."""
        job, layout, steps = self.job, self.layout, self.steps
        arguments: list[Pointer | bytes | int | None] = [
            self._pointer(index, value) if isinstance(value, View) else value
            for index, value in enumerate(job.call.values)
        ]
        steps.append(launch := Launch(self._kernel, job.recipe.plan.grid, layout.box, arguments, ordinal))
        self._bring_out()
        if not layout.streams:
            steps += map(Release, self._buffers)
            self._buffers = []
        return launch

    def add_check(self) -> None:
        if self.job.recipe.options.verify != "off":
            assert self.slot is not None
            process, through_buffer = self.station.process, self.layout.uses_buffers
            self._answer = checks.ask(process, self.slot, self._slot_memory, through_buffer, self.steps)

    def _enter_room(self) -> None:
        room, self._guest = self.station.room, True
        room.guests += 1
        room.device_bytes += self.layout.device_bytes

    def _leave_room(self) -> None:
        if self._guest:
            room, self._guest = self.station.room, False
            room.guests -= 1
            for key in self._held:
                room.leave(key)
            room.give_back(self.layout.device_bytes)

    def _missing_bytes(self) -> int:
        missing = 0
        for index, route in enumerate(self.layout.routes):
            if route.home == "held" and (self.job.id, index) not in self.station.room.held:
                low, high = regions.hull(self._all_reads(index))
                missing += high - low
        return missing

    def _all_reads(self, index: int) -> Region:
        recipe = self.job.recipe
        return recipe.plan.footprints(recipe.whole)[index].reads

    def _home(self, index: int, route: Route, kept: Mapping[int, Place] | None) -> Place:
        match route.home:
            case "slot":
                return Place(self._slot_memory, MARGIN + route.base)
            case "array":
                return self._shared(index)
            case "buffer":
                self._buffers.append(memory := new_number())
                self.steps.append(Allocate(memory, route.buffer_bytes))
                return Place(memory, route.base)
            case "held":
                held = self._hold(index)
                self._hulls[index] = held.low, held.high
                return Place(held.memory, held.base)
            case "kept":
                assert kept is not None
                return kept[index]

    def _shared(self, index: int) -> Place:
        segment = self.job.segments[index]
        assert segment is not None
        return self.station.place_of(self.job.arrays[index], segment)

    def _hold(self, index: int) -> Held:
        station, job, key = self.station, self.job, (self.job.id, index)
        held = station.room.held.get(key)
        if held is None:
            region, memory = self._all_reads(index), new_number()
            low, high = regions.hull(region)
            base, nbytes = buffer_for(low, high)
            station.process.call([Allocate(memory, nbytes)])
            filled = station.loop.spawn(
                station.upload(job.arrays[index], region, Place(memory, base), self.share.spans)
            )
            held = station.room.held[key] = Held(job.id, memory, base, low, high, filled, wanted=not job.settled)
            station.room.device_bytes += high - low
            self.share.bytes_in += regions.nbytes(region)
        held.users += 1
        self._held.append(key)
        return held

    def _pointer(self, parameter: int, view: View) -> Pointer:
        route, (memory, base), offset = self.layout.routes[view.array], self._places[view.array], view.offset
        low, high = self._hulls.get(view.array) or (route.low, route.high)
        written = route.outgoing if parameter in self.job.recipe.written else ()
        if offset:
            low, high = max(low - offset, 0), high - offset
            written = tuple(Block(block.offset - offset, block.width, block.axes) for block in written)
        return Pointer(memory, base + offset, low, max(low, min(high, view.nbytes)), written)

    def bring_in(self) -> list[Move]:
        """Adds the worker's copies to the batch, and returns the host's."""
        moves: list[Move] = []
        for index, route in enumerate(self.layout.routes):
            if route.inlet == "slot":
                if not route.merged:
                    read = self.job.arrays[index].read
                    moves += [(read, parcel) for parcel in route.inbound]
                if route.home == "buffer":
                    self.steps += [upload_step(each, self._slot_memory, self._places[index]) for each in route.inbound]
            elif route.inlet == "direct":
                source = self._shared(index)
                self.steps += [copy_step(block, source, self._places[index]) for block in route.incoming]
        return moves

    def _bring_out(self) -> None:
        for index, route in enumerate(self.layout.routes):
            if route.outlet == "direct":
                target = self._shared(index)
                self.steps += [copy_step(block, self._places[index], target) for block in route.outgoing]
            elif route.outlet == "slot" and route.home == "buffer":
                self.steps += [download_step(each, self._places[index], self._slot_memory) for each in route.outbound]

    async def _stream_in(self) -> None:
        allocations, self.steps = self.steps, []
        await self.station.process.call(allocations)
        for array, route, place in zip(self.job.arrays, self.layout.routes, self._places, strict=True):
            if route.inlet == "stream":
                await self.station.upload(array, route.incoming, place, self.share.spans)

    async def _stream_out(self) -> None:
        job = self.job
        streamed = [(index, route) for index, route in enumerate(self.layout.routes) if route.outlet == "stream"]
        for index, route in sorted(streamed, key=lambda each: not each[1].repeatable):
            job.changed.add(index)
            try:
                await self.station.download(self._places[index], route.outgoing, job.arrays[index], self.share.spans)
            except (Lost, Refused) as cause:
                if route.repeatable:
                    raise Retry from None
                raise DeviceError(
                    f"{job.report.kernel}: {self.share.device} failed while it sent back an array that the kernel "
                    f"updates in place, so the kernel can't run again. Its worker {cause}"
                ) from None

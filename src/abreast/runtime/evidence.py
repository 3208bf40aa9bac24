"""What an incident remembers, in memory only, in case the user asks for a repro bundle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from abreast.compiler import convention
from abreast.geometry import Block, Box, Region
from abreast.plan import regions
from abreast.plan.arrays import Bytes, HostArray
from abreast.plan.audit import Output
from abreast.plan.call import Call, Value, View
from abreast.plan.layout import Route
from abreast.protocol import Describe, Device, Setup
from abreast.report import Incident
from abreast.runtime import bundle
from abreast.runtime.job import JobState
from abreast.runtime.loop import Loop
from abreast.runtime.process import Code, Lost, Process, Refused

if TYPE_CHECKING:
    from abreast.runtime.trip import Trip

_LISTING_SECONDS = 60


@dataclass
class Scene:
    """A chunk, with its inputs as the device got them. Made before the chunk is committed."""

    code: Code
    call: Call
    local_size: tuple[int, ...] | None
    box: Box
    inputs: list[Output] | None
    routes: Sequence[Route]
    outputs: list[tuple[str, list[Output]]] = field(default_factory=list)

    @classmethod
    def of(cls, trip: Trip) -> Scene:
        job, routes = trip.job, trip.layout.routes
        recipe, inputs = job.recipe, None
        if "kept" not in recipe.kinds and _is_small(route.incoming for route in routes):
            inputs = _copies(job.arrays, [route.incoming for route in routes])
            for index, _, data in inputs:
                if routes[index].merged and (merge := recipe.plan.uses[index].merge):
                    merge.prepare(data, data)
        local_size = recipe.plan.local_size if recipe.signature.observes_group else job.call.local_size
        return cls(recipe.code, job.call, local_size, trip.layout.box, inputs, routes)

    def add_outputs(self, trip: Trip, origin: str) -> None:
        if trip.answered and _is_small(route.outgoing for route in self.routes):
            direct = trip.layout.direct_outputs
            written = [route.outgoing if index in direct else () for index, route in enumerate(self.routes)]
            staged = [(index, block, data.copy()) for index, block, data in trip.outputs()]
            self.outputs.append((origin, staged + _copies(trip.job.arrays, written)))

    def add_accepted(self, job: JobState) -> None:
        """What the job ended with. A merged array holds other chunks' work too, so it is left out."""
        written = [
            () if use.merge else route.outgoing for route, use in zip(self.routes, job.recipe.plan.uses, strict=True)
        ]
        if self.inputs is not None and any(written) and _is_small(written):
            self.outputs.append(("the accepted result", _copies(job.arrays, written)))


class Evidence:
    """An incident's `write_bundle`."""

    def __init__(self, incident: Incident, devices: Sequence[Device], scene: Scene | None = None) -> None:
        self.scene = scene
        self._heading = incident.kind, incident.device, incident.message
        self._devices = list({device.id: device for device in devices}.values())

    def __call__(self, path: str | os.PathLike[str]) -> None:
        import platform
        from importlib import metadata

        members: dict[str, bytes] = {}
        devices = []
        for device in self._devices:
            listings = {} if self.scene is None else _listings(device, self.scene.code)
            names = {f"listings/{device.id.replace(':', '')}/{name}": text.encode() for name, text in listings.items()}
            members |= names
            devices.append(bundle.Hardware(device.id, device.name, device.backend, device.driver, list(names)))
        versions = {
            each.name: each.version
            for name in ("abreast", "ziglang", "llvmlite")
            for each in metadata.distributions(name=name)
        }
        system = {"os": platform.platform(), "python": platform.python_version(), **versions}
        chunk = None if self.scene is None else _chunk(self.scene, members)
        manifest = bundle.Manifest(bundle.FORMAT, bundle.VERSION, *self._heading, system, devices, chunk)
        bundle.write(Path(path), manifest, members)


def _is_small(footprints: Iterable[Region]) -> bool:
    return sum(map(regions.nbytes, footprints)) <= bundle.MOST_DATA_BYTES


def _copies(arrays: Sequence[HostArray], wanted: Sequence[Region]) -> list[Output]:
    return [(index, block, _copy(arrays[index], block)) for index, region in enumerate(wanted) for block in region]


def _copy(array: HostArray, block: Block) -> Bytes:
    data = np.empty((*(count for count, _ in block.axes), block.width), np.uint8)
    array.read(block, data)
    return data


def _chunk(scene: Scene, members: dict[str, bytes]) -> bundle.Chunk:
    def pieces(folder: str, blocks: list[Output]) -> list[bundle.Piece]:
        listed = []
        for number, (array, block, data) in enumerate(blocks):
            members[member := f"{folder}/{number}.bin"] = data.tobytes()
            listed.append(bundle.Piece(array, block.offset, block.width, list(block.axes), member))
        return listed

    unit, call = scene.code.unit, scene.call
    if unit.text is not None:
        members[program := "program.cl"] = unit.text
    else:
        members[program := "program.ll"] = code = unit.ir.encode()
        members[f"{program}.json"] = convention.describe(unit, "llvm", None, code)
    return bundle.Chunk(
        kernel=scene.code.name,
        program=program,
        options=list(unit.options),
        check_bounds=scene.code.variant.reports_faults,
        global_size=list(call.global_size),
        local_size=list(scene.local_size) if scene.local_size else None,
        global_offset=list(call.global_offset),
        start=scene.box.start,
        stop=scene.box.stop,
        run=scene.box.run,
        pitch=scene.box.pitch,
        arguments=[_argument(value) for value in call.values],
        array_bytes=list(call.array_bytes),
        inputs=None if scene.inputs is None else pieces("inputs", scene.inputs),
        outputs=[
            bundle.Outputs(origin, pieces(f"outputs/{number}", blocks))
            for number, (origin, blocks) in enumerate(scene.outputs)
        ],
    )


def _argument(value: Value) -> bundle.Argument:
    match value:
        case View(array, offset, nbytes):
            return bundle.Argument("array", array, offset, nbytes)
        case bytes():
            return bundle.Argument("value", value=value)
        case int():
            return bundle.Argument("local", nbytes=value)
    return bundle.Argument("null")


def _listings(device: Device, code: Code) -> dict[str, str]:
    """Asks a process of its own, since the one at fault is gone, and the pool may be closed."""
    loop = Loop(on_error=lambda error: None)

    async def ask() -> dict[str, str]:
        process = Process(loop, Setup(device, ()), on_lost=lambda process: None)
        reply = process.call([Describe(process.load(code)[0])])
        await loop.within(_LISTING_SECONDS, reply)
        process.kill(None, "gave no listing in time")
        await process.ended
        try:
            return (await reply).listings or {}
        except (Lost, Refused) as error:
            return {"missing.txt": f"The worker {error}"}

    try:
        return loop.call(ask()).result()
    finally:
        loop.stop()
        loop.join()

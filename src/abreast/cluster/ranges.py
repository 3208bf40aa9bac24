"""Runs a range of a job on a node's own pool, over arrays of which only the range's footprints exist."""

from __future__ import annotations

import copy
import threading
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from abreast import shared
from abreast.cluster.cargo import pieces_of
from abreast.cluster.messages import Compute, NodeWorker, Open, Outcome, Piece, Selection
from abreast.errors import AbreastError, ArgumentError, DeviceError
from abreast.plan.arrays import HostArray
from abreast.plan.scheduler.speeds import Recent
from abreast.pool import Pool
from abreast.runtime import discovery
from abreast.runtime.crew import LocalCrew
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState
from abreast.runtime.matching import Matcher
from abreast.runtime.placement import place, read_topology
from abreast.runtime.recipe import Candidate, Launchable, Options
from abreast.runtime.segments import sparse_bytes
from abreast.runtime.station import capacity_of

_KEPT_KERNELS = 64


class Held:
    """An input that all of a job's ranges share. It is in shared memory, so no range has to stage it."""

    def __init__(self, nbytes: int) -> None:
        self.array = HostArray(shared.zeros(nbytes, np.uint8))
        self.filled = 0

    def add(self, piece: Piece) -> None:
        _, block, data = piece
        self.array.write(block, data)
        self.filled += block.nbytes


class _RangeMatcher(Matcher):
    """Takes a `Selection` for `devices`."""

    def __init__(self, engine: Engine, crew: LocalCrew, name: str, address: str) -> None:
        super().__init__(engine, crew)
        self._name, self._address = name, address

    def roster(self) -> dict[int, NodeWorker]:
        return {
            worker.index: NodeWorker(
                worker.hardware,
                worker.model,
                Candidate(worker.device, limits, capacity_of(limits.memory, worker.memory_limit)),
            )
            for worker in self._crew.workers
            if (limits := worker.limits) is not None
        }

    def _candidates(self, kernel: str, options: Options) -> dict[int, Candidate]:
        """The peers come first, under numbers that no worker has, so that they decide the partition."""
        [selection] = options.devices or ()
        assert isinstance(selection, Selection)
        peers = {-1 - place: peer for place, peer in enumerate(selection.peers)}
        takes = partial(selection.takes, self._name, self._address)
        return peers | {index: worker.candidate for index, worker in self.roster().items() if takes(worker)}


class RangePool(Pool):
    def __init__(self, name: str, address: str, terms: Open) -> None:
        topology = read_topology()
        share = max(1, topology.quota * len(terms.cores) // len(topology.cores))
        placement = place(discovery.resolve(terms.devices), None, topology._replace(cores=terms.cores, quota=share))
        super().__init__(terms.devices, memory_limit=terms.memory_limit, cores=placement.cores)
        self.matcher = _RangeMatcher(self._engine, self._crew, name, address)
        self._kernels, self._kernels_lock = Recent[Launchable](_KEPT_KERNELS), threading.Lock()

    def known(self, kernel: Launchable) -> Launchable:
        """The first copy to arrive, which has its analysis and plans by now."""
        key = kernel.unit.key, kernel.name
        with self._kernels_lock:
            return self._kernels.get(key) or self._kernels.put(key, kernel)

    def start_range(self, request: Compute, held: dict[int, Held]) -> JobState:
        self._lifetime.check_open()
        call, box = request.call, request.box
        sizes = enumerate(call.array_bytes)
        arrays = [held[index].array if index in request.held else HostArray(sparse_bytes(n)) for index, n in sizes]
        job = self.matcher.job(self.known(request.kernel), call, arrays, request.options, None, False)
        recipe = job.recipe
        if request.stop > recipe.partition.units or recipe.partition.box(request.start, request.stop) != box:
            raise DeviceError("It joined after the job had been cut, and has too little memory for those cuts.")
        most = {worker: units for worker, units in recipe.work.most.items() if worker >= 0}
        if not most:
            raise ArgumentError("None of its devices can run this launch.")
        work = msgspec.structs.replace(recipe.work, start=request.start, stop=request.stop, most=most)
        job.recipe, job.quiet = replace(recipe, work=work, whole=box, _layouts={}), True

        for index, block, data in request.pieces:
            arrays[index].write(block, data)
        request.pieces = []
        for index in request.blank:
            merge, [block] = recipe.plan.uses[index].merge, recipe.plan.footprints(box)[index].writes
            assert merge is not None
            merge.prepare(private := arrays[index].memory[block.offset : block.end], private)
        self._engine.loop.post(lambda: self._engine.admit(job))
        return job

    @staticmethod
    def outcome(job: JobState) -> Outcome:
        """Of a range that is done."""
        outcome = Outcome(report=job.report)
        if isinstance(job.error, AbreastError):
            outcome.error = error = copy.copy(job.error)
            error.report = None
            return outcome
        outcome.printed = b"".join(text for _, text in sorted(job.printed))
        for index, footprint in enumerate(job.recipe.plan.footprints(job.recipe.whole)):
            outcome.pieces += pieces_of(index, job.arrays[index], footprint.writes)
        return outcome

    def abandon(self) -> None:
        self._lifetime.close(lambda jobs: True)

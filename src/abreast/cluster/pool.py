"""The pool whose workers are the nodes of a Dask cluster."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import msgspec
from distributed import Client

from abreast.cluster import blocks
from abreast.cluster.crew import ClusterCrew, ClusterJob
from abreast.cluster.link import Link
from abreast.cluster.members import DEPTH, Members, Node
from abreast.cluster.messages import NodeWorker, Selection, label
from abreast.errors import ArgumentError, DeviceError, DeviceWarning
from abreast.plan.arrays import Kept
from abreast.plan.call import Call, View
from abreast.plan.layout import Kind
from abreast.plan.partition import ANY_BYTES
from abreast.report import Report, Share
from abreast.runtime.discovery import Spec
from abreast.runtime.engine import Engine
from abreast.runtime.job import JobState, Progress
from abreast.runtime.launcher import Keywords, Launcher, Sizes
from abreast.runtime.lifetime import Lifetime
from abreast.runtime.recipe import Launchable, Options, Recipe, make_recipe, positive_integer, scale_of

_UNDER_WAY_BYTES = 512 << 20  # of all ranges together, which bounds the client's memory
_RANGE_BYTES = 1 << 20, 64 << 20
_LINK_ADVANTAGE = 25  # how much faster than the network a node's devices get bytes


class ClusterPool(Launcher):
    """`run` and `submit` on every device of the cluster behind a Dask client, which stays the caller's to close.

    `devices` and `memory_limit` are as for `Pool`, and apply on each node. `devices` may also be a dict, by the
    name or address of a Dask worker.
    """

    def __init__(
        self, client: Client, devices: Spec | dict[Hashable, Spec] = None, *, memory_limit: int | None = None
    ) -> None:
        if not isinstance(client, Client):
            raise ArgumentError(f"ClusterPool takes a distributed.Client, not {client!r:.80}. Pass Client(cluster).")
        if client.status != "running" or client.asynchronous:
            raise ArgumentError("ClusterPool needs a Dask client that is running, and was not made asynchronous.")
        if memory_limit is not None:
            memory_limit = positive_integer(memory_limit, "memory_limit", "bytes")
        engine = Engine()
        self._link = Link(client, engine.loop, f"abreast_{secrets.token_hex(8)}")
        self._members = members = Members(engine, self._link, devices, memory_limit)
        engine.crew = crew = ClusterCrew(engine, self._link, members)
        self._own(engine, Lifetime(engine, crew.dismiss, disown=lambda: None))

        try:
            engine.loop.call(members.start()).result()
            problems = [incident.message for incident in engine.take_unclaimed()]
            if not members.ready():
                reasons = problems or ["It has no worker yet. Call client.wait_for_workers(1) first."]
                raise DeviceError("None of the cluster's nodes can be used." + "".join(f"\n  {x}" for x in reasons))
            for problem in problems:
                warnings.warn(problem, DeviceWarning, stacklevel=2)
        except BaseException:
            self.close()
            raise

    @property
    def nodes(self) -> list[Node]:
        """Each with `name`, `address`, `state` (`"starting"`, `"ready"`, `"lost"`, `"refused"`) and `problem`."""
        return [node for node in list(self._members.nodes.values()) if node.listed]

    def __repr__(self) -> str:
        return f"ClusterPool({self.nodes})"

    def map_blocks(
        self,
        kernel: Launchable,
        /,
        *args: Any,
        global_size: Sizes | Callable[[tuple[int, ...]], Sizes] | None = None,
        **keywords: Unpack[Keywords],
    ) -> Any:
        """Runs a kernel on each block of the Dask arrays among its arguments, lazily and on the nodes.

        Gives a new Dask array for each one that the kernel writes: a tuple if there are several. Other arguments are
        the same for every block. Any of them, and `global_size`, may instead be a function of the shape of the first
        output's block. By default there is one work-item for each element of that block.
        """
        self._lifetime.check_open()
        return blocks.map_blocks(self._link.name, kernel, args, global_size, keywords)

    def _make_job(
        self,
        kernel: Launchable,
        args: tuple[Any, ...],
        sizes: tuple[Any, Any, Any],
        options: Options,
        timeout: float | None,
        progress: Progress,
    ) -> tuple[JobState, Callable[[], None]]:
        call, given = kernel.binder.bind(args, *sizes)
        arrays = [array for array in given if not isinstance(array, Kept)]
        for parameter, value in zip(kernel.unit.kernels[kernel.name].parameters, call.values, strict=True):
            if isinstance(value, View) and isinstance(given[value.array], Kept):
                raise ArgumentError(
                    f"{kernel.name}: {parameter.name} is a Resident, which lives on one machine's devices, and a "
                    f"ClusterPool takes only host arrays. Pass {parameter.name}.get()."
                )
        recipe = self._recipe(kernel, call, options)
        plan, seats = recipe.plan, list(self._members.seats)
        shares = [Share("" if node is None else node.name) for node in seats]
        report = Report(kernel.name, plan.strategy, plan.reason, plan.local_size, shares)
        job = ClusterJob(recipe, call, arrays, [None] * len(arrays), report, timeout, progress, self._engine.post_end)
        job.kernel = kernel
        return job, partial(self._engine.admit, job)

    def _recipe(self, kernel: Launchable, call: Call, options: Options) -> Recipe:
        """A machine's recipe for one device of each sort, with the nodes put in their place."""
        seats = list(self._members.seats)
        selection = _select(kernel.name, options, [node for node in seats if node is not None])
        options = options._replace(devices=(selection,))
        kinds = tuple[Kind, ...]("plain" for _ in call.array_bytes)
        peers = dict(enumerate(selection.peers))
        recipe = make_recipe(
            kernel,
            kernel.planner.plan(call, options.check_bounds),
            call.local_bytes,
            kinds,
            options,
            peers,
            scale=scale_of(call),
        )

        able = {peers[index] for index in recipe.work.most}

        def may_help(node: Node | None) -> bool:
            if node is None or node.state != "ready":
                return True  # A node may take the seat in mid-job.
            takes = partial(selection.takes, node.name, node.address)
            return any(worker.candidate in able and takes(worker) for worker in node.workers)

        chosen = [seat for seat, node in enumerate(seats) if may_help(node)]
        least, most = _RANGE_BYTES
        moved = min(max(_UNDER_WAY_BYTES // DEPTH // len(seats), least), most)
        # Any hull will do: a node's arrays are sparse, and its own pool cuts a range to fit its devices.
        units = recipe.partition.most(max(moved, 2 * recipe.work.chunk_bytes), ANY_BYTES)
        work = msgspec.structs.replace(
            recipe.work,
            most=dict.fromkeys(chosen, units),
            # A node has the whole-array inputs once, but its devices get them anew for each range.
            chunk_bytes=recipe.work.chunk_bytes + recipe.work.setup_bytes // _LINK_ADVANTAGE,
            direct=frozenset(),
            verify="off",  # Each node's pool does the checks.
        )
        return replace(recipe, work=work)


def _select(kernel: str, options: Options, nodes: list[Node]) -> Selection:
    workers = [(node, worker) for node in nodes for worker in node.workers]

    def taken(selection: Selection) -> list[NodeWorker]:
        return [worker for node, worker in workers if selection.takes(node.name, node.address, worker)]

    names = None
    if options.devices is not None:
        names = tuple(str(getattr(each, "address", getattr(each, "id", each))) for each in options.devices)
        if not names:
            raise ArgumentError(f"{kernel}: devices is empty. Name some of the cluster's, or pass None for all.")
        for name in names:
            if not taken(Selection((name,), None)):
                known = ", ".join(dict.fromkeys(label(node.name, worker.device.id) for node, worker in workers))
                raise ArgumentError(f"{kernel}: devices names {name!r}, but the cluster has only {known}.")
    model = taken(Selection(names, None))[0].model if options.reproducible else None
    return Selection(names, model, tuple(dict.fromkeys(worker.candidate for worker in taken(Selection(names, model)))))

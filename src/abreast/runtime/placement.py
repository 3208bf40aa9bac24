"""Which cores each worker runs on, and how many threads copy for them."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from abreast.errors import ArgumentError
from abreast.protocol import Device

_COPY_THREADS_A_LINK = 16  # a thread copies about 5 GB/s, less in company, and a link takes 50
_MOST_COPY_THREADS = 32  # by then the host's memory is the limit


class Placement(NamedTuple):
    cores: tuple[tuple[int, ...], ...]  # for each worker
    copy_threads: int


class Topology(NamedTuple):
    """What this process may use of the machine."""

    cores: tuple[int, ...]  # threads of one physical core are adjacent, and so are the cores of one NUMA node
    nodes: Mapping[int, int]  # each core's NUMA node, where known
    quota: int  # how many cores' worth of time


def place(
    devices: Sequence[Device], cores: Sequence[Sequence[int]] | None = None, topology: Topology | None = None
) -> Placement:
    topology = topology or read_topology()
    gpus = sum(device.kind == "gpu" for device in devices)
    # A quarter of the cores stay free, or the threads that drive the link queue behind those that copy.
    copy_threads = min(topology.quota - topology.quota // 4, _COPY_THREADS_A_LINK * max(1, gpus), _MOST_COPY_THREADS)
    if cores is not None:
        return Placement(_checked(cores, len(devices), topology), copy_threads)

    placed = {index: _near(device, topology) for index, device in enumerate(devices) if device.kind == "gpu"}
    cpus = [index for index in range(len(devices)) if index not in placed]
    # One core for each GPU's worker, and one for the thread that drives them all.
    feeding: set[int] = set()
    for near in [*placed.values(), *list(placed.values())[:1]]:
        feeding.update([core for core in near if core not in feeding][:1])
    spare = [core for core in topology.cores if core not in feeding]
    wanted = max(len(cpus), topology.quota - len(feeding))
    if len(spare) < len(cpus):
        spare = [*spare, *sorted(feeding, reverse=True)]
    placed.update(zip(cpus, divide(_spread(spare, wanted), len(cpus)), strict=True))
    return Placement(tuple(tuple(sorted(placed[index])) for index in range(len(devices))), copy_threads)


def divide(cores: Sequence[int], parts: int) -> list[tuple[int, ...]]:
    """Runs of nearly equal length. Cores are shared only where there are fewer than parts."""
    if len(cores) < parts:
        return [(cores[part % len(cores)],) for part in range(parts)]
    return [tuple(cores[part * len(cores) // parts : (part + 1) * len(cores) // parts]) for part in range(parts)]


def read_topology(root: Path = Path("/")) -> Topology:
    allowed = os.sched_getaffinity(0)
    system = root / "sys/devices/system"
    nodes = {
        core: int(node.name.removeprefix("node"))
        for node in system.glob("node/node[0-9]*")
        for core in _core_list(_read(node / "cpulist"))
    }

    def position(core: int) -> tuple[int, int, int]:
        siblings = _core_list(_read(system / f"cpu/cpu{core}/topology/thread_siblings_list"))
        return nodes.get(core, 0), min(siblings, default=core), core

    return Topology(tuple(sorted(allowed, key=position)), nodes, min([len(allowed), *_quotas(root)]))


def _near(device: Device, topology: Topology) -> tuple[int, ...]:
    near = tuple(core for core in topology.cores if topology.nodes.get(core, -1) == device.numa_node)
    return near or topology.cores


def _spread(cores: Sequence[int], count: int) -> Sequence[int]:
    """Under a quota, evenly spaced cores are the least likely to share a physical one."""
    return cores if count >= len(cores) else [cores[index * len(cores) // count] for index in range(count)]


def _checked(cores: object, workers: int, topology: Topology) -> tuple[tuple[int, ...], ...]:
    if not isinstance(cores, list | tuple) or len(cores) != workers:
        example = [list(part) for part in divide(topology.cores[:workers], workers)]
        raise ArgumentError(
            f"cores is {cores!r}, but the pool has {workers} worker{'s' * (workers != 1)}. "
            f"Pass one list of cores for each, such as {example}."
        )
    for index, own in enumerate(cores):
        if not isinstance(own, list | tuple | range | set | frozenset) or not own:
            raise ArgumentError(f"cores[{index}] is {own!r}, but each worker needs a list of at least one core.")
        for core in own:
            if isinstance(core, bool) or not isinstance(core, Integral) or int(core) not in topology.cores:
                raise ArgumentError(
                    f"cores[{index}] names {core!r}, but this process may only run on cores {sorted(topology.cores)}."
                )
    return tuple(tuple(sorted({int(core) for core in own})) for own in cores)


def _quotas(root: Path) -> Iterator[int]:
    """The CPU limit of this process's cgroup and of each above it, in either version of cgroups."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if controllers:
                folder = root / "sys/fs/cgroup/cpu" / group
                limit = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
            else:
                limit = _read(root / "sys/fs/cgroup" / group / "cpu.max").split()
            if len(limit) == 2 and all(map(str.isdigit, limit)):  # no limit reads "max" or "-1"
                yield max(1, math.ceil(int(limit[0]) / int(limit[1])))


def _core_list(text: str) -> list[int]:
    """Reads the kernel's notation, such as `0-3,8`."""
    spans = (span.split("-") for span in text.split(",") if span)
    return [core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)]


def _read(path: Path) -> str:
    """Containers hide or omit much of /sys, and what is missing sets no limit."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""

"""Divides a host's devices and cores among the nodes that run on it."""

from collections.abc import Sequence

from abreast.cluster.messages import Resources
from abreast.runtime.discovery import Choice
from abreast.runtime.placement import divide


def divide_host(nodes: Sequence[Resources]) -> list[tuple[list[Choice], tuple[int, ...]]]:
    """Each node's devices and cores. The order of `nodes` does not matter."""
    order = sorted(range(len(nodes)), key=lambda node: nodes[node].name)
    gpus = _divide_gpus(nodes, order)
    devices = [
        [(choice, device) for choice, device in resources.devices if device.kind != "gpu" or device.hardware in own]
        or resources.devices[:1]  # With more nodes than GPUs, sharing one beats having nothing for `map_blocks`.
        for resources, own in zip(nodes, gpus, strict=True)
    ]
    # Cores are listed by NUMA node, so nodes take them in the order of their GPUs' NUMA nodes.
    order.sort(key=lambda node: min((device.numa_node or 0 for _, device in devices[node][:1]), default=0))
    cores: dict[int, tuple[int, ...]] = {}
    for mask in {resources.cores for resources in nodes}:
        sharers = [node for node in order if nodes[node].cores == mask]
        cores.update(zip(sharers, divide(mask, len(sharers)), strict=True))
    return [([choice for choice, _ in devices[node]], cores[node]) for node in range(len(nodes))]


def _divide_gpus(nodes: Sequence[Resources], order: list[int]) -> list[set[str]]:
    """A GPU goes to the node that lists it earliest, since dask-cuda shows each worker all GPUs with its own first."""
    places: dict[str, dict[int, int]] = {}
    for node in order:
        listed = dict.fromkeys(device.hardware for _, device in nodes[node].devices if device.kind == "gpu")
        for place, gpu in enumerate(listed):
            places.setdefault(gpu, {})[node] = place
    owned: list[set[str]] = [set() for _ in nodes]
    for gpu, claims in sorted(places.items(), key=lambda entry: len(entry[1])):
        _, _, _, owner = min((place, len(owned[node]), order.index(node), node) for node, place in claims.items())
        owned[owner].add(gpu)
    return owned

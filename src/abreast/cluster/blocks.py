"""A kernel over the blocks of Dask arrays, as a lazy Dask array. No block passes through the client."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import get_worker

from abreast.errors import AbreastError, ArgumentError
from abreast.plan.arrays import Array, Kept
from abreast.runtime.recipe import Launchable, Options

_KEYWORDS = ("local_size", "global_offset", "max_chunk", "timeout", "verify", "check_bounds", "reproducible")


@dataclass(frozen=True, eq=False)
class _Launch:
    """What is the same for every block."""

    plugin: str
    kernel: Launchable
    args: tuple[Any, ...]  # None in the place of each Dask array
    dimensions: dict[int, int]  # of each Dask array, by its place
    outputs: list[int]
    global_size: Any
    keywords: Mapping[str, Any]

    def arguments(self, blocks: Sequence[Array]) -> tuple[list[Any], Any]:
        """The kernel's arguments and global size for these blocks."""
        args = list(self.args)
        for (place, dimensions), block in zip(self.dimensions.items(), blocks, strict=True):
            args[place] = block.reshape(block.shape[:dimensions])
        shape = args[self.outputs[0]].shape
        *args, size = (each(shape) if callable(each) else each for each in (*args, self.global_size))
        return args, prod(shape) if size is None else size


def map_blocks(plugin: str, kernel: Launchable, args: tuple[Any, ...], size: Any, keywords: Mapping[str, Any]) -> Any:
    if not hasattr(type(kernel), "binder"):
        raise ArgumentError(f"The first argument is {kernel!r:.80}, but must be a kernel, such as program.saxpy.")
    if unknown := [name for name in keywords if name not in _KEYWORDS]:
        raise ArgumentError(f"{kernel.name}: map_blocks does not take {unknown[0]}, only {', '.join(_KEYWORDS)}.")
    arrays = _dask_arrays(kernel, args)
    outputs = sorted(kernel.planner.written & arrays.keys())
    if not outputs:
        raise ArgumentError(f"{kernel.name}: map_blocks needs a Dask array that the kernel writes, and there is none.")
    others = tuple(None if place in arrays else arg for place, arg in enumerate(args))
    launch = _Launch(plugin, kernel, others, {at: each.ndim for at, each in arrays.items()}, outputs, size, keywords)
    padded = _aligned(kernel, arrays, arrays[outputs[0]])
    _rehearse(launch, list(padded.values()))

    # As one key of the graph, large NumPy arguments go once to each node and not with each task.
    shared = dask.delayed(launch, pure=False, traverse=False)
    first = padded[outputs[0]]
    together = da.map_blocks(
        _run, *padded.values(), launch=shared, token=kernel.name, chunks=first.chunks, meta=_meta(first)
    )
    results = []
    for position, place in enumerate(outputs):
        like = padded[place]
        result = da.map_blocks(operator.getitem, together, position, chunks=like.chunks, meta=_meta(like))
        results.append(result[(..., *[0] * (like.ndim - arrays[place].ndim))])
    return results[0] if len(results) == 1 else tuple(results)


def _dask_arrays(kernel: Launchable, args: tuple[Any, ...]) -> dict[int, Any]:
    arrays = {}
    for place, (parameter, arg) in enumerate(zip(kernel.unit.kernels[kernel.name].parameters, args, strict=False)):
        subject = f"{kernel.name}: {parameter.name}"
        if isinstance(arg, da.Array):
            if np.isnan(arg.size):
                raise ArgumentError(f"{subject} has blocks of unknown size. Call compute_chunk_sizes() on it first.")
            arrays[place] = arg
        elif isinstance(arg, Kept):
            raise ArgumentError(f"{subject} is a Resident, which lives on one machine. Pass {parameter.name}.get().")
        elif place in kernel.planner.written and arg is not None:
            raise ArgumentError(
                f"{subject} is written, so map_blocks needs a Dask array for it, such as dask.array.zeros_like(x)."
            )
    return arrays


def _rehearse(launch: _Launch, arrays: list[Any]) -> None:
    """Plans the first block's launch, so that a wrong call is refused now. The empty blocks are never touched."""
    args, size = launch.arguments([np.empty([axis[0] for axis in each.chunks], each.dtype) for each in arrays])
    kernel, given = launch.kernel, launch.keywords.get
    Options(None, given("max_chunk"), given("verify", "sample"), True, False).checked(kernel.name)
    call, _ = kernel.binder.bind(tuple(args), size, given("local_size"), given("global_offset"))
    kernel.planner.plan(call, given("check_bounds", True))


def _aligned(kernel: Launchable, arrays: dict[int, Any], output: Any) -> dict[int, Any]:
    """The arrays with the same dimensions and the same grid of blocks."""
    dimensions = max(array.ndim for array in arrays.values())
    grid = output.numblocks + (1,) * (dimensions - output.ndim)
    aligned = {}
    for place, array in arrays.items():
        array = array.rechunk(output.chunks) if array.shape == output.shape else array
        aligned[place] = array[(..., *[None] * (dimensions - array.ndim))]
        if aligned[place].numblocks != grid:
            name = kernel.unit.kernels[kernel.name].parameters[place].name
            raise ArgumentError(
                f"{kernel.name}: {name} has {array.numblocks} blocks, but the first output has {output.numblocks}. "
                "Rechunk it to match, or pass a NumPy array to give every block the whole of it."
            )
    return aligned


def _meta(array: Any) -> Array:
    return np.empty((0,) * array.ndim, array.dtype)


def _run(*blocks: Array, launch: _Launch) -> tuple[Array, ...]:
    try:
        service = get_worker().plugins[launch.plugin].service
    except (KeyError, ValueError):
        raise AbreastError(
            "Compute the result of map_blocks on its cluster, before the ClusterPool is closed."
        ) from None
    # Dask may keep a block or use it again, so the kernel writes to a copy.
    own = {
        place: np.array(block, order="C", copy=True if place in launch.outputs else None)
        for place, block in zip(launch.dimensions, blocks, strict=True)
    }
    args, size = launch.arguments(list(own.values()))
    pool = service.wait_for_pool()
    try:
        pool.run(pool.known(launch.kernel), *args, global_size=size, progress=False, **launch.keywords)
    except AbreastError as error:
        error.report = None  # Its incidents hold this node's data.
        raise
    return tuple(own[place] for place in launch.outputs)

"""Examines the machine's devices: each alone, with its link, and then all together."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal

import numpy as np

from abreast import traps
from abreast.errors import AbreastError, DeviceWarning
from abreast.geometry import Block
from abreast.kernels import pbkdf2
from abreast.plan.arrays import HostArray
from abreast.pool import Pool
from abreast.program import Kernel, Program
from abreast.protocol import Allocate, Device, Release
from abreast.runtime import discovery
from abreast.runtime.discovery import Choice
from abreast.runtime.process import Lost, Refused, new_number
from abreast.runtime.station import Place, Station
from abreast.runtime.supervisor import Worker
from abreast.shared import zeros

_LINK_BYTES = 128 << 20
_DISTINCT_KEYS, _ROUNDS = 61, 64
_JOB_SECONDS = 0.1
_FEWEST_KEYS, _FIRST_KEYS, _MOST_KEYS = 64, 1024, 1 << 21
_MOST_GROWTH = 16
_PATIENCE_SECONDS = 60  # for a job that should take a tenth of a second


@dataclass
class Finding:
    """For one device, or for all together."""

    id: str
    name: str
    status: Literal["ok", "faulty", "unavailable"] = "ok"
    problems: list[str] = field(default_factory=list)
    keys_checked: int = 0
    upload_bytes_per_second: float | None = None
    download_bytes_per_second: float | None = None
    driver: str = ""
    driver_faults: list[dict[str, str]] = field(default_factory=list)


def examine_alone(choice: Choice, device: Device, burn_seconds: float) -> Finding:
    finding = Finding(device.id, device.name, driver=device.driver)
    finding.driver_faults = [trap._asdict() for trap in traps.applying_to(device)]
    if device.problem:
        finding.status, finding.problems = "unavailable", [device.problem]
    else:
        _examine([choice], finding, burn_seconds)
    return finding


def examine_together(choices: Sequence[Choice], burn_seconds: float) -> Finding:
    """Some faults show only while another device works: shared power, a shared bus, a driver's locks."""
    finding = Finding("together", ", ".join(device.id for device in discovery.resolve(choices)))
    _examine(choices, finding, burn_seconds)
    return finding


def absences(devices: Sequence[Device]) -> list[str]:
    """Why there may be fewer devices than expected, and what to do."""
    notes = []
    if not any(device.backend == "cuda" for device in devices):
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        notes.append(
            f"No cuda device: CUDA_VISIBLE_DEVICES is {hidden!r}. Unset it to see every NVIDIA GPU."
            if hidden is not None
            else "No cuda device: no NVIDIA driver was found. If there is an NVIDIA GPU, install its driver and "
            "abreast[cuda]; in a container, also pass the GPU through (docker run --gpus all)."
        )
    if not any(device.backend == "opencl" for device in devices):
        notes.append(
            "No opencl device: no OpenCL driver was found. For an AMD or Intel GPU, install the vendor's runtime "
            "(rocm-opencl-runtime, intel-opencl-icd), and join the group that owns /dev/dri/renderD*."
        )
    return notes


def _examine(choices: Sequence[Choice], finding: Finding, burn_seconds: float) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DeviceWarning)
        try:
            with Pool(choices) as pool:
                _burn(pool, finding, burn_seconds)
                if len(choices) == 1 and (station := pool.workers[0].station):
                    rates = station.loop.call(_measure_link(station)).result()
                    finding.upload_bytes_per_second, finding.download_bytes_per_second = rates
        except (AbreastError, Lost, Refused) as error:
            finding.problems.append(str(error))
    finding.problems += [str(each.message) for each in caught if each.category is DeviceWarning]
    if finding.problems:
        finding.status = "faulty"


def _burn(pool: Pool, finding: Finding, seconds: float) -> None:
    """Keeps every worker busy with keys that the host has derived too, for at least two jobs each."""
    kernel, counts = Program.from_file(pbkdf2.SOURCE).pbkdf2, dict.fromkeys(pool.workers, _FIRST_KEYS)
    counts = _derive_keys(pool, kernel, counts, finding)  # It may compile, so it comes before the clock starts.
    deadline = monotonic() + seconds
    while not finding.problems:
        counts = _derive_keys(pool, kernel, counts, finding)
        if monotonic() >= deadline:
            break


def _derive_keys(pool: Pool, kernel: Kernel, counts: dict[Worker, int], finding: Finding) -> dict[Worker, int]:
    """Has each worker derive so many, all at once. Gives the counts that would take them `_JOB_SECONDS`."""
    passwords, salt = [os.urandom(16) for _ in range(_DISTINCT_KEYS)], os.urandom(8)
    inputs, expected = pbkdf2.inputs(passwords, salt), pbkdf2.expected(passwords, salt, _ROUNDS)
    jobs, next_counts = [], {}
    for worker, count in counts.items():
        keys = np.zeros((count, 5), np.uint32)
        args = _ROUNDS, *(np.resize(each, (count, 16)) for each in inputs), keys
        job = pool.submit(kernel, *args, global_size=count, devices=worker, timeout=_PATIENCE_SECONDS, progress=False)
        jobs.append((worker, keys, job))
    for worker, keys, job in jobs:
        busy = job.result().shares[worker.index].busy_seconds
        if wrong := np.count_nonzero((keys != np.resize(expected, keys.shape)).any(axis=1)):
            finding.problems.append(f"{worker.device} derived {wrong:,} of {len(keys):,} keys wrongly.")
        finding.keys_checked += len(keys)
        growth = _JOB_SECONDS / max(busy, _JOB_SECONDS / _MOST_GROWTH)
        next_counts[worker] = min(max(round(len(keys) * growth), _FEWEST_KEYS), _MOST_KEYS)
    return next_counts


async def _measure_link(station: Station) -> tuple[float, float]:
    """The best of a few copies each way, between pinned memory and the device."""
    nbytes = min(_LINK_BYTES, station.process.limits.largest_buffer)
    host, whole, buffer = HostArray(zeros(nbytes, np.uint8)), (Block(0, nbytes),), Place(new_number(), 0)
    await station.process.call([Allocate(buffer.memory, nbytes)])
    up = down = float("inf")
    for _ in range(4):
        started = monotonic()
        await station.upload(host, whole, buffer, [])
        between = monotonic()
        await station.download(buffer, whole, host, [])
        up, down = min(up, between - started), min(down, monotonic() - between)
    await station.process.call([Release(buffer.memory)])
    return nbytes / up, nbytes / down

"""Which devices exist, and which of them a pool's `devices` means. Drivers are only ever loaded by a child process."""

import os
import signal
import subprocess
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import DecodeError, json

from abreast import children
from abreast.errors import ArgumentError, DeviceError, DeviceWarning
from abreast.protocol import Device, Misbehaviour
from abreast.testing import Faulty

Choice = str | Device | Faulty
Spec = Choice | Iterable[Choice] | None

PROBE_SECONDS = 20.0  # A driver that starts eight cold GPUs needs half of this.
MOST_WORKERS = 256

_PROBED = ("cuda", "opencl")
_found: dict[str, list[Device]] = {}


def devices() -> list[Device]:
    """Every device, as each back end sees it. One that can't be used has a `problem`."""
    return [_cpu(), *_of(*_PROBED)]


def resolve(spec: Spec = None) -> list[Device]:
    """The device of each worker that `spec` asks for."""
    return [device for device, _ in assign(spec)]


def assign(spec: Spec = None) -> list[tuple[Device, tuple[Misbehaviour, int, float] | None]]:
    """The device of each worker that `spec` asks for, and how it is to misbehave."""
    origin = "devices"
    if spec is None:
        origin = "ABREAST_DEVICES"
        spec = [name for part in os.environ.get(origin, "").split(",") if (name := part.strip())]
        if not spec:
            return [(device, None) for device in _each_once()]
    choices = list(spec) if isinstance(spec, Iterable) and not isinstance(spec, str | bytes) else [spec]
    if not 0 < len(choices) <= MOST_WORKERS:
        raise ArgumentError(f"{origin} names {len(choices)} devices, but a pool takes from 1 to {MOST_WORKERS}.")
    assigned: list[tuple[Device, tuple[Misbehaviour, int, float] | None]] = []
    for choice in choices:
        if isinstance(choice, Faulty):
            misbehaviour = choice.fault, int(choice.after_chunks), float(choice.factor)
            assigned += [(device, misbehaviour) for device in _named(choice.device, origin)]
        else:
            assigned += [(device, None) for device in _named(choice, origin)]
    return assigned


def _named(choice: object, origin: str) -> list[Device]:
    name = choice.id if isinstance(choice, Device) else choice
    if not isinstance(name, str):
        raise ArgumentError(f"{origin} holds {choice!r}, but takes ids such as 'cpu' and 'cuda:0', or 'gpu'.")
    if name == "cpu":
        return [_cpu()]
    if name == "gpu":
        if gpus := [device for device in _each_once() if device.kind == "gpu"]:
            return gpus
        raise ArgumentError(f"{origin} names 'gpu', but no GPU can be used. {_inventory()}")
    backend = name.partition(":")[0]
    for device in _of(backend) if backend in _PROBED else ():
        if device.id == name:
            if device.problem:
                raise DeviceError(f"{name} ({device.name}) can't be used: {device.problem}")
            return [device]
    raise ArgumentError(f"{origin} names {name!r}, but there is no such device. {_inventory()}")


def _inventory() -> str:
    entries = (f"{each.id} ({each.name}{f'; unusable: {each.problem}' if each.problem else ''})" for each in devices())
    return f"This machine has: {', '.join(entries)}."


def _each_once() -> list[Device]:
    """Each physical device by its first usable listing, GPUs first. Simulators count as the CPU that they run on."""
    chosen: dict[str, Device] = {}
    for device in devices():
        if not device.problem:
            chosen.setdefault(device.hardware or device.id, device)
        elif device.backend == "cuda" or not device.driver:  # Not for a platform that is merely empty, as many are.
            warnings.warn(f"{device.id} ({device.name}) is left out: {device.problem}", DeviceWarning, stacklevel=4)
    return sorted(chosen.values(), key=lambda device: device.kind != "gpu")


@cache
def _cpu() -> Device:
    name = f"{os.uname().machine} processor"
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), name)
    return Device("cpu", name, "cpu", "cpu", hardware="cpu")


def _of(*backends: str) -> list[Device]:
    if missing := [backend for backend in backends if backend not in _found]:
        probed = _probe(missing)
        for backend in missing:
            _found.setdefault(backend, [device for device in probed if device.backend == backend])
    return [device for backend in backends for device in _found[backend]]


def _probe(backends: list[str]) -> list[Device]:
    seconds = _probe_seconds()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with children.start("abreast.worker.probe", str(seconds), *backends, env=None, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=seconds + PROBE_SECONDS)
        except BaseException as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise DeviceError("The process that lists devices did not answer.") from None
            raise
    try:
        return json.decode(output, type=list[Device])
    except DecodeError:
        raise DeviceError(f"The process that lists devices failed:\n{errors.decode(errors='replace')}") from None


def _probe_seconds() -> float:
    text = os.environ.get("ABREAST_PROBE_TIMEOUT") or str(PROBE_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) <= 3600:
            return float(text)
    raise ArgumentError(f"ABREAST_PROBE_TIMEOUT is {text!r}, but must be a number of seconds, above 0 and up to 3600.")

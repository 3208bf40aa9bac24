"""`python -m abreast.worker.probe SECONDS BACKEND...`: prints the back ends' devices as JSON.

Each driver is asked in a fork of its own, all at once, so one that crashes or hangs hides no other.
"""

import ctypes
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Literal, NoReturn

from msgspec import DecodeError, json, structs

from abreast import memfd
from abreast.protocol import Device
from abreast.worker import icd
from abreast.worker.backend import Unavailable

_CUDA_NO_DEVICE = 100
_QUOTED_BYTES = 300
_DYING_MILLISECONDS = 1000


@dataclass
class _Probe:
    """One driver, being asked."""

    backend: Literal["cuda", "opencl"]
    driver: str
    ask: Callable[[], list[Device]]

    def start(self) -> None:
        self.answer, self.noise = memfd.create("answer"), memfd.create("noise")
        self.ended, alive = os.pipe()  # Only the fork keeps `alive` open, so `ended` hangs up when it dies.
        self.pid = os.fork()
        if not self.pid:
            self._in_child()
        os.close(alive)

    def _in_child(self) -> NoReturn:
        os.dup2(self.noise, 1)
        os.dup2(self.noise, 2)
        try:
            found = self.ask()
        except Unavailable as error:
            found = [self._unusable(str(error))]
        except BaseException as error:
            found = [self._unusable(f"its driver failed: {type(error).__name__}: {error}")]
        os.write(self.answer, json.encode(found))
        os._exit(0)

    def finish(self, deadline: float, seconds: float) -> list[Device]:
        watched = select.poll()  # With no events named, it reports only hang-ups.
        watched.register(self.ended, 0)
        watched.register(sys.stdout, 0)
        ready = dict(watched.poll(max(deadline - time.monotonic(), 0) * 1000))
        if sys.stdout.fileno() in ready:  # Nobody waits for the answer any more.
            os.killpg(os.getpid(), signal.SIGKILL)
        os.kill(self.pid, signal.SIGKILL)
        # One that is stuck inside the kernel's driver can't be killed, and is not waited for.
        dead = ready or watched.poll(_DYING_MILLISECONDS)
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]) if dead else 0
        try:
            return json.decode(os.pread(self.answer, os.fstat(self.answer).st_size, 0), type=list[Device])
        except DecodeError:
            if not ready:
                return [self._unusable(f"its driver hung: no answer in {seconds:g} s (see ABREAST_PROBE_TIMEOUT)")]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        tail = os.pread(self.noise, _QUOTED_BYTES, max(os.fstat(self.noise).st_size - _QUOTED_BYTES, 0))
        said = " ".join(tail.decode(errors="replace").split())
        return [self._unusable(f"its driver crashed ({cause})" + (f", saying: {said}" if said else ""))]

    def _unusable(self, problem: str) -> Device:
        return Device(f"{self.backend}:0", self.driver, "gpu", self.backend, problem)


def _cuda_devices() -> list[Device]:
    """Asks the driver directly first, so that only a machine with an NVIDIA GPU is told to install the extra."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    status = driver.cuInit(0)
    if status == _CUDA_NO_DEVICE or (status and not os.path.exists("/dev/nvidiactl")):
        return []
    try:
        found: list[Device] = import_module("abreast.worker.cuda").list_devices()
    except ModuleNotFoundError as error:
        raise Unavailable(f"the cuda extra is missing ({error}). Run: pip install 'abreast[cuda]'") from None
    return found


def _numbered(found: list[Device]) -> list[Device]:
    """Gives OpenCL's devices their ids, usable ones first. A driver that was reached by two names counts once."""
    distinct: dict[object, Device] = {}
    for device in sorted(found, key=lambda device: device.problem is not None):
        distinct.setdefault((device.name, device.driver, device.hardware, icd.position(device)), device)
    return [structs.replace(device, id=f"opencl:{index}") for index, device in enumerate(distinct.values())]


def main(seconds: float, backends: list[str]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the user's program ignores it, exit statuses would be lost.
    probes = [_Probe("cuda", "NVIDIA GPU", _cuda_devices)] if "cuda" in backends else []
    if "opencl" in backends:
        for library, registered in icd.libraries().items():
            probes.append(_Probe("opencl", library, partial(icd.list_devices, library, registered)))
    deadline = time.monotonic() + seconds
    for probe in probes:
        probe.start()
    found = [device for probe in probes for device in probe.finish(deadline, seconds)]
    cuda = [device for device in found if device.backend == "cuda"]
    sys.stdout.buffer.write(json.encode(cuda + _numbered([device for device in found if device not in cuda])))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])

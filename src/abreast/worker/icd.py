"""Finds OpenCL drivers, and lists one driver's devices.

The ICD loader would load every driver into one process, where any of them could crash the rest. So the search is done
here, and a process is shown a single driver. Listing calls the loader directly: PyOpenCL is slow to import, and does
not give UUIDs.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import json

from abreast.protocol import Device
from abreast.worker.backend import Unavailable
from abreast.worker.topology import numa_node

NVIDIA = 0x10DE
AMD = 0x1002

# Containers often have a driver and not its .icd file.
_USUAL_LIBRARIES = (
    "libnvidia-opencl.so.1",
    "libamdocl64.so",
    "/opt/rocm/lib/libamdocl64.so",
    "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so",
    "/usr/lib64/intel-opencl/libigdrcl.so",
    "libRusticlOpenCL.so.1",
    "libpocl.so.2",
)
_SIMULATORS = ("oclgrind", "emulation", "simulator")

# From cl.h and cl_ext.h.
_PLATFORM_NAME = 0x0902
_TYPE_CPU, _TYPE_ALL = 2, 0xFFFFFFFF
_TYPE, _VENDOR_ID, _AVAILABLE, _COMPILER_AVAILABLE = 0x1000, 0x1001, 0x1027, 0x1028
_ADDRESS_BITS, _NAME, _DRIVER_VERSION, _VERSION = 0x100D, 0x102B, 0x102D, 0x102F
_UUID, _PCI_BUS_INFO, _TOPOLOGY_AMD = 0x106A, 0x410F, 0x4037


def libraries() -> dict[str, bool]:
    """The drivers to try, in the loader's order: True for one that is registered, False for a guess."""
    names = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    if not (chosen := os.environ.get("OCL_ICD_VENDORS")):
        for directory in (system, Path(sys.prefix, "etc/OpenCL/vendors"), _pyopencl_directory() / ".libs"):
            names += map(_library_in, sorted(directory.glob("*.icd")))
    elif os.path.isdir(chosen):
        names += map(_library_in, sorted(Path(chosen).glob("*.icd")))
    elif chosen.endswith(".icd"):
        names.append(_library_in(system / chosen if (system / chosen).exists() else Path(chosen)))
    else:
        names.append(chosen)
    found = {os.path.abspath(name) if os.sep in name else name: True for name in names if name}
    return found | {name: False for name in _USUAL_LIBRARIES if not chosen and name not in found}


def _library_in(icd_file: Path) -> str:
    try:
        name = os.fsdecode(icd_file.read_bytes()).strip("\0 \t\r\n")
    except OSError:
        return ""
    return str(icd_file.parent / name) if name and os.path.isfile(icd_file.parent / name) else name


def _pyopencl_directory() -> Path:
    spec = find_spec("pyopencl")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def choose(library: str) -> None:
    """Shows the loader this driver alone. ocl-icd reads the first variable, and Khronos's loader the second."""
    os.environ["OCL_ICD_VENDORS"] = os.environ["OCL_ICD_FILENAMES"] = library


def position(device: Device) -> tuple[str, int]:
    """The name of the device's platform, and its index there."""
    return _Locator.of(device)[1:] if device.locator else ("", 0)


class _Locator(NamedTuple):
    """How another process finds a device again."""

    library: str
    platform: str
    place: int

    @classmethod
    def of(cls, device: Device) -> Self:
        return json.decode(device.locator, type=cls)


class Loader:
    """The ICD loader that PyOpenCL is linked to."""

    def __init__(self) -> None:
        spec = PathFinder.find_spec("_cl", [str(_pyopencl_directory())])
        assert spec is not None
        self.api = ctypes.CDLL(spec.origin)  # A library's symbols include those of what it links to.

    def platforms(self) -> list[int]:
        return self._handles(self.api.clGetPlatformIDs)

    def devices(self, platform: int) -> list[int]:
        return self._handles(self.api.clGetDeviceIDs, ctypes.c_void_p(platform), ctypes.c_uint64(_TYPE_ALL))

    def platform_name(self, platform: int) -> str:
        return _text(self._info(self.api.clGetPlatformInfo, platform, _PLATFORM_NAME))

    def info(self, device: int, key: int) -> bytes:
        """Empty if the driver does not know the key."""
        return self._info(self.api.clGetDeviceInfo, device, key)

    def number(self, device: int, key: int) -> int:
        return int.from_bytes(self.info(device, key), sys.byteorder)

    @staticmethod
    def _handles(function: Any, *arguments: object) -> list[int]:
        count = ctypes.c_uint()
        if function(*arguments, 0, None, ctypes.byref(count)) or not count.value:
            return []
        handles = (ctypes.c_void_p * count.value)()
        return [] if function(*arguments, count, handles, None) else list(dict.fromkeys(handles))

    @staticmethod
    def _info(function: Any, handle: int, key: int) -> bytes:
        value, size = ctypes.create_string_buffer(1024), ctypes.c_size_t()
        status = function(ctypes.c_void_p(handle), key, ctypes.c_size_t(len(value)), value, ctypes.byref(size))
        return b"" if status else value.raw[: size.value]


def list_devices(library: str, registered: bool) -> list[Device]:
    """One driver's devices, without ids. A driver that was only a guess is not reported for having none."""
    choose(library)
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return [_absent(library, f"its driver is registered, but does not load: {error}")] if registered else []
    loader = Loader()
    found = []
    for platform in loader.platforms():
        name = loader.platform_name(platform)
        handles = loader.devices(platform)
        found += [_describe(loader, handle, library, name, index) for index, handle in enumerate(handles)]
        if registered and not handles:
            found.append(_absent(name, "its platform has no device"))
    return [_absent(library, "its driver has no device")] if registered and not found else found


def find(device: Device) -> int:
    """The handle of a device that another process listed."""
    library, platform_name, index = _Locator.of(device)
    choose(library)
    loader = Loader()
    for platform in loader.platforms():
        if loader.platform_name(platform) == platform_name:
            # The listed place first, but CUDA_VISIBLE_DEVICES may have changed since.
            for place, handle in sorted(enumerate(loader.devices(platform)), key=lambda each: each[0] != index):
                if _describe(loader, handle, library, platform_name, place).hardware == device.hardware:
                    return handle
    raise Unavailable(f"{library} no longer lists {device.name}")


def _absent(name: str, problem: str) -> Device:
    return Device("", name, "gpu", "opencl", problem, driver=name)


def _describe(loader: Loader, handle: int, library: str, platform: str, index: int) -> Device:
    name = _text(loader.info(handle, _NAME))
    vendor, address = loader.number(handle, _VENDOR_ID), _pci_address(loader, handle)
    uuid = loader.info(handle, _UUID)[:16]
    on_host = loader.number(handle, _TYPE) & _TYPE_CPU or any(word in name.lower() for word in _SIMULATORS)
    if on_host:
        hardware = "cpu"
    elif any(uuid) and (vendor == NVIDIA or not address):  # As CUDA does. Other drivers disagree on a GPU's UUID.
        hardware = uuid.hex()
    else:
        hardware = address or f"{name} {index}"
    return Device(
        id="",
        name=name,
        kind="cpu" if on_host else "gpu",
        backend="opencl",
        problem=_problem(loader, handle),
        hardware=hardware,
        locator=json.encode(_Locator(library, platform, index)).decode(),
        driver=f"{platform} {_text(loader.info(handle, _DRIVER_VERSION))}",
        numa_node=numa_node(address) if address else None,
    )


def _problem(loader: Loader, handle: int) -> str | None:
    version = _text(loader.info(handle, _VERSION))
    if version.startswith(("OpenCL 1.0", "OpenCL 1.1")):
        return f"its driver has {version}, and abreast needs OpenCL 1.2"
    if not loader.number(handle, _AVAILABLE):
        return "its driver says that it is not available"
    if not loader.number(handle, _COMPILER_AVAILABLE):
        return "its driver has no compiler"
    if loader.number(handle, _ADDRESS_BITS) != 64:
        return "its addresses have 32 bits, and abreast lays out kernels' data for 64"
    return None


def _pci_address(loader: Loader, handle: int) -> str:
    with suppress(struct.error):
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*struct.unpack("4I", loader.info(handle, _PCI_BUS_INFO)))
    if loader.number(handle, _VENDOR_ID) == AMD:
        with suppress(struct.error):
            return "0000:{:02x}:{:02x}.{:x}".format(*struct.unpack("21x3B", loader.info(handle, _TOPOLOGY_AMD)))
    return ""


def _text(value: bytes) -> str:
    return value.partition(b"\0")[0].decode(errors="replace").strip()

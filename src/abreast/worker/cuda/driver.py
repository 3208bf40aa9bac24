"""The driver's statuses as exceptions, and its devices. Nothing here makes a context."""

from typing import Any

from cuda.bindings import driver as cu

from abreast.compiler.targets import ptx
from abreast.protocol import Device
from abreast.worker.backend import Fatal, Refusal, Unavailable
from abreast.worker.topology import numa_node

Handle = Any
Status = cu.CUresult


class DriverError(Fatal):
    """Most such errors are sticky: the context is dead, so the process must end."""

    def __init__(self, status: Any) -> None:
        super().__init__(describe(status))


def describe(status: Any) -> str:
    return f"{status.name}: {(cu.cuGetErrorString(status)[1] or b'unknown error').decode()}"


def check(result: tuple[Any, ...]) -> Any:
    """What a call of the driver returned, less its status."""
    status = result[0]
    if status == 0:
        return result[-1]
    if status == Status.CUDA_ERROR_OUT_OF_MEMORY:
        raise Refusal("memory", describe(status))
    raise DriverError(status)


def attribute(device: Handle, name: str) -> int:
    return int(check(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)))


def capability(device: Handle) -> int:
    return 10 * attribute(device, "COMPUTE_CAPABILITY_MAJOR") + attribute(device, "COMPUTE_CAPABILITY_MINOR")


def visible_devices() -> dict[str, Handle]:
    """By UUID, in the driver's order. The driver itself applies CUDA_VISIBLE_DEVICES."""
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:  # With no driver to call, there is no status.
        raise Unavailable(f"NVIDIA's driver can't be loaded ({error}). Install it.") from None
    if status == Status.CUDA_ERROR_NO_DEVICE:
        return {}
    if status:
        raise Unavailable(f"NVIDIA's driver does not start ({describe(status)}). Check that nvidia-smi works.")
    devices = [check(cu.cuDeviceGet(ordinal)) for ordinal in range(check(cu.cuDeviceGetCount()))]
    return {bytes(check(cu.cuDeviceGetUuid(device)).bytes).hex(): device for device in devices}


def list_devices() -> list[Device]:
    devices = visible_devices()
    version = check(cu.cuDriverGetVersion()) if devices else 0
    return [
        Device(
            id=f"cuda:{ordinal}",
            name=_text(check(cu.cuDeviceGetName(256, device))),
            kind="gpu",
            backend="cuda",
            problem=_problem(device, version),
            hardware=uuid,
            locator=uuid,
            driver=f"CUDA {_version(version)}",
            numa_node=numa_node(_text(check(cu.cuDeviceGetPCIBusId(32, device)))),
        )
        for ordinal, (uuid, device) in enumerate(devices.items())
    ]


def _problem(device: Handle, version: int) -> str | None:
    if version < ptx.OLDEST_DRIVER:
        return f"the driver is for CUDA {_version(version)}. Install one for {_version(ptx.OLDEST_DRIVER)} or later."
    if capability(device) < ptx.OLDEST_CAPABILITY:
        return f"its compute capability is below {ptx.OLDEST_CAPABILITY / 10}. Use it through the opencl back end."
    if attribute(device, "COMPUTE_MODE") == cu.CUcomputemode.CU_COMPUTEMODE_PROHIBITED:
        return "its compute mode is 'prohibited'. An administrator can change that: nvidia-smi -c DEFAULT"
    return None


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")

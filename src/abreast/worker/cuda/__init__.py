"""The cuda back end: abreast's own PTX, run through NVIDIA's driver API."""

from abreast.worker.cuda.device import open_device
from abreast.worker.cuda.driver import list_devices

__all__ = ["list_devices", "open_device"]

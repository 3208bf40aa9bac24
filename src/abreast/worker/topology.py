"""Where a device sits in the machine."""

from pathlib import Path


def numa_node(pci_bus_id: str) -> int | None:
    """The node nearest the device at an address such as `0000:3B:00.0`, if the system says."""
    try:
        node = int(Path("/sys/bus/pci/devices", pci_bus_id.lower(), "numa_node").read_text())
    except (OSError, ValueError):
        return None
    return node if node >= 0 else None

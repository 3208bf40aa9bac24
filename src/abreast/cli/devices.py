"""`abreast devices`: what this machine has."""

import json

import abreast
from abreast.cli import flags
from abreast.display.tables import aligned

_FIELDS = ("id", "name", "kind", "backend", "driver", "problem")


def devices(as_json: flags.Json = False) -> None:
    """List every device, and why any can't be used."""
    found = abreast.devices()
    if as_json:
        print(json.dumps([{field: getattr(device, field) for field in _FIELDS} for device in found], indent=2))
        return
    rows = [("id", "kind", "name", "")]
    first_listings: dict[str, str] = {}
    for device in found:
        if device.problem:
            remark = f"can't be used: {device.problem}"
        else:
            first = first_listings.setdefault(device.hardware or device.id, device.id)
            remark = "" if first == device.id else f"same hardware as {first}; used only when named"
        rows.append((device.id, device.kind, device.name, remark))
    print(*aligned(rows, left=4), sep="\n")

"""`abreast doctor`: tests the devices, and says what is wrong or missing."""

from __future__ import annotations

import json
import math
import os
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import abreast
from abreast.cli import flags
from abreast.errors import ArgumentError

if TYPE_CHECKING:
    from abreast.doctor import Finding


def doctor(
    as_json: flags.Json = False,
    burn: Annotated[float, Option(metavar="SECONDS", help="Keep the devices under checked load for so long.")] = 0,
    devices: flags.Devices = None,
) -> None:
    """Test each device alone and all together. Exits with 1 if any is faulty."""
    from abreast import doctor
    from abreast.runtime.discovery import resolve

    if not 0 <= burn < math.inf:
        raise ArgumentError(f"--burn is {burn}, but must be a number of seconds, 0 or more.")
    named = flags.device_ids(devices)
    team = resolve(named)
    everything = abreast.devices()
    singly = list(dict.fromkeys(team)) if named or os.environ.get("ABREAST_DEVICES") else everything
    findings = []
    for device in singly:
        findings.append(doctor.examine_alone(device.id, device, burn if len(team) == 1 and device in team else 0))
        if not as_json:
            _show(findings[-1])
    together = doctor.examine_together([device.id for device in team], burn) if len(team) > 1 else None
    faulty = any(each is not None and each.status == "faulty" for each in (*findings, together))
    notes = doctor.absences(everything)
    if as_json:
        verdict = {
            "healthy": not faulty,
            "devices": [*map(asdict, findings)],
            "together": together and asdict(together),
        }
        print(json.dumps({**verdict, "missing": notes}, indent=2))
    else:
        if together is not None:
            _show(together)
        print(*map(textwrap.fill, notes), "A device is faulty." if faulty else "No fault was found.", sep="\n\n")
    if faulty:
        raise Exit(1)


def _show(finding: Finding) -> None:
    print(f"{finding.id}: {finding.status}  ({', '.join(filter(None, (finding.name, finding.driver)))})")
    lines = list(finding.problems)
    if finding.status == "ok":
        lines.append(f"Passed the self-test, and derived {finding.keys_checked:,} PBKDF2 keys as hashlib does.")
    if (up := finding.upload_bytes_per_second) and (down := finding.download_bytes_per_second):
        lines.append(f"Link: {up / 1e9:.1f} GB/s to the device, {down / 1e9:.1f} GB/s back.")
    if finding.driver_faults:
        lines.append("Known faults of this driver, and what abreast does:")
        lines += [f"- {trap['fault']} {trap['remedy']}" for trap in finding.driver_faults]
    print(textwrap.indent("\n".join(lines), "  "), end="\n\n", flush=True)

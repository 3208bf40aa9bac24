"""`abreast replay`: runs a repro bundle's chunk again."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import abreast
from abreast.cli import flags
from abreast.display.units import plural


def replay(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A file that Incident.save wrote.")],
    devices: Annotated[
        list[str] | None,
        Option("--devices", "--device", metavar="ID[,ID...]", help="The devices to run it on, in turn. Default: all."),
    ] = None,
) -> None:
    """Run the failing chunk of an incident on each device, and compare with the outputs that were recorded."""
    from abreast.replay import Replay
    from abreast.runtime.discovery import resolve

    opened = Replay(bundle)
    manifest, chunk = opened.manifest, opened.chunk
    _say(f"Incident ({manifest.kind}): {manifest.message}")
    for each in manifest.devices:
        _say(f"Recorded on {each.id}: {each.name}, {each.driver or each.backend}, {manifest.system.get('os')}")
    if chunk is None:
        _say("It holds no chunk's inputs, so each device only takes its self-test.")
    else:
        _say(f"Chunk: {chunk.kernel}, work-items {chunk.start} up to {chunk.stop}")
    for device in resolve(flags.device_ids(devices)):
        with abreast.Pool(device.id) as pool:
            comparisons = opened.run(pool)
        _say(f"{device.id} ({device.name}) passed its self-test{'' if chunk is None else ' and ran the chunk'}.")
        for origin, agrees, differing in comparisons:
            _say(f"  It matches {origin}." if agrees else f"  It differs from {origin} in {plural(differing, 'byte')}.")


def _say(text: str) -> None:
    """A bundle comes from somebody else, and must not send the terminal commands."""
    print("".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text))

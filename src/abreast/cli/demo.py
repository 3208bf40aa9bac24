"""`abreast demo`: real work on every device, checked and timed."""

from __future__ import annotations

import time
from itertools import cycle
from typing import TYPE_CHECKING

import abreast
from abreast.cli import flags
from abreast.display import units
from abreast.display.progress import COLOURS, share_bar
from abreast.errors import DeviceError

if TYPE_CHECKING:
    from rich.text import Text

    from abreast.cli.workloads import Workload
    from abreast.plan.arrays import Array

# Jobs grow until they last this long, so that the demo takes about the same time on any machine.
_LONG_ENOUGH = 0.15
_GROWTH = 4
_TIMED_RUNS = 3


def demo(devices: flags.Devices = None) -> None:
    """Run, check and time three kernels on every device."""
    from rich.console import Console
    from rich.text import Text

    from abreast.cli.workloads import WORKLOADS

    console, started = Console(soft_wrap=True), time.monotonic()
    with abreast.Pool(flags.device_ids(devices)) as pool:
        names = {device.id: device.name for device in abreast.devices()}
        ids = list(dict.fromkeys(worker.device for worker in pool.workers))
        colours = dict(zip(ids, cycle(COLOURS), strict=False))
        console.print(Text.assemble(("abreast", "bold"), " runs one OpenCL C kernel on all of these at once:"))
        for device in ids:
            console.print(Text.assemble("  ", (f"{device:<10}", colours[device]), names[device]))
        teams = {device: [device] for device in ids} | ({"together": ids} if len(ids) > 1 else {})
        for title, prepare in WORKLOADS.items():
            console.print(Text(f"\n{title}", "bold"))
            work = prepare()
            console.print(Text(f"  {work.peer:<10}{_speed(work, work.peer_speed)}", "dim"))
            for label, team in teams.items():
                report, result = _measure(pool, work, team)
                console.print(_row(work, label, colours, report, len(result)))
            if work.remark:
                console.print(Text(f"  {work.remark(result)}", "dim"))
    console.print(
        Text.assemble(
            ("\nEvery result matches NumPy or hashlib.", "bold green"),
            f" That took {time.monotonic() - started:.1f} s.\n",
            ("Speeds are from host arrays to host arrays, with checks on. The peers use one core.", "dim"),
        )
    )


def _measure(pool: abreast.Pool, work: Workload, team: list[str]) -> tuple[abreast.Report, Array]:
    """The fastest of a few jobs of a size that suits these devices, and its result. Every job is checked."""
    import numpy as np

    def run(rows: int) -> tuple[abreast.Report, Array]:
        inputs, size = work.launch(rows)
        result = np.full_like(work.expected[:rows], 1)
        report = pool.run(work.kernel, *inputs, result, global_size=size, devices=team, progress=False)
        if not work.is_right(result):
            raise DeviceError(
                f"{work.kernel.name} on {', '.join(team)} differs from {work.peer}. Run `abreast doctor`."
            )
        return report, result

    rows = max(1, len(work.expected) // _GROWTH**7)
    outcomes: list[tuple[abreast.Report, Array]] = []
    while len(outcomes) < _TIMED_RUNS:
        outcomes.append(run(rows))
        # One quick job is reason to grow. One slow job is no reason to stop, since it may have had to compile.
        if outcomes[-1][0].seconds < _LONG_ENOUGH and rows < len(work.expected):
            rows, outcomes = min(rows * _GROWTH, len(work.expected)), []
    return min(outcomes, key=lambda outcome: outcome[0].seconds)


def _speed(work: Workload, speed: float) -> str:
    return f"{units.count(speed):>7} {work.unit + '/s':<9}"


def _row(work: Workload, label: str, colours: dict[str, str], report: abreast.Report, rows: int) -> Text:
    from rich.text import Text

    speed = rows * work.units_a_row / report.seconds
    ratio = speed / work.peer_speed
    row = Text.assemble("  ", (f"{label:<10}", colours.get(label, "bold")), _speed(work, speed))
    row.append(f"{ratio:>6,.{int(ratio < 100)}f}x", "bold").append("  ok  ", "green")
    shares = {device: sum(share.items for share in report.shares if share.device == device) for device in colours}
    total = sum(shares.values())
    row.append(share_bar(list(shares.values()), total, cells=12))
    for device, items in shares.items():
        if label in (device, "together"):
            row.append(f" {device} {units.percent(items, total)}", colours[device])
    return row

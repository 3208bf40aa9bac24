"""Starts child interpreters that import what this one does."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_HOME = str(Path(__file__).absolute().parents[1])


def start(
    module: str, *arguments: str, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """Runs `python -m module`, with `env` on top of this process's environment. `options` are `Popen`'s.

    The child has a session of its own, so that Ctrl-C does not reach it.
    """
    variables = {**environment(), **(env or {})}
    return subprocess.Popen(
        command(module, *arguments), env=variables, stdin=subprocess.DEVNULL, start_new_session=True, **options
    )


def command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *arguments]


def environment() -> dict[str, str]:
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(_search_path()),
        "OPENBLAS_NUM_THREADS": "1",  # Else importing NumPy starts a thread for each core.
    }


def _search_path() -> list[str]:
    """This process's own, less the script's and the working directory, where a `select.py` would shadow Python's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = {os.path.dirname(os.path.realpath(script))} if script else set()
    entries = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
    with suppress(FileNotFoundError):  # The working directory may be gone.
        own.add(os.getcwd())
        entries = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    entries = [entry for entry in entries if entry not in own or entry == _HOME]
    if _HOME not in entries:
        # As late as can be, for the same reason, but ahead of any other abreast.
        entries.insert(
            next((index for index, each in enumerate(entries) if _may_hold_abreast(each)), len(entries)), _HOME
        )
    return entries


def _may_hold_abreast(entry: str) -> bool:
    return entry.endswith(("site-packages", "dist-packages")) or os.path.isdir(os.path.join(entry, "abreast"))

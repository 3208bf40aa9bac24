"""The command's process: its streams and signals, and how it ends when something goes wrong."""

import io
import signal
import sys
import warnings
from typing import NoReturn

from abreast.errors import AbreastError


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"abreast: warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A closed pipe then shows while the command runs. At exit, Python would report it in its own words.
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, _terminate)
    try:
        from abreast.cli.commands import app  # Slow enough for Ctrl-C to come meanwhile.

        app(prog_name="abreast")
    except KeyboardInterrupt:
        _terminate(signal.SIGINT)
    except AbreastError as error:
        _fail(str(error))
    except OSError as error:
        sys.stdout = None  # If that is what failed, Python must not try it again at exit.
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except MemoryError as error:
        _fail(f"Out of memory. {error}")


def _terminate(number: int, _: object = None) -> NoReturn:
    """Unwinds, as Ctrl-C does, so that the job is stopped and no output is left half made."""
    sys.exit(128 + number)


def _fail(message: str) -> NoReturn:
    sys.exit(f"abreast: {message}")

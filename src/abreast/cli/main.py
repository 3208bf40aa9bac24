"""The `abreast` command: its list of commands, and how each ends when something goes wrong.

A command is a function in a module of its own. Those modules import NumPy and the rest of abreast only once they run.
"""

import os
import signal
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

from abreast.cli import demo, devices, doctor, explain, export, replay, run
from abreast.errors import AbreastError

# Plain help and usage errors: rich would add 100 ms, and a box around users' text.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo.demo, devices.devices, run.run, explain.explain, export.export, doctor.doctor, replay.replay):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("abreast", version("abreast"))
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Run one unmodified OpenCL C kernel over NumPy arrays on every GPU and CPU at hand."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"abreast: warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminate)
    try:
        app(prog_name="abreast")
    except AbreastError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{os.fsdecode(error.filename)}: {error.strerror}." if isinstance(error.filename, str) else str(error))
    except MemoryError as error:
        _fail(f"Out of memory. {error}")


def _terminate(number: int, _: Any) -> NoReturn:
    """Unwinds, as Ctrl-C does, so that the job is stopped and no output is left half made."""
    sys.exit(128 + number)


def _fail(message: str) -> NoReturn:
    sys.exit(f"abreast: {message}")

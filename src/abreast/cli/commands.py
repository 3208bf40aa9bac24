"""The list of commands.

Each is a function in a module of its own. Those modules import NumPy and the rest of abreast only once they run.
"""

from typing import Annotated

import typer

from abreast.cli import demo, devices, doctor, explain, export, replay, run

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

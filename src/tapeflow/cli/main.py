"""The list of commands, and the rule that a failure is one line and a status."""

import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tapeflow.cli import bench, convert, demo, inspect, preview, run, train
from tapeflow.cli.converter_flags import HELP, CommandWithConverterFlags
from tapeflow.cli.ray_option import CommandWithRay
from tapeflow.cli.terminal import note
from tapeflow.core.errors import DeviceError
from tapeflow.core.version import __version__

# What bad input raises. Anything else is a fault in tapeflow, and the line says so.
_EXPECTED = (OSError, ValueError, TypeError, IndexError, ImportError, FloatingPointError)


class _Commands(TyperGroup):
    def main(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A label may hold characters that the terminal's encoding lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        # On Windows, Click would read every argument as a pattern with variables, even a text.
        options |= {"standalone_mode": False, "windows_expand_args": False}
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")
            try:
                status = super().main(*args, **options)
            except Exception as error:
                if os.environ.get("TAPEFLOW_TRACEBACK"):
                    raise
                note(f"tapeflow: {_cause(error)}")
                status = getattr(error, "exit_code", 1)
        sys.exit(status or 0)


def _cause(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return f"{error.format_message()} (--help lists the options.)"
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror.removeprefix('load_model: ')}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    if isinstance(error, (*_EXPECTED, DeviceError)):
        return str(error)
    return f"unexpected {type(error).__name__}: {error} (TAPEFLOW_TRACEBACK=1 shows where.)"


app = typer.Typer(
    name="tapeflow", cls=_Commands, add_completion=False, pretty_exceptions_enable=False
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"tapeflow {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def main(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """TensorFlow.js for Python, with no TensorFlow."""
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())
        raise typer.Exit(2)


app.command()(demo.demo)
app.command(cls=CommandWithRay)(run.run)
app.command()(inspect.inspect)
app.command(cls=CommandWithConverterFlags, epilog=HELP)(convert.convert)
app.command()(bench.bench)
app.command()(train.train)
app.command()(preview.preview)

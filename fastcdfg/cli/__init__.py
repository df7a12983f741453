"""The command line: a thin layer over the Python interface.

Commands import the numerical modules inside their bodies, so that `--help` stays quick.
"""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

from fastcdfg import __version__
from fastcdfg.cli import deploy, detect, evaluate, features, sweeps, tracks
from fastcdfg.cli.secrets import hiding_secrets
from fastcdfg.errors import InputError
from fastcdfg.support.library_warnings import label_library_warnings

app = typer.Typer(
    help="Find anomalies in surveillance video, and measure how well one camera's model serves another.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(sweeps.app)
app.add_typer(detect.app)
app.add_typer(evaluate.app)
app.add_typer(deploy.app)
app.add_typer(features.app)
app.add_typer(features.export_app, name="export")
app.add_typer(features.cache_app, name="cache")
app.add_typer(tracks.app, name="tracks")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fastcdfg {__version__}")
        raise typer.Exit


@app.callback()
def _common_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command. What the user can put right ends in one line on standard error, and status 1."""
    # Spares a last search of the libraries' objects for cycles, which is a tenth of a small job.
    atexit.register(gc.freeze)
    sys.stderr = hiding_secrets(sys.stderr, [*sys.argv[1:], os.environ.get("FASTCDFG_STREAM", "")])
    label_library_warnings()
    for name in "fastcdfg", "fastcdfg_kernels":
        log = logging.getLogger(name)
        log.setLevel(logging.INFO)
        log.addHandler(logging.StreamHandler())
    try:
        app(prog_name="fastcdfg")
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")

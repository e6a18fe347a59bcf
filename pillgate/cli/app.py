"""The `pillgate` command. Each command imports its own heavy libraries, so that the rest start fast."""

import errno
import io
import sys
from typing import Annotated

import typer

from pillgate.cli import (
    accounts,
    calibrate,
    camera,
    checking,
    commissioning,
    line,
    offline,
    operating,
    qualify,
    recipes,
    records,
    rig,
    teaching,
)
from pillgate.cli.output import err, out
from pillgate.cli.recipes import rejects
from pillgate.core.errors import MEMORY_CURE, BadInput, PillgateError, is_out_of_memory

app = typer.Typer(
    help="Real-time tablet inspection: a tablet passes only on proof.",
    epilog="Example: pillgate demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(rig.app)
app.add_typer(teaching.app)
app.add_typer(offline.app)
app.add_typer(line.app)
app.add_typer(checking.app)
app.add_typer(commissioning.app)
app.add_typer(camera.app, name="camera")
app.add_typer(calibrate.app, name="calibrate")
app.add_typer(commissioning.plc, name="plc")
app.add_typer(operating.alarms, name="alarms")
app.add_typer(operating.batch, name="batch")
app.add_typer(operating.app)
app.add_typer(recipes.recipe, name="recipe")
app.add_typer(rejects.app, name="rejects")
app.add_typer(operating.challenge, name="challenge")
app.add_typer(records.app)
app.add_typer(accounts.account, name="account")
app.add_typer(qualify.qualify, name="qualify")
app.add_typer(line.service, name="service")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        out.print(f"pillgate {version('pillgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """What comes before any command."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name need not be UTF-8
    try:
        app(prog_name="pillgate")
    except PillgateError as error:
        if str(error):
            err.print(f"pillgate: {error}", style="red")
        sys.exit(error.exit_status)
    except Exception as error:
        if is_out_of_memory(error):
            message = f"There is not enough memory. {MEMORY_CURE}"
        elif isinstance(error, OSError) and (error.filename is not None or error.errno == errno.ENOSPC):
            message = _explain(error)
        else:
            raise
        err.print(f"pillgate: {message}", style="red")
        sys.exit(BadInput.exit_status)


def _explain(error: OSError) -> str:
    if error.errno == errno.ENOSPC:
        return "The disk is full. Free some space, or name another place."
    cure = "Check the path and its rights"
    if error.errno == errno.EROFS:  # as nearly everything is to the service
        cure = "Name another place, or for the service, add this one to its unit's ReadWritePaths"
    return f"{error.filename}: {error.strerror}. {cure}."

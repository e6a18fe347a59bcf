"""service install."""

from pathlib import Path
from typing import Annotated

import typer

from pillgate.cli.output import AsJson, facts, out, print_json
from pillgate.core.errors import BadInput

app = typer.Typer(
    help="Run pillgate under systemd.", epilog="Example: pillgate service install", no_args_is_help=True
)


@app.command(epilog="Example: pillgate service install --root /tmp/trial")
def install(
    root: Annotated[Path, typer.Option(metavar="DIR", help="Install under this folder, to try it.")] = Path(
        "/"
    ),
    station: Annotated[
        str, typer.Option(metavar="NAME", help="For each of several stations on one PC.")
    ] = "station",
    as_json: AsJson = False,
) -> None:
    """Put the units, udev rules, users and a first configuration in place. It keeps a configuration."""
    from pillgate.daemon.installing import hidden_part, install, unit_of

    if root == Path("/") and (hidden := hidden_part()):
        raise BadInput(
            f"The service could not see {hidden}. Install pillgate in /opt, with the system's Python."
        )
    written = install(root, station)
    steps = [
        "systemd-sysusers && systemd-tmpfiles --create pillgate.conf",
        "udevadm control --reload && udevadm trigger",
        f"systemctl daemon-reload && systemctl enable {unit_of(station)}",
    ]
    if as_json:
        return print_json({"written": [str(path) for path in written if written[path]], "next": steps})
    out.print(facts(("Wrote" if is_new else "Kept", path) for path, is_new in written.items()))
    return out.print(
        "\nNext, as root:",
        *(f"  {step}" for step in steps),
        "Then set the line up, and start the service.",
        sep="\n",
    )

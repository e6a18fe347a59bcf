"""alarms list and ack."""

from typing import Any

import typer

from pillgate.cli.output import AsJson, DaemonConfig, Why, ask_daemon, out, print_alarms, print_json
from pillgate.core.errors import CheckFailed

app = typer.Typer(
    help="See the running daemon's alarms, and clear the latched ones.",
    epilog="Example: pillgate alarms list",
    no_args_is_help=True,
)


@app.command("list", epilog="Example: pillgate alarms list --config station.yaml")
def list_alarms(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Show the alarms that stand, and what to do about each."""
    _show(ask_daemon(config_file, "status"), as_json)


@app.command(epilog="Example: pillgate alarms ack --config station.yaml")
def ack(reason: Why = "", config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Say that you have looked at the latched alarms. Those whose cause has gone are cleared."""
    status = ask_daemon(config_file, "acknowledge", reason=reason)
    _show(status, as_json)
    if any(alarm["latched"] for alarm in status["alarms"]):
        raise CheckFailed("A latched alarm still stands. Mend its cause, then acknowledge it again.")


def _show(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json({"alarms": status["alarms"]})
    elif status["alarms"]:
        print_alarms(status["alarms"])
    else:
        out.print("No alarm stands.")

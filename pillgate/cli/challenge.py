"""challenge start and end."""

from typing import Annotated

import typer

from pillgate.cli.output import AsJson, DaemonConfig, Why, ask_daemon, out, print_json, table
from pillgate.core.errors import CheckFailed

app = typer.Typer(
    help="Run known defective tablets, with every gate shut.",
    epilog="Example: pillgate challenge start",
    no_args_is_help=True,
)


@app.command(epilog="Example: pillgate challenge start")
def start(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Eject everything until `challenge end`, and record the verdict on each tablet."""
    answer = ask_daemon(config_file, "start_challenge")
    if as_json:
        return print_json(answer)
    return out.print("The gates are shut. Feed only defective tablets, then run `pillgate challenge end`.")


@app.command(epilog="Example: pillgate challenge end --fed 20")
def end(
    fed: Annotated[
        int | None, typer.Option(min=1, help="How many you fed, so that unseen ones show.")
    ] = None,
    reason: Why = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Show each verdict, and pass again. If one was missed or has not been seen, that takes a reason."""
    result = ask_daemon(config_file, "end_challenge", fed=fed, reason=reason)
    tablets = result["tablets"]
    if as_json:
        print_json(result)
    else:
        rows = (
            (one["tablet"], one["lane"], one["score"] and f"{one['score']:.2f}", one["reason"], one["result"])
            for one in tablets
        )
        out.print(table(("Tablet", "Lane", "Score", "Reason", "Result"), rows))
        out.print("{caught} caught, {missed} missed, {unjudged} not judged.".format(**result))
    then = (
        "The line passes again."
        if result["has_ended"]
        else "The gates stay shut until it is ended with --reason."
    )
    if result["missed"]:
        raise CheckFailed(f"The recipe would pass {result['missed']} of them. Call a technician. {then}")
    if not tablets or result["caught"] != len(tablets) or fed not in (None, len(tablets)):
        raise CheckFailed(f"{result['caught']} of {fed or len(tablets)} were found defective. {then}")

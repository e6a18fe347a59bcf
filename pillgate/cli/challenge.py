"""challenge start and end."""

from typing import Annotated, Any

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
    """Show each verdict, and pass again. Unless all were caught, that takes a technician's reason."""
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
        out.print(f"{describe_challenge(result)}.")
    if result["outcome"] == "all_caught":
        return
    found = (
        f"The recipe would pass {result['missed']} of them."
        if result["missed"]
        else f"{result['caught']} of {result['fed'] or len(tablets)} were found defective."
    )
    if result["has_ended"]:
        raise CheckFailed(f"{found} The line passes again, on your word.")
    again = "" if result["missed"] else " `pillgate challenge start` runs it again."
    raise CheckFailed(f"{found} The gates stay shut, unless a technician ends it with --reason.{again}")


def describe_challenge(result: dict[str, Any]) -> str:
    counts = "{caught} caught, {missed} missed, {unjudged} not judged".format(**result)
    fed = f", of {result['fed']} fed" if result["fed"] else ""
    endings = {"all_caught": "all caught", "overridden": "overridden by {ended_by}: {why}".format(**result)}
    return f"{counts}{fed}; {endings.get(result['outcome'], result['outcome'])}"

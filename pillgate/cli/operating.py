"""A shift's work on the running daemon: alarms, batch, reload and challenge."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from pillgate.cli.output import (
    AsJson,
    AuditReason,
    BatchName,
    DaemonConfig,
    Records,
    ask_daemon,
    describe_challenge,
    err,
    out,
    print_alarms,
    print_json,
    records_folder,
    table,
    warn_if_partial,
)
from pillgate.core.errors import CheckFailed

app = typer.Typer()
alarms = typer.Typer(
    help="See the running daemon's alarms, and clear the latched ones.",
    epilog="Example: pillgate alarms list",
    no_args_is_help=True,
)
batch = typer.Typer(
    help="Run batches, and archive closed ones.",
    epilog="Example: pillgate batch start 26-0412",
    no_args_is_help=True,
)
challenge = typer.Typer(
    help="Run known defective tablets, with every gate shut.",
    epilog="Example: pillgate challenge start",
    no_args_is_help=True,
)


@alarms.command("list", epilog="Example: pillgate alarms list --config station.yaml")
def list_alarms(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Show the alarms that stand, and what to do about each."""
    _print_standing_alarms(ask_daemon(config_file, "status"), as_json)


@alarms.command(epilog="Example: pillgate alarms ack --config station.yaml")
def ack(reason: AuditReason = "", config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Say that you have looked at the latched alarms. Those whose cause has gone are cleared."""
    status = ask_daemon(config_file, "acknowledge", reason=reason)
    _print_standing_alarms(status, as_json)
    if any(alarm["latched"] for alarm in status["alarms"]):
        raise CheckFailed("A latched alarm still stands. Mend its cause, then acknowledge it again.")


def _print_standing_alarms(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json({"alarms": status["alarms"]})
    elif status["alarms"]:
        print_alarms(status["alarms"])
    else:
        out.print("No alarm stands.")


@batch.command("start", epilog='Example: pillgate batch start 26-0412 --product "Aspirin 500" --lot L2207')
def start_batch(
    name: BatchName,
    product: Annotated[
        str, typer.Option(metavar="NAME", help="It must be the recipe's, which is taken if you give none.")
    ] = "",
    lot: Annotated[str, typer.Option(metavar="TEXT", help="The lot of the tablets.")] = "",
    order: Annotated[str, typer.Option(metavar="TEXT", help="The production order.")] = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Start a batch. Everything is ejected for half a second, so that its counts begin clean."""
    answer = ask_daemon(config_file, "start_batch", name=name, product=product, lot=lot, order=order)
    if as_json:
        print_json(answer)
        return
    if answer["caution"]:
        out.print(answer["caution"], style="yellow")
    stated = ", ".join(f"{key} {answer[key]}" for key in ("product", "lot", "order") if answer[key])
    out.print(f"Batch {name} is open: {stated}." if stated else f"Batch {name} is open.")


@batch.command("end", epilog="Example: pillgate batch end")
def end_batch(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """End the batch, and seal its rows into the audit trail."""
    answer = ask_daemon(config_file, "end_batch")
    if as_json:
        print_json(answer)
        return
    counts = answer["counts"]
    seen = sum(counts.values()) - counts.get("challenge", 0)
    out.print(
        f"Batch {answer['batch']} is closed: {counts.get('good', 0)} of {seen} passed.\n"
        f"Its seal is {answer['seal']}"
    )


@batch.command("list", epilog="Example: pillgate batch list")
def list_batches(config_file: DaemonConfig = None, records: Records = None, as_json: AsJson = False) -> None:
    """Show the batches in the records, and the stretches between them that hold tablets."""
    from pillgate.records.audit import archived
    from pillgate.records.batches import batches
    from pillgate.records.database import reading
    from pillgate.records.times import iso

    with reading(records_folder(config_file, records)) as database:
        warn_if_partial(database)
        elsewhere = archived(database)
        listed = [one for one in batches(database) if one.is_named or one.tablets]
    if as_json:
        described = [
            asdict(one) | {"seen": one.seen, "archived_in": elsewhere.get(one.name)} for one in listed
        ]
        print_json({"batches": described})
        return

    def state_of(name: str, has_ended: bool) -> str:
        if name in elsewhere:
            return "archived"
        return "closed" if has_ended else "open"

    rows = (
        (
            one.name,
            iso(one.started)[:16].replace("T", " "),
            one.seen,
            one.counts.get("good", 0),
            one.counts.get("challenge", 0),
            state_of(one.name, bool(one.ended)),
        )
        for one in listed
    )
    out.print(table(("Batch", "Started, UTC", "Seen", "Passed", "Challenge", "State"), rows))


@batch.command(epilog='Example: pillgate batch archive 26-0412 --out /mnt/qa/26-0412 --reason "released"')
def archive(
    name: BatchName,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder.")],
    reason: AuditReason,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Move a closed batch's rows and pictures out of the records, once their copy has verified."""
    from pillgate.records.archive import copy_batch, lacking_in
    from pillgate.records.database import reading

    request = {"name": name, "archive": str(folder.absolute()), "reason": reason}
    records = Path(ask_daemon(config_file, "forget_batch", **request, is_copied=False)["records"])
    with err.status("Copying and verifying"):
        tablets = copy_batch(records, name, folder)
    ask_daemon(config_file, "forget_batch", **request, is_copied=True)
    with reading(folder) as database:
        lacking = lacking_in(database)
    if as_json:
        print_json({"batch": name, "tablets": tablets, "archive": str(folder), "lacking": lacking})
        return
    for sentence in lacking:
        out.print(sentence, style="yellow")
    out.print(f"Moved {tablets} tablets to {folder}. Read them with --records.")


@app.command(epilog='Example: pillgate reload --reason "new lamp"')
def reload(reason: AuditReason, config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Read the configuration, calibration and recipe again. If one is bad, the daemon keeps the old."""
    with err.status("Changing over"):
        answer = ask_daemon(config_file, "reload", reason=reason)
    print_changes(answer, as_json)


def print_changes(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(answer)
        return
    if answer["caution"]:
        out.print(answer["caution"], style="yellow")
    rows = [(key, answer["old"][key], value) for key, value in answer["new"].items()]
    out.print(table(("Changed", "From", "To"), rows) if rows else "Nothing has changed.")


@challenge.command("start", epilog="Example: pillgate challenge start")
def start_challenge(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Eject everything until `challenge end`, and record the verdict on each tablet."""
    answer = ask_daemon(config_file, "start_challenge")
    if as_json:
        print_json(answer)
        return
    out.print("The gates are shut. Feed only defective tablets, then run `pillgate challenge end`.")


@challenge.command("end", epilog="Example: pillgate challenge end --fed 20")
def end_challenge(
    fed: Annotated[
        int | None, typer.Option(min=1, help="How many you fed, so that unseen ones show.")
    ] = None,
    reason: AuditReason = "",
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
            (one["tablet"], one["lane"], _score(one["score"]), one["reason"], one["result"])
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


def _score(score: float | None) -> str:
    return "" if score is None else f"{score:.2f}"

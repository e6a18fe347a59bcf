"""batch start, end, list and archive."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pillgate.cli.output import (
    AsJson,
    DaemonConfig,
    Records,
    Why,
    aside,
    ask_daemon,
    out,
    print_json,
    records_folder,
    table,
)

if TYPE_CHECKING:
    from pillgate.records.database import RecordsSnapshot

app = typer.Typer(
    help="Run batches, and archive closed ones.",
    epilog="Example: pillgate batch start 26-0412",
    no_args_is_help=True,
)
Name = Annotated[str, typer.Argument(metavar="BATCH", help="The batch's name.")]


def warn_if_partial(database: "RecordsSnapshot") -> None:
    from pillgate.records.audit import NO_LOG

    if database.lacks_log:
        aside.print(NO_LOG, style="yellow")


@app.command(epilog="Example: pillgate batch start 26-0412")
def start(name: Name, config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """Start a batch. Everything is ejected for half a second, so that its counts begin clean."""
    answer = ask_daemon(config_file, "start_batch", name=name)
    return print_json(answer) if as_json else out.print(f"Batch {name} is open.")


@app.command(epilog="Example: pillgate batch end")
def end(config_file: DaemonConfig = None, as_json: AsJson = False) -> None:
    """End the batch, and seal its rows into the audit trail."""
    answer = ask_daemon(config_file, "end_batch")
    if as_json:
        return print_json(answer)
    counts = answer["counts"]
    seen = sum(counts.values()) - counts.get("challenge", 0)
    return out.print(
        f"Batch {answer['batch']} is closed: {counts.get('good', 0)} of {seen} passed.\n"
        f"Its seal is {answer['seal']}"
    )


@app.command("list", epilog="Example: pillgate batch list")
def list_batches(config_file: DaemonConfig = None, records: Records = None, as_json: AsJson = False) -> None:
    """Show the batches in the records, and the stretches between them that hold tablets."""
    from pillgate.records.audit import archived
    from pillgate.records.batches import batches
    from pillgate.records.database import reading
    from pillgate.records.report import iso

    with reading(records_folder(config_file, records)) as database:
        warn_if_partial(database)
        elsewhere = archived(database)
        listed = [one for one in batches(database) if one.is_named or one.tablets]
    if as_json:
        described = [
            asdict(one) | {"seen": one.seen, "archived_in": elsewhere.get(one.name)} for one in listed
        ]
        return print_json({"batches": described})
    rows = (
        (
            one.name,
            iso(one.started)[:16].replace("T", " "),
            one.seen,
            one.counts.get("good", 0),
            one.counts.get("challenge", 0),
            "archived" if one.name in elsewhere else "closed" if one.ended else "open",
        )
        for one in listed
    )
    return out.print(table(("Batch", "Started, UTC", "Seen", "Passed", "Challenge", "State"), rows))


@app.command(epilog='Example: pillgate batch archive 26-0412 --out /mnt/qa/26-0412 --reason "released"')
def archive(
    name: Name,
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new folder.")],
    reason: Why,
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Move a closed batch's rows and pictures out of the records, once their copy has verified."""
    from pillgate.records.archive import copy_batch

    request = {"name": name, "archive": str(folder.absolute()), "reason": reason}
    records = Path(ask_daemon(config_file, "forget_batch", **request, is_copied=False)["records"])
    with aside.status("Copying and verifying"):
        tablets = copy_batch(records, name, folder)
    ask_daemon(config_file, "forget_batch", **request, is_copied=True)
    if as_json:
        return print_json({"batch": name, "tablets": tablets, "archive": str(folder)})
    return out.print(f"Moved {tablets} tablets to {folder}. Read them with --records.")

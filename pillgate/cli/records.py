"""report, audit and replay. They read the records, and need no daemon."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from pillgate.cli.output import (
    AsJson,
    BatchName,
    DaemonConfig,
    Engine,
    EngineOption,
    Records,
    describe_challenge,
    engine_name,
    err,
    key_values,
    out,
    print_json,
    records_folder,
    table,
    track,
    warn_if_partial,
)
from pillgate.core.errors import BadInput, CheckFailed

app = typer.Typer()
audit = typer.Typer(
    help="Read and verify the audit trail.", epilog="Example: pillgate audit verify", no_args_is_help=True
)
app.add_typer(audit, name="audit")


@app.command(epilog="Example: pillgate report 26-0412 --html 26-0412.html --csv 26-0412.csv")
def report(
    name: BatchName,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page to print.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every tablet's row.")] = None,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Count a batch's tablets, and reconcile them with the PLC's counts."""
    from pillgate.core.files import write_whole
    from pillgate.records.archive import check_outside_records
    from pillgate.records.batches import check_tablets
    from pillgate.records.database import reading
    from pillgate.records.report import as_html, report, stored_batch, write_csv

    for output in filter(None, (html, csv)):
        check_outside_records(output)
    with reading(records_folder(config_file, records)) as database, err.status("Counting"):
        warn_if_partial(database)
        batch = stored_batch(database, name)
        check_tablets(database, batch)
        summary = report(database, name)
        if csv:
            if csv.is_file() and csv.stat().st_nlink > 1:  # its other name may be in the records
                csv.resolve().unlink()
            with csv.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark
                write_csv(database, batch, file)
    if html:
        write_whole(html, as_html(summary).encode(errors="backslashreplace"))
    if as_json:
        print_json(summary)
    else:
        out.print(key_values(_rows(summary)))


def _rows(report: dict[str, Any]) -> list[tuple[str, object]]:
    plc = report["plc"]
    settled = ""
    if report["unconfirmed"] and plc["unconfirmed_taken"] is not None:
        settled = f", of which {plc['unconfirmed_taken']} did arrive"
    causes = "; ".join(plc["doubts"]) or "no cause is known"
    rows = [
        ("Batch", report["batch"]),
        ("Started", f"{report['started']} by {report['started_by']}"),
        ("Ended", f"{report['ended']} by {report['ended_by']}" if report["ended"] else "still open"),
        ("Seen", report["seen"]),
        ("Passed", f"{report['passed']} ({report['yield'] or 0:.2%})"),
        ("Rejected", report["rejected"]),
        *((f"  {reason}", count) for reason, count in report["reasons"].items()),
        ("Unconfirmed", f"{report['unconfirmed']}{settled}"),
        ("By the PLC", f"{plc['used']} passes used, {plc['dropped']} dropped"),
        ("Difference", f"{plc['difference']:+}: {causes}" if plc["difference"] else 0),
        *(("Gap", f"from {gap['from']} to {gap['to']}") for gap in report["gaps"]),
        *(("Alarm", f"{alarm}, raised {count} x") for alarm, count in report["alarms"].items()),
        *((f"Challenge {one['challenge']}", describe_challenge(one)) for one in report["challenges"]),
    ]
    if report["rows_in_doubt"]:
        rows.append(("Rows in doubt", f"{report['rows_in_doubt']}; run `pillgate audit verify`"))
    return rows


@audit.command(epilog="Example: pillgate audit verify --seal 9f2c41d07ab3e655")
def verify(
    seal: Annotated[
        str | None,
        typer.Option(
            metavar="HASH", help="From a printed report, or 16 digits of it; the trail must hold it."
        ),
    ] = None,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Check the trail, every tablet's row and an archive's pictures. The status is 1 if one is not whole."""
    from pillgate.records.audit import verify
    from pillgate.records.database import reading

    if seal is not None and len(seal) < 16:
        raise BadInput("--seal is too short to prove anything. Give at least 16 of its digits.")
    with reading(records_folder(config_file, records)) as database, err.status("Verifying"):
        result = verify(database, seal.lower() if seal else None, may_be_archive=records is not None)
    if as_json:
        print_json(asdict(result))
    elif not result.faults:
        out.print(
            f"{result.entries} entries and {result.tablets} tablets are as they were written.", style="green"
        )
        out.print(f"The trail ends at {result.head}")
        if result.elsewhere:
            out.print(f"Not here, and so not checked: the tablets of {', '.join(result.elsewhere)}.")
        out.print(
            "The pictures were not checked: these records hold no list of them."
            if result.pictures is None
            else f"{result.pictures} pictures are as they were archived."
        )
        for loss in result.losses:
            out.print(loss, style="yellow")
    if result.faults:
        raise CheckFailed(" ".join([*result.faults, "Keep the files as they are, and tell QA."]))


@audit.command("list", epilog="Example: pillgate audit list --last 20")
def list_entries(
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the latest.")] = 50,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Show who changed what, when and why."""
    from pillgate.records.audit import SEALED, entries
    from pillgate.records.database import reading
    from pillgate.records.report import iso

    with reading(records_folder(config_file, records)) as database:
        warn_if_partial(database)
        listed = list(entries(database, "WHERE id > (SELECT max(id) FROM audit) - ?", last))
    if as_json:
        print_json({"entries": [asdict(one) | {"time": iso(one.time)} for one in listed]})
        return
    for one in listed:
        out.print(f"{one.id}  {iso(one.time)}  {one.who}  {one.action}", style="bold")
        new = one.hash if one.action == SEALED else one.new
        for label, value in (("from", one.old), ("to", new), ("why", one.why)):
            if value:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                out.print(f"    {label}: {text}")


@app.command(epilog="Example: pillgate replay 26-0412 recipes/aspirin-new")
def replay(
    name: BatchName,
    recipe: Annotated[Path, typer.Argument(help="The recipe's folder.")],
    config_file: DaemonConfig = None,
    records: Records = None,
    engine: EngineOption = Engine["auto"],
    as_json: AsJson = False,
) -> None:
    """Judge a batch's saved pictures under a recipe, and list the verdicts that would change."""
    from pillgate.daemon.replay import replay
    from pillgate.imaging.fragments import DUST_MM
    from pillgate.inference.recipe import load_recipe
    from pillgate.records.batches import check_tablets, find_batch
    from pillgate.records.database import reading, recall
    from pillgate.records.pictures import picture_faults

    folder = records_folder(config_file, records)
    with reading(folder) as database:
        warn_if_partial(database)
        check_tablets(database, find_batch(database, name))
        dust_mm = (recall(database, "station") or {}).get("belt.dust_mm", DUST_MM)
        digests = recall(database, "archive_pictures")
    for fault in picture_faults(folder, digests) if digests is not None else []:
        err.print(fault, style="yellow")
    result = replay(folder, name, load_recipe(recipe), track, engine_name(engine), dust_mm)
    if as_json:
        print_json(result)
        return
    rows = [
        (one["tablet"], _verdict(one["was"], one["old_score"]), _verdict(one["would_be"], one["new_score"]))
        for one in result["changes"]
    ]
    if rows:
        out.print(table(("Tablet", "Was", "Would be"), rows))
    out.print(
        f"{len(rows)} of {result['replayed']} saved pictures would change; "
        f"the batch has {result['tablets']} tablets."
    )


def _verdict(reason: str, score: float | None) -> str:
    return reason if score is None else f"{reason} {score:.2f}"

"""The commands that read the records, and need no daemon: reports, the audit trail, histories and replay."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pillgate.cli.operating import alarms, batch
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
from pillgate.core.scanning import Sees

if TYPE_CHECKING:
    from pillgate.records.database import RecordsSnapshot

app = typer.Typer()
audit = typer.Typer(
    help="Read and verify the audit trail.", epilog="Example: pillgate audit verify", no_args_is_help=True
)
app.add_typer(audit, name="audit")
AnyBatch = Annotated[str | None, typer.Argument(metavar="[BATCH]", help="The latest, if left out.")]


@app.command(epilog="Example: pillgate report 26-0412 --pdf 26-0412.pdf --csv 26-0412.csv")
def report(
    name: BatchName,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as a page.")] = None,
    pdf: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report as PDF/A.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every tablet's row.")] = None,
    is_quick: Annotated[
        bool, typer.Option("--no-verify", help="Leave the seal unchecked, for a quick look at a large batch.")
    ] = False,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Verify a batch's seal, count its tablets and defects, and hold them against their limits."""
    from pillgate.records.archive import check_outside_records
    from pillgate.records.audit import stored_batch
    from pillgate.records.report.rows import write_csv
    from pillgate.records.report.summary import report

    outputs = [output for output in (html, pdf, csv) if output]
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise BadInput("--html, --pdf and --csv would be written over each other. Give each its own file.")
    for output in outputs:
        if output.is_dir():
            raise BadInput(f"{output} is a folder. Name a file.")
        check_outside_records(output)
    with _opened(config_file, records) as database, err.status("Counting"):
        summary = report(database, name, verifies=not is_quick)
        if csv:
            if csv.is_file() and csv.stat().st_nlink > 1:  # its other name may be in the records
                csv.resolve().unlink()
            csv.parent.mkdir(parents=True, exist_ok=True)
            with csv.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark
                write_csv(database, stored_batch(database, name), file)
        if html or pdf:
            _print_to_files(database, summary, html, pdf)
    if as_json:
        print_json(summary)
    else:
        _print_report(summary)


def _print_to_files(
    database: "RecordsSnapshot", summary: dict[str, Any], html: Path | None, pdf: Path | None
) -> None:
    from pillgate.core.files import write_whole
    from pillgate.records.report.printout import batch_printout

    printout = batch_printout(database, summary)
    if html:
        from pillgate.records.documents.html import as_html

        write_whole(html, as_html(printout))
    if pdf:
        from pillgate.records.documents.pdf import as_pdf

        write_whole(pdf, as_pdf(printout))


def _print_report(report: dict[str, Any]) -> None:
    from pillgate.records.documents.charts import printable
    from pillgate.records.report.head import head_rows, result_in_words

    rows = [("Batch", report["batch"]), *head_rows(report), *_rows(report)]
    out.print(key_values((printable(label), printable(str(value))) for label, value in rows))
    if report["seal"]:
        out.print(f"Its seal is {report['seal']}")
    checks = [(one["name"], (one["result"] or "n/a").upper(), one["detail"]) for one in report["checks"]]
    out.print()
    out.print(table(("Check", "Result", "Found"), (map(printable, check) for check in checks)))
    out.print()
    for warning in report["warnings"]:
        out.print(printable(warning["message"]), style="yellow")
    out.print(result_in_words(report), style={"pass": "green", "fail": "red"}.get(report["result"], "yellow"))


def _rows(report: dict[str, Any]) -> list[tuple[str, object]]:
    plc = report["plc"]
    settled = ""
    if report["unconfirmed"] and plc["unconfirmed_taken"] is not None:
        settled = f", of which {plc['unconfirmed_taken']} did arrive"
    causes = "; ".join(plc["doubts"]) or "no cause is known"
    return [
        ("Seen", report["seen"]),
        ("Passed", f"{report['passed']} ({report['yield'] or 0:.2%})"),
        ("Rejected", report["rejected"]),
        *((f"  {reason}", count) for reason, count in report["reasons"].items()),
        ("Defective", report["defects"]["tablets"]),
        *((f"  {severity}", count) for severity, count in report["defects"]["by_severity"].items()),
        *((f"  in the view of {one['camera']}", one["defective"]) for one in report["rejects_by_camera"]),
        ("Unconfirmed", f"{report['unconfirmed']}{settled}"),
        ("By the PLC", f"{plc['used']} passes used, {plc['dropped']} dropped"),
        ("Difference", f"{plc['difference']:+}: {causes}" if plc["difference"] else 0),
        *(("Gap", f"from {gap['from']} to {gap['to']}") for gap in report["gaps"]),
        *(("Alarm", f"{alarm}, raised {count} x") for alarm, count in report["alarms"].items()),
        *((f"Challenge {one['challenge']}", describe_challenge(one)) for one in report["challenges"]),
    ]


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
    from pillgate.records.archive import lacking_in
    from pillgate.records.audit import verify
    from pillgate.records.database import reading

    if seal is not None and len(seal) < 16:
        raise BadInput("--seal is too short to prove anything. Give at least 16 of its digits.")
    with reading(records_folder(config_file, records)) as database, err.status("Verifying"):
        result = verify(database, seal.lower() if seal else None, may_be_archive=records is not None)
        lacking = [] if result.faults else lacking_in(database)
    if as_json:
        print_json(asdict(result) | {"lacking": lacking})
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
        for what, ids in (("Recipe", result.recipes), ("Calibration", result.calibrations)):
            for one in ids:
                out.print(f"{what} {one} is as it was archived.")
        for loss in [*lacking, *result.losses]:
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
    from pillgate.records.times import iso

    with _opened(config_file, records) as database:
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


@alarms.command(epilog="Example: pillgate alarms history --batch 26-0412")
def history(
    name: Annotated[str | None, typer.Option("--batch", metavar="BATCH", help="Only this batch's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many of the latest.")] = 50,
    after: Annotated[int | None, typer.Option(min=1, help="Go on from where a page ended.")] = None,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Show past alarms and warnings: when each came, how long it lasted, and who acknowledged it."""
    from pillgate.records.queries.alarms import alarm_history
    from pillgate.records.times import to_the_second

    with _opened(config_file, records) as database:
        found = alarm_history(database, name, limit=limit, after=after)
    if as_json:
        print_json(asdict(found))
        return
    rows = [
        (
            to_the_second(one.raised),
            one.alarm + " (warning)" * one.is_warning,
            one.lasted,
            one.acknowledged_by,
        )
        for one in found.alarms
    ]
    out.print(
        table(("Raised, UTC", "Alarm", "Lasted", "Acknowledged by"), rows) if rows else "None was raised."
    )
    if found.next:
        out.print(f"For older ones, add --after {found.next}.")


@batch.command(epilog="Example: pillgate batch trends 26-0412")
def trends(
    name: AnyBatch = None,
    points: Annotated[int, typer.Option(min=1, max=1000, help="At most so many rows.")] = 20,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Show the yield through a batch, and the mean size and colour of its passed tablets."""
    from pillgate.records.batches import find_batch
    from pillgate.records.documents.charts import printable
    from pillgate.records.queries.trends import trends
    from pillgate.records.report.station import station_of
    from pillgate.records.times import to_the_second

    with _opened(config_file, records) as database:
        found = trends(database, name, most_points=points)
        cameras = station_of(database, find_batch(database, found.batch)).cameras
    if as_json:
        print_json(asdict(found))
        return
    for number, camera in enumerate(cameras):
        rows = (
            (
                to_the_second(one.began),
                one.seen,
                f"{one.passed / one.seen:.2%}",
                *(each and f"{each.mean:.3f}" for each in one.cameras[number].values()),
            )
            for one in found.points
        )
        whose = f", camera {printable(camera.name)}" if camera.name else ""
        width = "Thickness, mm" if camera.sees is Sees.SIDE else "Width, mm"
        out.print(f"Batch {found.batch}{whose}", style="bold")
        out.print(table(("From, UTC", "Seen", "Yield", "Length, mm", width, "Delta E"), rows))


@batch.command(epilog="Example: pillgate batch rejects 26-0412")
def rejects(
    name: AnyBatch = None, config_file: DaemonConfig = None, records: Records = None, as_json: AsJson = False
) -> None:
    """Count a batch's rejects by lane, reason, kind of defect and camera, and warn of any that stands out."""
    from pillgate.records.documents.charts import printable
    from pillgate.records.queries.breakdown import breakdown, kind_in_words

    with _opened(config_file, records) as database:
        found = breakdown(database, name)
    if as_json:
        print_json(asdict(found))
        return
    lanes = (
        (
            one.lane,
            one.seen,
            *(f"{n} ({n / one.seen:.1%})" for n in (one.rejected, one.defective, one.badly_fed)),
        )
        for one in found.lanes
    )
    out.print(f"Batch {found.batch}", style="bold")
    out.print(table(("Lane", "Seen", "Rejected", "Defective", "Badly fed"), lanes))
    kinds = {kind_in_words(kind): count for kind, count in found.kinds.items()}
    for heading, counts in (("Reason", found.reasons), ("Kind of defect", kinds)):
        if counts:
            out.print()
            out.print(table((heading, "Tablets"), ((printable(key), count) for key, count in counts.items())))
    if cameras := [(printable(one.camera), one.defective, one.decided, one.missed) for one in found.cameras]:
        out.print()
        out.print(table(("Camera", "Found defective", "As the worst view", "Gave no view"), cameras))
    out.print()
    for warning in found.warnings:
        out.print(printable(warning.message), style="yellow")
    if not found.warnings:
        out.print("No lane or kind stands out.")


@contextmanager
def _opened(config_file: Path | None, records: Path | None) -> Iterator["RecordsSnapshot"]:
    from pillgate.records.database import reading

    with reading(records_folder(config_file, records)) as database:
        warn_if_partial(database)
        yield database

"""rejects: browse the stored rejects and doubtful tablets, and mark them for `recipe tune`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from pillgate.cli.output import (
    AsJson,
    AuditReason,
    DaemonConfig,
    Records,
    out,
    print_json,
    records_folder,
    table,
    warn_if_partial,
)
from pillgate.core.errors import BadInput, PillgateError
from pillgate.core.marks import Label, Mark
from pillgate.core.verdicts import Reason
from pillgate.records.times import iso, parse_time, to_the_second

if TYPE_CHECKING:
    from pillgate.records.queries.rejects import TabletRecord

SHEET_COLUMNS, CARD_PX = 4, 300

app = typer.Typer(
    help="Browse rejects and doubtful tablets, and mark them as really good or defective.",
    epilog="Example: pillgate rejects list --reason defect --order lowest-score",
    no_args_is_help=True,
)

Tablets = Annotated[list[int], typer.Argument(metavar="TABLET...", help="As `rejects list` shows them.")]
When = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2027-04-12T08:30, which is UTC.")]


# As the query's own, which would load the records' whole package before `--help`.
class OnlyOption(StrEnum):
    REJECTS = "rejects"
    DOUBTFUL = "doubtful"


class OrderOption(StrEnum):
    NEWEST = "newest"
    LOWEST_SCORE = "lowest-score"
    HIGHEST_SCORE = "highest-score"


@app.command("list", epilog="Example: pillgate rejects list --reason defect --order lowest-score")
def list_rejects(
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Only this batch.")] = None,
    only: Annotated[OnlyOption | None, typer.Option(help="Otherwise it shows both.")] = None,
    lane: Annotated[int | None, typer.Option(help="Only this lane, from 0.")] = None,
    camera: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only those that this camera doubted, rejected or missed."),
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="NAME", help="Such as defect or too_small.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="NAME", help="Of defect, such as chip.")] = None,
    since: When = None,
    until: When = None,
    min_score: Annotated[float | None, typer.Option(help="Above 1 is a reject.")] = None,
    max_score: Annotated[float | None, typer.Option(help="False rejects mostly lie just above 1.")] = None,
    order: Annotated[OrderOption, typer.Option(help="Which come first.")] = OrderOption.NEWEST,
    limit: Annotated[int, typer.Option(help="How many to show.")] = 24,
    after: Annotated[int | None, typer.Option(metavar="TABLET", help="The last of the page before.")] = None,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw them on one picture.")] = None,
    config_file: DaemonConfig = None,
    records: Records = None,
    as_json: AsJson = False,
) -> None:
    """Show rejects and doubtful tablets, with their worst defects and their marks."""
    from pillgate.records.database import reading
    from pillgate.records.marks import standing_marks
    from pillgate.records.queries.rejects import MOST_COUNTED, RejectFilter, RejectOrder, Shown, find_rejects

    wanted = RejectFilter(
        batch=batch,
        shown=Shown(only or Shown.BOTH),
        lane=lane,
        camera=camera,
        reason=reason,
        kind=kind,
        since=parse_time(since) if since else None,
        until=parse_time(until) if until else None,
        min_score=min_score,
        max_score=max_score,
    )
    with reading(records_folder(config_file, records)) as database:
        warn_if_partial(database)
        page = find_rejects(database, wanted, order=RejectOrder(order), limit=limit, after=after)
        marks = standing_marks(database)
    if sheet:
        _draw_sheet(page.tablets, marks, sheet)
    if as_json:
        tablets = [asdict(one) | {"mark": _as_json(marks.get(one.tablet))} for one in page.tablets]
        print_json(asdict(page) | {"tablets": tablets})
        return
    if not page.tablets:
        out.print("No tablet matches.")
        return
    rows = (
        (
            *(one.tablet, to_the_second(one.time), one.lane, _reason(one), _score(one), _worst_defect(one)),
            _label(marks[one.tablet]) if one.tablet in marks else ("" if one.picture else "no picture"),
        )
        for one in page.tablets
    )
    out.print(table(("Tablet", "Time, UTC", "Lane", "Reason", "Score", "Defect", "Mark"), rows))
    if page.next:
        more = f"{'Over ' if page.matching == MOST_COUNTED else ''}{page.matching - len(page.tablets)} more"
        out.print(f"{more} match. Add --after {page.next} for the next page.")


def _draw_sheet(tablets: list["TabletRecord"], marks: dict[int, Mark], path: Path) -> None:
    from pillgate.imaging.files import read_picture, write_picture
    from pillgate.inference.inspection import captioned, contact_sheet
    from pillgate.records.archive import check_outside_records

    check_outside_records(path)
    cards = []
    for one in tablets:
        if not (stored := one.outlined or one.picture):
            continue
        with suppress(BadInput, FileNotFoundError):  # a power cut, or the quota
            picture = read_picture(Path(stored))
            mark = f"; marked {marks[one.tablet].label}" if one.tablet in marks else ""
            caption = f"{one.tablet}: {_reason(one)} {_score(one)}{mark}"
            width = max(picture.shape[1], CARD_PX)
            cards.append(captioned(picture, caption, width, is_good=one.verdict == "pass"))
    if not cards:
        raise BadInput("None of those tablets has a picture to draw. Ask for others, or leave --sheet out.")
    write_picture(path, contact_sheet(cards, SHEET_COLUMNS))


def _reason(record: "TabletRecord") -> str:
    """With the camera that it is due to, if there are several."""
    camera = ", ".join(record.missed_by) if record.reason == Reason.MISSING_VIEW else record.camera
    is_of_one_view = camera and record.reason != Reason.WRONG_FACES
    return f"{record.reason} ({camera})" if is_of_one_view else record.reason


def _score(record: "TabletRecord") -> str:
    return "" if record.score is None else f"{record.score:.2f}"


def _worst_defect(record: "TabletRecord") -> str:
    if not record.defects:
        return ""
    worst = record.defects[0]
    return f"{worst['kind']}, {worst['size_mm']:.1f} mm" if worst["size_mm"] else worst["kind"] or ""


def _label(mark: Mark) -> str:
    label = f"{mark.label}: {mark.kind}" if mark.kind else mark.label
    return f"{label} ({mark.camera})" if mark.camera and len(mark.per_view) == 1 else label


def _as_json(mark: Mark | None) -> dict[str, object] | None:
    return mark.model_dump(mode="json") if mark else None


@app.command(epilog="Example: pillgate rejects mark 1041 1187 --good")
def mark(
    tablets: Tablets,
    good: Annotated[bool, typer.Option("--good", help="They are really good.")] = False,
    defective: Annotated[bool, typer.Option("--defective", help="They are really defective.")] = False,
    kind: Annotated[str | None, typer.Option(metavar="NAME", help="Of the defect, such as chip.")] = None,
    camera: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="That shows the defect; else the one with the worst view."),
    ] = None,
    reason: AuditReason = "",
    config_file: DaemonConfig = None,
    as_json: AsJson = False,
) -> None:
    """Say what these tablets really are. It is for technicians, and changes nothing until `recipe tune`."""
    if good == defective:
        raise BadInput("Say what they are, with one of --good and --defective.")
    label = Label.GOOD if good else Label.DEFECTIVE
    request = {"label": label, "kind": kind, "camera": camera, "reason": reason}
    done = _ask_for_each(tablets, config_file, "mark_tablet", request)
    if as_json:
        print_json({"marks": done})
    else:
        out.print(f"Marked as {label}: {_listed(done)}. `pillgate recipe tune` makes a draft.")


@app.command(epilog="Example: pillgate rejects unmark 1041")
def unmark(
    tablets: Tablets, reason: AuditReason = "", config_file: DaemonConfig = None, as_json: AsJson = False
) -> None:
    """Take marks back. A recipe that was tuned with them keeps them until it is tuned again."""
    done = _ask_for_each(tablets, config_file, "unmark_tablet", {"reason": reason})
    if as_json:
        print_json({"withdrawn": done})
    else:
        out.print(f"Taken back: {_listed(done)}. Tune again any recipe that was made with them.")


def _ask_for_each(
    tablets: list[int], config_file: Path | None, command: str, request: Mapping[str, Any]
) -> list[dict[str, Any]]:
    from pillgate.config.loader import load_config
    from pillgate.daemon.control.marking import mark_on_station

    config = load_config(config_file, is_measured=False) if config_file else None
    done: list[dict[str, Any]] = []
    for tablet in dict.fromkeys(tablets):
        try:
            done.append(mark_on_station(config, command, tablet=tablet, **request))
        except PillgateError as error:
            if not done:
                raise
            raise type(error)(f"{error} It was done only for {_listed(done)}.") from None
    return done


def _listed(marks: list[dict[str, Any]]) -> str:
    return ", ".join(str(one["tablet"]) for one in marks)


@app.command("marks", epilog="Example: pillgate rejects marks")
def list_marks(config_file: DaemonConfig = None, records: Records = None, as_json: AsJson = False) -> None:
    """Show the marks that stand, and who made each."""
    from pillgate.records.database import reading
    from pillgate.records.marks import mark_picture, standing_marks

    with reading(folder := records_folder(config_file, records)) as database:
        warn_if_partial(database)
        marks = list(standing_marks(database).values())
    if as_json:
        listed = [one.model_dump(mode="json") | {"path": str(mark_picture(folder, one))} for one in marks]
        print_json({"marks": listed})
    else:
        out.print(marks_table(marks) if marks else "No tablet is marked.")


def marks_table(marks: Iterable[Mark]) -> Table:
    rows = (
        (one.file or one.tablet, _label(one), one.who, to_the_second(iso(one.time)), one.why) for one in marks
    )
    return table(("Tablet", "Mark", "By", "Time, UTC", "Why"), rows)

"""The reject browser, one tablet at its full size, and the marks that a technician puts on tablets."""

from collections import Counter
from collections.abc import Iterable

from pydantic import Field
from starlette.responses import Response

from pillgate.core.marks import Label
from pillgate.core.roles import Job
from pillgate.core.severity import DEFAULT_SEVERITIES
from pillgate.records.database import RecordsSnapshot
from pillgate.records.marks import mark_picture, standing_marks
from pillgate.records.pictures import HEAT_MAP, LAST_NUMBER, PICTURE, picture_path
from pillgate.records.queries.rejects import (
    MOST_COUNTED,
    RejectFilter,
    RejectOrder,
    Shown,
    filter_choices,
    find_rejects,
    find_tablet,
)
from pillgate.web.console import Call, Endpoint, Fields, address, form_endpoint
from pillgate.web.screens.files import picture_file
from pillgate.web.screens.trends import batch_choices

A_PAGE = 8
MOST_PAGES = 200  # that "Back" remembers
SHOWN = {Shown.BOTH: "All", Shown.REJECTS: "Rejects", Shown.DOUBTFUL: "Doubtful"}
ORDERS = {
    RejectOrder.NEWEST: "Newest",
    RejectOrder.LOWEST_SCORE: "Mildest",
    RejectOrder.HIGHEST_SCORE: "Worst",
}


class Browsing(Fields):
    batch: str | None = None
    shown: Shown = Shown.BOTH
    order: RejectOrder = RejectOrder.NEWEST
    lane: int | None = None
    reason: str | None = None
    kind: str | None = None
    camera: str | None = None
    until: float | None = None  # holds the list still while the line adds to it
    pages: str = Field(default="", pattern=r"^(\d{1,18}(-\d{1,18})*)?$")  # the tablet that each began after


class TabletNumber(Fields):
    tablet: int = Field(ge=1, le=LAST_NUMBER)
    view: int = Field(default=0, ge=0, le=LAST_NUMBER)  # its camera's number


def tablets(call: Call) -> Response:
    wanted = call.parsed(Browsing)
    pages = wanted.pages.split("-")[-MOST_PAGES:] if wanted.pages else []
    with call.reading() as database:
        wanted.batch, batches = batch_choices(database, wanted.batch)
        wanted.until = wanted.until or _latest_time(database)
        found = find_rejects(
            database,
            RejectFilter(**wanted.model_dump(exclude={"order", "pages"})),
            order=wanted.order,
            limit=A_PAGE,
            after=int(pages[-1]) if pages else None,
        )
        marks, choices = standing_marks(database), filter_choices(database, wanted.batch)

    def at(pages: list[str]) -> str:
        return address("tablets", **wanted.model_dump(exclude={"pages"}), pages="-".join(pages))

    first = A_PAGE * len(pages)
    return call.show(
        "tablets.html",
        here=at(pages),
        wanted=wanted,
        batches=batches,
        shown=list(SHOWN.items()),
        orders=list(ORDERS.items()),
        lanes=_among(choices["lanes"], wanted.lane),
        causes=_among(choices["reasons"], wanted.reason),
        kinds=_among(choices["kinds"], wanted.kind),
        camera_names=_among(choices["cameras"], wanted.camera),
        found=found.tablets,
        first=first,
        matching=f"{first + found.matching:,}{' or more' if found.matching >= MOST_COUNTED else ''}",
        earlier=at(pages[:-1]) if pages else None,
        later=at([*pages, str(found.next)]) if found.next else None,
        afresh=address("tablets", **wanted.model_dump(exclude={"pages", "until"})),
        marks=marks,
        marked=Counter(mark.label for mark in marks.values()),
    )


def _latest_time(database: RecordsSnapshot) -> float | None:
    """Rows are written as their verdicts come, and so not quite in the order of their times."""
    query = "SELECT max(time) FROM (SELECT time FROM tablets ORDER BY id DESC LIMIT 1000)"
    latest: float | None = database.execute(query).fetchone()[0]
    return latest


def _among(values: Iterable[object], chosen: object) -> list[tuple[object, str]]:
    listed = dict.fromkeys([*values, chosen])
    return [("", "Any"), *((one, str(one).replace("_", " ")) for one in listed if one is not None)]


def marks(call: Call) -> Response:
    with call.reading() as database:
        return call.show("marks.html", marks=list(standing_marks(database).values())[::-1])


def tablet(call: Call) -> Response:
    number = call.parsed(TabletNumber).tablet
    with call.reading() as database:
        record, mark = find_tablet(database, number), standing_marks(database).get(number)
        kinds = dict.fromkeys([*DEFAULT_SEVERITIES, *filter_choices(database, record.batch)["kinds"]])
    return call.show(
        "tablet.html", one=record, mark=mark, kinds=[(kind, kind) for kind in kinds], back=call.back
    )


def picture(call: Call) -> Response:
    wanted, kind = call.parsed(TabletNumber), HEAT_MAP if call.text("outlined") else PICTURE
    return picture_file(picture_path(call.records, wanted.tablet, kind, wanted.view))


def marked_picture(call: Call) -> Response:
    """It outlasts the tablet's own."""
    with call.reading() as database:
        mark = standing_marks(database).get(call.parsed(TabletNumber).tablet)
    return picture_file(mark_picture(call.records, mark)) if mark else Response(status_code=404)


def mark(call: Call) -> Response:
    number, label = call.parsed(TabletNumber).tablet, call.text("label")
    if not label:
        call.ask("unmark_tablet", tablet=number)
    elif label == Label.DEFECTIVE:
        kind, camera = call.text("kind") or None, call.text("camera") or None
        call.ask("mark_tablet", tablet=number, label=label, kind=kind, camera=camera)
    else:
        call.ask("mark_tablet", tablet=number, label=label)
    return call.go(call.back)


ENDPOINTS = [
    Endpoint("tablets", tablets, Job.REVIEW),
    Endpoint("tablet", tablet, Job.REVIEW),
    Endpoint("marks", marks, Job.REVIEW),
    Endpoint("picture", picture, Job.REVIEW, is_touch=False),
    Endpoint("marked-picture", marked_picture, Job.REVIEW, is_touch=False),
    form_endpoint("mark", mark, Job.MARK),
]

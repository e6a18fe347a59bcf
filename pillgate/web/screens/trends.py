"""A batch's trends of yield, size and colour, and its rejects by lane, kind and camera."""

from dataclasses import asdict

from starlette.responses import Response

from pillgate.core.roles import Job
from pillgate.records import audit
from pillgate.records.batches import batches
from pillgate.records.database import RecordsSnapshot
from pillgate.records.documents.charts import as_svg
from pillgate.records.queries.breakdown import breakdown
from pillgate.records.queries.trends import trends
from pillgate.records.report.figures import trend_charts
from pillgate.records.report.station import station_of
from pillgate.web.console import Call, Endpoint
from pillgate.web.filters import batch_name, clock

BATCHES_OFFERED = 50
CHART_PX = 470, 140
REFRESH_MS, TABLETS_A_MS = 10_000, 20  # a long batch takes longer to count, and changes more slowly


def batch_choices(database: RecordsSnapshot, name: str | None) -> tuple[str, list[tuple[str, str]]]:
    """The batch to show, which is the latest unless one is named; and those to offer, newest first."""
    chosen, elsewhere = audit.stored_batch(database, name).name, audit.archived(database)
    latest = batches(database, "WHERE tablets > 0 OR is_named ORDER BY id DESC LIMIT ?", BATCHES_OFFERED)
    names = dict.fromkeys([*(one.name for one in latest if one.name not in elsewhere), chosen])
    return chosen, [(one, batch_name(one)) for one in names]


def show_trends(call: Call) -> Response:
    with call.reading() as database:
        name, offered = batch_choices(database, call.text("batch") or None)
        batch, trend = audit.stored_batch(database, name), trends(database, name)
        station, counted = station_of(database, batch), breakdown(database, name)
    charts = trend_charts(asdict(trend), station, clock)
    return call.show(
        "trends.html",
        batch=name,
        batches=offered,
        refresh_ms=None if batch.ended else max(REFRESH_MS, batch.tablets // TABLETS_A_MS),
        charts=[as_svg(chart, *CHART_PX) for chart in charts],
        counted=counted,
        lanes_out={one.lane for one in counted.warnings},
        kinds_out={one.kind for one in counted.warnings},
        worst_lane=max((lane.rejected / lane.seen for lane in counted.lanes), default=0),
    )


ENDPOINTS = [Endpoint("trends", show_trends, Job.VIEW)]

"""The charts and pictures of a batch, for its report and for the console."""

import json
from collections.abc import Callable, Mapping
from io import BytesIO
from itertools import product
from typing import Any

from PIL import Image

from pillgate.records.batches import IS_DEFECTIVE, Batch
from pillgate.records.database import RecordsSnapshot
from pillgate.records.documents.charts import Chart, ChartPoint
from pillgate.records.documents.model import Figure
from pillgate.records.pictures import PICTURE, pictures_of
from pillgate.records.queries.rejects import KIND, TabletRecord, of_worst_defect, tablet_records
from pillgate.records.queries.views import MEASURES
from pillgate.records.report.quality import LIMITED, quantity
from pillgate.records.report.station import StatedCamera, StationRecord

EXAMPLES = 4  # of each kind
LONGEST_SIDE_PX = 400


def trend_charts(
    trends: Mapping[str, Any], station: StationRecord, label: Callable[[str], str] | None = None
) -> list[Chart]:
    """`trends` is `Trends` as JSON. `label` shows a time in another zone than UTC."""
    if not (points := trends["points"]):
        return []
    x_title = f"Time{'' if label else ', UTC'}. Each point is {trends['tablets_per_point']:,} tablets."
    is_one_day = points[0]["began"][:10] == points[-1]["began"][:10]
    times = [point["began"] for point in points]
    labels = [
        label(one) if label else one[11:19] if is_one_day else one[5:16].replace("T", " ") for one in times
    ]

    def chart(name: str, camera: StatedCamera, plotted: list[ChartPoint], remark: str = "") -> Chart:
        limits = station.limits | camera.limits
        bounds = [bound for bound in limits.get(name, ()) if bound is not None]
        return Chart(f"{quantity(name, camera)}, {LIMITED[name][1]}{remark}", plotted, x_title, bounds)

    yields = [100 * point["passed"] / point["seen"] for point in points]
    charts = [chart("yield_percent", StatedCamera(), list(map(ChartPoint, labels, yields)))]
    for (number, camera), name in product(enumerate(station.cameras), MEASURES):
        if any(ranges := [point["cameras"][number][name] for point in points]):
            plotted = [
                ChartPoint(time, one["mean"], one["low"], one["high"]) if one else ChartPoint(time, None)
                for time, one in zip(labels, ranges, strict=True)
            ]
            charts.append(chart(name, camera, plotted, ": mean and range of passed tablets"))
    return charts


def examples(database: RecordsSnapshot, batch: Batch) -> dict[str, list[Figure]]:
    """By kind, a few rejects that still have a picture, evenly from the largest defect to the smallest."""
    pictured = [tablet for tablet, _ in pictures_of(database.folder, *batch.ids, PICTURE)]
    by_kind: dict[str, list[int]] = {}
    for tablet, kind in database.execute(
        f"SELECT id, {KIND} FROM tablets WHERE id IN (SELECT value FROM json_each(?)) "
        f"AND {IS_DEFECTIVE} AND challenge IS NULL ORDER BY {of_worst_defect('size_mm')} DESC, score DESC",
        (json.dumps(pictured),),
    ):
        by_kind.setdefault(kind, []).append(tablet)
    figures = {}
    for kind, tablets in by_kind.items():
        places = sorted({round(step * (len(tablets) - 1) / (EXAMPLES - 1)) for step in range(EXAMPLES)})
        chosen = tablet_records(database, [tablets[place] for place in places])
        figures[kind] = [figure for tablet in chosen if (figure := _figure(tablet))]
    return figures


def _figure(tablet: TabletRecord) -> Figure | None:
    """None if the file has gone or is damaged. A picture is an illustration, and no part of the seal."""
    try:
        with Image.open(tablet.outlined or tablet.picture or "", formats=("JPEG", "PNG")) as stored:
            picture = stored.convert("RGB")
    except (OSError, Image.DecompressionBombError):
        return None
    if picture.height > picture.width:
        picture = picture.transpose(Image.Transpose.ROTATE_90)
    picture.thumbnail((LONGEST_SIDE_PX, LONGEST_SIDE_PX))
    picture.save(jpeg := BytesIO(), "JPEG", quality=90)
    found = [
        f"{one['kind']} {one['size_mm']:.2f} mm" if one["size_mm"] is not None else one["kind"]
        for one in tablet.views[0].defects
        if one["kind"]
    ]
    if not found and tablet.length_mm is not None and tablet.width_mm is not None:
        found.append(f"{tablet.length_mm:.2f} by {tablet.width_mm:.2f} mm")
    score = "" if tablet.score is None else f", score {tablet.score:.2f}"
    seen = ": ".join(filter(None, (tablet.camera and f"Camera {tablet.camera}", ", ".join(found))))
    return Figure(jpeg.getvalue(), f"No. {tablet.tablet}, lane {tablet.lane}{score}\n{seen}".strip())

"""Trends of yield, size and colour through a batch."""

import sqlite3
from dataclasses import dataclass
from itertools import count

from pillgate.records import audit
from pillgate.records.database import Number, Time, check_cell
from pillgate.records.queries.views import MEASURES
from pillgate.records.report.station import station_of
from pillgate.records.times import iso

FEWEST_IN_A_POINT = 10


@dataclass(frozen=True)
class MeasureRange:
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class TrendPoint:
    """A run of tablets. Those of a challenge are left out."""

    first_tablet: int
    began: str
    ended: str
    seen: int
    passed: int
    length_mm: MeasureRange | None  # of the passed tablets, as one fragment would hide their drift
    width_mm: MeasureRange | None
    colour_delta_e: MeasureRange | None
    cameras: list[dict[str, MeasureRange | None]]  # those three, which are the first camera's, for each


@dataclass(frozen=True)
class Trends:
    batch: str
    tablets_per_point: int
    points: list[TrendPoint]
    cameras: list[str]  # their names; a lone camera's is empty


def trends(database: sqlite3.Connection, name: str | None = None, *, most_points: int = 60) -> Trends:
    """Of the named batch, or the latest. Each point has as many tablets, and so is as noisy, as the next."""
    batch = audit.stored_batch(database, name)
    first, last = batch.ids
    sizes = (step * FEWEST_IN_A_POINT * 10**power for power in count() for step in (1, 2, 5))
    size = next(size for size in sizes if size * most_points >= batch.tablets)
    spans = ((start, min(start + size - 1, last)) for start in range(first, last + 1, size))
    cameras = [one.name for one in station_of(database, batch).cameras]
    points = (_point(database, span, len(cameras), f"A tablet of batch {batch.name}") for span in spans)
    return Trends(batch.name, size, [point for point in points if point], cameras)


def _point(database: sqlite3.Connection, ids: tuple[int, int], cameras: int, what: str) -> TrendPoint | None:
    seen, passed, began, ended = database.execute(
        "SELECT count(*), sum(verdict = 'pass'), min(time), max(time) FROM tablets "
        "WHERE id BETWEEN ? AND ? AND challenge IS NULL",
        ids,
    ).fetchone()
    if not seen:
        return None
    check_cell((began, ended), tuple[Time, Time], what)
    measured = [_ranges(database, ids, camera, what) for camera in range(cameras)]
    return TrendPoint(ids[0], iso(began), iso(ended), seen, passed, **measured[0], cameras=measured)


def _ranges(
    database: sqlite3.Connection, ids: tuple[int, int], camera: int, what: str
) -> dict[str, MeasureRange | None]:
    """Each camera has its own, as one may see the tablets' width and another their thickness."""
    columns = ", ".join(f"avg({one}), min({one}), max({one})" for one in MEASURES)
    figures = database.execute(
        f"SELECT {columns} FROM tablets JOIN views ON tablet = id AND camera = ? "
        "WHERE id BETWEEN ? AND ? AND verdict = 'pass'",
        (camera, *ids),
    ).fetchone()
    check_cell(figures, list[Number | None], what)
    return {
        name: None if mean is None else MeasureRange(round(mean, 4), low, high)
        for name, mean, low, high in zip(MEASURES, figures[::3], figures[1::3], figures[2::3], strict=True)
    }

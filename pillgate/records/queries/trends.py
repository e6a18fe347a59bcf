"""Trends of yield, size and colour through a batch."""

import sqlite3
from dataclasses import dataclass
from itertools import count

from pillgate.records import audit
from pillgate.records.database import Number, Time, check_cell
from pillgate.records.queries.rejects import MEASURES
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


@dataclass(frozen=True)
class Trends:
    batch: str
    tablets_per_point: int
    points: list[TrendPoint]


def trends(database: sqlite3.Connection, name: str | None = None, *, most_points: int = 60) -> Trends:
    """Of the named batch, or the latest. Each point has as many tablets, and so is as noisy, as the next."""
    batch = audit.stored_batch(database, name)
    first, last = batch.ids
    sizes = (step * FEWEST_IN_A_POINT * 10**power for power in count() for step in (1, 2, 5))
    size = next(size for size in sizes if size * most_points >= batch.tablets)
    spans = ((start, min(start + size - 1, last)) for start in range(first, last + 1, size))
    points = (_point(database, span, f"A tablet of batch {batch.name}") for span in spans)
    return Trends(batch.name, size, [point for point in points if point])


def _point(database: sqlite3.Connection, ids: tuple[int, int], what: str) -> TrendPoint | None:
    seen, passed, began, ended = database.execute(
        "SELECT count(*), sum(verdict = 'pass'), min(time), max(time) FROM tablets "
        "WHERE id BETWEEN ? AND ? AND challenge IS NULL",
        ids,
    ).fetchone()
    if not seen:
        return None
    columns = ", ".join(f"avg({one}), min({one}), max({one})" for one in MEASURES)
    figures = database.execute(
        f"SELECT {columns} FROM tablets JOIN views ON tablet = id AND camera = 0 "
        "WHERE id BETWEEN ? AND ? AND verdict = 'pass'",
        ids,
    ).fetchone()
    check_cell((began, ended, figures), tuple[Time, Time, list[Number | None]], what)
    ranges = [
        None if figures[at] is None else MeasureRange(round(figures[at], 4), *figures[at + 1 : at + 3])
        for at in range(0, len(figures), 3)
    ]
    return TrendPoint(ids[0], iso(began), iso(ended), seen, passed, *ranges)

"""A batch's tablets against their limits, and its defects by kind and by severity."""

import sqlite3
from collections import Counter
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic import StrictStr

from pillgate.core.severity import Severities, Severity
from pillgate.records.batches import IS_DEFECTIVE, Batch
from pillgate.records.database import Number, check_cell
from pillgate.records.marks import standing_marks
from pillgate.records.queries.rejects import MEASURES
from pillgate.records.report.station import StationRecord

# All that can have a limit, with its words and its unit.
LIMITED = {
    "length_mm": ("Length", "mm"),
    "width_mm": ("Width", "mm"),
    "colour_delta_e": ("Colour difference", "ΔE"),
    "score": ("Anomaly score", ""),
    "yield_percent": ("Yield", "%"),
    **{f"{one}_percent": (f"Tablets with a {one} defect", "%") for one in Severity},
}
_OF_EACH_TABLET = *MEASURES, "score"


@dataclass(frozen=True)
class LimitResult:
    """A tablet's limit is held against every passed tablet. A batch's has one value, in all three figures."""

    name: str
    low: float | None
    high: float | None
    lowest: float | None
    mean: float | None
    highest: float | None
    unmeasured: int  # passed tablets with no figure
    result: str | None  # pass or fail; None with no limit, or nothing to hold it against


@dataclass
class KindCount:
    kind: str
    severity: Severity
    tablets: int = 0  # whose worst defect it is, so that each counts once
    also_on: int = 0  # tablets that have it beside a worse one
    largest_mm: float | None = None


def limits(
    database: sqlite3.Connection,
    batch: Batch,
    station: StationRecord,
    counts: dict[str, Any],
    by_severity: dict[str, int],
) -> list[dict[str, Any]]:
    """Between batches the recipe may change. Its limits are then held only against its own tablets."""
    columns = ", ".join(f"min({one}), avg({one}), max({one}), count({one})" for one in _OF_EACH_TABLET)
    passed, *cells = database.execute(
        f"SELECT count(*), {columns} FROM tablets LEFT JOIN views ON tablet = id AND camera = 0 "
        "WHERE id BETWEEN :first AND :last AND verdict = 'pass' "
        "AND (:recipe IS NULL OR setup IN (SELECT id FROM setups WHERE recipe = :recipe))",
        {
            "first": batch.ids[0],
            "last": batch.ids[1],
            "recipe": None if batch.is_named else station.recipe.id,
        },
    ).fetchone()
    check_cell(cells, list[Number | None], f"A tablet of batch {batch.name}")
    figures = {}
    for at, name in enumerate(_OF_EACH_TABLET):
        *measured, count = cells[4 * at : 4 * at + 4]
        figures[name] = *measured, passed - count
    for name, count in {"yield": counts["passed"], **by_severity}.items():
        share = 100 * count / counts["seen"] if counts["seen"] else None
        figures[f"{name}_percent"] = share, share, share, 0
    bounds = {"score": (None, 1.0)} | station.limits
    return [asdict(_held(name, *bounds.get(name, (None, None)), *figures[name])) for name in LIMITED]


def _held(name: str, low: float | None, high: float | None, *figures: Any) -> LimitResult:
    lowest, mean, highest, unmeasured = figures
    result = None
    if (low, high) != (None, None) and (unmeasured or mean is not None):
        is_met = not unmeasured and (low is None or lowest >= low) and (high is None or highest <= high)
        result = "pass" if is_met else "fail"
    mean = mean if lowest == highest else round(mean, 6)
    return LimitResult(name, low, high, lowest, mean, highest, unmeasured, result)


def defects(database: sqlite3.Connection, batch: Batch, severities: Severities) -> dict[str, Any]:
    """By severity, a tablet counts under the gravest of its defects, even if another is larger."""
    rows = database.execute(
        "SELECT id, coalesce(kind, reason), size_mm FROM tablets LEFT JOIN defects ON tablet = id "
        f"WHERE id BETWEEN ? AND ? AND {IS_DEFECTIVE} AND challenge IS NULL ORDER BY id, rank, camera",
        batch.ids,
    )
    combinations, largest = Counter[tuple[Any, ...]](), dict[Any, float]()
    what = f"A defect of batch {batch.name}"
    for _, own in groupby(rows, itemgetter(0)):
        kinds = {}
        for _, kind, size in own:
            kinds[kind] = True
            if size is not None and not (isinstance(size, float) and size <= largest.get(kind, 0)):
                check_cell(size, Number, what)
                largest[kind] = size
        combinations[tuple(kinds)] += 1

    by_kind: dict[str, KindCount] = {}
    by_severity = dict.fromkeys(Severity, 0)
    for combination, count in combinations.items():
        check_cell(combination, tuple[StrictStr, ...], what)
        for kind in combination:
            by_kind.setdefault(kind, KindCount(kind, severities.of(kind), largest_mm=largest.get(kind)))
        by_kind[combination[0]].tablets += count
        for kind in combination[1:]:
            by_kind[kind].also_on += count
        by_severity[min(map(severities.of, combination), key=list(Severity).index)] += count
    ordered = sorted(by_kind.values(), key=lambda one: (list(Severity).index(one.severity), -one.tablets))
    return {
        "tablets": combinations.total(),
        "by_severity": {severity.value: count for severity, count in by_severity.items()},
        "by_kind": [asdict(one) for one in ordered],
    }


def marked_tablets(database: sqlite3.Connection, batch: Batch) -> list[dict[str, Any]]:
    """What a technician has said of the batch's tablets, beside what the line did with them."""
    marked = []
    for tablet, mark in standing_marks(database).items():
        if batch.ids[0] <= tablet <= batch.ids[1]:
            row = database.execute("SELECT verdict FROM tablets WHERE id = ?", (tablet,)).fetchone()
            verdict = row[0] if row else None
            marked.append({"tablet": tablet, "verdict": verdict, "label": mark.label, "who": mark.who})
    return marked

"""A batch's tablets against their limits, and its defects by kind and by severity."""

import sqlite3
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic import StrictStr

from pillgate.core.scanning import Sees
from pillgate.core.severity import Severity
from pillgate.records.batches import IS_DEFECTIVE, Batch
from pillgate.records.database import Number, check_cell
from pillgate.records.marks import standing_marks
from pillgate.records.queries.views import MEASURES
from pillgate.records.report.station import Bounds, StatedCamera, StationRecord

# All that can have a limit, with its words and its unit.
LIMITED = {
    "length_mm": ("Length", "mm"),
    "width_mm": ("Width", "mm"),
    "colour_delta_e": ("Colour difference", "ΔE"),
    "score": ("Anomaly score", ""),
    "yield_percent": ("Yield", "%"),
    **{f"{one}_percent": (f"Tablets with a {one} defect", "%") for one in Severity},
}


def quantity(name: str, camera: StatedCamera) -> str:
    """The words for one of `LIMITED`, as that camera measures it."""
    words = "Thickness" if name == "width_mm" and camera.sees is Sees.SIDE else LIMITED[name][0]
    return f"{words} ({camera.name})" if camera.name else words


@dataclass(frozen=True)
class LimitResult:
    """A tablet's limit is held against every passed tablet. A batch's has one value, in all three figures."""

    name: str
    camera: str  # the name of the one that measures it, if there are several
    quantity: str  # in words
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
    by_camera: dict[str, int] = field(default_factory=dict)  # tablets that show it to each of several


def limits(
    database: sqlite3.Connection,
    batch: Batch,
    station: StationRecord,
    counts: dict[str, Any],
    by_severity: dict[str, int],
) -> list[dict[str, Any]]:
    """Between batches the recipe may change. Its limits are then held only against its own tablets."""
    measured = [_of_passed(database, batch, station, number) for number in range(len(station.cameras))]
    results = [
        _held(name, camera, camera.limits, *figures[name])
        for camera, figures in zip(station.cameras, measured, strict=True)
        for name in MEASURES
    ]
    of_all = {"score": measured[0]["score"]}  # it is the tablet's own, which is its worst view's
    for name, count in {"yield": counts["passed"], **by_severity}.items():
        share = 100 * count / counts["seen"] if counts["seen"] else None
        of_all[f"{name}_percent"] = share, share, share, 0
    bounds = {"score": (None, 1.0)} | station.limits
    results += [_held(name, StatedCamera(), bounds, *figures) for name, figures in of_all.items()]
    return list(map(asdict, results))


def _of_passed(
    database: sqlite3.Connection, batch: Batch, station: StationRecord, camera: int
) -> dict[str, tuple[Any, ...]]:
    """For each: the lowest, the mean, the highest, and how many passed tablets have no figure."""
    names = *MEASURES, "score"
    columns = ", ".join(f"min({one}), avg({one}), max({one}), count(*) - count({one})" for one in names)
    cells = database.execute(
        f"SELECT {columns} FROM tablets LEFT JOIN views ON tablet = id AND camera = :camera "
        "WHERE id BETWEEN :first AND :last AND verdict = 'pass' "
        "AND (:recipe IS NULL OR setup IN (SELECT id FROM setups WHERE recipe = :recipe))",
        {
            "camera": camera,
            "first": batch.ids[0],
            "last": batch.ids[1],
            "recipe": None if batch.is_named else station.recipe.id,
        },
    ).fetchone()
    check_cell(cells, list[Number | None], f"A tablet of batch {batch.name}")
    return {name: cells[4 * at : 4 * at + 4] for at, name in enumerate(names)}


def _held(name: str, camera: StatedCamera, bounds: Mapping[str, Bounds], *figures: Any) -> LimitResult:
    low, high = bounds.get(name, (None, None))
    lowest, mean, highest, unmeasured = figures
    result = None
    if (low, high) != (None, None) and (unmeasured or mean is not None):
        is_met = not unmeasured and (low is None or lowest >= low) and (high is None or highest <= high)
        result = "pass" if is_met else "fail"
    words = quantity(name, camera)
    mean = mean if lowest == highest else round(mean, 6)
    return LimitResult(name, camera.name, words, low, high, lowest, mean, highest, unmeasured, result)


def defects(database: sqlite3.Connection, batch: Batch, station: StationRecord) -> dict[str, Any]:
    """By severity, a tablet counts under the gravest of its defects, even if another is larger."""
    rows = database.execute(
        "SELECT id, coalesce(kind, reason), size_mm, camera FROM tablets LEFT JOIN defects ON tablet = id "
        f"WHERE id BETWEEN ? AND ? AND {IS_DEFECTIVE} AND challenge IS NULL ORDER BY id, rank",
        batch.ids,
    )
    combinations, largest = Counter[tuple[Any, ...]](), dict[Any, float]()
    shown = Counter[tuple[Any, Any]]()  # tablets, by kind and camera
    severities, what = station.severities, f"A defect of batch {batch.name}"
    for _, own in groupby(rows, itemgetter(0)):
        kinds, places = {}, set()
        for _, kind, size, camera in own:
            kinds[kind] = True
            places.add((kind, camera))
            if size is not None and not (isinstance(size, float) and size <= largest.get(kind, 0)):
                check_cell(size, Number, what)
                largest[kind] = size
        combinations[tuple(kinds)] += 1
        shown.update(places)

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
    for one in by_kind.values():
        one.by_camera = {name: shown[one.kind, number] for number, name in enumerate(station.camera_names)}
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

"""Every tablet of a batch as a line of CSV, in which a spreadsheet reads names as text."""

import csv
import re
import sqlite3
from typing import TextIO

from pillgate.core.verdicts import Reason
from pillgate.records.batches import IS_DEFECTIVE, Batch
from pillgate.records.entries import Row, Setup
from pillgate.records.queries.rejects import of_worst_defect
from pillgate.records.queries.views import MEASURES
from pillgate.records.report.station import station_of

# A spreadsheet splits a line at its own list separator, which need not be the comma.
_SEPARATOR = re.compile(r"[,;|\t]")
_FORMULA_AFTER_SEPARATOR = re.compile(rf"""({_SEPARATOR.pattern})(?=[ "]*[-=+@])""")

# A tablet that was not rejected as defective may have rows too: they say what raised a doubt.
_WORST = f"CASE WHEN {IS_DEFECTIVE} THEN {of_worst_defect('{}')} END"
_REASONS = tuple(reason.value for reason in Reason)
_COLUMNS = {
    "tablet": "tablets.id",
    **{name: f"tablets.{name}" for name in Row._fields},
    "time": "strftime('%Y-%m-%dT%H:%M:%fZ', time, 'unixepoch')",
    **{name: name for name in Setup._fields},
    **{name: f"CAST(views.{name} AS REAL)" for name in MEASURES},
    "defect_kind": _WORST.format("iif(kind IS NULL, NULL, as_text(CAST(kind AS TEXT)))"),
    "defect_size_mm": _WORST.format("CAST(size_mm AS REAL)"),
}


def write_csv(database: sqlite3.Connection, batch: Batch, file: TextIO) -> None:
    """SQLite does all the shaping, as a batch may have millions of rows."""
    database.create_function("as_text", 1, as_text)
    cameras = station_of(database, batch).camera_names
    columns = _COLUMNS | _columns_of(cameras)
    csv.writer(file).writerow(["batch", *map(as_text, columns)])
    joins = "".join(
        f"LEFT JOIN views AS view{n} ON view{n}.tablet = tablets.id AND view{n}.camera = {n} "
        for n in range(len(cameras))
    )
    kinds = "SELECT DISTINCT CAST(kind AS TEXT) FROM defects WHERE tablet BETWEEN ? AND ? AND kind NOT NULL"
    typed = [batch.name, *(kind for (kind,) in database.execute(kinds, batch.ids))]
    writer = csv.writer(
        file, quoting=csv.QUOTE_ALL if _SEPARATOR.search("".join(typed)) else csv.QUOTE_MINIMAL
    )
    query = (
        "WITH named AS MATERIALIZED (SELECT id, as_text(recipe) AS recipe, as_text(calibration) AS "
        "calibration, as_text(engine) AS engine, CAST(mm_per_px AS TEXT) AS mm_per_px FROM setups) "
        f"SELECT ?, {', '.join(columns.values())} FROM tablets LEFT JOIN named ON named.id = setup "
        f"LEFT JOIN views ON views.tablet = tablets.id AND views.rank = 1 {joins}"
        "WHERE tablets.id BETWEEN ? AND ? ORDER BY tablets.id"
    )
    writer.writerows(database.execute(query, (as_text(batch.name), *batch.ids)))


def _columns_of(cameras: list[str]) -> dict[str, str]:
    """Which of several cameras decided the tablet, and what each found."""
    if not cameras:
        return {}
    quoted = (as_text(name).replace("'", "''") for name in cameras)
    names = " ".join(f"WHEN {number} THEN '{name}'" for number, name in enumerate(quoted))
    columns = {"camera": f"CASE views.camera {names} END"}
    for number, name in enumerate(cameras):
        view = f"view{number}"
        score = f"coalesce({view}.stage2_score, {view}.stage1_score)"
        columns[f"{name}.reason"] = f"CASE WHEN {view}.reason IN {_REASONS} THEN {view}.reason END"
        columns[f"{name}.score"] = f"CAST(iif({view}.reason = '{Reason.UNVERIFIED}', NULL, {score}) AS REAL)"
        columns |= {f"{name}.{measure}": f"CAST({view}.{measure} AS REAL)" for measure in MEASURES}
    return columns


def as_text(text: str) -> str:
    """A spreadsheet takes what does not begin with a letter for a formula, a number or a date."""
    text = _FORMULA_AFTER_SEPARATOR.sub(r"\1'", text)  # not every spreadsheet heeds the quotes
    return text if text[:1].isalpha() else f"'{text}"

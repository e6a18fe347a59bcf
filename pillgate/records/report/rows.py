"""Every tablet of a batch as a line of CSV, in which a spreadsheet reads names as text."""

import csv
import re
import sqlite3
from typing import TextIO

from pillgate.records.batches import IS_DEFECTIVE, Batch
from pillgate.records.entries import Row, Setup
from pillgate.records.queries.rejects import MEASURES, of_worst_defect

# A spreadsheet splits a line at its own list separator, which need not be the comma.
_SEPARATOR = re.compile(r"[,;|\t]")
_FORMULA_AFTER_SEPARATOR = re.compile(rf"""({_SEPARATOR.pattern})(?=[ "]*[-=+@])""")

# A tablet that was not rejected as defective may have rows too: they say what raised a doubt.
_WORST = f"CASE WHEN {IS_DEFECTIVE} THEN {of_worst_defect('{}')} END"
_COLUMNS = {
    "tablet": "tablets.id",
    **{name: f"tablets.{name}" for name in Row._fields},
    "time": "strftime('%Y-%m-%dT%H:%M:%fZ', time, 'unixepoch')",
    **{name: name for name in Setup._fields},
    **{name: f"CAST({name} AS REAL)" for name in MEASURES},
    "defect_kind": _WORST.format("iif(kind IS NULL, NULL, as_text(CAST(kind AS TEXT)))"),
    "defect_size_mm": _WORST.format("CAST(size_mm AS REAL)"),
}


def write_csv(database: sqlite3.Connection, batch: Batch, file: TextIO) -> None:
    """SQLite does all the shaping, as a batch may have millions of rows."""
    database.create_function("as_text", 1, as_text)
    csv.writer(file).writerow(["batch", *_COLUMNS])
    kinds = "SELECT DISTINCT CAST(kind AS TEXT) FROM defects WHERE tablet BETWEEN ? AND ? AND kind NOT NULL"
    typed = [batch.name, *(kind for (kind,) in database.execute(kinds, batch.ids))]
    writer = csv.writer(
        file, quoting=csv.QUOTE_ALL if _SEPARATOR.search("".join(typed)) else csv.QUOTE_MINIMAL
    )
    query = (
        "WITH named AS MATERIALIZED (SELECT id, as_text(recipe) AS recipe, as_text(calibration) AS "
        "calibration, as_text(engine) AS engine, CAST(mm_per_px AS TEXT) AS mm_per_px FROM setups) "
        f"SELECT ?, {', '.join(_COLUMNS.values())} FROM tablets LEFT JOIN named ON named.id = setup "
        "LEFT JOIN views ON views.tablet = tablets.id AND camera = 0 "
        "WHERE tablets.id BETWEEN ? AND ? ORDER BY tablets.id"
    )
    writer.writerows(database.execute(query, (as_text(batch.name), *batch.ids)))


def as_text(text: str) -> str:
    """A spreadsheet takes what does not begin with a letter for a formula, a number or a date."""
    text = _FORMULA_AFTER_SEPARATOR.sub(r"\1'", text)  # not every spreadsheet heeds the quotes
    return text if text[:1].isalpha() else f"'{text}"

"""A batch's report as a printable page, and its tablets as CSV."""

import csv
import re
import sqlite3
from typing import Any, TextIO

import jinja2

from pillgate.records.batches import TABLET_COLUMNS, Batch

# A spreadsheet splits a line at its own list separator, which need not be the comma.
_SEPARATOR = re.compile(r"[,;|\t]")
_FORMULA_AFTER_SEPARATOR = re.compile(rf"""({_SEPARATOR.pattern})(?=[ "]*[-=+@])""")


def as_html(report: dict[str, Any]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pillgate.records", "."), autoescape=True)
    return pages.get_template("report.html").render(report=report, **report)


def write_csv(database: sqlite3.Connection, batch: Batch, file: TextIO) -> None:
    """SQLite does all the shaping, as a batch may have millions of rows."""
    database.create_function("as_text", 1, as_text)
    shaped = {"id": "tablets.id", "time": "strftime('%Y-%m-%dT%H:%M:%fZ', time, 'unixepoch')"}
    columns = ", ".join(shaped.get(column, column) for column in TABLET_COLUMNS)
    csv.writer(file).writerow(["batch", "tablet", *TABLET_COLUMNS[1:]])
    writer = csv.writer(file, quoting=csv.QUOTE_ALL if _SEPARATOR.search(batch.name) else csv.QUOTE_MINIMAL)
    writer.writerows(
        database.execute(
            "WITH named AS MATERIALIZED (SELECT id, as_text(recipe) AS recipe, "
            "as_text(calibration) AS calibration, as_text(engine) AS engine, "
            "CAST(mm_per_px AS TEXT) AS mm_per_px FROM setups) "
            f"SELECT ?, {columns} FROM tablets LEFT JOIN named ON named.id = setup "
            "WHERE tablets.id BETWEEN ? AND ? ORDER BY tablets.id",
            (as_text(batch.name), *batch.ids),
        )
    )


def as_text(text: str) -> str:
    """A spreadsheet takes what does not begin with a letter for a formula, a number or a date."""
    text = _FORMULA_AFTER_SEPARATOR.sub(r"\1'", text)  # not every spreadsheet heeds the quotes
    return text if text[:1].isalpha() else f"'{text}"

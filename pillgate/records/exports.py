"""A batch's report as a printable page, and its tablets as CSV."""

import csv
import sqlite3
from typing import Any, TextIO

import jinja2

from pillgate.records.batches import TABLET_COLUMNS, Batch, tablets_of
from pillgate.records.report import iso


def as_html(report: dict[str, Any]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("pillgate.records", "."), autoescape=True)
    return pages.get_template("report.html").render(report=report, **report)


def write_csv(database: sqlite3.Connection, batch: Batch, file: TextIO) -> None:
    writer, name = csv.writer(file), as_text(batch.name)
    writer.writerow(["batch", "tablet", *TABLET_COLUMNS[1:]])
    writer.writerows(
        (name, number, iso(time), *facts, as_text(recipe), as_text(calibration), engine, scale)
        for number, time, *facts, recipe, calibration, engine, scale in tablets_of(database, batch)
    )


def as_text(text: str) -> str:
    """A spreadsheet takes what does not begin with a letter for a formula, a number or a date."""
    return text if text[:1].isalpha() else f"'{text}"

"""Small sets of records, written as the daemon writes them."""

import json
from contextlib import closing

from typer.testing import CliRunner

from pillgate.cli.app import app
from pillgate.records.database import open_for_writing
from pillgate.records.entries import Alive, BatchChange, Change, DefectRow, Event, Judged, Row, Setup, ViewRow
from pillgate.records.writer import write

START = 1_800_000_000.0
SETUP = Setup("123e45678901", "cafe00000000", "openvino-f32", 0.06)


def judged(verdict="pass", reason="good", lane=0, score=0.5, challenge=None):
    row = Row(START + 1, lane, 10.0, None, score, score, None, verdict, reason, 40.5, challenge)
    views = [ViewRow(0, reason, score)]
    if reason == "defect":
        defects = DefectRow("chip", 0.9, 15.0, 40.5, 12.0), DefectRow("spot", None, 4.0, 8.0, 9.0)
        views.append(ViewRow(1, reason, score, score, 12.1, 6.05, 1.5, defects))
    return Judged(row, SETUP, views=tuple(views))


def counted(opened, dropped=0, is_stopping=False):
    return Alive(
        START + 2, {"opened": opened, "dropped": dropped, "sensed": 0}, [1, opened, dropped, 0], is_stopping
    )


def batch_of(name, *entries):
    return [BatchChange(START, "operator", name), *entries, BatchChange(START + 9, "operator", None)]


USUAL = [
    Change(START, "technician", "recipe_changed", {"recipe.id": "a"}, {"recipe.id": "b"}, "next order"),
    *batch_of(
        "A",
        *[judged(), judged(lane=1), judged("reject", "defect", score=2.0)] * 3,
        Event(START + 1, "unseen_belt", {"from_mm": 1.0, "to_mm": 11.0}),
        counted(5, 1),
    ),
    BatchChange(START + 10, "operator", "B"),
    judged(),
    judged(),
]


def written(folder, entries, run="first", first=0):
    with closing(open_for_writing(folder)) as database:
        write(database, run, first, entries)
    return folder


def tablet(
    reason="good", *, lane=0, score=0.5, defects=(), at=1.0, length_mm=12.0, second=None, challenge=None
):
    """With one view. Each of `defects` is a kind and its size."""
    verdict = "pass" if reason == "good" else "reject"
    row = Row(START + at, lane, 10.0, None, score, score, second, verdict, reason, 40.5, challenge)
    found = tuple(DefectRow(kind, size_mm) for kind, size_mm in defects)
    return Judged(row, SETUP, views=(ViewRow(0, reason, score, second, length_mm, 6.0, 1.5, found),))


def answer_of(*arguments):
    """A command's result, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def json_of(*arguments):
    return json.loads(answer_of(*arguments, "--json").stdout)

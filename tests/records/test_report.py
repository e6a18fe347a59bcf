import csv
import sqlite3
from contextlib import closing

import pytest

from pillgate.records.database import DATABASE, reading
from pillgate.records.entries import Event
from pillgate.records.report.summary import report
from tests.kit import refusal_of, report_of
from tests.records.kit import START, USUAL, batch_of, counted, judged, written

UNCONFIRMED = judged("unconfirmed")


def report_on(folder, name="A"):
    with reading(folder) as database:
        return report(database, name)


def test_a_batch_is_counted_from_its_own_rows(tmp_path):
    summary = report_on(written(tmp_path, USUAL))
    assert [summary[key] for key in ("seen", "passed", "rejected", "reasons")] == [9, 6, 3, {"defect": 3}]
    assert [(lane["lane"], lane["passed"]) for lane in summary["lanes"]] == [(0, 3), (1, 3)]
    assert (summary["unseen"]["mm"], summary["latency_ms"]["p99"], summary["plc"]["difference"]) == (
        10,
        40,
        0,
    )
    assert [change["action"] for change in summary["changes"]] == ["batch_started"]
    assert (len(summary["seal"]), report_on(tmp_path, "B")["seal"]) == (64, None)


@pytest.mark.parametrize(
    ("entries", "taken", "difference"),
    [
        ([judged(), UNCONFIRMED, UNCONFIRMED, counted(1)], 0, 0),
        ([judged(), UNCONFIRMED, UNCONFIRMED, counted(1, dropped=1)], 1, 0),
        ([judged(), UNCONFIRMED, counted(3)], None, 2),
        ([judged(), judged(), counted(1)], None, -1),
        ([judged(), UNCONFIRMED, Event(START, "plc_unheard"), counted(2)], None, 1),
        ([judged(), UNCONFIRMED, Event(START, "plc_restarted"), counted(2)], None, 1),
    ],
)
def test_unconfirmed_passes_are_settled_only_where_the_plcs_counts_allow(
    tmp_path, entries, taken, difference
):
    plc = report_on(written(tmp_path, batch_of("A", *entries)))["plc"]
    assert (plc["unconfirmed_taken"], plc["difference"]) == (taken, difference)


@pytest.mark.parametrize("has_stopped", [True, False])
def test_a_batch_carries_on_through_a_restart_and_only_a_crash_is_a_gap(tmp_path, has_stopped):
    start, *_, end = batch_of("A")
    written(tmp_path, [start, judged(), counted(1, is_stopping=has_stopped)])
    summary = report_on(written(tmp_path, [Event(START + 5, "any"), judged(), counted(1), end], "second"))
    gap = {"from": "2027-01-15T08:00:02.000Z", "to": "2027-01-15T08:00:05.000Z", "passes_kept": False}
    assert (summary["passed"], summary["gaps"]) == (2, [] if has_stopped else [gap])


def test_a_challenge_is_apart_from_the_product(tmp_path):
    fates = [("defect", 3.0), ("too_small", None), ("challenge", 0.9), ("cut_off", None)]
    fates.append(("wrong_colour", 0.4))
    tablets = [judged("reject", reason, score=score, challenge=1) for reason, score in fates]
    summary = report_on(written(tmp_path, batch_of("A", judged(), *tablets)))
    assert (summary["seen"], summary["yield"], summary["rows_in_doubt"]) == (1, 1, 0)
    assert [one["result"] for one in summary["challenges"][0]["tablets"]] == [
        "caught",
        "caught",
        "missed",
        "unjudged",
        "caught",
    ]


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=SUM(A1)", "'=SUM(A1)"), ("007", "'007"), ('Ü,"x"<b>', 'Ü,"x"<b>')],
)
def test_typed_text_stays_text(tmp_path, name, cell):
    written(tmp_path, batch_of(name, judged(), counted(1)))
    files = "--html", tmp_path / "r.html", "--csv", tmp_path / "r.csv"
    assert report_of("report", name, "--records", tmp_path, *files)["batch"] == name
    [row] = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    assert (row["batch"], row["recipe"], row["time"], row["score"]) == (
        cell,
        "'123e45678901",
        "2027-01-15T08:00:01.000Z",
        "0.5",
    )
    assert "<b>" not in (tmp_path / "r.html").read_text()


def test_rows_that_differ_from_their_counts_are_in_doubt(tmp_path):
    with closing(sqlite3.connect(written(tmp_path, USUAL) / DATABASE)) as database, database:
        database.execute("UPDATE tablets SET reason = 'late' WHERE reason = 'defect'")
    assert report_on(tmp_path)["rows_in_doubt"] == 3


def test_a_mistyped_batch_gets_a_guess(tmp_path):
    written(tmp_path, batch_of("26-0412"))
    assert "Did you mean 26-0412?" in refusal_of("report", "26-412", "--records", tmp_path)
    assert "is a folder" in refusal_of("report", "26-0412", "--records", tmp_path, "--html", ".")

"""What QA reads before it releases a batch."""

import csv
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from pillgate.core.errors import BadInput
from pillgate.records import audit
from pillgate.records.database import DATABASE, reading
from pillgate.records.documents.charts import Chart, ChartPoint
from pillgate.records.documents.html import as_html
from pillgate.records.documents.model import Facts, Grid, Notice, Printout
from pillgate.records.documents.pdf import as_pdf
from pillgate.records.entries import Change, Event, ViewRow
from pillgate.records.marks import MARKED
from pillgate.records.pictures import HEAT_MAP, PICTURE, picture_path
from pillgate.records.report.summary import report
from tests.records.kit import SETUP, START, answer_of, batch_of, counted, json_of, tablet, written

DIGEST = SETUP.recipe.ljust(64, "0")
STATION = {
    "name": "line-2",
    "software": "0.2.0",
    "recipe": {
        "id": SETUP.recipe,
        "digest": DIGEST,
        "name": "aspirin",
        "version": 3,
        "author": "technician1",
    },
    "cameras": [
        {"calibration": {"id": SETUP.calibration, "version": 7}, "limits": {"length_mm": [11.5, 12.5]}}
    ],
    "limits": {"yield_percent": [50, None], "critical_percent": [None, 20]},
    "severities": {"kinds": {"chip": "major", "scratch": "minor", "spot": "critical"}},
}
DEFECTIVE = [
    tablet("defect", score=2.0, defects=[("scratch", 1.4), ("spot", 0.2)]),
    tablet("defect", score=1.5, defects=[("scratch", 0.6)]),
    tablet("defect", score=3.0, defects=[("chip", 0.8)]),
]
DOUBTFUL = tablet(score=0.95, second=0.7, defects=[("spot", 0.1)])
MARK = {"label": "defective", "picture": "0" * 64, "tablet": 4}


def signed(subject, name, digest, meaning, at=0):
    new = {
        "subject": subject,
        "name": name,
        "hash": digest,
        "meaning": meaning,
        "full_name": "QA 1",
        "role": "qa",
    }
    return Change(START + at, "qa1", audit.SIGNED, None, new)


def challenge(number, end, *tablets, fed=None):
    results = [one.row.reason for one in tablets]
    caught, missed = results.count("defect"), results.count("challenge")
    counts = {"fed": fed, "caught": caught, "missed": missed, "unjudged": len(results) - caught - missed}
    return [
        Change(START, "operator1", audit.CHALLENGE_STARTED, None, number),
        *(replace(one, row=one.row._replace(challenge=number)) for one in tablets),
        Change(START, "operator1", end, number, counts),
    ]


def sound_batch(folder, *more, after=()):
    described = Change(
        START, "operator1", audit.DESCRIBED, "A", {"product": "Aspirin", "lot": "L7", "order": "O9"}
    )
    tablets = [*DEFECTIVE, DOUBTFUL, *[tablet()] * 5]
    batch = batch_of("A", described, Event(START, "station", STATION), *tablets, counted(6), *more)
    return written(folder, [signed("recipe", "aspirin", DIGEST, "approved"), *batch, *after])


def report_on(folder):
    with reading(folder) as database:
        return report(database, "A", verifies=True)


def failed(summary):
    return [check["name"] for check in summary["checks"] if check["result"] == "fail"]


def text_of(pdf):
    with closing(pypdfium2.PdfDocument(pdf)) as document:
        return "\n".join(page.get_textpage().get_text_range() for page in document)


def test_a_sound_batch_passes_and_names_what_judged_it(tmp_path):
    summary = json_of("report", "A", "--records", sound_batch(tmp_path))
    assert (summary["result"], summary["verification"]) == ("pass", {"tablets": 9, "faults": []})
    assert [summary[key] for key in ("product", "lot", "order", "software")] == [
        "Aspirin",
        "L7",
        "O9",
        "0.2.0",
    ]
    assert (summary["recipe"]["version"], summary["recipe"]["approval"]["account"]) == (3, "qa1")
    assert json_of("report", "A", "--records", tmp_path, "--no-verify")["result"] == "unverified"


def test_a_tablet_counts_under_its_gravest_defect_and_a_doubtful_pass_under_none(tmp_path):
    defects = report_on(sound_batch(tmp_path))["defects"]
    assert defects["by_severity"] == {"critical": 1, "major": 1, "minor": 1}
    assert [
        (one["kind"], one["tablets"], one["also_on"], one["largest_mm"]) for one in defects["by_kind"]
    ] == [
        ("spot", 0, 1, 0.2),
        ("chip", 1, 0, 0.8),
        ("scratch", 2, 0, 1.4),
    ]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([tablet(length_mm=12.5), counted(1)], []),
        ([tablet(length_mm=12.501), counted(1)], ["Limits"]),
        ([tablet(length_mm=None), counted(1)], ["Limits"]),
        ([tablet(score=1.01), counted(1)], ["Limits"]),
        ([tablet("late")] * 3, []),
        ([tablet("late")] * 4, ["Limits"]),
        ([tablet("defect", defects=[("ungraded", 0.1)])] * 2, ["Limits"]),
        ([counted(1)], ["PLC's count"]),
        ([Event(START, "gap", {"since": START, "passes_kept": True})], []),
        ([Event(START, "gap", {"since": START})], ["Records"]),
        ([Event(START, "alarm_raised", {"alarm": "reject_not_confirmed"})], ["Gates"]),
        (
            challenge(1, audit.CHALLENGE_ENDED, tablet("defect", score=2.0), tablet("challenge")),
            ["Challenges"],
        ),
        (challenge(1, audit.CHALLENGE_ENDED, tablet("defect", score=2.0), fed=2), ["Challenges"]),
        (
            challenge(1, audit.CHALLENGE_FAILED, tablet("touching", score=None))
            + challenge(2, audit.CHALLENGE_ENDED, tablet("defect", score=2.0), fed=1),
            [],
        ),
        ([Change(START, "technician1", MARKED, None, MARK)], ["Marked tablets"]),
        ([Change(START, "technician1", MARKED, None, MARK | {"tablet": 1})], []),
    ],
)
def test_each_check_fails_for_its_own_cause(tmp_path, more, expected):
    summary = report_on(sound_batch(tmp_path, *more))
    assert (failed(summary), summary["result"]) == (expected, "fail" if expected else "pass")


def test_what_is_signed_later_shows(tmp_path):
    seal = report_on(sound_batch(tmp_path / "plain"))["seal"]
    released = sound_batch(tmp_path / "released", after=[signed("batch", "A", seal, "released", 20)])
    assert "QA 1 released the batch" in answer_of("report", "A", "--records", released).stdout
    other = sound_batch(tmp_path / "other", after=[signed("batch", "A", "0" * 64, "released", 20)])
    assert "Seal. Nobody has signed" in answer_of("report", "A", "--records", other).stdout
    withdrawn = sound_batch(
        tmp_path / "withdrawn", after=[signed("recipe", "aspirin", DIGEST, "withdrawn", 20)]
    )
    assert failed(report_on(withdrawn)) == ["Recipe's approval"]


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE views SET length_mm = 12.2 WHERE tablet = 5",
        "UPDATE events SET detail = json_set(detail, '$.cameras[0].limits.length_mm[1]', 99)",
        "UPDATE audit SET new = json_set(new, '$.lot', 'L8') WHERE action = 'batch_described'",
    ],
)
def test_a_report_on_altered_records_says_so(tmp_path, script):
    with closing(sqlite3.connect(sound_batch(tmp_path) / DATABASE)) as database, database:
        database.execute(script)
    assert failed(report_on(tmp_path)) == ["Seal"]


def test_rows_verify_however_their_numbers_and_kinds_are_spelt(tmp_path):
    odd = replace(tablet(score=1e-05), views=(ViewRow(0, None, 1e22, np.inf),))
    written(tmp_path, batch_of("A", odd, tablet("defect", defects=[("裂纹", 1e-7), ("face", 0.1)])))
    assert report_on(tmp_path)["verification"]["faults"] == []
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database, database:
        database.execute("UPDATE defects SET kind = x'face' WHERE kind = 'face'")
    with reading(tmp_path) as database:
        assert "tablet 2 was altered" in audit.verify(database).faults[0]


def test_the_page_and_the_pdf_hold_the_same_report_with_its_pictures(tmp_path):
    records = sound_batch(tmp_path / "records")
    picture_path(records, 1).parent.mkdir(parents=True)
    for number, kind in ((1, PICTURE), (1, HEAT_MAP), (3, PICTURE)):
        Image.new("RGB", (60, 30 + number)).save(picture_path(records, number, kind))
    picture_path(records, 2).write_bytes(b"damaged")
    page, pdf = tmp_path / "A.html", tmp_path / "A.pdf"
    seal = json_of("report", "A", "--records", records, "--html", page, "--pdf", pdf)["seal"]
    for text in (page.read_text(), text_of(pdf)):
        for words in (seal, "No check fails", "L7", "version 3", "11.5 to 12.5", "chip 0.80 mm", "Yield, %"):
            assert words in text
    assert (page.read_text().count("<img"), pdf.read_bytes().count(b"/DCTDecode")) == (2, 2)
    with pytest.raises(BadInput, match="its own file"):
        answer_of("report", "A", "--records", records, "--html", pdf, "--pdf", pdf)


def test_an_older_pillgates_archive_is_printed_with_what_its_trail_says(tmp_path):
    archive = Path(__file__).parents[1] / "formats/1/archive"
    with reading(archive) as database:
        name = audit.stored_batch(database, None).name
    summary = json_of("report", name, "--records", archive, "--pdf", tmp_path / "old.pdf")
    assert summary["software"] and summary["recipe"]["id"] == summary["setups"][0]["recipe"]
    assert (summary["verification"]["faults"], summary["station"]["name"]) == ([], None)
    assert "not recorded" in text_of(tmp_path / "old.pdf")


def test_the_csv_has_each_tablets_measurements_and_a_rejects_worst_defect(tmp_path):
    sound_batch(tmp_path, tablet("defect", defects=[("=1+1", 0.3)]))
    answer_of("report", "A", "--records", tmp_path, "--csv", tmp_path / "A.csv")
    rows = list(csv.DictReader((tmp_path / "A.csv").read_text("utf-8-sig").splitlines()))
    assert [list(rows[at].values())[-5:] for at in (0, 3, -1)] == [
        ["12.0", "6.0", "1.5", "scratch", "1.4"],
        ["12.0", "6.0", "1.5", "", ""],
        ["12.0", "6.0", "1.5", "'=1+1", "0.3"],
    ]


def test_names_stay_text_in_any_script():
    markup = '#read("printout.json") *b* <img src=x>'
    names = ["Аспирин", "Ασπιρίνη", markup]
    blocks = [
        Facts([("Product", name) for name in [*names, "阿司匹林"]]),
        Grid([markup], [["\U00040000 \udce9\u202e"]]),  # no font has the first
        Notice(markup),
        Chart(markup, [ChartPoint(markup, 1)]),
    ]
    printout = Printout(markup, markup, blocks, markup)
    text, page = text_of(as_pdf(printout)), as_html(printout).decode()
    assert [name for name in names if name not in text] == []
    assert "阿司匹林" in text or "[U+963F][U+53F8][U+5339][U+6797]" in text  # by the fonts of this PC
    assert "[U+40000] [U+DCE9][U+202E]" in text
    assert "<img" not in page and "阿司匹林" in page

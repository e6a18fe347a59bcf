"""The records of several cameras keep each view apart, and say which decided a tablet."""

import csv
import hashlib
from io import StringIO

import pytest

from pillgate.core.errors import BadInput
from pillgate.core.marks import Label
from pillgate.records import audit
from pillgate.records.archive import copy_batch, lacking_in
from pillgate.records.database import reading
from pillgate.records.documents.html import as_html
from pillgate.records.entries import Change, ViewRow, worst_first
from pillgate.records.kept import calibration_in, keep
from pillgate.records.marks import marking, pictures_ever_marked, read_mark_picture, standing_marks
from pillgate.records.pictures import PICTURE, ImageStore, picture_path
from pillgate.records.queries.rejects import RejectFilter, find_rejects, find_tablet
from pillgate.records.queries.views import saved_views
from pillgate.records.report.printout import batch_printout
from pillgate.records.report.rows import write_csv
from pillgate.records.report.summary import report
from tests.records.kit import START, batch_of, written
from tests.records.two_cameras import CAMERAS, SIDE, TOP, seen, station, two_camera_batch, view


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """After batch A, the cameras swap places."""
    swapped = seen("defect", view(0, 2.0), view(1), calibration="beef00000000+cafe00000000")
    later = batch_of("B", station(*reversed(CAMERAS)), swapped)
    with reading(two_camera_batch(tmp_path_factory.mktemp("records"), *later)) as database:
        yield database


@pytest.mark.parametrize(
    ("reason", "loser", "decider"),
    [
        ("too_small", ViewRow(0, "defect", 9.0), ViewRow(1, "too_small", 0.5)),
        ("defect", ViewRow(0, "defect", 3.0, 1.5), ViewRow(1, "defect", 2.0)),
        ("late", ViewRow(0, "good", 0.9), ViewRow(1)),
        ("good", ViewRow(0, "good", 0.5), ViewRow(1, "good", 0.6)),
    ],
)
def test_the_view_that_decided_comes_first(reason, loser, decider):
    assert worst_first(reason, [loser, decider]) == worst_first(reason, [decider, loser]) == [decider, loser]


def test_a_tablet_has_the_figures_and_the_picture_of_the_view_that_decided_it(database):
    both = find_tablet(database, 4)
    assert [(one.camera, one.score) for one in both.views] == [("edge", 2.5), ("top", 1.5)]
    assert (both.camera, both.width_mm, both.mm_per_px) == ("edge", 3.0, 0.04)
    assert [one["kind"] for one in both.defects] == ["chip", "spot"]
    assert both.picture == str(picture_path(database.folder, 4, PICTURE, SIDE))
    extra = find_tablet(database, 6)
    assert (extra.camera, extra.missed_by, bool(extra.picture)) == ("edge", ["top"], True)


def test_the_browser_finds_what_one_camera_objected_to_wherever_that_camera_stood(database):
    def due_to(camera):
        return [one.tablet for one in find_rejects(database, RejectFilter(camera=camera)).tablets]

    assert (due_to("top"), due_to("edge")) == ([4, 2], [8, 5, 4, 3])
    with pytest.raises(BadInput, match="Choose from: top, edge"):
        due_to("bottom")


def test_the_report_never_mixes_two_cameras_in_a_limit_or_a_trend(database):
    summary = report(database, "A", verifies=True)
    widths = [one for one in summary["limits"] if one["name"] == "width_mm"]
    assert [(one["quantity"], one["mean"], one["result"]) for one in widths] == [
        ("Width (top)", 6.0, "pass"),
        ("Thickness (edge)", 3.0, "pass"),
    ]
    [point] = summary["trends"]["points"]
    assert [one["width_mm"]["mean"] for one in point["cameras"]] == [6.0, 3.0]
    assert summary["result"] == "pass"
    page = as_html(batch_printout(database, summary)).decode()
    for words in "Calibration of edge", "Thickness (edge), mm: mean", "Camera edge: chip", "Missing view: a":
        assert words in page


def test_the_report_counts_a_tablet_once_and_its_defects_by_camera(database):
    summary = report(database, "A")
    assert summary["rejects_by_camera"] == [
        {"camera": "top", "defective": 2, "decided": 1, "missed": 0},
        {"camera": "edge", "defective": 2, "decided": 2, "missed": 1},
    ]
    assert summary["defects"]["by_severity"] == {"critical": 3, "major": 0, "minor": 1}
    assert {one["kind"]: (one["tablets"], one["by_camera"]) for one in summary["defects"]["by_kind"]} == {
        "spot": (1, {"top": 2, "edge": 0}),
        "chip": (2, {"top": 0, "edge": 2}),
        "wrong_faces": (1, {"top": 0, "edge": 0}),
    }


def test_the_csv_has_one_line_a_tablet_with_each_view_beside_it(database):
    write_csv(database, audit.stored_batch(database, "A"), file := StringIO())
    columns = "camera", "width_mm", "defect_kind", "top.score", "edge.reason"
    rows = [tuple(row[one] for one in columns) for row in csv.DictReader(file.getvalue().splitlines())]
    assert rows[1:6] == [
        ("top", "6.0", "spot", "2.0", "good"),
        ("edge", "3.0", "chip", "0.5", "defect"),
        ("edge", "3.0", "chip", "1.5", "defect"),
        ("top", "6.0", "", "0.5", ""),
        ("edge", "3.0", "", "", "good"),
    ]
    assert len(rows) == 7


def test_each_saved_view_has_its_own_verdict_and_scale(database):
    assert [(one.camera, one.reason, one.score, one.mm_per_px) for one in saved_views(database, 3, 3)] == [
        ("edge", "defect", 3.0, 0.04),
        ("top", "good", 0.5, 0.06),
    ]


def test_a_defective_mark_speaks_of_one_view_and_a_good_one_of_all(tmp_path):
    records = two_camera_batch(tmp_path)
    pictures = {
        name: picture_path(records, 3, PICTURE, at).read_bytes() for at, name in enumerate(["top", "edge"])
    }
    for run, (label, camera, expected) in enumerate(
        [("defective", None, ["edge"]), ("defective", "top", ["top"]), ("good", None, ["top", "edge"])]
    ):
        with reading(records) as database:
            change = marking(database, records, 3, Label(label), camera=camera)
        written(records, [Change(START, "technician", *change)], run=str(run))
        ImageStore(records, 1).forget(3, 3)  # the first mark has kept them all
        with reading(records) as database:
            views = standing_marks(database)[3].per_view
            assert len(pictures_ever_marked(database)) == 2
        assert [(one.camera, read_mark_picture(records, one)) for one in views] == [
            (name, pictures[name]) for name in expected
        ]


@pytest.mark.parametrize(
    ("tablet", "label", "camera", "cause"),
    [
        (5, "defective", "edge", "It has one from: top"),
        (2, "good", "top", "good in every view"),
        (7, "defective", None, "their faces"),
    ],
)
def test_a_mark_that_would_teach_the_wrong_view_is_refused(database, tablet, label, camera, cause):
    with pytest.raises(BadInput, match=cause):
        marking(database, database.folder, tablet, Label(label), camera=camera)


def test_an_archive_holds_every_calibration_and_every_view_s_picture(tmp_path):
    records, archive, files = tmp_path / "records", tmp_path / "archive", [b"[1]", b"[2]"]
    ids = [hashlib.sha256(one).hexdigest()[:12] for one in files]
    cameras = [(name, sees, one, *rest) for (name, sees, _, *rest), one in zip(CAMERAS, ids, strict=True)]
    written(
        records,
        batch_of("A", station(*cameras), seen("good", view(TOP), view(SIDE), calibration="+".join(ids))),
    )
    for camera, content in enumerate(files):
        keep(records, content)
        ImageStore(records, 1).keep(1, PICTURE, content, camera)
    copy_batch(records, "A", archive)
    assert [calibration_in(archive, one).read_bytes() for one in ids] == files
    picture_path(archive, 1, PICTURE, SIDE).write_bytes(b"another")
    with reading(archive) as database:
        assert not [one for one in lacking_in(database) if "calibration" in one]
        assert audit.verify(database).faults == [
            "The archive has 1 changed picture, beginning with pictures/0/1.camera1.png."
        ]

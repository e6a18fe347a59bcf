import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pillgate.core.verdicts import Reason
from pillgate.records.audit import verify
from pillgate.records.database import DATABASE, open_for_writing, reading
from pillgate.records.entries import Change, DefectRow, ViewRow
from pillgate.records.writer import write
from tests.kit import pillgate, refusal_of, report_of
from tests.records.kit import START, USUAL, judged, written


def verified(folder, known_hash=None):
    with reading(folder) as database:
        return verify(database, known_hash)


def edit(folder, script):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript(script)


def test_untouched_records_verify_and_say_who_changed_what(tmp_path):
    assert report_of("audit", "verify", "--records", written(tmp_path, USUAL))["tablets"] == 11
    first = report_of("audit", "list", "--records", tmp_path)["entries"][0]
    assert (first["who"], first["old"], first["new"], first["why"]) == (
        "technician",
        {"recipe.id": "a"},
        {"recipe.id": "b"},
        "next order",
    )


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("UPDATE audit SET why = 'no reason' WHERE id = 1", "Audit entry 1 was altered"),
        ("UPDATE audit SET who = x'00' WHERE id = 1", "Audit entry 1 was altered"),
        ("DELETE FROM audit WHERE id = 2", "Audit entry 2 was removed"),
        ("DELETE FROM audit WHERE id > 4", "ends wrongly"),
        ("UPDATE tablets SET verdict = 'pass' WHERE id = 3", "Batch A: tablet 3 was altered"),
        ("UPDATE tablets SET score = 0.500001 WHERE id = 11", "Batch B: tablet 11 was altered"),
        ("DELETE FROM tablets WHERE id = 4", "Batch A: tablet 4 was removed"),
        ("DELETE FROM tablets WHERE id = 9", "Batch A: tablet 9 was removed"),
        ("UPDATE setups SET recipe = 'another'", "tablet 1 was altered"),
        ("UPDATE views SET reason = 'good' WHERE tablet = 3", "Batch A: tablet 3 was altered"),
        ("UPDATE views SET length_mm = 12 WHERE tablet = 11", "Batch B: tablet 11 was altered"),
        ("UPDATE views SET camera = 2 WHERE camera = 1", "Batch A: tablet 3 was altered"),
        ("UPDATE views SET width_mm = x'00' WHERE tablet = 2", "Batch A: tablet 2 was altered"),
        ("DELETE FROM views WHERE tablet = 10", "Batch B: tablet 10 was altered"),
        ("INSERT INTO views (tablet, camera) VALUES (4, 1)", "Batch A: tablet 4 was altered"),
        ("INSERT INTO views (tablet, camera) VALUES (12, 0)", "views that belong to no tablet"),
        ("INSERT INTO views (tablet, camera) VALUES (9.5, 0)", "views that belong to no tablet"),
        ("UPDATE defects SET x_px = 41 WHERE tablet = 6", "Batch A: tablet 6 was altered"),
        ("UPDATE defects SET rank = 3 WHERE rank = 1", "Batch A: tablet 3 was altered"),
        ("DELETE FROM defects WHERE tablet = 9 AND rank = 2", "Batch A: tablet 9 was altered"),
        ("INSERT INTO defects (tablet, camera, rank) VALUES (1, 5, 1)", "Batch A: tablet 1 was altered"),
        ("INSERT INTO defects (tablet, camera, rank) VALUES ('x', 0, 1)", "defects that belong to no tablet"),
        ("DELETE FROM events", "an event was altered, added or removed"),
        ("UPDATE batches SET plc_counts = '{}' WHERE name = 'A'", "Batch A differs from its seal"),
        ("UPDATE batches SET ended = NULL WHERE name = 'A'", "Batch A differs from its seal"),
        ("UPDATE batches SET counts = '{' WHERE name = 'A'", "The table of batches was altered"),
        ("UPDATE batches SET counts = '{\"good\": 9}' WHERE name = 'B'", "Batch B: its counts were altered"),
        ("UPDATE batches SET started_by = 'another' WHERE name = 'B'", "Batch B is not as it was started"),
        ("UPDATE tablets SET reason = CAST(x'ff' AS TEXT) WHERE id = 2", "tablet 2 was altered"),
        ("DELETE FROM batches WHERE name = 'A'", "Batch A was removed"),
        ("DELETE FROM batches WHERE name = 'B'", "belong to no batch"),
    ],
)
def test_an_altered_or_removed_row_is_found(tmp_path, script, fault):
    edit(written(tmp_path, USUAL), script)
    assert fault in " ".join(verified(tmp_path).faults)


def test_entries_cut_from_the_end_leave_a_hole_when_more_are_written(tmp_path):
    edit(written(tmp_path, USUAL), "DELETE FROM audit WHERE id = 6")
    result = pillgate("audit", "verify", "--records", written(tmp_path, [Change(START, "a", "b")], "second"))
    assert (result.returncode, "Audit entry 6 was removed" in result.stderr) == (1, True)


def test_a_trail_written_anew_is_found_only_by_a_hash_kept_elsewhere(tmp_path):
    head = verified(written(tmp_path / "true", USUAL)).head
    forged = written(
        tmp_path / "forged", [entry for entry in USUAL if entry != judged("reject", "defect", score=2.0)]
    )
    assert not verified(forged).faults
    assert "written anew" in verified(forged, head[:16]).faults[0]
    assert not verified(written(tmp_path / "true", [Change(START, "a", "b")], "second"), head).faults


def test_records_that_pose_as_an_archive_do_not_prove_another_batchs_seal(tmp_path):
    seal = report_of("report", "A", "--records", written(tmp_path, USUAL))["seal"]
    edit(tmp_path, """DELETE FROM tablets WHERE id <= 9; INSERT INTO state VALUES ('archive_of', '"B"')""")
    assert "claim to be an archive" in verified(tmp_path, seal).faults[0]


def test_a_bundle_that_is_sent_again_is_written_once(tmp_path):
    for first, last in ((0, 5), (0, 9), (9, len(USUAL)), (9, 12)):
        written(tmp_path / "again", USUAL[first:last], first=first)
    assert verified(tmp_path / "again") == verified(written(tmp_path / "once", USUAL))


def test_a_bundle_that_fails_leaves_nothing(tmp_path):
    before = verified(written(tmp_path, USUAL))
    with closing(open_for_writing(tmp_path)) as database:
        database.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError, match="full"):
            write(database, "first", len(USUAL), [judged()] * 500)
    assert verified(tmp_path) == before


def test_views_verify_in_whatever_order_and_form_their_numbers_come(tmp_path):
    defect = DefectRow(None, math.nan, 12, np.float32(0.1), -0.0)
    views = ViewRow(1, Reason.DEFECT, 2, math.inf, defects=(defect,)), ViewRow(0)
    assert verified(written(tmp_path, [replace(judged(), views=views)])).faults == []
    with reading(tmp_path) as database:
        [row] = database.execute("SELECT * FROM defects")
    assert row == (1, 1, 1, None, None, 12, pytest.approx(0.1), 0)


def test_what_is_not_records_of_this_version_is_refused(tmp_path):
    assert "holds no records" in refusal_of("audit", "verify", "--records", tmp_path)
    edit(written(tmp_path, USUAL), "PRAGMA user_version = 99")
    assert "Upgrade pillgate" in refusal_of("report", "A", "--records", tmp_path)
    (tmp_path / DATABASE).write_text("no database" * 100)
    assert "restore a backup" in refusal_of("batch", "list", "--records", tmp_path)

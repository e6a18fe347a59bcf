"""Copies and archives: only a whole one verifies, and neither reading nor an export changes records."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.records.archive import check_outside_records, copy_batch
from pillgate.records.audit import verify
from pillgate.records.database import DATABASE, open_for_writing, reading
from pillgate.records.pictures import picture_path
from pillgate.records.store import COMMITS_PER_CHECKPOINT
from pillgate.records.writer import write
from tests.daemon.recording import recording
from tests.kit import pillgate, refusal_of, report_of
from tests.records.kit import USUAL, judged, written

LOG, INDEX = f"{DATABASE}-wal", f"{DATABASE}-shm"


def verified(folder):
    with reading(folder) as database:
        return verify(database)


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def copied(records, copy, *names):
    """By another process: closing a file drops this one's locks on it."""
    copy.mkdir()
    subprocess.run(["cp", *(records / name for name in names), copy], check=True)
    return copy


@pytest.fixture
def records(tmp_path):
    folder = written(tmp_path / "records", USUAL)
    picture_path(folder, 1).parent.mkdir(parents=True)
    for tablet in (3, 6, 9):
        picture_path(folder, tablet).write_bytes(b"picture %d" % tablet)
    return folder


@pytest.mark.parametrize(
    "script", ["", "CREATE TABLE notes (text)", "CREATE TABLE audit (id); PRAGMA user_version = 1"]
)
def test_an_empty_or_foreign_file_is_refused_and_left_as_it_was(tmp_path, script):
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database:
        database.executescript(script)
    before = contents(tmp_path)
    assert "restore a backup" in refusal_of("audit", "verify", "--records", tmp_path)
    with pytest.raises(BadInput, match="restore a backup"):
        open_for_writing(tmp_path)
    assert contents(tmp_path) == before


def test_tables_with_nothing_in_them_do_not_verify(tmp_path):
    open_for_writing(tmp_path).close()
    assert "empty" in verified(tmp_path).faults[0]


def test_a_log_whose_database_is_gone_is_not_written_over(tmp_path):
    (tmp_path / LOG).write_bytes(b"rows")
    with pytest.raises(BadInput, match="its log is still there"):
        open_for_writing(tmp_path)


@pytest.mark.parametrize("names", [[DATABASE], [DATABASE, LOG], [DATABASE, LOG, INDEX]])
def test_reading_a_copy_gives_its_rows_and_changes_nothing(records, tmp_path, names):
    with closing(open_for_writing(records)) as database:
        write(database, "second", 0, [judged()])
        copy = copied(records, tmp_path / "copy", *names)
    before = contents(copy), copy.stat().st_mtime_ns
    assert verified(copy).tablets == 11 + (LOG in names)
    assert (contents(copy), copy.stat().st_mtime_ns) == before


def test_a_reader_is_told_if_a_daemon_starts_and_writes_under_it(records):
    os.utime(records / DATABASE, (0, 0))
    with pytest.raises(CheckFailed, match="changed while it was read"), reading(records):
        written(records, [judged()], "second")


def test_the_one_file_is_whole_after_a_stop_and_says_that_it_is_not_before(tmp_path, monkeypatch):
    records = tmp_path / "records"
    monkeypatch.setattr("pillgate.daemon.ipc.recorder_client.FLUSH_S", 0)
    with recording(records) as run:
        run.write(*USUAL)
        early = copied(records, tmp_path / "early", DATABASE)
        for _ in range(COMMITS_PER_CHECKPOINT + 5):
            run.write(judged())
        late = copied(records, tmp_path / "late", DATABASE)
        with_log = copied(records, tmp_path / "with log", DATABASE, LOG)
        assert verified(records).faults == []
    assert sorted(path.name for path in records.iterdir()) == [DATABASE, "reserve"]
    for whole in (records, with_log):
        assert (verified(whole).faults, verified(whole).tablets) == ([], 11 + COMMITS_PER_CHECKPOINT + 5)
    assert verified(late).tablets > 11
    for partial in (early, late):
        assert "without its log" in verified(partial).faults[0]
    assert "without its log" in pillgate("report", "A", "--records", late).stderr


def test_no_output_goes_over_records(records, tmp_path):
    other = written(tmp_path / "other", USUAL)
    (tmp_path / "link.csv").symlink_to(records / DATABASE)
    (tmp_path / "to the log.csv").symlink_to(records / LOG)
    (tmp_path / "hard.csv").hardlink_to(records / DATABASE)
    (tmp_path / "folder").symlink_to(records / "pictures")
    links = [tmp_path / name for name in ("link.csv", "to the log.csv", "hard.csv", "folder/0/3.png")]
    for output in (*links, records / LOG, records / "reserve", picture_path(records, 3), other / DATABASE):
        with pytest.raises(BadInput, match="over records"):
            check_outside_records(output)
    with pytest.raises(BadInput, match="over records"):
        copy_batch(records, "A", records / "pictures" / "1")
    check_outside_records(records / "A.csv")


def test_report_leaves_the_records_whatever_its_outputs_are(records, tmp_path):
    (tmp_path / "hard.csv").hardlink_to(picture_path(records, 3))
    before = contents(records)
    for option in ("--csv", "--html"):
        assert "over records" in refusal_of("report", "A", "--records", records, option, records / DATABASE)
    report_of("report", "A", "--records", records, "--csv", tmp_path / "hard.csv")
    assert contents(records) == before


KILLED = """
import os, signal, sys
from pathlib import Path
from pillgate.records.archive import copy_batch

def kill_at(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at)
copy_batch(Path(sys.argv[1]), "A", Path(sys.argv[2]))
"""


@pytest.mark.parametrize("last_name", ["6.png", "archive"])
def test_a_killed_archiving_leaves_no_records_and_can_be_run_again(records, tmp_path, last_name):
    archive = tmp_path / "qa" / "archive"
    killed = subprocess.run([sys.executable, "-c", KILLED, records, archive, last_name], check=False)
    assert killed.returncode == -signal.SIGKILL
    [left] = archive.parent.iterdir()
    with pytest.raises(BadInput, match="holds no records"):
        verified(left)
    copy_batch(records, "A", archive)
    assert (list(archive.parent.iterdir()), verified(archive).pictures) == ([archive], 3)


def test_an_archive_names_the_pictures_that_were_lost_changed_or_added(records, tmp_path):
    copy_batch(records, "A", archive := tmp_path / "archive")
    assert verified(archive).faults == []
    picture_path(archive, 3).rename(picture_path(archive, 4))
    picture_path(archive, 6).write_bytes(b"another")
    assert verified(archive).faults == [
        "The archive has 1 lost picture, beginning with pictures/0/3.png.",
        "The archive has 1 changed picture, beginning with pictures/0/6.png.",
        "The archive has 1 added picture, beginning with pictures/0/4.png.",
    ]
    shutil.rmtree(archive / "pictures")
    assert "3 lost pictures" in verified(archive).faults[0]


def test_an_archive_with_no_list_of_pictures_verifies_and_says_what_it_left_out(records, tmp_path):
    copy_batch(records, "A", archive := tmp_path / "archive")
    with closing(sqlite3.connect(archive / DATABASE)) as database, database:
        database.execute("DELETE FROM state WHERE key = 'archive_pictures'")
    result = pillgate("audit", "verify", "--records", archive)
    assert (result.returncode, "pictures were not checked" in result.stdout) == (0, True)

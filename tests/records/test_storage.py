"""Pictures within their quota, and archives."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from pillgate.core.errors import BadInput, CheckFailed
from pillgate.records.archive import copy_batch
from pillgate.records.audit import ARCHIVED, verify
from pillgate.records.database import DATABASE, reading
from pillgate.records.entries import Change
from pillgate.records.pictures import PICTURE, ImageStore, picture_path, pictures_of
from pillgate.records.report.summary import report
from tests.records.kit import START, USUAL, written


def kept(folder):
    return [tablet for tablet, _ in pictures_of(folder, 1, 30_000)]


@pytest.fixture
def disk(monkeypatch):
    disk = SimpleNamespace(total=1e12, free=1e11)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    return disk


def test_the_oldest_pictures_go_at_the_quota_across_restarts(tmp_path, disk):
    for tablet in (9, 10, 9_999, 10_000, 20_000):
        ImageStore(tmp_path, quota_mb=0.003).keep(tablet, PICTURE, bytes(1000))
    assert kept(tmp_path) == [9_999, 10_000, 20_000]


def test_pictures_give_way_to_rows_on_a_full_disk(tmp_path, disk):
    image_store = ImageStore(tmp_path, quota_mb=100)
    image_store.keep(1, PICTURE, bytes(1000))
    disk.free = 1e6
    with pytest.raises(BadInput, match="no room"):
        image_store.keep(2, PICTURE, bytes(1000))
    assert (kept(tmp_path), image_store.given_up) == ([], 1)


def test_pictures_beyond_the_last_row_are_set_aside(tmp_path, disk):
    image_store = ImageStore(tmp_path, quota_mb=1)
    for tablet in (1, 2, 3):
        image_store.keep(tablet, PICTURE, b"picture")
    image_store.set_aside(last=1)
    assert (kept(tmp_path), len(list(tmp_path.glob("pictures-without-rows-*/*")))) == ([1], 2)


def test_an_archive_verifies_and_reports_by_itself_and_the_records_still_verify(tmp_path, disk):
    records, archive = written(tmp_path / "records", USUAL), tmp_path / "archive"
    for tablet in (3, 10):
        ImageStore(records, 1).keep(tablet, PICTURE, b"picture")
    with reading(records) as database:
        before = report(database, "A")
    assert copy_batch(records, "A", archive) == 9
    written(records, [Change(START, "technician", ARCHIVED, "A", str(archive))], first=len(USUAL))

    with reading(archive) as database:
        assert (report(database, "A"), verify(database).faults, verify(database).tablets) == (before, [], 9)
        assert database.execute("SELECT count(*) FROM defects").fetchone() == (6,)
    assert (kept(archive), picture_path(archive, 3).read_bytes()) == ([3], b"picture")
    with reading(records) as database:
        assert database.execute("SELECT count(*) FROM tablets").fetchone() == (2,)
        assert database.execute("SELECT tablet FROM views").fetchall() == [(10,), (11,)]
        assert database.execute("SELECT count(*) FROM defects").fetchone() == (0,)
        assert (verify(database).faults, verify(database).elsewhere) == ([], ["A"])
        with pytest.raises(BadInput, match=f"are in {archive}"):
            report(database, "A")


def test_only_a_closed_and_sound_batch_is_archived_and_only_into_a_new_folder(tmp_path):
    records = written(tmp_path / "records", USUAL)
    with pytest.raises(BadInput, match="still open"):
        copy_batch(records, "B", tmp_path / "archive")
    with pytest.raises(BadInput, match="exists"):
        copy_batch(records, "A", records)
    with closing(sqlite3.connect(records / DATABASE)) as database, database:
        database.execute("DELETE FROM tablets WHERE id = 2")
    with pytest.raises(CheckFailed, match="tablet 2 was removed"):
        copy_batch(records, "A", tmp_path / "archive")
    assert list(tmp_path.iterdir()) == [records]

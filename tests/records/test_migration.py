"""Records of format 1 are read where they lie, and the daemon migrates them with every seal intact."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pillgate.core.errors import BadInput
from pillgate.records import database as schema
from pillgate.records.archive import copy_batch
from pillgate.records.audit import NO_LOG, entries, verify
from pillgate.records.database import DATABASE, NEEDS_LOG, open_for_writing, reading, recall
from pillgate.records.entries import BatchChange
from pillgate.records.report.summary import report
from tests.daemon.recording import recording
from tests.records.kit import START, judged, written

KILLED = """
import os, signal, sqlite3, sys
from pathlib import Path
from pillgate.records.database import open_for_writing

def kill_at(statement):
    if sys.argv[2] in statement:
        os.kill(os.getpid(), signal.SIGKILL)

def connect(path, *arguments, connect=sqlite3.connect, **options):
    database = connect(path, *arguments, **options)
    database.set_trace_callback(kill_at)
    return database

sqlite3.connect = connect
open_for_writing(Path(sys.argv[1])).execute("SELECT 'migrated'")
"""


def edit(folder, script):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript(script)


def verified(folder):
    with reading(folder) as database:
        return verify(database)


def version_of(folder):
    with reading(folder) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def kill_migration(folder, statement):
    killed = subprocess.run([sys.executable, "-c", KILLED, folder, statement], check=False)
    assert killed.returncode == -signal.SIGKILL


@pytest.fixture
def old(tmp_path):
    (folder := tmp_path / "records").mkdir()
    edit(folder, Path(__file__).with_name("version1.sql").read_text() + "PRAGMA journal_mode = WAL")
    return folder


@pytest.mark.parametrize("is_migrated", [False, True])
def test_records_of_version_1_open_whole(old, is_migrated):
    if is_migrated:
        open_for_writing(old).close()
    assert version_of(old) == (len(schema.MIGRATIONS) if is_migrated else 1)
    with reading(old) as database:
        assert (verify(database).faults, len(list(entries(database)))) == ([], 6)
        assert report(database, "A")["reasons"] == {"defect": 3}


def test_reading_neither_changes_nor_copies_them(old):
    before = (old / DATABASE).read_bytes()
    with reading(old) as database:
        assert database.execute("SELECT count(*) FROM views").fetchone() == (0,)
        assert database.execute("PRAGMA database_list").fetchone()[2] == str(old / DATABASE)
    assert [path.read_bytes() for path in old.iterdir()] == [before]


def test_later_migrations_only_add_tables():
    """Reading relies on it, as it stands empty tables in for them."""
    statements = filter(str.strip, ";".join(schema.MIGRATIONS[1:]).split(";"))
    assert {tuple(statement.split()[:2]) for statement in statements} == {("CREATE", "TABLE")}


def test_an_open_batch_carries_on_with_views_and_is_sealed_and_archived(old, tmp_path):
    written(old, [judged("reject", "defect", score=2.0), BatchChange(START + 20, "operator", None)], "second")
    assert (verified(old).faults, verified(old).tablets) == ([], 12)
    assert copy_batch(old, "B", tmp_path / "archive") == 3


def test_a_batch_is_archived_from_records_that_are_not_yet_migrated(old, tmp_path):
    assert (copy_batch(old, "A", tmp_path / "archive"), version_of(old)) == (9, 1)


def test_a_view_that_is_added_to_a_tablet_of_format_1_is_found(old):
    open_for_writing(old).close()
    edit(old, "INSERT INTO views (tablet, camera) VALUES (2, 0)")
    assert "tablet 2 was altered" in verified(old).faults[0]
    edit(old, "PRAGMA user_version = 1")
    with pytest.raises(BadInput, match="does not have the tables"):
        verified(old)


def test_a_reader_keeps_its_moment_while_a_daemon_migrates(old):
    with closing(sqlite3.connect(old / DATABASE)) as other:
        other.execute("SELECT * FROM state").fetchall()  # so that there is a log
        with reading(old) as database:
            written(old, [judged()], "second")
            assert (verify(database).faults, verify(database).tablets) == ([], 11)


def test_a_migration_that_fails_changes_nothing(old, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [schema.MIGRATIONS[0], "DELETE FROM tablets; NONSENSE"])
        with pytest.raises(BadInput, match="cannot be used"):
            verified(old)
        with pytest.raises(BadInput, match="cannot be used"), schema.explaining(old):
            open_for_writing(old)
    assert (verified(old).faults, version_of(old)) == ([], 1)


@pytest.mark.parametrize(("statement", "version"), [("TABLE defects", 1), ("COMMIT", 1), ("migrated", 2)])
def test_a_killed_migration_leaves_one_format_or_the_other(old, statement, version):
    kill_migration(old, statement)
    assert (verified(old).faults, version_of(old)) == ([], version)
    assert verified(written(old, [judged()], "second")).faults == []


def test_a_killed_migration_does_not_hide_that_a_copy_lacks_its_log(old):
    edit(old, f"INSERT INTO state VALUES ('{NEEDS_LOG}', 'true')")
    kill_migration(old, "migrated")
    assert verified(old).faults == [NO_LOG]
    with recording(old) as run:
        run.write(judged())
    with reading(old) as database:
        assert "without its log" in recall(database, "latch.records_lost")

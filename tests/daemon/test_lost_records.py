"""A row counts as written only in a file that is still in the records' folder."""

import os
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

from pillgate.core.alarms import Alarm
from pillgate.core.errors import BadInput
from pillgate.records import audit
from pillgate.records.database import DATABASE, reading, recall
from pillgate.records.entries import Change
from pillgate.records.report.summary import report
from pillgate.records.store import RESERVE, RESERVE_BYTES, claim
from tests.daemon.recording import recording
from tests.records.kit import START, batch_of, judged

pytestmark = pytest.mark.slow

OPEN, END = batch_of("A")
LOG = f"{DATABASE}-wal"


def replace_folder(folder):
    shutil.copytree(folder.rename(folder.with_name("old")), folder)


def replace_file(folder):
    shutil.copy(folder / DATABASE, folder / "copy").rename(folder / DATABASE)


MISHAPS = {
    "folder deleted": shutil.rmtree,
    "folder renamed": lambda folder: folder.rename(folder.with_name("old")),
    "folder replaced": replace_folder,
    "file deleted": lambda folder: (folder / DATABASE).unlink(),
    "file replaced": replace_file,
    "log deleted": lambda folder: (folder / LOG).unlink(),
    "file truncated": lambda folder: os.truncate(folder / DATABASE, 0),
    "log truncated": lambda folder: os.truncate(folder / LOG, 0),
}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "records"


def on_record(folder):
    """The batch's passes, the losses in the trail, and the latch. The records must verify."""
    with reading(folder) as database:
        assert audit.verify(database).faults == []
        losses = list(audit.entries(database, "WHERE action = 'records_lost'"))
        return report(database, "A")["passed"], losses, recall(database, "latch.records_lost")


def test_no_row_is_lost_whatever_befalls_the_files(folder):
    with recording(folder) as run:
        run.write(OPEN, judged())
        for number, (name, mishap) in enumerate(MISHAPS.items(), start=1):
            mishap(folder)
            run.write(judged())
            passed, losses, latch = on_record(folder)
            assert (passed, len(losses)) == (1 + number, number), name
            assert (losses[-1].why, losses[-1].new) == (latch, {"rows_saved": True}), name
            assert (run.recorder_client.loss, run.recorder_client.alarms) == (latch, set()), name
            run.recorder_client.loss = None
            shutil.rmtree(folder.with_name("old"), ignore_errors=True)
        run.write(END)
        assert run.recorder_client.loss is None
        assert (folder / RESERVE).stat().st_size == RESERVE_BYTES
        with ExitStack() as stack, pytest.raises(BadInput, match="Another daemon"):
            claim(folder, stack)
    assert on_record(folder)[0] == 1 + len(MISHAPS)


def test_an_idle_recorder_notices_and_is_down_until_the_loss_is_told(folder):
    with recording(folder) as run:
        recorder_client = run.recorder_client
        run.write(OPEN, judged())
        posted = recorder_client.posted
        shutil.rmtree(folder)
        run.until(lambda: recorder_client.alarms)
        while not recorder_client.loss:
            assert recorder_client.alarms == {Alarm.RECORDS_DOWN}
            recorder_client.step()
        assert recorder_client.loss.startswith(f"{folder} was deleted")
        assert (recorder_client.posted, on_record(folder)[0]) == (posted, 1)


@pytest.mark.parametrize("name", ["folder deleted", "file replaced", "log deleted"])
def test_no_row_is_lost_while_the_recorder_is_being_replaced(folder, name):
    with recording(folder) as run:
        run.write(OPEN, judged(), judged())
        run.kill_recorder()
        MISHAPS[name](folder)
        run.write(judged())
        passed, [loss], _ = on_record(folder)
        assert (passed, loss.why) == (3, run.recorder_client.loss)


def test_a_file_that_somebody_put_there_is_set_aside_as_it_was(folder):
    with recording(folder) as run:
        run.write(OPEN, judged())
        (folder / "theirs").write_bytes(b"somebody's file")
        (folder / "theirs").rename(folder / DATABASE)
        run.write(judged())
    [aside] = folder.glob(f"set-aside-*/{DATABASE}")
    assert aside.read_bytes() == b"somebody's file"
    assert str(aside.parent) in on_record(folder)[2]


def test_where_the_rows_cannot_be_saved_the_batch_and_the_state_carry_on(folder):
    with recording(folder) as run:
        run.write(
            OPEN, judged(), judged(), Change(START, "technician", "any", remember={"sorting": {"a": 1}})
        )
        run.kill_recorder()
        for name in (DATABASE, LOG):
            os.truncate(folder / name, 0)
        run.write(judged(), END)
        assert "could not be saved" in run.recorder_client.loss
    passed, [loss], latch = on_record(folder)
    assert (passed, loss.new, loss.old["tablets"], latch) == (1, {"rows_saved": False}, 2, loss.why)
    with reading(folder) as database:
        assert database.execute("SELECT id FROM tablets").fetchall() == [(3,)]
        assert [gap["passes_kept"] for gap in report(database, "A")["gaps"]] == [False]
        assert recall(database, "sorting") == {"a": 1}


def test_while_the_folder_cannot_be_made_again_the_records_are_down_and_the_rows_are_kept(folder):
    with recording(folder) as run:
        run.write(OPEN, judged())
        shutil.rmtree(folder)
        folder.write_text("in the way")
        run.recorder_client.post(judged())
        run.until(lambda: run.recorder_client.alarms)
        run.kill_recorder()
        assert (run.recorder_client.alarms, run.recorder_client.loss) == ({Alarm.RECORDS_DOWN}, None)
        folder.unlink()
        run.write(judged())
        assert on_record(folder)[0] == 3


def test_a_loss_just_before_the_stop_is_mended_and_latched(folder):
    with recording(folder) as run:
        run.write(OPEN, judged())
        shutil.rmtree(folder)
        run.recorder_client.post(judged())
    passed, [loss], latch = on_record(folder)
    assert (passed, latch) == (2, loss.why)


def test_ordinary_use_of_the_files_and_a_new_recorder_are_no_loss(folder, tmp_path):
    def with_sqlite(work):
        with closing(sqlite3.connect(folder / DATABASE)) as database:
            work(database)

    with recording(folder) as run, closing(sqlite3.connect(tmp_path / DATABASE)) as backup:
        run.write(OPEN, judged())
        with_sqlite(lambda database: database.backup(backup))
        with_sqlite(lambda database: database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"))
        (folder / RESERVE).unlink()
        run.write(judged())
        run.kill_recorder()
        with_sqlite(lambda database: database.execute("SELECT * FROM state"))  # which then removes the log
        run.write(judged())
        assert (run.recorder_client.loss, (folder / RESERVE).stat().st_size) == (None, RESERVE_BYTES)
    assert (on_record(folder), on_record(tmp_path)) == ((3, [], None), (1, [], None))


def test_a_station_that_starts_on_a_copy_without_its_log_says_so(folder, tmp_path):
    with recording(folder) as run:
        run.write(OPEN, judged())
    with recording(folder) as run:
        run.write(judged())
        shutil.copy(folder / DATABASE, tmp_path)
    with recording(tmp_path) as run:
        run.write(judged())
        assert "without its log" in run.recorder_client.loss
    passed, [loss], latch = on_record(tmp_path)
    assert (passed, loss.new, latch) == (2, {"rows_saved": False}, loss.why)

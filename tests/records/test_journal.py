"""No pass loses its row when the main process dies."""

import os
import shutil
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pillgate.core.errors import BadInput
from pillgate.daemon.workers.recorder import salvage
from pillgate.records import audit, store
from pillgate.records.database import reading, recall
from pillgate.records.journal import Journal, read_journal
from pillgate.records.report.summary import report
from pillgate.records.store import RESERVE, RESERVE_BYTES, claim, reserve_room
from pillgate.records.times import iso
from tests.records.kit import batch_of, counted, judged, written

PASSED, UNCONFIRMED = judged(), judged("unconfirmed")
START, END = batch_of("A")


@given(st.lists(st.sampled_from(["send", "settle", "write one", "write all"]), max_size=40))
def test_whenever_the_end_comes_each_pass_is_on_disk_or_in_the_journal_just_once(moves):
    with closing(Journal()) as journal:
        journal.add(START)
        posted, sent, on_disk = [START], [], 0
        for tablet, move in enumerate(moves, start=1):
            if move == "send":
                sent.append(tablet)
                journal.foresee(replace(UNCONFIRMED, tablet=tablet))
            elif move == "settle" and sent:
                posted.append(replace(PASSED, tablet=sent.pop(0)))
                journal.add(posted[-1])
            elif move.startswith("write"):
                on_disk = len(posted) if move == "write all" else min(on_disk + 1, len(posted))
                journal.forget(on_disk)
        entries, foreseen = read_journal(journal.pages)
    assert min(entries) <= on_disk
    assert entries == dict(list(enumerate(posted))[min(entries) :])
    assert sorted(row.tablet for row in foreseen) == sent


def test_it_stays_small_while_the_disk_keeps_up():
    with closing(Journal()) as journal:
        for number in range(1, 1000):
            journal.add(PASSED)
            journal.forget(number - 1)
        assert len(read_journal(journal.pages)[0]) < 10


@pytest.fixture
def salvaging(tmp_path):
    """Of two passes one is on disk; a third is unanswered, and a kill has cut a fourth short."""
    with ExitStack() as stack:
        journal = stack.enter_context(closing(Journal()))
        for entry in (START, replace(PASSED, tablet=1), replace(PASSED, tablet=2)):
            journal.add(entry)
        for tablet in (3, 4):
            journal.foresee(replace(UNCONFIRMED, tablet=tablet))
        os.ftruncate(journal.pages[0], os.fstat(journal.pages[0]).st_size - 20)
        reserve_room(written(tmp_path, [START, PASSED]), reserve := claim(tmp_path, stack))
        sockets = store.begin_run(tmp_path, "first", reserve)
        for descriptor in sockets:
            stack.callback(os.close, descriptor)

        def salvaging():
            with closing(store.Store(tmp_path, sockets, lambda: None)) as opened:
                salvage(opened, journal.pages)

        yield salvaging


def assert_salvaged(folder):
    with reading(written(folder, [counted(3), END], "second")) as database:
        summary = report(database, "A")
        assert audit.verify(database).faults == []
    assert (summary["passed"], summary["unconfirmed"], summary["plc"]["unconfirmed_taken"]) == (2, 1, 1)
    # It begins with the daemon's last entry, however much later the recorder was done.
    assert [(gap["passes_kept"], gap["from"]) for gap in summary["gaps"]] == [(True, iso(PASSED.row.time))]


def test_the_recorder_writes_what_was_left(salvaging, tmp_path):
    salvaging()
    assert_salvaged(tmp_path)


def test_it_writes_the_records_back_first_if_they_were_deleted(salvaging, tmp_path):
    shutil.rmtree(tmp_path)
    salvaging()
    assert_salvaged(tmp_path)
    with reading(tmp_path) as database:
        assert "Every row was saved" in recall(database, "latch.records_lost")


def test_it_keeps_them_apart_from_those_that_the_next_daemon_has_begun(salvaging, tmp_path):
    shutil.rmtree(tmp_path)
    with ExitStack() as stack:
        claim(tmp_path, stack)
        written(tmp_path, batch_of("next"), "next")
        salvaging()
    [rescued] = tmp_path.glob("rescued-*")
    assert_salvaged(rescued)
    with reading(tmp_path) as database:
        assert report(database, "next")["seen"] == 0


@pytest.mark.parametrize("needed", [3 << 20, 2 * RESERVE_BYTES])
def test_on_a_full_disk_it_spends_the_reserve(salvaging, tmp_path, monkeypatch, needed):
    def write_if_there_is_room(*arguments, write=store.write):
        if RESERVE_BYTES - (tmp_path / RESERVE).stat().st_size < needed:
            raise sqlite3.OperationalError("database or disk is full")
        return write(*arguments)

    monkeypatch.setattr(store, "write", write_if_there_is_room)
    if needed > RESERVE_BYTES:
        with pytest.raises(BadInput, match="disk is full"):
            salvaging()
    else:
        salvaging()
        assert_salvaged(tmp_path)

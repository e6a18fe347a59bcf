"""Whatever is typed into a cell, a command either works or says what is wrong."""

import sqlite3
from contextlib import closing, redirect_stdout, suppress
from io import StringIO

import pytest

from pillgate.cli import operating, records
from pillgate.core.errors import PillgateError
from pillgate.records.audit import ARCHIVED
from pillgate.records.database import DATABASE, reading, recall
from pillgate.records.entries import Change, Event
from pillgate.records.report import report
from tests.daemon.recording import recording
from tests.kit import pillgate
from tests.records.kit import START, USUAL, batch_of, counted, judged, written

VALUES = ["x'ff'", "'{'", "'[1]'", """'{"a": NaN}'""", "9e999", "-1", "9223372036854775807"]
EVERYTHING = [
    *batch_of("old", judged()),
    Change(START, "technician", ARCHIVED, "old", "/mnt/qa/old"),
    *batch_of(
        "A",
        judged("reject", "defect", score=2.0),
        judged(),
        judged("reject", "too_small", score=None, challenge=1),
        Event(START, "gap", {"since": START}),
        Event(START, "alarm_raised", {"alarm": "plc_lost"}),
        Change(START, "technician", "reloaded", {"a": 1}, {"a": 2}),
        counted(1),
    ),
]


def edit(folder, script):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {script}")


@pytest.mark.parametrize(
    "table", ["state", "audit", "batches", "setups", "tablets", "views", "defects", "events"]
)
def test_no_value_in_any_column_gives_a_traceback(tmp_path, table):
    sound = (written(tmp_path, EVERYTHING) / DATABASE).read_bytes()
    with reading(tmp_path) as database:
        columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))]
    commands = [
        lambda: records.report("A", csv=tmp_path / "A.csv", records=tmp_path, as_json=True),
        lambda: records.verify(records=tmp_path, as_json=True),
        lambda: records.list_entries(records=tmp_path, as_json=True),
        lambda: operating.list_batches(records=tmp_path, as_json=True),
        lambda: operating.list_batches(records=tmp_path),
    ]
    for column in set(columns) - {"id"}:
        for value in VALUES:
            (tmp_path / DATABASE).write_bytes(sound)
            edit(tmp_path, f"UPDATE OR IGNORE {table} SET {column} = {value}")
            for command in commands:
                with suppress(PillgateError), redirect_stdout(StringIO()):
                    command()


def test_the_message_names_the_cell_and_the_cure(tmp_path):
    edit(written(tmp_path, USUAL), "UPDATE events SET detail = '{}'")
    result = pillgate("report", "A", "--records", tmp_path)
    assert result.returncode == 1
    assert "An event of batch A was altered. Keep them for QA, and restore a backup" in result.stderr


@pytest.mark.parametrize("key", ["run", "audit", "plc", "station", "challenges", "forgetting"])
def test_the_daemon_does_not_start_on_a_state_that_it_could_not_use(tmp_path, key):
    edit(written(tmp_path, USUAL), f"INSERT OR REPLACE INTO state VALUES ('{key}', '[\"x\"]')")
    with pytest.raises(PillgateError, match=f"'{key}' was altered"), recording(tmp_path):
        pass


def test_unknown_keys_actions_and_events_are_taken_as_they_are(tmp_path):
    change = Change(START, "technician", "new_action", [1], "2", remember={"new.key": {"a": [None]}})
    with reading(written(tmp_path, batch_of("A", change, Event(START, "new_kind", {"b": 1})))) as database:
        summary = report(database, "A")
        assert recall(database, "new.key") == {"a": [None]}
    assert (summary["changes"][-1]["old"], summary["events"][0]["detail"]) == ([1], {"b": 1})

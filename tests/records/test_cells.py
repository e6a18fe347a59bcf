"""Whatever is typed into a cell, a command either works or says what is wrong."""

import sqlite3
from contextlib import closing, redirect_stdout, suppress
from io import StringIO

import pytest

from pillgate.cli import operating, records
from pillgate.core.errors import CheckFailed, PillgateError
from pillgate.records.audit import ARCHIVED, CHALLENGE_ENDED, CHALLENGE_FAILED, CHALLENGE_STARTED
from pillgate.records.database import DATABASE, reading, recall
from pillgate.records.entries import Change, Event
from pillgate.records.report.summary import report
from tests.daemon.recording import recording
from tests.kit import pillgate
from tests.records.kit import START, USUAL, batch_of, counted, judged, written

VALUES = ["x'ff'", "'{'", "'[1]'", """'{"a": NaN}'""", "9e999", "-1", "9223372036854775807"]
CAUGHT = {"fed": 1, "caught": 1, "missed": 0, "unjudged": 0}
ENGINES = {"stage1.engine": "a", "stage1.threshold": 0.5, "stage2.engine": "b", "stage2.threshold": 2.5}
EVERYTHING = [
    *batch_of("old", judged()),
    Change(START, "technician", ARCHIVED, "old", "/mnt/qa/old"),
    *batch_of(
        "A",
        judged("reject", "defect", score=2.0),
        judged(),
        Change(START, "operator", CHALLENGE_STARTED, None, 1),
        judged("reject", "too_small", score=None, challenge=1),
        Change(START, "operator", CHALLENGE_FAILED, 1, CAUGHT | {"fed": 2}),
        Change(START, "operator", CHALLENGE_ENDED, 1, CAUGHT),
        Event(START, "engines", ENGINES),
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
        lambda: records.history(records=tmp_path, as_json=True),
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


@pytest.mark.parametrize(
    ("table", "kind", "change"),
    [
        ("audit", CHALLENGE_STARTED, "new = '[1]'"),
        ("audit", CHALLENGE_FAILED, "new = '{}'"),
        ("audit", CHALLENGE_FAILED, "old = 'true'"),
        ("audit", CHALLENGE_ENDED, "new = 'null'"),
        ("audit", CHALLENGE_ENDED, "new = json_set(new, '$.caught', '1')"),
        ("events", "engines", "detail = '{}'"),
        ("events", "engines", """detail = json_set(detail, '$."stage1.threshold"', 'high')"""),
        ("events", "engines", """detail = json_remove(detail, '$."stage2.threshold"')"""),
    ],
)
def test_what_the_report_reads_back_is_refused_if_it_was_altered(tmp_path, table, kind, change):
    records.report("A", html=tmp_path / "A.html", records=written(tmp_path, EVERYTHING))
    edit(tmp_path, f"UPDATE {table} SET {change} WHERE {'action' if table == 'audit' else 'kind'} = '{kind}'")
    with pytest.raises(CheckFailed, match=r"(Audit entry \d+|An event of batch A) was altered"):
        records.report("A", html=tmp_path / "A.html", records=tmp_path)


@pytest.mark.parametrize("since", ["true", '"1"', "NaN", "-1", "9" * 400, "[" * 5000], ids=range(6))
def test_a_number_is_not_made_out_of_something_else(tmp_path, since):
    edit(written(tmp_path, USUAL), f"""UPDATE events SET kind = 'gap', detail = '{{"since": {since}}}'""")
    with pytest.raises(CheckFailed, match="was altered"), reading(tmp_path) as database:
        report(database, "A")


def test_a_path_that_is_not_utf_8_is_not_taken_for_an_alteration(tmp_path):
    station = {"recipe": "caf\udce9", "recipe.path": "/srv/caf\udce9", "\udce9": 1}
    with reading(written(tmp_path, [Change(START, "a", "b", remember={"station": station})])) as database:
        assert recall(database, "station") == station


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

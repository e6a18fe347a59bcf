"""A batch: a run of tablets' rows and of events, each under a running hash."""

import hashlib
import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any

from pydantic import Field, StrictStr
from pydantic_core import to_json

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.records.database import (
    DETAIL_TABLES,
    LAST_TIME,
    TABLET_TABLES,
    Altered,
    Count,
    Number,
    Time,
    Whole,
    check_cell,
    insert,
    parse_cell,
)
from pillgate.records.entries import Event, Judged, Row, Setup, worst_first

LONGEST_NAME = 64
UNNAMED = "between-batches-"
HASHED_AT_ONCE = 2000
_COUNTED_BY = itemgetter(*(1 + Row._fields.index(name) for name in ("verdict", "reason", "challenge")))
DEFECT_REASONS = tuple(reason.value for reason in Reason if reason.is_defect)
IS_DEFECTIVE = f"verdict = 'reject' AND tablets.reason IN {DEFECT_REASONS}"  # in SQL
# pillgate never writes a blob, so one that is read back breaks the chain.
_as_text = json.JSONEncoder(
    separators=(",", ":"), check_circular=False, default=lambda blob: {"blob": blob.hex()}
).encode
Rows = list[tuple[Any, ...]]

_SETUP = tuple[StrictStr, StrictStr, StrictStr, Annotated[Number, Field(gt=0)]]
# In SQL, as a batch may have millions of rows. SQLite ranks text and blobs above every number.
_IS_TABLET = " AND ".join(
    [
        f"time BETWEEN 0 AND {LAST_TIME}",
        "typeof(lane) = 'integer'",
        "verdict IN ('pass', 'reject', 'unconfirmed')",
        f"reason IN ({', '.join(repr(reason.value) for reason in Reason)})",
        "setup IN (SELECT id FROM setups)",
        *(f"typeof({column}) IN ('integer', 'null')" for column in ("part", "challenge")),
        *(
            f"({column} IS NULL OR {column} BETWEEN -1e308 AND 1e308)"
            for column in ("position_mm", "score", "stage1_score", "verifier_score", "latency_ms")
        ),
    ]
)


def chained(last_hash: str, values: Sequence[Any]) -> str:
    return hashlib.sha256((last_hash + _as_text(values)).encode()).hexdigest()


def _hashed_values(tablet: tuple[Any, ...], views: Rows, defects: Rows) -> tuple[Any, ...]:
    """A tablet with no views hashes as it did in format 1."""
    return (*tablet, views, defects) if views or defects else tablet


def _link_of(running_hash: str) -> int:
    """Each row keeps a little of the hash, which tells where a broken chain breaks."""
    return int(running_hash[:7], 16)


@dataclass
class Batch:
    id: Count
    name: StrictStr
    is_named: Count
    started: Time
    started_by: StrictStr
    ended: Time | None = None
    ended_by: StrictStr | None = None
    first_tablet: Count = 1
    tablets: Count = 0
    counts: dict[str, Whole] = field(default_factory=dict)  # by reason, with `unconfirmed` as one
    plc_counts: dict[str, Whole] = field(default_factory=dict)
    tablets_hash: StrictStr = ""
    events_hash: StrictStr = ""

    @property
    def ids(self) -> tuple[int, int]:
        """Of its first tablet and its last."""
        return self.first_tablet, self.first_tablet + self.tablets - 1

    @property
    def seen(self) -> int:
        """Its tablets of product. Those of a challenge are counted apart."""
        return self.tablets - self.counts.get("challenge", 0)

    def add_tablets(self, database: sqlite3.Connection, tablets: Sequence[Judged]) -> dict[int, Judged]:
        """Returns them by id. As after `add_event`, the caller saves the batch, whose hash moves on."""
        numbered = dict(enumerate(tablets, start=self.first_tablet + self.tablets))
        setups = {setup: _setup_id(database, setup) for setup in dict.fromkeys(one.setup for one in tablets)}
        rows: dict[str, Rows] = {table: [] for table in TABLET_TABLES}
        for number, judged in numbered.items():
            row = judged.row
            counted_as = count_key(row.verdict, row.reason, row.challenge)
            self.counts[counted_as] = self.counts.get(counted_as, 0) + 1
            views, defects = _detail_rows(number, judged)
            values = _hashed_values((number, *row, *judged.setup), views, defects)
            self.tablets_hash = chained(self.tablets_hash, values)
            rows["tablets"].append((number, *row, setups[judged.setup], _link_of(self.tablets_hash)))
            rows["views"] += views
            rows["defects"] += defects
        self.tablets += len(tablets)
        for table, new in rows.items():
            insert(database, table, new)
        return numbered

    def add_event(self, database: sqlite3.Connection, event: Event) -> None:
        values = float(event.time), event.kind, json.dumps(event.detail)
        self.events_hash = chained(self.events_hash, values)
        insert(database, "events", [(None, self.id, *values)])

    def save(self, database: sqlite3.Connection) -> None:
        values = [json.dumps(one) if isinstance(one, dict) else one for one in vars(self).values()]
        database.execute("DELETE FROM batches WHERE id = ?", (self.id,))
        insert(database, "batches", [values])


def _setup_id(database: sqlite3.Connection, setup: Setup) -> int | None:
    query = "SELECT id FROM setups WHERE (recipe, calibration, engine, mm_per_px) = (?, ?, ?, ?)"
    if found := database.execute(query, setup).fetchone():
        return int(found[0])
    return database.execute("INSERT INTO setups VALUES (NULL, ?, ?, ?, ?)", setup).lastrowid


def _detail_rows(tablet: int, judged: Judged) -> tuple[Rows, Rows]:
    """A tablet's rows of views and of defects, in the order and the form in which they are read back.

    Rank 1 is the view that decided it, and that view's worst defect.
    """
    views: Rows = []
    defects: Rows = []
    for camera, reason, *numbers, found in worst_first(judged.row.reason, judged.views):
        views.append((tablet, camera, reason, *map(_as_stored, numbers), len(views) + 1))
        for kind, *measures in found:
            defects.append((tablet, camera, len(defects) + 1, kind, *map(_as_stored, measures)))
    return sorted(views), sorted(defects)


def _as_stored(number: float | None) -> float | None:
    """SQLite gives back 3 as 3.0, -0.0 as 0.0 and NaN as null. The hash must be of what it gives back."""
    return None if number is None or math.isnan(number) else float(number) + 0.0


def batches(database: sqlite3.Connection, clause: str = "ORDER BY id", *values: object) -> Iterator[Batch]:
    what = "The table of batches"
    for row in database.execute(f"SELECT * FROM batches {clause}", values).fetchall():
        batch = Batch(*row)
        batch.counts = parse_cell(batch.counts, dict, what)
        batch.plc_counts = parse_cell(batch.plc_counts, dict, what)
        check_cell(vars(batch), Batch, what)
        yield batch


def last_batch(database: sqlite3.Connection) -> Batch | None:
    return next(batches(database, "ORDER BY id DESC LIMIT 1"), None)


def find_batch(database: sqlite3.Connection, name: str) -> Batch:
    if name.isprintable() and (batch := next(batches(database, "WHERE name = ?", name), None)):
        return batch
    guesses = get_close_matches(name, [batch.name for batch in batches(database)], 1)
    hint = f"Did you mean {guesses[0]}?" if guesses else "See `pillgate batch list`."
    raise BadInput(f"There is no batch {name!r}. {hint}")


def named_or_latest(database: sqlite3.Connection, name: str | None) -> Batch:
    """With no name, the open batch; or else the last stretch of the records that holds tablets."""
    if name is not None:
        return find_batch(database, name)
    clause = "WHERE tablets > 0 OR (is_named AND ended IS NULL) ORDER BY id DESC LIMIT 1"
    if batch := next(batches(database, clause), None) or last_batch(database):
        return batch
    raise BadInput("These records hold no batch yet. Start the daemon, and feed some tablets.")


def check_new_name(database: sqlite3.Connection, name: str) -> None:
    if not name or name != name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise BadInput(
            f"A batch's name is one line of 1 to {LONGEST_NAME} characters, with no space at its ends."
        )
    if name.startswith(UNNAMED) or next(batches(database, "WHERE name = ?", name), None):
        raise BadInput(f"The name {name} is taken. Choose another.")


def count_key(verdict: str, reason: str, challenge: int | None) -> str:
    if challenge:
        return "challenge"
    return verdict if verdict == "unconfirmed" else reason


def row_faults(database: sqlite3.Connection, batch: Batch) -> Iterator[str]:
    """Hashes the batch's tablets and events again, and tells how they differ from what the batch states."""
    if fault := _tablets_fault(database, batch):
        yield fault
    if reduce(chained, stored_events(database, batch), "") != batch.events_hash:
        yield "an event was altered, added or removed"


def _tablets_fault(database: sqlite3.Connection, batch: Batch) -> str | None:
    setups = {
        row[0]: tuple(json.loads(_as_text(row[1:]))) for row in database.execute("SELECT * FROM setups")
    }
    running, expected, last = "", batch.first_tablet, batch.ids[1]
    counts = Counter[str]()
    while expected <= last:
        query = "SELECT * FROM tablets WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?"
        if not (rows := database.execute(query, (expected, last, HASHED_AT_ONCE)).fetchall()):
            return f"tablet {expected} was removed"
        views, defects = (_rows_by_tablet(database, table, expected, rows[-1][0]) for table in DETAIL_TABLES)
        for row in rows:  # its last two cells are its setup's id and its link
            found, link = defects.get(expected, []), row[-1]
            values = _hashed_values(row[:-2] + setups.get(row[-2], ()), views.get(expected, []), found)
            last_hash, running = running, _chained_quickly(running, values)
            if found or _link_of(running) != link or row[0] != expected:
                running = chained(last_hash, values)
                if _link_of(running) != link or row[0] != expected:
                    fate = "altered" if row[0] == expected else "removed"
                    return f"tablet {expected} was {fate}, and later ones cannot be checked"
            expected += 1
        for cells, count in Counter(map(_COUNTED_BY, rows)).items():
            counts[count_key(*cells)] += count
    if running != batch.tablets_hash:
        return "its tablets were written anew"
    return None if counts == batch.counts else "its counts were altered"


def _chained_quickly(last_hash: str, values: Sequence[Any]) -> str:
    """As `chained` for nearly every row, at a third of its cost. It spells only a few numbers differently.

    It cannot tell a blob from text of hex digits, so it is not for a defect, whose kind a user has named.
    """
    return hashlib.sha256(last_hash.encode() + to_json(values, bytes_mode="hex")).hexdigest()


def _rows_by_tablet(database: sqlite3.Connection, table: str, first: int, last: int) -> dict[int, Rows]:
    rows = database.execute(
        f"SELECT * FROM {table} WHERE tablet BETWEEN ? AND ? ORDER BY 1, 2, 3", (first, last)
    )
    return {tablet: list(own) for tablet, own in groupby(rows.fetchall(), itemgetter(0))}


def check_tablets(database: sqlite3.Connection, batch: Batch) -> None:
    """Call it before working with the batch's rows, other than to hash them."""
    _check_tablets(database, "id BETWEEN ? AND ?", batch.ids)


def check_tablet_ids(database: sqlite3.Connection, numbers: Sequence[int]) -> None:
    _check_tablets(database, f"id IN ({', '.join('?' * len(numbers))})", numbers)


def _check_tablets(database: sqlite3.Connection, which: str, values: Sequence[int]) -> None:
    for number, *setup in database.execute("SELECT * FROM setups"):
        check_cell(setup, _SETUP, f"Setup {number}")
    query = f"SELECT id FROM tablets WHERE {which} AND NOT ({_IS_TABLET})"
    if found := database.execute(query, values).fetchone():
        raise Altered(f"Tablet {found[0]}")


def stored_events(database: sqlite3.Connection, batch: Batch) -> sqlite3.Cursor:
    """All that the hash covers, unchecked."""
    return database.execute("SELECT time, kind, detail FROM events WHERE batch = ? ORDER BY id", (batch.id,))

"""A batch: a run of tablets' rows and of events, each under a running hash."""

import hashlib
import itertools
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from typing import Any

from pillgate.core.errors import BadInput
from pillgate.core.verdicts import Reason
from pillgate.records import cells
from pillgate.records.database import DETAIL_TABLES
from pillgate.records.entries import Row, Setup

LONGEST_NAME = 64
UNNAMED = "between-batches-"
TABLET_COLUMNS = "id", *Row._fields, *Setup._fields
_as_text = json.JSONEncoder(separators=(",", ":")).encode

_IS_COUNTS = cells.dict_of(cells.is_whole)
_IS_BATCH = cells.having(
    id=cells.is_count,
    name=cells.is_text,
    is_named=cells.is_count,
    started=cells.is_time,
    started_by=cells.is_text,
    ended=cells.optional(cells.is_time),
    ended_by=cells.optional(cells.is_text),
    first_tablet=cells.is_count,
    tablets=cells.is_count,
    tablets_hash=cells.is_text,
    events_hash=cells.is_text,
)
# What the report takes from an event of each kind. Any other kind may hold any object.
_DETAILS = {
    "alarm_raised": cells.having(alarm=cells.is_text),
    "gap": cells.having(since=cells.is_time),
    "pause": cells.having(since=cells.is_time),
    "uncounted_belt": cells.having(seconds=cells.is_number),
    "unseen_belt": cells.having(from_mm=cells.is_number, to_mm=cells.is_number),
    "unseen_parts": cells.having(first=cells.is_whole, last=cells.is_whole),
}
_IS_SETUP = cells.tuple_of(cells.is_text, cells.is_text, cells.is_text, cells.is_number)
# In SQL, as a batch may have millions of rows. SQLite ranks text and blobs above every number.
_IS_TABLET = " AND ".join(
    [
        f"time BETWEEN 0 AND {cells.LAST_TIME}",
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


def link_of(running_hash: str) -> int:
    """Each row keeps a little of the hash, which tells where a broken chain breaks."""
    return int(running_hash[:7], 16)


@dataclass
class Batch:
    id: int
    name: str
    is_named: int
    started: float
    started_by: str
    ended: float | None = None
    ended_by: str | None = None
    first_tablet: int = 1
    tablets: int = 0
    counts: dict[str, int] = field(default_factory=dict)  # by reason, with `unconfirmed` as one
    plc_counts: dict[str, int] = field(default_factory=dict)
    tablets_hash: str = ""
    events_hash: str = ""

    @property
    def ids(self) -> tuple[int, int]:
        """Of its first tablet and its last."""
        return self.first_tablet, self.first_tablet + self.tablets - 1

    @property
    def seen(self) -> int:
        """Its tablets of product. Those of a challenge are counted apart."""
        return self.tablets - self.counts.get("challenge", 0)

    def save(self, database: sqlite3.Connection) -> None:
        values = [json.dumps(one) if isinstance(one, dict) else one for one in asdict(self).values()]
        database.execute("DELETE FROM batches WHERE id = ?", (self.id,))
        database.execute(f"INSERT INTO batches VALUES ({', '.join('?' * len(values))})", values)


def batches(database: sqlite3.Connection, clause: str = "ORDER BY id", *values: object) -> Iterator[Batch]:
    for row in database.execute(f"SELECT * FROM batches {clause}", values).fetchall():
        batch = Batch(*row)
        what = "The table of batches"
        if not _IS_BATCH(vars(batch)):
            raise cells.Altered(what)
        batch.counts, batch.plc_counts = (cells.parsed(cell, _IS_COUNTS, what) for cell in row[9:11])
        yield batch


def last_batch(database: sqlite3.Connection) -> Batch | None:
    return next(batches(database, "ORDER BY id DESC LIMIT 1"), None)


def find_batch(database: sqlite3.Connection, name: str) -> Batch:
    if name.isprintable() and (batch := next(batches(database, "WHERE name = ?", name), None)):
        return batch
    guesses = get_close_matches(name, [batch.name for batch in batches(database)], 1)
    raise BadInput(
        f"There is no batch {name!r}. "
        + (f"Did you mean {guesses[0]}?" if guesses else "See `pillgate batch list`.")
    )


def check_new_name(database: sqlite3.Connection, name: str) -> None:
    if not name or name != name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise BadInput(
            f"A batch's name is one line of 1 to {LONGEST_NAME} characters, with no space at its ends."
        )
    if name.startswith(UNNAMED) or next(batches(database, "WHERE name = ?", name), None):
        raise BadInput(f"The name {name} is taken. Choose another.")


def count_key(verdict: str, reason: str, challenge: int | None) -> str:
    return "challenge" if challenge else verdict if verdict == "unconfirmed" else reason


def recount(database: sqlite3.Connection, batch: Batch) -> Counter[str]:
    counts = Counter[str]()
    query = (
        "SELECT verdict, reason, challenge, count(*) FROM tablets WHERE id BETWEEN ? AND ? GROUP BY 1, 2, 3"
    )
    for *facts, count in database.execute(query, batch.ids):
        counts[count_key(*facts)] += count
    return counts


def hashed_values(tablet: Sequence[Any], views: Sequence[Any], defects: Sequence[Any]) -> Sequence[Any]:
    """What a tablet adds to its batch's hash. With no views, that is just what it added in format 1."""
    return (*tablet, views, defects) if views or defects else tablet


def stored_tablets(database: sqlite3.Connection, batch: Batch) -> Iterator[tuple[Sequence[Any], Any]]:
    """Each tablet's hashed values, which begin with its id, and its link. They are unchecked."""
    columns = ", ".join(["tablets.id", *TABLET_COLUMNS[1:], "link"])
    tablets = database.execute(
        f"SELECT {columns} FROM tablets LEFT JOIN setups ON setups.id = setup "
        "WHERE tablets.id BETWEEN ? AND ? ORDER BY tablets.id",
        batch.ids,
    )
    details = [_rows_by_tablet(database, table, batch) for table in DETAIL_TABLES]
    for row, views, defects in zip(tablets, *details, strict=False):
        yield hashed_values(row[:-1], views, defects), row[-1]


def _rows_by_tablet(database: sqlite3.Connection, table: str, batch: Batch) -> Iterator[list[Any]]:
    """A list for each id from the batch's first on, in one pass over the table."""
    rows = database.execute(f"SELECT * FROM {table} WHERE tablet BETWEEN ? AND ? ORDER BY 1, 2, 3", batch.ids)
    row = rows.fetchone()
    for tablet in itertools.count(batch.first_tablet):
        own = []
        while row and row[0] == tablet:
            own.append(row)
            row = rows.fetchone()
        yield own


def check_tablets(database: sqlite3.Connection, batch: Batch) -> None:
    """Call it before working with the batch's rows, other than to hash them."""
    for number, *setup in database.execute("SELECT * FROM setups"):
        if not _IS_SETUP(setup) or setup[-1] <= 0:
            raise cells.Altered(f"Setup {number}")
    query = f"SELECT id FROM tablets WHERE id BETWEEN ? AND ? AND NOT ({_IS_TABLET})"
    if found := database.execute(query, batch.ids).fetchone():
        raise cells.Altered(f"Tablet {found[0]}")


def stored_events(database: sqlite3.Connection, batch: Batch) -> sqlite3.Cursor:
    """All that the hash covers, unchecked."""
    return database.execute("SELECT time, kind, detail FROM events WHERE batch = ? ORDER BY id", (batch.id,))


def events_of(database: sqlite3.Connection, batch: Batch) -> Iterator[tuple[float, str, str]]:
    """Each event's time and kind, and its detail as a JSON object."""
    what = f"An event of batch {batch.name}"
    for time, kind, detail in stored_events(database, batch):
        if not cells.is_time(time) or not cells.is_text(kind):
            raise cells.Altered(what)
        yield time, kind, json.dumps(cells.parsed(detail, _DETAILS.get(kind, cells.having()), what))

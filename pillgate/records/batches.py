"""A batch: a run of tablets' rows and of events, each under a running hash."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from typing import Any

from pillgate.core.errors import BadInput
from pillgate.records.entries import Row, Setup

LONGEST_NAME = 64
UNNAMED = "between-batches-"
TABLET_COLUMNS = "id", *Row._fields, *Setup._fields
_as_text = json.JSONEncoder(separators=(",", ":")).encode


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

    def save(self, database: sqlite3.Connection) -> None:
        values = [json.dumps(one) if isinstance(one, dict) else one for one in asdict(self).values()]
        database.execute("DELETE FROM batches WHERE id = ?", (self.id,))
        database.execute(f"INSERT INTO batches VALUES ({', '.join('?' * len(values))})", values)


def batches(database: sqlite3.Connection, clause: str = "ORDER BY id", *values: object) -> Iterator[Batch]:
    for row in database.execute(f"SELECT * FROM batches {clause}", values).fetchall():
        batch = Batch(*row)
        batch.counts, batch.plc_counts = json.loads(row[9]), json.loads(row[10])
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


def tablets_of(database: sqlite3.Connection, batch: Batch) -> sqlite3.Cursor:
    """All that the hash covers, and then the link."""
    columns = ", ".join(["tablets.id", *TABLET_COLUMNS[1:], "link"])
    return database.execute(
        f"SELECT {columns} FROM tablets LEFT JOIN setups ON setups.id = setup "
        "WHERE tablets.id BETWEEN ? AND ? ORDER BY tablets.id",
        batch.ids,
    )


def events_of(database: sqlite3.Connection, batch: Batch) -> sqlite3.Cursor:
    return database.execute("SELECT time, kind, detail FROM events WHERE batch = ? ORDER BY id", (batch.id,))

"""The audit trail: each entry's hash covers the one before, and a closed batch's entry covers its rows."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from pydantic import StrictStr

from pillgate.core.errors import BadInput
from pillgate.records.batches import UNNAMED, Batch, batches, chained, named_or_latest, row_faults
from pillgate.records.database import (
    DETAIL_TABLES,
    Altered,
    Count,
    RecordsSnapshot,
    Time,
    check_cell,
    check_state,
    having,
    insert,
    parse_cell,
    recall,
    remember,
)
from pillgate.records.entries import Change
from pillgate.records.kept import held_faults
from pillgate.records.pictures import picture_faults

STARTED = "batch_started"
DESCRIBED = "batch_described"
SEALED = "batch_sealed"
SIGNED = "signed"
ARCHIVED = "batch_archived"
LOST = "records_lost"
ACKNOWLEDGED = "alarms_acknowledged"
CHALLENGE_STARTED = "challenge_started"
CHALLENGE_FAILED = "challenge_failed"
CHALLENGE_ENDED = "challenge_ended"
NO_LOG = (
    "These records lack their latest rows: the database was copied or left without its log, "
    "records.sqlite-wal. Copy a running station's records with SQLite's .backup."
)

DESCRIPTION_KEYS = "product", "lot", "order"
_CHALLENGE_COUNTS = having(fed=Count | None, caught=Count, missed=Count, unjudged=Count)
# What `old` and `new` hold, for the actions that are read back. Any other action may hold any JSON.
_VALUES: dict[str, tuple[Any, Any]] = {
    STARTED: (Any, StrictStr),
    DESCRIBED: (StrictStr, having(**dict.fromkeys(DESCRIPTION_KEYS, StrictStr))),
    SIGNED: (Any, having(**dict.fromkeys(("subject", "name", "hash", "meaning"), StrictStr))),
    ACKNOWLEDGED: (list[StrictStr], Any),
    SEALED: (Any, having(id=Count, name=StrictStr)),
    ARCHIVED: (StrictStr, StrictStr),
    CHALLENGE_STARTED: (Any, Count),
    CHALLENGE_FAILED: (Count, _CHALLENGE_COUNTS),
    CHALLENGE_ENDED: (Count, _CHALLENGE_COUNTS),
}


@dataclass
class AuditEntry:
    id: int
    time: Time
    who: StrictStr
    action: StrictStr
    old: Any
    new: Any
    why: StrictStr
    hash: StrictStr


def append(database: sqlite3.Connection, change: Change) -> None:
    # From the state, not the table: entries removed from the table's end must leave a hole.
    last_id, last_hash = recall(database, "audit") or (0, "")
    old, new = json.dumps(change.old), json.dumps(change.new)
    values = last_id + 1, float(change.time), change.who, change.action, old, new, change.why
    head = chained(last_hash, values)
    insert(database, "audit", [(*values, head)])
    remember(database, "audit", (last_id + 1, head))


def entries(database: sqlite3.Connection, clause: str = "", *values: object) -> Iterator[AuditEntry]:
    for row in database.execute(f"SELECT * FROM audit {clause} ORDER BY id", values):
        entry = AuditEntry(*row)
        what = f"Audit entry {entry.id}"
        check_cell(vars(entry), AuditEntry, what)
        old_type, new_type = _VALUES.get(entry.action, (Any, Any))
        entry.old = parse_cell(entry.old, old_type, what)
        entry.new = parse_cell(entry.new, new_type, what)
        yield entry


def seals(database: sqlite3.Connection) -> dict[str, AuditEntry]:
    return {entry.new["name"]: entry for entry in entries(database, "WHERE action = ?", SEALED)}


def ids_within(database: sqlite3.Connection, batch: Batch) -> tuple[int, int]:
    """The ids of the seal before it and of its own. Times would not do, as the clock may have been set."""
    ids = {entry.new["id"]: entry.id for entry in seals(database).values()}
    return ids.get(batch.id - 1, 0), ids.get(batch.id, 2**62)


def description(database: sqlite3.Connection, name: str) -> dict[str, str]:
    """A batch's product, lot and order. Each is empty if it was not given."""
    described = list(entries(database, "WHERE action = ? AND old = ?", DESCRIBED, json.dumps(name)))
    return {key: described[-1].new[key] if described else "" for key in DESCRIPTION_KEYS}


def archived(database: sqlite3.Connection) -> dict[str, str]:
    """The batches whose rows are not here, and where they went."""
    if own := recall(database, "archive_of"):
        return {batch.name: "the station's records" for batch in batches(database) if batch.name != own}
    return {entry.old: entry.new for entry in entries(database, "WHERE action = ?", ARCHIVED)}


def stored_batch(database: sqlite3.Connection, name: str | None) -> Batch:
    """One whose rows are here. With no name, the latest."""
    batch = named_or_latest(database, recall(database, "archive_of") if name is None else name)
    if where := archived(database).get(batch.name):
        raise BadInput(f"The tablets of batch {batch.name} are in {where}. Name that folder with --records.")
    return batch


@dataclass
class Verification:
    entries: int = 0
    tablets: int = 0
    head: str = ""
    elsewhere: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)  # what the trail says befell the files
    pictures: int | None = None  # how many were checked; only an archive lists its own
    recipes: list[str] = field(default_factory=list)  # the ids of those that an archive holds
    calibrations: list[str] = field(default_factory=list)


def verify(
    database: RecordsSnapshot,
    known_hash: str | None = None,
    *,
    may_be_archive: bool = True,
    only: Batch | None = None,
) -> Verification:
    """`known_hash` begins a hash that was written down elsewhere, which the chain must still hold.

    With `only`, the rows of other batches are left unchecked.
    """

    def check(result: Verification) -> None:
        _verify_trail(database, result, known_hash)
        if not result.faults:  # otherwise the seals cannot be trusted, or even read
            _verify_contents(database, result, known_hash, may_be_archive, only)

    return _verified(database, check)


def trail_faults(database: sqlite3.Connection) -> list[str]:
    """Checks the entries alone, and no batch's rows."""
    return _verified(database, partial(_verify_trail, database, known_hash=None)).faults


def _verified(database: sqlite3.Connection, check: Callable[[Verification], None]) -> Verification:
    result = Verification()
    try:
        check(result)
    except Altered as error:
        result.faults.append(error.fault)
    except sqlite3.OperationalError as error:
        if "UTF-8" not in str(error) or database.text_factory is not str:
            raise
        # Damaged text must reach the hashes. Reading it leniently is slow, so that is only the second try.
        database.text_factory = partial(str, encoding="utf-8", errors="replace")
        try:
            return _verified(database, check)
        finally:
            database.text_factory = str
    return result


def verify_batch(database: RecordsSnapshot, name: str) -> Verification:
    """The whole trail, and this batch's rows and events."""
    return verify(database, only=stored_batch(database, name))


def _verify_trail(database: sqlite3.Connection, result: Verification, known_hash: str | None) -> None:
    last_id = 0
    for *values, stored in database.execute("SELECT * FROM audit ORDER BY id"):
        if values[0] != last_id + 1:
            result.faults.append(f"Audit entry {last_id + 1} was removed.")
        elif chained(result.head, values) != stored:
            result.faults.append(f"Audit entry {values[0]} was altered.")
        last_id = values[0]
        result.head = str(stored)
        result.entries += 1
    if [last_id, result.head] != (recall(database, "audit") or [0, ""]):
        result.faults.append(f"The trail ends wrongly, at entry {last_id}: later ones were removed.")
    hashes = database.execute("SELECT hash FROM audit").fetchall()
    if known_hash and not any(str(one).startswith(known_hash) for (one,) in hashes):
        result.faults.append(f"No entry has the hash {known_hash}: the trail has been cut or written anew.")


def _verify_contents(
    database: RecordsSnapshot,
    result: Verification,
    known_hash: str | None,
    may_be_archive: bool,
    only: Batch | None,
) -> None:
    check_state(database)
    stored = {batch.name: batch for batch in batches(database)}
    sealed, elsewhere = seals(database), archived(database)
    faults = result.faults
    if database.lacks_log:
        faults.append(NO_LOG)
    elif not stored:  # a daemon's first commit begins one
        faults.append("These records are empty. If they are a copy, it was taken without its log.")
    if own := recall(database, "archive_of"):
        asked_for = [name for name, seal in sealed.items() if known_hash and seal.hash.startswith(known_hash)]
        if not may_be_archive or own not in sealed or asked_for not in ([], [own]):
            faults.append(f"These records claim to be an archive of batch {own} alone.")
    checked = [name for name in ([only.name] if only else stored) if name not in elsewhere]
    faults += _batch_faults(database, stored, sealed, checked)
    first_id = min((batch.ids[0] for batch in stored.values()), default=1)
    last_id = max((batch.ids[1] for batch in stored.values()), default=0)
    if database.execute("SELECT 1 FROM tablets WHERE id < ? OR id > ?", (first_id, last_id)).fetchone():
        faults.append("There are tablets that belong to no batch: rows were added, or a batch was removed.")
    within = "tablet BETWEEN {} AND {} AND".format(*only.ids) if only else ""
    for table in DETAIL_TABLES:
        orphans = f"SELECT 1 FROM {table} WHERE {within} tablet NOT IN (SELECT id FROM tablets)"
        if database.execute(orphans).fetchone():
            faults.append(f"There are {table} that belong to no tablet: rows were added or removed.")
    if (pictures := recall(database, "archive_pictures")) is not None:
        faults += picture_faults(database.folder, pictures)
        result.pictures = len(pictures)
    if held := recall(database, "archive_holds"):
        faults += held_faults(database.folder, held)
        result.recipes, result.calibrations = held["recipes"], held["calibrations"]
    result.tablets = sum(stored[name].tablets for name in checked)
    result.elsewhere = sorted(elsewhere)
    result.losses = [f"Entry {one.id}: {one.why}" for one in entries(database, "WHERE action = ?", LOST)]


def _batch_faults(
    database: sqlite3.Connection,
    stored: dict[str, Batch],
    sealed: dict[str, AuditEntry],
    checked: list[str],
) -> list[str]:
    starts = {(one.new, one.who, one.time) for one in entries(database, "WHERE action = ?", STARTED)}
    faults = [
        f"Batch {name} is not as it was started."
        for name, one in stored.items()
        if not name.startswith(UNNAMED) and (name, one.started_by, one.started) not in starts
    ]
    faults += [
        f"Batch {name} was removed or renamed."
        for name in (sealed.keys() | {start[0] for start in starts}) - stored.keys()
    ]
    for name, batch in stored.items():
        is_open = batch.ended is None and batch is list(stored.values())[-1] and name not in sealed
        if not is_open and (name not in sealed or sealed[name].new != asdict(batch)):
            faults.append(f"Batch {name} differs from its seal.")
        elif name in checked:
            faults += [f"Batch {name}: {fault}." for fault in row_faults(database, batch)]
    return faults

"""The audit trail: each entry's hash covers the one before, and a closed batch's entry covers its rows."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from pillgate.records import cells
from pillgate.records.batches import (
    UNNAMED,
    Batch,
    batches,
    chained,
    link_of,
    recount,
    stored_events,
    stored_tablets,
)
from pillgate.records.database import DETAIL_TABLES, RecordsSnapshot, check_state, recall, remember
from pillgate.records.entries import Change
from pillgate.records.pictures import picture_faults

STARTED = "batch_started"
SEALED = "batch_sealed"
ARCHIVED = "batch_archived"
LOST = "records_lost"
NO_LOG = (
    "These records lack their latest rows: the database was copied or left without its log, "
    "records.sqlite-wal. Copy a running station's records with SQLite's .backup."
)

_IS_ENTRY = cells.tuple_of(cells.is_time, cells.is_text, cells.is_text, cells.is_text, cells.is_text)
# What `old` and `new` hold, for the actions that are read back. Any other action may hold any JSON.
_VALUES: dict[str, tuple[cells.Check, cells.Check]] = {
    STARTED: (cells.anything, cells.is_text),
    SEALED: (cells.anything, cells.having(id=cells.is_count, name=cells.is_text)),
    ARCHIVED: (cells.is_text, cells.is_text),
}


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: float
    who: str
    action: str
    old: Any
    new: Any
    why: str
    hash: str


def append(database: sqlite3.Connection, change: Change) -> None:
    # From the state, not the table: entries removed from the table's end must leave a hole.
    last_id, last_hash = recall(database, "audit") or (0, "")
    old, new = json.dumps(change.old), json.dumps(change.new)
    values = last_id + 1, float(change.time), change.who, change.action, old, new, change.why
    head = chained(last_hash, values)
    database.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*values, head))
    remember(database, "audit", (last_id + 1, head))


def entries(database: sqlite3.Connection, clause: str = "", *values: object) -> Iterator[AuditEntry]:
    for number, time, who, action, old, new, why, head in database.execute(
        f"SELECT * FROM audit {clause} ORDER BY id", values
    ):
        what = f"Audit entry {number}"
        if not _IS_ENTRY((time, who, action, why, head)):
            raise cells.Altered(what)
        is_old, is_new = _VALUES.get(action, (cells.anything, cells.anything))
        before, after = cells.parsed(old, is_old, what), cells.parsed(new, is_new, what)
        yield AuditEntry(number, time, who, action, before, after, why, head)


def seals(database: sqlite3.Connection) -> dict[str, AuditEntry]:
    return {entry.new["name"]: entry for entry in entries(database, "WHERE action = ?", SEALED)}


def archived(database: sqlite3.Connection) -> dict[str, str]:
    """The batches whose rows are not here, and where they went."""
    if own := recall(database, "archive_of"):
        return {batch.name: "the station's records" for batch in batches(database) if batch.name != own}
    return {entry.old: entry.new for entry in entries(database, "WHERE action = ?", ARCHIVED)}


@dataclass(frozen=True)
class Verification:
    entries: int
    tablets: int
    head: str
    elsewhere: list[str]
    faults: list[str]
    losses: list[str] = field(default_factory=list)  # what the trail says befell the files
    pictures: int | None = None  # how many were checked; only an archive lists its own


def verify(
    database: RecordsSnapshot, known_hash: str | None = None, *, may_be_archive: bool = True
) -> Verification:
    """`known_hash` begins a hash that was written down elsewhere, which the chain must still hold."""
    database.text_factory = partial(str, encoding="utf-8", errors="replace")  # damage must reach the hashes
    hashes, faults = _follow_chain(database)
    head = hashes[-1] if hashes else ""
    if known_hash and not any(one.startswith(known_hash) for one in hashes):
        faults.append(f"No entry has the hash {known_hash}: the trail has been cut or written anew.")
    try:
        if not faults:  # otherwise the seals cannot be trusted, or even read
            return _verify_contents(database, len(hashes), head, known_hash, may_be_archive)
    except cells.Altered as error:
        faults.append(error.fault)
    return Verification(len(hashes), 0, head, [], faults)


def _verify_contents(
    database: RecordsSnapshot, entry_count: int, head: str, known_hash: str | None, may_be_archive: bool
) -> Verification:
    check_state(database)
    stored = {batch.name: batch for batch in batches(database)}
    sealed, elsewhere = seals(database), archived(database)
    faults = []
    if database.lacks_log:
        faults.append(NO_LOG)
    elif not stored:  # a daemon's first commit begins one
        faults.append("These records are empty. If they are a copy, it was taken without its log.")
    if own := recall(database, "archive_of"):
        asked_for = [name for name, seal in sealed.items() if known_hash and seal.hash.startswith(known_hash)]
        if not may_be_archive or own not in sealed or asked_for not in ([], [own]):
            faults.append(f"These records claim to be an archive of batch {own} alone.")
    faults += _batch_faults(database, stored, sealed, elsewhere)
    first_id = min((batch.ids[0] for batch in stored.values()), default=1)
    last_id = max((batch.ids[1] for batch in stored.values()), default=0)
    if database.execute("SELECT 1 FROM tablets WHERE id < ? OR id > ?", (first_id, last_id)).fetchone():
        faults.append("There are tablets that belong to no batch: rows were added, or a batch was removed.")
    for table in DETAIL_TABLES:
        if database.execute(f"SELECT 1 FROM {table} WHERE tablet NOT IN (SELECT id FROM tablets)").fetchone():
            faults.append(f"There are {table} that belong to no tablet: rows were added or removed.")
    pictures = recall(database, "archive_pictures")
    if pictures is not None:
        faults += picture_faults(database.folder, pictures)
    return Verification(
        entry_count,
        sum(batch.tablets for name, batch in stored.items() if name not in elsewhere),
        head,
        sorted(elsewhere),
        faults,
        losses=[f"Entry {one.id}: {one.why}" for one in entries(database, "WHERE action = ?", LOST)],
        pictures=None if pictures is None else len(pictures),
    )


def _batch_faults(
    database: sqlite3.Connection,
    stored: dict[str, Batch],
    sealed: dict[str, AuditEntry],
    elsewhere: dict[str, str],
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
        elif name not in elsewhere:
            faults += [f"Batch {name}: {fault}." for fault in _faults_in(database, batch)]
    return faults


def _follow_chain(database: sqlite3.Connection) -> tuple[list[str], list[str]]:
    hashes, faults, last_id, last_hash = [], [], 0, ""
    for *values, stored in database.execute("SELECT * FROM audit ORDER BY id"):
        if values[0] != last_id + 1:
            faults.append(f"Audit entry {last_id + 1} was removed.")
        elif _rehashed(last_hash, values) != stored:
            faults.append(f"Audit entry {values[0]} was altered.")
        last_id, last_hash = values[0], str(stored)
        hashes.append(last_hash)
    try:
        if [last_id, last_hash] != (recall(database, "audit") or [0, ""]):
            faults.append(f"The trail ends wrongly, at entry {last_id}: later ones were removed.")
    except cells.Altered as error:
        faults.append(error.fault)
    return hashes, faults


def _faults_in(database: sqlite3.Connection, batch: Batch) -> Iterator[str]:
    running, expected = "", batch.first_tablet
    for values, link in stored_tablets(database, batch):
        running = _rehashed(running, values)
        if values[0] != expected or link_of(running) != link:
            fate = "altered" if values[0] == expected else "removed"
            yield f"tablet {expected} was {fate}, and later ones cannot be checked"
            break
        expected += 1
    else:
        if expected <= batch.ids[1]:
            yield f"tablet {expected} was removed"
        elif running != batch.tablets_hash:
            yield "its tablets were written anew"
        elif recount(database, batch) != batch.counts:
            yield "its counts were altered"
    running = ""
    for event in stored_events(database, batch):
        running = _rehashed(running, event)
    if running != batch.events_hash:
        yield "an event was altered, added or removed"


def _rehashed(last_hash: str, values: Any) -> str:
    try:
        return chained(last_hash, values)
    except TypeError:  # a blob, which pillgate never writes
        return "0" * 64

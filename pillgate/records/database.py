"""The records' SQLite file: its schema, its migrations and how it is opened."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pillgate.core.errors import BadInput

DATABASE = "records.sqlite"
BUSY_S = 5.0

# The schema's version is the number of these that it has been through. A released one never changes.
MIGRATIONS = [
    """
    CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
        old TEXT NOT NULL, new TEXT NOT NULL, why TEXT NOT NULL, hash TEXT NOT NULL
    );
    CREATE TABLE batches (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, is_named INTEGER NOT NULL,
        started REAL NOT NULL, started_by TEXT NOT NULL, ended REAL, ended_by TEXT,
        first_tablet INTEGER NOT NULL, tablets INTEGER NOT NULL, counts TEXT NOT NULL,
        plc_counts TEXT NOT NULL, tablets_hash TEXT NOT NULL, events_hash TEXT NOT NULL
    );
    CREATE TABLE setups (
        id INTEGER PRIMARY KEY, recipe TEXT NOT NULL, calibration TEXT NOT NULL, engine TEXT NOT NULL,
        mm_per_px REAL NOT NULL, UNIQUE (recipe, calibration, engine, mm_per_px)
    );
    CREATE TABLE tablets (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, lane INTEGER NOT NULL, position_mm REAL, part INTEGER,
        score REAL, stage1_score REAL, verifier_score REAL, verdict TEXT NOT NULL, reason TEXT NOT NULL,
        latency_ms REAL, challenge INTEGER, setup INTEGER NOT NULL REFERENCES setups, link INTEGER NOT NULL
    );
    CREATE TABLE events (
        id INTEGER PRIMARY KEY, batch INTEGER NOT NULL REFERENCES batches, time REAL NOT NULL,
        kind TEXT NOT NULL, detail TEXT NOT NULL
    );
    CREATE INDEX events_by_batch ON events (batch);
    """,
]


def open_for_writing(folder: Path) -> sqlite3.Connection:
    folder.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(folder / DATABASE, timeout=BUSY_S, isolation_level=None)
    try:
        version = _version(database, folder)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")  # anything less may lose commits in a power cut
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            database.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        cure = "Check its rights and the disk's free space"
        if getattr(error, "sqlite_errorname", "SQLITE_ERROR").startswith(
            ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
        ):
            cure = "Keep it for QA, and restore a backup or name a new records.path"
        raise BadInput(f"{folder / DATABASE} cannot be used: {error}. {cure}.") from None


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """One snapshot, which the daemon's writing neither changes nor waits for."""
    path = (folder / DATABASE).absolute()
    if not path.exists():
        raise BadInput(f"{folder} holds no records. Name the folder in records.path, or an archive.")
    # With no log beside it nobody has it open, and a reader may have no right to make one.
    is_frozen = not path.with_name(f"{DATABASE}-wal").exists() and not os.access(folder, os.W_OK)
    address = f"{path.as_uri()}?mode=ro&immutable={int(is_frozen)}"
    with (
        explaining(folder),
        closing(sqlite3.connect(address, BUSY_S, uri=True)) as database,
    ):
        if _version(database, folder) < len(MIGRATIONS):
            open_for_writing(folder).close()
        database.execute("BEGIN")
        yield database


def _version(database: sqlite3.Connection, folder: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise BadInput(
            f"{folder / DATABASE} has a format that this pillgate does not know. Upgrade pillgate."
        )
    return version


def recall(database: sqlite3.Connection, key: str) -> Any:
    found = database.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
    return json.loads(found[0]) if found else None


def remember(database: sqlite3.Connection, key: str, value: Any) -> None:
    database.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (key, json.dumps(value)))

"""Puts the daemon's entries into the database: each exactly once, and each bundle whole or not at all."""

import json
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pillgate.records import audit
from pillgate.records.batches import (
    UNNAMED,
    Batch,
    chained,
    count_key,
    find_batch,
    hashed_values,
    last_batch,
    link_of,
)
from pillgate.records.database import DETAIL_TABLES, recall, remember
from pillgate.records.entries import (
    Alive,
    BatchChange,
    Change,
    Entry,
    Event,
    Judged,
    Remembered,
    Salvaged,
    Setup,
    ViewRow,
)

DAEMON = "pillgate"
FORGOTTEN_AT_ONCE = 10_000  # rows of an archived batch; more would hold the next bundle up
Rows = list[tuple[Any, ...]]


def write(database: sqlite3.Connection, run: str, first: int, entries: Sequence[Entry]) -> dict[int, Judged]:
    """`first` numbers the first entry within this run of the daemon. Returns the new tablets by their ids."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        bundle = _Bundle(database, run, _time_of(entries[0]))
        for entry in entries[max(0, bundle.run["written"] - first) :]:
            bundle.add(entry)
        bundle.finish(first + len(entries))
    return bundle.tablets


def add_event(database: sqlite3.Connection, batch: Batch, event: Event) -> None:
    """The caller saves the batch, whose hash this moves on."""
    values = float(event.time), event.kind, json.dumps(event.detail)
    batch.events_hash = chained(batch.events_hash, values)
    database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (batch.id, *values))


def _time_of(entry: Entry) -> float:
    return entry.row.time if isinstance(entry, Judged) else entry.time


class _Bundle:
    def __init__(self, database: sqlite3.Connection, run: str, time: float) -> None:
        self._database = database
        self._setups: dict[Setup, int] = {}
        self._rows: dict[str, Rows] = {"tablets": [], "views": [], "defects": []}
        self.tablets: dict[int, Judged] = {}
        self._batch = last_batch(database) or _new_batch(None, BatchChange(time, DAEMON, None))
        self.run = last = recall(database, "run")
        if not last or last["id"] != run:
            self.run = {"id": run, "written": 0, "alive": time, "has_stopped": False}
            if last and last["has_stopped"]:
                self._event(Event(time, "pause", {"since": last["alive"]}))
            elif last:
                self._event(Event(time, "gap", {"since": last["alive"], "passes_kept": "salvaged" in last}))

    def add(self, entry: Entry) -> None:
        self.run["alive"] = _time_of(entry)
        match entry:
            case Judged():
                self._tablet(entry)
            case Event():
                self._event(entry)
            case Change():
                self._change(entry)
            case Remembered():
                for key, value in entry.values.items():
                    remember(self._database, key, value)
            case BatchChange():
                self._change_batch(entry)
            case Alive():
                self.run["has_stopped"] = entry.is_stopping
                for name, more in entry.plc_counts.items():
                    self._batch.plc_counts[name] = self._batch.plc_counts.get(name, 0) + more
                remember(self._database, "plc", entry.plc_reading)
            case Salvaged():
                self.run["salvaged"] = True

    def finish(self, written: int) -> None:
        for table, rows in self._rows.items():
            if rows:
                marks = ", ".join("?" * len(rows[0]))
                self._database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
        self._batch.save(self._database)
        remember(self._database, "run", self.run | {"written": max(written, self.run["written"])})
        self._forget_archived()

    def _forget_archived(self) -> None:
        if not (spans := recall(self._database, "forgetting")):
            return
        (first, last), *left = spans
        upto = min(last, first + FORGOTTEN_AT_ONCE - 1)
        self._database.execute("DELETE FROM tablets WHERE id BETWEEN ? AND ?", (first, upto))
        for table in DETAIL_TABLES:
            self._database.execute(f"DELETE FROM {table} WHERE tablet BETWEEN ? AND ?", (first, upto))
        if upto < last:
            left.insert(0, (upto + 1, last))
        remember(self._database, "forgetting", left)

    def _tablet(self, judged: Judged) -> None:
        batch, row = self._batch, judged.row
        number = batch.first_tablet + batch.tablets
        counted_as = count_key(row.verdict, row.reason, row.challenge)
        batch.tablets += 1
        batch.counts[counted_as] = batch.counts.get(counted_as, 0) + 1
        views, defects = _detail_rows(number, judged.views)
        values = hashed_values((number, *row, *judged.setup), views, defects)
        batch.tablets_hash = chained(batch.tablets_hash, values)
        self._rows["tablets"].append((number, *row, self._setup(judged.setup), link_of(batch.tablets_hash)))
        self._rows["views"] += views
        self._rows["defects"] += defects
        self.tablets[number] = judged

    def _setup(self, setup: Setup) -> int:
        if setup not in self._setups:
            self._database.execute("INSERT OR IGNORE INTO setups VALUES (NULL, ?, ?, ?, ?)", setup)
            query = "SELECT id FROM setups WHERE (recipe, calibration, engine, mm_per_px) = (?, ?, ?, ?)"
            self._setups[setup] = self._database.execute(query, setup).fetchone()[0]
        return self._setups[setup]

    def _event(self, event: Event) -> None:
        add_event(self._database, self._batch, event)

    def _change(self, change: Change) -> None:
        audit.append(self._database, change)
        for key, value in change.remember.items():
            remember(self._database, key, value)
        if change.action == audit.ARCHIVED:
            spans = recall(self._database, "forgetting") or []
            remember(self._database, "forgetting", [*spans, find_batch(self._database, change.old).ids])

    def _change_batch(self, change: BatchChange) -> None:
        ended = self._batch
        ended.ended, ended.ended_by = float(change.time), change.who
        ended.save(self._database)
        audit.append(self._database, Change(change.time, change.who, audit.SEALED, ended.name, asdict(ended)))
        self._batch = _new_batch(ended, change)
        remember(self._database, "batch_facts", change.facts)
        if change.name:
            audit.append(self._database, Change(change.time, change.who, audit.STARTED, None, change.name))


def _detail_rows(tablet: int, seen: Sequence[ViewRow]) -> tuple[Rows, Rows]:
    """A tablet's rows of views and of defects, in the order and the form in which they are read back."""
    views: Rows = []
    defects: Rows = []
    for camera, reason, *numbers, found in sorted(seen):
        views.append((tablet, camera, reason, *map(_as_stored, numbers)))
        for rank, (kind, *measures) in enumerate(found, start=1):
            defects.append((tablet, camera, rank, kind, *map(_as_stored, measures)))
    return views, defects


def _as_stored(number: float | None) -> float | None:
    """SQLite gives back 3 as 3.0, -0.0 as 0.0 and NaN as null. The hash must be of what it gives back."""
    return None if number is None or math.isnan(number) else float(number) + 0.0


def _new_batch(last: Batch | None, change: BatchChange) -> Batch:
    number, first_tablet = (last.id + 1, last.ids[1] + 1) if last else (1, 1)
    name = change.name or f"{UNNAMED}{datetime.fromtimestamp(change.time, UTC):%Y%m%d}-{number}"
    return Batch(
        number, name, int(bool(change.name)), float(change.time), change.who, first_tablet=first_tablet
    )

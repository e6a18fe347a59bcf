"""Puts the daemon's entries into the database: each exactly once, and each bundle whole or not at all."""

import sqlite3
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from pillgate.records import audit
from pillgate.records.batches import UNNAMED, Batch, find_batch, last_batch
from pillgate.records.database import TABLET_TABLES, recall, remember
from pillgate.records.entries import Alive, BatchChange, Change, Entry, Event, Judged, Remembered, Salvaged

DAEMON = "pillgate"
FORGOTTEN_AT_ONCE = 10_000  # rows of an archived batch; more would hold the next bundle up


def write(database: sqlite3.Connection, run: str, first: int, entries: Sequence[Entry]) -> dict[int, Judged]:
    """`first` numbers the first entry within this run of the daemon. Returns the new tablets by their ids."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        bundle = _Bundle(database, run, _time_of(entries[0]))
        for entry in entries[max(0, bundle.run["written"] - first) :]:
            bundle.add(entry)
        bundle.finish(first + len(entries))
    return bundle.tablets


def _time_of(entry: Entry) -> float:
    return entry.row.time if isinstance(entry, Judged) else entry.time


class _Bundle:
    def __init__(self, database: sqlite3.Connection, run: str, time: float) -> None:
        self._database = database
        self.tablets: dict[int, Judged] = {}
        self._waiting: list[Judged] = []  # tablets go in together, which costs far less
        self._batch = last_batch(database) or _new_batch(None, BatchChange(time, DAEMON, None))
        self.run = last = recall(database, "run")
        if not last or last["id"] != run:
            self.run = {"id": run, "written": 0, "alive": time, "has_stopped": False}
            if last and last["has_stopped"]:
                self.add(Event(time, "pause", {"since": last["alive"]}))
            elif last:
                self.add(Event(time, "gap", {"since": last["alive"], "passes_kept": "salvaged" in last}))

    def add(self, entry: Entry) -> None:
        # The salvage is the recorder's own entry, and may come long after the daemon's end.
        self.run["alive"] = self.run["alive"] if isinstance(entry, Salvaged) else _time_of(entry)
        match entry:
            case Judged():
                self._waiting.append(entry)
            case Event():
                self._batch.add_event(self._database, entry)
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

    def _save_batch(self) -> None:
        self.tablets |= self._batch.add_tablets(self._database, self._waiting)
        self._waiting.clear()
        self._batch.save(self._database)

    def finish(self, written: int) -> None:
        self._save_batch()
        remember(self._database, "run", self.run | {"written": max(written, self.run["written"])})
        self._forget_archived()

    def _forget_archived(self) -> None:
        if not (spans := recall(self._database, "forgetting")):
            return
        (first, last), *left = spans
        upto = min(last, first + FORGOTTEN_AT_ONCE - 1)
        for table, key in TABLET_TABLES.items():
            self._database.execute(f"DELETE FROM {table} WHERE {key} BETWEEN ? AND ?", (first, upto))
        if upto < last:
            left.insert(0, (upto + 1, last))
        remember(self._database, "forgetting", left)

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
        self._save_batch()
        audit.append(self._database, Change(change.time, change.who, audit.SEALED, ended.name, asdict(ended)))
        self._batch = _new_batch(ended, change)
        remember(self._database, "batch_facts", change.facts)
        if change.name:
            audit.append(self._database, Change(change.time, change.who, audit.STARTED, None, change.name))


def _new_batch(last: Batch | None, change: BatchChange) -> Batch:
    number = last.id + 1 if last else 1
    first_tablet = last.ids[1] + 1 if last else 1
    name = change.name or f"{UNNAMED}{datetime.fromtimestamp(change.time, UTC):%Y%m%d}-{number}"
    is_named = int(bool(change.name))
    return Batch(number, name, is_named, float(change.time), change.who, first_tablet=first_tablet)

"""Writes the database back, once its files have been deleted, moved or damaged under the recorder."""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path

from pillgate.core.files import sync_folder
from pillgate.records import audit
from pillgate.records.batches import Batch, last_batch
from pillgate.records.database import (
    DATABASE,
    INDEX,
    LOG,
    NEEDS_LOG,
    beside,
    creating,
    forget,
    insert,
    is_damage,
    recall,
    remember,
)
from pillgate.records.entries import Change, Event
from pillgate.records.writer import DAEMON

LATCH = "latch.records_lost"
DRAFT = ".restoring"
SET_ASIDE = "set-aside-"
PAGES_AT_ONCE, BYTES_AT_ONCE, STEPS_AT_ONCE = 1000, 4 << 20, 100_000
_SAVED = "Every row was saved, and written back."
_NOT_SAVED = "The earlier rows could not be saved, and a new database was begun."
KeepAlive = Callable[[], None]  # called now and then in work that is long for a large database


@dataclass(frozen=True)
class Summary:
    """How far the records had come at a commit, and what the daemon needs to go on without them."""

    run: str
    written: int  # entries of that run
    last_tablet: int
    audit: tuple[int, str]  # the last entry's number and hash
    batch: Batch | None
    state: dict[str, str]

    def covers(self, earlier: "Summary") -> bool:
        return (
            self.written >= earlier.written
            and self.last_tablet >= earlier.last_tablet
            and self.audit[0] >= earlier.audit[0]
        )


def summarise(database: sqlite3.Connection, run: str) -> Summary:
    batch, last_run = last_batch(database), recall(database, "run")
    return Summary(
        run,
        written=last_run["written"] if last_run and last_run["id"] == run else 0,
        last_tablet=batch.ids[1] if batch else 0,
        audit=recall(database, "audit") or (0, ""),
        batch=batch,
        state=dict(database.execute("SELECT key, value FROM state")),
    )


def is_whole(path: Path, summary: Summary, progress: KeepAlive, *, reads_every_page: bool = True) -> bool:
    """The files hold all that was committed, as another process would find them."""
    if not path.stat().st_size:
        return False
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with _unless_damaged(), closing(sqlite3.connect(uri, uri=True)) as database:
        database.set_progress_handler(progress, STEPS_AT_ONCE)
        if not reads_every_page or database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
            return summarise(database, summary.run).covers(summary)
    return False


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """Damage ends the block quietly. After any other error, such as a full disk, rows can still be saved."""
    try:
        yield
    except sqlite3.Error as error:
        if not is_damage(error):
            raise


def restore(
    folder: Path,
    cause: str,
    connection: sqlite3.Connection | None,
    files: Mapping[str, int],
    summary: Summary,
    progress: KeepAlive,
) -> str:
    """Puts a database into the folder that has the loss on record. Returns what happened, as a sentence.

    `files` are the old database and its log, still open, by their names' suffixes.
    """
    draft = folder / DRAFT / DATABASE
    # The connection comes first: its cache may hold pages that the files no longer do.
    copiers = [partial(_back_up, connection)] if connection else []
    copiers += [partial(_copy_files, files)]
    try:
        for copy in copiers:
            _empty(draft.parent)
            if is_saved := copy(draft, progress) and is_whole(draft, summary, progress):
                break
        else:
            _empty(draft.parent)
            _begin_anew(draft, summary)

        paths = [folder / f"{DATABASE}{suffix}" for suffix in ("", LOG, INDEX, "-journal")]
        in_the_way = list(filter(os.path.lexists, paths))
        aside = unused_name(folder, SET_ASIDE) if in_the_way else None
        sentence = f"{cause} while the daemon ran. {_SAVED if is_saved else _NOT_SAVED}"
        if aside:
            sentence += f" The files found in its place are in {aside}."
        with closing(sqlite3.connect(draft, isolation_level=None)) as database:
            record_loss(database, sentence, summary, is_saved=is_saved)
        if aside:
            aside.mkdir()
            for path in in_the_way:
                path.rename(aside / path.name)
            sync_folder(aside)
        draft.rename(folder / DATABASE)
        sync_folder(folder)
        sync_folder(folder.resolve().parent)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)
    return sentence


def record_loss(database: sqlite3.Connection, sentence: str, summary: Summary, *, is_saved: bool) -> None:
    """In one transaction, so that no restart finds the entry without its latch."""
    before = {"tablets": summary.last_tablet, "entries": summary.audit[0], "head": summary.audit[1]}
    with database:
        database.execute("BEGIN IMMEDIATE")
        change = Change(time.time(), DAEMON, audit.LOST, before, {"rows_saved": is_saved}, sentence)
        audit.append(database, change)
        remember(database, LATCH, sentence)
        forget(database, NEEDS_LOG)


def unused_name(folder: Path, prefix: str) -> Path:
    name = f"{prefix}{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    paths = (folder / (f"{name}-{number}" if number else name) for number in count())
    return next(path for path in paths if not os.path.lexists(path))


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def _back_up(connection: sqlite3.Connection, draft: Path, progress: KeepAlive) -> bool:
    with _unless_damaged(), closing(sqlite3.connect(draft)) as copy:
        connection.backup(copy, pages=PAGES_AT_ONCE, progress=lambda *_: progress())
        return True
    return False


def _copy_files(files: Mapping[str, int], draft: Path, progress: KeepAlive) -> bool:
    for suffix in files.keys() - {INDEX}:
        with beside(draft, suffix).open("wb") as copy:
            while part := os.pread(files[suffix], BYTES_AT_ONCE, copy.tell()):
                copy.write(part)
                progress()
            copy.flush()
            os.fsync(copy.fileno())
    return True


def _begin_anew(draft: Path, summary: Summary) -> None:
    """The state and the open batch carry on, and so do the tablets' ids, which name their pictures."""
    with creating(draft) as database:
        insert(database, "state", summary.state.items())
        forget(database, "audit")
        if not (old := summary.batch):
            return
        batch = Batch(old.id, old.name, old.is_named, old.started, old.started_by)
        batch.first_tablet = summary.last_tablet + 1
        if batch.is_named:
            why = "Entered again, after the records were lost."
            audit.append(database, Change(old.started, old.started_by, audit.STARTED, None, old.name, why))
        gap = {"since": old.started, "passes_kept": False, "cause": audit.LOST}
        batch.add_event(database, Event(time.time(), "gap", gap))
        batch.save(database)
